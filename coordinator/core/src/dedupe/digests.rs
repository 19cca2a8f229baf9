//! What duplicates are found by: a digest of the route, the id, and the scope in which it counts.

use keylane_model::{DedupeRule, Digest, plan::RuleValues};

use crate::rules::route::Route;

/// With no scope, an id counts on its whole route.
pub fn of_id(route: &str, id: &str, scope: Option<u64>) -> Digest {
    match scope {
        None => Digest::of(&[b"id", route.as_bytes(), id.as_bytes()]),
        Some(scope) => Digest::of(&[b"id", route.as_bytes(), id.as_bytes(), &scope.to_le_bytes()]),
    }
}

/// Release 0.1 kept this for `show`, for an id that ended before the check for duplicates.
pub fn of_unchecked(route: &str, id: &str) -> Digest {
    Digest::of(&[b"passed", route.as_bytes(), id.as_bytes()])
}

pub fn of_nonce(nonce: u64) -> Digest {
    Digest::of(&[b"nonce", &nonce.to_le_bytes()])
}

/// The scope in which the event's id is remembered.
pub fn scope(route: &Route, key: &str, values: &RuleValues) -> Option<u64> {
    let by_rule = || match route.rule.dedupe {
        DedupeRule::Key => Some(of_key(key)),
        DedupeRule::Route | DedupeRule::Off => values.delivery_scope,
    };
    let scope = values.arrival_scope.or_else(by_rule);
    // The parts of a join come from different senders, which may well use the same id.
    let Some(part) = &values.part else { return scope };
    let scope = scope.unwrap_or_default().to_le_bytes();
    Some(Digest::of(&[b"part", part.name.as_bytes(), &scope]).0 as u64)
}

fn of_key(key: &str) -> u64 {
    Digest::of(&[b"key", key.as_bytes()]).0 as u64
}

/// The digests that make an event a duplicate. The first is its own. The others find what was
/// remembered before a reload changed `dedupe`, or by release 0.1.
pub fn of_event(
    route: &Route,
    key: &str,
    id: &str,
    values: &RuleValues,
) -> impl Iterator<Item = Digest> {
    let (own, looks_back) = (scope(route, key, values), values.arrival_scope.is_none());
    let others = [
        Some(None),
        values.delivery_scope.map(Some),
        route.has_key_dedupe.then(|| Some(of_key(key))),
    ];
    let others = others.into_iter().flatten().filter(move |&other| looks_back && other != own);
    let quoted = values.quoted_id.as_ref().map(|quoted| of_id(&route.name, quoted, None));
    std::iter::once(own).chain(others).map(|scope| of_id(&route.name, id, scope)).chain(quoted)
}
