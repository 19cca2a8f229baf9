//! What became of the events: outcomes, streams and the history.

use std::{collections::HashSet, time::Instant};

use async_nats::jetstream::stream;

use super::Pipeline;
use crate::{History, Loss, Outcome, eventually, history::is_duplicate};

impl Pipeline {
    /// Every outcome in HISTORY now, oldest first.
    pub async fn outcomes(&self) -> Vec<Outcome> {
        self.wait_for_outcomes(0, |_| true).await
    }

    /// Waits for this id's first outcome that is not a duplicate's.
    pub async fn outcome(&self, id: &str) -> Outcome {
        self.watch_outcomes(&format!("the outcome of {id}"), |list| {
            let found = list.iter().find(|outcome| &*outcome.id == id && !is_duplicate(outcome));
            found.cloned().ok_or_else(|| format!("{} other outcomes", list.len()))
        })
        .await
    }

    /// Waits until at least `count` outcomes match, and returns all that do.
    pub async fn wait_for_outcomes(
        &self,
        count: usize,
        matches: impl Fn(&Outcome) -> bool,
    ) -> Vec<Outcome> {
        self.watch_outcomes(&format!("{count} matching outcomes"), |list| {
            let found = || list.iter().filter(|outcome| matches(outcome));
            match found().count() {
                seen if seen >= count => Ok(found().cloned().collect()),
                seen => Err(format!("{seen} of {}, the last being {:?}", list.len(), list.last())),
            }
        })
        .await
    }

    async fn watch_outcomes<T>(
        &self,
        what: &str,
        look: impl Fn(&[Outcome]) -> Result<T, String>,
    ) -> T {
        eventually(what, || async {
            let mut outcomes = self.outcomes.lock().await;
            outcomes.catch_up(self.jetstream().await).await.map_err(|error| error.to_string())?;
            look(outcomes.list())
        })
        .await
    }

    /// One of the pipeline's streams, such as `INBOX`, as it is now; waits for it to exist.
    pub async fn stream(&self, label: &str) -> stream::Stream {
        let (jetstream, name) = (self.jetstream().await, format!("{}_{label}", self.name));
        eventually(&name, || jetstream.get_stream(&name)).await
    }

    /// How many messages and bytes that stream holds, and their sequences.
    pub async fn stream_state(&self, label: &str) -> stream::State {
        self.stream(label).await.cached_info().state.clone()
    }

    /// Waits until the stream holds nothing, but for the last message, which INBOX keeps.
    pub async fn emptied(&self, label: &str) {
        eventually(&format!("{label} to be empty"), || async {
            let state = self.stream_state(label).await;
            if state.messages <= u64::from(label == "INBOX") { Ok(()) } else { Err(state) }
        })
        .await;
    }

    /// Tells the checker of a fault, before the test causes it.
    pub fn note_loss(&self, loss: Loss) {
        self.state().history.losses.push(loss);
    }

    /// Tells the checker that nothing which starts from now on is excused by those faults.
    pub fn note_recovery(&self) {
        for loss in &mut self.state().history.losses {
            loss.until.get_or_insert_with(Instant::now);
        }
    }

    /// Waits until every event that was sent has an outcome, and returns the history unchecked.
    pub async fn history(&self) -> History {
        let noted = self.state().history.clone();
        let outcomes = self.watch_outcomes("an outcome for every event", |list| {
            let ended: HashSet<&str> =
                list.iter().filter(|outcome| !is_duplicate(outcome)).map(|o| &*o.id).collect();
            let mut missing = noted.sent.iter().filter(|sent| !ended.contains(&*sent.id));
            match missing.next() {
                Some(first) => Err(format!("none for {} and {} more", first.id, missing.count())),
                None => Ok(list.to_vec()),
            }
        });
        let outcomes = outcomes.await;
        History { outcomes, runs: self.receiver.runs(), ..noted }
    }

    /// Waits for the [`history`](Self::history), in which every event must be done as promised.
    pub async fn check_all_done(&self) -> History {
        let history = self.history().await;
        history.check_all_done();
        history
    }
}
