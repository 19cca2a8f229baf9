//! The active coordinator's state, and how it handles each thing that its loop receives.

use std::sync::{Arc, atomic::Ordering};

use keylane_config::routing::Routing;
use keylane_core::{
    Effect, IncidentKind,
    journal::{Committed, JournalWrite, Leader, Now},
};
use keylane_model::Rules;
use tokio::{
    sync::{mpsc, watch},
    task::JoinSet,
};

use super::{
    bridges,
    maintenance::{Completed, Maintenance},
    queries::Queries,
};
use crate::{
    context::Context,
    intake::{
        backpressure::Backpressure, control, control::ControlUpdate, follow_ups::FollowUpRenderer,
        inbox, inbox::InboxUpdate, replay::Replayer,
    },
    metrics,
    metrics::Gauges,
    outbox::{InputLookup, Outbox},
    rules,
    storage::{input_cache::InputCache, input_loader::InputLoader, trim::TrimPoints},
};

/// Dropping it aborts its background tasks.
pub struct ActiveLeader {
    context: Arc<Context>,
    pub leader: Leader,
    cache: InputCache,
    backpressure: Backpressure,
    loader: Arc<InputLoader>,
    /// The rules in force, and the same compiled.
    rules: Arc<Rules>,
    routing: watch::Sender<Arc<Routing>>,
    pub outbox: Outbox,
    pub maintenance: Maintenance,
    pub replayer: Replayer,
    pub follow_ups: FollowUpRenderer,
    pub queries: Queries,
    gauges: Gauges,
    arrivals: ::metrics::Counter,
    /// The whole second of the monotonic clock in which the status was last sampled.
    sampled_second: Option<u64>,
    /// The broker lost writes, perhaps including the rules. They are sent again only once the loss
    /// is committed, so that a deposed leader cannot overwrite its successor's rules.
    rules_in_doubt: bool,
    /// Tasks that may run for as long as this coordinator leads. An error in one ends the process.
    pub workers: JoinSet<anyhow::Result<()>>,
}

impl ActiveLeader {
    /// Starts reading CONTROL, and the workers of the outbox and of maintenance.
    pub fn new(
        context: &Arc<Context>,
        leader: Leader,
        updates: mpsc::Sender<Vec<ControlUpdate>>,
        lookups: mpsc::Sender<InputLookup>,
    ) -> Self {
        let (mut workers, loader) = (JoinSet::new(), Arc::new(InputLoader::new(context.clone())));
        workers.spawn(control::read(context.clone(), leader.control_position(), updates));
        let rules = leader.state().routes().rules().clone();
        let routing = watch::Sender::new(Arc::new(Routing::new(&rules)));
        workers.spawn(bridges::answer(context.clone(), routing.subscribe()));
        Self {
            outbox: Outbox::new(
                context,
                &loader,
                lookups,
                leader.state().unpublished().published().count,
                &mut workers,
            ),
            maintenance: Maintenance::new(context, &loader, &mut workers),
            replayer: Replayer::new(loader.clone(), routing.subscribe()),
            follow_ups: FollowUpRenderer::new(routing.subscribe()),
            queries: Queries::new(context.clone(), loader.clone()),
            context: context.clone(),
            cache: InputCache::default(),
            backpressure: Backpressure::default(),
            gauges: Gauges::default(),
            arrivals: ::metrics::counter!("keylane_arrivals_total"),
            sampled_second: None,
            rules_in_doubt: false,
            rules,
            routing,
            leader,
            loader,
            workers,
        }
    }

    /// Acts on the committed claim, and reports any writes that were lost before it.
    pub fn begin(&mut self, claim: Committed, lost_writes: Option<String>) {
        self.handle_commit(claim);
        let state = self.leader.state();
        if let Some(detail) = lost_writes {
            self.distrust(detail);
        } else if self.context.rules_withheld.load(Ordering::SeqCst)
            || (!state.routes().is_configured() && state.leadership().claims() > 1)
        {
            self.send_rules();
        }
    }

    pub fn start_intake(&mut self, updates: mpsc::Sender<InboxUpdate>) {
        let (from, routing) = (self.leader.inbox_position(), self.routing.subscribe());
        self.workers.spawn(inbox::read(self.loader.clone(), from, routing, updates));
    }

    pub fn poll_write(&mut self, now: Now) -> Option<JournalWrite> {
        let routing = &self.routing;
        let pool_of = |member: &_, step| routing.borrow().member_pool(member, step);
        self.leader.core(now).take_templated_steps(pool_of);
        let takes_snapshot = self.leader.wants_snapshot();
        let write = self.leader.poll_write(now);
        if takes_snapshot && !self.leader.wants_snapshot() {
            let stall = self.context.now().elapsed - now.elapsed;
            tracing::debug!(stall_ms = stall.as_secs_f64() * 1e3, "snapshot taken");
        }
        write
    }

    pub fn may_start_intake(&self, control_end: u64) -> bool {
        let state = self.leader.state();
        // After lost writes, CONTROL may never reach that sequence again.
        state.routes().is_configured()
            && (self.leader.control_position().seq >= control_end
                || state.tenures().recovering().is_some())
    }

    pub fn takes_arrivals(&self) -> bool {
        // When the cache is full, waiting for a running offload is quicker than admitting events
        // whose inputs would have to be read back from the broker.
        self.leader.takes_arrivals()
            && !(self.cache.is_full() && self.maintenance.is_offloading())
            && self.maintenance.journal_has_room(&self.leader)
            && !(self.leader.is_saturated() && self.backpressure.holds_intake(self.cache.count()))
    }

