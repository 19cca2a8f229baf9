//! The signature schemes, each over the raw bytes and in constant time.

use base64::{
    Engine, alphabet,
    engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig},
};
use hmac::{Hmac, KeyInit, Mac};
use http::HeaderMap;
use keylane_config::Scheme;
use sha2::Sha256;
use subtle::ConstantTimeEq;

use super::token::Token;

/// How far a signed time may be from ours, in seconds. All three senders advise this.
const TOLERANCE: u64 = 300;

/// Accepts base64 with or without padding, because senders differ.
pub(super) const BASE64: GeneralPurpose = GeneralPurpose::new(
    &alphabet::STANDARD,
    GeneralPurposeConfig::new().with_decode_padding_mode(DecodePaddingMode::Indifferent),
);

#[derive(Clone)]
pub(super) struct Verifier {
    scheme: Scheme,
    keys: Vec<Vec<u8>>,
}

/// The signatures in a request. One of them must cover `prefix` followed by the body.
#[derive(Default)]
struct Claim {
    prefix: String,
    signatures: Vec<Vec<u8>>,
}

impl Verifier {
    pub fn new(scheme: Scheme, secrets: Vec<String>) -> Result<Self, String> {
        let key = |secret: String| match scheme {
            Scheme::Standard => keylane_service::standard_webhooks::key(&secret).ok_or(
                "a Standard Webhooks secret is base64, with or without `whsec_` before it; \
                     copy it from the sender again",
            ),
            _ => Ok(secret.into_bytes()),
        };
        let keys = secrets.into_iter().map(key).collect::<Result<_, _>>()?;
        Ok(Self { scheme, keys })
    }

    /// The signature header that the config names. It is not in the fixed list of credential
    /// headers.
    pub fn own_header(&self) -> Option<&str> {
        match &self.scheme {
            Scheme::Hmac { header } => Some(header),
            _ => None,
        }
    }

    /// Refuses what can be refused without reading the body. `now` is in seconds.
    pub fn check_head(&self, headers: &HeaderMap, now: u64) -> Result<(), String> {
        self.claim(headers, now).map(drop)
    }

    pub fn check(&self, headers: &HeaderMap, body: &[u8], now: u64) -> Result<(), String> {
        let Some(claim) = self.claim(headers, now)? else { return Ok(()) };
        let signed_with = |key: &Vec<u8>| {
            let mac = Hmac::<Sha256>::new_from_slice(key).expect("HMAC takes a key of any length");
            let due = mac.chain_update(&claim.prefix).chain_update(body).finalize().into_bytes();
            claim.signatures.iter().any(|signature| signature.ct_eq(&due).into())
        };
        if self.keys.iter().any(signed_with) {
            return Ok(());
        }
        Err("the signature does not match; give the sender and the source the same secret".into())
    }

    /// `None` if the headers alone prove the sender.
    fn claim(&self, headers: &HeaderMap, now: u64) -> Result<Option<Claim>, String> {
        let get = |name: &str| {
            let value = headers.get(name).and_then(|value| value.to_str().ok());
            value.ok_or_else(|| format!("the header {name} is missing; set the sender's secret"))
        };
        let hex_after = |label: &str, value: &str| {
            hex::decode(value.strip_prefix(label).unwrap_or(value)).into_iter().collect()
        };
        let claim = match &self.scheme {
            Scheme::Gitlab => match headers.get("x-gitlab-token") {
                Some(given) => {
                    let given = Token::new(given.as_bytes());
                    if self.keys.iter().any(|key| Token::new(key).matches(&given)) {
                        return Ok(None);
                    }
                    return Err("the header x-gitlab-token is not the source's secret".into());
                }
                None => return get("x-gitlab-token").map(|_| None),
            },
            Scheme::Github => Claim {
                signatures: hex_after("sha256=", get("x-hub-signature-256")?),
                ..Claim::default()
            },
            Scheme::Hmac { header } => {
                Claim { signatures: hex_after("sha256=", get(header)?), ..Claim::default() }
            }
            Scheme::Slack => Claim {
                signatures: hex_after("v0=", get("x-slack-signature")?),
                prefix: format!("v0:{}:", recent(get("x-slack-request-timestamp")?, now)?),
            },
            Scheme::Stripe => {
                let parts = get("stripe-signature")?.split(',').map(str::trim);
                let time = parts.clone().find_map(|part| part.strip_prefix("t="));
                let signatures = parts.filter_map(|part| part.strip_prefix("v1="));
                Claim {
                    prefix: format!("{}.", recent(time.unwrap_or_default(), now)?),
                    signatures: signatures.flat_map(hex::decode).collect(),
                }
            }
            Scheme::Standard => {
                let svix =
                    !headers.contains_key("webhook-id") && headers.contains_key("svix-signature");
                let get = |part| get(&format!("{}-{part}", if svix { "svix" } else { "webhook" }));
                let signatures = get("signature")?.split(' ');
                let signatures = signatures.filter_map(|part| part.strip_prefix("v1,"));
                Claim {
                    prefix: format!("{}.{}.", get("id")?, recent(get("timestamp")?, now)?),
                    signatures: signatures.flat_map(|text| BASE64.decode(text)).collect(),
                }
            }
        };
        Ok(Some(claim))
    }
}

fn recent(time: &str, now: u64) -> Result<&str, String> {
    match time.parse::<u64>().map(|time| time.abs_diff(now)) {
        Ok(off) if off <= TOLERANCE => Ok(time),
        Ok(off) => Err(format!(
            "the signed time is {off} s from ours, and the limit is {TOLERANCE} s; \
             check both clocks"
        )),
        Err(_) => Err("the signed time is missing, or not in seconds since 1970".into()),
    }
}
