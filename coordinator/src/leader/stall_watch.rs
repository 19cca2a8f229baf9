//! Notices when the leader's commits, its intake or its outbox stand still.

use keylane_core::{
    Position,
    journal::{Leader, Now},
};
use keylane_model::{
    Time,
    stall::{STALLED_AFTER, Stall},
};

use crate::{context::Context, stalls};

/// Each time is when that condition began, while it lasts.
#[derive(Default)]
pub struct StallWatch {
    writing: Option<Now>,
    in_reserve: Option<Now>,
    not_admitting: Option<Now>,
    inbox: Position,
}

impl StallWatch {
    pub fn note_write(&mut self, now: Now) {
        self.writing = Some(now);
    }

    pub fn note_stored(&mut self) {
        self.writing = None;
    }

    /// Call it each second. `inbox_end` is the last sequence of INBOX. Also sets the health.
    pub fn check(&mut self, context: &Context, leader: &Leader, inbox_end: u64) -> Vec<Stall> {
        let (now, inbox, state) = (context.now(), leader.inbox_position(), leader.state());
        let moved = std::mem::replace(&mut self.inbox, inbox) != inbox;
        let has_unread = inbox_end > inbox.seq || inbox.item.is_some();
        let refuses = leader.is_crowded()
            || leader.has_lost_ids()
            || state.is_full()
            || !state.routes().is_configured();
        let stopped = !moved && (has_unread || refuses);
        self.not_admitting = stopped.then(|| self.not_admitting.unwrap_or(now));
        self.in_reserve = (!leader.has_room_for(0)).then(|| self.in_reserve.unwrap_or(now));

        let stalled = |since: Option<Now>| -> Option<Time> {
            since.filter(|since| now.elapsed >= since.elapsed + STALLED_AFTER).map(|it| it.wall)
        };
        let commit = stalled(self.writing).map(|since| stalls::commit(context, since));
        let commit =
            commit.or_else(|| stalled(self.in_reserve).map(|it| stalls::reserve(context, it)));
        stalls::report_health(context, commit.as_ref());
        // Without commits nothing is admitted either, for the same cause.
        let intake = || stalled(self.not_admitting).map(|it| stalls::intake(context, leader, it));
        commit.or_else(intake).into_iter().chain(stalls::outbox(context, now.wall)).collect()
    }
}
