//! Standing by: load a snapshot, apply the journal, and claim it when the leader goes silent.

mod follow;
mod index_loader;

use std::sync::Arc;

use keylane_core::journal::{Committed, FollowError, Leader};
use keylane_model::codec::CodecError;
use keylane_service::broker::Retry;

use self::follow::follow;
use crate::{context::Context, rules_file::RulesFile, storage::recover::RecoverError};

/// Returns a leader whose claim is committed. Sets `lost_writes` if the broker lost writes
/// meanwhile, which that leader must report.
pub async fn until_elected(
    context: &Arc<Context>,
    file: &mut RulesFile,
    lost_writes: &mut Option<String>,
) -> anyhow::Result<(Leader, Committed)> {
    let mut retry = Retry::new("cannot recover the pipeline's state");
    let mut failures = 0;
    loop {
        context.service.health.not_ready("coordinator", "loading the pipeline's state");
        let error = match follow(context, file).await {
            Ok(won) => return Ok(won),
            Err(error) => error,
        };
        match error {
            RecoverError::Broker(error) => context.back_off(&mut retry, &error).await,
            RecoverError::Follow(error @ FollowError::Unreadable(_, CodecError::Newer(_))) => {
                return Err(error.into());
            }
            RecoverError::Snapshot(error @ CodecError::Newer(_)) => {
                return Err(
                    anyhow::Error::new(error).context("cannot read the pipeline's snapshot")
                );
            }
            RecoverError::WritesLost(detail) => {
                tracing::error!(detail, "the broker lost writes");
                file.handle_lost_journal();
                *lost_writes = Some(detail);
            }
            // A standby that lags sometimes finds the journal trimmed under it, so only a second
            // failure counts as damage.
            RecoverError::Follow(_) | RecoverError::Snapshot(_) if failures == 0 => failures += 1,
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
