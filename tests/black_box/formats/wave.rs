//! The words in which a story is told. It is played in two waves, of which the first ends up in a
//! snapshot and the second in the journal behind that.
//!
//! A wave's routes, keys and ids get its name as a prefix, and an id is `KEY.SOMETHING`.

use async_nats::HeaderMap;
use bytes::Bytes;
use keylane_tests::{Call, Outcome, Output, Pipeline, Process, eventually};
use serde_json::Value;

pub const WAVES: [&str; 2] = ["snapshot", "journal"];

#[derive(Clone, Copy)]
pub struct Wave<'a> {
    pub pipeline: &'a Pipeline,
    index: usize,
}

impl<'a> Wave<'a> {
    pub fn both(pipeline: &'a Pipeline) -> [Self; 2] {
        [0, 1].map(|index| Self { pipeline, index })
    }

    pub fn own(&self, name: &str) -> String {
        format!("{}-{name}", WAVES[self.index])
    }

    fn key_of(&self, id: &str) -> String {
        self.own(id.split_once('.').unwrap().0)
    }

    /// Sixteen hex digits that differ for each wave and number: a wait's token, or a chain's root.
    pub fn token(&self, number: usize) -> String {
        format!("{:08x}{number:08x}", self.index + 1)
    }

    /// Sends an event straight to the broker.
    pub async fn send(&self, route: &str, id: &str, body: impl Into<Bytes>) {
        self.send_with(route, id, &[], body).await;
    }

    pub async fn send_with(
        &self,
        route: &str,
        id: &str,
        more_headers: &[(&str, &str)],
        body: impl Into<Bytes>,
    ) {
        let mut headers = HeaderMap::new();
        headers.insert("Keylane-Id", self.own(id));
        more_headers.iter().for_each(|&(name, value)| headers.insert(name, value));
        let subject = format!("keylane.in.{}.{}", self.own(route), self.key_of(id));
        let jetstream = self.pipeline.jetstream().await;
        jetstream.publish_with_headers(subject, headers, body.into()).await.unwrap().await.unwrap();
    }

    /// Sends an event through the ingest.
    pub async fn post(&self, route: &str, id: &str, body: impl Into<Bytes>) {
        self.pipeline.post(&self.own(route), &self.key_of(id), &self.own(id), body).await;
    }

    /// Runs a command, in which `~` stands for the prefix.
    pub async fn run(&self, command: &str) -> Output {
        let command = command.replace('~', &self.own(""));
        self.pipeline.run(&Vec::from_iter(command.split(' '))).await
    }

    /// Runs one that must succeed.
    pub async fn control(&self, command: &str) {
        self.run(command).await.expect(0);
    }

    /// Waits for outcomes, each given as an id and its reason or `done`: `a.1:done a.2:stale`.
    pub async fn expect(&self, endings: &str) {
        for ending in endings.split(' ') {
            let (id, expected) = ending.rsplit_once(':').unwrap();
            let id = self.own(id);
            eventually(&format!("{id} to end as {expected}"), || async {
                let mut outcomes = self.pipeline.outcomes().await;
                outcomes.retain(|outcome| *outcome.id == id);
                let fits = |it: &Outcome| it.reason.map_or("done", |it| it.as_str()) == expected;
                if outcomes.iter().any(fits) { Ok(()) } else { Err(outcomes) }
            })
            .await;
        }
    }

    pub async fn why(&self, key: &str) -> Value {
        self.pipeline.json(&["why", &self.own(key)]).await
    }

    /// Waits until the event is admitted, and returns what `why` says of it.
    pub async fn admitted(&self, id: &str) -> Value {
        eventually(&format!("{} to be admitted", self.own(id)), || async {
            let why = self.pipeline.json(&["why", &self.key_of(id)]).await;
            let events = why["events"].as_array().into_iter().flatten();
            events.into_iter().find(|event| event["id"] == self.own(id)).cloned().ok_or(why.clone())
        })
        .await
    }

    /// Waits until the event has this kind of obstacle.
    pub async fn waits_for(&self, id: &str, obstacle: &str) {
        eventually(&format!("{} to wait for {obstacle}", self.own(id)), || async {
            let event = self.admitted(id).await;
            if event["obstacle"]["kind"] == obstacle { Ok(()) } else { Err(event) }
        })
        .await;
    }

    /// Waits for the event's first call.
    pub async fn call(&self, id: &str) -> Call {
        self.pipeline.receiver().call(&self.own(id)).await
    }

    pub fn calls_on(&self, key: &str) -> Vec<Call> {
        self.pipeline.receiver().calls_where(|call| call.key == self.own(key))
    }

    /// The ids that ran on a key, in order, without the key and with spaces between.
    pub fn ran(&self, key: &str) -> String {
        let calls = self.calls_on(key);
        Vec::from_iter(calls.iter().map(|call| call.id.split_once('.').unwrap().1)).join(" ")
    }

    /// The paths that were called for a group's members, in order.
    pub fn steps(&self, group: &str) -> Vec<String> {
        let prefix = self.own(group) + "/";
        let calls = self.pipeline.receiver().calls_where(|call| call.key.starts_with(&prefix));
        Vec::from_iter(calls.iter().map(|call| call.uri.path().to_owned()))
    }
}

/// Replaces the config, and waits until the services have it and its rules are in force.
pub async fn reload(pipeline: &Pipeline, config: &str, services: &[&Process]) {
    let before = Vec::from_iter(services.iter().map(|it| it.logs("config reloaded").len()));
    pipeline.configure(config);
    for (service, before) in services.iter().zip(before) {
        service.signal(keylane_tests::Signal::HUP);
        let rules = service.logged_times("config reloaded", before + 1).await.field("rules");
        let in_force = || async { pipeline.json(&["status"]).await["config"] == rules };
        eventually("the new rules", in_force).await;
    }
}

/// Waits until no work is left, and returns the status.
pub async fn all_ended(pipeline: &Pipeline) -> Value {
    eventually("all work to end", || async {
        let status = pipeline.json(&["status"]).await;
        let counts = ["waiting", "running", "dead", "held", "blocked", "keys", "unread"];
        if counts.iter().all(|count| status[count] == 0) { Ok(status) } else { Err(status) }
    })
    .await
}

/// Text that compresses to almost nothing, and still shows chunks that changed places.
pub fn large(bytes: usize) -> String {
    (0..bytes).map(|at| char::from(b'a' + (at / 9973 % 26) as u8)).collect()
}

pub const BINARY: &[u8] = b"\x00\xff\xfe binary";
