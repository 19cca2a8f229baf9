//! Whatever fills up, the way to empty it needs no room in it, and a stall says why (P8).

mod control;
mod journal;
mod stalls;
mod work;

use keylane_tests::Pipeline;
use serde_json::{Value, json};

const KIB: u64 = 1 << 10;
const MIB: u64 = 1 << 20;

/// Edits a stream's cap as an operator would. Below what it holds, the broker drops messages.
async fn set_cap(pipeline: &Pipeline, label: &str, bytes: u64) {
    pipeline.stream(label).await;
    let (jetstream, name) = (pipeline.jetstream().await, format!("keylane_{label}"));
    let mut info: Value =
        jetstream.request(format!("STREAM.INFO.{name}"), &json!({})).await.unwrap();
    info["config"]["max_bytes"] = bytes.into();
    let updated: Value =
        jetstream.request(format!("STREAM.UPDATE.{name}"), &info["config"]).await.unwrap();
    assert_eq!(updated["config"]["max_bytes"], bytes, "{updated}");
}

/// Leaves a stream to which nobody is writing with no room at all.
async fn fill(pipeline: &Pipeline, label: &str) {
    set_cap(pipeline, label, pipeline.stream_state(label).await.bytes + 1).await;
}

fn events(key: &str, count: usize) -> impl Iterator<Item = (String, String)> {
    (0..count).map(move |n| (key.replace('#', &n.to_string()), format!("event-{n}")))
}
