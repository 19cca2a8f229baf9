//! An operator's commands. Each reply says what was really done.

use keylane_model::{
    Reason, Seq, Text,
    view::Reply,
    wire::{Command, Settlement, Target},
};

use super::{
    Core,
    effect::Effect,
    fact::Fact,
    results::cancelled,
    state::{Ending, KeyMemory, Phase, Record, Trace},
};

const PAUSED_KEYS: usize = 100_000;

pub(super) fn did(changed: usize, message: impl Into<String>) -> Reply {
    Reply { ok: true, changed: changed as u64, message: message.into(), ..Reply::default() }
}

pub(super) fn refused(message: impl Into<String>) -> Reply {
    Reply { message: message.into(), ..Reply::default() }
}

pub(super) fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

impl Core {
    pub fn handle_command(&mut self, token: u64, command: Command) {
        if self.is_handled(token) {
            return;
        }
        self.record(Fact::Handled { nonce: token });
        let reply = match command {
            Command::Pause(target) => self.pause(target, true),
            Command::Resume(target) => self.pause(target, false),
            Command::Cancel { id } => self.cancel(&id),
            Command::Retry { key } => self.retry(&key),
            Command::Forget { key } => self.forget(&key),
            Command::Unlock { key, settlement } => self.unlock(&key, settlement),
            Command::Replay(filter) => self.replay(filter),
            Command::Drop(filter) => self.drop_dead_letters(filter),
            Command::Group { group, command } => self.command_group(&group, command),
        };
        self.changes.effects.push(Effect::Reply { token, reply });
    }

    fn pause(&mut self, target: Target, paused: bool) -> Reply {
        let (was, what, waiting) = match &target {
            Target::Key(_) if paused && self.state.paused_keys.len() >= PAUSED_KEYS => {
                return refused(format!("{PAUSED_KEYS} keys are paused; pause the route instead"));
            }
            Target::Key(key) => (
                self.state.paused_keys.get(key).is_some(),
                format!("key {key:?}"),
                self.state.lanes.get(key).map_or(0, |lane| lane.events().len()),
            ),
            Target::Route(name) => {
                let Some(&id) = self.state.route_ids.get(name) else {
                    return refused(format!(
                        "there is no route {name:?}; `keylane status` lists them"
                    ));
                };
                let route = self.state.route(id);
                (route.paused, format!("route {name:?}"), route.unfinished as usize)
            }
        };
        if was == paused {
            return did(0, format!("{what} was {} paused", if paused { "already" } else { "not" }));
        }
        self.record(Fact::Paused { target, paused });
        let verb = if paused { "paused" } else { "resumed" };
        did(1, format!("{verb} {what}, which has {}", count(waiting, "unfinished event")))
    }

    fn cancel(&mut self, id: &Text) -> Reply {
        let (mut ended, mut stopping, mut held) = (0, 0, None);
        for sighting in self.state.sightings(id, self.now) {
            let Trace::Unfinished(seq) = sighting.trace else { continue };
            let Some((seq, record)) = self.state.task_of(seq) else { continue };
            let events = 1 + record.batch().len();
            match record.phase() {
                Some(Phase::Held) => held = Some(record.key.clone()),
                Some(Phase::Running) => {
                    stopping += events;
                    self.record(Fact::Cancelling(seq));
                }
                Some(Phase::Retrying { .. } | Phase::Blocked) | None => {
                    ended += events;
                    self.end(seq, cancelled());
                }
            }
        }
        let parts = [
            (ended > 0).then(|| format!("cancelled {}", count(ended, "waiting event"))),
            (stopping > 0)
                .then(|| format!("stopping the action of {}", count(stopping, "running event"))),
            held.map(|key| {
                format!("its action on the held key {key:?} is out of reach; use `keylane unlock`")
            }),
        ];
        let message = parts.into_iter().flatten().collect::<Vec<_>>().join("; ");
        match ended + stopping {
            0 if message.is_empty() => refused(format!("no unfinished event has the id {id:?}")),
            0 => refused(message),
            changed => did(changed, message),
        }
    }

    /// The key's dispatched events, or a group's step on it, whose phase is wanted.
    fn parked(&self, key: &Text, wanted: impl Fn(Phase) -> bool) -> Vec<Seq> {
        let in_lane = self.state.lanes.get(key).into_iter().flat_map(|lane| lane.started());
        let is_wanted =
            |seq: &Seq| self.state.events.get(seq).and_then(Record::phase).is_some_and(&wanted);
        in_lane.chain(self.state.step_on(key)).filter(is_wanted).collect()
    }

    fn retry(&mut self, key: &Text) -> Reply {
        let seqs =
            self.parked(key, |phase| matches!(phase, Phase::Retrying { .. } | Phase::Blocked));
        if seqs.is_empty() {
            return refused(format!(
                "key {key:?} has nothing blocked or in backoff; see `keylane why`"
            ));
        }
        seqs.iter().for_each(|&seq| self.record(Fact::Retried(seq)));
        did(seqs.len(), format!("retrying {} of key {key:?} now", count(seqs.len(), "event")))
    }

    fn unlock(&mut self, key: &Text, settlement: Settlement) -> Reply {
        let seqs = self.parked(key, |phase| matches!(phase, Phase::Held | Phase::Blocked));
        if seqs.is_empty() {
            return refused(format!("key {key:?} is not held; see `keylane why`"));
        }
        let (reason, word) = match settlement {
            Settlement::Done => (None, "done"),
            Settlement::Failed => (Some(Reason::Failed), "failed"),
            Settlement::Retry => (None, "to run again"),
        };
        for &seq in &seqs {
            match settlement {
                Settlement::Retry => self.record(Fact::Retried(seq)),
                Settlement::Done | Settlement::Failed => {
                    let detail = Some(format!("an operator unlocked it as {word}"));
                    self.end(seq, Ending { reason, detail });
                }
            }
        }
        did(seqs.len(), format!("unlocked key {key:?}: {} {word}", count(seqs.len(), "event")))
    }

    fn forget(&mut self, key: &Text) -> Reply {
        let routes = self.state.routes.iter().map(|route| KeyMemory::of_key(&route.name, key));
        let mut forgotten = 0;
        for digest in routes.collect::<Vec<_>>() {
            let mut memory = self.recall(digest);
            let had = memory.version.take().is_some() | memory.previous.take().is_some();
            forgotten += usize::from(had);
            self.remember(digest, memory);
        }
        match forgotten {
            0 => did(0, format!("key {key:?} has no version or previous value")),
            _ => did(
                forgotten,
                format!(
                    "forgot the version and previous value of key {key:?} on {}",
                    count(forgotten, "route")
                ),
            ),
        }
    }
}
