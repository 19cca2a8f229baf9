//! The active coordinator's state, and how it handles each thing that its loop receives.

use std::{collections::VecDeque, sync::Arc};

use keylane_config::routing::Routing;
use keylane_core::{
    Effect, IncidentKind, Position,
    journal::{Committed, JournalWrite, Leader, Now},
};
use keylane_model::{
    Rules,
    subjects::Asset,
    view::Status,
    wire::{Control, Lease, LeaseState},
};
use keylane_service::telemetry::EventTrace;
use tokio::{
    sync::{mpsc, watch},
    task::JoinSet,
};

use super::{
    bridges,
    configurer::Configurer,
    log,
    maintenance::{Completed, Maintenance},
    queries::Queries,
    sampler::Sampler,
    stall_watch::StallWatch,
};
use crate::{
    capacity::capacity,
    context::Context,
    intake::{
        backpressure::Backpressure,
        control::{self, ControlUpdate},
        follow_ups::FollowUpRenderer,
        inbox::{self, InboxUpdate},
        replay::ReplayRenderer,
        reruns::Rerunner,
        screener::{Admission, BlockReads, Screener},
    },
    metrics::{self, Gauges},
    outbox::{InputLookup, Outbox, Outgoing},
    rules_file::RulesFile,
    storage::{input_cache::InputCache, input_loader::InputLoader, trim::TrimPoints},
};

/// Building a status takes time for each route, so the pause between refreshes of the gauges grows
/// by a second for every this many routes.
const ROUTES_PER_SECOND: usize = 2000;

/// Dropping it aborts its background tasks.
pub struct ActiveLeader<'a> {
    context: Arc<Context>,
    pub leader: Leader,
    pub configurer: Configurer<'a>,
    /// What was read from CONTROL and did not fit in the commit that is being gathered.
    unhandled: VecDeque<ControlUpdate>,
    cache: InputCache,
    backpressure: Backpressure,
    loader: Arc<InputLoader>,
    /// The rules in force, and the same compiled.
    rules: Arc<Rules>,
    routing: watch::Sender<Arc<Routing>>,
    pub outbox: Outbox,
    pub maintenance: Maintenance,
    pub replayer: ReplayRenderer,
    pub rerunner: Rerunner,
    pub follow_ups: FollowUpRenderer,
    pub screener: Screener,
    pub queries: Queries,
    stalls: StallWatch,
    gauges: Gauges,
    sampler: Sampler,
    arrivals: ::metrics::Counter,
    /// The whole second of the monotonic clock in which the status was last sampled.
    sampled_second: Option<u64>,
    /// The status that the gauges show, and for how many more seconds it serves.
    shown: Option<(Status, usize)>,
    /// Tasks that may run for as long as this coordinator leads. An error in one ends the process.
    pub workers: JoinSet<anyhow::Result<()>>,
}

impl<'a> ActiveLeader<'a> {
    /// Starts reading CONTROL, and the workers of the outbox and of maintenance.
    pub fn new(
        context: &Arc<Context>,
        file: &'a mut RulesFile,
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
            replayer: ReplayRenderer::new(loader.clone(), routing.subscribe()),
            follow_ups: FollowUpRenderer::new(loader.clone(), routing.subscribe()),
            rerunner: Rerunner::new(loader.clone()),
            screener: Screener::new(context.clone()),
            queries: Queries::new(context.clone(), loader.clone()),
            context: context.clone(),
            cache: InputCache::default(),
            backpressure: Backpressure::default(),
            gauges: Gauges::default(),
            sampler: Sampler::default(),
            arrivals: ::metrics::counter!("keylane_arrivals_total"),
            sampled_second: None,
            shown: None,
            configurer: Configurer::new(file),
            unhandled: VecDeque::new(),
            stalls: StallWatch::default(),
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
        lost_writes.into_iter().for_each(|detail| self.distrust(detail));
    }

    pub fn start_intake(&mut self, updates: mpsc::Sender<InboxUpdate>) {
        let (from, routing) = (self.leader.inbox_position(), self.routing.subscribe());
        self.workers.spawn(inbox::read(self.loader.clone(), from, routing, updates));
    }

