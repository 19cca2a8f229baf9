//! `version`: an event below its key's highest is out of date.

use keylane_model::{Reason, plan::Version};

use crate::core::state::{Ending, KeyMemory};

pub fn check(memory: &mut KeyMemory, version: Version) -> Result<(), Ending> {
    if memory.version > Some(version) {
        return Err(Ending::because(Reason::Stale, "the key has had a higher version"));
    }
    memory.version = Some(version);
    Ok(())
}
