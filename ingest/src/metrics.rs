//! Every metric of the ingest. A `source` label holds only names from the config.

use std::time::Duration;

use keylane_model::stall::StallKind;
use metrics::{Counter, counter, describe_counter, describe_gauge, describe_histogram, gauge};

const ACCEPTED: &str = "keylane_accepted_total";
const REFUSED: &str = "keylane_refused_total";
const SOURCE_REFUSED: &str = "keylane_source_refused_total";
const SPOOLED: &str = "keylane_spooled_total";
const STORE_TIME: &str = "keylane_store_seconds";
const SPOOL_BYTES: &str = "keylane_spool_bytes";
const SPOOL_CAP: &str = "keylane_spool_cap_bytes";
const SPOOL_DAMAGED: &str = "keylane_spool_damaged_files";
const STALLED: &str = "keylane_stalled";
const CONNECTIONS: &str = "keylane_ingest_connections";
const BRIDGE_HELD: &str = "keylane_bridge_held";
const BRIDGE_WAITING: &str = "keylane_bridge_waiting";
const BRIDGE_MISSED: &str = "keylane_bridge_missed_total";
const BRIDGE_ERRORS: &str = "keylane_bridge_errors_total";

/// The label of every source that the config does not name.
pub(crate) const UNKNOWN: &str = "_unknown";

pub(crate) fn describe() {
    describe_counter!(ACCEPTED, "Events that the ingest stored, by source.");
    describe_counter!(REFUSED, "Requests that the ingest refused, by HTTP status.");
    describe_counter!(SOURCE_REFUSED, "Requests that the ingest refused, by source.");
    describe_counter!(SPOOLED, "Events that went to the spool before the broker.");
    describe_histogram!(STORE_TIME, "Time from a flush's first event to its being stored.");
    describe_gauge!(SPOOL_BYTES, "What the spool holds.");
    describe_gauge!(SPOOL_CAP, "The most that the spool may hold.");
    describe_gauge!(SPOOL_DAMAGED, "Spool files that were set aside as damaged.");
    describe_gauge!(STALLED, "1 while a part of the pipeline stands still, by the reason.");
    describe_gauge!(CONNECTIONS, "Senders' open connections.");
    describe_gauge!(BRIDGE_HELD, "Whether this ingest holds the bridge.");
    describe_gauge!(BRIDGE_WAITING, "Whether the bridge is held here, and waits for a route.");
    describe_counter!(
        BRIDGE_MISSED,
        "Messages or ticks that were gone before a bridge got to them."
    );
    describe_counter!(BRIDGE_ERRORS, "Times that a bridge was interrupted, or could not start.");
    // An alert on an increase needs the series to exist beforehand.
    spooled(0);
    connections(0);
    source_refused(UNKNOWN).increment(0);
    for status in ["401", "413", "503"] {
        refused(status).increment(0);
    }
}

pub(crate) fn accepted(source: &str) -> Counter {
    counter!(ACCEPTED, "source" => source.to_owned())
}

pub(crate) fn refused(status: &str) -> Counter {
    counter!(REFUSED, "status" => status.to_owned())
}

pub(crate) fn source_refused(source: &str) -> Counter {
    counter!(SOURCE_REFUSED, "source" => source.to_owned())
}

pub(crate) fn spooled(events: usize) {
    counter!(SPOOLED).increment(events as u64);
}

pub(crate) fn stored_after(time: Duration) {
    metrics::histogram!(STORE_TIME).record(time);
}

pub(crate) fn spool_bytes(bytes: u64) {
    gauge!(SPOOL_BYTES).set(bytes as f64);
}

pub(crate) fn spool_cap(bytes: u64) {
    gauge!(SPOOL_CAP).set(bytes as f64);
}

pub(crate) fn spool_damaged_files(files: usize) {
    gauge!(SPOOL_DAMAGED).set(files as f64);
}

pub(crate) fn spool_stalled(reason: &str, stalled: bool) {
    let labels = [("kind", StallKind::Spool.as_str().to_owned()), ("reason", reason.to_owned())];
    gauge!(STALLED, &labels).set(u8::from(stalled));
}

pub(crate) fn connections(open: usize) {
    gauge!(CONNECTIONS).set(open as f64);
}

pub(crate) fn bridge_held(source: &str, held: bool) {
    gauge!(BRIDGE_HELD, "source" => source.to_owned()).set(u8::from(held));
}

pub(crate) fn bridge_waiting(source: &str, waiting: bool) {
    gauge!(BRIDGE_WAITING, "source" => source.to_owned()).set(u8::from(waiting));
}

pub(crate) fn bridge_missed(source: &str) -> Counter {
    counter!(BRIDGE_MISSED, "source" => source.to_owned())
}

pub(crate) fn bridge_errors(source: &str) -> Counter {
    counter!(BRIDGE_ERRORS, "source" => source.to_owned())
}
