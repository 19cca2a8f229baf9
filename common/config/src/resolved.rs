//! A config as the services use it: defaults filled in, paths absolute, every template valid.

use std::{collections::BTreeMap, path::PathBuf, sync::Arc, time::Duration};

use keylane_model::{Rules, Text};

use crate::passed_headers::PassedHeaders;
use crate::{finding::Finding, secret::Secret, test_case::TestCase};

/// The config's name when none is given.
pub const DEFAULT_FILE: &str = "keylane.toml";

#[derive(Clone, Debug)]
pub struct Config {
    pub name: String,
    /// The main file, by an absolute path.
    pub file: PathBuf,
    /// The main file's folder.
    pub dir: PathBuf,
    pub lease: Duration,
    pub takeover: Duration,
    pub history: Duration,
    pub nats: Nats,
    /// The settings in the file. They differ from `nats` once a flag has overridden that.
    pub nats_in_file: Nats,
    pub ingest: Ingest,
    /// Who may use the console and the API. `console.token` is the user [`User::CONSOLE`].
    pub users: Vec<User>,
    /// The base URL of an OpenTelemetry collector.
    pub otlp: Option<String>,
    pub sources: BTreeMap<Text, Source>,
    pub rules: Rules,
    /// The action of each route and of each group's steps. A route with `group` has no entry.
    pub actions: BTreeMap<Text, Action>,
    pub tests: Vec<TestCase>,
    /// What is allowed but cannot work as it is written, in the order of the file.
    pub warnings: Vec<Finding>,
    /// What can never work, such as a template that fails on every event. These fail `check`, but a
    /// service runs the rest.
    pub defects: Vec<Finding>,
}

impl Config {
    /// Whether any action has a log.
    pub fn keeps_logs(&self) -> bool {
        self.actions.values().any(|action| action.log.is_some())
    }
}

