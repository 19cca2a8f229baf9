//! The config's keys as a JSON Schema, for editors.

use serde_json::{Map, Value, json};

use super::{
    keys::{TopKeys, takes_default},
    kind::{Kind, each},
    types::KeyType,
};

pub fn schema() -> Value {
    let mut schema = of(&TopKeys::KIND);
    schema["$schema"] = "http://json-schema.org/draft-07/schema#".into();
    schema["title"] = "keylane.toml".into();
    if let Some(defaults) = schema["properties"]["defaults"]["properties"].as_object_mut() {
        defaults.retain(|name, _| takes_default(name));
    }
    schema
}

fn of(kind: &Kind) -> Value {
    let template = json!({ "type": ["string", "integer", "boolean"] });
    let reference = json!({
        "type": "object",
        "properties": {
            "env": { "type": "string", "description": "The variable that holds the secret." },
            "file": { "type": "string", "description": "The file that holds the secret." },
        },
        "additionalProperties": false,
        "minProperties": 1,
        "maxProperties": 1,
    });
    match kind {
        Kind::Bool => json!({ "type": "boolean" }),
        Kind::Count(min, max) => json!({ "type": "integer", "minimum": min, "maximum": max }),
        Kind::Duration(..) => json!({ "type": "string", "examples": ["30s", "5m", "7d"] }),
        Kind::Size(..) => json!({ "type": ["string", "integer"], "examples": ["512KiB", "1GiB"] }),
        Kind::Text => json!({ "type": "string", "minLength": 1 }),
        Kind::Scalar => template,
        Kind::Choice(words) => json!({ "enum": words }),
        Kind::Secret => json!({ "anyOf": [of(&Kind::Text), reference] }),
        Kind::TemplateOrSecret => json!({ "anyOf": [template, reference] }),
        Kind::List(inner) => json!({ "type": "array", "items": of(inner), "minItems": 1 }),
        Kind::Map(inner) => json!({ "type": "object", "additionalProperties": of(inner) }),
        Kind::Either(one, other) => json!({ "anyOf": [of(one), of(other)] }),
        Kind::Table(keys) => {
            let mut properties = Map::new();
            for key in each(keys) {
                let mut property = of(&key.kind);
                property["description"] = key.doc.into();
                properties.insert(key.name.into(), property);
            }
            let required: Vec<_> =
                each(keys).filter(|key| key.required).map(|key| key.name).collect();
            json!({
                "type": "object",
                "properties": properties,
                "required": required,
                "additionalProperties": false,
            })
        }
    }
}
