//! A pipeline under test: its folder, its config and its processes.

mod observe;
mod send;
mod tune;

use std::{
    collections::BTreeMap,
    ffi::OsString,
    io::{Seek, Write},
    net::SocketAddr,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::{Command, Stdio},
    sync::{Mutex, MutexGuard},
};

use async_nats::jetstream;
use tempfile::TempDir;

use crate::{History, Outcomes, Output, Process, Receiver, broker::connect, keylane, nats_server};

/// A config whose one route, `job`, calls the pipeline's receiver and retries quickly. Put
/// top-level keys before it, and more of the route's keys after it.
pub const RECORDED: &str = r#"
[routes.job]
http = { url = "$RECEIVER/job" }
backoff = { min = "10ms", max = "100ms" }
"#;

const ANY_PORT: &str = "127.0.0.1:0";

/// A temporary folder with a `keylane.toml`, in which commands run. Its processes live until it
/// is dropped, whether or not the test keeps their handles.
pub struct Pipeline {
    state: Mutex<State>,
    name: String,
    receiver: Receiver,
    http: reqwest::Client,
    jetstream: tokio::sync::OnceCell<jetstream::Context>,
    outcomes: tokio::sync::Mutex<Outcomes>,
    dir: TempDir,
}

#[derive(Default)]
struct State {
    processes: Vec<Process>,
    env: BTreeMap<String, OsString>,
    nats_url: Option<String>,
    ingest: Option<SocketAddr>,
    history: History,
}

pub struct Services {
    pub ingest: Process,
    pub coordinator: Process,
    pub executor: Process,
}

impl Pipeline {
    /// Commands get `nats_url` as `NATS_URL`. In `config`, `$RECEIVER` is the receiver's URL.
    pub async fn new(nats_url: &str, config: &str) -> Self {
        let pipeline = Self::without_broker(config).await;
        pipeline.state().nats_url = Some(nats_url.into());
        pipeline
    }

    /// For [`dev`](Self::dev), for commands that need no broker, and for a config that names one.
    pub async fn without_broker(config: &str) -> Self {
        let table = config.parse::<toml::Table>().unwrap_or_default();
        let name = table.get("name").and_then(toml::Value::as_str).unwrap_or("keylane");
        let pipeline = Self {
            state: Mutex::default(),
            name: name.into(),
            receiver: Receiver::start().await,
            http: crate::http_builder().build().unwrap(),
            jetstream: tokio::sync::OnceCell::new(),
            outcomes: Outcomes::of(name).into(),
            dir: TempDir::new().unwrap(),
        };
        pipeline.configure(config);
        pipeline
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    pub fn receiver(&self) -> &Receiver {
        &self.receiver
    }

    pub fn dir(&self) -> &Path {
        self.dir.path()
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir().join(name)
    }

    /// Replaces `keylane.toml`, which running services then reload.
    pub fn configure(&self, config: &str) {
        self.write("keylane.toml", config.replace("$RECEIVER", &self.receiver.url()));
    }

    /// Replaces a file of the folder in one step. One that begins with `#!` is executable.
    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        let (path, content) = (self.path(name), content.as_ref());
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        let mut file = tempfile::NamedTempFile::new_in(self.dir()).unwrap();
        file.write_all(content).unwrap();
        if content.starts_with(b"#!") {
            std::fs::set_permissions(&file, PermissionsExt::from_mode(0o755)).unwrap();
        }
        file.persist(&path).unwrap();
        path
    }

    /// A file of the folder; empty if it does not exist yet.
    pub fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    /// Sets a variable for whatever starts from now on.
    pub fn set_env(&self, name: &str, value: impl Into<OsString>) {
        self.state().env.insert(name.into(), value.into());
    }

    /// The test's own connection, made on first use.
    pub async fn jetstream(&self) -> &jetstream::Context {
        let connect = || async {
            let url = self.state().nats_url.clone().expect("the pipeline has no broker");
            // Boxed, since every future that may connect would otherwise be as large as this one.
            jetstream::new(Box::pin(connect(&url)).await)
        };
        self.jetstream.get_or_init(connect).await
    }

    /// Gives the test a connection with credentials or a domain, or one that avoids a proxy.
    pub fn connect_with(&self, jetstream: jetstream::Context) {
        assert!(self.jetstream.set(jetstream).is_ok(), "the test is already connected");
    }

    /// `keylane ARGS` in the folder, with `keylane` on PATH and none of the caller's settings.
    /// A service logs JSON, and takes any free port for each address that `args` leaves open.
    pub fn command(&self, args: &[&str]) -> Command {
        self.command_of(&keylane(), args)
    }

