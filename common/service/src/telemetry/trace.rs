//! The spans of one event on one route.
//!
//! `accepted` is the child of the sender's span, and the parent of `waited`, of each `attempt` and of
//! each `follow-up`. A follow-up has that name in place of `accepted`.

use keylane_model::{
    Cause, Digest, Event, Input, Outcome, OutcomeKind, Seq, Text, Time, codec, follow_up, header,
    wire::{Previous, Task, TaskResult, Verdict},
};

use super::{
    otlp::{Kind, Span, Value},
    tracer::Tracer,
    w3c,
};
use crate::clock::wall_clock;

/// The event on its route, as both a task and an outcome name it.
struct RoutedEvent {
    route: Text,
    key: Text,
    id: Text,
    tenant: Option<Text>,
    seq: Seq,
}

pub struct EventTrace<'a> {
    tracer: &'a Tracer,
    identity: RoutedEvent,
    event: Event,
    trace: u128,
    /// The sender's span.
    sender: Option<u64>,
    /// The sender's `tracestate`.
    state: String,
    began: Time,
}

impl<'a> EventTrace<'a> {
    /// For an attempt that begins now. `None` if it is not traced.
    pub fn of_task(tracer: &'a Tracer, task: &Task) -> Option<Box<Self>> {
        // A group's step is no event, and has no sender.
        tracer.sampler().filter(|_| task.member.is_none())?;
        let [route, key, id] = [&task.route, &task.key, &task.id].map(Text::clone);
        let identity = RoutedEvent { route, key, id, tenant: task.tenant.clone(), seq: task.seq };
        Self::new(tracer, identity, task.inputs.first()?, Some(task.cause.root)).map(Box::new)
    }

    /// Records an event that has ended with no attempt. Executors record the others.
    pub fn record_unattempted(tracer: &'a Tracer, outcome: &Outcome, input: &[u8]) {
        if outcome.attempts.is_some() || tracer.sampler().is_none() {
            return;
        }
        let [route, key, id] = [&outcome.route, &outcome.key, &outcome.id].map(Text::clone);
        let identity =
            RoutedEvent { route, key, id, tenant: outcome.tenant.clone(), seq: outcome.seq };
        let Some(trace) = Self::new(tracer, identity, input, None) else { return };
        tracer.record(|| {
            let (mut span, reason) = (trace.accepted(), outcome.reason.map(|it| it.as_str()));
            span.attributes.push(("keylane.outcome", Value::Text(outcome.outcome.as_str())));
            span.attributes.extend(reason.map(|it| ("keylane.reason", Value::Text(it))));
            let error = reason.filter(|_| outcome.outcome == OutcomeKind::Dead);
            Span { end: outcome.finished, error, ..span }
        });
    }

    fn new(
        tracer: &'a Tracer,
        identity: RoutedEvent,
        input: &[u8],
        root: Option<u64>,
    ) -> Option<Self> {
        let event = codec::decode::<Input>(input).ok()?.event;
        let parent = w3c::parent(&event).and_then(parse);
        let trace = parent.map(|(trace, ..)| trace).unwrap_or_else(|| {
            // With no sender's trace, all events of one lineage share a new one.
            let sent = || Some(event.header(header::CAUSE)?.parse::<Cause>().ok()?.root);
            let root = root.or_else(sent).unwrap_or(event.received.0 ^ identity.seq.0);
            Digest::of(&[tracer.pipeline.as_bytes(), &root.to_le_bytes()]).0.max(1)
        });
        let is_kept = tracer.sampler()?.keeps(trace, parent.map(|(.., is_sampled)| is_sampled));
        let state = parent.and_then(|_| w3c::list(&event, "tracestate")).unwrap_or_default();
        let (sender, began) = (parent.map(|(_, span, _)| span), wall_clock());
        is_kept.then_some(Self { tracer, identity, event, trace, sender, state, began })
    }

