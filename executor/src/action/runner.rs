//! From a task to its result: load the input, render the action, run it, and stop it if need be.

use std::{
    panic::AssertUnwindSafe,
    sync::{Arc, PoisonError, RwLock},
    time::Duration,
};

use dashmap::DashMap;
use futures_util::FutureExt;
use keylane_config::{Config, template::action::Action};
use keylane_model::{
    Fence, Text,
    limits::QUICK_ACTION,
    wire::{RouteRoom, Task, TaskResult, Verdict},
};
use keylane_service::{
    broker::Broker,
    missing_secrets::MissingSecrets,
    service::{Service, UsageError},
    telemetry::{EventTrace, Tracer},
};
use tokio::{sync::Notify, time::Instant};
use tokio_util::sync::CancellationToken;

use super::{
    catalog::{Catalog, RouteAction},
    command,
    context::ActionContext,
    end::AttemptEnd,
    error_text::describe_panic,
    handler::{self, Handlers},
    http,
    input::{Bodies, LoadedInput},
    publish,
    secrets::Secrets,
    stop::StopConditions,
    survivors::Survivors,
    worker::Workers,
};
use crate::{
    guard::Guards,
    logs::{LogShipper, LogWriter},
    tenure::Tenure,
};

pub(crate) struct Runner {
    catalog: RwLock<Arc<Catalog>>,
    pool: String,
    handlers: Handlers,
    abort: CancellationToken,
    broker: Broker,
    bodies: Bodies,
    guards: Arc<Guards>,
    pub missing: MissingSecrets,
    /// Notified when a route in the catalog has lost a secret, so that the catalog is built again.
    pub secret_lost: Notify,
    pub survivors: Survivors,
    pub logs: Arc<LogShipper>,
    pub tracer: Arc<Tracer>,
    /// Of the running attempts that have a `grace`.
    graces: DashMap<Fence, Duration>,
    workers: Workers,
    http: http::HttpClient,
    publisher: publish::Publisher,
}

impl Runner {
    /// Fails if missing secrets leave this executor nothing that its pool may be sent.
    pub fn first_catalog(
        config: &Config,
        pool: &str,
        handlers: &Handlers,
    ) -> Result<Catalog, UsageError> {
        let catalog = Catalog::build(config, pool, handlers, None);
        if catalog.serves_pool || catalog.missing.is_empty() {
            return Ok(catalog);
        }
        let causes = catalog.missing.iter().map(|it| format!("route {}: {}", it.name, it.cause));
        Err(UsageError(Vec::from_iter(causes).join("\n")))
    }

    pub fn new(
        catalog: Catalog,
        service: &Service,
        broker: &Broker,
        pool: &str,
        handlers: Handlers,
        offer_changed: &Arc<Notify>,
    ) -> Self {
        let missing = MissingSecrets::new("route");
        missing.set(catalog.missing.clone());
        Self {
            missing,
            secret_lost: Notify::new(),
            workers: Workers::new(&catalog, offer_changed, &service.abort),
            catalog: RwLock::new(Arc::new(catalog)),
            pool: pool.into(),
            handlers,
            abort: service.abort.clone(),
            broker: broker.clone(),
            bodies: Bodies::new(broker),
            guards: Arc::default(),
            survivors: Survivors::default(),
            logs: Arc::default(),
            tracer: Tracer::start(service, "executor"),
            graces: DashMap::new(),
            http: http::HttpClient::default(),
            publisher: publish::Publisher::new(broker),
        }
    }

