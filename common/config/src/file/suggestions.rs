//! Finds the name that a typo stands for.

/// The candidate that `word` is most likely a typo of.
pub fn nearest<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let word = keylane_model::text::head(word, 100).to_lowercase();
    let distances =
        candidates.into_iter().map(|candidate| (strsim::osa_distance(&word, candidate), candidate));
    let (distance, candidate) = distances.min()?;
    (distance <= word.len().div_ceil(4) && distance < candidate.len()).then_some(candidate)
}

/// A hint that names the nearest candidate, or `otherwise` if none is near.
pub(super) fn suggest<'a>(
    word: &str,
    candidates: impl IntoIterator<Item = &'a str>,
    otherwise: impl Into<String>,
) -> String {
    nearest(word, candidates).map_or(otherwise.into(), |near| format!("did you mean `{near}`?"))
}
