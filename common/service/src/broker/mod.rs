//! The broker, as Keylane uses it.
//!
//! This speaks JetStream's API over plain requests, since Keylane needs what async-nats's layer
//! hides: the server's own error codes, messages that the client cannot parse, and time-outs that
//! it sets call by call.

mod api;
mod assets;
mod caps;
mod connection;
mod consumer;
mod credentials;
mod error;
mod events;
mod handle;
mod leader_proof;
mod marks;
mod message;
mod nats_client;
mod objects;
mod optional;
mod presence;
mod pull;
mod reader;
mod receipt;
mod recreate;
mod refusal;
mod retry;
mod setup;
mod silence;

pub use api::{Expect, Lookup, StreamInfo, StreamState};
pub use connection::{OLDEST_SERVER, is_supported_server};
pub use consumer::{Consumer, ConsumerInfo, ConsumerKind, ConsumerProgress};
pub use error::{BrokerError, code};
pub use handle::Broker;
pub use message::{StoredMessage, header_block_bytes};
pub use nats_client::{NatsClient, Subscription};
pub use presence::ANNOUNCE_EVERY;
pub use pull::{Delivery, DeliveryOrder, Pull, PullEvent, PullLimits, PullRequest};
pub use reader::Reader;
pub use receipt::{Ack, Receipt};
pub use retry::Retry;
