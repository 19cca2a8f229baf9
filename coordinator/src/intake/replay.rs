//! Renders dead letters again, outside the core, when an operator replays them.
//!
//! A replayed event takes over its letter's input, so a replay needs no room. Only a letter that
//! its route now splits has something new to store. If that does not fit, the replay waits.

use std::{sync::Arc, time::Duration};

use keylane_config::routing::Routing;
use keylane_core::{Arrival, Core, InputLocation, InputRef, State};
use keylane_model::NO_ROUTE;
use tokio::{sync::watch, task::JoinError};

use super::{prepare, prepare::Letter, render::Renderer};
use crate::{job::Job, storage::input_loader::InputLoader};

const REPLAYS_AT_ONCE: usize = 256;
/// A batch ends early once its letters have become this many events, or have stored this much.
const CANDIDATES_AT_ONCE: usize = 4096;
const BYTES_AT_ONCE: u64 = 4 << 20;
/// The pause after a batch whose first letter found no room.
const ROOM_RETRY_AFTER: Duration = Duration::from_millis(500);

/// Each dead letter with its new arrival, or with `None` if its input was not at its location.
pub struct Replayed(Vec<(InputRef, Option<Arrival>)>);

impl Replayed {
    pub fn arrivals(&self) -> impl Iterator<Item = &Arrival> {
        self.0.iter().filter_map(|(_, arrival)| arrival.as_ref())
    }

    pub fn admit(self, core: &mut Core) {
        for (letter, arrival) in self.0 {
            let Some(mut arrival) = arrival else {
                core.find_input(&letter);
                continue;
            };
            let current = core.state().input_owner(letter.seq).map(|record| record.location);
            for (_, stored) in &mut arrival.candidates {
                if stored.location == letter.location {
                    // The input may have been moved while the letter was rendered.
                    stored.location = current.unwrap_or(InputLocation::Gone);
                } else if let InputLocation::Aside { object, .. } = stored.location {
                    // Nothing will refer to the new pack if the letter was dropped meanwhile.
                    core.release(InputLocation::aside(object));
                }
            }
            core.readmit(letter.seq, arrival);
        }
    }
}

pub struct ReplayRenderer {
    loader: Arc<InputLoader>,
    routing: watch::Receiver<Arc<Routing>>,
    job: Job<Replayed>,
}

impl ReplayRenderer {
    pub fn new(loader: Arc<InputLoader>, routing: watch::Receiver<Arc<Routing>>) -> Self {
        Self { loader, routing, job: Job::default() }
    }

    /// Starts on the next batch of dead letters that wait to be replayed, unless one is under way.
    pub fn start_if_due(&mut self, state: &State, commit_bytes: u64) {
        if !state.dead_letters().has_replaying()
            || !self.job.may_start(self.loader.context.now().elapsed)
        {
            return;
        }
        // A batch goes into one commit, together with the inputs that its records hold.
        let mut bytes = 0;
        let letters = state.letters_to_render().take(REPLAYS_AT_ONCE).take_while(|(letter, _)| {
            let fits = bytes <= commit_bytes;
            bytes += state.input_owner(letter.seq).map_or(0, |record| record.weight());
            fits
        });
        let letters = letters.map(|(input_ref, route)| (input_ref, route.to_owned())).collect();
        // Elements are new events, so they wait while the cap on waiting events is reached.
        let may_split = !state.is_full();
        self.job.start(render(self.loader.clone(), self.routing.clone(), letters, may_split));
    }

    pub async fn finished(&mut self) -> Result<Replayed, JoinError> {
        let replayed = self.job.finished().await?;
        if replayed.0.is_empty() {
            self.job.delay_until(self.loader.context.now().elapsed + ROOM_RETRY_AFTER);
        }
        Ok(replayed)
    }
}

async fn render(
    loader: Arc<InputLoader>,
    routing: watch::Receiver<Arc<Routing>>,
    letters: Vec<(InputRef, String)>,
    may_split: bool,
) -> Replayed {
    let mut renderer = Renderer::new(routing).fetching_bodies(loader.context.clone());
    let mut loaded = Vec::new();
    for (input_ref, route) in letters {
        let (location, has_route) = (input_ref.location, route != NO_ROUTE);
        let input = loader.one(input_ref.clone()).await;
        let letter = input.as_ref().map(|it| Letter { location, item: it.item.clone(), has_route });
        loaded.push((input_ref, letter));
        if let Some(input) = input {
            renderer.push_replay(route, input);
        }
        if renderer.is_full() {
            break;
        }
    }
    let (mut replayed, mut candidates, mut bytes) = (Vec::new(), 0, 0);
    for (input_ref, letter) in loaded {
        let Some(letter) = letter else {
            replayed.push((input_ref, None));
            continue;
        };
        let Some(rendered) = renderer.next_of_batch().await else { break };
        let Some((arrival, stored)) = prepare::replay(&loader, rendered, letter, may_split).await
        else {
            break;
        };
        (candidates, bytes) = (candidates + arrival.candidates.len(), bytes + stored);
        replayed.push((input_ref, Some(arrival)));
        if candidates >= CANDIDATES_AT_ONCE || bytes >= BYTES_AT_ONCE {
            break;
        }
    }
    Replayed(replayed)
}
