//! One of the benchmark's child processes: its log, its CPU time and its memory.

use std::{net::SocketAddr, time::Duration};

use anyhow::{Context, Result};
use serde_json::Value;
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::Child,
    sync::mpsc,
};

use super::roles::Role;

pub const TIMEOUT: Duration = Duration::from_secs(60);

/// The unit in which Linux reports CPU time.
pub const CLOCK_TICK: Duration = Duration::from_millis(10);

pub struct RoleProcess {
    pub role: Role,
    child: Child,
    log: mpsc::Receiver<String>,
    /// The log line with which it became ready.
    ready: Value,
}

impl RoleProcess {
    /// Follows the child's log, and returns once that has one of the `ready` messages.
    pub async fn when_ready(role: Role, mut child: Child, ready: &[&str]) -> Result<Self> {
        let mut lines = BufReader::new(child.stderr.take().context("no stderr")?).lines();
        let (sender, log) = mpsc::channel(4096);
        tokio::spawn(async move {
            while let Ok(Some(line)) = lines.next_line().await {
                // Drop the line if the queue is full, so that logging never blocks a process.
                let _ = sender.try_send(line);
            }
        });
        let mut process = Self { role, child, log, ready: Value::Null };
        process.ready = process.logged(ready).await?;
        Ok(process)
    }

    pub fn address(&self) -> Result<SocketAddr> {
        Ok(self.ready["addr"].as_str().context("it does not listen")?.parse()?)
    }

    /// The next log line with one of these messages.
    pub async fn logged(&mut self, messages: &[&str]) -> Result<Value> {
        let mut last = String::new();
        loop {
            let line = tokio::time::timeout(TIMEOUT, self.log.recv()).await.ok().flatten();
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

    pub fn cpu(&self) -> Option<Duration> {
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
