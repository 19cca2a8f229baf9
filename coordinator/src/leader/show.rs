//! Completes the answer to `show` with what only the broker has: past outcomes, and the input.

use std::collections::BTreeSet;

use keylane_core::{InputRef, MESSAGES_SEARCHED, SeenAt, State, Table, digests, outcome_key};
use keylane_model::{
    Digest, Outcome, Reason, header, masking,
    view::{InputView, Life, PAGE_ROWS},
};
use keylane_service::broker::BrokerError;

use crate::{
    context::Context,
    storage::{
        history,
        input_loader::InputLoader,
        segments::{read, write::PLACES_OF_ID},
    },
};

const BODY_SHOWN: usize = 64 << 10;
/// How many elements of a split are looked for among the ids of release 0.1.
const ELEMENTS_SHOWN: usize = 100;

pub async fn complete(
    loader: &InputLoader,
    state: State,
    mut life: Life,
    input_ref: Option<InputRef>,
) -> Result<Life, BrokerError> {
    let context = &loader.context;
    let mut found = indexed(context, &state, &life.id, false).await?;
    found.extend(from_before_index(context, &state, &life.id, &found).await?);
    if found.is_empty() && life.outcomes.is_empty() && life.unfinished.is_empty() {
        found = indexed(context, &state, &life.id, true).await?;
    }
    drop(state);
    // Put the outcomes from HISTORY first, so that deduplication keeps them: only they have the
    // body.
    life.outcomes.splice(..0, found);
    life.outcomes.sort_by_key(|outcome| outcome.seq);
    life.outcomes.dedup_by_key(|outcome| outcome.seq);
    if let Some(input_ref) = input_ref
        && let Some(input) = loader.one(input_ref).await
    {
        let (event, body) = (&input.event, input.payload());
        let start = context.broker.start_of(body).await?;
        let shown = |(name, value): &(String, String)| {
            (name.clone(), masking::header_value(name, &header::decoded(name, value)))
        };
        life.arrival = Some(InputView {
            source: event.source.clone(),
            subject: event.subject.clone(),
            headers: event.sent_headers().map(shown).collect(),
            body: String::from_utf8_lossy(&start[..start.len().min(BODY_SHOWN)]).into_owned(),
            body_bytes: body.size(),
        });
    }
    Ok(life)
}

/// The id's outcomes in HISTORY, with those of its elements: either its duplicates, or the others.
async fn indexed(
    context: &Context,
    state: &State,
    id: &str,
    duplicates: bool,
) -> Result<Vec<Outcome>, BrokerError> {
    let (key, segments) = (outcome_key(id, duplicates), state.segments().of(Table::Outcomes));
    let mut places = Vec::from_iter(state.outcome_index().find(key).take(PLACES_OF_ID));
    places.extend(read::find(context, Table::Outcomes, segments, key).await?);
    let newest = places.iter().take(PLACES_OF_ID);
    let messages = BTreeSet::from_iter(newest.flat_map(|it| it.until + 1 - it.place..=it.until));
    let mut found = Vec::new();
    for seq in messages.into_iter().rev().take(MESSAGES_SEARCHED as usize) {
        let outcomes = history::named_in(context, seq, id).await?.into_iter();
        found.extend(outcomes.filter(|it| (it.reason == Some(Reason::Duplicate)) == duplicates));
        if found.len() >= PAGE_ROWS {
            found.truncate(PAGE_ROWS);
            break;
        }
    }
    Ok(found)
}

/// Release 0.1 kept no index, so its outcomes are found through the ids that are still remembered.
async fn from_before_index(
    context: &Context,
    state: &State,
    id: &str,
    known: &[Outcome],
) -> Result<Vec<Outcome>, BrokerError> {
    let mut found = Vec::new();
    for route in state.routes().iter().filter(|it| known.iter().all(|own| own.route != it.name)) {
        tokio::task::coop::consume_budget().await;
        let elements = (0..ELEMENTS_SHOWN).take_while(|_| route.has_split);
        for (id, is_element) in std::iter::once((id.into(), false))
            .chain(elements.map(|at| (format!("{id}#{at}"), true)))
        {
            let mut after = place(context, state, digests::of_id(&route.name, &id, None)).await?;
            if after.is_none() {
                after = place(context, state, digests::of_unchecked(&route.name, &id)).await?;
            }
            match after {
                Some(after) => {
                    found.extend(history::find(context, after, &route.name, &id, None).await?)
                }
                None if is_element => break,
                None => {}
            }
        }
    }
    Ok(found)
}

/// The message of HISTORY after which a remembered id's outcome is.
async fn place(
    context: &Context,
    state: &State,
    digest: Digest,
) -> Result<Option<u64>, BrokerError> {
    if let Some(SeenAt::HistoryAfter(after)) = state.dedupe().original(digest, state.now()) {
        return Ok(Some(after));
    }
    let sealed = read::find(context, Table::Ids, state.segments().of(Table::Ids), digest.0).await?;
    Ok(sealed.first().map(|entry| entry.place))
}
