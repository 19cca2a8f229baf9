//! Random names.

use keylane_model::{ObjectRef, ObjectStore};

/// A new id for an event whose sender gave none.
pub fn new_id() -> String {
    uuid::Uuid::now_v7().to_string()
}

/// A random number that names a tenure, an object, a writer or a reply.
pub fn nonce() -> u64 {
    let (high, low) = uuid::Uuid::new_v4().as_u64_pair();
    high ^ low
}

/// A name for an object that is about to be written.
pub fn new_object(store: ObjectStore) -> ObjectRef {
    ObjectRef { store, name: nonce() }
}
