//! One route's processes: started as tasks need them, and after a failure only with backoff.
//! During a backoff, the executor offers the route only the room of the processes that still run.
//! So the route's events go to other executors or wait, and spend no attempts.

use std::{
    sync::{
        Arc, Mutex, MutexGuard, PoisonError,
        atomic::{AtomicBool, AtomicU64, Ordering},
    },
    time::Duration,
};

use keylane_model::{limits::ROOM, wire::RouteRoom};
use tokio::{
    sync::{Notify, mpsc, oneshot},
    time::{Instant, timeout, timeout_at},
};
use tokio_util::sync::CancellationToken;
use tracing::{error, info, warn};

use super::{
    held::TaskEnd,
    launch::{Binding, Setup},
    process::{self, Assignment, Job, ProcessEnd, Request},
    process_list::{ListedProcess, ProcessList},
    task_line,
};
use crate::{
    action::{budget::Reservation, context::ActionContext, end::AttemptEnd, stop::StopConditions},
    logs::LogWriter,
    metrics,
    tasks::concurrency::{ConcurrencyLimit, LONGEST_WAIT},
    tenure::Tenure,
};

/// The backoff after a failure, which doubles with each further one until a task is answered.
const FIRST_BACKOFF: Duration = Duration::from_millis(50);
const LONGEST_BACKOFF: Duration = Duration::from_secs(10);
/// A process on trial must live twice as long as the last that failed, within these bounds.
const SHORTEST_TRIAL: Duration = Duration::from_secs(1);
const LONGEST_TRIAL: Duration = Duration::from_secs(120);

/// What all pools of an executor share.
pub(super) struct Shared {
    pub offer_changed: Arc<Notify>,
    pub abort: CancellationToken,
    /// How many tasks and processes have been numbered.
    pub tasks: AtomicU64,
    pub processes: AtomicU64,
}

pub(super) struct Pool {
    pub setup: Arc<Setup>,
    shared: Arc<Shared>,
    /// Only with `processes`. Without it, the executor's own concurrency is the limit.
    limit: Option<ConcurrencyLimit>,
    state: Mutex<State>,
    /// Notified when a task that found no permit should look again.
    changed: Notify,
    retired: CancellationToken,
}

#[derive(Default)]
struct State {
    processes: ProcessList,
    /// While this is set, no task starts a process.
    backoff: Option<Backoff>,
    /// Since a task was last answered.
    failures: u32,
}

enum Backoff {
    /// It ends before a task would be handed back, so the coordinator need not know.
    Brief,
    /// The lease reports it, with this text for `keylane why`.
    Announced(String),
}

/// Room for one task in a process, until it is dropped.
struct TaskPermit<'a> {
    pool: &'a Pool,
    process: u64,
    requests: mpsc::UnboundedSender<Request>,
    was_answered: bool,
}

impl Drop for TaskPermit<'_> {
    fn drop(&mut self) {
        let mut state = self.pool.state();
        state.processes.get(self.process).into_iter().for_each(|entry| entry.held -= 1);
        if self.was_answered {
            state.failures = 0;
        }
        drop(state);
        self.pool.changed.notify_waiters();
    }
}

impl Pool {
    pub fn new(setup: Setup, shared: &Arc<Shared>) -> Arc<Self> {
        metrics::worker_failures(&setup.route).increment(0);
        let capacity = setup.worker.processes.map(|most| ROOM.min(most * setup.worker.tasks));
        let pool = Arc::new(Self {
            setup: Arc::new(setup),
            shared: shared.clone(),
            limit: capacity.map(ConcurrencyLimit::new),
            state: Mutex::default(),
            changed: Notify::new(),
            retired: CancellationToken::new(),
        });
        let same = pool.clone();
        tokio::spawn(async move {
            let Some(limit) = &same.limit else { return };
            same.retired.run_until_cancelled(limit.adapt(&same.shared.offer_changed)).await;
        });
        pool
    }

    /// Its processes finish the tasks that they have, and exit.
    pub fn retire(&self) {
        self.retired.cancel();
        self.changed.notify_waiters();
    }

    /// `None` if the route may have all of the executor's room.
    pub fn room(&self) -> Option<RouteRoom> {
        let state = self.state();
        Some(match &state.backoff {
            Some(Backoff::Announced(why)) => {
                let tasks = state.processes.usable().saturating_mul(self.setup.worker.tasks);
                RouteRoom { tasks, trouble: why.clone() }
            }
            _ => RouteRoom { tasks: self.limit.as_ref()?.offered(), trouble: String::new() },
        })
    }