    pub fn catalog(&self) -> Arc<Catalog> {
        self.catalog.read().unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// The routes that it can run now, as a lease lists them.
    pub fn offered_routes(&self) -> Vec<Text> {
        let mut routes = self.catalog().routes();
        RouteRoom::add_to(&mut routes, self.workers.rooms());
        routes
    }

    /// Running attempts keep the action that they started with.
    pub fn reload(&self, config: &Config) {
        let catalog = Catalog::build(config, &self.pool, &self.handlers, Some(&self.catalog()));
        self.missing.set(catalog.missing.clone());
        self.workers.reload(&catalog);
        *self.catalog.write().unwrap_or_else(PoisonError::into_inner) = Arc::new(catalog);
    }

    /// Frees idle guards and cached bodies. Never returns.
    pub async fn free_idle(&self) {
        loop {
            tokio::time::sleep(Duration::from_secs(5)).await;
            self.guards.shed_idle();
            self.bodies.shed_idle();
        }
    }

    /// The longest `grace` of an attempt that is running, or zero.
    pub fn longest_grace(&self) -> Duration {
        self.graces.iter().map(|grace| *grace).max().unwrap_or_default()
    }

    pub async fn run(
        &self,
        task: &Task,
        tenure: &Arc<Tenure>,
        cancel: &CancellationToken,
    ) -> TaskResult {
        let catalog = self.catalog();
        let mut secrets = Secrets::default();
        let began = Instant::now();
        let mut route = catalog.route(&task.route);
        // As a failure, this would have healthy members replaced.
        if route.take_if(|route| route.is_check && !route.has_its_secrets()).is_some() {
            self.secret_lost.notify_one();
        }
        let trace = EventTrace::of_task(&self.tracer, task);
        if let Some(grace) = task.grace {
            self.graces.insert(task.fence, grace);
        }
        let mut ended = match route {
            Some(route) => {
                let stops = StopConditions::new(
                    task,
                    route.timeout,
                    route.stop_signal,
                    tenure,
                    cancel,
                    &self.abort,
                );
                let attempt = self.attempt(
                    task,
                    &catalog,
                    route,
                    tenure,
                    &stops,
                    &mut secrets,
                    trace.as_deref(),
                );
                match AssertUnwindSafe(attempt).catch_unwind().await {
                    Ok(Ok(ended) | Err(ended)) => ended,
                    Err(panic) => AttemptEnd::failed(describe_panic(&*panic)),
                }
            }
            None => AttemptEnd::not_started(),
        };
        if task.grace.is_some() {
            self.graces.remove(&task.fence);
        }
        ended.result.take_if(|_| !task.keeps_result);
        let mut result = secrets.conclude(task.number, task.seq, task.fence, ended);
        if let Some(route) = route {
            let took = began.elapsed();
            result.quick = result.verdict == Verdict::Done && took <= QUICK_ACTION;
            route.metrics.record(result.verdict, took);
            route.log.write(task, &result, took);
        }
        if let Some(trace) = trace {
            trace.record_attempt(task, tenure.slot, &result);
        }
        result
    }

    /// Returns `Err` if the attempt ended before its action began.
    #[allow(clippy::too_many_arguments, reason = "each is borrowed from `run` for its own use")]
    async fn attempt(
        &self,
        task: &Task,
        catalog: &Catalog,
        route: &Arc<RouteAction>,
        tenure: &Arc<Tenure>,
        stops: &StopConditions<'_>,
        secrets: &mut Secrets,
        trace: Option<&EventTrace<'_>>,
    ) -> Result<AttemptEnd, AttemptEnd> {
        let input = stops.before_start(self.bodies.load(task, route, stops.slot())).await?;
        let LoadedInput { action, mut event, payload, batch_ids, reservation } = input;
        if let Some(trace) = trace {
            trace.make_parent_of_action(task, &mut event);
        }
        let log = |shared| LogWriter::new(&self.logs, task, route.log_bytes?, shared);
        let (pipeline, slot) = (self.broker.subjects().name(), stops.slot());
        let context = ActionContext { pipeline, task, event: &event, batch_ids, slot, payload };
        let (inherited, guards, survivors) = (&catalog.environment, &self.guards, &self.survivors);
        let command = |argv, env, dir, reservation| command::Command {
            argv,
            env,
            dir,
            inherited,
            reservation,
            log: log(false),
            guards,
            survivors,
            tenure,
        };
        // The other actions' futures are boxed, to keep this future small for handlers.
        match action {
            Action::Handler(_) => {
                let function = route.handler.clone().ok_or_else(AttemptEnd::not_started)?;
                let name = catalog.pipeline.clone();
                let body = context.payload;
                Ok(handler::call(&function, name, task, batch_ids, event, body, stops).await)
            }
            Action::Exec { argv, env, dir } => {
                Box::pin(command(argv, env, dir, reservation).run(context, stops, secrets)).await
            }
            Action::Shell { script, env, dir } => {
                let argv = vec!["/bin/sh".into(), "-c".into(), script];
                Box::pin(command(argv, env, dir, reservation).run(context, stops, secrets)).await
            }
            Action::Worker(ref worker) => {
                let shared = worker.tasks > 1;
                Box::pin(self.workers.run(context, reservation, log(shared), tenure, stops)).await
            }
            Action::Http { url, method, headers, body, sign } => {
                let request =
                    http::HttpCall { url, method, passed: &route.passed, headers, body, sign };
                Box::pin(self.http.send(request, context, stops, secrets)).await
            }
            Action::Publish { subject, headers, body, mode } => {
                let message =
                    publish::Publication { subject, passed: &route.passed, headers, body, mode };
                Box::pin(self.publisher.send(message, catalog, context, stops, secrets)).await
            }
        }
    }
}
