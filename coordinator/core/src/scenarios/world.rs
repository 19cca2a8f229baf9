//! The core with virtual time, a journal, and executors that do as the story says.
//!
//! Whatever a story looks at is a line of words. A task is called by its event's id, and a
//! group's step like `start0@v1`.

use std::{collections::BTreeSet, path::Path, time::Duration};

use bytes::Bytes;
use keylane_config::{
    Config,
    routing::{LoadedPart, Routing, joined_event},
};
use keylane_model::{
    Body, Event, Input, Outcome, Protocol, Rules, TenureId, Text, Time, codec,
    view::{Obstacle, Reply, Status},
    wire::{
        Author, Capacity, Command, Holding, Lease, LeaseState, Order, Request, RouteRoom, Task,
        TaskResult, Verdict,
    },
};

use crate::{Arrival, Changes, Core, Effect, Fact, State, journal};

const START: Time = Time(1_900_000_000_000_000);
const MOST: u64 = u64::MAX;
pub const ROOMY: Capacity =
    Capacity { ids: MOST, keys: MOST, waiting_bytes: MOST, dead_letters: MOST, dead_bytes: MOST };

/// A config with the route `job`, which has these rules. Further tables may follow them.
pub fn job(rules: &str) -> String {
    format!("[routes.job]\nexec = ['true']\n{rules}")
}

#[derive(Clone)]
pub struct Run {
    pub name: String,
    pub tenure: TenureId,
    pub slot: u32,
    pub pool: Text,
    pub task: Task,
    /// The events in it.
    pub events: usize,
    pub cancelled: bool,
    pub recalled: bool,
}

impl Run {
    pub fn result(&self, verdict: Verdict) -> TaskResult {
        let Task { number, seq, fence, .. } = self.task;
        TaskResult { error: "exit 1".into(), ..TaskResult::bare(number, seq, fence, verdict) }
    }
}

pub struct World {
    pub core: Core,
    routing: Routing,
    pub journal: Vec<Fact>,
    pub outcomes: Vec<Outcome>,
    pub runs: Vec<Run>,
    pub capacity: Capacity,
    /// Whether the whole state is checked after each step. Only stories about size turn it off.
    pub checks_state: bool,
    /// Of the executors that join from now on.
    pub executor_protocol: Protocol,
    now: Time,
    fences: BTreeSet<keylane_model::Fence>,
    leases: Vec<Lease>,
    reply: Option<Reply>,
    tokens: u64,
    /// Outcomes that [`World::ended`] has told.
    told: usize,
}

impl World {
    /// The route [`job`], and one executor with plenty of room.
    pub fn with(rules: &str) -> Self {
        let mut world = Self::new(&job(rules));
        world.join(0, 100);
        world
    }

    /// With no executor.
    pub fn new(config: &str) -> Self {
        let mut world = Self {
            core: Core::claim(State::default(), "first".into(), START),
            routing: Routing::new(&Rules::default()),
            journal: Vec::new(),
            outcomes: Vec::new(),
            runs: Vec::new(),
            capacity: ROOMY,
            checks_state: true,
            executor_protocol: Protocol::CURRENT,
            now: START,
            fences: BTreeSet::new(),
            leases: Vec::new(),
            reply: None,
            tokens: 0,
            told: 0,
        };
        world.reload(config);
        world
    }

    /// Executors keep the routes that they joined with.
    pub fn reload(&mut self, config: &str) {
        let config = Config::parse(config, Path::new("/")).unwrap_or_else(|why| panic!("{why}"));
        self.configure(config.rules);
    }

    pub fn configure(&mut self, rules: Rules) {
        self.routing = Routing::new(&rules);
        self.core.configure(rules, self.capacity);
        self.commit();
    }

    /// Commits until the core needs nothing more rendered.
    pub fn commit(&mut self) {
        loop {
            self.commit_once();
            self.render();
            if self.core.decided().is_empty() {
                return;
            }
        }
    }

