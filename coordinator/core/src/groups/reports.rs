//! `on_halted` and `on_settled`: one report each time that a group halts or settles.

use keylane_model::{Body, Event, GroupRule, Text, follow_up, header};
use serde_json::json;

use super::{
    all::{GroupFact, GroupReport},
    group::GroupStatus,
};
use crate::decider::Decider;

pub fn review(decider: &mut Decider, name: &Text, rule: &GroupRule) {
    let group = &decider.state().groups()[name];
    let status = match group.status {
        _ if rule.reports_to().next().is_none() => None,
        _ if group.halted.is_some() => Some(GroupStatus::Halted),
        _ if group.is_settled() => Some(GroupStatus::Settled),
        // A failed check alone changes nothing.
        known => known.or(Some(GroupStatus::Changing)),
    };
    if status == group.status {
        return;
    }
    let (word, source) = match status {
        Some(GroupStatus::Halted) => ("halted", rule.on_halted.as_ref()),
        // A group that had already settled when it got `on_settled` is not reported.
        Some(GroupStatus::Settled) => ("settled", group.status.and(rule.on_settled.as_ref())),
        Some(GroupStatus::Changing) | None => ("changing", None),
    };
    let report = source.map(|source| {
        let body = json!({
            "group": name,
            "outcome": word,
            "count": group.count,
            "version": group.version,
            "up": group.up_by_version(),
            "detail": group.halted,
            "output": group.halted_output,
            "rolled_back": group.rolled_back.as_ref().filter(|_| !group.is_rollback_told),
            "since": decider.now,
        });
        GroupReport {
            group: name.clone(),
            source: source.clone(),
            at: decider.now,
            body: body.to_string(),
            cause: group.cause.clone(),
        }
    });
    decider.record(GroupFact::StatusChanged { group: name.clone(), status, report });
}

impl GroupReport {
    /// Its time keeps the id apart from those of a journal that was lost.
    pub fn event(&self, number: u64) -> Event {
        let mut headers = vec![
            (header::CONTENT_TYPE.into(), "application/json".into()),
            (follow_up::GROUP.into(), self.group.to_string()),
        ];
        headers.extend(self.cause.as_ref().map(|it| (header::CAUSE.into(), it.to_string())));
        Event {
            source: self.source.to_string(),
            id: format!("{}@{}:{number}", self.group, self.at.0),
            key: Some(self.group.to_string()),
            headers,
            body: Body::Inline(self.body.clone().into()),
            received: self.at,
            ..Event::default()
        }
    }
}
