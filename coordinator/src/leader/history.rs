//! Answers `history`, and finds ids by their start, by reading HISTORY from its end back.

use std::{collections::BTreeSet, time::Duration};

use futures_util::{StreamExt, TryStreamExt, stream};
use keylane_core::State;
use keylane_model::{
    Outcome, Text, Time,
    subjects::Asset,
    view::{HistoryPage, PAGE_ROWS},
    wire::OutcomeFilter,
};
use keylane_service::broker::BrokerError;
use memchr::memmem::Finder;
use tokio::time::Instant;

use crate::{
    context::Context,
    storage::{history, key_walk::KeyWalk},
};

/// A page ends after this long, or at this size, with what it has.
const PAGE_WITHIN: Duration = Duration::from_secs(1);
const PAGE_BYTES: usize = 8 << 20;
const READS_IN_FLIGHT: usize = 8;
/// A place in HISTORY is a message's sequence, and in these low bits a line of it.
const LINE_BITS: u32 = 16;
const IDS_NAMED: usize = 10;
/// How far back an id counts as recent.
const RECENT_MESSAGES: usize = 2000;

async fn read(context: &Context, seq: u64) -> Result<(u64, bytes::Bytes), BrokerError> {
    Ok((seq, history::message(context, seq).await?))
}

fn lines(message: &[u8]) -> Vec<&[u8]> {
    let mut start = 0;
    let ends = memchr::memchr_iter(b'\n', message);
    ends.map(|end| &message[std::mem::replace(&mut start, end + 1)..end]).collect()
}

fn parse(line: &[u8]) -> Option<Outcome> {
    serde_json::from_slice(line).ok()
}

/// How a field begins in JSON: without its closing quote, so that it finds a prefix too.
fn start_of_field(name: &str, value: &str) -> Finder<'static> {
    let mut start = format!(r#""{name}":{}"#, serde_json::Value::from(value));
    start.pop();
    Finder::new(&start).into_owned()
}

/// What each matching line holds. Looking for it is far cheaper than parsing.
fn needles(filter: &OutcomeFilter) -> Vec<Finder<'static>> {
    let fields = filter.selection.fields();
    let fields =
        fields.map(|(name, value)| (if name == "prefix" { "key" } else { name }, &**value));
    let fields = fields.chain(filter.id.as_deref().map(|id| ("id", id)));
    let fields = fields.chain(filter.outcome.map(|kind| ("outcome", kind.as_str())));
    fields.map(|(name, value)| start_of_field(name, value)).collect()
}

/// The last of these messages that begins at or before `time`. Outcomes are stored as they end.
async fn last_by(context: &Context, first: u64, last: u64, time: Time) -> Result<u64, BrokerError> {
    let (mut low, mut high) = (first, last + 1);
    while low < high {
        let (middle, message) = read(context, low + (high - low) / 2).await?;
        match lines(&message).into_iter().find_map(parse) {
            Some(outcome) if outcome.finished > time => high = middle,
            Some(_) | None => low = middle + 1,
        }
    }
    Ok(low.saturating_sub(1))
}

/// The newest matching outcomes that lie before the place `from`.
pub async fn page(
    context: &Context,
    state: &State,
    filter: &OutcomeFilter,
    limit: usize,
    from: Option<u64>,
) -> Result<HistoryPage, BrokerError> {
    let deadline = Instant::now() + PAGE_WITHIN;
    let stream = context.broker.stream_info(&context.stream(Asset::History)).await?.state;
    let (first, last) = (stream.first_seq.max(1), stream.last_seq);
    let top = match (from, filter.until) {
        (Some(from), _) => last.min(from >> LINE_BITS),
        (None, Some(until)) => last_by(context, first, last, until).await?,
        (None, None) => last,
    };
    let mut walk = KeyWalk::new(context, state, filter.selection.key.as_deref(), first..=top);
    let (needles, limit) = (needles(filter), limit.clamp(1, PAGE_ROWS));
    let (mut rows, mut seen, mut bytes) = (Vec::new(), BTreeSet::new(), 0);
    while let Some(seqs) = walk.next().await? {
        let mut messages =
            stream::iter(seqs).map(|seq| read(context, seq)).buffered(READS_IN_FLIGHT);
        while let Some((seq, message)) = messages.try_next().await? {
            let lines = lines(&message);
            let newest = || lines.last().copied().and_then(parse);
            if filter.since.is_some_and(|since| newest().is_some_and(|it| it.finished < since)) {
                return Ok(HistoryPage { rows, next: None });
            }
            for (index, line) in lines.iter().enumerate().rev() {
                let place = seq << LINE_BITS | index as u64;
                if from.is_some_and(|from| place >= from)
                    || !needles.iter().all(|needle| needle.find(line).is_some())
                {
                    continue;
                }
                // A new leader may have stored an outcome again.
                let outcome = parse(line).filter(|it| filter.matches(it) && seen.insert(it.seq));
                let Some(outcome) = outcome else { continue };
                if rows.len() == limit || bytes > PAGE_BYTES {
                    return Ok(HistoryPage { rows, next: Some(place + 1) });
                }
                bytes += line.len();
                rows.push(outcome);
            }
            if Instant::now() > deadline && seq > first && seq < top {
                return Ok(HistoryPage { rows, next: Some(seq << LINE_BITS) });
            }
            // The leader's loop may share this thread.
            tokio::task::yield_now().await;
        }
    }
    Ok(HistoryPage { rows, next: None })
}

/// Recent ids that start so: those of `known`, and of the latest outcomes.
pub async fn ids_starting(
    context: &Context,
    prefix: &str,
    mut known: BTreeSet<Text>,
) -> Result<Vec<Text>, BrokerError> {
    let (deadline, needle) = (Instant::now() + PAGE_WITHIN, start_of_field("id", prefix));
    let stream = context.broker.stream_info(&context.stream(Asset::History)).await?.state;
    let seqs = (stream.first_seq.max(1)..=stream.last_seq).rev().take(RECENT_MESSAGES);
    let mut messages = stream::iter(seqs).map(|seq| read(context, seq)).buffered(READS_IN_FLIGHT);
    while known.len() < IDS_NAMED
        && Instant::now() < deadline
        && let Some((_, message)) = messages.try_next().await?
    {
        let lines = lines(&message).into_iter().filter(|line| needle.find(line).is_some());
        known.extend(lines.filter_map(parse).map(|it| it.id).filter(|id| id.starts_with(prefix)));
    }
    Ok(known.into_iter().take(IDS_NAMED).collect())
}
