//! Events' inputs: those at hand since intake, and reading the others from the broker.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, VecDeque},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use keylane_model::{Input, Seq, codec, subjects::Asset};
use keylane_service::broker::{BrokerError, Lookup};

use super::{Shell, intake};
use crate::core::{Place, Source};

/// Past the first, fresh inputs are moved aside; past the second, no more are kept.
const FRESH_CROWDED: usize = 12 << 20;
const FRESH_BYTES: usize = 24 << 20;
/// What the allocator and the map add to each.
const OVERHEAD: usize = 96;
const PACKS_BYTES: usize = 8 << 20;
const READS_IN_FLIGHT: usize = 32;

/// The inputs of events that have not been moved aside.
#[derive(Default)]
pub struct Fresh {
    inputs: BTreeMap<Seq, Bytes>,
    bytes: usize,
}

impl Fresh {
    pub fn keep(&mut self, seq: Seq, input: Bytes) {
        // What was admitted before intake saw the cache full still gets in.
        if self.bytes < 2 * FRESH_BYTES {
            self.bytes += input.len() + OVERHEAD;
            self.inputs.insert(seq, input);
        }
    }

    pub fn take(&mut self, seq: Seq) -> Option<Bytes> {
        self.inputs.remove(&seq).inspect(|input| self.bytes -= input.len() + OVERHEAD)
    }

    pub fn fill(&self, source: &mut Source) {
        source.input = source.input.take().or_else(|| self.inputs.get(&source.seq).cloned());
    }

    pub fn newest(&self) -> impl Iterator<Item = Seq> {
        self.inputs.keys().rev().copied()
    }

    pub fn count(&self) -> usize {
        self.inputs.len()
    }

    pub fn is_crowded(&self) -> bool {
        self.bytes > FRESH_CROWDED
    }

    pub fn is_full(&self) -> bool {
        self.bytes > FRESH_BYTES
    }
}

/// A broker message that holds inputs.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Pack {
    Inbox { seq: u64, stamp: u32 },
    Aside(u64),
}

fn locate(place: Place) -> Option<(Pack, usize)> {
    match place {
        Place::Inbox { seq, item, stamp } => Some((Pack::Inbox { seq, stamp }, item.into())),
        Place::Aside { object, item } => Some((Pack::Aside(object), item as usize)),
        Place::Journal | Place::Gone => None,
    }
}

/// Reads inputs, keeping the last packs: their other inputs are usually wanted next.
pub struct Loader {
    pub shell: Arc<Shell>,
    cache: Mutex<Cache>,
}

#[derive(Default)]
struct Cache {
    packs: HashMap<Pack, Arc<[Bytes]>>,
    order: VecDeque<(Pack, usize)>,
    bytes: usize,
}

impl Loader {
    pub fn new(shell: Arc<Shell>) -> Self {
        Self { shell, cache: Mutex::default() }
    }

    fn cache(&self) -> MutexGuard<'_, Cache> {
        self.cache.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn keep_aside(&self, object: u64, inputs: Vec<Bytes>) {
        self.cache().keep(Pack::Aside(object), inputs.into());
    }

    pub fn cached(&self, place: Place) -> Option<Bytes> {
        let (pack, item) = locate(place)?;
        self.cache().packs.get(&pack)?.get(item).cloned()
    }

    /// Sets the `input` of each source, except those that are not at their place.
    pub async fn fill(&self, sources: Vec<&mut Source>) {
        let mut wanted = BTreeMap::<Pack, Vec<(usize, &mut Source)>>::new();
        for source in sources.into_iter().filter(|source| source.input.is_none()) {
            source.input = self.cached(source.place);
            if let Some((pack, item)) = locate(source.place).filter(|_| source.input.is_none()) {
                wanted.entry(pack).or_default().push((item, source));
            }
        }
        let packs: BTreeSet<Pack> = wanted.keys().copied().collect();
        let read = |pack| async move {
            (pack, self.shell.persist("cannot read an event", || self.read(pack)).await)
        };
        let mut packs = stream::iter(packs).map(read).buffer_unordered(READS_IN_FLIGHT);
        while let Some((pack, inputs)) = packs.next().await {
            for (item, source) in wanted.remove(&pack).unwrap_or_default() {
                source.input = inputs.get(item).cloned();
            }
            if inputs.len() > 1 {
                self.cache().keep(pack, inputs.into());
            }
        }
    }

    pub async fn one(&self, mut source: Source) -> Option<Input> {
        self.fill(vec![&mut source]).await;
        codec::decode(&source.input?).ok()
    }

    /// Empty if the pack is gone.
    async fn read(&self, pack: Pack) -> Result<Vec<Bytes>, BrokerError> {
        let broker = &self.shell.broker;
        let inputs = match pack {
            Pack::Aside(object) => broker
                .chunk(Place::aside(object), 0)
                .await?
                .and_then(|chunk| codec::decode(&chunk).ok()),
            Pack::Inbox { seq, stamp } => {
                let message =
                    broker.message(&self.shell.stream(Asset::Inbox), Lookup::At(seq)).await?;
                let message = message.filter(|message| intake::stamp(message) == stamp);
                let events =
                    message.and_then(|message| intake::events(broker.subjects(), message).ok());
                let encode = |event| codec::encode(&Input { event, item: None });
                events.map(|events| events.into_iter().map(encode).collect())
            }
        };
        Ok(inputs.unwrap_or_default())
    }
}

impl Cache {
    fn keep(&mut self, pack: Pack, inputs: Arc<[Bytes]>) {
        let bytes = inputs.iter().map(|input| input.len() + OVERHEAD).sum();
        if self.packs.insert(pack, inputs).is_none() {
            self.order.push_back((pack, bytes));
            self.bytes += bytes;
        }
        while self.bytes > PACKS_BYTES
            && let Some((oldest, bytes)) = self.order.pop_front()
        {
            self.packs.remove(&oldest);
            self.bytes -= bytes;
        }
    }
}
