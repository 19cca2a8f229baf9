//! A `nats-server` that lives as long as this process.

use std::{
    ffi::{OsStr, OsString},
    fs::{File, TryLockError},
    io::ErrorKind,
    net::{Ipv4Addr, SocketAddr},
    path::Path,
    process::Stdio,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail};
use keylane_service::broker::{OLDEST_SERVER, is_supported_server};
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::{
    io::{AsyncBufReadExt, BufReader, Split},
    process::{Child, ChildStderr, Command},
};
use tokio_util::sync::CancellationToken;

/// A shell script that stops the server when the script's stdin closes, which happens however this
/// process dies. The script closes its own stderr, so that pipe ends exactly when the server exits.
const SUPERVISOR: &str = r#""$@" </dev/null & exec 2>&-; read -r _; kill $!; wait"#;
const PATIENCE: Duration = Duration::from_secs(10);
const STORE_LIMIT_KEY: &str = "max_file_store: ";
/// Enough for the default caps of a pipeline's streams.
const DEFAULT_CAPS: u64 = 10 << 30;

pub struct NatsServer {
    supervisor: Child,
    addr: SocketAddr,
    exited: CancellationToken,
}

type ServerLog = Split<BufReader<ChildStderr>>;

impl NatsServer {
    /// Returns once it takes connections. Its streams go under `data`.
    pub async fn start(addr: SocketAddr, data: &Path, sync: bool) -> Result<Self> {
        let program = std::env::var_os("KEYLANE_NATS_SERVER").filter(|path| !path.is_empty());
        let program = program.unwrap_or_else(|| OsString::from("nats-server"));
        check_version(&program).await?;
        let lock = lock(data).await?;
        let settings = data.join("nats-server.conf");
        let interval = if sync { "always" } else { "\"2m\"" };
        let room = room(data, &std::fs::read_to_string(&settings).unwrap_or_default())?;
        let text = format!("jetstream {{ sync_interval: {interval}, {STORE_LIMIT_KEY}{room} }}\n");
        std::fs::write(&settings, text)
            .with_context(|| format!("cannot write {}", settings.display()))?;
        let port = if addr.port() == 0 { -1 } else { i32::from(addr.port()) };

        let mut supervisor = Command::new("/bin/sh")
            .args(["-c", SUPERVISOR, "nats-server-keeper"])
            .arg(program)
            .args(["--addr", &addr.ip().to_string(), &format!("--port={port}"), "--config"])
            .arg(settings)
            .arg("--store_dir")
            .arg(data)
            .stdin(Stdio::piped())
            // The server never writes to stdout. Passing the lock as stdout keeps it held until the
            // server exits.
            .stdout(lock)
            .stderr(Stdio::piped())
            // Its own process group keeps Ctrl-C from stopping it, because the services need the
            // broker while they drain.
            .process_group(0)
            .spawn()
            .context("cannot start nats-server through /bin/sh")?;
        let stderr = supervisor.stderr.take().context("nats-server has no stderr")?;
        let mut log = BufReader::new(stderr).split(b'\n');
        let addr = SocketAddr::new(addr.ip(), ready(&mut log, addr).await?);
        tracing::info!(service = "broker", %addr, "listening");
        if !addr.ip().is_loopback() {
            tracing::warn!(%addr, "the broker asks for no credentials, and is open beyond loopback");
        }
        let exited = CancellationToken::new();
        let at_end = exited.clone().drop_guard();
        tokio::spawn(async move {
            while next_line(&mut log).await.is_some() {}
            drop(at_end);
        });
        Ok(Self { supervisor, addr, exited })
    }

    pub fn url(&self) -> String {
        match self.addr.ip().is_unspecified() {
            true => format!("nats://{}:{}", Ipv4Addr::LOCALHOST, self.addr.port()),
            false => format!("nats://{}", self.addr),
        }
    }

    pub async fn exited(&mut self) {
        self.exited.cancelled().await;
    }

