//! Who may use the console and the API.
//!
//! The token travels in a header that the page's script sets, never in a cookie. So a browser never
//! sends it on behalf of another site, even one that points its own name at this address.

use std::{net::IpAddr, sync::Arc};

use axum::{
    extract::{Request, State},
    http::{HeaderMap, StatusCode, uri::Authority},
    middleware::Next,
    response::{IntoResponse, Response},
};
use keylane_config::{Config, Role, User};
use keylane_model::text::decode_header;
use secrecy::ExposeSecret;
use tokio::sync::watch;

use super::{
    api::{Caller, Failure},
    assets,
};

pub(super) struct Access {
    pub config: watch::Receiver<Arc<Config>>,
    pub loopback: bool,
}

enum Denial {
    Off,
    ForeignHost,
    ForeignSite,
    WrongToken,
    UnreadableToken,
}

impl Denial {
    fn failure(&self) -> Failure {
        let (status, message) = match self {
            Self::Off => (
                StatusCode::FORBIDDEN,
                "The console is off, because this port is reachable beyond loopback and there is \
                 no token. Set token under [console] in the config, and reload this page.",
            ),
            Self::ForeignHost => (
                StatusCode::FORBIDDEN,
                "Without a token, the console answers only to localhost, and through no proxy. \
                 Open it as localhost, or set token under [console] in the config.",
            ),
            Self::ForeignSite => (StatusCode::FORBIDDEN, "Another site may not use the console."),
            Self::WrongToken => (
                StatusCode::UNAUTHORIZED,
                "Give a token from [console] in the config, as a Bearer token.",
            ),
            Self::UnreadableToken => (
                StatusCode::SERVICE_UNAVAILABLE,
                "The console's token cannot be read. Check token under [console] in the config.",
            ),
        };
        Failure { status, message: message.into() }
    }
}

fn text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name).map(|value| value.to_str().unwrap_or_default())
}

impl Access {
    fn admit(&self, headers: &HeaderMap) -> Result<Caller, Denial> {
        let config = self.config.borrow().clone();
        if config.users.is_empty() {
            return match self.loopback {
                false => Err(Denial::Off),
                true if is_local(headers) => {
                    Ok(Caller { name: User::CONSOLE.into(), role: Role::Operate })
                }
                true => Err(Denial::ForeignHost),
            };
        }
        let offered = text(headers, "authorization").and_then(|value| value.split_once(' '));
        let offered = offered.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
        identify(&config.users, offered.map(|(_, token)| token))
    }
}

/// Tokens are read on each request, so that their files can be rotated. One that cannot be read
/// locks out nobody else.
fn identify(users: &[User], offered: Option<&str>) -> Result<Caller, Denial> {
    // Comparing hashes takes constant time. The page escapes characters that a header cannot hold,
    // so the decoded form is accepted too.
    let hash = |token: &str| blake3::hash(token.as_bytes());
    let offered = offered.map(|token| [hash(token), hash(&decode_header(token))]);
    let (mut found, mut has_readable) = (Vec::new(), false);
    for user in users {
        for token in user.tokens.iter().filter_map(|token| token.read().ok()) {
            has_readable = true;
            if offered.is_some_and(|forms| forms.contains(&hash(token.expose_secret()))) {
                found.push(user);
            }
        }
    }
    // Two files may hold the same token by mistake, which must not promote a reader.
    match found.into_iter().min_by_key(|user| user.role) {
        Some(user) => Ok(Caller { name: user.name.clone(), role: user.role }),
        None if has_readable => Err(Denial::WrongToken),
        None => Err(Denial::UnreadableToken),
    }
}

/// Whether a proxy, a tunnel or a CDN adds headers of this name. Each vendor has its own, so they
/// are known by their words.
fn is_from_proxy(name: &str) -> bool {
    const WORDS: [&str; 19] = [
        "via",
        "ip",
        "clientip",
        "real",
        "remote",
        "original",
        "originating",
        "host",
        "proto",
        "scheme",
        "cdn",
        "cf",
        "cloudfront",
        "amzn",
        "azure",
        "envoy",
        "varnish",
        "ngrok",
        "tailscale",
    ];
    name != "host"
        && name.split(['-', '_']).any(|word| {
            WORDS.contains(&word) || word.starts_with("forward") || word.starts_with("prox")
        })
}

/// Whether the request names a loopback host and came through no proxy. Any other name could belong
/// to a site that points it at loopback (DNS rebinding).
fn is_local(headers: &HeaderMap) -> bool {
    let proxied = headers.keys().any(|name| is_from_proxy(name.as_str()));
    let authority = text(headers, "host").and_then(|host| host.parse::<Authority>().ok());
    !proxied
        && authority.is_some_and(|authority| {
            let host = authority.host().trim_matches(['[', ']']);
            host.eq_ignore_ascii_case("localhost")
                || host.parse::<IpAddr>().is_ok_and(|ip| ip.to_canonical().is_loopback())
        })
}

/// Browsers send at least one of these two headers with a POST; programs send neither.
fn is_same_origin(headers: &HeaderMap) -> bool {
    match (text(headers, "sec-fetch-site"), text(headers, "origin")) {
        (Some(site), _) => site == "same-origin",
        (None, Some(origin)) => {
            origin.split_once("://").is_some_and(|(_, own)| Some(own) == text(headers, "host"))
        }
        (None, None) => true,
    }
}

pub(super) async fn api(
    State(access): State<Arc<Access>>,
    mut request: Request,
    next: Next,
) -> Response {
    let admitted = match is_same_origin(request.headers()) {
        true => access.admit(request.headers()),
        false => Err(Denial::ForeignSite),
    };
    match admitted {
        Ok(caller) => {
            request.extensions_mut().insert(caller);
            next.run(request).await
        }
        Err(denial) => denial.failure().into_response(),
    }
}

/// Any site may link to the page, which holds no data.
pub(super) async fn page(
    State(access): State<Arc<Access>>,
    request: Request,
    next: Next,
) -> Response {
    match access.admit(request.headers()) {
        Ok(_) => next.run(request).await,
        // The page itself asks for the token.
        Err(Denial::WrongToken) => {
            (StatusCode::UNAUTHORIZED, next.run(request).await).into_response()
        }
        Err(denial) => {
            let Failure { status, message } = denial.failure();
            (status, assets::notice(&message)).into_response()
        }
    }
}

#[cfg(test)]
mod tests {
    use keylane_config::Secret;

    use super::*;

    #[test]
    fn a_shared_token_gets_the_lesser_role_and_an_unreadable_one_locks_out_nobody_else() {
        let user = |name: &str, role, token| User { name: name.into(), tokens: vec![token], role };
        let users = [
            user("gone", Role::Operate, Secret::File("/no/such/token".into())),
            user("ann", Role::Operate, Secret::Literal("same".into())),
            user("bob", Role::Read, Secret::Literal("same".into())),
        ];
        assert!(identify(&users, Some("same")).is_ok_and(|caller| &*caller.name == "bob"));
        assert!(matches!(identify(&users, Some("")), Err(Denial::WrongToken)));
        assert!(matches!(identify(&users[..1], Some("same")), Err(Denial::UnreadableToken)));
    }
}
