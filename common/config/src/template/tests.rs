use bytes::Bytes;
use keylane_model::{Event, Member};
use proptest::{prelude::*, test_runner::RngSeed};

use super::{
    action::{Action, Compiled},
    *,
};
use crate::{
    resolved::{self, ActionKind, Process},
    secret::Secret,
};

const BODY: &str = r#"{
    "ref": "refs/heads/main", "n": 7, "count": "12", "price": 10.50, "yes": true, "nothing": null,
    "huge": 1234567890123456789012345678901234567890123, "half": "\ud800",
    "items": [{"id": 1.10, "on": true}, {"id": 2e3, "on": false}], "Value": "djI="
}"#;

fn scope(body: &str) -> Scope {
    let event = Event {
        source: "hook".into(),
        id: "e1".into(),
        key: Some("web".into()),
        headers: vec![("x-github-event".into(), "push".into())],
        query: vec![("by".into(), "2".into())],
        ..Event::default()
    };
    Scope::new(&event, &Bytes::copy_from_slice(body.as_bytes()))
}

fn render(source: &str) -> Result<String, String> {
    Template::compile(source)?.render(&scope(BODY))
}

/// Renders with `value` as `body.v`.
fn placed(
    compile: fn(&str) -> Result<Template, String>,
    source: &str,
    value: &str,
) -> Result<String, String> {
    compile(source)?.render(&scope(&serde_json::json!({ "v": value }).to_string()))
}

#[track_caller]
fn assert_refused<T: std::fmt::Debug>(result: Result<T, String>, cause: &str) {
    let why = result.unwrap_err();
    assert!(why.contains(cause), "{why:?} lacks {cause:?}");
}

