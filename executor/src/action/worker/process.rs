//! The life of one worker process: what it is sent, what its lines mean, and when it is stopped.

use std::{
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use bytes::Bytes;
use keylane_model::{ActionResult, limits::OUTPUT_BYTES};
use tokio::{
    sync::{mpsc, oneshot},
    time::{Instant, sleep_until},
};
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};

use super::{
    answers::{Answer, AnswerReader, WorkerResult},
    held::{EndCause, HeldTasks, TaskEnd},
    incoming::{Incoming, READ_BYTES},
    launch::{Binding, Launched, Setup},
    log::WorkerLog,
    outgoing::Outgoing,
    task_line,
};
use crate::{
    action::{budget::Reservation, end::AttemptEnd, payload::Payload, stop::StopReason},
    guard::{ExitReason, StartError, Urgency, WorkerPipes},
    logs::LogWriter,
    tenure::Tenure,
};

/// How long a process that has closed file descriptor 4 is taken to be exiting.
const EXITING: Duration = Duration::from_secs(2);
/// How much of the end of its log explains a process that did not start.
const LOG_TAIL_BYTES: usize = 200;
/// Enough reads to empty a pipe of the usual size.
const PIPE_READS: usize = (64 << 10) / READ_BYTES;
/// Enough reads to empty the largest pipe. What a dead worker left running may write for ever.
const LAST_READS: usize = (1 << 20) / READ_BYTES + 1;

pub(super) enum Request {
    Run(Job),
    Stop { number: u64, reason: StopReason },
}

pub(super) struct Job {
    pub number: u64,
    pub line: Bytes,
    /// Held until the line is written.
    pub reservation: Option<Reservation>,
    pub log: Option<LogWriter>,
    /// If it is dropped unused, the process never saw the task.
    pub reply: oneshot::Sender<TaskEnd>,
}

/// What the end of a process says about the worker. Each text is a sentence about "it".
pub(super) enum ProcessEnd {
    Finished,
    Crashed(String),
    /// It ended without reading anything.
    NeverStarted(String),
}

/// What a pool gives a new process.
pub(super) struct Assignment {
    /// Counts an executor's processes, for its log.
    pub number: u64,
    pub setup: Arc<Setup>,
    pub binding: Binding,
    pub tenure: Arc<Tenure>,
    /// Bounded by the tasks that it may hold. Once this is closed, the process is to exit.
    pub requests: mpsc::UnboundedReceiver<Request>,
    /// Cleared when it takes no more tasks.
    pub accepting: Arc<AtomicBool>,
    pub abort: CancellationToken,
}

struct Process {
    assignment: Assignment,
    outgoing: Outgoing,
    held: HeldTasks,
    reader: AnswerReader,
    log: WorkerLog,
    /// `None` once it is being stopped.
    stop: Option<oneshot::Sender<Urgency>>,
    /// The first reason for which it was given up on.
    end_cause: Option<EndCause>,
    /// When it is stopped if it has not exited by itself.
    exit_by: Option<Instant>,
    has_answered: bool,
    is_retired: bool,
}

/// Returns once the process is dead, and each of its tasks has been told.
pub(super) async fn run(assignment: Assignment) -> ProcessEnd {
    let Assignment { number, setup, binding, tenure, .. } = &assignment;
    let Launched { pipes, secrets, stop, mut exit } = match setup.launch(*binding, tenure).await {
        Ok(launched) => launched,
        Err(why) => return ProcessEnd::NeverStarted(why),
    };
    info!(route = &*setup.route, process = number, "starting a worker");
    let WorkerPipes { tasks, unread_tasks, answers, log, presence: _presence } = pipes;
    let (mut answers, mut log) = (Incoming::new(answers), Incoming::new(log));
    let mut aborted = pin!(assignment.abort.clone().cancelled_owned());
    let mut process = Process {
        log: WorkerLog::new(setup.route.clone(), *number, secrets),
        assignment,
        outgoing: Outgoing::new(tasks, unread_tasks),
        held: HeldTasks::default(),
        reader: AnswerReader::default(),
        stop: Some(stop),
        end_cause: None,
        exit_by: None,
        has_answered: false,
        is_retired: false,
    };
    let mut requests = Vec::new();
    let reason = loop {
        let alarm = process.alarm();
        tokio::select! {
            reason = &mut exit => break reason.unwrap_or(ExitReason::Unguarded),
            count = process.assignment.requests.recv_many(&mut requests, 1024), if !process.is_retired => {
                process.is_retired = count == 0;
                requests.drain(..).for_each(|request| process.handle_request(request));
            }
            () = process.outgoing.write() => {}
            bytes = answers.read() => {
                // What it logged before it answered belongs to the tasks that it answers.
                if process.held.have_logs() {
                    log.read_rest(PIPE_READS, |bytes| process.handle_log(bytes));
                }
                process.handle_answers(bytes);
            }
            bytes = log.read() => process.handle_log(bytes),
            () = async { sleep_until(alarm.unwrap_or_else(Instant::now)).await }, if alarm.is_some() => {
                process.handle_alarm();
            }
            () = &mut aborted, if process.stop.is_some() => {
                process.stop(EndCause::Stopped(StopReason::Aborted), Urgency::AfterGrace);
            }
        }
        process.close_if_done();
    };
    process.stop_accepting();
    log.read_rest(LAST_READS, |bytes| process.handle_log(bytes));
    answers.read_rest(LAST_READS, |bytes| process.handle_answers(bytes));
    process.end(&reason)
}