    /// Changes the headers that an action is given, so that its spans are children of the attempt's.
    pub fn make_parent_of_action(&self, task: &Task, event: &mut Event) {
        // These two belong to the sender's trace, and count only with a valid parent.
        let is_orphan =
            |name: &str| self.sender.is_none() && ["tracestate", "baggage"].contains(&name);
        event.headers.retain(|(name, _)| name != header::TRACEPARENT && !is_orphan(name));
        let span = self.span_id("attempt", task.fence.0);
        let parent = format!("00-{:032x}-{span:016x}-01", self.trace);
        event.headers.push((header::TRACEPARENT.into(), parent));
    }

    /// Records the attempt as ending now, and with the first attempt what came before it.
    pub fn record_attempt(&self, task: &Task, slot: u32, result: &TaskResult) {
        let verdict = match result.verdict {
            Verdict::NotStarted => return,
            Verdict::Done => "done",
            Verdict::Failed { .. } | Verdict::FailedForGood | Verdict::Invalid => "failed",
            Verdict::Cancelled | Verdict::Interrupted => "stopped",
        };
        let is_first = task.attempt == 1;
        // A lost executor may never have sent `accepted`, the parent of all later spans.
        if is_first || task.previous == Some(Previous::Lost) {
            self.tracer.record(|| self.accepted());
        }
        if is_first {
            let seq = self.identity.seq.0;
            self.tracer.record(|| self.span("waited", seq, self.event.received, self.began));
        }
        self.tracer.record(|| {
            let mut span = self.span("attempt", task.fence.0, self.began, wall_clock());
            span.attributes.extend([
                ("keylane.attempt", Value::Number(task.attempt.into())),
                ("keylane.fence", Value::Number(task.fence.0)),
                ("keylane.slot", Value::Number(slot.into())),
                ("keylane.result", Value::Text(verdict)),
            ]);
            let error = (result.verdict != Verdict::Done).then_some(result.error.as_str());
            Span { kind: Kind::Consumer, error, ..span }
        });
    }

    fn accepted(&self) -> Span<'_> {
        let Event { id, source, received, .. } = &self.event;
        let mut span = self.span("accepted", self.identity.seq.0, *received, *received);
        span.parent = self.sender;
        span.attributes.push(("keylane.source", Value::Text(source)));
        if let Some(origin) = self.event.header(follow_up::ORIGIN) {
            // A follow-up's id ends in the seq of the event that it follows.
            let followed = id.rsplit_once(':').and_then(|(_, seq)| seq.parse().ok());
            span.parent = followed.map(|seq| self.span_id("accepted", seq));
            span.name = format!("follow-up {}", self.identity.route);
            span.attributes.push(("keylane.origin", Value::Text(origin)));
        }
        span
    }

    /// A child of `accepted`. `number` tells it from other spans of its step.
    fn span(&self, step: &str, number: u64, start: Time, end: Time) -> Span<'_> {
        let RoutedEvent { route, key, id, tenant, seq } = &self.identity;
        let mut attributes = vec![
            ("keylane.route", Value::Text(route)),
            ("keylane.key", Value::Text(key)),
            ("keylane.id", Value::Text(id)),
            ("keylane.seq", Value::Number(seq.0)),
        ];
        attributes.extend(tenant.as_ref().map(|tenant| ("keylane.tenant", Value::Text(tenant))));
        Span {
            trace: self.trace,
            id: self.span_id(step, number),
            parent: Some(self.span_id("accepted", seq.0)),
            state: &self.state,
            name: format!("{step} {route}"),
            kind: Kind::Internal,
            start,
            end,
            attributes,
            error: None,
        }
    }

    fn span_id(&self, step: &str, number: u64) -> u64 {
        let (pipeline, trace) = (self.tracer.pipeline.as_bytes(), self.trace.to_le_bytes());
        (Digest::of(&[pipeline, &trace, step.as_bytes(), &number.to_le_bytes()]).0 as u64).max(1)
    }
}

/// The trace, the span, and whether it is sampled.
fn parse(traceparent: &str) -> Option<(u128, u64, bool)> {
    let mut fields = traceparent.split('-').skip(1).map(|it| u128::from_str_radix(it, 16).ok());
    Some((fields.next()??, fields.next()?? as u64, fields.next()?? & 1 == 1))
}
