//! The errors that decide how the process exits.

use keylane_service::service::UsageError;

/// A failure that the command's output has already explained.
#[derive(Debug, thiserror::Error)]
#[error("failed")]
pub struct Reported;

/// A mistake in the command line or the config, which means exit status 2.
pub fn usage(message: impl Into<String>) -> anyhow::Error {
    UsageError(message.into()).into()
}
