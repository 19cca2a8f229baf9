//! Builds a command's reply, and sends it.

use keylane_model::{codec::json::Json, view::Reply};

use crate::{audit::AuditFact, decider::Decider, effect::Effect};

pub const NOTHING_SELECTED: &str = "say which: a key, a prefix, a route or a tenant";

pub fn answer(decider: &mut Decider, token: u64, reply: Reply) {
    let Reply { ok, changed, replay, .. } = reply;
    if !replay.is_some_and(|counts| counts.dry_run) {
        let told =
            Reply { ok, changed, replay, message: reply.message.clone(), ..Reply::default() };
        decider.record(AuditFact::Answered { token, reply: Json(told) });
    }
    decider.emit([Effect::Reply { token, reply }]);
}

pub fn did(changed: usize, message: impl Into<String>) -> Reply {
    Reply { ok: true, changed: changed as u64, message: message.into(), ..Reply::default() }
}

pub fn refused(message: impl Into<String>) -> Reply {
    Reply { message: message.into(), ..Reply::default() }
}

pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}
