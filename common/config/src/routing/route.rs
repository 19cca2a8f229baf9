//! Turns an event into one route's candidates, by its `split`, `when`, `key` and `id`.

use bytes::Bytes;
use keylane_model::{
    Body, DedupeRule, Item, RouteRule, Rules, Text, follow_up,
    limits::{KEY_BYTES, PLAN_BYTES, SPLIT_ELEMENTS},
    plan::{Candidate, Fit, RuleValues},
    text::{head, is_key},
};
use minijinja::{Value, value::ValueKind};

use super::{
    checks::{check_name, compile, within},
    id_scope,
    join::JoinTemplates,
    plan_builder::PlanBuilder,
    rule_values::ValueTemplates,
};
use crate::{
    body::write_json,
    budget, template,
    template::{Condition, Expression, Scope, Template},
};

/// The steps for making one element's candidate, apart from its templates.
const ELEMENT_STEPS: u64 = 20;
/// The bytes of an element for each step. Every route keeps its own copy, so this bounds memory.
const ELEMENT_BYTES_PER_STEP: usize = 32;

#[derive(Debug)]
pub(super) struct Route {
    pub name: Text,
    /// If the rules do not compile, each event of the route is invalid, with this error.
    compiled: Result<CompiledRule, String>,
    needs_body: bool,
}

#[derive(Debug)]
struct CompiledRule {
    split: Option<Expression>,
    /// Whether `split` is just `body`. Elsewhere, a body of JSON lines is its text or its one value.
    splits_lines: bool,
    /// The condition, and the reason that is recorded for an event that fails it.
    when: Option<(Condition, String)>,
    key: Option<NameTemplate>,
    id: Option<NameTemplate>,
    dedupe: DedupeRule,
    join: Option<JoinTemplates>,
    values: ValueTemplates,
}

/// A rule that renders a key or an id.
#[derive(Debug)]
enum NameTemplate {
    Fixed(Text),
    Template(Template),
}

impl NameTemplate {
    fn compile(text: &str) -> Result<Self, String> {
        let template = Template::compile(text)?;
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
    pub fn new(name: &Text, rule: &RouteRule, rules: &Rules) -> Self {
        let compiled = CompiledRule::new(rule, rules);
        let needs_body = compiled.as_ref().is_ok_and(CompiledRule::uses_body);
        Self { name: name.clone(), compiled, needs_body }
    }

    pub fn needs_body(&self) -> bool {
        self.needs_body
    }

    /// Adds at least one candidate. If `item` is given, it adds only the one for that element.
    pub fn plan(&self, builder: &mut PlanBuilder, item: Option<&Item>) {
        let compiled = match &self.compiled {
            Ok(compiled) => compiled,
            Err(why) => return builder.refuse(&self.name, item, Fit::Invalid(why.clone())),
        };
        budget::allow_route();
        if builder.event.header(follow_up::JOINED).is_some() {
            return builder.add(compiled.joined(&self.name, builder));
        }
        match (item, &compiled.split) {
            (None, None) => builder.add(compiled.candidate(&self.name, builder, None)),
            (Some(item @ Item { json: Body::Inline(json), .. }), _) => {
                let element = (item.clone(), builder.scope().with_item(json));
                builder.add(compiled.candidate(&self.name, builder, Some(element)));
            }
            (Some(_), _) => {
                builder.refuse(&self.name, item, Fit::Invalid("its element was not loaded".into()));
            }
            (None, Some(split)) => {
                let before = (builder.candidates.len(), builder.bytes);
                let fit = match budget::contain(|| compiled.split(split, &self.name, builder)) {
                    Ok(()) if builder.candidates.len() > before.0 => return,
                    Ok(()) => Fit::Filtered("`split` found no elements".into()),
                    Err(why) => Fit::Invalid(format!("`split`: {why}")),
                };
                // Drop the elements planned so far, or a replay of the event would run them twice.
                builder.candidates.truncate(before.0);
                builder.bytes = before.1;
                builder.refuse(&self.name, None, fit);
            }
        }
    }
}

impl CompiledRule {
    fn new(rule: &RouteRule, rules: &Rules) -> Result<Self, String> {
        let when = |text: &str| {
            Ok((Condition::compile(text)?, format!("`when` is false: {}", head(text, 200))))
        };
        Ok(Self {
            split: compile("split", rule.split.as_ref(), Expression::compile)?,
            splits_lines: rule.split.as_ref().is_some_and(|split| split.trim() == "body"),
            when: compile("when", rule.when.as_ref(), when)?,
            key: compile("key", rule.key.as_ref(), NameTemplate::compile)?,
            id: compile("id", rule.id.as_ref(), NameTemplate::compile)?,
            dedupe: rule.dedupe,
            join: rule.join.as_ref().map(JoinTemplates::new).transpose()?,
            values: ValueTemplates::new(rule, rules)?,
        })
    }

