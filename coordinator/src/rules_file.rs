//! This coordinator's config file, and when its rules take the place of those in force.
//!
//! A file counts when it is reloaded, and when its coordinator takes over, unless it has gone out
//! of date while that coordinator stood by. Lower revisions never count.

use std::sync::Arc;

use anyhow::ensure;
use keylane_config::Config;
use keylane_core::State;
use keylane_model::{Protocol, Rules, Safeguard, subjects::Asset, wire::Control};
use keylane_service::broker::BrokerError;
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use crate::{capacity::capacity, context::Context, storage::usage::StreamUsage};

const SEND: &str = "cannot send the rules";

/// What has become of the file's rules since they were loaded.
#[derive(Clone, Copy, PartialEq)]
enum Fate {
    Unused,
    InForce,
    Replaced,
}

pub struct RulesFile {
    context: Arc<Context>,
    reloads: watch::Receiver<Arc<Config>>,
    config: Arc<Config>,
    fate: Fate,
    /// The rules in force that `fate` was last judged by.
    compared: Option<Arc<Rules>>,
    /// How many reloads the pipeline had seen when the file was loaded.
    reloads_before: Option<u64>,
    /// Where CONTROL ended when this process started.
    control_at_start: u64,
    /// Sends the rules or tunes the streams. A later file replaces it.
    applying: Option<AbortOnDropHandle<()>>,
}

impl RulesFile {
    pub async fn new(context: Arc<Context>) -> Self {
        let mut reloads = context.service.config.clone();
        let config = reloads.borrow_and_update().clone();
        let stream = context.stream(Asset::Control);
        let control =
            context.retry_until_ok("cannot read CONTROL", || context.broker.stream_info(&stream));
        let control_at_start = control.await.state.last_seq;
        if !Safeguard::ControlRoom.holds() {
            let _ = send(&context, &config.rules, Protocol::CURRENT).await;
        }
        let (compared, reloads_before, applying) = Default::default();
        let fate = Fate::Unused;
        Self {
            context,
            reloads,
            config,
            fate,
            compared,
            reloads_before,
            control_at_start,
            applying,
        }
    }

    pub fn rules(&self) -> &Rules {
        &self.config.rules
    }

    /// Waits until the file has been reloaded. It is safe to cancel.
    pub async fn reloaded(&mut self) {
        if self.reloads.changed().await.is_err() {
            std::future::pending::<()>().await;
        }
        self.config = self.reloads.borrow_and_update().clone();
        (self.fate, self.compared, self.reloads_before) = (Fate::Unused, None, None);
    }

    /// Call it with each state of a standby that has caught up.
    pub fn observe(&mut self, state: &State) {
        self.reloads_before.get_or_insert(state.leadership().reloads());
        if state.routes().is_configured() {
            self.observe_rules(state.routes().rules());
        }
    }

    /// Call it with the rules in force as of each commit.
    pub fn observe_rules(&mut self, in_force: &Arc<Rules>) {
        if self.compared.replace(in_force.clone()).is_some_and(|it| Arc::ptr_eq(&it, in_force)) {
            return;
        }
        self.fate = match self.fate {
            _ if **in_force == self.config.rules => Fate::InForce,
            Fate::Unused => Fate::Unused,
            Fate::InForce | Fate::Replaced => Fate::Replaced,
        };
    }

    /// If older rules come back with a journal that lost its end, nobody has replaced these.
    pub fn handle_lost_journal(&mut self) {
        if self.fate == Fate::InForce {
            (self.fate, self.compared) = (Fate::Unused, None);
        }
    }

    /// Whether rules at this sequence of CONTROL were sent after this process started.
    pub fn predates(&self, control_seq: u64) -> bool {
        control_seq > self.control_at_start
    }

    pub fn is_held_back_by(&self, state: &State) -> bool {
        self.rules().revision < state.routes().rules().revision
    }

    pub fn counts_at_takeover(&self, state: &State) -> bool {
        let reloaded_since =
            self.reloads_before.is_some_and(|it| it < state.leadership().reloads());
        !state.routes().is_configured()
            || self.rules().revision > state.routes().rules().revision
            || (self.fate != Fate::Replaced && !reloaded_since)
    }

    /// The leader has put the file's rules in force, so its settings for the streams follow.
    pub fn handle_applied(&mut self, state: &State) {
        self.reloads_before = Some(state.leadership().reloads());
        let (context, config) = (self.context.clone(), self.config.clone());
        self.start(async move { tune(&context, &config).await });
    }

    /// Applies a standby's reload, by way of CONTROL.
    pub fn send_to_leader(&mut self, state: &State, leader: Protocol) {
        if self.is_held_back_by(state) {
            self.applying = None;
            return self.log_held_back(state);
        }
        let (context, config) = (self.context.clone(), self.config.clone());
        let in_force = **state.routes().rules() == config.rules;
        self.start(async move {
            if !in_force && let Err(why) = send(&context, &config.rules, leader).await {
                tracing::warn!(%why, "these rules apply once this coordinator leads");
            }
            tune(&context, &config).await;
        });
    }

    pub fn log_held_back(&self, state: &State) {
        let (revision, in_force) = (self.rules().revision, state.routes().rules().revision);
        tracing::warn!(revision, in_force, "the file's revision is too low, so the rules stay");
    }

    fn start(&mut self, work: impl Future<Output = ()> + Send + 'static) {
        self.applying = Some(AbortOnDropHandle::new(tokio::spawn(work)));
    }
}

async fn send(context: &Context, rules: &Rules, leader: Protocol) -> anyhow::Result<()> {
    let usage = context.retry_until_ok(SEND, || measure(context)).await;
    let capacity = capacity(&usage).expect("every stream was measured");
    let message = Control::Rules { rules: rules.clone(), capacity }.encode_for(leader)?;
    let (size, most) = (message.len(), context.broker.client().max_payload());
    ensure!(size <= most, "they take {size} bytes, past the broker's max_payload of {most}");
    context.store(SEND, &context.broker.subjects().commands(), message).await;
    Ok(())
}

async fn measure(context: &Context) -> Result<StreamUsage, BrokerError> {
    let mut usage = StreamUsage::default();
    for asset in Asset::ALL {
        usage.note(asset, context.broker.stream_info(&context.stream(asset)).await?, 0);
    }
    Ok(usage)
}

async fn tune(context: &Context, config: &Config) {
    if let Err(error) = context.broker.tune(config).await {
        tracing::error!(%error, "cannot apply the config to the streams");
    }
}
