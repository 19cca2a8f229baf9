//! Answers the senders that wait for an outcome, or for a list of them (`Keylane-Reply-To`).

use std::sync::Arc;

use keylane_core::{Finished, ListEntry, ReplyList, Wait};
use keylane_model::{Outcome, live::Awaited};
use serde_json::json;
use tokio::sync::Semaphore;

use super::publish::best_effort;
use crate::{context::Context, storage::history};

const SEARCHES_AT_ONCE: usize = 256;
/// Beyond this, a list that needs a search is answered with an error.
const LISTS_WAITING: usize = 10_000;
/// How much of a list is read before it counts as too large even without its outputs.
const LIST_BYTES: usize = 8 << 20;

#[derive(Clone)]
pub struct Answerer {
    context: Arc<Context>,
    searches: Arc<Semaphore>,
    lists: Arc<Semaphore>,
}

impl Answerer {
    pub fn new(context: Arc<Context>) -> Self {
        let [searches, lists] = [SEARCHES_AT_ONCE, LISTS_WAITING].map(Semaphore::new).map(Arc::new);
        Self { context, searches, lists }
    }

    /// Call it once the outcome is in HISTORY. `outcome` has its result. Searches are left to other
    /// tasks, so that they delay no outcome.
    pub async fn answer(&self, finished: &Finished, outcome: Outcome) {
        for list in &finished.lists {
            if let [ListEntry { original_after: None, .. }] = list.entries[..] {
                self.send_list(list, Ok(vec![outcome.clone()])).await;
            } else if let Ok(waiting) = self.lists.clone().try_acquire_owned() {
                let (same, list) = (self.clone(), list.clone());
                tokio::spawn(async move {
                    let _permits = (waiting, same.searches.acquire().await);
                    same.send_list(&list, same.gather(&list).await).await;
                });
            } else {
                self.send_list(list, Err("too many lists are being gathered".into())).await;
            }
        }
        // With too many searches under way the sender is told that it sent a duplicate, as it is
        // when history no longer has the original.
        let after = finished.original_after.filter(|_| !finished.waits.is_empty());
        match after.and_then(|after| Some((after, self.searches.clone().try_acquire_owned().ok()?)))
        {
            Some((after, permit)) => {
                let (same, waits) = (self.clone(), finished.waits.clone());
                tokio::spawn(async move {
                    same.send_awaited(&waits, same.original_of(outcome, after).await).await;
                    drop(permit);
                });
            }
            None => self.send_awaited(&finished.waits, outcome).await,
        }
    }

    async fn original_of(&self, duplicate: Outcome, after: u64) -> Outcome {
        let Outcome { route, id, key, .. } = &duplicate;
        let found = history::find(&self.context, after, route, id, Some(key)).await;
        // A sender must not see another key's outcome or output.
        let original = found.ok().flatten().filter(|original| original.key == duplicate.key);
        Outcome { body: None, ..original.unwrap_or(duplicate) }
    }

    async fn send_awaited(&self, waits: &[Wait], outcome: Outcome) {
        for &Wait { token, index, total } in waits {
            let awaited = Awaited { index, total, outcome: outcome.clone() };
            let json = serde_json::to_vec(&awaited).expect("plain data");
            let subject = self.context.broker.subjects().reply(token);
            best_effort(&self.context, subject, json.into()).await;
        }
    }

    async fn gather(&self, list: &ReplyList) -> Result<Vec<Outcome>, String> {
        let (mut cursor, mut found, mut bytes) = (history::Cursor::default(), Vec::new(), 0);
        for &ListEntry { index, seq, after, original_after } in &list.entries {
            let outcome =
                cursor.find(&self.context, after, seq).await.map_err(|it| it.to_string())?;
            let outcome = outcome.ok_or("HISTORY no longer has one of the outcomes")?;
            let outcome = match original_after {
                Some(after) => self.original_of(outcome, after).await,
                None => Outcome { body: None, ..outcome },
            };
            bytes += serde_json::to_vec(&outcome).expect("plain data").len();
            if bytes > LIST_BYTES {
                return Err(too_large(list));
            }
            found.push((index, outcome));
        }
        found.sort_by_key(|(index, _)| *index);
        Ok(found.into_iter().map(|(_, outcome)| outcome).collect())
    }

    async fn send_list(&self, list: &ReplyList, outcomes: Result<Vec<Outcome>, String>) {
        let most = self.context.broker.client().max_payload();
        let json = outcomes.and_then(|all| fitted(all, most).ok_or_else(|| too_large(list)));
        let json = json.unwrap_or_else(|why| {
            let error = format!("the events have ended, but {why}; see `keylane show ID`");
            json!({ "error": error }).to_string().into()
        });
        best_effort(&self.context, list.subject.to_string(), json.into()).await;
    }
}

fn too_large(list: &ReplyList) -> String {
    format!("their {} outcomes do not fit in one message", list.entries.len())
}

/// The list as JSON of at most `most` bytes. To make it fit, outputs are dropped first, and then
/// results.
fn fitted(mut outcomes: Vec<Outcome>, most: usize) -> Option<Vec<u8>> {
    let sheds: [fn(&mut Outcome); 3] = [
        |_| (),
        |outcome| (outcome.output, outcome.earlier) = Default::default(),
        |outcome| {
            if outcome.result.take().or(outcome.result_base64.take()).is_some() {
                let why = "the results do not fit in one message; see `keylane show ID`";
                outcome.result_error = Some(why.into());
            }
        },
    ];
    sheds.into_iter().find_map(|shed| {
        outcomes.iter_mut().for_each(shed);
        serde_json::to_vec(&outcomes).ok().filter(|json| json.len() <= most)
    })
}
