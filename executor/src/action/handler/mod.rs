//! `handler`: an async function of the program that embeds the executor.

mod failure;
mod task;

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
};

use futures_util::future::BoxFuture;
use keylane_model::{ActionResult, Digest, Event, Text, wire};
use keylane_service::sync::lock;
use tokio_util::sync::CancellationToken;

pub use self::{failure::Failure, task::Task};
use super::{end::AttemptEnd, payload::Payload, stop::StopConditions};

pub(super) type HandlerFn =
    Arc<dyn Fn(Task) -> BoxFuture<'static, Result<(), Failure>> + Send + Sync>;

/// Functions by the names that `handler` gives them.
#[derive(Clone, Default)]
pub struct Handlers(HashMap<String, HandlerFn>);

impl Handlers {
    pub fn with<F, R>(mut self, name: &str, function: F) -> Self
    where
        F: Fn(Task) -> R + Send + Sync + 'static,
        R: Future<Output = Result<(), Failure>> + Send + 'static,
    {
        self.0.insert(name.into(), Arc::new(move |task| Box::pin(function(task))));
        self
    }

    pub(super) fn get(&self, name: &str) -> Option<HandlerFn> {
        self.0.get(name).cloned()
    }
}

pub(super) async fn call(
    function: &HandlerFn,
    pipeline: Text,
    task: &wire::Task,
    batch_ids: Option<Digest>,
    event: Event,
    payload: Payload,
    stops: &StopConditions<'_>,
) -> AttemptEnd {
    let cancel = CancellationToken::new();
    let result = task.keeps_result.then(|| Arc::new(Mutex::new(ActionResult::new(""))));
    let mut running = function(Task {
        pipeline,
        route: task.route.clone(),
        key: task.key.clone(),
        id: task.id.clone(),
        tenant: task.tenant.clone(),
        batch_ids,
        id_scope: task.id_scope,
        seq: task.seq.0,
        attempt: task.attempt,
        previous: task.previous,
        fence: task.fence.0,
        slot: stops.slot(),
        cause: task.cause.clone(),
        member: task.member.clone(),
        event,
        payload,
        cancel: cancel.clone(),
        result: result.clone(),
    });
    let graceful = async {
        let stop = tokio::select! {
            biased;
            returned = &mut running => return Ok(returned),
            stop = stops.asked_to_stop() => stop,
        };
        cancel.cancel();
        // The handler's result is ignored from here on, because it may have cut its work short.
        let _ = tokio::time::timeout(stops.grace(), &mut running).await;
        Err(stop)
    };
    let end = match stops.while_leased(graceful).await.flatten() {
        Ok(Ok(())) => AttemptEnd::done(),
        Ok(Err(Failure { verdict, message })) => AttemptEnd::new(verdict, message),
        Err(stop) => {
            cancel.cancel();
            return stop.into();
        }
    };
    end.with_result(result.map(|result| lock(&result).clone()))
}
