//! Waiting on conditions.

use std::{
    fmt::Debug,
    time::{Duration, Instant},
};

/// How long any wait lasts before it fails: ample for an overloaded machine.
pub fn patience() -> Duration {
    let seconds = std::env::var("KEYLANE_TEST_PATIENCE").map_or(120, |s| s.parse().unwrap());
    Duration::from_secs(seconds)
}

/// One look at a condition: a `bool`, an `Option`, or a `Result` whose error says what was seen.
pub trait Probe {
    type Found;
    fn found(self) -> Result<Self::Found, String>;
}

impl Probe for bool {
    type Found = ();
    fn found(self) -> Result<(), String> {
        self.then_some(()).found()
    }
}

impl<T> Probe for Option<T> {
    type Found = T;
    fn found(self) -> Result<T, String> {
        self.ok_or_else(String::new)
    }
}

impl<T, E: Debug> Probe for Result<T, E> {
    type Found = T;
    fn found(self) -> Result<T, String> {
        self.map_err(|seen| format!("; last seen: {seen:?}"))
    }
}

/// Looks until the condition holds: `eventually("the file", || async { path.exists() }).await`.
pub async fn eventually<P: Probe, F: Future<Output = P>>(
    what: &str,
    mut look: impl FnMut() -> F,
) -> P::Found {
    let began = Instant::now();
    loop {
        match in_time(what, look()).await.found() {
            Ok(found) => return found,
            Err(seen) => assert!(began.elapsed() < patience(), "gave up waiting for {what}{seen}"),
        }
        // Looking must not take the processor from what is being waited for.
        let pause = began.elapsed() / 10;
        tokio::time::sleep(pause.clamp(Duration::from_millis(5), Duration::from_millis(200))).await;
    }
}

/// Awaits a future that might otherwise hang the test.
pub async fn in_time<T>(what: &str, future: impl IntoFuture<Output = T>) -> T {
    let result = tokio::time::timeout(patience(), future).await;
    result.unwrap_or_else(|_| panic!("gave up waiting for {what}"))
}
