//! Stores outcomes in HISTORY, then sends them to the live feed and to senders that wait for them.

use std::{collections::BTreeMap, sync::Arc};

use async_nats::Subject;
use bytes::Bytes;
use keylane_core::{Finished, Wait};
use keylane_model::{Input, Outcome, OutcomeKind, Reason, Text, limits::PACK_BYTES, view::Awaited};
use tokio::sync::{Semaphore, mpsc, watch};

use super::publish::best_effort;
use crate::{context::Context, metrics::OutcomeMetrics, storage::history};

const OUTCOMES_PER_FLUSH: usize = 1024;
/// How much of the event's body an outcome keeps.
const BODY_BYTES: usize = 1 << 10;
const DEAD_LOGGED_A_MINUTE: u32 = 20;
const SEARCHES_AT_ONCE: usize = 256;

/// An outcome, and its event's input if that is in memory.
pub type Outgoing = (Arc<Finished>, Option<Bytes>);

/// `published` gets how many outcomes there have ever been, and where the last is in HISTORY.
/// The queue is bounded by the leader, which admits nothing while too many are unpublished.
pub async fn publish(
    context: Arc<Context>,
    mut queue: mpsc::UnboundedReceiver<Outgoing>,
    published: watch::Sender<(u64, u64)>,
) {
    let (subjects, searches) =
        (context.broker.subjects(), Arc::new(Semaphore::new(SEARCHES_AT_ONCE)));
    let (history, mut metrics) = (subjects.history(), OutcomeMetrics::default());
    let (mut outgoing, mut log) = (Vec::new(), OutcomeLog::default());
    let mut feeds = BTreeMap::<(Text, OutcomeKind), Subject>::new();
    while queue.recv_many(&mut outgoing, OUTCOMES_PER_FLUSH).await > 0 {
        let mut rest = &outgoing[..];
        while !rest.is_empty() {
            let (lines, ends) = pack(rest);
            let history_seq =
                context.store("cannot write to HISTORY", &history, lines.clone()).await;
            let mut start = 0;
            for ((finished, _), &end) in rest.iter().zip(&ends) {
                let outcome = &finished.outcome;
                let subject =
                    feeds.entry((outcome.route.clone(), outcome.outcome)).or_insert_with(|| {
                        subjects.out(&outcome.route, outcome.outcome.as_str()).into()
                    });
                best_effort(&context, subject.clone(), lines.slice(start..end - 1)).await;
                start = end;
                log.outcome(outcome);
                metrics.count(outcome);
                if !finished.waits.is_empty() {
                    answer(&context, finished, &searches).await;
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

/// Encodes as many outcomes as fit in one message, as JSON lines. Also returns where each line
/// ends.
fn pack(outgoing: &[Outgoing]) -> (Bytes, Vec<usize>) {
    let (mut lines, mut ends) =
        (Vec::with_capacity(PACK_BYTES.min(640 * outgoing.len())), Vec::new());
    for (finished, input) in outgoing {
        let start = lines.len();
        serde_json::to_writer(&mut lines, &*finished.outcome).expect("plain data");
        if let Some(body) = input.as_deref().and_then(Input::inline_payload)
            && !body.is_empty()
        {
            // The outcome is shared, so setting its `body` would need a copy. Add the field to its
            // JSON instead.
            lines.pop();
            lines.extend_from_slice(br#","body":"#);
            let start = &body[..body.len().min(BODY_BYTES)];
            let text =
                str::from_utf8(start).map_or_else(|_| String::from_utf8_lossy(start), Into::into);
            serde_json::to_writer(&mut lines, &text).expect("plain data");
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
        if outcome.outcome != OutcomeKind::Dead {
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

async fn answer(context: &Arc<Context>, finished: &Arc<Finished>, searches: &Arc<Semaphore>) {
    let Some(after) = finished.original_after else {
        return send_awaited(context, &finished.waits, &finished.outcome).await;
    };
    // With too many searches under way the sender is told that it sent a duplicate, as it is when
    // history no longer has the original.
    let Ok(permit) = searches.clone().try_acquire_owned() else {
        return send_awaited(context, &finished.waits, &finished.outcome).await;
    };
    let (context, finished) = (context.clone(), finished.clone());
    tokio::spawn(async move {
        let duplicate = &finished.outcome;
        let original =
            history::find(&context, after, &duplicate.route, &duplicate.id).await.ok().flatten();
        // Another key's outcome and output are none of this sender's business.
        let original = original.filter(|original| original.key == duplicate.key);
        send_awaited(&context, &finished.waits, original.as_ref().unwrap_or(duplicate)).await;
        drop(permit);
    });
}

async fn send_awaited(context: &Context, waits: &[Wait], outcome: &Outcome) {
    for &Wait { token, index, total } in waits {
        let awaited = Awaited { index, total, outcome: Outcome { body: None, ..outcome.clone() } };
        let json = serde_json::to_vec(&awaited).expect("plain data");
        best_effort(context, context.broker.subjects().reply(token), json.into()).await;
    }
}
