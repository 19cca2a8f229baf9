//! Adds the tables of included files to those of the main file.

use std::collections::HashMap;

use super::{
    mistake::Report,
    node::{Node, Parsed},
};

/// What an included file may hold.
const INCLUDABLE: [&str; 5] = ["sources", "routes", "limits", "groups", "tests"];

pub(super) fn merge(mut top: Vec<Node>, included: Vec<Vec<Node>>, report: &Report) -> Vec<Node> {
    for node in included.into_iter().flatten() {
        if !INCLUDABLE.contains(&node.name.as_str()) {
            let main = report.documents.main().path.display();
            let hint = format!("move it to {main}; this file takes {}", INCLUDABLE.join(", "));
            let message = format!("`{}` cannot be in an included file", node.name);
            report.add(&node.name_span, message, hint);
            continue;
        }
        let Some(own) = top.iter_mut().find(|own| own.name == node.name) else {
            top.push(node);
            continue;
        };
        match (&mut own.value, node.value) {
            (Parsed::Table(all), Parsed::Table(more)) | (Parsed::List(all), Parsed::List(more)) => {
                all.extend(more);
            }
            (wrong @ Parsed::Wrong, value) => *wrong = value,
            _ => {}
        }
    }
    for node in top.iter().filter(|node| INCLUDABLE.contains(&node.name.as_str())) {
        report_clashes(node, report);
    }
    top
}

/// Both tables stay, so that the mistakes in each are reported too.
fn report_clashes(tables: &Node, report: &Report) {
    let mut first = HashMap::new();
    for table in tables.entries() {
        let earlier = *first.entry(&table.name).or_insert(&table.name_span);
        if *earlier != table.name_span {
            let (noun, place) =
                (tables.name.trim_end_matches('s'), report.documents.place(earlier));
            let message = format!("the {noun} {:?} is already defined at {place}", table.name);
            report.add(&table.name_span, message, "all files share one set of names; rename one");
        }
    }
}
