//! Checks `[defaults]` and `unset`. They were applied before the keys got their types.

use super::resolver::{Resolver, given};
use crate::file::{
    entry::Location,
    hints::meant,
    keys::{RouteKeys, takes_default},
    kind::Kind,
    types::KeyType,
};

impl Resolver<'_> {
    pub(super) fn defaults(&self) {
        let keys = self.top.defaults.value().into_iter().flat_map(given);
        for key in keys.filter(|key| !takes_default(&key.name)) {
            let hint = "each route names its own action and its own `unset`; move it to a route";
            self.wrong_key(key, format!("`{}` cannot be a default", key.name), hint);
        }
    }

    pub(super) fn unset(&self, route: &RouteKeys) {
        for entry in route.admission.unset.items() {
            let Some(name) = entry.text() else { continue };
            let is_named = |key: &Location| key.name == name;
            if !takes_default(name) {
                let Kind::Table(keys) = RouteKeys::KIND else { continue };
                let hint = match meant(name, keys).filter(|near| takes_default(near)) {
                    Some(near) => format!("did you mean `{near}`?"),
                    None => "name a key of [defaults]".into(),
                };
                self.wrong_value(entry, format!("{name:?} is no key that has a default"), hint);
            } else if given(route).any(is_named) {
                let message = format!("the route both sets and unsets `{name}`");
                self.wrong_value(entry, message, "its own value replaces the default; keep one");
            } else if !self.top.defaults.value().is_some_and(|it| given(it).any(is_named)) {
                // The defaults and the route may have different owners, so this stays valid.
                let message = format!("[defaults] has no `{name}` to unset");
                self.warn_of_value(entry, message, "remove it");
            }
        }
    }
}
