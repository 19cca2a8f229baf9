//! A guard's command: its pipes and its processes.

use std::{future::pending, io, os::unix::process::CommandExt, process::Command};

use bytes::{Buf, Bytes};
use keylane_model::limits::RESULT_BYTES;
use rustix::process::{
    Pid, Signal, WaitOptions, getpgid, getpid, kill_process, kill_process_group,
    test_kill_process_group, wait,
};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::unix::pipe,
};

use super::{
    output_buffer::OutputBuffer,
    protocol::{Exit, ExitReason, Launch, StopMethod},
    tree::{self, ProcessTree},
    worker_pipes,
};

/// A command, which leads a process group.
pub(super) struct RunningCommand {
    pid: Pid,
    reaped: bool,
    /// Set when its first process has been reaped.
    pub status: Option<ExitReason>,
    pub stop: StopMethod,
    pub is_worker: bool,
    stdin: Option<pipe::Sender>,
    unwritten: Bytes,
    /// Stdout and stderr in one, until every writer has closed it.
    output: Option<pipe::Receiver>,
    /// Stdout by itself, if its start is kept. It then is not in `output`.
    stdout: Option<pipe::Receiver>,
    head: Option<Vec<u8>>,
    tail: Vec<u8>,
    keep: usize,
    /// For its log, if it has one.
    pub output_buffer: Option<OutputBuffer>,
}

impl RunningCommand {
    pub fn start(launch: Launch, mut unwritten: Bytes) -> io::Result<Self> {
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
        let mut stdout = None;
        if launch.keeps_stdout {
            let (ours, theirs) = io::pipe()?;
            stdout = Some(pipe::Receiver::from_owned_fd(ours.into())?);
            command.stdout(theirs);
        }
        if launch.is_worker {
            worker_pipes::attach(&mut command)?;
        }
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
            stop: launch.stop,
            is_worker: launch.is_worker,
            stdin,
            unwritten,
            output: Some(output),
            stdout,
            head: launch.keeps_stdout.then(Vec::new),
            tail: Vec::new(),
            keep: launch.keep,
            output_buffer: launch.log.map(OutputBuffer::new),
        })
    }

    /// Returns whether this call closed it.
    pub fn close_stdin_if_written(&mut self) -> bool {
        if !self.unwritten.is_empty() {
            return false;
        }
        self.unwritten = Bytes::new();
        self.stdin.take().is_some()
    }

    pub fn close_stdin(&mut self) {
        (self.stdin, self.unwritten) = (None, Bytes::new());
    }

    /// Whether any process can still write to its output.
    pub fn has_writers(&self) -> bool {
        self.output.is_some() || self.stdout.is_some()
    }

    /// Moves some input or some output. Cancelling it loses nothing.
    pub async fn pump(&mut self, buffer: &mut [u8]) {
        let (buffer, other) = buffer.split_at_mut(buffer.len() / 2);
        tokio::select! {
            Some(read) = async { Some(self.stdout.as_mut()?.read(other).await) } => {
                self.note_stdout(&other[..read.unwrap_or(0)]);
            }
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
        self.note_written(bytes);
    }

    fn note_stdout(&mut self, bytes: &[u8]) {
        if bytes.is_empty() {
            self.stdout = None;
        }
        if let Some(head) = &mut self.head {
            head.extend_from_slice(&bytes[..bytes.len().min(RESULT_BYTES + 1 - head.len())]);
        }
        self.note_written(bytes);
    }

    fn note_written(&mut self, bytes: &[u8]) {
        if let Some(output_buffer) = &mut self.output_buffer {
            output_buffer.push(bytes);
        }
        self.tail.extend_from_slice(&bytes[bytes.len().saturating_sub(self.keep)..]);
        self.tail.drain(..self.tail.len().saturating_sub(self.keep));
    }

    /// Reads what the pipes hold now, and no more than they can hold: a child may write for ever.
    pub fn take_exit(&mut self, reason: ExitReason, buffer: &mut [u8]) -> Exit {
        let reads = (1 << 20) / buffer.len() + 1;
        for _ in 0..reads {
            let Some(read) = read_now(self.stdout.as_ref(), buffer) else { break };
            self.note_stdout(read);
        }
        for _ in 0..reads {
            let Some(read) = read_now(self.output.as_ref(), buffer) else { break };
            self.note_output(read);
        }
        let (output, stdout) = (std::mem::take(&mut self.tail), self.head.take());
        Exit { reason, output: output.into(), stdout: stdout.map(Bytes::from) }
    }

    /// Collects whatever has exited. Returns whether any of the command's processes remains.
    pub fn reap(&mut self) -> bool {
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
    pub fn signal(&self, signal: Signal) {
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

fn read_now<'a>(pipe: Option<&pipe::Receiver>, buffer: &'a mut [u8]) -> Option<&'a [u8]> {
    let read = rustix::io::read(pipe?, &mut *buffer).ok()?;
    Some(&buffer[..read])
}
