//! The top level of the file.

use keylane_model::Cause;

use super::{
    connections::{ConsoleKeys, IngestKeys, NatsKeys, TelemetryKeys},
    groups::GroupKeys,
    limits::LimitKeys,
    routes::RouteKeys,
    sources::SourceKeys,
    test_cases::TestKeys,
};
use crate::file::{
    table::tables,
    types::{Count, Duration, HOUR, List, Map, OneOrMany, SECOND, Text},
};

tables! {
    struct TopKeys {
        /// The pipeline's name: the prefix of its subjects and streams. Default: keylane.
        name: Text,
        /// Rules with a lower revision never replace those with a higher. Default: 0.
        revision: Count<0, { u32::MAX }>,
        /// Further files of sources, routes, limits, groups and tests, such as teams/*.toml.
        include: OneOrMany<Text>,
        /// How long a silent executor keeps its slot. Default: 20s.
        lease: Duration<500, HOUR>,
        /// The silence after which a standby coordinator takes over. Default: 3s.
        takeover: Duration<100, HOUR>,
        /// How long an id is remembered after it was last seen. Default: 24h.
        dedupe_window: Duration,
        /// How long outcomes and logs are kept. Default: 7d.
        history: Duration<SECOND>,
        /// Where a chain of events that cause each other is cut.
        r#loop: LoopKeys,
        /// How to reach the broker.
        nats: NatsKeys,
        /// The HTTP listener.
        ingest: IngestKeys,
        /// The web console and the API.
        console: ConsoleKeys,
        /// OpenTelemetry traces.
        telemetry: TelemetryKeys,
        /// Credentials and bridges. A plain HTTP or NATS source needs no entry.
        sources: Map<SourceKeys>,
        /// Sets of executors.
        pools: Map<PoolKeys>,
        /// Limits that routes share, exact over all executors.
        limits: Map<LimitKeys>,
        /// What to do with each event.
        routes: Map<RouteKeys>,
        /// Sets of members with stable indexes, scaled and deployed by events.
        groups: Map<GroupKeys>,
        /// Any route key but the action, for the routes that do not set it.
        defaults: RouteKeys,
        /// Events and what the routes must make of them, for `keylane test`.
        tests: List<TestKeys>,
    }

    struct LoopKeys {
        /// The longest chain. Default: 16.
        depth: Count<1, { Cause::MAX_DEPTH as u32 }>,
        /// The most descendants of one event. Default: 10000.
        events: Count<1, 100_000_000>,
    }

    struct PoolKeys {
        /// A fixed number of slots; further executors stand by.
        slots: Count<1, 10_000>,
    }
}
