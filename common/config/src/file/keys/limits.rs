//! The keys of `[limits.*]`.

use crate::file::{
    table::tables,
    types::{Count, Duration, Text},
};

tables! {
    struct LimitKeys {
        /// Template: each value has an allowance of its own. Default: there is one for all.
        per: Text,
        /// The most runs at once, over all routes that name it.
        concurrency: Count<1, 1_000_000>,
        /// The most starts in a period, such as 10/s or 100/5m.
        rate: Text,
        /// How many starts may come at once under `rate`. Default: 1.
        burst: Count<1, 1_000_000>,
        /// Stop starting events while their target keeps failing.
        breaker: BreakerKeys,
    }

    struct BreakerKeys {
        /// The retryable failures in a row, on more than one key, that open it. Default: 20.
        failures: Count<1, 1_000_000>,
        /// While it is open, one event is tried this often. Default: 10s.
        probe: Duration,
    }
}
