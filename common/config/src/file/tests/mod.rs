mod defaults;
mod includes;
mod masking;
mod refusals;
mod test_cases;
mod traps;

use std::{path::Path, time::Duration};

use keylane_model::{Batch, Debounce, Rate, RouteRule, RunRule};

use super::*;
use crate::{resolved::*, secret::Secret};

fn parse(text: &str) -> Config {
    Config::parse(text, Path::new("/etc/keylane")).unwrap_or_else(|error| panic!("{error}"))
}

fn refusal(text: &str) -> ConfigError {
    Config::parse(text, Path::new("/")).err().unwrap_or_else(|| panic!("accepted:\n{text}"))
}

/// Each case is one mistake, and words of its report.
fn assert_refused(before: &str, cases: &[(&str, &str)]) {
    for (text, words) in cases {
        let error = refusal(&format!("{before}\n{text}\n"));
        assert_eq!(error.mistakes.len(), 1, "{text}:\n{error}");
        assert!(error.to_string().contains(words), "{text}: no {words:?} in\n{error}");
    }
}

fn seconds(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

const ROUTE: &str = "[routes.a]\nexec = ['true']";
const GROUP: &str = "[groups.db]\nstart = { shell = 'a' }\nstop = { shell = 'b' }";

#[test]
fn the_smallest_config_gets_the_defaults() {
    let config = parse(ROUTE);
    assert_eq!(config.rules.routes["a"], RouteRule { source: "a".into(), ..RouteRule::default() });
    assert_eq!((&*config.name, config.lease), ("keylane", seconds(20)));
    assert_eq!(config.actions["a"].timeout, Some(seconds(3600)));
    let ActionKind::Exec { argv, process } = &config.actions["a"].kind else { panic!() };
    assert_eq!((&argv[..], &*process.dir), (&["true".to_owned()][..], Path::new("/etc/keylane")));
}

#[test]
fn a_source_s_requests_and_answers_are_checked() {
    assert_refused(
        &format!("{ROUTE}\n[sources.a]"),
        &[
            ("token_header = 'X-T'", "needs `token`"),
            ("token = 't'\ntoken_header = 'X T'", "cannot name a header"),
            ("verify = { scheme = 'github', secret = 's', hash = 'sha1' }", "only hmac"),
            ("methods = ['get', 'HEAD']", "always answered"),
            ("methods = []", "empty"),
            ("answer = { status = 404 }", "299"),
            ("answer = { status = 204, body = 'ok' }", "has no body"),
            ("answer = { content_type = 'json' }", "not a content type"),
            ("answer = { body = '{{ tenant }}' }", "answers see body"),
            ("handshake = { body = 'ok' }", "`when`"),
            ("handshake = { when = 'item.a' }", "answers see body"),
        ],
    );
}

#[test]
fn a_template_that_always_fails_is_a_defect_and_one_that_may_is_warned_of() {
    for (line, why) in [
        ("key = '{{ body.ref.nosuch() }}'", "the method `nosuch` is unknown"),
        ("when = 'query.n + 1 > 2'", "| int"),
        ("env.T = '{{ tenant }}'", "give the route a `tenant`"),
    ] {
        let [defect] = &parse(&format!("{ROUTE}\n{line}")).defects[..] else { panic!("{line}") };
        assert!(defect.in_full().contains(why), "{defect:?}");
    }
    let config = parse(&format!("{ROUTE}\nwhen = 'body.a and body.b.nosuch()'"));
    assert_eq!(config.warnings.len(), 1);
    assert!(config.warnings[0].in_full().contains("`nosuch` is unknown"));
}

#[test]
fn only_commands_and_workers_have_a_log_and_only_an_http_url_names_a_collector() {
    let log = |keys: &str| parse(&format!("routes.a = {{ {keys} }}")).actions["a"].log;
    assert_eq!(log("shell = 'a'"), Some(10 << 20));
    assert_eq!(log("worker = ['a'], log = '1MiB'"), Some(1 << 20));
    assert_eq!((log("exec = ['a'], log = false"), log("handler = 'a'")), (None, None));
    assert_refused(
        "",
        &[
            ("routes.a = { handler = 'a', log = true }", "needs `exec`"),
            ("routes.a = { shell = 'a', log = '1KiB' }", "64"),
            ("telemetry.otlp = 'localhost:4318'", "not an HTTP URL"),
        ],
    );
}

#[test]
fn only_an_idempotent_action_runs_ahead() {
    assert_eq!(parse(&format!("{ROUTE}\nrun_ahead = 100")).rules.routes["a"].run_ahead, Some(100));
    let cases = [("run_ahead = 2\nidempotent = false", "run again"), ("run_ahead = 0", "1000")];
    assert_refused(ROUTE, &cases);
}

#[test]
fn rules_that_cannot_work_together_are_warned_of() {
    let warned = [
        ("expire = '5s'\ndebounce = { quiet = '5s' }", "before `debounce.quiet`"),
        ("expire = '2s'\ndelay = '2s'\ndebounce = { quiet = '5s' }", "before `debounce.quiet`"),
        ("expire = '5s'\nbatch = { size = 9, wait = '1m' }", "above 1m"),
        ("expire = '5s'\ncoalesce = true\ncooldown = '6s'", "while `cooldown`"),
        ("expire = '5s'\ncoalesce = true\nrate = '2/m'\nattempts = 1", "while `rate`"),
        ("expire = '1s'", "before attempt 2"),
        ("expire = '5s'\nrate = '2/m'", "above 30s, or lower `attempts` or relax `rate`"),
        ("expire = '7s'\nattempts = 4", "before attempt 4"),
        ("expire = '1d'\nattempts = 1000000\nbackoff = { min = '3650d' }", "attempt 1000000"),
        ("attempts = 1\nbackoff = { min = '1s' }", "`backoff` does nothing"),
        ("batch = { size = 1, wait = '1s' }", "`batch.wait` does nothing"),
        ("run_ahead = 9\nconcurrency = 2", "does nothing, since under `concurrency`"),
        ("id = 'one'", "duplicates"),
        ("changed = 'value'", "unchanged"),
        ("contention = { writer = 'me', value = '{{ body }}' }", "none conflicts"),
        ("on_done = 'a'", "past `loop.depth` (16)"),
        (
            "on_done = 'b'\n[routes.b]\nshell = 'x'\non_done = 'c'\n[routes.c]\nshell = 'x'\n[loop]\ndepth = 1",
            "(1)",
        ),
        ("[sources.b]\ncron = '0 3 * * *'", "no route reads"),
    ];
    for (rules, words) in warned {
        let warnings = parse(&format!("{ROUTE}\n{rules}")).warnings;
        let lines = Vec::from_iter(warnings.iter().map(|warning| warning.brief()));
        assert!(lines.len() == 1 && lines[0].contains(words), "{rules}: {lines:?}");
    }
    let sound = [
        "expire = '6s'\ndebounce = { quiet = '5s' }",
        "expire = '2s'\ndelay = '4s'\ndebounce = { quiet = '5s' }",
        "expire = '2s'\ndelay = '{{ body.due }}'\ndebounce = { quiet = '5s' }",
        "expire = '2s'\ncooldown = '1m'",
        "expire = '8s'\nattempts = 4",
        "expire = '1ms'\nidempotent = false",
        "on_done = 'a'\nwhen = 'body.more'",
        "on_dead = 'a'",
        "on_done = 'b'\n[routes.b]\nshell = 'x'\n[loop]\ndepth = 1",
    ];
    for rules in sound {
        assert!(parse(&format!("{ROUTE}\n{rules}")).warnings.is_empty(), "{rules}");
    }
}

#[test]
fn settings_and_sources_are_resolved() {
    let config = parse(
        r#"
        name = "shop"
        lease = "5s"
        takeover = "1s"
        history = "2d"
        dedupe_window = "365d"
        loop = { depth = 4, events = 50 }
        [nats]
        url = ["nats://a:4222,tls://b", { env = "URL" }]
        user = "me"
        password = { file = "password" }
        tls = { ca = "ca.pem", cert = "/c.pem", key = "/k.pem" }
        domain = "hub"
        replicas = 3
        inbox_size = "2GiB"
        [ingest]
        token = [{ env = "OLD" }, { env = "NEW" }]
        max_body = 1000
        spool_size = "1 MB"
        [console]
        token = { env = "ADMIN" }
        users.ann.token = ["new", "old"]
        [sources.signed]
        verify = { scheme = "hmac", header = "X-Sig", secret = ["a", "b"] }
        [sources.orders]
        stream = "ORDERS"
        subject = "orders.*.paid"
        start = "all"
        [sources.nightly]
        cron = "0 3 * * *"
        timezone = "Europe/Berlin"
        "#,
    );
    let durations = [config.lease, config.takeover, config.history, config.rules.dedupe_window];
    assert_eq!(durations, [5, 1, 2 * 86400, 365 * 86400].map(seconds));
    assert_eq!((config.rules.loop_depth, config.rules.loop_events), (4, 50));
    let identity = Identity { cert: "/c.pem".into(), key: "/k.pem".into() };
    let nats = Nats {
        urls: vec![Secret::Literal("nats://a:4222,tls://b".into()), Secret::Env("URL".into())],
        user: Some(Secret::Literal("me".into())),
        password: Some(Secret::File("/etc/keylane/password".into())),
        tls: Some(NatsTls {
            ca: Some("/etc/keylane/ca.pem".into()),
            identity: Some(identity),
            ..NatsTls::default()
        }),
        domain: Some("hub".into()),
        replicas: Some(3),
        inbox_size: Some(2 << 30),
        ..Nats::default()
    };
    assert_eq!(config.nats, nats);
    assert_eq!(config.ingest.tokens, [Secret::Env("OLD".into()), Secret::Env("NEW".into())]);
    assert_eq!((config.ingest.max_body, config.ingest.spool_size), (1000, 1_000_000));
    let users = config.users.iter().map(|user| (&*user.name, user.role, user.tokens.len()));
    assert_eq!(
        Vec::from_iter(users),
        [("console", crate::Role::Operate, 1), ("ann", crate::Role::Read, 2)]
    );
    assert_eq!(config.users[0].tokens, [Secret::Env("ADMIN".into())]);
    assert_eq!(Vec::from_iter(&config.rules.sealed), [&"signed".into()]);
    let verify = config.sources["signed"].verify.as_ref().unwrap();
    assert_eq!(
        (&verify.scheme, verify.secrets.len()),
        (&Scheme::Hmac { header: "x-sig".into(), hash: HashFunction::Sha256 }, 2)
    );
    let (stream, filter) = ("ORDERS".into(), Some("orders.*.paid".into()));
    assert_eq!(
        config.sources["orders"].bridge,
        Some(Bridge::Stream { stream, filter, start: Start::All })
    );
    let (schedule, timezone) = ("0 3 * * *".into(), "Europe/Berlin".into());
    assert_eq!(config.sources["nightly"].bridge, Some(Bridge::Cron { schedule, timezone }));
    assert_eq!(parse("nats.tls = true").nats.tls, Some(NatsTls::default()));
    assert_eq!(parse("nats.tls = false").nats.tls, None);
}

#[test]
fn route_keys_are_resolved() {
    let config = parse(
        r#"
        pools.default.slots = 3
        [routes.a]
        source = "in"
        split = "body.alerts"
        key = "{{ item.name }}"
        first = "skip"
        debounce = { quiet = "5s", max = "1m" }
        rate = "100/5m"
        pinned = true
        attempts = "unlimited"
        backoff = { min = "10m" }
        on_failure = "block"
        on_dead = "b"
        shell = "docker ps --format '{{.ID}}'"
        [routes.b]
        idempotent = false
        batch = { size = 10 }
        http = { url = { env = "URL" }, method = "put", headers = { X-Try = 1 } }
        "#,
    );
    let run = RunRule {
        attempts: None,
        backoff_min: seconds(600),
        backoff_max: seconds(600),
        ..RunRule::default()
    };
    let expected = RouteRule {
        source: "in".into(),
        split: Some("body.alerts".into()),
        key: Some("{{ item.name }}".into()),
        skip_first: true,
        debounce: Some(Debounce { quiet: seconds(5), max: Some(seconds(60)) }),
        rate: Some(Rate { count: 100, per: seconds(300) }),
        pinned: true,
        run,
        block: true,
        on_dead: Some("b".into()),
        ..RouteRule::default()
    };
    assert_eq!(config.rules.routes["a"], expected);
    let once = &config.rules.routes["b"];
    assert_eq!((once.run.attempts, config.actions["b"].timeout), (Some(1), None));
    assert_eq!(once.batch, Some(Batch { size: 10, wait: Duration::ZERO }));
    assert!(matches!(&config.actions["b"].kind, ActionKind::Http(http) if http.method == "PUT"));
}

#[test]
fn a_group_gets_its_steps_as_actions_and_its_signals_none() {
    let config = parse(&format!(
        "{GROUP}\nhosts = ['a', 'b']\nmin = 1\n[routes.up]\ngroup = 'db'\nscale_by = '+2'"
    ));
    let group = &config.rules.groups["db"];
    assert_eq!((group.min, group.max, group.count, group.parallel), (1, 2, 1, 1));
    assert_eq!(Vec::from_iter(config.actions.keys().map(|name| &**name)), ["db:start", "db:stop"]);
    assert_eq!(config.rules.routes["up"].signal.as_ref().unwrap().scale_by.as_deref(), Some("+2"));
}

#[test]
fn files_are_read_as_windows_saves_them() {
    let from_bytes =
        |bytes: Vec<u8>| Config::from_files(&Files::alone("k.toml".as_ref(), bytes.into()));
    let text = "\u{feff}[routes.a]\r\nshell = '''\r\necho é\r\ntrue'''\r\n";
    let utf16 = |unit: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(unit).collect::<Vec<u8>>();
    for bytes in [text.into(), utf16(u16::to_le_bytes), utf16(u16::to_be_bytes)] {
        let config = from_bytes(bytes).unwrap();
        let ActionKind::Shell { script, .. } = &config.actions["a"].kind else { panic!() };
        assert_eq!(script, "echo é\ntrue");
    }
    let error = from_bytes(b"\n# \xe9\n".into()).unwrap_err();
    assert!(error.to_string().starts_with("k.toml:2: this is not UTF-8"), "{error}");
}

#[test]
fn a_file_cut_anywhere_is_judged_without_a_panic() {
    let text = format!(
        "name = \"é\\\"\" # ü\r\n{GROUP}\nmax = 1\n{ROUTE}\nkey = \"\"\"{{{{ 'ключ'\n}}}}\"\"\""
    );
    for (end, _) in text.char_indices() {
        if let Err(error) = Config::parse(&text[..end], Path::new("/")) {
            assert!(error.to_string().contains("hint: "));
        }
    }
}

#[test]
fn the_schema_describes_the_keys() {
    let route = &schema()["properties"]["routes"]["additionalProperties"];
    assert_eq!(route["additionalProperties"], false);
    assert_eq!(route["properties"]["batch"]["properties"]["size"]["maximum"], 10_000);
    assert_eq!(route["properties"]["http"]["required"][0], "url");
    assert_eq!(route["properties"]["lock"]["enum"][1], "shared");
}
