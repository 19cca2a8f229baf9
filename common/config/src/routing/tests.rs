use std::time::Duration;

use keylane_model::{
    Body, Contention, GroupRule, RouteRule, RunRule, SignalRule, Time,
    limits::{KEY_BYTES, SPLIT_ELEMENTS},
    plan::{Candidate, Delay, RuleValues, Version},
    wire::Scale,
};

use super::*;

fn event() -> Event {
    Event { source: "hook".into(), id: "e1".into(), ..Event::default() }
}

fn rules(edit: impl FnOnce(&mut RouteRule)) -> Rules {
    let mut rule = RouteRule { source: "hook".into(), ..RouteRule::default() };
    edit(&mut rule);
    Rules { routes: [("deploy".into(), rule)].into(), ..Rules::default() }
}

fn plan(body: &str, edit: impl FnOnce(&mut RouteRule)) -> Vec<Candidate> {
    Routing::new(&rules(edit)).plan(&event(), &body.to_owned().into()).candidates
}

/// Each candidate as `route key id fit`.
fn told(candidates: &[Candidate]) -> Vec<String> {
    let tell = |Candidate { route, key, id, fit, .. }: &Candidate| match fit {
        Fit::Matched(_) => format!("{route} {key} {id} matched"),
        Fit::Filtered(why) => format!("{route} {key} {id} filtered: {why}"),
        Fit::Invalid(why) => format!("{route} {key} {id} invalid: {why}"),
        Fit::Unrouted(why) => format!("{route} {key} {id} unrouted: {why}"),
    };
    candidates.iter().map(tell).collect()
}

#[track_caller]
fn assert_one(candidates: &[Candidate], part: &str) {
    let told = told(candidates);
    assert!(told.len() == 1 && told[0].contains(part), "{told:?} lacks {part:?}");
}

fn values(body: &str, edit: impl FnOnce(&mut RouteRule)) -> Result<RuleValues, String> {
    match plan(body, edit).remove(0).fit {
        Fit::Matched(values) => Ok(values),
        Fit::Invalid(why) => Err(why),
        other => panic!("{other:?}"),
    }
}

fn some(source: &str) -> Option<String> {
    Some(source.into())
}

#[test]
fn a_plain_route_takes_the_senders_key_or_its_own_name_and_reads_no_body() {
    let routing = Routing::new(&rules(|_| {}));
    assert!(!routing.needs_body("hook"));
    assert_one(&routing.plan(&event(), &Bytes::new()).candidates, "deploy deploy e1 matched");
    let keyed = Event { key: Some("web".into()), ..event() };
    assert_one(&routing.plan(&keyed, &Bytes::new()).candidates, "deploy web e1 matched");
    assert!(Routing::new(&rules(|rule| rule.version = some("body.v"))).needs_body("hook"));
}

#[test]
fn each_element_has_its_own_fit() {
    let candidates = plan(r#"{"all": [{"k": "a", "n": 1.10}, {"n": 0}, {"n": 2}]}"#, |rule| {
        rule.split = some("body.all");
        rule.when = some("item.n");
        rule.key = some("{{ item.k }}");
    });
    let told = told(&candidates);
    assert_eq!(
        told[..2],
        ["deploy a e1#0 matched", "deploy deploy e1#1 filtered: `when` is false: item.n"]
    );
    assert!(told[2].starts_with("deploy deploy e1#2 invalid: `key`: `item.k` is missing"));
    let json = Body::Inline(r#"{"k":"a","n":1.10}"#.into());
    assert_eq!(candidates[0].item, Some(Item { index: 0, json }));
}

#[test]
fn a_split_without_an_array_is_one_candidate() {
    let split = |body: &str| plan(body, |rule| rule.split = some("body"));
    for nothing in ["null", "[]", ""] {
        assert_one(&split(nothing), "e1 filtered");
    }
    assert_one(&split("{}"), "invalid: `split`: it gives a map");
    assert_one(&split("[1,"), "invalid: `split`: the body is not valid JSON");
    assert_one(&plan("{}", |rule| rule.split = some("body.all")), "`body.all` is missing");
}

#[test]
fn a_split_past_a_limit_admits_none_of_its_elements() {
    let split = |elements: usize, key: &str| {
        plan(&format!("{:?}", vec![0; elements]), |rule| {
            rule.split = some("body");
            rule.key = some(key);
        })
    };
    assert_eq!(split(SPLIT_ELEMENTS, "k").len(), SPLIT_ELEMENTS);
    assert_one(&split(SPLIT_ELEMENTS + 1, "k"), "over 10000 elements");
    assert_one(&split(5000, &"k".repeat(KEY_BYTES)), "bytes in all");
    // Work counts even where it ends in an error.
    assert_one(&split(1000, "{{ ('x' * 20000000)[:1] ~ item.gone }}"), "steps in all");
}

