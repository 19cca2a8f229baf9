//! What the active coordinator tells people and scripts. This is public JSON: fields are only
//! ever added. Texts may hold a sender's control characters.

mod flow;
mod groups;
mod obstacle;
mod past;

pub use flow::{BreakerView, LimitValueView, LimitView, TenantView};
pub use groups::{GroupView, HealthView, MemberView, VersionCount};
pub use obstacle::Obstacle;
pub use past::{AuditEntry, HistoryPage, KeptPage, KeptView};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    Attempt, Fence, Outcome, Protocol, Seq, Text, Time,
    stall::Stall,
    wire::{
        Author, Command, DeadFilter, OutcomeFilter, Selection,
        replay::{LetterView, ReplayCounts},
    },
};

/// The most rows in one page.
pub const PAGE_ROWS: usize = 1000;

/// A question, and in its comment the type of the answer.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Query {
    /// [`Status`]
    Status,
    /// `Page<KeyView>`: keys with unfinished events, in the order of their text.
    Keys { prefix: Option<Text>, after: Option<Text>, limit: usize },
    /// [`KeyView`], with the first events of its lane.
    Why { key: Text },
    /// [`Life`]
    Show { id: Text },
    /// `Page<Outcome>`, oldest first unless `newest_first`.
    Dead { filter: DeadFilter, limit: usize, newest_first: bool },
    /// `Option<GroupView>`
    Group { name: Text },
    /// `Vec<Outcome>`: the latest few, oldest first.
    Recent,
    /// `Vec<Sample>`: one a second, for the last 15 minutes.
    Samples,
    /// [`Protocol`]: what the coordinator reads. Release 0.1 refuses this question.
    Protocol,
    /// `Vec<LimitView>`: all, or the limit and the route of one name.
    Limits { name: Option<Text> },
    /// `Page<TenantView>`, those with the most unfinished events first.
    Tenants { limit: usize },
    /// [`HistoryPage`]
    History {
        #[serde(default)]
        filter: OutcomeFilter,
        limit: usize,
        from: Option<u64>,
    },
    /// [`KeptPage`]. It takes no notice of the filter's `outcome`.
    Kept { filter: OutcomeFilter, from: Option<u64> },
    /// `Page<AuditEntry>`, the newest first. `before` is an entry's number.
    Audit { since: Option<Time>, before: Option<u64>, limit: usize },
    /// `Vec<Text>`: up to ten recent ids that start so.
    Ids { prefix: Text },
    /// `Vec<Sample>`: one a minute, for the last day.
    Minutes,
    /// `Option<RouteDetail>`
    Route { name: Text },
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "{T}Page")]
pub struct Page<T> {
    pub rows: Vec<T>,
    /// Whether rows follow the last one.
    pub more: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Status {
    pub name: String,
    /// The active coordinator.
    pub coordinator: Text,
    pub now: Time,
    /// Unfinished events that are not running, held and blocked ones included.
    pub waiting: u64,
    pub running: u64,
    pub dead: u64,
    /// Dead letters that were ever dropped to make room.
    #[serde(default)]
    pub dead_dropped: u64,
    pub held: u64,
    pub blocked: u64,
    pub keys: u64,
    /// Messages in INBOX that are not yet admitted.
    pub unread: u64,
    pub oldest_waiting: Option<Time>,
    pub remembered_ids: u64,
    #[serde(default)]
    pub ids: IdOutlook,
    pub stale_results: u64,
    pub takeovers: u64,
    pub slots: Vec<SlotView>,
    pub pools: Vec<PoolView>,
    pub routes: Vec<RouteView>,
    /// Without their members past the first hundred.
    pub groups: Vec<GroupView>,
    /// The first hundred.
    pub held_keys: Vec<Text>,
    /// The first hundred.
    pub paused_keys: Vec<Text>,
    /// The latest, one per route and key.
    pub fights: Vec<Fight>,
    /// The latest: lost writes, lost leases, stale results, caps that were hit.
    pub incidents: Vec<Incident>,
    /// What holds the pipeline back right now.
    pub warnings: Vec<String>,
    /// What has stood still for some seconds, with the cause and the cure.
    #[serde(default)]
    pub stalls: Vec<Stall>,
    /// What the running ingests have refused lately, the latest first.
    #[serde(default)]
    pub refusals: Vec<Refusal>,
    /// The fingerprint of the rules in force.
    pub config: String,
    /// Their `revision`.
    #[serde(default)]
    pub revision: u32,
    pub services: Vec<ServiceView>,
    pub storage: Vec<StorageView>,
    /// Without their values.
    #[serde(default)]
    pub limits: Vec<LimitView>,
    /// How many tenants have unfinished events.
    #[serde(default)]
    pub tenants: u64,
    /// Those of routes and selections, and of the first hundred keys.
    #[serde(default)]
    pub pauses: Vec<PauseView>,
    /// Those that the running ingests have.
    #[serde(default)]
    pub schedules: Vec<ScheduleView>,
    /// How many events await approval.
    #[serde(default)]
    pub awaiting_approval: u64,
    /// The oldest hundred of them.
    #[serde(default)]
    pub approvals: Vec<ApprovalView>,
}

/// An event that awaits approval.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ApprovalView {
    pub id: Text,
    pub key: Text,
    pub route: Text,
    pub seq: Seq,
    pub since: Time,
    /// When it expires.
    pub until: Time,
    /// The command that approves it, quoted for a shell.
    pub remedy: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PauseView {
    pub selection: Selection,
    /// This and `since` are missing for a pause that release 0.1 made.
    pub author: Option<Author>,
    pub since: Option<Time>,
    pub until: Option<Time>,
    /// The command that ends it, quoted for a shell.
    pub remedy: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ScheduleView {
    pub source: Text,
    pub cron: String,
    pub timezone: String,
    pub next: Option<Time>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct IdOutlook {
    /// How many ids can be remembered, over all routes.
    pub cap: u64,
    /// How many have come in each second of the last minute.
    pub per_second: f64,
    /// The dedupe window that the cap holds at that rate, unless none have come.
    pub window_held_seconds: Option<u64>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct SlotView {
    pub pool: Text,
    pub slot: u32,
    pub name: Text,
    pub running: u32,
    /// 0 while it drains.
    pub room: u32,
    pub since: Time,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct PoolView {
    /// `_unknown` sums the pools that are not configured and never had an executor.
    pub pool: Text,
    pub slots: Option<u32>,
    pub executors: u32,
    /// Events that could start now, given an executor with room.
    pub runnable: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct RouteView {
    pub route: Text,
    /// Several have a comma and a space between them.
    pub source: Text,
    pub waiting: u64,
    pub running: u64,
    /// Outcomes so far.
    pub done: u64,
    pub dead: u64,
    pub skipped: u64,
    pub paused: bool,
    /// No longer in the config; listed while events wait for it.
    pub removed: bool,
    /// Executors that can run it.
    pub executors: u32,
    /// Whether it has `keep`, so that its ended events can be replayed.
    #[serde(default)]
    pub keeps: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Fight {
    pub route: Text,
    pub key: Text,
    pub writers: Vec<Text>,
    pub skipped: u64,
    pub last: Time,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Incident {
    /// `writes_lost`, `lease_lost`, `stale_result`, `unreadable`, `cap` or `breaker`.
    pub kind: String,
    pub detail: String,
    pub at: Time,
}

/// What every service publishes about itself, every few seconds.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Presence {
    /// `ingest`, `coordinator` or `executor`.
    pub service: String,
    pub name: String,
    pub instance: u64,
    /// The fingerprint of its rules.
    pub config: String,
    #[serde(default)]
    pub revision: u32,
    /// Of an ingest whose spool does not drain.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stall: Option<Stall>,
    #[serde(default = "first_release")]
    pub version: String,
    #[serde(default)]
    pub protocol: Protocol,
    /// The sources that an ingest bridges. The leader answers with [`BridgeRoutes`].
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub bridges: Vec<Text>,
    /// What an ingest has refused lately.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub refusals: Vec<Refusal>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub schedules: Vec<ScheduleView>,
    /// An executor's routes or an ingest's sources; the first hundred.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub missing_secrets: Vec<MissingSecret>,
}

/// A route or source with a secret that a service cannot read or use.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct MissingSecret {
    pub name: Text,
    /// It names the variable or file, never a value.
    pub cause: String,
    /// Whether it goes on as it was before. If not, it is held back.
    pub keeps_former: bool,
}

/// The requests to one source that were refused with one HTTP status.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Refusal {
    /// `_unknown` sums the sources that the config does not name.
    pub source: Text,
    pub status: u16,
    pub count: u64,
    /// What the latest of them was told.
    pub reason: String,
    pub last: Time,
}

/// The leader's word to all ingests on whether the rules in force have a route for these sources.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct BridgeRoutes {
    pub routed: std::collections::BTreeMap<Text, bool>,
}

/// The only release that does not announce its version.
fn first_release() -> String {
    "0.1.0".into()
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ServiceView {
    pub service: String,
    pub name: String,
    pub config_differs: bool,
    /// `None` from a coordinator of release 0.1, which does not know it.
    #[serde(default)]
    pub version: Option<String>,
    #[serde(default)]
    pub protocol: Option<Protocol>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct StorageView {
    pub stream: String,
    pub bytes: u64,
    pub cap: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct KeyView {
    pub key: Text,
    pub waiting: u64,
    pub running: u64,
    pub paused: bool,
    /// Those that hold all of its events, or any of the listed ones.
    #[serde(default)]
    pub pauses: Vec<PauseView>,
    /// The front of its lane, in order.
    pub events: Vec<EventView>,
}

/// An unfinished event on one route.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct EventView {
    pub id: Text,
    pub key: Text,
    pub route: Text,
    pub seq: Seq,
    pub received: Time,
    /// Set while it runs; else `obstacle` is.
    pub running: Option<RunningView>,
    pub obstacle: Option<Obstacle>,
    pub earlier: Vec<Attempt>,
    #[serde(default)]
    pub tenant: Option<Text>,
    #[serde(default)]
    pub priority: i64,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct RunningView {
    pub attempt: u32,
    pub pool: Text,
    pub slot: u32,
    pub fence: Fence,
    pub started: Time,
}

/// One id's life over all routes. Both lists are empty for an id that is not known.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Life {
    pub id: Text,
    pub unfinished: Vec<EventView>,
    pub outcomes: Vec<Outcome>,
    /// Known while the event is unfinished or a dead letter; else see each outcome's `body`.
    pub arrival: Option<InputView>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct InputView {
    pub source: String,
    pub subject: Option<String>,
    pub headers: Vec<(String, String)>,
    /// The start of the body or element, as text.
    pub body: String,
    pub body_bytes: u64,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Sample {
    pub at: Time,
    /// How many seconds were counted in it.
    #[serde(default = "one_second")]
    pub seconds: u32,
    /// In those seconds.
    pub arrived: u64,
    pub finished: u64,
    pub waiting: u64,
    pub running: u64,
    /// The mean time from arrival to first dispatch, of the events that started.
    pub wait_ms: f64,
}

fn one_second() -> u32 {
    1
}

/// A route with its rules in force. Its action is known only to executors.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct RouteDetail {
    #[serde(flatten)]
    pub figures: RouteView,
    pub rules: Vec<RuleView>,
}

/// A key of the config, with its value as TOML.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct RuleView {
    pub key: String,
    pub value: String,
}

/// What a command really did.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Reply {
    /// False if it was refused or found nothing to act on.
    pub ok: bool,
    pub changed: u64,
    pub message: String,
    /// Of `Replay` and `Drop`: the filter for the next page, and how many still match.
    pub rest: Option<DeadFilter>,
    pub remaining: u64,
    /// Of `Replay`: what became of the page's letters. `None` from release 0.1.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub replay: Option<ReplayCounts>,
    /// Of `Replay`: the letters that were left alone, or in a dry run all of them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub letters: Vec<LetterView>,
    /// Of a control that takes several steps: the next one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub next: Option<Box<Command>>,
}

impl Reply {
    /// This reply with a replay's counts, in numbers and in words.
    pub fn with_counts(self, counts: ReplayCounts) -> Self {
        let (changed, message) = (counts.changed(), counts.message());
        Self { ok: counts.dry_run || changed > 0, changed, message, replay: Some(counts), ..self }
    }

    /// The reply to a whole control, of which this is the earlier steps'. `control` is its
    /// [name](Command::name).
    pub fn and(mut self, mut step: Self, control: &str) -> Self {
        self.letters.append(&mut step.letters);
        step.letters = self.letters;
        if let Some(mut counts) = self.replay {
            counts.merge(step.replay.unwrap_or_default());
            return step.with_counts(counts);
        }
        let changed = self.changed + step.changed;
        let message = match control {
            _ if self.changed == 0 => return step,
            _ if step.changed == 0 => self.message,
            "cancel" => format!("cancelled {changed} events, or is stopping those that run"),
            "retry" => format!("retrying {changed} events"),
            "resume" => format!("ended {changed} pauses"),
            "dead drop" => format!("dropped {changed} dead letters"),
            _ => format!("made {changed} changes"),
        };
        Self { ok: true, changed, message, ..step }
    }
}

/// One of the outcomes that a sender waits for. It may be sent twice.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Awaited {
    pub index: u32,
    pub total: u32,
    pub outcome: Outcome,
}
