//! Reads the secrets of one attempt, and keeps them out of what is stored of it.

use std::{ops::Range, sync::Arc};

use keylane_config::{ActionKind, Secret, template::action::Value};
use keylane_model::{ActionResult, Fence, Seq, limits::OUTPUT_BYTES, text, wire::TaskResult};
use keylane_service::logs::plain;
use secrecy::{ExposeSecret, SecretString};

use super::end::AttemptEnd;
use crate::logs::{Cleaner, MASK};

/// Shorter parts of a secret, such as `Bearer` or `/hook`, are not masked by themselves.
const SHORTEST_PART: usize = 8;

#[derive(Default)]
pub(super) struct Secrets(Vec<SecretString>);

impl From<Vec<String>> for Secrets {
    fn from(exposed: Vec<String>) -> Self {
        Self(exposed.into_iter().map(SecretString::from).collect())
    }
}

impl Secrets {
    /// A file is read for each attempt, so that it can be rotated.
    pub fn read(&mut self, secret: &Secret) -> Result<String, String> {
        let secret = secret.read()?;
        let value = secret.expose_secret().to_owned();
        self.0.push(secret);
        // Output may hold only the token of `Bearer TOKEN`, or one line of a key.
        value.split_whitespace().filter(|part| *part != value).for_each(|part| self.add_part(part));
        Ok(value)
    }

    pub fn resolve(&mut self, value: Value) -> Result<String, AttemptEnd> {
        match value {
            Value::Text(text) => Ok(text),
            Value::Secret(secret) => self.read(&secret).map_err(AttemptEnd::failed),
        }
    }

    pub fn add_part(&mut self, part: &str) {
        if part.len() >= SHORTEST_PART {
            self.0.push(part.into());
        }
    }

    /// How much output [`Self::mask`] needs to see for a tail of `bytes`.
    pub fn to_keep(&self, bytes: usize) -> usize {
        bytes + self.0.iter().map(|secret| secret.expose_secret().len()).max().unwrap_or(0)
    }

    fn find(&self, raw: &[u8]) -> impl Iterator<Item = Range<usize>> {
        self.0.iter().flat_map(move |secret| {
            let secret = secret.expose_secret().as_bytes();
            let windows = raw.windows(secret.len().max(1)).enumerate();
            let found = windows.filter(move |(_, window)| *window == secret);
            found.map(|(start, _)| start..start + secret.len())
        })
    }

    /// A result is data, and a mask would change it. So one that holds a secret is not kept.
    pub fn screen(&self, result: Arc<ActionResult>) -> Arc<ActionResult> {
        match result.bytes.as_ref().and_then(|bytes| self.find(bytes).next()) {
            Some(_) => ActionResult::missing(
                "the result holds a secret that the action was given, so none of it was kept; \
                 leave that out",
            )
            .into(),
            None => result,
        }
    }

    /// The attempt's result as it is stored: with no secret, and its texts cut to size.
    pub fn conclude(&self, number: u64, seq: Seq, fence: Fence, end: AttemptEnd) -> TaskResult {
        let AttemptEnd { verdict, error, output, timed_out, result } = end;
        let mut error = self.mask(error.as_bytes(), usize::MAX);
        error.truncate(text::head(&error, OUTPUT_BYTES).len());
        let output = self.mask(&output, OUTPUT_BYTES);
        let result = result.map(|result| self.screen(result));
        TaskResult { number, seq, fence, verdict, error, output, timed_out, result, quick: false }
    }

    /// Masks them in a log.
    pub fn cleaner(&self) -> Cleaner {
        Cleaner::new(&self.0)
    }

    pub fn exposed(&self) -> Vec<String> {
        self.0.iter().map(|secret| secret.expose_secret().into()).collect()
    }

    /// At most the last `bytes` of `raw`, as text. A secret across the cut is masked too.
    pub fn mask(&self, raw: &[u8], bytes: usize) -> String {
        if raw.is_empty() {
            return String::new();
        }
        let mut hidden = vec![false; raw.len()];
        self.find(raw).for_each(|found| hidden[found].fill(true));
        let mut at = raw.len().saturating_sub(bytes);
        let mut masked = String::new();
        for run in hidden[at..].chunk_by(|a, b| a == b) {
            match run[0] {
                true => masked.push_str(MASK),
                false => masked.push_str(&String::from_utf8_lossy(&raw[at..at + run.len()])),
            }
            at += run.len();
        }
        // Colours inside a secret would keep it from being found, but not from being read.
        if !self.0.is_empty() && masked.contains('\x1b') {
            let plain = plain(&masked);
            if self.find(plain.as_bytes()).next().is_some() {
                return self.mask(plain.as_bytes(), bytes);
            }
        }
        text::tail(&masked, bytes).to_owned()
    }
}

pub(super) fn of_action(kind: &ActionKind) -> Vec<&Secret> {
    let (values, sign): (Vec<_>, &[Secret]) = match kind {
        ActionKind::Exec { process, .. } | ActionKind::Shell { process, .. } => {
            (process.env.values().collect(), &[])
        }
        ActionKind::Worker(worker) => (worker.process.env.values().collect(), &[]),
        ActionKind::Http(http) => (http.headers.values().chain([&http.url]).collect(), &http.sign),
        ActionKind::Publish(publish) => (publish.headers.values().collect(), &[]),
        ActionKind::Handler(_) => (Vec::new(), &[]),
    };
    let secrets = values.into_iter().filter_map(|value| match value {
        keylane_config::Value::Secret(secret) => Some(secret),
        keylane_config::Value::Template(_) => None,
    });
    secrets.chain(sign).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn knowing(secret: &str) -> Secrets {
        let mut secrets = Secrets::default();
        secrets.read(&Secret::Literal(secret.into())).unwrap();
        secrets
    }

    #[test]
    fn a_secret_is_masked_whole_and_by_its_long_words() {
        let secrets = knowing("Bearer s3cr3t-t0ken");
        let output = b"sent Bearer s3cr3t-t0ken, bad Bearer: s3cr3t-t0ken\xff";
        assert_eq!(secrets.mask(output, 100), "sent [secret], bad Bearer: [secret]\u{fffd}");
        assert_eq!(secrets.mask(b"s3cr3t-\x1b[31mt0ken\x1b[m", 100), "[secret]");
    }

    #[test]
    fn no_cut_shows_a_part_of_a_secret() {
        let secrets = knowing("ZYXWVUTSRQPONMLKJIHGFEDCBA");
        let output = "a ZYXWVUTSRQPONMLKJIHGFEDCBA b ".repeat(4);
        for bytes in 0..output.len() {
            let kept = text::tail(&output, secrets.to_keep(bytes));
            let masked = secrets.mask(kept.as_bytes(), bytes);
            assert!(masked.len() <= bytes && !masked.contains(char::is_uppercase), "{masked}");
        }
    }
}