impl Process {
    fn handle_request(&mut self, request: Request) {
        let grace = self.assignment.binding.stop.grace();
        match request {
            Request::Run(job) => self.accept(job),
            Request::Stop { number, reason } => {
                if !self.held.ask_to_stop(number, reason, Instant::now() + grace) {
                    return;
                }
                if matches!(reason, StopReason::Aborted) || self.assignment.setup.worker.tasks == 1
                {
                    self.stop(EndCause::Stopped(reason), Urgency::AfterGrace);
                } else {
                    self.outgoing.push(task_line::cancel(number), None);
                }
            }
        }
    }

    fn accept(&mut self, Job { number, line, reservation, log, reply }: Job) {
        // It is only waiting for its other tasks before it is killed.
        if self.held.due().is_some_and(|due| due <= Instant::now()) {
            self.stop_accepting();
        }
        if !self.is_accepting() || !self.assignment.tenure.is_held() {
            return;
        }
        if self.has_answered && self.held.is_empty() {
            self.log.forget_tail();
        }
        let start = self.outgoing.push(line, reservation);
        self.held.add(number, start, log, reply);
    }

    fn handle_log(&mut self, bytes: &[u8]) {
        self.log.write(bytes, self.held.logs());
    }

    /// No bytes mean the end of file.
    fn handle_answers(&mut self, bytes: &[u8]) {
        if bytes.is_empty() {
            self.stop_accepting();
            if self.assignment.binding.leased && !self.held.is_empty() {
                self.exit_by = Some(Instant::now() + EXITING);
            }
        }
        // A process that broke the protocol is not believed. The tasks of one that has had a signal
        // end with it, since it may have passed their work on to a child.
        if matches!(self.end_cause, Some(EndCause::Failed(_) | EndCause::Stopped(_))) {
            return;
        }
        let mut reader = std::mem::take(&mut self.reader);
        let fault = reader.read(bytes).find_map(|line| match line {
            Ok(answer) => self.handle_answer(answer).err(),
            Err(bad) => Some(bad.describe(|line| self.log.secrets.mask(line, usize::MAX))),
        });
        self.reader = reader;
        match fault {
            Some(why) if self.assignment.binding.leased => {
                self.stop(EndCause::Failed(why), Urgency::AfterGrace);
            }
            // Its tasks must not be cut short, so it is only asked to finish.
            Some(why) => {
                let Assignment { setup, number, .. } = &self.assignment;
                warn!(route = &*setup.route, process = number, why, "a worker is told to finish");
                self.end_cause = Some(EndCause::Failed(why));
                self.stop_accepting();
                self.outgoing.close();
            }
            None => {}
        }
    }

    fn handle_answer(&mut self, answer: Answer) -> Result<(), String> {
        let Answer { task, verdict, error, result } = answer;
        let secrets = &self.log.secrets;
        let mut end = AttemptEnd::new(verdict, secrets.mask(error.as_bytes(), usize::MAX));
        if let WorkerResult::Text(text) | WorkerResult::Json(text) = &result {
            end.output = secrets.mask(text.as_bytes(), OUTPUT_BYTES).into();
        }
        end.result = Some(secrets.screen(Arc::new(match result {
            WorkerResult::None => ActionResult::new(""),
            WorkerResult::Text(text) => ActionResult::new(text),
            WorkerResult::Json(json) => ActionResult::new(json).labelled(Payload::JSON),
            WorkerResult::TooLarge => ActionResult::too_large(),
        })));
        if !self.held.answer(task, end, self.outgoing.written()) {
            return Err(format!(
                "answered task {task}, which it does not hold; answer each task once, with the \
                 number in its `task`"
            ));
        }
        self.has_answered = true;
        Ok(())
    }

