//! The reconciler: it takes the steps that bring each group to what is desired.

use keylane_model::{
    Body, Event, GroupRule, Input, Member, Reason, Step, Text, codec, header, text,
};

use super::{all::GroupFact, healing, reports};
use crate::{
    decider::Decider,
    fact::EventFact,
    lanes::{details::Details, location::InputLocation, record::Record},
    outcomes::ending::Ending,
    state::State,
    tasks::results,
};

pub fn has_templated_pool(rule: &GroupRule, step: Step) -> bool {
    rule.run(step).is_some_and(|run| !text::is_pool(&run.pool))
}

/// Takes every step that is due, up to the first of each group whose pool has to be rendered.
pub fn reconcile(decider: &mut Decider) {
    for (name, rule) in &decider.state().routes().rules().clone().groups {
        healing::judge_if_complete(decider, name, rule);
        let group = &decider.state().groups()[name];
        // After a rollback it is at its settled version, so a second failure leaves it halted.
        let can_go_back = group.settled_version.as_ref().is_some_and(|it| *it != group.version);
        if rule.rollback && group.halted.is_some() && can_go_back {
            decider.record(GroupFact::RolledBack { group: name.clone() });
        }
        while let Some((member, step)) =
            decider.state().groups()[name].next_step(name, rule.parallel)
            && !has_templated_pool(rule, step)
        {
            take_step(decider, member, step, Ok(None));
        }
        let group = &decider.state().groups()[name];
        if group.settled_version.as_ref() != Some(&group.version) && group.is_settled() {
            decider.record(GroupFact::Settled { group: name.clone() });
        }
        reports::review(decider, name, rule);
    }
}

pub fn next_templated_step(state: &State) -> Option<(Member, Step)> {
    state.routes().rules().groups.iter().find_map(|(name, rule)| {
        let next = state.groups()[name].next_step(name, rule.parallel);
        next.filter(|(_, step)| has_templated_pool(rule, *step))
    })
}

/// Renders the pools of the steps under way again, since the rules have changed.
pub fn render_pools_again(
    decider: &mut Decider,
    pool_of: impl Fn(&Member, Step) -> Result<Text, String>,
) {
    let state = decider.state();
    let moved = state.groups().steps().filter_map(|seq| {
        let record = state.lanes().event(seq)?;
        let member = record.details().member.as_ref()?;
        let route = state.routes().name(record.route);
        let step = Step::ALL.into_iter().find(|step| step.route(&member.group) == *route)?;
        let rule = state.routes().rules().groups.get(&member.group)?;
        let has_host = member.host.as_deref() != Some("");
        let pool = (has_host && has_templated_pool(rule, step)).then(|| pool_of(member, step))?;
        let pool = pool.ok().filter(|pool| pool != state.pool_of(record))?;
        Some(EventFact::Repooled { seq, pool })
    });
    Vec::from_iter(moved).into_iter().for_each(|fact| decider.record(fact));
}

/// `pool` is what the step's `pool` template gave, if it has one.
pub fn take_step(
    decider: &mut Decider,
    member: Member,
    step: Step,
    pool: Result<Option<Text>, String>,
) {
    let (route, seq) = (step.route(&member.group), decider.state().lanes().last_seq().next());
    // A member from before there were hosts must still be stopped, although the group's templates
    // may now need a host. It gets an empty one, and the last pool that was plain text.
    let mut told = member.clone();
    let has_hosts = |rule: &GroupRule| !rule.hosts.is_empty();
    if member.host.is_none()
        && decider.state().routes().rules().groups.get(&member.group).is_some_and(has_hosts)
    {
        told.host = Some(Text::default());
    }
    let pool = if step == Step::Stop { pool.or(Ok(None)) } else { pool };
    let id = format!("{route}:{}:{seq}", member.index);
    let event = Event {
        source: member.group.to_string(),
        id: id.clone(),
        headers: vec![(header::CONTENT_TYPE.into(), "application/json".into())],
        body: Body::Inline(serde_json::to_vec(&member).expect("plain data").into()),
        received: decider.now,
        ..Event::default()
    };
    let input = codec::encode(&Input { event, item: None });
    let suffix = if step == Step::Check { Step::CHECK_SUFFIX } else { "" };
    let record = Record {
        route: decider.state().routes().id(&route),
        key: format!("{}/{}{suffix}", member.group, member.index).into(),
        id: id.into(),
        received: decider.now,
        location: InputLocation::Journal,
        size: input.len() as u32,
        details: Some(Box::new(Details {
            pool: pool.clone().ok().flatten(),
            input: Some(input),
            member: Some(told),
            ..Details::default()
        })),
        progress: None,
    };
    decider.record(GroupFact::Stepped { member, step });
    decider.record(EventFact::Admitted(record));
    if let Err(why) = pool {
        results::end(decider, seq, Ending::because(Reason::Invalid, why));
    }
}
