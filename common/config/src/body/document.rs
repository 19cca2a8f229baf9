//! Valid JSON without its white space, and where each of its values ends.

use std::ops::Range;

use super::limits::{DEPTH, ENTRIES};
use crate::budget::charge_bytes;

/// The end of an array or object of this size is remembered. A smaller one is scanned again.
const LARGE: usize = 512;

pub(super) struct Document {
    pub text: String,
    /// The large arrays and objects, in the order of their starts. Looking into one level of the
    /// document steps over these, so nothing large is scanned once for each level above it.
    large: Vec<Range<usize>>,
}

impl Document {
    /// `json` is valid. This checks the limits on depth and entries.
    pub fn new(json: &str) -> Result<Self, String> {
        let (mut text, mut large) = (String::with_capacity(json.len()), Vec::new());
        // For each array or object that is open: its index in `large`, and its commas so far.
        let mut open: Vec<(usize, usize)> = Vec::new();
        let (bytes, mut at, mut copied) = (json.as_bytes(), 0, 0);
        while at < bytes.len() {
            match bytes[at] {
                b'"' => at = string_end(bytes, at) - 1,
                b'[' | b'{' if open.len() == DEPTH => {
                    return Err(format!("is JSON nested deeper than {DEPTH} levels; flatten it"));
                }
                b'[' | b'{' => {
                    open.push((large.len(), 0));
                    large.push(text.len() + at - copied..0);
                }
                b']' | b'}' => {
                    let index = open.pop().map_or(0, |(index, _)| index);
                    large[index].end = text.len() + at - copied + 1;
                    if large[index].len() < LARGE {
                        large.truncate(index);
                    }
                }
                b',' => match open.last_mut() {
                    Some((_, commas)) if *commas + 1 < ENTRIES => *commas += 1,
                    _ => {
                        return Err(format!("has over {ENTRIES} entries in one place; send fewer"));
                    }
                },
                b' ' | b'\t' | b'\r' | b'\n' => {
                    if copied < at {
                        text.push_str(&json[copied..at]);
                    }
                    copied = at + 1;
                }
                _ => {}
            }
            at += 1;
        }
        text.push_str(&json[copied..]);
        Ok(Self { text, large })
    }

    /// The items of an array, or the quoted names and the values of an object by turns.
    pub fn parts(&self, container: &Range<usize>) -> impl Iterator<Item = Range<usize>> {
        let (mut at, closing) = (container.start + 1, container.end - 1);
        std::iter::from_fn(move || {
            let part = (at < closing).then(|| at..self.value_end(at))?;
            at = part.end + 1;
            Some(part)
        })
    }

    fn value_end(&self, start: usize) -> usize {
        let bytes = self.text.as_bytes();
        let end = match bytes[start] {
            b'"' => string_end(bytes, start),
            b'[' | b'{' => match self.large.binary_search_by_key(&start, |own| own.start) {
                Ok(index) => return self.large[index].end,
                Err(_) => container_end(bytes, start),
            },
            _ => {
                let ends = |byte: &u8| matches!(byte, b',' | b']' | b'}');
                bytes[start..].iter().position(ends).map_or(bytes.len(), |length| start + length)
            }
        };
        charge_bytes(end - start, 32);
        end
    }
}

fn string_end(bytes: &[u8], start: usize) -> usize {
    let mut at = start + 1;
    while let Some(skipped) = memchr::memchr2(b'"', b'\\', &bytes[at..]) {
        at += skipped + 1;
        if bytes[at - 1] == b'"' {
            break;
        }
        at += 1;
    }
    at
}

fn container_end(bytes: &[u8], start: usize) -> usize {
    let (mut at, mut depth) = (start, 0);
    loop {
        match bytes[at] {
            b'"' => at = string_end(bytes, at) - 1,
            b'[' | b'{' => depth += 1,
            b']' | b'}' if depth == 1 => return at + 1,
            b']' | b'}' => depth -= 1,
            _ => {}
        }
        at += 1;
    }
}
