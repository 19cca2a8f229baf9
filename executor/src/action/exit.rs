//! What a command's exit means for its attempt.

use keylane_model::{ActionResult, wire::Verdict};

use super::{end::AttemptEnd, stop::StopReason};
use crate::guard::{Exit, ExitReason};

/// `EX_DATAERR`: the input is wrong, so another attempt would not help.
const FAILED_FOR_GOOD: i32 = 65;

/// `stop` is why the command was stopped, if it was.
pub(super) fn attempt_end(Exit { reason, output, stdout }: Exit, stop: StopReason) -> AttemptEnd {
    // What a command wrote before it was killed may be only a part of its result.
    let result = stdout.filter(|_| matches!(reason, ExitReason::Code(_))).map(ActionResult::new);
    let ended = match reason {
        ExitReason::Code(0) => AttemptEnd::done(),
        ExitReason::Code(FAILED_FOR_GOOD) => AttemptEnd::for_good("exit status 65"),
        ExitReason::Code(code) => AttemptEnd::failed(format!("exit status {code}")),
        ExitReason::Signal(signal) => AttemptEnd::failed(format!("killed by signal {signal}")),
        ExitReason::Stopped => stop.into(),
        ExitReason::Lapsed => StopReason::LeaseLost.into(),
        ExitReason::Unguarded => {
            AttemptEnd::new(Verdict::Interrupted, "its guard process died, so its end is unknown")
        }
        ExitReason::NotStarted(_) => AttemptEnd::not_started(),
    };
    ended.with_output(output).with_result(result)
}
