//! Stores outcomes in HISTORY, then sends them to the live feed and to senders that wait for them.

use std::{borrow::Cow, collections::BTreeMap, sync::Arc, time::Duration};

use async_nats::Subject;
use bytes::Bytes;
use keylane_core::Finished;
use keylane_model::{
    ActionResult, Input, Outcome, OutcomeKind, Reason, Step, Text, limits::PACK_BYTES,
};
use tokio::{
    sync::{mpsc, watch},
    time::{Instant, timeout_at},
};

use super::{answers::Answerer, publish::best_effort};
use crate::{context::Context, metrics::OutcomeMetrics};

const OUTCOMES_PER_FLUSH: usize = 1024;
/// No task waits for HISTORY, so fewer outcomes than this are written at most once in [`FLUSH_GAP`].
const SMALL_FLUSH: usize = 64;
const FLUSH_GAP: Duration = Duration::from_millis(10);
const DEAD_LOGGED_A_MINUTE: u32 = 20;

pub struct Outgoing {
    pub finished: Arc<Finished>,
    /// Its event's input, if that is in memory.
    pub input: Option<Bytes>,
    pub result: Option<Arc<ActionResult>>,
}

impl Outgoing {
    fn is_awaited(&self) -> bool {
        !self.finished.waits.is_empty() || !self.finished.lists.is_empty()
    }

    fn with_result(&self) -> Cow<'_, Outcome> {
        match &self.result {
            Some(result) => Cow::Owned(self.finished.outcome.0.clone().with_result(result)),
            None => Cow::Borrowed(&self.finished.outcome),
        }
    }
}

/// `published` gets how many outcomes there have ever been, and where the last is in HISTORY.
/// The queue is bounded by the leader, which admits nothing while too many are unpublished.
pub async fn publish(
    context: Arc<Context>,
    mut queue: mpsc::UnboundedReceiver<Outgoing>,
    published: watch::Sender<(u64, u64)>,
) {
    let (subjects, answerer) = (context.broker.subjects(), Answerer::new(context.clone()));
    let (history, mut metrics) = (subjects.history(), OutcomeMetrics::default());
    let (mut outgoing, mut log) = (Vec::new(), OutcomeLog::default());
    let mut feeds = BTreeMap::<(Text, OutcomeKind), Subject>::new();
    let mut next_flush = Instant::now();
    while queue.recv_many(&mut outgoing, OUTCOMES_PER_FLUSH).await > 0 {
        gather(&mut queue, &mut outgoing, next_flush).await;
        next_flush = Instant::now() + FLUSH_GAP;
        let mut rest = &outgoing[..];
        while !rest.is_empty() {
            let (lines, ends) = pack(rest);
            let history_seq =
                context.store("cannot write to HISTORY", &history, lines.clone()).await;
            let mut start = 0;
            for (one, &end) in rest.iter().zip(&ends) {
                let (finished, outcome) = (&one.finished, &one.finished.outcome);
                let subject =
                    feeds.entry((outcome.route.clone(), outcome.outcome)).or_insert_with(|| {
                        subjects.out(&outcome.route, outcome.outcome.as_str()).into()
                    });
                best_effort(&context, subject.clone(), lines.slice(start..end - 1)).await;
                start = end;
                log.outcome(outcome);
                metrics.count(outcome);
                if one.is_awaited() {
                    answerer.answer(finished, one.with_result().into_owned()).await;
                }
            }
            published.send_modify(|(count, seq)| {
                (*count, *seq) = (*count + ends.len() as u64, history_seq)
            });
            rest = &rest[ends.len()..];
        }
        outgoing.clear();
    }
}

/// Adds to a small flush until `by`, unless a sender waits for one of its outcomes.
async fn gather(
    queue: &mut mpsc::UnboundedReceiver<Outgoing>,
    outgoing: &mut Vec<Outgoing>,
    by: Instant,
) {
    while outgoing.len() < SMALL_FLUSH
        && Instant::now() < by
        && !outgoing.iter().any(Outgoing::is_awaited)
        && let Ok(1..) = timeout_at(by, queue.recv_many(outgoing, OUTCOMES_PER_FLUSH)).await
    {}
}

/// Encodes as many outcomes as fit in one message, as JSON lines. Also returns where each line
/// ends.
fn pack(outgoing: &[Outgoing]) -> (Bytes, Vec<usize>) {
    let (mut lines, mut ends) =
        (Vec::with_capacity(PACK_BYTES.min(640 * outgoing.len())), Vec::new());
    for one in outgoing {
        let start = lines.len();
        serde_json::to_writer(&mut lines, &*one.with_result()).expect("plain data");
        if let Some(body) = one.input.as_deref().and_then(Input::inline_payload)
            && !body.is_empty()
        {
            // The outcome is shared, so setting its `body` would need a copy. Add the field to its
            // JSON instead.
            lines.pop();
            lines.extend_from_slice(br#","body":"#);
            serde_json::to_writer(&mut lines, &Outcome::start_of_body(body)).expect("plain data");
            lines.push(b'}');
        }
        lines.push(b'\n');
        if lines.len() > PACK_BYTES && start > 0 {
            lines.truncate(start);
            break;
        }
        ends.push(lines.len());
    }
    (lines.into(), ends)
}

/// Logs outcomes. Only the first few dead letters of each minute are warnings.
#[derive(Default)]
struct OutcomeLog {
    minute: u64,
    dead: u32,
}

impl OutcomeLog {
    fn outcome(&mut self, outcome: &Outcome) {
        let Outcome { id, key, route, detail, .. } = outcome;
        let (id, key, route, reason) =
            (&**id, &**key, &**route, outcome.reason.map(Reason::as_str));
        // A failed health check is dead, but leaves no dead letter.
        if outcome.outcome != OutcomeKind::Dead || route.ends_with(Step::CHECK_SUFFIX) {
            return tracing::debug!(id, key, route, reason, detail, "{}", outcome.outcome.as_str());
        }
        let minute = outcome.finished.0 / 60_000_000;
        *self = Self { minute, dead: if minute == self.minute { self.dead + 1 } else { 0 } };
        match self.dead {
            ..DEAD_LOGGED_A_MINUTE => tracing::warn!(id, key, route, reason, detail, "dead letter"),
            DEAD_LOGGED_A_MINUTE => {
                tracing::warn!("more dead letters this minute; see `keylane dead list`")
            }
            _ => tracing::debug!(id, key, route, reason, detail, "dead letter"),
        }
    }
}
