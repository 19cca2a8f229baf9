//! Once a clock that was far ahead is right again, no wait is longer than its rule says.

use std::time::Duration;

use keylane_model::wire::Command;

use super::world::World;

const YEAR: Duration = Duration::from_secs(365 * 24 * 3600);

/// Tells `story` a year ahead, and then sets the clock right, under the same leader and under the next.
fn after_a_year_ahead(rules: &str, story: impl Fn(&mut World), then: impl Fn(&mut World)) {
    for takes_over in [false, true] {
        let mut world = World::with(rules);
        let right = world.now();
        world.set_clock(right + YEAR);
        story(&mut world);
        if takes_over {
            world.core = crate::Core::claim(world.core.state().clone(), "next".into(), right);
        }
        world.set_clock(right);
        world.restart();
        then(&mut world);
    }
}

fn waits_ten_seconds(rules: &str, story: impl Fn(&mut World)) {
    after_a_year_ahead(rules, story, |world| {
        world.advance("9s");
        assert_eq!(world.running(), "", "{rules}");
        world.advance("1s");
        assert_eq!(world.running(), "a", "{rules}");
    });
}

#[test]
fn a_wait_before_the_first_start_keeps_its_length() {
    for rules in [
        "delay = '10s'",
        "debounce = { quiet = '10s' }",
        "debounce = { quiet = '10s', max = '1m' }",
        "batch = { size = 9, wait = '10s' }",
    ] {
        waits_ten_seconds(rules, |world| world.send("web", "a"));
    }
}

#[test]
fn a_wait_after_a_run_keeps_its_length() {
    for rules in ["cooldown = '10s'", "rate = '1/10s'"] {
        waits_ten_seconds(rules, |world| {
            world.send("web", "first a");
            world.finish("first");
        });
    }
    waits_ten_seconds("backoff = { min = '10s', max = '10s' }", |world| {
        world.send("web", "a");
        world.fail("a");
    });
}

#[test]
fn what_was_due_at_once_stays_due() {
    let story = |world: &mut World| {
        world.send("web", "a");
        world.fail_for_good("a");
        world.lose(keylane_model::TenureId(0));
        world.command(Command::Retry { key: "web".into() });
    };
    after_a_year_ahead("on_failure = 'block'", story, |world| {
        world.join(0, 1);
        assert_eq!(world.running(), "a");
    });
}

#[test]
fn an_event_still_expires() {
    after_a_year_ahead(
        "expire = '10s'",
        |world| world.send("web", "a b"),
        |world| {
            world.advance("10s");
            assert_eq!(world.ended(), "b:expired");
        },
    );
}

#[test]
fn an_id_is_a_duplicate_only_for_its_window() {
    let story = |world: &mut World| {
        world.send("web", "a b");
        world.drain();
    };
    after_a_year_ahead("dedupe_window = '10s'", story, |world| {
        world.send("web", "b");
        world.advance("12s");
        world.send("web", "a");
        assert_eq!(world.drain(), "a");
    });
}

#[test]
fn a_fight_is_over_after_its_window() {
    let rules =
        "contention = { writer = '{{ body }}', value = '{{ body }}', limit = 1, window = '10s' }";
    let story = |world: &mut World| {
        for (id, writer) in ["1", "2", "1", "2"].into_iter().enumerate() {
            world.post("job", "web", &id.to_string(), writer);
        }
        world.drain();
        assert!(world.ended().contains("3:contended"));
    };
    after_a_year_ahead(rules, story, |world| {
        world.advance("10s");
        world.post("job", "web", "a", "2");
        assert_eq!(world.running(), "a");
    });
}

#[test]
fn a_delay_that_names_a_time_stays() {
    let story = |world: &mut World| {
        let time = world.now() + Duration::from_secs(10);
        world.post("job", "web", "a", &format!(r#"{{"at":"{time}"}}"#));
    };
    after_a_year_ahead("delay = '{{ body.at }}'", story, |world| {
        world.advance("300d");
        assert_eq!(world.why("web"), "delay");
    });
}
