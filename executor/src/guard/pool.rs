//! The executor's side: a guard for each running command, and idle ones kept for the next.

use std::{
    io,
    os::{fd::OwnedFd, unix::net::UnixStream},
    path::PathBuf,
    process::Stdio,
    sync::{Mutex, MutexGuard, PoisonError, atomic::Ordering},
    time::Duration,
};

use bytes::Bytes;
use rustix::process::{Pid, Signal, kill_process};
use tokio::{
    process::{Child, Command},
    sync::watch,
    task::yield_now,
    time::{Instant, sleep, timeout},
};
use tracing::error;

use super::{
    process::CAN_BE_GUARD,
    protocol::{
        ARGUMENT, Exit, ExitReason, GuardReply, GuardRequest, KILL_TRIES, Launch, StartError,
        Urgency,
    },
    socket::GuardSocket,
    tree::{self, ProcessTree},
    worker_pipes::{self, WorkerPipes},
};

/// How long an idle guard is kept, at least.
const IDLE: Duration = Duration::from_secs(5);

/// How long the next piece of an ended command's output is waited for.
const SILENCE: Duration = Duration::from_secs(10);

/// The allocator's settings that are 0 in a guard. The first saves it 4 MiB of huge pages. The second
/// returns a large stdin to the system once it is freed, although the guard then goes to sleep.
const ALLOCATOR_SETTINGS: [&str; 2] = ["MIMALLOC_ARENA_EAGER_COMMIT", "MIMALLOC_PURGE_DELAY"];

#[derive(Default)]
pub(crate) struct Guards {
    /// Idle guards with the time when each became idle, oldest first.
    idle: Mutex<Vec<(GuardHandle, Instant)>>,
}

/// The executor's end of a guard. Dropping it closes the socket, which makes an idle guard exit.
pub(crate) struct GuardHandle {
    socket: GuardSocket,
    child: Child,
}

/// A guard whose command has ended, and which still keeps its exit or the rest of its output.
pub(crate) struct FinishedGuard {
    guard: GuardHandle,
    reusable: bool,
    pub has_exit: bool,
    has_output: bool,
}

impl FinishedGuard {
    /// Passes on the rest of the output. Returns false if some of it never came.
    pub async fn read_output(&mut self, mut output: impl FnMut(u64, &[u8])) -> bool {
        while self.has_output {
            match timeout(SILENCE, self.guard.socket.receive()).await {
                Ok(Some((GuardReply::Output { dropped }, piece))) => output(dropped, &piece),
                Ok(Some((GuardReply::OutputEnded, _))) => self.has_output = false,
                Ok(_) | Err(_) => return false,
            }
            yield_now().await;
        }
        true
    }
}

/// Receives what a guard reports while its command runs.
pub(crate) trait Observer {
    /// The guard has freed a stdin that was too large for its pipe.
    fn stdin_taken(&mut self) {}
    /// Takes a piece of the output, before which `dropped` bytes were lost.
    fn output(&mut self, _dropped: u64, _piece: &[u8]) {}
}

impl Observer for () {}

impl Guards {
    pub fn are_available() -> bool {
        CAN_BE_GUARD.load(Ordering::Relaxed)
    }

    /// A pool of one guard, which will run a worker with these pipes and then exit.
    pub async fn for_worker() -> io::Result<(Self, WorkerPipes)> {
        let (pipes, stdout) = worker_pipes::create()?;
        let guard = GuardHandle::start(stdout.into()).await?;
        Ok((Self { idle: Mutex::new(vec![(guard, Instant::now())]) }, pipes))
    }

