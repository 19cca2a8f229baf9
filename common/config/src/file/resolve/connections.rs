//! `[nats]` and `[ingest]`.

use keylane_model::text;
use secrecy::ExposeSecret;
use url::Url;

use super::{NAME_HINT, Resolver, one_or_many};
use crate::{
    file::tree::{Node, Parsed},
    resolved::{Identity, Ingest, Nats, NatsTls},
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
    pub(super) fn nats(&self, nats: &Node) -> Nats {
        for url in one_or_many(nats, "url") {
            if let Parsed::Secret(Secret::Literal(urls)) = &url.value
                && let Err(hint) = check_nats_urls(urls.expose_secret())
            {
                self.wrong(url, "`url` is not a NATS URL", hint);
            }
        }
        self.at_most_one(nats, &["creds", "nkey", "user", "token"], "keep one way to sign in");
        self.needs(nats, "password", &["user"]);
        if let (Some(node), Some(domain)) = (nats.get("domain"), nats.text("domain"))
            && !text::is_name(domain)
        {
            self.wrong(node, format!("{domain:?} cannot name a domain"), NAME_HINT);
        }
        let tls = nats.get("tls").filter(|_| nats.flag("tls") != Some(false)).map(|tls| {
            self.needs(tls, "cert", &["key"]);
            self.needs(tls, "key", &["cert"]);
            NatsTls { ca: self.path(tls, "ca"), identity: self.identity(tls) }
        });
        Nats {
            urls: self.secrets(nats, "url"),
            creds: self.path(nats, "creds"),
            nkey: self.secret(nats, "nkey"),
            user: self.secret(nats, "user"),
            password: self.secret(nats, "password"),
            token: self.secret(nats, "token"),
            tls,
            domain: nats.text("domain").map(String::from),
            replicas: nats.count("replicas").and_then(|replicas| replicas.try_into().ok()),
            inbox_size: nats.size("inbox_size"),
        }
    }

    pub(super) fn ingest(&self, ingest: &Node) -> Ingest {
        let defaults = Ingest::default();
        let open = ingest.flag("open").unwrap_or(defaults.open);
        if open {
            let why = "an open ingest asks for no token; keep one of the two";
            self.refuse(ingest, "token", "`open = true`", why);
        }
        Ingest {
            tokens: self.secrets(ingest, "token"),
            open,
            max_body: ingest.size("max_body").unwrap_or(defaults.max_body),
            spool_size: ingest.size("spool_size").unwrap_or(defaults.spool_size),
            tls: ingest.get("tls").and_then(|tls| self.identity(tls)),
        }
    }

    fn identity(&self, tls: &Node) -> Option<Identity> {
        Some(Identity { cert: self.path(tls, "cert")?, key: self.path(tls, "key")? })
    }
}