    pub fn poll_write(&mut self, now: Now) -> Option<JournalWrite> {
        let routing = &self.routing;
        let pool_of = |member: &_, step| routing.borrow().member_pool(member, step);
        let has_room = self.leader.takes_follow_ups();
        self.leader.core(now).hold_checks(!has_room);
        self.leader.core(now).take_templated_steps(pool_of);
        let takes_snapshot = self.leader.wants_snapshot();
        let write = self.leader.poll_write(now).inspect(|_| self.stalls.note_write(now));
        if takes_snapshot && !self.leader.wants_snapshot() {
            let stall = self.context.now().elapsed - now.elapsed;
            tracing::debug!(stall_ms = stall.as_secs_f64() * 1e3, "snapshot taken");
        }
        write
    }

    pub fn has_read_control(&self, end: u64) -> bool {
        // After lost writes, CONTROL may never reach that sequence again.
        self.leader.control_position().seq >= end
            || self.leader.state().tenures().recovering().is_some()
    }

    pub fn may_start_intake(&self) -> bool {
        self.leader.state().routes().is_configured() && self.configurer.is_settled(&self.leader)
    }

    /// Puts this coordinator's rules in force if they are due.
    pub fn apply_rules(&mut self) {
        let measured = capacity(&self.maintenance.usage());
        self.configurer.apply(&mut self.leader, measured, self.context.now());
        self.follow_rules();
    }

    pub fn takes_arrivals(&self) -> bool {
        // When the cache is full, waiting for a running offload is quicker than admitting events
        // whose inputs would have to be read back from the broker.
        self.leader.takes_arrivals()
            && self.screener.is_free()
            && !(self.cache.is_full() && self.maintenance.is_offloading())
            && !(self.leader.is_saturated() && self.backpressure.holds_intake(self.cache.count()))
    }

    /// Whether all that was read from CONTROL is handled, and the commit has room for more.
    pub fn takes_control(&self) -> bool {
        self.unhandled.is_empty() && self.leader.takes_control()
    }

    /// Handles what is left from earlier calls and then `batch`, as far as the commit has room.
    pub fn handle_control(&mut self, batch: Vec<ControlUpdate>) {
        let now = self.context.now();
        self.unhandled.extend(batch);
        while self.leader.takes_control()
            && let Some(update) = self.unhandled.pop_front()
        {
            match update {
                ControlUpdate::Message(control, position) => {
                    self.handle_message(control, position, now)
                }
                ControlUpdate::Outage => self.leader.handle_outage(),
                ControlUpdate::Unreadable(detail) => {
                    self.leader.core(now).notice(IncidentKind::Unreadable, detail)
                }
                ControlUpdate::WritesLost(detail) => self.distrust(detail),
            }
        }
        self.follow_rules();
    }

    fn handle_message(&mut self, mut control: Option<Control>, position: Position, now: Now) {
        if let Some(Control::Lease(Lease { tenure, state: LeaseState::Held(held), .. })) = &control
        {
            self.outbox.note_received(*tenure, held.received_below);
        }
        if let Some(Control::Rules { rules, capacity: sent }) =
            control.take_if(|it| matches!(it, Control::Rules { .. }))
        {
            let capacity = capacity(&self.maintenance.usage()).unwrap_or(sent);
            self.configurer.handle_sent(rules, capacity, position.seq, &mut self.leader, now);
        }
        if let Some(rest) = self.leader.handle_control(control, position, now) {
            self.unhandled.push_front(ControlUpdate::Message(Some(rest), position));
        }
    }

    /// Compiles the rules in force if they have changed.
    fn follow_rules(&mut self) {
        let rules = self.leader.state().routes().rules();
        if !Arc::ptr_eq(rules, &self.rules) {
            self.rules = rules.clone();
            self.routing.send_replace(Arc::new(Routing::new(rules)));
            tracing::info!(config = rules.fingerprint(), "rules in force");
            self.maintenance.archiver.follow_rules(self.leader.state());
        }
    }

