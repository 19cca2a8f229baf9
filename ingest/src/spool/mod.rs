//! Events on the local disk, while the broker cannot take them.
//!
//! Every call blocks.

mod queue;

use std::path::Path;

pub(crate) use queue::{Prefix, Queue};

pub(crate) struct Spool {
    /// Events as they were accepted.
    pub incoming: Queue,
    /// Events that left `incoming` so that others could pass them: those whose body has no room in
    /// BODIES yet, and the later ones of their keys.
    pub parked: Queue,
}

impl Spool {
    pub fn open(path: &Path) -> anyhow::Result<Self> {
        Ok(Self { incoming: Queue::open(path)?, parked: Queue::open(&path.join("parked"))? })
    }
}
