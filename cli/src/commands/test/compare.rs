//! Holds what a test expects of a route against the dry run.

use keylane_config::test_case::Expectation;
use keylane_model::{NO_ROUTE, RouteRule, Rules};
use serde::Serialize;
use serde_json::{Value, json};

use crate::commands::dry_run::Preview;

#[derive(Serialize)]
pub struct Failure {
    pub route: String,
    /// Which of several events of the route it is about.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub element: Option<usize>,
    pub field: String,
    pub expected: Value,
    /// Null if the route gave no such value.
    pub actual: Value,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub detail: Option<String>,
}

pub fn route(
    route: &str,
    expected: &[Expectation],
    all: &[Preview],
    rules: &Rules,
) -> Vec<Failure> {
    let failure = |field: &str, expected: Value, actual: Value, detail: Option<String>| Failure {
        route: route.into(),
        element: None,
        field: field.into(),
        expected,
        actual,
        detail,
    };
    let (rule, own) =
        (rules.routes.get(route), Vec::from_iter(all.iter().filter(|it| &*it.route == route)));
    if own.is_empty() {
        let (actual, detail) = match all.first() {
            Some(first) if route == NO_ROUTE => {
                ("routed".into(), Some(format!("the route {} reads its source", first.route)))
            }
            _ if rule.is_none() => (Value::Null, Some("there is no such route".into())),
            Some(first) if first.result == "handshake" => {
                (first.result.into(), first.detail.clone())
            }
            _ => (Value::Null, Some("the event does not reach this route".into())),
        };
        return vec![failure("result", expected[0]["result"].clone(), actual, detail)];
    }
    if own.len() != expected.len() {
        let detail = match &own[..] {
            [only] if only.detail.is_some() => only.detail.clone(),
            _ => Some("give a list, with one entry for each element of a `split`".into()),
        };
        return vec![failure("events", expected.len().into(), own.len().into(), detail)];
    }
    let mut failures = Vec::new();
    for (index, (expected, preview)) in expected.iter().zip(&own).enumerate() {
        for (field, expected, actual) in differences(expected, &actual_fields(preview, rule)) {
            let detail = preview.detail.clone().filter(|_| field == "result");
            let element = (own.len() > 1).then_some(index);
            failures.push(Failure { element, ..failure(&field, expected, actual, detail) });
        }
    }
    failures
}

/// What `try` shows, and the values that it leaves out because no template gave them.
fn actual_fields(preview: &Preview, rule: Option<&RouteRule>) -> Value {
    let mut fields = json!(preview);
    let runs = preview.result == "matched" && fields["part"].is_null();
    if let Some(rule) = rule.filter(|rule| runs && rule.signal.is_none()) {
        let pool = &*rule.run.pool;
        for (name, value) in [("pool", json!(pool)), ("weight", json!(1)), ("priority", json!(0))] {
            if fields[name].is_null() {
                fields[name] = value;
            }
        }
    }
    fields
}

/// Each field that differs, with its expected and its actual value. After a wrong result, the
/// other fields would only repeat that.
fn differences(expected: &Expectation, actual: &Value) -> Vec<(String, Value, Value)> {
    let mut found = Vec::new();
    let mut check = |field: String, expected: &Value, actual: &Value| {
        let actual = if actual.is_number() { actual.to_string().into() } else { actual.clone() };
        let fits = match (expected.as_str(), actual.as_str()) {
            (Some(part), Some(whole)) if field == "detail" => whole.contains(part),
            _ => *expected == actual,
        };
        found.extend((!fits).then(|| (field, expected.clone(), actual)));
    };
    let has_result = expected["result"] == actual["result"];
    for (field, value) in expected.iter().filter(|(field, _)| has_result || *field == "result") {
        let Some(entries) = value.as_object() else {
            check(field.clone(), value, &actual[field]);
            continue;
        };
        for (name, value) in entries {
            let is_named =
                |own: &str| own == name || (field == "headers" && own.eq_ignore_ascii_case(name));
            let own = actual[field].as_object().into_iter().flatten().find(|it| is_named(it.0));
            check(format!("{field}.{name}"), value, own.map_or(&Value::Null, |it| it.1));
        }
    }
    found
}
