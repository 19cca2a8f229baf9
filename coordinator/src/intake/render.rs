//! Renders events' routes, and returns the results in the events' order.
//!
//! Most events take microseconds, which is less than handing them to another thread. So each is
//! first tried here with a tiny budget. If that runs out, or if its body must be fetched, it starts
//! again on another thread, beside the next such event.

use std::{collections::VecDeque, sync::Arc};

use bytes::Bytes;
use keylane_config::{
    budget::{self, Budget, EVENT_STEPS, Usage},
    routing::Routing,
};
use keylane_model::{Body, Event, Input, Item, plan::Plan};
use keylane_service::blocking;
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use super::shares::Shares;
use crate::context::Context;

/// How many costly events are rendered at once. Each may hold a few hundred megabytes.
const AT_ONCE: usize = 2;
/// How many results may wait for an earlier event's.
const AHEAD: usize = 32;
/// The most that waits to be started.
const WAITING_EVENTS: usize = 16_384;
const WAITING_BYTES: usize = 32 << 20;

/// An event with what its routes made of it.
pub struct Rendered {
    pub event: Event,
    pub plan: Plan,
    /// The templates needed a stored body that is gone.
    pub body_missing: bool,
}

pub struct Renderer {
    /// Without it, a body that is not inline counts as missing.
    context: Option<Arc<Context>>,
    routing: watch::Receiver<Arc<Routing>>,
    /// `started` holds the oldest events, and `waiting` the rest.
    started: VecDeque<Started>,
    waiting: VecDeque<Unrendered>,
    waiting_bytes: usize,
    running: usize,
    /// The steps that were taken on other threads.
    steps: u64,
    /// Without it, every event gets a full budget.
    shares: Option<Shares>,
}

#[allow(clippy::large_enum_variant, reason = "nearly all are done, and a box would slow those")]
enum Started {
    Running { source: String, task: AbortOnDropHandle<(Rendered, Usage)> },
    Done(Rendered),
}

impl Renderer {
    pub fn new(routing: watch::Receiver<Arc<Routing>>) -> Self {
        Self {
            context: None,
            routing,
            started: VecDeque::new(),
            waiting: VecDeque::new(),
            waiting_bytes: 0,
            running: 0,
            steps: 0,
            shares: None,
        }
    }

    pub fn fetching_bodies(self, context: Arc<Context>) -> Self {
        Self { context: Some(context), ..self }
    }

    /// Limits how long one source's costly events hold up those of the others.
    pub fn shared_among_sources(self) -> Self {
        Self { shares: Some(Shares::default()), ..self }
    }

    pub fn push(&mut self, event: Event) {
        self.queue(Unrendered { event, replay: None });
    }

    /// Queues a dead letter's input, to be rendered again for its route.
    pub fn push_replay(&mut self, route: String, Input { event, item }: Input) {
        self.queue(Unrendered { event, replay: Some(Box::new((route, item))) });
    }

    pub fn is_empty(&self) -> bool {
        self.started.is_empty() && self.waiting.is_empty()
    }

    pub fn is_full(&self) -> bool {
        self.waiting.len() >= WAITING_EVENTS || self.waiting_bytes >= WAITING_BYTES
    }

    /// The oldest event's result, unless that is being rendered on another thread.
    pub fn take_ready(&mut self) -> Option<Rendered> {
        while self.started.is_empty()
            || ((1..AT_ONCE).contains(&self.running) && self.started.len() < AHEAD)
        {
            let Some(request) = self.waiting.pop_front() else { break };
            self.waiting_bytes -= request.bytes();
            let started = self.start(request);
            self.started.push_back(started);
        }
        match self.started.pop_front()? {
            Started::Done(rendered) => {
                self.shares.iter_mut().for_each(Shares::note_passed);
                Some(rendered)
            }
            running @ Started::Running { .. } => {
                self.started.push_front(running);
                None
            }
        }
    }

    /// Waits for the event that [`Self::take_ready`] stopped at. It is safe to cancel.
    pub async fn wait(&mut self) {
        let Some(Started::Running { task, .. }) = self.started.front_mut() else { return };
        let (rendered, usage) = task.await.expect("panics in rendering are contained");
        self.running -= 1;
        self.steps += usage.steps;
        let (source, queued) = (&rendered.event.source, self.started.len() + self.waiting.len());
        if usage.excess > 0
            && self.holds_up_others(source)
            && let Some(shares) = &mut self.shares
        {
            shares.charge(source, usage.excess, queued);
        }
        self.started[0] = Started::Done(rendered);
    }

