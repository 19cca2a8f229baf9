//! What the checks of all tables share: reporting mistakes and warnings, and resolving paths and secrets.

use std::path::{Path, PathBuf};

use http::HeaderName;
use keylane_model::text;

use crate::{
    file::{
        entry::{Entry, Location},
        keys::TopKeys,
        mistake::Report,
    },
    secret::Secret,
};

pub(super) const NAME_HINT: &str = "use up to 64 letters, digits, `-` or `_`, and not `_` alone";
pub(super) const POOL_HINT: &str = "use up to 64 letters, digits, `.`, `-` or `_`";
pub(super) const HEADER_HINT: &str = "use letters, digits and `-`, with no space or colon";

pub(super) struct Resolver<'a> {
    pub top: &'a TopKeys,
    /// Where relative paths start.
    pub dir: &'a Path,
    pub report: &'a Report,
    /// Set while it reads a route that has no `tenant`.
    pub lacks_tenant: bool,
}

impl Resolver<'_> {
    /// Reports a mistake and underlines the key's value. It does nothing if the key is left out.
    pub fn wrong_value(&self, key: &Location, message: impl Into<String>, hint: impl Into<String>) {
        if let Some(spans) = &key.spans {
            self.report.add(&spans.value, message, hint);
        }
    }

    /// Reports a mistake and underlines the key's name. It does nothing if the key is left out.
    pub fn wrong_key(&self, key: &Location, message: impl Into<String>, hint: impl Into<String>) {
        if let Some(spans) = &key.spans {
            self.report.add(&spans.name, message, hint);
        }
    }

    /// Warns of `key`, if it is given. The config still runs, so a new check of something that a
    /// release accepted belongs here.
    pub fn warn(&self, key: &Location, message: impl Into<String>, hint: impl Into<String>) {
        if let Some(spans) = &key.spans {
            self.report.warn(&spans.name, message, hint);
        }
    }

    /// Reports `key`, if it is given, because it is useless or contradictory with `beside`.
    pub fn refuse(&self, key: &Location, beside: &str, why: &str) {
        self.wrong_key(key, format!("`{}` cannot be used with {beside}", key.name), why);
    }

    /// Reports `key` if it is given and none of `others` is.
    pub fn needs(&self, key: &Location, others: &[&Location]) {
        if key.is_given() && !others.iter().any(|other| other.is_given()) {
            let others: Vec<_> = others.iter().map(|other| other.name.as_str()).collect();
            let message = format!("`{}` needs `{}`", key.name, others.join("` or `"));
            self.wrong_key(key, message, format!("add that, or remove `{}`", key.name));
        }
    }

    /// Returns the one of `keys` that comes first in the file, and reports any other that is given.
    pub fn at_most_one<'a>(&self, keys: &[&'a Location], why: &str) -> Option<&'a Location> {
        let starts = keys.iter().filter_map(|&key| Some((key.spans.as_ref()?.name.start, key)));
        let (_, first) = starts.min_by_key(|&(start, _)| start)?;
        for key in keys.iter().filter(|&&key| key != first) {
            self.refuse(key, &format!("`{}`", first.name), why);
        }
        Some(first)
    }

    /// Checks the names of tables such as `[routes.NAME]`, and returns those that are tables.
    pub fn named<'a, T>(&self, tables: &'a [Entry<T>], noun: &str) -> Vec<(&'a Entry<T>, &'a T)> {
        for table in tables.iter().filter(|table| !text::is_name(&table.name)) {
            self.wrong_key(table, format!("{:?} cannot name a {noun}", table.name), NAME_HINT);
        }
        tables.iter().filter_map(|table| Some((table, table.value()?))).collect()
    }

    pub fn pipeline(&self) -> &str {
        self.top.name.text().unwrap_or("keylane")
    }

    pub fn path(&self, key: &Entry<String>) -> Option<PathBuf> {
        key.text().map(|path| self.dir.join(path))
    }

    pub fn secret(&self, key: &Entry<Secret>) -> Option<Secret> {
        key.value().map(|secret| self.with_full_path(secret))
    }

    pub fn secrets(&self, key: &Entry<Vec<Entry<Secret>>>) -> Vec<Secret> {
        key.items().iter().filter_map(|secret| self.secret(secret)).collect()
    }

    pub fn with_full_path(&self, secret: &Secret) -> Secret {
        match secret {
            Secret::File(path) => Secret::File(self.dir.join(path)),
            Secret::Literal(_) | Secret::Env(_) => secret.clone(),
        }
    }
}

/// The message for `name`, unless it can name a header.
pub(super) fn bad_header_name(name: &str) -> Option<String> {
    HeaderName::try_from(name).is_err().then(|| format!("{name:?} cannot name a header"))
}
