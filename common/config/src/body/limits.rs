//! The bounds on a body that templates read.

/// How deeply arrays and objects may be nested.
pub const DEPTH: usize = 128;
/// The most entries in one array, object or form.
pub const ENTRIES: usize = 1_000_000;
/// The largest size of a compressed body once it is unpacked.
pub const UNPACKED_BYTES: usize = 64 << 20;