    fn uses_body(&self) -> bool {
        let in_name =
            |name: &NameTemplate| matches!(name, NameTemplate::Template(own) if own.uses_body());
        self.split.as_ref().is_some_and(Expression::uses_body)
            || self.when.as_ref().is_some_and(|(when, _)| when.uses_body())
            || self.key.iter().chain(&self.id).any(in_name)
            || self.join.as_ref().map_or_else(|| self.values.uses_body(), JoinTemplates::uses_body)
    }

    fn split(
        &self,
        split: &Expression,
        route: &Text,
        builder: &mut PlanBuilder,
    ) -> Result<(), String> {
        let scope = builder.scope().clone();
        let mut room = template::OUTPUT_BYTES;
        let lines = self.splits_lines.then(|| scope.body_lines()).flatten();
        let list = lines.unwrap_or_else(|| split.value(&scope))?;
        for (index, value) in (0..).zip(elements(&list, split, &scope)?) {
            budget::allow_element();
            let mut json = String::new();
            write_json(&value, &mut json, room).map_err(|error| {
                let why = error.detail().unwrap_or("it is missing");
                format!("element {index} cannot be passed on: {why}")
            })?;
            room -= json.len();
            budget::charge_bytes(json.len(), ELEMENT_BYTES_PER_STEP);
            let json = Bytes::from(json);
            let scope = scope.with_parsed_item(&json, value);
            let item = Item { index, json: Body::Inline(json) };
            builder.add(self.candidate(route, builder, Some((item, scope.clone()))));
            if builder.bytes > PLAN_BYTES {
                return Err(format!(
                    "keys and ids pass {PLAN_BYTES} bytes in all; send fewer elements"
                ));
            }
            // This comes last, so that the whole split fails if this element used up the budget.
            budget::charge(ELEMENT_STEPS);
        }
        Ok(())
    }

    fn candidate(
        &self,
        route: &Text,
        builder: &PlanBuilder,
        element: Option<(Item, Scope)>,
    ) -> Candidate {
        let (item, scope) = element.unzip();
        let mut candidate = builder.candidate(route, item, Fit::Filtered(String::new()));
        let scope = || scope.as_ref().unwrap_or_else(|| builder.scope());
        candidate.fit = self.fit(&mut candidate, builder, scope).unwrap_or_else(Fit::Invalid);
        candidate
    }

    /// Its parts have passed `split` and `when`, and have given it its key.
    fn joined(&self, route: &Text, builder: &PlanBuilder) -> Candidate {
        let mut candidate = builder.candidate(route, None, Fit::Filtered(String::new()));
        let scope = || builder.scope().with_key_and_id(&candidate.key, &candidate.id);
        candidate.fit = self.values.render(scope).map_or_else(Fit::Invalid, Fit::Matched);
        candidate
    }

    /// Decides whether the event matches. It sets the candidate's key and id even if another
    /// template fails, so that the dead letter can be found by them.
    fn fit<'a>(
        &self,
        candidate: &mut Candidate,
        builder: &PlanBuilder,
        scope: impl Fn() -> &'a Scope + Copy,
    ) -> Result<Fit, String> {
        if let Some((when, why_not)) = &self.when
            && !within("when", when.holds(scope()))?
        {
            return Ok(Fit::Filtered(why_not.clone()));
        }
        let key = match &self.key {
            Some(key) => within("key", key.render(scope)).map(|key| candidate.key = key),
            None => check_sent("key", builder.sender_key().unwrap_or(&candidate.route)),
        };
        let id = match &self.id {
            Some(id) => within("id", id.render(scope)).map(|id| candidate.id = id),
            None => check_sent("id", &builder.event.id),
        };
        key.and(id)?;
        let named = || scope().with_key_and_id(&candidate.key, &candidate.id);
        let mut values = match &self.join {
            Some(join) => {
                RuleValues { part: Some(join.render(&named())?.into()), ..RuleValues::default() }
            }
            None => self.values.render(named)?,
        };
        if self.dedupe == DedupeRule::Off {
            values.arrival_scope =
                Some(id_scope::of_arrival(builder.event, candidate.item.as_ref()));
        } else if self.id.is_none() {
            values.delivery_scope = id_scope::of_delivery(builder.event);
            values.quoted_id = id_scope::quoted(builder.event, &candidate.id);
        }
        Ok(Fit::Matched(values))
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
