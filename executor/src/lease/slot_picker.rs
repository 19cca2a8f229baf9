//! Which slot an executor should claim.

use std::collections::BTreeMap;

use keylane_model::Text;

use super::Entry;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Choice {
    /// Write the first entry, expecting `revision`.
    Claim { slot: u32, revision: u64 },
    /// The slot that this executor should have is still held.
    Await { slot: u32 },
    /// Every slot of the pool is held.
    StandBy,
}

/// One search for a slot. Show it the pool again and again until it says to claim.
#[derive(Clone, Debug)]
pub struct SlotPicker {
    name: Text,
    asked: Option<u32>,
    former: Option<u32>,
    /// Each slot's revision at the first look.
    first_seen: Option<BTreeMap<u32, u64>>,
}

impl SlotPicker {
    /// `asked` is the only slot that will do. `former` is the one that this process held last,
    /// which it still knows after the broker has forgotten.
    pub fn new(name: Text, asked: Option<u32>, former: Option<u32>) -> Self {
        Self { name, asked, former, first_seen: None }
    }

    /// `entries` are the last of each slot that has any, and `slots` is the pool's limit.
    pub fn choose(&mut self, entries: &[Entry], slots: Option<u32>) -> Choice {
        let by_slot: BTreeMap<u32, &Entry> =
            entries.iter().map(|entry| (entry.lease.slot, entry)).collect();
        let first_seen = self.first_seen.get_or_insert_with(|| {
            by_slot.iter().map(|(slot, entry)| (*slot, entry.revision)).collect()
        });
        let limit = slots.unwrap_or(u32::MAX);
        let claim = |slot: u32| match by_slot.get(&slot) {
            _ if slot >= limit => None,
            Some(entry) if entry.is_held() => None,
            entry => Some(Choice::Claim { slot, revision: entry.map_or(0, |last| last.revision) }),
        };
        if let Some(slot) = self.asked {
            return claim(slot).unwrap_or(Choice::Await { slot });
        }
        if let Some(choice) = self.former.and_then(claim) {
            return choice;
        }
        // A namesake that has written since the first look is alive, and keeps its slot. A silent
        // one may be this executor's own past, and the coordinator will revoke it.
        let alive = |entry: &Entry| {
            entry.is_held() && first_seen.get(&entry.lease.slot) != Some(&entry.revision)
        };
        let own = entries
            .iter()
            .filter(|entry| entry.lease.name == self.name && entry.lease.slot < limit)
            .filter(|entry| !alive(entry))
            .max_by_key(|entry| entry.revision);
        match own.map(|entry| entry.lease.slot) {
            Some(slot) => claim(slot).unwrap_or(Choice::Await { slot }),
            None => (0..limit).find_map(claim).unwrap_or(Choice::StandBy),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn slot_picker(name: &str) -> SlotPicker {
        SlotPicker::new(name.into(), None, None)
    }

    #[test]
    fn a_name_gets_its_last_slot_and_a_newcomer_the_lowest_free() {
        let pool =
            [Entry::held(9, 0, "a", 1), Entry::revoked(3, 2, "b", 2), Entry::revoked(5, 3, "b", 3)];
        assert_eq!(slot_picker("b").choose(&pool, None), Choice::Claim { slot: 3, revision: 5 });
        assert_eq!(slot_picker("b").choose(&pool, Some(3)), Choice::Claim { slot: 2, revision: 3 });
        assert_eq!(slot_picker("c").choose(&pool, None), Choice::Claim { slot: 1, revision: 0 });
        assert_eq!(slot_picker("c").choose(&pool, Some(1)), Choice::StandBy);
    }

    #[test]
    fn a_silent_namesake_is_waited_for_and_a_live_one_is_not() {
        let mut slot_picker = slot_picker("a");
        assert_eq!(
            slot_picker.choose(&[Entry::held(4, 1, "a", 1)], None),
            Choice::Await { slot: 1 }
        );
        assert_eq!(
            slot_picker.choose(&[Entry::held(4, 1, "a", 1)], None),
            Choice::Await { slot: 1 }
        );
        assert_eq!(
            slot_picker.clone().choose(&[Entry::revoked(6, 1, "a", 1)], None),
            Choice::Claim { slot: 1, revision: 6 }
        );
        assert_eq!(
            slot_picker.choose(&[Entry::held(6, 1, "a", 1)], None),
            Choice::Claim { slot: 0, revision: 0 }
        );
    }

    #[test]
    fn a_slot_that_was_asked_for_is_the_only_one() {
        let mut slot_picker = SlotPicker::new("a".into(), Some(2), None);
        assert_eq!(
            slot_picker.choose(&[Entry::held(4, 2, "b", 1)], None),
            Choice::Await { slot: 2 }
        );
        assert_eq!(slot_picker.choose(&[], None), Choice::Claim { slot: 2, revision: 0 });
    }

    #[test]
    fn a_process_keeps_its_slot_when_the_broker_forgets() {
        let mut slot_picker = SlotPicker::new("a".into(), None, Some(3));
        assert_eq!(slot_picker.choose(&[], None), Choice::Claim { slot: 3, revision: 0 });
    }
}
