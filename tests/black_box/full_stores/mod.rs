//! BODIES, ASIDE and the cap on waiting events: whatever fills them can be emptied again (P8).

mod dead_bodies;
mod spooled_bodies;
mod stored_once;
mod waiting;

use keylane_tests::{Broker, Pipeline, Services, eventually};

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;

/// A running pipeline in which one stream has this cap.
async fn capped(config: &str, label: &str, bytes: usize) -> (Broker, Pipeline, Services) {
    let broker = Broker::start().await;
    let pipeline = Pipeline::new(&broker.url(), config).await;
    let services = pipeline.start_all().await;
    pipeline.set_cap(label, bytes as u64).await;
    (broker, pipeline, services)
}

async fn filled_beyond(pipeline: &Pipeline, label: &str, bytes: usize) {
    eventually(&format!("{label} to fill"), || async {
        let state = pipeline.stream_state(label).await;
        if state.bytes > bytes as u64 { Ok(()) } else { Err(state.bytes) }
    })
    .await;
}

/// Waits for a warning of `status` that begins with this text.
async fn warning(pipeline: &Pipeline, start: &str) -> String {
    eventually(start, || async {
        let warnings = pipeline.json(&["status"]).await["warnings"].take();
        let mut texts = warnings.as_array().unwrap().iter().filter_map(|it| it.as_str());
        texts.find(|text| text.starts_with(start)).map(String::from).ok_or(warnings.clone())
    })
    .await
}
