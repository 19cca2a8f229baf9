//! `send --wait`: waits for outcomes and prints them.

use std::time::Duration;

use anyhow::{Result, anyhow};
use keylane_model::{Outcome, OutcomeKind, view::Query};
use keylane_service::client::ClientError;

use crate::{
    output::{self, describe},
    pipeline::Pipeline,
};

pub fn is_dead(outcome: &Outcome) -> bool {
    outcome.outcome == OutcomeKind::Dead
}

pub fn print_outcome(outcome: &Outcome) {
    describe::print_outcome("", outcome);
    output::quote_output(outcome.output.as_deref().unwrap_or_default());
}

/// Waits for outcomes, and prints a note while no coordinator answers.
pub async fn await_outcomes<T>(
    pipeline: &Pipeline,
    timeout: Option<Duration>,
    outcomes: impl Future<Output = Result<T>>,
) -> Result<T> {
    let give_up = async {
        tokio::time::sleep(timeout?).await;
        Some(())
    };
    let watch = async {
        let probe = Query::Keys { prefix: None, after: None, limit: 0 };
        let mut said = false;
        loop {
            tokio::time::sleep(Duration::from_secs(2)).await;
            match pipeline.ask::<serde_json::Value>(&probe).await {
                // A user who may only publish is not allowed to query the coordinator.
                Err(ClientError::Broker(error)) if error.is_fatal() => return,
                Err(error) if !said => {
                    output::note(format!("Still waiting: {error}."));
                    said = true;
                }
                answer => said = answer.is_err(),
            }
        }
    };
    let watch = async {
        watch.await;
        std::future::pending().await
    };
    tokio::select! {
        outcomes = outcomes => outcomes,
        Some(()) = give_up => Err(anyhow!("the wait timed out; `keylane keys` shows what goes on")),
        never = watch => never,
    }
}
