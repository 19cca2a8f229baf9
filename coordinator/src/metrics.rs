//! The coordinator's metrics. Only the active one reports on the pipeline.

use std::collections::HashMap;

use keylane_core::IncidentKind;
use keylane_model::{
    Outcome, OutcomeKind, Reason, Rules, Text,
    stall::StallKind,
    view::{LimitView, Status},
};
use metrics::{
    Counter, Gauge, Histogram, counter, describe_counter, describe_gauge, describe_histogram,
    gauge, histogram,
};

pub fn describe() {
    let gauges = [
        ("keylane_coordinator_active", "1 on the active coordinator."),
        ("keylane_runnable", "Events that could start now, given an executor with room."),
        ("keylane_executors", "Slots that are held."),
        ("keylane_waiting_events", "Unfinished events that are not running."),
        ("keylane_running_events", "Events whose action is running."),
        ("keylane_unread_messages", "Messages in INBOX that are not yet admitted."),
        ("keylane_oldest_waiting_seconds", "Age of the oldest waiting event."),
        ("keylane_dead_letters", "Dead letters that are kept."),
        ("keylane_held_events", "Events that are not idempotent and whose end is unknown."),
        ("keylane_blocked_events", "Events that block their key after their last attempt."),
        ("keylane_unapproved_events", "Events that await approval."),
        ("keylane_remembered_ids", "Ids in the dedupe memory."),
        ("keylane_remembered_ids_cap", "How many ids can be remembered."),
        (
            "keylane_dedupe_window_held_seconds",
            "The dedupe window that the cap holds at the present rate.",
        ),
        ("keylane_tenants", "Tenants that have unfinished events."),
        ("keylane_limit_running_tasks", "Tasks that count against a limit, over all its values."),
        ("keylane_limit_waiting_events", "Waiting events of the routes that are under a limit."),
        ("keylane_limit_open_breakers", "How many of a limit's values have an open breaker."),
        ("keylane_group_desired_members", "A group's desired count."),
        ("keylane_group_ready_members", "Members that are up as desired."),
        ("keylane_group_halted", "1 while a failure halts the group."),
        ("keylane_group_failing_members", "Members whose last health check failed."),
        ("keylane_stalled", "1 while a part of the pipeline stands still, by the reason."),
        ("keylane_storage_bytes", "Bytes in a stream."),
        ("keylane_storage_cap_bytes", "A stream's cap."),
    ];
    let counters = [
        ("keylane_arrivals_total", "Events taken in, one for each route and element."),
        ("keylane_outcomes_total", "Outcomes. Fights show under the reason `contended`."),
        (
            "keylane_incidents_total",
            "Lost writes, revoked leases, stale results, unreadable messages, caps hit and breakers that changed.",
        ),
        ("keylane_takeovers_total", "Times that this coordinator took over from an earlier one."),
    ];
    gauges.into_iter().for_each(|(name, help)| describe_gauge!(name, help));
    counters.into_iter().for_each(|(name, help)| describe_counter!(name, help));
    describe_histogram!(
        "keylane_wait_seconds",
        "Time from an event's arrival to its first dispatch."
    );
    // Prometheus can only compute a rate for a counter that it has seen at zero.
    gauge!("keylane_coordinator_active").set(0);
    counter!("keylane_takeovers_total").increment(0);
    for kind in [StallKind::Commit, StallKind::Intake] {
        gauge!("keylane_stalled", "kind" => kind.as_str(), "reason" => "broker_error").set(0);
    }
    IncidentKind::ALL.into_iter().for_each(|kind| incidents(kind).increment(0));
}

pub fn incidents(kind: IncidentKind) -> Counter {
    counter!("keylane_incidents_total", "kind" => kind.as_str())
}

/// Starts the count of fights at 0 on each route that looks for them, so that the first one shows as
/// an increase.
pub fn expect_fights(rules: &Rules) {
    for (route, _) in rules.routes.iter().filter(|(_, rule)| rule.contention.is_some()) {
        outcomes(route, OutcomeKind::Skipped, Some(Reason::Contended)).increment(0);
    }
}

fn outcomes(route: &str, kind: OutcomeKind, reason: Option<Reason>) -> Counter {
    let (kind, reason) = (kind.as_str(), reason.map_or("", Reason::as_str));
    counter!("keylane_outcomes_total", "route" => route.to_owned(), "outcome" => kind, "reason" => reason)
}

/// Caches the metric handles, because looking one up costs more than publishing an outcome.
#[derive(Default)]
pub struct OutcomeMetrics(HashMap<(Text, Option<Reason>), (Counter, Histogram)>);