    /// Renders follow-ups, joins and the pools of groups' steps, as intake would.
    pub fn render(&mut self) {
        for draft in Vec::from_iter(self.core.state().reports().chain(self.core.state().drafts())) {
            let input = draft.original().input.unwrap_or_default();
            let start = Input::inline_payload(&input).unwrap_or_default();
            let event = draft.event(codec::decode(&input).ok(), start);
            let plan = self.routing.plan(&event, &body_of(&event));
            self.core.admit_follow_up(draft.id, Arrival::inline(event, plan));
        }
        for (id, event) in Vec::from_iter(self.core.state().group_reports()) {
            let plan = self.routing.plan(&event, &body_of(&event));
            self.core.admit_follow_up(id, Arrival::inline(event, plan));
        }
        for join in Vec::from_iter(self.core.state().joins()) {
            let parts = Vec::from_iter(join.parts.into_iter().map(|(name, it)| {
                let encoded = it.input.unwrap();
                let payload = Input::inline_payload(&encoded).map(Bytes::copy_from_slice);
                LoadedPart { name, input: codec::decode(&encoded).unwrap(), payload }
            }));
            let event = joined_event(&join.route, join.event, &parts);
            let plan = self.routing.plan(&event, &body_of(&event));
            self.core.admit_follow_up(join.id, Arrival::inline(event, plan));
        }
        self.core.take_templated_steps(|member, step| self.routing.member_pool(member, step));
    }

    pub fn commit_once(&mut self) {
        self.core.settle();
        if self.checks_state {
            self.core.state().check();
        }
        let (facts, effects) = self.core.take_decided();
        self.journal.extend(facts);
        let mut count = self.core.state().unpublished().published().count;
        for effect in effects {
            match effect {
                Effect::Order { to, order: Order::Run(task), inputs } => {
                    // A successor orders again what may not have been sent.
                    if self.fences.insert(task.fence) {
                        let (tenure, slot, pool) = (to.tenure, to.slot, to.pool);
                        let (name, events) = (name_of(&task), inputs.len());
                        let (task, cancelled, recalled) = (*task, false, false);
                        self.runs.push(Run {
                            name,
                            tenure,
                            slot,
                            pool,
                            task,
                            events,
                            cancelled,
                            recalled,
                        });
                    }
                }
                Effect::Order { order: Order::Cancel { fence, .. }, .. } => {
                    self.runs.iter_mut().for_each(|run| run.cancelled |= run.task.fence == fence);
                }
                Effect::Order { order: Order::Recall { fence, .. }, .. } => {
                    self.runs.iter_mut().for_each(|run| run.recalled |= run.task.fence == fence);
                }
                Effect::Finished { finished, .. } => {
                    count += 1;
                    self.outcomes.push(finished.outcome.0.clone());
                }
                Effect::Reply { reply, .. } => self.reply = Some(reply),
                Effect::Arrived { .. }
                | Effect::Left(_)
                | Effect::Audited(_)
                | Effect::Delete(_)
                | Effect::Noticed { .. } => {}
            }
        }
        if count > self.core.state().unpublished().published().count {
            self.core.handle_published(count, count);
            self.journal.extend(self.core.take_decided().0);
        }
    }

    pub fn join(&mut self, slot: u32, room: u32) -> TenureId {
        self.join_pool("default", slot, room)
    }

    pub fn join_pool(&mut self, pool: &str, slot: u32, room: u32) -> TenureId {
        let tenure = TenureId(self.leases.len() as u64);
        let state = LeaseState::Held(Holding {
            duration: Duration::from_secs(20),
            room,
            routes: self.core.state().routes().by_name().map(|route| route.name.clone()).collect(),
            protocol: self.executor_protocol,
            received_below: 0,
            reported_below: 0,
        });
        let lease = Lease { pool: pool.into(), slot, tenure, name: "executor".into(), state };
        self.core.handle_lease(&lease);
        self.leases.push(lease);
        self.commit();
        tenure
    }

    /// Renews the lease, with a room of its own for this route.
    pub fn offer_route_room(&mut self, tenure: TenureId, route: &str, tasks: u32, trouble: &str) {
        let mut lease = self.leases[tenure.0 as usize].clone();
        if let LeaseState::Held(holding) = &mut lease.state {
            let room = RouteRoom { tasks, trouble: trouble.into() };
            RouteRoom::add_to(&mut holding.routes, vec![(route.into(), room)]);
        }
        self.core.handle_lease(&lease);
        self.commit();
    }

