//! Plays steps on the core and on the reference, and tells the story if they disagree.

use std::time::Duration;

use keylane_model::{
    Reason, Time,
    wire::{Command, Verdict},
};

use crate::{
    config::{ConfigFile, Edit},
    real::{Real, Run},
    reference::Reference,
    words::{Body, Commit, EPOCH, Message, Start},
};

/// The whole story, ending in what went wrong.
pub type Told = Result<(), String>;

pub struct Story {
    real: Real,
    reference: Reference,
    file: ConfigFile,
    lines: Vec<String>,
    /// Every start so far, with its time.
    pub starts: Vec<(Time, Start)>,
}

impl Story {
    /// `rooms` has the room of each executor.
    pub fn begin(setup: &[Edit], rooms: &[u32]) -> Self {
        let file = ConfigFile::new(setup);
        let (mut real, mut reference) = (Real::new(), Reference::default());
        real.configure(&file.rules);
        (reference.now, reference.configs) = (EPOCH, vec![file.rules.clone()]);
        for (executor, &room) in rooms.iter().enumerate() {
            real.join(executor, room);
            reference.rooms[executor] = Some(room);
        }
        real.commit();
        let lines = file.summary().chain([format!("executors have room for {rooms:?}")]).collect();
        Self { real, reference, file, lines, starts: Vec::new() }
    }

    pub fn now(&self) -> Time {
        self.reference.now
    }

    pub fn runs(&self) -> &[Run] {
        &self.real.runs
    }

    /// The messages arrive within one commit.
    pub fn send(&mut self, messages: &[Message]) -> Told {
        for message in messages {
            let Message { source, key, id, body } = message;
            self.tell(format!("send {id} to {source}/{key}{}", unusual_fields(body)));
            self.real.send(message);
        }
        self.commit(|reference, core| messages.iter().for_each(|own| reference.send(own, core)))
    }

    pub fn report(&mut self, run: usize, verdict: Verdict) -> Told {
        let Run { start, lost, replaced, .. } = &self.real.runs[run];
        let (seq, is_latest) = (start.seqs[0], !replaced);
        let late = if *lost { " late" } else { "" };
        self.tell(format!("{} (seq {seq}) reports{late} {verdict:?}", start.id));
        self.real.report(run, verdict);
        self.commit(|reference, _| reference.report(seq, verdict, is_latest))
    }

    /// The executor is lost if it is there, and otherwise joins.
    pub fn toggle_executor(&mut self, executor: usize, room: u32) -> Told {
        if self.real.is_present(executor) {
            self.tell(format!("executor {executor} is lost"));
            self.real.lose(executor);
            self.commit(|reference, _| reference.lose(executor))
        } else {
            self.tell(format!("executor {executor} joins with room for {room}"));
            self.real.join(executor, room);
            self.commit(|reference, _| reference.rooms[executor] = Some(room))
        }
    }

    pub fn reload(&mut self, edit: &Edit) -> Told {
        let Some(change) = self.file.edit(edit) else { return Ok(()) };
        self.tell(format!("reload: {}", change.replace('\n', ", ")));
        let rules = self.file.rules.clone();
        self.real.configure(&rules);
        self.commit(|reference, _| reference.configs.push(rules))
    }

    pub fn command(&mut self, command: &Command) -> Told {
        self.tell(serde_json::to_string(command).unwrap().replace('"', ""));
        self.real.command(command.clone());
        let mut answers = (None, None);
        self.commit(|reference, core| answers = (reference.command(command, core), core.changed))?;
        match answers {
            (_, None) => self.fail("the control should be answered"),
            (Some(acted), Some(changed)) if acted != (changed > 0) => {
                self.fail(&format!("the control should not say that it changed {changed}"))
            }
            (_, Some(_)) => Ok(()),
        }
    }

    /// The successor recovers from the journal, or from a snapshot that is taken now.
    pub fn take_over(&mut self, snapshot: bool) -> Told {
        self.tell(format!("takeover from {}", if snapshot { "a snapshot" } else { "the journal" }));
        if snapshot {
            self.real.take_snapshot();
        }
        self.real.take_over();
        self.commit(|reference, _| reference.take_over())
    }

    /// The core wakes only at its own deadlines. The reference is asked just before each, so that a
    /// deadline that is late or missing shows.
    pub fn advance(&mut self, by: Duration) -> Told {
        let end = self.now() + by;
        for _ in 0..1000 {
            let next = self.real.deadline().map_or(end, |at| at.clamp(self.now(), end));
            if next > self.now() {
                self.reference.now = Time(next.0 - 1);
                let idle = self.real.idle();
                self.reference.settle(&idle).or_else(|why| self.fail(&format!("by now {why}")))?;
            }
            self.reference.now = next;
            self.real.set_time(next);
            self.commit(|_, _| ())?;
            if next == end {
                return Ok(());
            }
        }
        self.fail("the core never comes to rest")
    }

    pub fn put_clock_back(&mut self, by: Duration) -> Told {
        self.tell(format!("the clock goes back by {by:?}"));
        let now = Time(self.now().0 - by.as_micros() as u64);
        self.real.set_time(now);
        self.reference.put_clock_back(now);
        self.commit(|_, _| ())
    }

    /// Commits what the core was given, does the same step on the reference, and compares them.
    /// Follow-ups then arrive in a commit of their own, as they do through intake.
    fn commit(&mut self, step: impl FnOnce(&mut Reference, &Commit)) -> Told {
        let core = self.real.commit();
        step(&mut self.reference, &core);
        self.compare(&core)?;
        loop {
            let ids = self.real.admit_follow_ups();
            ids.iter().for_each(|id| self.tell(format!("follow-up {id}")));
            let core = if ids.is_empty() { Commit::default() } else { self.real.commit() };
            self.reference.admit_follow_ups(&ids, &core).or_else(|why| self.fail(&why))?;
            if ids.is_empty() {
                return Ok(());
            }
            self.compare(&core)?;
        }
    }

    fn compare(&mut self, core: &Commit) -> Told {
        for end in &core.ends {
            let how = end.reason.map_or("done", Reason::as_str);
            self.tell(format!(
                "    {} ({} on {}, seq {}) ends: {how}",
                end.id, end.route, end.key, end.seq
            ));
        }
        for start in &core.starts {
            let Start { route, key, id, seqs, attempt, executor } = start;
            self.tell(format!(
                "    {id} ({route} on {key}, seq {seqs:?}) starts attempt {attempt} on executor {executor}"
            ));
            self.starts.push((self.now(), start.clone()));
        }
        self.reference.settle(core).or_else(|why| self.fail(&why))
    }

    fn tell(&mut self, line: String) {
        let seconds = (self.now().0 as f64 - EPOCH.0 as f64) / 1e6;
        self.lines.push(format!("{seconds:7.3}s {line}"));
    }

    pub fn fail(&mut self, why: &str) -> Told {
        self.tell(format!("BUT {why}"));
        Err(self.lines.join("\n"))
    }
}

/// The fields that differ from their defaults.
fn unusual_fields(body: &Body) -> String {
    let [own, plain] = [body, &Body::default()].map(|body| serde_json::to_value(body).unwrap());
    let fields = own.as_object().unwrap().iter().filter(|(name, value)| plain[name] != **value);
    fields.map(|(name, value)| format!(", {name} {value}")).collect()
}
