//! A route's computed values and rendered action, as named JSON fields.

use keylane_config::{
    PublishMode,
    template::action::{Action, Rendered, Value, WorkerCommand},
};
use keylane_model::{
    Text,
    plan::{Delay, RuleValues, Signal},
    wire::Scale,
};
use serde_json::{Map, json};

use super::redact::{hidden, redact_env, redact_headers, without_credentials};
use crate::output::describe;

/// `limits` are those that the route names. One without `per` has no value.
pub fn describe_rule_values(
    values: &RuleValues,
    limits: &[Text],
) -> impl Iterator<Item = (String, serde_json::Value)> {
    let signal = values.signal.clone().unwrap_or(Signal { scale: None, deploy: None });
    let limits = Map::from_iter(limits.iter().map(|limit| {
        let value = values.limits.iter().find(|(own, _)| own == limit).map(|(_, value)| value);
        (limit.to_string(), json!(value))
    }));
    fields(json!({
        "tenant": values.tenant,
        "weight": values.weight,
        "priority": values.priority,
        "limits": limits,
        "pool": values.pool,
        "version": values.version.map(|version| decimal(version.0)),
        "delay": values.delay.map(|delay| match delay {
            Delay::For(duration) => describe::span(duration),
            Delay::Until(time) => format!("until {time}"),
        }),
        "writer": values.write.as_ref().map(|write| &write.writer),
        "scale": signal.scale.map(|scale| match scale {
            Scale::By(delta) => format!("{delta:+}"),
            Scale::To(count) => count.to_string(),
        }),
        "deploy": signal.deploy,
    }))
}

pub fn describe_action(action: Rendered) -> impl Iterator<Item = (String, serde_json::Value)> {
    fields(match action {
        Action::Exec { argv, env, dir } => {
            json!({ "exec": argv, "env": redact_env(env), "dir": dir.to_string_lossy() })
        }
        Action::Shell { script, env, dir } => {
            json!({ "shell": script, "env": redact_env(env), "dir": dir.to_string_lossy() })
        }
        Action::Worker(worker) => match worker.command(0) {
            Ok(WorkerCommand { argv, env }) => json!({
                "worker": argv,
                "env": redact_env(env),
                "dir": worker.process.dir.to_string_lossy(),
                "processes": worker.processes,
                "tasks": worker.tasks,
                "recycle": worker.recycle,
            }),
            Err(why) => json!({ "worker": format!("cannot start: {why}") }),
        },
        Action::Http { url, method, headers, body, sign } => json!({
            "http": format!("{method} {}", match url {
                Value::Text(url) => without_credentials(&url),
                Value::Secret(secret) => hidden(&secret),
            }),
            "headers": redact_headers(headers),
            "body": body,
            "sign": sign.iter().map(hidden).reduce(|all, next| format!("{all}, {next}")),
        }),
        Action::Publish { subject, headers, body, mode } => json!({
            "publish": subject,
            "headers": redact_headers(headers),
            "body": body,
            "mode": match mode {
                PublishMode::JetStream => "jetstream",
                PublishMode::Core => "core",
                PublishMode::Request => "request",
            },
        }),
        Action::Handler(name) => json!({ "handler": name }),
    })
}

/// The entries of a JSON object that are not null or empty.
fn fields(object: serde_json::Value) -> impl Iterator<Item = (String, serde_json::Value)> {
    let entries =
        if let serde_json::Value::Object(entries) = object { entries } else { Map::new() };
    entries.into_iter().filter(|(_, value)| !value.is_null() && *value != json!({}))
}

fn decimal(billionths: i128) -> String {
    let (sign, size) = (if billionths < 0 { "-" } else { "" }, billionths.unsigned_abs());
    let text = format!("{sign}{}.{:09}", size / 1_000_000_000, size % 1_000_000_000);
    text.trim_end_matches('0').trim_end_matches('.').into()
}
