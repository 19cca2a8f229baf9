//! `try`: shows what each route would do with an event, using the same code as the services.

mod event;
mod fields;
mod preview;
mod print;
mod redact;

use std::{
    io::{IsTerminal, Read},
    path::PathBuf,
};

use anyhow::Result;
pub use event::{preview_event, read_body};
use keylane_config::routing::Routing;
use keylane_model::{Event, Text};
pub use preview::Preview;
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
    let body = read_body(open_body(&args)?, &config)?;
    let query = args.query.as_deref().unwrap_or_default().trim_start_matches('?');
    let sent = Event {
        source: args.source,
        key: args.key.as_deref().map(String::from),
        id: args.id.as_deref().unwrap_or_default().into(),
        subject: args.subject,
        headers: args.header,
        query: form_urlencoded::parse(query.as_bytes()).into_owned().collect(),
        ..Event::default()
    };
    let previews = preview_event(&config, &Routing::new(&config.rules), sent, body);
    if args.format.json {
        output::json(&previews)?;
    } else {
        previews.iter().enumerate().for_each(|(index, preview)| print(preview, index == 0));
    }
    let dead = previews.iter().any(|preview| ["invalid", "unrouted"].contains(&preview.result));
    if dead { Err(Reported.into()) } else { Ok(()) }
}

fn open_body(args: &Args) -> Result<Box<dyn Read + '_>> {
    Ok(match (&args.body, args.file.as_ref().filter(|file| *file != "-")) {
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
    })
}
