//! Answers operators' queries from the core's state, the streams and the services' announcements.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use async_nats::Message;
use keylane_core::{Core, Finished};
use keylane_model::{
    Protocol,
    stall::Stall,
    subjects::Asset,
    view::{PAGE_ROWS, Query, RouteDetail, Status, StorageView},
};
use keylane_service::client;
use serde::Serialize;
use tokio::{sync::Semaphore, task::JoinSet};

use super::{history, missing_secrets, route_rules, services::Services, show};
use crate::{
    context::Context,
    outbox::publish,
    storage::{input_loader::InputLoader, kept, usage::StreamUsage},
};

const RECENT_OUTCOMES: usize = 50;
const ANSWERS_AT_ONCE: usize = 256;
/// Searches of a stream share the leader's connection, and may share its thread.
const SEARCHES_AT_ONCE: usize = 4;
const SEARCH_WAITS: Duration = Duration::from_secs(2);
/// The share of a cap at which `status` warns.
const NEARLY_FULL: f64 = 0.9;

pub struct Queries {
    context: Arc<Context>,
    loader: Arc<InputLoader>,
    answering: JoinSet<()>,
    searches: Arc<Semaphore>,
    pub services: Services,
    /// What the leader last found wrong with itself.
    stalls: Vec<Stall>,
    warning: Option<String>,
    recent: VecDeque<Arc<Finished>>,
}

impl Queries {
    pub fn new(context: Arc<Context>, loader: Arc<InputLoader>) -> Self {
        let (services, recent) = Default::default();
        Self {
            context,
            loader,
            answering: JoinSet::new(),
            searches: Arc::new(Semaphore::new(SEARCHES_AT_ONCE)),
            services,
            stalls: Vec::new(),
            warning: None,
            recent,
        }
    }

    pub fn note_trouble(&mut self, stalls: Vec<Stall>, warning: Option<String>) {
        (self.stalls, self.warning) = (stalls, warning);
    }

    pub fn note_outcome(&mut self, finished: &Arc<Finished>) {
        if self.recent.len() == RECENT_OUTCOMES {
            self.recent.pop_front();
        }
        self.recent.push_back(finished.clone());
    }

    pub fn status(&self, core: &Core, storage: &StreamUsage) -> Status {
        let mut status = core.views().status();
        status.name = self.context.broker.subjects().name().into();
        let inbox_end = storage.of(Asset::Inbox).map_or(0, |info| info.state.last_seq);
        status.unread = inbox_end.saturating_sub(core.state().leadership().inbox().seq);
        self.services.add_to(&mut status, core.state().routes().rules());
        status.revision = core.state().routes().rules().revision;
        status.stalls.clone_from(&self.stalls);
        status.warnings.extend(self.warning.clone());
        self.services.add_troubles_to(&mut status);
        for (asset, info) in storage.iter() {
            let (stream, bytes, cap) = (asset.label(), info.state.bytes, info.cap().unwrap_or(0));
            // A full HISTORY is normal: it discards its oldest messages.
            if *asset != Asset::History && cap > 0 && bytes as f64 > NEARLY_FULL * cap as f64 {
                status.warnings.push(format!(
                    "{stream} is nearly full; clear the backlog or dead letters, or raise its cap"
                ));
            }
            status.storage.push(StorageView { stream: stream.into(), bytes, cap });
        }
        status
    }

