//! The broker and processes of one case, and removing them afterwards.

use std::{ffi::OsString, net::SocketAddr, path::Path, process::Stdio, time::Duration};

use anyhow::{Context, Result};
use keylane_config::{Config, Secret};
use keylane_service::{
    broker::{Broker, code},
    random::nonce,
};
use serde_json::Value;
use tempfile::TempDir;
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::{Child, Command},
    sync::mpsc,
};

use super::{baseline_names, worker::Role};
use crate::{args::Global, pipeline, services::NatsServer};

pub const PATIENCE: Duration = Duration::from_secs(60);
/// The unit in which Linux reports CPU time.
pub const CLOCK_TICK: Duration = Duration::from_millis(10);

pub struct Rig {
    pub broker: Broker,
    pub workers: Vec<Worker>,
    config: Config,
    server: Option<NatsServer>,
    /// How a worker finds the broker. The URL goes in a variable, since it may hold a password.
    variables: Vec<(&'static str, OsString)>,
    folder: TempDir,
}

impl Rig {
    /// With `users_broker`, runs on that broker under an unused pipeline name. Otherwise it starts
    /// a broker.
    pub async fn new(users_broker: Option<&Global>, sync: bool) -> Result<Self> {
        let folder = tempfile::Builder::new().prefix("keylane-bench").tempdir()?;
        let name = format!("bench{:08x}", nonce() as u32);
        let mut config = Config { name, ..Config::default() };
        let (mut variables, mut server) = (Vec::new(), None);
        if let Some(global) = users_broker {
            config.nats = pipeline::config(global)?.nats;
            variables.extend(global.nats().map(|url| ("NATS_URL", url.into())));
            variables.extend(global.named_config().map(|path| ("KEYLANE_CONFIG", path.into())));
        } else {
            let started = server
                .insert(NatsServer::start(([127, 0, 0, 1], 0).into(), folder.path(), sync).await?);
            config.nats.urls = vec![Secret::Literal(started.url().into())];
            variables.extend([
                ("NATS_URL", started.url().into()),
                ("KEYLANE_CONFIG", folder.path().join("bench.toml").into()),
            ]);
        }
        let broker = Broker::connect(&config, "bench").await?;
        let rig = Self { broker, workers: Vec::new(), config, server, variables, folder };
        rig.configure("")?;
        Ok(rig)
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    pub fn replicas(&self) -> u8 {
        self.config.nats.replicas.unwrap_or(1)
    }

    /// Writes the config for workers that start after this call.
    pub fn configure(&self, toml: &str) -> Result<()> {
        Ok(std::fs::write(
            self.folder().join("bench.toml"),
            format!("name = {:?}\n{toml}", self.config.name),
        )?)
    }

    /// Starts a worker, and returns once it is ready.
    pub async fn start(&mut self, role: Role) -> Result<&mut Worker> {
        let (arguments, ready): (_, &[_]) = match role {
            Role::Ingest => ("ingest".into(), &["listening"]),
            Role::BareIngest => ("bare-ingest".into(), &["listening"]),
            Role::Target => ("target".into(), &["listening"]),
            Role::Coordinator => ("coordinator".into(), &["active", "standing by"]),
            Role::Executor { concurrency } => {
                (format!("executor {concurrency}"), &["holding slot"])
            }
        };
        let mut child = Command::new(std::env::current_exe()?)
            .arg("bench-worker")
            .arg(self.folder().join("bench.toml"))
            .args(arguments.split(' '))
            .envs(self.variables.iter().cloned())
            .env("KEYLANE_LOG", "info,keylane_coordinator::leader=debug")
            .stdin(Stdio::piped())
            .stderr(Stdio::piped())
            .kill_on_drop(true)
            .spawn()?;
        let mut lines = BufReader::new(child.stderr.take().context("no stderr")?).lines();
        let (sender, log) = mpsc::channel(4096);
        tokio::spawn(async move {
            while let Ok(Some(line)) = lines.next_line().await {
                // Drop the line if the queue is full, so that logging never blocks a worker.
                let _ = sender.try_send(line);
            }
        });
        let mut worker = Worker { role, child, log, ready: Value::Null };
        worker.ready = worker.logged(ready).await?;
        self.workers.push(worker);
        Ok(self.workers.last_mut().expect("just pushed"))
    }

    /// The CPU time that Keylane's own workers have used so far, if the system reports it.
    pub fn cpu(&self) -> Option<Duration> {
        self.cpu_of(|role| role != Role::Target)
    }

    pub fn cpu_of(&self, which: impl Fn(Role) -> bool) -> Option<Duration> {
        self.workers.iter().filter(|worker| which(worker.role)).map(Worker::cpu).sum()
    }

    /// Ends the workers and removes every stream.
    pub async fn reset(&mut self) -> Result<()> {
        for mut worker in self.workers.drain(..) {
            worker.kill().await?;
        }
        self.broker.destroy().await?;
        match self
            .broker
            .api::<Value>(
                &format!("STREAM.DELETE.{}", baseline_names::stream_name(&self.broker)),
                Value::Null,
            )
            .await
        {
            Err(error) if error.code() != Some(code::STREAM_NOT_FOUND) => Err(error.into()),
            _ => Ok(()),
        }
    }

    /// Sets the broker's URL for workers that start after this call, and returns the previous one.
    pub fn swap_url(&mut self, url: OsString) -> OsString {
        let own = self.variables.iter_mut().find(|(name, _)| *name == "NATS_URL");
        own.map(|(_, old)| std::mem::replace(old, url)).unwrap_or_default()
    }

    pub async fn clean_up(mut self) -> Result<()> {
        let removed = self.reset().await;
        if let Some(server) = self.server {
            server.stop().await;
        }
        removed.with_context(|| format!("cannot remove the streams named {}_*", self.config.name))
    }
}

pub struct Worker {
    pub role: Role,
    child: Child,
    log: mpsc::Receiver<String>,
    /// The log line with which it became ready.
    ready: Value,
}

impl Worker {
    pub fn address(&self) -> Result<SocketAddr> {
        Ok(self.ready["addr"].as_str().context("it does not listen")?.parse()?)
    }

