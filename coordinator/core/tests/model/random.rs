//! Random rules, and random things that happen under them.

use std::time::Duration;

use keylane_model::wire::{Awaiting, Command, DeadFilter, Selection, Settlement, Target, Verdict};
use proptest::{collection::vec, option, prelude::*, sample::select, strategy::Union};

use crate::{
    config::{EXECUTORS, Edit, GATES, LIMITS, LINES, SIZES},
    runner::check,
    story::{Story, Told},
    words::{Body, Message},
};

#[derive(Clone, Debug)]
enum Step {
    /// A message with no id gets a new one.
    Send(Vec<Message>),
    /// One of the runs, counted round, reports.
    Report(usize, Verdict),
    Advance(Duration),
    PutClockBack(Duration),
    ToggleExecutor(usize, u32),
    Reload(Edit),
    Command(Command),
    TakeOver {
        snapshot: bool,
    },
}

/// Most of what happens meets on one route and one key.
fn route() -> impl Strategy<Value = &'static str> {
    select(&["a", "a", "a", "b", "b", "c"][..])
}

fn key() -> impl Strategy<Value = &'static str> {
    select(&["k", "k", "k", "k", "l", "l", "m", "n"][..])
}

fn id() -> impl Strategy<Value = String> {
    (1..12).prop_map(|number| format!("e{number}"))
}

fn set() -> impl Strategy<Value = Edit> {
    let limit = (select(&LIMITS[..]), select(SIZES), any::<bool>());
    prop_oneof![
        7 => (route(), select(LINES)).prop_map(|(route, line)| Edit::Set(route, line)),
        1 => limit.prop_map(|(name, size, has_per)| Edit::Limit { name, size, has_per }),
    ]
}

fn message() -> impl Strategy<Value = Message> {
    let parts = select(vec![1, 1, 2, 3, 0]).prop_map(|count| vec![0; count]);
    let version = select(vec![Some(0), Some(1), Some(1), Some(2), Some(2), Some(3), Some(4), None]);
    let body =
        (parts, prop::bool::weighted(0.15), version, 0..2_u8, 0..2_u8, select(vec![1, 0, 3]));
    let body = body.prop_map(|(parts, unwanted, version, value, writer, delay)| Body {
        parts,
        unwanted,
        version,
        value,
        writer,
        delay,
        ..Body::default()
    });
    let flow = (0..3_u8, select(vec![1, 4]), select(vec![0, 0, 5, -1]), 0..2_u8);
    let body = (body, flow).prop_map(|(body, (tenant, weight, priority, account))| Body {
        tenant,
        weight,
        priority,
        account,
        ..body
    });
    (route(), key(), option::weighted(0.1, id()), body).prop_map(|(source, key, id, body)| {
        Message { source: source.into(), key: key.into(), id: id.unwrap_or_default(), body }
    })
}

fn verdict() -> impl Strategy<Value = Verdict> {
    let mut verdicts = vec![Verdict::Done; 5];
    verdicts.extend([Verdict::FailedForGood, Verdict::Failed { retry_after: None }].repeat(3));
    verdicts.push(Verdict::Failed { retry_after: Some(Duration::from_secs(4)) });
    verdicts.extend([
        Verdict::Invalid,
        Verdict::NotStarted,
        Verdict::Interrupted,
        Verdict::Cancelled,
    ]);
    select(verdicts)
}

fn command() -> impl Strategy<Value = Command> {
    let target = || {
        let route = route().prop_map(|route| Target::Route(route.into()));
        prop_oneof![key().prop_map(|key| Target::Key(key.into())), route]
    };
    let letters = || {
        (option::weighted(0.3, id()), option::weighted(0.2, route())).prop_map(|(id, route)| {
            DeadFilter {
                id: id.map(Into::into),
                route: route.map(Into::into),
                ..Default::default()
            }
        })
    };
    let replay = (letters(), prop::bool::weighted(0.3), prop::bool::weighted(0.1));
    let settlement = select(vec![Settlement::Done, Settlement::Failed, Settlement::Retry]);
    prop_oneof![
        1 => target().prop_map(Command::Pause),
        3 => target().prop_map(Command::Resume),
        3 => id().prop_map(|id| Command::Cancel { id: id.into() }),
        3 => key().prop_map(|key| Command::Retry { key: key.into() }),
        1 => key().prop_map(|key| Command::Forget { key: key.into() }),
        3 => (key(), settlement).prop_map(|(key, settlement)| Command::Unlock { key: key.into(), settlement }),
        6 => replay.prop_map(|(letters, force, dry_run)| Command::Replay(DeadFilter { force, dry_run, ..letters })),
        1 => letters().prop_map(Command::Drop),
        1 => select(vec!["x", "y", "a"]).prop_map(|name| Command::ResetLimit { name: name.into() }),
    ]
}