    pub fn answer(&mut self, request: Message, core: &Core, storage: &StreamUsage) {
        while self.answering.try_join_next().is_some() {}
        let Some(to) = request.reply.filter(|_| self.answering.len() < ANSWERS_AT_ONCE) else {
            return;
        };
        let to = to.to_string();
        match serde_json::from_slice(&request.payload) {
            Err(error) => {
                let why = format!(
                    "the coordinator does not know this query ({error}); use one version of keylane"
                );
                self.answering.spawn(reply::<()>(self.context.clone(), to, Err(why)));
            }
            Ok(Query::Status) => self.reply(to, self.status(core, storage)),
            Ok(Query::Keys { prefix, after, limit }) => {
                self.reply(to, core.views().keys(prefix, after, limit))
            }
            Ok(Query::Why { key }) => {
                let mut view = core.views().why(&key);
                missing_secrets::explain(&mut view, self.services.presences());
                self.reply(to, view);
            }
            Ok(Query::Dead { filter, limit, newest_first }) => {
                self.reply(to, core.views().dead_page(&filter, limit, newest_first));
            }
            Ok(Query::Group { name }) => self.reply(to, core.views().group(&name, usize::MAX)),
            Ok(Query::Recent) => {
                self.reply(to, Vec::from_iter(self.recent.iter().map(|it| it.outcome.0.clone())))
            }
            Ok(Query::Protocol) => self.reply(to, Protocol::CURRENT),
            Ok(Query::Limits { name }) => self.reply(to, core.views().limits(name.as_deref())),
            Ok(Query::Tenants { limit }) => self.reply(to, core.views().tenants(limit)),
            Ok(Query::Samples) => self.reply(to, core.state().charts().seconds(core.state().now())),
            Ok(Query::Minutes) => self.reply(to, core.state().charts().minutes(core.state().now())),
            Ok(Query::Route { name }) => {
                let rule = core.state().routes().by_name().find(|route| route.name == name);
                let rules =
                    rule.map(|route| route_rules::describe(&route.rule)).unwrap_or_default();
                let figures = core.views().routes().into_iter().find(|view| view.route == name);
                self.reply(to, figures.map(|figures| RouteDetail { figures, rules }));
            }
            Ok(Query::Audit { since, before, limit }) => {
                self.reply(to, core.views().audit(since, before, limit));
            }
            Ok(Query::History { filter, limit, from }) => {
                let (context, state) = (self.context.clone(), core.state().clone());
                self.search(to, async move {
                    history::page(&context, &state, &filter, limit, from).await
                });
            }
            Ok(Query::Kept { filter, from }) => {
                let (context, state) = (self.context.clone(), core.state().clone());
                self.search(to, async move { kept::page(&context, &state, &filter, from).await });
            }
            Ok(Query::Ids { prefix }) => {
                let known = core.views().ids_starting(&prefix).take(PAGE_ROWS).collect();
                let context = self.context.clone();
                self.search(
                    to,
                    async move { history::ids_starting(&context, &prefix, known).await },
                );
            }
            Ok(Query::Show { id }) => {
                let (loader, state) = (self.loader.clone(), core.state().clone());
                let (life, input) = core.views().life(&id);
                self.answering.spawn(async move {
                    let life = show::complete(&loader, state, life, input).await;
                    reply(loader.context.clone(), to, life.map_err(|error| error.to_string()))
                        .await;
                });
            }
        }
    }

    fn search<T: Serialize + Send + 'static, E: ToString>(
        &mut self,
        to: String,
        search: impl Future<Output = Result<T, E>> + Send + 'static,
    ) {
        let (context, searches) = (self.context.clone(), self.searches.clone());
        self.answering.spawn(async move {
            let answer = match tokio::time::timeout(SEARCH_WAITS, searches.acquire()).await {
                Ok(_turn) => search.await.map_err(|error| error.to_string()),
                Err(_) => Err("too many searches are under way; try again".into()),
            };
            reply(context, to, answer).await;
        });
    }

    fn reply(&mut self, to: String, answer: impl Serialize + Send + 'static) {
        self.answering.spawn(reply(self.context.clone(), to, Ok(answer)));
    }
}

async fn reply<T: Serialize>(context: Arc<Context>, to: String, answer: Result<T, String>) {
    let json = serde_json::to_vec(&answer).expect("plain data");
    for part in client::answer_parts(&json) {
        publish::best_effort(&context, to.clone(), part).await;
    }
}
