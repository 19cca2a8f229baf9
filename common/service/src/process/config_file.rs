//! The config file of a process, and the changes that its flags make to it.

use std::{
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use keylane_config::{Config, ConfigError, Files, MOST_FINDINGS, Nats};

/// What a process's flags change in `[nats]`.
pub(super) type Adjust = dyn Fn(&mut Nats) + Send + Sync;

/// Logs the config's warnings.
pub(super) fn load(files: &Files, adjust: &Adjust) -> Result<Config, ConfigError> {
    let mut config = Config::from_files(files)?;
    adjust(&mut config.nats);
    for warning in config.defects.iter().chain(&config.warnings).take(MOST_FINDINGS) {
        tracing::warn!(warning = %warning.brief(), "the config has a warning");
    }
    Ok(config)
}

/// Puts the links by which the shell came to the working folder back into a relative `path`, so that
/// it follows them when they move. The kernel remembers only the folder that they led to.
pub(super) fn through_links(path: &Path) -> PathBuf {
    let identity = |path: &Path| path.metadata().ok().map(|it| (it.dev(), it.ino()));
    // A program that starts us in another folder may leave its own `PWD` behind.
    let linked = std::env::var_os("PWD").map(PathBuf::from).filter(|named| {
        named.is_absolute()
            && std::env::current_dir()
                .is_ok_and(|real| *named != real && identity(named) == identity(&real))
    });
    linked.map_or_else(|| path.into(), |folder| folder.join(path))
}
