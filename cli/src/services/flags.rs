//! The flags and defaults that `dev` shares with the single services.

use clap::Args;
use keylane_model::limits::ROOM;
use keylane_service::process::LogFormat;

pub const LISTEN: &str = "127.0.0.1:7070";

pub const CONCURRENCY: u32 = 32;

#[derive(Args)]
pub struct Logs {
    /// text or json. KEYLANE_LOG sets the level, such as debug
    #[arg(long, env = "KEYLANE_LOG_FORMAT", value_name = "FORMAT", default_value = "text")]
    pub log_format: LogFormat,
}

pub fn concurrency_parser() -> clap::builder::RangedI64ValueParser<u32> {
    clap::value_parser!(u32).range(1..=i64::from(ROOM))
}

impl Logs {
    pub fn start(&self) {
        keylane_service::process::init_logs(self.log_format);
        keylane_service::process::log_panics();
    }
}