    /// Runs a command to its end, and stops it when `stop` completes. If `leased`, it dies at
    /// the deadline. `stdin` is dropped once the guard has it. A guard that keeps something of the
    /// command is returned too, for [`Self::release`].
    pub async fn run(
        &self,
        mut launch: Launch,
        stdin: Bytes,
        observer: &mut impl Observer,
        mut deadline: watch::Receiver<Duration>,
        leased: bool,
        stop: impl Future<Output = Urgency>,
    ) -> (Exit, Option<FinishedGuard>) {
        let has_exit = launch.handover.is_some();
        launch
            .env
            .splice(..0, ALLOCATOR_SETTINGS.map(|name| (name.into(), std::env::var_os(name))));
        let request = GuardRequest::Run { launch, deadline: *deadline.borrow_and_update(), leased };
        let mut guard = match self.send_to_guard(&request, &stdin).await {
            Ok(guard) => guard,
            Err(cause) => {
                let error = StartError::Other(format!("cannot start a guard process: {cause}"));
                return (ExitReason::NotStarted(error).into(), None);
            }
        };
        drop((request, stdin));
        let mut stop = std::pin::pin!(stop);
        let mut stopping = false;
        loop {
            // Output comes last, so that a flood of it delays no renewal and no stop.
            let request = tokio::select! {
                biased;
                Ok(()) = deadline.changed(), if leased => GuardRequest::Deadline(*deadline.borrow()),
                urgency = &mut stop, if !stopping => {
                    stopping = true;
                    GuardRequest::Stop(urgency)
                }
                answer = guard.socket.receive() => match answer {
                    Some((GuardReply::StdinTaken, _)) => {
                        observer.stdin_taken();
                        continue;
                    }
                    Some((GuardReply::Output { dropped }, piece)) => {
                        observer.output(dropped, &piece);
                        yield_now().await;
                        continue;
                    }
                    Some((GuardReply::Ended { exit, reusable, has_output }, _)) => {
                        if has_exit || has_output {
                            return (exit, Some(FinishedGuard { guard, reusable, has_exit, has_output }));
                        } else if reusable {
                            self.idle().push((guard, Instant::now()));
                        }
                        return (exit, None);
                    }
                    Some((GuardReply::Ready | GuardReply::OutputEnded, _)) | None => break,
                },
            };
            // If the guard is gone, the next read notices.
            let _ = guard.socket.send(&request, &[]).await;
        }
        error!("a guard process died while its command ran");
        crate::metrics::guards_lost().increment(1);
        if leased || stopping {
            guard.kill_session().await;
        }
        (ExitReason::Unguarded.into(), None)
    }

    /// Call it once the exit is stored, if the guard has one.
    pub async fn release(
        &self,
        FinishedGuard { mut guard, reusable, has_exit, has_output }: FinishedGuard,
    ) {
        let is_told = !has_exit || guard.socket.send(&GuardRequest::Stored, &[]).await.is_ok();
        if is_told && reusable && !has_output {
            self.idle().push((guard, Instant::now()));
        }
    }

    async fn send_to_guard(&self, request: &GuardRequest, stdin: &[u8]) -> io::Result<GuardHandle> {
        // After a failed write the guard cannot have the whole request, so it is safe to try
        // another.
        loop {
            let Some((mut guard, _)) = self.idle().pop() else { break };
            if guard.socket.send(request, stdin).await.is_ok() {
                return Ok(guard);
            }
        }
        // Try twice, because a new guard is briefly in the executor's process group, where Ctrl-C
        // can kill it.
        let mut guard = match GuardHandle::start(Stdio::null()).await {
            Ok(guard) => guard,
            Err(_) => GuardHandle::start(Stdio::null()).await?,
        };
        guard.socket.send(request, stdin).await?;
        Ok(guard)
    }

    /// Ends the guards that have been idle for a while, but keeps one.
    pub fn shed_idle(&self) {
        let mut idle = self.idle();
        let old = idle.partition_point(|(_, since)| since.elapsed() >= IDLE);
        let spare = idle.len().saturating_sub(1);
        idle.drain(..old.min(spare));
    }

    fn idle(&self) -> MutexGuard<'_, Vec<(GuardHandle, Instant)>> {
        self.idle.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl GuardHandle {
    async fn start(stdout: Stdio) -> io::Result<Self> {
        // The link still leads to the running binary after an upgrade has replaced the file.
        let running = PathBuf::from("/proc/self/exe");
        let program = if running.exists() { running } else { std::env::current_exe()? };
        let (ours, theirs) = UnixStream::pair()?;
        // It may outlive the executor, so it must not hold the executor's output open.
        let child = Command::new(program)
            .arg0("lane-guard")
            .arg(ARGUMENT)
            .envs(ALLOCATOR_SETTINGS.map(|name| (name, "0")))
            .stdin(OwnedFd::from(theirs))
            .stdout(stdout)
            .stderr(Stdio::null())
            .spawn()?;
        let mut socket = GuardSocket::new(ours)?;
        match socket.receive().await {
            Some((GuardReply::Ready, _)) => Ok(Self { socket, child }),
            _ => Err(io::Error::other("it exited at once")),
        }
    }

    /// Kills the processes that a dead guard left running. No other process can have been given the
    /// session's id, because the guard is not yet reaped.
    async fn kill_session(&self) {
        let Some(session) = self.child.id().filter(|_| tree::is_visible()) else { return };
        let give_up = Instant::now() + KILL_TRIES;
        while Instant::now() < give_up {
            let members = tree::all().filter(|stat| stat.session == session as i32 && !stat.zombie);
            let members: Vec<Pid> = members.map(|stat| stat.pid).collect();
            if members.is_empty() {
                return;
            }
            let mut processes = ProcessTree::new();
            let below: Vec<Pid> =
                members.iter().flat_map(|pid| processes.descendants(*pid)).collect();
            for pid in members.into_iter().chain(below) {
                let _ = kill_process(pid, Signal::KILL);
            }
            sleep(Duration::from_millis(10)).await;
        }
    }
}
