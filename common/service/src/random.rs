//! Random names.

use keylane_model::{ObjectRef, ObjectStore};

use crate::host;

/// A new id for an event whose sender gave none.
pub fn new_id() -> String {
    match host::simulated() {
        Some(host) => uuid::Uuid::from_u64_pair(host.wall_clock().0, host.random()).to_string(),
        None => uuid::Uuid::now_v7().to_string(),
    }
}

/// A random number that names a tenure, an object, a writer or a reply.
pub fn nonce() -> u64 {
    if let Some(host) = host::simulated() {
        return host.random();
    }
    let (high, low) = uuid::Uuid::new_v4().as_u64_pair();
    high ^ low
}

/// A name for an object that is about to be written.
pub fn new_object(store: ObjectStore) -> ObjectRef {
    ObjectRef { store, name: nonce() }
}
