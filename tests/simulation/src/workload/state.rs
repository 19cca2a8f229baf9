//! What the senders and the operator remember.

use std::sync::Arc;

use keylane_config::Config;
use keylane_service::broker::Broker;

use super::config::{self, Files};
use crate::{dice::Dice, plan::Plan};

pub struct Workload {
    pub files: Files,
    pub first: Arc<Config>,
    /// The one on disk.
    pub config: Arc<Config>,
    /// The operator's connection, once the streams are set up.
    pub operator: Option<Broker>,
    pub ids: u64,
    pub requests: u64,
    /// The operator's requests that have yet to end.
    pub pending: u32,
    /// All work seems to have ended, and the last deletions are awaited.
    pub finishing: bool,
    /// The operator has replayed the dead letters that the storm left.
    pub replayed: bool,
    /// A fault has struck or a message was lost, which may have left orphans.
    pub disturbed: bool,
}

impl Workload {
    pub fn new(plan: &Plan, dice: &mut Dice) -> Self {
        let files = config::files(plan.strain, dice);
        let first = config::parse(&files.first);
        let (operator, ids, requests, pending, finishing, replayed, disturbed) = Default::default();
        let config = first.clone();
        Self {
            files,
            first,
            config,
            operator,
            ids,
            requests,
            pending,
            finishing,
            replayed,
            disturbed,
        }
    }

    pub fn has_edge_pool(&self) -> bool {
        self.files.first.contains("pool = ")
    }
}
