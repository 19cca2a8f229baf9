//! Reads the main file and those that it includes, as one set.

use std::{
    collections::HashSet,
    fs::File,
    io::{self, ErrorKind, Read},
    path::{Path, PathBuf},
};

use bytes::Bytes;
use toml::de::{DeTable, DeValue};

use super::{documents::decode, patterns};
use crate::finding::ConfigError;

const FILE_BYTES: u64 = 4 << 20;
/// Each service reads the whole set twice a second.
const SET_BYTES: usize = 16 << 20;
const MOST_INCLUDED: usize = 1000;

/// What a config's files held at one reading. Equal sets make the same config.
#[derive(Clone, PartialEq)]
pub struct Files {
    /// The main file comes first.
    pub(super) contents: Vec<(PathBuf, Bytes)>,
    /// The entries of `include`. One that is not text is empty here, and the reader reports it.
    patterns: Vec<String>,
    pub(super) problems: Vec<IncludeProblem>,
}

#[derive(Clone, PartialEq)]
pub(super) struct IncludeProblem {
    /// The index of its entry in `include`.
    pub entry: usize,
    pub message: String,
    pub hint: &'static str,
    pub is_mistake: bool,
}

impl Files {
    /// Fails only if the main file cannot be read. A problem with an included one is reported with
    /// the config's other mistakes.
    pub fn read(main: &Path) -> Result<Self, ConfigError> {
        let bytes = read_main(main)?;
        let patterns = patterns_in(&bytes);
        Ok(Self::alone(main, bytes).including(patterns))
    }

    /// As [`Self::read`], but does not parse a main file that is unchanged.
    pub fn read_again(&self) -> Result<Self, ConfigError> {
        let (main, former) = &self.contents[0];
        let bytes = read_main(main)?;
        let patterns = if bytes == *former { self.patterns.clone() } else { patterns_in(&bytes) };
        Ok(Self::alone(main, bytes).including(patterns))
    }

    pub(super) fn alone(main: &Path, bytes: Bytes) -> Self {
        Self { contents: vec![(main.into(), bytes)], patterns: Vec::new(), problems: Vec::new() }
    }

    pub fn main(&self) -> &Path {
        &self.contents[0].0
    }

    /// A file that is blank now and was not in `former`, as if its writer had just truncated it.
    pub fn emptied_since(&self, former: &Self) -> Option<&Path> {
        let mut blank = self.contents.iter().filter(|(_, bytes)| is_blank(bytes));
        let was_filled = |path| former.contents.iter().any(|it| it.0 == path && !is_blank(&it.1));
        blank.find(|(path, _)| was_filled(path.as_path())).map(|(path, _)| path.as_path())
    }

    pub fn has_includes(&self) -> bool {
        !self.patterns.is_empty()
    }

    fn including(mut self, patterns: Vec<String>) -> Self {
        let folder = self.main().parent().unwrap_or(Path::new("")).to_owned();
        let mut seen = HashSet::from_iter(self.main().canonicalize());
        for (entry, pattern) in patterns.iter().enumerate().filter(|it| !it.1.trim().is_empty()) {
            let added = patterns::expand(&folder, pattern).and_then(|paths| {
                if paths.is_empty() {
                    let message = format!("{pattern:?} matches no file");
                    let hint = "a pattern starts at this file's folder, and skips hidden files";
                    self.problems.push(IncludeProblem { entry, message, hint, is_mistake: false });
                }
                paths.into_iter().try_for_each(|path| self.add(path, entry, &mut seen))
            });
            if let Err((message, hint)) = added {
                self.problems.push(IncludeProblem { entry, message, hint, is_mistake: true });
            }
        }
        Self { patterns, ..self }
    }

    /// A file that is matched twice, also through a link, counts once.
    fn add(
        &mut self,
        path: PathBuf,
        entry: usize,
        seen: &mut HashSet<PathBuf>,
    ) -> Result<(), patterns::Refusal> {
        let unreadable = |error: io::Error| {
            let hint = "a path starts at this file's folder, and this user must be able to read it";
            (format!("cannot read {}: {error}", path.display()), hint)
        };
        if !seen.insert(path.canonicalize().map_err(unreadable)?) {
            return Ok(());
        }
        // Opening a pipe would wait for a writer.
        if !path.is_file() {
            let hint = r#"to include a folder's files, write "FOLDER/*.toml""#;
            return Err((format!("{} is not a file", path.display()), hint));
        }
        let Some(bytes) = read_bounded(&path).map_err(unreadable)? else {
            return Err((format!("{} is larger than 4 MiB", path.display()), "split it"));
        };
        let total = bytes.len() + self.contents.iter().map(|it| it.1.len()).sum::<usize>();
        if self.contents.len() > MOST_INCLUDED || total > SET_BYTES {
            let message = format!("this includes more than {MOST_INCLUDED} files or 16 MiB");
            return Err((message, "narrow the pattern, or split the pipeline"));
        }
        if is_blank(&bytes) {
            let message = format!("{} is empty", path.display());
            let hint = "delete it, since services refuse to reload a file that has become empty";
            self.problems.push(IncludeProblem { entry, message, hint, is_mistake: false });
        }
        self.contents.push((path, bytes));
        Ok(())
    }
}

fn is_blank(bytes: &[u8]) -> bool {
    decode(bytes).is_ok_and(|text| text.trim().is_empty())
}

fn patterns_in(main: &[u8]) -> Vec<String> {
    let text = decode(main).unwrap_or_default();
    let (table, _) = DeTable::parse_recoverable(&text);
    let pattern = |value: &DeValue| value.as_str().unwrap_or_default().to_owned();
    match table.get_ref().get("include").map(|value| value.get_ref()) {
        Some(DeValue::Array(values)) => values.iter().map(|it| pattern(it.get_ref())).collect(),
        other => other.map(pattern).into_iter().collect(),
    }
}

/// `None` if the file is too large.
fn read_bounded(path: &Path) -> io::Result<Option<Bytes>> {
    let mut bytes = Vec::new();
    let length = File::open(path)?.take(FILE_BYTES + 1).read_to_end(&mut bytes)?;
    Ok((length as u64 <= FILE_BYTES).then(|| bytes.into()))
}

pub(super) fn read_main(path: &Path) -> Result<Bytes, ConfigError> {
    match read_bounded(path) {
        Ok(Some(bytes)) => Ok(bytes),
        Ok(None) => Err(ConfigError::whole(path, "larger than 4 MiB", "is this the right file?")),
        Err(error) if error.kind() == ErrorKind::NotFound => Err(ConfigError::whole(
            path,
            "no such file",
            "`keylane init` writes one, and --config (KEYLANE_CONFIG) names another",
        )),
        Err(error) => Err(ConfigError::whole(
            path,
            &format!("cannot be read: {error}"),
            "--config (KEYLANE_CONFIG) must name a file that this user may read",
        )),
    }
}
