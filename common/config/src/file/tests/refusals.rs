//! What a file may not say, and how that is reported.

use super::*;

#[test]
fn every_mistake_is_reported_on_its_line() {
    let error = refusal("lease = 20\r\n[routes.a]\r\nexec = ['x']\r\n\ttimout = '1s'\r\n");
    let expected = r#"2 mistakes in keylane.toml

keylane.toml:1: `lease` must be a duration such as "30s", "5m" or "7d"
    1 | lease = 20
      |         ^^
  hint: give a number and a unit (ms, s, m, h or d), in quotes

keylane.toml:4: unknown key `timout`
    4 |  timout = '1s'
      |  ^^^^^^
  hint: did you mean `timeout`?"#;
    assert_eq!(error.to_string(), expected);
}

#[test]
fn wrong_settings_are_refused() {
    assert_refused(
        "",
        &[
            ("name = 'a.b'", "cannot name a pipeline"),
            ("lease = '0s'", "from 500ms to 1h"),
            ("history = '9999y'", "out of range"),
            ("loop.depth = 101", "from 1 to 100"),
            ("[route.a]\nexec = ['x']", "did you mean `routes`?"),
            ("[routes]\nexec = ['x']", "[routes.NAME]"),
            ("[[routes]]\nexec = ['x']", "[routes.NAME]"),
            ("[ingest]\nlease = '5s'", "top-level key"),
            ("[ingest]\nmax_body = 0", "out of range"),
            ("[ingest]\nopen = true\ntoken = 'a'", "keep one"),
            ("[ingest]\ntoken = []", "is empty"),
            ("[ingest]\ntoken = { env = '$A' }", "no $"),
            ("[ingest]\ntls = { cert = 'c' }", "`key` is missing"),
            ("[nats]\nurl = 'nats://a,nats://'", "not a NATS URL"),
            ("[console.users.ann]\nrole = 'read'", "`token` is missing"),
            ("[console.users.ann]\ntoken = 'a'\nrole = 'admin'", "operate"),
            ("[console.users.console]\ntoken = 'a'", "another name"),
            ("[console.users]\na.token = 'x'\nb.token = ['y', 'x']", "the same token"),
            ("[nats]\npassword = 'a'", "needs `user`"),
            ("[nats]\ncreds = 'a'\ntoken = 'b'", "one way to sign in"),
            ("[nats]\ntls = { cert = 'c' }", "needs `key`"),
            ("[pools.eu.west]", "a dot nests"),
            ("```toml", "Markdown"),
            ("lease = '1s'\rhistory = '1d'", "carriage return"),
            ("[pools.'a b']", "cannot name a pool"),
            ("[routes.a]\nexec = [“x”]", "curly"),
        ],
    );
}

#[test]
fn a_nats_url_needs_a_host_and_a_scheme_that_the_client_speaks() {
    for urls in ["host", "host:4222", " nats://a , TLS://me:pw@b:1", "[::1]:4222", "me:pw@host"] {
        assert_eq!(check_nats_urls(urls), Ok(()), "{urls}");
    }
    for urls in ["", "a,", "nats://", "ws://a", "wss://a", "http://a", "a:port", "a:65536", "a b"] {
        assert!(check_nats_urls(urls).is_err(), "{urls}");
    }
}

#[test]
fn wrong_sources_are_refused() {
    assert_refused(
        "[sources.a]",
        &[
            ("verify = { scheme = 'githb', secret = 'a' }", "did you mean `github`?"),
            ("verify = { scheme = 'hmac', secret = 'a' }", "needs `header`"),
            ("verify = { scheme = 'slack', secret = 'a', header = 'b' }", "only hmac"),
            ("subject = 'a.>.b'", "not a subject"),
            ("subject = '>'", "own traffic"),
            ("subject = '*.out.a.dead'", "own traffic"),
            ("subject = '_INBOX.>'", "own traffic"),
            ("stream = 'keylane_HISTORY'", "own stream"),
            ("stream = 'a.b'", "cannot name a stream"),
            ("kv = 'a'\nsubject = 'b'", "one bridge"),
            ("kv = 'a'\ntimezone = 'UTC'", "needs `cron`"),
            ("subject = 'a'\nstart = 'all'", "needs `stream` or `kv`"),
            ("cron = '61 * * * *'", "not a schedule"),
            ("cron = '0 0 30 2 *'", "never comes due"),
            ("cron = '@daily'\ntimezone = 'Mars'", "not a time zone"),
        ],
    );
    parse("[sources.a]\nsubject = '*.created'");
}

