//! `approve`.

use std::time::Duration;

use keylane_model::ApproveRule;

use super::{resolver::Resolver, templates::ScopeKind};
use crate::file::{keys::LaneKeys, types::Either};

const DEFAULT_EXPIRE: Duration = Duration::from_secs(24 * 3600);

impl Resolver<'_> {
    pub(super) fn approve(&self, lane: &LaneKeys, scope: ScopeKind) -> Option<ApproveRule> {
        let (when, expire) = match lane.approve.value()? {
            Either::Left(false) => return None,
            Either::Left(true) => (None, None),
            Either::Right(keys) => (self.expression(&keys.when, scope), keys.expire.get()),
        };
        let why = "an approval is of one event, and a batch runs several as one; keep one";
        self.refuse(&lane.batch, "`approve`", why);
        if expire.zip(lane.expire.get()).is_some_and(|(own, route)| route < own) {
            let message = "an event expires before `approve.expire` has passed";
            self.warn(&lane.expire, message, "raise `expire`, or lower `approve.expire`");
        }
        Some(ApproveRule { when, expire: expire.unwrap_or(DEFAULT_EXPIRE) })
    }
}
