//! What an executor says of a route that can take fewer tasks than the executor itself.
//!
//! Leases stay in format 1, so this travels as one more entry in the sorted list of routes:
//! `?room ROUTE TASKS TROUBLE`. No route has such a name, and a leader of release 0.1 ignores it.

use crate::{Text, text};

const MARK: &str = "?room ";
/// A lease must fit one message, so it describes only this many workers' troubles, each cut to this
/// length.
const MOST_TROUBLES: usize = 64;
const TROUBLE_BYTES: usize = 512;
const UNTOLD: &str = "is failing; see that executor's log";

#[derive(Clone, Debug, PartialEq)]
pub struct RouteRoom {
    /// How many of the route's tasks the executor takes at once.
    pub tasks: u32,
    /// What is wrong with the route's worker, continuing "its worker …". Empty if nothing is.
    pub trouble: String,
}

impl RouteRoom {
    /// Adds these rooms to an executor's routes, and takes out the routes that have none.
    pub fn add_to(routes: &mut Vec<Text>, rooms: Vec<(Text, Self)>) {
        let mut troubles = 0;
        for (route, Self { tasks, trouble }) in rooms {
            if tasks == 0 {
                routes.retain(|own| *own != route);
            }
            troubles += usize::from(!trouble.is_empty());
            let is_told = trouble.is_empty() || troubles <= MOST_TROUBLES;
            let trouble = if is_told { text::head(&trouble, TROUBLE_BYTES) } else { UNTOLD };
            routes.push(format!("{MARK}{route} {tasks} {trouble}").into());
        }
        routes.sort();
    }

    /// Each route that has a room of its own in a sorted list, with its `tasks` and `trouble`.
    pub fn listed(routes: &[Text]) -> impl Iterator<Item = (&str, u32, &str)> {
        let first = routes.partition_point(|entry| &**entry < MARK);
        let entries = routes[first..].iter().map_while(|entry| entry.strip_prefix(MARK));
        entries.filter_map(|entry| {
            let (route, rest) = entry.split_once(' ')?;
            let (tasks, trouble) = rest.split_once(' ')?;
            Some((route, tasks.parse().ok()?, trouble))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rooms_come_back_out_of_the_list_and_a_route_without_any_is_not_in_it() {
        let mut routes: Vec<Text> = ["0", "a", "b", "c"].map(Text::from).into();
        let room = |route: &str, tasks, trouble: &str| {
            (route.into(), RouteRoom { tasks, trouble: trouble.into() })
        };
        RouteRoom::add_to(&mut routes, vec![room("a", 4, ""), room("b", 0, "cannot start: no")]);

        let listed = Vec::from_iter(RouteRoom::listed(&routes));
        assert_eq!(listed, [("a", 4, ""), ("b", 0, "cannot start: no")]);
        routes.retain(|entry| !entry.starts_with('?'));
        assert_eq!(routes, ["0", "a", "c"].map(Text::from));
    }

    #[test]
    fn a_thousand_failing_routes_fit_a_lease() {
        let room = RouteRoom { tasks: 0, trouble: "x".repeat(5000) };
        let mut routes = Vec::new();
        let rooms = (0..1000).map(|route| (format!("{route:064}").into(), room.clone()));
        RouteRoom::add_to(&mut routes, rooms.collect());
        assert_eq!(RouteRoom::listed(&routes).count(), 1000);
        assert!(routes.iter().map(|entry| entry.len()).sum::<usize>() < crate::limits::PACK_BYTES);
    }
}
