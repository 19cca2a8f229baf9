//! What signing and verifying by the Standard Webhooks specification share.

use base64::{Engine, engine::general_purpose::STANDARD_PAD_INDIFFERENT as BASE64};

/// The key in a secret: base64, with or without `whsec_` before it and padding after it.
pub fn key(secret: &str) -> Option<Vec<u8>> {
    let key = BASE64.decode(secret.strip_prefix("whsec_").unwrap_or(secret));
    key.ok().filter(|key| !key.is_empty())
}
