//! What events cost, counted in steps.

use std::io::Write;

use flate2::{Compression, write::GzEncoder};
use keylane_model::RouteRule;

use super::*;
use crate::budget::{Budget, EVENT_STEPS, Usage};

fn when(text: &str) -> RouteRule {
    RouteRule { source: "hook".into(), when: Some(text.into()), ..RouteRule::default() }
}

fn changed(text: &str) -> RouteRule {
    RouteRule { source: "hook".into(), changed: Some(text.into()), ..RouteRule::default() }
}

fn run(budget: Budget, routes: &[RouteRule], body: impl Into<Bytes>) -> (Vec<String>, Usage) {
    let routes = routes.iter().zip(0..).map(|(rule, n)| (format!("r{n}").into(), rule.clone()));
    let routing = Routing::new(&Rules { routes: routes.collect(), ..Rules::default() });
    let event = Event { source: "hook".into(), id: "e1".into(), ..Event::default() };
    let (plan, usage) = budget::within(budget, || routing.plan(&event, &body.into()));
    let fits = plan.candidates.into_iter().map(|candidate| match candidate.fit {
        Fit::Matched(_) => "matched".into(),
        Fit::Filtered(_) => "filtered".into(),
        Fit::Invalid(why) | Fit::Unrouted(why) => why,
    });
    (fits.collect(), usage)
}

fn gzip(text: &str) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

