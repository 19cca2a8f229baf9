//! `forget`.

use keylane_model::{Text, view::Reply};

use super::reply::{count, did};
use crate::{decider::Decider, rules::key_memory::KeyMemory};

pub fn forget(decider: &mut Decider, key: &Text) -> Reply {
    let digests = decider.state().routes().iter().map(|route| KeyMemory::of_key(&route.name, key));
    let mut forgotten = 0;
    for digest in Vec::from_iter(digests) {
        let mut memory = decider.memory_of(digest);
        let had = memory.version.take().is_some() | memory.previous.take().is_some();
        forgotten += usize::from(had);
        decider.remember(digest, memory);
    }
    if forgotten == 0 {
        return did(0, format!("key {key:?} has no version or previous value"));
    }
    let routes = count(forgotten, "route");
    did(forgotten, format!("forgot the version and previous value of key {key:?} on {routes}"))
}
