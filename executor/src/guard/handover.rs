//! How a guard hands a command's exit to the successor of an executor that died.
//!
//! The guard listens on an abstract socket, which needs no file and goes with its process. It sends
//! whoever connects the note, and then the exit. Both ends talk only to their own user.

use std::{ffi::OsStr, io, path::Path, time::Duration};

use bytes::Bytes;
use tokio::{
    net::{UnixListener, UnixStream},
    sync::watch,
    time::{sleep, timeout},
};

use super::{
    protocol::{Exit, GuardRequest, Handover},
    socket::GuardSocket,
};

/// How long a guard keeps an exit that nobody comes for.
const KEPT_FOR: Duration = Duration::from_secs(24 * 3600);

fn checked(stream: UnixStream) -> io::Result<GuardSocket> {
    let is_own = stream.peer_cred()?.uid() == rustix::process::geteuid().as_raw();
    is_own.then(|| stream.into()).ok_or_else(|| io::ErrorKind::PermissionDenied.into())
}

/// The guard's side. Returns once the exit is stored, or is given up: after [`KEPT_FOR`], or when the
/// command's folder is removed, since then no executor is likely to come back.
pub(super) async fn offer(handover: Handover, dir: &OsStr, exit: watch::Receiver<Option<Exit>>) {
    let Ok(listener) = UnixListener::bind(format!("\0{}", handover.address)) else { return };
    let mut ended = exit.clone();
    let expiry = async {
        drop(ended.wait_for(Option::is_some).await);
        let removed = async {
            while Path::new(dir).exists() {
                sleep(Duration::from_secs(10)).await;
            }
        };
        let _ = timeout(KEPT_FOR, removed).await;
    };
    let serving = async {
        while let Ok((stream, _)) = listener.accept().await {
            if let Ok(socket) = checked(stream)
                && send_exit(socket, &handover.note, exit.clone()).await.is_some()
            {
                return;
            }
        }
    };
    tokio::select! {
        () = expiry => {}
        () = serving => {}
    }
}

async fn send_exit(
    mut socket: GuardSocket,
    note: &Bytes,
    mut exit: watch::Receiver<Option<Exit>>,
) -> Option<()> {
    socket.send(note, &[]).await.ok()?;
    let exit = tokio::select! {
        exit = async { exit.wait_for(Option::is_some).await.ok()?.clone() } => exit?,
        // The successor says nothing before it has the exit, so it is gone too.
        _ = socket.receive::<GuardRequest>() => return None,
    };
    socket.send(&exit, &[]).await.ok()?;
    matches!(socket.receive().await?, (GuardRequest::Stored, _)).then_some(())
}

/// The successor's side: a guard whose executor has died.
pub(crate) struct Survivor(GuardSocket);

impl Survivor {
    /// The addresses that begin with `prefix`.
    pub fn find(prefix: &str) -> Vec<String> {
        let sockets = std::fs::read("/proc/net/unix").unwrap_or_default();
        let sockets = String::from_utf8_lossy(&sockets);
        let names = sockets.lines().filter_map(|line| Some(line.split_once(" @")?.1));
        names.filter(|name| name.starts_with(prefix)).map(String::from).collect()
    }

    /// Also returns the note.
    pub async fn meet(address: &str) -> Option<(Self, Bytes)> {
        let stream = UnixStream::connect(format!("\0{address}")).await;
        let mut socket = stream.and_then(checked).ok()?;
        let (note, _) = socket.receive().await?;
        Some((Self(socket), note))
    }

    /// `None` if the guard dies first.
    pub async fn exit(&mut self) -> Option<Exit> {
        self.0.receive().await.map(|(exit, _)| exit)
    }

    /// Lets the guard go, and waits until it no longer listens.
    pub async fn confirm_stored(mut self) {
        if self.0.send(&GuardRequest::Stored, &[]).await.is_ok() {
            self.0.receive::<()>().await;
        }
    }
}
