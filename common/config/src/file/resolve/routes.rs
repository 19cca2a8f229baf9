//! `[routes.*]`.

use std::time::Duration;

use keylane_model::{
    Batch, Contention, Debounce, Rate, RouteRule, RunRule, SignalRule, Text, text,
};

use super::{NAME_HINT, POOL_HINT, Resolver, templates::Sees};
use crate::{
    file::{keys, mistake::suggest, tree::Node},
    resolved::Config,
    routing::parse_delay,
};

impl Resolver<'_> {
    pub(super) fn route(&self, route: &Node, config: &mut Config) {
        let sees = if route.get("split").is_some() { Sees::Element } else { Sees::Event };
        if let (Some(node), Some(source)) = (route.get("source"), route.text("source"))
            && !text::is_name(source)
        {
            self.wrong(node, format!("{source:?} cannot name a source"), NAME_HINT);
        }
        for name in ["key", "id"] {
            if let Some((node, literal)) = self.literal(route, name)
                && !text::is_key(&literal)
            {
                self.wrong(node, format!("`{name}` is empty or too long"), "give 1 to 1024 bytes");
            }
        }
        let mut rule = RouteRule {
            source: source_of(route).into(),
            split: self.expression(route, "split", Sees::Event),
            when: self.expression(route, "when", sees),
            key: self.field(route, "key", sees),
            id: self.field(route, "id", sees),
            version: self.expression(route, "version", sees),
            changed: self.field(route, "changed", sees),
            skip_first: route.text("first") == Some("skip"),
            dedupe_window: route.duration("dedupe_window"),
            on_done: self.follow_up(route, "on_done"),
            on_dead: self.follow_up(route, "on_dead"),
            ..RouteRule::default()
        };
        let action = self.action(route, sees);
        for name in ["scale_by", "scale_to", "deploy"] {
            self.needs(route, name, &["group"]);
        }
        if route.get("group").is_some() {
            rule.signal = self.signal(route, sees);
        } else {
            rule.run = self.run(route, sees);
            self.lane(route, sees, &mut rule);
        }
        let name = Text::from(route.name.as_str());
        config.actions.extend(action.map(|action| (name.clone(), action)));
        config.rules.routes.insert(name, rule);
    }

    fn follow_up(&self, route: &Node, name: &str) -> Option<Text> {
        let (node, source) = (route.get(name)?, route.text(name)?);
        let sources = || self.top.entries("routes").iter().map(source_of);
        if sources().all(|own| own != source) {
            let otherwise = match self.top.entries("routes").iter().find(|own| own.name == source) {
                Some(own) => format!("name that route's source, `{}`", source_of(own)),
                None => format!("add [routes.{source}], or a route with source = {source:?}"),
            };
            let hint = suggest(source, sources(), otherwise);
            self.wrong(node, format!("no route reads the source {source:?}"), hint);
        }
        Some(source.into())
    }

    fn signal(&self, route: &Node, sees: Sees) -> Option<SignalRule> {
        for key in keys::LANE.iter().chain(keys::RUN) {
            let why = "a signal changes the group at once, and never waits or runs; \
                       see the group's `parallel`, `start` and `stop`";
            self.refuse(route, key.name, "`group`", why);
        }
        self.needs(route, "group", &["scale_by", "scale_to", "deploy"]);
        self.at_most_one(route, &["scale_by", "scale_to"], "keep one way to set the count");
        let signal = SignalRule {
            scale_by: self.expression(route, "scale_by", sees),
            scale_to: self.expression(route, "scale_to", sees),
            deploy: self.field(route, "deploy", sees),
            group: route.text("group")?.into(),
        };
        let groups = || self.top.entries("groups").iter().map(|group| group.name.as_str());
        let group = &*signal.group;
        if groups().all(|own| own != group) {
            let hint = suggest(group, groups(), format!("add [groups.{group}]"));
            self.wrong(route.get("group")?, format!("there is no group {group:?}"), hint);
        }
        Some(signal)
    }

    /// The keys that routes and groups' steps share.
    pub(super) fn run(&self, table: &Node, sees: Sees) -> RunRule {
        let defaults = RunRule::default();
        if let Some((node, pool)) = self.literal(table, "pool")
            && !text::is_pool(&pool)
        {
            self.wrong(node, format!("{pool:?} cannot name a pool"), POOL_HINT);
        }
        let idempotent = table.flag("idempotent").unwrap_or(defaults.idempotent);
        let attempts = if !idempotent {
            for name in ["attempts", "backoff", "timeout"] {
                let why = "such an action gets one attempt and is never cut short; remove it";
                self.refuse(table, name, "`idempotent = false`", why);
            }
            Some(1)
        } else if table.text("attempts").is_some() {
            None
        } else {
            table.count("attempts").or(defaults.attempts)
        };
        let backoff = table.get("backoff");
        let [min, max] = ["min", "max"].map(|name| backoff?.duration(name));
        // A default gives way to the bound that is given.
        let backoff_min = min.unwrap_or(defaults.backoff_min.min(max.unwrap_or(Duration::MAX)));
        let backoff_max = max.unwrap_or(defaults.backoff_max.max(backoff_min));
        if let Some(backoff) = backoff.filter(|_| backoff_min > backoff_max) {
            self.misplaced(backoff, "the backoff's `min` is above its `max`", "swap them");
        }
        let pool = self.field(table, "pool", sees).unwrap_or(defaults.pool);
        RunRule { pool, attempts, backoff_min, backoff_max, idempotent }
    }

    fn lane(&self, route: &Node, sees: Sees, rule: &mut RouteRule) {
        rule.shared = route.text("lock") == Some("shared");
        rule.coalesce = route.flag("coalesce").unwrap_or(false);
        rule.debounce = route.get("debounce").and_then(|debounce| self.debounce(debounce));
        rule.batch = route.get("batch").and_then(|batch| {
            let wait = batch.duration("wait").unwrap_or_default();
            Some(Batch { size: batch.count("size")?, wait })
        });
        rule.concurrency = route.count("concurrency");
        rule.rate = route.get("rate").and_then(|rate| self.rate(rate));
        rule.cooldown = route.duration("cooldown");
        rule.delay = self.delay(route, sees);
        rule.expire = route.duration("expire");
        rule.contention = route.get("contention").and_then(|contention| {
            let [writer, value] = ["writer", "value"].map(|key| self.field(contention, key, sees));
            Some(Contention {
                writer: writer?,
                value: value?,
                limit: contention.count("limit").unwrap_or(5),
                window: contention.duration("window").unwrap_or(Duration::from_secs(60)),
            })
        });
        rule.pinned = route.flag("pinned").unwrap_or(false);
        rule.block = route.text("on_failure") == Some("block");

        let newest = "a batch runs every event, and that runs only the newest; keep one";
        if rule.coalesce {
            self.refuse(route, "batch", "`coalesce`", newest);
        }
        if route.get("debounce").is_some() {
            self.refuse(route, "batch", "`debounce`", newest);
        }
        if rule.shared {
            let why = "shared events run side by side, not one run after another; keep one";
            self.refuse(route, "batch", r#"`lock = "shared"`"#, why);
            self.refuse(route, "cooldown", r#"`lock = "shared"`"#, why);
        }
        if let Some(pinned) = route.get("pinned").filter(|_| rule.pinned) {
            self.pinned(route, pinned, &rule.run.pool);
        }
    }

    fn pinned(&self, route: &Node, pinned: &Node, pool: &str) {
        let templated = route.get("pool").is_some() && self.literal(route, "pool").is_none();
        let fits = |own: &Node| (templated || own.name == pool) && own.get("slots").is_some();
        if !self.top.entries("pools").iter().any(fits) {
            let pool = if templated { "NAME" } else { pool };
            let hint = format!(
                "a key's home must not move with the executors: add [pools.{pool}] with `slots`"
            );
            self.misplaced(pinned, "`pinned` needs a pool with `slots`", hint);
        }
    }

    fn debounce(&self, debounce: &Node) -> Option<Debounce> {
        let (quiet, max) = (debounce.duration("quiet")?, debounce.duration("max"));
        if max.is_some_and(|max| max < quiet) {
            let hint = "`max` ends a burst that never goes quiet; raise it or leave it out";
            self.wrong(debounce.get("max")?, "`max` is below `quiet`", hint);
        }
        Some(Debounce { quiet, max })
    }

    fn rate(&self, node: &Node) -> Option<Rate> {
        let rate = parse_rate(node.as_text()?);
        if rate.is_none() {
            let hint = r#"give 1 to 1000000 starts in 1ms to 31d: "10/s", "100/5m", "1000/h""#;
            self.wrong(node, "`rate` is not a rate", hint);
        }
        rate
    }

    fn delay(&self, route: &Node, sees: Sees) -> Option<String> {
        if let Some((node, delay)) = self.literal(route, "delay")
            && parse_delay(&delay).is_err()
        {
            let hint = r#"write "30s", "2030-01-01T00:00:00Z" or "{{ body.due }}""#;
            self.wrong(node, "`delay` is neither a duration nor a time", hint);
        }
        self.template(route.get("delay")?, sees)
    }
}

fn source_of(route: &Node) -> &str {
    route.text("source").unwrap_or(&route.name)
}

fn parse_rate(text: &str) -> Option<Rate> {
    let (count, period) = text.split_once('/')?;
    let (count, period) = (count.trim().parse().ok()?, period.trim());
    let one = if period.starts_with(|c: char| c.is_ascii_digit()) { "" } else { "1" };
    let per = humantime::parse_duration(&format!("{one}{period}")).ok()?;
    let periods = Duration::from_millis(1)..=Duration::from_secs(31 * 24 * 3600);
    ((1..=1_000_000).contains(&count) && periods.contains(&per)).then_some(Rate { count, per })
}
