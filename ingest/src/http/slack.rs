//! What Slack expects of a URL, beyond storing its events.

use http::{HeaderMap, header::USER_AGENT};
use keylane_config::body::json_fields;

const SIGNATURE: &str = "x-slack-signature";

/// Whether the request says that Slack sent it. Only a signature proves that.
pub(super) fn is_named_in(headers: &HeaderMap) -> bool {
    headers.contains_key(SIGNATURE)
        || headers.get(USER_AGENT).is_some_and(|agent| agent.as_bytes().starts_with(b"Slackbot"))
}

/// Slack sends this form, unsigned, to check the certificate of a slash command's URL.
pub(super) fn is_certificate_check(body: &[u8]) -> bool {
    form_fields(body).any(|field| field == b"ssl_check=1")
}

/// What a URL verification wants to have repeated.
pub(super) fn challenge(headers: &HeaderMap, body: &[u8]) -> Option<String> {
    headers.get(SIGNATURE)?;
    let [kind, challenge] = json_fields(body, ["type", "challenge"]);
    challenge.filter(|_| kind.as_deref() == Some("url_verification"))
}

/// Whether it is a slash command or an interaction. Slack shows their user an error for any status
/// but 200, and shows any body as a message.
pub(super) fn wants_empty_answer(headers: &HeaderMap, body: &[u8]) -> bool {
    headers.contains_key(SIGNATURE)
        && form_fields(body).any(|it| it.starts_with(b"command=") || it.starts_with(b"payload="))
}

/// JSON has none, whatever its strings hold.
fn form_fields(body: &[u8]) -> impl Iterator<Item = &[u8]> {
    let is_form = body.first().is_some_and(u8::is_ascii_alphabetic);
    is_form.then_some(body).into_iter().flat_map(|form| form.split(|&byte| byte == b'&'))
}
