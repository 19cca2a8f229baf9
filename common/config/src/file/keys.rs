//! Every key of the config file.

use std::time::Duration;

use keylane_model::Cause;

use super::kind::{
    Key, Keys,
    Kind::{
        self, Bool, Choice, Count, Either, List, Map, Secret, Size, Table, Template, Text, Value,
    },
    each,
};

const fn key(name: &'static str, kind: Kind, doc: &'static str) -> Key {
    Key { name, kind, required: false, doc }
}

const fn required(name: &'static str, kind: Kind, doc: &'static str) -> Key {
    Key { name, kind, required: true, doc }
}

const HOUR: Duration = Duration::from_secs(3600);
const DECADE: Duration = Duration::from_secs(3650 * 24 * 3600);
const DURATION: Kind = Kind::Duration(Duration::from_millis(1), DECADE);
const MILLION: u32 = 1_000_000;
const MEMBERS: u32 = 100_000;
const SECRETS: Kind = Either(&Secret, &List(&Secret));

#[rustfmt::skip]
pub(super) const TOP: Keys = &[&[
    key("name", Text, "The pipeline's name: the prefix of its subjects and streams. Default: keylane."),
    key("lease", Kind::Duration(Duration::from_millis(500), HOUR), "How long a silent executor keeps its slot. Default: 20s."),
    key("takeover", Kind::Duration(Duration::from_millis(100), HOUR), "The silence after which a standby coordinator takes over. Default: 3s."),
    key("dedupe_window", DURATION, "How long an id is remembered after it was last seen. Default: 24h."),
    key("history", Kind::Duration(Duration::from_secs(1), DECADE), "How long outcomes are kept. Default: 7d."),
    key("loop", Table(&[LOOP]), "Where a chain of events that cause each other is cut."),
    key("nats", Table(&[NATS]), "How to reach the broker."),
    key("ingest", Table(&[INGEST]), "The HTTP listener."),
    key("console", Table(&[CONSOLE]), "The web console."),
    key("sources", Map(&Table(&[SOURCE])), "Credentials and bridges. A plain HTTP or NATS source needs no entry."),
    key("pools", Map(&Table(&[POOL])), "Sets of executors."),
    key("routes", Map(&Table(&[ADMISSION, SIGNAL, LANE, RUN, ACTION])), "What to do with each event."),
    key("groups", Map(&Table(&[GROUP])), "Sets of members with stable indexes, scaled and deployed by events."),
]];

#[rustfmt::skip]
const LOOP: &[Key] = &[
    key("depth", Count(1, Cause::MAX_DEPTH as u32), "The longest chain. Default: 16."),
    key("events", Count(1, 100 * MILLION), "The most descendants of one event. Default: 10000."),
];

#[rustfmt::skip]
const NATS: &[Key] = &[
    key("url", SECRETS, "One or more URLs. Default: nats://127.0.0.1:4222."),
    key("creds", Text, "The path of a credentials file."),
    key("nkey", Secret, "An nkey seed."),
    key("user", Secret, "A user name."),
    key("password", Secret, "The user's password."),
    key("token", Secret, "The broker's token."),
    key("tls", Either(&Bool, &Table(&[NATS_TLS])), "Require TLS."),
    key("domain", Text, "The JetStream domain."),
    key("replicas", Count(1, 5), "Copies of each stream."),
    key("inbox_size", Size(1 << 20, 1 << 50), "The cap on events that the broker holds."),
];

#[rustfmt::skip]
const NATS_TLS: &[Key] = &[
    key("ca", Text, "The PEM file of the authority that signed the broker's certificate."),
    key("cert", Text, "The PEM file of the client's certificate."),
    key("key", Text, "The PEM file of the client's key."),
];

