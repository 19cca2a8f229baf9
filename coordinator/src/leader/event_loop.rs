//! The leader's loop: what it waits for, and in which order of priority.

use std::{sync::Arc, time::Duration};

use futures_util::{
    FutureExt, StreamExt,
    future::{BoxFuture, Fuse, FusedFuture},
};
use keylane_core::journal::{Committed, Leader};
use keylane_model::subjects::Asset;
use tokio::{
    sync::mpsc,
    time::{Instant, MissedTickBehavior},
};

use super::active::ActiveLeader;
use crate::{
    context::Context,
    intake::screener::Admission,
    rules_file::RulesFile,
    storage::commit::{self, Deposed},
};

const TICK: Duration = Duration::from_millis(100);
/// How long a clean stop waits for the broker. The next leader repeats whatever was not sent.
const RESIGN_WITHIN: Duration = Duration::from_secs(3);
/// How long a new leader delays queries while it reads CONTROL, which may hold rules with new
/// routes.
const RULES_WITHIN: Duration = Duration::from_secs(2);

/// Leads until deposed, or returns `None` after a clean stop.
pub async fn lead(
    context: &Arc<Context>,
    file: &mut RulesFile,
    leader: Leader,
    claim: Committed,
    lost_writes: Option<String>,
) -> anyhow::Result<Option<Deposed>> {
    let (broker, service) = (&context.broker, &context.service);
    let mut requests = broker.client().subscribe(broker.subjects().query()).await?;
    let mut presences = broker.client().subscribe(broker.subjects().presence()).await?;
    let (control_sender, mut control) = mpsc::channel(4);
    let (lookup_sender, mut lookups) = mpsc::channel(64);
    let mut active = ActiveLeader::new(context, file, leader, control_sender, lookup_sender);
    active.begin(claim, lost_writes);
    metrics::counter!("keylane_takeovers_total")
        .increment((active.leader.state().leadership().claims() > 1).into());
    service.health.ready("coordinator");
    tracing::info!(name = &*context.name, "active");

    // Intake starts only once it is clear which rules are in force, and CONTROL may hold newer ones.
    let mut control_end_read = control_end(context.clone()).boxed().fuse();
    let (intake_sender, mut intake) = mpsc::channel(1);
    let (mut read_control_to, mut intake_sender) = (None, Some(intake_sender));
    let mut answers_from = Some(Instant::now() + RULES_WITHIN);
    let mut writing: Fuse<BoxFuture<Result<(), Deposed>>> = Fuse::terminated();
    let mut ticks = tokio::time::interval(TICK);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut wake = std::pin::pin!(tokio::time::sleep(TICK));
    let mut resign_by: Option<Instant> = None;
    let mut published = active.outbox.published();
    let (mut draining, mut aborting) =
        (service.drain.cancelled().boxed().fuse(), service.abort.cancelled().boxed());
    loop {
        if resign_by.is_none() {
            active.handle_control(Vec::new());
            while writing.is_terminated()
                && active.takes_control()
                && let Ok(batch) = control.try_recv()
            {
                active.handle_control(batch);
            }
        }
        if read_control_to.take_if(|end| active.has_read_control(*end)).is_some() {
            active.configurer.handle_control_read(&active.leader);
            active.apply_rules();
        }
        if let Some(sender) = intake_sender.take_if(|_| active.may_start_intake()) {
            answers_from = None;
            active.start_intake(sender);
        }
        if writing.is_terminated() {
            let now = context.now();
            if resign_by.is_some() {
                active.resign_once_sent();
            }
            match active.poll_write(now) {
                Some(write) => writing = commit::write(context.clone(), write).boxed().fuse(),
                None => wake.as_mut().reset(Instant::now() + active.leader.idle_for(now)),
            }
        }
        let takes_input = resign_by.is_none() && active.takes_control();
        let screens = active.screener.is_free();
        tokio::select! {
            biased;
            _ = ticks.tick() => {
                if resign_by.is_some_and(|by| Instant::now() > by) {
                    return Ok(None);
                }
                answers_from.take_if(|from| Instant::now() > *from);
                active.tick();
            }
            Some(request) = requests.next(), if answers_from.is_none() => active.answer(request),
            Some(presence) = presences.next() => {
                active.queries.services.note_presence(&presence, context.now());
            }
            done = active.maintenance.finished() => active.finish_maintenance(done?),
            () = active.configurer.reloaded(), if resign_by.is_none() => active.apply_rules(),
            replayed = active.replayer.finished(), if screens && active.leader.takes_control() => {
                active.admit(Admission::Replays(replayed?));
            }
            restored = active.rerunner.finished(), if takes_input && active.leader.takes_follow_ups() => {
                let restored = restored?;
                active.leader.decide(context.now(), |core| restored.admit(core));
            }
            rendered = active.follow_ups.finished(), if screens && takes_input && active.leader.takes_follow_ups() => {
                active.admit(Admission::FollowUps(rendered?));
            }
            found = active.screener.finished(), if takes_input => active.resume_screening(found?),
            Some((input_ref, reply)) = lookups.recv() => {
                let found = active.leader.core(context.now()).find_input(&input_ref);
                reply.send(found).ok();
            }
            Some(ended) = active.workers.join_next() => ended??,
            end = &mut control_end_read => read_control_to = Some(end),
            () = &mut draining => {
                active.leader.core(context.now()).stop_dispatching();
                resign_by = Some(Instant::now() + RESIGN_WITHIN);
            }
            () = &mut aborting => return Ok(None),
            stored = &mut writing => {
                if let Err(deposed) = stored {
                    return Ok(Some(deposed));
                }
                if active.handle_stored() {
                    return Ok(None);
                }
            }
            Ok(()) = published.changed() => {
                let (count, history_seq) = *published.borrow_and_update();
                active.leader.handle_published(count, history_seq);
            }
            Some(batch) = control.recv(), if takes_input => active.handle_control(batch),
            Some(update) = intake.recv(), if takes_input && active.takes_arrivals() => active.handle_inbox(update),
            () = &mut wake, if writing.is_terminated() => {}
        }
    }
}

async fn control_end(context: Arc<Context>) -> u64 {
    let stream = context.stream(Asset::Control);
    context
        .retry_until_ok("cannot read CONTROL", || context.broker.stream_info_from_leader(&stream))
        .await
        .state
        .last_seq
}
