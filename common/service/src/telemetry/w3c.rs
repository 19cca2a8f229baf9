//! The sender's W3C trace context, as far as it is fit to be passed on.

use keylane_model::{Event, header};

/// A longer `tracestate` or `baggage` is left out. No receiver need take more, and it could make an
/// action's headers too large.
const LIST_BYTES: usize = 8192;

/// The event's `traceparent`, if it has just one and that is valid.
pub fn parent(event: &Event) -> Option<&str> {
    let mut given = values(event, header::TRACEPARENT);
    given.next().filter(|value| is_valid(value) && given.next().is_none())
}

/// All of its `tracestate` or `baggage` headers as one value.
pub fn list(event: &Event, name: &str) -> Option<String> {
    let parts = Vec::from_iter(values(event, name).filter(|value| !value.is_empty()));
    // A tab is the one control character that may stand between two members.
    Some(parts.join(",").replace('\t', " ")).filter(|list| list.len() <= LIST_BYTES)
}

fn values<'a>(event: &'a Event, name: &str) -> impl Iterator<Item = &'a str> {
    event.headers.iter().filter(move |(own, _)| own == name).map(|(_, value)| value.trim())
}

fn is_valid(traceparent: &str) -> bool {
    let is_hex = |part: &str, digits| {
        part.len() == digits && part.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
    };
    let is_id = |part: &str, digits| is_hex(part, digits) && part.bytes().any(|byte| byte != b'0');
    let [version, trace, span, flags, ref more @ ..] =
        Vec::from_iter(traceparent.splitn(5, '-'))[..]
    else {
        return false;
    };
    is_hex(version, 2)
        && version != "ff"
        && is_id(trace, 32)
        && is_id(span, 16)
        && is_hex(flags, 2)
        // Only a later version may have further fields.
        && (more.is_empty() || version != "00")
}

#[cfg(test)]
mod tests {
    use super::*;

    const GOOD: &str = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01";

    fn event(name: &str, values: &[&str]) -> Event {
        let headers = values.iter().map(|&value| (name.into(), value.into())).collect();
        Event { headers, ..Event::default() }
    }

    #[test]
    fn only_a_single_traceparent_of_the_right_form_counts() {
        let counts = |values: &[&str]| parent(&event("traceparent", values)).is_some();
        let later = GOOD.replacen("00", "cc", 1);
        assert!(counts(&[GOOD]) && counts(&[&later]) && counts(&[&format!("{later}-more")]));
        assert!(!counts(&[]) && !counts(&[GOOD, GOOD]));
        for wrong in [
            GOOD.to_uppercase(),
            GOOD.replacen("00", "ff", 1),
            GOOD.replace("0af7651916cd43dd8448eb211c80319c", &"0".repeat(32)),
            GOOD.replace("b7ad6b7169203331", &"0".repeat(16)),
            GOOD[..54].into(),
            format!("{GOOD}-more"),
            format!("{later}more"),
            "junk".into(),
        ] {
            assert!(!counts(&[&wrong]), "{wrong}");
        }
    }

    #[test]
    fn a_list_is_joined_and_bounded() {
        let joined = |values: &[&str]| list(&event("baggage", values), "baggage");
        assert_eq!(joined(&["a=1", "", "b=2,\tc=3"]).as_deref(), Some("a=1,b=2, c=3"));
        assert_eq!(joined(&[&"a".repeat(LIST_BYTES), "b=2"]), None);
    }
}
