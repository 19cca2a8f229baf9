//! The harness for black-box tests: the real binary, a real broker, real signals.
//!
//! ```no_run
//! use keylane_tests::{Answer, Broker, Pipeline, RECORDED};
//!
//! # async fn a_failed_attempt_is_retried() {
//! let broker = Broker::start().await;
//! let pipeline = Pipeline::new(&broker.url(), RECORDED).await;
//! pipeline.receiver().answer(|call| Answer::status(if call.attempt == 1 { 500 } else { 200 }));
//! pipeline.start_all().await;
//!
//! pipeline.post("job", "web", "first", "{}").await;
//!
//! assert_eq!(pipeline.outcome("first").await.attempts, Some(2));
//! pipeline.check_all_done().await;
//! # }
//! ```
//!
//! Its invariants:
//! - Tests share nothing: each has its own ports, folders and processes, all on loopback.
//! - No process outlives its test, even if the test's own process is killed.
//! - Whatever waits does so on a condition, and panics after [`patience`]. A failed test prints
//!   the end of each of its processes' logs.
//!
//! | Variable | Sets |
//! |---|---|
//! | `KEYLANE_NATS_SERVER` | the broker's program; by default `scripts/nats-server.sh` finds one |
//! | `KEYLANE_TEST_BINARY` | the `keylane` under test; by default the one that cargo just built |
//! | `KEYLANE_TEST_RELEASED` | the folder with the last release's programs; by default `target/released` |
//! | `KEYLANE_TEST_PATIENCE` | the seconds after which a wait fails |
//! | `KEYLANE_TEST_LOG_LINES` | how much of each log a failed test prints |
//! | `CI=true` | a test that would [`skip`] fails |

mod broker;
mod cluster;
mod history;
mod outcomes;
mod pipeline;
mod port;
mod process;
mod programs;
mod proxy;
mod receiver;
mod wait;

pub use broker::Broker;
pub use cluster::Cluster;
pub use history::{Breach, History, Loss, Run, Sent, Violation};
pub use keylane_model::{Outcome, OutcomeKind, Reason};
pub use outcomes::Outcomes;
pub use pipeline::{Pipeline, RECORDED, Services};
pub use port::Port;
pub use process::{Log, Output, Process};
pub use programs::{
    fetch_nats_server, has_program, keylane, nats_server, python, released, repository, skip,
};
pub use proxy::Proxy;
pub use receiver::{Answer, Call, Gate, Receiver};
pub use rustix::process::Signal;
pub use wait::{Probe, eventually, in_time, patience};

/// An HTTP client that ignores the machine's proxy settings.
pub fn http() -> reqwest::Client {
    static CLIENT: std::sync::LazyLock<reqwest::Client> = std::sync::LazyLock::new(|| {
        // Each test has its own runtime, and a pooled connection dies with the one that made it.
        http_builder().pool_max_idle_per_host(0).build().unwrap()
    });
    CLIENT.clone()
}

/// What [`http`] is built from, for a test that wants to trust a certificate or keep connections.
pub fn http_builder() -> reqwest::ClientBuilder {
    #[allow(deprecated, reason = "ring lacks post-quantum key exchange, which no test needs")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    reqwest::Client::builder().no_proxy().tls_certs_only([]).timeout(patience())
}
