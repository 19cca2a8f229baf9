//! Renders an event's routes.

use std::sync::Arc;

use bytes::Bytes;
use keylane_config::routing::Routing;
use keylane_model::{Body, Event, Input, Item, limits::INLINE_BODY, plan::Plan};

use crate::context::Context;

/// An event with what its routes made of it.
pub struct Rendered {
    pub event: Event,
    pub plan: Plan,
    /// The templates needed a stored body that is gone.
    pub body_missing: bool,
}

pub async fn event(context: &Context, routing: &Arc<Routing>, event: Event) -> Rendered {
    let body = match &event.body {
        Body::Inline(bytes) => Some(bytes.clone()),
        Body::Object { .. } if routing.needs_body(&event.source) => {
            load(context, &event.body).await
        }
        Body::Object { .. } => Some(Bytes::new()),
    };
    let body_missing = body.is_none();
    let (event, plan) = render(routing, event, body.unwrap_or_default(), Routing::plan).await;
    Rendered { event, plan, body_missing }
}

/// A dead letter's input, rendered again for its route.
pub async fn replay(
    context: &Context,
    routing: &Arc<Routing>,
    route: String,
    input: Input,
) -> Rendered {
    let Input { event, mut item } = input;
    let body = load(context, &event.body).await;
    let mut body_missing = body.is_none();
    if let Some(Item { json, .. }) = &mut item {
        let loaded = load(context, json).await;
        body_missing |= loaded.is_none();
        *json = Body::Inline(loaded.unwrap_or_default());
    }
    let replan = move |routing: &Routing, event: &Event, body: &Bytes| {
        routing.replan(&route, event, body, item.as_ref())
    };
    let (event, plan) = render(routing, event, body.unwrap_or_default(), replan).await;
    Rendered { event, plan, body_missing }
}

async fn load(context: &Context, body: &Body) -> Option<Bytes> {
    context.retry_until_ok("cannot read a body", || context.broker.body(body)).await
}

/// Renders large bodies and splits on a blocking thread, so that they do not delay results.
async fn render(
    routing: &Arc<Routing>,
    event: Event,
    body: Bytes,
    plan: impl FnOnce(&Routing, &Event, &Bytes) -> Plan + Send + 'static,
) -> (Event, Plan) {
    let (routing, is_large) =
        (routing.clone(), body.len() > INLINE_BODY || routing.splits(&event.source));
    let render = move || {
        let plan = plan(&routing, &event, &body);
        (event, plan)
    };
    if !is_large {
        return render();
    }
    let rendered = keylane_service::blocking::spawn(render).await;
    rendered.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()))
}
