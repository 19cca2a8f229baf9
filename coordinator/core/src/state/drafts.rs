//! The events that the core calls for, and that intake must render: follow-ups, reports and joins.

use std::sync::Arc;

use keylane_model::{Event, Seq, limits::KEY_BYTES, text};

use super::parts::State;
use crate::{
    lanes::{
        marks::StuckKind,
        record::{InputRef, Record},
    },
    outcomes::{
        draft::{Draft, DraftId, JoinDraft, Report},
        ending::Ending,
        finished::Finished,
        follow_ups::{FollowUp, OwnFields},
    },
    shell,
};

impl State {
    /// The follow-ups of outcomes that wait, in the order in which they must be admitted.
    pub fn drafts(&self) -> impl Iterator<Item = Draft> {
        self.follow_ups().iter().cloned().map(|(number, follow_up)| Draft {
            id: DraftId::Outcome(number),
            follow_up,
            result: self.results().of(number).cloned(),
            report: None,
        })
    }

    /// What `on_stuck` has yet to report. A report needs its event, so it lapses with its cause.
    pub fn reports(&self) -> impl Iterator<Item = Draft> {
        let unreported = self.lanes().marked().unreported();
        unreported.filter_map(|seq| self.report(seq, self.lanes().event(seq)?))
    }

    fn report(&self, seq: Seq, record: &Record) -> Option<Draft> {
        let (route, stuck) = (&self.routes()[record.route], record.marks().stuck.as_ref()?);
        let (rule, progress) = (route.rule.on_stuck.as_ref()?, record.progress.as_deref());
        let flaw = record.details().flaw.as_ref().map(|flaw| flaw.detail.clone());
        let (detail, remedy) = match stuck.kind {
            StuckKind::Approval => {
                (Some("it awaits approval".into()), shell::approve(seq, record, route))
            }
            StuckKind::Blocked | StuckKind::Held => {
                let detail = flaw.or_else(|| progress.map(|it| it.last.error.clone()));
                (detail, format!("keylane why {}", shell::argument(&record.key)))
            }
        };
        let mut outcome = self.outcome(seq, record, progress, &Ending { reason: None, detail });
        outcome.finished = stuck.since;
        let own = OwnFields {
            source: rule.source.clone(),
            send: rule.send,
            cause: record.lineage(seq, &route.name),
            seq,
            record: record.clone(),
        };
        let expire = route.rule.approve.as_ref().map(|approve| approve.expire);
        let until = record.marks().asked().zip(expire).map(|(since, expire)| since + expire);
        Some(Draft {
            id: DraftId::Report { seq, kind: stuck.kind, since: stuck.since },
            follow_up: FollowUp::new(Arc::new(Finished::unawaited(outcome)), own),
            result: stuck.result.clone(),
            report: Some(Report { kind: stuck.kind, remedy, until }),
        })
    }

    /// What `on_halted` and `on_settled` have yet to report, in order.
    pub fn group_reports(&self) -> impl Iterator<Item = (DraftId, Event)> {
        self.groups()
            .reports()
            .iter()
            .map(|(&number, it)| (DraftId::Group(number), it.event(number)))
    }

    /// The complete joins, in the order in which they must be admitted.
    pub fn joins(&self) -> impl Iterator<Item = JoinDraft> {
        self.lanes().marked().complete().filter_map(|last| self.join(last))
    }

    fn join(&self, last: Seq) -> Option<JoinDraft> {
        let (lanes, record) = (self.lanes(), self.lanes().event(last)?);
        let (route, on) = (&self.routes()[record.route], &record.marks().part.as_ref()?.on);
        let mut parts = Vec::from_iter(lanes.marked().parts_of_complete(last).filter_map(|seq| {
            let part = lanes.event(seq)?;
            Some((part.marks().part.as_ref()?.name.clone(), InputRef::of(seq, part)))
        }));
        let needs = route.rule.join.as_ref().map_or(&[][..], |join| &join.needs);
        parts.sort_by_key(|(name, _)| {
            (needs.iter().position(|own| own == name).unwrap_or(needs.len()), name.clone())
        });
        let (name, suffix) =
            (if on.is_empty() { &record.key } else { on }, format!("@{}:{last}", route.name));
        let event = Event {
            id: format!("{}{suffix}", text::head(name, KEY_BYTES - suffix.len())),
            key: Some(record.key.to_string()),
            received: self.now(),
            ..Event::default()
        };
        let sizes = parts.iter().filter_map(|(_, it)| lanes.event(it.seq));
        let bytes =
            sizes.map(|it| u64::from(it.size) + it.details().large_bytes.unwrap_or(0)).sum();
        Some(JoinDraft { id: DraftId::Join(last), route: route.name.clone(), event, parts, bytes })
    }
}
