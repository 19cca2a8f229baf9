//! `try`: what each route would make of an event, by the code that the services use.

use std::{
    io::{IsTerminal, Read},
    path::PathBuf,
};

use anyhow::{Context, Result};
use bytes::Bytes;
use keylane_config::{
    Config, PublishMode, Secret,
    routing::Routing,
    template::{
        Scope,
        action::{Action, Compiled, Rendered, Value},
    },
};
use keylane_model::{
    Body, Event, Text,
    plan::{Candidate, Delay, Fit, RuleValues, Signal},
    wire::Scale,
};
use keylane_service::{clock::wall_clock, sender};
use serde::Serialize;
use serde_json::{Map, json};

use crate::{
    Reported,
    args::{self, Format, Global},
    output::{self, Tone, describe},
    pipeline::load_config,
    usage,
};

#[derive(clap::Args)]
pub struct Args {
    /// Where the event would arrive
    #[arg(value_parser = args::name)]
    source: String,
    /// The file with the body [default: stdin]
    file: Option<PathBuf>,
    /// The body itself
    #[arg(
        long,
        short = 'd',
        value_name = "TEXT",
        conflicts_with = "file",
        allow_hyphen_values = true
    )]
    body: Option<String>,
    /// The sender's key
    #[arg(long, value_parser = args::key)]
    key: Option<Text>,
    /// The sender's id
    #[arg(long, value_parser = args::key)]
    id: Option<Text>,
    /// Add a header; may be repeated
    #[arg(long, short = 'H', value_name = "NAME:VALUE", value_parser = args::header)]
    header: Vec<(String, String)>,
    /// The URL's query, such as a=1&b=2
    #[arg(long)]
    query: Option<String>,
    /// The NATS subject that it would come by
    #[arg(long)]
    subject: Option<String>,
    #[command(flatten)]
    format: Format,
}

/// What one route makes of the event, or of one element of it.
#[derive(Serialize)]
struct Verdict {
    route: Text,
    /// `matched`, `filtered`, `invalid` or `unrouted`.
    result: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    detail: Option<String>,
    key: Text,
    id: Text,
    /// The rendered action, and whatever else the route computed.
    #[serde(flatten)]
    facts: Map<String, serde_json::Value>,
}

pub fn run(global: &Global, args: Args) -> Result<()> {
    let config = load_config(global)?;
    let body = read_body(&args, config.ingest.max_body)?;
    let query = args.query.as_deref().unwrap_or_default().trim_start_matches('?');
    let mut event = Event {
        source: args.source,
        key: args.key.as_deref().map(String::from),
        subject: args.subject,
        headers: args.header,
        query: form_urlencoded::parse(query.as_bytes()).into_owned().collect(),
        body: Body::Inline(body.clone()),
        received: wall_clock(),
        ..Event::default()
    };
    sender::interpret(&mut event);
    match args.id {
        Some(id) => event.id = id.to_string(),
        None if event.id.is_empty() => event.id = keylane_service::random::new_id(),
        None => {}
    }
    let scope = Scope::new(&event, &body);
    let plan = Routing::new(&config.rules).plan(&event, &body);
    let verdicts: Vec<_> =
        plan.candidates.into_iter().map(|candidate| judge(&config, &scope, candidate)).collect();
    if args.format.json {
        output::json(&verdicts)?;
    } else {
        verdicts.iter().enumerate().for_each(|(index, verdict)| print(verdict, index == 0));
    }
    let dead = verdicts.iter().any(|verdict| ["invalid", "unrouted"].contains(&verdict.result));
    if dead { Err(Reported.into()) } else { Ok(()) }
}