    fn alarm(&self) -> Option<Instant> {
        self.stop.as_ref()?;
        self.cancel_due().into_iter().chain(self.exit_by).min()
    }

    /// When it is killed for a cancellation that it has not answered. That never cuts short a task
    /// which is not idempotent.
    fn cancel_due(&self) -> Option<Instant> {
        self.held
            .due()
            .filter(|_| self.assignment.binding.leased || self.held.are_all_asked_to_stop())
    }

    fn handle_alarm(&mut self) {
        if self.cancel_due().is_some_and(|due| due <= Instant::now()) {
            return self.stop(EndCause::Bystander, Urgency::Now);
        }
        let why = match self.held.is_empty() {
            true => "did not exit at the end of file on descriptor 3",
            false => "closed file descriptor 4 before it answered",
        };
        self.stop(EndCause::Failed(why.into()), Urgency::AfterGrace);
    }

    /// Closes the input of a process that has nothing more to do.
    fn close_if_done(&mut self) {
        let is_done = self.held.is_empty() && (self.is_retired || !self.is_accepting());
        if is_done && self.exit_by.is_none() {
            self.outgoing.close();
            self.exit_by = Some(Instant::now() + self.assignment.binding.stop.grace());
        }
    }

    fn stop(&mut self, end_cause: EndCause, urgency: Urgency) {
        self.end_cause.get_or_insert(end_cause);
        self.stop_accepting();
        self.outgoing.close();
        if let Some(stop) = self.stop.take() {
            let _ = stop.send(urgency);
        }
    }

    fn is_accepting(&self) -> bool {
        self.assignment.accepting.load(Ordering::Relaxed)
    }

    fn stop_accepting(&self) {
        self.assignment.accepting.store(false, Ordering::Relaxed);
    }

    fn end(mut self, exit: &ExitReason) -> ProcessEnd {
        self.log.finish(self.held.logs());
        let (read, unfinished) = (self.outgoing.take_back(), self.reader.unfinished());
        let when = match (self.held.any_read(read), unfinished) {
            (false, _) => "",
            (true, 0) => " before it answered",
            (true, _) => " after half a line of its answer, with no newline",
        };
        let end_cause = match (exit, self.end_cause) {
            (ExitReason::Unguarded, _) => EndCause::Unguarded,
            (_, Some(end_cause)) => end_cause,
            (ExitReason::Lapsed | ExitReason::NotStarted(StartError::Lapsed), None) => {
                EndCause::Stopped(StopReason::LeaseLost)
            }
            (ExitReason::Stopped, None) => EndCause::Stopped(StopReason::Aborted),
            (ExitReason::Code(code), None) => {
                EndCause::Failed(format!("exited with status {code}{when}"))
            }
            (ExitReason::Signal(signal), None) => {
                EndCause::Failed(format!("was killed by signal {signal}{when}"))
            }
            (ExitReason::NotStarted(error), None) => {
                return ProcessEnd::NeverStarted(self.assignment.setup.explain(error));
            }
        };
        let is_clean = *exit == ExitReason::Code(0) && when.is_empty() && self.stop.is_some();
        let trouble = match &end_cause {
            _ if is_clean && (read > 0 || self.is_retired) => None,
            EndCause::Failed(why) => Some(why.as_str()),
            EndCause::Unguarded => Some("lost its guard process"),
            _ if self.held.has_timed_out() => Some("let a task time out"),
            EndCause::Bystander | EndCause::Stopped(_) => None,
        };
        let end = match trouble {
            None => ProcessEnd::Finished,
            Some(why) if read > 0 || self.is_retired => ProcessEnd::Crashed(format!("it {why}")),
            Some(why) => {
                let words = self.log.tail(LOG_TAIL_BYTES);
                let words = Vec::from_iter(words.split_whitespace()).join(" ");
                let colon = if words.is_empty() { "" } else { ": " };
                ProcessEnd::NeverStarted(format!("it read no task, and {why}{colon}{words}"))
            }
        };
        self.held.end_all(&end_cause, read, unfinished, &self.log.tail(OUTPUT_BYTES).into());
        end
    }
}
