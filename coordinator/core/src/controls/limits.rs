//! `limits reset`.

use keylane_model::{Text, view::Reply};

use super::reply::{count, did, refused};
use crate::{
    decider::Decider,
    limits::{breaker::Breaker, key::LimitKey, outage},
};

/// Closes the breakers of a named limit, or else that of a route.
pub fn reset(decider: &mut Decider, name: &Text) -> Reply {
    let (limits, routes) = (decider.state().limits(), decider.state().routes());
    let route = routes.find(name).map(LimitKey::Route);
    let is_named = routes.rules().limits.contains_key(name);
    if !is_named && route.is_none() {
        return refused(format!(
            "there is no limit or route {name:?}; `keylane limits` lists them"
        ));
    }
    let is_meant = |key: &&LimitKey| key.limit() == Some(name) || Some(*key) == route.as_ref();
    let open = limits.open_breakers().filter(is_meant);
    let open = Vec::from_iter(
        open.filter_map(|key| Some((key.clone(), limits.get(key)?.breaker.clone()))),
    );
    let closed = open.len();
    for (key, before) in open {
        outage::change(decider, key, &before, Breaker::ramping());
    }
    match closed {
        0 => refused(format!("no breaker of {name:?} was open")),
        _ => did(closed, format!("closed {} of {name:?}", count(closed, "breaker"))),
    }
}
