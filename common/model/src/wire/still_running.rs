//! What an executor says of actions that outlived the tenure that started them.
//!
//! Like a [`RouteRoom`](super::RouteRoom), each is one more entry in the sorted list of routes.

use crate::{Fence, Text};

/// A lease must fit one message.
const MOST: usize = 1000;

fn entry(fence: Fence) -> Text {
    format!("?running {fence}").into()
}

/// Adds the actions with these fences to an executor's routes.
pub fn add_to(routes: &mut Vec<Text>, fences: &[Fence]) {
    routes.extend(fences.iter().take(MOST).copied().map(entry));
    routes.sort();
}

pub fn is_listed(routes: &[Text], fence: Fence) -> bool {
    routes.binary_search(&entry(fence)).is_ok()
}
