//! Stories that a release got wrong. The reference alone says what must happen in them.

use keylane_model::wire::{Command, DeadFilter, Target, Verdict};

use crate::{
    config::Edit,
    story::{Story, Told},
    words::{Body, Message},
};

/// Plays a story in which the route `a` has these lines.
fn with(lines: &[&'static str], play: impl Fn(&mut Story) -> Told) {
    let setup = Vec::from_iter(lines.iter().map(|line| Edit::Set("a", line)));
    play(&mut Story::begin(&setup, &[2, 2, 2])).unwrap_or_else(|story| panic!("\n{story}"));
}

fn send(story: &mut Story, id: &str, body: Body) -> Told {
    story.send(&[Message { source: "a".into(), key: "k".into(), id: id.into(), body }])
}

fn version(version: u8) -> Body {
    Body { version: Some(version), ..Body::default() }
}

#[test]
fn a_replay_takes_no_key_back() {
    with(&["version = 'body.version'", "coalesce = true"], |story| {
        send(story, "v1", version(1))?;
        story.command(&Command::Pause(Target::Key("k".into())))?;
        story.report(0, Verdict::FailedForGood)?;
        send(story, "v2", version(2))?;
        story.command(&Command::Replay(DeadFilter::default()))
    });
}

#[test]
fn a_template_that_fails_blocks_its_key() {
    with(&["on_failure = 'block'"], |story| {
        send(story, "bad", Body::default())?;
        send(story, "next", Body::default())?;
        story.report(0, Verdict::Invalid)
    });
}

#[test]
fn a_held_command_keeps_its_share_of_concurrency() {
    with(&["idempotent = false", "concurrency = 1"], |story| {
        send(story, "held", Body::default())?;
        let (source, key, id) = ("a".into(), "l".into(), "next".into());
        story.send(&[Message { source, key, id, body: Body::default() }])?;
        story.toggle_executor(story.runs()[0].start.executor, 0)
    });
}

#[test]
fn a_cancel_takes_every_element_of_a_split() {
    with(&["split = 'body.parts'"], |story| {
        send(story, "many", Body { parts: vec![0; 250], ..Body::default() })?;
        story.command(&Command::Cancel { id: "many".into() })
    });
}

#[test]
fn shared_events_in_backoff_do_not_overlap_once_they_are_exclusive() {
    with(&["lock = 'shared'"], |story| {
        for id in ["one", "two"] {
            send(story, id, Body::default())?;
            story.report(0, Verdict::Failed { retry_after: None })?;
        }
        story.reload(&Edit::Unset("a", 0))?;
        story.advance(std::time::Duration::from_secs(2))
    });
}

#[test]
fn an_event_that_keeps_its_route_s_place_ends_once_its_successor_is_due() {
    with(&["debounce = { quiet = '2s' }"], |story| {
        let quiet = std::time::Duration::from_secs(2);
        send(story, "running", Body::default())?;
        story.advance(quiet)?;
        send(story, "passed", Body::default())?;
        let (source, key, id) = ("b".into(), "k".into(), "rival".into());
        story.send(&[Message { source, key, id, body: Body::default() }])?;
        send(story, "kept", Body::default())?;
        story.report(0, Verdict::Done)?;
        story.report(0, Verdict::Done)?;
        story.command(&Command::Pause(Target::Route("a".into())))?;
        story.advance(quiet)?;
        send(story, "newest", Body::default())?;
        story.advance(2 * quiet)
    });
}
