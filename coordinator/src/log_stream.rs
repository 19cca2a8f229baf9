//! Keeps LOGS in existence while the config has an action with a log.

use std::{sync::Arc, time::Duration};

use keylane_model::subjects::OptionalAsset;
use tokio::time::timeout;
use tracing::{debug, info, warn};

use crate::context::Context;

/// How soon it is looked for again: after an outage, and otherwise.
const SOON: Duration = Duration::from_secs(1);
const LATER: Duration = Duration::from_secs(30);

/// Returns only once the config can no longer change.
pub async fn keep(context: Arc<Context>) {
    let (mut reloads, mut reported) = (context.service.config.clone(), None);
    loop {
        let config = reloads.borrow_and_update().clone();
        if !config.keeps_logs() {
            match reloads.changed().await {
                Ok(()) => continue,
                Err(_) => return,
            }
        }
        let mut pause = LATER;
        match context.broker.provide(OptionalAsset::Logs, &config).await {
            Ok(()) => reported.take().into_iter().for_each(|_| info!("logs are kept again")),
            Err(error) if error.is_fatal() => {
                let why = error.to_string();
                if reported.replace(why.clone()).as_ref() != Some(&why) {
                    warn!(why, "no logs are kept; everything else works without them");
                }
            }
            Err(error) => {
                debug!(%error, "cannot look for LOGS");
                pause = SOON;
            }
        }
        if let Ok(Err(_)) = timeout(pause, reloads.changed()).await {
            return;
        }
    }
}
