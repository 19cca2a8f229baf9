//! How long a receiver asks to be left alone, in an HTTP response or a NATS reply.

use std::time::Duration;

use keylane_model::Time;

const LONGEST: Duration = Duration::from_secs(24 * 3600);

/// Reads `Retry-After`, as seconds or as a date. `header` looks up a name in any case.
pub(super) fn read<'a>(header: impl Fn(&str) -> Option<&'a str>, now: Time) -> Option<Duration> {
    let date = |text: &str| {
        jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(text.trim()).ok().map(Time::from)
    };
    let text = header("retry-after")?.trim();
    let wait = match text.parse::<f64>() {
        Ok(seconds) if seconds.is_nan() => return None,
        Ok(seconds) => Duration::try_from_secs_f64(seconds.min(1e9)).ok()?,
        // Compare a date with the receiver's `Date` header if there is one, since our clocks may
        // differ.
        Err(_) => date(text)?.since(header("date").and_then(date).unwrap_or(now)),
    };
    Some(wait.min(LONGEST))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retry_after_is_seconds_or_a_date() {
        let wait = |value: &'static str, date: Option<&'static str>| {
            let header = |name: &str| if name == "date" { date } else { Some(value) };
            read(header, Time(784_111_777_000_000)).map(|wait| wait.as_secs())
        };
        assert_eq!(wait("120", None), Some(120));
        assert_eq!(wait("99999999999999999999999", None), Some(24 * 3600));
        assert_eq!(wait("Sun, 06 Nov 1994 08:50:07 GMT", None), Some(30));
        assert_eq!(wait("Sun, 06 Nov 1994 08:00:00 GMT", None), Some(0));
        let server_now = Some("Sun, 06 Nov 1994 07:59:00 GMT");
        assert_eq!(wait("Sun, 06 Nov 1994 08:00:00 GMT", server_now), Some(60));
        assert_eq!([wait("-1", None), wait("soon", None), wait("NaN", None)], [None; 3]);
    }
}
