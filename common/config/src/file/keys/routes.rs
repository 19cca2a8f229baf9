//! The keys of `[routes.*]`.

use super::{
    actions::{ActionKeys, RunKeys},
    limits::BreakerKeys,
};
use crate::file::{
    table::{KeySet, choices, joined_table, tables},
    types::{Bool, Count, Duration, Either, List, OneOrMany, Required, Scalar, Text},
};

joined_table! {
    struct RouteKeys {
        admission: AdmissionKeys,
        signal: SignalKeys,
        lane: LaneKeys,
        run: RunKeys,
        action: ActionKeys,
    }
}

/// Whether `[defaults]` may hold this key.
pub(in crate::file) fn takes_default(name: &str) -> bool {
    let mut shared = [AdmissionKeys::KEYS, LaneKeys::KEYS, RunKeys::KEYS].into_iter().flatten();
    ["env", "dir", "pass_headers"].contains(&name)
        || (name != "unset" && shared.any(|key| key.name == name))
}

tables! {
    /// Whether an event counts, and what follows it. Every route takes these.
    struct AdmissionKeys {
        /// Where its events arrive: one source or several. Default: the route's name.
        source: OneOrMany<Text>,
        /// Wait until several events have arrived, and make one of them.
        join: JoinKeys,
        /// Expression: make one event of each element, named `item`.
        split: Text,
        /// Expression: skip the event unless it is true.
        when: Scalar,
        /// Template: the thing being changed. Events of one key run in order.
        key: Scalar,
        /// Template: an id runs once within the dedupe window.
        id: Scalar,
        /// Expression: skip the event if this is below the key's highest.
        version: Text,
        /// Template: skip the event if this equals the key's previous value.
        changed: Text,
        /// skip: the route's first message only records ids, versions and values.
        first: FirstChoice,
        /// Where an id counts once: on the route, on each key, or (off) nowhere.
        dedupe: DedupeChoice,
        /// This route's own dedupe window.
        dedupe_window: Duration,
        /// A source that gets an event for each done outcome.
        on_done: Either<Text, FollowUpKeys>,
        /// A source that gets an event for each dead outcome.
        on_dead: Either<Text, FollowUpKeys>,
        /// The keys of [defaults] that this route does not take.
        unset: OneOrMany<Text>,
    }

    struct JoinKeys {
        /// Template: what the parts have in common, beside their key.
        on: Scalar,
        /// Template: which part the event is. Default: its source.
        part: Text,
        /// The names of the parts.
        needs: Required<List<Text>>,
        /// How long after the first part the others may come. Default: 1h.
        wait: Duration,
    }

    struct ApproveKeys {
        /// Expression: the event needs approval only if this is true.
        when: Scalar,
        /// Skip an event that has awaited approval for longer. Default: 1d.
        expire: Duration,
    }

    struct FollowUpKeys {
        /// The source that gets the event.
        source: Required<Text>,
        /// Its body: the outcome (the default), the action's result, or the original body.
        send: SendChoice,
        /// Template: its key. Default: the key of the event that ended.
        key: Scalar,
    }

    /// The change that a route makes to a group, in place of running an action.
    struct SignalKeys {
        /// Action: change this group's desired state.
        group: Text,
        /// Expression: members to add, or to remove if negative.
        scale_by: Scalar,
        /// Expression: the new count.
        scale_to: Scalar,
        /// Template: the new version.
        deploy: Scalar,
    }

    /// When an event may leave its lane. A route with `group` takes none of these.
    struct LaneKeys {
        /// shared: run beside the key's other shared events.
        lock: LockChoice,
        /// Of a key's waiting events, run only the newest.
        coalesce: Bool,
        /// Of a key's burst of events, run only the newest.
        debounce: DebounceKeys,
        /// Give the action a key's consecutive events as one JSON array.
        batch: BatchKeys,
        /// The most runs at once, over all executors.
        concurrency: Count<1, 1_000_000>,
        /// The most starts in a period, such as 10/s or 100/5m.
        rate: Text,
        /// How many starts may come at once under `rate`. Default: 1.
        burst: Count<1, 1_000_000>,
        /// Stop starting its events while their target keeps failing.
        breaker: BreakerKeys,
        /// The names of the shared limits that its events are under.
        limits: OneOrMany<Text>,
        /// Template: whose event it is. Tenants take turns.
        tenant: Scalar,
        /// Expression, 1 to 1000: the tenant's share of running time. Default: 1.
        weight: Scalar,
        /// Expression, a whole number: keys with a higher one go first. Default: 0.
        priority: Scalar,
        /// The most waiting events of a tenant, or else of a key. More are dead letters.
        backlog: Count<1, 1_000_000_000>,
        /// As `coalesce`, and a newer event also stops the running one.
        interrupt: Bool,
        /// How many of a key's events may have started with no stored result; 1 by default.
        run_ahead: Count<1, 1000>,
        /// The pause between a key's runs.
        cooldown: Duration,
        /// Template: a duration, or the time at which the event is due.
        delay: Text,
        /// Skip an event that has waited longer.
        expire: Duration,
        /// Stop writers that keep overwriting each other.
        contention: ContentionKeys,
        /// Run only on the key's home slot. The pool needs `slots`.
        pinned: Bool,
        /// block: after the last attempt the key waits for an operator.
        on_failure: OnFailureChoice,
        /// false: one attempt, no time-out, and never repeated.
        idempotent: Bool,
        /// Keep the action's whole result, up to 64 KiB, in the outcome.
        result: Bool,
        /// How long ended events are kept whole, for `keylane replay`.
        keep: Duration,
        /// Start an event only once an operator has approved it.
        approve: Either<Bool, ApproveKeys>,
        /// A source that gets an event when one is blocked or held, or awaits approval.
        on_stuck: Either<Text, FollowUpKeys>,
    }

    struct DebounceKeys {
        /// The silence that ends a burst.
        quiet: Required<Duration>,
        /// The longest that a burst may last.
        max: Duration,
    }

    struct BatchKeys {
        /// The most events in one run.
        size: Required<Count<1, 10_000>>,
        /// How long to wait for a full batch. Default: not at all.
        wait: Duration<0>,
    }

    struct ContentionKeys {
        /// Template: who sent the event.
        writer: Required<Text>,
        /// Template: what the writer wants.
        value: Required<Text>,
        /// Conflicts that may run in a window. Default: 5.
        limit: Count<1, 10_000>,
        /// Default: 1m.
        window: Duration,
    }
}

choices! {
    enum FirstChoice { Run = "run", Skip = "skip" }
    enum DedupeChoice { Route = "route", Key = "key", Off = "off" }
    enum SendChoice { Outcome = "outcome", Result = "result", Event = "event" }
    enum LockChoice { Exclusive = "exclusive", Shared = "shared" }
    enum OnFailureChoice { Continue = "continue", Block = "block" }
}