impl OutcomeMetrics {
    pub fn count(&mut self, outcome: &Outcome) {
        let Outcome { route, reason, .. } = outcome;
        let (count, wait) = self.0.entry((route.clone(), *reason)).or_insert_with(|| {
            (
                outcomes(route, outcome.outcome, *reason),
                histogram!("keylane_wait_seconds", "route" => route.to_string()),
            )
        });
        count.increment(1);
        if let Some(started) = outcome.first_started() {
            wait.record(started.since(outcome.received));
        }
    }
}

/// The gauges that are set. Each goes to 0 when it no longer applies, as all do on a standby.
#[derive(Default)]
pub struct Gauges(HashMap<(&'static str, String), Gauge>);

impl Gauges {
    pub fn show(&mut self, status: &Status) {
        let mut shown = HashMap::new();
        let mut set = |name: &'static str, label: Option<(&'static str, &str)>, value: f64| {
            let key = (name, label.map_or("", |(_, value)| value).to_owned());
            let gauge = self.0.remove(&key).unwrap_or_else(|| match label {
                Some((label, value)) => gauge!(name, label => value.to_owned()),
                None => gauge!(name),
            });
            gauge.set(value);
            shown.insert(key, gauge);
        };
        let oldest = status.oldest_waiting.map(|since| status.now.since(since)).unwrap_or_default();
        set("keylane_coordinator_active", None, 1.0);
        set("keylane_unread_messages", None, status.unread as f64);
        set("keylane_oldest_waiting_seconds", None, oldest.as_secs_f64());
        set("keylane_dead_letters", None, status.dead as f64);
        set("keylane_held_events", None, status.held as f64);
        set("keylane_blocked_events", None, status.blocked as f64);
        set("keylane_unapproved_events", None, status.awaiting_approval as f64);
        set("keylane_remembered_ids", None, status.remembered_ids as f64);
        set("keylane_remembered_ids_cap", None, status.ids.cap as f64);
        // With no ids in the last minute, the window is at least what one in a minute would give.
        let held = status.ids.window_held_seconds.unwrap_or(status.ids.cap.saturating_mul(60));
        set("keylane_dedupe_window_held_seconds", None, held as f64);
        set("keylane_tenants", None, status.tenants as f64);
        for pool in &status.pools {
            set("keylane_runnable", Some(("pool", &pool.pool)), pool.runnable as f64);
            set("keylane_executors", Some(("pool", &pool.pool)), pool.executors.into());
        }
        for route in &status.routes {
            set("keylane_waiting_events", Some(("route", &route.route)), route.waiting as f64);
            set("keylane_running_events", Some(("route", &route.route)), route.running as f64);
        }
        for group in &status.groups {
            let label = Some(("group", &*group.name));
            set("keylane_group_desired_members", label, group.count.into());
            set("keylane_group_ready_members", label, group.ready.into());
            set("keylane_group_failing_members", label, group.failing.into());
            set("keylane_group_halted", label, group.halted.is_some().into());
        }
        for stream in &status.storage {
            set("keylane_storage_bytes", Some(("stream", &stream.stream)), stream.bytes as f64);
            set("keylane_storage_cap_bytes", Some(("stream", &stream.stream)), stream.cap as f64);
        }
        // Each ingest reports on its own spool.
        for stall in status.stalls.iter().filter(|it| it.kind != StallKind::Spool.as_str()) {
            let key = ("keylane_stalled", format!("{} {}", stall.kind, stall.reason));
            let (kind, reason) = (stall.kind.clone(), stall.reason.clone());
            let gauge = self.0.remove(&key);
            let gauge = gauge.unwrap_or_else(|| gauge!(key.0, "kind" => kind, "reason" => reason));
            gauge.set(1);
            shown.insert(key, gauge);
        }
        // A limit and a route may have the same name.
        for LimitView { name: limit, kind, running, waiting, open_breakers, .. } in &status.limits {
            for (name, value) in [
                ("keylane_limit_running_tasks", running),
                ("keylane_limit_waiting_events", waiting),
                ("keylane_limit_open_breakers", open_breakers),
            ] {
                let key = (name, format!("{kind} {limit}"));
                let new = || gauge!(name, "limit" => limit.to_string(), "kind" => kind.clone());
                let gauge = self.0.remove(&key).unwrap_or_else(new);
                gauge.set(*value as f64);
                shown.insert(key, gauge);
            }
        }
        *self = Self(shown);
    }
}

impl Drop for Gauges {
    fn drop(&mut self) {
        self.0.values().for_each(|gauge| gauge.set(0));
    }
}
