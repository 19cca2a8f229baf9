//! The order in which competing queues are served: by priority, then tenant, then route.
//!
//! - The highest priority is served, except that every twentieth start goes to the lower priority
//!   that has waited longest.
//! - Within a priority, the tenant that has used the least running time for its weight is served.
//!   A start is charged at the tenant's usual running time, and corrected when the task ends.
//! - A tenant that had nothing waiting or running goes first, so a small one gets the next room.
//! - A tenant's routes take turns, and so do a route's queues.
//!
//! All lines share flat maps, because there is one for each limit value that holds events back.
//! Each operation takes a few lookups.

use std::{cmp::Reverse, collections::BTreeMap, time::Duration};

use super::ids::{LineId, QueueId, Ticket};
use crate::rules::route::RouteId;

/// Of this many starts, one goes to a lower priority.
const LOWER_PRIORITY_EVERY: u32 = 20;
/// Of this many starts, one goes to a tenant that has been served before. Otherwise an endless
/// supply of new tenants would starve those.
const KNOWN_TENANT_EVERY: u32 = 8;
/// What a start is charged while nothing is known of its running time.
const FIRST_GUESS: Duration = Duration::from_millis(10);
/// Also the least charge, so that actions which take no time still take turns.
const LEAST_CHARGE: Duration = Duration::from_micros(100);

/// What decides a queue's turn.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Rank {
    pub priority: i64,
    /// A hash of its name. Two tenants with one hash would only share their turns.
    pub tenant: u64,
    pub route: RouteId,
}

/// A queue's place in a line.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Spot {
    account: AccountId,
    route: RouteId,
    ticket: Ticket,
}

/// What a running task has been charged so far, and to which account.
#[derive(Clone, Copy, Debug)]
pub struct Charge {
    account: AccountId,
    weight: u32,
    charged: Duration,
}

type LevelId = (LineId, Reverse<i64>);
type AccountId = (LevelId, u64);

/// Running time in nanoseconds, divided by weight.
type Usage = u128;

/// One priority of one line.
struct Level {
    /// The usage of the tenant served last. A tenant that had nothing waiting starts from here, so
    /// that it cannot save up turns.
    usage: Usage,
    usual: Duration,
    accounts: u32,
    /// While any of its queues waits: since when it has not been served.
    waiting_since: Option<Ticket>,
    new_tenants_in_a_row: u32,
}

/// One tenant at one level. It lasts while the tenant has a queue or a running task there.
struct Account {
    usage: Usage,
    usual: Option<Duration>,
    queues: u32,
    tasks: u32,
    last_route: Option<RouteId>,
    /// Its key in `Lines::waiting`, while it has a queue.
    turn: Option<TenantTurn>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum TenantTurn {
    New(Ticket),
    Known(Usage, Ticket),
}

#[derive(Default)]
pub struct Lines {
    levels: BTreeMap<LevelId, Level>,
    accounts: BTreeMap<AccountId, Account>,
    /// The accounts that have a queue.
    waiting: BTreeMap<(LevelId, TenantTurn), u64>,
    /// The levels that have a queue, by how long they have waited.
    levels_by_age: BTreeMap<(LineId, Ticket), Reverse<i64>>,
    queues: BTreeMap<(AccountId, RouteId, Ticket), QueueId>,
    /// For each line in which a lower priority waits: the starts of the highest since one was served.
    passed_over: BTreeMap<LineId, u32>,
    tickets: Ticket,
}

const FIRST_TURN: TenantTurn = TenantTurn::New(0);

impl Lines {
    pub fn join(&mut self, line: LineId, rank: Rank, queue: QueueId) -> Spot {
        let (level_id, ticket) = ((line, Reverse(rank.priority)), self.ticket());
        let level = self.levels.entry(level_id).or_insert(Level {
            usage: 0,
            usual: FIRST_GUESS,
            accounts: 0,
            waiting_since: None,
            new_tenants_in_a_row: 0,
        });
        if level.waiting_since.is_none() {
            level.waiting_since = Some(ticket);
            self.levels_by_age.insert((line, ticket), level_id.1);
        }
        let id = (level_id, rank.tenant);
        let account = self.accounts.entry(id).or_insert_with(|| {
            level.accounts += 1;
            Account { usage: 0, usual: None, queues: 0, tasks: 0, last_route: None, turn: None }
        });
        account.queues += 1;
        if account.turn.is_none() {
            account.usage = account.usage.max(level.usage);
            let turn = match account.last_route {
                None => TenantTurn::New(ticket),
                Some(_) => TenantTurn::Known(account.usage, ticket),
            };
            self.waiting.insert((level_id, *account.turn.insert(turn)), rank.tenant);
        }
        self.queues.insert((id, rank.route, ticket), queue);
        Spot { account: id, route: rank.route, ticket }
    }

