//! Groups: signals converge, indexes are stable, and a failure halts.

use keylane_model::{
    TenureId,
    view::{GroupView, Reply},
    wire::{Command, GroupCommand, Scale, Target, Verdict},
};

use super::world::{World, words};

pub fn config(group: &str) -> String {
    format!(
        "[routes.scale]\ngroup = 'db'\nscale_by = 'body'
         [groups.db]\nstart = {{ exec = ['true'], attempts = 2 }}\nstop = {{ exec = ['true'] }}
         {group}"
    )
}

/// A group that has settled at v1.
pub fn settled(group: &str) -> World {
    let mut world = World::new(&config(group));
    world.join(0, 100);
    world.drain();
    assert!(view(&world).settled);
    world
}

pub fn order(world: &mut World, command: GroupCommand) -> Reply {
    world.command(Command::Group { group: "db".into(), command })
}

pub fn deploy(world: &mut World, version: &str) {
    order(world, GroupCommand::Deploy(version.into()));
}

pub fn scale(world: &mut World, to: i64) {
    order(world, GroupCommand::Scale(Scale::To(to)));
}

pub fn view(world: &World) -> GroupView {
    world.core.views().group(&"db".into(), 100).unwrap()
}

fn hosts(world: &World) -> String {
    words(view(world).members.iter().map(|member| member.host.as_deref().unwrap().into()))
}

#[test]
fn deltas_add_up_in_order_once_each_and_clamped() {
    let mut world = settled("min = 1\nmax = 10");
    let mut signal = |id, by| {
        world.post("scale", "-", id, by);
        (view(&world).count, world.last_detail().to_owned())
    };
    assert_eq!(signal("a", "+2").0, 3);
    assert_eq!(signal("b", "+5").0, 8);
    assert_eq!(signal("b", "+5").0, 8);
    assert_eq!(signal("c", "5"), (10, "db: count 8 -> 10 (clamped to max, from 13)".into()));
    assert_eq!(signal("d", "-20"), (1, "db: count 10 -> 1 (clamped to min, from -10)".into()));
    assert_eq!(signal("e", "1.5").0, 1);
    assert!(world.ended().ends_with("a:done b:done b:duplicate c:done d:done e:invalid"));
    assert_eq!(world.drain(), "start1@v1 stop1@v1");
}

#[test]
fn growth_takes_the_lowest_index_and_the_highest_leaves_first() {
    let mut world = settled("max = 9\ncount = 1");
    scale(&mut world, 4);
    assert_eq!(world.drain(), "start1@v1 start2@v1 start3@v1");
    scale(&mut world, 1);
    world.finish("stop3@v1");
    scale(&mut world, 4);
    assert_eq!(world.drain(), "stop2@v1 start2@v1 start3@v1");
}

#[test]
fn a_step_that_is_no_longer_wanted_never_runs() {
    let mut world = settled("max = 9\ncount = 1");
    world.lose(TenureId(0));
    scale(&mut world, 5);
    scale(&mut world, 0);
    scale(&mut world, 1);
    world.join(0, 10);
    assert_eq!(world.running(), "");
    assert!(view(&world).settled);
}

#[test]
fn a_rollout_goes_in_index_order_parallel_at_a_time() {
    let mut world = settled("max = 9\ncount = 3\nparallel = 2");
    deploy(&mut world, "v2");
    assert_eq!(world.running(), "stop0@v1 stop1@v1");
    world.finish("stop1@v1 stop0@v1");
    world.restart();
    assert_eq!(world.running(), "start1@v2 start0@v2");
    world.finish("start0@v2");
    assert_eq!(world.drain(), "start1@v2 stop2@v1 start2@v2");
    assert_eq!(view(&world).settled_version.as_deref(), Some("v2"));
}

#[test]
fn scaling_and_a_second_deploy_retarget_a_rollout() {
    let mut world = settled("max = 9\ncount = 2");
    deploy(&mut world, "v2");
    world.finish("stop0@v1 start0@v2");
    scale(&mut world, 3);
    deploy(&mut world, "v3");
    assert_eq!(world.drain(), "stop1@v1 start1@v3 start2@v3 stop0@v2 start0@v3");
}

#[test]
fn a_stop_succeeds_before_the_next_start_whatever_is_lost() {
    let mut world = settled("max = 9\ncount = 1\nparallel = 5");
    deploy(&mut world, "v2");
    world.fail("stop0@v1");
    deploy(&mut world, "v1");
    world.advance("2s");
    let lost = world.lose(TenureId(0));
    world.restart();
    world.join(0, 10);
    world.report(&lost[0], Verdict::Done);
    assert_eq!(world.drain(), "stop0@v1 start0@v1");
}

#[test]
fn a_half_started_member_of_an_unwanted_version_is_stopped_and_not_retried() {
    let mut world = settled("max = 9\ncount = 1");
    deploy(&mut world, "v2");
    world.finish("stop0@v1");
    world.fail("start0@v2");
    deploy(&mut world, "v3");
    assert_eq!(world.drain(), "stop0@v2 start0@v3");
}

