//! Steady traffic, with duplicates and failing attempts, from senders that retry.

use std::{
    cell::Cell,
    sync::{Arc, Mutex},
    time::Duration,
};

use futures_util::future::join_all;
use keylane_tests::{Answer, Pipeline, eventually};

const KEYS: usize = 12;
const PAUSE: Duration = Duration::from_millis(100);
/// A sender waits once this many of its events have not run, so a slow machine can keep up.
const AHEAD: u64 = 15;

pub struct Load<'a> {
    pipeline: &'a Pipeline,
    /// For each key, the number of the event being sent.
    numbers: [Cell<u64>; KEYS],
    /// For each key, the number of the event that ran last.
    reached: Arc<Mutex<[u64; KEYS]>>,
}

fn uses_ingest(key: usize) -> bool {
    key.is_multiple_of(2)
}

fn id(key: usize, number: u64) -> String {
    format!("{key}-{number}")
}

impl<'a> Load<'a> {
    pub fn new(pipeline: &'a Pipeline) -> Self {
        let reached = Arc::new(Mutex::new([0; KEYS]));
        let shared = reached.clone();
        pipeline.receiver().answer(move |call| {
            let (key, number) = call.id.split_once('-').unwrap();
            shared.lock().unwrap()[key.parse::<usize>().unwrap()] = number.parse().unwrap();
            let fails = call.seq % 17 == 0 && call.attempt == 1;
            Answer::status(if fails { 500 } else { 200 })
                .after(Duration::from_millis(call.seq % 10))
        });
        Self { pipeline, numbers: Default::default(), reached }
    }

    /// Sends for ever.
    pub async fn run(&self) {
        join_all(self.numbers.iter().enumerate().map(|(key, number)| async move {
            loop {
                self.send(key, number.get()).await;
                if number.get() % 10 == 9 {
                    self.send(key, number.get() - 5).await;
                }
                number.set(number.get() + 1);
                tokio::time::sleep(PAUSE).await;
                self.reaches(key, number.get().saturating_sub(AHEAD)).await;
            }
        }))
        .await;
    }

    async fn send(&self, key: usize, number: u64) {
        let (name, id) = (format!("key{key}"), id(key, number));
        if uses_ingest(key) {
            let post = || self.pipeline.try_post("job", &name, &id, "");
            assert_eq!(eventually("an ingest to answer", post).await, 202);
        } else {
            self.pipeline.publish("job", &name, &id, "").await;
        }
    }

    /// Waits until each key has run an event that is yet to be sent.
    pub async fn flows(&self, through_ingest_too: bool) {
        let keys = (0..KEYS).filter(|&key| through_ingest_too || !uses_ingest(key));
        let next: Vec<_> = keys.map(|key| (key, self.numbers[key].get() + 1)).collect();
        for (key, number) in next {
            self.reaches(key, number).await;
        }
    }

    async fn reaches(&self, key: usize, number: u64) {
        eventually(&format!("{} to run", id(key, number)), || async {
            let reached = self.reached.lock().unwrap()[key];
            if reached >= number { Ok(()) } else { Err(reached) }
        })
        .await;
    }
}
