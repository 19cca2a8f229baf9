//! The `Retry-After` header of an HTTP response or a NATS reply.

use std::time::{Duration, UNIX_EPOCH};

use keylane_model::Time;

const LONGEST: Duration = Duration::from_secs(24 * 3600);

/// Reads `Retry-After` by RFC 9110: whole seconds, or a date in one of HTTP's three forms. Any other
/// value is ignored. `header` looks up a name in any case.
pub(super) fn read<'a>(header: impl Fn(&str) -> Option<&'a str>, now: Time) -> Option<Duration> {
    let date = |text: &str| {
        let since_1970 = httpdate::parse_http_date(text).ok()?.duration_since(UNIX_EPOCH).ok()?;
        Some(Time(0) + since_1970)
    };
    let text = header("retry-after")?.trim();
    let wait = if !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit()) {
        text.parse().map_or(LONGEST, Duration::from_secs)
    } else {
        // Compare a date with the receiver's `Date` header if there is one, since our clocks may
        // differ.
        date(text)?.since(header("date").and_then(date).unwrap_or(now))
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
        assert_eq!(wait("Sunday, 06-Nov-94 08:50:07 GMT", None), Some(30));
        assert_eq!(wait("Sun Nov  6 08:50:07 1994", None), Some(30));
        let numbers = ["", "-1", "+5", "1.5", "1e9", "inf", "NaN", "5, 5", "5s"];
        for other in numbers.into_iter().chain(["soon", "6 Nov 1994 08:50:07 +0000"]) {
            assert_eq!(wait(other, None), None, "{other:?}");
        }
    }
}
