//! Logs on stderr, one line each, whatever a sender puts in a field. Logging never waits.

use std::{
    backtrace::{Backtrace, BacktraceStatus},
    fmt,
    io::{self, IsTerminal, Write},
    str::FromStr,
};

use keylane_model::text::{printable, printable_json};
use tracing::field::Field;
use tracing_subscriber::{
    EnvFilter,
    field::MakeExt,
    fmt::format::{Writer, debug_fn},
};

use super::stderr;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum LogFormat {
    #[default]
    Text,
    Json,
}

impl FromStr for LogFormat {
    type Err = &'static str;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        match name {
            "text" => Ok(Self::Text),
            "json" => Ok(Self::Json),
            _ => Err("use text or json"),
        }
    }
}

/// Starts logging, unless the program has a subscriber of its own. `KEYLANE_LOG` sets the levels.
pub fn init_logs(format: LogFormat) {
    let levels = std::env::var("KEYLANE_LOG").ok().filter(|levels| !levels.is_empty());
    // The NATS client's log is off: it reports each failed reconnect, and at verbose levels it
    // prints whole messages, secrets included.
    let levels = format!("async_nats=off,{}", levels.as_deref().unwrap_or("info"));
    let builder = tracing_subscriber::fmt()
        .with_env_filter(EnvFilter::builder().parse_lossy(levels))
        .with_target(false)
        .with_writer(move || Line(format))
        .log_internal_errors(false);
    let installed = match format {
        LogFormat::Text => builder
            .with_ansi(io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none())
            .fmt_fields(debug_fn(write_field).delimited(" "))
            .try_init(),
        LogFormat::Json => builder.json().flatten_event(true).try_init(),
    };
    if installed.is_ok() {
        stderr::start();
    }
}

/// Makes each panic a log line. The default hook writes to stderr itself, so a panic that is caught
/// could stall the service.
pub fn log_panics() {
    std::panic::set_hook(Box::new(|panic| {
        let backtrace = Backtrace::capture();
        let captured = backtrace.status() == BacktraceStatus::Captured;
        let backtrace = captured.then(|| backtrace.to_string());
        let place = panic.location().map(ToString::to_string);
        tracing::error!(cause = panic.payload_as_str(), place, backtrace, "panicked");
    }));
}

fn write_field(writer: &mut Writer<'_>, field: &Field, value: &dyn fmt::Debug) -> fmt::Result {
    if field.name() != "message" {
        write!(writer, "{field}=")?;
    }
    writer.write_str(&printable(&format!("{value:?}")))
}

/// Queues a log record for stderr. Each record arrives in one call of `write`.
struct Line(LogFormat);

impl Write for Line {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        stderr::write_stderr(match self.0 {
            LogFormat::Text => line.into(),
            LogFormat::Json => printable_json(&String::from_utf8_lossy(line)).as_bytes().into(),
        });
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
