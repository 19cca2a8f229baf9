//! Decides when to offload the inputs of waiting events, and records where they went.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use keylane_core::{Core, State};
use keylane_model::Seq;
use keylane_service::broker::BrokerError;
use tokio::task::JoinError;

use crate::{
    context::Context,
    job::{Job, RETRY_AFTER},
    storage::{input_cache::InputCache, input_loader::InputLoader, offload, offload::Offloaded},
};

/// Inputs that have waited this many seconds are offloaded.
const OLD_AFTER_SECONDS: usize = 3;

pub struct Offloader {
    context: Arc<Context>,
    loader: Arc<InputLoader>,
    job: Job<Result<Offloaded, BrokerError>>,
    /// The newest event's seq at each of the last few seconds, oldest first.
    last_seqs: VecDeque<Seq>,
}

impl Offloader {
    pub fn new(context: Arc<Context>, loader: Arc<InputLoader>) -> Self {
        let last_seqs = VecDeque::from([Seq(0); OLD_AFTER_SECONDS]);
        Self { context, loader, job: Job::default(), last_seqs }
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
            let (context, loader) = (self.context.clone(), self.loader.clone());
            self.job.start(async move { offload::write(&context, &loader, sources).await });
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
            Ok(Offloaded { packs, not_found }) => {
                for (object, seqs) in packs {
                    seqs.iter().for_each(|&seq| drop(cache.take(seq)));
                    core.handle_offloaded(object, seqs);
                }
                not_found.iter().for_each(|source| drop(core.find_input(source)));
                self.start_if_due(core.state(), cache, now);
            }
            Err(error) => {
                tracing::warn!(%error, "cannot move waiting events aside");
                self.job.delay_until(now + RETRY_AFTER);
            }
        }
    }
}
