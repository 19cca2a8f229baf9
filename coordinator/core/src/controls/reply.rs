//! The words of a command's reply.

use keylane_model::view::Reply;

pub fn did(changed: usize, message: impl Into<String>) -> Reply {
    Reply { ok: true, changed: changed as u64, message: message.into(), ..Reply::default() }
}

pub fn refused(message: impl Into<String>) -> Reply {
    Reply { message: message.into(), ..Reply::default() }
}

pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}
