//! The config file of a process, and the changes that its flags make to it.

use std::path::PathBuf;

use keylane_config::{Config, ConfigError, Nats};

/// Where a process's config comes from.
pub(super) struct ConfigFile {
    pub path: PathBuf,
    pub adjust: Box<dyn Fn(&mut Nats) + Send + Sync>,
}

impl ConfigFile {
    pub fn config(&self, bytes: &[u8]) -> Result<Config, ConfigError> {
        let mut config = Config::from_file(&self.path, bytes)?;
        (self.adjust)(&mut config.nats);
        Ok(config)
    }
}
