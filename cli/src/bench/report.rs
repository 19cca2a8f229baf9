//! Figures, their medians, and the table.

use serde::Serialize;

use crate::{args::Format, output};

#[derive(Clone, Serialize)]
pub struct Row {
    pub case: String,
    pub unit: &'static str,
    pub keylane: f64,
    pub baseline: Option<f64>,
    pub baseline_is: Option<&'static str>,
    /// Keylane's figure over the baseline's.
    pub ratio: Option<f64>,
    /// The CPU time of Keylane's own processes, if the system reports it.
    pub cpu_us_per_event: Option<f64>,
}

impl Row {
    pub fn new(case: impl Into<String>, unit: &'static str, keylane: f64) -> Self {
        let (baseline, baseline_is, ratio, cpu_us_per_event) = Default::default();
        Self { case: case.into(), unit, keylane, baseline, baseline_is, ratio, cpu_us_per_event }
    }

    pub fn beside(self, baseline_is: &'static str, baseline: f64) -> Self {
        Self { baseline: Some(baseline), baseline_is: Some(baseline_is), ..self }
    }
}

pub fn median(figures: impl IntoIterator<Item = f64>) -> Option<f64> {
    let mut figures = Vec::from_iter(figures);
    figures.sort_by(f64::total_cmp);
    figures.get(figures.len() / 2).copied()
}

/// The median of each row. Every run must have the same rows.
pub fn medians(runs: &[Vec<Row>]) -> Vec<Row> {
    let rows = runs.first().into_iter().flatten().enumerate().map(|(index, first)| {
        let of = |figure: fn(&Row) -> Option<f64>| {
            median(runs.iter().filter_map(|run| figure(&run[index])))
        };
        let (keylane, baseline) =
            (of(|row| Some(row.keylane)).unwrap_or(first.keylane), of(|row| row.baseline));
        let (ratio, cpu_us_per_event) =
            (baseline.map(|baseline| keylane / baseline), of(|row| row.cpu_us_per_event));
        Row { keylane, baseline, ratio, cpu_us_per_event, ..first.clone() }
    });
    rows.collect()
}

pub fn print(rows: &[Row], format: Format) -> anyhow::Result<()> {
    if format.json {
        return output::json(&rows);
    }
    let figure =
        |value: f64, unit: &str| format!("{value:.*} {unit}", if value < 100.0 { 2 } else { 0 });
    let cells = rows.iter().map(|row| {
        [
            row.case.clone(),
            figure(row.keylane, row.unit),
            row.baseline.map(|value| figure(value, row.unit)).unwrap_or_default(),
            row.ratio.map(|ratio| format!("{ratio:.2}x")).unwrap_or_default(),
            row.cpu_us_per_event.map(|micros| format!("{micros:.1} us")).unwrap_or_default(),
            row.baseline_is.unwrap_or_default().into(),
        ]
    });
    output::table(["CASE", "KEYLANE", "BASELINE", "RATIO", "CPU/EVENT", "THE BASELINE IS"], cells);
    Ok(())
}
