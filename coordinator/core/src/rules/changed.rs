//! `changed`: an event whose value equals the last admitted one is skipped.

use keylane_model::{Digest, Reason, Seq};

use super::key_memory::KeyMemory;
use crate::outcomes::ending::Ending;

pub fn check(memory: &KeyMemory, value: Digest) -> Result<(), Ending> {
    match memory.previous {
        Some((previous, seq)) if previous == value => {
            Err(Ending::because(Reason::Unchanged, format!("seq {seq} had the same value")))
        }
        Some(_) | None => Ok(()),
    }
}

/// A value that never took effect must not hold back the same value later.
pub fn on_end(memory: &mut KeyMemory, ended: impl Fn(Seq) -> bool, reason: Option<Reason>) {
    if reason.is_some() {
        memory.previous.take_if(|(_, seq)| ended(*seq));
    }
}
