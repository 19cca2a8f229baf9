//! Every subject and stream name of a pipeline.

use crate::{ObjectRef, ObjectStore};

/// A stream of the pipeline.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Asset {
    Journal,
    Inbox,
    Control,
    Work,
    History,
    Objects(ObjectStore),
}

impl Asset {
    pub const ALL: [Asset; 8] = [
        Asset::Journal,
        Asset::Inbox,
        Asset::Control,
        Asset::Work,
        Asset::History,
        Asset::Objects(ObjectStore::Bodies),
        Asset::Objects(ObjectStore::Aside),
        Asset::Objects(ObjectStore::Snapshots),
    ];

    pub fn label(self) -> &'static str {
        match self {
            Asset::Journal => "JOURNAL",
            Asset::Inbox => "INBOX",
            Asset::Control => "CONTROL",
            Asset::Work => "WORK",
            Asset::History => "HISTORY",
            Asset::Objects(ObjectStore::Bodies) => "BODIES",
            Asset::Objects(ObjectStore::Aside) => "ASIDE",
            Asset::Objects(ObjectStore::Snapshots) => "SNAPSHOTS",
        }
    }
}

/// A stream that the pipeline can do without. Its feature is off while the broker has no room for it,
/// or grants no permission.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OptionalAsset {
    Logs,
    Kept,
}

impl OptionalAsset {
    pub const ALL: [OptionalAsset; 2] = [OptionalAsset::Logs, OptionalAsset::Kept];

    pub fn label(self) -> &'static str {
        match self {
            OptionalAsset::Logs => "LOGS",
            OptionalAsset::Kept => "KEPT",
        }
    }
}

/// The names of one pipeline. Wherever a method takes a token, `*` gives the wildcard.
#[derive(Clone, Debug)]
pub struct Subjects {
    name: String,
}

impl Subjects {
    pub fn new(name: &str) -> Self {
        Self { name: name.into() }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    fn under(&self, rest: impl std::fmt::Display) -> String {
        format!("{}.{rest}", self.name)
    }

    pub fn stream(&self, asset: Asset) -> String {
        format!("{}_{}", self.name, asset.label())
    }

    pub fn captured_by(&self, asset: Asset) -> Vec<String> {
        match asset {
            Asset::Journal => vec![self.under("journal.*")],
            Asset::Inbox => vec![self.direct(">"), self.ingest()],
            Asset::Control => vec![self.under("control.>")],
            Asset::Work => vec![self.under("work.>")],
            Asset::History => vec![self.history()],
            Asset::Objects(store) => vec![format!("{}.>", self.store(store))],
        }
    }

    pub fn optional_stream(&self, asset: OptionalAsset) -> String {
        format!("{}_{}", self.name, asset.label())
    }

    /// A subject of that stream.
    pub fn optional(&self, asset: OptionalAsset, rest: impl std::fmt::Display) -> String {
        match asset {
            OptionalAsset::Logs => self.under(format_args!("object.logs.{rest}")),
            OptionalAsset::Kept => self.under(format_args!("object.kept.{rest}")),
        }
    }

    /// The name of every stream that the pipeline may have.
    pub fn streams(&self) -> impl Iterator<Item = String> {
        let optional = OptionalAsset::ALL.map(|asset| self.optional_stream(asset));
        Asset::ALL.map(|asset| self.stream(asset)).into_iter().chain(optional)
    }

    /// Whether `pattern` matches anything that the pipeline itself sends or is sent.
    pub fn is_own(&self, pattern: &str) -> bool {
        let plumbing = ["_INBOX.", "$JS.API.", "$JS.ACK.", "$JS.>", "$JS.*"];
        if plumbing.iter().any(|prefix| pattern.starts_with(prefix)) {
            return true;
        }
        // A bridge asks for each message, and nearly all are settled by their first token.
        if !pattern.split('.').next().is_some_and(|first| overlap(first, &self.name)) {
            return false;
        }
        let stored = Asset::ALL.into_iter().flat_map(|asset| self.captured_by(asset));
        let live = [self.out("*", "*"), self.under("reply.*"), self.query(), self.presence()];
        let optional = OptionalAsset::ALL.map(|asset| self.optional(asset, ">"));
        stored.chain(optional).chain(live).any(|own| overlap(pattern, &own))
    }

    /// Where any NATS client publishes an event.
    pub fn direct(&self, source: &str) -> String {
        self.under(format_args!("in.{source}"))
    }

    /// The source and key of a direct publish.
    pub fn parse_direct<'a>(&self, subject: &'a str) -> Option<(&'a str, Option<&'a str>)> {
        let rest = subject.strip_prefix(&self.name)?.strip_prefix(".in.")?;
        Some(match rest.split_once('.') {
            Some((source, key)) => (source, Some(key)),
            None => (rest, None),
        })
    }

