//! The real core, with the little of a coordinator and its executors that it needs to run.

use std::time::Duration;

use bytes::Bytes;
use keylane_config::routing::{LoadedPart, Routing, joined_event};
use keylane_core::{Arrival, Changes, Core, Effect, Fact, State, journal};
use keylane_model::{
    Body, Event, Fence, Input, Protocol, Rules, Seq, TenureId, Time, codec,
    wire::{Capacity, Command, Holding, Lease, LeaseState, Order, Task, TaskResult, Verdict},
};

use crate::{
    config::{EXECUTORS, ROUTES},
    words::{Commit, EPOCH, End, Message, Start},
};

/// A task whose executor has not reported.
pub struct Run {
    pub start: Start,
    pub began: Time,
    /// Its executor was told to stop it.
    pub stopped: bool,
    /// Its executor has lost its lease.
    pub lost: bool,
    /// Its event has been dispatched again since.
    pub replaced: bool,
    tenure: TenureId,
    task: Box<Task>,
}

pub struct Real {
    core: Core,
    routing: Routing,
    now: Time,
    /// The latest snapshot, and the facts since.
    snapshot: Vec<u8>,
    journal: Vec<Fact>,
    leases: [Option<Lease>; EXECUTORS.len()],
    last_fence: Fence,
    /// Numbers tenures and commands.
    serial: u64,
    pub runs: Vec<Run>,
}

impl Real {
    pub fn new() -> Self {
        Self {
            core: Core::claim(State::default(), "first".into(), EPOCH),
            routing: Routing::new(&Rules::default()),
            now: EPOCH,
            snapshot: snapshot_of(&State::default()),
            journal: Vec::new(),
            leases: Default::default(),
            last_fence: Fence(0),
            serial: 0,
            runs: Vec::new(),
        }
    }

    pub fn configure(&mut self, rules: &Rules) {
        let (ids, keys, waiting_bytes) = (u64::MAX, u64::MAX, u64::MAX);
        let capacity =
            Capacity { ids, keys, waiting_bytes, dead_letters: u64::MAX, dead_bytes: u64::MAX };
        self.routing = Routing::new(rules);
        self.core.configure(rules.clone(), capacity);
    }

    pub fn deadline(&self) -> Option<Time> {
        self.core.deadline()
    }

    pub fn set_time(&mut self, now: Time) {
        self.now = now;
        self.core.set_time(now);
        self.core.tidy();
    }

    pub fn send(&mut self, message: &Message) {
        let body = Bytes::from(serde_json::to_vec(&message.body).unwrap());
        let event = Event {
            source: message.source.clone(),
            id: message.id.clone(),
            key: Some(message.key.clone()),
            body: Body::Inline(body.clone()),
            received: self.now,
            ..Event::default()
        };
        let plan = self.routing.plan(&event, &body);
        self.core.admit(Arrival::inline(event, plan));
    }

    /// Admits the follow-ups that wait, and returns their ids.
    pub fn admit_follow_ups(&mut self) -> Vec<String> {
        let (mut ids, joins) = (Vec::new(), Vec::from_iter(self.core.state().joins()));
        for draft in Vec::from_iter(self.core.state().reports().chain(self.core.state().drafts())) {
            let event = draft.event(None, &[]);
            let Body::Inline(body) = &event.body else { unreachable!("outcomes are small") };
            ids.push(event.id.clone());
            let plan = self.routing.plan(&event, body);
            self.core.admit_follow_up(draft.id, Arrival::inline(event, plan));
        }
        for join in joins {
            let parts = Vec::from_iter(join.parts.into_iter().map(|(name, it)| {
                let encoded = it.input.unwrap();
                let payload = Input::inline_payload(&encoded).map(Bytes::copy_from_slice);
                LoadedPart { name, input: codec::decode(&encoded).unwrap(), payload }
            }));
            let event = joined_event(&join.route, join.event, &parts);
            let Body::Inline(body) = &event.body else { unreachable!("parts are small") };
            ids.push(event.id.clone());
            let plan = self.routing.plan(&event, body);
            self.core.admit_follow_up(join.id, Arrival::inline(event, plan));
        }
        ids
    }

    pub fn command(&mut self, command: Command) {
        self.serial += 1;
        self.core.handle_command(self.serial, command);
        while let Some((seq, arrival)) = self.render_next_letter() {
            self.core.readmit(seq, arrival);
        }
    }

    /// The next dead letter that a replay needs rendered again.
    fn render_next_letter(&self) -> Option<(Seq, Arrival)> {
        let (source, route) = self.core.state().letters_to_render().next()?;
        let Input { event, item } = codec::decode(&source.input.unwrap()).unwrap();
        let Body::Inline(body) = &event.body else { unreachable!("bodies are small") };
        let plan = self.routing.replan(route, &event, body, item.as_ref());
        Some((source.seq, Arrival::inline(event, plan)))
    }