    pub async fn stop(mut self) {
        // Waiting closes the supervisor's stdin, which stops the server.
        if tokio::time::timeout(PATIENCE, self.supervisor.wait()).await.is_err()
            && let Some(group) =
                self.supervisor.id().and_then(|id| Pid::from_raw(id.try_into().ok()?))
        {
            let _ = kill_process_group(group, Signal::KILL);
        }
    }
}

/// Three quarters of the free disk, as the server would take by itself, but never less than under the
/// `last` settings. The streams' caps must still fit, however much else has been stored since.
fn room(data: &Path, last: &str) -> Result<u64> {
    let disk = rustix::fs::statvfs(data)
        .with_context(|| format!("cannot tell the free space in {}", data.display()))?;
    let stated =
        last.split_once(STORE_LIMIT_KEY).and_then(|(_, rest)| rest.split(' ').next()?.parse().ok());
    // Release 0.1 stated none.
    let before = stated.unwrap_or(if last.is_empty() { 0 } else { DEFAULT_CAPS });
    Ok(before.max(disk.f_bavail.saturating_mul(disk.f_frsize) / 4 * 3))
}

async fn check_version(program: &OsStr) -> Result<()> {
    let name = program.display();
    let problem = match Command::new(program).arg("--version").stdin(Stdio::null()).output().await {
        Ok(output) => match String::from_utf8_lossy(&output.stdout).trim().rsplit_once(" v") {
            Some((_, version)) if is_supported_server(version) => return Ok(()),
            Some((_, version)) => format!("{name} is version {version}, which is too old"),
            None => format!("{name} does not tell its version as nats-server does"),
        },
        Err(error) if error.kind() == ErrorKind::NotFound => format!("{name} was not found"),
        Err(error) => format!("cannot run {name}: {error}"),
    };
    bail!(
        "{problem}; `keylane dev` needs nats-server {OLDEST_SERVER} or newer. Get one by any of:
  brew install nats-server
  sudo apt install nats-server        (Debian 13 or later)
  go install github.com/nats-io/nats-server/v2@latest
  a download from https://github.com/nats-io/nats-server/releases
Put it on PATH or name it in KEYLANE_NATS_SERVER. Or use a running broker: --nats URL"
    )
}

/// Locks the folder, because two servers would damage it. It waits a little, because the server of
/// a killed `dev` takes a moment to exit.
async fn lock(data: &Path) -> Result<File> {
    let cannot = || format!("cannot use {}; pick another --data", data.display());
    let file = File::create(data.join("nats-server.lock")).with_context(cannot)?;
    let start = Instant::now();
    loop {
        match file.try_lock() {
            Ok(()) => return Ok(file),
            Err(TryLockError::Error(error)) => return Err(error).with_context(cannot),
            Err(TryLockError::WouldBlock) if start.elapsed() > PATIENCE / 3 => {
                bail!("another `keylane dev` uses {}; stop it, or set --data", data.display())
            }
            Err(TryLockError::WouldBlock) => tokio::time::sleep(Duration::from_millis(50)).await,
        }
    }
}

/// Waits until the server is ready, and returns its port.
async fn ready(log: &mut ServerLog, addr: SocketAddr) -> Result<u16> {
    let (mut port, mut last) = (None, String::new());
    while let Some(line) = next_line(log).await {
        if line.contains("Listening for client connections on") {
            port = line.rsplit(':').next().and_then(|port| port.trim().parse().ok());
        } else if line.ends_with("Server is ready") {
            return port.context("nats-server did not say where it listens");
        } else if line.contains("address already in use") {
            bail!(
                "{addr} is taken. If a broker with JetStream runs there, use it with \
                 --nats nats://{addr}; else pick another address with --broker"
            );
        }
        last = line;
    }
    bail!("nats-server exited at start: {last}")
}

/// Reads a line of the server's log, and copies its complaints to our log.
async fn next_line(log: &mut ServerLog) -> Option<String> {
    let line = String::from_utf8_lossy(&log.next_segment().await.ok()??).into_owned();
    let complaint = ["[WRN] ", "[ERR] ", "[FTL] "].iter().find_map(|level| line.split_once(level));
    match complaint {
        Some((_, text)) => tracing::warn!("nats-server: {text}"),
        None => tracing::debug!("nats-server: {line}"),
    }
    Some(line)
}
