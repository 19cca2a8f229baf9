//! Names of the objects that are stored in the broker.

use serde::{Deserialize, Serialize};

/// One of the object stores. Each has its own cap, so that none can take another's room.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum ObjectStore {
    /// Large bodies, written by ingest.
    Bodies,
    /// What the coordinator moved out of INBOX.
    Aside,
    Snapshots,
}

/// An immutable object. A name is never used twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ObjectRef {
    pub store: ObjectStore,
    pub name: u64,
}
