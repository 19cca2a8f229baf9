//! Works out what one route would do with an event.

use keylane_config::{
    Config, Source,
    template::{
        Scope,
        action::{Compiled, Rendered},
        answer::CompiledHandshake,
    },
};
use keylane_model::{
    Body, Event, NO_ROUTE, Text,
    plan::{Candidate, Fit, RuleValues},
};
use serde::Serialize;
use serde_json::Map;

use super::fields::{describe_action, describe_rule_values};

/// What one route would do with the event, or with one element of it.
#[derive(Serialize)]
pub struct Preview {
    pub route: Text,
    /// `matched`, `filtered`, `invalid`, `unrouted` or `handshake`.
    pub result: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub detail: Option<String>,
    pub key: Text,
    pub id: Text,
    /// The rendered action, and whatever else the route computed.
    #[serde(flatten)]
    pub fields: Map<String, serde_json::Value>,
}

pub fn preview_route(config: &Config, scope: &Scope, candidate: Candidate) -> Preview {
    let mut fields = Map::new();
    if let Some(item) = &candidate.item {
        fields.insert("element".into(), item.index.into());
    }
    let (result, detail) = match &candidate.fit {
        Fit::Filtered(why) => ("filtered", Some(why.clone())),
        Fit::Invalid(why) => ("invalid", Some(why.clone())),
        Fit::Unrouted(why) => ("unrouted", Some(why.clone())),
        // The other rules and the action are rendered over all the parts together.
        Fit::Matched(RuleValues { part: Some(part), .. }) => {
            let join = config.rules.routes[&candidate.route].join.iter();
            let others = join.flat_map(|join| &join.needs).filter(|name| **name != part.name);
            fields.insert("part".into(), (*part.name).into());
            fields.extend((!part.on.is_empty()).then(|| ("on".into(), (*part.on).into())));
            fields.insert("waits_for".into(), Vec::from_iter(others.cloned()).join(", ").into());
            ("matched", None)
        }
        Fit::Matched(values) => {
            let rule = &config.rules.routes[&candidate.route];
            fields.extend(describe_rule_values(values, &rule.limits));
            if rule.approve.is_some() {
                let approval = if values.needs_no_approval { "not needed" } else { "needed" };
                fields.insert("approval".into(), approval.into());
            }
            match render(config, scope, &candidate) {
                Ok(action) => {
                    fields.extend(action.into_iter().flat_map(describe_action));
                    ("matched", None)
                }
                Err(why) => ("invalid", Some(why)),
            }
        }
    };
    let Candidate { route, key, id, .. } = candidate;
    Preview { route, result, detail, key, id, fields }
}

/// What ingest would answer, if the request is the source's handshake and so reaches no route.
pub fn preview_handshake(source: &Source, event: &Event) -> Option<Preview> {
    let handshake = source.handshake.as_ref().filter(|_| event.subject.is_none())?;
    let (result, detail) = match CompiledHandshake::compile(handshake).ok()?.answer_to(event)? {
        Ok(body) => ("handshake", format!("it runs nothing, and is answered with {body:?}")),
        Err(why) => ("invalid", why),
    };
    Some(Preview {
        route: NO_ROUTE.into(),
        result,
        detail: Some(detail),
        key: event.key.as_deref().unwrap_or_default().into(),
        id: event.id.as_str().into(),
        fields: Map::new(),
    })
}

/// Renders the route's action. A route that signals a group has none.
fn render(
    config: &Config,
    scope: &Scope,
    candidate: &Candidate,
) -> Result<Option<Rendered>, String> {
    let Some(action) = config.actions.get(&candidate.route) else { return Ok(None) };
    let mut scope = scope.with_key_and_id(&candidate.key, &candidate.id).with_slot(0);
    if let Fit::Matched(values) = &candidate.fit
        && let Some(tenant) = &values.tenant
    {
        scope = scope.with_tenant(tenant);
    }
    if let Some(Body::Inline(json)) = candidate.item.as_ref().map(|item| &item.json) {
        scope = scope.with_item(json);
    }
    if config.rules.routes[&candidate.route].batch.is_some() {
        scope = scope.with_batch(&Scope::batch_array([&scope]));
    }
    Compiled::compile(&action.kind)?.render(&scope).map(Some)
}
