//! The bounds on one run of a template or expression.

/// The most that one template may print.
pub const OUTPUT_BYTES: usize = 64 << 20;
/// The most work that one run may do. A step is one operation, or 64 bytes of text handled.
pub const STEPS: u64 = 4_000_000;
