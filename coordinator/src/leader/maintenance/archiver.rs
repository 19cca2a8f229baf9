//! Copies the ended events of routes with `keep` to KEPT. Until then they hold room that live work
//! may need, so what cannot be copied soon is given up.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use bytes::Bytes;
use keylane_core::{Core, Ended, IncidentKind, InputLocation, InputRef, State};
use keylane_model::{ObjectRef, Seq, Text, codec, limits::PACK_BYTES, subjects::OptionalAsset};
use keylane_service::broker::BrokerError;
use tokio::task::JoinError;

use crate::{
    context::Context,
    job::Job,
    storage::{
        input_cache::OVERHEAD,
        input_loader::InputLoader,
        kept::{self, KeptPack},
    },
};

const EVENTS_AT_ONCE: usize = 8192;
const BYTES_AT_ONCE: u64 = 8 << 20;
/// How many bytes of the waiting events' inputs are kept in memory.
const INPUTS_BYTES: usize = 8 << 20;
/// An outage may last this many tries, which outlasts the election of a stream's leader.
const TRIES: u32 = 10;
const TRY_AGAIN_AFTER: Duration = Duration::from_secs(1);
/// How long to wait before checking again whether KEPT can be used.
const LOOK_AGAIN_AFTER: Duration = Duration::from_secs(30);
const REPORT_EVERY: Duration = Duration::from_secs(600);

/// What is known of KEPT since it was last set up.
struct Known {
    at: Duration,
    age: Duration,
    /// The elements of one message share its body, which is copied once.
    copied: BTreeSet<ObjectRef>,
}

pub struct Archived {
    seqs: Vec<Seq>,
    not_found: Vec<InputRef>,
    result: Result<Known, BrokerError>,
}

pub struct Archiver {
    loader: Arc<InputLoader>,
    job: Job<Archived>,
    inputs: BTreeMap<Seq, Bytes>,
    inputs_bytes: usize,
    known: Option<Known>,
    failures: u32,
    /// Until then, events are given up at once.
    off_until: Duration,
    reported: Option<Duration>,
}

impl Archiver {
    pub fn new(loader: Arc<InputLoader>) -> Self {
        let (job, inputs, off_until) = Default::default();
        let (inputs_bytes, known, failures, reported) = (0, None, 0, None);
        Self { loader, job, inputs, inputs_bytes, known, failures, off_until, reported }
    }

    /// Keeps the input of an event that has just ended, so that it need not be read again.
    pub fn hold_input(&mut self, seq: Seq, input: &Bytes) {
        if self.inputs_bytes < INPUTS_BYTES && self.inputs.insert(seq, input.clone()).is_none() {
            self.inputs_bytes += input.len() + OVERHEAD;
        }
    }

    pub fn start_if_due(&mut self, core: &mut Core, now: Duration) {
        let state = core.state();
        if !self.job.may_start(now) || state.due_to_keep().next().is_none() {
            return;
        }
        let mut bytes = 0;
        let due = state.due_to_keep().take(EVENTS_AT_ONCE).take_while(|ended| {
            let fits = bytes < BYTES_AT_ONCE;
            bytes += ended.size();
            fits
        });
        let due = Vec::from_iter(due.cloned());
        let age = state.routes().rules().longest_keep().filter(|_| now >= self.off_until);
        let Some(age) = age else {
            return self.release(due.iter().map(|ended| ended.seq).collect(), core);
        };
        let mut refs = Vec::from_iter(due.iter().map(Ended::input_ref));
        for input_ref in refs.iter_mut().filter(|it| it.input.is_none()) {
            input_ref.input = self.inputs.get(&input_ref.seq).cloned();
        }
        let known = self.known.take().filter(|it| it.age == age && now < it.at + LOOK_AGAIN_AFTER);
        self.job.start(archive(self.loader.clone(), due, refs, known, age));
    }

