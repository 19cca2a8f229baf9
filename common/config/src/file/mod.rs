//! The config's files, checked and resolved.
//!
//! `keys` declares every table as a struct, with the `types` and the macros of `table`. `files`
//! reads the main file and those that it includes. `reader` checks each against the declarations,
//! `merge` joins them, and `defaults` completes the routes. `resolve` checks the keys against each
//! other and builds a [`Config`]. `schema` turns the same declarations into a JSON Schema. No step
//! stops at a mistake, so one run reports them all.

mod defaults;
mod documents;
mod embedded_secrets;
mod entry;
mod excerpt;
mod files;
mod hints;
mod interpreters;
mod keys;
mod kind;
mod masking;
mod merge;
mod mistake;
mod node;
mod patterns;
mod reader;
mod resolve;
mod schema;
mod suggestions;
mod table;
#[cfg(test)]
mod tests;
mod types;

use std::path::Path;

pub use files::Files;
pub use resolve::check_nats_urls;
pub use schema::schema;
pub use suggestions::nearest;

use self::{documents::Documents, files::IncludeProblem, keys::TopKeys, table::KeySet};
use crate::{
    finding::ConfigError,
    resolved::{Config, DEFAULT_FILE},
};

impl Config {
    pub fn load(path: &Path) -> Result<Self, ConfigError> {
        Self::from_files(&Files::read(path)?)
    }

    /// As [`Self::load`], but a defect refuses the file too.
    pub fn check(path: &Path) -> Result<Self, ConfigError> {
        let config = Self::load(path)?;
        match config.defects.is_empty() {
            true => Ok(config),
            false => Err(ConfigError { file: path.into(), mistakes: config.defects }),
        }
    }

    /// Only `name` and `[nats]` of the main file, which are enough to reach the pipeline. Every key
    /// of that file must still be known and in its place, since it may be meant as one of these.
    pub fn load_connection(path: &Path) -> Result<Self, ConfigError> {
        let documents = Documents::decode(&[(path.into(), files::read_main(path)?)])?;
        Self::from_documents(&documents, &[], |key| matches!(key, "name" | "nats"))
    }

    /// Parses one text whose relative paths start at `dir`. It reads no file, so none is included.
    pub fn parse(text: &str, dir: &Path) -> Result<Self, ConfigError> {
        let mut documents = Documents::default();
        documents.add(DEFAULT_FILE.as_ref(), dir, text);
        Self::from_documents(&documents, &[], |_| true)
    }

    pub fn from_files(files: &Files) -> Result<Self, ConfigError> {
        let documents = Documents::decode(&files.contents)?;
        let config = Self::from_documents(&documents, &files.problems, |_| true)?;
        let file = documents::absolute(files.main());
        Ok(Self { file, nats_in_file: config.nats.clone(), ..config })
    }

    fn from_documents(
        documents: &Documents,
        problems: &[IncludeProblem],
        is_wanted: fn(&str) -> bool,
    ) -> Result<Self, ConfigError> {
        let report = mistake::Report::new(documents);
        let read = Vec::from_iter(documents.all().iter().map(|it| reader::read(it, &report)));
        let config = Option::<Vec<_>>::from_iter(read).map(|mut files| {
            let mut top = merge::merge(files.remove(0), files, &report);
            top.retain(|node| is_wanted(&node.name));
            defaults::apply(&mut top);
            resolve::config(&TopKeys::from_nodes(&top), problems, &report)
        });
        let refuse = |mistakes| ConfigError { file: documents.main().path.clone(), mistakes };
        let [warnings, defects] = report.finish().map_err(refuse)?;
        Ok(Self { warnings, defects, ..config.expect("a file that cannot be read has a mistake") })
    }

    /// Whether any event or group could make it run something.
    pub fn has_routes(&self) -> bool {
        !self.rules.routes.is_empty() || !self.rules.groups.is_empty()
    }
}
