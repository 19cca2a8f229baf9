//! What a request's URL says: source, key, query and how long to wait.

use std::time::Duration;

use http::Uri;
use keylane_model::text;
use percent_encoding::percent_decode_str;

use super::answer::RequestError;

const LONGEST_WAIT: Duration = Duration::from_secs(24 * 3600);
/// For `?wait=true`, which gives no time.
const USUAL_WAIT: Duration = Duration::from_secs(30);

#[derive(Debug, Default, PartialEq)]
pub(super) struct RequestUrl {
    pub source: String,
    pub key: Option<String>,
    /// Without `wait`.
    pub query: Vec<(String, String)>,
    pub wait: Option<Duration>,
    pub flaw: Option<String>,
}

impl RequestUrl {
    pub fn parse(uri: &Uri) -> Result<Self, RequestError> {
        let (source, key) = source_and_key(uri).ok_or(RequestError::NoSuchPath)?;
        let mut target = Self { source, ..Self::default() };
        match percent_decode_str(key).decode_utf8() {
            Ok(key) => target.key = Some(key.into_owned()).filter(|key| !key.is_empty()),
            Err(_) => {
                target.key = Some(key.into());
                target.flaw = Some("the key in the URL is not UTF-8; percent-encode UTF-8".into());
            }
        }
        for pair in uri.query().unwrap_or_default().split('&').filter(|pair| !pair.is_empty()) {
            let (name, value) = pair.split_once('=').unwrap_or((pair, ""));
            let (name, value) = (parameter(name), parameter(value));
            if name == "wait" {
                target.wait = Some(wait(&value)?).filter(|wait| !wait.is_zero());
            } else {
                target.query.push((name, value));
            }
        }
        Ok(target)
    }
}

/// The source that a path names, and its key as it was sent.
pub(super) fn source_and_key(uri: &Uri) -> Option<(String, &str)> {
    let rest = uri.path().strip_prefix("/in/")?;
    let (source, key) = rest.split_once('/').unwrap_or((rest, ""));
    Some((percent_decode_str(source).decode_utf8_lossy().into_owned(), key))
}

/// Decodes a parameter. Escapes that are not UTF-8 stay as they were sent, because replacing them
/// could turn two values into one key.
fn parameter(text: &str) -> String {
    text::decode_header(&text.replace('+', " ")).into_owned()
}

fn wait(text: &str) -> Result<Duration, RequestError> {
    let wait = match &*text.to_ascii_lowercase() {
        "" | "true" => Ok(USUAL_WAIT),
        "false" => Ok(Duration::ZERO),
        _ => text.parse().map(Duration::from_secs).or_else(|_| humantime::parse_duration(text)),
    };
    let advice = "`wait` takes a duration, as in ?wait=30s, or true or false; nothing was stored";
    let wait = wait.map_err(|_| RequestError::Malformed(advice))?;
    Ok(wait.min(LONGEST_WAIT))
}

#[cfg(test)]
mod tests {
    use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
    use proptest::prelude::*;

    use super::*;

    fn parse(uri: &str) -> Result<RequestUrl, RequestError> {
        RequestUrl::parse(&uri.parse().unwrap())
    }

    #[test]
    fn the_key_is_the_rest_of_the_path_decoded_once() {
        let key = |uri| parse(uri).unwrap().key;
        assert_eq!(key("/in/a/b/c+d%2F%2541/?x=1").unwrap(), "b/c+d/%41/");
        assert_eq!(key("/in/a/100%").unwrap(), "100%");
        assert_eq!([key("/in/a"), key("/in/a/")], [None, None]);
        assert!(parse("/in/a/caf%E9").unwrap().flaw.unwrap().contains("not UTF-8"));
        assert_eq!(parse("/in/%67it/k").unwrap().source, "git");
        assert_eq!(parse("/out/a"), Err(RequestError::NoSuchPath));
    }

    #[test]
    fn a_query_loses_no_character() {
        let query = parse("/in/a?a+b=%C3%A9%2B=&&flag&wait=1s&old=caf%E9").unwrap().query;
        let expected = [("a b", "é+="), ("flag", ""), ("old", "caf%E9")];
        assert_eq!(query, expected.map(|(name, value)| (name.into(), value.into())));
    }

    #[test]
    fn a_wait_is_a_duration_or_seconds() {
        let wait = |text| parse(&format!("/in/a?wait={text}")).map(|target| target.wait);
        assert_eq!(wait("1m30s"), Ok(Some(Duration::from_secs(90))));
        assert_eq!(wait("7"), Ok(Some(Duration::from_secs(7))));
        assert_eq!([wait("0"), wait("false")], [Ok(None), Ok(None)]);
        assert_eq!([wait("True"), wait("")], [Ok(Some(USUAL_WAIT)), Ok(Some(USUAL_WAIT))]);
        assert_eq!(wait("18446744073709551615"), Ok(Some(LONGEST_WAIT)));
        assert!(matches!(wait("soon"), Err(RequestError::Malformed(_))));
    }

    proptest! {
        #![proptest_config(crate::test_support::seeded(256))]

        #[test]
        fn any_key_survives_a_url(key in "(?s).{1,40}") {
            let uri = format!("/in/a/{}", utf8_percent_encode(&key, NON_ALPHANUMERIC));
            prop_assert_eq!(parse(&uri).unwrap().key, Some(key));
        }
    }
}
