//! Tells operators which routes and sources the services hold back for a missing secret.

use std::collections::BTreeMap;

use keylane_model::{
    live::{MissingSecret, Presence},
    view::KeyView,
};

const WARNED_OF: usize = 10;

/// For `status`. Services that lack the same secret share a warning.
pub fn warnings<'a>(services: impl Iterator<Item = &'a Presence>) -> Vec<String> {
    let mut lacking = BTreeMap::<(&str, &MissingSecret), Vec<&str>>::new();
    for presence in services {
        for missing in &presence.missing_secrets {
            lacking.entry((&presence.service, missing)).or_default().push(&presence.name);
        }
    }
    let warning = |(&(service, missing), names): (&(&str, &MissingSecret), &Vec<&str>)| {
        let MissingSecret { name, cause, keeps_former } = missing;
        let effect = match (service, keeps_former) {
            ("ingest", true) => format!("the source {name} keeps its former credentials"),
            ("ingest", false) => format!("the source {name} refuses every request"),
            (_, true) => format!("the route {name} keeps its former action"),
            (_, false) => format!("the route {name} is held back"),
        };
        let others = match names.len() - 1 {
            0 => String::new(),
            more => format!(" and {more} more"),
        };
        format!("{effect} on {service} {}{others}: {cause}", names[0])
    };
    let mut warnings = Vec::from_iter(lacking.iter().take(WARNED_OF).map(warning));
    if lacking.len() > WARNED_OF {
        warnings.push("more secrets are missing; the services' logs name each".into());
    }
    warnings
}

/// The core sees only that no executor offers a route. This adds why, if an executor has said so.
pub fn explain<'a>(view: &mut KeyView, services: impl Iterator<Item = &'a Presence> + Clone) {
    for event in &mut view.events {
        let Some(obstacle) = event.obstacle.as_mut().filter(|it| it.kind == "no_executor") else {
            continue;
        };
        let found = services.clone().filter(|it| it.service == "executor").find_map(|executor| {
            let mut missing = executor.missing_secrets.iter();
            Some((&executor.name, missing.find(|it| it.name == event.route && !it.keeps_former)?))
        });
        if let Some((executor, missing)) = found {
            obstacle.detail += &format!("; on executor {executor}, {}", missing.cause);
            obstacle.remedy = None;
        }
    }
}
