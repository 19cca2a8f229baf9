//! JetStream in memory, as far as Keylane uses it. It answers the same requests with the same JSON.

mod api;
mod consumer;
mod messages;
mod stream;

pub use api::{Broker, Change, Handled};
pub use messages::{message, status};
pub use stream::Stored;