fn halted() -> World {
    let mut world = settled("count = 2\nhosts = ['a', 'b', 'c']");
    deploy(&mut world, "v2");
    world.finish("stop0@v1");
    world.fail("start0@v2");
    world.advance("2s");
    world.fail("start0@v2");
    world.restart();
    world
}

#[test]
fn a_halted_group_takes_signals_and_does_nothing() {
    let mut world = halted();
    world.post("scale", "-", "more", "1");
    assert!(world.last_detail().ends_with("still halted"));
    world.advance("1h");
    let group = view(&world);
    assert_eq!(group.halted.unwrap(), "member 0 failed to start at v2: exit 1");
    assert_eq!((group.count, group.ready, &*group.members[0].state), (3, 0, "failed"));
    assert_eq!((world.running(), hosts(&world)), ("".into(), "a b".into()));
}

#[test]
fn deploy_rollback_and_replace_go_on_by_stopping_the_half_started_member() {
    for (command, steps) in [
        (GroupCommand::Rollback, "stop0@v2 start0@v1"),
        (GroupCommand::Deploy("v3".into()), "stop0@v2 start0@v3 stop1@v1 start1@v3"),
        (GroupCommand::Replace(0), "stop0@v2 start0@v2 stop1@v1 start1@v2"),
    ] {
        let mut world = halted();
        assert_eq!(order(&mut world, command).changed, 1);
        assert_eq!((&*world.drain(), &*hosts(&world)), (steps, "a b"));
        assert!(view(&world).settled);
    }
}

#[test]
fn a_failed_stop_halts_the_steps_beside_it_too() {
    let mut world = settled("max = 9\ncount = 2\nparallel = 2");
    scale(&mut world, 0);
    world.fail("stop0@v1");
    world.fail_for_good("stop1@v1");
    world.advance("1h");
    assert_eq!((world.running(), world.why("db/0")), ("".into(), "halted".into()));
    order(&mut world, GroupCommand::Rollback);
    assert_eq!(world.drain(), "stop0@v1 stop1@v1");
}

#[test]
fn an_index_keeps_its_host_and_a_reload_moves_only_those_of_removed_hosts() {
    let mut world = settled("count = 3\nhosts = ['a', 'b', 'c']");
    scale(&mut world, 2);
    world.drain();
    world.reload(&config("count = 1\nversion = 'v9'\nhosts = ['d', 'c', 'b', 'a']"));
    assert_eq!(world.running(), "");
    scale(&mut world, 3);
    assert_eq!((world.drain(), hosts(&world)), ("start2@v1".into(), "a b c".into()));

    world.reload(&config("hosts = ['a', 'c', 'd']"));
    assert_eq!(world.runs[0].task.member.as_ref().unwrap().host.as_deref(), Some("b"));
    assert_eq!((world.drain(), hosts(&world)), ("stop1@v1 start1@v1".into(), "a d c".into()));
}

#[test]
fn a_count_that_a_reload_left_without_hosts_is_reported() {
    let mut world = settled("count = 2\nhosts = ['a', 'b']");
    world.reload(&config("hosts = ['b']"));
    assert_eq!(world.drain(), "stop0@v1");
    assert!(world.status().warnings[0].contains("still wants 2 members"));
    scale(&mut world, 1);
    assert_eq!((world.drain(), hosts(&world)), ("stop1@v1 start0@v1".into(), "b".into()));
}

#[test]
fn a_templated_pool_runs_a_step_on_the_member_s_host() {
    let config =
        config("count = 2\nhosts = ['a', 'b']").replace("attempts = 2", "pool = '{{ host }}'");
    let mut world = World::new(&config);
    world.join_pool("a", 0, 5);
    assert_eq!((world.drain(), world.why("db/1")), ("start0@v1".into(), "no_executor".into()));
    world.join_pool("b", 0, 5);
    assert_eq!(&*world.run("start1@v1").pool, "b");
}

#[test]
fn pausing_a_member_s_key_holds_its_step() {
    let mut world = settled("max = 9\ncount = 1");
    world.command(Command::Pause(Target::Key("db/0".into())));
    deploy(&mut world, "v2");
    assert_eq!(world.why("db/0"), "paused");
    world.command(Command::Resume(Target::Key("db/0".into())));
    assert_eq!(world.running(), "stop0@v1");
}

#[test]
fn a_removed_group_takes_no_commands_and_keeps_its_members() {
    let mut world = settled("max = 9\ncount = 1");
    assert!(!order(&mut world, GroupCommand::Replace(5)).ok);
    world.reload(&super::world::job(""));
    assert!(!order(&mut world, GroupCommand::Replace(0)).ok);
    world.reload(&config("max = 9"));
    assert!(view(&world).settled && view(&world).count == 1);
}
