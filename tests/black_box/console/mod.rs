//! The web console: in a real browser, and its API and guards over plain HTTP.

mod api;
mod browser;
mod buttons;
mod guards;
mod limits;
mod on_call;
mod pages;
mod types;

use keylane_tests::Process;

/// Where a browser on this machine finds the coordinator's console.
async fn console_url(coordinator: &Process) -> String {
    format!("http://127.0.0.1:{}", coordinator.addr("admin").await.port())
}
