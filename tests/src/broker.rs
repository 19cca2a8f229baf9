//! One real `nats-server`.

use std::{
    net::SocketAddr,
    path::{Path, PathBuf},
    process::{Command, Stdio},
    sync::Mutex,
};

use async_nats::jetstream;
use tempfile::TempDir;
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::TcpStream,
};

use crate::{Port, Process, Signal, in_time, nats_server};

/// A server with JetStream, which keeps its address and store through restarts.
///
/// [`Broker::start`] gives a plain one. Otherwise set up a [`Broker::down`] and bring it
/// [`up`](Broker::up).
pub struct Broker {
    process: Mutex<Option<Process>>,
    program: PathBuf,
    config: String,
    jetstream: String,
    room: String,
    port: Port,
    dir: TempDir,
}

impl Broker {
    pub async fn start() -> Self {
        Self::down().started().await
    }

    /// A broker that has an address, but does not run yet.
    pub fn down() -> Self {
        Self {
            process: Mutex::default(),
            program: nats_server().into(),
            config: String::new(),
            jetstream: String::new(),
            // The store's limit is only a promise. This one fits two pipelines' default caps.
            room: "64GB".into(),
            port: Port::reserve(),
            dir: TempDir::new().unwrap(),
        }
    }

    /// Sets further lines for the server's config file.
    pub fn config(mut self, lines: &str) -> Self {
        self.config = lines.into();
        self
    }

    /// Sets further lines for its `jetstream` block.
    pub fn jetstream_config(mut self, lines: &str) -> Self {
        self.jetstream = lines.into();
        self
    }

    /// Sets its `max_file_store`.
    pub fn room(mut self, size: &str) -> Self {
        self.room = size.into();
        self
    }

    pub fn program(mut self, path: &Path) -> Self {
        self.program = path.into();
        self
    }

    pub async fn started(self) -> Self {
        self.up().await;
        self
    }

    /// Starts it, for the first time or again, and waits until it takes clients.
    pub async fn up(&self) {
        let (addr, store) = (self.addr(), self.store());
        let name = format!("broker-{}", addr.port());
        let config = format!(
            "server_name: {name}\nlisten: {addr}\n{}\n\
             jetstream {{\nstore_dir: {store:?}\nmax_file_store: {}\n{}\n}}\n",
            self.config, self.room, self.jetstream
        );
        let file = self.dir.path().join("server.conf");
        std::fs::write(&file, config).unwrap();
        let mut command = Command::new(&self.program);
        let process = Process::spawn(&name, command.arg("-c").arg(file).stdin(Stdio::null()));
        *self.process.lock().unwrap() = Some(process.clone());
        process.mentioned("Server is ready").await;
    }

    /// Shuts it down in good order.
    pub async fn stop(&self) {
        self.process().signal(Signal::INT);
        self.process().exited().await;
    }

    pub async fn kill(&self) {
        self.process().kill().await;
    }

    pub async fn restart(&self) {
        self.stop().await;
        self.up().await;
    }

    pub fn freeze(&self) {
        self.process().freeze();
    }

    pub fn thaw(&self) {
        self.process().thaw();
    }

    pub fn process(&self) -> Process {
        self.process.lock().unwrap().clone().expect("the broker was never up")
    }

    pub fn addr(&self) -> SocketAddr {
        self.port.addr()
    }

    pub fn url(&self) -> String {
        format!("nats://{}", self.addr())
    }

    /// The folder that JetStream writes to.
    pub fn store(&self) -> PathBuf {
        self.dir.path().join("store")
    }

    /// Whether the running server is at least this release of 2.x.
    pub async fn is_at_least(&self, minor: i64) -> bool {
        self.client().await.is_server_compatible(2, minor, 0)
    }

    /// A new connection, without credentials.
    pub async fn client(&self) -> async_nats::Client {
        connect(&self.url()).await
    }

    pub async fn jetstream(&self) -> jetstream::Context {
        jetstream::new(self.client().await)
    }

    /// Publishes over a bare socket what no client would, and returns the JetStream ack.
    /// `headers` is empty, or the whole block from `NATS/1.0` to the blank line.
    pub async fn publish_raw(
        &self,
        subject: &[u8],
        headers: &[u8],
        body: &[u8],
    ) -> serde_json::Value {
        let (verb, sizes) = match headers.len() {
            0 => ("PUB ", format!(" raw.ack {}\r\n", body.len())),
            size => ("HPUB ", format!(" raw.ack {size} {}\r\n", size + body.len())),
        };
        let hello = b"CONNECT {\"verbose\":false,\"headers\":true}\r\nSUB raw.ack 1\r\n";
        let frame = [hello, verb.as_bytes(), subject, sizes.as_bytes(), headers, body, b"\r\n"];
        let mut socket = TcpStream::connect(self.addr()).await.unwrap();
        socket.write_all(&frame.concat()).await.unwrap();
        let mut lines = BufReader::new(socket).lines();
        loop {
            let line = in_time("an ack", lines.next_line()).await.unwrap().expect("it hung up");
            assert!(!line.starts_with("-ERR"), "{line}");
            if let Ok(ack) = serde_json::from_str(&line) {
                return ack;
            }
        }
    }
}

/// Connects to one URL or several with commas between, and comes back quickly after an outage.
pub(crate) async fn connect(urls: &str) -> async_nats::Client {
    let urls: Vec<_> = urls.split(',').collect();
    crate::eventually("a connection to the broker", || {
        async_nats::ConnectOptions::new()
            .reconnect_delay_callback(|tries| {
                std::time::Duration::from_millis(50 * tries.min(4) as u64)
            })
            .ping_interval(std::time::Duration::from_secs(2))
            .connect(&urls)
    })
    .await
}
