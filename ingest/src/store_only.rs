//! An ingest with no listener and no bridges, which is how the simulation runs it.

use std::path::PathBuf;

use anyhow::Context;
use keylane_model::Event;
use keylane_service::service::Service;
use tokio::{sync::mpsc, task::JoinSet};

use crate::{blocking, spool::Spool, store::Store};

/// Events, and what to call with whether they were accepted.
pub type Request = (Vec<Event>, Box<dyn FnOnce(bool) + Send>);

/// Stores the events of each request until the service has drained.
pub async fn run(
    service: Service,
    spool: PathBuf,
    mut requests: mpsc::UnboundedReceiver<Request>,
) -> anyhow::Result<()> {
    let spool = blocking::run(move || Spool::open(&spool)).await?;
    let (mut tasks, mut answers) = (JoinSet::new(), JoinSet::new());
    let store = Store::start(spool, &service, &mut tasks);
    let serving = async {
        while let Some(Some((events, answer))) =
            service.drain.run_until_cancelled(requests.recv()).await
        {
            let store = store.clone();
            answers.spawn(async move { answer(store.accept(events).await.is_ok()) });
        }
        answers.join_all().await;
        store.finish().await;
        Ok(())
    };
    let connecting = async {
        store.inbox.connect(&service).await?.announce(&service, "ingest", "store");
        std::future::pending().await
    };
    tokio::select! {
        result = serving => result,
        result = connecting => result,
        () = service.abort.cancelled() => Ok(()),
        Some(Err(error)) = tasks.join_next() => Err(error).context("storing events failed"),
    }
}
