//! Controls that select by route, key, prefix and tenant.

use keylane_model::wire::{Command, DeadFilter, Selection, Target};

use super::world::World;

fn prefix(prefix: &str) -> Selection {
    Selection { prefix: Some(prefix.into()), ..Selection::default() }
}

fn tenant(tenant: &str) -> Selection {
    Selection { tenant: Some(tenant.into()), ..Selection::default() }
}

#[test]
fn a_broad_pause_holds_what_waits_and_what_comes_later() {
    for (selection, remedy) in
        [(prefix("eu/"), "--prefix eu/"), (tenant("-x y"), "--tenant='-x y'")]
    {
        let mut world = World::with("tenant = '{{ body.t }}'\nconcurrency = 1");
        for (key, id, tenant) in [("us/1", "a", "z"), ("eu/1", "b", "-x y"), ("us/2", "c", "z")] {
            world.post("job", key, id, &format!(r#"{{"t":"{tenant}"}}"#));
        }
        let reply = &world.request(Command::Pause(selection.clone().into()), None)[0];
        assert!(reply.message.ends_with("1 unfinished event"), "{reply:?}");
        world.post("job", "eu/2", "d", r#"{"t":"-x y"}"#);
        assert_eq!(world.drain(), "a c");
        world.restart();
        assert_eq!(world.obstacle("eu/2").remedy.unwrap(), format!("keylane resume {remedy}"));
        world.request(Command::Resume(selection.into()), None);
        assert_eq!(world.drain(), "b d");
    }
}

#[test]
fn resuming_a_prefix_ends_the_pauses_within_it_and_a_key_s_resume_names_a_wider_one() {
    let mut world = World::with("");
    for key in ["eu/1", "eu/2", "us/1"] {
        world.command(Command::Pause(Target::Key(key.into())));
    }
    world.command(Command::Pause(prefix("eu/").into()));
    let reply = world.command(Command::Resume(Target::Key("eu/1".into())));
    assert!(reply.message.ends_with(r#"the pause of prefix "eu/" still stands"#), "{reply:?}");
    assert_eq!(world.command(Command::Resume(prefix("eu").into())).changed, 2);
    let left = Vec::from_iter(world.status().pauses.into_iter().map(|pause| pause.remedy));
    assert_eq!(left, ["keylane resume us/1"]);
}

#[test]
fn a_bulk_cancel_takes_pages_and_lets_none_of_its_events_start() {
    let mut world = World::with("");
    world.checks_state = false;
    (0..2500).for_each(|n| world.admit(world.event("job", "eu/1", &n.to_string(), "{}")));
    world.send("us/1", "a b");
    let cancel = Command::CancelSelected { id: None, selection: prefix("eu/"), before: None };
    let changed = Vec::from_iter(world.request(cancel, None).iter().map(|reply| reply.changed));
    assert_eq!(changed, [1000, 1000, 500]);
    assert!(world.run("0").cancelled && !world.run("a").cancelled);
    assert_eq!(world.drain(), "0 a b");
    let audit = world.core.views().audit(None, None, 10).rows;
    assert_eq!(Vec::from_iter(audit.iter().map(|entry| entry.changed)), [2500]);
}

#[test]
fn cancel_on_one_route_leaves_the_other_alone() {
    let mut world = World::with("[routes.other]\nsource = 'job'\nexec = ['true']");
    world.send("web", "a");
    let selection = Selection::of_route("other".into());
    world.command(Command::CancelSelected { id: Some("a".into()), selection, before: None });
    assert!(!world.run("a").cancelled);
    assert_eq!(Vec::from_iter(world.outcomes.iter().map(|it| &*it.route)), ["other"]);
}

#[test]
fn retry_and_dead_letters_are_selected_too_and_nothing_selects_everything() {
    let mut world = World::with("attempts = 2");
    for key in ["eu/1", "eu/2", "us/1"] {
        world.send(key, key);
        world.fail(key);
    }
    world.command(Command::RetrySelected { selection: prefix("eu/"), before: None });
    assert_eq!(world.running(), "eu/1 eu/2");
    world.advance("1m");
    ["eu/1", "eu/2", "us/1"].into_iter().for_each(|key| world.fail(key));
    let filter = DeadFilter { prefix: Some("eu/".into()), ..DeadFilter::default() };
    assert_eq!((world.command(Command::Drop(filter)).changed, world.status().dead), (2, 1));

    world.send("web", "a");
    for command in [
        Command::Pause(Target::Selected(Selection::default())),
        Command::Pause(prefix("").into()),
        Command::CancelSelected { id: None, selection: Selection::default(), before: None },
    ] {
        assert!(!world.command(command).ok);
    }
}
