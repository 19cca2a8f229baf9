//! Secrets that are written into the config, and that no service could use.
//!
//! Each is a defect and not a mistake, since the services that do not use it run the config.

use secrecy::ExposeSecret;

use super::{
    fixed_values::{SECRET_HINT, has_braces},
    resolver::Resolver,
};
use crate::{file::entry::Entry, secret::Secret, standard_webhooks};

/// The characters of an nkey seed, which is base32.
const SEED_LENGTH: usize = 58;

impl Resolver<'_> {
    pub(super) fn check_signing_keys(&self, secrets: &Entry<Vec<Entry<Secret>>>) {
        let hint = "a Standard Webhooks secret is base64, with or without `whsec_` before it; \
                    `openssl rand -base64 32` makes one";
        for secret in secrets.items() {
            self.check_literal(secret, "base64", hint, |it| standard_webhooks::key(it).is_some());
        }
    }

    pub(super) fn check_seed(&self, seed: &Entry<Secret>) {
        let hint = "give the user's seed, which begins with SU";
        self.check_literal(seed, "an nkey seed", hint, |text| {
            let is_base32 = text.bytes().all(|byte| matches!(byte, b'A'..=b'Z' | b'2'..=b'7'));
            is_base32 && text.len() == SEED_LENGTH && text.starts_with('S')
        });
    }

    fn check_literal(&self, key: &Entry<Secret>, form: &str, hint: &str, fits: fn(&str) -> bool) {
        let Some(Secret::Literal(text)) = key.value() else { return };
        if has_braces(text.expose_secret()) {
            self.defect(key, format!("`{}` is a secret, not a template", key.name), SECRET_HINT);
        } else if !fits(text.expose_secret()) {
            self.defect(key, format!("`{}` is not {form}", key.name), hint);
        }
    }
}
