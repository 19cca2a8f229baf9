//! `init`, `check` and `schema`: the config file.

use std::{
    fs::File,
    io::{ErrorKind, Write},
};

use anyhow::{Context, Result, bail};
use keylane_config::Config;
use keylane_service::service::UsageError;
use serde_json::json;

use crate::{
    args::{Format, Global},
    output::{self, describe::count},
};

pub fn init(global: &Global) -> Result<()> {
    let path = global.config_path();
    let starter = include_bytes!("starter.toml");
    match File::create_new(&path).and_then(|mut file| file.write_all(starter)) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => {
            bail!("{} exists already; move it away, or name another with --config", path.display())
        }
        written => written.with_context(|| format!("cannot write {}", path.display()))?,
    }
    let flag = global.named_config().map(|path| format!(" --config {}", path.display()));
    let flag = flag.unwrap_or_default();
    output::line(format!("Wrote {}. Run it with:", path.display()));
    output::line(format!("    keylane dev{flag}"));
    output::line("Then, in another terminal:");
    output::line(r#"    curl -d '{"name":"world"}' 'localhost:7070/in/hello/my-key?wait=5s'"#);
    Ok(())
}

/// Reads no secret and no file that the config names: they may exist only where a service runs.
pub fn check(global: &Global, format: Format) -> Result<()> {
    let path = global.config_path();
    let loaded = Config::load(&path);
    if format.json {
        let mistakes = loaded.as_ref().err().into_iter().flat_map(|error| &error.mistakes);
        let mistakes: Vec<_> = mistakes
            .map(
                |found| json!({ "line": found.line, "message": found.message, "hint": found.hint }),
            )
            .collect();
        let file = path.to_string_lossy();
        output::json(&json!({ "file": file, "ok": loaded.is_ok(), "mistakes": mistakes }))?;
    }
    let config = loaded.map_err(UsageError::from)?;
    let rules = &config.rules;
    if !format.json {
        let mut parts = vec![count(rules.routes.len(), "route")];
        parts.extend((!rules.groups.is_empty()).then(|| count(rules.groups.len(), "group")));
        output::line(format!("{} is valid: {}.", path.display(), parts.join(", ")));
    }
    for source in config.sources.keys() {
        if rules.routes.values().all(|route| route.source != *source) {
            output::note(format!("No route reads the source {source}: its events will be dead."));
        }
    }
    Ok(())
}

pub fn schema() -> Result<()> {
    output::json(&keylane_config::schema())
}
