//! Which part of a join an event is, and the event that the parts make together.

use bytes::Bytes;
use keylane_model::{
    Body, Event, Input, JoinRule, Text, follow_up, header, limits::JOIN_BYTES, plan::PartName,
    text::head,
};

use super::{
    checks::{compile, within},
    rule_values::{each, name},
};
use crate::{
    body::write_json,
    budget,
    template::{Expression, Scope, Template},
};

#[derive(Debug)]
pub(super) struct JoinTemplates {
    on: Option<Template>,
    part: Template,
    needs: Vec<Text>,
}

impl JoinTemplates {
    pub fn new(rule: &JoinRule) -> Result<Self, String> {
        Ok(Self {
            on: compile("join.on", rule.on.as_ref(), Template::compile)?,
            part: within("join.part", Template::compile(&rule.part))?,
            needs: rule.needs.clone(),
        })
    }

    pub fn uses_body(&self) -> bool {
        self.on.iter().chain([&self.part]).any(Template::uses_body)
    }

    pub fn render(&self, scope: &Scope) -> Result<PartName, String> {
        let on = each("join.on", &self.on, |own| name(own, scope))?.unwrap_or_default();
        let part = within("join.part", budget::contain(|| self.part.render(scope)))?;
        let name = self.needs.iter().find(|name| ***name == *part).ok_or_else(|| {
            let (part, needs) = (head(&part, 80), &self.needs);
            format!("`join.part`: {part:?} is none of {needs:?}; skip such events with `when`")
        })?;
        Ok(PartName { on, name: name.clone() })
    }
}

/// One part of a complete join.
pub struct LoadedPart {
    pub name: Text,
    pub input: Input,
    /// Its body or element, or `None` if that was not read.
    pub payload: Option<Bytes>,
}

/// Whether parts with these inputs can be joined. If not, their bodies need not be read.
pub fn can_join<'a>(inputs: impl Iterator<Item = &'a Input>) -> bool {
    inputs.map(|input| input.payload().size()).sum::<u64>() <= JOIN_BYTES as u64
}

/// Completes `event`, which has its id, key and time. It takes the first part's source and headers,
/// so the order of arrival decides nothing.
pub fn joined_event(route: &str, mut event: Event, parts: &[LoadedPart]) -> Event {
    if let Some(Input { event: first, .. }) = parts.first().map(|part| &part.input) {
        let is_passed =
            |name: &str| !name.starts_with(header::OWN_PREFIX) && !name.starts_with("content-");
        event.headers.extend(first.sent_headers().filter(|(name, _)| is_passed(name)).cloned());
        (event.source, event.query) = (first.source.clone(), first.query.clone());
        event.subject = first.subject.clone();
    }
    // A loop through any of the parts must still end (P7).
    let causes = parts.iter().filter_map(|part| part.input.event.header(header::CAUSE));
    let depth = |cause: &&str| cause.parse().map_or(0, |it: keylane_model::Cause| it.path.len());
    event.headers.extend(causes.max_by_key(depth).map(|it| (header::CAUSE.into(), it.into())));
    event.headers.push((header::CONTENT_TYPE.into(), "application/json".into()));
    event.headers.push((follow_up::JOINED.into(), route.into()));
    match body(parts) {
        Ok(body) => event.body = Body::Inline(body.into()),
        Err(why) => event.flaw = Some(format!("`join`: {why}")),
    }
    event
}

fn body(parts: &[LoadedPart]) -> Result<String, String> {
    if !can_join(parts.iter().map(|part| &part.input)) {
        return Err(format!("its parts have over {JOIN_BYTES} bytes together; send smaller ones"));
    }
    let mut fields = Vec::new();
    for LoadedPart { name, input, payload } in parts {
        let payload = payload.as_ref().ok_or(format!("the broker lost the part {name:?}"))?;
        let json = as_json(&input.event, payload)
            .map_err(|why| format!("the part {name:?} cannot be passed on: {why}"))?;
        fields.push(format!("{}:{json}", serde_json::Value::from(&**name)));
    }
    Ok(format!("{{{}}}", fields.join(",")))
}

/// JSON stays as it was sent. Any other body is what templates would see of it.
fn as_json(event: &Event, payload: &Bytes) -> Result<String, String> {
    if let Ok(text) = str::from_utf8(payload)
        && serde_json::from_str::<serde::de::IgnoredAny>(text).is_ok()
    {
        return Ok(text.into());
    } else if payload.is_empty() {
        return Ok("null".into());
    }
    budget::bounded(|| {
        budget::allow_body(payload.len());
        budget::contain(|| {
            let value = Expression::compile("body")?.value(&Scope::new(event, payload))?;
            let mut json = String::new();
            write_json(&value, &mut json, JOIN_BYTES).map_err(|error| error.to_string())?;
            Ok(json)
        })
    })
}