fn read_body(args: &Args, max_body: u64) -> Result<Bytes> {
    let input: Box<dyn Read> = match (&args.body, args.file.as_ref().filter(|file| *file != "-")) {
        (Some(body), _) => Box::new(body.as_bytes()),
        (None, Some(file)) => Box::new(std::fs::File::open(file).map_err(|error| {
            usage(format!("cannot read {}: {error}; a body itself goes in --body", file.display()))
        })?),
        (None, None) => {
            if std::io::stdin().is_terminal() {
                output::note("Reading the body from the terminal; end it with Ctrl-D.");
            }
            Box::new(std::io::stdin())
        }
    };
    let mut body = Vec::new();
    input.take(max_body + 1).read_to_end(&mut body).context("cannot read the body")?;
    anyhow::ensure!(
        body.len() as u64 <= max_body,
        "ingest would refuse this body with 413: it is past `max_body`, {max_body} bytes"
    );
    Ok(body.into())
}

fn judge(config: &Config, scope: &Scope, candidate: Candidate) -> Verdict {
    let mut facts = Map::new();
    if let Some(item) = &candidate.item {
        facts.insert("element".into(), item.index.into());
    }
    let (result, detail) = match &candidate.fit {
        Fit::Filtered(why) => ("filtered", Some(why.clone())),
        Fit::Invalid(why) => ("invalid", Some(why.clone())),
        Fit::Unrouted(why) => ("unrouted", Some(why.clone())),
        Fit::Matched(terms) => {
            facts.extend(describe_terms(terms));
            match render(config, scope, &candidate) {
                Ok(action) => {
                    facts.extend(action.into_iter().flat_map(describe_action));
                    ("matched", None)
                }
                Err(why) => ("invalid", Some(why)),
            }
        }
    };
    let Candidate { route, key, id, .. } = candidate;
    Verdict { route, result, detail, key, id, facts }
}

/// `None` for a group's signal.
fn render(
    config: &Config,
    scope: &Scope,
    candidate: &Candidate,
) -> Result<Option<Rendered>, String> {
    let Some(action) = config.actions.get(&candidate.route) else { return Ok(None) };
    let mut scope = scope.with_key_and_id(&candidate.key, &candidate.id);
    if let Some(Body::Inline(json)) = candidate.item.as_ref().map(|item| &item.json) {
        scope = scope.with_item(json);
    }
    if config.rules.routes[&candidate.route].batch.is_some() {
        scope = scope.with_batch(&Scope::batch_array([&scope]));
    }
    Compiled::compile(&action.kind)?.render(&scope).map(Some)
}

/// The entries of a JSON object that are not null or empty.
fn facts(object: serde_json::Value) -> impl Iterator<Item = (String, serde_json::Value)> {
    let entries =
        if let serde_json::Value::Object(entries) = object { entries } else { Map::new() };
    entries.into_iter().filter(|(_, value)| !value.is_null() && *value != json!({}))
}

fn describe_terms(terms: &RuleValues) -> impl Iterator<Item = (String, serde_json::Value)> {
    let signal = terms.signal.clone().unwrap_or(Signal { scale: None, deploy: None });
    facts(json!({
        "pool": terms.pool,
        "version": terms.version.map(|version| decimal(version.0)),
        "delay": terms.delay.map(|delay| match delay {
            Delay::For(duration) => describe::span(duration),
            Delay::Until(time) => format!("until {time}"),
        }),
        "writer": terms.write.as_ref().map(|write| &write.writer),
        "scale": signal.scale.map(|scale| match scale {
            Scale::By(delta) => format!("{delta:+}"),
            Scale::To(count) => count.to_string(),
        }),
        "deploy": signal.deploy,
    }))
}

fn decimal(billionths: i128) -> String {
    let (sign, size) = (if billionths < 0 { "-" } else { "" }, billionths.unsigned_abs());
    let text = format!("{sign}{}.{:09}", size / 1_000_000_000, size % 1_000_000_000);
    text.trim_end_matches('0').trim_end_matches('.').into()
}

