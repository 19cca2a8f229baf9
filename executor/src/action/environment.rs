//! How a command's environment differs from the executor's.

use std::{collections::BTreeSet, ffi::OsString};

use keylane_config::{Config, Secret};
use secrecy::ExposeSecret;

use super::{context, secrets};

const NATS_URL: &str = "NATS_URL";

pub(super) struct Environment {
    /// Variables that a config has named as secrets. They stay secret once it no longer does.
    secret: BTreeSet<String>,
    /// Variables to set, in order. `None` removes the variable.
    pub changes: Vec<(String, Option<OsString>)>,
}

impl Environment {
    pub fn new(config: &Config, old: Option<&Self>) -> Self {
        let mut secret = old.map(|old| old.secret.clone()).unwrap_or_default();
        secret.extend(all_secrets(config).filter_map(|secret| match secret {
            Secret::Env(name) => Some(name.clone()),
            Secret::Literal(_) | Secret::File(_) => None,
        }));
        // If an action started this executor, that action's variables must not be passed on.
        let unwanted = secret.iter().map(String::as_str).chain(context::variables());
        let mut changes: Vec<_> = unwanted
            .filter(|name| std::env::var_os(name).is_some())
            .map(|name| (name.to_owned(), None))
            .collect();

        // This lets a command's `keylane send` find the pipeline from any folder.
        changes.push(("KEYLANE_CONFIG".into(), Some(config.file.clone().into())));
        let from_flag = config.nats.urls != config.nats_in_file.urls;
        let urls = match &config.nats.urls[..] {
            [Secret::Literal(urls)] if from_flag => Some(urls.expose_secret().into()),
            _ => std::env::var(NATS_URL).ok().filter(|_| !secret.contains(NATS_URL)),
        };
        changes.extend(urls.map(|urls: String| (NATS_URL.into(), Some(bare(&urls).into()))));
        Self { secret, changes }
    }
}

fn all_secrets(config: &Config) -> impl Iterator<Item = &Secret> {
    let nats = &config.nats_in_file;
    let single = [&nats.nkey, &nats.user, &nats.password, &nats.token];
    let sources = config.sources.values().flat_map(|source| {
        source.tokens.iter().chain(source.verify.iter().flat_map(|verify| &verify.secrets))
    });
    let actions = config.actions.values().flat_map(|action| secrets::of_action(&action.kind));
    let users = config.users.iter().flat_map(|user| &user.tokens);
    let lists = nats.urls.iter().chain(&config.ingest.tokens).chain(users);
    single.into_iter().flatten().chain(lists).chain(sources).chain(actions)
}

/// A list of URLs without their credentials.
fn bare(urls: &str) -> String {
    let one = |url: &str| match (url.split_once("://"), url.rsplit_once('@')) {
        (Some((scheme, _)), Some((_, host))) => format!("{scheme}://{host}"),
        (None, Some((_, host))) => host.into(),
        (_, None) => url.into(),
    };
    urls.split(',').map(one).collect::<Vec<_>>().join(",")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn credentials_leave_every_url_of_a_list() {
        assert_eq!(
            bare("nats://user:p@ss@a:4222,tls://token@b,user:pass@c:1,d"),
            "nats://a:4222,tls://b,c:1,d"
        );
    }
}
