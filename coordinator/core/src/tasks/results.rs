//! What a result leads to: an outcome, another attempt, or a key that waits for an operator.

use std::time::Duration;

use keylane_model::{
    Reason, Safeguard, Seq, TenureId,
    limits::OUTPUT_BYTES,
    text,
    wire::{TaskResult, Verdict},
};

use super::{lost_writes::check_number, suspects::Isolation, tenure::Tenure};
use crate::{
    decider::Decider,
    fact::EventFact,
    incidents::IncidentKind,
    lanes::progress::{Phase, Progress, Return, SHED_ERROR_BYTES},
    limits::outage::{self, Outage},
    outcomes::{ending::Ending, results::ResultFact},
    rules::{backoff, block, changed, cooldown, key_memory::KeyMemory, stuck},
};

/// Whether another attempt may help.
#[derive(Clone, Copy)]
enum Retry {
    Never,
    /// With the least pause that the receiver asked for, if it did.
    After(Option<Duration>),
}

pub fn handle_result(decider: &mut Decider, tenure: TenureId, result: &TaskResult) {
    let seq = result.seq;
    // A lost executor may still report. If the event has been dispatched again since, believing
    // that report would free the key while the new dispatch runs (P3, P6).
    let is_latest = |fence| fence == result.fence || !Safeguard::FenceCheck.holds();
    if !progress(decider, seq).is_some_and(|it| it.open && is_latest(it.last.fence)) {
        return ignore(decider, tenure, result);
    }
    let error = text::head(&result.error, OUTPUT_BYTES);
    let output = text::tail(&result.output, OUTPUT_BYTES);
    let first = decider.state().unpublished().next_number();
    match result.verdict {
        Verdict::Done => {
            outage::note_success(decider, seq);
            take_back(decider, seq, Return::Reported, "", output);
            end(decider, seq, Ending::default());
        }
        Verdict::Failed { retry_after } => {
            fail(decider, seq, error, output, Retry::After(retry_after));
            if result.timed_out && progress(decider, seq).is_some() {
                decider.record(EventFact::TimedOut(seq));
            }
        }
        Verdict::FailedForGood => fail(decider, seq, error, output, Retry::Never),
        Verdict::Invalid => {
            take_back(decider, seq, Return::Failed, error, output);
            match is_cancelling(decider, seq) {
                true => end_cancelled(decider, seq),
                false => give_up(decider, seq, Ending::because(Reason::Invalid, error)),
            }
        }
        Verdict::Cancelled if is_cancelling(decider, seq) => {
            take_back(decider, seq, Return::Reported, error, output);
            end_cancelled(decider, seq);
        }
        // If the core did not cancel the task, the outbox did, because its input was gone.
        Verdict::Cancelled | Verdict::Interrupted => {
            let had_company =
                decider.state().tenures().get(tenure).is_none_or(Tenure::has_several_tasks);
            lose(decider, seq, Return::Interrupted, had_company, error, output);
        }
        Verdict::NotStarted => hand_back(decider, seq),
    }
    let next = decider.state().unpublished().next_number();
    if let Some(result) = result.result.clone().filter(|_| next > first) {
        decider.record(ResultFact::Kept { first, last: next - 1, result });
    } else if let Some(result) = result.result.as_ref().filter(|_| !decider.state().is_full())
        && let Some(record) = decider.state().lanes().event(seq)
        && let rule = &decider.state().routes()[record.route].rule
        && let Some(marks) = stuck::with_result(rule, record, result, decider.now)
    {
        decider.record(EventFact::Marked(seq, marks));
    }
}

fn ignore(decider: &mut Decider, tenure: TenureId, result: &TaskResult) {
    if let Some(live) = decider.state().tenures().get(tenure) {
        // The result was only stored twice, unless its number has been given to another task.
        let reused = live.running.contains_key(&result.number)
            || decider.state().chains().has_number(tenure, result.number);
        check_number(decider, tenure, if reused { u64::MAX } else { result.number });
    } else if result.verdict != Verdict::NotStarted {
        let TaskResult { seq, fence, verdict, .. } = result;
        let detail =
            format!("a stale result ({verdict:?}) for seq {seq}, fence {fence}, changed nothing");
        decider.notice(IncidentKind::StaleResult, detail);
    }
}

fn progress(decider: &Decider, seq: Seq) -> Option<&Progress> {
    decider.state().lanes().event(seq)?.progress.as_deref()
}

fn is_cancelling(decider: &Decider, seq: Seq) -> bool {
    progress(decider, seq).is_some_and(|progress| progress.cancelling)
}

