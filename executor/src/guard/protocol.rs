//! What an executor and a guard say to each other, over a socket that is the guard's stdin.

use std::{ffi::OsString, io, time::Duration};

use bytes::{Buf, Bytes, BytesMut};
use keylane_model::codec;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::UnixStream,
};

/// How long an action has to end after it is asked to stop, unless its route has a `grace`.
pub(crate) const DEFAULT_GRACE: Duration = Duration::from_secs(5);

/// How long SIGKILL is tried. Another user's process, or one stuck in the kernel, must not hold the
/// key for ever.
pub(super) const KILL_TRIES: Duration = Duration::from_secs(5);

/// The only argument of a guard.
pub(super) const ARGUMENT: &str = "--guard-commands";

#[derive(Serialize, Deserialize)]
pub(crate) struct Launch {
    pub argv: Vec<String>,
    pub dir: OsString,
    /// Applied in order to the executor's environment; `None` removes.
    pub env: Vec<(String, Option<OsString>)>,
    /// How much of the end of the output to keep.
    pub keep: usize,
    /// Whether the start of stdout is kept too, apart from stderr.
    pub keeps_stdout: bool,
    /// The size of its log, if its whole output is to be passed on.
    pub log: Option<u64>,
    pub stop: StopMethod,
    pub bequest: Option<Bequest>,
    /// It gets the pipes that its guard was started with, in place of stdin and output.
    pub is_worker: bool,
}

/// What a guard does with a command's exit if the executor dies before that is stored.
#[derive(Serialize, Deserialize)]
pub(crate) struct Bequest {
    /// Where it waits for the executor's successor.
    pub address: String,
    /// What that one must know of the task. The guard does not read it.
    pub note: Bytes,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) enum Urgency {
    /// By its [`StopMethod`].
    AfterGrace,
    /// With SIGKILL, since it has had its grace.
    Now,
}

/// How a command is stopped: it gets a signal, and SIGKILL after a grace.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct StopMethod {
    pub signal: i32,
    /// The route's `grace`, if it has one.
    pub grace: Option<Duration>,
}

impl StopMethod {
    pub fn grace(self) -> Duration {
        self.grace.unwrap_or(DEFAULT_GRACE)
    }
}

#[derive(Serialize, Deserialize)]
pub(super) enum GuardRequest {
    /// Runs a command, whose stdin is the frame's payload. It does not start after the deadline. If
    /// `leased`, it is stopped when the deadline passes or the executor is gone.
    Run {
        launch: Launch,
        deadline: Duration,
        leased: bool,
    },
    Deadline(Duration),
    Stop(Urgency),
    /// The exit of a command that has a [`Bequest`] is stored.
    Stored,
}

#[derive(Serialize, Deserialize)]
pub(super) enum GuardReply {
    Ready,
    /// The command has read or closed a stdin that did not fit its pipe.
    StdinTaken,
    Ended {
        exit: Exit,
        reusable: bool,
        /// The rest of its output follows, up to [`Self::OutputEnded`].
        has_output: bool,
    },
    /// The frame's payload is a piece of the output, before which so many bytes were dropped.
    Output {
        dropped: u64,
    },
    OutputEnded,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Exit {
    pub reason: ExitReason,
    pub output: Bytes,
    /// Up to one byte more than a result may have.
    pub stdout: Option<Bytes>,
}

impl From<ExitReason> for Exit {
    fn from(reason: ExitReason) -> Self {
        Self { reason, output: Bytes::new(), stdout: None }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum ExitReason {
    Code(i32),
    Signal(i32),
    /// Stopped because the executor asked for it.
    Stopped,
    /// Stopped at the deadline.
    Lapsed,
    NotStarted(StartError),
    /// The guard died, so how the command ended is unknown.
    Unguarded,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum StartError {
    Lapsed,
    /// The system's error number.
    System(i32),
    Other(String),
}

impl From<io::Error> for StartError {
    fn from(error: io::Error) -> Self {
        error.raw_os_error().map_or_else(|| Self::Other(error.to_string()), Self::System)
    }
}

/// Carries frames. Each holds the lengths of a message and of a payload, and then both.
pub(super) struct GuardSocket {
    stream: UnixStream,
    unread: BytesMut,
    /// Frames that were queued.
    unsent: BytesMut,
}

impl From<UnixStream> for GuardSocket {
    fn from(stream: UnixStream) -> Self {
        Self { stream, unread: BytesMut::new(), unsent: BytesMut::new() }
    }
}

impl GuardSocket {
    pub fn new(stream: std::os::unix::net::UnixStream) -> io::Result<Self> {
        stream.set_nonblocking(true)?;
        Ok(UnixStream::from_std(stream)?.into())
    }

    /// Sends what is queued, and then this frame.
    pub async fn send(&mut self, message: &impl Serialize, payload: &[u8]) -> io::Result<()> {
        self.queue_head(message, payload.len())?;
        let mut frames = Buf::chain(std::mem::take(&mut self.unsent), payload);
        self.stream.write_all_buf(&mut frames).await
    }

    /// Never waits. The frame goes out during the next [`Self::receive`] or [`Self::send`].
    pub fn queue(&mut self, message: &impl Serialize, payload: &[u8]) {
        if self.queue_head(message, payload.len()).is_ok() {
            self.unsent.extend_from_slice(payload);
        }
    }

    pub fn has_queued(&self) -> bool {
        !self.unsent.is_empty()
    }

    fn queue_head(&mut self, message: &impl Serialize, payload_bytes: usize) -> io::Result<()> {
        // Both ends are the same program, or agree on the version in a bequest's address, so a
        // message needs no format.
        let mut encoded = Vec::new();
        codec::write_into(message, &mut encoded)?;
        let lengths = [encoded.len(), payload_bytes].map(|length| (length as u64).to_be_bytes());
        self.unsent.reserve(16 + encoded.len());
        self.unsent.extend_from_slice(lengths.as_flattened());
        self.unsent.extend_from_slice(&encoded);
        Ok(())
    }

    /// `None` once the other side is gone. Cancelling it loses nothing.
    pub async fn receive<T: DeserializeOwned>(&mut self) -> Option<(T, Bytes)> {
        loop {
            let mut missing = 0;
            if let Some(mut lengths) = self.unread.get(..16) {
                let (message, payload) = (lengths.get_u64() as usize, lengths.get_u64() as usize);
                missing = (16 + message + payload).saturating_sub(self.unread.len());
                if missing == 0 {
                    let frame = self.unread.split_to(16 + message + payload).freeze();
                    // A copy, so that the buffer of a large payload is freed with it.
                    self.unread = BytesMut::from(&self.unread[..]);
                    let decoded = codec::read(&frame[16..16 + message]).ok()?;
                    return Some((decoded, frame.slice(16 + message..)));
                }
            }
            self.unread.reserve(missing.max(4096));
            let (mut reader, mut writer) = self.stream.split();
            tokio::select! {
                biased;
                read = reader.read_buf(&mut self.unread) => {
                    read.ok().filter(|read| *read > 0)?;
                }
                written = writer.write_buf(&mut self.unsent), if !self.unsent.is_empty() => {
                    if written.is_err() {
                        self.unsent.clear();
                    }
                }
            }
        }
    }
}
