//! One term as the active coordinator: the task that holds the core, and its loop.

mod act;
mod chores;
mod pace;

use std::{sync::Arc, time::Duration};

use futures_util::{
    FutureExt, StreamExt,
    future::{BoxFuture, Fuse, FusedFuture},
};
use keylane_config::routing::Routing;
use keylane_model::subjects::Asset;
use tokio::{
    sync::{mpsc, watch},
    task::JoinSet,
    time::{Instant, MissedTickBehavior},
};

use self::{act::Outbox, chores::Chores, pace::Pace};
use super::{
    Shell,
    commit::{self, Deposed},
    control::{self, Heard},
    inputs::{Fresh, Loader},
    intake::{self, Intake},
    queries::Queries,
    rules,
};
use crate::{
    core::{Fact, IncidentKind},
    journal::{Committed, Leader, Now, Write},
};

const TICK: Duration = Duration::from_millis(100);
/// How long a clean stop waits for the broker. A successor repeats whatever is not out.
const RESIGN_WITHIN: Duration = Duration::from_secs(3);
/// How long a new leader's answers wait for the rules in CONTROL, which may name new routes.
const RULES_WITHIN: Duration = Duration::from_secs(2);

struct Term {
    shell: Arc<Shell>,
    leader: Leader,
    fresh: Fresh,
    pace: Pace,
    loader: Arc<Loader>,
    routing: watch::Sender<Arc<Routing>>,
    outbox: Outbox,
    chores: Chores,
    queries: Queries,
    /// The rules may be among lost writes. They are sent again once the loss is committed, which a
    /// leader that was replaced cannot do.
    rules_in_doubt: bool,
    /// Those that last the whole term. One that returns an error ends the process.
    workers: JoinSet<anyhow::Result<()>>,
}

/// Leads until deposed, or returns `None` after a clean stop.
pub async fn lead(
    shell: &Arc<Shell>,
    mut leader: Leader,
    claim: Committed,
    lost_writes: Option<String>,
) -> anyhow::Result<Option<Deposed>> {
    let (broker, service) = (&shell.broker, &shell.service);
    let mut requests = broker.client().subscribe(broker.subjects().query()).await?;
    let mut presences = broker.client().subscribe(broker.subjects().presence()).await?;
    let (mut workers, loader) = (JoinSet::new(), Arc::new(Loader::new(shell.clone())));
    let (heard_sender, mut heard) = mpsc::channel(4);
    workers.spawn(control::read(shell.clone(), leader.control_position(), heard_sender));
    let (search_sender, mut searches) = mpsc::channel(64);
    let mut term = Term {
        outbox: Outbox::new(shell, &loader, search_sender, leader.state().published, &mut workers),
        chores: Chores::new(shell, &mut workers),
        queries: Queries::new(shell.clone(), loader.clone()),
        routing: watch::Sender::new(leader.core(shell.now()).routing().clone()),
        shell: shell.clone(),
        fresh: Fresh::default(),
        pace: Pace::default(),
        rules_in_doubt: false,
        leader,
        loader,
        workers,
    };
    term.act(claim);
    if let Some(detail) = lost_writes {
        term.distrust(detail);
    } else if term.leader.state().capacity.is_none() && term.leader.state().claims > 1 {
        term.send_rules();
    }
    metrics::counter!("keylane_takeovers_total").increment((term.leader.state().claims > 1).into());
    service.health.ready("coordinator");
    tracing::info!(name = &*shell.name, "active");

    // Events must not be judged by rules that CONTROL already holds the successor of.
    let mut rules_end = control_end(shell.clone()).boxed().fuse();
    let (mut intake_after, (intake_sender, mut intake)) = (None, mpsc::channel(1));
    let mut answers_from = Some(Instant::now() + RULES_WITHIN);
    let mut writing: Fuse<BoxFuture<Result<(), Deposed>>> = Fuse::terminated();
    let mut ticks = tokio::time::interval(TICK);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut wake = std::pin::pin!(tokio::time::sleep(TICK));
    let mut resign_by: Option<Instant> = None;
    let mut published = term.outbox.published();
    let (mut draining, mut aborting) =
        (service.drain.cancelled().boxed().fuse(), service.abort.cancelled().boxed());
    loop {
        if intake_after.take_if(|end| term.may_start_intake(*end)).is_some() {
            answers_from = None;
            let (from, routing) = (term.leader.inbox_position(), term.routing.subscribe());
            term.workers.spawn(intake::read(
                term.loader.clone(),
                from,
                routing,
                intake_sender.clone(),
            ));
        }
        let takes_input = resign_by.is_none() && term.leader.takes_control();
        if writing.is_terminated() {
            while takes_input && let Ok(batch) = heard.try_recv() {
                term.hear(batch);
            }
            let now = shell.now();
            if resign_by.is_some() {
                term.resign_once_sent();
            }
            match term.poll_write(now) {
                Some(write) => writing = commit::write(shell.clone(), write).boxed().fuse(),
                None => wake.as_mut().reset(Instant::now() + term.leader.idle_for(now)),
            }
        }
        tokio::select! {
            biased;
            _ = ticks.tick() => {
                if resign_by.is_some_and(|by| Instant::now() > by) {
                    return Ok(None);
                }
                answers_from.take_if(|from| Instant::now() > *from);
                term.tick();
            }
            Some(request) = requests.next(), if answers_from.is_none() => term.answer(request),
            Some(presence) = presences.next() => term.queries.note_presence(&presence, shell.now()),
            Some(done) = term.chores.running.join_next() => term.finish_chore(done?),
            Some(listing) = term.chores.listings.recv() => term.release_orphans(listing),
            Some((source, reply)) = searches.recv() => {
                let found = term.leader.core(shell.now()).find_input(&source);
                reply.send(found).ok();
            }
            Some(ended) = term.workers.join_next() => ended??,
            end = &mut rules_end => intake_after = Some(end),
            () = &mut draining => {
                term.leader.core(shell.now()).stop_dispatching();
                resign_by = Some(Instant::now() + RESIGN_WITHIN);
            }
            () = &mut aborting => return Ok(None),
            stored = &mut writing => {
                if let Err(deposed) = stored {
                    return Ok(Some(deposed));
                }
                match term.leader.handle_stored() {
                    Some(committed) if committed.resigned => return Ok(None),
                    Some(committed) => term.act(committed),
                    None => {}
                }
            }
            Ok(()) = published.changed() => {
                let (count, history_seq) = *published.borrow_and_update();
                term.leader.handle_published(count, history_seq);
            }
            Some(batch) = heard.recv(), if takes_input => term.hear(batch),
            Some(taken) = intake.recv(), if takes_input && term.takes_arrivals() => term.take_in(taken),
            () = &mut wake, if writing.is_terminated() => {}
        }
    }
}

