//! Writes the logs of attempts. `keylane_service::logs` has their format, and reads them.
//!
//! Output passes a `cleaner`, which drops escapes and masks secrets. An attempt's `writer` passes
//! it to a `pager`, which cuts it into pages, and the executor's one `shipper` stores them.
//!
//! - Nothing here makes an action or a result wait: only the shipper talks to the broker.
//! - An attempt that writes nothing has no log.

mod cleaner;
mod pager;
mod shipper;
mod writer;

pub(crate) use cleaner::{Cleaner, MASK};
pub(crate) use shipper::LogShipper;
pub(crate) use writer::LogWriter;
