//! Each lane's priority, which is the highest among its events. It is derived from them.

use std::collections::BTreeMap;

use keylane_model::Text;

use super::{all::Lanes, record::Record};
use crate::collections::CowMap;

/// Only events whose priority is not 0 are counted, so most lanes have no entry.
#[derive(Clone, Debug, Default)]
pub struct Priorities(CowMap<Text, Counts>);

#[derive(Clone, Debug, Default, PartialEq)]
struct Counts {
    by_priority: BTreeMap<i64, usize>,
    total: usize,
}

impl Priorities {
    pub fn of_lane(&self, key: &str, lanes: &Lanes) -> i64 {
        let Some(Counts { by_priority, total }) = self.0.get(key) else { return 0 };
        let highest = by_priority.keys().next_back().copied().unwrap_or_default();
        let has_zeros = lanes.lane(key).is_some_and(|lane| lane.events().len() > *total);
        if has_zeros { highest.max(0) } else { highest }
    }

    pub(crate) fn add(&mut self, record: &Record) {
        let priority = record.details().priority;
        if priority != 0 {
            if self.0.get(&record.key).is_none() {
                self.0.insert(record.key.clone(), Counts::default());
            }
            let counts = self.0.get_mut(&record.key).expect("just made");
            *counts.by_priority.entry(priority).or_default() += 1;
            counts.total += 1;
        }
    }

    pub(crate) fn remove(&mut self, record: &Record) {
        let priority = record.details().priority;
        let Some(counts) = self.0.get_mut(&record.key).filter(|_| priority != 0) else { return };
        counts.total -= 1;
        counts.by_priority.entry(priority).and_modify(|count| *count -= 1);
        if counts.total == 0 {
            self.0.remove(&record.key);
        } else if counts.by_priority.get(&priority) == Some(&0) {
            counts.by_priority.remove(&priority);
        }
    }

    pub(crate) fn derived(&self) -> impl PartialEq + std::fmt::Debug {
        Vec::from_iter(self.0.iter())
    }
}