    /// Sets the age limit of KEPT at once, or it would drop events that a longer `keep` is meant to
    /// hold.
    pub fn follow_rules(&self, state: &State) {
        if let Some(age) = state.routes().rules().longest_keep() {
            let context = self.loader.context.clone();
            tokio::spawn(async move {
                if let Err(error) = context.broker.set_age(OptionalAsset::Kept, age).await {
                    tracing::debug!(%error, "the age of KEPT is set with its next write");
                }
            });
        }
    }

    pub async fn finished(&mut self) -> Result<Archived, JoinError> {
        self.job.finished().await
    }

    pub fn finish(&mut self, archived: Archived, core: &mut Core, now: Duration) {
        archived.not_found.iter().for_each(|input_ref| drop(core.find_input(input_ref)));
        match archived.result {
            Ok(known) => (self.known, self.failures) = (Some(known), 0),
            Err(error) if !error.is_fatal() && self.failures < TRIES => {
                self.failures += 1;
                return self.job.delay_until(now + TRY_AGAIN_AFTER);
            }
            Err(error) => {
                self.off_until = now + LOOK_AGAIN_AFTER;
                if self.reported.is_none_or(|at| now > at + REPORT_EVERY) {
                    self.reported = Some(now);
                    let detail = format!("ended events are not kept for `replay`: {error}");
                    core.notice(IncidentKind::Cap, detail);
                }
            }
        }
        self.release(archived.seqs, core);
    }

    fn release(&mut self, seqs: Vec<Seq>, core: &mut Core) {
        let held = seqs.iter().filter_map(|seq| self.inputs.remove(seq));
        self.inputs_bytes -= held.map(|input| input.len() + OVERHEAD).sum::<usize>();
        core.handle_kept(seqs);
    }
}

async fn archive(
    loader: Arc<InputLoader>,
    due: Vec<Ended>,
    mut refs: Vec<InputRef>,
    known: Option<Known>,
    age: Duration,
) -> Archived {
    loader.fill(refs.iter_mut().collect()).await;
    let (mut seqs, mut not_found, mut by_route) = (Vec::new(), Vec::new(), BTreeMap::new());
    for (ended, mut input_ref) in due.into_iter().zip(refs) {
        match input_ref.input.take() {
            None if input_ref.location != InputLocation::Gone => not_found.push(input_ref),
            input => {
                seqs.push(ended.seq);
                let events: &mut Vec<_> = by_route.entry(ended.route.clone()).or_default();
                events.extend(input.map(|input| (ended.detached(), input)));
            }
        }
    }
    Archived { seqs, not_found, result: write(&loader.context, by_route, known, age).await }
}

async fn write(
    context: &Context,
    by_route: BTreeMap<Text, Vec<(Ended, Bytes)>>,
    known: Option<Known>,
    age: Duration,
) -> Result<Known, BrokerError> {
    let mut known = match known {
        Some(known) => known,
        None => {
            context.broker.provide(OptionalAsset::Kept, &context.service.config()).await?;
            context.broker.set_age(OptionalAsset::Kept, age).await?;
            Known { at: context.now().elapsed, age, copied: BTreeSet::new() }
        }
    };
    for (route, events) in by_route {
        let (mut pack, mut bytes) =
            (KeptPack { stored: context.now().wall, events: Vec::new() }, 0);
        for (ended, input) in events {
            for &object in ended.large_objects() {
                if known.copied.insert(object) {
                    kept::copy_large(context, object).await?;
                }
            }
            let size = codec::encode_as(1, &ended, 128).len() + input.len() + 8;
            if bytes + size > PACK_BYTES && bytes > 0 {
                kept::put_pack(context, &route, &pack).await?;
                (pack.events, bytes) = (Vec::new(), 0);
            }
            bytes += size;
            pack.events.push((ended, input));
        }
        kept::put_pack(context, &route, &pack).await?;
    }
    Ok(known)
}
