//! The reports that must be the same before the crash and after it.

use keylane_tests::Pipeline;
use serde_json::Value;

use crate::formats::{reports, wave::Wave};

/// Keys on which nothing happens until an operator acts or ten years have passed.
const KEYS_AT_REST: &str = "backoff batch-backoff blocked cooled debounced delayed forming \
                            held newest parts perishable pinned pooled removed waited";

pub async fn ask(pipeline: &Pipeline) -> Value {
    let mut answers = reports::lanes(pipeline, KEYS_AT_REST).await;
    for wave in Wave::both(pipeline) {
        let group = wave.own("web");
        answers.insert(group.clone(), pipeline.json(&["group", "status", &group]).await);
    }
    answers.insert("dead".into(), pipeline.json(&["dead", "list"]).await);
    answers.insert("fights".into(), pipeline.json(&["status"]).await["fights"].take());
    answers.into()
}
