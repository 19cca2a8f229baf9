//! Records the process's metrics, and renders them in Prometheus's text format.

use std::{sync::OnceLock, time::Duration};

use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle, PrometheusRecorder};

/// Every histogram measures seconds, from a commit (a millisecond) to a wait in a lane (a day).
const BUCKETS: [f64; 18] = [
    0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 15.0, 60.0, 300.0,
    900.0, 3600.0, 86400.0,
];

/// The recorder keeps each histogram sample, 16 bytes, until the next scrape or upkeep.
const UPKEEP_INTERVAL: Duration = Duration::from_secs(1);

static HANDLE: OnceLock<PrometheusHandle> = OnceLock::new();

/// Starts to record metrics, unless the program has a recorder of its own.
///
/// Call it inside a tokio runtime. Building the recorder calibrates a clock, which usually takes
/// under a millisecond, and at most 200 ms on an overloaded machine.
pub fn record_metrics() {
    let recorder = recorder();
    let handle = recorder.handle();
    if metrics::set_global_recorder(recorder).is_ok() {
        tokio::spawn(run_upkeep(HANDLE.get_or_init(|| handle)));
        metrics::describe_gauge!("keylane_build_info", "Always 1; the label holds the version.");
        metrics::gauge!("keylane_build_info", "version" => env!("CARGO_PKG_VERSION")).set(1);
    }
}

/// The page for `/metrics`. It is empty if the program has a recorder of its own.
pub(super) fn render() -> String {
    HANDLE.get().map(PrometheusHandle::render).unwrap_or_default()
}

fn recorder() -> PrometheusRecorder {
    PrometheusBuilder::new().set_buckets(&BUCKETS).expect("there are buckets").build_recorder()
}

/// Moves samples into their buckets, so that memory stays bounded when nothing scrapes.
async fn run_upkeep(handle: &PrometheusHandle) {
    loop {
        tokio::time::sleep(UPKEEP_INTERVAL).await;
        handle.run_upkeep();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn buckets_add_up_and_hold_their_bound() {
        let recorder = recorder();
        metrics::with_local_recorder(&recorder, || {
            for seconds in [0.5, 0.75, 1e6] {
                metrics::histogram!("t", "a" => "b").record(seconds);
            }
        });

        let text = recorder.handle().render();

        for line in [
            r#"t_bucket{a="b",le="0.25"} 0"#,
            r#"t_bucket{a="b",le="0.5"} 1"#,
            r#"t_bucket{a="b",le="86400"} 2"#,
            r#"t_bucket{a="b",le="+Inf"} 3"#,
            r#"t_sum{a="b"} 1000001.25"#,
            r#"t_count{a="b"} 3"#,
        ] {
            assert!(text.lines().any(|own| own == line), "{line} is not in {text}");
        }
    }
}
