//! A number behaves the same however its sender wrote it.

use keylane_model::Event;
use proptest::{collection::vec, prelude::*, test_runner::RngSeed};
use serde_json::Value;

use super::{Scope, Template};

/// Everything that computes, compares or counts. `a` and `b` are numbers, `n` is a small whole one,
/// `list` holds numbers, and `rows` holds them as `v`.
const USES: [&str; 52] = [
    "list | max",
    "list | min",
    "list | sort",
    "list | sort(reverse=true)",
    "list | unique",
    "list | sum",
    "list | sum(start=a)",
    "(rows | max(attribute='v')).at",
    "(rows | min(attribute='in.0')).at",
    "rows | sum(attribute='v')",
    "rows | sort(attribute='v') | map(attribute='at')",
    "rows | sort(attribute='v,at', reverse=true) | map(attribute='at')",
    "rows | sort(attribute='in') | map(attribute='at')",
    "rows | sort | map(attribute='at')",
    "rows | unique(attribute='v') | map(attribute='at')",
    "rows | groupby('v')",
    "{'a': a, 'b': b, 'c': 2} | dictsort(by='value')",
    "list | map('int')",
    "list | map('float')",
    "list | map('abs')",
    "list | map('round', n)",
    "list | map('bool')",
    "[list, [a, b]] | map('max')",
    "[list | select('odd'), list | select('even'), list | select]",
    "list | select('divisibleby', n + 1)",
    "[6 is divisibleby(a), a is divisibleby(0.25)]",
    "[list | select('gt', a), list | reject('le', b), list | select('eq', a), list | select('in', [a])]",
    "rows | selectattr('v', 'ge', 2) | map(attribute='at')",
    "[a is number, a is string, a is iterable, a is mapping, a is none, a is true, a is sameas(a)]",
    "[a < b, a == b, a >= 2, a != 2.5, a == true, a < '2.5', a in list, not a]",
    "[[a] < [b], [a, 1] == [b, 1], {'v': a} == {'v': b}]",
    "[a + b, a - b, a * b, -a, a // 2, a % 2, a / 4, a ** 2]",
    "[a | int, a | float, a | abs, a | round, a | round(1, 'floor'), a | default(7, true)]",
    "1.23456 | round(precision=n)",
    "'%.2f %5.1e %g' | format(a, b, a)",
    "'%s %% %03d %x' | format('a', n, n)",
    "'%(v).3f' | format(rows[0])",
    "'{:.2f} {:08.3f} {{}} {:d}'.format(a, b, n)",
    "'{1:.1f} {v:.1e} {0[v]:+.2f}'.format(rows[0], a, v=b)",
    "list.count(a)",
    "['w', 'x', 'y', 'z'][n]",
    "[list[n] is defined, 'wxyz'[n], 'wxyz'[n:], 'wxyz'[:n]]",
    "['w', 'x', 'y', 'z'] | attr(n)",
    "[{2: 'two', 2.5: 'more'}[a] | default('none'), n in {1: 0, 2: 0}, {1: 'one'}.get(n)]",
    "range(n) | list",
    "'ab' * n",
    "[range(7) | batch(n), range(7) | slice(n)]",
    "'a\\nb' | indent(n)",
    "['a.b.c.d' | split('.', n), 'a.b.c.d'.split('.', n), 'a.b.c.d'.rsplit('.', maxsplit=n)]",
    "['aaaa' | replace('a', 'b', n), 'aaaa'.replace('a', 'b', n)]",
    "'7'.zfill(n)",
    "changes",
];

/// The result as JSON with every number as a float, or `None` if it fails.
fn result(source: &str, numbers: &[String], small: &str) -> Option<Value> {
    let row = |(at, v)| format!(r#"{{"v":{v},"at":{at},"in":[{v}]}}"#);
    let rows = Vec::from_iter(numbers.iter().enumerate().map(row)).join(",");
    let body = format!(r#"{{"list":[{}],"rows":[{rows}],"n":{small}}}"#, numbers.join(","));
    let template = Template::compile(&format!(
        "{{% set list, rows, n = body.list, body.rows, body.n %}}{{% set a, b = list[0], list[1] %}}\
         {{% set changes %}}{{% for v in list %}}{{{{ loop.changed(v) }}}}{{% endfor %}}{{% endset %}}\
         {{{{ ({source}) | tojson }}}}"
    ));
    let json = template.unwrap().render(&Scope::new(&Event::default(), &body.into())).ok()?;
    Some(as_floats(serde_json::from_str(&json).unwrap()))
}

fn as_floats(value: Value) -> Value {
    match value {
        Value::Number(number) => number.as_f64().into(),
        Value::Array(items) => items.into_iter().map(as_floats).collect(),
        Value::Object(fields) => {
            fields.into_iter().map(|(name, own)| (name, as_floats(own))).collect()
        }
        other => other,
    }
}

/// One way to write so many quarters. The first is the shortest.
fn spelt(quarters: i32, way: usize) -> String {
    let number = f64::from(quarters) / 4.0;
    match way {
        0 => format!("{number}"),
        1 => format!("{number:?}"),
        2 => format!("{number:.2}"),
        3 => format!("{number:.30}"),
        4 => format!("{number:E}"),
        _ => format!("{}e-2", quarters * 25),
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 48,
        rng_seed: RngSeed::Fixed(19),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn the_spelling_of_a_number_changes_no_result(
        numbers in vec((prop_oneof![1..12, -40..500].prop_filter("a divisor", |it| *it != 0), 0..6usize), 2..7),
        small in (1..4, 0..6usize),
    ) {
        let plain = Vec::from_iter(numbers.iter().map(|&(quarters, _)| spelt(quarters, 0)));
        let varied = Vec::from_iter(numbers.iter().map(|&(quarters, way)| spelt(quarters, way)));
        for source in USES {
            let expected = result(source, &plain, &spelt(4 * small.0, 0));
            prop_assert!(expected.is_some(), "{source} fails on {plain:?}");
            prop_assert_eq!(result(source, &varied, &spelt(4 * small.0, small.1)), expected, "{}", source);
        }
    }
}

#[test]
fn numbers_are_ordered_exactly_and_keep_their_digits_where_they_are_printed() {
    let (low, high) = ("1".repeat(50), "1".repeat(49) + "2");
    let body =
        format!(r#"{{"rows":[{{"v":9.50}},{{"v":19.99}},{{"v":100.00}}],"ids":[{high},{low}]}}"#);
    let scope = Scope::new(&Event::default(), &body.into());
    for (source, expected) in [
        ("(body.rows | max(attribute='v')).v", "100.00"),
        ("body.rows | map(attribute='v') | sort(reverse=true)", "[100.0,19.99,9.5]"),
        ("body.rows | sum(attribute='v') | round(2)", "129.49"),
        ("body.ids | min", &low),
        (
            "[body.ids | unique | length, body.ids[0] is integer, body.rows[2].v is float]",
            "[2,true,true]",
        ),
        ("'%s %.1f' | format(body.rows[0].v, body.rows[0].v)", "9.50 9.5"),
        (
            "'{} {:>6} {:.3f}'.format(body.rows[0].v, body.rows[0].v, body.rows[0].v)",
            "9.50   9.50 9.500",
        ),
        ("body.rows[0].v | pprint", "9.50"),
    ] {
        let template = Template::compile(&format!("{{{{ {source} }}}}")).unwrap();
        assert_eq!(template.render(&scope).as_deref(), Ok(expected), "{source}");
    }
}