#[test]
fn keys_and_ids_out_of_bounds_are_invalid_under_ones_that_fit() {
    let keyed = |body: &str| plan(body, |rule| rule.key = some("{{ body }}"));
    assert_one(&keyed(""), "deploy deploy e1 invalid: `key`: it is empty");
    assert_one(&keyed(&"k".repeat(KEY_BYTES + 1)), "over the limit");

    let routing = Routing::new(&rules(|rule| rule.split = some("[1, 2]")));
    let with_id = |id: String| routing.plan(&Event { id, ..event() }, &Bytes::new()).candidates;
    let longest = with_id("é".repeat(KEY_BYTES / 2));
    assert!(
        longest.iter().all(|one| one.id.len() <= KEY_BYTES && matches!(one.fit, Fit::Matched(_)))
    );
    assert_ne!(longest[0].id, longest[1].id);
    assert_one(&with_id("i".repeat(KEY_BYTES + 1))[..1], "invalid: the sender's id");
}

#[test]
fn later_templates_see_the_final_key_and_id() {
    let values = values("{}", |rule| {
        rule.key = some("k-{{ id }}");
        rule.id = some("i-{{ id }}");
        rule.run.pool = "{{ key }}.{{ id }}".into();
    });
    assert_eq!(values.unwrap().pool.as_deref(), Some("k-e1.i-e1"));
    assert_one(&plan("a b", |rule| rule.run.pool = "{{ body }}".into()), "no pool name");
}

