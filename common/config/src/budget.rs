//! Bounds the work on one event, and contains panics in it.
//!
//! Work is counted in steps, not timed, so an event has the same result on every machine. A step is
//! one operation of a template, or the handling of a few bytes.
//!
//! Much of the work happens inside minijinja's callbacks, which can neither be given a context nor
//! fail. So the count belongs to the thread, and work that runs out of steps is stopped by
//! unwinding to the nearest `contain`. That also keeps a half-decoded body out of every cache.

use std::{
    cell::Cell,
    panic::{self, AssertUnwindSafe},
    sync::Once,
};

/// The most steps for one event, over all its routes and elements, or for one action.
pub const EVENT_STEPS: u64 = 20_000_000;
/// The steps of [`Budget::Quick`].
pub(crate) const QUICK_STEPS: u64 = 20_000;
/// An event's ordinary work is a fixed part, and a part for each stored byte, route and element.
const ORDINARY_STEPS: u64 = 100_000;
const ORDINARY_PER_BYTE: u64 = 3;
const ORDINARY_PER_ROUTE: u64 = 500;
const ORDINARY_PER_ELEMENT: u64 = 200;

/// How much work an event may take.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Budget {
    /// So little that a service's own thread can do it. If it runs out, the result means nothing,
    /// and the work must be done again with another budget.
    Quick,
    /// What the event's size, routes and elements account for.
    Ordinary,
    /// [`EVENT_STEPS`].
    Full,
}

/// What was used of a budget.
#[derive(Clone, Copy, Debug, Default)]
pub struct Usage {
    pub steps: u64,
    /// The steps beyond those of [`Budget::Ordinary`].
    pub excess: u64,
    pub ran_out: bool,
}

#[derive(Clone, Copy)]
struct Meter {
    budget: Option<Budget>,
    spent: u64,
    limit: u64,
    ordinary: u64,
    /// How often work was stopped.
    stops: u32,
}

thread_local! {
    static METER: Cell<Meter> = const {
        Cell::new(Meter { budget: None, spent: 0, limit: u64::MAX, ordinary: 0, stops: 0 })
    };
    static CATCHING: Cell<bool> = const { Cell::new(false) };
}

/// Runs `work`, whose templates and decoding all draw on one budget. Without this, each plan and
/// each action has a full budget of its own.
pub fn within<T>(budget: Budget, work: impl FnOnce() -> T) -> (T, Usage) {
    struct Restore(Meter);
    impl Drop for Restore {
        fn drop(&mut self) {
            METER.set(self.0);
        }
    }

    let limit = match budget {
        Budget::Quick => QUICK_STEPS,
        Budget::Ordinary => ORDINARY_STEPS,
        Budget::Full => EVENT_STEPS,
    };
    let meter = Meter { budget: Some(budget), spent: 0, limit, ordinary: ORDINARY_STEPS, stops: 0 };
    let _outer = Restore(METER.replace(meter));
    let result = work();
    let Meter { spent, ordinary, stops, .. } = METER.get();
    (result, Usage { steps: spent, excess: spent.saturating_sub(ordinary), ran_out: stops > 0 })
}

/// Runs `work` on the budget in force, or else on a full one.
pub(crate) fn bounded<T>(work: impl FnOnce() -> T) -> T {
    if METER.get().budget.is_some() { work() } else { within(Budget::Full, work).0 }
}

/// Like [`bounded`], but it is an error if `work` runs out of steps or panics.
pub(crate) fn contain<T>(work: impl FnOnce() -> Result<T, String>) -> Result<T, String> {
    bounded(|| {
        let stops = METER.get().stops;
        let result = catch_panic(work);
        let meter = METER.get();
        // The count decides, because minijinja's sort catches the unwinding itself.
        if meter.stops == stops {
            return result.unwrap_or_else(|| {
                Err("the template engine or a decoder fails on this input; \
                     change the template, or filter such events with `when`"
                    .into())
            });
        }
        Err(if meter.budget == Some(Budget::Ordinary) && meter.ordinary < EVENT_STEPS {
            "it takes more work than its size accounts for, and its source's costly events were \
             already holding up other sources; replay it"
                .into()
        } else {
            format!(
                "the event takes more than {EVENT_STEPS} steps in all; \
                 simplify its templates, or send less"
            )
        })
    })
}

/// Returns `None` if `work` panics. The panic is not printed, since its text may quote the body.
pub(crate) fn catch_panic<T>(work: impl FnOnce() -> T) -> Option<T> {
    static QUIET_HOOK: Once = Once::new();
    QUIET_HOOK.call_once(|| {
        let previous = panic::take_hook();
        panic::set_hook(Box::new(move |panic| {
            if !CATCHING.get() {
                previous(panic);
            }
        }));
    });
    let outer = CATCHING.replace(true);
    let result = panic::catch_unwind(AssertUnwindSafe(work));
    CATCHING.set(outer);
    result.ok()
}

/// Pays for work that is about to be done, or stops it. Outside any budget it does nothing.
pub(crate) fn charge(steps: u64) {
    let mut meter = METER.get();
    let spent = meter.spent.saturating_add(steps);
    let stopped = spent > meter.limit;
    meter.spent = spent.min(meter.limit);
    meter.stops += u32::from(stopped);
    METER.set(meter);
    // Where a panic would abort the program, the work goes on, and `contain` refuses its result.
    if stopped && cfg!(panic = "unwind") {
        panic::resume_unwind(Box::new(()));
    }
}

/// Pays for handling `bytes`, of which `per_step` take about as long as one operation.
pub(crate) fn charge_bytes(bytes: usize, per_step: usize) {
    if bytes >= per_step {
        charge((bytes / per_step) as u64);
    }
}

pub(crate) fn steps_left() -> u64 {
    let meter = METER.get();
    meter.limit - meter.spent
}

/// Whether a quick budget has run out, so that nothing more is worth doing.
pub(crate) fn is_abandoned() -> bool {
    let meter = METER.get();
    meter.stops > 0 && meter.budget == Some(Budget::Quick)
}

pub(crate) fn allow_body(bytes: usize) {
    allow(bytes as u64 * ORDINARY_PER_BYTE, 0);
}

/// A route gets its steps even if the routes before it have used up the budget, so that its simple
/// templates do not fail for another route's cost.
pub(crate) fn allow_route() {
    allow(ORDINARY_PER_ROUTE, ORDINARY_PER_ROUTE);
}

pub(crate) fn allow_element() {
    allow(ORDINARY_PER_ELEMENT, 0);
}

fn allow(ordinary: u64, at_least: u64) {
    let mut meter = METER.get();
    meter.ordinary += ordinary;
    let limit = match meter.budget {
        None | Some(Budget::Quick) => return,
        Some(Budget::Ordinary) => meter.ordinary.min(EVENT_STEPS),
        Some(Budget::Full) => EVENT_STEPS,
    };
    meter.limit = meter.limit.max(limit).max(meter.spent + at_least);
    METER.set(meter);
}
