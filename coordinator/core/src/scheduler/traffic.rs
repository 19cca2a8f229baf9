//! Where each queue waits: in its pool's line, or in the line of a gate that holds it back.
//!
//! A queue that meets a closed gate leaves its pool's line for that gate's, so that choosing the next
//! event never looks at it. While a gate is open, the first queue of its line is its *nominee*, and
//! stands in the pool's line too. So opening a gate wakes one queue, however many wait for it, and
//! priority and tenants' turns hold under a limit as they do for an executor's room.
//!
//! A queue under several limits could find one closed each time that another is open. So once it has
//! lost a turn that it was given, it *reserves* its limits one after another. That cannot deadlock,
//! because it waits for a limit only while it holds none that comes later in their order.

use std::collections::{BTreeMap, BTreeSet};

use keylane_model::{Text, Time};

use super::{
    gate::{Closed, Conditions, Gate},
    ids::{LineId, QueueId},
    lines::{Charge, Lines, Spot},
    queue::Queue,
    queues::Queues,
};
use crate::{
    limits::{headroom::UNLIMITED, key::LimitKey},
    tasks::suspects::Isolation,
};

#[derive(Default)]
pub struct Traffic {
    pub lines: Lines,
    /// Each pool's line, while a queue is for that pool. The number counts those queues.
    pools: BTreeMap<Text, (LineId, u64)>,
    waiters: BTreeMap<QueueId, Waiter>,
    gates: BTreeMap<Gate, GateState>,
    /// Gates that may have opened, or whose line has changed.
    stale: BTreeSet<Gate>,
    timers: BTreeSet<(Time, Gate)>,
    alone: BTreeSet<Gate>,
    /// The queues that hold reservations.
    reserving: BTreeSet<QueueId>,
    lines_made: u64,
}

#[derive(Default)]
struct Waiter {
    in_pool: Option<Spot>,
    at_gate: Option<(Gate, Spot)>,
    /// The limits that have given it a turn since it last started a task.
    offered: Vec<LimitKey>,
    /// One of those has closed on it since.
    starved: bool,
    reserved: Vec<LimitKey>,
}

#[derive(Default)]
struct GateState {
    /// One for each pool, from the one that was served longest ago.
    lines: Vec<GateLine>,
    reservations: u32,
    timer: Option<Time>,
}

struct GateLine {
    pool: Text,
    id: LineId,
    nominee: Option<QueueId>,
}

impl Traffic {
    /// A new queue joins the line of a limit that others already wait for, or else its pool's.
    pub fn add(&mut self, id: QueueId, queue: &Queue) {
        let lines_made = &mut self.lines_made;
        self.pools.entry(queue.pool.clone()).or_insert_with(|| (new_line(lines_made), 0)).1 += 1;
        self.waiters.insert(id, Waiter::default());
        let is_contended = |gate: &Gate| self.line_at(gate, &queue.pool).is_some();
        match queue.limits().map(Gate::Limit).find(is_contended) {
            Some(gate) => self.join_gate(id, queue, gate),
            None => self.join_pool(id, queue),
        }
    }

    pub fn remove(&mut self, id: QueueId, queue: &Queue) {
        self.release(id, |_| true);
        self.leave_gate(id, queue);
        self.leave_pool(id);
        self.waiters.remove(&id);
        let (_, queues) = self.pools.get_mut(&queue.pool).expect("it has this queue");
        *queues -= 1;
        if *queues == 0 {
            self.pools.remove(&queue.pool);
        }
    }

    /// The queue whose turn it is in the pool.
    pub fn first(&self, pool: &str) -> Option<QueueId> {
        self.lines.first(self.pools.get(pool)?.0)
    }

    /// The queue whose turn it is at the gate.
    pub fn first_at(&self, gate: &Gate, pool: &str) -> Option<QueueId> {
        self.lines.first(self.line_at(gate, pool)?.id)
    }