    pub async fn run(
        self: &Arc<Self>,
        context: ActionContext<'_>,
        reservation: Option<Reservation>,
        log: Option<LogWriter>,
        tenure: &Arc<Tenure>,
        stops: &StopConditions<'_>,
    ) -> Result<AttemptEnd, AttemptEnd> {
        let task = context.task;
        let _concurrency = match &self.limit {
            Some(limit) => Some(limit.enter().await.ok_or_else(AttemptEnd::not_started)?),
            None => None,
        };
        let binding = Binding { tenure: tenure.id, leased: task.idempotent, stop: stops.method() };
        let mut permit = stops.before_start(self.take_permit(binding, tenure)).await?;
        let number = self.shared.tasks.fetch_add(1, Ordering::Relaxed) + 1;
        let line = task_line::task(number, &context);
        drop(context);
        let (reply, mut ended) = oneshot::channel();
        // A process that is gone drops its requests, and with them the reply.
        let _ = permit.requests.send(Request::Run(Job { number, line, reservation, log, reply }));
        let ended = tokio::select! {
            biased;
            ended = &mut ended => ended,
            reason = stops.asked_to_stop() => {
                let _ = permit.requests.send(Request::Stop { number, reason });
                ended.await
            }
        };
        permit.was_answered = matches!(ended, Ok(TaskEnd::Answered(_)));
        Ok(match ended {
            Ok(TaskEnd::Answered(end) | TaskEnd::Known(end)) => end,
            Ok(TaskEnd::Unanswered(end)) => end.in_doubt(task),
            Err(_) => AttemptEnd::not_started(),
        })
    }

