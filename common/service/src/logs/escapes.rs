//! From what a program wrote for a terminal to spans: colours are kept, and other escapes dropped.

use anstyle_parse::state::{Action, State, state_change};
use keylane_model::text::printable;

use super::style::{Span, Style};

/// A sequence that is longer than this, or than its line, is taken to have no end. Otherwise one
/// stray escape could hide all that follows.
const SEQUENCE_CHARACTERS: usize = 4096;

/// The spans of a whole text.
pub fn spans(text: &str) -> Vec<Span> {
    EscapeFilter::default().feed(text.as_bytes())
}

/// A whole text with no escape sequence, not even for colours.
pub fn plain(text: &str) -> String {
    spans(text).into_iter().map(|span| span.text).collect()
}

/// Takes a stream in pieces, which may end inside a character or a sequence.
#[derive(Default)]
pub struct EscapeFilter {
    /// The start of a character.
    partial: Vec<u8>,
    sequence: Option<Sequence>,
    style: Style,
    line: Line,
}

struct Sequence {
    state: State,
    length: usize,
    /// With any private marker, which then makes it no style.
    parameters: String,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Line {
    #[default]
    Empty,
    Begun,
    /// A carriage return has ended it, so a line feed that follows ends no other.
    Returned,
}

impl EscapeFilter {
    pub fn feed(&mut self, bytes: &[u8]) -> Vec<Span> {
        let (mut joined, mut spans) = (std::mem::take(&mut self.partial), Vec::new());
        joined.extend_from_slice(bytes);
        let mut chunks = joined.utf8_chunks().peekable();
        while let Some(chunk) = chunks.next() {
            self.push_text(chunk.valid(), &mut spans);
            match str::from_utf8(chunk.invalid()) {
                Ok(_) => {}
                Err(error) if error.error_len().is_none() && chunks.peek().is_none() => {
                    self.partial = chunk.invalid().into();
                }
                Err(_) => self.push(char::REPLACEMENT_CHARACTER, &mut spans),
            }
        }
        spans
    }

    fn push_text(&mut self, mut text: &str, spans: &mut Vec<Span>) {
        loop {
            if self.sequence.is_none() {
                let plain = text.bytes().position(|byte| byte < b' ' || byte == 0x7f);
                let (plain, rest) = text.split_at(plain.unwrap_or(text.len()));
                self.print(plain, spans);
                text = rest;
            }
            let mut characters = text.chars();
            let Some(character) = characters.next() else { return };
            self.push(character, spans);
            text = characters.as_str();
        }
    }

    fn print(&mut self, text: &str, spans: &mut Vec<Span>) {
        if !text.is_empty() {
            let text = if text.is_ascii() { text.into() } else { printable(text) };
            Span::append(spans, &text, self.style);
            self.line = Line::Begun;
        }
    }

    fn push(&mut self, character: char, spans: &mut Vec<Span>) {
        match (character, self.sequence.take()) {
            ('\x1b', _) => {
                let parameters = String::new();
                self.sequence = Some(Sequence { state: State::Escape, length: 0, parameters });
            }
            ('\n', _) => {
                if std::mem::take(&mut self.line) != Line::Returned {
                    Span::append(spans, "\n", self.style);
                }
            }
            (_, Some(sequence)) if sequence.length < SEQUENCE_CHARACTERS => {
                self.advance(sequence, character);
            }
            // What a terminal would overwrite stays, on a line of its own.
            ('\r', _) if self.line == Line::Begun => {
                Span::append(spans, "\n", self.style);
                self.line = Line::Returned;
            }
            _ if character.is_ascii_control() && character != '\t' => {}
            _ => self.print(character.encode_utf8(&mut [0; 4]), spans),
        }
    }

    fn advance(&mut self, mut sequence: Sequence, character: char) {
        // The parser's table covers only ASCII. `~` stands in for other characters: it is content in
        // a window title, and ends any other sequence.
        let byte = if character.is_ascii() { character as u8 } else { b'~' };
        let (next, action) = state_change(sequence.state, byte);
        match action {
            Action::Param | Action::Collect => sequence.parameters.push(character),
            Action::CsiDispatch
                if character == 'm'
                    && sequence.parameters.bytes().all(|byte| matches!(byte, b'0'..=b';')) =>
            {
                self.style.apply(&sequence.parameters);
            }
            _ => {}
        }
        if next != State::Ground {
            let state = if next == State::Anywhere { sequence.state } else { next };
            self.sequence = Some(Sequence { state, length: sequence.length + 1, ..sequence });
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    fn shown(spans: &[Span]) -> String {
        spans.iter().map(|span| span.style.escape().replace('\x1b', "") + &span.text).collect()
    }

    #[test]
    fn colours_stay_and_every_other_sequence_goes() {
        for (written, kept) in [
            ("a\x1b[1;32mb\x1b[22mc\x1b[md", "[0ma[0;1;32mb[0;32mc[0md"),
            ("\x1b[38;5;200;48;2;1;2;3ma", "[0;38;5;200;48;2;1;2;3ma"),
            ("\x1b[38:2::1:2:3;101ma\x1b[0;58;5;1;8;5mb", "[0;38;2;1;2;3;101ma[0mb"),
            ("a\x1b[2J\x1b[?25l\x1b[>4;1m\x1b(B\x1bcb\x07\x08\0\tc", "[0mab\tc"),
            ("\x1b]0;títle\x07a\x1b]8;;http://x\x1b\\b\x1bPq#0\x1b\\c", "[0mabc"),
            ("\x1b]0;no end\nnext", "[0m\nnext"),
            ("\r1%\r2%\r\r\n\ndone\r\n", "[0m1%\n2%\n\ndone\n"),
            ("é\u{9b}2J\u{202e}", "[0mé\\u{9b}2J\\u{202e}"),
        ] {
            assert_eq!(shown(&spans(written)), kept, "{written:?}");
        }
        assert!(shown(&spans(&format!("\x1b]{}end", "x".repeat(5000)))).ends_with("end"));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn any_bytes_become_the_same_safe_text_however_they_are_cut(
            bytes in prop::collection::vec(prop::sample::select(&b"\x1b\x1b[[]31;mm\r\n\x07a\xc2\x9b\xe2\x80\xae"[..]), 0..60),
            size in 1..8usize,
        ) {
            let (whole, mut filter, mut cut) =
                (EscapeFilter::default().feed(&bytes), EscapeFilter::default(), Vec::new());
            for span in bytes.chunks(size).flat_map(|piece| filter.feed(piece)) {
                Span::append(&mut cut, &span.text, span.style);
            }
            prop_assert_eq!(&cut, &whole);
            let line = shown(&whole).replace('\n', "");
            prop_assert_eq!(printable(&line), &*line);
            let stored: String = whole.iter().map(|it| it.style.escape() + &it.text).collect();
            prop_assert_eq!(spans(&stored), whole);
        }
    }
}
