//! What feeds the leader: new events from INBOX, messages from CONTROL, and replayed dead letters.
//!
//! Reading and rendering run in tasks of their own, so that a large body never delays a result.

pub mod backpressure;
pub mod control;
pub mod inbox;
mod prepare;
pub mod replay;
mod stream_reader;