    async fn take_permit(
        self: &Arc<Self>,
        binding: Binding,
        tenure: &Arc<Tenure>,
    ) -> Result<TaskPermit<'_>, AttemptEnd> {
        let (worker, mut give_up) = (&self.setup.worker, None);
        loop {
            let changed = self.changed.notified();
            let is_backing_off = {
                let mut state = self.state();
                if let Some((process, requests)) = state.processes.take(binding, worker) {
                    return Ok(TaskPermit { pool: self, process, requests, was_answered: false });
                }
                if self.retired.is_cancelled() || tenure.workers.are_ending() {
                    return Err(AttemptEnd::not_started());
                }
                if state.backoff.is_none() && state.processes.make_room(binding, worker) {
                    let assignment = self.add_process(&mut state, binding, tenure, false);
                    tokio::spawn(self.clone().supervise(assignment));
                    continue;
                }
                state.backoff.is_some()
            };
            if is_backing_off {
                let give_up = *give_up.get_or_insert_with(|| Instant::now() + LONGEST_WAIT);
                timeout_at(give_up, changed).await.map_err(|_| AttemptEnd::not_started())?;
            } else {
                // A process is on its way out, which takes a bounded time.
                changed.await;
            }
        }
    }

    fn add_process(
        &self,
        state: &mut State,
        binding: Binding,
        tenure: &Arc<Tenure>,
        on_trial: bool,
    ) -> Assignment {
        let number = self.shared.processes.fetch_add(1, Ordering::Relaxed) + 1;
        let (sender, requests) = mpsc::unbounded_channel();
        let accepting = Arc::new(AtomicBool::new(true));
        state.processes.add(ListedProcess {
            number,
            binding,
            requests: Some(sender),
            accepting: accepting.clone(),
            on_trial,
            held: 0,
            given: 0,
        });
        let (setup, tenure, abort) =
            (self.setup.clone(), tenure.clone(), self.shared.abort.clone());
        Assignment { number, setup, binding, tenure, requests, accepting, abort }
    }

    /// Runs a process. If it fails, this goes on until the pool may start another.
    async fn supervise(self: Arc<Self>, assignment: Assignment) {
        let (binding, tenure) = (assignment.binding, assignment.tenure.clone());
        let mut next = Some((assignment, None));
        let mut failures = 0;
        while let Some((assignment, trial)) = next.take() {
            let (number, began) = (assignment.number, Instant::now());
            let end = self.run_process(assignment, trial).await;
            let lived = began.elapsed();
            let Some(backoff) = self.note_end(number, &end, &mut failures) else { return };
            let is_over = timeout(backoff, self.ending(&tenure)).await.is_ok();
            let mut state = self.state();
            if !is_over
                && matches!(end, ProcessEnd::NeverStarted(_))
                && state.processes.make_room(binding, &self.setup.worker)
            {
                let trial = (lived * 2).clamp(SHORTEST_TRIAL, LONGEST_TRIAL);
                next = Some((self.add_process(&mut state, binding, &tenure, true), Some(trial)));
            } else {
                self.end_backoff(&mut state);
            }
        }
    }

    /// A process that lives through its `trial` ends the backoff.
    async fn run_process(&self, assignment: Assignment, trial: Option<Duration>) -> ProcessEnd {
        let (number, tenure) = (assignment.number, assignment.tenure.clone());
        let (route, mut awaited) = (&*self.setup.route, Some(tenure.workers.enter()));
        let leased = assignment.binding.leased;
        let upkeep = async {
            if let Some(trial) = trial
                && timeout(trial, self.ending(&tenure)).await.is_err()
            {
                info!(route, process = number, "the worker has started, and takes tasks again");
                let mut state = self.state();
                state.processes.get(number).into_iter().for_each(|entry| entry.on_trial = false);
                self.end_backoff(&mut state);
            }
            self.ending(&tenure).await;
            self.state().processes.get(number).into_iter().for_each(|entry| entry.requests = None);
            self.changed.notify_waiters();
            if !leased {
                // It outlives the lease, so a slot that was lost is released without it.
                tenure.lost.cancelled().await;
                awaited = None;
            }
            std::future::pending().await
        };
        let living = metrics::worker_processes(route);
        living.increment(1);
        // A task of its own, so that its every line does not poll the upkeep too.
        let end = tokio::select! {
            end = tokio::spawn(process::run(assignment)) => end,
            never = upkeep => never,
        };
        living.decrement(1);
        end.unwrap_or_else(|panic| ProcessEnd::Crashed(panic.to_string()))
    }

    /// Returns the length of a backoff that the caller must wait out and then end. `failures` counts
    /// the caller's own failures, which answers from other processes do not reset.
    fn note_end(&self, number: u64, end: &ProcessEnd, failures: &mut u32) -> Option<Duration> {
        let (route, mut state) = (&*self.setup.route, self.state());
        let was_on_trial = state.processes.get(number).is_some_and(|entry| entry.on_trial);
        state.processes.remove(number);
        self.changed.notify_waiters();
        if matches!(state.backoff, Some(Backoff::Announced(_))) {
            self.shared.offer_changed.notify_one();
        }
        let trouble = match end {
            ProcessEnd::Finished => {
                info!(route, process = number, "a worker has ended");
                return was_on_trial.then_some(Duration::ZERO);
            }
            ProcessEnd::Crashed(why) => {
                warn!(route, process = number, why, "a worker has failed");
                format!("keeps failing: {why}")
            }
            ProcessEnd::NeverStarted(why) => {
                error!(route, process = number, why, "a worker cannot start");
                format!("cannot start: {why}")
            }
        };
        metrics::worker_failures(route).increment(1);
        // Processes that fail together count once.
        if state.backoff.is_some() && !was_on_trial {
            return None;
        }
        *failures = if was_on_trial { state.failures.max(*failures) } else { state.failures } + 1;
        state.failures = *failures;
        let backoff = LONGEST_BACKOFF.min(FIRST_BACKOFF * (1 << (*failures - 1).min(16)));
        if matches!(end, ProcessEnd::Crashed(_)) && backoff <= LONGEST_WAIT && !was_on_trial {
            state.backoff = Some(Backoff::Brief);
        } else {
            state.backoff = Some(Backoff::Announced(trouble));
            self.shared.offer_changed.notify_one();
        }
        Some(backoff)
    }

    fn end_backoff(&self, state: &mut State) {
        if let Some(Backoff::Announced(_)) = state.backoff.take() {
            self.shared.offer_changed.notify_one();
        }
        self.changed.notify_waiters();
    }

    /// Completes when the processes of this pool and tenure are to exit.
    async fn ending(&self, tenure: &Tenure) {
        self.retired.run_until_cancelled(tenure.workers.ending()).await;
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
