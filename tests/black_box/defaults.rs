//! The defaults that the manual gives: writing one out changes nothing, and another value does.

use std::path::Path;

use keylane_config::Config;

/// All that the services take from the config's routes, groups, sources and users.
fn meaning(text: &str) -> String {
    let config = Config::parse(text, Path::new("/")).unwrap_or_else(|error| panic!("{error}"));
    format!("{:?}", (&config.rules, &config.actions, &config.sources, &config.users))
}

#[test]
fn a_key_that_is_left_out_has_its_documented_default() {
    let route = "[routes.a]\nshell = 'true'";
    let breaker = "[routes.a]\nshell = 'true'\n[routes.a.breaker]";
    let worker = "[routes.a.worker]\nexec = ['w']";
    let follow_up = "[routes.b]\nshell = 'true'\n[routes.a]\nshell = 'true'\non_done.source = 'b'";
    let join = "[routes.a]\nshell = 'true'\nsource = ['x', 'y']\njoin.needs = ['x', 'y']";
    let hmac = "[sources.a.verify]\nscheme = 'hmac'\nheader = 'X-Sig'\nsecret.env = 'S'";
    let answer = "[sources.a.answer]\nbody = 'ok'";
    let group = "[groups.g]\nmax = 1\nstart.shell = 'a'\nstop.shell = 'b'\nhealth.shell = 'c'";
    let user = "[console.users.u]\ntoken.env = 'T'";
    for (table, key, default, other) in [
        ("", "revision", "0", "42"),
        (route, "stop_signal", "'TERM'", "'INT'"),
        (route, "log", "'10MiB'", "false"),
        (route, "dedupe", "'route'", "'key'"),
        (route, "result", "false", "true"),
        (route, "interrupt", "false", "true"),
        (route, "approve", "false", "true"),
        (breaker, "failures", "20", "2"),
        (breaker, "probe", "'10s'", "'1s'"),
        (worker, "tasks", "1", "2"),
        (follow_up, "on_done.send", "'outcome'", "'event'"),
        (join, "join.part", "'{{ source }}'", "'{{ body.part }}'"),
        (join, "join.wait", "'1h'", "'1m'"),
        (hmac, "hash", "'sha256'", "'sha512'"),
        (answer, "status", "200", "201"),
        (answer, "content_type", "'text/plain; charset=utf-8'", "'application/json'"),
        (group, "on_failure", "'halt'", "'rollback'"),
        (group, "health.every", "'10s'", "'1m'"),
        (group, "health.failures", "3", "1"),
        (user, "role", "'read'", "'operate'"),
    ] {
        let with = |value| meaning(&format!("{table}\n{key} = {value}"));
        assert_eq!(with(default), meaning(table), "{key}");
        assert_ne!(with(other), meaning(table), "{key}");
    }
}
