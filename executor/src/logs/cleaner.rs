//! Turns a stream of output into spans with no secret, however it was cut into writes.

use keylane_service::logs::{EscapeFilter, Span, plain};
use secrecy::{ExposeSecret, SecretString};

pub(crate) const MASK: &str = "[secret]";

#[derive(Default)]
pub(crate) struct Cleaner {
    filter: EscapeFilter,
    /// As they look after the filter. They are looked for there, where no colour splits them.
    secrets: Vec<SecretString>,
    /// Held back, because it may be the start of a secret.
    held: Vec<Span>,
    /// For each byte that is held, whether it is known to belong to a secret.
    hidden: Vec<bool>,
    /// Whether a mask was the last thing to go out.
    is_masking: bool,
    /// How much more is dropped after a gap, because it may be the end of a secret.
    muted: usize,
}

impl Cleaner {
    pub fn new(secrets: &[SecretString]) -> Self {
        let secrets = secrets
            .iter()
            .map(|secret| plain(secret.expose_secret()))
            .filter(|secret| !secret.is_empty());
        Self { secrets: secrets.map(SecretString::from).collect(), ..Self::default() }
    }

    pub fn feed(&mut self, bytes: &[u8]) -> Vec<Span> {
        let spans = self.filter.feed(bytes);
        if self.secrets.is_empty() {
            return spans;
        }
        self.held.extend(spans);
        let text = String::from_iter(self.held.iter().map(|span| span.text.as_str()));
        self.hidden.resize(text.len(), false);
        let mut settled = text.len();
        for secret in self.secrets.iter().map(ExposeSecret::expose_secret) {
            // Two occurrences may overlap.
            let mut from = 0;
            while let Some(at) = text[from..].find(secret).map(|at| from + at) {
                self.hidden[at..at + secret.len()].fill(true);
                from = text.ceil_char_boundary(at + 1);
            }
            let begins_it = |&at: &usize| secret.as_bytes().starts_with(&text.as_bytes()[at..]);
            let earliest = (text.len() + 1).saturating_sub(secret.len());
            settled = (earliest..settled).find(begins_it).unwrap_or(settled);
        }
        self.release(settled)
    }

    /// What was held back, at the end of the stream.
    pub fn finish(&mut self) -> Vec<Span> {
        self.release(self.hidden.len())
    }

    /// Some of the stream is missing here. Returns how many further bytes are dropped for that.
    pub fn note_gap(&mut self) -> u64 {
        let secrets = std::mem::take(&mut self.secrets);
        let muted = secrets.iter().map(|it| it.expose_secret().len() - 1).max().unwrap_or(0);
        let dropped = self.hidden.len() + muted - self.muted;
        *self = Self { secrets, muted, ..Self::default() };
        dropped as u64
    }

    /// Lets the first `bytes` of what is held go out.
    fn release(&mut self, bytes: usize) -> Vec<Span> {
        let (mut released, mut at) = (Vec::new(), 0);
        for Span { text, style } in std::mem::take(&mut self.held) {
            let (text, rest) = text.split_at(text.len().min(bytes - at));
            Span::append(&mut self.held, rest, style);
            let mut from = text.ceil_char_boundary(self.muted.min(text.len()));
            self.muted = self.muted.saturating_sub(from);
            for run in self.hidden[at + from..at + text.len()].chunk_by(|a, b| a == b) {
                match (run[0], std::mem::replace(&mut self.is_masking, run[0])) {
                    (false, _) => Span::append(&mut released, &text[from..from + run.len()], style),
                    (true, false) => Span::append(&mut released, MASK, style),
                    (true, true) => {}
                }
                from += run.len();
            }
            at += text.len();
        }
        self.hidden.drain(..bytes);
        released
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn text(spans: impl IntoIterator<Item = Span>) -> String {
        spans.into_iter().map(|span| span.text).collect()
    }

    #[test]
    fn a_secret_is_masked_across_writes_colours_and_lines() {
        let output = "é ÄBC\x1b[31mÄBC\x1b[mÄBC, KEY\r\nLINES ÄB";
        for size in 1..=output.len() {
            let mut cleaner = Cleaner::new(&["ÄBCÄBC".into(), "KEY\nLINES".into()]);
            let fed = text(output.as_bytes().chunks(size).flat_map(|piece| cleaner.feed(piece)));
            assert_eq!(fed, "é [secret], [secret] ", "in writes of {size}");
            assert_eq!(text(cleaner.finish()), "ÄB");
        }
    }

    #[test]
    fn no_gap_shows_a_part_of_a_secret() {
        let output = b"some text ZYXWVUTS and ZYXWVUTS ZYXWVUTS then the end";
        for (start, length) in (0..30).flat_map(|start| (1..10).map(move |it| (start, it))) {
            let mut cleaner = Cleaner::new(&["ZYXWVUTS".into()]);
            let before = text(cleaner.feed(&output[..start]));
            cleaner.note_gap();
            let shown = before + &text(cleaner.feed(&output[start + length..]));
            assert!(!shown.contains(char::is_uppercase) && shown.ends_with("end"), "{shown}");
        }
    }
}
