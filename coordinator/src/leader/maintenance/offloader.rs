//! Decides when to offload the inputs of waiting events, and records where they went.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use keylane_core::{Core, State};
use keylane_model::Seq;
use keylane_service::broker::BrokerError;
use tokio::task::JoinError;

use crate::{
    job::{Job, RETRY_AFTER},
    storage::{
        aside::Purpose, input_cache::InputCache, input_loader::InputLoader, offload,
        offload::Offloaded,
    },
};

/// Inputs that have waited this many seconds are offloaded.
const OLD_AFTER_SECONDS: usize = 3;
/// How soon an offload that found no room is tried again.
const ROOM_RETRY_AFTER: Duration = Duration::from_millis(500);

pub struct Offloader {
    loader: Arc<InputLoader>,
    job: Job<Result<Offloaded, BrokerError>>,
    /// The newest event's seq at each of the last few seconds, oldest first.
    last_seqs: VecDeque<Seq>,
    /// Whether ASIDE had no room for the last offload.
    lacks_room: bool,
}

impl Offloader {
    pub fn new(loader: Arc<InputLoader>) -> Self {
        let last_seqs = VecDeque::from([Seq(0); OLD_AFTER_SECONDS]);
        Self { loader, job: Job::default(), last_seqs, lacks_room: false }
    }

    pub fn is_running(&self) -> bool {
        self.job.is_running()
    }

    pub fn each_second(&mut self, state: &State) {
        self.last_seqs.pop_front();
        self.last_seqs.push_back(state.lanes().last_seq());
    }

    pub fn start_if_due(&mut self, state: &State, cache: &InputCache, now: Duration) {
        if !self.job.may_start(now) {
            return;
        }
        let sources = offload::choose(state, cache, self.last_seqs[0]);
        if !sources.is_empty() {
            let loader = self.loader.clone();
            self.job.start(async move { offload::write(&loader, sources, Purpose::Offload).await });
        }
    }

    pub async fn finished(&mut self) -> Result<Result<Offloaded, BrokerError>, JoinError> {
        self.job.finished().await
    }

    pub fn finish(
        &mut self,
        result: Result<Offloaded, BrokerError>,
        core: &mut Core,
        cache: &mut InputCache,
        now: Duration,
    ) {
        match result {
            Ok(offloaded) => {
                self.lacks_room = false;
                offloaded.record(core, cache);
                self.start_if_due(core.state(), cache, now);
            }
            Err(error) if error.is_full() => {
                if !std::mem::replace(&mut self.lacks_room, true) {
                    tracing::warn!(%error, "cannot move waiting events aside");
                }
                self.job.delay_until(now + ROOM_RETRY_AFTER);
            }
            Err(error) => {
                tracing::warn!(%error, "cannot move waiting events aside");
                self.job.delay_until(now + RETRY_AFTER);
            }
        }
    }
}