fn two_versions(depth: usize, filler: &str) -> String {
    let side = |end| format!("{}{filler}{end}{}", "[ ".repeat(depth), "]".repeat(depth));
    format!(r#"{{"old": {}, "new": {}}}"#, side(1), side(2))
}

#[test]
fn depth_does_not_multiply_the_cost_of_a_body() {
    let filler = r#"{"id": 1, "tags": ["a]", "b\"}"]}, "#.repeat(2000);
    let [flat, deep] = [1, 120].map(|depth| {
        let (fits, usage) =
            run(Budget::Full, &[when("body.old != body.new")], two_versions(depth, &filler));
        assert_eq!(fits, ["matched"]);
        usage.steps
    });
    assert!(deep < flat + flat / 10, "{flat} and {deep}");
}

#[test]
fn values_that_are_written_differently_are_still_equal() {
    let filler = r#"{"a":1,"b":[2]},"#.repeat(500);
    let body = format!(r#"{{"old":[{filler}{{"a":1.0,"b":2}}],"new":[{filler}{{"b":2,"a":1}}]}}"#);
    assert_eq!(run(Budget::Full, &[when("body.old == body.new")], body).0, ["matched"]);
}

#[test]
fn a_usual_event_is_quick_and_a_packed_one_pays_for_what_it_unpacks() {
    let route = [when("body.old != body.new")];
    let (fits, usage) = run(Budget::Quick, &route, two_versions(3, &"12345,".repeat(200)));
    assert!(fits == ["matched"] && !usage.ran_out);

    let text = two_versions(40, &format!("\"{}\",", "x".repeat(2 << 20)));
    let level = ruzstd::encoding::CompressionLevel::Fastest;
    for packed in [gzip(&text), ruzstd::encoding::compress_to_vec(text.as_bytes(), level)] {
        assert!(run(Budget::Quick, &route, packed.clone()).1.ran_out);
        assert!(run(Budget::Ordinary, &route, packed.clone()).0[0].contains("holding up"));
        let (fits, usage) = run(Budget::Full, &route, packed);
        assert!(fits == ["matched"] && usage.excess > 0);
    }
}

#[test]
fn work_in_proportion_to_a_body_is_ordinary() {
    let record = |n| format!(r#"{{"id":{n},"name":"user {n}","tags":["a","b"],"paid":true}}"#);
    let body = format!("[{}]", Vec::from_iter((0..5000).map(record)).join(","));
    let split = RouteRule {
        split: Some("body".into()),
        key: Some("{{ item.name | lower }}".into()),
        id: Some("{{ item.id }}".into()),
        ..when("item.paid and 'a' in item.tags")
    };
    for route in [
        split,
        changed("{{ body | sha256 }}"),
        changed("{{ body | map(attribute='id') | sort | join(',') }}"),
        changed("{{ body | sort(attribute='name') | last }}"),
        changed("{% for x in body if x.paid %}{{ x.name.upper() }}{% endfor %}"),
    ] {
        let (fits, usage) = run(Budget::Ordinary, std::slice::from_ref(&route), body.clone());
        assert!(fits.iter().all(|fit| fit == "matched"), "{route:?}: {usage:?}");
    }
    assert_eq!(run(Budget::Ordinary, &[when("body[-1].paid")], gzip(&body)).0, ["matched"]);
}

/// Each of these does thousands of times the work of reading its body.
#[test]
fn no_operator_filter_or_method_works_for_free() {
    let text = "é,".repeat(20_000);
    let list = "1,".repeat(5000);
    let body = format!(r#"{{"text":"{text}","list":[{list}1],"nested":[["{text}"]]}}"#);
    let in_loop = [
        "text[i]",
        "text[-1]",
        "text[:1]",
        "body.text[-1]",
        "'z' in text",
        "text < text",
        "text is lower",
        "text ~ ''",
        "text | length",
        "text | upper",
        "text | sha256",
        "text.count('z')",
        "text.split(',')",
        "text.rsplit(',')",
        "text.partition('z')",
        "'1'.zfill(100000)",
        "text | urldecode",
        "text is matches('z$')",
        "'a' is matches('a' ~ i)",
        "[nested, nested] | groupby('0')",
        "[text] | map('split', ',')",
        "[text, 'a'] | max",
        "nested == nested",
        "nested < nested",
        "nested | string",
        "nested | pprint",
        "[nested, nested] | sort",
        "[nested, nested] | unique",
        "[nested].count(nested)",
        "{'a': nested} | urlencode",
        "'%s' | format(nested)",
        "'{}'.format(nested)",
        "''.join(nested)",
        "body[text]",
        "body.list[4990:] | first",
        "([1] * 100000)[99990:] | first",
    ];
    let is_free = |expression: &&str| {
        let template = format!(
            "{{% set text = body.text %}}{{% set nested = body.nested %}}\
             {{% for i in range(4000) %}}{{% set x = {expression} %}}{{% endfor %}}"
        );
        !run(Budget::Ordinary, &[changed(&template)], body.clone()).1.ran_out
    };
    assert_eq!(Vec::from_iter(in_loop.into_iter().filter(is_free)), [""; 0]);
    for expression in ["body.text.strip(body.text)", "body.text | trim(body.text)"] {
        let (fits, usage) = run(Budget::Ordinary, &[when(expression)], body.clone());
        assert!(usage.ran_out, "{expression}: {fits:?}");
    }
}

#[test]
fn routes_and_elements_share_one_budget_and_a_simple_route_still_works() {
    let third = when("([0] * body.n) | length > 0");
    let body = format!(r#"{{"n":{},"list":[1,2,3]}}"#, EVENT_STEPS / 3);
    let routes = [third.clone(), third.clone(), third.clone(), when("body.list[0] == 1")];
    let (fits, usage) = run(Budget::Full, &routes, body.clone());
    assert!(fits[2].contains("steps in all"), "{fits:?}");
    assert_eq!([&fits[0], &fits[1], &fits[3]], ["matched"; 3]);
    assert!(usage.steps < EVENT_STEPS + 1000);

    let (fits, _) =
        run(Budget::Full, &[RouteRule { split: Some("body.list".into()), ..third }], body);
    assert!(matches!(&fits[..], [why] if why.contains("steps in all")), "{fits:?}");
}

#[test]
fn a_namespace_keeps_its_values_but_cannot_nest_them_without_end() {
    let render = |first: &str, next: &str, rounds: u32, last: &str| {
        let template = Template::compile(&format!(
            "{{% set ns = namespace(x={first}) %}}{{% for i in range({rounds}) %}}\
             {{% set ns.x = {next} %}}{{% endfor %}}{{{{ {last} }}}}"
        ));
        template?.render(&Scope::new(&Event::default(), &r#"{"b":1.50,"a":2}"#.into()))
    };
    assert_eq!(render("[]", "ns.x + [(i, body)]", 1, "ns.x").unwrap(), r#"[[0,{"b":1.50,"a":2}]]"#);
    assert_eq!(render("0", "[body] | groupby('a') | first", 1, "ns.x.grouper").unwrap(), "2");
    assert_eq!(render("[1]", "ns.x[:]", 50_000, "ns.x").unwrap(), "[1]");
    for next in ["[ns.x]", "{'a': ns.x}", "ns", "ns.x | zip([1])"] {
        assert!(render("[1]", next, 50_000, "1").unwrap_err().contains("nested deeper"), "{next}");
    }
}
