//! Renders dead letters again, outside the core, when an operator replays them.

use std::sync::Arc;

use keylane_config::routing::Routing;
use keylane_core::{Arrival, Core, InputRef, State};
use tokio::{sync::watch, task::JoinError};

use super::{prepare::Preparer, render::Renderer};
use crate::{job::Job, storage::input_loader::InputLoader};

const REPLAYS_AT_ONCE: usize = 256;

/// Each dead letter with its new arrival, or with `None` if its input was not at its location.
pub struct Replayed(Vec<(InputRef, Option<Arrival>)>);

impl Replayed {
    pub fn admit(self, core: &mut Core) {
        for (input_ref, arrival) in self.0 {
            match arrival {
                Some(arrival) => core.readmit(input_ref.seq, arrival),
                None => drop(core.find_input(&input_ref)),
            }
        }
    }
}

pub struct Replayer {
    loader: Arc<InputLoader>,
    routing: watch::Receiver<Arc<Routing>>,
    job: Job<Replayed>,
}

impl Replayer {
    pub fn new(loader: Arc<InputLoader>, routing: watch::Receiver<Arc<Routing>>) -> Self {
        Self { loader, routing, job: Job::default() }
    }

    /// Starts on the next batch of dead letters that wait to be replayed, unless one is under way.
    pub fn start_if_due(&mut self, state: &State) {
        if self.job.is_running() || !state.dead_letters().has_recalled() {
            return;
        }
        let letters = state.recalled().take(REPLAYS_AT_ONCE);
        let letters = letters.map(|(input_ref, route)| (input_ref, route.to_owned())).collect();
        self.job.start(render(self.loader.clone(), self.routing.clone(), letters));
    }

    pub async fn finished(&mut self) -> Result<Replayed, JoinError> {
        self.job.finished().await
    }
}

async fn render(
    loader: Arc<InputLoader>,
    routing: watch::Receiver<Arc<Routing>>,
    letters: Vec<(InputRef, String)>,
) -> Replayed {
    let mut renderer = Renderer::new(routing).fetching_bodies(loader.context.clone());
    let mut loaded = Vec::new();
    for (input_ref, route) in letters {
        let input = loader.one(input_ref.clone()).await;
        loaded.push((input_ref, input.is_some()));
        if let Some(input) = input {
            renderer.push_replay(route, input);
        }
        if renderer.is_full() {
            break;
        }
    }
    let mut preparer = Preparer::new(loader);
    let mut replayed = Vec::new();
    for (input_ref, was_found) in loaded {
        let mut arrival = None;
        if was_found {
            let Some(rendered) = renderer.next_of_batch().await else { break };
            arrival = Some(preparer.store(rendered, None).await);
        }
        replayed.push((input_ref, arrival));
        if preparer.is_large() {
            break;
        }
    }
    preparer.flush().await;
    Replayed(replayed)
}
