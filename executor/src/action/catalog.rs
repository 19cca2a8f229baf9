//! The actions of one config that this executor can run.

use std::{collections::HashMap, sync::Arc, time::Duration};

use keylane_config::{
    ActionKind, Config, PassedHeaders, Secret, StopSignal, Worker,
    template::action::{Action, Compiled},
};
use keylane_model::{Cause, Step, Text, live::MissingSecret};
use tracing::{info, warn};

use super::{
    attempt_log::AttemptLog,
    environment::Environment,
    handler::{HandlerFn, Handlers},
    http,
    secrets::{self, Secrets},
};
use crate::{guard::Guards, metrics::RouteMetrics};

pub(crate) struct Catalog {
    pub(super) pipeline: Text,
    pub(super) environment: Environment,
    routes: HashMap<Text, Arc<RouteAction>>,
    /// The sources of every route, including those that another pool runs.
    sources: HashMap<Text, Vec<Text>>,
    /// Of the routes that its pool may be sent, in the order of their names.
    pub missing: Vec<MissingSecret>,
    /// Whether it can run any of those routes.
    pub serves_pool: bool,
}

pub(super) struct RouteAction {
    pub action: Compiled,
    pub timeout: Option<Duration>,
    pub stop_signal: StopSignal,
    pub passed: PassedHeaders,
    pub handler: Option<HandlerFn>,
    /// Whether a template reads `body`.
    pub reads_body: bool,
    /// Whether it passes on the event's own body or element.
    pub sends_payload: bool,
    pub metrics: RouteMetrics,
    pub log: AttemptLog,
    /// The most that is kept of an attempt's output, if it has a log.
    pub log_bytes: Option<u64>,
    /// Whether it is a group's health check.
    pub is_check: bool,
    secrets: Vec<Secret>,
}

impl RouteAction {
    pub fn has_its_secrets(&self) -> bool {
        self.secrets.iter().all(|secret| secret.read().is_ok())
    }
}

impl Catalog {
    /// A route whose secret is missing keeps the action that it has in `old`, if that has its own
    /// secrets. Otherwise it is left out, so that its events wait and spend no attempts.
    pub(super) fn build(
        config: &Config,
        pool: &str,
        handlers: &Handlers,
        old: Option<&Self>,
    ) -> Self {
        let (mut routes, mut missing, mut serves_pool) = (HashMap::new(), Vec::new(), false);
        for (name, action) in &config.actions {
            let expected = may_run_in(config, name, pool);
            let route = match &action.kind {
                ActionKind::Handler(handler) if handlers.get(handler).is_none() => {
                    if expected {
                        info!(route = &**name, handler, "no such handler in this executor");
                    }
                    continue;
                }
                ActionKind::Exec { .. } | ActionKind::Shell { .. } | ActionKind::Worker(_)
                    if !Guards::are_available() =>
                {
                    if expected {
                        let step = "call keylane_executor::run_guard_if_asked() first in main";
                        warn!(route = &**name, step, "this executor cannot run commands");
                    }
                    continue;
                }
                _ => compile(name, action, handlers, has_breaker(config, name)),
            };
            let route = route.map(Arc::new).or_else(|cause| {
                let former = old.and_then(|old| old.route(name)).cloned();
                let former = former.filter(|it| it.has_its_secrets());
                if expected {
                    let (name, keeps_former) = (name.clone(), former.is_some());
                    missing.push(MissingSecret { name, cause, keeps_former });
                }
                former.ok_or(())
            });
            serves_pool |= expected && route.is_ok();
            routes.extend(route.map(|route| (name.clone(), route)));
        }
        let environment = Environment::new(config, old.map(|old| &old.environment));
        let sources = config.rules.routes.iter();
        let sources =
            sources.map(|(name, rule)| (name.clone(), rule.sources().cloned().collect())).collect();
        let pipeline = config.name.as_str().into();
        Self { pipeline, environment, routes, sources, missing, serves_pool }
    }

