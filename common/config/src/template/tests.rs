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
        "{{ body.gone == 1 }}",
        "{{ 1 < body.gone < 5 }}",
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
fn a_missing_value_is_compared_under_if_as_in_a_condition() {
    for (test, expected) in [
        ("body.gone == 1", false),
        ("body.gone != 1", true),
        ("not body.gone > 1", true),
        ("body.yes and body.gone | length >= 0", false),
        ("body.gone in [1] or body.yes", true),
        ("'a' not in body.gone", true),
        ("1 < body.gone < 5", false),
        ("(body.gone == 1 if body.yes else true)", false),
    ] {
        for source in [
            format!("{{% if {test} %}}true{{% else %}}false{{% endif %}}"),
            format!("{{% if false %}}{{% elif {test} %}}true{{% else %}}false{{% endif %}}"),
            format!("{{% for x in [1] if {test} %}}true{{% else %}}false{{% endfor %}}"),
            format!("{{{{ true if {test} else false }}}}"),
        ] {
            assert_eq!(render(&source), Ok(expected.to_string()), "{source}");
        }
    }
}

#[test]
fn text_has_more_of_pythons_methods_and_can_be_matched_and_decoded() {
    for (source, expected) in [
        ("body.ref.rsplit('/', 1)", r#"["refs/heads","main"]"#),
        ("body.ref.rsplit('/')", r#"["refs","heads","main"]"#),
        ("body.ref.split('/', maxsplit=1)", r#"["refs","heads/main"]"#),
        ("' a b  c '.rsplit(maxsplit=1)", r#"[" a b","c"]"#),
        (
            "[body.ref.partition('/'), 'a'.rpartition('/')]",
            r#"[["refs","/","heads/main"],["","","a"]]"#,
        ),
        ("[body.n.zfill(3), '-5'.zfill(3), 'long'.zfill(3)]", r#"["007","-05","long"]"#),
        ("body.items | join(',', attribute='id')", "1.10,2e3"),
        ("'a+b%2Bc%2F%C3%A9%zz' | urldecode", "a b+c/é%zz"),
        ("'1 + 1/é%' | urlencode | urldecode", "1 + 1/é%"),
        (
            "[body.ref is matches('^refs/(heads|tags)/'), body.ref is matches('^heads')]",
            "[true,false]",
        ),
        (
            r"[body.price is matches('^\d+\.\d0$'), body.ref is not matches('(?i)MAIN')]",
            "[true,false]",
        ),
        (
            "[body.gone is matches(''), body.nothing is matches(''), key is matches('^' ~ key)]",
            "[false,false,true]",
        ),
        ("['ab', 'b'] | select('matches', '^b')", r#"["b"]"#),
        ("body.items | rejectattr('id', 'matches', 'e') | length", "1"),
    ] {
        assert_eq!(render(&format!("{{{{ {source} }}}}")).as_deref(), Ok(expected), "{source}");
    }
    assert_refused(render("{{ '%E9' | urldecode }}"), "not UTF-8");
    assert_refused(render("{{ key is matches('(' ~ key) }}"), "unclosed group");
    assert_refused(Template::compile("{{ key is matches('(') }}"), "unclosed group");
    assert_refused(
        Template::compile("{{ body | select('matches', '(a{999}){999}') }}"),
        "too large",
    );
}

#[test]
fn what_would_fail_on_every_event_is_a_fault() {
    let fault = |source: &str| Template::compile(source).unwrap().fault(Some("tenant"));
    for (source, words) in [
        ("body.ref.nosuch()", "the method `nosuch` is unknown"),
        ("body.ref.startwith('a' if body.a else 'b')", "did you mean `startswith`"),
        ("headers.lower()", "the method `lower`"),
        ("body.ref.lower(1)", "too many"),
        ("body.ref.replace(body.a)", "missing argument"),
        ("body.ref.split(by='/')", "`by`"),
        ("body | tojson(indent=2)", "the filter `tojson`"),
        ("body | sort(atribute=body.a)", "atribute"),
        ("body.n | round(1, 'up')", "common, ceil or floor"),
        ("body | map('nosuch')", "the filter `nosuch` is unknown"),
        ("body | map('replace', 'a')", "the filter `replace`"),
        ("body | selectattr('a', 'equals', 1)", "the test `equals` is unknown"),
        ("body | select('eq')", "the test `eq`"),
        ("body.n is divisibleby", "missing argument"),
        ("'%s %s' | format(key)", "the filter `format`"),
        ("'{:.2z}'.format(body.n)", "the method `format`"),
        ("'%s' % key", "| format"),
        ("query.n + 1", "| int"),
        ("headers['x-n'] / 2", "| int"),
        ("body.n // 0", "zero"),
        ("-key", "| int"),
        ("range()", "`range`"),
        ("dict(1)", "`dict`"),
        ("key.lower", "brackets"),
        ("loop.index", "inside a `for`"),
        ("body['a']()", "no function"),
        ("headers['Authorization']", "removed"),
        ("query.token", "removed"),
        ("tenant", "give the route"),
    ] {
        let found = fault(&format!("{{{{ {source} }}}}")).expect(source);
        let told = format!("{}; {}", found.problem, found.hint).replace('\'', "`");
        assert!(found.is_certain && told.contains(words), "{source}: {found:?}");
        assert!(render(&format!("{{{{ {source} }}}}")).is_err(), "{source}");
        let guarded = fault(&format!("{{% if body.a %}}{{{{ {source} }}}}{{% endif %}}"));
        assert!(!guarded.expect(source).is_certain, "{source}");
    }
    for source in [
        "{{ body.n | round(body.a, body.b) }} {{ body.a | b64decode | fromjson }}",
        "{{ '%(a)d' | format(body) }} {{ '{0[a]:d}'.format(body) }} {{ body.f.format(1) }}",
        "{{ '%d %s' | format(body.a, key) }} {{ '{:d}'.format(body.a) }} {{ key | format(1) }}",
        "{{ '{:s} {:d} {:.2f}'.format(body.a, body.b, body.c) }} {{ '{a:d}'.format(a=body.a) }}",
        "{{ '%d %d %d %d %d' | format(body.a, body.b, body.c, body.d, body.e) }}",
        "{{ -body.a }} {{ dict(body, a=key) }} {{ dict() }} {{ namespace(a=body.a).a }}",
        "{{ body.a.count(1) }} {{ body.get('a') }} {{ headers.items() }} {{ query.a | int + 1 }}",
        "{{ body | map(attribute='a', default=body.b) | map('round', 2) | select('in', body.c) }}",
        "{{ body | sort(**body.options) }} {{ body | selectattr('a') }} {{ body | groupby('a') }}",
        "{{ query.a + ['b'] }} {{ key * 2 }} {{ key + 'a' }} {{ 1 / body.a }} {{ key[0] }}",
        "{% set key = 1 %}{{ key + 1 }} {{ tenant | default('-') }} {{ range(1, body.n) }}",
        "{% for a in body %}{{ loop.cycle('a', 'b') }}{{ loop.changed(a) }}{% endfor %}",
        "{% filter replace('a', 'b') %}a{% endfilter %} {{ (key if body.a else 1) + 1 }}",
        "{{ body.a < 5 }} {{ body.a is gt(5) }} {{ body.a is matches('a') }} {{ key is in(body) }}",
    ] {
        assert!(fault(source).is_none(), "{source}: {:?}", fault(source));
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
