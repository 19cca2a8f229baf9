use super::{assert_refused, parse, refusal, seconds};
use crate::schema;

#[test]
fn a_route_takes_the_defaults_that_it_neither_sets_nor_unsets() {
    let config = parse(
        r#"
        [defaults]
        timeout = "10m"
        tenant = "{{ body.account }}"
        weight = 2
        rate = "5/s"
        burst = 3
        backoff = { min = "7s", max = "9s" }
        [routes]
        plain = { exec = ["x", "{{ tenant }}"] }
        own = { exec = ["x"], timeout = "1m", backoff = { min = "2s" } }
        bare = { exec = ["x"], unset = ["tenant", "rate", "timeout"] }
        "#,
    );
    assert!(config.defects.is_empty() && config.warnings.is_empty());
    let timeouts = ["plain", "own", "bare"].map(|name| config.actions[name].timeout);
    assert_eq!(timeouts, [600, 60, 3600].map(seconds).map(Some));
    let [plain, own, bare] = ["plain", "own", "bare"].map(|name| &config.rules.routes[name]);
    assert_eq!((plain.burst, plain.weight.as_deref()), (Some(3), Some("2")));
    assert_eq!((plain.run.backoff_max, own.run.backoff_max), (seconds(9), seconds(300)));
    assert_eq!((&bare.tenant, &bare.weight, bare.rate, bare.burst), (&None, &None, None, None));
}

#[test]
fn a_default_is_left_out_where_it_would_mean_nothing() {
    let config = parse(
        r#"
        [defaults]
        timeout = "10m"
        attempts = 3
        backoff = { min = "2s" }
        run_ahead = 5
        grace = "1m"
        stop_signal = "INT"
        log = false
        env = { A = "b" }
        dir = "work"
        pass_headers = ["x-a"]
        result = true
        on_dead = "page"
        on_stuck = { source = "chat" }
        [groups.db]
        max = 1
        start.shell = "a"
        stop.shell = "b"
        [routes]
        page = { http.url = "http://a" }
        chat = { publish.subject = "a" }
        ask = { publish = { subject = "a", mode = "request" } }
        library = { handler = "h", attempts = 1, concurrency = 1 }
        once = { shell = "x", idempotent = false }
        grow = { group = "db", scale_by = 1 }
        "#,
    );
    assert!(config.warnings.is_empty(), "{:?}", config.warnings);
    let routes = &config.rules.routes;
    let having = |has: fn(&keylane_model::RouteRule) -> bool| {
        Vec::from_iter(routes.iter().filter(|(_, rule)| has(rule)).map(|(name, _)| &**name))
    };
    assert_eq!(having(|it| it.result), ["ask", "library", "once", "page"]);
    assert_eq!(having(|it| it.run.grace.is_some()), ["library", "once"]);
    assert_eq!(having(|it| it.on_dead.is_some()), ["ask", "grow", "library", "once"]);
    assert_eq!(config.actions["once"].timeout, None);
    assert_eq!(config.actions["db:start"].timeout, Some(seconds(3600)));
}

#[test]
fn a_default_that_contradicts_a_route_names_both_places() {
    let group = "[groups.db]\nmax = 1\nstart.shell = 'a'\nstop.shell = 'b'";
    for (default, own, places) in [
        ("coalesce = true", "shell = 'x'\nbatch.size = 2", [":5:", "a default, at keylane.toml:2"]),
        ("idempotent = false", "shell = 'x'\ntimeout = '1s'", [":5:", "at keylane.toml:2"]),
        ("batch.size = 2", "shell = 'x'\ncoalesce = true", [":2:", r#""a" at keylane.toml:3"#]),
        ("approve = true", "group = 'db'\nscale_by = 1", [":2:", r#""a" at keylane.toml:3"#]),
    ] {
        let text = format!("[defaults]\n{default}\n[routes.a]\n{own}\n");
        let error = refusal(&format!("{text}{group}")).to_string();
        let unset = format!("unset = [{:?}]", default.split([' ', '.']).next().unwrap());
        assert!(places.iter().all(|it| error.contains(it)) && error.contains(&unset), "{error}");
        parse(&format!("{text}{unset}\n{group}"));
    }
}

#[test]
fn wrong_defaults_are_refused_once_however_many_routes_take_them() {
    assert_refused(
        "routes.a.shell = 'x'\nroutes.b.shell = 'x'",
        &[
            ("defaults.exec = ['x']", "`exec` cannot be a default"),
            ("defaults.scale_by = 1", "cannot be a default"),
            ("defaults.unset = 'rate'", "cannot be a default"),
            ("defaults.timout = '1s'", "did you mean `timeout`?"),
            ("defaults.timeout = 5", "a duration"),
            ("defaults.rate = 'fast'", "not a rate"),
            ("defaults.on_dead = 'nobody'", "no route reads"),
            ("routes.a.unset = 'timout'", "did you mean `timeout`?"),
            ("routes.a.unset = 'shell'", "no key that has a default"),
            ("defaults.keep = '1d'\nroutes.a.keep = '2d'\nroutes.a.unset = 'keep'", "both sets"),
        ],
    );
    let idle = parse("routes.a = { shell = 'x', unset = 'rate' }").warnings;
    assert!(idle[0].message.contains("no `rate` to unset"));
}

#[test]
fn the_schema_has_every_route_key_but_the_action_as_a_default() {
    let top = &schema()["properties"];
    let defaults = &top["defaults"]["properties"];
    let route = top["routes"]["additionalProperties"]["properties"].as_object().unwrap();
    let others = Vec::from_iter(route.keys().filter(|name| defaults[name].is_null()).cloned());
    let expected = "deploy exec group handler http publish scale_by scale_to shell unset worker";
    assert_eq!(others.join(" "), expected);
    assert_eq!(top["tests"]["items"]["required"], serde_json::json!(["name", "source", "expect"]));
}