    pub fn is_present(&self, executor: usize) -> bool {
        self.leases[executor].is_some()
    }

    pub fn join(&mut self, executor: usize, room: u32) {
        self.serial += 1;
        let state = LeaseState::Held(Holding {
            protocol: Protocol::CURRENT,
            duration: Duration::from_secs(20),
            room,
            routes: ROUTES.map(Into::into).into(),
            received_below: 0,
            reported_below: 0,
        });
        let ((pool, slot), tenure) = (EXECUTORS[executor], TenureId(self.serial));
        let lease = Lease { pool: pool.into(), slot, tenure, name: "executor".into(), state };
        self.core.handle_lease(&lease);
        self.leases[executor] = Some(lease);
    }

    /// Its runs stay, so that they can report late.
    pub fn lose(&mut self, executor: usize) {
        let lease = self.leases[executor].take().expect("it is present");
        self.runs.iter_mut().for_each(|run| run.lost |= run.tenure == lease.tenure);
        self.core.handle_lease(&Lease { state: LeaseState::Revoked, ..lease });
    }

    pub fn report(&mut self, run: usize, verdict: Verdict) {
        let Run { tenure, task, .. } = self.runs.remove(run);
        let Task { number, seq, fence, .. } = *task;
        self.core.handle_result(tenure, &TaskResult::bare(number, seq, fence, verdict));
    }

    pub fn take_snapshot(&mut self) {
        self.snapshot = snapshot_of(self.core.state());
        self.journal.clear();
    }

    /// A successor recovers from the latest snapshot and the journal behind it.
    pub fn take_over(&mut self) {
        let mut state = journal::read_snapshot(&mut &self.snapshot[..]).unwrap();
        for fact in journal::decode_commit(&journal::encode_commit(&self.journal)).unwrap() {
            state.apply(&fact, &mut Changes::default());
        }
        self.core = Core::claim(state, "next".into(), self.now);
    }

    /// A commit in which nothing happens.
    pub fn idle(&self) -> Commit {
        let dead = self.core.state().dead_letters().records().map(|(seq, _)| seq.0).collect();
        let asked = self.core.views().approvals().map(|it| it.seq.0).collect();
        Commit { dead, asked, ..Commit::default() }
    }

    pub fn commit(&mut self) -> Commit {
        self.core.settle();
        self.core.state().check();
        let (facts, effects) = self.core.take_decided();
        self.journal.extend(facts);
        let mut commit = self.idle();
        effects.into_iter().for_each(|effect| self.observe(effect, &mut commit));
        if !commit.ends.is_empty() {
            let count =
                self.core.state().unpublished().published().count + commit.ends.len() as u64;
            self.core.handle_published(count, count);
            self.journal.extend(self.core.take_decided().0);
        }
        commit
    }

    fn observe(&mut self, effect: Effect, commit: &mut Commit) {
        match effect {
            // A successor orders again what may not have been sent, which is no new start.
            Effect::Order { to, order: Order::Run(task), inputs }
                if task.fence > self.last_fence =>
            {
                self.last_fence = task.fence;
                let start = Start {
                    route: task.route.to_string(),
                    key: task.key.to_string(),
                    id: task.id.to_string(),
                    seqs: inputs.iter().map(|input| input.seq.0).collect(),
                    attempt: task.attempt,
                    executor: EXECUTORS
                        .iter()
                        .position(|&own| own == (&*to.pool, to.slot))
                        .unwrap(),
                };
                commit.starts.push(start.clone());
                self.runs.iter_mut().for_each(|run| run.replaced |= run.task.seq == task.seq);
                let (stopped, lost, replaced) = (false, false, false);
                self.runs.push(Run {
                    start,
                    began: self.now,
                    stopped,
                    lost,
                    replaced,
                    tenure: to.tenure,
                    task,
                });
            }
            Effect::Order { order: Order::Cancel { fence, seq, .. }, .. } => {
                let run = self.runs.iter_mut().find(|run| run.task.fence == fence && !run.stopped);
                if let Some(run) = run {
                    run.stopped = true;
                    commit.stops.push(seq.0);
                }
            }
            Effect::Order { order: Order::Recall { .. }, .. } => {
                unreachable!("no result here is quick, so nothing is chained")
            }
            Effect::Finished { finished, .. } => commit.ends.push(End {
                seq: finished.outcome.seq.0,
                route: finished.outcome.route.to_string(),
                key: finished.outcome.key.to_string(),
                id: finished.outcome.id.to_string(),
                reason: finished.outcome.reason,
            }),
            Effect::Reply { reply, .. } => commit.changed = Some(reply.changed),
            _ => {}
        }
    }
}

fn snapshot_of(state: &State) -> Vec<u8> {
    let mut bytes = Vec::new();
    journal::write_snapshot(state, &mut bytes).unwrap();
    bytes
}
