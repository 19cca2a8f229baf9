//! Which slot an executor should claim.

use std::collections::BTreeMap;

use keylane_model::Text;

use super::stored::StoredLease;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum SlotChoice {
    /// Write the first entry, expecting `revision`.
    Claim { slot: u32, revision: u64 },
    /// The slot that this executor should have is still held.
    Await { slot: u32 },
    /// Every slot of the pool is held.
    StandBy,
}

/// One search for a slot. Call [`Self::choose`] with the pool's current leases until it says to
/// claim.
#[derive(Clone, Debug)]
pub struct SlotPicker {
    name: Text,
    asked: Option<u32>,
    former: Option<u32>,
    /// Each slot's revision when the search began.
    first_seen: Option<BTreeMap<u32, u64>>,
}

impl SlotPicker {
    /// With `asked`, no other slot is taken. `former` is the slot that this process held last,
    /// which it prefers even if the broker has lost that lease.
    pub fn new(name: Text, asked: Option<u32>, former: Option<u32>) -> Self {
        Self { name, asked, former, first_seen: None }
    }

    /// `entries` are the last of each slot that has any, and `slots` is the pool's limit.
    pub fn choose(&mut self, entries: &[StoredLease], slots: Option<u32>) -> SlotChoice {
        let by_slot: BTreeMap<u32, &StoredLease> =
            entries.iter().map(|entry| (entry.lease.slot, entry)).collect();
        let first_seen = self.first_seen.get_or_insert_with(|| {
            by_slot.iter().map(|(slot, entry)| (*slot, entry.revision)).collect()
        });
        let limit = slots.unwrap_or(u32::MAX);
        let claim = |slot: u32| match by_slot.get(&slot) {
            _ if slot >= limit => None,
            Some(entry) if entry.is_held() => None,
            entry => {
                Some(SlotChoice::Claim { slot, revision: entry.map_or(0, |last| last.revision) })
            }
        };
        if let Some(slot) = self.asked {
            return claim(slot).unwrap_or(SlotChoice::Await { slot });
        }
        if let Some(choice) = self.former.and_then(claim) {
            return choice;
        }
        // A holder with our name that has renewed since the search began is another live executor,
        // and keeps its slot. One that has not may be this executor before a restart, so we wait
        // for the coordinator to revoke it.
        let alive = |entry: &StoredLease| {
            entry.is_held() && first_seen.get(&entry.lease.slot) != Some(&entry.revision)
        };
        let own = entries
            .iter()
            .filter(|entry| entry.lease.name == self.name && entry.lease.slot < limit)
            .filter(|entry| !alive(entry))
            .max_by_key(|entry| entry.revision);
        match own.map(|entry| entry.lease.slot) {
            Some(slot) => claim(slot).unwrap_or(SlotChoice::Await { slot }),
            None => (0..limit).find_map(claim).unwrap_or(SlotChoice::StandBy),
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
        let pool = [
            StoredLease::held(9, 0, "a", 1),
            StoredLease::revoked(3, 2, "b", 2),
            StoredLease::revoked(5, 3, "b", 3),
        ];
        assert_eq!(
            slot_picker("b").choose(&pool, None),
            SlotChoice::Claim { slot: 3, revision: 5 }
        );
        assert_eq!(
            slot_picker("b").choose(&pool, Some(3)),
            SlotChoice::Claim { slot: 2, revision: 3 }
        );
        assert_eq!(
            slot_picker("c").choose(&pool, None),
            SlotChoice::Claim { slot: 1, revision: 0 }
        );
        assert_eq!(slot_picker("c").choose(&pool, Some(1)), SlotChoice::StandBy);
    }

    #[test]
    fn a_silent_namesake_is_waited_for_and_a_live_one_is_not() {
        let mut slot_picker = slot_picker("a");
        assert_eq!(
            slot_picker.choose(&[StoredLease::held(4, 1, "a", 1)], None),
            SlotChoice::Await { slot: 1 }
        );
        assert_eq!(
            slot_picker.choose(&[StoredLease::held(4, 1, "a", 1)], None),
            SlotChoice::Await { slot: 1 }
        );
        assert_eq!(
            slot_picker.clone().choose(&[StoredLease::revoked(6, 1, "a", 1)], None),
            SlotChoice::Claim { slot: 1, revision: 6 }
        );
        assert_eq!(
            slot_picker.choose(&[StoredLease::held(6, 1, "a", 1)], None),
            SlotChoice::Claim { slot: 0, revision: 0 }
        );
    }

    #[test]
    fn a_slot_that_was_asked_for_is_the_only_one() {
        let mut slot_picker = SlotPicker::new("a".into(), Some(2), None);
        assert_eq!(
            slot_picker.choose(&[StoredLease::held(4, 2, "b", 1)], None),
            SlotChoice::Await { slot: 2 }
        );
        assert_eq!(slot_picker.choose(&[], None), SlotChoice::Claim { slot: 2, revision: 0 });
    }

    #[test]
    fn a_process_keeps_its_slot_when_the_broker_forgets() {
        let mut slot_picker = SlotPicker::new("a".into(), None, Some(3));
        assert_eq!(slot_picker.choose(&[], None), SlotChoice::Claim { slot: 3, revision: 0 });
    }
}
