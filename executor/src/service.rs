//! The executor as one of a process's services.

use std::sync::Arc;

use keylane_model::{
    DEFAULT_POOL,
    limits::{KEY_BYTES, NAME_BYTES, ROOM},
    text,
};
use keylane_service::{
    broker::Broker,
    host,
    service::{Running, Service, UsageError},
};
use tokio::runtime::{self, Runtime};
use tokio_util::task::AbortOnDropHandle;

use crate::{
    action::{Runner, handler::Handlers},
    guard, metrics,
    name::DefaultName,
    state::{ExecutorState, HEALTH},
    tasks::concurrency::ConcurrencyLimit,
};

#[derive(Clone)]
pub struct Options {
    pub name: Option<String>,
    pub pool: String,
    pub slot: Option<u32>,
    pub concurrency: u32,
    pub handlers: Handlers,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            name: None,
            pool: DEFAULT_POOL.into(),
            slot: None,
            concurrency: 32,
            handlers: Handlers::default(),
        }
    }
}

/// Runs until the service has drained.
pub fn run(service: Service, options: Options) -> Running {
    Box::pin(serve(service, options))
}

async fn serve(service: Service, options: Options) -> anyhow::Result<()> {
    let mut reloads = service.config.clone();
    let config = reloads.borrow_and_update().clone();
    check(&options, config.rules.pools.get(options.pool.as_str()).copied().flatten())?;
    let Options { name, pool, slot, concurrency, handlers } = options;
    let reserved = name.is_none().then(|| DefaultName::reserve(&config, &pool));
    let name = name.or(reserved.as_ref().map(|name| name.text.clone())).unwrap_or_default();
    metrics::describe();
    let _reaper = AbortOnDropHandle::new(tokio::spawn(guard::reap_as_init()));
    let catalog = Runner::first_catalog(&config, &pool, &handlers)?;

    service.health.not_ready(HEALTH, "waiting for the broker");
    let lease_thread = LeaseThread::start()?;
    let connect = async {
        let broker = Broker::open(&config, "executor").await?;
        let same = broker.clone();
        let leases =
            lease_thread.handle().spawn(async move { same.fork("executor's lease").await });
        anyhow::Ok((broker, leases.await??))
    };
    let Some(connected) = service.drain.run_until_cancelled(connect).await else { return Ok(()) };
    let (broker, leases) = connected?;
    let offer_changed = Arc::default();
    let runner = Runner::new(catalog, &service, &broker, &pool, handlers, &offer_changed);
    let missing = runner.missing.clone();
    broker.announce_with(&service, "executor", &name, move |presence| {
        presence.missing_secrets = missing.to_announce();
    });
    let executor = Arc::new(ExecutorState {
        runner,
        service,
        name: name.into(),
        pool: pool.into(),
        asked_slot: slot,
        concurrency: ConcurrencyLimit::new(concurrency),
        broker,
        leases,
        lease_runtime: lease_thread.handle(),
        offer_changed,
        check_streams: Default::default(),
        gave_up: Default::default(),
        aborted_at: Default::default(),
        tenures: Default::default(),
    });
    if executor.runner.survivors.identify(&executor.broker, &executor.name).await.is_err() {
        executor.check_streams.notify_one();
    }
    let upkeep = async {
        tokio::join!(
            executor.recreate_streams(),
            executor.follow_reloads(reloads),
            executor.concurrency.adapt(&executor.offer_changed),
            executor.runner.free_idle(),
            executor.runner.survivors.adopt(&executor.broker, &executor.offer_changed)
        );
    };
    let Runner { logs, tracer, .. } = &executor.runner;
    let _shipper = AbortOnDropHandle::new(tokio::spawn(logs.clone().run(executor.broker.clone())));
    let served = tokio::select! {
        served = executor.serve() => served,
        () = upkeep => unreachable!("upkeep never ends"),
    };
    tokio::join!(logs.finish(), tracer.finish());
    served
}

fn check(options: &Options, slots: Option<u32>) -> Result<(), UsageError> {
    let Options { name, pool, slot, concurrency, .. } = options;
    let mistake = match (slot, slots) {
        _ if !text::is_pool(pool) => format!(
            "{pool:?} cannot name a pool; use 1 to {NAME_BYTES} letters, digits, `.`, `-` or `_`"
        ),
        _ if name.as_deref().is_some_and(|name| !text::is_key(name)) => {
            format!("an executor's name has 1 to {KEY_BYTES} bytes; leave it out for the default")
        }
        _ if !(1..=ROOM).contains(concurrency) => {
            format!("the concurrency must be 1 to {ROOM}; for more, start more executors")
        }
        (Some(slot), Some(slots)) if *slot >= slots => format!(
            "the pool {pool} has {slots} slots, numbered from 0, so it has no slot {slot}; \
             ask for a lower one, or raise `slots`"
        ),
        _ => return Ok(()),
    };
    Err(UsageError(mistake))
}

/// A thread for renewals. A handler that blocks its own thread cannot be stopped, so it must not
/// cost the executor its lease. A simulation has only one thread, so there it holds nothing.
struct LeaseThread(Option<Runtime>);

impl LeaseThread {
    fn start() -> std::io::Result<Self> {
        if host::simulated().is_some() {
            return Ok(Self(None));
        }
        let mut builder = runtime::Builder::new_multi_thread();
        builder.worker_threads(1).thread_name("lease").enable_all().build().map(Some).map(Self)
    }

    fn handle(&self) -> runtime::Handle {
        self.0.as_ref().map_or_else(runtime::Handle::current, |own| own.handle().clone())
    }
}

impl Drop for LeaseThread {
    fn drop(&mut self) {
        // A plain drop blocks, which async code may not.
        if let Some(runtime) = self.0.take() {
            runtime.shutdown_background();
        }
    }
}
