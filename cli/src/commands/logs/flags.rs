//! The flags of `logs`.

use keylane_model::Text;
use keylane_service::logs::LogFilter;

use crate::args::{self, Format};

#[derive(clap::Args)]
pub struct Args {
    /// The event's id
    #[arg(value_parser = args::key, required_unless_present = "key", conflicts_with = "key")]
    pub(super) id: Option<Text>,
    /// The latest log of this key, whichever event wrote it
    #[arg(long, value_parser = args::key)]
    pub(super) key: Option<Text>,
    /// Only on this route
    #[arg(long, value_parser = args::key)]
    pub(super) route: Option<Text>,
    /// This attempt, from 1 [default: the latest]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    pub(super) attempt: Option<u32>,
    /// Go on with new output and later attempts, until the event or the key has nothing more to run
    #[arg(long, short)]
    pub(super) follow: bool,
    #[command(flatten)]
    pub(super) format: Format,
}

impl Args {
    pub(super) fn filter(&self) -> LogFilter {
        let [id, key, route] = [&self.id, &self.key, &self.route].map(Clone::clone);
        LogFilter { id, key, route, attempt: self.attempt, fence: None }
    }
}
