//! The texts of a config's files, laid end to end, so that a span also says which file it is in.

use std::path::{Path, PathBuf};

use bytes::Bytes;

use super::node::Span;
use crate::finding::ConfigError;

pub(super) struct Document {
    /// As findings name it.
    pub path: PathBuf,
    /// Where its relative paths start.
    pub dir: PathBuf,
    pub text: String,
    /// What its spans are counted from.
    pub start: usize,
    line_breaks: Vec<usize>,
}

impl Document {
    /// The number of the line that holds a position, from 1, and that line's span.
    pub fn line_at(&self, position: usize) -> (usize, Span) {
        let index = self.line_breaks.partition_point(|&at| self.start + at < position);
        let start = index.checked_sub(1).map_or(0, |before| self.line_breaks[before] + 1);
        let end = self.line_breaks.get(index).copied().unwrap_or(self.text.len());
        (index + 1, self.start + start..self.start + end)
    }

    pub fn slice(&self, span: &Span) -> &str {
        self.text.get(span.start - self.start..span.end - self.start).unwrap_or_default()
    }
}

/// The main file comes first.
#[derive(Default)]
pub(super) struct Documents(Vec<Document>);

impl Documents {
    pub fn decode(contents: &[(PathBuf, Bytes)]) -> Result<Self, ConfigError> {
        let mut documents = Self::default();
        for (path, bytes) in contents {
            let text = decode(bytes).map_err(|line| {
                let mut error =
                    ConfigError::whole(path, "this is not UTF-8 text", "save it as UTF-8");
                error.mistakes[0].line = line;
                error
            })?;
            documents.add(path, absolute(path).parent().unwrap_or(Path::new("/")), &text);
        }
        Ok(documents)
    }

    pub fn add(&mut self, path: &Path, dir: &Path, text: &str) {
        // The gap gives a position at the very end of a file to that file.
        let start = self.0.last().map_or(0, |last| last.start + last.text.len() + 1);
        let line_breaks = text.match_indices('\n').map(|(at, _)| at).collect();
        let (path, dir, text) = (path.into(), dir.into(), text.into());
        self.0.push(Document { path, dir, text, start, line_breaks });
    }

    pub fn all(&self) -> &[Document] {
        &self.0
    }

    pub fn main(&self) -> &Document {
        &self.0[0]
    }

    pub fn of(&self, span: &Span) -> &Document {
        &self.0[self.0.partition_point(|own| own.start <= span.start) - 1]
    }

    /// `FILE:LINE`.
    pub fn place(&self, span: &Span) -> String {
        let document = self.of(span);
        format!("{}:{}", document.path.display(), document.line_at(span.start).0)
    }
}

/// Symbolic links are not resolved. When Kubernetes updates a mounted config, it deletes the folder
/// that the link pointed to.
pub(super) fn absolute(path: &Path) -> PathBuf {
    std::path::absolute(path).unwrap_or_else(|_| path.into())
}

/// The error is the number of the first line that is not text.
pub(super) fn decode(bytes: &[u8]) -> Result<String, Option<usize>> {
    let (text, _, malformed) = encoding_rs::UTF_8.decode(bytes);
    if malformed || text.contains('\0') {
        let index = text.lines().position(|line| line.contains(['\u{fffd}', '\0']));
        return Err(index.map(|index| index + 1));
    }
    Ok(text.trim_start_matches('\u{feff}').into())
}
