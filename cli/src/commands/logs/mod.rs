//! `logs`: an attempt's whole output, from the broker.

mod attempts;
mod flags;
mod print;

use std::{
    collections::VecDeque,
    time::{Duration, Instant},
};

use anyhow::{Result, bail};
use keylane_service::{
    clock::wall_clock,
    logs::{Cursor, LogError, LogFilter, LogInfo, LogStore},
};
use tokio::time::sleep;

pub use self::flags::Args;
use self::{
    attempts::{Attempts, KnownAttempt},
    print::Printer,
};
use crate::{args::Global, output, pipeline::Pipeline};

const POLL: Duration = Duration::from_millis(200);
/// How far a log may be behind its attempt's result, or a new event behind its sender.
const LAG: Duration = Duration::from_secs(2);
/// How many logs are remembered as printed.
const REMEMBERED: usize = 10_000;

struct LogReader {
    pipeline: Pipeline,
    store: LogStore,
    args: Args,
}

pub async fn run(global: &Global, args: Args) -> Result<()> {
    let pipeline = Pipeline::connect(global).await?;
    let reader = LogReader { store: LogStore::new(&pipeline.broker), pipeline, args };
    let position = reader.store.position().await?;
    let Some(first) = reader.first_log().await? else { return Ok(()) };
    reader.print(&first).await?;
    if reader.args.follow && reader.args.attempt.is_none() {
        reader.print_later(first, position).await?;
    }
    Ok(())
}

impl LogReader {
    /// `None` if the attempt has no log, which has then been explained.
    async fn first_log(&self) -> Result<Option<LogInfo>> {
        let (Self { args, store, .. }, began) = (self, Instant::now());
        loop {
            let attempts = Attempts::ask(&self.pipeline, args).await.unwrap_or_default();
            let latest = if args.id.is_some() { attempts.latest_by_route() } else { Vec::new() };
            for known in &latest {
                // By key and fence, every event of a batch or a split finds its log.
                let (key, fence) = (Some(known.key.clone()), Some(known.fence));
                let filter = LogFilter { key, fence, ..LogFilter::default() };
                if let Some(log) =
                    self.through_outages(async || store.latest(&filter).await).await?
                {
                    note_others(&log, &latest);
                    return Ok(Some(log));
                }
            }
            if latest.is_empty()
                && let Some(log) =
                    self.through_outages(async || store.latest(&args.filter()).await).await?
            {
                return Ok(Some(log));
            }
            let has_just_ended =
                |known: &&KnownAttempt| known.ended.is_some_and(|at| wall_clock().since(at) < LAG);
            let may_lag = args.follow || latest.iter().any(has_just_ended);
            if !(args.follow && attempts.is_unfinished || may_lag && began.elapsed() < LAG) {
                return self.explain_absence(&attempts, latest.first().copied()).map(|()| None);
            }
            sleep(POLL).await;
        }
    }

    fn explain_absence(&self, attempts: &Attempts, latest: Option<&KnownAttempt>) -> Result<()> {
        let Some(KnownAttempt { attempt, route, ended, output, .. }) = latest else {
            match (&self.args.id, &self.args.key) {
                _ if attempts.is_unfinished => bail!("there is no such log yet; -f waits for one"),
                (Some(id), _) if attempts.is_known => {
                    bail!("{id:?} had no such attempt, or that has no log; try `keylane show ID`")
                }
                (Some(id), _) => bail!("no log of the id {id:?} is kept; try `keylane show ID`"),
                (None, _) => bail!("no log of that key is kept; try `keylane why KEY`"),
            }
        };
        let which = format!("Attempt {attempt} on route {route}");
        if ended.is_none() {
            output::note(format!("{which} is running, and has no log so far; -f waits for one."));
        } else if output.is_empty() {
            let hint = if *attempt > 1 { " --attempt picks an earlier one." } else { "" };
            output::note(format!("{which} has no log, and its outcome has no output.{hint}"));
        } else {
            output::note(format!(
                "{which} has no log. Only commands and workers have one, unless their route has \
                 `log = false`, or their executor cannot store it. `keylane show ID` has the last \
                 2 KiB of its output."
            ));
        }
        Ok(())
    }

    async fn print(&self, log: &LogInfo) -> Result<()> {
        let mut printer = Printer::begin(log, self.args.format);
        let (mut cursor, mut alive) = (Cursor::default(), Instant::now());
        loop {
            let excerpt = self
                .through_outages(async || self.store.read_from(&log.name, cursor).await)
                .await?;
            printer.print(&excerpt)?;
            if std::mem::replace(&mut cursor, excerpt.next) != excerpt.next {
                alive = Instant::now();
            }
            if excerpt.more {
                continue;
            }
            let otherwise = match excerpt.log.end {
                Some(_) => Some(""),
                None => self.why_to_stop(log, &mut alive).await,
            };
            if let Some(otherwise) = otherwise {
                printer.end(&excerpt.log, otherwise);
                return Ok(());
            }
            sleep(POLL).await;
        }
    }

    /// For a log that has no end so far. `alive` is when it last grew, or was known to be running.
    async fn why_to_stop(&self, log: &LogInfo, alive: &mut Instant) -> Option<&'static str> {
        let attempts = Attempts::ask(&self.pipeline, &self.args).await;
        match attempts.map(|attempts| attempts.is_running(log.fence)) {
            Some(true) | None if self.args.follow => {
                *alive = Instant::now();
                None
            }
            Some(true) => Some("It is still running; -f follows it."),
            None => Some("The log has no end so far; -f follows it."),
            Some(false) => (alive.elapsed() > LAG).then_some(
                "The log has no end: its executor was lost, or has not stored the rest.",
            ),
        }
    }

    /// Prints the logs that begin after `position`, while something is left to run.
    async fn print_later(&self, first: LogInfo, mut position: u64) -> Result<()> {
        let mut filter = self.args.filter();
        // The logs of a batch have the id of its first event.
        filter.id = filter.id.map(|_| first.id);
        let (mut printed, mut is_last_look) = (VecDeque::from([first.name]), false);
        loop {
            let next = async || self.store.begun_after(&filter, &mut position).await;
            match self.through_outages(next).await? {
                Some(log) if printed.contains(&log.name) => {}
                Some(log) => {
                    self.print(&log).await?;
                    printed.push_front(log.name);
                    printed.truncate(REMEMBERED);
                }
                None if is_last_look => return Ok(()),
                None => {
                    let attempts = Attempts::ask(&self.pipeline, &self.args).await;
                    is_last_look = !attempts.is_some_and(|attempts| attempts.is_unfinished);
                    sleep(POLL).await;
                }
            }
        }
    }

    /// A command that follows waits out an outage of the broker.
    async fn through_outages<T>(
        &self,
        mut read: impl AsyncFnMut() -> Result<T, LogError>,
    ) -> Result<T, LogError> {
        let mut is_noted = false;
        loop {
            match read().await {
                Err(LogError::Broker(error)) if self.args.follow && !error.is_fatal() => {
                    if !std::mem::replace(&mut is_noted, true) {
                        output::note(format!("Waiting for the broker: {error}."));
                    }
                    sleep(POLL).await;
                }
                result => return result,
            }
        }
    }
}

fn note_others(log: &LogInfo, latest: &[&KnownAttempt]) {
    let others = latest.iter().map(|known| &*known.route).filter(|route| *route != &*log.route);
    let others = Vec::from_iter(others).join(", ");
    if !others.is_empty() {
        output::note(format!("It also ran on {others}; --route picks one."));
    }
}
