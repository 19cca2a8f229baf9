//! Why a standby has to start again from a snapshot.

use keylane_core::journal::FollowError;
use keylane_model::codec::CodecError;
use keylane_service::broker::BrokerError;

#[derive(Debug, thiserror::Error)]
pub enum StandbyError {
    #[error(transparent)]
    Broker(#[from] BrokerError),
    #[error(transparent)]
    Follow(#[from] FollowError),
    #[error("cannot read any snapshot: {0}")]
    Snapshot(CodecError),
    #[error("{0}")]
    WritesLost(String),
}
