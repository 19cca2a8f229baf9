//! The endpoints that only look.

use keylane_config::Role;
use keylane_model::{
    Fence, Outcome, Text,
    view::{
        AuditEntry, GroupView, HistoryPage, KeyView, Life, LimitView, Page, Query, RouteDetail,
        Sample, Status, TenantView,
    },
    wire::DeadFilter,
};
use keylane_service::logs::{Cursor, Excerpt, LogFilter, LogInfo, LogName, LogStore};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    call::Call,
    endpoint::Api,
    failure::Failure,
    inputs::{
        Moment, Name, Nothing, OfGroup, OfKey, OfLimit, OfRoute, Paged, SelectDead, SelectEnded,
        rows, text_of, time_of,
    },
};

type Answer<T> = Result<T, Failure>;

pub fn declare(api: &mut Api) {
    api.report("me", "Who the token belongs to.", me);
    api.report("status", "What runs and waits, and what holds the pipeline back.", status);
    api.report("samples", "The figures behind the charts, the oldest first.", samples);
    api.report("recent", "The active coordinator's latest outcomes, the oldest first.", recent);
    api.report("keys", "The keys that have unfinished events, in order.", keys);
    api.report("keys/{key}", "The front of a key's lane, and why it waits.", key);
    api.report("events", "Up to ten recent ids that start with `prefix`.", ids);
    api.report(
        "events/{id}",
        "An event's life. Its lists are empty if the id is not known.",
        event,
    );
    api.report("routes/{route}", "A route's rules and figures.", route);
    api.report("groups", "Every group, with its first hundred members.", groups);
    api.report("groups/{group}", "A group, with all its members.", group);
    api.report("limits", "Every limit, with its use and breakers.", limits);
    api.report("limits/{name}", "The limit and the route of one name, with their values.", limit);
    api.report("tenants", "The tenants that have unfinished events, the busiest first.", tenants);
    api.report("dead", "Dead letters, the oldest first.", dead);
    api.report("history", "Past outcomes, the newest first.", history);
    api.report("audit", "The controls that were given, the newest first.", audit);
    api.report("logs", "The logs of an id or a fence, the latest first; or a key's latest.", logs);
    api.report("logs/{name}", "Up to 256 KiB of a log; its end by default.", log);
}

#[derive(Serialize, JsonSchema)]
struct Me {
    name: Text,
    #[schemars(extend("enum" = ["read", "operate"]))]
    role: &'static str,
}

async fn me(call: Call, _: Nothing) -> Answer<Me> {
    let role = match call.caller.role {
        Role::Read => "read",
        Role::Operate => "operate",
    };
    Ok(Me { name: call.caller.name, role })
}

