use std::{fs, path::PathBuf};

use keylane_model::{Body, limits::INLINE_BODY};
use proptest::{collection::vec, prelude::*};
use tempfile::TempDir;

use super::{folder::FORMAT, *};

fn event(number: usize, body: usize) -> Event {
    let body: Vec<u8> = (0..body).map(|at| (at / 251 + number) as u8).collect();
    Event { id: number.to_string(), body: Body::Inline(body.into()), ..Event::default() }
}

fn open(path: &Path, file_bytes: u64) -> Queue {
    Queue { file_bytes, ..Queue::open(path).unwrap() }
}

fn drain(spool: &mut Queue) -> Vec<Event> {
    let mut all = Vec::new();
    while let Some((events, prefix)) = spool.peek(1).unwrap() {
        all.extend(events);
        spool.remove(prefix);
    }
    all
}

fn files(path: &Path, extension: &str) -> Vec<PathBuf> {
    let all = fs::read_dir(path).unwrap().map(|entry| entry.unwrap().path());
    let mut found: Vec<_> =
        all.filter(|file| file.extension().is_some_and(|own| own == extension)).collect();
    found.sort();
    found
}

/// The files as a killed process leaves them: never closed.
fn crash(path: &Path) -> TempDir {
    let copy = TempDir::new().unwrap();
    for entry in fs::read_dir(path).unwrap().map(Result::unwrap) {
        fs::copy(entry.path(), copy.path().join(entry.file_name())).unwrap();
    }
    copy
}

#[derive(Clone, Debug)]
enum Operation {
    Append(Vec<usize>),
    Peek(u64),
    Drain(u64),
    Restart,
    Crash,
}

fn step() -> impl Strategy<Value = Operation> {
    let body =
        prop_oneof![6 => 0..300usize, 1 => INLINE_BODY - 1..INLINE_BODY + 2, 1 => 0..600_000usize];
    prop_oneof![
        5 => vec(body, 1..6).prop_map(Operation::Append),
        1 => (1..100_000u64).prop_map(Operation::Peek),
        4 => prop_oneof![Just(1), 1..500_000u64].prop_map(Operation::Drain),
        1 => Just(Operation::Restart),
        1 => Just(Operation::Crash),
    ]
}

proptest! {
    #![proptest_config(crate::test_support::seeded(16))]

    #[test]
    fn the_spool_is_a_queue_through_restarts_and_crashes(steps in vec(step(), 1..30)) {
        const SEGMENT: u64 = 200_000;
        let mut dir = TempDir::new().unwrap();
        let mut spool = open(dir.path(), SEGMENT);
        let (mut model, mut numbers) = (Vec::new(), 0..);
        for step in steps {
            match step {
                Operation::Append(ref bodies) => {
                    let events = bodies.iter().zip(&mut numbers).map(|(&body, n)| event(n, body));
                    let events: Vec<_> = events.collect();
                    spool.append(&events).unwrap();
                    model.extend(events);
                }
                Operation::Peek(enough) | Operation::Drain(enough) => match spool.peek(enough).unwrap() {
                    None => prop_assert!(model.is_empty()),
                    Some((events, prefix)) => {
                        prop_assert!(!events.is_empty() && model.starts_with(&events));
                        if matches!(step, Operation::Drain(_)) {
                            spool.remove(prefix);
                            model.drain(..events.len());
                        }
                    }
                },
                Operation::Restart => {
                    drop(spool);
                    spool = open(dir.path(), SEGMENT);
                }
                Operation::Crash => {
                    let left = crash(dir.path());
                    spool = open(left.path(), SEGMENT);
                    dir = left;
                }
            }
            prop_assert_eq!(spool.is_empty(), model.is_empty());
            prop_assert!(spool.bytes() >= model.iter().map(|event| event.body.size()).sum());
        }
        prop_assert!(drain(&mut spool) == model);
        prop_assert_eq!(spool.bytes(), 0);
        prop_assert!(files(dir.path(), "redb").is_empty() && files(dir.path(), "damaged").is_empty());
    }
}

#[test]
fn each_kind_of_damage_sets_one_file_aside_and_spares_the_others() {
    let damages: [fn(&mut Vec<u8>); 5] = [
        |file| file.clear(),
        |file| file.truncate(6000),
        |file| file[..512].fill(0xff),
        |file| file[4096..].fill(0x55),
        |file| {
            let body = file.windows(200).position(|run| run == [9; 200]).unwrap();
            file[body] ^= 1;
        },
    ];
    let dir = TempDir::new().unwrap();
    let mut spool = open(dir.path(), 1);
    for number in [1, 9, 3] {
        spool.append(&[event(number, 300)]).unwrap();
    }
    for damage in damages {
        let dir = crash(dir.path());
        let file = &files(dir.path(), "redb")[1];
        let mut bytes = fs::read(file).unwrap();
        damage(&mut bytes);
        fs::write(file, bytes).unwrap();

        assert_eq!(drain(&mut open(dir.path(), 1)), [event(1, 300), event(3, 300)]);
        assert_eq!(files(dir.path(), "damaged").len(), 1);
    }
}

#[test]
fn damage_to_the_last_commit_does_not_pass_for_a_crash() {
    let dir = TempDir::new().unwrap();
    let mut spool = open(dir.path(), FILE_BYTES);
    spool.append(&[event(1, 300)]).unwrap();
    spool.append(&[event(9, 300)]).unwrap();
    let dir = crash(dir.path());
    let file = &files(dir.path(), "redb")[0];
    let mut bytes = fs::read(file).unwrap();
    let body = bytes.windows(200).position(|run| run == [9; 200]).unwrap();
    bytes[body] ^= 1;
    fs::write(file, bytes).unwrap();

    drain(&mut open(dir.path(), FILE_BYTES));

    assert_eq!(files(dir.path(), "damaged").len(), 1);
}

#[test]
fn two_cannot_share_a_spool() {
    let dir = TempDir::new().unwrap();
    let first = Queue::open(dir.path()).unwrap();
    assert!(Queue::open(dir.path()).err().unwrap().to_string().contains("in use by another"));
    drop(first);
    assert!(Queue::open(dir.path()).is_ok());
}

#[test]
fn a_newer_format_is_refused_and_left_untouched() {
    let dir = TempDir::new().unwrap();
    open(dir.path(), 1).append(&[event(1, 10)]).unwrap();
    fs::write(dir.path().join("format"), format!("{}\n", FORMAT + 1)).unwrap();
    let contents = || {
        [&files(dir.path(), "redb")[0], &dir.path().join("format")]
            .map(|file| fs::read(file).unwrap())
    };
    let before = contents();

    assert!(Queue::open(dir.path()).err().unwrap().to_string().contains("upgrade keylane"));
    assert!(contents() == before);
}

#[test]
fn a_failed_write_keeps_what_was_there_and_can_be_tried_again() {
    let dir = TempDir::new().unwrap();
    let mut spool = open(dir.path(), 1);
    spool.append(&[event(1, 10)]).unwrap();
    let obstacle = dir.path().join("draft");
    fs::create_dir(&obstacle).unwrap();
    assert!(spool.append(&[event(2, 10)]).is_err());
    fs::remove_dir(obstacle).unwrap();
    spool.append(&[event(3, 10)]).unwrap();
    assert_eq!(drain(&mut spool), [event(1, 10), event(3, 10)]);
}
