//! The services that are running, as their announcements show them, and their part of `status`.

use std::{collections::BTreeMap, time::Duration};

use async_nats::Message;
use keylane_core::journal::Now;
use keylane_model::{
    Rules,
    live::Presence,
    stall::Stall,
    view::{ServiceView, Status},
};
use keylane_service::broker::ANNOUNCE_EVERY;

use super::{bridges, missing_secrets, refusals};

const MOST_SERVICES: usize = 10_000;

/// By instance: its latest announcement, and when that came.
#[derive(Default)]
pub struct Services(BTreeMap<u64, (Presence, Duration)>);

impl Services {
    pub fn note_presence(&mut self, message: &Message, now: Now) {
        if let Ok(presence) = serde_json::from_slice::<Presence>(&message.payload)
            && self.0.len() < MOST_SERVICES
        {
            self.0.insert(presence.instance, (presence, now.elapsed));
        }
    }

    pub fn forget_silent(&mut self, now: Now) {
        self.0.retain(|_, (_, seen)| now.elapsed < *seen + 4 * ANNOUNCE_EVERY);
    }

    pub fn presences(&self) -> impl Iterator<Item = &Presence> + Clone {
        self.0.values().map(|(presence, _)| presence)
    }

    /// `rules` are those in force. The status must already have their `config`.
    pub fn add_to(&self, status: &mut Status, rules: &Rules) {
        status.services = Vec::from_iter(self.presences().map(|presence| ServiceView {
            service: presence.service.clone(),
            name: presence.name.clone(),
            version: Some(presence.version.clone()),
            protocol: Some(presence.protocol),
            config_differs: presence.config != status.config,
        }));
        status.services.sort_by(|a, b| (&a.service, &a.name).cmp(&(&b.service, &b.name)));
        let presences = self.presences();
        let schedules = presences.clone().flat_map(|presence| &presence.schedules);
        let schedules = BTreeMap::from_iter(schedules.map(|it| (&it.source, it.clone())));
        status.schedules = schedules.into_values().collect();
        status.refusals = refusals::sum(presences.clone());
        status.warnings.extend(missing_secrets::warnings(presences.clone()));
        status.warnings.extend(refusals::warnings(&status.refusals, status.now));
        status.warnings.extend(bridges::warnings(presences, rules));
    }

    /// Adds the ingests' stalls, and a warning for each coordinator whose file is held back.
    pub fn add_troubles_to(&self, status: &mut Status) {
        for Presence { service, name, revision, stall, .. } in self.presences() {
            if let Some(stall) = stall {
                let cause = format!("{service} {name}: {}", stall.cause);
                status.stalls.push(Stall { cause, ..stall.clone() });
            }
            if service == "coordinator" && *revision < status.revision {
                status.warnings.push(format!(
                    "the file of coordinator {name} is held back: its revision {revision} is below \
                     the {} in force; give it the current file, or raise its `revision`",
                    status.revision
                ));
            }
        }
    }
}
