//! The process's metrics, in Prometheus's text format.
//!
//! The exporter crate would spin for up to 200 ms at each start to calibrate a clock, and buffer
//! every sample of a histogram.

use std::{
    collections::BTreeMap,
    fmt::{self, Write},
    sync::{Arc, Mutex, MutexGuard, PoisonError, atomic::Ordering::Relaxed},
};

use metrics::{
    Counter, Gauge, Histogram, HistogramFn, Key, KeyName, Metadata, Recorder, SharedString, Unit,
    atomics::AtomicU64,
};

/// Every histogram is of seconds: from a commit's millisecond to a day in a lane.
const BOUNDS: [f64; 18] = [
    0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 15.0, 60.0, 300.0,
    900.0, 3600.0, 86400.0,
];

static METRICS: Metrics = Metrics::new();

/// Starts to record metrics, unless the program has a recorder of its own.
pub fn record_metrics() {
    if metrics::set_global_recorder(&METRICS).is_ok() {
        metrics::describe_gauge!("keylane_build_info", "Always 1; the label holds the version.");
        metrics::gauge!("keylane_build_info", "version" => env!("CARGO_PKG_VERSION")).set(1);
    }
}

pub(super) fn render() -> String {
    METRICS.to_string()
}

struct Metrics {
    counters: Families<AtomicU64>,
    /// Each holds the bits of an `f64`.
    gauges: Families<AtomicU64>,
    histograms: Families<Buckets>,
}

/// By name.
struct Families<S>(Mutex<BTreeMap<String, Family<S>>>);

#[derive(Default)]
struct Family<S> {
    help: String,
    /// By labels, each followed by a comma. No value needs more escapes than Rust's own.
    series: BTreeMap<String, Arc<S>>,
}

/// The samples up to each bound but above the one before, those above all, and their sum.
#[derive(Default)]
struct Buckets(Mutex<([u64; BOUNDS.len() + 1], f64)>);

impl HistogramFn for Buckets {
    fn record(&self, seconds: f64) {
        let (counts, sum) = &mut *lock(&self.0);
        counts[BOUNDS.partition_point(|&bound| bound < seconds)] += 1;
        *sum += seconds;
    }
}

impl Metrics {
    const fn new() -> Self {
        Self { counters: Families::new(), gauges: Families::new(), histograms: Families::new() }
    }
}

impl<S: Default> Families<S> {
    const fn new() -> Self {
        Self(Mutex::new(BTreeMap::new()))
    }

    fn describe(&self, name: KeyName, help: SharedString) {
        lock(&self.0).entry(name.as_str().into()).or_default().help = help.into_owned();
    }

    fn register(&self, key: &Key) -> Arc<S> {
        let labels = key.labels().map(|label| format!("{}={:?},", label.key(), label.value()));
        let mut families = lock(&self.0);
        let family = families.entry(key.name().into()).or_default();
        family.series.entry(labels.collect()).or_default().clone()
    }

    /// `lines` gets a name, its labels and their series.
    fn write<W: Write>(
        &self,
        out: &mut W,
        kind: &str,
        lines: impl Fn(&mut W, &str, &str, &S) -> fmt::Result,
    ) -> fmt::Result {
        for (name, family) in lock(&self.0).iter().filter(|(_, it)| !it.series.is_empty()) {
            writeln!(out, "# HELP {name} {}\n# TYPE {name} {kind}", family.help)?;
            family.series.iter().try_for_each(|(labels, one)| lines(out, name, labels, one))?;
        }
        Ok(())
    }
}

impl fmt::Display for Metrics {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let braced = |labels: &str| {
            labels.strip_suffix(',').map_or(String::new(), |labels| format!("{{{labels}}}"))
        };
        self.counters.write(out, "counter", |out, name, labels, count| {
            writeln!(out, "{name}{} {}", braced(labels), count.load(Relaxed))
        })?;
        self.gauges.write(out, "gauge", |out, name, labels, bits| {
            writeln!(out, "{name}{} {}", braced(labels), f64::from_bits(bits.load(Relaxed)))
        })?;
        self.histograms.write(out, "histogram", |out, name, labels, buckets| {
            let ((counts, sum), mut total) = (*lock(&buckets.0), 0);
            let bounds = BOUNDS.iter().map(f64::to_string).chain(["+Inf".into()]);
            for (bound, count) in bounds.zip(counts) {
                total += count;
                writeln!(out, "{name}_bucket{{{labels}le=\"{bound}\"}} {total}")?;
            }
            let labels = braced(labels);
            writeln!(out, "{name}_sum{labels} {sum}\n{name}_count{labels} {total}")
        })
    }
}

impl Recorder for Metrics {
    fn describe_counter(&self, name: KeyName, _: Option<Unit>, help: SharedString) {
        self.counters.describe(name, help);
    }

    fn register_counter(&self, key: &Key, _: &Metadata<'_>) -> Counter {
        Counter::from_arc(self.counters.register(key))
    }

    fn describe_gauge(&self, name: KeyName, _: Option<Unit>, help: SharedString) {
        self.gauges.describe(name, help);
    }

    fn register_gauge(&self, key: &Key, _: &Metadata<'_>) -> Gauge {
        Gauge::from_arc(self.gauges.register(key))
    }

    fn describe_histogram(&self, name: KeyName, _: Option<Unit>, help: SharedString) {
        self.histograms.describe(name, help);
    }

    fn register_histogram(&self, key: &Key, _: &Metadata<'_>) -> Histogram {
        Histogram::from_arc(self.histograms.register(key))
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn buckets_add_up_and_hold_their_bound() {
        let recorder = Metrics::new();
        metrics::with_local_recorder(&recorder, || {
            for seconds in [0.5, 0.75, 1e6] {
                metrics::histogram!("t", "a" => "b").record(seconds);
            }
        });

        let text = recorder.to_string();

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
