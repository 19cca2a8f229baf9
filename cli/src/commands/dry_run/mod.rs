//! `try`: shows what each route would do with an event, using the same code as the services.

mod fields;
mod preview;
mod print;
mod redact;

use std::{
    io::{IsTerminal, Read},
    path::PathBuf,
};

use anyhow::{Context, Result};
use bytes::Bytes;
use keylane_config::{routing::Routing, template::Scope};
use keylane_model::{Body, Event, Text};
use keylane_service::{clock::wall_clock, sender};
use preview::{preview_handshake, preview_route};
use print::print;

use crate::{
    args,
    args::{Format, Global},
    failure::{Reported, usage},
    output,
    pipeline::load_config,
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
    let source = config.sources.get(event.source.as_str());
    if let Some(source) = source.filter(|_| event.subject.is_none()) {
        event.headers.retain(|(name, _)| !source.credential_headers().any(|own| own == name));
    }
    sender::interpret(&mut event);
    match args.id {
        Some(id) => event.id = id.to_string(),
        None if event.id.is_empty() => event.id = keylane_service::random::new_id(),
        None => {}
    }
    let scope = Scope::new(&event, &body);
    let mut previews = match source.and_then(|source| preview_handshake(source, &event)) {
        Some(handshake) => vec![handshake],
        None => (Routing::new(&config.rules).plan(&event, &body).candidates.into_iter())
            .map(|candidate| preview_route(&config, &scope, candidate))
            .collect(),
    };
    for field in previews.iter_mut().flat_map(|preview| preview.fields.values_mut()) {
        redact::redact_sent(field, &event);
    }
    if args.format.json {
        output::json(&previews)?;
    } else {
        previews.iter().enumerate().for_each(|(index, preview)| print(preview, index == 0));
    }
    let dead = previews.iter().any(|preview| ["invalid", "unrouted"].contains(&preview.result));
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