fn take_back(decider: &mut Decider, seq: Seq, how: Return, error: &str, output: &str) {
    // A full state admits nothing, but the output of failed attempts would still make it grow.
    let shed = how != Return::Reported && decider.state().is_full();
    let (error, output) =
        if shed { (text::head(error, SHED_ERROR_BYTES), "") } else { (error, output) };
    decider.record(EventFact::Returned { seq, how, error: error.into(), output: output.into() });
}

fn fail(decider: &mut Decider, seq: Seq, error: &str, output: &str, retry: Retry) {
    let outage = match retry {
        Retry::After(asked) => outage::note_failure(decider, seq, asked),
        Retry::Never => Outage::default(),
    };
    let Some(record) = decider.state().lanes().event(seq) else { return };
    let Some(progress) = record.progress.as_deref() else { return };
    let rule = decider.state().routes()[record.route].rule.clone();
    let was_last = rule.run.attempts.is_some_and(|most| progress.failures + 1 >= most);
    let excused = progress.idempotent && (outage.known || (was_last && outage.suspected));
    let may_repeat = progress.idempotent && (excused || !was_last);
    take_back(decider, seq, if excused { Return::Excused } else { Return::Failed }, error, output);

    let Some(progress) = self::progress(decider, seq) else { return };
    if progress.cancelling {
        end_cancelled(decider, seq);
    } else if may_repeat && let Retry::After(asked) = retry {
        let asked = asked.max(outage.not_before.map(|at| at.since(decider.now)));
        let at =
            decider.now + backoff::pause(&rule.run, progress.failures, progress.last.fence, asked);
        decider.record(EventFact::Parked { seq, phase: Phase::Retrying { at } });
        decider.record(EventFact::BackedOff { seq, asked: asked.unwrap_or_default() });
    } else {
        give_up(decider, seq, Ending::because(Reason::Failed, error));
    }
}

/// `had_company` says whether other tasks were lost with it.
pub fn lose(
    decider: &mut Decider,
    seq: Seq,
    how: Return,
    had_company: bool,
    error: &str,
    output: &str,
) {
    take_back(decider, seq, how, error, output);
    let Some(progress) = progress(decider, seq) else { return };
    // A reload may have set `idempotent = false` since it was dispatched.
    let state = decider.state();
    let rule = state.lanes().event(seq).map(|record| &state.routes()[record.route].rule);
    if !progress.idempotent || rule.is_some_and(|rule| !rule.run.idempotent) {
        decider.record(EventFact::Parked { seq, phase: Phase::Held });
    } else if progress.cancelling {
        end_cancelled(decider, seq);
    } else if Isolation::after(progress.losses - 1).is_to_blame(had_company) {
        let detail =
            format!("{} executors were lost while they ran it; last: {error}", progress.losses);
        give_up(decider, seq, Ending::because(Reason::Lost, detail));
    }
}

pub fn hand_back(decider: &mut Decider, seq: Seq) {
    take_back(decider, seq, Return::Untouched, "", "");
    if is_cancelling(decider, seq) {
        end_cancelled(decider, seq);
    } else if progress(decider, seq).is_some_and(|it| it.phase.is_stuck()) {
        decider.record(EventFact::Parked { seq, phase: Phase::Retrying { at: decider.now } });
    }
}

fn end_cancelled(decider: &mut Decider, seq: Seq) {
    let ending = match progress(decider, seq).is_some_and(|progress| progress.interrupted) {
        true => Ending::because(Reason::Superseded, "a newer event interrupted it"),
        false => Ending::cancelled(),
    };
    end(decider, seq, ending);
}

fn give_up(decider: &mut Decider, seq: Seq, ending: Ending) {
    if !block::instead_of(decider, seq, &ending) {
        end(decider, seq, ending);
    }
}

/// Ends an event that is not running.
pub fn end(decider: &mut Decider, seq: Seq, ending: Ending) {
    let Some(record) = decider.state().lanes().event(seq) else { return };
    let route = &decider.state().routes()[record.route];
    // The event may have been admitted under `changed`, even if its route no longer has that rule.
    if ending.reason.is_some() || route.rule.cooldown.is_some() {
        let digest = KeyMemory::of_key(&route.name, &record.key);
        let mut memory = decider.memory_of(digest);
        changed::on_end(&mut memory, |it| it == seq || record.batch().contains(&it), ending.reason);
        cooldown::on_end(&mut memory, &route.rule, record, decider.now);
        decider.remember(digest, memory);
    }
    decider.record(EventFact::Ended(seq, ending));
}
