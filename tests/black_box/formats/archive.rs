//! A stopped pipeline as one file: its broker's store and its spool.

use std::{
    path::{Path, PathBuf},
    process::Command,
};

use keylane_tests::{Broker, Pipeline, repository};

/// Where the archive with this name is kept.
pub fn fixture(name: &str) -> PathBuf {
    repository().join(format!("tests/black_box/formats/{name}.tar.gz"))
}

/// The broker must be down. `files` are further files of the pipeline's folder.
pub fn pack(archive: &Path, broker: &Broker, pipeline: &Pipeline, files: &[&str]) {
    std::fs::rename(broker.store(), pipeline.path("broker")).unwrap();
    tar("-czf", archive, pipeline.dir(), &[&["broker", "spool"], files].concat());
}

/// Fills the store of a broker that has never been up, and the pipeline's folder.
pub fn unpack(archive: &Path, broker: &Broker, pipeline: &Pipeline) {
    tar("-xzf", archive, pipeline.dir(), &[]);
    std::fs::rename(pipeline.path("broker"), broker.store()).unwrap();
}

fn tar(flags: &str, archive: &Path, folder: &Path, members: &[&str]) {
    let mut tar = Command::new("tar");
    tar.arg(flags).arg(archive).arg("-C").arg(folder).args(members);
    assert!(tar.status().unwrap().success());
}

/// Makes the archive a fixture, if `KEYLANE_KEEP_FIXTURE` gives it a name.
pub fn keep_if_asked(archive: &Path) {
    if let Ok(name) = std::env::var("KEYLANE_KEEP_FIXTURE") {
        assert!(!fixture(&name).exists(), "a fixture is never replaced");
        std::fs::copy(archive, fixture(&name)).unwrap();
    }
}
