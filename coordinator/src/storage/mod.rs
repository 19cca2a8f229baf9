//! Reading, writing and trimming what the coordinator keeps in the broker. Nothing here decides
//! what becomes of an event.

pub mod aside;
pub mod commit;
pub mod history;
pub mod inbox;
pub mod input_cache;
pub mod input_loader;
pub mod kept;
pub mod key_walk;
pub mod lost_writes;
pub mod offload;
pub mod orphans;
pub mod packer;
pub mod recover;
pub mod rescue;
pub mod rescue_object;
pub mod segments;
pub mod snapshots;
pub mod trim;
pub mod usage;
