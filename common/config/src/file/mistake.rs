//! Gathers a config's mistakes and warnings, and shows each on its line.
//!
//! Everything in a line is masked unless it is known not to be a secret. So a secret stays
//! hidden under a misspelled key, in a comment and in a line that does not parse.

use std::cell::RefCell;

use super::{keys, node::Span};
use crate::finding::{Finding, MOST_FINDINGS};

/// How many characters of a long line are shown on each side of the mistake's start.
const CONTEXT: usize = 100;

/// A place in the file, a message and a hint.
type Remark = (Span, String, String);

#[derive(Default)]
pub(super) struct Report {
    mistakes: RefCell<Vec<Remark>>,
    warnings: RefCell<Vec<Remark>>,
    defects: RefCell<Vec<Remark>>,
    public: RefCell<Vec<Span>>,
}

impl Report {
    /// Adds a mistake.
    pub fn add(&self, span: &Span, message: impl Into<String>, hint: impl Into<String>) {
        self.mistakes.borrow_mut().push((span.clone(), message.into(), hint.into()));
    }

    pub fn warn(&self, span: &Span, message: impl Into<String>, hint: impl Into<String>) {
        self.warnings.borrow_mut().push((span.clone(), message.into(), hint.into()));
    }

    pub fn add_defect(&self, span: &Span, message: impl Into<String>, hint: impl Into<String>) {
        self.defects.borrow_mut().push((span.clone(), message.into(), hint.into()));
    }

    /// Lets excerpts show this part of the file.
    pub fn reveal(&self, span: &Span) {
        self.public.borrow_mut().push(span.clone());
    }

    pub fn forget_mistakes(&self) {
        self.mistakes.borrow_mut().clear();
    }

    /// The warnings and the defects. If there are mistakes, those with the defects, since warnings
    /// about a wrong file could mislead.
    pub fn finish(self, text: &str) -> Result<[Vec<Finding>; 2], Vec<Finding>> {
        let (mistakes, public) = (self.mistakes.into_inner(), self.public.into_inner());
        let (warnings, defects) = (self.warnings.into_inner(), self.defects.into_inner());
        if mistakes.is_empty() {
            Ok([warnings, defects].map(|remarks| locate(remarks, text, &public)))
        } else {
            Err(locate([mistakes, defects].concat(), text, &public))
        }
    }
}

fn locate(mut remarks: Vec<Remark>, text: &str, public: &[Span]) -> Vec<Finding> {
    remarks.sort_by_key(|(span, ..)| span.start);
    let breaks: Vec<usize> = text.match_indices('\n').map(|(at, _)| at).collect();
    let finding = |(index, (span, message, hint)): (usize, Remark)| {
        let line = breaks.partition_point(|&at| at < span.start);
        let start = line.checked_sub(1).map_or(0, |before| breaks[before] + 1);
        let end = breaks.get(line).copied().unwrap_or(text.len());
        let excerpt = (index < MOST_FINDINGS)
            .then(|| excerpt(text[start..end].trim_end(), start, &span, public));
        Finding { line: Some(line + 1), message, hint, excerpt }
    };
    remarks.into_iter().enumerate().map(finding).collect()
}

/// `line` starts at byte `start` of the file, to which the spans refer.
fn excerpt(line: &str, start: usize, span: &Span, public: &[Span]) -> (String, Span) {
    let public: Vec<&Span> =
        public.iter().filter(|own| own.end > start && own.start < start + line.len()).collect();
    let opening = opening(line);
    let mut shown: Vec<char> = Vec::new();
    let (mut from, mut to) = (None, 0);
    // While masking: where the mask starts in `shown`, and the quote that is open.
    let (mut mask, mut quote, mut escaped) = (None, None, false);
    for (offset, character) in line.char_indices() {
        let at = start + offset;
        let known = offset < opening || public.iter().any(|own| own.contains(&at));
        if !known && quote.is_none() && character == '#' && at > span.start {
            break;
        }
        let structure = quote.is_none() && " \t=[]{},.".contains(character);
        let position = if known || structure {
            (mask, quote) = (None, None);
            shown.push(if character.is_control() { ' ' } else { character });
            shown.len() - 1
        } else {
            quote = match (quote, character) {
                (None, '"' | '\'') => Some(character),
                (Some(open), _) if open == character && !escaped => None,
                _ => quote,
            };
            escaped = character == '\\' && !escaped;
            *mask.get_or_insert_with(|| {
                shown.extend(['*'; 3]);
                shown.len() - 3
            })
        };
        if span.contains(&at) || span.start == at {
            from.get_or_insert(position);
            to = shown.len();
        }
    }
    let from = from.unwrap_or(shown.len());
    let window = from.saturating_sub(CONTEXT)..shown.len().min(from + CONTEXT);
    let under = from - window.start..to.clamp(from, window.end) - window.start;
    (shown[window].iter().collect::<String>().trim_end().into(), under)
}

/// The length of the table header or known key that starts a line. That part is safe to show, even
/// if the line does not parse.
fn opening(line: &str) -> usize {
    let indent = line.len() - line.trim_start().len();
    let rest = &line[indent..];
    let bare = |c: char| c.is_ascii_alphanumeric() || "_-".contains(c);
    let word = rest.trim_start_matches('[').split(|c| !bare(c)).next().unwrap_or_default();
    if keys::search(word).is_empty() {
        0
    } else if rest.starts_with('[') {
        indent + rest.find([']', '#', '=']).unwrap_or(rest.len())
    } else {
        indent + word.len()
    }
}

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
