//! One route's way from an event to its candidates: split, when, key and id.

use std::cell::OnceCell;

use bytes::Bytes;
use keylane_model::{
    Body, Digest, Event, Item, RouteRule, Text,
    limits::{KEY_BYTES, OUTPUT_BYTES, PLAN_BYTES, SPLIT_ELEMENTS},
    plan::{Candidate, Fit},
    text::{head, is_key},
};
use minijinja::{Value, value::ValueKind};

use super::{ROUTE_STEPS, rule_values::ValueRules};
use crate::{
    body::write_json,
    template,
    template::{Condition, Expression, Scope, Template},
};

/// One event on its way through its routes.
pub(super) struct Intake<'a> {
    event: &'a Event,
    body: &'a Bytes,
    /// Made only if some route has a template.
    scope: OnceCell<Scope>,
    /// Of the candidates' keys and ids.
    bytes: usize,
    pub candidates: Vec<Candidate>,
}

impl<'a> Intake<'a> {
    pub fn new(event: &'a Event, body: &'a Bytes) -> Self {
        Self { event, body, scope: OnceCell::new(), bytes: 0, candidates: Vec::with_capacity(1) }
    }

    /// Adds a candidate under the sender's own key and id.
    pub fn refuse(&mut self, route: &Text, item: Option<&Item>, fit: Fit) {
        self.add(self.candidate(route, item.cloned(), fit));
    }

    fn add(&mut self, mut candidate: Candidate) {
        if let Fit::Filtered(why) | Fit::Invalid(why) | Fit::Unrouted(why) = &mut candidate.fit {
            why.truncate(head(why, OUTPUT_BYTES).len());
        }
        self.bytes += candidate.id.len() + candidate.key.len();
        self.candidates.push(candidate);
    }

    fn scope(&self) -> &Scope {
        self.scope.get_or_init(|| Scope::new(self.event, self.body))
    }

    fn sender_key(&self) -> Option<&str> {
        self.event.key.as_deref().filter(|key| !key.is_empty())
    }

    fn candidate(&self, route: &Text, item: Option<Item>, fit: Fit) -> Candidate {
        let id = match &item {
            Some(item) => shortened(&format!("{}#{}", self.event.id, item.index)),
            None if self.event.id.is_empty() => "-".into(),
            None => shortened(&self.event.id),
        };
        let key = self.sender_key().map_or_else(|| route.clone(), shortened);
        Candidate { route: route.clone(), id, key, item, fit }
    }
}

/// Text that fits a key or id, and that still differs from all other text.
fn shortened(text: &str) -> Text {
    if text.len() <= KEY_BYTES {
        return text.into();
    }
    format!("{}~{:032x}", head(text, KEY_BYTES - 33), Digest::of(&[text.as_bytes()]).0).into()
}

#[derive(Debug)]
pub(super) struct Route {
    pub name: Text,
    /// An error is what each event of the route is told.
    compiled: Result<Compiled, String>,
    needs_body: bool,
}

#[derive(Debug)]
struct Compiled {
    split: Option<Expression>,
    /// With what a filtered event is told.
    when: Option<(Condition, String)>,
    key: Option<Name>,
    id: Option<Name>,
    values: ValueRules,
}

/// A rule that renders a key or an id.
#[derive(Debug)]
enum Name {
    Fixed(Text),
    Template(Template),
}

/// Puts the config key before an error.
pub(super) fn within<T>(key: &str, result: Result<T, String>) -> Result<T, String> {
    result.map_err(|why| format!("`{key}`: {why}"))
}

pub(super) fn compile<T>(
    key: &str,
    source: Option<&String>,
    compile: impl Fn(&str) -> Result<T, String>,
) -> Result<Option<T>, String> {
    within(key, source.map(|source| compile(source)).transpose())
}

/// Refuses what cannot be a key, an id or a name of their size.
pub(super) fn check_name(text: &str) -> Result<(), String> {
    match text.len() {
        _ if is_key(text) => Ok(()),
        0 => Err("it is empty; send a value, or add `| default('...', true)`".into()),
        bytes => Err(format!("it has {bytes} bytes, over the limit of {KEY_BYTES}; shorten it")),
    }
}

impl Name {
    fn compile(source: &str) -> Result<Self, String> {
        let template = Template::compile(source)?;
        match template.literal() {
            Some(text) => check_name(text).map(|()| Self::Fixed(text.into())),
            None => Ok(Self::Template(template)),
        }
    }

    fn render<'a>(&self, scope: impl Fn() -> &'a Scope) -> Result<Text, String> {
        match self {
            Self::Fixed(text) => Ok(text.clone()),
            Self::Template(template) => {
                let text = template.render(scope())?;
                check_name(&text).map(|()| text.into())
            }
        }
    }
}

impl Route {
    pub fn new(name: &Text, rule: &RouteRule) -> Self {
        let compiled = Compiled::new(rule);
        let needs_body = compiled.as_ref().is_ok_and(Compiled::uses_body);
        Self { name: name.clone(), compiled, needs_body }
    }

    pub fn needs_body(&self) -> bool {
        self.needs_body
    }

    pub fn splits(&self) -> bool {
        self.compiled.as_ref().is_ok_and(|compiled| compiled.split.is_some())
    }

