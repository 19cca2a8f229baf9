//! The checks that an event passes on one route before it joins its lane.

use keylane_model::{
    Reason, RouteRule, Safeguard,
    plan::{Delay, Fit, PartName, RuleValues},
};

use crate::{
    decider::Decider,
    dedupe::{
        digests,
        ids::{DedupeFact, digest_of},
        seen::{Seen, SeenAt},
    },
    fact::EventFact,
    groups::signals,
    incidents::IncidentFact,
    lanes::{
        marks::{Approval, Part, Stage},
        record::Record,
    },
    outcomes::ending::Ending,
    rules::{
        backlog, changed, coalesce, contention, debounce, key_memory::KeyMemory, loops,
        memory::MemoryFact, route::RouteId, routes::RouteFact, version,
    },
};

/// How many senders may wait for one event. Further ones are told that they sent a duplicate.
const WAITS_KEPT: usize = 1000;

/// The order of these checks is documented, and users rely on it. `opened` collects the routes for
/// which this arrival is the first message. `force` is that of a replay, which passes `version`.
pub fn check(
    decider: &mut Decider,
    record: &mut Record,
    fit: Fit,
    force: bool,
    opened: &mut Vec<RouteId>,
) -> Result<(), Ending> {
    let route = &decider.state().routes()[record.route];
    let (name, rule, is_open) = (route.name.clone(), route.rule.clone(), route.opened);
    // A filter is the proper way for a loop to end, so a filtered event is not counted.
    if let Some(cause) =
        record.details().cause.as_ref().filter(|_| !matches!(fit, Fit::Filtered(_)))
    {
        decider.record(MemoryFact::Descended { root: cause.root });
        loops::check(decider.state(), cause, &name)?;
    }
    if !is_open && !matches!(fit, Fit::Unrouted(_)) {
        decider.record(RouteFact::Opened(record.route));
        opened.push(record.route);
    }
    let mut values = match fit {
        Fit::Matched(values) => values,
        Fit::Filtered(why) => return Err(Ending::because(Reason::Filtered, why)),
        Fit::Invalid(why) => return Err(Ending::because(Reason::Invalid, why)),
        Fit::Unrouted(why) => return Err(Ending::because(Reason::Unrouted, why)),
    };
    let priority = values.priority.unwrap_or(0);
    if values.tenant.is_some() || priority != 0 || !values.limits.is_empty() {
        let details = record.details.get_or_insert_default();
        (details.tenant, details.priority) = (values.tenant.take(), priority);
        details.limit_values = std::mem::take(&mut values.limits);
    }
    if let Some(pool) = values.pool.as_ref().filter(|_| rule.pinned)
        && decider.state().routes().slots(pool).is_none()
    {
        let why = format!("the route is pinned, but the pool {pool:?} has no `slots`");
        return Err(Ending::because(Reason::Invalid, why));
    }
    if Safeguard::IdDedupe.holds() {
        check_duplicate(decider, record, &values)?;
    }
    if let Some(PartName { on, name }) = values.part.take().map(|part| *part) {
        record.marks_mut().part = Some(Part { on, name, stage: Stage::Open(decider.now) });
        return Ok(());
    }
    backlog::check(decider.state(), record)?;
    if force {
        let highest = decider.memory_of(KeyMemory::of_key(&name, &record.key)).version;
        values.version = values.version.and(values.version.max(highest));
    }
    // A first message is skipped only after this, so that its values are remembered.
    let compared = compare_with_key(decider, record, &values);
    if rule.skip_first && opened.contains(&record.route) {
        let why = "the route's first message only sets its state";
        return Err(Ending::because(Reason::First, why));
    }
    compared?;
    if let (Some(rule), Some(signal)) = (&rule.signal, &values.signal) {
        let cause = record.lineage(decider.state().lanes().last_seq().next(), &name);
        return Err(signals::signal(decider, &rule.group, signal, cause));
    }

    if let Some(pool) = values.pool {
        record.details.get_or_insert_default().pool = Some(pool);
    }
    if values.needs_no_approval {
        record.marks_mut().approval = Some(Approval::Waived);
    }
    set_waits(decider, &rule, record, values.delay);
    Ok(())
}

