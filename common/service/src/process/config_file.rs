//! The config file of a process, and the changes that its flags make to it.

use std::path::PathBuf;

use keylane_config::{Config, ConfigError, MOST_FINDINGS, Nats};

/// Where a process's config comes from.
pub(super) struct ConfigFile {
    pub path: PathBuf,
    pub adjust: Box<dyn Fn(&mut Nats) + Send + Sync>,
}

impl ConfigFile {
    /// Logs the config's warnings.
    pub fn config(&self, bytes: &[u8]) -> Result<Config, ConfigError> {
        let mut config = Config::from_file(&self.path, bytes)?;
        (self.adjust)(&mut config.nats);
        for warning in config.warnings.iter().take(MOST_FINDINGS) {
            tracing::warn!(warning = %warning.brief(&self.path), "the config has a warning");
        }
        Ok(config)
    }
}
