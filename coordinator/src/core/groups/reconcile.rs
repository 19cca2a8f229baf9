//! The reconciler: the next step, from the difference between what is and what is desired.

use keylane_model::{Body, Event, Input, Member, Reason, Seq, Step, Text, codec, header, text};

use super::{Group, Presence};
use crate::core::{
    Core,
    fact::Fact,
    state::{Details, Ending, Place, Record, State},
};

impl Group {
    /// A member that was stopped to be replaced is absent, and so starts before another stops:
    /// never more than `parallel` are down by our doing.
    fn next_step(&self, name: &Text, parallel: u32) -> Option<(Member, Step)> {
        if self.halted.is_some() || self.starting.len() + self.stopping.len() >= parallel as usize {
            return None;
        }
        let stop = |&index: &u32| {
            let old = &self.members[&index];
            let (version, host) = (old.version.clone(), old.host.clone());
            (Member { group: name.clone(), index, version, host }, Step::Stop)
        };
        let start = |&index: &u32| {
            let (version, host) = (self.version.clone(), self.host_for(index).ok()?);
            Some((Member { group: name.clone(), index, version, host }, Step::Start))
        };
        // The highest leaves first, even if it has to finish starting for that.
        let extra =
            self.up.last().filter(|&top| *top >= self.count && Some(top) > self.starting.last());
        let outdated =
            self.outdated.first().filter(|&&low| low < self.count && self.absent.is_empty());
        (self.failed.first().map(stop))
            .or_else(|| self.absent.first().and_then(start))
            .or_else(|| extra.or(outdated).map(stop))
    }

    /// Withdraws a step that is no longer wanted. A stop that may have run must finish.
    pub fn check_step(&self, index: u32, touched: bool) -> Result<(), Ending> {
        let member = &self.members[&index];
        let should_run = index < self.count && self.is_as_desired(member);
        let wanted = match member.presence {
            Presence::Starting(_) => should_run,
            Presence::Stopping(_) | Presence::Up | Presence::Failed => touched || !should_run,
        };
        wanted
            .then_some(())
            .ok_or_else(|| Ending::because(Reason::Superseded, "the desired state changed"))
    }
}

impl State {
    /// A step's key is `GROUP/INDEX`.
    pub fn step_on(&self, key: &str) -> Option<Seq> {
        let (group, index) = key.split_once('/')?;
        self.groups.get(group)?.step(index.parse().ok()?)
    }
}

impl Core {
    pub(in crate::core) fn reconcile_groups(&mut self) {
        for (name, rule) in &self.state.rules.clone().groups {
            while let Some((member, step)) = self.state.groups[name].next_step(name, rule.parallel)
            {
                let pool = match step {
                    Step::Start => &rule.start.pool,
                    Step::Stop => &rule.stop.pool,
                };
                self.take_step(member, step, !text::is_pool(pool));
            }
            let group = &self.state.groups[name];
            if group.settled_version.as_ref() != Some(&group.version) && group.is_settled() {
                self.record(Fact::Settled { group: name.clone() });
            }
        }
    }

    fn take_step(&mut self, member: Member, step: Step, templated_pool: bool) {
        let (route, seq) = (step.route(&member.group), self.state.last_seq.next());
        let (key, id) = (
            format!("{}/{}", member.group, member.index),
            format!("{route}:{}:{seq}", member.index),
        );
        let event = Event {
            source: member.group.to_string(),
            id: id.clone(),
            headers: vec![(header::CONTENT_TYPE.into(), "application/json".into())],
            body: Body::Inline(serde_json::to_vec(&member).expect("plain data").into()),
            received: self.now,
            ..Event::default()
        };
        let input = codec::encode(&Input { event, item: None });
        let pool = templated_pool.then(|| self.routing.member_pool(&member, step)).transpose();
        let record = Record {
            route: self.state.route_id(&route),
            key: key.into(),
            id: id.into(),
            received: self.now,
            place: Place::Journal,
            size: input.len() as u32,
            details: Some(Box::new(Details {
                pool: pool.clone().ok().flatten(),
                input: Some(input),
                member: Some(member.clone()),
                ..Details::default()
            })),
            progress: None,
        };
        self.record(Fact::Stepped { member, step });
        self.record(Fact::Admitted(record));
        if let Err(why) = pool {
            self.end(seq, Ending::because(Reason::Invalid, why));
        }
    }
}