#[test]
fn a_body_of_json_lines_splits_into_its_lines() {
    let plan = |split: &str, body: &'static str| {
        let label = ("content-type".into(), "Application/X-NDJSON; charset=utf-8".into());
        let rules = rules(|rule| (rule.split, rule.key) = (some(split), some("{{ item }}")));
        let event = Event { headers: vec![label], ..event() };
        Routing::new(&rules).plan(&event, &body.into()).candidates
    };
    for (split, body, items) in [
        ("body", r#"{"a":1.50}"#, &[r#"{"a":1.50}"#][..]),
        ("body", "\u{feff}{\"a\": 1}\r\n\r\n[2]\n\"x\"\n", &[r#"{"a":1}"#, "[2]", "x"]),
        ("body", "[1,2]\n", &["[1,2]"]),
        ("body", "[\n1,\n2\n]", &["1", "2"]),
        ("body.list", r#"{"list":[1,2]}"#, &["1", "2"]),
    ] {
        assert_eq!(Vec::from_iter(plan(split, body).iter().map(|own| &*own.key)), items, "{body}");
    }
    assert_one(&plan("body", "\n"), "no elements");
    assert_one(&plan("body", "1\n\n{oops\n2"), "line 3 of the body is not valid JSON");
}

#[test]
fn versions_are_exact_numbers_or_timestamps() {
    let version =
        |body| values(body, |rule| rule.version = some("body")).map(|values| values.version);
    for (body, nanos) in [
        ("18446744073709551617", 18_446_744_073_709_551_617_000_000_000),
        ("1700000000.123456789", 1_700_000_000_123_456_789),
        (r#""-042""#, -42_000_000_000),
        ("1970-01-01T01:00:01.5+01:00", 1_500_000_000),
        ("1970-01-01 00:00:02", 2_000_000_000),
        ("Thu, 01 Jan 1970 00:00:03 GMT", 3_000_000_000),
        ("1970-01-01 00:00:04 UTC", 4_000_000_000),
        ("1970-01-01 02:00:05 +0200", 5_000_000_000),
        ("1969-12-31 18:30:06.5 -05:30 EST", 6_500_000_000),
    ] {
        assert_eq!(version(body), Ok(Some(Version(nanos))), "{body}");
    }
    for body in ["v1", "1.2.3", "null", "true", "1e999999999"] {
        assert!(version(body).unwrap_err().starts_with("`version`"), "{body}");
    }
}

#[test]
fn a_delay_is_a_duration_or_a_time() {
    let due = Ok(Delay::Until(Time(1_900_000_000_000_000)));
    assert_eq!(parse_delay("1m 30s"), Ok(Delay::For(Duration::from_secs(90))));
    assert_eq!(parse_delay("1.5"), Ok(Delay::For(Duration::from_millis(1500))));
    for text in ["2030-03-17T17:46:40Z", "2030-03-17 19:46:40 +0200", "1900000000", "1900000000000"]
    {
        assert_eq!(parse_delay(text), due, "{text}");
    }
    assert!(parse_delay("2030-03-17 19:46:40 CST").is_err());
    assert_one(
        &plan("soon", |rule| rule.delay = some("{{ body }}")),
        "`delay`: \"soon\" is neither",
    );
}

#[test]
fn changed_and_contention_compare_values_not_layout() {
    let values = |body| {
        let (writer, value) = ("{{ body.by }}".into(), "{{ body.v }}".into());
        let contention = Contention { writer, value, limit: 1, window: Duration::ZERO };
        values(body, |rule| {
            (rule.changed, rule.contention) = (some("{{ body }}"), Some(contention))
        })
    };
    let first = values(r#"{"by":"a","v":[1]}"#).unwrap();
    assert_eq!(values(r#"{ "by": "a", "v": [ 1 ] }"#).unwrap(), first);
    let other = values(r#"{"by":"a","v":[2]}"#).unwrap();
    assert!(other.changed != first.changed && other.write != first.write);
}

#[test]
fn a_signal_scales_by_whole_numbers_only() {
    let scale = |body, source| {
        let signal =
            SignalRule { group: "db".into(), scale_by: some(source), scale_to: None, deploy: None };
        values(body, |rule| rule.signal = Some(signal)).map(|values| values.signal.unwrap().scale)
    };
    for (body, by) in [("+2", 2), ("-3", -3), ("2.0", 2), (r#""5""#, 5)] {
        assert_eq!(scale(body, "body"), Ok(Some(Scale::By(by))), "{body}");
    }
    assert_eq!(scale("", "+2"), Ok(Some(Scale::By(2))));
    for body in ["2.5", "2.00000000000000000001", "two", "true", "null", "", "1e30"] {
        assert!(scale(body, "body").unwrap_err().starts_with("`scale_by`"), "{body}");
    }
}

#[test]
fn an_event_that_no_route_may_use_says_why() {
    let routing = Routing::new(&Rules { sealed: ["hook".into()].into(), ..rules(|_| {}) });
    let plan = |event| routing.plan(&event, &Bytes::new());
    let caused =
        |cause: &str| Event { headers: vec![(header::CAUSE.into(), cause.into())], ..event() };
    assert_one(&plan(Event { source: "hooks".into(), ..event() }).candidates, "mean \"hook\"");
    assert_one(&plan(Event { direct: true, ..event() }).candidates, "_ _ e1 unrouted");
    assert_one(
        &plan(Event { flaw: some("torn"), ..event() }).candidates,
        "deploy e1 invalid: torn",
    );
    assert_one(&plan(caused("nonsense")).candidates, "invalid: the Keylane-Cause");
    assert_eq!(plan(caused("1f/a")).cause, Some(Cause { root: 31, path: vec!["a".into()] }));
}

#[test]
fn a_rule_that_does_not_compile_spoils_only_its_route() {
    let mut rules = rules(|rule| rule.key = some("{{"));
    rules
        .routes
        .insert("other".into(), RouteRule { source: "hook".into(), ..RouteRule::default() });
    let candidates = Routing::new(&rules).plan(&event(), &Bytes::new()).candidates;
    assert_one(&candidates[..1], "invalid: `key`: syntax error");
    assert_one(&candidates[1..], "other other e1 matched");
}

#[test]
fn a_replay_plans_one_element_of_one_route() {
    let routing =
        Routing::new(&rules(|rule| (rule.split, rule.key) = (some("body"), some("{{ item }}"))));
    let body = Bytes::from("[5, 6]");
    let planned = routing.plan(&event(), &body).candidates;
    let replan = |route, item| routing.replan(route, &event(), &body, item).candidates;
    assert_eq!(replan("deploy", planned[1].item.as_ref()), planned[1..]);
    assert_eq!(replan(NO_ROUTE, None), planned);
    assert_one(&replan("gone", None), "no longer exists");
}

#[test]
fn a_member_runs_in_its_hosts_pool() {
    let group = GroupRule {
        min: 0,
        max: 1,
        count: 1,
        version: "v1".into(),
        hosts: Vec::new(),
        parallel: 1,
        start: RunRule { pool: "on-{{ host }}".into(), ..RunRule::default() },
        ..GroupRule::default()
    };
    let routing =
        Routing::new(&Rules { groups: [("db".into(), group)].into(), ..Rules::default() });
    let member =
        Member { group: "db".into(), index: 0, version: "v1".into(), host: Some("a".into()) };
    assert_eq!(routing.member_pool(&member, Step::Start), Ok("on-a".into()));
    assert_eq!(routing.member_pool(&member, Step::Stop), Ok("default".into()));
    let homeless = routing.member_pool(&Member { host: None, ..member }, Step::Start);
    assert!(homeless.unwrap_err().contains("`host` is missing"));
}
