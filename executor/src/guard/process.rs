//! The guard process: it takes requests from its executor, and watches one command at a time.

use std::{
    ffi::OsString,
    future::pending,
    io,
    os::fd::AsFd,
    pin::Pin,
    sync::atomic::{AtomicBool, Ordering},
    time::Duration,
};

use rustix::process::Signal;
use tokio::{
    signal::unix::{self, SignalKind},
    sync::watch,
    time::{Instant, sleep, sleep_until},
};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use super::{
    command::RunningCommand,
    handover,
    output_buffer::{self, OutputBuffer},
    protocol::{
        ARGUMENT, Exit, ExitReason, GuardReply, GuardRequest, Handover, KILL_TRIES, StartError,
        Urgency,
    },
    socket::GuardSocket,
};
use crate::clock;

/// Whether this program has called [`run_guard_if_asked`]. If not, a copy started as a guard would
/// run its `main` instead.
pub(super) static CAN_BE_GUARD: AtomicBool = AtomicBool::new(false);

/// How often descendants that are being ended are looked for again.
const SWEEP: Duration = Duration::from_millis(10);

/// Call this first in `main` if the program is to run `exec`, `shell` or `worker` actions.
///
/// The executor starts commands through copies of the running program, which kill them if the
/// executor dies or freezes. In such a copy this function never returns; otherwise it returns at
/// once.
pub fn run_guard_if_asked() {
    if std::env::args_os().skip(1).ne([ARGUMENT]) {
        return CAN_BE_GUARD.store(true, Ordering::Relaxed);
    }
    // A new session keeps signals from the terminal, and those to the executor's process group,
    // away from the guard.
    let _ = rustix::process::setsid();
    #[cfg(target_os = "linux")]
    {
        let _ = rustix::process::set_child_subreaper(Some(rustix::process::getpid()));
        // The name must not contain "keylane", so that killing the executor by name leaves its
        // guards alive to stop its commands.
        let _ = std::fs::write("/proc/self/comm", "lane-guard");
    }
    let run = || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        runtime.block_on(serve())
    };
    let served = match tokio::runtime::Handle::try_current() {
        Ok(_) => std::thread::spawn(run).join().is_ok_and(|served| served.is_ok()),
        Err(_) => run().is_ok(),
    };
    std::process::exit(i32::from(!served));
}

async fn serve() -> io::Result<()> {
    // Catch these signals rather than ignore them, because commands would inherit the ignoring.
    // Catching also undoes what the executor inherited, so each can serve as a stop signal.
    for signal in [Signal::TERM, Signal::INT, Signal::HUP, Signal::QUIT, Signal::USR1, Signal::USR2]
    {
        drop(unix::signal(SignalKind::from_raw(signal.as_raw()))?);
    }
    let mut guard = Guard {
        socket: GuardSocket::new(io::stdin().as_fd().try_clone_to_owned()?.into())?,
        executor_gone: CancellationToken::new(),
        exits: unix::signal(SignalKind::child())?,
        deadline: Duration::ZERO,
        alarm: Box::pin(pending()),
        buffer: vec![0; 32 << 10],
    };
    guard.socket.send(&GuardReply::Ready, &[]).await?;
    while let Some((request, stdin)) = guard.socket.receive().await {
        // Anything else was meant for a command that has ended since.
        let GuardRequest::Run { mut launch, deadline, leased } = request else { continue };
        let handover = launch.handover.take().map(|handover| (handover, launch.dir.clone()));
        let started = match clock::now() < deadline {
            false => Err(StartError::Lapsed),
            true => RunningCommand::start(launch, stdin).map_err(StartError::from),
        };
        match started {
            Ok(running) => {
                guard.set_deadline(deadline);
                if !guard.run_command(running, leased, handover).await {
                    break;
                }
            }
            Err(error) => {
                let exit = ExitReason::NotStarted(error).into();
                let ended = GuardReply::Ended { exit, reusable: true, has_output: false };
                guard.socket.send(&ended, &[]).await?;
            }
        }
    }
    Ok(())
}

struct Guard {
    socket: GuardSocket,
    executor_gone: CancellationToken,
    exits: unix::Signal,
    deadline: Duration,
    alarm: Pin<Box<dyn Future<Output = ()>>>,
    buffer: Vec<u8>,
}

impl Guard {
    fn set_deadline(&mut self, deadline: Duration) {
        if deadline != self.deadline {
            self.deadline = deadline;
            self.alarm = Box::pin(clock::sleep_until(deadline));
        }
    }

    /// Runs the command to its end and reports that. Returns whether this guard can run another.
    async fn run_command(
        &mut self,
        mut running: RunningCommand,
        leased: bool,
        handover: Option<(Handover, OsString)>,
    ) -> bool {
        let (ended, exit) = watch::channel(None);
        let (executor_gone, must_confirm) = (self.executor_gone.clone(), handover.is_some());
        let offering = handover.map(|(handover, dir)| {
            AbortOnDropHandle::new(tokio::spawn(async move {
                executor_gone.cancelled().await;
                handover::offer(handover, &dir, exit).await;
            }))
        });
        let reason = self.watch(&mut running, leased).await;
        let exit = running.take_exit(reason, &mut self.buffer);
        ended.send_replace(must_confirm.then(|| exit.clone()));
        let reusable = !running.reap() && !running.has_writers();
        let output_buffer = running.output_buffer.take();
        let confirming = async {
            let _ = report(&mut self.socket, exit, reusable, output_buffer).await;
            let Some(offering) = offering else { return };
            while let Some((request, _)) = self.socket.receive().await {
                if let GuardRequest::Stored = request {
                    return;
                }
            }
            self.executor_gone.cancel();
            let _ = offering.await;
        };
        let retiring = async {
            if !reusable {
                retire(running, &mut self.exits, &mut self.buffer).await;
            }
        };
        tokio::join!(confirming, retiring);
        reusable
    }

