//! The flags and value parsers that several commands share.

use std::{
    net::{Ipv4Addr, SocketAddr, ToSocketAddrs},
    path::{Path, PathBuf},
    time::Duration,
};

use clap::Args;
use keylane_config::DEFAULT_FILE;
use keylane_model::{
    OutcomeKind, Text, Time, text,
    wire::{Author, OutcomeFilter, REASON_BYTES, Selection},
};
use keylane_service::clock::wall_clock;

#[derive(Args)]
#[command(next_help_heading = "Options of every command")]
pub struct Global {
    /// The config file [default: keylane.toml]
    #[arg(long, short, global = true, env = "KEYLANE_CONFIG", value_name = "FILE")]
    config: Option<std::ffi::OsString>,
    /// The broker, in place of the config's nats.url; commas between several
    #[arg(long, global = true, env = "NATS_URL", value_name = "URL", hide_env_values = true)]
    nats: Option<String>,
}

// An empty variable counts as unset, since that is how compose files and units pass one on.
impl Global {
    pub fn named_config(&self) -> Option<&Path> {
        self.config.as_deref().filter(|path| !path.is_empty()).map(Path::new)
    }

    pub fn config_path(&self) -> PathBuf {
        self.named_config().unwrap_or(Path::new(DEFAULT_FILE)).into()
    }

    pub fn nats(&self) -> Option<&str> {
        self.nats.as_deref().filter(|urls| !urls.is_empty())
    }
}

#[derive(Args, Clone, Copy)]
pub struct Format {
    /// Print JSON, for scripts
    #[arg(long)]
    pub json: bool,
}

/// What every control takes.
#[derive(Args, Clone)]
pub struct ControlFlags {
    /// The reason, which `keylane audit` shows
    #[arg(long, value_name = "TEXT", value_parser = reason)]
    reason: Option<Text>,
    #[command(flatten)]
    pub format: Format,
}

impl ControlFlags {
    /// The name comes from the environment and is not verified, so it is marked as claimed.
    pub fn author(&self) -> Author {
        let variable = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
        let who = variable("KEYLANE_USER").unwrap_or_else(|| {
            let user = variable("USER").or_else(|| variable("LOGNAME"));
            let user =
                user.unwrap_or_else(|| format!("uid {}", rustix::process::getuid().as_raw()));
            format!("{user}@{}", rustix::system::uname().nodename().to_string_lossy())
        });
        Author { who: who.into(), claimed: true, reason: self.reason.clone() }.bounded()
    }
}

/// Picks events in bulk. All that are given must match.
#[derive(Args)]
pub struct Select {
    /// Only events of this route
    #[arg(long, value_parser = key)]
    route: Option<Text>,
    /// Only events of this key
    #[arg(long, value_parser = key)]
    key: Option<Text>,
    /// Only those whose key starts with this
    #[arg(long, value_name = "TEXT", value_parser = key)]
    prefix: Option<Text>,
    /// Only events of this tenant
    #[arg(long, value_parser = key)]
    tenant: Option<Text>,
}

impl From<Select> for Selection {
    fn from(Select { route, key, prefix, tenant }: Select) -> Self {
        Self { key, prefix, route, tenant }
    }
}

/// Picks ended events.
#[derive(Args)]
pub struct SelectEnded {
    #[command(flatten)]
    select: Select,
    /// Only those that ended this way: done, dead or skipped
    #[arg(long, value_parser = outcome)]
    outcome: Option<OutcomeKind>,
    /// Only those that ended since then: an age such as 2h, or a time
    #[arg(long, value_name = "TIME", value_parser = moment)]
    since: Option<Time>,
    /// Only those that had ended by then
    #[arg(long, value_name = "TIME", value_parser = moment)]
    until: Option<Time>,
}

impl SelectEnded {
    pub fn filter(self, id: Option<Text>) -> anyhow::Result<OutcomeFilter> {
        let Self { select, outcome, since, until } = self;
        if since.zip(until).is_some_and(|(since, until)| since > until) {
            return Err(crate::failure::usage("--since is later than --until; swap them"));
        }
        Ok(OutcomeFilter { id, selection: select.into(), outcome, since, until })
    }
}

fn outcome(value: &str) -> Result<OutcomeKind, &'static str> {
    let mut kinds = [OutcomeKind::Done, OutcomeKind::Dead, OutcomeKind::Skipped].into_iter();
    kinds.find(|kind| kind.as_str() == value).ok_or("give done, dead or skipped")
}

