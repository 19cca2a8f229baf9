//! A worker's pipes. They run straight between the executor and the worker, so no task passes
//! through the guard.
//!
//! The worker's ends reach its guard over a socket that is the guard's stdout. The guard also gets
//! copies of the ends that the executor reads, and empties them once the executor is gone. Otherwise
//! a worker that is still finishing would die of SIGPIPE at its next line.

use std::{
    io::{self, IoSlice, IoSliceMut, PipeReader},
    mem::{ManuallyDrop, MaybeUninit},
    os::{
        fd::{AsFd, FromRawFd, OwnedFd, RawFd},
        unix::{net::UnixStream, process::CommandExt},
    },
    process::{Command, Stdio},
};

use rustix::{
    io::{dup2, fcntl_dupfd_cloexec},
    net::{
        RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
        SendAncillaryMessage, SendFlags, recvmsg, sendmsg,
    },
};
use tokio::{io::AsyncReadExt, net::unix::pipe};

const TASKS: RawFd = 3;
const ANSWERS: RawFd = 4;
/// The worker's three ends, and the two that the executor reads.
const PASSED: usize = 5;

/// The executor's ends.
pub(crate) struct WorkerPipes {
    pub tasks: pipe::Sender,
    /// A copy of the worker's end.
    pub unread_tasks: PipeReader,
    pub answers: pipe::Receiver,
    pub log: pipe::Receiver,
    /// The guard takes the executor for gone once this is closed.
    pub presence: UnixStream,
}

/// Also returns what must be the guard's stdout.
pub(super) fn create() -> io::Result<(WorkerPipes, OwnedFd)> {
    let (their_tasks, tasks) = io::pipe()?;
    let (answers, their_answers) = io::pipe()?;
    let (log, their_log) = io::pipe()?;
    let (presence, stdout) = UnixStream::pair()?;
    let passed: [_; PASSED] = [
        their_tasks.as_fd(),
        their_answers.as_fd(),
        their_log.as_fd(),
        answers.as_fd(),
        log.as_fd(),
    ];
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(PASSED))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(&passed));
    sendmsg(&presence, &[IoSlice::new(&[0])], &mut control, SendFlags::empty())?;
    let pipes = WorkerPipes {
        tasks: pipe::Sender::from_owned_fd(tasks.into())?,
        unread_tasks: their_tasks,
        answers: pipe::Receiver::from_owned_fd(answers.into())?,
        log: pipe::Receiver::from_owned_fd(log.into())?,
        presence,
    };
    Ok((pipes, stdout.into()))
}

/// In a guard: makes `command` a worker. Its ends are closed here once `command` is dropped.
pub(super) fn attach(command: &mut Command) -> io::Result<()> {
    let presence = UnixStream::from(io::stdout().as_fd().try_clone_to_owned()?);
    presence.set_nonblocking(true)?;
    let [tasks, answers, log, unread_answers, unread_log] = receive(&presence)?;
    command.stdin(Stdio::null()).stderr(log.try_clone()?).stdout(log);
    inherit_as(command, tasks, TASKS);
    inherit_as(command, answers, ANSWERS);

    let mut presence = tokio::net::UnixStream::from_std(presence)?;
    tokio::spawn(async move {
        let _ = presence.read_u8().await;
        let discard = async |unread| {
            let mut unread = pipe::Receiver::from_owned_fd(unread)?;
            tokio::io::copy(&mut unread, &mut tokio::io::sink()).await
        };
        let _ = tokio::join!(discard(unread_answers), discard(unread_log));
    });
    Ok(())
}

/// Each is numbered above the worker's own descriptors, and is not inherited.
fn receive(socket: &UnixStream) -> io::Result<[OwnedFd; PASSED]> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(PASSED))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    recvmsg(socket, &mut [IoSliceMut::new(&mut [0])], &mut control, RecvFlags::empty())?;
    let mut received = Vec::new();
    if let Some(RecvAncillaryMessage::ScmRights(passed)) = control.drain().next() {
        for fd in passed {
            received.push(fcntl_dupfd_cloexec(fd, ANSWERS + 1)?);
        }
    }
    received.try_into().map_err(|_| io::Error::other("its guard did not get its pipes"))
}

/// The standard library can place only stdin, stdout and stderr.
#[allow(unsafe_code)]
fn inherit_as(command: &mut Command, fd: OwnedFd, number: RawFd) {
    // SAFETY: The closure runs between fork and exec, where it makes one system call and allocates
    // nothing. `number` is open there, since the guard's runtime took the lowest descriptors before
    // any command started. The child never uses that runtime, and `ManuallyDrop` closes nothing.
    unsafe {
        command
            .pre_exec(move || Ok(dup2(&fd, &mut ManuallyDrop::new(OwnedFd::from_raw_fd(number)))?));
    }
}