    pub fn handle_inbox(&mut self, update: InboxUpdate) {
        let now = self.context.now();
        match update {
            InboxUpdate::Arrivals(arrivals, position) => {
                self.backpressure.note_admission();
                self.admit(Admission::Inbox(arrivals, position))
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

    pub fn admit(&mut self, admission: Admission) {
        self.screener.admit(admission, &mut self.leader);
    }

    pub fn resume_screening(&mut self, reads: BlockReads) {
        self.screener.resume(reads, &mut self.leader);
    }

    fn distrust(&mut self, detail: String) {
        self.leader.core(self.context.now()).distrust(detail, self.context.service.config().lease);
        self.leader.handle_outage();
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
        self.leader.set_takeover(self.context.service.config().takeover);
        self.maintenance.each_second(self.leader.state());
        let inbox_end = self.maintenance.usage().of(Asset::Inbox).map_or(0, |it| it.state.last_seq);
        let stalls = self.stalls.check(&self.context, &self.leader, inbox_end);
        self.queries.note_trouble(stalls, self.configurer.warning(&self.leader));
        let (status, seconds) = self.shown.take().unwrap_or_else(|| {
            let status = self.queries.status(self.leader.core(now), &self.maintenance.usage());
            self.gauges.show(&status);
            crate::metrics::expect_fights(self.leader.state().routes().rules());
            let seconds = status.routes.len() / ROUTES_PER_SECOND;
            (status, seconds)
        });
        self.queries.services.forget_silent(now);
        self.sampler.sample(&status, &mut self.leader);
        self.shown = seconds.checked_sub(1).map(|seconds| (status, seconds));
    }

    pub fn finish_maintenance(&mut self, completed: Completed) {
        let measured = matches!(completed, Completed::Measurement);
        self.maintenance.finish(completed, &mut self.leader, &mut self.cache);
        if measured {
            let work = self.maintenance.usage().cap(Asset::Work);
            work.into_iter().for_each(|cap| self.outbox.set_work_cap(cap));
            self.apply_rules();
        }
    }

    /// The write in flight is stored. Returns whether that completed this leader's resignation.
    pub fn handle_stored(&mut self) -> bool {
        self.stalls.note_stored();
        match self.leader.handle_stored() {
            Some(committed) if committed.resigned => return true,
            Some(committed) => self.handle_commit(committed),
            None => {}
        }
        false
    }

    /// Does all that a stored commit allows, without waiting for any of it.
    fn handle_commit(&mut self, committed: Committed) {
        self.configurer.handle_commit(&committed);
        self.backpressure.note_commit();
        let Committed {
            effects, inbox, inbox_floor, control, snapshots, to_snapshot, written, ..
        } = committed;
        let mut arrived = 0;
        for effect in effects {
            arrived += u64::from(matches!(effect, Effect::Arrived { .. }));
            self.perform(effect);
        }
        self.sampler.note_arrivals(arrived);
        self.arrivals.increment(arrived);
        self.maintenance.allow_trimming(TrimPoints {
            inbox,
            inbox_floor,
            control,
            snapshots,
            written,
        });
        if let Some((state, covers)) = to_snapshot {
            self.maintenance.write_snapshot(state, covers);
        }
        self.maintenance.start_due(&mut self.leader, &self.cache);
        // The state still lists what waits in the screener as due, so a new batch would render it
        // twice.
        let state = self.leader.state();
        self.rerunner.start_if_due(state);
        if !matches!(self.screener.waiting(), Some(Admission::Replays(_))) {
            self.replayer.start_if_due(state, self.leader.commit_bytes());
        }
        if !matches!(self.screener.waiting(), Some(Admission::FollowUps(_))) {
            self.follow_ups.start_if_due(state, &self.cache, self.leader.commit_bytes());
        }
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
            Effect::Finished { number, finished, location } => {
                let input =
                    self.cache.take(finished.outcome.seq).or_else(|| self.loader.cached(location));
                if let Some(input) = &input {
                    EventTrace::record_unattempted(&self.context.tracer, &finished.outcome, input);
                }
                self.queries.note_outcome(&finished);
                self.sampler.note_outcome(&finished.outcome);
                if finished.outcome.started.is_some() {
                    self.backpressure.count_run();
                }
                let state = self.leader.state();
                if let Some(input) = input.as_ref().filter(|_| state.follow_ups().contains(number))
                {
                    self.follow_ups.keep_original(number, input);
                }
                let seq = finished.outcome.seq;
                if let Some(input) =
                    input.as_ref().filter(|_| state.keeping().record(seq).is_some())
                {
                    self.maintenance.archiver.hold_input(seq, input);
                }
                let result = state.results().of(number).cloned();
                self.outbox.publish_outcome(Outgoing { finished, input, result });
            }
            Effect::Reply { token, reply } => self.outbox.reply(token, &reply),
            Effect::Audited(entry) => log::control(*entry),
            Effect::Delete(object) => self.outbox.delete(object),
            Effect::Noticed { kind, detail } => {
                metrics::incidents(kind).increment(1);
                log::incident(kind, &detail);
            }
        }
    }
}