fn describe_action(action: Rendered) -> impl Iterator<Item = (String, serde_json::Value)> {
    facts(match action {
        Action::Exec { argv, env, dir } => {
            json!({ "exec": argv, "env": named(env), "dir": dir.to_string_lossy() })
        }
        Action::Shell { script, env, dir } => {
            json!({ "shell": script, "env": named(env), "dir": dir.to_string_lossy() })
        }
        Action::Http { url, method, headers, body, sign } => json!({
            "http": format!("{method} {}", match url {
                Value::Text(url) => without_credentials(&url),
                Value::Secret(secret) => hidden(&secret),
            }),
            "headers": named(headers),
            "body": body,
            "sign": sign.as_ref().map(hidden),
        }),
        Action::Publish { subject, headers, body, mode } => json!({
            "publish": subject,
            "headers": named(headers),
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

const HIDDEN: &str = "***";

fn hidden(secret: &Secret) -> String {
    match secret {
        Secret::Literal(_) => HIDDEN.into(),
        Secret::Env(name) => format!("{HIDDEN} (from ${name})"),
        Secret::File(path) => format!("{HIDDEN} (from {})", path.display()),
    }
}

/// A value that is written into the config is hidden too, if its name suggests a secret.
fn sounds_secret(name: &str) -> bool {
    let name = name.to_ascii_lowercase().replace(['-', '_'], "");
    let words = [
        "token",
        "secret",
        "passw",
        "authorization",
        "cookie",
        "apikey",
        "accesskey",
        "privatekey",
        "credential",
    ];
    words.iter().any(|word| name.contains(word))
}

fn named(values: Vec<(String, Value)>) -> Map<String, serde_json::Value> {
    let show = |(name, value): (String, Value)| {
        let text = match value {
            Value::Secret(secret) => hidden(&secret),
            Value::Text(_) if sounds_secret(&name) => HIDDEN.into(),
            Value::Text(text) => text,
        };
        (name, text.into())
    };
    values.into_iter().map(show).collect()
}

fn without_credentials(text: &str) -> String {
    let Ok(mut url) = url::Url::parse(text) else { return HIDDEN.into() };
    if !url.username().is_empty() || url.password().is_some() {
        let _ = url.set_password(None).and(url.set_username(HIDDEN));
    }
    let pair = |pair: &str| match pair.split_once('=') {
        Some((name, _)) if sounds_secret(name) => format!("{name}={HIDDEN}"),
        _ => pair.into(),
    };
    let query = url.query().map(|query| query.split('&').map(pair).collect::<Vec<_>>().join("&"));
    url.set_query(query.as_deref());
    url.into()
}

fn print(verdict: &Verdict, first: bool) {
    let tone = match verdict.result {
        "matched" => Tone::Good,
        "filtered" => Tone::Caution,
        _ => Tone::Bad,
    };
    if !first {
        output::line("");
    }
    let routed = &*verdict.route != keylane_model::NO_ROUTE;
    let route = if routed { format!("{}: ", verdict.route) } else { String::new() };
    output::toned(&[(Tone::Strong, &route), (tone, verdict.result)]);
    verdict.detail.iter().for_each(|detail| output::field("why", detail));
    if !routed {
        return;
    }
    output::field("key", &verdict.key);
    output::field("id", &verdict.id);
    let mut facts: Vec<_> = verdict.facts.iter().collect();
    let order =
        ["element", "version", "writer", "delay", "pool", "exec", "shell", "http", "publish"];
    facts.sort_by_key(|(name, _)| order.iter().position(|own| own == name).unwrap_or(order.len()));
    for (name, value) in facts {
        match value {
            serde_json::Value::String(text) if text.contains('\n') => {
                output::field(name, "");
                output::quote(text);
            }
            serde_json::Value::String(text) => output::field(name, text),
            serde_json::Value::Object(entries) => entries.iter().for_each(|(entry, text)| {
                output::field(name, format!("{entry} = {}", text.as_str().unwrap_or_default()));
            }),
            other => output::field(name, other),
        }
    }
}