#[test]
fn values_print_as_the_sender_wrote_them() {
    for (source, expected) in [
        ("{{ source }} {{ key }} {{ id }} {{ query.by }}\n", "hook web e1 2\n"),
        ("{{ headers['X-GitHub-Event'] }}", "push"),
        ("{{ body.price }} {{ body.yes }} {{ body.nothing }}", "10.50 true null"),
        ("{{ body.price ~ body.yes ~ body.nothing }}", "10.50truenull"),
        ("{{ body.huge }}", "1234567890123456789012345678901234567890123"),
        ("{{ body.huge[-3:] }} {{ body.ref[:4] }} {{ body.items[-1].id }}", "123 refs 2e3"),
        ("{{ body.items }}", r#"[{"id":1.10,"on":true},{"id":2e3,"on":false}]"#),
        ("{{ {'p': body.price, 'r': '<\"'} | tojson }}", r#"{"p":10.50,"r":"<\""}"#),
        ("{{ body.items | map(attribute='id') | join(',') }}", "1.10,2e3"),
        ("{{ body.price | string | replace('.', '_') }}", "10_50"),
        (
            "{{ body.price * 2 }} {{ body.n - 2 }} {{ -body.n }} {{ body.price | int }}",
            "21.0 5 -7 10",
        ),
    ] {
        assert_eq!(render(source).as_deref(), Ok(expected), "{source}");
    }
}

#[test]
fn filters_methods_and_statements_work() {
    for (source, expected) in [
        ("{{ body.Value | b64decode }}|{{ body.nothing | b64decode }}", "v2|"),
        ("{{ ('[5]' | b64encode | b64decode | fromjson)[0] }}", "5"),
        ("{{ ('abc' | sha256)[:8] }}", "ba7816bf"),
        ("{{ body.a.b.c | lower | default('x') }} {{ body.a or 'y' }}", "x y"),
        ("{{ body.ref.split('/')[-1].upper() }}", "MAIN"),
        ("{{ body.ref.removeprefix('refs/heads/') }} {{ body.get('a', 3) }}", "main 3"),
        ("{{ 'a b/c' | urlencode }}", "a%20b/c"),
        (
            "{% for i in body.items if i.on %}{{ loop.index }}:{{ i.id }}{% else %}-{% endfor %}",
            "1:1.10",
        ),
        ("{% set x %}<{{ key }}>{% endset %}{{ x }}{{ '!' if body.n > 9 }}", "<web>"),
        ("{{ body.items | selectattr('id', 'gt', 5) | list | length }}", "1"),
        ("{{ body.items | map(attribute='id') | sum }}", "2001.1"),
    ] {
        assert_eq!(render(source).as_deref(), Ok(expected), "{source}");
    }
}

#[test]
fn a_missing_value_is_named_wherever_it_is_used() {
    for source in [
        "{{ body.gone }}",
        "{{ body.gone.deeper[0] }}",
        "{{ 'a' ~ body.gone }}",
        "{{ body.gone | lower | tojson }}",
        "{{ body.gone.lower() }}",
        "{{ body.gone + 1 }}",
        "{{ body.gone[:7] }}",
        "{{ [body.gone] | join }}",
        "{{ {'a': body.gone} }}",
        "{{ 1 if body.gone == 1 else 2 }}",
        "{% for x in body.gone %}{% endfor %}",
    ] {
        assert_refused(render(source), "`body.gone` is missing");
    }
    assert_refused(render("{{ headers['x-gone'] }}"), "x-gone");
    assert_refused(render("{{ subject }}"), "`subject` is missing");
    assert_refused(Expression::compile("body.gone").unwrap().value(&scope(BODY)), "`body.gone`");
    assert_refused(Template::compile("{{ body.a }}").unwrap().render(&scope("hi")), "plain text");
}

#[test]
fn a_missing_value_is_false_in_a_condition() {
    for (source, expected) in [
        ("body.gone", false),
        ("not body.gone.deeper", true),
        ("body.gone == body.also_gone", false),
        ("body.gone != 'closed'", true),
        ("body.gone < 5 or body.gone >= 5 or body.nothing < 5", false),
        ("body.gone | length > 0 or body.yes", true),
        ("body.gone.startswith('a') or body.gone is startingwith('a')", false),
        ("'a' in body.gone or body.gone in 'abc'", false),
        ("'a' not in body.gone", true),
        ("body.gone + 1 > 0", false),
        ("body.nothing is defined and body.nothing == null", true),
        ("body.price > 10 and body.price == 10.5 and body.price in [1, 10.5]", true),
        ("body.count > 9 and body.huge > 1e42 and body.price is number", true),
        ("1 < body.n < 9 and not (1 < body.n < 5) and not (8 < body.n < 9)", true),
        ("'n' in body and 'heads' in body.ref and body.items[0] == {'id': 1.1, 'on': true}", true),
    ] {
        let holds = Condition::compile(source).unwrap().holds(&scope(BODY));
        assert_eq!(holds, Ok(expected), "{source}");
    }
}

#[test]
fn what_cannot_be_read_fails_only_where_it_is_read() {
    assert_refused(render("{{ body.half }}"), "surrogate");
    assert_refused(render("{{ body.ref > 5 }}"), "cannot be ordered");
    let broken = scope("{oops");
    assert_refused(Condition::compile("body.a").unwrap().holds(&broken), "not valid JSON");
    assert_eq!(Condition::compile("key == 'x' and body.a").unwrap().holds(&broken), Ok(false));
    assert_eq!(Template::compile("{{ body }}").unwrap().render(&broken).unwrap(), "{oops");
}

#[test]
fn mistakes_are_found_at_compile_time() {
    assert_refused(Template::compile("{{ boddy.a }}"), "did you mean `body`");
    assert_refused(Template::compile("{{ body | b64decod }}"), "did you mean `b64decode`");
    assert_refused(Template::compile("{{ body | _print }}"), "unknown");
    assert_refused(Template::compile("{{ body.a "), "syntax error");
    assert_refused(Template::compile("{% include 'x' %}"), "not available");
    assert_refused(Expression::compile("ref == 'main'"), "`body.ref`");
    assert_refused(Expression::compile("{{ body.a }}"), "leave out");
    assert_refused(Template::compile_subject("a.*"), "wildcard");
    assert_refused(Template::compile_url("example.com/x"), "no scheme");
}

#[test]
fn work_and_output_are_bounded() {
    let nested = "{% for a in range(9999) %}{% for b in range(9999) %}{% endfor %}{% endfor %}";
    assert_refused(render(nested), "steps");
    assert_refused(
        render("{% set x = 'x' * 1000000 %}{% for a in range(70) %}{{ x }}{% endfor %}"),
        "prints more",
    );
}

#[test]
fn a_template_knows_what_it_uses() {
    assert_eq!(Template::compile("a { b }").unwrap().literal(), Some("a { b }"));
    assert!(Template::compile("{% if body %}{% endif %}").unwrap().uses_body());
    assert!(!Template::compile("body {{ item.body }}").unwrap().uses_body());
}

#[test]
fn scopes_derive_from_each_other() {
    let template = Template::compile("{{ key }} {{ id }} {{ item.a }} {{ body[1] }}").unwrap();
    let element = scope("").with_item(&Bytes::from(r#"{"a":1.0}"#));
    let binary = Scope::new(&Event::default(), &Bytes::from_static(b"\xff"));
    let array = Scope::batch_array([&element, &scope("a=1"), &scope("hi"), &binary]);
    assert_eq!(array, r#"[{"a":1.0},{"a":"1"},"hi",{"base64":"/w=="}]"#);
    let batch = element.with_key_and_id(&"k".into(), &"i".into()).with_batch(&array);
    assert_eq!(template.render(&batch).unwrap(), r#"k i 1.0 {"a":"1"}"#);

    let member = Member { group: "db".into(), index: 2, version: "v1".into(), host: None };
    let template = Template::compile("{{ group }}{{ index }}{{ version }}{{ host | d('-') }}");
    assert_eq!(template.unwrap().render(&Scope::member(&member)).unwrap(), "db2v1-");
}

#[test]
fn a_value_stays_in_its_part_of_a_url() {
    let url = |source, value| placed(Template::compile_url, source, value);
    for (source, value, expected) in [
        ("http://h/a/{{ body.v }}/b", "x/../y?z", "http://h/a/x%2F..%2Fy%3Fz/b"),
        ("http://h/?q={{ body.v }}", "a&b=c #", "http://h/?q=a%26b%3Dc%20%23"),
        ("http://h/?q={{ body.v }}", "..", "http://h/?q=.."),
        ("http://h/?q={{ body.v | urlencode }}", "a b", "http://h/?q=a%20b"),
        ("http://h/r/{{ body.v | urlencode }}", "o/n", "http://h/r/o/n"),
        ("https://{{ body.v }}.example/x", "eu-1", "https://eu-1.example/x"),
        ("http://{{ body.v }}/", "h:8080", "http://h:8080/"),
        ("{{ body.v }}", "https://h/a/?b=c%20d", "https://h/a/?b=c%20d"),
        ("{{ body.v }}/k/{{ body.v }}", "http://h", "http://h/k/http%3A%2F%2Fh"),
    ] {
        assert_eq!(url(source, value).as_deref(), Ok(expected), "{source}");
    }
    for value in ["..", ".", ""] {
        assert_refused(url("http://h/a/{{ body.v }}/b", value), "path segment");
        assert_refused(url("http://h/a/{{ body.v }}", value), "path segment");
    }
    assert_refused(url("http://h/a/{{ body.v | urlencode }}", "../b"), "path segment");
    assert_refused(url("https://{{ body.v }}.example/", "other.test/"), "part of a host");
    assert_refused(url("https://api.example{{ body.v }}", "@other.test"), "part of a host");
    assert_refused(url("http://{{ body.v }}/x", ""), "empty host");
    assert_refused(url("{{ body.v }}", "file:///x"), "no http");
}

#[test]
fn subjects_and_headers_refuse_what_would_change_their_meaning() {
    let subject = |value| placed(Template::compile_subject, "{{ body.v }}.out", value);
    assert_eq!(subject("eu.web").unwrap(), "eu.web.out");
    for value in ["*", "a.>", "a b", "a\r\nPUB", "", "a.", "$JS.API"] {
        assert!(subject(value).is_err(), "{value:?}");
    }
    assert_refused(placed(Template::compile_header, "{{ body.v }}", "a\r\nb: c"), "line break");
}

#[test]
fn an_action_renders_to_plain_data_and_keeps_its_secrets() {
    let exec = |argument: &str| {
        let env = [("TOKEN".into(), resolved::Value::Secret(Secret::Env("T".into())))];
        let process = Process { env: env.into(), dir: ".".into() };
        Compiled::compile(&ActionKind::Exec { argv: vec!["run".into(), argument.into()], process })
    };
    let action = exec("{{ body.ref }}").unwrap();
    assert!(action.uses_body() && !exec("{{ key }}").unwrap().uses_body());
    let Action::Exec { argv, env, .. } = action.render(&scope(BODY)).unwrap() else { panic!() };
    assert_eq!(argv, ["run", "refs/heads/main"]);
    assert!(matches!(&env[..], [(_, action::Value::Secret(Secret::Env(name)))] if name == "T"));
    assert_refused(action.render(&scope("{}")), "`exec[1]`: `body.ref` is missing");
    assert_refused(action.render(&scope(r#"{"ref":"\u0000"}"#)), "NUL");
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(5),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn any_value_arrives_whole_in_path_and_query(value in "[a0-9/\\\\?#&=%+@:. \\x00\né]{1,8}") {
        prop_assume!(value != "." && value != "..");
        let source = "http://h/a/{{ body.v }}/b?q={{ body.v }}";
        let url = url::Url::parse(&placed(Template::compile_url, source, &value).unwrap()).unwrap();
        let decoded = |part| percent_encoding::percent_decode_str(part).decode_utf8().unwrap();
        let path: Vec<_> = url.path_segments().unwrap().map(decoded).collect();
        prop_assert_eq!(path, ["a", &value, "b"]);
        prop_assert_eq!(Vec::from_iter(url.query_pairs()), [("q".into(), value.as_str().into())]);
    }
}