    /// Renews the lease with this word on its tasks. Returns the orders that are sent again.
    pub fn renew(&mut self, tenure: TenureId, received: u64, reported: u64) -> Vec<Order> {
        let mut lease = self.leases[tenure.0 as usize].clone();
        if let LeaseState::Held(holding) = &mut lease.state {
            (holding.received_below, holding.reported_below) = (received, reported);
        }
        self.core.handle_lease(&lease);
        let (facts, effects) = self.core.take_decided();
        self.journal.extend(facts);
        self.commit();
        let orders = effects.into_iter().filter_map(|effect| match effect {
            Effect::Order { order, .. } => Some(order),
            _ => None,
        });
        orders.collect()
    }

    /// Revokes the lease, and returns what ran under it. The first executor is 0.
    pub fn lose(&mut self, tenure: TenureId) -> Vec<Run> {
        self.end_tenure(tenure, LeaseState::Revoked)
    }

    pub fn end_tenure(&mut self, tenure: TenureId, state: LeaseState) -> Vec<Run> {
        let lost = self.runs.extract_if(.., |run| run.tenure == tenure).collect();
        self.core.handle_lease(&Lease { state, ..self.leases[tenure.0 as usize].clone() });
        self.commit();
        lost
    }

    /// One event to `job` for each of the ids.
    pub fn send(&mut self, key: &str, ids: &str) {
        ids.split(' ').for_each(|id| self.post("job", key, id, "{}"));
    }

    pub fn post(&mut self, source: &str, key: &str, id: &str, body: &str) {
        self.admit(self.event(source, key, id, body));
        self.commit();
    }

    pub fn event(&self, source: &str, key: &str, id: &str, body: &str) -> Event {
        Event {
            source: source.into(),
            id: id.into(),
            key: Some(key.into()),
            body: Body::Inline(Bytes::copy_from_slice(body.as_bytes())),
            received: self.now,
            ..Event::default()
        }
    }

    /// Leaves the commit to the story.
    pub fn admit(&mut self, event: Event) {
        let plan = self.routing.plan(&event, &body_of(&event));
        self.core.admit(Arrival::inline(event, plan));
    }

    pub fn run(&self, name: &str) -> &Run {
        let run = self.runs.iter().find(|run| run.name == name);
        run.unwrap_or_else(|| panic!("{name} is not among those running: {}", self.running()))
    }

    pub fn finish(&mut self, names: &str) {
        names.split(' ').for_each(|name| self.answer(name, Verdict::Done));
    }

    pub fn fail(&mut self, name: &str) {
        self.answer(name, Verdict::Failed { retry_after: None });
    }

    pub fn fail_for_good(&mut self, name: &str) {
        self.answer(name, Verdict::FailedForGood);
    }

    pub fn answer(&mut self, name: &str, verdict: Verdict) {
        self.report(&self.run(name).clone(), verdict);
    }

    pub fn report(&mut self, run: &Run, verdict: Verdict) {
        self.runs.retain(|other| other.task.fence != run.task.fence);
        self.core.handle_result(run.tenure, &run.result(verdict));
        self.commit();
    }

    /// Finishes tasks, the oldest first, until none runs. Returns their names.
    pub fn drain(&mut self) -> String {
        let mut names = Vec::new();
        while let Some(run) = self.runs.first().cloned() {
            assert!(names.len() < 100_000, "it never ends");
            self.report(&run, Verdict::Done);
            names.push(run.name);
        }
        names.join(" ")
    }

    /// Leaps from deadline to deadline.
    pub fn advance(&mut self, by: &str) {
        let end = self.now + humantime::parse_duration(by).unwrap();
        for _ in 0..100_000 {
            let due = self.core.deadline().filter(|&at| at <= end);
            self.now = due.map_or(end, |at| at.max(self.now));
            self.core.set_time(self.now);
            self.commit();
            if due.is_none() {
                return;
            }
        }
        panic!("the core never comes to rest");
    }

    /// The clock jumps, forwards or back.
    pub fn set_clock(&mut self, now: Time) {
        self.now = now;
        self.core.set_time(now);
        self.commit();
    }

