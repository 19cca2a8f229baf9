//! What is found in a config file: mistakes, which refuse it, and warnings, which do not.

use std::{
    fmt,
    ops::Range,
    path::{Path, PathBuf},
};

use keylane_model::text::printable;

/// The most mistakes or warnings that are shown. Further ones are only counted.
pub const MOST_FINDINGS: usize = 100;

/// A mistake or a warning.
#[derive(Clone, Debug)]
pub struct Finding {
    pub file: PathBuf,
    /// The first line is 1.
    pub line: Option<usize>,
    pub message: String,
    pub hint: String,
    /// The masked line, and the characters to underline.
    pub(crate) excerpt: Option<(String, Range<usize>)>,
}

impl Finding {
    /// One line, for logs.
    pub fn brief(&self) -> String {
        format!("{}; {}", self.heading(), self.hint)
    }

    /// Several lines, for a terminal: the message, the line of the file and the hint.
    pub fn in_full(&self) -> String {
        let mut text = format!("{}\n", printable(&self.heading()));
        if let (Some(line), Some((excerpt, under))) = (self.line, &self.excerpt) {
            let (indent, marks) = (" ".repeat(under.start), "^".repeat(under.len().max(1)));
            text += &format!("{line:>5} | {excerpt}\n      | {indent}{marks}\n");
        }
        format!("{text}  hint: {}", printable(&self.hint))
    }

    fn heading(&self) -> String {
        let line = self.line.map(|line| format!(":{line}")).unwrap_or_default();
        format!("{}{line}: {}", self.file.display(), self.message)
    }
}

#[derive(Debug)]
pub struct ConfigError {
    pub file: PathBuf,
    /// There is at least one, and they are in the order of the files.
    pub mistakes: Vec<Finding>,
}

impl ConfigError {
    /// A mistake about the whole file, with no line.
    pub fn whole(file: &Path, message: &str, hint: &str) -> Self {
        let (message, hint) = (message.into(), hint.into());
        let mistake = Finding { file: file.into(), line: None, message, hint, excerpt: None };
        Self { file: file.into(), mistakes: vec![mistake] }
    }

    /// One line for each mistake, for logs.
    pub fn brief(&self) -> impl Iterator<Item = String> {
        self.mistakes.iter().take(MOST_FINDINGS).map(Finding::brief)
    }
}

impl fmt::Display for ConfigError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.mistakes.len() > 1 {
            let (count, file) = (self.mistakes.len(), self.file.display());
            let is_alone = self.mistakes.iter().all(|mistake| mistake.file == self.file);
            let others = if is_alone { "" } else { " and the files that it includes" };
            write!(f, "{count} mistakes in {file}{others}\n\n")?;
        }
        let shown = self.mistakes.iter().take(MOST_FINDINGS);
        f.write_str(&Vec::from_iter(shown.map(Finding::in_full)).join("\n\n"))
    }
}

impl std::error::Error for ConfigError {}
