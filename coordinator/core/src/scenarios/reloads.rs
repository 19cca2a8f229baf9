//! Events that wait, back off or form a batch meet the new rules, and none is lost by it.

use std::time::Duration;

use keylane_model::{
    TenureId,
    wire::{Command, Verdict},
};

use super::{
    groups::{config, deploy, view},
    world::{World, job},
};

#[test]
fn shared_events_in_backoff_do_not_overlap_once_they_are_exclusive() {
    let mut world = World::with("lock = 'shared'");
    world.send("web", "a b c");
    world.fail("b");
    world.fail("a");
    world.reload(&job(""));
    world.advance("1m");
    for next in ["c", "a", "b"] {
        assert_eq!(world.running(), next);
        world.finish(next);
    }
}

#[test]
fn a_shared_event_waits_for_one_that_has_become_exclusive() {
    let reader = "[routes.read]\nexec = ['true']\nlock = 'shared'";
    let mut world = World::with(&format!("lock = 'shared'\n{reader}"));
    world.send("web", "a");
    world.post("read", "web", "b", "{}");
    world.fail("a");
    world.fail("b");
    world.reload(&job(reader));
    world.post("read", "web", "c", "{}");
    world.advance("1m");
    assert_eq!(world.running(), "a");
    world.finish("a");
    assert_eq!(world.runs.len(), 2);
}

#[test]
fn a_batch_in_backoff_is_not_superseded_by_its_own_events() {
    let mut world = World::with("batch = { size = 2, wait = '1s' }");
    world.send("web", "a b");
    world.fail("a");
    world.reload(&job("coalesce = true"));
    world.advance("1m");
    assert_eq!((world.drain(), world.ended()), ("a".into(), "a:done b:done".into()));
}

#[test]
fn waiting_events_coalesce_after_a_reload_although_the_newest_was_cancelled() {
    let mut world = World::with("");
    world.send("web", "a b c d");
    world.command(Command::Cancel { id: "d".into() });
    world.reload(&job("coalesce = true"));
    assert_eq!(world.drain(), "a c");
}

#[test]
fn a_wait_ends_when_the_new_rule_says() {
    for (before, after) in [
        ("debounce = { quiet = '1h' }", "debounce = { quiet = '5s' }"),
        ("debounce = { quiet = '1s' }", "debounce = { quiet = '5s' }"),
        ("debounce = { quiet = '1h' }", "batch = { size = 9, wait = '5s' }"),
        ("batch = { size = 9, wait = '1h' }", "debounce = { quiet = '5s' }"),
    ] {
        let mut world = World::with(before);
        world.send("web", "a");
        world.reload(&job(after));
        world.advance("4s");
        assert_eq!(world.running(), "", "{before} to {after}");
        world.advance("1s");
        assert_eq!(world.running(), "a", "{before} to {after}");
    }
}

#[test]
fn a_shorter_backoff_applies_at_once_but_a_receiver_s_wish_stays() {
    let mut world = World::with("backoff = { min = '1h', max = '1h' }");
    world.send("a", "a");
    world.send("b", "b");
    world.fail("a");
    world.answer("b", Verdict::Failed { retry_after: Some(Duration::from_secs(60)) });
    world.reload(&job("backoff = { min = '1s', max = '1s' }"));
    world.advance("59s");
    assert_eq!(world.running(), "a");
    world.advance("1s");
    assert_eq!(world.running(), "a b");
}

#[test]
fn arrivals_do_not_stretch_a_cooldown_that_was_shortened() {
    let mut world = World::with("version = 'body'\ncooldown = '1h'");
    world.post("job", "web", "a", "1");
    world.finish("a");
    world.reload(&job("version = 'body'\ncooldown = '5s'"));
    for version in ["2", "3", "4"] {
        world.post("job", "web", version, version);
        world.advance("2s");
    }
    assert_eq!(world.running(), "2");
}

#[test]
fn a_plain_pool_takes_the_events_that_a_template_sent_elsewhere() {
    let mut world = World::with("pool = 'no-{{ key }}'");
    world.send("web", "a");
    world.reload(&job(""));
    assert_eq!(world.running(), "a");
}

#[test]
fn an_action_that_is_no_longer_idempotent_is_held_when_its_executor_is_lost() {
    let mut world = World::with("");
    world.send("web", "a");
    world.reload(&job("idempotent = false"));
    world.lose(TenureId(0));
    assert_eq!(world.why("web"), "held");
}

#[test]
fn a_new_rate_counts_from_the_last_start() {
    let mut world = World::with("rate = '1/s'");
    ["a", "b"].iter().for_each(|key| world.send(key, key));
    world.reload(&job("rate = '2/6s'"));
    world.advance("2s");
    assert_eq!(world.running(), "a");
    world.advance("1s");
    assert_eq!(world.running(), "a b");
}

#[test]
fn a_value_that_was_overwritten_while_changed_was_off_runs_again() {
    let changed = "changed = '{{ body }}'";
    let mut world = World::with(changed);
    for (rules, id, value) in [(changed, "a", "1"), ("", "b", "2"), (changed, "c", "1")] {
        world.reload(&job(rules));
        world.post("job", "web", id, value);
    }
    assert_eq!(world.drain(), "a b c");
}

fn on_hosts(hosts: &str, pool: &str) -> String {
    let pooled = format!("exec = ['true'], pool = '{pool}'");
    config(&format!("count = 2\nhosts = {hosts}")).replace("exec = ['true']", &pooled)
}

#[test]
fn a_group_that_gains_hosts_and_a_pool_stops_its_members_where_they_were_started() {
    let mut world = World::new(&config("max = 2\ncount = 2"));
    for pool in ["default", "a", "b"] {
        world.join_pool(pool, 0, 5);
    }
    world.drain();
    world.reload(&on_hosts("['a', 'b']", "{{ host }}"));
    deploy(&mut world, "v2");
    for (step, pool) in
        [("stop0@v1", "default"), ("start0@v2", "a"), ("stop1@v1", "default"), ("start1@v2", "b")]
    {
        assert_eq!(&*world.run(step).pool, pool);
        world.finish(step);
    }
    assert!(view(&world).settled);
}

#[test]
fn a_waiting_step_moves_to_the_pool_that_a_reload_names() {
    for pool in ["{{ host }}", "a"] {
        let mut world = World::new(&on_hosts("['a', 'b']", "typo-{{ host }}"));
        world.join_pool("a", 0, 5);
        world.reload(&on_hosts("['a', 'b']", pool));
        assert_eq!(world.running(), "start0@v1");
    }
}

#[test]
fn a_group_with_fewer_hosts_than_members_can_be_deployed() {
    let mut world = World::new(&config("count = 3\nhosts = ['a', 'b', 'c']"));
    world.join(0, 5);
    world.drain();
    world.reload(&config("hosts = ['c', 'd']"));
    deploy(&mut world, "v2");
    world.drain();
    assert!(view(&world).settled && view(&world).count == 2);
}