    pub fn gate_of(&self, id: QueueId) -> Option<&Gate> {
        self.waiters.get(&id)?.at_gate.as_ref().map(|(gate, _)| gate)
    }

    /// The gates at which queues wait for an executor with nothing running.
    pub fn waiting_to_run_alone(&self) -> impl Iterator<Item = &Gate> {
        self.alone.iter()
    }

    /// The pools in which a ready event waits for room, once all that can start has started.
    pub fn pools_short_of_room(&self) -> impl Iterator<Item = &Text> {
        let full = self.pools.keys().filter(|pool| self.first(pool).is_some());
        full.chain(self.gates.keys().map_while(|gate| match gate {
            Gate::Room(pool, _) => Some(pool),
            Gate::Executor(..) | Gate::Limit(_) => None,
        }))
    }

    /// Returns whether the queue can start a task now. If not, it goes to wait at the closed gate.
    pub fn admit(
        &mut self,
        id: QueueId,
        queue: &Queue,
        weight: u32,
        conditions: Conditions,
    ) -> bool {
        let closed_limit = queue.limits().find_map(|key| {
            let closed = self.check(id, &key, conditions).err()?;
            Some((key, closed))
        });
        let gate = match (closed_limit, conditions.seat_gate(queue)) {
            (Some((key, closed)), None) => {
                let waiter = self.waiter(id);
                waiter.starved |= waiter.offered.contains(&key);
                let reserves = waiter.starved && closed.moving;
                self.release(id, |own| !reserves || *own >= key);
                for earlier in queue.limits().take_while(|own| reserves && *own < key) {
                    self.reserve(id, earlier, conditions);
                }
                Gate::Limit(key)
            }
            (_, Some(gate)) => {
                self.release(id, |_| true);
                gate
            }
            (None, None) => return true,
        };
        self.leave_pool(id);
        if self.gate_of(id) == Some(&gate) {
            self.line_at_mut(&gate, &queue.pool).nominee = None;
            self.stale.insert(gate);
        } else {
            self.count_reservation(id, queue, weight);
            self.leave_gate(id, queue);
            self.join_gate(id, queue, gate);
        }
        false
    }

    /// A queue that leaves a limit's line with a reservation has had its turn there. Otherwise it
    /// would be first again each time that it came back.
    fn count_reservation(&mut self, id: QueueId, queue: &Queue, weight: u32) {
        let Waiter { at_gate, reserved, .. } = self.waiters.get_mut(&id).expect("it is a queue");
        if let Some((gate, spot)) = at_gate
            && matches!(gate, Gate::Limit(key) if reserved.contains(key))
        {
            self.lines.serve_at_usual_cost(spot, weight);
            let lines = &mut self.gates.get_mut(gate).expect("it waits there").lines;
            lines.sort_by_key(|line| line.pool == queue.pool);
        }
    }

    /// The queue has started a task, which is now in the state. Returns what that was charged.
    pub fn serve(
        &mut self,
        id: QueueId,
        queue: &Queue,
        weight: u32,
        conditions: Conditions,
    ) -> (Charge, Option<Charge>) {
        self.release(id, |_| true);
        let waiter = self.waiters.get_mut(&id).expect("it was admitted");
        (waiter.starved, waiter.offered) = Default::default();
        let in_pool = self.lines.serve(waiter.in_pool.as_mut().expect("it was first"), weight);
        let Some((gate, spot)) = &mut waiter.at_gate else { return (in_pool, None) };
        let (gate, at_gate) = (gate.clone(), self.lines.serve(spot, weight));
        if conditions.headroom(&gate).is_ok_and(|free| free == UNLIMITED) {
            self.leave_gate(id, queue);
        } else {
            self.leave_pool(id);
            self.line_at_mut(&gate, &queue.pool).nominee = None;
            let lines = &mut self.gates.get_mut(&gate).expect("it waits there").lines;
            lines.sort_by_key(|line| line.pool == queue.pool);
            self.stale.insert(gate);
        }
        (in_pool, Some(at_gate))
    }

