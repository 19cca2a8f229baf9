//! The rules that are rendered once an event has matched and has its key and id.

use std::{cell::LazyCell, time::Duration};

use jiff::{Timestamp, civil::DateTime, fmt::rfc2822, tz::TimeZone};
use keylane_model::{
    Digest, RouteRule, Rules, Text, Time,
    plan::{Delay, RuleValues, Signal, Version, Write},
    text::{head, is_pool},
    wire::Scale,
};
use minijinja::Value;

use super::checks::{check_name, compile, within};
use crate::{
    body::Decimal,
    budget,
    template::{Condition, Expression, Scope, Template},
};

#[derive(Debug)]
pub(super) struct ValueTemplates {
    version: Option<Expression>,
    changed: Option<Template>,
    delay: Option<Template>,
    writer: Option<Template>,
    value: Option<Template>,
    /// This is `None` if the pool is a fixed name.
    pool: Option<Template>,
    signal: bool,
    scale_by: Option<Expression>,
    scale_to: Option<Expression>,
    deploy: Option<Template>,
    tenant: Option<Template>,
    weight: Option<Expression>,
    priority: Option<Expression>,
    approve_when: Option<Condition>,
    /// The name and `per` of each of the route's limits that has one.
    limits: Vec<(Text, Option<Template>)>,
}

impl ValueTemplates {
    pub fn new(rule: &RouteRule, rules: &Rules) -> Result<Self, String> {
        let template = |key, text| compile(key, text, Template::compile);
        let expression = |key, text| compile(key, text, Expression::compile);
        let (contention, signal) = (rule.contention.as_ref(), rule.signal.as_ref());
        let per = |name: &Text| {
            let per = rules.limits.get(name)?.per.as_ref()?;
            let compiled = compile(&format!("limits.{name}.per"), Some(per), Template::compile);
            Some(compiled.map(|per| (name.clone(), per)))
        };
        Ok(Self {
            tenant: template("tenant", rule.tenant.as_ref())?,
            weight: expression("weight", rule.weight.as_ref())?,
            priority: expression("priority", rule.priority.as_ref())?,
            approve_when: compile(
                "approve.when",
                rule.approve.as_ref().and_then(|own| own.when.as_ref()),
                Condition::compile,
            )?,
            limits: rule.limits.iter().filter_map(per).collect::<Result<_, _>>()?,
            version: expression("version", rule.version.as_ref())?,
            changed: template("changed", rule.changed.as_ref())?,
            delay: template("delay", rule.delay.as_ref())?,
            writer: template("contention.writer", contention.map(|own| &own.writer))?,
            value: template("contention.value", contention.map(|own| &own.value))?,
            pool: template("pool", Some(&rule.run.pool))?.filter(|pool| pool.literal().is_none()),
            signal: signal.is_some(),
            scale_by: expression("scale_by", signal.and_then(|own| own.scale_by.as_ref()))?,
            scale_to: expression("scale_to", signal.and_then(|own| own.scale_to.as_ref()))?,
            deploy: template("deploy", signal.and_then(|own| own.deploy.as_ref()))?,
        })
    }

    pub fn uses_body(&self) -> bool {
        let templates =
            [&self.changed, &self.delay, &self.writer, &self.value, &self.pool, &self.deploy];
        let expressions =
            [&self.version, &self.scale_by, &self.scale_to, &self.weight, &self.priority];
        let flow = self.limits.iter().map(|(_, per)| per).chain([&self.tenant]);
        templates.into_iter().chain(flow).flatten().any(Template::uses_body)
            || expressions.into_iter().flatten().any(Expression::uses_body)
            || self.approve_when.as_ref().is_some_and(Condition::uses_body)
    }

    /// `scope` is called only if there is something to render.
    pub fn render(&self, scope: impl FnOnce() -> Scope) -> Result<RuleValues, String> {
        let untenanted = LazyCell::new(scope);
        let tenant = each("tenant", &self.tenant, |own| name(own, &untenanted))?;
        let scope = LazyCell::new(|| match &tenant {
            Some(tenant) => untenanted.with_tenant(tenant),
            None => untenanted.clone(),
        });
        let digest = |own: &Template| Ok(Digest::of(&[own.render(&scope)?.as_bytes()]));
        let name = |own: &Template| name(own, &scope);
        let count = |own: &Expression| whole(&own.value(&scope)?);

        let version = each("version", &self.version, |own| version(&own.value(&scope)?))?;
        let changed = each("changed", &self.changed, digest)?;
        let delay = each("delay", &self.delay, |own| match own.literal() {
            Some(text) => parse_delay(text),
            None => parse_delay(&own.render(&scope)?),
        })?;
        let writer = each("contention.writer", &self.writer, name)?;
        let value = each("contention.value", &self.value, digest)?;
        let pool = each("pool", &self.pool, |own| pool(own, &scope))?;
        let by = each("scale_by", &self.scale_by, count)?.map(Scale::By);
        let to = each("scale_to", &self.scale_to, count)?.map(Scale::To);
        let deploy = each("deploy", &self.deploy, name)?;
        let weight = each("weight", &self.weight, |own| match count(own)? {
            weight @ 1..=1000 => Ok(weight as u32),
            weight => Err(format!("{weight} is not from 1 to 1000")),
        })?;
        let priority = each("priority", &self.priority, count)?;
        let needs_approval = each("approve.when", &self.approve_when, |own| own.holds(&scope))?;
        let mut limits = Vec::with_capacity(self.limits.len());
        for (limit, per) in &self.limits {
            let value = each(&format!("limits.{limit}.per"), per, name)?;
            limits.extend(value.map(|value| (limit.clone(), value)));
        }
        Ok(RuleValues {
            tenant: tenant.clone(),
            weight,
            priority,
            needs_no_approval: needs_approval == Some(false),
            limits,
            pool,
            version,
            changed,
            delay,
            write: writer.zip(value).map(|(writer, value)| Write { writer, value }),
            signal: self.signal.then_some(Signal { scale: by.or(to), deploy }),
            ..RuleValues::default()
        })
    }
}

