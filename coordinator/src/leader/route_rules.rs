//! A route's rules in the words of the config.

use std::time::Duration;

use keylane_model::{
    DedupeRule, RouteRule, RunRule, SignalRule, follow_up::FollowUpRule, view::RuleView,
};
use serde::Serialize;

/// A string, number or list in JSON is the same in TOML.
fn plain(value: impl Serialize) -> Option<String> {
    serde_json::to_string(&value)
        .ok()
        .filter(|text| !["null", "false", "[]", "\"\""].contains(&&**text))
}

fn span(duration: impl Into<Option<Duration>>) -> Option<String> {
    // Past a month, `humantime` would count in months of 30.44 days.
    duration.into().and_then(|duration| match duration.as_secs() {
        seconds if seconds > 0 && seconds % 86_400 == 0 => plain(format!("{}d", seconds / 86_400)),
        _ => plain(humantime::format_duration(duration).to_string()),
    })
}

fn table(fields: &[(&str, Option<String>)]) -> String {
    let fields =
        fields.iter().filter_map(|(key, value)| Some(format!("{key} = {}", value.as_ref()?)));
    format!("{{ {} }}", Vec::from_iter(fields).join(", "))
}

fn follow_up(FollowUpRule { source, send, key }: &FollowUpRule) -> String {
    table(&[("source", plain(source)), ("send", plain(send)), ("key", plain(key))])
}

/// The rules that are set, and how the action is run. Every field is named, so that a new rule does
/// not compile until it is shown.
pub fn describe(rule: &RouteRule) -> Vec<RuleView> {
    let RouteRule {
        source,
        split,
        when,
        key,
        id,
        version,
        changed,
        skip_first,
        dedupe_window,
        dedupe,
        shared,
        coalesce,
        debounce,
        batch,
        concurrency,
        rate,
        cooldown,
        delay,
        expire,
        contention,
        pinned,
        run,
        block,
        on_done,
        on_dead,
        signal,
        executor_protocol: _,
        limits,
        burst,
        breaker,
        tenant,
        weight,
        priority,
        backlog,
        interrupt,
        run_ahead,
        result,
        keep,
        more_sources,
        join,
        approve,
        on_stuck,
    } = rule;
    let mut rules = vec![
        (
            "source",
            if more_sources.is_empty() {
                plain(source)
            } else {
                plain(Vec::from_iter(rule.sources()))
            },
        ),
        ("split", plain(split)),
        ("when", plain(when)),
        ("key", plain(key)),
        ("id", plain(id)),
        (
            "join",
            join.as_ref().map(|it| {
                let (on, part) = (("on", plain(&it.on)), ("part", plain(&it.part)));
                table(&[on, part, ("needs", plain(&it.needs)), ("wait", span(it.wait))])
            }),
        ),
        ("version", plain(version)),
        ("changed", plain(changed)),
        ("first", plain(skip_first.then_some("skip"))),
        ("dedupe", plain((*dedupe != DedupeRule::default()).then_some(dedupe))),
        ("dedupe_window", span(*dedupe_window)),
        ("lock", plain(shared.then_some("shared"))),
        ("coalesce", plain(coalesce)),
        ("interrupt", plain(interrupt)),
        ("debounce", debounce.map(|it| table(&[("quiet", span(it.quiet)), ("max", span(it.max))]))),
        ("batch", batch.map(|it| table(&[("size", plain(it.size)), ("wait", span(it.wait))]))),
        ("concurrency", plain(concurrency)),
        (
            "rate",
            plain(rate.map(|it| format!("{}/{}", it.count, humantime::format_duration(it.per)))),
        ),
        ("burst", plain(burst)),
        (
            "breaker",
            breaker.map(|it| table(&[("failures", plain(it.failures)), ("probe", span(it.probe))])),
        ),
        ("limits", plain(limits)),
        ("tenant", plain(tenant)),
        ("weight", plain(weight)),
        ("priority", plain(priority)),
        ("backlog", plain(backlog)),
        ("run_ahead", plain(run_ahead)),
        ("cooldown", span(*cooldown)),
        ("delay", plain(delay)),
        ("expire", span(*expire)),
        (
            "approve",
            approve
                .as_ref()
                .map(|it| table(&[("when", plain(&it.when)), ("expire", span(it.expire))])),
        ),
        (
            "contention",
            contention.as_ref().map(|it| {
                let (writer, value) = (("writer", plain(&it.writer)), ("value", plain(&it.value)));
                table(&[writer, value, ("limit", plain(it.limit)), ("window", span(it.window))])
            }),
        ),
        ("pinned", plain(pinned)),
        ("on_failure", plain(block.then_some("block"))),
        ("result", plain(result)),
        ("keep", span(*keep)),
        ("on_done", on_done.as_ref().map(follow_up)),
        ("on_dead", on_dead.as_ref().map(follow_up)),
        ("on_stuck", on_stuck.as_ref().map(follow_up)),
    ];
    let RunRule { pool, attempts, backoff_min, backoff_max, idempotent, grace } = run;
    match signal {
        Some(SignalRule { group, scale_by, scale_to, deploy }) => rules.extend([
            ("group", plain(group)),
            ("scale_by", plain(scale_by)),
            ("scale_to", plain(scale_to)),
            ("deploy", plain(deploy)),
        ]),
        None => {
            rules.extend([("pool", plain(pool)), ("grace", span(*grace))]);
            if *idempotent {
                let backoff = table(&[("min", span(*backoff_min)), ("max", span(*backoff_max))]);
                rules.extend([
                    ("attempts", plain(attempts).or(plain("unlimited"))),
                    ("backoff", Some(backoff)),
                ]);
            } else {
                rules.push(("idempotent", Some("false".into())));
            }
        }
    }
    let set = rules
        .into_iter()
        .filter_map(|(key, value)| Some(RuleView { key: key.into(), value: value? }));
    set.collect()
}

#[cfg(test)]
mod tests {
    use keylane_config::Config;

    use super::*;

    #[test]
    fn what_is_shown_gives_the_same_rules_as_a_config() {
        let rule = |keys: &str| {
            let text = format!("[routes.a]\nexec = ['x']\n{keys}\n[routes.p]\nexec = ['x']");
            Config::parse(&text, ".".as_ref()).unwrap().rules.routes["a"].clone()
        };
        for keys in [
            "when = 'body.a == \"b\"'\ndebounce.quiet = '90s'\nrate = '5/m'\nburst = 2\nkeep = '45d'",
            "idempotent = false\nlock = 'shared'\ndedupe = 'key'\non_dead = 'p'\ngrace = '2m'",
            "batch = { size = 5, wait = '1500ms' }\nattempts = 'unlimited'\nbreaker = { failures = 3 }",
            "changed = '{{ body.a }}'\nfirst = 'skip'\non_failure = 'block'\ncooldown = '1h'",
            "source = ['x', 'y']\njoin.needs = ['x', 'y']\napprove.when = 'body.x'\non_stuck = 'p'",
        ] {
            let shown =
                describe(&rule(keys)).into_iter().map(|it| format!("{} = {}\n", it.key, it.value));
            assert_eq!(rule(&String::from_iter(shown)), rule(keys));
        }
    }
}
