//! Outcomes: into HISTORY, then to the live feed and to senders that wait.

use std::{collections::BTreeMap, sync::Arc};

use async_nats::{Subject, subject::ToSubject};
use bytes::Bytes;
use keylane_model::{
    Input, Outcome, OutcomeKind, Reason, Text, limits::PACK_BYTES, subjects::Asset, view::Awaited,
};
use keylane_service::broker::{BrokerError, Lookup};
use tokio::sync::{Semaphore, mpsc, watch};

use super::{Shell, metrics::OutcomeMetrics};
use crate::core::{Finished, Wait};

const OUTCOMES_PER_FLUSH: usize = 1024;
/// The start of the body that an outcome keeps.
const BODY_BYTES: usize = 1 << 10;
/// An outcome is written behind at most the unpublished ones, so it is never further than this.
const MESSAGES_SEARCHED: u64 = 2000;
const DEAD_LOGGED_A_MINUTE: u32 = 20;
const SEARCHES_AT_ONCE: usize = 256;

/// An outcome, and its event's input if that is at hand.
pub type Outgoing = (Arc<Finished>, Option<Bytes>);

/// `published` gets how many outcomes there have ever been, and where the last is in HISTORY.
/// The queue is bounded by the leader, which admits nothing while too many are unpublished.
pub async fn publish(
    shell: Arc<Shell>,
    mut queue: mpsc::UnboundedReceiver<Outgoing>,
    published: watch::Sender<(u64, u64)>,
) {
    let (subjects, searches) =
        (shell.broker.subjects(), Arc::new(Semaphore::new(SEARCHES_AT_ONCE)));
    let (history, mut metrics) = (subjects.history(), OutcomeMetrics::default());
    let (mut outgoing, mut log) = (Vec::new(), Log::default());
    let mut feeds = BTreeMap::<(Text, OutcomeKind), Subject>::new();
    while queue.recv_many(&mut outgoing, OUTCOMES_PER_FLUSH).await > 0 {
        let mut rest = &outgoing[..];
        while !rest.is_empty() {
            let (lines, ends) = pack(rest);
            let history_seq = shell.store("cannot write to HISTORY", &history, lines.clone()).await;
            let mut start = 0;
            for ((finished, _), &end) in rest.iter().zip(&ends) {
                let outcome = &finished.outcome;
                let subject =
                    feeds.entry((outcome.route.clone(), outcome.outcome)).or_insert_with(|| {
                        subjects.out(&outcome.route, outcome.outcome.as_str()).into()
                    });
                send(&shell, subject.clone(), lines.slice(start..end - 1)).await;
                start = end;
                log.outcome(outcome);
                metrics.count(outcome);
                if !finished.waits.is_empty() {
                    answer(&shell, finished, &searches).await;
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

/// As many as fit one message, as JSON lines, and where each line ends.
fn pack(outgoing: &[Outgoing]) -> (Bytes, Vec<usize>) {
    let (mut lines, mut ends) =
        (Vec::with_capacity(PACK_BYTES.min(640 * outgoing.len())), Vec::new());
    for (finished, input) in outgoing {
        let start = lines.len();
        serde_json::to_writer(&mut lines, &finished.outcome).expect("plain data");
        if let Some(body) = input.as_deref().and_then(Input::inline_payload)
            && !body.is_empty()
        {
            // Saves a copy of the outcome, which is shared.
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

/// Plain NATS, with no promise: HISTORY is the record.
pub async fn send(shell: &Shell, subject: impl ToSubject, payload: Bytes) {
    if let Err(error) = shell.broker.client().publish(subject, payload).await {
        tracing::debug!(%error, "cannot publish");
    }
}

/// Warns of dead letters, but not of each one in a flood.
#[derive(Default)]
struct Log {
    minute: u64,
    dead: u32,
}

impl Log {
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

async fn answer(shell: &Arc<Shell>, finished: &Arc<Finished>, searches: &Arc<Semaphore>) {
    let Some(after) = finished.original_after else {
        return send_awaited(shell, &finished.waits, &finished.outcome).await;
    };
    // With too many searches under way the sender is told that it sent a duplicate, as it is when
    // history no longer has the original.
    let Ok(permit) = searches.clone().try_acquire_owned() else {
        return send_awaited(shell, &finished.waits, &finished.outcome).await;
    };
    let (shell, finished) = (shell.clone(), finished.clone());
    tokio::spawn(async move {
        let duplicate = &finished.outcome;
        let original = find(&shell, after, &duplicate.route, &duplicate.id).await.ok().flatten();
        send_awaited(&shell, &finished.waits, original.as_ref().unwrap_or(duplicate)).await;
        drop(permit);
    });
}

async fn send_awaited(shell: &Shell, waits: &[Wait], outcome: &Outcome) {
    for &Wait { token, index, total } in waits {
        let awaited = Awaited { index, total, outcome: Outcome { body: None, ..outcome.clone() } };
        let json = serde_json::to_vec(&awaited).expect("plain data");
        send(shell, shell.broker.subjects().reply(token), json.into()).await;
    }
}

/// The outcome of an id on a route, which is stored soon after the sequence `after`.
pub async fn find(
    shell: &Shell,
    after: u64,
    route: &str,
    id: &str,
) -> Result<Option<Outcome>, BrokerError> {
    let (stream, mut next) = (shell.stream(Asset::History), after + 1);
    let start = format!(r#"{{"id":{},"#, serde_json::Value::from(id));
    while let Some(message) = shell.broker.message(&stream, Lookup::From(next, ">")).await?
        && message.seq <= after + MESSAGES_SEARCHED
    {
        let lines = message
            .payload
            .rsplit(|&byte| byte == b'\n')
            .filter(|line| line.starts_with(start.as_bytes()));
        let mut outcomes = lines.filter_map(|line| serde_json::from_slice::<Outcome>(line).ok());
        let found = outcomes.find(|it| &*it.route == route && it.reason != Some(Reason::Duplicate));
        if found.is_some() {
            return Ok(found);
        }
        next = message.seq + 1;
    }
    Ok(None)
}
