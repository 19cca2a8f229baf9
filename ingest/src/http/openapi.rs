//! `/in/` as paths of an OpenAPI document.

use serde_json::{Value, json};

/// They refer to the schemas `Outcome` and `Error` and the scheme `token`, which the API's document has.
pub fn openapi_paths() -> [(&'static str, Value); 2] {
    [
        ("/in/{source}", methods("send", &[])),
        ("/in/{source}/{key}", methods("send_to_key", &["key"])),
    ]
}

fn methods(name: &str, more_in_path: &[&str]) -> Value {
    let parameter = |place: &str, name: &str, description: &str| {
        json!({
            "in": place,
            "name": name,
            "required": place == "path",
            "description": description,
            "schema": { "type": "string", "minLength": 1 },
        })
    };
    let mut parameters = vec![
        parameter("path", "source", "Picks the routes."),
        parameter("query", "wait", "How long to wait for the outcomes, such as `30s`."),
        parameter("header", "Keylane-Id", "The event's id, percent-encoded. An id runs once."),
        parameter("header", "Idempotency-Key", "The id, if there is no `Keylane-Id`."),
        parameter("header", "Keylane-Key", "The key, percent-encoded, if the path has none."),
    ];
    parameters.extend(
        more_in_path.iter().map(|name| parameter("path", name, "Its events run in order.")),
    );

    let answer = |description: &str, schema: Value| json!({ "description": description, "content": { "application/json": { "schema": schema } } });
    let error = |description| answer(description, json!({ "$ref": "#/components/schemas/Error" }));
    let outcomes = json!({ "type": "array", "items": { "$ref": "#/components/schemas/Outcome" } });
    let accepted = json!({
        "type": "object",
        "required": ["id"],
        "properties": {
            "id": { "type": ["string", "null"] },
            "ids": { "type": "array", "items": { "type": "string" }, "description": "Of many events." },
        },
    });
    let any = json!({ "schema": { "type": "string", "format": "binary" } });
    let operation = |name: String| {
        json!({
            "operationId": name,
            "tags": ["events"],
            "summary": "Sends an event. A source may set other methods, credentials and answers.",
            "security": [{ "token": [] }, {}],
            "parameters": parameters,
            "requestBody": { "content": {
                "application/json": { "schema": {} },
                "application/octet-stream": any,
                "application/x-keylane-events": any,
            } },
            "responses": {
                "200": answer("The outcomes that were waited for.", outcomes.clone()),
                "202": answer("Stored.", accepted.clone()),
                "401": error("Credentials are missing or wrong."),
                "413": error("The body is over `max_body`."),
                "431": { "description": "The headers are too large." },
                "4XX": error("The request is malformed, misdirected or too slow."),
                "503": error("It cannot be stored, or the source's secret is missing. Retry after `Retry-After`."),
            },
        })
    };
    json!({
        "servers": [{ "url": "http://localhost:7070", "description": "An ingest" }],
        "post": operation(name.into()),
        "put": operation(format!("{name}_by_put")),
    })
}
