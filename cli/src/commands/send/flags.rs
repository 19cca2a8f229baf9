//! The flags of `send`.

use std::{ffi::OsString, time::Duration};

use keylane_model::Text;

use crate::args::{self, Format};

#[derive(clap::Args)]
pub struct Args {
    /// Where the event arrives
    #[arg(value_parser = args::name)]
    pub source: String,
    /// The thing being changed [default: the route's name]
    #[arg(value_parser = args::key)]
    pub key: Option<Text>,
    /// The same id runs only once. With --lines, each gets ID-N, N being its line [default: a new one]
    #[arg(long, value_parser = args::key)]
    pub id: Option<Text>,
    /// Add a header; may be repeated
    #[arg(long, short = 'H', value_name = "NAME:VALUE", value_parser = args::header)]
    pub header: Vec<(String, String)>,
    /// The body [default: stdin]
    #[arg(long, short = 'd', value_name = "TEXT", allow_hyphen_values = true)]
    pub body: Option<OsString>,
    /// Send each line as an event of its own, in order
    #[arg(long)]
    pub lines: bool,
    /// Wait for the outcomes, and fail if any is dead
    #[arg(long, short)]
    pub wait: bool,
    /// Give up waiting after this long, such as 5m
    #[arg(long, value_name = "DURATION", requires = "wait", value_parser = args::duration)]
    pub timeout: Option<Duration>,
    #[command(flatten)]
    pub format: Format,
}
