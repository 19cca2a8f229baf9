//! Health beside a plain reference, on seeded rounds with takeovers between them.

use keylane_model::wire::{GroupCommand, Verdict};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::groups::{order, settled, view};

#[derive(Clone, Default)]
struct Member {
    failures: u32,
    failing_since: u32,
    passed_in: Option<u32>,
    passes: u32,
    replaced: u32,
}

/// The manual's rules, for a group whose steps all end before the next round.
struct Reference {
    members: Vec<Member>,
    failures: u32,
    is_halted: bool,
}

impl Reference {
    fn note(&mut self, round: u32, index: usize, verdict: Verdict) {
        let member = &mut self.members[index];
        if verdict == Verdict::Done {
            (member.failures, member.passed_in) = (0, Some(round));
            member.passes += 1;
            member.replaced *= u32::from(member.passes < 10);
        } else if verdict == Verdict::FailedForGood {
            if member.failures == 0 {
                member.failing_since = round;
            }
            (member.failures, member.passes, member.passed_in) = (member.failures + 1, 0, None);
        }
    }

    /// The member that is replaced next.
    fn judge(&mut self) -> Option<usize> {
        let all = &self.members;
        let is_dead = |it: &Member| {
            let vouching = all.iter().filter(|other| other.passed_in >= Some(it.failing_since));
            it.failures >= self.failures && (all.len() == 1 || 2 * vouching.count() >= all.len())
        };
        self.is_halted |= all.iter().any(|it| is_dead(it) && it.replaced == 3);
        let is_due =
            |it: &Member| is_dead(it) && it.failures >= self.failures * 2u32.pow(it.replaced);
        (0..all.len()).find(|&at| !self.is_halted && is_due(&all[at]))
    }
}

#[test]
fn health_agrees_with_its_reference() {
    let (mut replacements, mut halts, mut withheld) = (0, 0, 0);
    for seed in 0..60 {
        let mut draws = 0_u64;
        let mut draw = |below: u32| {
            draws += 1;
            (xxh3_64_with_seed(&draws.to_le_bytes(), seed) % u64::from(below)) as u32
        };
        let (count, failures) = (1 + draw(6) as usize, 1 + draw(2));
        let mut world = settled(&format!(
            "count = {count}\nmax = 9\nhealth = {{ exec = ['true'], failures = {failures} }}"
        ));
        let members = vec![Member::default(); count];
        let mut model = Reference { members, failures, is_halted: false };
        let sickness = Vec::from_iter((0..count).map(|_| [0, 5, 40, 95][draw(4) as usize]));
        for round in 0..40 {
            world.advance("10s");
            assert_eq!(world.runs.len(), count, "seed {seed}, round {round}");
            for left in (1..=count as u32).rev() {
                let run = world.runs[draw(left) as usize].clone();
                let index = run.task.member.as_ref().unwrap().index as usize;
                let verdict = match draw(10) {
                    0 => Verdict::Interrupted,
                    _ if draw(100) < sickness[index] => Verdict::FailedForGood,
                    _ => Verdict::Done,
                };
                model.note(round, index, verdict);
                world.report(&run, verdict);
                if draw(60) == 0 {
                    world.restart();
                }
            }
            let mut steps = Vec::new();
            while let Some(index) = model.judge() {
                let replaced = model.members[index].replaced + 1;
                model.members[index] = Member { replaced, ..Member::default() };
                steps.push(format!("stop{index}@v1 start{index}@v1"));
            }
            assert_eq!(world.drain(), steps.join(" "), "seed {seed}, round {round}");
            let group = view(&world);
            let failing = model.members.iter().filter(|it| it.failures > 0).count() as u32;
            assert_eq!(
                (group.halted.is_some(), group.failing),
                (model.is_halted, failing),
                "seed {seed}"
            );
            replacements += steps.len();
            withheld += usize::from(group.healing_withheld.is_some());
            if model.is_halted {
                halts += 1;
                order(&mut world, GroupCommand::Deploy("v1".into()));
                model.members.iter_mut().for_each(|member| member.replaced = 0);
                model.is_halted = false;
            }
        }
    }
    assert!(replacements > 100 && halts > 5 && withheld > 20, "{replacements} {halts} {withheld}");
}
