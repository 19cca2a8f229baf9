//! OpenTelemetry spans, sent as OTLP over HTTP.
//!
//! Every id of a span is a hash of what the pipeline stores anyway. So the executors and the
//! coordinator agree on a trace with no further message, and a takeover breaks none.
//!
//! - Recording a span never waits. What the collector does not take is dropped.

mod collector;
mod otlp;
mod settings;
mod trace;
mod tracer;
pub mod w3c;

pub use trace::EventTrace;
pub use tracer::Tracer;