    /// A [`command`](Self::command) of another program, such as an earlier `keylane`.
    pub fn command_of(&self, program: &Path, args: &[&str]) -> Command {
        let mut command = Command::new(program);
        command.args(args).current_dir(self.dir()).stdin(Stdio::null());
        for (name, _) in std::env::vars_os() {
            let text = name.to_string_lossy().to_uppercase();
            let prefixes = ["KEYLANE_", "NATS_", "OTEL_", "CLICOLOR"];
            if prefixes.iter().any(|it| text.starts_with(it)) || text.ends_with("_PROXY") {
                command.env_remove(name);
            }
        }
        let path = std::env::var_os("PATH").unwrap_or_default();
        let path =
            [program.parent().unwrap().into()].into_iter().chain(std::env::split_paths(&path));
        command.env("PATH", std::env::join_paths(path).unwrap());

        let state = self.state();
        let has_broker = state.nats_url.is_some() || args.contains(&"--nats");
        let addresses: &[&str] = match args.first().copied() {
            Some("dev") if !has_broker => &["--admin", "--listen", "--broker"],
            Some("dev" | "ingest") => &["--admin", "--listen"],
            Some("coordinator" | "executor") => &["--admin"],
            _ => &[],
        };
        for flag in addresses.iter().filter(|flag| !args.contains(flag)) {
            command.args([flag, ANY_PORT]);
        }
        if !addresses.is_empty() {
            command.env("KEYLANE_LOG_FORMAT", "json");
        }
        command.env("KEYLANE_NATS_SERVER", nats_server());
        command.envs(state.nats_url.iter().map(|url| ("NATS_URL", url))).envs(&state.env);
        command
    }

    /// `sh` in the folder, with the variables that a [`command`](Self::command) gets.
    pub fn shell(&self) -> Command {
        let mut shell = Command::new("sh");
        for (name, value) in self.command(&[]).get_envs() {
            match value {
                Some(value) => shell.env(name, value),
                None => shell.env_remove(name),
            };
        }
        shell.current_dir(self.dir()).stdin(Stdio::null());
        shell
    }

    /// Starts a [`command`](Self::command) that the test has adjusted.
    pub fn launch(&self, command: &mut Command) -> Process {
        let args: Vec<_> = command.get_args().map(|arg| arg.to_string_lossy()).collect();
        let process = Process::spawn(&format!("`{:.60}`", args.join(" ")), command);
        self.state().processes.push(process.clone());
        process
    }

    /// Starts `keylane ARGS` and waits for nothing.
    pub fn spawn(&self, args: &[&str]) -> Process {
        self.launch(&mut self.command(args))
    }

    /// Runs `keylane ARGS` to its end.
    pub async fn run(&self, args: &[&str]) -> Output {
        self.run_with_stdin(args, "").await
    }

    pub async fn run_with_stdin(&self, args: &[&str], stdin: impl AsRef<[u8]>) -> Output {
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(stdin.as_ref()).and_then(|()| file.rewind()).unwrap();
        let name = format!("`{:.60}`", args.join(" "));
        Process::spawn(&name, self.command(args).stdin(file)).exited().await
    }

    /// Runs `keylane ARGS --json`, which must succeed.
    pub async fn json(&self, args: &[&str]) -> serde_json::Value {
        self.run(&[args, &["--json"]].concat()).await.expect(0).json()
    }

    /// Starts an ingest, with its spool in `spool/`, and sends to it from now on.
    pub async fn ingest(&self) -> Process {
        let ingest = self.spawn(&["ingest", "--data", "spool"]);
        self.send_to(&ingest).await;
        ingest
    }

    /// Sends HTTP to this process from now on, once it listens.
    pub async fn send_to(&self, ingest: &Process) {
        let addr = ingest.addr("ingest").await;
        self.state().ingest = Some(addr);
    }

    /// Starts a coordinator, and waits until it is active or stands by.
    pub async fn coordinator(&self) -> Process {
        let coordinator = self.spawn(&["coordinator"]);
        let roles = ["active", "standing by"];
        coordinator.log_where("its role", |log| roles.contains(&&*log.message)).await;
        coordinator
    }

    /// Starts an executor, and waits until it holds a slot.
    pub async fn executor(&self, name: &str) -> Process {
        let executor = self.spawn(&["executor", "--name", name]);
        executor.slot().await;
        executor
    }

    /// Starts one of each service, and waits until they are ready.
    pub async fn start_all(&self) -> Services {
        let (ingest, coordinator, executor) =
            tokio::join!(self.ingest(), self.coordinator(), self.executor("first"));
        coordinator.logged("active").await;
        ingest.ready().await;
        Services { ingest, coordinator, executor }
    }

    /// Starts `keylane dev` and waits until it is ready. Later commands use its broker.
    pub async fn dev(&self) -> Process {
        let dev = self.spawn(&["dev", "--data", "dev"]);
        if self.state().nats_url.is_none() {
            let url = format!("nats://{}", dev.addr("broker").await);
            self.state().nats_url = Some(url);
        }
        self.send_to(&dev).await;
        dev.logged("active").await;
        dev.slot().await;
        dev
    }
}
