//! Signing in to the broker. Files are read for each connect, so renewing them needs no restart.

use async_nats::{Auth, AuthError, ServerAddr};
use keylane_config::{Nats, Secret};
use nkeys::KeyPair;
use percent_encoding::percent_decode_str;
use secrecy::ExposeSecret;

use super::error::BrokerError;

#[derive(Default)]
pub(super) struct Credentials {
    auth: Auth,
    /// Signs the server's nonce.
    key: Option<KeyPair>,
}

pub(super) fn read_secret(secret: &Secret) -> Result<String, BrokerError> {
    let value = secret.read().map_err(|error| BrokerError::Unusable(format!("[nats]: {error}")))?;
    Ok(value.expose_secret().to_owned())
}

impl Credentials {
    /// `servers` may hold a user and password, or a token.
    pub fn read(nats: &Nats, servers: &[ServerAddr]) -> Result<Self, BrokerError> {
        let Self { mut auth, mut key } = Self::default();
        let decode = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let in_url =
            servers.iter().find_map(|server| Some((server.username()?, server.password())));
        match (&nats.user, in_url) {
            (Some(user), _) => {
                let password = nats.password.as_ref().map(read_secret).transpose()?;
                auth.username = Some(read_secret(user)?);
                auth.password = Some(password.unwrap_or_default());
            }
            (None, Some((user, Some(password)))) => {
                (auth.username, auth.password) = (Some(decode(user)), Some(decode(password)));
            }
            (None, Some((token, None))) => auth.token = Some(decode(token)),
            (None, None) => {}
        }
        if let Some(token) = &nats.token {
            auth.token = Some(read_secret(token)?);
        }
        if let Some(seed) = &nats.nkey {
            let pair = KeyPair::from_seed(&read_secret(seed)?).map_err(|_| {
                BrokerError::Unusable("nats.nkey is not a seed; a user's begins with SU".into())
            })?;
            auth.nkey = Some(pair.public_key());
            key = Some(pair);
        }
        if let Some(path) = &nats.creds {
            let text = std::fs::read_to_string(path).map_err(|error| error.to_string());
            let (jwt, pair) = text.and_then(|text| parse_creds(&text)).map_err(|cause| {
                BrokerError::Unusable(format!("cannot use nats.creds {}: {cause}", path.display()))
            })?;
            (auth.jwt, key) = (Some(jwt), Some(pair));
        }
        Ok(Self { auth, key })
    }

    /// What to answer a server that has sent `nonce`.
    pub fn answer(&self, nonce: &[u8]) -> Result<Auth, AuthError> {
        let mut auth = self.auth.clone();
        let signature = self.key.as_ref().map(|key| key.sign(nonce));
        auth.signature = signature.transpose().map_err(AuthError::new)?;
        Ok(auth)
    }
}

/// A credentials file holds a JWT and then a seed, each between two lines of dashes.
fn parse_creds(text: &str) -> Result<(String, KeyPair), String> {
    let lines = Vec::from_iter(text.lines().map(str::trim));
    let is_rule = |line: &str| line.ends_with("---");
    let is_word =
        |line: &str| line.starts_with(char::is_alphanumeric) && !line.contains(char::is_whitespace);
    let mut blocks =
        lines.windows(3).filter(|at| is_rule(at[0]) && is_word(at[1]) && is_rule(at[2]));
    match (blocks.next(), blocks.next().map(|seed| KeyPair::from_seed(seed[1]))) {
        (Some(jwt), Some(Ok(key))) => Ok((jwt[1].into(), key)),
        _ => Err("it lacks a user's JWT or seed; make one with `nsc generate creds`".into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_credentials_file_is_read_however_it_was_saved_but_not_in_part() {
        let user = KeyPair::new_user();
        let file = format!(
            "-----BEGIN NATS USER JWT-----\na.b.c\n------END NATS USER JWT------\n\n\
             **** IMPORTANT ****\nKeep it secret.\n\n\
             -----BEGIN USER NKEY SEED-----\n{}\n------END USER NKEY SEED------\n",
            user.seed().unwrap()
        );
        let saved = [file.replace('\n', "\r\n"), format!("\u{feff}{file}"), file.trim().into()];
        for text in saved.iter().chain([&file]) {
            let (jwt, key) = parse_creds(text).unwrap();
            assert_eq!((&*jwt, key.public_key()), ("a.b.c", user.public_key()));
        }
        assert!(parse_creds(&file[..file.len() - 40]).is_err());
    }
}
