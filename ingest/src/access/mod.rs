//! Who may send to which source.
//!
//! - A source with credentials of its own needs all of them; the ingest's token does not open it.
//! - Any other source needs the ingest's token, if there is one.
//! - With neither, it is reached only on loopback or under `open`, and never by a foreign page.
//! - Credentials that cannot be read never leave a source unguarded, and close no other.
//! - A source that leaves the config with its routes does not become open.

mod denial;
mod origin;
mod signature;
#[cfg(test)]
mod tests;
mod token;

use std::collections::{BTreeSet, HashMap};

use base64::{Engine, engine::general_purpose::STANDARD_PAD_INDIFFERENT as BASE64};
use http::{HeaderMap, header::AUTHORIZATION};
use keylane_config::{Config, Secret, Source};
use keylane_model::{Text, Time, live::MissingSecret};
use keylane_service::{clock::wall_clock, sender::TOKEN_PARAMETERS};
use secrecy::ExposeSecret;
use signature::Verifier;
use token::Token;

pub(crate) use denial::Denial;

/// The credentials that a request must show. If there are none, every request is refused.
#[derive(Clone, Default)]
struct RequiredCredentials {
    tokens: Vec<Token>,
    token_header: Option<String>,
    verifier: Option<Verifier>,
    /// The headers that the config names for these.
    headers: Vec<String>,
}

pub(crate) struct Access {
    /// `None` if the source's secrets have never been read.
    sources: HashMap<Text, Option<RequiredCredentials>>,
    /// For all other sources.
    others: Option<RequiredCredentials>,
    open: bool,
    /// In the order of the sources' names.
    pub missing: Vec<MissingSecret>,
}

impl Access {
    /// Reads the secrets, and returns what is wrong with the ingest's own. Where a secret cannot be
    /// read, the credentials in `former` stay in force.
    pub fn load(config: &Config, loopback: bool, former: Option<&Self>) -> (Self, Vec<String>) {
        let (mut problems, mut missing) = (Vec::new(), Vec::new());
        let mut sources = HashMap::new();
        for (name, source) in config.sources.iter().filter(|(_, source)| is_guarded(source)) {
            let required = RequiredCredentials::load(source).map(Some).unwrap_or_else(|cause| {
                let kept = former.and_then(|former| former.sources.get(name)?.clone());
                let (name, keeps_former) = (name.clone(), kept.is_some());
                missing.push(MissingSecret { name, cause, keeps_former });
                kept
            });
            sources.insert(name.clone(), required);
        }
        let others = match read_tokens(&config.ingest.tokens) {
            Ok(tokens) if !tokens.is_empty() => {
                Ok(Some(RequiredCredentials { tokens, ..RequiredCredentials::default() }))
            }
            Ok(_) if loopback || config.ingest.open => Ok(None),
            Ok(_) => {
                check_each_source_is_guarded(config).map(|()| Some(RequiredCredentials::default()))
            }
            Err(problem) => Err(format!("ingest.token: {problem}")),
        };
        let others = others.unwrap_or_else(|problem| {
            problems.push(problem);
            Some(former.and_then(|former| former.others.clone()).unwrap_or_default())
        });
        // Its file may be gone only for a moment, and a coordinator may still have its routes.
        if let Some(former) = former.filter(|_| others.is_none()) {
            let read = config.rules.routes.values().flat_map(|route| route.sources());
            let named = BTreeSet::from_iter(read.chain(config.sources.keys()));
            let removed = former.sources.iter().filter(|(name, _)| !named.contains(*name));
            sources.extend(removed.map(|(name, required)| (name.clone(), required.clone())));
        }
        (Self { sources, others, open: config.ingest.open, missing }, problems)
    }

    /// Makes every check that needs no body, so that an unauthenticated sender cannot make us
    /// buffer one.
    pub fn check_head(
        &self,
        source: &str,
        headers: &HeaderMap,
        query: &[(String, String)],
    ) -> Result<(), Denial> {
        match (self.sources.get(source), &self.others) {
            (Some(own), _) => own.as_ref().ok_or(Denial::MissingSecret)?.check_head(headers, query),
            (None, Some(others)) => others.check_head(headers, &[]),
            (None, None) if origin::is_foreign(headers, self.open) => Err(Denial::ForeignPage),
            (None, None) => Ok(()),
        }
    }

    /// The further check for an event that comes by GET.
    pub fn check_get(&self, source: &str, headers: &HeaderMap) -> Result<(), Denial> {
        let is_unguarded = self.others.is_none() && !self.sources.contains_key(source);
        if is_unguarded && origin::is_foreign_get(headers, self.open) {
            return Err(Denial::ForeignPage);
        }
        Ok(())
    }

    /// Checks the signature, if the source asks for one, over the bytes as they came.
    pub fn check_body(&self, source: &str, headers: &HeaderMap, body: &[u8]) -> Result<(), Denial> {
        let Some(own) = self.sources.get(source) else { return Ok(()) };
        let verifier = own.as_ref().ok_or(Denial::MissingSecret)?.verifier.as_ref();
        verifier.map_or(Ok(()), |verifier| verifier.check(headers, body, now()))
    }

