//! `contention`: writers that disagree would overwrite each other for ever (P7).

use keylane_model::{Contention, Digest, Reason, Text, Time, plan::Write, text};

use super::key_memory::{KeyMemory, LastWrite};
use crate::outcomes::ending::Ending;

/// The writers that a key remembers; the one silent for longest makes room.
const WRITERS_KEPT: usize = 16;
const NAME_BYTES: usize = 64;

/// Notes the write in `key`, and an admitted conflict in `writer` too.
pub fn check(
    rule: &Contention,
    key: &mut KeyMemory,
    writer: &mut KeyMemory,
    write: &Write,
    now: Time,
) -> Result<(), Ending> {
    let digest = Digest::of(&[write.writer.as_bytes()]);
    let own = key.writes.iter().position(|last| last.writer == digest);
    let own = own.map(|at| key.writes.remove(at));
    let conflict = own.is_some_and(|last| last.contested && last.value == write.value);

    key.conflicts.retain(|&until| until > now);
    writer.conflicts.retain(|&until| until > now);
    let skipped =
        conflict && key.conflicts.len().max(writer.conflicts.len()) >= rule.limit as usize;
    if conflict && !skipped {
        key.conflicts.push(now + rule.window);
        writer.conflicts.push(now + rule.window);
    }

    key.writes.iter_mut().for_each(|other| other.contested |= other.value != write.value);
    if key.writes.len() == WRITERS_KEPT {
        key.writes.remove(0);
    }
    let name = text::head(&write.writer, NAME_BYTES).into();
    // A skipped write did not take effect, so repeating it is a conflict too.
    key.writes.push(LastWrite { writer: digest, name, value: write.value, contested: skipped });
    if !skipped {
        return Ok(());
    }
    let detail = format!("writers keep undoing each other: {}", writers(key).join(", "));
    Err(Ending::because(Reason::Contended, detail))
}

pub fn writers(key: &KeyMemory) -> Vec<Text> {
    let contested = key.writes.iter().filter(|last| last.contested);
    let mut names: Vec<Text> = contested.map(|last| last.name.clone()).collect();
    names.sort();
    names
}
