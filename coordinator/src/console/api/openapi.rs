//! The endpoints as an OpenAPI 3.1 document.

use serde_json::{Map, Value, json};

use super::endpoint::{Api, Endpoint, Kind, PREFIX};

const DESCRIPTION: &str = "Every report and control of a pipeline. Answers only ever gain fields, and \
    their texts may hold a sender's control characters. A name in a path is percent-encoded; or write \
    `-` there, and give it in the query.";

const FAILURES: [(&str, &str); 7] = [
    ("400", "The request is not valid."),
    ("401", "The token is missing or wrong."),
    ("403", "This user, host or site may not."),
    ("404", "There is no such route, group or log."),
    ("4XX", "The body is too large, or is not JSON."),
    ("501", "The active coordinator is too old for this, or the broker denies a permission."),
    ("503", "The broker or the active coordinator cannot be reached, or is busy."),
];

pub fn document(mut api: Api) -> Value {
    let mut schemas = api.outputs.take_definitions(true);
    schemas.values_mut().for_each(tighten);
    let error = json!({ "type": "string", "description": "The cause and the next step." });
    let error =
        json!({ "type": "object", "properties": { "error": error }, "required": ["error"] });
    schemas.insert("Error".into(), error);
    let mut paths = json!({});
    for endpoint in &api.endpoints {
        let method = if endpoint.kind == Kind::Report { "get" } else { "post" };
        paths[format!("{PREFIX}{}", endpoint.path)][method] = operation(endpoint);
    }
    json!({
        "openapi": "3.1.0",
        "info": { "title": "Keylane", "version": env!("CARGO_PKG_VERSION"), "description": DESCRIPTION },
        "servers": [{ "url": "http://localhost:7071", "description": "A coordinator's admin port" }],
        "security": [{ "token": [] }],
        "paths": paths,
        "components": {
            "schemas": schemas,
            "securitySchemes": { "token": { "type": "http", "scheme": "bearer" } },
        },
    })
}

fn as_json(schema: &Value) -> Value {
    json!({ "application/json": { "schema": schema } })
}

/// A field that an answer may leave out is left out rather than `null`.
fn tighten(schema: &mut Value) {
    let required = schema["required"].as_array().cloned().unwrap_or_default();
    let fields = schema.get_mut("properties").and_then(Value::as_object_mut).into_iter().flatten();
    for (_, field) in fields.filter(|(name, _)| !required.contains(&json!(name))) {
        *field = without_null(field.take());
    }
}

fn without_null(mut schema: Value) -> Value {
    if let Some(Value::Array(choices)) = schema.get_mut("anyOf") {
        choices.retain(|choice| choice["type"] != "null");
    }
    if let Some(first) = schema["type"].get(0).cloned() {
        schema["type"] = first;
    }
    if let Some(Value::Array(choices)) = schema.get_mut("enum") {
        choices.retain(|choice| !choice.is_null());
    }
    schema
}

fn operation(endpoint: &Endpoint) -> Value {
    let (mut parameters, mut in_body, mut required) = (Vec::new(), Map::new(), Vec::new());
    for (name, schema) in endpoint.fields() {
        let needed =
            endpoint.input["required"].as_array().is_some_and(|all| all.contains(&json!(name)));
        let place = match endpoint.kind {
            _ if endpoint.has_in_path(name) => "path",
            Kind::Report => "query",
            Kind::Control => {
                in_body.insert(name.clone(), schema.clone());
                required.extend(needed.then_some(name));
                continue;
            }
        };
        // A URL has no way to say `null`.
        let schema = without_null(schema.clone());
        parameters.push(json!({ "name": name, "in": place, "required": needed, "schema": schema }));
    }
    let answer = |description: &str, schema: &Value| json!({ "description": description, "content": as_json(schema) });
    let error = json!({ "$ref": "#/components/schemas/Error" });
    let failures =
        FAILURES.map(|(status, description)| (status.to_owned(), answer(description, &error)));
    let mut operation = json!({
        "operationId": endpoint.path.replace('{', "by_").replace('}', "").replace(['/', '-'], "_"),
        "tags": [if endpoint.kind == Kind::Report { "reports" } else { "controls" }],
        "summary": endpoint.summary,
        "parameters": parameters,
        "responses": Map::from_iter(failures),
    });
    operation["responses"]["200"] = answer("Done.", &endpoint.output);
    if endpoint.kind == Kind::Control {
        let body = json!({ "type": "object", "properties": in_body, "required": required, "additionalProperties": false });
        operation["requestBody"] =
            json!({ "required": !required.is_empty(), "content": as_json(&body) });
        operation["responses"]["409"] =
            answer("It was refused, or found nothing to act on.", &endpoint.output);
        operation["responses"]["504"] =
            answer("It may have taken effect, wholly or in part.", &error);
    }
    operation
}
