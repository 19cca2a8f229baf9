//! The target of `http` actions: it records each call, and answers as the test says.

use std::{
    net::SocketAddr,
    ops::Deref,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use axum::{
    extract::{DefaultBodyLimit, State},
    http::{HeaderMap, Method, Uri},
    response::Response,
};
use bytes::Bytes;
use tokio::{net::TcpListener, sync::watch, task::JoinHandle};

use crate::{Run, eventually};

/// An HTTP server that takes any request. Until told otherwise it answers 200 at once.
pub struct Receiver {
    addr: SocketAddr,
    shared: Arc<Mutex<Shared>>,
    server: JoinHandle<()>,
}

type OnCall<T> = Box<dyn FnMut(&Call) -> T + Send>;

struct Shared {
    calls: Vec<Call>,
    script: OnCall<Answer>,
    holds: Vec<(OnCall<bool>, Gate)>,
}

/// One request. It derefs to the [`Run`] that its `Keylane-*` headers describe.
#[derive(Clone, Debug)]
pub struct Call {
    pub run: Run,
    pub method: Method,
    pub uri: Uri,
    pub headers: HeaderMap,
    pub body: Bytes,
}

#[derive(Clone, Debug)]
pub struct Answer {
    status: u16,
    headers: Vec<(String, String)>,
    body: Bytes,
    takes: Duration,
}

/// Holds calls back until it is opened.
#[derive(Clone)]
pub struct Gate(watch::Sender<bool>);

impl Receiver {
    pub async fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let addr = listener.local_addr().unwrap();
        let script = Box::new(|_: &Call| Answer::ok());
        let shared = Arc::new(Mutex::new(Shared { calls: Vec::new(), script, holds: Vec::new() }));
        let app = axum::Router::new()
            .fallback(receive)
            .layer(DefaultBodyLimit::disable())
            .with_state(shared.clone());
        let server = tokio::spawn(async { axum::serve(listener, app).await.unwrap() });
        Self { addr, shared, server }
    }

    /// With no slash at the end.
    pub fn url(&self) -> String {
        format!("http://{}", self.addr)
    }

    /// Decides each answer from now on, as its call arrives.
    pub fn answer(&self, script: impl FnMut(&Call) -> Answer + Send + 'static) {
        self.shared.lock().unwrap().script = Box::new(script);
    }

    /// From now on, calls that match get their answer only once the gate is open.
    pub fn hold(&self, matches: impl FnMut(&Call) -> bool + Send + 'static) -> Gate {
        let gate = Gate(watch::Sender::new(false));
        self.shared.lock().unwrap().holds.push((Box::new(matches), gate.clone()));
        gate
    }

    /// Every call so far, in the order of arrival.
    pub fn calls(&self) -> Vec<Call> {
        self.calls_where(|_| true)
    }

    pub fn calls_where(&self, matches: impl Fn(&Call) -> bool) -> Vec<Call> {
        self.shared.lock().unwrap().calls.iter().filter(|call| matches(call)).cloned().collect()
    }

    /// The id of every call so far, in the order of arrival.
    pub fn ids(&self) -> Vec<String> {
        self.runs().into_iter().map(|run| run.id).collect()
    }

    pub fn runs(&self) -> Vec<Run> {
        self.shared.lock().unwrap().calls.iter().map(|call| call.run.clone()).collect()
    }

    /// Waits for the first call for this id.
    pub async fn call(&self, id: &str) -> Call {
        let first = || self.shared.lock().unwrap().calls.iter().find(|call| call.id == id).cloned();
        eventually(&format!("a call for {id}"), || async { first() }).await
    }

    /// Waits until at least `count` calls match, and returns all that do.
    pub async fn wait_for(&self, count: usize, matches: impl Fn(&Call) -> bool) -> Vec<Call> {
        eventually(&format!("{count} matching calls"), || async {
            let found =
                self.shared.lock().unwrap().calls.iter().filter(|call| matches(call)).count();
            if found >= count { Ok(()) } else { Err(found) }
        })
        .await;
        self.calls_where(matches)
    }
}

