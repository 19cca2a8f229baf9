//! `[sources.*]`: credentials and bridges.

use croner::Cron;
use jiff::{Timestamp, tz::TimeZone};
use keylane_model::subjects::Subjects;

use super::{
    fixed_values::FIXED_HINT,
    resolver::{HEADER_HINT, Resolver, bad_header_name},
};
use crate::{
    file::{
        entry::{Entry, Location},
        keys::{HashChoice, SchemeChoice, SourceKeys, StartChoice, VerifyKeys},
    },
    resolved::{Bridge, HashFunction, Scheme, Source, Start, Verify},
};

const FOLLOW_UP: &str = "to act on outcomes, use `on_done` or `on_dead`";

impl Resolver<'_> {
    pub(super) fn source(&self, source: &SourceKeys) -> Source {
        Source {
            verify: source.verify.value().and_then(|verify| self.verify(&source.verify, verify)),
            tokens: self.secrets(&source.token),
            token_header: self.token_header(source),
            methods: self.methods(&source.methods),
            answer: source.answer.value().map(|answer| self.answer(answer)),
            handshake: source.handshake.value().and_then(|handshake| self.handshake(handshake)),
            bridge: self.bridge(source),
        }
    }

    fn token_header(&self, source: &SourceKeys) -> Option<String> {
        self.needs(&source.token_header, &[&source.token]);
        self.header_name(&source.token_header)
    }

    fn header_name(&self, key: &Entry<String>) -> Option<String> {
        let header = key.text()?;
        if let Some(message) = bad_header_name(header) {
            self.wrong_value(key, message, HEADER_HINT);
        }
        Some(header.to_ascii_lowercase())
    }

    fn verify(&self, at: &Location, verify: &VerifyKeys) -> Option<Verify> {
        let choice = verify.scheme.get()?;
        let scheme = match choice {
            SchemeChoice::Github => Scheme::Github,
            SchemeChoice::Gitlab => Scheme::Gitlab,
            SchemeChoice::Stripe => Scheme::Stripe,
            SchemeChoice::Slack => Scheme::Slack,
            SchemeChoice::Standard => {
                self.check_signing_keys(&verify.secret);
                Scheme::Standard
            }
            SchemeChoice::Hmac => {
                if !verify.header.is_given() {
                    let hint = r#"name the one with the signature: header = "X-Signature""#;
                    self.wrong_key(at, "the scheme hmac needs `header`", hint);
                }
                let hash = match verify.hash.get() {
                    Some(HashChoice::Sha1) => HashFunction::Sha1,
                    Some(HashChoice::Sha256) | None => HashFunction::Sha256,
                    Some(HashChoice::Sha512) => HashFunction::Sha512,
                };
                Scheme::Hmac { header: self.header_name(&verify.header)?, hash }
            }
        };
        if choice != SchemeChoice::Hmac {
            let why = "that scheme has its own header; only hmac takes one";
            self.refuse(&verify.header, &format!("the scheme {choice}"), why);
            let why = "that scheme has its own hash function; only hmac takes one";
            self.refuse(&verify.hash, &format!("the scheme {choice}"), why);
        }
        Some(Verify { scheme, secrets: self.secrets(&verify.secret) })
    }

    fn bridge(&self, source: &SourceKeys) -> Option<Bridge> {
        let SourceKeys { subject, stream, kv, cron, .. } = source;
        self.needs(&source.timezone, &[cron]);
        self.needs(&source.start, &[stream, kv]);
        // Beside `stream`, `subject` is a filter and not a bridge of its own.
        let stream_or_subject = if stream.is_given() { stream } else { subject };
        let why = "a source has one bridge; give the other a source of its own";
        let chosen = self.at_most_one(&[stream_or_subject, kv, cron], why)?;
        let start = match source.start.get() {
            Some(StartChoice::All) => Start::All,
            Some(StartChoice::New) | None => Start::New,
        };
        if subject.is(chosen) {
            self.subject_bridge(subject)
        } else if stream.is(chosen) {
            self.stream_bridge(stream, subject, start)
        } else if kv.is(chosen) {
            self.kv_bridge(kv, start)
        } else {
            self.cron_bridge(cron, &source.timezone)
        }
    }

    fn subject_bridge(&self, key: &Entry<String>) -> Option<Bridge> {
        let (subject, subjects) = (self.subject(key)?, Subjects::new(self.pipeline()));
        if subjects.is_own(&subject) {
            let message = format!("{subject} takes in Keylane's own traffic, in a loop");
            let hint = format!("keep it clear of {}.>; {FOLLOW_UP}", subjects.name());
            self.wrong_value(key, message, hint);
        }
        Some(Bridge::Subject(subject))
    }

    fn stream_bridge(
        &self,
        key: &Entry<String>,
        filter: &Entry<String>,
        start: Start,
    ) -> Option<Bridge> {
        let (stream, subjects) = (key.text()?, Subjects::new(self.pipeline()));
        if stream.contains(|c: char| c.is_whitespace() || c.is_control() || ".*>/\\".contains(c)) {
            let hint = "give its name, such as ORDERS; a subject goes in `subject`";
            self.wrong_value(key, format!("{stream:?} cannot name a stream"), hint);
        } else if subjects.streams().any(|own| own == stream) {
            self.wrong_value(key, format!("{stream} is this pipeline's own stream"), FOLLOW_UP);
        }
        self.warn_of_braces(key, stream, FIXED_HINT);
        Some(Bridge::Stream { stream: stream.into(), filter: self.subject(filter), start })
    }

    fn kv_bridge(&self, key: &Entry<String>, start: Start) -> Option<Bridge> {
        let bucket = key.text()?;
        if !bucket.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c)) {
            let hint = "a bucket's name has letters, digits, `-` and `_`";
            self.wrong_value(key, format!("{bucket:?} cannot name a bucket"), hint);
        }
        Some(Bridge::Kv { bucket: bucket.into(), start })
    }

    fn cron_bridge(&self, key: &Entry<String>, zone: &Entry<String>) -> Option<Bridge> {
        let (schedule, timezone) = (key.text()?, zone.text().unwrap_or("UTC"));
        if TimeZone::get(timezone).is_err() {
            let hint = "use an IANA name such as Europe/Berlin, or UTC";
            self.wrong_value(zone, format!("{timezone:?} is not a time zone"), hint);
        }
        let now = Timestamp::now().to_zoned_datetime(TimeZone::UTC);
        let hint = r#"give minute, hour, day, month and weekday: "0 3 * * *" is 03:00 each day"#;
        match schedule.parse::<Cron>().map(|cron| cron.find_next_occurrence(&now, false)) {
            Ok(Ok(_)) => {}
            Ok(Err(_)) => self.wrong_value(key, "this schedule never comes due", hint),
            Err(error) => self.wrong_value(key, format!("`cron` is not a schedule: {error}"), hint),
        }
        Some(Bridge::Cron { schedule: schedule.into(), timezone: timezone.into() })
    }

    /// Returns a valid subject, which may have wildcards, and reports an invalid one.
    fn subject(&self, key: &Entry<String>) -> Option<String> {
        let subject = key.text()?;
        let last = subject.matches('.').count();
        let valid = subject.split('.').enumerate().all(|(index, token)| match token {
            "" => false,
            "*" => true,
            ">" => index == last,
            _ => !token.contains(|c: char| c.is_whitespace() || c.is_control() || "*>".contains(c)),
        });
        if !valid {
            let hint = "join words with dots; `*` stands for one word, and a last `>` for the rest";
            self.wrong_value(key, format!("{subject:?} is not a subject"), hint);
        }
        self.warn_of_braces(key, subject, "`*` stands for one word, and a last `>` for the rest");
        valid.then(|| subject.into())
    }
}
