//! The snapshots that rescue a full journal. No entry names them, so their own names say which
//! entry they cover: a mark of 16 bits, the low 32 bits of that sequence, and 16 random bits.

use keylane_core::journal::{Snapshot, Snapshots};
use keylane_model::{ObjectRef, ObjectStore, subjects::Asset};
use keylane_service::{broker::BrokerError, random::nonce};

use crate::context::Context;

const MARK: u64 = 0x5e5c;

pub fn new(covers: u64) -> ObjectRef {
    let name = MARK << 48 | u64::from(covers as u32) << 16 | u64::from(nonce() as u16);
    ObjectRef { store: ObjectStore::Snapshots, name }
}

fn covers(object: ObjectRef) -> Option<u32> {
    (object.store == ObjectStore::Snapshots && object.name >> 48 == MARK)
        .then_some((object.name >> 16) as u32)
}

/// Whether this is a rescue's snapshot that recovery may need. It is needed until both of the
/// `named` snapshots are as recent.
pub fn is_needed(object: ObjectRef, named: Option<Snapshots>) -> bool {
    let oldest = named.and_then(|named| named.previous);
    covers(object).is_some_and(|covers| {
        oldest.is_none_or(|oldest| covers.wrapping_sub(oldest.covers as u32).cast_signed() > 0)
    })
}

/// Those that cover this entry. One whose writer crashed lacks its end, and fails to load.
pub async fn find(context: &Context, entry: u64) -> Result<Vec<Snapshot>, BrokerError> {
    let (broker, mut found) = (&context.broker, Vec::new());
    let stream = context.stream(Asset::Objects(ObjectStore::Snapshots));
    for object in broker.objects(ObjectStore::Snapshots).await? {
        if covers(object) == Some(entry as u32) {
            let chunks = broker.subjects().chunk(object, "*");
            let chunks = broker.stored_subjects(&stream, &chunks).await?.len() as u32;
            found.push(Snapshot { object: object.name, chunks, bytes: 0, covers: entry });
        }
    }
    Ok(found)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rescue_is_needed_until_both_named_snapshots_have_passed_it() {
        let at = |covers| Snapshot { object: 1, chunks: 1, bytes: 1, covers };
        let named =
            |newest, previous| Some(Snapshots { newest: at(newest), previous: Some(at(previous)) });
        // The second sequence is one whose low 32 bits have just wrapped.
        for covers in [100, (1 << 32) + 5] {
            let rescue = new(covers);
            assert!(is_needed(rescue, None));
            assert!(is_needed(rescue, named(covers + 10, covers - 10)));
            assert!(!is_needed(rescue, named(covers + 10, covers)));
        }
        assert!(!is_needed(ObjectRef { store: ObjectStore::Snapshots, name: 1 }, None));
    }
}