async fn status(call: Call, _: Nothing) -> Answer<Status> {
    call.ask(Query::Status).await
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Step {
    Second,
    Minute,
}

#[derive(Deserialize, JsonSchema)]
struct Samples {
    /// `second`, the default, reaches back 15 minutes, and `minute` a day.
    step: Option<Step>,
}

async fn samples(call: Call, Samples { step }: Samples) -> Answer<Vec<Sample>> {
    match step {
        None | Some(Step::Second) => call.ask(Query::Samples).await,
        Some(Step::Minute) => call.ask(Query::Minutes).await,
    }
}

async fn recent(call: Call, _: Nothing) -> Answer<Vec<Outcome>> {
    call.ask(Query::Recent).await
}

#[derive(Deserialize, JsonSchema)]
struct Keys {
    prefix: Option<Name>,
    /// The last key of the page before.
    after: Option<Name>,
}

async fn keys(call: Call, Paged { input, limit }: Paged<Keys>) -> Answer<Page<KeyView>> {
    let (prefix, after) = (text_of(input.prefix), text_of(input.after));
    call.ask(Query::Keys { prefix, after, limit: rows(limit) }).await
}

async fn key(call: Call, OfKey { key }: OfKey) -> Answer<KeyView> {
    call.ask(Query::Why { key: key.0 }).await
}

#[derive(Deserialize, JsonSchema)]
struct Ids {
    prefix: Name,
}

async fn ids(call: Call, Ids { prefix }: Ids) -> Answer<Vec<Text>> {
    call.ask(Query::Ids { prefix: prefix.0 }).await
}

#[derive(Deserialize, JsonSchema)]
struct OfEvent {
    id: Name,
}

async fn event(call: Call, OfEvent { id }: OfEvent) -> Answer<Life> {
    call.ask(Query::Show { id: id.0 }).await
}

async fn route(call: Call, OfRoute { route }: OfRoute) -> Answer<RouteDetail> {
    let found: Option<_> = call.ask(Query::Route { name: route.0 }).await?;
    found.ok_or_else(|| Failure::missing("no route has this name; the status lists them"))
}

async fn groups(call: Call, _: Nothing) -> Answer<Vec<GroupView>> {
    Ok(call.ask::<Status>(Query::Status).await?.groups)
}

async fn group(call: Call, OfGroup { group }: OfGroup) -> Answer<GroupView> {
    let found: Option<_> = call.ask(Query::Group { name: group.0 }).await?;
    found.ok_or_else(|| Failure::missing("no group has this name; the status lists them"))
}

async fn limits(call: Call, _: Nothing) -> Answer<Vec<LimitView>> {
    call.ask(Query::Limits { name: None }).await
}

async fn limit(call: Call, OfLimit { name }: OfLimit) -> Answer<Vec<LimitView>> {
    call.ask(Query::Limits { name: Some(name.0) }).await
}

async fn tenants(call: Call, Paged { limit, .. }: Paged<Nothing>) -> Answer<Page<TenantView>> {
    call.ask(Query::Tenants { limit: rows(limit) }).await
}

#[derive(Deserialize, JsonSchema)]
struct Dead {
    #[serde(flatten)]
    select: SelectDead,
    /// Start with the newest.
    #[serde(default)]
    newest: bool,
}

async fn dead(call: Call, Paged { input, limit }: Paged<Dead>) -> Answer<Page<Outcome>> {
    let filter = DeadFilter::from(input.select);
    if filter.selection().fields().any(|(name, _)| name != "route") {
        call.expect_newer().await?;
    }
    call.ask(Query::Dead { filter, limit: rows(limit), newest_first: input.newest }).await
}

#[derive(Deserialize, JsonSchema)]
struct History {
    #[serde(flatten)]
    select: SelectEnded,
    /// The `next` of the page before.
    from: Option<u64>,
}

async fn history(call: Call, Paged { input, limit }: Paged<History>) -> Answer<HistoryPage> {
    call.ask(Query::History {
        filter: input.select.filter()?,
        limit: rows(limit),
        from: input.from,
    })
    .await
}

#[derive(Deserialize, JsonSchema)]
struct Audit {
    since: Option<Moment>,
    /// The last `number` of the page before.
    before: Option<u64>,
}

async fn audit(call: Call, Paged { input, limit }: Paged<Audit>) -> Answer<Page<AuditEntry>> {
    call.ask(Query::Audit { since: time_of(input.since), before: input.before, limit: rows(limit) })
        .await
}

#[derive(Deserialize, JsonSchema)]
struct Logs {
    /// A batch has its first event's. `key` and `fence` find it for the others too.
    id: Option<Name>,
    key: Option<Name>,
    route: Option<Name>,
    attempt: Option<u32>,
    fence: Option<u64>,
}

async fn logs(call: Call, Paged { input, limit }: Paged<Logs>) -> Answer<Vec<LogInfo>> {
    let [id, key, route] = [input.id, input.key, input.route].map(text_of);
    let filter =
        LogFilter { id, key, route, attempt: input.attempt, fence: input.fence.map(Fence) };
    let store = LogStore::new(&call.broker);
    // A key may have a million logs, and a listing reads the name of each.
    if filter.id.is_some() || filter.fence.is_some() {
        Ok(store.list(&filter, rows(limit)).await?)
    } else {
        Ok(Vec::from_iter(store.latest(&filter).await?))
    }
}

#[derive(Deserialize, JsonSchema)]
struct Log {
    name: LogName,
    /// Read forwards from an excerpt's `next`, or from `0-0`, which is the start.
    from: Option<Cursor>,
    /// Read backwards from an excerpt's `earlier`.
    before: Option<Cursor>,
}

async fn log(call: Call, Log { name, from, before }: Log) -> Answer<Excerpt> {
    let store = LogStore::new(&call.broker);
    Ok(match (from, before) {
        (None, None) => store.read_end(&name).await?,
        (Some(from), None) => store.read_from(&name, from).await?,
        (None, Some(before)) => store.read_before(&name, before).await?,
        (Some(_), Some(_)) => return Err(Failure::invalid("give `from` or `before`, not both")),
    })
}