    /// The gate may have opened.
    pub fn wake(&mut self, gate: Gate) {
        if self.gates.contains_key(&gate) {
            self.stale.insert(gate);
        }
    }

    pub fn wake_due(&mut self, now: Time) {
        let due = self.timers.iter().take_while(|(at, _)| *at <= now);
        self.stale.extend(due.map(|(_, gate)| gate.clone()));
    }

    pub fn wake_rooms(&mut self) {
        let rooms = self.gates.keys().take_while(|gate| matches!(gate, Gate::Room(..)));
        self.stale.extend(rooms.cloned());
    }

    pub fn wake_seats(&mut self) {
        let seats = self.gates.keys().take_while(|gate| !matches!(gate, Gate::Limit(_)));
        self.stale.extend(seats.cloned());
    }

    pub fn wake_all(&mut self) {
        self.stale.extend(self.gates.keys().cloned());
    }

    pub fn next_timer(&self) -> Option<Time> {
        self.timers.first().map(|(at, _)| *at)
    }

    /// Gives up the reservations of each queue that `which` picks.
    pub fn release_where(&mut self, which: impl Fn(QueueId) -> bool) {
        for id in Vec::from_iter(self.reserving.iter().copied().filter(|&id| which(id))) {
            self.release(id, |_| true);
        }
    }

    pub fn is_stale(&self) -> bool {
        !self.stale.is_empty()
    }

    /// Has each open gate nominate the first queue of each of its lines.
    pub fn refresh(&mut self, queues: &Queues, conditions: Conditions) {
        while let Some(gate) = self.stale.pop_first() {
            let Some(state) = self.gates.get_mut(&gate) else { continue };
            let headroom = conditions.headroom(&gate);
            let timer = headroom.err().and_then(|closed| closed.until);
            if let Some(at) = std::mem::replace(&mut state.timer, timer) {
                self.timers.remove(&(at, gate.clone()));
            }
            if state.lines.is_empty() && state.reservations == 0 {
                self.gates.remove(&gate);
                continue;
            }
            self.timers.extend(timer.map(|at| (at, gate.clone())));
            for at in 0..state.lines.len() {
                if headroom.is_ok_and(|free| free > self.gates[&gate].reservations) {
                    self.nominate(&gate, at, queues, conditions);
                }
            }
        }
    }

    fn nominate(&mut self, gate: &Gate, at: usize, queues: &Queues, conditions: Conditions) {
        let line = &mut self.gates.get_mut(gate).expect("it is being refreshed").lines[at];
        let first = self.lines.first(line.id).expect("an empty line is removed");
        let has_reserved = |id| !self.waiters[&id].reserved.is_empty();
        if line.nominee.is_some_and(|nominee| nominee == first || has_reserved(nominee)) {
            return;
        }
        if let Some(overtaken) = line.nominee.replace(first) {
            self.leave_pool(overtaken);
        }
        let queue = queues.get(first);
        self.join_pool(first, queue);
        let Gate::Limit(key) = gate else { return };
        let waiter = self.waiter(first);
        if !waiter.offered.contains(key) {
            waiter.offered.push(key.clone());
        }
        // A queue that is only under its route's limit reserves it just to win this round.
        let is_worth_it = match queue.named_limits.is_empty() {
            true => conditions.seats.has_room(&queue.pool),
            false => conditions.seats.has_executors(&queue.pool),
        };
        if waiter.starved && is_worth_it {
            self.reserve(first, key.clone(), conditions);
        }
    }

    fn check(&self, id: QueueId, key: &LimitKey, conditions: Conditions) -> Result<(), Closed> {
        let gate = Gate::Limit(key.clone());
        let free = conditions.headroom(&gate)?;
        let reserved = self.gates.get(&gate).map_or(0, |state| state.reservations);
        if free > reserved || self.waiters[&id].reserved.contains(key) {
            Ok(())
        } else {
            Err(Closed { until: None, moving: true })
        }
    }