fn reason(value: &str) -> Result<Text, String> {
    let fits = (1..=REASON_BYTES).contains(&value.len());
    fits.then(|| value.into()).ok_or_else(|| format!("give 1 to {REASON_BYTES} bytes"))
}

/// How much of a long list to print.
#[derive(Args)]
pub struct Extent {
    /// The most rows [default: 50, or 1000 with --json]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    limit: Option<u32>,
    /// Every row, however many
    #[arg(long, conflicts_with = "limit")]
    all: bool,
}

impl Extent {
    pub fn rows(&self, format: Format) -> usize {
        match self.limit {
            Some(limit) => limit as usize,
            None if self.all => usize::MAX,
            None if format.json => 1000,
            None => 50,
        }
    }
}

/// A key, an id or a version.
pub fn key(value: &str) -> Result<Text, &'static str> {
    text::is_key(value).then(|| value.into()).ok_or("give 1 to 1024 bytes")
}

pub fn name(value: &str) -> Result<String, &'static str> {
    text::is_name(value).then(|| value.into()).ok_or("use up to 64 letters, digits, `-` or `_`")
}

pub fn pool(value: &str) -> Result<String, &'static str> {
    let hint = "use up to 64 letters, digits, `.`, `-` or `_`";
    text::is_pool(value).then(|| value.into()).ok_or(hint)
}

pub fn duration(value: &str) -> Result<Duration, &'static str> {
    let year = Duration::from_secs(366 * 24 * 3600);
    let duration = humantime::parse_duration(value).ok().filter(|&duration| duration <= year);
    duration.ok_or("give a duration of up to a year, such as 30s, 5m or 2h")
}

/// Parses an age such as `2h`, a timestamp, or a local date and time.
pub fn moment(value: &str) -> Result<Time, &'static str> {
    if let Ok(ago) = humantime::parse_duration(value) {
        let ago = ago.as_micros().try_into().unwrap_or(u64::MAX);
        return Ok(Time(wall_clock().0.saturating_sub(ago)));
    }
    let local =
        || value.parse::<jiff::civil::DateTime>()?.to_zoned_datetime(jiff::tz::TimeZone::system());
    let timestamp = value.parse().or_else(|_| local().map(|zoned| zoned.timestamp()));
    timestamp
        .map(<Time as From<jiff::Timestamp>>::from)
        .map_err(|_| "give an age such as 2h, or a time such as 2030-01-31 or 2030-01-31T08:00:00Z")
}

/// `HOST:PORT`, `PORT` on loopback, or `:PORT` on every interface.
pub fn address(value: &str) -> Result<SocketAddr, &'static str> {
    let port = |text: &str, ip: Ipv4Addr| Some(SocketAddr::from((ip, text.parse().ok()?)));
    port(value, Ipv4Addr::LOCALHOST)
        .or_else(|| port(value.strip_prefix(':')?, Ipv4Addr::UNSPECIFIED))
        .or_else(|| value.to_socket_addrs().ok()?.min_by_key(SocketAddr::is_ipv6))
        .ok_or("give HOST:PORT, such as 127.0.0.1:7070 or 0.0.0.0:7070")
}

/// `NAME:VALUE`. The name comes back in lower case.
pub fn header(value: &str) -> Result<(String, String), &'static str> {
    let (name, value) = value.split_once(':').ok_or("write NAME:VALUE")?;
    let name: axum::http::HeaderName =
        name.parse().map_err(|_| "a header's name has letters, digits and `-`")?;
    if value.contains(['\r', '\n', '\0']) {
        return Err("a header's value is one line");
    }
    Ok((name.as_str().into(), value.trim().into()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_are_read_as_people_type_them() {
        let read = |text| address(text).map(|addr| addr.to_string());
        assert_eq!(read("80").unwrap(), "127.0.0.1:80");
        assert_eq!(read(":80").unwrap(), "0.0.0.0:80");
        assert_eq!(read("[::1]:80").unwrap(), "[::1]:80");
        assert!(read("127.0.0.1").is_err());
    }

    #[test]
    fn a_moment_is_an_age_or_a_time() {
        assert_eq!(moment("1970-01-01T01:00:01+01:00"), Ok(Time(1_000_000)));
        assert_eq!(moment("9999y"), Ok(Time(0)));
        assert!(moment("2030-01-31").is_ok() && moment("yesterday").is_err());
    }
}
