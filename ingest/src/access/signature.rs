//! The signature schemes, each over the raw bytes and in constant time.

use base64::{Engine, engine::general_purpose::STANDARD_PAD_INDIFFERENT as BASE64};
use hmac::{Hmac, KeyInit, Mac};
use http::HeaderMap;
use keylane_config::{HashFunction, Scheme, standard_webhooks};
use sha1::Sha1;
use sha2::{Sha256, Sha512};
use subtle::ConstantTimeEq;

use super::{denial::Denial, token::Token};

/// How far a signed time may be from ours, in seconds. All three senders advise this.
const TOLERANCE: u64 = 300;
/// The most entries of a list of `hmac` signatures that are read.
const LISTED: usize = 32;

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

impl Claim {
    fn holds<M: Mac + KeyInit>(&self, key: &[u8], body: &[u8]) -> bool {
        let mac = M::new_from_slice(key).expect("HMAC takes a key of any length");
        let due = mac.chain_update(&self.prefix).chain_update(body).finalize().into_bytes();
        self.signatures.iter().any(|signature| signature.ct_eq(&due).into())
    }
}

impl Verifier {
    pub fn new(scheme: Scheme, secrets: Vec<String>) -> Result<Self, String> {
        let key = |secret: String| match scheme {
            Scheme::Standard => standard_webhooks::key(&secret).ok_or(
                "a Standard Webhooks secret is base64, with or without `whsec_` before it; \
                     copy it from the sender again",
            ),
            _ => Ok(secret.into_bytes()),
        };
        let keys = secrets.into_iter().map(key).collect::<Result<_, _>>()?;
        Ok(Self { scheme, keys })
    }

    /// Refuses what can be refused without reading the body. `now` is in seconds.
    pub fn check_head(&self, headers: &HeaderMap, now: u64) -> Result<(), Denial> {
        self.claim(headers, now).map(drop)
    }

    pub fn check(&self, headers: &HeaderMap, body: &[u8], now: u64) -> Result<(), Denial> {
        let Some(claim) = self.claim(headers, now)? else { return Ok(()) };
        let signed_with = |key: &Vec<u8>| {
            let is_signed_with = match self.scheme {
                Scheme::Hmac { hash: HashFunction::Sha1, .. } => Claim::holds::<Hmac<Sha1>>,
                Scheme::Hmac { hash: HashFunction::Sha512, .. } => Claim::holds::<Hmac<Sha512>>,
                _ => Claim::holds::<Hmac<Sha256>>,
            };
            is_signed_with(&claim, key, body)
        };
        if self.keys.iter().any(signed_with) {
            return Ok(());
        }
        let why = "the signature does not match; give the sender and the source the same secret";
        Err(Denial::Credentials(why.into()))
    }

    /// `None` if the headers alone prove the sender.
    fn claim(&self, headers: &HeaderMap, now: u64) -> Result<Option<Claim>, Denial> {
        let get = |name: &str| {
            let value = headers.get(name).and_then(|value| value.to_str().ok());
            value.ok_or_else(|| {
                Denial::Unsigned(format!("the header {name} is missing; set the sender's secret"))
            })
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
                    let why = "the header x-gitlab-token is not the source's secret";
                    return Err(Denial::Credentials(why.into()));
                }
                None => return get("x-gitlab-token").map(|_| None),
            },
            Scheme::Github => Claim {
                signatures: hex_after("sha256=", get("x-hub-signature-256")?),
                ..Claim::default()
            },
            Scheme::Hmac { header, .. } => {
                get(header)?;
                let lines = headers.get_all(header).iter().filter_map(|line| line.to_str().ok());
                let entries = lines.flat_map(|line| line.split([',', ';', ' ', '\t']));
                let entries = entries.filter(|entry| !entry.is_empty()).take(LISTED);
                Claim { signatures: entries.flat_map(readings).collect(), ..Claim::default() }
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

/// What a signature may stand for, in hex or either base64, after any label such as `v1=`.
fn readings(entry: &str) -> impl Iterator<Item = Vec<u8>> {
    let unpadded = entry.trim_end_matches(['=', '"']);
    let digest = unpadded.rsplit(['=', ':', '"']).next().unwrap_or(unpadded);
    let standard = digest.replace('-', "+").replace('_', "/");
    hex::decode(digest).into_iter().chain(BASE64.decode(standard))
}

fn recent(time: &str, now: u64) -> Result<&str, Denial> {
    Err(Denial::Credentials(match time.parse::<u64>().map(|time| time.abs_diff(now)) {
        Ok(off) if off <= TOLERANCE => return Ok(time),
        Ok(off) => format!(
            "the signed time is {off} s from ours, and the limit is {TOLERANCE} s; \
             check both clocks"
        ),
        Err(_) => "the signed time is missing, or not in seconds since 1970".into(),
    }))
}
