//! Collections that are cheap to clone, so that taking a snapshot stalls nothing.

mod aging_map;
mod cow_list;
mod cow_map;
mod layered_map;
mod search;

pub use aging_map::{Aging, AgingMap};
pub use cow_list::CowList;
pub use cow_map::CowMap;
pub use layered_map::LayeredMap;
pub use search::Key;
