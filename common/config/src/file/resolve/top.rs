//! The top level of the file.

use keylane_model::{Rules, text};

use super::{
    follow_ups::readers,
    resolver::{NAME_HINT, POOL_HINT, Resolver},
};
use crate::{
    file::{files::IncludeProblem, keys::TopKeys, mistake::Report},
    resolved::Config,
};

pub(in crate::file) fn config(
    top: &TopKeys,
    problems: &[IncludeProblem],
    report: &Report,
) -> Config {
    let resolver = Resolver { top, report, readers: &readers(top), route: None };
    resolver.includes(problems);
    resolver.defaults();
    let defaults = Config::default();
    if let Some(name) = top.name.text().filter(|name| !text::is_name(name)) {
        resolver.wrong_value(&top.name, format!("{name:?} cannot name a pipeline"), NAME_HINT);
    }
    let loops = top.r#loop.value();
    let mut config = Config {
        name: resolver.pipeline().into(),
        dir: report.documents.main().dir.clone(),
        lease: top.lease.get().unwrap_or(defaults.lease),
        takeover: top.takeover.get().unwrap_or(defaults.takeover),
        history: top.history.get().unwrap_or(defaults.history),
        nats: top.nats.value().map(|nats| resolver.nats(nats)).unwrap_or_default(),
        ingest: top.ingest.value().map(|ingest| resolver.ingest(ingest)).unwrap_or_default(),
        users: top.console.value().map(|console| resolver.users(console)).unwrap_or_default(),
        otlp: top.telemetry.value().and_then(|telemetry| resolver.otlp(&telemetry.otlp)),
        rules: Rules {
            dedupe_window: top.dedupe_window.get().unwrap_or(defaults.rules.dedupe_window),
            loop_depth: loops.and_then(|own| own.depth.get()).unwrap_or(defaults.rules.loop_depth),
            loop_events: (loops.and_then(|own| own.events.get()))
                .unwrap_or(defaults.rules.loop_events),
            revision: top.revision.get().unwrap_or(defaults.rules.revision),
            ..defaults.rules
        },
        ..defaults
    };
    for pool in top.pools.items() {
        if !text::is_pool(&pool.name) {
            resolver.wrong_key(pool, format!("{:?} cannot name a pool", pool.name), POOL_HINT);
        }
        let slots = pool.value().and_then(|pool| pool.slots.get());
        config.rules.pools.insert(pool.name.as_str().into(), slots);
    }
    for (at, keys) in resolver.named(top.sources.items(), "source") {
        let source = resolver.source(keys);
        if source.verify.is_some() || !source.tokens.is_empty() {
            config.rules.sealed.insert(at.name.as_str().into());
        }
        config.sources.insert(at.name.as_str().into(), source);
    }
    for (at, limit) in resolver.named(top.limits.items(), "limit") {
        config.rules.limits.insert(at.name.as_str().into(), resolver.limit(at, limit));
    }
    for (at, route) in resolver.named(top.routes.items(), "route") {
        Resolver { route: Some(at), ..resolver }.route(at, route, &mut config);
    }
    for (at, group) in resolver.named(top.groups.items(), "group") {
        resolver.group(at, group, &mut config);
    }
    config.tests = resolver.test_cases(&config.rules);
    resolver.warnings(&config.rules);
    resolver.misspelled_sources(&config.rules);
    config
}
