//! Renders the events that `on_done` and `on_dead` make of outcomes, outside the core.

use std::sync::Arc;

use keylane_config::routing::Routing;
use keylane_core::{Arrival, Core, FollowUp, State};
use keylane_model::Safeguard;
use tokio::{sync::watch, task::JoinError};

use super::render::Renderer;
use crate::job::Job;

/// A batch ends once its events take this much, because they all go into one commit.
const BYTES_AT_ONCE: u64 = 256 << 10;

/// Each follow-up's number and arrival, in their order.
pub struct Rendered(Vec<(u64, Arrival)>);

impl Rendered {
    pub fn admit(self, core: &mut Core) {
        self.0.into_iter().for_each(|(number, arrival)| core.admit_follow_up(number, arrival));
    }
}

pub struct FollowUpRenderer {
    routing: watch::Receiver<Arc<Routing>>,
    job: Job<Rendered>,
}

impl FollowUpRenderer {
    pub fn new(routing: watch::Receiver<Arc<Routing>>) -> Self {
        Self { routing, job: Job::default() }
    }

    /// Starts on the next batch of follow-ups, unless one is under way.
    pub fn start_if_due(&mut self, state: &State, journal_cap: u64) {
        if self.job.is_running() || state.follow_ups().is_empty() {
            return;
        }
        // A batch that a small JOURNAL has no room for could never be committed.
        let room = if Safeguard::JournalRoom.holds() { journal_cap / 32 } else { u64::MAX };
        let mut bytes = 0;
        let due = state.follow_ups().iter().take_while(|(_, follow_up)| {
            let fits = bytes < BYTES_AT_ONCE.min(room);
            bytes += follow_up.bytes();
            fits
        });
        let due = due.cloned().collect();
        self.job.start(render(Renderer::new(self.routing.clone()), due));
    }

    pub async fn finished(&mut self) -> Result<Rendered, JoinError> {
        self.job.finished().await
    }
}

async fn render(mut renderer: Renderer, due: Vec<(u64, FollowUp)>) -> Rendered {
    due.iter().for_each(|(_, follow_up)| renderer.push(follow_up.event().0));
    let mut arrivals = Vec::with_capacity(due.len());
    for (number, _) in due {
        let Some(rendered) = renderer.next_of_batch().await else { break };
        arrivals.push((number, Arrival::inline(rendered.event, rendered.plan)));
    }
    Rendered(arrivals)
}
