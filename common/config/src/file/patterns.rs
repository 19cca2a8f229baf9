//! Finds the files that an entry of `include` names.
//!
//! It walks the folders itself, because the `glob` crate's walk has no bound, and passes over a
//! folder that is missing.

use std::{
    collections::HashSet,
    path::{Path, PathBuf},
};

use glob::Pattern;

/// The most names that one pattern may look at.
const MOST_NAMES: usize = 20_000;

/// A message and a hint.
pub(super) type Refusal = (String, &'static str);

/// The paths, in order. One without a wildcard is returned whether or not it exists.
pub(super) fn expand(folder: &Path, pattern: &str) -> Result<Vec<PathBuf>, Refusal> {
    let parts = Vec::from_iter(Path::new(pattern).iter().filter_map(|part| part.to_str()));
    let mut walk = Walk { names: 0 };
    let (mut paths, mut is_matching) = (vec![folder.to_owned()], false);
    for (index, &part) in parts.iter().enumerate().filter(|(_, part)| **part != ".") {
        let is_last = index + 1 == parts.len();
        if !part.contains(['*', '?', '[']) {
            paths.iter_mut().for_each(|path| path.push(part));
            // Not every team's folder need have the file. One that cannot be looked at is kept, so
            // that reading it reports why.
            paths.retain(|path| {
                !is_matching || path.is_symlink() || path.try_exists().unwrap_or(true)
            });
            if is_matching && !is_last {
                paths.iter().try_for_each(|path| check_link(path))?;
            }
            continue;
        }
        is_matching = true;
        if part == "**" {
            paths = walk.with_subfolders(paths)?;
            if !is_last {
                continue;
            }
        }
        // This keeps out a folder's scripts, test bodies and editors' backups.
        let only_toml = is_last && part.ends_with('*');
        let wanted = Pattern::new(part).map_err(|error| {
            let hint = "`*` stands for any text in a name, and `**` alone for any folders";
            (format!("{pattern:?} is not a pattern: {}", error.msg), hint)
        })?;
        let mut matched = Vec::new();
        for path in &paths {
            matched.extend(walk.list(path)?.into_iter().filter(|path| {
                let name = path.file_name().unwrap_or_default().to_string_lossy();
                wanted.matches(&name) && (!only_toml || name.ends_with(".toml"))
            }));
        }
        if !is_last {
            matched.iter().try_for_each(|path| check_link(path))?;
        }
        matched.retain(|path| path.is_dir() != is_last);
        paths = matched;
    }
    Ok(paths)
}

/// A link that leads nowhere may stand for a team's folder, whose routes must not be dropped in
/// silence.
fn check_link(path: &Path) -> Result<(), Refusal> {
    if path.is_symlink() && !path.exists() {
        let message = format!("the link {} leads nowhere", path.display());
        return Err((message, "restore its target, or delete the link"));
    }
    Ok(())
}

struct Walk {
    names: usize,
}

impl Walk {
    /// Leaves out hidden names, such as editors' lock files and the `..data` of a Kubernetes volume.
    fn list(&mut self, folder: &Path) -> Result<Vec<PathBuf>, Refusal> {
        let unreadable = |error| {
            let hint =
                "a pattern starts at this file's folder; its folder must exist, even if empty";
            (format!("cannot list {}: {error}", folder.display()), hint)
        };
        let mut paths = Vec::new();
        for entry in folder.join(".").read_dir().map_err(unreadable)? {
            self.names += 1;
            if self.names > MOST_NAMES {
                let message = format!("this pattern looks at more than {MOST_NAMES} names");
                return Err((message, "narrow it"));
            }
            let name = entry.map_err(unreadable)?.file_name();
            if !name.as_encoded_bytes().starts_with(b".") {
                paths.push(folder.join(name));
            }
        }
        paths.sort();
        Ok(paths)
    }

    /// Follows links, but enters no folder twice.
    fn with_subfolders(&mut self, mut folders: Vec<PathBuf>) -> Result<Vec<PathBuf>, Refusal> {
        let real = |path: &PathBuf| path.join(".").canonicalize().ok();
        let mut seen = HashSet::<_>::from_iter(folders.iter().map(real));
        let mut next = 0;
        while let Some(folder) = folders.get(next) {
            let inside = self.list(folder)?.into_iter();
            folders.extend(inside.filter(|path| path.is_dir() && seen.insert(real(path))));
            next += 1;
        }
        Ok(folders)
    }
}
