//! Shows a line of the config with its secrets masked.
//!
//! A part is masked unless it is known not to be a secret. So a secret stays hidden under a
//! misspelled key, in a comment and in a line that does not parse.

use super::{masking::harmless_parts, node::Span};

/// How many characters of a long line are shown on each side of the mistake's start.
const CONTEXT: usize = 100;

/// What the reader knows of the files' parts.
#[derive(Default)]
pub(super) struct Visibility {
    pub public: Vec<Span>,
    /// These are masked whatever else is known of them.
    pub secret: Vec<Span>,
}

/// The masked line, and the characters of it that `span` covers. `line` starts at `start`.
pub(super) fn excerpt(line: &str, start: usize, span: &Span, parts: &Visibility) -> (String, Span) {
    let mut is_shown = vec![false; line.len()];
    harmless_parts(line).into_iter().for_each(|part| is_shown[part].fill(true));
    for (spans, shown) in [(&parts.public, true), (&parts.secret, false)] {
        let offset = |at: usize| at.saturating_sub(start).min(line.len());
        spans.iter().for_each(|own| is_shown[offset(own.start)..offset(own.end)].fill(shown));
    }
    let mut shown: Vec<char> = Vec::new();
    let (mut from, mut to) = (None, 0);
    // While masking: where the mask starts in `shown`, and the quote that is open.
    let (mut mask, mut quote, mut escaped) = (None, None, false);
    for (offset, character) in line.char_indices() {
        let at = start + offset;
        let known = is_shown[offset];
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