    pub fn leave(&mut self, Spot { account: id, route, ticket }: Spot) {
        let (level_id, line) = (id.0, id.0.0);
        self.queues.remove(&(id, route, ticket));
        let account = self.accounts.get_mut(&id).expect("it has this queue");
        account.queues -= 1;
        let Some(turn) = account.turn.take_if(|_| account.queues == 0) else { return };
        self.waiting.remove(&(level_id, turn));
        if self.first_at(level_id, FIRST_TURN).is_none() {
            let level = self.levels.get_mut(&level_id).expect("it has this account");
            self.levels_by_age.remove(&(line, level.waiting_since.take().unwrap_or_default()));
            // The count outlasts the higher priority, whose events may come one at a time.
            if self.is_empty(line) {
                self.passed_over.remove(&line);
            }
        }
        self.close_if_unused(id);
    }

    pub fn is_empty(&self, line: LineId) -> bool {
        self.ages(line).next().is_none()
    }

    /// The queue whose turn it is.
    pub fn first(&self, line: LineId) -> Option<QueueId> {
        // A single busy route is common, and leaves nothing to choose.
        if let (1, Some((&((level_id, _), ..), &only))) =
            (self.queues.len(), self.queues.first_key_value())
        {
            return (level_id.0 == line).then_some(only);
        }
        let level_id = self.level_to_serve(line)?;
        let known = TenantTurn::Known(0, 0);
        let known_is_due = self.levels[&level_id].new_tenants_in_a_row + 1 >= KNOWN_TENANT_EVERY;
        let tenant = known_is_due.then(|| self.first_at(level_id, known)).flatten();
        let id = (level_id, tenant.or_else(|| self.first_at(level_id, FIRST_TURN))?);
        let from = |route| {
            let first = self.queues.range((id, RouteId(route), 0)..).next();
            first.filter(|((account, ..), _)| *account == id).map(|(_, queue)| *queue)
        };
        self.accounts[&id].last_route.and_then(|last| from(last.0 + 1)).or_else(|| from(0))
    }

    /// Notes that the queue has started a task, and sends it to the back of its route's queues.
    pub fn serve(&mut self, spot: &mut Spot, weight: u32) -> Charge {
        let (id, ticket) = (spot.account, self.ticket());
        let (level_id, line) = (id.0, id.0.0);
        // A queue that is alone needs no new ticket, since whatever joins it gets a later one.
        let is_alone = self.queues.len() == 1;
        if !is_alone {
            let queue = self.queues.remove(&(id, spot.route, spot.ticket)).expect("it is in line");
            spot.ticket = ticket;
            self.queues.insert((id, spot.route, ticket), queue);
        }

        if !is_alone && self.highest(line) == Some(level_id) && self.ages(line).nth(1).is_some() {
            *self.passed_over.entry(line).or_default() += 1;
        } else {
            self.passed_over.remove(&line);
        }
        let level = self.levels.get_mut(&level_id).expect("it has this account");
        if !is_alone {
            let since = level.waiting_since.replace(ticket).unwrap_or_default();
            self.levels_by_age.remove(&(line, since));
            self.levels_by_age.insert((line, ticket), level_id.1);
        }

        let account = self.accounts.get_mut(&id).expect("it has this queue");
        account.usage = match account.turn {
            Some(TenantTurn::New(_)) => {
                level.new_tenants_in_a_row = level.new_tenants_in_a_row.saturating_add(1);
                level.usage
            }
            Some(TenantTurn::Known(..)) | None => {
                (level.new_tenants_in_a_row, level.usage) = (0, level.usage.max(account.usage));
                account.usage
            }
        };
        (account.last_route, account.tasks) = (Some(spot.route), account.tasks + 1);
        let usual = account.usual.unwrap_or(level.usual);
        let mut charge = Charge { account: id, weight, charged: Duration::ZERO };
        self.correct(&mut charge, usual);
        charge
    }

