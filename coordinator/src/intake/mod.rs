//! What feeds the leader: events from INBOX, messages from CONTROL, follow-ups and replays.
//!
//! Reading and rendering run in tasks of their own, so that a large body never delays a result.

pub mod backpressure;
pub mod control;
pub mod follow_ups;
pub mod inbox;
mod prepare;
mod render;
pub mod replay;
pub mod reruns;
pub mod screener;
mod shares;
mod stream_reader;