    fn reserve(&mut self, id: QueueId, key: LimitKey, conditions: Conditions) {
        let gate = Gate::Limit(key.clone());
        let is_scarce = conditions.headroom(&gate).is_ok_and(|free| free != UNLIMITED);
        if is_scarce && !self.waiter(id).reserved.contains(&key) {
            self.waiter(id).reserved.push(key);
            self.gates.entry(gate).or_default().reservations += 1;
            self.reserving.insert(id);
        }
    }

    fn release(&mut self, id: QueueId, which: impl Fn(&LimitKey) -> bool) {
        let reserved = &mut self.waiters.get_mut(&id).expect("it is a queue").reserved;
        if reserved.is_empty() {
            return;
        }
        for gate in reserved.extract_if(.., |key| which(key)).map(Gate::Limit) {
            self.gates.get_mut(&gate).expect("it is reserved").reservations -= 1;
            self.stale.insert(gate);
        }
        if reserved.is_empty() {
            self.reserving.remove(&id);
        }
    }

    fn join_pool(&mut self, id: QueueId, queue: &Queue) {
        let spot = self.lines.join(self.pools[&queue.pool].0, queue.rank(), id);
        self.waiter(id).in_pool = Some(spot);
    }

    fn leave_pool(&mut self, id: QueueId) {
        if let Some(spot) = self.waiter(id).in_pool.take() {
            self.lines.leave(spot);
        }
    }

    fn join_gate(&mut self, id: QueueId, queue: &Queue, gate: Gate) {
        let lines = &mut self.gates.entry(gate.clone()).or_default().lines;
        let line = lines.iter().find(|line| line.pool == queue.pool).map(|line| line.id);
        let line = line.unwrap_or_else(|| {
            let id = new_line(&mut self.lines_made);
            lines.reserve_exact(1);
            lines.push(GateLine { pool: queue.pool.clone(), id, nominee: None });
            id
        });
        if matches!(&gate, Gate::Room(_, need) if need.isolation == Isolation::Alone) {
            self.alone.insert(gate.clone());
        }
        self.stale.insert(gate.clone());
        self.waiter(id).at_gate = Some((gate, self.lines.join(line, queue.rank(), id)));
    }

    fn leave_gate(&mut self, id: QueueId, queue: &Queue) {
        let Some((gate, spot)) = self.waiter(id).at_gate.take() else { return };
        self.lines.leave(spot);
        self.line_at_mut(&gate, &queue.pool).nominee.take_if(|nominee| *nominee == id);
        let lines = &mut self.gates.get_mut(&gate).expect("it waited there").lines;
        lines.retain(|line| !self.lines.is_empty(line.id));
        if lines.is_empty() {
            self.alone.remove(&gate);
        }
        self.stale.insert(gate);
    }

    fn waiter(&mut self, id: QueueId) -> &mut Waiter {
        self.waiters.get_mut(&id).expect("every queue is added")
    }

    fn line_at(&self, gate: &Gate, pool: &str) -> Option<&GateLine> {
        self.gates.get(gate)?.lines.iter().find(|line| *line.pool == *pool)
    }

    fn line_at_mut(&mut self, gate: &Gate, pool: &str) -> &mut GateLine {
        let mut lines = self.gates.get_mut(gate).into_iter().flat_map(|state| &mut state.lines);
        lines.find(|line| *line.pool == *pool).expect("the queue waits there")
    }

    #[cfg(test)]
    pub fn holds_nothing(&self) -> bool {
        self.lines.holds_nothing() && self.pools.is_empty() && self.gates.is_empty()
    }
}

fn new_line(made: &mut u64) -> LineId {
    *made += 1;
    LineId(*made)
}
