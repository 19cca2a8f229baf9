//! Whatever fills up, the way to empty it needs no room in it, and a stall says why (P8).

mod control;
mod journal;
mod stalls;
mod work;

use keylane_tests::Pipeline;

const KIB: u64 = 1 << 10;
const MIB: u64 = 1 << 20;

/// Leaves a stream to which nobody is writing with no room at all.
async fn fill(pipeline: &Pipeline, label: &str) {
    pipeline.set_cap(label, pipeline.stream_state(label).await.bytes + 1).await;
}

fn events(key: &str, count: usize) -> impl Iterator<Item = (String, String)> {
    (0..count).map(move |n| (key.replace('#', &n.to_string()), format!("event-{n}")))
}
