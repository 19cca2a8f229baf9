//! Suggests the name that a template may have meant.

pub(super) fn nearest<'a>(name: &str, known: impl Iterator<Item = &'a str>) -> Option<String> {
    let (distance, best) = known.map(|own| (strsim::damerau_levenshtein(name, own), own)).min()?;
    (distance <= name.len() / 4).then(|| format!("did you mean `{best}`?"))
}
