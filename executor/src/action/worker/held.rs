//! The tasks that one process holds, and how each ends. There is no I/O here.

use std::collections::BTreeMap;

use bytes::Bytes;
use keylane_model::wire::Verdict;
use tokio::{sync::oneshot, time::Instant};

use crate::{
    action::{end::AttemptEnd, stop::StopReason},
    logs::LogWriter,
};

/// How a task ended, as far as its process can tell.
pub(super) enum TaskEnd {
    Answered(AttemptEnd),
    /// There was no answer, but the end is known all the same.
    Known(AttemptEnd),
    /// The process read the task and never answered, so it may have taken effect.
    Unanswered(AttemptEnd),
}

/// What the end of a process means for the tasks that it had read, and was not asked to stop.
pub(super) enum EndCause {
    /// The process is at fault, for this reason.
    Failed(String),
    /// It was killed to stop another task.
    Bystander,
    Stopped(StopReason),
    /// Its guard died.
    Unguarded,
}

struct HeldTask {
    /// How many bytes the process is sent before this task's line.
    start: u64,
    log: Option<LogWriter>,
    reply: oneshot::Sender<TaskEnd>,
    /// Why it was asked to stop, and until when it may answer.
    stop: Option<(StopReason, Instant)>,
}

#[derive(Default)]
pub(super) struct HeldTasks {
    tasks: BTreeMap<u64, HeldTask>,
    /// The earliest time by which a task that was asked to stop must be answered.
    due: Option<Instant>,
    /// How many of the tasks have a log.
    with_logs: usize,
}

impl HeldTasks {
    pub fn is_empty(&self) -> bool {
        self.tasks.is_empty()
    }

    pub fn add(
        &mut self,
        number: u64,
        start: u64,
        log: Option<LogWriter>,
        reply: oneshot::Sender<TaskEnd>,
    ) {
        self.with_logs += usize::from(log.is_some());
        self.tasks.insert(number, HeldTask { start, log, reply, stop: None });
    }

    pub fn have_logs(&self) -> bool {
        self.with_logs > 0
    }

    /// The oldest task's first.
    pub fn logs(&mut self) -> impl Iterator<Item = &mut LogWriter> {
        self.tasks.values_mut().filter_map(|task| task.log.as_mut()).take(self.with_logs)
    }

    /// Returns false if the task has been answered or asked already.
    pub fn ask_to_stop(&mut self, number: u64, reason: StopReason, due: Instant) -> bool {
        let task = self.tasks.get_mut(&number).filter(|task| task.stop.is_none());
        let Some(task) = task else { return false };
        task.stop = Some((reason, due));
        self.due = self.due.or(Some(due));
        true
    }

    pub fn due(&self) -> Option<Instant> {
        self.due
    }

    pub fn are_all_asked_to_stop(&self) -> bool {
        self.tasks.values().all(|task| task.stop.is_some())
    }

    pub fn has_timed_out(&self) -> bool {
        self.tasks.values().any(|task| matches!(task.stop, Some((StopReason::TimedOut(_), _))))
    }

    /// Whether the process has begun to read any of them, when it has read `read` bytes in all.
    pub fn any_read(&self, read: u64) -> bool {
        self.tasks.values().any(|task| task.start < read)
    }

    /// Ends a task with its answer. Returns false if the process cannot know of such a task, since
    /// only `written` bytes were sent to it.
    pub fn answer(&mut self, number: u64, end: AttemptEnd, written: u64) -> bool {
        let is_known = self.tasks.get(&number).is_some_and(|task| task.start < written);
        let Some(task) = is_known.then(|| self.tasks.remove(&number)).flatten() else {
            return false;
        };
        let end = match task.stop {
            // Its answer no longer counts, because it may have cut its work short.
            Some((reason, _)) => {
                self.due = self.tasks.values().filter_map(|task| Some(task.stop?.1)).min();
                reason.into()
            }
            None => end,
        };
        if let Some(log) = task.log {
            self.with_logs -= 1;
            log.end(end.verdict, &end.error);
        }
        let _ = task.reply.send(TaskEnd::Answered(end));
        true
    }

    /// Ends every task, once the process is dead. It had read `read` bytes, written `unfinished`
    /// bytes of a line, and last logged `log`.
    pub fn end_all(self, end_cause: &EndCause, read: u64, unfinished: usize, log: &Bytes) {
        for HeldTask { start, log: own_log, reply, stop } in self.tasks.into_values() {
            let was_read = start < read;
            let known = |end: AttemptEnd| TaskEnd::Known(end.with_output(log.clone()));
            let end = match (stop.map(|(reason, _)| reason), end_cause) {
                // A process that never read anything has not started.
                (Some(StopReason::TimedOut(_)), _) if read == 0 => known(AttemptEnd::not_started()),
                (Some(reason @ StopReason::TimedOut(_)), _) => {
                    let mut end = AttemptEnd::from(reason);
                    if !was_read {
                        end.error += "; the worker had stopped reading file descriptor 3";
                    } else if unfinished > 0 {
                        end.error += "; the worker wrote half a line, with no newline";
                    } else {
                        end.error += "; the worker did not answer, or did not flush its answer";
                    }
                    known(end)
                }
                (Some(reason), _) => known(reason.into()),
                (None, _) if !was_read => known(AttemptEnd::not_started()),
                (None, EndCause::Bystander) => known(AttemptEnd::not_started()),
                (None, EndCause::Stopped(reason)) => known((*reason).into()),
                (None, EndCause::Unguarded) => known(AttemptEnd::new(
                    Verdict::Interrupted,
                    "its worker's guard process died, so its end is unknown",
                )),
                (None, EndCause::Failed(why)) => {
                    let end = AttemptEnd::failed(format!("the worker {why}"));
                    TaskEnd::Unanswered(end.with_output(log.clone()))
                }
            };
            let (TaskEnd::Answered(how) | TaskEnd::Known(how) | TaskEnd::Unanswered(how)) = &end;
            own_log.into_iter().for_each(|log| log.end(how.verdict, &how.error));
            let _ = reply.send(end);
        }
    }
}
