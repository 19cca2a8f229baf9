//! Paths, secrets and other values that are not templates.

use std::path::{Path, PathBuf};

use secrecy::ExposeSecret;

use super::resolver::Resolver;
use crate::{
    file::entry::{Entry, Location},
    secret::Secret,
};

pub(super) const FIXED_HINT: &str = "write the value itself";
pub(super) const SECRET_HINT: &str =
    r#"a secret cannot depend on an event; write { env = "NAME" } or { file = "PATH" }"#;
const PATH_HINT: &str = "write the path itself; a command can get an event's value through `env`";

impl Resolver<'_> {
    /// The folder of the file in which `key` stands.
    pub fn dir_of(&self, key: &Location) -> &Path {
        let documents = self.report.documents;
        &key.spans.as_ref().map_or(documents.main(), |spans| documents.of(&spans.name)).dir
    }

    pub fn path(&self, key: &Entry<String>) -> Option<PathBuf> {
        self.warn_of_braces(key, key.text()?, PATH_HINT);
        Some(self.dir_of(key).join(key.text()?))
    }

    pub fn secret(&self, key: &Entry<Secret>) -> Option<Secret> {
        key.value().map(|secret| self.with_full_path(key, secret))
    }

    pub fn secrets(&self, key: &Entry<Vec<Entry<Secret>>>) -> Vec<Secret> {
        key.items().iter().filter_map(|secret| self.secret(secret)).collect()
    }

    pub fn with_full_path(&self, key: &Location, secret: &Secret) -> Secret {
        match secret {
            Secret::File(path) => {
                self.warn_of_braces(key, &path.to_string_lossy(), PATH_HINT);
                return Secret::File(self.dir_of(key).join(path));
            }
            Secret::Literal(text) => self.warn_of_braces(key, text.expose_secret(), SECRET_HINT),
            Secret::Env(_) => {}
        }
        secret.clone()
    }

    /// Warns of `{{ … }}` in a name, path or secret, where braces have no other use.
    pub fn warn_of_braces(&self, key: &Location, text: &str, hint: &str) {
        if has_braces(text) {
            self.warn_of_value(key, not_a_template(key), hint);
        }
    }
}

pub(super) fn has_braces(text: &str) -> bool {
    text.split_once("{{").is_some_and(|(_, rest)| rest.contains("}}"))
}

pub(super) fn not_a_template(key: &Location) -> String {
    format!("`{}` is not a template here, so its {{{{ … }}}} stays as it is written", key.name)
}
