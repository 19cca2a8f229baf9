//! A child process: its signals, its log and its end.

use std::{
    fs::File,
    io::{BufRead, BufReader, Seek},
    net::SocketAddr,
    os::unix::process::CommandExt,
    process::{Child, Command, ExitStatus, Stdio},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use rustix::process::{
    Pid, Signal, WaitId, WaitIdOptions, kill_process, kill_process_group, waitid,
};
use serde_json::{Map, Value};
use tempfile::NamedTempFile;

use crate::{eventually, http};

/// Of each log, when a test fails.
fn lines_shown() -> usize {
    std::env::var("KEYLANE_TEST_LOG_LINES").map_or(60, |lines| lines.parse().unwrap())
}

/// A handle on a process, which is killed when the last clone is dropped.
#[derive(Clone)]
pub struct Process(Arc<Inner>);

struct Inner {
    name: String,
    child: Mutex<Children>,
    /// Files rather than pipes, which would block the writer or be kept open by its children.
    stdout: NamedTempFile,
    stderr: NamedTempFile,
    log: Mutex<(BufReader<File>, Vec<Log>)>,
}

struct Children {
    child: Child,
    /// Kills the child when its stdin closes, which happens however the test's process ends.
    watchdog: Child,
}

/// One line of stderr. A line that is not JSON is all message.
#[derive(Clone, Debug)]
pub struct Log {
    pub message: String,
    /// The event's own fields, and `level`.
    pub fields: Map<String, Value>,
    pub line: String,
}

/// What a process that ended left behind.
#[derive(Clone, Debug)]
pub struct Output {
    /// `None` if a signal ended it.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Process {
    /// Starts any program in a process group of its own. `name` labels it in failures.
    pub fn spawn(name: &str, command: &mut Command) -> Self {
        let [stdout, stderr] = [(); 2].map(|()| NamedTempFile::new().unwrap());
        let child = command
            .stdout(stdout.reopen().unwrap())
            .stderr(stderr.reopen().unwrap())
            .process_group(0)
            .spawn()
            .unwrap_or_else(|error| panic!("cannot start {:?}: {error}", command.get_program()));
        let watchdog = Command::new("sh")
            .args(["-c", r#"read -r _; kill -9 "$0""#, &child.id().to_string()])
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .process_group(0)
            .spawn()
            .unwrap();
        Self(Arc::new(Inner {
            name: name.into(),
            child: Mutex::new(Children { child, watchdog }),
            log: Mutex::new((BufReader::new(stderr.reopen().unwrap()), Vec::new())),
            stdout,
            stderr,
        }))
    }

    pub fn pid(&self) -> u32 {
        self.0.children().child.id()
    }

    pub fn is_running(&self) -> bool {
        self.0.children().status().is_none()
    }

    /// Signals the process alone. Does nothing once it has ended.
    pub fn signal(&self, signal: Signal) {
        self.send(kill_process, signal);
    }

    /// Signals its whole group, as a terminal does.
    pub fn signal_group(&self, signal: Signal) {
        self.send(kill_process_group, signal);
    }

    fn send(&self, kill: fn(Pid, Signal) -> rustix::io::Result<()>, signal: Signal) {
        let mut children = self.0.children();
        if children.status().is_none() {
            kill(Pid::from_child(&children.child), signal).unwrap();
        }
    }

    /// Returns once every thread has stopped. On a busy machine some run on after the signal.
    pub fn freeze(&self) {
        self.signal(Signal::STOP);
        let mut children = self.0.children();
        if children.status().is_none() {
            let until = WaitIdOptions::STOPPED | WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
            let child = Pid::from_child(&children.child);
            rustix::io::retry_on_intr(|| waitid(WaitId::Pid(child), until)).unwrap();
        }
    }

    pub fn thaw(&self) {
        self.signal(Signal::CONT);
    }

    /// SIGKILL, and waits for the end.
    pub async fn kill(&self) {
        self.signal(Signal::KILL);
        self.exited().await;
    }

    /// SIGTERM, and expects exit status 0.
    pub async fn stop(&self) {
        self.signal(Signal::TERM);
        let code = self.exited().await.code;
        assert_eq!(code, Some(0), "{} did not stop cleanly", self.0.name);
    }

    /// Waits for it to end by itself.
    pub async fn exited(&self) -> Output {
        let what = format!("{} to exit", self.0.name);
        let status = eventually(&what, || async { self.0.children().status() }).await;
        Output { code: status.code(), stdout: self.stdout(), stderr: self.stderr() }
    }

    pub fn stdout(&self) -> String {
        text(&self.0.stdout)
    }

    pub fn stderr(&self) -> String {
        text(&self.0.stderr)
    }

    /// The lines so far whose message contains `text`.
    pub fn logs(&self, text: &str) -> Vec<Log> {
        self.0.log().1.iter().filter(|log| log.message.contains(text)).cloned().collect()
    }

    /// Waits for the first line whose message is exactly `message`.
    pub async fn logged(&self, message: &str) -> Log {
        self.logged_times(message, 1).await
    }

    /// Waits until `message` has been logged `times` times, and returns that line.
    pub async fn logged_times(&self, message: &str, times: usize) -> Log {
        self.nth_log(message, times - 1, |log| log.message == message).await
    }

    /// Waits for the first line that contains `text`, in its message or any field.
    pub async fn mentioned(&self, text: &str) -> Log {
        self.log_where(text, |log| log.line.contains(text)).await
    }

    /// Waits for the first line that matches.
    pub async fn log_where(&self, what: &str, matches: impl Fn(&Log) -> bool) -> Log {
        self.nth_log(what, 0, matches).await
    }

    async fn nth_log(&self, what: &str, n: usize, matches: impl Fn(&Log) -> bool) -> Log {
        let what = format!("{} to log {what:?}", self.0.name);
        eventually(&what, || async {
            let running = self.is_running();
            let found = self.0.log().1.iter().filter(|log| matches(log)).nth(n).cloned();
            assert!(running || found.is_some(), "it exited while the test waited for {what}");
            found
        })
        .await
    }

    /// Where it listens as `ingest`, `admin` or `broker`.
    pub async fn addr(&self, service: &str) -> SocketAddr {
        let listening = |log: &Log| log.message == "listening" && log.field("service") == service;
        let log = self.log_where(&format!("listening as {service}"), listening).await;
        log.field("addr").parse().unwrap()
    }

    /// The slot that an executor took last; waits for its first.
    pub async fn slot(&self) -> u32 {
        self.logged("holding slot").await;
        self.logs("holding slot").last().unwrap().field("slot").parse().unwrap()
    }

    /// Whether a coordinator last said that it is active.
    pub fn is_active(&self) -> bool {
        let log = self.0.log();
        let mut messages = log.1.iter().map(|log| &*log.message);
        messages.rfind(|message| ["active", "standing by"].contains(message)) == Some("active")
    }

    /// The status and body of a page on its admin port, such as `/readyz`.
    pub async fn admin(&self, path: &str) -> (u16, String) {
        let url = format!("http://{}{path}", self.addr("admin").await);
        let response = http().get(url).send().await.unwrap();
        (response.status().as_u16(), response.text().await.unwrap())
    }

    /// Waits until `/readyz` says so.
    pub async fn ready(&self) {
        eventually(&format!("{} to be ready", self.0.name), || async {
            let (status, body) = self.admin("/readyz").await;
            if status == 200 { Ok(()) } else { Err(body) }
        })
        .await;
    }

    /// The sum of a metric's series that have all the given labels, or `None` if there is none.
    pub async fn metric(&self, name: &str, labels: &[(&str, &str)]) -> Option<f64> {
        let (_, page) = self.admin("/metrics").await;
        page.lines()
            .filter_map(|line| line.strip_prefix(name)?.rsplit_once(' '))
            .filter(|(series, _)| series.is_empty() || series.starts_with('{'))
            .filter(|(series, _)| {
                labels.iter().all(|(label, value)| series.contains(&format!("{label}={value:?}")))
            })
            .map(|(_, value)| value.parse::<f64>().unwrap())
            .reduce(|sum, value| sum + value)
    }
}

impl Inner {
    fn children(&self) -> MutexGuard<'_, Children> {
        self.child.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn log(&self) -> MutexGuard<'_, (BufReader<File>, Vec<Log>)> {
        let mut guard = self.log.lock().unwrap_or_else(PoisonError::into_inner);
        let (reader, lines) = &mut *guard;
        let mut line = Vec::new();
        while reader.read_until(b'\n', &mut line).unwrap() > 0 && line.ends_with(b"\n") {
            lines.push(Log::parse(String::from_utf8_lossy(&line).trim_end()));
            line.clear();
        }
        Seek::seek_relative(reader, -(line.len() as i64)).unwrap();
        guard
    }
}

impl Children {
    fn status(&mut self) -> Option<ExitStatus> {
        let status = self.child.try_wait().unwrap()?;
        // From here on the child's pid may be someone else's.
        end(&mut self.watchdog);
        Some(status)
    }
}

impl Drop for Inner {
    fn drop(&mut self) {
        let mut children = self.children();
        let state = children.status().map_or("running".into(), |status| status.to_string());
        end(&mut children.watchdog);
        end(&mut children.child);
        if std::thread::panicking() {
            eprintln!("---- {} ({state}) ----", self.name);
            for output in [text(&self.stdout), text(&self.stderr)] {
                let earlier = output.lines().count().saturating_sub(lines_shown());
                output.lines().skip(earlier).for_each(|line| eprintln!("{line:.600}"));
            }
        }
    }
}

fn end(child: &mut Child) {
    let _ = child.kill();
    let _ = child.wait();
}

fn text(file: &NamedTempFile) -> String {
    String::from_utf8_lossy(&std::fs::read(file).unwrap_or_default()).into()
}

impl Log {
    fn parse(line: &str) -> Self {
        let mut fields: Map<String, Value> = serde_json::from_str(line).unwrap_or_default();
        if let Some(Value::Object(nested)) = fields.remove("fields") {
            fields.extend(nested);
        }
        let message = fields.get("message").and_then(Value::as_str).unwrap_or(line).into();
        Self { message, fields, line: line.into() }
    }

    /// A field as text; empty if it is absent.
    pub fn field(&self, name: &str) -> String {
        match self.fields.get(name) {
            Some(Value::String(text)) => text.clone(),
            Some(other) => other.to_string(),
            None => String::new(),
        }
    }
}

impl Output {
    /// Expects this exit status.
    #[track_caller]
    pub fn expect(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "stdout: {}\nstderr: {}", self.stdout, self.stderr);
        self
    }

    /// Expects `text` on stdout or stderr.
    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        let found = self.stdout.contains(text) || self.stderr.contains(text);
        assert!(found, "no {text:?} in\nstdout: {}\nstderr: {}", self.stdout, self.stderr);
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error}: {self:?}"))
    }
}
