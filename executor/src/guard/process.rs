//! The inside of a guard.

use std::{
    future::pending,
    io,
    os::{fd::AsFd, unix::process::CommandExt},
    pin::Pin,
    process::Command,
    sync::atomic::{AtomicBool, Ordering},
    time::Duration,
};

use bytes::{Buf, Bytes};
use rustix::process::{
    Pid, Signal, WaitOptions, getpgid, getpid, kill_process, kill_process_group,
    test_kill_process_group, wait,
};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::unix::pipe,
    signal::unix::{self, SignalKind},
    time::{Instant, sleep},
};

use super::{
    protocol::{
        ARGUMENT, Exit, ExitReason, GRACE, GuardReply, GuardRequest, GuardSocket, Launch,
        StartError,
    },
    tree::{self, ProcessTree},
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
        let _ = rustix::process::set_child_subreaper(Some(getpid()));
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
    for kind in [SignalKind::terminate(), SignalKind::interrupt(), SignalKind::hangup()] {
        drop(unix::signal(kind)?);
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
                let reusable = !running.reap() && running.output.is_none();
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
        let mut stopping: Option<(ExitReason, Instant)> = None;
        let mut sweep = Box::pin(sleep(Duration::ZERO));
        loop {
            let (mut stop, mut lapse) = (false, false);
            tokio::select! {
                biased;
                request = self.socket.receive(), if connected => match request {
                    Some((GuardRequest::Deadline(deadline), _)) => self.set_deadline(deadline),
                    Some((GuardRequest::Stop, _)) => stop = true,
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
                    Some(status) if status == ExitReason::Code(0) || !leased || !remains => {
                        return status;
                    }
                    // Stop the processes that a failed attempt left, or they would overlap the next
                    // attempt.
                    Some(status) => status,
                    None if lapse => ExitReason::Lapsed,
                    None if stop => ExitReason::Stopped,
                    None => continue,
                };
                if !lapse {
                    running.signal(Signal::TERM);
                    running.signal(Signal::CONT);
                }
                stopping = Some((reason, Instant::now() + GRACE));
            }
            let Some((reason, mut kill_at)) = stopping.take() else { continue };
            let now = Instant::now();
            if lapse {
                kill_at = kill_at.min(now);
            }
            // Another user's process, or one stuck in the kernel, must not hold the key for ever.
            if !remains || now >= kill_at + GRACE {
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
        (running.stdin, running.unwritten) = (None, Bytes::new());
        while running.output.is_some() {
            tokio::select! {
                _ = self.exits.recv() => drop(running.reap()),
                () = running.pump(&mut self.buffer) => {}
            }
        }
    }
}

/// A command, which leads a process group.
struct RunningCommand {
    pid: Pid,
    reaped: bool,
    status: Option<ExitReason>,
    stdin: Option<pipe::Sender>,
    unwritten: Bytes,
    /// Stdout and stderr in one, until every writer has closed it.
    output: Option<pipe::Receiver>,
    tail: Vec<u8>,
    keep: usize,
}

impl RunningCommand {
    fn start(launch: Launch, mut unwritten: Bytes) -> io::Result<Self> {
        let (program, arguments) = launch.argv.split_first().ok_or(io::ErrorKind::InvalidInput)?;
        let (their_stdin, stdin) = io::pipe()?;
        let (output, their_output) = io::pipe()?;
        rustix::io::ioctl_fionbio(&stdin, true)?;
        rustix::io::ioctl_fionbio(&output, true)?;
        // Most bodies fit the pipe, which then needs no watching.
        unwritten.advance(rustix::io::write(&stdin, &unwritten).unwrap_or(0));
        let stdin = (!unwritten.is_empty()).then_some(stdin.into());
        let stdin = stdin.map(pipe::Sender::from_owned_fd_unchecked).transpose()?;
        let output = pipe::Receiver::from_owned_fd_unchecked(output.into())?;
        let mut command = Command::new(program);
        command.args(arguments).current_dir(launch.dir).process_group(0);
        command.stdin(their_stdin).stderr(their_output.try_clone()?).stdout(their_output);
        for (name, value) in launch.env {
            match value {
                Some(value) => command.env(name, value),
                None => command.env_remove(name),
            };
        }
        Ok(Self {
            pid: Pid::from_child(&command.spawn()?),
            reaped: false,
            status: None,
            stdin,
            unwritten,
            output: Some(output),
            tail: Vec::new(),
            keep: launch.keep,
        })
    }

    /// Returns whether this call closed it.
    fn close_stdin_if_written(&mut self) -> bool {
        if !self.unwritten.is_empty() {
            return false;
        }
        self.unwritten = Bytes::new();
        self.stdin.take().is_some()
    }

    /// Moves some input or some output. Cancelling it loses nothing.
    async fn pump(&mut self, buffer: &mut [u8]) {
        tokio::select! {
            Some(written) = async { Some(self.stdin.as_mut()?.write(&self.unwritten).await) } => {
                // A command need not read its input.
                self.unwritten.advance(written.unwrap_or(self.unwritten.len()));
            }
            Some(read) = async { Some(self.output.as_mut()?.read(buffer).await) } => {
                self.note_output(&buffer[..read.unwrap_or(0)]);
            }
            else => pending().await,
        }
    }

    fn note_output(&mut self, bytes: &[u8]) {
        if bytes.is_empty() {
            self.output = None;
        }
        self.tail.extend_from_slice(&bytes[bytes.len().saturating_sub(self.keep)..]);
        self.tail.drain(..self.tail.len().saturating_sub(self.keep));
    }

    /// Reads what the pipe holds now, and no more than it can hold: a child may write for ever.
    fn take_tail(&mut self, buffer: &mut [u8]) -> Bytes {
        for _ in 0..(1 << 20) / buffer.len() + 1 {
            let Some(output) = &self.output else { break };
            let Ok(read) = rustix::io::read(output, &mut *buffer) else { break };
            self.note_output(&buffer[..read]);
        }
        std::mem::take(&mut self.tail).into()
    }

    /// Collects whatever has exited. Returns whether any of the command's processes remains.
    fn reap(&mut self) -> bool {
        loop {
            match wait(WaitOptions::NOHANG) {
                Ok(Some((pid, status))) if pid == self.pid && !self.reaped => {
                    self.reaped = true;
                    let signal = ExitReason::Signal(status.terminating_signal().unwrap_or(0));
                    self.status = Some(status.exit_status().map_or(signal, ExitReason::Code));
                }
                Ok(Some(_)) => {}
                Ok(None) => return true,
                // Only Linux hands orphans to the guard.
                Err(_) if cfg!(target_os = "linux") => return false,
                Err(_) => return test_kill_process_group(self.pid).is_ok(),
            }
        }
    }

    /// Signals each of the command's processes once.
    fn signal(&self, signal: Signal) {
        let visible = tree::is_visible();
        // Once its leader is reaped, the group's id may be given to an unrelated process.
        let by_group = !self.reaped || !visible;
        if by_group {
            let _ = kill_process_group(self.pid, signal);
        }
        if visible {
            for pid in ProcessTree::new().descendants(getpid()) {
                if !by_group || getpgid(Some(pid)) != Ok(self.pid) {
                    let _ = kill_process(pid, signal);
                }
            }
        }
    }
}
