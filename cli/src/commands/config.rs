//! `init`, `check` and `schema`: the config file.

use std::{
    fs::File,
    io::{ErrorKind, Write},
};

use anyhow::{Context, Result, bail};
use keylane_config::{Config, Finding, MOST_FINDINGS};
use keylane_service::service::UsageError;
use serde_json::{Value, json};

use crate::{
    args::{Format, Global},
    failure::usage,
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

/// Reads the config's own files and no others: secrets may exist only where a service runs.
pub fn check(global: &Global, strict: bool, format: Format) -> Result<()> {
    let path = global.config_path();
    let loaded = Config::check(&path);
    if format.json {
        let (mistakes, warnings) = match &loaded {
            Ok(config) => (Vec::new(), findings(&config.warnings)),
            Err(error) => (findings(&error.mistakes), Vec::new()),
        };
        let (file, ok) =
            (path.to_string_lossy(), loaded.is_ok() && (!strict || warnings.is_empty()));
        output::json(
            &json!({ "file": file, "ok": ok, "mistakes": mistakes, "warnings": warnings }),
        )?;
    }
    let Config { rules, warnings, .. } = loaded.map_err(UsageError::from)?;
    for warning in warnings.iter().take(MOST_FINDINGS) {
        format!("warning: {}\n\n", warning.in_full()).lines().for_each(output::note);
    }
    if strict && !warnings.is_empty() {
        let warnings = count(warnings.len(), "warning");
        return Err(usage(format!("{} has {warnings}, and --strict allows none", path.display())));
    }
    if !format.json {
        let mut parts = vec![count(rules.routes.len(), "route")];
        parts.extend((!rules.groups.is_empty()).then(|| count(rules.groups.len(), "group")));
        parts.extend((!warnings.is_empty()).then(|| count(warnings.len(), "warning")));
        output::line(format!("{} is valid: {}.", path.display(), parts.join(", ")));
    }
    Ok(())
}

fn findings(findings: &[Finding]) -> Vec<Value> {
    let json = |Finding { file, line, message, hint, .. }: &Finding| json!({ "file": file.to_string_lossy(), "line": line, "message": message, "hint": hint });
    findings.iter().map(json).collect()
}

pub fn schema(openapi: bool) -> Result<()> {
    if !openapi {
        return output::json(&keylane_config::schema());
    }
    let mut document = keylane_coordinator::openapi();
    for (path, methods) in keylane_ingest::openapi_paths() {
        document["paths"][path] = methods;
    }
    output::json(&document)
}
