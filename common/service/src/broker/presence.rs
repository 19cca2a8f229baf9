//! Each service announces itself, so that `status` can show its version and whether its config
//! differs.

use std::time::Duration;

use keylane_config::Config;
use keylane_model::{Protocol, live::Presence};

use super::handle::Broker;
use crate::{random::nonce, service::Service};

pub const ANNOUNCE_EVERY: Duration = Duration::from_secs(1);

impl Broker {
    /// Announces a service, `ingest`, `coordinator` or `executor`, until it drains.
    pub fn announce(&self, service: &Service, kind: &str, name: &str) {
        self.announce_with(service, kind, name, |_| {});
    }

    /// Each announcement also holds what `report` adds to it then.
    pub fn announce_with(
        &self,
        service: &Service,
        kind: &str,
        name: &str,
        report: impl Fn(&mut Presence) + Send + 'static,
    ) {
        let (broker, mut service) = (self.clone(), service.clone());
        let is_ingest = kind == "ingest";
        let bridges = move |config: &Config| {
            let bridged =
                config.sources.iter().filter(|(_, own)| is_ingest && own.bridge.is_some());
            bridged.map(|(source, _)| source.clone()).collect()
        };
        let mut presence = Presence {
            service: kind.into(),
            name: name.into(),
            instance: nonce(),
            version: env!("CARGO_PKG_VERSION").into(),
            protocol: Protocol::CURRENT,
            config: service.config().rules.fingerprint(),
            revision: service.config().rules.revision,
            stall: None,
            refusals: Vec::new(),
            schedules: Vec::new(),
            missing_secrets: Vec::new(),
            bridges: bridges(&service.config()),
        };
        tokio::spawn(service.drain.clone().run_until_cancelled_owned(async move {
            loop {
                if broker.is_connected() {
                    report(&mut presence);
                    let json = serde_json::to_vec(&presence).expect("plain data");
                    // The next announcement makes up for a lost one.
                    let _ = broker.client.publish(broker.subjects().presence(), json.into()).await;
                }
                tokio::select! {
                    Ok(()) = service.config.changed() => {
                        presence.config = service.config().rules.fingerprint();
                        presence.revision = service.config().rules.revision;
                        presence.bridges = bridges(&service.config());
                    }
                    () = tokio::time::sleep(ANNOUNCE_EVERY) => {}
                }
            }
        }));
    }
}