/// `delay`, `coalesce` and `debounce`, for an event that will join its lane.
fn set_waits(decider: &mut Decider, rule: &RouteRule, record: &mut Record, delay: Option<Delay>) {
    let now = decider.now;
    if let Some(delay) = delay {
        let details = record.details.get_or_insert_default();
        (details.delayed_until, details.delay) = match delay {
            Delay::For(duration) => (Some(now + duration), Some(duration)),
            Delay::Until(time) => (Some(time), None),
        };
    }
    if !rule.supersedes() || record.details().uncoalesced {
        return;
    }
    if let Some(turn) = coalesce::turn_on_arrival(decider.state(), record, now) {
        decider.record(EventFact::Turned { key: record.key.clone(), turn });
    }
    if let Some(rule) = rule.debounce {
        let burst = debounce::burst(decider.state().lanes(), rule, record, now);
        let details = record.details.get_or_insert_default();
        (details.burst, details.quiet_from) = (Some(burst), Some(now));
    }
}

/// A sender that waits for a duplicate of an unfinished event gets that event's outcome, if it is
/// on the same key. A sender must not see another key's outcome.
fn check_duplicate(
    decider: &mut Decider,
    record: &mut Record,
    values: &RuleValues,
) -> Result<(), Ending> {
    let (routes, now) = (decider.state().routes(), decider.now);
    let route = &routes[record.route];
    if let Some(scope) = digests::scope(route, &record.key, values) {
        record.details.get_or_insert_default().id_scope = Some(scope);
    }
    let found = (digests::of_event(route, &record.key, &record.id, values).enumerate())
        .find_map(|(at, digest)| Some((at == 0, decider.state().dedupe().original(digest, now)?)));
    let Some((is_own, original)) = found else { return Ok(()) };
    if !is_own && matches!(original, SeenAt::HistoryAfter(_)) {
        let seen = Seen::new(original, now, routes.dedupe_window(record.route));
        decider.record(DedupeFact::Loaded { digest: digest_of(record, routes), seen });
    }
    if let SeenAt::Unfinished(seq) = original
        && let Some(original) = decider.state().lanes().event(seq)
        && original.key == record.key
        && original.details().waits.len() < WAITS_KEPT
        && let Some(details) = &mut record.details
    {
        details.waits.drain(..).for_each(|wait| decider.record(EventFact::Awaited { seq, wait }));
    }
    Err(Ending { reason: Some(Reason::Duplicate), detail: None })
}

/// `version`, `changed` and `contention`, which compare the event with what its key has had.
fn compare_with_key(
    decider: &mut Decider,
    record: &Record,
    values: &RuleValues,
) -> Result<(), Ending> {
    let has_changed = decider.state().routes()[record.route].has_changed;
    if values.version.is_none() && !has_changed && values.write.is_none() {
        return Ok(());
    }
    let digest = KeyMemory::of_key(decider.state().routes().name(record.route), &record.key);
    let mut memory = decider.memory_of(digest);
    let verdict = check_values(decider, record, values, &mut memory);
    decider.remember(digest, memory);
    verdict
}

fn check_values(
    decider: &mut Decider,
    record: &Record,
    values: &RuleValues,
    memory: &mut KeyMemory,
) -> Result<(), Ending> {
    values.version.map_or(Ok(()), |version| version::check(memory, version))?;
    values.changed.map_or(Ok(()), |value| changed::check(memory, value))?;
    let route = &decider.state().routes()[record.route];
    if let (Some(rule), Some(write)) = (&route.rule.contention, &values.write) {
        let digest = KeyMemory::of_writer(&route.name, &write.writer);
        let mut writer = decider.memory_of(digest);
        let verdict = contention::check(rule, memory, &mut writer, write, decider.now);
        decider.remember(digest, writer);
        if verdict.is_err() {
            let (key, writers) = (record.key.clone(), contention::writers(memory));
            decider.record(IncidentFact::Fought { route: record.route, key, writers });
        }
        verdict?;
    }
    // An event that runs while the route has no `changed` overwrites the previous value too.
    memory.previous =
        values.changed.map(|value| (value, decider.state().lanes().last_seq().next()));
    Ok(())
}
