//! The pools of an executor, one for each route that has a worker.

use std::{
    collections::BTreeMap,
    sync::{Arc, PoisonError, RwLock, RwLockReadGuard},
};

use keylane_model::{Text, wire::RouteRoom};
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use super::{
    launch::Setup,
    pool::{Pool, Shared},
};
use crate::{
    action::{
        budget::Reservation, catalog::Catalog, context::ActionContext, end::AttemptEnd,
        stop::StopConditions,
    },
    logs::LogWriter,
    tenure::Tenure,
};

pub(in crate::action) struct Workers {
    shared: Arc<Shared>,
    pools: RwLock<BTreeMap<Text, Arc<Pool>>>,
}

impl Workers {
    pub fn new(catalog: &Catalog, offer_changed: &Arc<Notify>, abort: &CancellationToken) -> Self {
        let (offer_changed, abort) = (offer_changed.clone(), abort.clone());
        let (tasks, processes) = Default::default();
        let shared = Arc::new(Shared { offer_changed, abort, tasks, processes });
        let workers = Self { shared, pools: RwLock::default() };
        workers.reload(catalog);
        workers
    }

    /// Keeps the pools whose worker is unchanged, and retires the others.
    pub fn reload(&self, catalog: &Catalog) {
        let mut pools = self.pools.write().unwrap_or_else(PoisonError::into_inner);
        let mut old = std::mem::take(&mut *pools);
        for (route, worker) in catalog.workers() {
            let inherited = catalog.environment.changes.clone();
            let setup = Setup { route: route.clone(), worker: worker.clone(), inherited };
            let kept = old.get(route).is_some_and(|pool| *pool.setup == setup);
            let kept = kept.then(|| old.remove(route)).flatten();
            pools.insert(route.clone(), kept.unwrap_or_else(|| Pool::new(setup, &self.shared)));
        }
        old.values().for_each(|pool| pool.retire());
    }

    /// The routes that can take fewer tasks than the executor.
    pub fn rooms(&self) -> Vec<(Text, RouteRoom)> {
        self.pools()
            .iter()
            .filter_map(|(route, pool)| Some((route.clone(), pool.room()?)))
            .collect()
    }

    pub async fn run(
        &self,
        context: ActionContext<'_>,
        reservation: Option<Reservation>,
        log: Option<LogWriter>,
        tenure: &Arc<Tenure>,
        stops: &StopConditions<'_>,
    ) -> Result<AttemptEnd, AttemptEnd> {
        // A reload may have taken it away while the body was fetched.
        let pool = self.pools().get(&context.task.route).cloned();
        pool.ok_or_else(AttemptEnd::not_started)?
            .run(context, reservation, log, tenure, stops)
            .await
    }

    fn pools(&self) -> RwLockReadGuard<'_, BTreeMap<Text, Arc<Pool>>> {
        self.pools.read().unwrap_or_else(PoisonError::into_inner)
    }
}