async fn control_end(shell: Arc<Shell>) -> u64 {
    let stream = shell.stream(Asset::Control);
    shell.persist("cannot read CONTROL", || shell.broker.stream_info(&stream)).await.state.last_seq
}

impl Term {
    fn poll_write(&mut self, now: Now) -> Option<Write> {
        let takes_snapshot = self.leader.wants_snapshot();
        let write = self.leader.poll_write(now);
        if takes_snapshot && !self.leader.wants_snapshot() {
            let stall = self.shell.now().elapsed - now.elapsed;
            tracing::debug!(stall_ms = stall.as_secs_f64() * 1e3, "snapshot taken");
        }
        write
    }

    fn may_start_intake(&self, control_end: u64) -> bool {
        let state = self.leader.state();
        // After lost writes that end may never come.
        state.capacity.is_some()
            && (self.leader.control_position().seq >= control_end || state.recovering.is_some())
    }

    fn takes_arrivals(&self) -> bool {
        // While inputs are being moved aside, waiting for that is quicker than reading them again.
        self.leader.takes_arrivals()
            && !(self.fresh.is_full() && self.chores.is_moving())
            && self.journal_has_room()
            && !(self.leader.is_saturated() && self.pace.holds(self.fresh.count()))
    }

    fn hear(&mut self, batch: Vec<Heard>) {
        let now = self.shell.now();
        for heard in batch {
            match heard {
                Heard::Message(control, position) => {
                    self.leader.handle_control(control, position, now)
                }
                Heard::Outage => self.leader.handle_outage(),
                Heard::Unreadable(detail) => {
                    self.leader.core(now).notice(IncidentKind::Unreadable, detail)
                }
                Heard::WritesLost(detail) => self.distrust(detail),
            }
        }
        let routing = self.leader.core(now).routing();
        if !Arc::ptr_eq(routing, &self.routing.borrow()) {
            self.routing.send_replace(routing.clone());
            tracing::info!(config = self.leader.state().rules.fingerprint(), "rules in force");
        }
    }

    fn take_in(&mut self, intake: Intake) {
        let now = self.shell.now();
        match intake {
            Intake::Arrivals(arrivals, position) => {
                self.leader.handle_arrivals(arrivals, position, now)
            }
            Intake::Gap(detail) => self.leader.core(now).notice(IncidentKind::WritesLost, detail),
            Intake::Rewound(position, detail) => {
                self.leader.handle_arrivals(Vec::new(), position, now);
                self.distrust(detail);
            }
        }
    }

    fn distrust(&mut self, detail: String) {
        self.leader.core(self.shell.now()).distrust(detail, self.shell.service.config().lease);
        self.leader.handle_outage();
        self.rules_in_doubt = true;
    }

    fn send_rules(&mut self) {
        let shell = self.shell.clone();
        self.workers.spawn(async move { rules::send(&shell).await });
    }

    fn answer(&mut self, request: async_nats::Message) {
        let core = self.leader.core(self.shell.now());
        self.queries.answer(request, core, &self.chores.storage.borrow());
    }

    /// So that a clean stop has no outcome published twice.
    fn resign_once_sent(&mut self) {
        let state = self.leader.state();
        if state.unpublished.is_empty() && self.outbox.has_deleted_all() && !state.resigned {
            self.leader.core(self.shell.now()).record(Fact::Resigned);
        }
    }
}
