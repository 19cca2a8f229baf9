//! Does all that is due, and compares that with what the core did.

use keylane_model::{Reason, wire::DeadFilter};

use super::{
    starts::Leave,
    state::{Dispatch, Phase, Reference},
};
use crate::words::{Commit, Start};

impl Reference {
    /// The error says what the core should have done otherwise.
    pub fn settle(&mut self, core: &Commit) -> Result<(), String> {
        self.give_up_parts();
        self.end_what_is_due(core);
        for start in &core.starts {
            self.start(start)
                .map_err(|why| format!("{} may not start: {why}", self.name(start.seqs[0])))?;
            self.end_what_is_due(core);
        }
        let (mut ends, mut own_ends) = (core.ends.clone(), std::mem::take(&mut self.ends));
        ends.sort();
        own_ends.sort();
        if let Some(end) = own_ends.iter().find(|end| !ends.contains(end)) {
            let (name, how) = (self.name(end.seq), end.reason.map_or("done", Reason::as_str));
            return Err(format!("{name} should end as {how}"));
        }
        if ends != own_ends {
            return Err(format!("only {} should end", own_ends.len()));
        }
        if let Some(job) =
            self.jobs.iter().find(|job| job.waits() && self.leave(job).0 == Leave::Yes)
        {
            return Err(format!("{} should start", self.name(job.seqs[0])));
        }
        self.ask(core);
        self.report_what_is_stuck();
        let asked = self.jobs.iter().filter(|job| job.asked.is_some()).map(|job| job.seqs[0]);
        same("the events that await approval", asked.collect(), &core.asked)?;
        let dead = self.letters(&DeadFilter::default()).into_iter().map(|letter| letter.seq);
        same("the dead letters", dead.collect(), &core.dead)?;
        same("the runs that are stopped", std::mem::take(&mut self.stops), &core.stops)
    }

    fn end_what_is_due(&mut self, core: &Commit) {
        // The core's choices come first, since the end of a successor would take them away.
        let chosen = |at: &usize| core.has_ended(self.jobs[*at].seqs[0], Reason::Superseded);
        let (first, rest): (Vec<_>, Vec<_>) = (0..self.jobs.len()).partition(chosen);
        let order = Vec::from_iter(first.into_iter().chain(rest).map(|at| self.jobs[at].seqs[0]));
        for seq in order {
            let at = self.find(seq).unwrap();
            match self.skip(&self.jobs[at], core) {
                Some(reason) => self.end(at, Some(reason)),
                None => {
                    self.jobs[at].spared |=
                        !self.jobs[at].dispatched && self.successor(&self.jobs[at]).is_some()
                }
            }
        }
        for at in 0..self.jobs.len() {
            if self.is_interrupted(&self.jobs[at]) {
                self.jobs[at].stopped = Some(Reason::Superseded);
                self.stops.push(self.jobs[at].seqs[0]);
            }
            if matches!(self.jobs[at].phase, Phase::Unfit) && self.lock(&self.jobs[at]) != Leave::No
            {
                self.jobs[at].phase = Phase::Blocked;
            }
        }
    }

    fn start(&mut self, start: &Start) -> Result<(), String> {
        let at = self
            .find(start.seqs[0])
            .filter(|&at| self.jobs[at].waits())
            .ok_or("it does not wait")?;
        let job = &self.jobs[at];
        if let (Leave::No, rule) = self.leave(job) {
            return Err(rule.into());
        }
        if !self.places(job).contains(&start.executor) || !self.has_room_for(job, start.executor) {
            return Err("not on that executor".into());
        }
        let expected = Start {
            route: job.route.clone(),
            key: job.key.clone(),
            id: self.first(job).id.clone(),
            seqs: self.members(job),
            attempt: job.attempts + 1,
            executor: start.executor,
        };
        if expected != *start {
            return Err(format!("it should be {expected:?}"));
        }
        self.takes_its_turn(at)?;
        let under = self.allowances(&self.jobs[at]);
        self.pass_breakers(at, &under);
        let Start { route, key, seqs, executor, attempt, .. } = expected;
        let (pinned, idempotent) = (self.rule(&route).pinned, self.rule(&route).run.idempotent);
        self.dispatches.push(Dispatch { key, at: self.moment(), executor, pinned, under });
        let shared = self.rule(&start.route).shared;
        let job = &mut self.jobs[at];
        job.was_exclusive |= !shared;
        (job.may_report, job.passed_by) = (false, None);
        (job.phase, job.attempts, job.idempotent) =
            (Phase::Running { executor }, attempt, idempotent);
        (job.seqs, job.dispatched, job.insisted, job.spared) = (seqs, true, false, false);
        self.jobs.retain(|other| !start.seqs[1..].contains(&other.seqs[0]));
        Ok(())
    }

    fn name(&self, seq: u64) -> String {
        self.events.get(seq as usize - 1).map_or(format!("seq {seq}"), |event| {
            format!("{} ({} on {}, seq {seq})", event.id, event.route, event.key)
        })
    }
}

fn same(what: &str, mut own: Vec<u64>, core: &[u64]) -> Result<(), String> {
    let mut core = core.to_vec();
    own.sort();
    core.sort();
    if own == core { Ok(()) } else { Err(format!("{what} should be {own:?}, not {core:?}")) }
}