#[rustfmt::skip]
const INGEST: &[Key] = &[
    key("token", SECRETS, "What senders give as Bearer token or Basic password. Of a list, any is accepted."),
    key("open", Bool, "Accept anyone beyond loopback, with no credentials."),
    key("max_body", Size(1, 1 << 30), "The largest body. Default: 32MiB."),
    key("spool_size", Size(1 << 10, 1 << 50), "The cap on events kept on disk while the broker is away. Default: 10GiB."),
    key("tls", Table(&[&[
        required("cert", Text, "The PEM file of the certificate chain."),
        required("key", Text, "The PEM file of its key."),
    ]]), "Serve HTTPS."),
];

const CONSOLE: &[Key] = &[key("token", Secret, "The console's password. Needed beyond loopback.")];

#[rustfmt::skip]
const SOURCE: &[Key] = &[
    key("verify", Table(&[&[
        required("scheme", Choice(&["github", "gitlab", "stripe", "slack", "standard", "hmac"]), "How the sender signs."),
        required("secret", SECRETS, "The signing secret. Of a list, any is accepted."),
        key("header", Text, "For hmac: the header with the hex HMAC-SHA256 of the body."),
    ]]), "Check each request's signature."),
    key("token", SECRETS, "A token for this source alone, also as ?token= or ?access_token=."),
    key("subject", Text, "Bridge these core NATS subjects; with `stream`, filter it."),
    key("stream", Text, "Bridge this existing stream."),
    key("kv", Text, "Bridge this KV bucket."),
    key("cron", Text, "Send an event on this schedule."),
    key("timezone", Text, "The schedule's time zone. Default: UTC."),
    key("start", Choice(&["new", "all"]), "Where a stream or bucket is first read from. Default: new."),
];

const POOL: &[Key] =
    &[key("slots", Count(1, 10_000), "A fixed number of slots; further executors stand by.")];

/// Whether an event counts, and what follows it. Every route takes these.
#[rustfmt::skip]
const ADMISSION: &[Key] = &[
    key("source", Text, "Where its events arrive. Default: the route's name."),
    key("split", Text, "Expression: make one event of each element, named `item`."),
    key("when", Template, "Expression: skip the event unless it is true."),
    key("key", Template, "Template: the thing being changed. Events of one key run in order."),
    key("id", Template, "Template: an id runs once within the dedupe window."),
    key("version", Text, "Expression: skip the event if this is below the key's highest."),
    key("changed", Text, "Template: skip the event if this equals the key's previous value."),
    key("first", Choice(&["run", "skip"]), "skip: the route's first message only records ids, versions and values."),
    key("dedupe_window", DURATION, "This route's own dedupe window."),
    key("on_done", Text, "A source that gets each done outcome as an event."),
    key("on_dead", Text, "A source that gets each dead outcome as an event."),
];

#[rustfmt::skip]
pub(super) const SIGNAL: &[Key] = &[
    key("group", Text, "Action: change this group's desired state."),
    key("scale_by", Template, "Expression: members to add, or to remove if negative."),
    key("scale_to", Template, "Expression: the new count."),
    key("deploy", Template, "Template: the new version."),
];

/// When an event may leave its lane.
#[rustfmt::skip]
pub(super) const LANE: &[Key] = &[
    key("lock", Choice(&["exclusive", "shared"]), "shared: run beside the key's other shared events."),
    key("coalesce", Bool, "Of a key's waiting events, run only the newest."),
    key("debounce", Table(&[&[
        required("quiet", DURATION, "The silence that ends a burst."),
        key("max", DURATION, "The longest that a burst may last."),
    ]]), "Of a key's burst of events, run only the newest."),
    key("batch", Table(&[&[
        required("size", Count(1, 10_000), "The most events in one run."),
        key("wait", Kind::Duration(Duration::ZERO, DECADE), "How long to wait for a full batch. Default: not at all."),
    ]]), "Give the action a key's consecutive events as one JSON array."),
    key("concurrency", Count(1, MILLION), "The most runs at once, over all executors."),
    key("rate", Text, "The most starts in a period, such as 10/s or 100/5m."),
    key("cooldown", DURATION, "The pause between a key's runs."),
    key("delay", Text, "Template: a duration, or the time at which the event is due."),
    key("expire", DURATION, "Skip an event that has waited longer."),
    key("contention", Table(&[&[
        required("writer", Text, "Template: who sent the event."),
        required("value", Text, "Template: what the writer wants."),
        key("limit", Count(1, 10_000), "Conflicts that may run in a window. Default: 5."),
        key("window", DURATION, "Default: 1m."),
    ]]), "Stop writers that keep overwriting each other."),
    key("pinned", Bool, "Run only on the key's home slot. The pool needs `slots`."),
    key("on_failure", Choice(&["continue", "block"]), "block: after the last attempt the key waits for an operator."),
    key("idempotent", Bool, "false: one attempt, no time-out, and never repeated."),
];

