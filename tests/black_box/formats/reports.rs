//! What the version that stored the pipeline reported of it, for later ones to agree with.

use jiff::{SignedDuration, Timestamp};
use keylane_tests::Pipeline;
use serde_json::{Map, Value, json};

use super::wave::Wave;

/// It travels in the archive.
pub const FILE: &str = "reports.json";

/// A day less than the longest waits and windows of a config, `pause --for` and `rate`.
const TIMERS_LAST: SignedDuration = SignedDuration::from_hours(3649 * 24);
const PAUSES_LAST: SignedDuration = SignedDuration::from_hours(364 * 24);
const RATES_LAST: SignedDuration = SignedDuration::from_hours(30 * 24);

/// What `why` says of these keys of each wave. They have spaces between them.
pub async fn lanes(pipeline: &Pipeline, keys: &str) -> Map<String, Value> {
    let mut answers = Map::new();
    for wave in Wave::both(pipeline) {
        for key in keys.split(' ') {
            let why = wave.why(key).await;
            assert!(why["events"][0].is_object(), "nothing waits on {}: {why}", wave.own(key));
            answers.insert(wave.own(key), why);
        }
    }
    answers
}

pub fn save(pipeline: &Pipeline, answers: &Value) {
    let reports = json!({ "at": Timestamp::now(), "answers": answers });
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

    /// An older pipeline must still finish, but what has run out with time is not asked for.
    pub fn timers_last(&self) -> bool {
        (SignedDuration::ZERO..TIMERS_LAST).contains(&self.age())
    }

    pub fn pauses_last(&self) -> bool {
        (SignedDuration::ZERO..PAUSES_LAST).contains(&self.age())
    }

    pub fn rates_last(&self) -> bool {
        (SignedDuration::ZERO..RATES_LAST).contains(&self.age())
    }

    pub fn check(&self, answers: &Value) {
        assert_agrees("answers", &self.0["answers"], answers);
    }
}

fn time(value: &Value) -> Option<Timestamp> {
    value.as_str()?.parse().ok()
}

/// Later versions may add fields, word things differently, and round a deadline.
fn assert_agrees(path: &str, then: &Value, now: &Value) {
    match (then, now) {
        (Value::Object(fields), Value::Object(_)) => {
            let is_wording =
                |name: &str| ["detail", "remedy", "halted", "rolled_back"].contains(&name);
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
