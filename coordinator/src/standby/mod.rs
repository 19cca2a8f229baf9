//! Standing by: load a snapshot, apply the journal, and claim it when the leader goes silent.

mod error;
mod follow;
mod recover;

use std::sync::Arc;

use keylane_core::journal::{Committed, FollowError, Leader};
use keylane_model::codec::CodecError;
use keylane_service::broker::Retry;

use self::{error::StandbyError, follow::follow};
use crate::context::Context;

/// Returns a leader whose claim is committed. Sets `lost_writes` if the broker lost writes
/// meanwhile, which that leader must report.
pub async fn until_elected(
    context: &Arc<Context>,
    lost_writes: &mut Option<String>,
) -> anyhow::Result<(Leader, Committed)> {
    let mut retry = Retry::new("cannot recover the pipeline's state");
    let mut failures = 0;
    loop {
        context.service.health.not_ready("coordinator", "loading the pipeline's state");
        let error = match follow(context).await {
            Ok(won) => return Ok(won),
            Err(error) => error,
        };
        match error {
            StandbyError::Broker(error) => context.back_off(&mut retry, &error).await,
            StandbyError::Follow(error @ FollowError::Unreadable(_, CodecError::Newer(_))) => {
                return Err(error.into());
            }
            StandbyError::Snapshot(error @ CodecError::Newer(_)) => {
                return Err(
                    anyhow::Error::new(error).context("cannot read the pipeline's snapshot")
                );
            }
            StandbyError::WritesLost(detail) => {
                tracing::error!(detail, "the broker lost writes");
                *lost_writes = Some(detail);
            }
            // A standby that lags sometimes finds the journal trimmed under it, so only a second
            // failure counts as damage.
            StandbyError::Follow(_) | StandbyError::Snapshot(_) if failures == 0 => failures += 1,
            damage => {
                let error = format!(
                    "{damage}; restore the streams from a backup, or start afresh with `keylane destroy`"
                );
                context.service.health.not_ready("coordinator", &error);
                retry.failed(&error).await;
            }
        }
    }
}
