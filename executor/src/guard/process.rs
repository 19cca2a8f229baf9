//! The inside of a guard.

use std::{
    future::pending,
    io,
    os::fd::AsFd,
    pin::Pin,
    sync::atomic::{AtomicBool, Ordering},
    time::Duration,
};

use bytes::Bytes;
use rustix::process::Signal;
use tokio::{
    signal::unix::{self, SignalKind},
    time::{Instant, sleep},
};

use super::{
    command::RunningCommand,
    protocol::{
        ARGUMENT, Exit, ExitReason, GuardReply, GuardRequest, GuardSocket, KILL_TRIES, StartError,
        Urgency,
    },
};
use crate::clock;

/// Whether this program has called [`run_guard_if_asked`]. If not, a copy started as a guard would
/// run its `main` instead.
pub(super) static CAN_BE_GUARD: AtomicBool = AtomicBool::new(false);

/// How often descendants that are being ended are looked for again.
const SWEEP: Duration = Duration::from_millis(10);

/// Call this first in `main` if the program is to run `exec` or `shell` actions.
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
        exits: unix::signal(SignalKind::child())?,
        deadline: Duration::ZERO,
        alarm: Box::pin(pending()),
        buffer: vec![0; 16 << 10],
    };
    guard.socket.send(&GuardReply::Ready, &[]).await?;
    while let Some((request, stdin)) = guard.socket.receive().await {
        // Anything else was meant for a command that has ended since.
        let GuardRequest::Run { launch, deadline, leased } = request else { continue };
        let started = match clock::now() < deadline {
            false => Err(StartError::Lapsed),
            true => RunningCommand::start(launch, stdin).map_err(StartError::from),
        };
        match started {
            Ok(mut running) => {
                guard.set_deadline(deadline);
                let reason = guard.watch(&mut running, leased).await;
                let output = running.take_tail(&mut guard.buffer);
                let reusable = !running.reap() && !running.has_writers();
                let answer = GuardReply::Ended { exit: Exit { reason, output }, reusable };
                let _ = guard.socket.send(&answer, &[]).await;
                if !reusable {
                    guard.retire(running).await;
                    break;
                }
            }
            Err(error) => {
                let exit = Exit { reason: ExitReason::NotStarted(error), output: Bytes::new() };
                guard.socket.send(&GuardReply::Ended { exit, reusable: true }, &[]).await?;
            }
        }
    }
    Ok(())
}

struct Guard {
    socket: GuardSocket,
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

    /// Returns when the command has ended, along with any descendants that must not outlive it.
    async fn watch(&mut self, running: &mut RunningCommand, leased: bool) -> ExitReason {
        let mut connected = true;
        // Set once the command is being stopped: the reason to report, and when SIGKILL is due.
        let mut stopping: Option<(ExitReason, Duration)> = None;
        let mut sweep = Box::pin(sleep(Duration::ZERO));
        loop {
            let (mut stop, mut lapse) = (None, false);
            tokio::select! {
                biased;
                request = self.socket.receive(), if connected => match request {
                    Some((GuardRequest::Deadline(deadline), _)) => self.set_deadline(deadline),
                    Some((GuardRequest::Stop(urgency), _)) => stop = Some(urgency),
                    Some((GuardRequest::Run { .. }, _)) | None => (connected, lapse) = (false, leased),
                },
                () = &mut self.alarm, if leased => {
                    self.alarm = Box::pin(pending());
                    lapse = true;
                }
                _ = self.exits.recv() => {}
                () = &mut sweep, if stopping.is_some() => {
                    sweep.as_mut().reset(Instant::now() + SWEEP);
                }
                () = running.pump(&mut self.buffer) => {
                    if running.close_stdin_if_written() {
                        let _ = self.socket.send(&GuardReply::StdinTaken, &[]).await;
                    }
                    continue;
                }
            }
            // Reap before signalling, because the children of a command that has just succeeded
            // must not be signalled.
            let remains = running.reap();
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
                if !lapse && stop != Some(Urgency::Now) {
                    running.signal(
                        Signal::from_named_raw(running.stop.signal).unwrap_or(Signal::TERM),
                    );
                    running.signal(Signal::CONT);
                }
                stopping = Some((reason, clock::now() + running.stop.grace()));
            }
            let Some((reason, mut kill_at)) = stopping.take() else { continue };
            let now = clock::now();
            if lapse || stop == Some(Urgency::Now) {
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

    /// Discards the output of processes that the command left running, so that they do not get
    /// SIGPIPE.
    async fn retire(&mut self, mut running: RunningCommand) {
        running.close_stdin();
        while running.has_writers() {
            tokio::select! {
                _ = self.exits.recv() => drop(running.reap()),
                () = running.pump(&mut self.buffer) => {}
            }
        }
    }
}