impl Drop for Receiver {
    fn drop(&mut self) {
        self.server.abort();
    }
}

async fn receive(
    State(shared): State<Arc<Mutex<Shared>>>,
    method: Method,
    uri: Uri,
    headers: HeaderMap,
    body: Bytes,
) -> Response {
    let (mut ending, answer, gates) = {
        let mut state = shared.lock().unwrap();
        let call = Call { run: run_of(&headers), method, uri, headers, body };
        let answer = (state.script)(&call);
        let holds = state.holds.iter_mut();
        let gates: Vec<_> =
            holds.filter_map(|(matches, gate)| matches(&call).then(|| gate.clone())).collect();
        let index = state.calls.len();
        state.calls.push(call);
        (Ending { shared: shared.clone(), index, succeeded: false }, answer, gates)
    };
    for gate in gates {
        let _ = gate.0.subscribe().wait_for(|open| *open).await;
    }
    if !answer.takes.is_zero() {
        tokio::time::sleep(answer.takes).await;
    }
    ending.succeeded = (200..300).contains(&answer.status);
    drop(ending);
    let response = Response::builder().status(answer.status);
    let response = answer.headers.iter().fold(response, |r, (name, value)| r.header(name, value));
    response.body(answer.body.into()).unwrap()
}

/// Ends a run when dropped, which the server also does when the caller hangs up.
struct Ending {
    shared: Arc<Mutex<Shared>>,
    index: usize,
    succeeded: bool,
}

impl Drop for Ending {
    fn drop(&mut self) {
        if let Ok(mut shared) = self.shared.lock() {
            let run = &mut shared.calls[self.index].run;
            (run.ended, run.succeeded) = (Some(Instant::now()), self.succeeded);
        }
    }
}

fn run_of(headers: &HeaderMap) -> Run {
    let text = |name: &str| {
        let value =
            headers.get(format!("keylane-{name}")).map_or(&[][..], |value| value.as_bytes());
        percent_encoding::percent_decode(value).decode_utf8_lossy().into_owned()
    };
    Run {
        id: text("id"),
        key: text("key"),
        route: text("route"),
        seq: text("seq").parse().unwrap_or_default(),
        attempt: text("attempt").parse().unwrap_or_default(),
        fence: text("fence").parse().unwrap_or_default(),
        slot: text("slot").parse().unwrap_or_default(),
        started: Instant::now(),
        ended: None,
        succeeded: false,
    }
}

impl Call {
    pub fn header(&self, name: &str) -> Option<&str> {
        Some(self.headers.get(name)?.to_str().unwrap())
    }

    pub fn text(&self) -> &str {
        str::from_utf8(&self.body).unwrap()
    }

    pub fn json(&self) -> serde_json::Value {
        serde_json::from_slice(&self.body).unwrap()
    }
}

impl Deref for Call {
    type Target = Run;

    fn deref(&self) -> &Run {
        &self.run
    }
}

impl Answer {
    pub fn ok() -> Self {
        Self::status(200)
    }

    pub fn status(status: u16) -> Self {
        Self { status, headers: Vec::new(), body: Bytes::new(), takes: Duration::ZERO }
    }

    pub fn header(mut self, name: &str, value: &str) -> Self {
        self.headers.push((name.into(), value.into()));
        self
    }

    pub fn body(self, body: impl Into<Bytes>) -> Self {
        Self { body: body.into(), ..self }
    }

    /// Makes the run last, so that an overlap has time to show.
    pub fn after(self, takes: Duration) -> Self {
        Self { takes, ..self }
    }
}

impl Gate {
    /// Lets the held calls through, and later ones too.
    pub fn open(&self) {
        self.0.send_replace(true);
    }
}
