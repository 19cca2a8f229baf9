//! Health checks: who is checked, who is replaced, and who is spared.

use keylane_model::{
    Protocol, TenureId,
    wire::{Command, GroupCommand, Target, Verdict},
};

use super::{
    groups::{config, deploy, order, settled, view},
    world::World,
};

const HEALTH: &str = "health = { exec = ['true'], every = '10s', failures = 2 }";

fn checked(group: &str) -> World {
    let mut world = settled(&format!("{group}\n{HEALTH}"));
    world.ended();
    world
}

/// One round, in which these members fail. Returns the steps that then run.
fn round(world: &mut World, failing: &[u32]) -> String {
    world.advance("10s");
    while let Some(run) = world.runs.iter().find(|run| run.name.starts_with("health")).cloned() {
        let fails = failing.contains(&run.task.member.as_ref().unwrap().index);
        world.report(
            &run,
            if fails { Verdict::Failed { retry_after: None } } else { Verdict::Done },
        );
    }
    world.running()
}

#[test]
fn a_dead_member_is_stopped_and_then_started_on_its_own_host() {
    let mut world = checked("count = 3\nhosts = ['a', 'b', 'c', 'd']");
    for failing in [&[1][..], &[], &[1]] {
        assert_eq!(round(&mut world, failing), "");
    }
    let group = view(&world);
    assert_eq!((group.settled, group.ready, group.failing), (false, 2, 1));
    assert_eq!(group.members[1].health.as_ref().unwrap().detail.as_deref(), Some("exit 1"));
    world.restart();
    assert_eq!(round(&mut world, &[1]), "stop1@v1");
    world.advance("10s");
    assert_eq!(world.running(), "stop1@v1 health0@v1 health2@v1");
    world.finish("health0@v1 health2@v1 stop1@v1");
    assert_eq!(world.run("start1@v1").task.member.as_ref().unwrap().host.as_deref(), Some("b"));
    world.finish("start1@v1");
    assert!(view(&world).settled);
    assert_eq!(world.status().dead, 0);
}

#[test]
fn passing_checks_leave_nothing_behind() {
    let mut world = checked("count = 300\nmax = 300\nparallel = 300");
    world.checks_state = false;
    let (ids, seq) = (world.status().remembered_ids, world.core.state().lanes().last_seq());
    round(&mut world, &[]);
    assert_eq!(world.core.state().lanes().last_seq().0, seq.0 + 300);
    assert_eq!((world.ended(), world.status().remembered_ids), (String::new(), ids));
    world.core.state().check();
    world.restart();
}

#[test]
fn none_is_replaced_while_most_fail() {
    let mut world = checked("count = 3\nmax = 3");
    (0..5).for_each(|_| assert_eq!(round(&mut world, &[0, 2]), ""));
    assert!(view(&world).healing_withheld.is_some());
    assert_eq!(round(&mut world, &[2]), "stop2@v1");
    assert_eq!(view(&world).healing_withheld, None);
}

#[test]
fn an_old_pass_does_not_vouch_for_the_check() {
    let mut world = checked("count = 3\nmax = 3");
    round(&mut world, &[]);
    for _ in 0..4 {
        world.advance("10s");
        world.fail("health0@v1");
    }
    assert_eq!(world.running(), "health1@v1 health2@v1");
    assert!(view(&world).healing_withheld.is_some());
}

#[test]
fn a_member_that_keeps_failing_gets_more_time_and_then_halts_the_group() {
    let mut world = checked("count = 1\nmax = 1");
    for rounds in [2, 4, 8] {
        (1..rounds).for_each(|_| assert_eq!(round(&mut world, &[0]), ""));
        round(&mut world, &[0]);
        assert_eq!(world.drain(), "stop0@v1 start0@v1");
    }
    (0..20).for_each(|_| assert_eq!(round(&mut world, &[0]), ""));
    assert!(view(&world).halted.unwrap().contains("after 3 replacements"));
    order(&mut world, GroupCommand::Replace(0));
    assert_eq!(world.drain(), "stop0@v1 start0@v1");
}

#[test]
fn a_check_that_could_not_run_is_no_failure_and_release_0_1_gets_none() {
    let mut world = checked("count = 1\nmax = 1");
    for tenure in 0..5 {
        world.advance("10s");
        assert_eq!(world.lose(TenureId(tenure)).len(), 1);
        world.join(0, 100);
    }
    world.lose(TenureId(5));
    world.executor_protocol = Protocol::FIRST;
    world.join(0, 100);
    world.advance("5m");
    assert_eq!((world.running(), world.ended(), view(&world).failing), ("".into(), "".into(), 0));
    // The check that waits keeps no step waiting.
    deploy(&mut world, "v2");
    assert_eq!(world.drain(), "stop0@v1 start0@v2");
}

#[test]
fn a_stop_waits_for_a_running_check() {
    let mut world = checked("count = 1\nmax = 1");
    world.advance("10s");
    deploy(&mut world, "v2");
    assert_eq!(world.running(), "health0@v1");
    world.fail("health0@v1");
    assert_eq!((world.running(), view(&world).failing), ("stop0@v1".into(), 0));
}

