//! What the version that stored the pipeline reported of it, for later ones to agree with.

use jiff::{SignedDuration, Timestamp};
use keylane_tests::Pipeline;
use serde_json::{Map, Value, json};

use super::wave::Wave;

/// It travels in the archive.
pub const FILE: &str = "reports.json";

/// Keys on which nothing happens until an operator acts or ten years have passed.
const KEYS_AT_REST: &str = "backoff batch-backoff blocked cooled debounced delayed forming \
                            held newest parts perishable pinned pooled removed waited";

async fn ask(pipeline: &Pipeline) -> Value {
    let mut answers = Map::new();
    for wave in Wave::both(pipeline) {
        for key in KEYS_AT_REST.split(' ') {
            let why = wave.why(key).await;
            assert!(why["events"][0].is_object(), "nothing waits on {}: {why}", wave.own(key));
            answers.insert(wave.own(key), why);
        }
        let group = wave.own("web");
        answers.insert(group.clone(), pipeline.json(&["group", "status", &group]).await);
    }
    answers.insert("dead".into(), pipeline.json(&["dead", "list"]).await);
    answers.insert("fights".into(), pipeline.json(&["status"]).await["fights"].take());
    answers.into()
}

pub async fn save(pipeline: &Pipeline) {
    let reports = json!({ "at": Timestamp::now(), "answers": ask(pipeline).await });
    pipeline.write(FILE, reports.to_string());
}

pub struct Reports(Value);

impl Reports {
    pub fn load(pipeline: &Pipeline) -> Self {
        Self(serde_json::from_str(&pipeline.read(FILE)).unwrap())
    }

    /// Negative on a machine whose clock is behind the one that stored the pipeline.
    pub fn age(&self) -> SignedDuration {
        Timestamp::now().duration_since(time(&self.0["at"]).unwrap())
    }

    pub async fn check(&self, pipeline: &Pipeline) {
        assert_agrees("answers", &self.0["answers"], &ask(pipeline).await);
    }
}

fn time(value: &Value) -> Option<Timestamp> {
    value.as_str()?.parse().ok()
}

/// Later versions may add fields, word things differently, and round a deadline.
fn assert_agrees(path: &str, then: &Value, now: &Value) {
    match (then, now) {
        (Value::Object(fields), Value::Object(_)) => {
            let is_wording = |name: &str| ["detail", "remedy", "halted"].contains(&name);
            for (name, value) in fields.iter().filter(|(name, _)| !is_wording(name)) {
                assert_agrees(&format!("{path}.{name}"), value, &now[name]);
            }
        }
        (Value::Array(then), Value::Array(now)) if then.len() == now.len() => {
            for (index, (then, now)) in then.iter().zip(now).enumerate() {
                assert_agrees(&format!("{path}.{index}"), then, now);
            }
        }
        _ => match time(then).zip(time(now)).filter(|_| path.ends_with(".until")) {
            Some((then, now)) => {
                assert!(then.duration_since(now).abs().as_secs() < 60, "{path}: {then}, now {now}");
            }
            None => assert_eq!(then, now, "{path}"),
        },
    }
}
