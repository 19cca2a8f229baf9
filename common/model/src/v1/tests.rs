//! Messages pass between this release and the first with nothing lost.

use std::time::Duration;

use crate::{
    Batch, Cause, Contention, Debounce, Fence, GroupRule, Protocol, Rate, RouteRule, Rules,
    RunRule, Seq, SignalRule, TenureId, Time,
    wire::{
        Capacity, Command, Control, DeadFilter, GroupCommand, Holding, Lease, LeaseState, Order,
        Scale, Task, TaskResult, Verdict, Work,
    },
};

const CAPACITY: Capacity =
    Capacity { ids: 1, keys: 2, waiting_bytes: 3, dead_letters: 4, dead_bytes: u64::MAX };

fn with_every_released_rule() -> Rules {
    let (text, second) = (|text: &str| Some(text.to_owned()), Duration::from_secs(1));
    let run = RunRule { pool: "edge".into(), attempts: None, ..RunRule::default() };
    let route = RouteRule {
        source: "source".into(),
        split: text("split"),
        when: text("when"),
        key: text("key"),
        id: text("id"),
        version: text("version"),
        changed: text("changed"),
        skip_first: true,
        dedupe_window: Some(second),
        shared: true,
        coalesce: true,
        debounce: Some(Debounce { quiet: second, max: Some(2 * second) }),
        batch: Some(Batch { size: 3, wait: second }),
        concurrency: Some(4),
        rate: Some(Rate { count: 5, per: second }),
        cooldown: Some(6 * second),
        delay: text("delay"),
        expire: Some(7 * second),
        contention: Some(Contention {
            writer: "writer".into(),
            value: "value".into(),
            limit: 8,
            window: second,
        }),
        pinned: true,
        run: run.clone(),
        block: true,
        on_done: Some("done".into()),
        on_dead: Some("dead".into()),
        signal: Some(SignalRule {
            group: "db".into(),
            scale_by: text("by"),
            scale_to: text("to"),
            deploy: text("deploy"),
        }),
        ..RouteRule::default()
    };
    let group = GroupRule {
        min: 1,
        max: 3,
        count: 2,
        version: "v1".into(),
        hosts: vec!["a".into()],
        parallel: 2,
        start: run,
        ..GroupRule::default()
    };
    Rules {
        routes: [("all".into(), route), ("none".into(), RouteRule::default())].into(),
        groups: [("db".into(), group)].into(),
        pools: [("edge".into(), Some(2))].into(),
        sealed: ["source".into()].into(),
        ..Rules::default()
    }
}

#[test]
fn a_control_is_written_in_the_leader_s_format_and_read_back_whole() {
    let (number, seq, fence) = (1, Seq(2), Fence(3));
    let verdict = Verdict::Failed { retry_after: Some(Duration::from_secs(4)) };
    let bare = TaskResult::bare(number, seq, fence, verdict);
    let result = TaskResult { error: "e".into(), output: "o".into(), ..bare };
    let filter = DeadFilter { since: Some(Time(5)), after: Some(seq), ..DeadFilter::default() };
    let scale = Command::Group { group: "db".into(), command: GroupCommand::Scale(Scale::By(-1)) };
    for control in [
        Control::Results { tenure: TenureId(7), results: vec![result] },
        Control::Command { token: 8, command: Command::Replay(filter) },
        Control::Command { token: 9, command: scale },
        Control::Rules { rules: with_every_released_rule(), capacity: CAPACITY },
    ] {
        for (leader, format) in [(Protocol::FIRST, 1), (Protocol::CURRENT, 2)] {
            let bytes = control.clone().encode_for(leader).unwrap();
            assert_eq!((bytes[0], &Control::decode(&bytes).unwrap()), (format, &control));
        }
    }
}

#[test]
fn a_rule_that_format_1_lacks_is_never_sent_to_an_old_leader() {
    let mut rules = with_every_released_rule();
    let before = rules.fingerprint();
    rules.routes.get_mut("none").unwrap().executor_protocol = Protocol::CURRENT;
    assert_ne!(rules.fingerprint(), before);

    let control = Control::Rules { rules, capacity: CAPACITY };
    assert!(control.clone().encode_for(Protocol::FIRST).is_err());
    let bytes = control.clone().encode_for(Protocol::CURRENT).unwrap();
    assert_eq!(Control::decode(&bytes).unwrap(), control);
}

#[test]
fn a_lease_stays_in_format_1_and_still_tells_its_protocol() {
    for protocol in [Protocol::FIRST, Protocol::CURRENT, Protocol(200)] {
        let state = LeaseState::Held(Holding {
            protocol,
            duration: Duration::from_secs(20),
            room: 32,
            routes: vec!["deploy".into()],
            received_below: 2,
            reported_below: 1,
        });
        let lease =
            Lease { pool: "p".into(), slot: 0, tenure: TenureId(7), name: "a".into(), state };
        let bytes = Control::Lease(lease.clone()).encode_for(Protocol::CURRENT).unwrap();
        assert_eq!((bytes[0], Control::decode(&bytes).unwrap()), (1, Control::Lease(lease)));
    }
}

#[test]
fn work_is_written_in_the_executor_s_format_and_tells_a_new_one_the_leader_s() {
    let task = Task {
        number: 1,
        route: "route".into(),
        key: "key".into(),
        id: "id".into(),
        seq: Seq(2),
        attempt: 3,
        fence: Fence(4),
        idempotent: true,
        cause: Cause { root: 5, path: vec!["route".into()] },
        member: None,
        tenant: None,
        grace: None,
        previous: None,
        keeps_result: false,
        after: None,
        batch: true,
        batch_ids: None,
        id_scope: None,
        inputs: vec!["input".into()],
    };
    let cancel = Order::Cancel { number: 6, seq: Seq(7), fence: Fence(8) };
    let orders = vec![Order::Run(Box::new(task)), cancel];
    let work = Work { tenure: TenureId(9), protocol: Protocol::CURRENT, orders };
    for (executor, format) in [(Protocol::FIRST, 1), (Protocol::CURRENT, 2)] {
        let bytes = work.clone().encode_for(executor, 0);
        let expected = Work { protocol: executor, ..work.clone() };
        assert_eq!((bytes[0], Work::decode(&bytes).unwrap()), (format, expected));
    }
}
