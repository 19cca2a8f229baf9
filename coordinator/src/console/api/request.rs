//! From a request to an endpoint's input. A field that the endpoint does not know is refused: a
//! misspelt filter would otherwise select more than was meant.

use std::{collections::BTreeMap, sync::Arc};

use axum::{
    Extension,
    body::Bytes,
    extract::{FromRequest, Path, Request, State, rejection::PathRejection},
    http::{StatusCode, header::CONTENT_TYPE},
    response::Response,
    routing::{MethodFilter, MethodRouter, on},
};
use serde_json::{Map, Value};

use super::{
    call::{Call, Caller, Relay},
    endpoint::{Endpoint, Kind},
    failure::Failure,
    inputs::Reason,
};

/// In a path, this stands for the query's parameter of the same name. Clients and proxies rewrite
/// some paths, such as one with the key `..`.
const IN_QUERY: &str = "-";

type PathFields = Result<Path<BTreeMap<String, String>>, PathRejection>;

pub fn route(endpoint: Endpoint) -> MethodRouter<Arc<Relay>> {
    let method = match endpoint.kind {
        Kind::Report => MethodFilter::GET,
        Kind::Control => MethodFilter::POST,
    };
    let endpoint = Arc::new(endpoint);
    on(method, move |State(relay), Extension(caller), path: PathFields, request: Request| {
        answer(endpoint, relay, caller, path, request)
    })
}

async fn answer(
    endpoint: Arc<Endpoint>,
    relay: Arc<Relay>,
    caller: Caller,
    path: PathFields,
    request: Request,
) -> Result<Response, Failure> {
    let Path(path) = path.map_err(|rejection| Failure::invalid(rejection.body_text()))?;
    let mut fields = of_url(&endpoint, path, request.uri().query().unwrap_or_default())?;
    if endpoint.kind == Kind::Control {
        for (name, value) in body(request).await? {
            schema_of(&endpoint, &name)?;
            fields.insert(name, value);
        }
    }
    let invalid = |error| Failure::invalid(format!("the request is not valid: {error}"));
    let reason = fields.remove("reason").unwrap_or_default();
    let reason: Option<Reason> = serde_json::from_value(reason).map_err(invalid)?;
    let call = Call::begin(relay, caller, reason.map(|reason| reason.0)).await?;
    (endpoint.handler)(call, fields.into()).map_err(invalid)?.await
}

/// The schema of a field that is not in the path.
fn schema_of<'a>(endpoint: &'a Endpoint, name: &str) -> Result<&'a Value, Failure> {
    let known = || endpoint.fields().filter(|(own, _)| !endpoint.has_in_path(own));
    known().find(|(own, _)| *own == name).map(|(_, schema)| schema).ok_or_else(|| {
        let names = Vec::from_iter(known().map(|(own, _)| own));
        Failure::invalid(format!("{name:?} is not known here; this endpoint takes {names:?}"))
    })
}

fn of_url(
    endpoint: &Endpoint,
    path: BTreeMap<String, String>,
    query: &str,
) -> Result<Map<String, Value>, Failure> {
    let mut fields = Map::new();
    for (name, text) in form_urlencoded::parse(query.as_bytes()) {
        let value = if path.get(&*name).is_some_and(|own| own == IN_QUERY) {
            text.into()
        } else if endpoint.kind == Kind::Control {
            return Err(Failure::invalid(format!(
                "give {name:?} in a JSON body, not in the query"
            )));
        } else {
            typed(&text, schema_of(endpoint, &name)?)
        };
        if fields.insert(name.to_string(), value).is_some() {
            return Err(Failure::invalid(format!("give {name:?} only once")));
        }
    }
    for (name, text) in path {
        fields.entry(name).or_insert(text.into());
    }
    Ok(fields)
}

/// Text that is not of the schema's type stays text, and is refused when the input is read.
fn typed(text: &str, schema: &Value) -> Value {
    let parsed = match schema["type"].get(0).unwrap_or(&schema["type"]).as_str() {
        Some("integer") => text.parse::<u64>().ok().map(Value::from),
        Some("boolean") => text.parse::<bool>().ok().map(Value::from),
        _ => None,
    };
    parsed.unwrap_or_else(|| text.into())
}

async fn body(request: Request) -> Result<Map<String, Value>, Failure> {
    let kind =
        request.headers().get(CONTENT_TYPE).and_then(|kind| kind.to_str().ok()?.split(';').next());
    let is_json = kind.map(|kind| kind.trim().eq_ignore_ascii_case("application/json"));
    let bytes = Bytes::from_request(request, &()).await;
    let bytes =
        bytes.map_err(|rejection| Failure::new(rejection.status(), rejection.body_text()))?;
    match is_json {
        None | Some(true) if bytes.is_empty() => Ok(Map::new()),
        Some(true) => serde_json::from_slice(&bytes)
            .map_err(|error| Failure::invalid(format!("the body is not a JSON object: {error}"))),
        None | Some(false) => {
            let why = "send the body with Content-Type: application/json";
            Err(Failure::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, why))
        }
    }
}
