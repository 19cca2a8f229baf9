//! Writes to stdout and stderr, with control characters escaped and colour only on a terminal.

use std::{
    fmt::Display,
    io::{self, IsTerminal, Write},
};

use keylane_model::text::{printable, printable_json};
use keylane_service::{
    logs::{Span, Style, spans},
    process::write_stderr,
};
use serde::Serialize;

const BAR: &str = "    | ";

#[derive(Clone, Copy)]
pub enum Tone {
    Plain,
    Strong,
    Good,
    Bad,
    Caution,
    Faint,
}

pub(super) fn paint(text: &str, tone: Tone, stream: &impl IsTerminal) -> String {
    let text = printable(text);
    let code = match tone {
        Tone::Plain => return text.into(),
        Tone::Strong => "1",
        Tone::Good => "32",
        Tone::Bad => "31",
        Tone::Caution => "33",
        Tone::Faint => "2",
    };
    if has_colour(stream) { format!("\x1b[{code}m{text}\x1b[0m") } else { text.into() }
}

fn has_colour(stream: &impl IsTerminal) -> bool {
    let is_set = |name| std::env::var_os(name).filter(|value| !value.is_empty());
    is_set("NO_COLOR").is_none()
        && (stream.is_terminal() || is_set("CLICOLOR_FORCE").is_some_and(|value| value != "0"))
}

/// An action's output for stdout, in its own colours. None of them lasts beyond it.
pub fn styled<'a>(spans: impl IntoIterator<Item = &'a Span>) -> String {
    let (has_colour, mut text) = (has_colour(&io::stdout()), String::new());
    for span in spans {
        match has_colour && span.style != Style::default() {
            true => text.extend([&span.style.escape(), &span.text, "\x1b[0m"]),
            false => text.push_str(&span.text),
        }
    }
    text
}

/// Writes text that is already escaped. If the reader has closed the pipe, as `head` does, the
/// process ends.
pub fn raw(text: &str) {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()) {
        Ok(()) => {}
        Err(cause) if cause.kind() == io::ErrorKind::BrokenPipe => std::process::exit(0),
        Err(cause) => {
            error(&format!("cannot write the output: {cause}"));
            std::process::exit(1)
        }
    }
}

pub fn line(text: impl Display) {
    toned(&[(Tone::Plain, &text.to_string())]);
}

/// Prints the parts as one line, each in its tone.
pub fn toned(parts: &[(Tone, &str)]) {
    let stdout = io::stdout();
    let line: String = parts.iter().map(|(tone, text)| paint(text, *tone, &stdout)).collect();
    raw(&(line + "\n"));
}

/// An indented `name  value` line.
pub fn field(name: &str, value: impl Display) {
    toned(&[(Tone::Faint, &format!("  {name:<9} ")), (Tone::Plain, &value.to_string())]);
}

/// Prints a body or a result with a bar before each line, so that nobody mistakes it for Keylane's
/// own output.
pub fn quote(text: &str) {
    for line in text.trim_end().lines() {
        toned(&[(Tone::Faint, BAR), (Tone::Plain, &line.replace('\t', "    "))]);
    }
}

/// As [`quote`], for an action's output: its colours are shown, and its other escapes dropped.
pub fn quote_output(output: &str) {
    let mut lines = vec![Vec::new()];
    for Span { text, style } in spans(output) {
        for (index, part) in text.split('\n').enumerate() {
            lines.extend((index > 0).then(Vec::new));
            let line = lines.last_mut().expect("it begins with one");
            Span::append(line, &part.replace('\t', "    "), style);
        }
    }
    while lines.pop_if(|line| line.iter().all(|span| span.text.trim().is_empty())).is_some() {}
    let bar = paint(BAR, Tone::Faint, &io::stdout());
    lines.iter().for_each(|line| raw(&format!("{bar}{}\n", styled(line))));
}

pub fn json(value: &impl Serialize) -> anyhow::Result<()> {
    raw(&(printable_json(&serde_json::to_string_pretty(value)?).into_owned() + "\n"));
    Ok(())
}

pub fn json_line(value: &impl Serialize) -> anyhow::Result<()> {
    raw(&(printable_json(&serde_json::to_string(value)?).into_owned() + "\n"));
    Ok(())
}

/// Prints a line on stderr.
pub fn note(text: impl Display) {
    write_stderr((paint(&text.to_string(), Tone::Caution, &io::stderr()) + "\n").into());
}

/// Prints an error, which may have several lines, on stderr.
pub fn error(text: &str) {
    let lines: Vec<_> = text.lines().map(printable).collect();
    let label = paint("error:", Tone::Bad, &io::stderr());
    write_stderr(format!("{label} {}\n", lines.join("\n")).into());
}