    pub fn handle_control(&mut self, batch: Vec<ControlUpdate>) {
        let now = self.context.now();
        for update in batch {
            match update {
                ControlUpdate::Message(control, position) => {
                    self.leader.handle_control(control, position, now)
                }
                ControlUpdate::Outage => self.leader.handle_outage(),
                ControlUpdate::Unreadable(detail) => {
                    self.leader.core(now).notice(IncidentKind::Unreadable, detail)
                }
                ControlUpdate::WritesLost(detail) => self.distrust(detail),
            }
        }
        let rules = self.leader.state().routes().rules();
        if !Arc::ptr_eq(rules, &self.rules) {
            self.rules = rules.clone();
            self.routing.send_replace(Arc::new(Routing::new(rules)));
            tracing::info!(config = rules.fingerprint(), "rules in force");
        }
    }

    pub fn handle_inbox(&mut self, update: InboxUpdate) {
        let now = self.context.now();
        match update {
            InboxUpdate::Arrivals(arrivals, position) => {
                self.leader.handle_arrivals(arrivals, position, now)
            }
            InboxUpdate::Gap(detail) => {
                self.leader.core(now).notice(IncidentKind::WritesLost, detail)
            }
            InboxUpdate::Rewound(position, detail) => {
                self.leader.handle_arrivals(Vec::new(), position, now);
                self.distrust(detail);
            }
        }
    }

    fn distrust(&mut self, detail: String) {
        self.leader.core(self.context.now()).distrust(detail, self.context.service.config().lease);
        self.leader.handle_outage();
        self.rules_in_doubt = true;
    }

    fn send_rules(&mut self) {
        let context = self.context.clone();
        self.workers.spawn(async move { rules::send(&context).await });
    }

    pub fn answer(&mut self, request: async_nats::Message) {
        let core = self.leader.core(self.context.now());
        self.queries.answer(request, core, &self.maintenance.usage());
    }

    /// Resigns only when the outbox is empty, so that the next leader publishes no outcome again.
    pub fn resign_once_sent(&mut self) {
        let state = self.leader.state();
        if state.unpublished().is_empty()
            && self.outbox.has_deleted_all()
            && !state.leadership().is_vacant()
        {
            self.leader.core(self.context.now()).resign();
        }
    }

    pub fn tick(&mut self) {
        let now = self.context.now();
        self.backpressure.tick();
        self.maintenance.revoke(self.leader.tick(now));
        let second = now.elapsed.as_secs();
        if self.sampled_second.replace(second) != Some(second) {
            self.each_second(now);
        }
    }

    fn each_second(&mut self, now: Now) {
        let service = &self.context.service;
        self.leader.set_takeover(service.config().takeover);
        self.maintenance.each_second(self.leader.state());
        let status = self.queries.status(self.leader.core(now), &self.maintenance.usage());
        self.gauges.show(&status);
        self.queries.sample(&status, now);
        if self.context.broker.is_connected() {
            service.health.ready("coordinator");
        } else {
            service.health.not_ready("coordinator", "the broker is out of reach");
        }
    }

    pub fn finish_maintenance(&mut self, completed: Completed) {
        self.maintenance.finish(completed, &mut self.leader, &mut self.cache);
    }

    /// Does all that a stored commit allows, without waiting for any of it.
    pub fn handle_commit(&mut self, committed: Committed) {
        let Committed { effects, inbox, inbox_floor, control, snapshots, to_snapshot, .. } =
            committed;
        let mut arrived = 0;
        for effect in effects {
            arrived += u64::from(matches!(effect, Effect::Arrived { .. }));
            self.perform(effect);
        }
        self.queries.note_arrivals(arrived);
        self.arrivals.increment(arrived);
        self.maintenance.allow_trimming(TrimPoints { inbox, inbox_floor, control, snapshots });
        if let Some((state, covers)) = to_snapshot {
            self.maintenance.write_snapshot(state, covers);
        }
        self.maintenance.start_due(&mut self.leader, &self.cache);
        self.replayer.start_if_due(self.leader.state());
        self.follow_ups.start_if_due(self.leader.state());
    }

    fn perform(&mut self, effect: Effect) {
        match effect {
            Effect::Arrived { seq, input } => {
                input.into_iter().for_each(|input| self.cache.keep(seq, input))
            }
            Effect::Order { to, order, mut inputs } => {
                inputs.iter_mut().for_each(|input| self.cache.fill(input));
                self.outbox.send_order(to, order, inputs);
            }
            Effect::Left(tenure) => self.outbox.end_tenure(tenure),
            Effect::Finished { finished, location } => {
                let input =
                    self.cache.take(finished.outcome.seq).or_else(|| self.loader.cached(location));
                self.queries.note_outcome(&finished);
                if finished.outcome.started.is_some() {
                    self.backpressure.count_run();
                }
                self.outbox.publish_outcome(finished, input);
            }
            Effect::Reply { token, reply } => self.outbox.reply(token, &reply),
            Effect::Delete(object) => self.outbox.delete(object),
            Effect::Noticed { kind, detail } => {
                metrics::incidents(kind).increment(1);
                if kind == IncidentKind::WritesLost && std::mem::take(&mut self.rules_in_doubt) {
                    self.send_rules();
                }
                match kind {
                    IncidentKind::WritesLost => tracing::error!(detail, "the broker lost writes"),
                    IncidentKind::LeaseLost => tracing::warn!(detail, "lease revoked"),
                    IncidentKind::StaleResult => tracing::warn!(detail, "stale result"),
                    IncidentKind::Unreadable => tracing::warn!(detail, "unreadable message"),
                    IncidentKind::Cap => tracing::warn!(detail, "cap reached"),
                }
            }
        }
    }
}
