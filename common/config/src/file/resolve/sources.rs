//! `[sources.*]`: credentials and bridges.

use croner::Cron;
use jiff::{Timestamp, tz::TimeZone};
use keylane_model::subjects::{Asset, Subjects};

use super::Resolver;
use crate::{
    file::tree::Node,
    resolved::{Bridge, Scheme, Source, Start, Verify},
};

const FOLLOW_UP: &str = "to act on outcomes, use `on_done` or `on_dead`";

impl Resolver<'_> {
    pub(super) fn source(&self, source: &Node) -> Source {
        Source {
            verify: source.get("verify").and_then(|verify| self.verify(verify)),
            tokens: self.secrets(source, "token"),
            bridge: self.bridge(source),
        }
    }

    fn verify(&self, verify: &Node) -> Option<Verify> {
        let name = verify.text("scheme")?;
        let scheme = match name {
            "github" => Scheme::Github,
            "gitlab" => Scheme::Gitlab,
            "stripe" => Scheme::Stripe,
            "slack" => Scheme::Slack,
            "standard" => Scheme::Standard,
            _ => {
                let Some(node) = verify.get("header") else {
                    let hint = r#"name the one with the signature: header = "X-Signature""#;
                    self.misplaced(verify, "the scheme hmac needs `header`", hint);
                    return None;
                };
                self.header_name(node.as_text()?, &node.span);
                Scheme::Hmac { header: node.as_text()?.to_ascii_lowercase() }
            }
        };
        if name != "hmac" {
            let why = "that scheme has its own header; only hmac takes one";
            self.refuse(verify, "header", &format!("the scheme {name}"), why);
        }
        Some(Verify { scheme, secrets: self.secrets(verify, "secret") })
    }

    fn bridge(&self, source: &Node) -> Option<Bridge> {
        self.needs(source, "timezone", &["cron"]);
        self.needs(source, "start", &["stream", "kv"]);
        let first = if source.get("stream").is_some() { "stream" } else { "subject" };
        let why = "a source has one bridge; give the other a source of its own";
        let node = self.at_most_one(source, &[first, "kv", "cron"], why)?;
        let text = node.as_text()?.to_owned();
        let start = if source.text("start") == Some("all") { Start::All } else { Start::New };
        let subjects = Subjects::new(self.pipeline());
        Some(match node.name.as_str() {
            "subject" => {
                if self.subject(node) && subjects.is_own(&text) {
                    let message = format!("{text} takes in Keylane's own traffic, in a loop");
                    let hint = format!("keep it clear of {}.>; {FOLLOW_UP}", subjects.name());
                    self.wrong(node, message, hint);
                }
                Bridge::Subject(text)
            }
            "stream" => {
                if text
                    .contains(|c: char| c.is_whitespace() || c.is_control() || ".*>/\\".contains(c))
                {
                    let hint = "give its name, such as ORDERS; a subject goes in `subject`";
                    self.wrong(node, format!("{text:?} cannot name a stream"), hint);
                } else if Asset::ALL.iter().any(|&asset| subjects.stream(asset) == text) {
                    self.wrong(node, format!("{text} is this pipeline's own stream"), FOLLOW_UP);
                }
                if let Some(filter) = source.get("subject") {
                    self.subject(filter);
                }
                let filter = source.text("subject").map(String::from);
                Bridge::Stream { stream: text, filter, start }
            }
            "kv" => {
                if !text.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c)) {
                    let hint = "a bucket's name has letters, digits, `-` and `_`";
                    self.wrong(node, format!("{text:?} cannot name a bucket"), hint);
                }
                Bridge::Kv { bucket: text, start }
            }
            _ => self.cron(source, node, text),
        })
    }

    fn cron(&self, source: &Node, node: &Node, schedule: String) -> Bridge {
        let timezone = source.text("timezone").unwrap_or("UTC");
        if let (Some(node), Err(_)) = (source.get("timezone"), TimeZone::get(timezone)) {
            let hint = "use an IANA name such as Europe/Berlin, or UTC";
            self.wrong(node, format!("{timezone:?} is not a time zone"), hint);
        }
        let now = Timestamp::now().to_zoned_datetime(TimeZone::UTC);
        let hint = r#"give minute, hour, day, month and weekday: "0 3 * * *" is 03:00 each day"#;
        match schedule.parse::<Cron>().map(|cron| cron.find_next_occurrence(&now, false)) {
            Ok(Ok(_)) => {}
            Ok(Err(_)) => self.wrong(node, "this schedule never comes due", hint),
            Err(error) => self.wrong(node, format!("`cron` is not a schedule: {error}"), hint),
        }
        Bridge::Cron { schedule, timezone: timezone.into() }
    }

    /// Whether the node holds a valid subject. If not, it is reported.
    fn subject(&self, node: &Node) -> bool {
        let Some(subject) = node.as_text() else { return false };
        let last = subject.matches('.').count();
        let valid = subject.split('.').enumerate().all(|(index, token)| match token {
            "" => false,
            "*" => true,
            ">" => index == last,
            _ => !token.contains(|c: char| c.is_whitespace() || c.is_control() || "*>".contains(c)),
        });
        if !valid {
            let hint = "join words with dots; `*` stands for one word, and a last `>` for the rest";
            self.wrong(node, format!("{subject:?} is not a subject"), hint);
        }
        valid
    }
}
