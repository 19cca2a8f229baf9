//! Which of a route's processes gets the next task. There is no I/O here.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use keylane_config::Worker;
use tokio::sync::mpsc::UnboundedSender;

use super::{launch::Binding, process::Request};

/// A process, from its start until it is dead.
pub(super) struct ListedProcess {
    pub number: u64,
    pub binding: Binding,
    /// `None` once it is retired. It exits when its tasks have dropped their copies too.
    pub requests: Option<UnboundedSender<Request>>,
    pub accepting: Arc<AtomicBool>,
    /// It was started only to see whether the worker can start again, and gets no task yet.
    pub on_trial: bool,
    pub held: u32,
    pub given: u32,
}

impl ListedProcess {
    fn is_usable(&self) -> bool {
        self.requests.is_some() && !self.on_trial && self.accepting.load(Ordering::Relaxed)
    }

    /// Whether it counts against `processes`. One that takes no more tasks may hold its last for
    /// hours, and must not keep a replacement from starting.
    fn counts(&self) -> bool {
        let is_given_up = !self.binding.leased && !self.accepting.load(Ordering::Relaxed);
        self.held == 0 || !(self.requests.is_none() || is_given_up)
    }
}

#[derive(Default)]
pub(super) struct ProcessList {
    /// Oldest first.
    entries: Vec<ListedProcess>,
}

impl ProcessList {
    pub fn add(&mut self, entry: ListedProcess) {
        self.entries.push(entry);
    }

    pub fn remove(&mut self, number: u64) {
        self.entries.retain(|entry| entry.number != number);
    }

    pub fn get(&mut self, number: u64) -> Option<&mut ListedProcess> {
        self.entries.iter_mut().find(|entry| entry.number == number)
    }

    /// Takes room for a task in the oldest process with any, so that no more start than are needed.
    pub fn take(
        &mut self,
        binding: Binding,
        worker: &Worker,
    ) -> Option<(u64, UnboundedSender<Request>)> {
        let fits = |entry: &&mut ListedProcess| {
            entry.held < worker.tasks && entry.binding == binding && entry.is_usable()
        };
        let entry = self.entries.iter_mut().find(fits)?;
        let requests = entry.requests.clone()?;
        (entry.held, entry.given) = (entry.held + 1, entry.given.saturating_add(1));
        if Some(entry.given) == worker.recycle {
            entry.requests = None;
        }
        Some((entry.number, requests))
    }

    /// Retires the processes that were started for other rules or another tenure, and says whether
    /// another may start now.
    pub fn make_room(&mut self, binding: Binding, worker: &Worker) -> bool {
        for entry in self.entries.iter_mut().filter(|entry| entry.binding != binding) {
            entry.requests = None;
        }
        let count = self.entries.iter().filter(|entry| entry.counts()).count();
        worker.processes.is_none_or(|most| count < most as usize)
    }

    pub fn usable(&self) -> u32 {
        self.entries.iter().filter(|entry| entry.is_usable()).count() as u32
    }
}
