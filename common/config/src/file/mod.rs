//! The config file, checked and resolved.
//!
//! `keys` declares every table as a struct, with the `types` and the macros of `table`. `reader`
//! checks the TOML against those declarations and fills the structs. `resolve` checks the keys
//! against each other and builds a [`Config`]. `schema` turns the same declarations into a JSON
//! Schema. No step stops at a mistake, so one run reports them all.

mod entry;
mod hints;
mod keys;
mod kind;
mod mistake;
mod node;
mod reader;
mod resolve;
mod schema;
mod table;
#[cfg(test)]
mod tests;
mod types;

use std::{
    fs::File,
    io::Read,
    path::{Path, PathBuf},
};

pub use mistake::nearest;
pub use resolve::check_nats_urls;
pub use schema::schema;

use crate::{
    finding::ConfigError,
    resolved::{Config, DEFAULT_FILE},
};

const FILE_BYTES: u64 = 4 << 20;

impl Config {
    pub fn load(path: &Path) -> Result<Self, ConfigError> {
        Self::from_file(path, &read(path)?)
    }

    /// As [`Self::load`], but a defect refuses the file too.
    pub fn check(path: &Path) -> Result<Self, ConfigError> {
        let config = Self::load(path)?;
        match config.defects.is_empty() {
            true => Ok(config),
            false => Err(ConfigError { file: path.into(), mistakes: config.defects }),
        }
    }

    /// Parses a config whose relative paths start at `dir`.
    pub fn parse(text: &str, dir: &Path) -> Result<Self, ConfigError> {
        let text = text.strip_prefix('\u{feff}').unwrap_or(text);
        let report = mistake::Report::default();
        let config = reader::read(text, &report).map(|top| resolve::config(&top, dir, &report));
        let refuse = |mistakes| ConfigError { file: DEFAULT_FILE.into(), mistakes };
        let [warnings, defects] = report.finish(text).map_err(refuse)?;
        Ok(Self { warnings, defects, ..config.expect("a file that cannot be read has a mistake") })
    }

    /// The config in `bytes`, which were read from `path`.
    pub fn from_file(path: &Path, bytes: &[u8]) -> Result<Self, ConfigError> {
        let (text, _, malformed) = encoding_rs::UTF_8.decode(bytes);
        if malformed || text.contains('\0') {
            let line = text.lines().position(|line| line.contains(['\u{fffd}', '\0']));
            let mut error = ConfigError::whole(path, "this is not UTF-8 text", "save it as UTF-8");
            error.mistakes[0].line = line.map(|index| index + 1);
            return Err(error);
        }
        // Symbolic links are not resolved. When Kubernetes updates a mounted config, it deletes
        // the folder that the link pointed to.
        let absolute = std::path::absolute(path).unwrap_or_else(|_| path.into());
        let dir = absolute.parent().map_or_else(|| PathBuf::from("/"), PathBuf::from);
        let config =
            Self::parse(&text, &dir).map_err(|error| ConfigError { file: path.into(), ..error })?;
        Ok(Self { file: absolute, nats_in_file: config.nats.clone(), ..config })
    }

    /// Whether any event or group could make it run something.
    pub fn has_routes(&self) -> bool {
        !self.rules.routes.is_empty() || !self.rules.groups.is_empty()
    }
}

/// The bytes of a config file.
pub fn read(path: &Path) -> Result<Vec<u8>, ConfigError> {
    let mut bytes = Vec::new();
    match File::open(path).and_then(|file| file.take(FILE_BYTES + 1).read_to_end(&mut bytes)) {
        Ok(len) if len as u64 <= FILE_BYTES => Ok(bytes),
        Ok(_) => Err(ConfigError::whole(path, "larger than 4 MiB", "is this the right file?")),
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => Err(ConfigError::whole(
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