    /// Charges a task that has run for longer than it was charged for.
    pub fn charge_at_least(&mut self, charge: &mut Charge, running: Duration) {
        if running > charge.charged {
            self.correct(charge, running);
        }
    }

    /// The task has ended after this long.
    pub fn settle(&mut self, mut charge: Charge, ran: Duration) {
        self.correct(&mut charge, ran);
        let id = charge.account;
        let level = self.levels.get_mut(&id.0).expect("it has this account");
        let account = self.accounts.get_mut(&id).expect("it has this task");
        for usual in [&mut level.usual, account.usual.get_or_insert(ran)] {
            *usual = *usual - *usual / 8 + ran / 8;
        }
        account.tasks -= 1;
        self.close_if_unused(id);
    }

    /// [`Self::serve`] for a task whose running time this line will not be told.
    pub fn serve_at_usual_cost(&mut self, spot: &mut Spot, weight: u32) {
        let charge = self.serve(spot, weight);
        self.settle(charge, charge.charged);
    }

    fn correct(&mut self, charge: &mut Charge, cost: Duration) {
        let (id, ticket, cost) = (charge.account, self.ticket(), cost.max(LEAST_CHARGE));
        let usage = |time: Duration| time.as_nanos() / Usage::from(charge.weight);
        let account = self.accounts.get_mut(&id).expect("it has this task");
        account.usage = (account.usage + usage(cost)).saturating_sub(usage(charge.charged));
        charge.charged = cost;
        if let Some(turn) = &mut account.turn {
            self.waiting.remove(&(id.0, *turn));
            *turn = TenantTurn::Known(account.usage, ticket);
            self.waiting.insert((id.0, *turn), id.1);
        }
    }

    fn close_if_unused(&mut self, id: AccountId) {
        if self.accounts.get(&id).is_some_and(|account| account.queues + account.tasks == 0) {
            self.accounts.remove(&id);
            let level = self.levels.get_mut(&id.0).expect("it had this account");
            level.accounts -= 1;
            if level.accounts == 0 {
                self.levels.remove(&id.0);
            }
        }
    }

    fn level_to_serve(&self, line: LineId) -> Option<LevelId> {
        let highest = self.highest(line)?;
        if self.passed_over.get(&line).is_none_or(|starts| starts + 1 < LOWER_PRIORITY_EVERY) {
            return Some(highest);
        }
        Some(self.ages(line).find(|&level| level != highest).unwrap_or(highest))
    }

    fn highest(&self, line: LineId) -> Option<LevelId> {
        let ((level, _), _) =
            self.waiting.range(((line, Reverse(i64::MAX)), FIRST_TURN)..).next()?;
        (level.0 == line).then_some(*level)
    }

    /// The line's levels that have a queue, from the one that has waited longest.
    fn ages(&self, line: LineId) -> impl Iterator<Item = LevelId> {
        let levels = self.levels_by_age.range((line, 0)..=(line, Ticket::MAX));
        levels.map(move |(_, priority)| (line, *priority))
    }

    fn first_at(&self, level: LevelId, from: TenantTurn) -> Option<u64> {
        let ((found, _), tenant) = self.waiting.range((level, from)..).next()?;
        (*found == level).then_some(*tenant)
    }

    fn ticket(&mut self) -> Ticket {
        self.tickets += 1;
        self.tickets
    }

    #[cfg(test)]
    pub fn holds_nothing(&self) -> bool {
        self.levels.is_empty() && self.queues.is_empty() && self.passed_over.is_empty()
    }
}
