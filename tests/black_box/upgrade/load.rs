//! Steady traffic by every way in, with duplicates, large bodies and failing attempts.

use std::{cell::Cell, time::Duration};

use async_nats::jetstream::message::PublishMessage;
use bytes::Bytes;
use futures_util::future::join_all;
use keylane_tests::{Answer, Pipeline, Port, http};

const PAUSE: Duration = Duration::from_millis(50);
/// A sender waits once this many of its events have not run, so a slow machine can keep up.
const AHEAD: u64 = 4;

#[derive(Clone, Copy)]
enum Way {
    /// Through this ingest, or the other while this one is down.
    Http(usize),
    Nats,
    /// Through the stream ORDERS and its bridge.
    Stream,
}

/// Each sender has a key of its own.
const SENDERS: [Way; 8] = {
    use Way::{Http, Nats, Stream};
    [Http(0), Http(0), Http(1), Http(1), Nats, Nats, Stream, Stream]
};

pub struct Load<'a> {
    pipeline: &'a Pipeline,
    ingests: &'a [Port; 2],
    /// For each sender, the number of the event being sent.
    numbers: [Cell<u64>; SENDERS.len()],
    stopped: Cell<bool>,
}

fn id(sender: usize, number: u64) -> String {
    format!("load-{sender}-{number}")
}

/// The body of the event with this id. Every seventh is too large to travel in a task.
pub fn body(id: &str) -> Bytes {
    let number: u64 = id.rsplit_once('-').unwrap().1.parse().unwrap();
    id.repeat(if number % 7 == 3 { 30_000 } else { 1 }).into()
}

impl<'a> Load<'a> {
    pub fn new(pipeline: &'a Pipeline, ingests: &'a [Port; 2]) -> Self {
        pipeline.receiver().answer(|call| {
            let fails = call.seq % 17 == 0 && call.attempt == 1;
            Answer::status(if fails { 500 } else { 200 })
                .after(Duration::from_millis(call.seq % 10))
        });
        Self { pipeline, ingests, numbers: Default::default(), stopped: Cell::new(false) }
    }

    /// Sends until it is stopped.
    pub async fn run(&self) {
        join_all(self.numbers.iter().enumerate().map(|(sender, number)| async move {
            while !self.stopped.get() {
                self.send(sender, number.get()).await;
                if number.get() % 10 == 9 {
                    self.send(sender, number.get() - 5).await;
                }
                number.set(number.get() + 1);
                tokio::time::sleep(PAUSE).await;
                self.pipeline
                    .receiver()
                    .call(&id(sender, number.get().saturating_sub(AHEAD)))
                    .await;
            }
        }))
        .await;
    }

    pub fn stop(&self) {
        self.stopped.set(true);
    }

    /// Waits until seven new events of each sender have run, and so a large one too.
    pub async fn flows(&self) {
        for (sender, number) in self.numbers.each_ref().map(Cell::get).into_iter().enumerate() {
            self.pipeline.receiver().call(&id(sender, number + 7)).await;
        }
    }

    async fn send(&self, sender: usize, number: u64) {
        let (key, id) = (format!("key{sender}"), id(sender, number));
        match SENDERS[sender] {
            Way::Http(usual) => self.post(usual, &key, &id).await,
            Way::Nats => self.pipeline.publish("job", &key, &id, body(&id)).await,
            Way::Stream => {
                let message = PublishMessage::build().header("Keylane-Id", &*id).payload(body(&id));
                let jetstream = self.pipeline.jetstream().await;
                let stored = jetstream.send_publish(format!("orders.{key}"), message).await;
                stored.unwrap().await.unwrap();
                self.pipeline.note_sent("stream", &id);
            }
        }
    }

    /// As a load balancer does, it goes on to the other ingest only if a connection fails.
    async fn post(&self, usual: usize, key: &str, id: &str) {
        let mut failures = Vec::new();
        for ingest in [usual, 1 - usual] {
            let url = format!("http://{}/in/job/{key}", self.ingests[ingest].addr());
            match http().post(url).header("Keylane-Id", id).body(body(id)).send().await {
                Ok(answer) => {
                    assert_eq!(answer.status(), 202, "ingest {ingest} refused {id}");
                    return self.pipeline.note_sent(&format!("ingest {ingest}"), id);
                }
                Err(error) => failures.push(error),
            }
        }
        panic!("no ingest took {id}: {failures:?}");
    }
}
