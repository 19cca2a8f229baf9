//! The values that several endpoints take. Each is checked as it is read.

use std::time::Duration;

use keylane_model::{
    OutcomeKind, Text, Time,
    limits::KEY_BYTES,
    text,
    view::PAGE_ROWS,
    wire::{DeadFilter, OutcomeFilter, REASON_BYTES, Selection},
};
use keylane_service::clock::wall_clock;
use schemars::JsonSchema;
use serde::Deserialize;

use super::failure::Failure;

const YEAR: Duration = Duration::from_secs(366 * 24 * 3600);

#[derive(Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(extend("minLength" = 1, "maxLength" = KEY_BYTES))]
pub struct Name(pub Text);

impl TryFrom<String> for Name {
    type Error = &'static str;

    fn try_from(name: String) -> Result<Self, Self::Error> {
        text::is_key(&name)
            .then(|| Self(name.into()))
            .ok_or("a key, id or name has 1 to 1024 bytes")
    }
}

pub fn text_of(name: Option<Name>) -> Option<Text> {
    name.map(|name| name.0)
}

/// Why, for the audit.
#[derive(Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(extend("minLength" = 1, "maxLength" = REASON_BYTES))]
pub struct Reason(pub Text);

impl TryFrom<String> for Reason {
    type Error = String;

    fn try_from(reason: String) -> Result<Self, Self::Error> {
        let fits = (1..=REASON_BYTES).contains(&reason.len());
        fits.then(|| Self(reason.into()))
            .ok_or_else(|| format!("a reason has 1 to {REASON_BYTES} bytes"))
    }
}

/// The most rows. The default is 50.
#[derive(Deserialize, JsonSchema)]
#[serde(try_from = "usize")]
#[schemars(extend("minimum" = 1, "maximum" = PAGE_ROWS))]
pub struct Limit(usize);

impl TryFrom<usize> for Limit {
    type Error = String;

    fn try_from(rows: usize) -> Result<Self, Self::Error> {
        let fits = (1..=PAGE_ROWS).contains(&rows);
        fits.then_some(Self(rows)).ok_or_else(|| format!("`limit` is from 1 to {PAGE_ROWS}"))
    }
}

pub fn rows(limit: Option<Limit>) -> usize {
    limit.map_or(50, |limit| limit.0)
}

/// An RFC 3339 time, or an age such as `2h`.
#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(extend("examples" = ["2h", "2030-01-31T08:00:00Z"]))]
pub struct Moment(Time);

impl TryFrom<String> for Moment {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let time = match humantime::parse_duration(&text) {
            Ok(age) => Ok(Time(
                wall_clock().0.saturating_sub(age.as_micros().try_into().unwrap_or(u64::MAX)),
            )),
            Err(_) => serde_json::from_value(text.into()),
        };
        time.map(Self).map_err(|_| "give an age such as 2h, or a time such as 2030-01-31T08:00:00Z")
    }
}

pub fn time_of(moment: Option<Moment>) -> Option<Time> {
    moment.map(|moment| moment.0)
}

/// A duration such as `2h`, of up to a year.
#[derive(Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(extend("examples" = ["2h"]))]
pub struct Length(pub Duration);

impl TryFrom<String> for Length {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let fits = |length: &Duration| (Duration::from_millis(1)..=YEAR).contains(length);
        let length = humantime::parse_duration(&text).ok().filter(fits);
        length.map(Self).ok_or("give a duration of up to a year, such as 30s, 5m or 2h")
    }
}

#[derive(Deserialize, JsonSchema)]
pub struct Nothing {}

#[derive(Deserialize, JsonSchema)]
pub struct OfKey {
    pub key: Name,
}

#[derive(Deserialize, JsonSchema)]
pub struct OfRoute {
    pub route: Name,
}

#[derive(Deserialize, JsonSchema)]
pub struct OfGroup {
    pub group: Name,
}

#[derive(Deserialize, JsonSchema)]
pub struct OfLimit {
    /// Of a limit, or of a route that has limits of its own.
    pub name: Name,
}

/// An input with the most rows of its answer.
#[derive(Deserialize, JsonSchema)]
pub struct Paged<T> {
    #[serde(flatten)]
    pub input: T,
    pub limit: Option<Limit>,
}

#[derive(Deserialize, JsonSchema)]
pub struct Select {
    key: Option<Name>,
    /// The start of the key.
    prefix: Option<Name>,
    route: Option<Name>,
    tenant: Option<Name>,
}

impl From<Select> for Selection {
    fn from(Select { key, prefix, route, tenant }: Select) -> Self {
        let [key, prefix, route, tenant] = [key, prefix, route, tenant].map(text_of);
        Self { key, prefix, route, tenant }
    }
}

#[derive(Deserialize, JsonSchema)]
pub struct SelectEnded {
    /// The event's id, or that of the message that it was split from.
    id: Option<Name>,
    #[serde(flatten)]
    select: Select,
    outcome: Option<OutcomeKind>,
    since: Option<Moment>,
    until: Option<Moment>,
}

impl SelectEnded {
    pub fn filter(self) -> Result<OutcomeFilter, Failure> {
        let Self { id, select, outcome, since, until } = self;
        let (since, until) = (time_of(since), time_of(until));
        if since.zip(until).is_some_and(|(since, until)| since > until) {
            return Err(Failure::invalid("`since` is later than `until`; swap them"));
        }
        Ok(OutcomeFilter { id: text_of(id), selection: select.into(), outcome, since, until })
    }
}

#[derive(Deserialize, JsonSchema)]
pub struct SelectDead {
    id: Option<Name>,
    #[serde(flatten)]
    select: Select,
    since: Option<Moment>,
    /// Only letters with a higher `seq`.
    after: Option<u64>,
    /// Only letters with a lower `seq`.
    before: Option<u64>,
}

impl From<SelectDead> for DeadFilter {
    fn from(SelectDead { id, select, since, after, before }: SelectDead) -> Self {
        let Selection { key, prefix, route, tenant } = select.into();
        let [after, before] = [after, before].map(|seq| seq.map(keylane_model::Seq));
        let (id, since) = (text_of(id), time_of(since));
        Self { id, key, prefix, route, tenant, since, after, before, ..Self::default() }
    }
}
