//! Whether the rules in force have a route for each bridge's source.
//!
//! The ingest's announcements name its bridges, and the leader answers them. Its last answer holds
//! while there is no leader, since the rules cannot change then.

use std::collections::BTreeMap;

use futures_util::StreamExt;
use keylane_config::Config;
use keylane_model::{Text, live::BridgeRoutes, subjects::Asset};
use keylane_service::{
    broker::{ANNOUNCE_EVERY, Broker, Retry},
    service::Service,
};
use tokio::{
    sync::watch,
    time::{MissedTickBehavior, interval},
};

/// A leader that commits in this many different seconds and never answers is of release 0.1.
const SILENT_COMMITS: u32 = 3;

/// A source that is missing has had no answer.
pub(super) type Routed = BTreeMap<Text, bool>;

/// Keeps `routed` current. Never returns.
pub(super) async fn follow(service: &Service, broker: &Broker, routed: &watch::Sender<Routed>) {
    let subscribe = || broker.client().subscribe(broker.subjects().bridge_routes());
    let mut answers = Retry::new("cannot listen to the coordinator").until_ok(subscribe).await;
    let mut config = service.config.clone();
    let mut ticks = interval(ANNOUNCE_EVERY);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    // Coordinators cannot be downgraded, so one answer ends the watch for an old leader.
    let mut silent_leader = Some(SilentLeader::default());
    loop {
        let mut news = Routed::new();
        tokio::select! {
            biased;
            Some(answer) = answers.next() => {
                let Ok(answer) = serde_json::from_slice::<BridgeRoutes>(&answer.payload) else {
                    continue;
                };
                (news, silent_leader) = (answer.routed, None);
            }
            Ok(()) = config.changed() => {
                // Give an old leader the time to reload too.
                silent_leader.iter_mut().for_each(|leader| leader.commits = 0);
            }
            _ = ticks.tick() => {
                let config = service.config();
                if let Some(leader) = &mut silent_leader
                    && bridged(&config).next().is_some()
                    && leader.has_shown_itself(broker).await
                {
                    news = by_own_config(&config);
                }
            }
        }
        let config = service.config();
        routed.send_if_modified(|routed| {
            let verdict = |source| news.get(source).or(routed.get(source)).copied();
            let known = bridged(&config).filter_map(|own| Some((own.clone(), verdict(own)?)));
            let known = Routed::from_iter(known);
            let changed = known != *routed;
            *routed = known;
            changed
        });
    }
}

fn bridged(config: &Config) -> impl Iterator<Item = &Text> {
    config.sources.iter().filter(|(_, own)| own.bridge.is_some()).map(|(source, _)| source)
}

fn by_own_config(config: &Config) -> Routed {
    let has_route = |source: Text| config.rules.routes.values().any(|route| route.reads(&source));
    bridged(config).map(|source| (source.clone(), has_route(source.clone()))).collect()
}

/// Tells a leader that is too old to answer from no leader at all, by its commits.
#[derive(Default)]
struct SilentLeader {
    journal_end: Option<u64>,
    commits: u32,
    reported: bool,
}

impl SilentLeader {
    async fn has_shown_itself(&mut self, broker: &Broker) -> bool {
        if !broker.is_connected() {
            return false;
        }
        let journal = broker.subjects().stream(Asset::Journal);
        let Ok(info) = broker.with_timeout(ANNOUNCE_EVERY).stream_info(&journal).await else {
            return false;
        };
        let before = self.journal_end.replace(info.state.last_seq);
        if before.is_some_and(|before| before != info.state.last_seq) {
            self.commits = SILENT_COMMITS.min(self.commits + 1);
        }
        let shown = self.commits == SILENT_COMMITS;
        if shown && !std::mem::replace(&mut self.reported, true) {
            tracing::warn!(
                "the active coordinator does not say which sources have a route, so bridges go by \
                 this ingest's config; upgrade the coordinators"
            );
        }
        shown
    }
}