#[test]
fn a_check_runs_in_its_hosts_pool_until_a_reload_removes_it() {
    let group = "count = 2\nhosts = ['a', 'b']";
    let mut world =
        settled(&format!("{group}\nhealth = {{ exec = ['true'], pool = '{{{{ host }}}}' }}"));
    world.advance("10s");
    world.join_pool("b", 0, 10);
    assert_eq!(world.running(), "health1@v1");
    world.fail("health1@v1");
    world.reload(&config(group));
    world.advance("1m");
    assert!(view(&world).settled);
    assert_eq!(world.status().waiting, 0);
}

#[test]
fn a_rollout_waits_for_a_failing_member_and_then_goes_back() {
    let mut world = checked("count = 3\nmax = 3\non_failure = 'rollback'");
    deploy(&mut world, "v2");
    world.finish("stop0@v1 start0@v2 stop1@v1");
    round(&mut world, &[0]);
    world.finish("start1@v2");
    world.restart();
    assert_eq!(world.running(), "");
    round(&mut world, &[0, 1]);
    assert_eq!(world.drain(), "stop0@v2 start0@v1 stop1@v2 start1@v1");
    assert!(view(&world).rolled_back.unwrap().contains("member 0 fails its check at v2"));
}

#[test]
fn a_rollout_that_waits_goes_on_after_a_pass_and_holds_up_no_replace() {
    let mut world = checked("count = 4\nmax = 4");
    deploy(&mut world, "v2");
    world.finish("stop0@v1 start0@v2 stop1@v1");
    round(&mut world, &[0]);
    order(&mut world, GroupCommand::Replace(3));
    assert_eq!(world.drain(), "start1@v2 stop3@v1 start3@v2");
    assert_eq!(round(&mut world, &[]), "stop2@v1");
}

#[test]
fn a_way_back_that_fails_its_checks_halts() {
    let mut world = checked("count = 3\nmax = 3");
    deploy(&mut world, "v2");
    world.finish("stop0@v1 start0@v2 stop1@v1 start1@v2");
    deploy(&mut world, "v1");
    world.finish("stop2@v1 start2@v1 stop0@v2");
    round(&mut world, &[1, 2]);
    world.finish("start0@v1");
    assert_eq!(round(&mut world, &[0, 1, 2]), "");
    assert!(view(&world).halted.unwrap().contains("member 2 fails its check at v1"));
}

#[test]
fn a_version_that_settled_unchecked_is_rolled_back_unless_it_has_passed() {
    for (has_passed, version) in [(false, "v1"), (true, "v2")] {
        let mut world = checked("count = 3\nmax = 3\non_failure = 'rollback'");
        deploy(&mut world, "v2");
        world.drain();
        if has_passed {
            round(&mut world, &[]);
        }
        round(&mut world, &[0, 1, 2]);
        world.restart();
        round(&mut world, &[0, 1, 2]);
        world.drain();
        let group = view(&world);
        assert_eq!((&*group.version, group.healing_withheld.is_some()), (version, has_passed));
    }
}

#[test]
fn a_member_whose_check_is_paused_is_unchecked_and_not_counted() {
    for was_failing in [&[][..], &[1]] {
        let mut world = checked("count = 3\nmax = 3");
        round(&mut world, was_failing);
        world.command(Command::Pause(Target::Key("db/1:health".into())));
        (0..2).for_each(|_| assert_eq!(round(&mut world, &[2]), ""));
        world.restart();
        let group = view(&world);
        assert_eq!(group.members[1].health.as_ref().unwrap().state, "unchecked");
        assert_eq!(group.failing, 1);
        assert_eq!(round(&mut world, &[2]), "stop2@v1");
        assert_eq!(view(&world).healing_withheld, None);
    }
}

#[test]
fn a_group_that_leaves_the_config_is_not_unhealthy() {
    let mut world = checked("count = 3\nmax = 3");
    round(&mut world, &[1]);
    world.reload("[routes.job]\nexec = ['true']");
    world.restart();
    assert_eq!((view(&world).failing, view(&world).settled), (0, true));
}

#[test]
fn a_later_replacement_does_not_report_an_old_rollback() {
    let mut world = settled(&format!(
        "count = 1\nmax = 1\non_failure = 'rollback'\non_settled = 'chat'\n{HEALTH}
         [routes.chat]\nexec = ['true']\nkey = \"{{{{ 'back' if body.rolled_back else 'fine' }}}}\""
    ));
    deploy(&mut world, "v2");
    world.finish("stop0@v1");
    world.fail_for_good("start0@v2");
    world.drain();
    world.restart();
    (0..2).for_each(|_| drop(round(&mut world, &[0])));
    world.drain();
    let reports = world.outcomes.iter().filter(|it| &*it.route == "chat");
    assert_eq!(Vec::from_iter(reports.map(|it| &*it.key)), ["fine", "back", "fine"]);
}
