//! Why an event is not running, in words, with the command that clears it.

use keylane_model::{
    Seq,
    view::Obstacle,
    wire::{Selection, still_running},
};

use super::{
    context::Views,
    obstacle_text::{cleared_by, obstacle, until},
};
use crate::{
    lanes::record::Record,
    rules::{approve, expire, join},
    scheduler::readiness::{Readiness, Timer, WaitReason, readiness},
    shell::{self, argument},
    tasks::{grace, tenure::Tenure},
};

/// `key` is already an [`argument`].
fn unlock(key: &str, settlement: &str) -> String {
    match key.strip_prefix("-- ") {
        Some(_) => format!("unlock --as {settlement} {key}"),
        None => format!("unlock {key} --as {settlement}"),
    }
}

impl Views<'_> {
    /// `None` while it runs.
    pub(super) fn obstacle(&self, seq: Seq) -> Option<Obstacle> {
        let record = self.state.lanes().event(seq)?;
        let key = argument(&record.key);
        let (attempt, error) =
            record.progress.as_ref().map_or((0, ""), |it| (it.last.attempt, &it.last.error));
        let reason = match readiness(self.state, seq, record, self.now) {
            Readiness::Ready(queue) => return Some(self.ready_obstacle(seq, &queue)),
            Readiness::Over(_) => {
                return Some(obstacle("ready", "it is about to end without running"));
            }
            Readiness::Waiting(reason) => reason,
        };
        Some(match reason {
            WaitReason::Running => {
                let tenure = self.state.tenures().get(record.progress.as_ref()?.tenure)?;
                let ends = tenure.revoked?.at + grace::of_task(self.state, seq);
                let detail =
                    format!("{}, and its action may still be using its `grace`", tenure.loss());
                until(ends, obstacle("grace", detail))
            }
            WaitReason::InBatch => return None,
            WaitReason::Chained => match self.state.lanes().lane(&record.key)?.events().front() {
                Some(&first) if first != seq => self.behind(first)?,
                _ => obstacle(
                    "behind",
                    "its key's executor is handing back the events that it was sent ahead",
                ),
            },
            WaitReason::Held if self.still_running_on(record).is_some() => {
                let detail = format!(
                    "its action outlived its executor and is still running; {:?} will report its end",
                    self.still_running_on(record)?.name
                );
                obstacle("still_running", detail)
            }
            WaitReason::Held => {
                let detail = format!(
                    "held: it is not idempotent, and how it ended is unknown ({error}); \
                     find out, then settle it as done, failed or retry"
                );
                cleared_by(unlock(&key, "done"), obstacle("held", detail))
            }
            WaitReason::Blocked if record.is_flawed() => {
                let why = record.details().flaw.as_ref().map_or("", |flaw| &flaw.detail);
                let detail = format!("it blocks its key, since it cannot run: {why}");
                cleared_by(unlock(&key, "failed"), obstacle("blocked", detail))
            }
            WaitReason::Blocked => {
                let detail =
                    format!("it blocks its key, since attempt {attempt} was its last: {error}");
                cleared_by(format!("retry {key}"), obstacle("blocked", detail))
            }
            WaitReason::Paused if self.state.lanes().is_paused(&record.key) => {
                self.paused("its key", Selection::of_key(record.key.clone()))
            }
            WaitReason::Paused => {
                let selection = self.state.pauses().holding(record, self.state.routes()).next()?;
                self.paused(&selection.to_string(), selection.clone())
            }
            WaitReason::GroupHalted => {
                let group = record.details().member.as_ref().map_or("", |member| &member.group);
                cleared_by(
                    format!("group rollback {group}"),
                    obstacle("halted", "its group is halted"),
                )
            }
            WaitReason::Approval => {
                let route = &self.state.routes()[record.route];
                let deadlines =
                    [approve::deadline(&route.rule, record), expire::deadline(&route.rule, record)];
                Obstacle {
                    until: deadlines.into_iter().flatten().min(),
                    remedy: Some(shell::approve(seq, record, route)),
                    ..obstacle("approval", "it awaits approval, and expires without it")
                }
            }
            WaitReason::Join => self.join_obstacle(record)?,
            WaitReason::Behind(other) => self.behind(other)?,
            WaitReason::Until(timer, at) => until(
                at,
                match timer {
                    Timer::Backoff => {
                        let detail = format!("in backoff after attempt {attempt} failed: {error}");
                        cleared_by(format!("retry {key}"), obstacle("backoff", detail))
                    }
                    Timer::Delay => obstacle("delay", "its route delays it"),
                    Timer::Debounce => obstacle("debounce", "it waits for its key to go quiet"),
                    Timer::Cooldown => {
                        obstacle("cooldown", "its key is cooling down after the last event")
                    }
                    Timer::Batch => obstacle("batch", "it waits for its batch to fill"),
                },
            ),
        })
    }

    fn join_obstacle(&self, record: &Record) -> Option<Obstacle> {
        let part = record.marks().part.as_ref()?;
        let rule = self.state.routes()[record.route].rule.join.as_ref();
        let Some(open) = rule.and_then(|rule| join::of_part(self.state, rule, record, self.now))
        else {
            return Some(obstacle("join", "its join is complete, and is about to enter its lane"));
        };
        let on = if part.on.is_empty() { String::new() } else { format!(" on {:?}", part.on) };
        let (name, missing) = (&part.name, open.missing.join(", "));
        let detail = format!("it is the part {name} of a join{on}; missing: {missing}");
        Some(Obstacle { until: join::deadline(self.state, record), ..obstacle("join", detail) })
    }

    /// The executor that says that a held event's action is still running.
    fn still_running_on(&self, record: &Record) -> Option<&Tenure> {
        let fence = record.progress.as_ref().filter(|_| record.is_unaccounted())?.last.fence;
        self.state.tenures().values().find(|it| still_running::is_listed(&it.offer.routes, fence))
    }

    fn behind(&self, seq: Seq) -> Option<Obstacle> {
        let first = self.state.lanes().event(seq)?;
        let detail = format!(
            "behind event {:?} (route {})",
            first.id,
            self.state.routes().name(first.route)
        );
        let detail = match first.progress.as_ref().is_some_and(|progress| progress.interrupted) {
            true => format!(
                "{detail}, which is being stopped for it; under `interrupt`, a key that never stops \
                 changing never finishes a run"
            ),
            false => detail,
        };
        let ahead = self.obstacle(seq);
        if let Some(approval) = ahead.as_ref().filter(|it| it.kind == "approval") {
            let detail = format!("{detail}, which awaits approval");
            return Some(Obstacle { kind: "behind".into(), detail, ..approval.clone() });
        }
        if let Some(pause) = ahead.as_ref().filter(|it| it.kind == "paused") {
            let detail = format!("{detail}, and {}", pause.detail);
            return Some(Obstacle { kind: "behind".into(), detail, ..pause.clone() });
        }
        let remedy = match ahead {
            // These end by themselves, and no command ends them sooner.
            Some(Obstacle { kind, .. }) if matches!(&*kind, "grace" | "still_running") => None,
            Some(Obstacle { remedy: Some(remedy), .. }) => Some(remedy),
            Some(_) | None => Some(format!("keylane cancel {}", argument(&first.id))),
        };
        Some(Obstacle { remedy, ..obstacle("behind", detail) })
    }
}
