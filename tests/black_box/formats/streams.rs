//! Gets a story's state into the streams that are to hold it.

use bytes::Bytes;
use futures_util::StreamExt;
use keylane_tests::{Broker, Pipeline, RECORDED, eventually, in_time};

/// Leaves all state so far in a snapshot alone. `last` is played just before that is taken.
pub async fn move_to_snapshot(pipeline: &Pipeline, last: impl Future<Output = ()>) {
    let journal_cap = cap(pipeline, "JOURNAL").await;
    // A small journal calls for snapshots soon. It is trimmed behind the older of two.
    pipeline.set_cap("JOURNAL", 1 << 20).await;
    force_snapshot(pipeline).await;
    last.await;
    force_snapshot(pipeline).await;
    let trimmed = || async { pipeline.stream_state("JOURNAL").await.first_sequence > 1 };
    eventually("JOURNAL to be trimmed", trimmed).await;
    pipeline.set_cap("JOURNAL", journal_cap).await;
}

pub async fn cap(pipeline: &Pipeline, label: &str) -> u64 {
    pipeline.stream(label).await.cached_info().config.max_bytes as u64
}

/// Long duplicates fill the journal until a snapshot is due, and compress to nothing.
async fn force_snapshot(pipeline: &Pipeline) {
    let last = || last_on(pipeline, "JOURNAL", "keylane.journal.snapshot");
    let (before, long) = (last().await, "d".repeat(1000));
    eventually("a snapshot", || async {
        let filler = (0..8).map(|_| (long.clone(), long.clone()));
        pipeline.publish_all("snapshot-job", filler, "").await;
        last().await > before
    })
    .await;
}

pub async fn last_on(pipeline: &Pipeline, stream: &str, subject: &str) -> Option<u64> {
    let last = pipeline.stream(stream).await.get_last_raw_message_by_subject(subject).await;
    last.ok().map(|message| message.sequence)
}

/// What a command stores in CONTROL. It does so only if a coordinator answers, so this has it
/// talk to another pipeline.
pub async fn command_message(args: &[&str]) -> Bytes {
    let broker = Broker::start().await;
    let pipeline = Pipeline::new(&broker.url(), RECORDED).await;
    // A coordinator sends its rules on the same subject.
    pipeline.coordinator().await.logged("rules in force").await;
    let client = broker.client().await;
    let mut commands = client.subscribe("keylane.control.commands").await.unwrap();
    client.flush().await.unwrap();
    pipeline.run(args).await.expect(0);
    in_time("the command", commands.next()).await.unwrap().payload
}
