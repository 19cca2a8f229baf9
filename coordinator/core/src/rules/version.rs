//! `version`: an event below its key's highest is out of date.

use keylane_model::{Reason, plan::Version};

use super::key_memory::KeyMemory;
use crate::outcomes::ending::Ending;

pub fn check(memory: &mut KeyMemory, version: Version) -> Result<(), Ending> {
    if memory.version > Some(version) {
        return Err(Ending::because(Reason::Stale, "the key has had a higher version"));
    }
    memory.version = Some(version);
    Ok(())
}
