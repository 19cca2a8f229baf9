//! The state as operators see it. Nothing here costs more than a page, however much waits.

mod events;
mod obstacle;
mod status;

pub use events::Sighting;