    /// Whether a secret that was missing is there now.
    pub fn can_recover(&self, config: &Config) -> bool {
        let mut actions = self.missing.iter().filter_map(|it| config.actions.get(&it.name));
        actions.any(|action| check_secrets(&action.kind).is_ok())
    }

    pub(super) fn route(&self, name: &str) -> Option<&Arc<RouteAction>> {
        self.routes.get(name)
    }

    pub(super) fn workers(&self) -> impl Iterator<Item = (&Text, &Arc<Worker>)> {
        self.routes.iter().filter_map(|(name, route)| match &route.action {
            Action::Worker(worker) => Some((name, worker)),
            _ => None,
        })
    }

    /// Whether an event with this cause has been through the source before.
    pub(super) fn has_passed(&self, cause: &Cause, source: &str) -> bool {
        cause
            .path
            .iter()
            .filter_map(|route| self.sources.get(route))
            .flatten()
            .any(|own| &**own == source)
    }

    /// The names of the routes that this executor can run, sorted.
    pub fn routes(&self) -> Vec<Text> {
        let mut names: Vec<Text> = self.routes.keys().cloned().collect();
        names.sort();
        names
    }
}

/// Whether the route's tasks may be sent to `pool`. If not, this executor does not need its
/// secrets.
fn may_run_in(config: &Config, route: &str, pool: &str) -> bool {
    let rule = match route.split_once(':') {
        Some((name, _)) => config.rules.groups.get(name).and_then(|group| {
            group.runs().find(|(step, _)| *step.route(name) == *route).map(|(_, run)| run)
        }),
        None => config.rules.routes.get(route).map(|route| &route.run),
    };
    rule.is_none_or(|rule| rule.pool == pool || rule.pool.contains('{'))
}

fn has_breaker(config: &Config, route: &str) -> bool {
    config.rules.routes.get(route).is_some_and(|rule| {
        let mut limits = rule.limits.iter().filter_map(|name| config.rules.limits.get(name));
        rule.breaker.is_some() || limits.any(|limit| limit.breaker.is_some())
    })
}

fn check_secrets(kind: &ActionKind) -> Result<(), String> {
    for secret in secrets::of_action(kind) {
        secret.read()?;
    }
    let sign = if let ActionKind::Http(http) = kind { &http.sign[..] } else { &[] };
    sign.iter().try_for_each(|secret| http::signing_key(secret, &mut Secrets::default()).map(drop))
}

fn compile(
    name: &str,
    source: &keylane_config::Action,
    handlers: &Handlers,
    has_breaker: bool,
) -> Result<RouteAction, String> {
    check_secrets(&source.kind)?;
    let action = Compiled::compile(&source.kind)?;
    let (sends_payload, handler) = match &action {
        Action::Exec { .. } | Action::Shell { .. } | Action::Worker(_) => (true, None),
        Action::Handler(name) => (true, handlers.get(name)),
        Action::Publish { body, .. } => (body.is_none(), None),
        Action::Http { method, body, .. } => (body.is_none() && http::carries_body(method), None),
    };
    let is_command = matches!(action, Action::Exec { .. } | Action::Shell { .. });
    // Checks come all the time, and may all fail at once.
    let is_check = name.ends_with(Step::CHECK_SUFFIX);
    Ok(RouteAction {
        reads_body: action.uses_body(),
        log: AttemptLog::new(is_command && !is_check, has_breaker || is_check),
        action,
        log_bytes: source.log,
        is_check,
        secrets: secrets::of_action(&source.kind).into_iter().cloned().collect(),
        timeout: source.timeout,
        stop_signal: source.stop_signal,
        passed: match &source.kind {
            ActionKind::Http(http) => http.passed.clone(),
            ActionKind::Publish(publish) => publish.passed.clone(),
            _ => PassedHeaders::default(),
        },
        handler,
        sends_payload,
        metrics: RouteMetrics::new(name),
    })
}