impl Default for Config {
    fn default() -> Self {
        Self {
            name: "keylane".into(),
            file: PathBuf::from(DEFAULT_FILE),
            dir: PathBuf::from("."),
            lease: Duration::from_secs(20),
            takeover: Duration::from_secs(3),
            history: Duration::from_secs(7 * 24 * 3600),
            nats: Nats::default(),
            nats_in_file: Nats::default(),
            ingest: Ingest::default(),
            users: Vec::new(),
            otlp: None,
            sources: BTreeMap::new(),
            rules: Rules::default(),
            actions: BTreeMap::new(),
            tests: Vec::new(),
            warnings: Vec::new(),
            defects: Vec::new(),
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct User {
    pub name: Text,
    pub tokens: Vec<Secret>,
    pub role: Role,
}

impl User {
    pub const CONSOLE: &str = "console";
}

/// Each may do what those before it may.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    Read,
    Operate,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Nats {
    /// Each may hold several URLs, separated by commas. An empty list means 127.0.0.1:4222.
    pub urls: Vec<Secret>,
    pub creds: Option<PathBuf>,
    pub nkey: Option<Secret>,
    pub user: Option<Secret>,
    pub password: Option<Secret>,
    pub token: Option<Secret>,
    /// If this is set, the connection must use TLS.
    pub tls: Option<NatsTls>,
    pub domain: Option<String>,
    pub replicas: Option<u8>,
    pub inbox_size: Option<u64>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct NatsTls {
    pub ca: Option<PathBuf>,
    pub identity: Option<Identity>,
    pub handshake_first: bool,
}

/// The PEM files of a certificate and its key.
#[derive(Clone, Debug, PartialEq)]
pub struct Identity {
    pub cert: PathBuf,
    pub key: PathBuf,
}

#[derive(Clone, Debug)]
pub struct Ingest {
    /// A sender may give any of these.
    pub tokens: Vec<Secret>,
    pub open: bool,
    pub max_body: u64,
    pub spool_size: u64,
    pub tls: Option<Identity>,
}

impl Default for Ingest {
    fn default() -> Self {
        Self {
            tokens: Vec::new(),
            open: false,
            max_body: 32 << 20,
            spool_size: 10 << 30,
            tls: None,
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Source {
    pub verify: Option<Verify>,
    /// A sender may give any of these.
    pub tokens: Vec<Secret>,
    /// Where a token may also come, in lower case.
    pub token_header: Option<String>,
    /// The methods that bring events. `None` is POST and PUT.
    pub methods: Option<Vec<http::Method>>,
    pub answer: Option<Answer>,
    pub handshake: Option<Handshake>,
    pub bridge: Option<Bridge>,
}

impl Source {
    /// The headers that hold credentials because this config says so. No event keeps them.
    pub fn credential_headers(&self) -> impl Iterator<Item = &str> {
        let signature = self.verify.as_ref().and_then(|verify| match &verify.scheme {
            Scheme::Hmac { header, .. } => Some(header.as_str()),
            _ => None,
        });
        signature.into_iter().chain(self.token_header.as_deref())
    }
}

/// A response of the source's own.
#[derive(Clone, Debug)]
pub struct Answer {
    pub status: http::StatusCode,
    /// A template.
    pub body: String,
    pub content_type: http::HeaderValue,
}

/// A request that only checks the URL, and runs nothing.
#[derive(Clone, Debug)]
pub struct Handshake {
    pub when: String,
    pub answer: Answer,
}

#[derive(Clone, Debug)]
pub struct Verify {
    pub scheme: Scheme,
    pub secrets: Vec<Secret>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Scheme {
    Github,
    Gitlab,
    Stripe,
    Slack,
    Standard,
    /// The header's name is in lower case.
    Hmac {
        header: String,
        hash: HashFunction,
    },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum HashFunction {
    Sha1,
    Sha256,
    Sha512,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Bridge {
    Subject(String),
    Stream { stream: String, filter: Option<String>, start: Start },
    Kv { bucket: String, start: Start },
    Cron { schedule: String, timezone: String },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Start {
    New,
    All,
}

#[derive(Clone, Debug)]
pub struct Action {
    pub kind: ActionKind,
    /// `None` under `idempotent = false`.
    pub timeout: Option<Duration>,
    pub stop_signal: StopSignal,
    /// The most output that is kept of one attempt, in bytes. `None` if it has no log.
    pub log: Option<u64>,
}

/// The signal that asks a command to stop.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum StopSignal {
    #[default]
    Term,
    Int,
    Hup,
    Quit,
    Usr1,
    Usr2,
}

/// Strings are templates unless their comment says otherwise.
#[derive(Clone, Debug)]
pub enum ActionKind {
    Exec {
        argv: Vec<String>,
        process: Process,
    },
    /// The script is never a template.
    Shell {
        script: String,
        process: Process,
    },
    Worker(Arc<Worker>),
    Http(Http),
    Publish(Publish),
    /// The name of a registered function.
    Handler(String),
}

/// Its templates know nothing of any event.
#[derive(Debug, PartialEq)]
pub struct Worker {
    pub argv: Vec<String>,
    pub process: Process,
    /// `None` is as many as the executor's concurrency calls for.
    pub processes: Option<u32>,
    pub tasks: u32,
    pub recycle: Option<u32>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Process {
    pub env: BTreeMap<String, Value>,
    pub dir: PathBuf,
}

#[derive(Clone, Debug)]
pub struct Http {
    pub url: Value,
    /// This is in upper case, and is not a template.
    pub method: String,
    pub passed: PassedHeaders,
    pub headers: BTreeMap<String, Value>,
    pub body: Option<String>,
    pub sign: Vec<Secret>,
}

#[derive(Clone, Debug)]
pub struct Publish {
    pub subject: String,
    pub passed: PassedHeaders,
    pub headers: BTreeMap<String, Value>,
    pub body: Option<String>,
    pub mode: PublishMode,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PublishMode {
    JetStream,
    Core,
    Request,
}

/// A secret is used as it is, never as a template.
#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    Template(String),
    Secret(Secret),
}