    /// The next log line with one of these messages.
    pub async fn logged(&mut self, messages: &[&str]) -> Result<Value> {
        let mut last = String::new();
        loop {
            let line = tokio::time::timeout(PATIENCE, self.log.recv()).await.ok().flatten();
            last = line.with_context(|| {
                format!("a service never said {:?}; it last said: {last}", messages[0])
            })?;
            let line: Value = serde_json::from_str(&last).unwrap_or_default();
            if messages.iter().any(|message| line["message"] == *message) {
                return Ok(line);
            }
        }
    }

    /// The log lines not yet read.
    pub fn log(&mut self) -> Vec<Value> {
        std::iter::from_fn(|| self.log.try_recv().ok())
            .filter_map(|line| serde_json::from_str(&line).ok())
            .collect()
    }

    pub async fn kill(&mut self) -> Result<()> {
        Ok(self.child.kill().await?)
    }

    fn proc(&self, file: &str) -> Option<String> {
        std::fs::read_to_string(format!("/proc/{}/{file}", self.child.id()?)).ok()
    }

    fn cpu(&self) -> Option<Duration> {
        let stat = self.proc("stat")?;
        let ticks = stat.rsplit(") ").next()?.split(' ').skip(11).take(2);
        Some(CLOCK_TICK * ticks.map(|ticks| ticks.parse::<u32>().ok()).sum::<Option<u32>>()?)
    }

    /// Resident bytes.
    pub fn memory(&self) -> Result<f64> {
        let kib = || {
            self.proc("status")?
                .split("VmRSS:")
                .nth(1)?
                .split_whitespace()
                .next()?
                .parse::<f64>()
                .ok()
        };
        Ok(kib().context("memory can be measured only on Linux")? * 1024.0)
    }
}
