//! Times, counts, events and outcomes in words.

use std::time::Duration;

use jiff::{Timestamp, tz::TimeZone};
use keylane_model::{
    Outcome, OutcomeKind, Time, text,
    view::{EventView, Obstacle, PauseView},
};
use keylane_service::{clock::wall_clock, logs::plain};

use super::terminal::{Tone, field, toned};

/// Formats a duration in its two largest units.
pub fn span(duration: Duration) -> String {
    match duration.as_secs() {
        0 => format!("{}ms", duration.as_millis()),
        1..10 => format!("{:.1}s", duration.as_secs_f64()),
        seconds @ 10..60 => format!("{seconds}s"),
        seconds @ 60..3600 => format!("{}m{:02}s", seconds / 60, seconds % 60),
        seconds @ 3600..86400 => format!("{}h{:02}m", seconds / 3600, seconds / 60 % 60),
        seconds => format!("{}d{:02}h", seconds / 86400, seconds / 3600 % 24),
    }
}

pub fn age(time: Time) -> String {
    span(wall_clock().since(time))
}

/// Formats a time in the local time zone.
pub fn clock(time: Time) -> String {
    let micros = time.0.try_into().unwrap_or(i64::MAX);
    let timestamp = Timestamp::from_microsecond(micros).unwrap_or(Timestamp::MAX);
    timestamp.to_zoned_datetime(TimeZone::system()).strftime("%F %T").to_string()
}

/// The local time, and how long before or after now it is.
pub fn moment(time: Time) -> String {
    let now = wall_clock();
    match time > now {
        true => format!("{} (in {})", clock(time), span(time.since(now))),
        false => format!("{} ({} ago)", clock(time), span(now.since(time))),
    }
}

/// "1 event", "2 events".
pub fn count(number: impl TryInto<u64>, noun: &str) -> String {
    match number.try_into().unwrap_or(u64::MAX) {
        1 => format!("1 {noun}"),
        number => format!("{number} {noun}s"),
    }
}

/// The start of a text's first line.
pub fn gist(text: &str) -> String {
    let text = text.trim();
    let start = text::head(text.lines().next().unwrap_or_default(), 120);
    if start.len() < text.len() { format!("{start}…") } else { start.into() }
}

/// An error, with the last line that its action printed.
pub fn with_last_line(error: &str, output: Option<&str>) -> String {
    let plain = plain(output.unwrap_or_default());
    let mut lines = plain.split(['\n', '\r']).map(str::trim).filter(|line| !line.is_empty());
    match lines.next_back().filter(|line| !error.contains(line)) {
        Some(line) if !error.is_empty() => format!("{error}: {}", gist(line)),
        Some(_) | None => error.into(),
    }
}

/// Why an event is not done, on one line.
pub fn detail(outcome: &Outcome) -> String {
    let output = outcome.output.as_deref().filter(|_| outcome.outcome == OutcomeKind::Dead);
    with_last_line(&gist(outcome.detail.as_deref().unwrap_or_default()), output)
}

/// Such as `route "deploy" is paused since …, until …, by ann (claimed): "a freeze"`.
pub fn pause(PauseView { selection, author, since, until, .. }: &PauseView) -> String {
    let mut text = format!("{selection} is paused");
    text.extend(since.map(|since| format!(" since {}", clock(since))));
    text.extend(until.map(|until| format!(", until {}", moment(until))));
    text.extend(author.as_ref().map(|author| format!(", by {author}")));
    text
}

/// `done`, or `dead (failed)`.
pub fn verdict(outcome: &Outcome) -> (Tone, String) {
    let tone = match outcome.outcome {
        OutcomeKind::Done => Tone::Good,
        OutcomeKind::Dead => Tone::Bad,
        OutcomeKind::Skipped => Tone::Caution,
    };
    let reason = outcome.reason.map(|reason| format!(" ({})", reason.as_str()));
    (tone, format!("{}{}", outcome.outcome.as_str(), reason.unwrap_or_default()))
}

/// Prints an outcome on one line, after `prefix`.
pub fn print_outcome(prefix: &str, outcome: &Outcome) {
    let Outcome { route, key, id, .. } = outcome;
    let mut rest = format!("  route={route} key={key} id={id}");
    if let Some(attempts) = outcome.attempts.filter(|&attempts| attempts > 1) {
        rest += &format!(" attempts={attempts}");
    }
    if let Some(started) = outcome.started.filter(|_| outcome.outcome != OutcomeKind::Skipped) {
        rest += &format!(" took={}", span(outcome.finished.since(started)));
    }
    if let Some(detail) = &outcome.detail {
        rest += &format!("  {detail}");
    }
    let (tone, verdict) = verdict(outcome);
    toned(&[(Tone::Faint, prefix), (tone, &verdict), (Tone::Plain, &rest)]);
}

/// What an unfinished event is doing, or why it is not.
pub fn state(event: &EventView) -> String {
    match (&event.running, &event.obstacle) {
        // A lost command that has its grace counts as running, but the obstacle says more.
        (_, Some(obstacle)) => obstacle.detail.clone(),
        (Some(run), None) => format!(
            "running for {}: attempt {} on slot {} of pool {}, fence {}",
            age(run.started),
            run.attempt,
            run.slot,
            run.pool,
            run.fence
        ),
        (None, None) => "waiting".into(),
    }
}

/// Prints when an obstacle ends, and the command that clears it.
pub fn print_remedy(obstacle: &Obstacle) {
    if let Some(until) = obstacle.until {
        field("until", moment(until));
    }
    if let Some(remedy) = &obstacle.remedy {
        field("to clear", remedy);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_error_gets_the_last_line_of_output_as_plain_text() {
        let output = "building\n\x1b[31merror: no disk\x1b[0m\n\n";
        assert_eq!(with_last_line("exit status 1", Some(output)), "exit status 1: error: no disk");
        assert_eq!(with_last_line("exit status 1", Some(" \n")), "exit status 1");
    }

    #[test]
    fn a_span_keeps_its_two_largest_units() {
        let spans = [12, 1500, 59_000, 61_000, 3_725_000, 90_000_000];
        let spelled = spans.map(|millis| span(Duration::from_millis(millis)));
        assert_eq!(spelled, ["12ms", "1.5s", "59s", "1m01s", "1h02m", "1d01h"]);
    }
}