#[rustfmt::skip]
pub(super) const RUN: &[Key] = &[
    key("pool", Text, "Template: the executors that run it. Default: default."),
    key("timeout", DURATION, "The longest that one attempt may take. Default: 1h."),
    key("attempts", Either(&Count(1, MILLION), &Choice(&["unlimited"])), "Default: 5."),
    key("backoff", Table(&[&[
        key("min", DURATION, "The first pause. Default: 1s."),
        key("max", DURATION, "The longest pause. Default: 5m."),
    ]]), "The pause between attempts, which doubles each time."),
];

#[rustfmt::skip]
const ACTION: &[Key] = &[
    key("exec", List(&Template), "Action: a program and its arguments, each a template."),
    key("shell", Text, "Action: a script for sh. Never a template: values come by `env` and stdin."),
    key("env", Map(&Value), "Variables for `exec` or `shell`: templates or secrets."),
    key("dir", Text, "Where `exec` or `shell` starts. Default: the config's folder."),
    key("http", Table(&[&[
        required("url", Value, "A template or a secret."),
        key("method", Text, "Default: POST."),
        key("headers", Map(&Value), "Templates or secrets."),
        key("body", Template, "Template. Default: the event's body."),
        key("sign", Secret, "Sign as Standard Webhooks with this secret."),
    ]]), "Action: an HTTP request."),
    key("publish", Table(&[&[
        required("subject", Text, "Template."),
        key("headers", Map(&Value), "Templates or secrets."),
        key("body", Template, "Template. Default: the event's body."),
        key("mode", Choice(&["jetstream", "core", "request"]), "What counts as done: a stream's ack (the default), sending, or a reply."),
    ]]), "Action: a NATS message."),
    key("handler", Text, "Action: a Rust function, registered with the executor library."),
];

#[rustfmt::skip]
const GROUP: &[Key] = &[
    key("min", Count(0, MEMBERS), "The fewest members. Default: 0."),
    key("max", Count(1, MEMBERS), "The most members. Default: the number of `hosts`."),
    key("count", Count(0, MEMBERS), "The members on the first run. Default: `min`."),
    key("version", Template, "The version on the first run. Default: v1."),
    key("hosts", List(&Text), "Each member gets one of its own, and keeps it."),
    key("parallel", Count(1, MEMBERS), "Members being started, stopped or replaced at once. Default: 1."),
    required("start", Table(&[RUN, ACTION]), "The action that starts a member."),
    required("stop", Table(&[RUN, ACTION]), "The action that stops a member."),
];

/// Each key of this name, with the table that takes it: `routes.NAME`, or empty at the top level.
pub(super) fn search(name: &str) -> Vec<(String, &'static Key)> {
    fn descend(kind: &Kind, path: &str, name: &str, found: &mut Vec<(String, &'static Key)>) {
        match kind {
            Table(keys) => each(keys).for_each(|key| {
                if key.name == name {
                    found.push((path.trim_start_matches('.').into(), key));
                }
                if matches!(key.kind, Table(_) | Map(_) | Either(..)) {
                    descend(&key.kind, &format!("{path}.{}", key.name), name, found);
                }
            }),
            Map(inner) => descend(inner, &format!("{path}.NAME"), name, found),
            Either(_, other) => descend(other, path, name, found),
            _ => {}
        }
    }
    let mut found = Vec::new();
    descend(&Table(TOP), "", name, &mut found);
    found
}