    /// Queues a piece of output if one is due and the executor has taken the last. Returns when to
    /// call it again.
    fn pass_on_output(&mut self, running: &mut RunningCommand) -> Option<Instant> {
        running.output_buffer.take_if(|_| self.executor_gone.is_cancelled());
        let output_buffer = running.output_buffer.as_mut()?;
        if output_buffer.due? <= Instant::now() {
            if !self.socket.has_queued()
                && let Some((dropped, piece)) = output_buffer.take()
            {
                self.socket.queue(&GuardReply::Output { dropped }, &piece);
            }
            output_buffer.pause();
        }
        output_buffer.due
    }

    /// Returns when the command has ended, along with any descendants that must not outlive it.
    async fn watch(&mut self, running: &mut RunningCommand, leased: bool) -> ExitReason {
        // Set once the command is being stopped: the reason to report, and when SIGKILL is due.
        let mut stopping: Option<(ExitReason, Duration)> = None;
        let mut sweep = Box::pin(sleep(Duration::ZERO));
        loop {
            let (mut stop, mut lapse) = (None, false);
            let output_due = self.pass_on_output(running);
            tokio::select! {
                biased;
                request = self.socket.receive(), if !self.executor_gone.is_cancelled() => match request {
                    Some((GuardRequest::Deadline(deadline), _)) => self.set_deadline(deadline),
                    Some((GuardRequest::Stop(urgency), _)) => stop = Some(urgency),
                    Some((GuardRequest::Stored, _)) => {}
                    Some((GuardRequest::Run { .. }, _)) | None => {
                        self.executor_gone.cancel();
                        lapse = leased;
                    }
                },
                () = &mut self.alarm, if leased => {
                    self.alarm = Box::pin(pending());
                    lapse = true;
                }
                _ = self.exits.recv() => {}
                () = &mut sweep, if stopping.is_some() => {
                    sweep.as_mut().reset(Instant::now() + SWEEP);
                }
                Some(()) = async { sleep_until(output_due?).await; Some(()) } => continue,
                () = running.pump(&mut self.buffer) => {
                    if running.close_stdin_if_written() {
                        self.socket.queue(&GuardReply::StdinTaken, &[]);
                    }
                    continue;
                }
            }
            // Reap before signalling, because the children of a command that has just succeeded
            // must not be signalled.
            let remains = running.reap();
            // The coordinator waits out only a grace that the route has.
            let is_urgent = (lapse && running.stop.grace.is_none()) || stop == Some(Urgency::Now);
            if stopping.is_none() {
                let reason = match running.status.take() {
                    Some(status) if !leased || !remains => return status,
                    Some(status @ ExitReason::Code(0)) if !running.is_worker => return status,
                    // Stop the processes that a failed attempt left, or they would overlap the next
                    // attempt.
                    Some(status) => status,
                    None if lapse => ExitReason::Lapsed,
                    None if stop.is_some() => ExitReason::Stopped,
                    None => continue,
                };
                if !is_urgent {
                    running.signal(
                        Signal::from_named_raw(running.stop.signal).unwrap_or(Signal::TERM),
                    );
                    running.signal(Signal::CONT);
                }
                stopping = Some((reason, clock::now() + running.stop.grace()));
            }
            let Some((reason, mut kill_at)) = stopping.take() else { continue };
            let now = clock::now();
            if is_urgent {
                kill_at = kill_at.min(now);
            }
            if !remains || now >= kill_at + KILL_TRIES {
                return reason;
            }
            if now >= kill_at {
                running.signal(Signal::KILL);
            }
            stopping = Some((reason, kill_at));
        }
    }
}

/// Sends the exit ahead of all but one piece of the output, so that no log delays a result.
async fn report(
    socket: &mut GuardSocket,
    exit: Exit,
    reusable: bool,
    mut output_buffer: Option<OutputBuffer>,
) -> io::Result<()> {
    if let Some((dropped, piece)) = output_buffer.as_mut().and_then(OutputBuffer::take) {
        socket.queue(&GuardReply::Output { dropped }, &piece);
    }
    let rest = output_buffer.filter(|output_buffer| !output_buffer.is_empty());
    socket.send(&GuardReply::Ended { exit, reusable, has_output: rest.is_some() }, &[]).await?;
    let Some(mut rest) = rest else { return Ok(()) };
    while let Some((dropped, piece)) = rest.take() {
        sleep(output_buffer::PAUSE).await;
        socket.send(&GuardReply::Output { dropped }, &piece).await?;
    }
    socket.send(&GuardReply::OutputEnded, &[]).await
}

/// Discards the output of processes that the command left running, so that they do not get SIGPIPE.
async fn retire(mut running: RunningCommand, exits: &mut unix::Signal, buffer: &mut [u8]) {
    running.close_stdin();
    while running.has_writers() {
        tokio::select! {
            _ = exits.recv() => drop(running.reap()),
            () = running.pump(buffer) => {}
        }
    }
}