#[test]
fn wrong_routes_are_refused() {
    assert_refused(
        ROUTE,
        &[
            ("shell = 'x'", "one action"),
            ("pinned = true", "[pools.default]"),
            ("batch.size = 2\ncoalesce = true", "`coalesce`"),
            ("batch.size = 2\ndebounce.quiet = '1s'", "`debounce`"),
            ("batch.size = 2\nlock = 'shared'", "side by side"),
            ("batch.size = 10001", "from 1 to 10000"),
            ("cooldown = '1s'\nlock = 'shared'", "side by side"),
            ("idempotent = false\nattempts = 2", "one attempt"),
            ("idempotent = false\ntimeout = '1s'", "one attempt"),
            ("attempts = 0", "out of range"),
            ("attempts = '3'", "without quotes"),
            ("key = '{{\u{a0}body }}'", "non-breaking space"),
            ("attempts = -1", "out of range"),
            ("retries = 3", "did you mean `attempts`?"),
            ("backoff = { min = '2s', max = '1s' }", "above"),
            ("debounce = { quiet = '2s', max = '1s' }", "below"),
            ("rate = '0/s'", "not a rate"),
            ("delay = 'soon'", "neither"),
            ("pool = 'a b'", "cannot name a pool"),
            ("on_done = 'nobody'", "no route reads"),
            ("key = '{{ item.name }}'", "`split`"),
            ("split = 'item.list'", "`split`"),
            ("key = '{{ bodi.name }}'", "did you mean `body`?"),
            ("key = 'body.name'", "{{ body.name }}"),
            ("key = '{{ body.name'", "double braces"),
            ("when = '{{ body.ok }}'", "leave out"),
            ("scale_by = 1", "needs `group`"),
            ("env = { 'A=B' = 'c' }", "cannot name a variable"),
        ],
    );
    assert_refused(
        "[routes.a]",
        &[
            ("", "no action"),
            ("command = ['x']", "did you mean `exec`?"),
            ("exec = 'make deploy'", "use `shell`"),
            ("handler = 'h'\ndir = '.'", "needs `exec` or `shell`"),
            ("http.url = 'example.com'", "no scheme"),
            ("http = { url = 'http://a', headers = { A = 'x', a = 'y' } }", "twice"),
            ("publish.subject = 'a.*'", "`subject`"),
            ("publish.subject = 'keylane.control.commands'", "own use"),
        ],
    );
}

#[test]
fn wrong_groups_are_refused() {
    assert_refused(
        GROUP,
        &[
            ("", "`max` is missing"),
            ("max = 100001", "from 1 to 100000"),
            ("max = 2\nmin = 3", "above `max`"),
            ("max = 2\ncount = 3", "outside"),
            ("max = 3\nhosts = ['a', 'b']", "host of its own"),
            ("hosts = ['a', 'a']", "repeated"),
        ],
    );
    assert_refused(
        &format!("{GROUP}\nmax = 3\n[routes.up]"),
        &[
            ("group = 'db'", "needs `scale_by`"),
            ("group = 'dv'\nscale_by = 1", "did you mean `db`?"),
            ("group = 'db'\nscale_by = 1\nscale_to = 2", "one way"),
            ("group = 'db'\nscale_by = 1\ncooldown = '1m'", "at once"),
            ("group = 'db'\nscale_by = 1\nattempts = 2", "at once"),
        ],
    );
    let step = "[groups.db]\nmax = 1\nstop.shell = 'x'";
    assert_refused(step, &[("start.exec = ['{{ body }}']", "group, index, version, host")]);
}

#[test]
fn approvals_joins_and_reports_refuse_what_cannot_work() {
    for (keys, problem) in [
        ("approve = true\nbatch.size = 2", "`batch` cannot be used with `approve`"),
        ("on_stuck = 'a'", "leads to this route itself"),
        ("source = ['x', 'x']", "is there twice"),
        ("join.needs = ['a']", "2 to 32 parts"),
        ("join.needs = ['a', 'b']", "can never arrive"),
        ("join = { needs = ['x', 'y'], part = 'x' }", "the same for every event"),
        ("source = ['x', 'y']\njoin.needs = ['x', 'y']\nfirst = 'skip'", "with `join`"),
        (
            "source = ['x', 'y']\njoin.needs = ['x', 'y']\nsplit = 'body'\ndelay = '{{ item }}'",
            "`item`",
        ),
    ] {
        let text = format!("[routes.a]\nexec = ['x']\n{keys}");
        let error = Config::parse(&text, ".".as_ref()).unwrap_err().to_string();
        assert!(error.contains(problem), "{error}");
    }
}

#[test]
fn a_groups_health_and_reports_refuse_what_cannot_work() {
    for (keys, problem) in [
        ("health.every = '1s'", "`health` has no action"),
        ("health = { exec = ['x'], attempts = 2 }", "a check is tried once"),
        ("health = { exec = ['x'], failures = 0 }", "failures"),
        ("on_failure = 'block'", "rollback"),
        ("on_halted = 'chat'", "no route reads the source"),
    ] {
        let text = format!("[groups.a]\nmax = 1\nstart.exec = ['x']\nstop.exec = ['x']\n{keys}");
        let error = Config::parse(&text, ".".as_ref()).unwrap_err().to_string();
        assert!(error.contains(problem), "{error}");
    }
}
