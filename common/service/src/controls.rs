//! Carries a control out to its end, for the command line and the console alike.
//!
//! A bulk control takes one page in each command, so that the coordinator dispatches between them.

use std::{collections::BTreeMap, time::Duration};

use keylane_model::{
    OutcomeKind, Seq,
    view::{KeptPage, KeptView, Life, PAGE_ROWS, Query, Reply},
    wire::{
        Author, Command, KeptPlace, OutcomeFilter, RERUN_EVENTS, Request, Rerun,
        replay::ReplayCounts,
    },
};
use tokio::time::{Instant, sleep};

use crate::{
    broker::Broker,
    client::{self, ClientError, through_takeover},
    random::nonce,
};

/// A replay sorts its events in memory.
const MOST_REPLAYED: usize = 1_000_000;
/// How long a replay waits for events that have just ended to be kept, and for room to run them.
const KEPT_WITHIN: Duration = Duration::from_secs(10);
const ROOM_WITHIN: Duration = Duration::from_secs(60);
const LOOK_EVERY: Duration = Duration::from_millis(200);

#[derive(Clone, Copy, Debug)]
pub struct Progress {
    pub done: u64,
    /// `None` while that is not known.
    pub total: Option<u64>,
}

#[derive(Debug, thiserror::Error)]
pub enum ControlError {
    #[error(transparent)]
    Client(#[from] ClientError),
    /// `done` says what the earlier steps did.
    #[error("{done}; but then: {cause}")]
    Interrupted { done: String, cause: String },
}

fn interrupted(done: &Reply, cause: impl ToString) -> ControlError {
    ControlError::Interrupted { done: done.message.clone(), cause: cause.to_string() }
}

async fn step(broker: &Broker, request: Request) -> Result<Reply, ClientError> {
    through_takeover(|| client::command(broker, request.clone())).await
}

/// Returns one reply for all of the control's steps.
pub async fn run(
    broker: &Broker,
    command: Command,
    author: &Author,
    mut progress: impl FnMut(Progress),
) -> Result<Reply, ControlError> {
    let run = nonce();
    let request = |command| Request { command, author: author.clone(), run };
    let mut all = step(broker, request(command.clone())).await?;
    loop {
        let next = match (all.next.take(), all.rest.take(), &command) {
            (Some(next), ..) => *next,
            (None, Some(rest), Command::Replay(_)) => Command::Replay(rest),
            (None, Some(rest), Command::Drop(_)) => Command::Drop(rest),
            _ => return Ok(all),
        };
        let done = all.replay.map_or(all.changed, ReplayCounts::total);
        progress(Progress { done, total: (all.remaining > 0).then_some(done + all.remaining) });
        let reply = step(broker, request(next)).await.map_err(|error| interrupted(&all, error))?;
        all = all.and(reply, command.name());
    }
}

#[derive(Clone, Debug)]
pub struct Replay {
    pub filter: OutcomeFilter,
    pub force: bool,
    /// It only asks questions, so it needs no right to give controls.
    pub dry_run: bool,
}

/// Runs kept events again, each once, in the order in which they first arrived.
pub async fn replay(
    broker: &Broker,
    Replay { filter, force, dry_run }: Replay,
    author: &Author,
    mut progress: impl FnMut(Progress),
) -> Result<Reply, ControlError> {
    let found = find_kept(broker, &filter, &mut progress).await?;
    if found.is_empty() {
        let message = "no kept event matches. An event is kept if its route had `keep` when it \
                       ended, unless it ended on arrival; see also `keylane dead replay`";
        return Ok(Reply { message: message.into(), ..Reply::default() });
    }
    let mut counts = ReplayCounts { dry_run, kept: true, ..ReplayCounts::default() };
    let (mut letters, mut due, total) = (Vec::new(), Vec::new(), Some(found.len() as u64));
    for KeptView { event, message, .. } in found {
        if event.standing.runs(force) && !dry_run {
            due.push(KeptPlace { message, seq: event.seq });
        } else {
            counts.add(event.standing, force);
            letters.extend((dry_run || letters.len() < PAGE_ROWS).then_some(event));
        }
    }
    let mut all = Reply { letters, ..Reply::default() }.with_counts(counts);
    let (run, mut rest, mut moved) = (nonce(), &due[..], Instant::now());
    while !rest.is_empty() {
        progress(Progress { done: all.replay.map_or(0, ReplayCounts::total), total });
        let events = rest[..rest.len().min(RERUN_EVENTS)].to_vec();
        let command = Command::Rerun(Rerun { filter: filter.clone(), events, force });
        let reply = step(broker, Request { command, author: author.clone(), run }).await;
        let reply = reply.map_err(|error| interrupted(&all, error))?;
        match reply.replay.map_or(0, ReplayCounts::total) as usize {
            0 if moved.elapsed() > ROOM_WITHIN => return Err(interrupted(&all, reply.message)),
            0 => sleep(LOOK_EVERY).await,
            taken => {
                (rest, moved) = (rest.get(taken..).unwrap_or_default(), Instant::now());
                all = all.and(reply, "replay");
            }
        }
    }
    Ok(all)
}

/// Each matching event as it last ended, the oldest first.
async fn find_kept(
    broker: &Broker,
    filter: &OutcomeFilter,
    progress: &mut impl FnMut(Progress),
) -> Result<Vec<KeptView>, ClientError> {
    let mut narrowed = filter.clone();
    // KEPT has no index, but HISTORY's says from when on to look.
    if let Some(id) = filter.id.clone() {
        let life: Life = client::query_newer(broker, &Query::Show { id }).await?;
        let is_whole = life.outcomes.len() < PAGE_ROWS && filter.since.is_none();
        let ended = life.outcomes.iter().filter(|it| it.started.is_some() && is_whole);
        narrowed.since = ended.map(|it| it.received).min().or(filter.since);
    }
    let (mut latest, mut from, start) = (BTreeMap::<Seq, KeptView>::new(), None, Instant::now());
    loop {
        let query = Query::Kept { filter: narrowed.clone(), from };
        let page: KeptPage = client::query_newer(broker, &query).await?;
        // Fix the end of the search, or it would never finish while events keep ending.
        let until = narrowed.until.map_or(page.now, |until| until.min(page.now));
        narrowed.until = Some(until);
        if from.is_none() && page.unstored_since.is_some_and(|since| since <= until) {
            if start.elapsed() > KEPT_WITHIN {
                let why = "events that have ended are still on their way to KEPT; try again";
                return Err(ClientError::Refused(why.into()));
            }
            sleep(LOOK_EVERY).await;
            continue;
        }
        for row in page.rows {
            if latest.get(&row.age).is_none_or(|known| known.event.seq <= row.event.seq) {
                latest.insert(row.age, row);
            }
        }
        if latest.len() > MOST_REPLAYED {
            let why = format!("over {MOST_REPLAYED} events match; replay a shorter time at once");
            return Err(ClientError::Refused(why));
        }
        progress(Progress { done: latest.len() as u64, total: None });
        from = page.next;
        if from.is_none() {
            break;
        }
    }
    // An operator or a rule chose to skip such an event, so only its id or `--outcome` selects it.
    let is_wanted = |row: &KeptView| match filter.outcome {
        Some(kind) => kind == row.outcome,
        None => filter.id.is_some() || row.outcome != OutcomeKind::Skipped,
    };
    Ok(latest.into_values().filter(is_wanted).collect())
}
