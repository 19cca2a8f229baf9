//! `[nats]`, `[ingest]`, `[console]` and `[telemetry]`.

use keylane_model::text;
use secrecy::ExposeSecret;
use url::Url;

use super::{
    fixed_values::FIXED_HINT,
    resolver::{NAME_HINT, Resolver},
};
use crate::{
    file::{
        entry::Entry,
        keys::{ConsoleKeys, IngestKeys, NatsKeys, RoleChoice},
        types::Either,
    },
    resolved::{Identity, Ingest, Nats, NatsTls, Role, User},
    secret::Secret,
};

/// Checks a comma-separated list of URLs. The error is a hint. It quotes no URL, because a URL may
/// hold a password.
pub fn check_nats_urls(urls: &str) -> Result<(), &'static str> {
    let valid = |url: &str| {
        // The NATS client reads an address without a scheme as `nats://`.
        let scheme = if url.contains("://") { "" } else { "nats://" };
        Url::parse(&format!("{scheme}{}", url.trim()))
            .is_ok_and(|url| matches!(url.scheme(), "nats" | "tls") && url.has_host())
    };
    if urls.split(',').all(valid) {
        return Ok(());
    }
    Err("write nats://HOST:4222 or tls://HOST:4222, with commas between several")
}

impl Resolver<'_> {
    pub(super) fn nats(&self, nats: &NatsKeys) -> Nats {
        for url in nats.url.items() {
            if let Some(Secret::Literal(urls)) = url.value()
                && let Err(hint) = check_nats_urls(urls.expose_secret())
            {
                self.wrong_value(url, "`url` is not a NATS URL", hint);
            }
        }
        self.check_seed(&nats.nkey);
        let why = "keep one way to sign in";
        self.at_most_one(&[&nats.creds, &nats.nkey, &nats.user, &nats.token], why);
        self.needs(&nats.password, &[&nats.user]);
        if let Some(domain) = nats.domain.text().filter(|domain| !text::is_name(domain)) {
            self.wrong_value(&nats.domain, format!("{domain:?} cannot name a domain"), NAME_HINT);
        }
        let tls = nats.tls.value().and_then(|tls| match tls {
            Either::Left(required) => required.then(NatsTls::default),
            Either::Right(tls) => {
                self.needs(&tls.cert, &[&tls.key]);
                self.needs(&tls.key, &[&tls.cert]);
                let identity = self.identity(&tls.cert, &tls.key);
                let handshake_first = tls.handshake_first.get().unwrap_or(false);
                Some(NatsTls { ca: self.path(&tls.ca), identity, handshake_first })
            }
        });
        Nats {
            urls: self.secrets(&nats.url),
            creds: self.path(&nats.creds),
            nkey: self.secret(&nats.nkey),
            user: self.secret(&nats.user),
            password: self.secret(&nats.password),
            token: self.secret(&nats.token),
            tls,
            domain: nats.domain.value().cloned(),
            replicas: nats.replicas.get().and_then(|replicas| replicas.try_into().ok()),
            inbox_size: nats.inbox_size.get(),
        }
    }

    pub(super) fn ingest(&self, ingest: &IngestKeys) -> Ingest {
        let defaults = Ingest::default();
        let open = ingest.open.get().unwrap_or(defaults.open);
        if open {
            let why = "an open ingest asks for no token; keep one of the two";
            self.refuse(&ingest.token, "`open = true`", why);
        }
        Ingest {
            tokens: self.secrets(&ingest.token),
            open,
            max_body: ingest.max_body.get().unwrap_or(defaults.max_body),
            spool_size: ingest.spool_size.get().unwrap_or(defaults.spool_size),
            tls: ingest.tls.value().and_then(|tls| self.identity(&tls.cert, &tls.key)),
        }
    }

    pub(super) fn users(&self, console: &ConsoleKeys) -> Vec<User> {
        let (name, tokens) = (User::CONSOLE.into(), self.secrets(&console.token));
        let operator = User { name, tokens, role: Role::Operate };
        let mut users = Vec::from_iter(console.token.is_given().then_some(operator));
        for (at, keys) in self.named(console.users.items(), "user") {
            if [User::CONSOLE, "keylane", "unknown"].contains(&at.name.as_str()) {
                let message = format!("the audit already uses the name {:?}", at.name);
                self.wrong_key(at, message, "give the user another name");
            }
            let tokens = self.secrets(&keys.token);
            let shares = |other: &&User| other.tokens.iter().any(|token| tokens.contains(token));
            if let Some(other) = users.iter().find(shares) {
                let message = format!("the user {:?} has the same token", other.name);
                self.wrong_key(at, message, "give each user a token of their own");
            }
            let role = match keys.role.get() {
                Some(RoleChoice::Operate) => Role::Operate,
                Some(RoleChoice::Read) | None => Role::Read,
            };
            users.push(User { name: at.name.as_str().into(), tokens, role });
        }
        users
    }

    pub(super) fn otlp(&self, key: &Entry<String>) -> Option<String> {
        let url = key.text()?;
        if !Url::parse(url).is_ok_and(|url| matches!(url.scheme(), "http" | "https")) {
            let hint = "write http://HOST:4318, the collector's port for OTLP over HTTP";
            self.wrong_value(key, "`otlp` is not an HTTP URL", hint);
        }
        self.warn_of_braces(key, url, FIXED_HINT);
        Some(url.into())
    }

    fn identity(&self, cert: &Entry<String>, key: &Entry<String>) -> Option<Identity> {
        Some(Identity { cert: self.path(cert)?, key: self.path(key)? })
    }
}
