//! How a chained task waits for the tasks before it.
//!
//! Each signal is a channel whose sender lives in the ledger's entry of a task. A chained task
//! is handed back unless the one before it is known to have succeeded. That is always safe.

use std::collections::VecDeque;

use tokio::sync::oneshot::{Receiver, Sender, channel};

/// Far more results than are stored while one order is on its way.
const SUCCESSES_KEPT: usize = 4096;

/// What a chained task waits for.
#[derive(Debug)]
pub struct ChainWait {
    pub(super) success: Receiver<()>,
    /// These two signal by closing.
    pub(super) stored: Option<Receiver<()>>,
    pub(super) recalled: Receiver<()>,
}

impl ChainWait {
    /// Whether the task may start. If not, it must be handed back.
    pub async fn passes(self) -> bool {
        let Self { success, stored, recalled } = self;
        let follows_success = async {
            let succeeded = success.await.is_ok();
            if let Some(stored) = stored.filter(|_| succeeded) {
                let _ = stored.await;
            }
            succeeded
        };
        tokio::select! {
            biased;
            _ = recalled => false,
            passes = follows_success => passes,
        }
    }
}

/// The signals that one unfinished task gives. Dropping it says that its result is stored.
#[derive(Default)]
pub(super) struct Signals {
    /// `None` until it has ended.
    succeeded: Option<bool>,
    on_success: Option<Sender<()>>,
    on_stored: Vec<Sender<()>>,
    on_recall: Option<Sender<()>>,
}

impl Signals {
    pub fn success(&mut self) -> Receiver<()> {
        self.succeeded.map(settled).unwrap_or_else(|| {
            let (sender, receiver) = channel();
            self.on_success = Some(sender);
            receiver
        })
    }

    pub fn stored(&mut self) -> Receiver<()> {
        let (sender, receiver) = channel();
        self.on_stored.push(sender);
        receiver
    }

    pub fn recalled(&mut self) -> Receiver<()> {
        let (sender, receiver) = channel();
        self.on_recall = Some(sender);
        receiver
    }

    pub fn recall(&mut self) {
        self.on_recall = None;
    }

    pub fn end(&mut self, succeeded: bool) {
        self.succeeded = Some(succeeded);
        if let Some(next) = self.on_success.take().filter(|_| succeeded) {
            // The next task may have been recalled.
            let _ = next.send(());
        }
    }
}

/// The latest tasks whose success is stored. The coordinator may chain a task behind one of them
/// before it has read that result.
#[derive(Default)]
pub(super) struct Successes(VecDeque<u64>);

impl Successes {
    pub fn note_stored(&mut self, number: u64, signals: &Signals) {
        if signals.succeeded == Some(true) {
            if self.0.len() == SUCCESSES_KEPT {
                self.0.pop_back();
            }
            self.0.push_front(number);
        }
    }

    pub fn success(&self, number: u64) -> Receiver<()> {
        settled(self.0.contains(&number))
    }
}

fn settled(succeeded: bool) -> Receiver<()> {
    let (sender, receiver) = channel();
    if succeeded {
        let _ = sender.send(());
    }
    receiver
}
