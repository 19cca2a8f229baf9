//! The life of a coordinator process: connect, then stand by and lead in turn until it stops.

use std::sync::Arc;

use keylane_model::Text;
use keylane_service::service::Service;
use tokio_util::task::AbortOnDropHandle;

use crate::{
    context::Context, leader, log_stream, metrics, rules_file::RulesFile, standby,
    storage::commit::Deposed,
};

pub async fn run(service: Service, name: Text) -> anyhow::Result<()> {
    metrics::describe();
    let (health, drain) = (service.health.clone(), service.drain.clone());
    health.not_ready("coordinator", "waiting for the broker");
    let connect = Context::connect(service, name);
    let Some(context) = drain.run_until_cancelled(connect).await.transpose()? else {
        return Ok(());
    };
    let context = Arc::new(context);
    context.broker.announce(&context.service, "coordinator", &context.name);
    let _logs = AbortOnDropHandle::new(tokio::spawn(log_stream::keep(context.clone())));
    let served = serve(&context).await;
    context.tracer.finish().await;
    served
}

async fn serve(context: &Arc<Context>) -> anyhow::Result<()> {
    let drain = &context.service.drain;
    let Some(mut file) = drain.run_until_cancelled(RulesFile::new(context.clone())).await else {
        return Ok(());
    };

    let mut lost_writes = None;
    loop {
        // Both are boxed, since a debug build copies a future onto the stack at each level above it.
        let elected = Box::pin(standby::until_elected(context, &mut file, &mut lost_writes));
        let Some(won) = drain.run_until_cancelled(elected).await else {
            return Ok(());
        };
        let (leader, claim) = won?;
        match Box::pin(leader::lead(context, &mut file, leader, claim, lost_writes.take())).await? {
            None => return Ok(()),
            Some(Deposed::ByAnother) => tracing::warn!("another coordinator took over"),
            Some(Deposed::ByLostWrites(detail)) => {
                tracing::error!(detail, "the broker lost writes");
                file.handle_lost_journal();
                lost_writes = Some(detail);
            }
        }
    }
}
