//! The pipeline's config. Each wave has limits, routes and groups of its own; `~` stands for its
//! prefix. Whatever waits does so for as long as a config allows.

use crate::formats::wave::WAVES;

/// Of the rules that the pipeline is stored with.
pub const REVISION: u32 = 7;

const SHARED: &str = r#"
lease = "5s"
takeover = "1s"
dedupe_window = "3650d"
history = "3650d"
"#;

/// Routes that call the receiver, and their rules.
const ROUTES: &[(&str, &str)] = &[
    ("job", ""),
    ("seat", "tenant = '{{ body }}', weight = '5', limits = ['~seats']"),
    ("quota", "tenant = '{{ body }}', limits = ['~quota']"),
    ("outage", "limits = ['~target'], breaker = $BREAKER, backoff = $NEVER"),
    ("ranked", "priority = 'body', concurrency = 1"),
    ("narrow", "backlog = 2"),
    ("stream", "run_ahead = 2"),
    ("scoped", "dedupe = 'key', id = '{{ body }}'"),
    ("repeated", "dedupe = 'off'"),
    ("many", "split = 'body', id = '~many.{{ item }}', changed = '{{ key }}'"),
    ("passed", "pass_headers = ['x-tenant-*']"),
    ("fanned", ""),
    ("fanned-late", "source = '~fanned'"),
    ("debit", "result = true, on_done = { source = '~credit', send = 'result', key = '~credit' }"),
    ("credit", ""),
    ("refund", "on_dead = { source = '~page', send = 'event' }"),
    ("page", ""),
    ("bulky", "on_done = { source = '~pieces', send = 'event' }"),
    ("pieces", "split = 'body'"),
    ("import", "keep = '3650d'"),
    ("newest", "coalesce = true"),
    ("gate", "approve.expire = '3650d', on_stuck = '~chat'"),
    ("strict", "on_failure = 'block', on_stuck = '~chat'"),
    ("release", "source = ['~ci', '~image'], join = { needs = ['~ci', '~image'], wait = '3650d' }"),
    ("chat", ""),
];

const EACH_WAVE: &str = r#"
limits.~seats = { per = "{{ tenant }}", concurrency = 1 }
limits.~target.breaker = $BREAKER

routes.~noisy.shell = "echo to stdout; echo to stderr >&2"
routes.~worker = { worker = { exec = ["sh", "worker.sh"], processes = 1 }, grace = "2s", result = true }
routes.~latest = { exec = ["sh", "latest.sh"], interrupt = true, grace = "10m" }

groups.~db = { $GROUP, health = { http.url = "$RECEIVER/check", every = "500ms", timeout = "1h" } }
groups.~web = { $GROUP, on_failure = "rollback" }
groups.~cache = { $GROUP, on_failure = "rollback" }
"#;

const GROUP: &str = "max = 1, on_halted = '~chat', on_settled = '~chat', \
    start.http.url = '$RECEIVER/start/{{ version }}', stop.http.url = '$RECEIVER/stop/{{ version }}'";

const BEFORE_MENDING: &str = r#"
limits.~quota = { per = "{{ tenant }}", rate = "1/31d", burst = 3 }
routes.~slow = { http.url = "$RECEIVER", timeout = "100ms", backoff = $NEVER }
routes.~careful = { shell = "true", pool = "~careful", pinned = true, grace = "1d" }
pools.~careful.slots = 1
"#;

const AFTER_MENDING: &str = r#"
limits.~quota.concurrency = 1
routes.~slow.http.url = "$RECEIVER"
routes.~careful.shell = "true"
"#;

/// What the pipeline is stored with.
pub fn original() -> String {
    whole(REVISION, BEFORE_MENDING)
}

/// What lets all work finish.
pub fn mended(revision: u32) -> String {
    whole(revision, AFTER_MENDING)
}

fn whole(revision: u32, more: &str) -> String {
    let routes = ROUTES.iter().map(|(name, rules)| {
        let comma = if rules.is_empty() { "" } else { ", " };
        format!("routes.~{name} = {{ http.url = '$RECEIVER'{comma}{rules} }}\n")
    });
    let each = (routes.collect::<String>() + EACH_WAVE + more)
        .replace("$GROUP", GROUP)
        .replace("$BREAKER", "{ failures = 2, probe = '3650d' }")
        .replace("$NEVER", "{ min = '3650d', max = '3650d' }");
    let waves = WAVES.map(|wave| each.replace('~', &format!("{wave}-")));
    format!("revision = {revision}{SHARED}{}", waves.concat())
}
