//! Dispatched events: the tenures that run them, and what their leases and results lead to.

pub mod grace;
pub mod leases;
pub mod links;
pub mod lost_writes;
pub mod results;
pub mod suspects;
pub mod tenure;
pub mod tenures;
