//! Sizes that more than one service relies on.

/// The least `max_payload` that a broker must allow.
pub const MIN_PAYLOAD: usize = 256 << 10;
/// The most that Keylane puts in one broker message.
pub const PACK_BYTES: usize = 240 << 10;
/// A larger body travels as an object. Body, element and headers together then fit a pack.
pub const INLINE_BODY: usize = 64 << 10;
/// Headers and query of one event, names included.
pub const HEADER_BYTES: usize = 64 << 10;
/// A key or an id.
pub const KEY_BYTES: usize = 1 << 10;
/// A pipeline, source, route, pool or group name.
pub const NAME_BYTES: usize = 64;
/// The tail of an action's output that is kept, and the longest error text.
pub const OUTPUT_BYTES: usize = 2 << 10;
/// The largest result that is kept, under `result = true`.
pub const RESULT_BYTES: usize = 64 << 10;
/// Elements of one `split`.
pub const SPLIT_ELEMENTS: usize = 10_000;
/// The copies of a message's headers, where each of its many events gets one.
pub const COPIED_HEADER_BYTES: usize = 16 << 20;
/// Rendered keys and ids of one event, over all its routes and elements.
pub const PLAN_BYTES: usize = 4 << 20;
/// An action that succeeds within this time lets its key's next events be chained.
pub const QUICK_ACTION: std::time::Duration = std::time::Duration::from_millis(20);
/// Tasks that one executor runs at once.
pub const ROOM: u32 = 10_000;
/// The bodies of one join's parts together.
pub const JOIN_BYTES: usize = 4 << 20;
