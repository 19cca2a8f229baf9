//! The pipeline's config. Each wave has routes and groups of its own; `~` stands for its prefix.
//! Whatever waits does so for as long as a config allows: ten years, or 31 days under `rate`.

use crate::formats::wave::WAVES;

const SHARED: &str = r#"
takeover = "1s"
dedupe_window = "3650d"
history = "3650d"
loop = { depth = 2, events = 2 }
pools.pins.slots = 2

# Both read one stream. The consumer of `audit` gets deleted, which leaves only its cursor.
sources.orders.stream = "ORDERS"
sources.audit = { stream = "ORDERS", subject = "orders.audited" }
sources.settings.kv = "settings"
routes.orders = { key = "orders", http.url = "$RECEIVER" }
routes.audit = { key = "audit", http.url = "$RECEIVER" }
routes.settings.http = { url = "$RECEIVER", body = "{{ headers['kv-operation'] }} {{ body }}" }
routes.ticks.http.url = "$RECEIVER"
"#;

const SCHEDULE: &str = r#"sources.ticks = { cron = "* * * * * *", timezone = "Asia/Kolkata" }"#;

/// Routes that call the receiver, and their rules.
const ROUTES: &[(&str, &str)] = &[
    ("job", "backoff = { min = '3650d', max = '3650d' }"),
    ("parts", "split = 'body', when = 'item.wanted', key = '~parts', id = '~parts.{{ item.n }}'"),
    ("brief", "dedupe_window = '1ms'"),
    ("versioned", "version = 'body.version'"),
    ("watched", "changed = '{{ body }}'"),
    ("opened", "first = 'skip'"),
    ("unopened", "first = 'skip'"),
    ("read", "lock = 'shared'"),
    ("newest", "coalesce = true"),
    ("debounced", "debounce = { quiet = '3650d', max = '3650d' }"),
    ("forming", "batch = { size = 3, wait = '3650d' }"),
    ("bundle", "batch = { size = 3 }, backoff = { min = '3650d', max = '3650d' }"),
    ("single", "concurrency = 1"),
    ("delayed", "delay = '{{ body }}'"),
    (
        "contested",
        "contention = { writer = '{{ body }}', value = '{{ body }}', limit = 2, window = '3650d' }",
    ),
    ("pinned", "pool = 'pins', pinned = true"),
    ("pooled", "pool = '{{ body }}'"),
    ("far", "pool = 'far', attempts = 'unlimited', timeout = '2h'"),
    ("far-bundle", "pool = 'far', batch = { size = 2, wait = '3650d' }"),
    ("pay", "pool = 'far', idempotent = false"),
    ("strict", "on_failure = 'block', attempts = 1"),
    ("build", "on_done = '~after', on_dead = '~after'"),
    ("after", ""),
];

/// Routes whose rules change once the pipeline is [`mended`]: before, and afterwards.
const MENDED_ROUTES: &[(&str, &str, &str)] = &[
    ("paced", "rate = '1/31d'", ""),
    ("cooled", "cooldown = '3650d'", ""),
    ("perishable", "expire = '3650d'", "expire = '1ms'"),
    ("bad-key", "key = '{{ body.absent }}'", ""),
    ("bad-action", "http.body = '{{ body.absent }}'", ""),
];

const GROUPS: &str = r#"
routes.~grow = { group = "~db", scale_by = "body" }
routes.~resize = { group = "~db", scale_to = "body.count", deploy = "{{ body.version }}" }
groups.~db.count = 2
groups.~db.hosts = ["a", "b", "c", "d"]
groups.~db.start.http.url = "$RECEIVER/start/{{ index }}/{{ version }}/{{ host }}"
groups.~db.stop.http.url = "$RECEIVER/stop/{{ index }}/{{ version }}/{{ host }}"
groups.~web.count = 1
groups.~web.max = 1
groups.~web.start.http.url = "$RECEIVER/start/{{ index }}/{{ version }}"
groups.~web.stop.http.url = "$RECEIVER/stop/{{ index }}/{{ version }}"
"#;

/// What the pipeline is stored and opened with. Only the given waves have their route `removed`.
pub fn original(not_yet_removed: &[&str]) -> String {
    let waves = WAVES.map(|wave| {
        let removed = not_yet_removed.contains(&wave).then_some(("removed", ""));
        let before = MENDED_ROUTES.iter().map(|&(name, before, _)| (name, before));
        of_wave(wave, before.chain(removed))
    });
    format!("lease = '5s'\n{SHARED}{SCHEDULE}\n{}", waves.concat())
}

/// What lets all work finish: no schedule, no long limits, and a route for everything.
pub fn mended() -> String {
    let waves = WAVES.map(|wave| {
        let afterwards = MENDED_ROUTES.iter().map(|&(name, _, afterwards)| (name, afterwards));
        of_wave(wave, afterwards.chain([("removed", ""), ("unrouted", "")]))
    });
    format!("lease = '5s'\n{SHARED}{}", waves.concat())
}

fn of_wave(wave: &str, more: impl Iterator<Item = (&'static str, &'static str)>) -> String {
    let routes = ROUTES.iter().copied().chain(more).map(|(name, rules)| {
        let comma = if rules.is_empty() { "" } else { ", " };
        format!("routes.~{name} = {{ http.url = '$RECEIVER'{comma}{rules} }}\n")
    });
    (routes.collect::<String>() + GROUPS).replace('~', &format!("{wave}-"))
}
