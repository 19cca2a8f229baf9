//! `test`: runs the config's `[[tests]]` as dry runs, with no broker and no secret.

mod compare;

use std::fs::File;

use anyhow::{Context, Result, bail};
use compare::Failure;
use keylane_config::{
    Config,
    routing::Routing,
    test_case::{TestBody, TestCase},
};
use keylane_model::{Event, NO_ROUTE};
use serde::Serialize;
use serde_json::json;

use super::dry_run::{preview_event, read_body};
use crate::{
    args::{Format, Global},
    failure::Reported,
    output::{self, Tone},
    pipeline::load_config,
};

#[derive(clap::Args)]
pub struct Args {
    /// Run only the tests whose name or file holds this text
    filter: Option<String>,
    #[command(flatten)]
    format: Format,
}

#[derive(Serialize)]
struct TestResult<'a> {
    name: &'a str,
    file: String,
    line: usize,
    ok: bool,
    failures: Vec<Failure>,
    /// Why the test could not be run.
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<String>,
}

pub fn run(global: &Global, args: Args) -> Result<()> {
    let config = load_config(global)?;
    let routing = Routing::new(&config.rules);
    let filter = args.filter.as_deref().unwrap_or_default();
    let is_chosen = |test: &&TestCase| {
        let file = test.file.to_string_lossy();
        test.name.contains(filter) || file.contains(filter.trim_start_matches("./"))
    };
    let chosen = config.tests.iter().filter(is_chosen);
    let results = Vec::from_iter(chosen.map(|test| run_test(&config, &routing, test)));
    let failed = results.iter().filter(|result| !result.ok).count();
    let (passed, ok) = (results.len() - failed, failed == 0 && !results.is_empty());
    if args.format.json {
        output::json(&json!({ "ok": ok, "passed": passed, "failed": failed, "tests": results }))?;
    } else if !results.is_empty() {
        results.iter().for_each(print);
        output::line(format!("{passed} passed, {failed} failed."));
    }
    if config.tests.is_empty() {
        bail!("{} has no tests; add a [[tests]] table", global.config_path().display());
    } else if results.is_empty() {
        bail!("no test's name or file holds {filter:?}; `keylane test` alone runs them all");
    }
    if ok { Ok(()) } else { Err(Reported.into()) }
}

fn run_test<'a>(config: &Config, routing: &Routing, test: &'a TestCase) -> TestResult<'a> {
    let (failures, error) = match failures_of(config, routing, test) {
        Ok(failures) => (failures, None),
        Err(error) => (Vec::new(), Some(format!("{error:#}"))),
    };
    let (file, ok) = (test.file.to_string_lossy().into(), failures.is_empty() && error.is_none());
    TestResult { name: &test.name, file, line: test.line, ok, failures, error }
}

fn failures_of(config: &Config, routing: &Routing, test: &TestCase) -> Result<Vec<Failure>> {
    let body = match &test.body {
        TestBody::Text(text) => read_body(text.as_bytes(), config)?,
        TestBody::File(path) => {
            let file = File::open(path).map_err(anyhow::Error::from);
            let body = file.and_then(|file| read_body(file, config));
            body.with_context(|| format!("cannot use {}", path.display()))?
        }
    };
    let sent = Event {
        source: test.source.clone(),
        key: test.key.clone(),
        id: test.id.clone().unwrap_or_default(),
        subject: test.subject.clone(),
        headers: test.headers.clone(),
        query: test.query.clone(),
        ..Event::default()
    };
    let previews = preview_event(config, routing, sent, body);
    let compare = |(route, expected): &(String, Vec<_>)| {
        compare::route(route, expected, &previews, &config.rules)
    };
    Ok(test.expect.iter().flat_map(compare).collect())
}

fn print(result: &TestResult) {
    let TestResult { name, file, line, .. } = result;
    if result.ok {
        return output::toned(&[(Tone::Good, "ok      "), (Tone::Plain, name)]);
    }
    output::toned(&[(Tone::Bad, "FAILED  "), (Tone::Plain, &format!("{name} ({file}:{line})"))]);
    result.error.iter().for_each(|error| output::field("error", error));
    for Failure { route, element, field, expected, actual, detail } in &result.failures {
        let element = element.map(|index| format!("[{index}]")).unwrap_or_default();
        let route = if route == NO_ROUTE { String::new() } else { format!("{route}{element}.") };
        output::toned(&[(Tone::Strong, &format!("  {route}{field}"))]);
        output::field("expected", expected);
        match actual.is_null() {
            true => output::field("actual", "none"),
            false => output::field("actual", actual),
        }
        detail.iter().for_each(|detail| output::field("why", detail));
    }
}
