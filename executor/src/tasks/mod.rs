//! A task's way through the executor: `receiver` pulls it from WORK, `ledger` lets it start once,
//! `chain` holds it behind its key's earlier tasks, `concurrency` bounds how many run, and `results`
//! stores its result and acks its message.

pub mod chain;
pub(crate) mod concurrency;
pub mod ledger;
pub(crate) mod receiver;
pub(crate) mod results;