    /// The headers in which the source's config expects a signature or a token.
    pub fn credential_headers(&self, source: &str) -> &[String] {
        self.sources.get(source).and_then(Option::as_ref).map_or(&[], |required| &required.headers)
    }

    /// Whether missing secrets have closed every source that senders use, and no bridge is left.
    pub fn takes_nothing(&self, config: &Config) -> bool {
        let is_closed = |source| self.sources.get(source).is_some_and(Option::is_none);
        sources_of_senders(config).into_iter().all(is_closed)
            && config.sources.values().all(|source| source.bridge.is_none())
    }
}

impl RequiredCredentials {
    fn load(source: &Source) -> Result<Self, String> {
        let verifier = match &source.verify {
            Some(verify) => Some(Verifier::new(verify.scheme.clone(), read(&verify.secrets)?)?),
            None => None,
        };
        Ok(Self {
            tokens: read_tokens(&source.tokens)?,
            token_header: source.token_header.clone(),
            verifier,
            headers: source.credential_headers().map(String::from).collect(),
        })
    }

    fn check_head(&self, headers: &HeaderMap, query: &[(String, String)]) -> Result<(), Denial> {
        if !self.tokens.is_empty() || self.verifier.is_none() {
            let in_url = query.iter().filter(|(name, _)| TOKEN_PARAMETERS.contains(&&**name));
            // People paste tokens into URLs unescaped, where a `+` reads as a space.
            let in_url = in_url.flat_map(|(_, token)| [token.clone(), token.replace(' ', "+")]);
            let in_header = self.token_header.as_ref().and_then(|name| headers.get(name));
            let mut given = (authorization(headers).into_iter())
                .chain(in_header.map(Token::new))
                .chain(in_url.map(Token::new));
            if !given.any(|given| self.tokens.iter().any(|own| own.matches(&given))) {
                let header = self.token_header.as_ref();
                let header = header.map(|name| format!("in {name}, ")).unwrap_or_default();
                return Err(Denial::Credentials(format!(
                    "the token is missing or wrong; send it {header}as a Bearer token, a Basic \
                     password or, if it is the source's own, as ?token="
                )));
            }
        }
        let signed = self.verifier.as_ref().map(|verifier| verifier.check_head(headers, now()));
        signed.unwrap_or(Ok(()))
    }
}

fn authorization(headers: &HeaderMap) -> Option<Token> {
    let value = std::str::from_utf8(headers.get(AUTHORIZATION)?.as_bytes()).ok()?;
    let (scheme, value) = value.split_once(' ')?;
    if scheme.eq_ignore_ascii_case("bearer") {
        Some(Token::new(value.trim()))
    } else if scheme.eq_ignore_ascii_case("basic") {
        let pair = BASE64.decode(value.trim()).ok()?;
        pair.splitn(2, |&byte| byte == b':').nth(1).map(Token::new)
    } else {
        None
    }
}

fn is_guarded(source: &Source) -> bool {
    source.verify.is_some() || !source.tokens.is_empty()
}

/// The sources that routes read, less those that follow-ups feed.
fn sources_of_senders(config: &Config) -> BTreeSet<&str> {
    let routes = config.rules.routes.values();
    let mut sources: BTreeSet<&str> =
        routes.clone().flat_map(|route| route.sources()).map(|it| &**it).collect();
    for (_, follow_up) in routes.flat_map(|route| route.follow_ups()) {
        sources.remove(&*follow_up.source);
    }
    for source in config.rules.groups.values().flat_map(|group| group.reports_to()) {
        sources.remove(&**source);
    }
    sources
}

/// Sources that bridges or follow-ups feed need no credentials: HTTP just cannot reach them.
fn check_each_source_is_guarded(config: &Config) -> Result<(), String> {
    let mut bare = sources_of_senders(config);
    bare.retain(|name| {
        let source = config.sources.get(*name);
        !source.is_some_and(|source| is_guarded(source) || source.bridge.is_some())
    });
    let which = match bare.first() {
        Some(name) => format!("the source {name} has no"),
        None if config.sources.values().any(is_guarded) => return Ok(()),
        None => "no source has".into(),
    };
    Err(format!(
        "ingest listens beyond loopback, but {which} credentials; set `token` under [ingest], \
         give each source a `verify` or `token`, or set `open = true` under [ingest]"
    ))
}

fn read(secrets: &[Secret]) -> Result<Vec<String>, String> {
    secrets.iter().map(|secret| Ok(secret.read()?.expose_secret().to_owned())).collect()
}

fn read_tokens(secrets: &[Secret]) -> Result<Vec<Token>, String> {
    Ok(read(secrets)?.into_iter().map(Token::new).collect())
}

fn now() -> u64 {
    wall_clock().since(Time(0)).as_secs()
}
