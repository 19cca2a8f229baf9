//! Prints a preview for people.

use super::preview::Preview;
use crate::output::{self, Tone};

pub fn print(preview: &Preview, first: bool) {
    let tone = match preview.result {
        "matched" => Tone::Good,
        "filtered" | "handshake" => Tone::Caution,
        _ => Tone::Bad,
    };
    if !first {
        output::line("");
    }
    let routed = &*preview.route != keylane_model::NO_ROUTE;
    let route = if routed { format!("{}: ", preview.route) } else { String::new() };
    output::toned(&[(Tone::Strong, &route), (tone, preview.result)]);
    preview.detail.iter().for_each(|detail| output::field("why", detail));
    if !routed {
        return;
    }
    output::field("key", &preview.key);
    output::field("id", &preview.id);
    let mut fields: Vec<_> = preview.fields.iter().collect();
    let order = [
        "element",
        "part",
        "on",
        "waits_for",
        "approval",
        "tenant",
        "weight",
        "priority",
        "limits",
        "version",
        "writer",
        "delay",
        "pool",
        "exec",
        "shell",
        "http",
        "publish",
    ];
    fields.sort_by_key(|(name, _)| order.iter().position(|own| own == name).unwrap_or(order.len()));
    for (name, value) in fields {
        match value {
            serde_json::Value::String(text) if text.contains('\n') => {
                output::field(name, "");
                output::quote(text);
            }
            serde_json::Value::String(text) => output::field(name, text),
            serde_json::Value::Object(entries) => entries.iter().for_each(|(entry, text)| {
                let value = text.as_str().map(|text| format!(" = {text}")).unwrap_or_default();
                output::field(name, format!("{entry}{value}"));
            }),
            other => output::field(name, other),
        }
    }
}
