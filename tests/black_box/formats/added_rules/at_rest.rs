//! The reports that must be the same before the crash and after it.

use keylane_tests::Pipeline;
use serde_json::Value;

use crate::formats::{reports, wave::Wave};

/// Keys on which nothing happens until an operator acts or ten years have passed.
const KEYS_AT_REST: &str = "approved awaiting blocked joined outage-a outage-c part ranked-high \
                            replayed timed-out";

pub async fn ask(pipeline: &Pipeline) -> Value {
    let mut answers = reports::lanes(pipeline, KEYS_AT_REST).await;
    for wave in Wave::both(pipeline) {
        let (group, limit) = (wave.own("cache"), wave.own("target"));
        answers.insert(group.clone(), pipeline.json(&["group", "status", &group]).await);
        answers.insert(limit.clone(), pipeline.json(&["limits", &limit]).await);
    }
    // The command that was left unread joins the audit.
    let mut audit = pipeline.json(&["audit"]).await.as_array().unwrap().clone();
    audit.retain(|control| control["reason"] == "maintenance");
    assert_eq!(audit.len(), 6, "{audit:#?}");
    answers.insert("audit".into(), audit.into());
    answers.into()
}
