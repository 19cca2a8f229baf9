//! What a result leads to: an outcome, another attempt, or a key that waits for an operator.

use keylane_model::{
    Reason, Seq, TenureId,
    limits::OUTPUT_BYTES,
    text,
    wire::{TaskResult, Verdict},
};

use super::{
    Core,
    fact::{Fact, IncidentKind, Return},
    rules::{backoff, changed, cooldown},
    state::{Ending, KeyMemory, Phase, Progress},
};

/// The loss that makes an event dead: it may be what kills its executors.
const FATAL_LOSS: u32 = 3;

impl Core {
    pub fn handle_result(&mut self, tenure: TenureId, result: &TaskResult) {
        let seq = result.seq;
        // A lost executor may still report. Believing it after the event went out again would
        // free the key while that dispatch runs (P3, P6).
        if !self.progress(seq).is_some_and(|it| it.open && it.last.fence == result.fence) {
            return self.ignore(tenure, result);
        }
        let error = text::head(&result.error, OUTPUT_BYTES);
        let output = text::tail(&result.output, OUTPUT_BYTES);
        match result.verdict {
            Verdict::Done => {
                self.take_back(seq, Return::Reported, "", output);
                self.end(seq, Ending::default());
            }
            Verdict::Failed { retry_after } => self.fail(seq, error, output, Some(retry_after)),
            Verdict::FailedForGood => self.fail(seq, error, output, None),
            Verdict::Invalid => {
                self.take_back(seq, Return::Failed, error, output);
                self.end(seq, Ending::because(Reason::Invalid, error));
            }
            Verdict::Cancelled if self.is_cancelling(seq) => {
                self.take_back(seq, Return::Reported, error, output);
                self.end(seq, cancelled());
            }
            // Nobody asked: the shell gave the task up because its input is gone.
            Verdict::Cancelled => self.lose(seq, Return::Interrupted, error, output),
            Verdict::NotStarted => self.hand_back(seq),
            Verdict::Interrupted => self.lose(seq, Return::Interrupted, error, output),
        }
    }

    fn ignore(&mut self, tenure: TenureId, result: &TaskResult) {
        if let Some(live) = self.state.tenures.get(&tenure) {
            // It was only stored twice, unless its number has been given out again.
            let reused = live.running.contains_key(&result.number);
            self.check_number(tenure, if reused { u64::MAX } else { result.number });
        } else if result.verdict != Verdict::NotStarted {
            let TaskResult { seq, fence, verdict, .. } = result;
            let detail = format!(
                "a stale result ({verdict:?}) for seq {seq}, fence {fence}, changed nothing"
            );
            self.notice(IncidentKind::StaleResult, detail);
        }
    }

    fn progress(&self, seq: Seq) -> Option<&Progress> {
        self.state.events.get(&seq)?.progress.as_deref()
    }

    fn is_cancelling(&self, seq: Seq) -> bool {
        self.progress(seq).is_some_and(|progress| progress.cancelling)
    }

    fn take_back(&mut self, seq: Seq, how: Return, error: &str, output: &str) {
        // Intake has stopped by then, but attempts would go on adding to the state.
        let shed = how != Return::Reported && self.state.is_full();
        let (error, output) = if shed { (text::head(error, 80), "") } else { (error, output) };
        self.record(Fact::Returned { seq, how, error: error.into(), output: output.into() });
    }

    /// `again` is set if another attempt may help, with the pause that the receiver asked for.
    fn fail(
        &mut self,
        seq: Seq,
        error: &str,
        output: &str,
        again: Option<Option<std::time::Duration>>,
    ) {
        self.take_back(seq, Return::Failed, error, output);
        let Some(record) = self.state.events.get(&seq) else { return };
        let Some(progress) = &record.progress else { return };
        let run = &self.state.route(record.route).rule.run;
        let has_attempts = run.attempts.is_none_or(|most| progress.failures < most);
        match again.filter(|_| has_attempts && progress.idempotent) {
            _ if progress.cancelling => self.end(seq, cancelled()),
            Some(asked) => {
                let at =
                    self.now + backoff::pause(run, progress.failures, progress.last.fence, asked);
                self.record(Fact::Parked { seq, phase: Phase::Retrying { at } });
            }
            None => self.give_up(seq, Ending::because(Reason::Failed, error)),
        }
    }

    pub(super) fn lose(&mut self, seq: Seq, how: Return, error: &str, output: &str) {
        self.take_back(seq, how, error, output);
        let Some(progress) = self.progress(seq) else { return };
        if !progress.idempotent {
            self.record(Fact::Parked { seq, phase: Phase::Held });
        } else if progress.cancelling {
            self.end(seq, cancelled());
        } else if progress.losses >= FATAL_LOSS {
            let detail =
                format!("{FATAL_LOSS} executors were lost while they ran it; last: {error}");
            self.give_up(seq, Ending::because(Reason::Lost, detail));
        }
    }

    pub(super) fn hand_back(&mut self, seq: Seq) {
        self.take_back(seq, Return::Untouched, "", "");
        if self.is_cancelling(seq) {
            self.end(seq, cancelled());
        } else if matches!(
            self.progress(seq).map(|it| it.phase),
            Some(Phase::Held | Phase::Blocked)
        ) {
            self.record(Fact::Parked { seq, phase: Phase::Retrying { at: self.now } });
        }
    }

    fn give_up(&mut self, seq: Seq, ending: Ending) {
        match self.state.events.get(&seq).is_some_and(|it| self.state.route(it.route).rule.block) {
            true => self.record(Fact::Parked { seq, phase: Phase::Blocked }),
            false => self.end(seq, ending),
        }
    }

    /// Ends an event that is not running.
    pub(super) fn end(&mut self, seq: Seq, ending: Ending) {
        let Some(record) = self.state.events.get(&seq) else { return };
        let route = self.state.route(record.route);
        // Whatever the rules are now, the event may have been admitted under `changed`.
        if ending.reason.is_some() || route.rule.cooldown.is_some() {
            let digest = KeyMemory::of_key(&route.name, &record.key);
            let mut memory = self.recall(digest);
            changed::on_end(
                &mut memory,
                |it| it == seq || record.batch().contains(&it),
                ending.reason,
            );
            cooldown::on_end(&mut memory, &route.rule, record, self.now);
            self.remember(digest, memory);
        }
        self.record(Fact::Ended(seq, ending));
    }
}

pub(super) fn cancelled() -> Ending {
    Ending::because(Reason::Cancelled, "an operator cancelled it")
}
