//! Logs on stderr, one line each, whatever a sender puts in a field.

use std::{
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
        .log_internal_errors(false);
    let _ = match format {
        LogFormat::Text => builder
            .with_ansi(io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none())
            .fmt_fields(debug_fn(write_field).delimited(" "))
            .with_writer(io::stderr)
            .try_init(),
        LogFormat::Json => builder.json().flatten_event(true).with_writer(|| JsonLine).try_init(),
    };
}

fn write_field(writer: &mut Writer<'_>, field: &Field, value: &dyn fmt::Debug) -> fmt::Result {
    if field.name() != "message" {
        write!(writer, "{field}=")?;
    }
    writer.write_str(&printable(&format!("{value:?}")))
}

/// Escapes control characters in a JSON log record. Each record arrives in one call of `write`.
struct JsonLine;

impl Write for JsonLine {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        io::stderr().write_all(printable_json(&String::from_utf8_lossy(line)).as_bytes())?;
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
