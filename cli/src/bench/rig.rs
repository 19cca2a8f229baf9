//! The broker and processes of one case, and removing them afterwards.

use std::{ffi::OsString, path::Path, process::Stdio, time::Duration};

use anyhow::{Context, Result};
use keylane_config::{Config, Secret};
use keylane_service::{
    broker::{Broker, code},
    random::nonce,
};
use serde_json::Value;
use tempfile::TempDir;
use tokio::process::Command;

use super::{baseline_names, process::RoleProcess, roles::Role};
use crate::{args::Global, pipeline, services::NatsServer};

pub struct Rig {
    pub broker: Broker,
    pub processes: Vec<RoleProcess>,
    config: Config,
    server: Option<NatsServer>,
    /// How a process finds the broker. The URL goes in a variable, since it may hold a password.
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
        let rig = Self { broker, processes: Vec::new(), config, server, variables, folder };
        rig.configure("")?;
        Ok(rig)
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    pub fn replicas(&self) -> u8 {
        self.config.nats.replicas.unwrap_or(1)
    }

    /// Writes the config for processes that start after this call.
    pub fn configure(&self, toml: &str) -> Result<()> {
        Ok(std::fs::write(
            self.folder().join("bench.toml"),
            format!("name = {:?}\n{toml}", self.config.name),
        )?)
    }

    /// Starts a process, and returns once it is ready.
    pub async fn start(&mut self, role: Role) -> Result<&mut RoleProcess> {
        let (arguments, ready): (_, &[_]) = match role {
            Role::Ingest => ("ingest".into(), &["listening"]),
            Role::BareIngest => ("bare-ingest".into(), &["listening"]),
            Role::Target => ("target".into(), &["listening"]),
            Role::Coordinator => ("coordinator".into(), &["active", "standing by"]),
            Role::Executor { concurrency } => {
                (format!("executor {concurrency}"), &["holding slot"])
            }
        };
        let child = Command::new(std::env::current_exe()?)
            .arg("bench-worker")
            .arg(self.folder().join("bench.toml"))
            .args(arguments.split(' '))
            .envs(self.variables.iter().cloned())
            .env("KEYLANE_LOG", "info,keylane_coordinator::leader=debug")
            .stdin(Stdio::piped())
            .stderr(Stdio::piped())
            .kill_on_drop(true)
            .spawn()?;
        let process = RoleProcess::when_ready(role, child, ready).await?;
        self.processes.push(process);
        Ok(self.processes.last_mut().expect("just pushed"))
    }

    pub async fn start_executors(&mut self, count: u32, concurrency: u32) -> Result<()> {
        for _ in 0..count {
            self.start(Role::Executor { concurrency }).await?;
        }
        Ok(())
    }

    /// The CPU time that Keylane's own processes have used so far, if the system reports it.
    pub fn cpu(&self) -> Option<Duration> {
        self.cpu_of(|role| role != Role::Target)
    }

    pub fn cpu_of(&self, which: impl Fn(Role) -> bool) -> Option<Duration> {
        self.processes.iter().filter(|process| which(process.role)).map(RoleProcess::cpu).sum()
    }

    /// Ends the processes and removes every stream.
    pub async fn reset(&mut self) -> Result<()> {
        for mut process in self.processes.drain(..) {
            process.kill().await?;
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

    /// Sets the broker's URL for processes that start after this call, and returns the previous one.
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
