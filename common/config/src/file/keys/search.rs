//! Finds the tables that take a key, for the hints of errors.

use super::top::TopKeys;
use crate::file::{
    kind::{Key, Kind, each},
    types::KeyType,
};

/// Each key of this name, with the table that takes it: `routes.NAME`, or empty at the top level.
pub(in crate::file) fn search(name: &str) -> Vec<(String, &'static Key)> {
    let mut found = Vec::new();
    descend(&TopKeys::KIND, "", name, &mut found);
    found
}

fn descend(kind: &Kind, path: &str, name: &str, found: &mut Vec<(String, &'static Key)>) {
    match kind {
        Kind::Table(keys) => each(keys).for_each(|key| {
            if key.name == name {
                found.push((path.trim_start_matches('.').into(), key));
            }
            if matches!(key.kind, Kind::Table(_) | Kind::Map(_) | Kind::Either(..)) {
                descend(&key.kind, &format!("{path}.{}", key.name), name, found);
            }
        }),
        Kind::Map(inner) => descend(inner, &format!("{path}.NAME"), name, found),
        Kind::Either(_, other) => descend(other, path, name, found),
        _ => {}
    }
}
