//! The requests that were refused lately, by source, for `keylane status`.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use keylane_model::{Text, Time, text::head, view::Refusal};

/// An entry is dropped when this long has passed without another refusal like it.
const KEPT_FOR: Duration = Duration::from_secs(3600);
/// These bound the announcement that carries the entries.
const ENTRIES: usize = 50;
const REASON_BYTES: usize = 300;

#[derive(Clone, Default)]
pub(crate) struct Refusals(Arc<Mutex<BTreeMap<(Text, u16), Refusal>>>);

impl Refusals {
    pub fn note(&self, source: Text, status: u16, reason: &str, now: Time) {
        let mut entries = self.current(now);
        let key = (source.clone(), status);
        let count = entries.remove(&key).map_or(0, |earlier| earlier.count) + 1;
        if entries.len() == ENTRIES {
            let oldest = entries.iter().min_by_key(|(_, entry)| entry.last);
            oldest.map(|(key, _)| key.clone()).and_then(|key| entries.remove(&key));
        }
        let reason = head(reason, REASON_BYTES).into();
        entries.insert(key, Refusal { source, status, count, reason, last: now });
    }

    pub fn list(&self, now: Time) -> Vec<Refusal> {
        self.current(now).values().cloned().collect()
    }

    fn current(&self, now: Time) -> MutexGuard<'_, BTreeMap<(Text, u16), Refusal>> {
        let mut entries = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        entries.retain(|_, entry| now.since(entry.last) < KEPT_FOR);
        entries
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_latest_are_kept_for_an_hour() {
        let (refusals, minute) = (Refusals::default(), |minutes: u64| Time(minutes * 60_000_000));
        for number in 0..ENTRIES as u64 {
            refusals.note(format!("s{number}").into(), 401, "first", Time(number));
        }
        refusals.note("s0".into(), 401, "second", minute(30));
        refusals.note("s0".into(), 413, "other", minute(30));

        let all = refusals.list(minute(30));
        assert!(all.len() == ENTRIES && all.iter().all(|entry| &*entry.source != "s1"));
        let left = refusals.list(minute(61));
        let left = Vec::from_iter(left.iter().map(|it| (it.status, it.count, &*it.reason)));
        assert_eq!(left, [(401, 2, "second"), (413, 1, "other")]);
        assert_eq!(refusals.list(minute(90)), []);
    }
}
