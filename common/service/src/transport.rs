//! What a simulated broker must offer. All of JetStream is spoken over these few operations.

use async_nats::{HeaderMap, Message, Subject};
use bytes::Bytes;
use tokio::sync::{mpsc, oneshot, watch};

pub struct Outgoing {
    pub subject: Subject,
    pub reply: Option<Subject>,
    pub headers: Option<HeaderMap>,
    pub payload: Bytes,
}

/// One connection, which reconnects by itself.
pub trait Transport: Send + Sync {
    fn publish(&self, message: Outgoing);
    /// Publishes with a reply subject of its own. The answer may never come.
    fn request(&self, message: Outgoing) -> oneshot::Receiver<Message>;
    /// Dropping the receiver ends the subscription.
    fn subscribe(&self, subject: Subject) -> mpsc::UnboundedReceiver<Message>;
    fn is_connected(&self) -> bool;
    /// Counts how often the connection has dropped.
    fn disconnects(&self) -> watch::Sender<u64>;
    fn max_payload(&self) -> usize;
}
