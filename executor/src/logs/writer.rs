//! The log of one attempt, which begins only with its first output.

use std::sync::{Arc, Mutex};

use keylane_model::{
    limits::OUTPUT_BYTES,
    text,
    wire::{Task, Verdict},
};
use keylane_service::{
    clock::wall_clock,
    logs::{LogEnd, LogInfo, LogName, Span},
};

use super::{pager::Pager, shipper::LogShipper};

pub(crate) struct LogWriter {
    shipper: Arc<LogShipper>,
    /// The most that is kept of it.
    pub bytes: u64,
    /// `None` once it has begun.
    info: Option<LogInfo>,
    pager: Option<Arc<Mutex<Pager>>>,
    /// The bytes that were dropped since the last write.
    skipped: u64,
}

impl LogWriter {
    /// `None` while the broker takes no logs. `shared` is that of [`LogInfo`].
    pub fn new(shipper: &Arc<LogShipper>, task: &Task, bytes: u64, shared: bool) -> Option<Self> {
        if shipper.is_off() {
            return None;
        }
        let info = LogInfo {
            name: LogName::default(),
            id: task.id.clone(),
            key: task.key.clone(),
            route: task.route.clone(),
            attempt: task.attempt,
            fence: task.fence,
            started: wall_clock(),
            shared,
            end: None,
        };
        Some(Self { shipper: shipper.clone(), bytes, info: Some(info), pager: None, skipped: 0 })
    }

    pub fn write(&mut self, spans: &[Span]) {
        if !spans.is_empty() {
            self.change(|pager| spans.iter().for_each(|span| pager.write(span)));
        }
    }

    pub fn skip(&mut self, bytes: u64) {
        self.skipped += bytes;
    }

    /// `error` holds no secret.
    pub fn end(mut self, verdict: Verdict, error: &str) {
        if self.pager.is_some() || self.skipped > 0 {
            let error = match verdict {
                Verdict::Done => None,
                Verdict::NotStarted => Some("handed back, to run again".into()),
                _ => Some(text::head(error, OUTPUT_BYTES).into()),
            };
            self.change(|pager| pager.end(LogEnd { at: wall_clock(), error }));
        }
    }

    fn change(&mut self, change: impl FnOnce(&mut Pager)) {
        if let Some(info) = self.info.take() {
            self.pager = self.shipper.begin(info, self.bytes);
        }
        let skipped = std::mem::take(&mut self.skipped);
        let Some(pager) = &self.pager else { return };
        self.shipper.change(pager, |pager| {
            if skipped > 0 {
                pager.skip(skipped);
            }
            change(pager);
        });
    }
}