    pub fn now(&self) -> Time {
        self.now
    }

    /// A takeover. Replaying the journal and loading a snapshot must give the same state.
    pub fn restart(&mut self) {
        let snapshot = snapshot_of(self.core.state());
        let mut replayed = State::default();
        for fact in journal::decode_commit(&journal::encode_commit(&self.journal)).unwrap() {
            replayed.apply(&fact, &mut Changes::default());
        }
        assert!(snapshot_of(&replayed) == snapshot, "the journal does not add up to the state");
        self.core = Core::claim(
            journal::read_snapshot(&mut &snapshot[..]).unwrap(),
            "next".into(),
            self.now,
        );
        self.advance("0s");
    }

    /// Dead letters that it replays are rendered again, as intake would.
    pub fn command(&mut self, command: Command) -> Reply {
        self.tokens += 1;
        self.core.handle_command(self.tokens, command);
        let rendered = self.core.state().letters_to_render().map(|(source, route)| {
            let Input { event, item } = codec::decode(&source.input.unwrap()).unwrap();
            let plan = self.routing.replan(route, &event, &body_of(&event), item.as_ref());
            (source.seq, Arrival::inline(event, plan))
        });
        for (seq, arrival) in Vec::from_iter(rendered) {
            self.core.readmit(seq, arrival);
        }
        self.commit();
        self.reply.take().expect("each command gets a reply")
    }

    /// A control of ann's, whose steps are all taken. Returns the reply to each.
    pub fn request(&mut self, command: Command, reason: Option<&str>) -> Vec<Reply> {
        let author = Author { who: "ann".into(), claimed: true, reason: reason.map(Into::into) };
        let (run, mut next, mut replies) = (self.tokens + 1, Some(command), Vec::new());
        while let Some(command) = next.take() {
            self.tokens += 1;
            self.core.handle_request(self.tokens, Request { command, author: author.clone(), run });
            self.advance("0s");
            replies.extend(self.reply.take());
            next = replies.last().and_then(|reply| reply.next.as_deref().cloned());
        }
        replies
    }

    pub fn take_reply(&mut self) -> Option<Reply> {
        self.reply.take()
    }

    pub fn running(&self) -> String {
        words(self.runs.iter().map(|run| run.name.clone()))
    }

    /// The outcomes since the last call, such as `a:done b:expired`.
    pub fn ended(&mut self) -> String {
        let told = std::mem::replace(&mut self.told, self.outcomes.len());
        words(self.outcomes[told..].iter().map(|outcome| {
            format!("{}:{}", outcome.id, outcome.reason.map_or("done", |reason| reason.as_str()))
        }))
    }

    pub fn last_detail(&self) -> &str {
        self.outcomes.last().and_then(|outcome| outcome.detail.as_deref()).unwrap_or_default()
    }

    /// The kind of obstacle of each of the key's events.
    pub fn why(&self, key: &str) -> String {
        let events = self.core.views().why(&key.into()).events.into_iter();
        words(events.map(|event| event.obstacle.map_or("running".into(), |it| it.kind)))
    }

    /// That of the key's last event.
    pub fn obstacle(&self, key: &str) -> Obstacle {
        self.core.views().why(&key.into()).events.pop().and_then(|event| event.obstacle).unwrap()
    }

    pub fn status(&self) -> Status {
        self.core.views().status()
    }
}

pub fn snapshot_of(state: &State) -> Vec<u8> {
    let mut bytes = Vec::new();
    journal::write_snapshot(state, &mut bytes).unwrap();
    bytes
}

fn body_of(event: &Event) -> Bytes {
    match &event.body {
        Body::Inline(bytes) => bytes.clone(),
        Body::Object { .. } => unreachable!("stories have small bodies"),
    }
}

fn name_of(task: &Task) -> String {
    match (&task.member, task.route.split_once(':')) {
        (Some(member), Some((_, step))) => format!("{step}{}@{}", member.index, member.version),
        _ => task.id.to_string(),
    }
}

pub fn words(words: impl Iterator<Item = String>) -> String {
    words.collect::<Vec<_>>().join(" ")
}