    /// Where ingest stores a `Vec<Event>`.
    pub fn ingest(&self) -> String {
        self.under("ingest")
    }

    /// Claims, and all other commits of release 0.1.
    pub fn commits(&self) -> String {
        self.under("journal.commit")
    }

    /// The commits of every later leader, so that JOURNAL's subjects show that one has led.
    pub fn facts(&self) -> String {
        self.under("journal.facts")
    }

    /// Journal entries that name a snapshot. They have their own subject so that the last can be
    /// looked up.
    pub fn snapshot_commits(&self) -> String {
        self.under("journal.snapshot")
    }

    pub fn results(&self) -> String {
        self.under("control.results")
    }

    /// Operators' commands and standbys' rules.
    pub fn commands(&self) -> String {
        self.under("control.commands")
    }

    pub fn lease(&self, pool: &str, slot: impl std::fmt::Display) -> String {
        self.under(format_args!("control.lease.{}.{slot}", pool_token(pool)))
    }

    /// A bridge's lease. The coordinator only trims it, keeping the last entry.
    pub fn bridge(&self, source: &str) -> String {
        self.under(format_args!("control.bridge.{source}"))
    }

    pub fn work(&self, pool: &str, slot: u32) -> String {
        self.under(format_args!("work.{}.{slot}", pool_token(pool)))
    }

    pub fn work_consumer(&self, pool: &str, slot: u32) -> String {
        format!("{}_{slot}", pool_token(pool))
    }

    pub fn history(&self) -> String {
        self.under("history")
    }

    pub fn out(&self, route: &str, outcome: &str) -> String {
        self.under(format_args!("out.{route}.{outcome}"))
    }

    /// Where the answer to a wait or a command goes.
    pub fn reply(&self, token: u64) -> String {
        self.under(format_args!("reply.{token:016x}"))
    }

    /// Where the leader says which bridges have a route. It is among the replies, since ingests
    /// have always been allowed to subscribe to those.
    pub fn bridge_routes(&self) -> String {
        self.under("reply.bridges")
    }

    pub fn query(&self) -> String {
        self.under("query")
    }

    pub fn presence(&self) -> String {
        self.under("presence")
    }

    pub fn store(&self, store: ObjectStore) -> String {
        self.under(match store {
            ObjectStore::Bodies => "object.bodies",
            ObjectStore::Aside => "object.aside",
            ObjectStore::Snapshots => "object.snapshots",
        })
    }

    pub fn chunk(&self, object: ObjectRef, index: impl std::fmt::Display) -> String {
        format!("{}.{:016x}.{index}", self.store(object.store), object.name)
    }
}

fn overlap(one: &str, other: &str) -> bool {
    let (mut one, mut other) = (one.split('.'), other.split('.'));
    loop {
        match (one.next(), other.next()) {
            (None, None) | (Some(">"), Some(_)) | (Some(_), Some(">")) => return true,
            (Some(a), Some(b)) if a == b || a == "*" || b == "*" => {}
            _ => return false,
        }
    }
}

/// A pool's name may hold dots, which a token may not; it never holds a tilde.
fn pool_token(pool: &str) -> String {
    pool.replace('.', "~")
}

/// Whether a sender may be answered there. Any other subject would let it publish with the
/// coordinator's permissions.
pub fn is_reply_subject(subject: &str) -> bool {
    let is_token = |token: &str| {
        !token.is_empty() && token.bytes().all(|it| it.is_ascii_graphic() && !b"*>".contains(&it))
    };
    subject.len() <= 256
        && subject.strip_prefix("_INBOX.").is_some_and(|rest| rest.split('.').all(is_token))
}
