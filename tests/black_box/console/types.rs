//! Writes the console's TypeScript types from the OpenAPI document, and holds the file against them.

use std::fmt::Write;

use keylane_tests::{Pipeline, repository};
use serde_json::{Map, Value, json};

const FILE: &str = "coordinator/src/console/api.d.ts";

fn entries(object: &Value) -> impl Iterator<Item = (&String, &Value)> {
    object.as_object().into_iter().flatten()
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn joined(parts: impl Iterator<Item = String>, separator: &str) -> String {
    Vec::from_iter(parts).join(separator)
}

fn type_of(schema: &Value) -> String {
    let choices = schema.get("anyOf").or(schema.get("oneOf"));
    if let Some(target) = schema["$ref"].as_str() {
        return target.rsplit('/').next().unwrap().into();
    } else if let Some(choices) = choices {
        return joined(items(choices).map(type_of), " | ");
    } else if let Some(words) = schema.get("enum").or(schema.get("const")) {
        return joined(
            items(words).chain(words.is_string().then_some(words)).map(Value::to_string),
            " | ",
        );
    }
    let of_kind = |kind: &Value| match (kind.as_str().unwrap(), schema.get("prefixItems")) {
        ("integer", _) => "number".into(),
        ("array", Some(each)) => format!("[{}]", joined(items(each).map(type_of), ", ")),
        ("array", None) => format!("Array<{}>", type_of(&schema["items"])),
        ("object", _) if fields(schema).next().is_none() => "Record<string, never>".into(),
        ("object", _) => format!("{{ {} }}", joined(fields(schema), " ")),
        (plain, _) => plain.into(),
    };
    match &schema["type"] {
        Value::Array(kinds) => joined(kinds.iter().map(of_kind), " | "),
        kind => of_kind(kind),
    }
}

fn fields(schema: &Value) -> impl Iterator<Item = String> {
    entries(&schema["properties"]).map(|(name, own)| {
        let mark = if items(&schema["required"]).any(|it| it == name) { "" } else { "?" };
        format!("{name}{mark}: {};", type_of(own))
    })
}

/// All that an operation takes, as one object. The console leaves out a parameter that is `null`.
fn input(operation: &Value) -> Value {
    let body = &operation["requestBody"]["content"]["application/json"]["schema"];
    let mut properties =
        Map::from_iter(entries(&body["properties"]).map(|(name, own)| (name.clone(), own.clone())));
    let mut required = Vec::from_iter(items(&body["required"]));
    for parameter in items(&operation["parameters"]) {
        let mut schema = parameter["schema"].clone();
        if parameter["required"] == true {
            required.push(&parameter["name"]);
        } else {
            schema = json!({ "anyOf": [schema, { "type": "null" }] });
        }
        properties.insert(parameter["name"].as_str().unwrap().into(), schema);
    }
    json!({ "type": "object", "properties": properties, "required": required })
}

fn typescript(document: &Value) -> Result<String, std::fmt::Error> {
    let mut out =
        "// Generated from `keylane schema --openapi`. Do not edit; see docs/architecture.md.\n\n"
            .to_owned();
    writeln!(out, "declare namespace Api {{")?;
    for (name, schema) in entries(&document["components"]["schemas"]) {
        if schema["type"] == "object" {
            writeln!(
                out,
                "  interface {name} {{\n    {}\n  }}\n",
                joined(fields(schema), "\n    ")
            )?;
        } else {
            writeln!(out, "  type {name} = {};\n", type_of(schema))?;
        }
    }
    for (name, method) in [("Reports", "get"), ("Controls", "post")] {
        writeln!(out, "  interface {name} {{")?;
        for (path, methods) in entries(&document["paths"]) {
            if let Some((path, operation)) = path.strip_prefix("/api/v1/").zip(methods.get(method))
            {
                let output =
                    &operation["responses"]["200"]["content"]["application/json"]["schema"];
                let (input, output) = (type_of(&input(operation)), type_of(output));
                writeln!(
                    out,
                    "    {path:?}: {{\n      input: {input};\n      output: {output};\n    }};"
                )?;
            }
        }
        writeln!(out, "  }}")?;
    }
    Ok(out + "}\n")
}

#[tokio::test]
async fn the_types_and_the_manual_follow_the_api() {
    let pipeline = Pipeline::without_broker("").await;
    let document = pipeline.run(&["schema", "--openapi"]).await.expect(0).json();
    let (file, wanted) = (repository().join(FILE), typescript(&document).unwrap());
    if std::env::var_os("KEYLANE_WRITE_TYPES").is_some() {
        std::fs::write(&file, &wanted).unwrap();
    }
    let is_current = std::fs::read_to_string(file).unwrap() == wanted;
    assert!(is_current, "{FILE} is stale; run this test with KEYLANE_WRITE_TYPES=1");

    assert!(document["paths"]["/in/{source}/{key}"]["post"].is_object());
    let manual = std::fs::read_to_string(repository().join("docs/api.md")).unwrap();
    let paths = entries(&document["paths"]).filter_map(|(path, _)| path.strip_prefix("/api/v1/"));
    let missing = Vec::from_iter(paths.filter(|path| !manual.contains(&format!("`{path}`"))));
    assert_eq!(missing, [""; 0], "docs/api.md lacks these");
}