    /// The next result, for a caller that admits all of them together. After about a second's work
    /// the events that were not started are left out, so that what is done does not wait for them.
    pub async fn next_of_batch(&mut self) -> Option<Rendered> {
        // The leader may share this thread.
        tokio::task::coop::consume_budget().await;
        loop {
            if self.steps >= EVENT_STEPS {
                (self.waiting, self.waiting_bytes) = (VecDeque::new(), 0);
            }
            let ready = self.take_ready();
            if ready.is_some() || self.is_empty() {
                return ready;
            }
            self.wait().await;
        }
    }

    fn queue(&mut self, request: Unrendered) {
        self.waiting_bytes += request.bytes();
        self.waiting.push_back(request);
    }

    fn start(&mut self, request: Unrendered) -> Started {
        let routing = self.routing.borrow().clone();
        if let Some(body) = request.body_at_hand(&routing) {
            let (plan, usage) = budget::within(Budget::Quick, || request.plan(&routing, body));
            if !usage.ran_out {
                return Started::Done(Rendered { event: request.event, plan, body_missing: false });
            }
        }
        let source = request.event.source.clone();
        let used_up = self.shares.as_ref().is_some_and(|shares| shares.is_used_up(&source));
        let limited = used_up && self.holds_up_others(&source);
        let budget = if limited { Budget::Ordinary } else { Budget::Full };
        let task = tokio::spawn(request.render_on_thread(self.context.clone(), routing, budget));
        self.running += 1;
        Started::Running { source, task: AbortOnDropHandle::new(task) }
    }

    /// Whether another source's event is in the queue, or may be behind it.
    fn holds_up_others(&self, source: &str) -> bool {
        let started = self.started.iter().map(|started| match started {
            Started::Running { source, .. } => source,
            Started::Done(rendered) => &rendered.event.source,
        });
        let waiting = self.waiting.iter().map(|request| &request.event.source);
        // Starting one event has just made room, so a queue that is nearly full counts as full.
        let hides_more =
            self.waiting.len() > WAITING_EVENTS / 2 || self.waiting_bytes > WAITING_BYTES / 2;
        (hides_more && self.routing.borrow().has_several_sources())
            || started.chain(waiting).any(|other| other != source)
    }
}

struct Unrendered {
    event: Event,
    /// A dead letter's route and element.
    replay: Option<Box<(String, Option<Item>)>>,
}

impl Unrendered {
    fn item(&self) -> Option<&Item> {
        self.replay.as_ref()?.1.as_ref()
    }

    /// About what it holds in memory.
    fn bytes(&self) -> usize {
        let Event { body, headers, query, .. } = &self.event;
        let bodies = std::iter::once(body).chain(self.item().map(|item| &item.json));
        let inline = bodies.filter(|body| body.object().is_none()).map(Body::size).sum::<u64>();
        let fields = headers.iter().chain(query).map(|(name, value)| name.len() + value.len());
        inline as usize + fields.sum::<usize>()
    }

    /// The body for the templates, if nothing must be fetched. A replay fetches even a body that no
    /// template reads, to find out whether it is still there.
    fn body_at_hand(&self, routing: &Routing) -> Option<&Bytes> {
        static UNREAD: Bytes = Bytes::new();
        if self.item().is_some_and(|item| item.json.object().is_some()) {
            return None;
        }
        match &self.event.body {
            Body::Inline(bytes) => Some(bytes),
            Body::Object { .. } => (self.replay.is_none()
                && !routing.needs_body(&self.event.source))
            .then_some(&UNREAD),
        }
    }

    fn plan(&self, routing: &Routing, body: &Bytes) -> Plan {
        match self.replay.as_deref() {
            None => routing.plan(&self.event, body),
            Some((route, item)) => routing.replan(route, &self.event, body, item.as_ref()),
        }
    }

    async fn render_on_thread(
        mut self,
        context: Option<Arc<Context>>,
        routing: Arc<Routing>,
        budget: Budget,
    ) -> (Rendered, Usage) {
        let body = match self.body_at_hand(&routing) {
            Some(body) => Some(body.clone()),
            None => load(context.as_deref(), &self.event.body).await,
        };
        let mut body_missing = body.is_none();
        if let Some((_, Some(item))) = self.replay.as_deref_mut() {
            let json = load(context.as_deref(), &item.json).await;
            body_missing |= json.is_none();
            item.json = Body::Inline(json.unwrap_or_default());
        }
        let render = move || {
            let body = body.unwrap_or_default();
            let (plan, usage) = budget::within(budget, || self.plan(&routing, &body));
            (Rendered { event: self.event, plan, body_missing }, usage)
        };
        blocking::spawn(render).await.expect("panics in rendering are contained")
    }
}

async fn load(context: Option<&Context>, body: &Body) -> Option<Bytes> {
    let context = context?;
    context.retry_until_ok("cannot read a body", || context.broker.body(body)).await
}
