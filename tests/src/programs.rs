//! Where the programs under test are, and what to do when one is missing.

use std::{
    env,
    io::Write,
    path::{Path, PathBuf},
    process::Command,
    sync::LazyLock,
};

/// The root of the checkout.
pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

/// The `keylane` binary.
pub fn keylane() -> PathBuf {
    env::var_os("KEYLANE_TEST_BINARY").or(env::var_os("CARGO_BIN_EXE_keylane")).map_or_else(
        // A test runs from target/PROFILE/deps.
        || env::current_exe().unwrap().ancestors().nth(2).unwrap().join("keylane"),
        PathBuf::from,
    )
}

/// The folder with the last release's `keylane` and `examples/balances`. Without them the test is
/// skipped: `let Some(released) = released() else { return };`.
pub fn released() -> Option<PathBuf> {
    let folder = env::var_os("KEYLANE_TEST_RELEASED").map_or_else(
        || env::current_exe().unwrap().ancestors().nth(3).unwrap().join("released"),
        PathBuf::from,
    );
    if !folder.join("keylane").exists() {
        skip("the last release is not built; scripts/build-released.sh builds it from git history");
        return None;
    }
    Some(folder)
}

/// The `nats-server` that tests run on.
pub fn nats_server() -> &'static Path {
    static PATH: LazyLock<PathBuf> = LazyLock::new(|| match env::var_os("KEYLANE_NATS_SERVER") {
        Some(path) => path.into(),
        None => fetch_nats_server("newest").unwrap_or_else(|why| panic!("{why}")),
    });
    &PATH
}

/// Gets the `newest`, `floor` or `too-old` server, or says why it cannot.
pub fn fetch_nats_server(which: &str) -> Result<PathBuf, String> {
    let script = repository().join("scripts/nats-server.sh");
    let output = Command::new(script).arg(which).output().map_err(|error| error.to_string())?;
    if output.status.success() {
        Ok(String::from_utf8_lossy(&output.stdout).trim().into())
    } else {
        Err(String::from_utf8_lossy(&output.stderr).into())
    }
}

/// Whether `PATH` has the program. If not, the test is skipped.
pub fn has_program(name: &str) -> bool {
    let path = env::var_os("PATH").unwrap_or_default();
    let found = env::split_paths(&path).any(|folder| folder.join(name).is_file());
    if !found {
        skip(&format!("{name} is not installed"));
    }
    found
}

/// The path of a Python that has this module. Without one the test is skipped.
pub fn python(module: &str) -> Option<String> {
    let script = format!("import sys, {module}; print(sys.executable)");
    // The system's own has the system's packages, and starts sooner than a version manager's.
    // What only PyPI has is in the environment that `.ci/run` makes.
    let tools = env::current_exe().unwrap().ancestors().nth(3).unwrap().join("tools/python");
    let programs = ["/usr/bin/python3".into(), tools.join("bin/python3"), "python3".into()];
    let found = programs.into_iter().find_map(|program| {
        let output = Command::new(program).args(["-c", &script]).output().ok()?;
        output.status.success().then(|| String::from_utf8_lossy(&output.stdout).trim().into())
    });
    if found.is_none() {
        skip(&format!("no python3 has the module {module}"));
    }
    found
}

/// Says that this test cannot run here: `return skip("no Docker");`. In CI that is a failure.
pub fn skip(why: &str) {
    assert!(env::var("CI").as_deref() != Ok("true"), "CI may skip no test: {why}");
    let thread = std::thread::current();
    let line = format!("\n*** SKIPPED {}: {why} ***\n", thread.name().unwrap_or("a test"));
    // The test runner hides what a passing test gives to `eprintln!`, but not this.
    std::io::stderr().write_all(line.as_bytes()).unwrap();
}