pub(super) fn each<R, T>(
    key: &str,
    rule: &Option<R>,
    render: impl FnOnce(&R) -> Result<T, String>,
) -> Result<Option<T>, String> {
    within(key, rule.as_ref().map(|rule| budget::contain(|| render(rule))).transpose())
}

pub(super) fn name(template: &Template, scope: &Scope) -> Result<Text, String> {
    let text = template.render(scope)?;
    check_name(&text).map(|()| Text::from(text))
}

pub(super) fn pool(template: &Template, scope: &Scope) -> Result<Text, String> {
    let name = template.render(scope)?;
    if !is_pool(&name) {
        let name = head(&name, 80);
        return Err(format!("{name:?} is no pool name: up to 64 letters, digits, `.`, `-` or `_`"));
    }
    Ok(name.into())
}

/// Prints a value, cut short enough for an error.
fn shown(value: &Value) -> String {
    match value.as_str() {
        Some(text) => format!("{:?}", head(text, 80)),
        None => {
            let mut json = String::new();
            // Past the limit it stops, and what it has written by then is enough.
            let _ = crate::body::write_json(value, &mut json, 80);
            head(&json, 80).into()
        }
    }
}

fn whole(value: &Value) -> Result<i64, String> {
    let number = Decimal::of(value).filter(Decimal::is_whole);
    let number = number.ok_or_else(|| format!("{} is not a whole number", shown(value)))?;
    let fitting = number.scaled(0).and_then(|number| number.try_into().ok());
    fitting.ok_or_else(|| format!("{} is too large for a count", shown(value)))
}

fn version(value: &Value) -> Result<Version, String> {
    let nanos = match Decimal::of(value) {
        Some(number) => number.scaled(9).ok_or("has more than 29 digits before the point"),
        None => (value.as_str().and_then(timestamp).map(Timestamp::as_nanosecond))
            .ok_or("is neither a number nor a timestamp such as 2030-01-31T12:00:00Z"),
    };
    nanos.map(Version).map_err(|why| format!("{} {why}", shown(value)))
}

/// Parses RFC 3339, also with a space before its zone, or RFC 2822. A time without an offset is in
/// UTC.
fn timestamp(text: &str) -> Option<Timestamp> {
    let text = text.trim();
    let in_utc = || TimeZone::UTC.to_timestamp(text.parse::<DateTime>().ok()?).ok();
    (text.parse().ok().or_else(in_utc))
        .or_else(|| Some(rfc2822::parse(text).ok()?.timestamp()))
        .or_else(|| with_zone_apart(text))
}

/// Ruby writes `2030-01-31 10:00:05 UTC` or `2030-01-31 12:00:09 +0200`, and Go adds the zone's name
/// to that. Any other name alone is refused, since several zones share one.
fn with_zone_apart(text: &str) -> Option<Timestamp> {
    let (end, _) = text.match_indices(' ').find(|&(at, _)| text[..at].contains(':'))?;
    let offset = match Vec::from_iter(text[end..].split_whitespace().take(3))[..] {
        ["UTC" | "GMT" | "Z"] => "Z",
        [offset] | [offset, _] if offset.starts_with(['+', '-']) => offset,
        _ => return None,
    };
    format!("{}{offset}", &text[..end]).parse().ok()
}

/// Parses a duration, a timestamp or a number. A number below 10^9 is the seconds to wait. From
/// 10^9 it is a Unix time in seconds, and from 10^12 a Unix time in milliseconds.
pub fn parse_delay(text: &str) -> Result<Delay, String> {
    const SECOND: u64 = 1_000_000;
    let delay = match Decimal::parse(text) {
        Some(number) => match number.scaled(6).and_then(|micros| u64::try_from(micros).ok()) {
            Some(micros) if micros < SECOND * 10u64.pow(9) => {
                Some(Delay::For(Duration::from_micros(micros)))
            }
            Some(micros) if micros < SECOND * 10u64.pow(12) => Some(Delay::Until(Time(micros))),
            millis => millis.map(|scaled| Delay::Until(Time(scaled / 1000))),
        },
        None => (humantime::parse_duration(text.trim()).ok().map(Delay::For))
            .or_else(|| timestamp(text).map(|due| Delay::Until(due.into()))),
    };
    delay.ok_or_else(|| {
        let text = head(text, 80);
        format!(
            "{text:?} is neither a duration such as 30s nor a time such as 2030-01-31T12:00:00Z"
        )
    })
}