    /// Adds at least one candidate. With `item`, exactly that element's.
    pub fn plan(&self, intake: &mut Intake, item: Option<&Item>) {
        let compiled = match &self.compiled {
            Ok(compiled) => compiled,
            Err(why) => return intake.refuse(&self.name, item, Fit::Invalid(why.clone())),
        };
        match (item, &compiled.split) {
            (None, None) => intake.add(compiled.candidate(&self.name, intake, None)),
            (Some(item @ Item { json: Body::Inline(json), .. }), _) => {
                let element = (item.clone(), intake.scope().with_item(json));
                intake.add(compiled.candidate(&self.name, intake, Some(element)));
            }
            (Some(_), _) => {
                intake.refuse(&self.name, item, Fit::Invalid("its element was not loaded".into()));
            }
            (None, Some(split)) => {
                let before = (intake.candidates.len(), intake.bytes);
                let fit = match compiled.split(split, &self.name, intake) {
                    Ok(()) if intake.candidates.len() > before.0 => return,
                    Ok(()) => Fit::Filtered("`split` found no elements".into()),
                    Err(why) => Fit::Invalid(format!("`split`: {why}")),
                };
                // All elements or none, so that a replay repeats nothing.
                intake.candidates.truncate(before.0);
                intake.bytes = before.1;
                intake.refuse(&self.name, None, fit);
            }
        }
    }
}

impl Compiled {
    fn new(rule: &RouteRule) -> Result<Self, String> {
        let when = |source: &str| {
            Ok((Condition::compile(source)?, format!("`when` is false: {}", head(source, 200))))
        };
        Ok(Self {
            split: compile("split", rule.split.as_ref(), Expression::compile)?,
            when: compile("when", rule.when.as_ref(), when)?,
            key: compile("key", rule.key.as_ref(), Name::compile)?,
            id: compile("id", rule.id.as_ref(), Name::compile)?,
            values: ValueRules::new(rule)?,
        })
    }

    fn uses_body(&self) -> bool {
        let in_name = |name: &Name| matches!(name, Name::Template(own) if own.uses_body());
        self.split.as_ref().is_some_and(Expression::uses_body)
            || self.when.as_ref().is_some_and(|(when, _)| when.uses("body"))
            || self.key.iter().chain(&self.id).any(in_name)
            || self.values.uses_body()
    }

    fn split(&self, split: &Expression, route: &Text, intake: &mut Intake) -> Result<(), String> {
        let scope = intake.scope().clone();
        let steps_before = scope.steps();
        let mut room = template::OUTPUT_BYTES;
        for (index, value) in (0..).zip(elements(&split.value(&scope)?, split, &scope)?) {
            let mut json = String::new();
            write_json(&value, &mut json, room).map_err(|error| {
                let why = error.detail().unwrap_or("it is missing");
                format!("element {index} cannot be passed on: {why}")
            })?;
            room -= json.len();
            let json = Bytes::from(json);
            let scope = scope.with_parsed_item(&json, value);
            let item = Item { index, json: Body::Inline(json) };
            intake.add(self.candidate(route, intake, Some((item, scope.clone()))));
            if intake.bytes > PLAN_BYTES {
                return Err(format!(
                    "keys and ids pass {PLAN_BYTES} bytes in all; send fewer elements"
                ));
            }
            if scope.steps() - steps_before > ROUTE_STEPS {
                return Err(format!(
                    "the route's templates take more than {ROUTE_STEPS} steps over all elements; \
                     simplify them, or send fewer elements"
                ));
            }
        }
        Ok(())
    }

    fn candidate(
        &self,
        route: &Text,
        intake: &Intake,
        element: Option<(Item, Scope)>,
    ) -> Candidate {
        let (item, scope) = element.unzip();
        let mut candidate = intake.candidate(route, item, Fit::Filtered(String::new()));
        let scope = || scope.as_ref().unwrap_or_else(|| intake.scope());
        candidate.fit = self.fit(&mut candidate, intake, scope).unwrap_or_else(Fit::Invalid);
        candidate
    }

    /// Sets the candidate's key and id as far as they render, so that a dead letter is found by them.
    fn fit<'a>(
        &self,
        candidate: &mut Candidate,
        intake: &Intake,
        scope: impl Fn() -> &'a Scope + Copy,
    ) -> Result<Fit, String> {
        if let Some((when, why_not)) = &self.when
            && !within("when", when.holds(scope()))?
        {
            return Ok(Fit::Filtered(why_not.clone()));
        }
        let key = match &self.key {
            Some(key) => within("key", key.render(scope)).map(|key| candidate.key = key),
            None => check_sent("key", intake.sender_key().unwrap_or(&candidate.route)),
        };
        let id = match &self.id {
            Some(id) => within("id", id.render(scope)).map(|id| candidate.id = id),
            None => check_sent("id", &intake.event.id),
        };
        key.and(id)?;
        self.values
            .render(|| scope().with_key_and_id(&candidate.key, &candidate.id))
            .map(Fit::Matched)
    }
}

fn check_sent(what: &str, text: &str) -> Result<(), String> {
    if is_key(text) {
        return Ok(());
    }
    Err(format!("the sender's {what} has {} bytes; send 1 to {KEY_BYTES}", text.len()))
}

fn elements(list: &Value, split: &Expression, scope: &Scope) -> Result<Vec<Value>, String> {
    match list.kind() {
        ValueKind::None => Ok(Vec::new()),
        ValueKind::String if list.as_str() == Some("") => Ok(Vec::new()),
        ValueKind::Seq | ValueKind::Iterable => {
            let items = list.try_iter().map_err(|error| error.to_string())?;
            let items: Vec<Value> = items.take(SPLIT_ELEMENTS + 1).collect();
            if items.len() > SPLIT_ELEMENTS {
                return Err(format!(
                    "there are over {SPLIT_ELEMENTS} elements; send fewer at once"
                ));
            }
            Ok(items)
        }
        kind => Err(match split.uses_body().then(|| scope.broken_body()).flatten() {
            Some(why) => why.into(),
            None => format!("it gives a {kind}, not an array; name the field that holds the array"),
        }),
    }
}
