//! Ended events in KEPT, which drops its oldest messages by size and by age.
//!
//! | Subject | Holds |
//! |---|---|
//! | `events.ROUTE` | a pack of the route's events, each with its input |
//! | `large.OBJECT.N` | a chunk of a large body or element, under the name that inputs know it by |

use std::time::Duration;

use bytes::Bytes;
use keylane_core::{Ended, State};
use keylane_model::{
    Body, ObjectRef, Time,
    codec::{self, CodecError, Stored},
    limits::PACK_BYTES,
    stored_record,
    subjects::OptionalAsset,
    view::KeptPage,
    wire::OutcomeFilter,
};
use keylane_service::broker::{BrokerError, Expect, Lookup, code};
use tokio::time::Instant;

use crate::context::Context;

const PAGE_WITHIN: Duration = Duration::from_secs(1);
const PAGE_EVENTS: usize = 5000;
const WITHOUT_KEEP: &str =
    "`keep`, such as keep = \"7d\". For a dead letter, use `keylane dead replay`";

pub struct KeptPack {
    /// By the coordinator's clock, so none of its events ended later.
    pub stored: Time,
    pub events: Vec<(Ended, Bytes)>,
}

stored_record!(KeptPack { stored, events });

impl Stored for KeptPack {}

fn subject(context: &Context, rest: impl std::fmt::Display) -> String {
    context.broker.subjects().optional(OptionalAsset::Kept, rest)
}

fn chunk_subject(context: &Context, object: ObjectRef, index: usize) -> String {
    subject(context, format_args!("large.{:016x}.{index}", object.name))
}

fn stream(context: &Context) -> String {
    context.broker.subjects().optional_stream(OptionalAsset::Kept)
}

pub async fn put_pack(context: &Context, route: &str, pack: &KeptPack) -> Result<(), BrokerError> {
    let subject = subject(context, format_args!("events.{route}"));
    context.broker.store(&subject, codec::encode(pack), Expect::Anything).await.map(drop)
}

/// Copies a large body from where it is. If the broker has lost a part of it, a replay reports the
/// event as lost.
pub async fn copy_large(context: &Context, object: ObjectRef) -> Result<(), BrokerError> {
    for index in 0.. {
        let Some(chunk) = context.broker.chunk(object, index).await? else { break };
        let is_last = chunk.len() < PACK_BYTES;
        context
            .broker
            .store(&chunk_subject(context, object, index), chunk, Expect::Anything)
            .await?;
        if is_last {
            break;
        }
    }
    Ok(())
}

/// `None` if KEPT no longer has all of it.
pub async fn large(context: &Context, body: &Body) -> Result<Option<Bytes>, BrokerError> {
    let (Some(object), len) = (body.object(), body.size() as usize) else { return Ok(None) };
    let mut bytes = Vec::with_capacity(len);
    for index in 0..len.div_ceil(PACK_BYTES) {
        let subject = chunk_subject(context, object, index);
        let chunk =
            context.broker.stored_message(&stream(context), Lookup::LastOn(&subject)).await?;
        let Some(chunk) = chunk else { break };
        bytes.extend_from_slice(&chunk.payload);
    }
    Ok((bytes.len() == len).then(|| bytes.into()))
}

/// A pack and its sequence. One that is damaged has no events.
pub async fn pack(
    context: &Context,
    at: Lookup<'_>,
) -> Result<Option<(u64, KeptPack)>, BrokerError> {
    let message = match at {
        Lookup::At(_) => context.broker.stored_message(&stream(context), at).await?,
        Lookup::From(..) | Lookup::LastOn(_) => {
            context.broker.message(&stream(context), at).await?
        }
    };
    let Some(message) = message else { return Ok(None) };
    let pack = match codec::decode(&message.payload) {
        Ok(pack) => pack,
        Err(CodecError::Damaged(_)) => KeptPack { stored: message.time, events: Vec::new() },
        Err(error @ CodecError::Newer(_)) => return Err(BrokerError::Unusable(error.to_string())),
    };
    Ok(Some((message.seq, pack)))
}

/// The matching events in the packs from the sequence `from` on.
pub async fn page(
    context: &Context,
    state: &State,
    filter: &OutcomeFilter,
    from: Option<u64>,
) -> Result<KeptPage, String> {
    let rules = state.routes().rules();
    match filter.selection.route.as_ref().map(|name| (name, rules.routes.get(name))) {
        Some((name, None)) => {
            Err(format!("there is no route {name:?}; `keylane status` lists them"))
        }
        Some((name, Some(rule))) if rule.keep.is_none() => {
            Err(format!("route {name:?} keeps no events; give it {WITHOUT_KEEP}"))
        }
        None if rules.longest_keep().is_none() => {
            Err(format!("no route keeps its events; give one {WITHOUT_KEEP}"))
        }
        _ => search(context, state, filter, from).await.map_err(|error| error.to_string()),
    }
}

async fn search(
    context: &Context,
    state: &State,
    filter: &OutcomeFilter,
    from: Option<u64>,
) -> Result<KeptPage, BrokerError> {
    let (deadline, now) = (Instant::now() + PAGE_WITHIN, context.now().wall);
    let unstored = state.keeping().unstored().filter(|_| from.is_none());
    let unstored_since = unstored.map(|ended| ended.finished).min();
    let mut page = KeptPage { now, unstored_since, ..KeptPage::default() };
    let held = match context.broker.stream_info(&stream(context)).await {
        Err(error) if error.code() == Some(code::STREAM_NOT_FOUND) => return Ok(page),
        info => info?.state,
    };
    let route = filter.selection.route.as_deref().unwrap_or("*");
    let packs = subject(context, format_args!("events.{route}"));
    let (mut next, mut high) = (from.unwrap_or(held.first_seq), held.last_seq + 1);
    while let Some(since) = filter.since.filter(|_| from.is_none() && next < high) {
        let middle = next + (high - next) / 2;
        match pack(context, Lookup::From(middle, &packs)).await? {
            Some((seq, pack)) if pack.stored < since => next = seq + 1,
            Some(_) | None => high = middle,
        }
    }
    while next <= held.last_seq
        && let Some((seq, pack)) = pack(context, Lookup::From(next, &packs)).await?
    {
        let events = pack.events.iter().map(|(ended, _)| (seq, ended));
        page.rows.extend(events.filter_map(|event| state.kept_view(event, filter, now)));
        next = seq + 1;
        if page.rows.len() >= PAGE_EVENTS || Instant::now() > deadline {
            page.next = Some(next);
            break;
        }
    }
    Ok(page)
}