fn step() -> impl Strategy<Value = Step> {
    let edit = prop_oneof![
        4 => set(),
        4 => (route(), 0..6_usize).prop_map(|(route, line)| Edit::Unset(route, line)),
        1 => route().prop_map(Edit::Toggle),
    ];
    let pause = select(vec![1000, 300, 2000, 5000]).prop_map(Duration::from_millis);
    let executor = (0..EXECUTORS.len(), 1..4_u32);
    Union::new_weighted(vec![
        (15, pause.prop_map(Step::Advance).boxed()),
        (21, message().prop_map(|message| Step::Send(vec![message])).boxed()),
        (3, vec(message(), 1..4).prop_map(Step::Send).boxed()),
        (27, (0..4_usize, verdict()).prop_map(|(run, verdict)| Step::Report(run, verdict)).boxed()),
        (12, command().prop_map(Step::Command).boxed()),
        (6, edit.prop_map(Step::Reload).boxed()),
        (3, executor.prop_map(|(executor, room)| Step::ToggleExecutor(executor, room)).boxed()),
        (3, any::<bool>().prop_map(|snapshot| Step::TakeOver { snapshot }).boxed()),
        (
            1,
            select(vec![3, 100]).prop_map(|by| Step::PutClockBack(Duration::from_secs(by))).boxed(),
        ),
    ])
}

fn play(setup: &[Edit], rooms: &[u32], steps: Vec<Step>) -> Told {
    let mut story = Story::begin(setup, rooms);
    let mut ids = (1..).map(|number| format!("e{number}"));
    for step in steps {
        match step {
            Step::Send(mut messages) => {
                let nameless = messages.iter_mut().filter(|message| message.id.is_empty());
                nameless.for_each(|message| message.id = ids.next().unwrap());
                story.send(&messages)?;
            }
            Step::Report(run, verdict) => {
                let Some(run) = run.checked_rem(story.runs().len()) else { continue };
                // Only a run that was told to stop says that it was cancelled.
                if verdict != Verdict::Cancelled || story.runs()[run].stopped {
                    story.report(run, verdict)?;
                }
            }
            Step::Advance(by) => story.advance(by)?,
            Step::PutClockBack(by) => story.put_clock_back(by)?,
            Step::ToggleExecutor(executor, room) => story.toggle_executor(executor, room)?,
            Step::Reload(edit) => story.reload(&edit)?,
            Step::Command(command) => story.command(&command)?,
            Step::TakeOver { snapshot } => story.take_over(snapshot)?,
        }
    }
    story.advance(Duration::from_secs(10))
}

#[test]
fn the_core_does_what_the_reference_does() {
    let case = (vec(set(), 0..18), vec(1..4_u32, EXECUTORS.len()), vec(step(), 0..80));
    check(200, case, |(setup, rooms, steps)| play(&setup, &rooms, steps));
}

#[test]
fn approvals_joins_and_reports_do_what_the_reference_does() {
    let gate = || (route(), select(GATES)).prop_map(|(route, line)| Edit::Set(route, line));
    let decision = (id(), option::of(route()), prop::bool::weighted(0.8));
    let decision = decision.prop_map(|(id, route, approves)| {
        let selection = Selection { route: route.map(Into::into), ..Selection::default() };
        let event = Awaiting { id: id.into(), selection, seq: None };
        Step::Command(if approves { Command::Approve(event) } else { Command::Reject(event) })
    });
    let step = prop_oneof![30 => step(), 10 => decision, 1 => gate().prop_map(Step::Reload)];
    let case = (vec(gate(), 1..5), vec(set(), 0..8), vec(step, 0..90));
    check(200, case, |(gates, others, steps)| play(&[gates, others].concat(), &[2, 2, 2], steps));
}
