//! Reads the inputs of events back from INBOX and ASIDE.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, VecDeque},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use keylane_core::{InputLocation, InputRef, Pack};
use keylane_model::{
    Input,
    codec::{self, CodecError},
    subjects::Asset,
};
use keylane_service::broker::{BrokerError, Lookup};

use super::{aside::Aside, inbox, input_cache::OVERHEAD};
use crate::context::Context;

const PACKS_BYTES: usize = 8 << 20;
const READS_IN_FLIGHT: usize = 32;

/// Caches the packs that it read last, because their other inputs are usually needed next.
pub struct InputLoader {
    pub context: Arc<Context>,
    /// All that reads inputs shares the loader, and so shares this to write them.
    pub aside: Aside,
    cache: Mutex<PackCache>,
}

#[derive(Default)]
struct PackCache {
    packs: HashMap<Pack, Arc<[Bytes]>>,
    order: VecDeque<(Pack, usize)>,
    bytes: usize,
}

impl InputLoader {
    pub fn new(context: Arc<Context>) -> Self {
        Self { aside: Aside::new(context.clone()), context, cache: Mutex::default() }
    }

    fn cache(&self) -> MutexGuard<'_, PackCache> {
        self.cache.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn cache_pack(&self, object: u64, inputs: Vec<Bytes>) {
        self.cache().keep(Pack::Aside(object), inputs.into());
    }

    pub fn cached(&self, location: InputLocation) -> Option<Bytes> {
        let (pack, item) = location.in_pack()?;
        self.cache().packs.get(&pack)?.get(item).cloned()
    }

    /// Sets the `input` of each reference. It stays `None` if the input is no longer at that place.
    pub async fn fill(&self, refs: Vec<&mut InputRef>) {
        let mut wanted = BTreeMap::<Pack, Vec<(usize, &mut InputRef)>>::new();
        for input_ref in refs.into_iter().filter(|input_ref| input_ref.input.is_none()) {
            input_ref.input = self.cached(input_ref.location);
            if let Some((pack, item)) =
                input_ref.location.in_pack().filter(|_| input_ref.input.is_none())
            {
                wanted.entry(pack).or_default().push((item, input_ref));
            }
        }
        let packs: BTreeSet<Pack> = wanted.keys().copied().collect();
        let read = |pack| async move {
            (pack, self.context.retry_until_ok("cannot read an event", || self.read(pack)).await)
        };
        let mut packs = stream::iter(packs).map(read).buffer_unordered(READS_IN_FLIGHT);
        while let Some((pack, inputs)) = packs.next().await {
            for (item, input_ref) in wanted.remove(&pack).unwrap_or_default() {
                input_ref.input = inputs.get(item).cloned();
            }
            if inputs.len() > 1 {
                self.cache().keep(pack, inputs.into());
            }
        }
    }

    pub async fn one(&self, mut input_ref: InputRef) -> Option<Input> {
        self.fill(vec![&mut input_ref]).await;
        codec::decode(&input_ref.input?).ok()
    }

    /// Returns no inputs if the pack no longer exists.
    async fn read(&self, pack: Pack) -> Result<Vec<Bytes>, BrokerError> {
        let broker = &self.context.broker;
        let inputs = match pack {
            Pack::Aside(object) => broker
                .chunk(InputLocation::aside(object), 0)
                .await?
                .map(|chunk| codec::decode::<Vec<Bytes>>(&chunk)),
            Pack::Inbox { seq, stamp } => {
                let stream = self.context.stream(Asset::Inbox);
                let message = broker.stored_message(&stream, Lookup::At(seq)).await?;
                let message = message.filter(|message| inbox::stamp(message) == stamp);
                let events = message.map(|message| inbox::events(broker.subjects(), message));
                let encode = |event| codec::encode(&Input { event, item: None });
                events.map(|events| Ok(events?.into_iter().map(encode).collect()))
            }
        };
        let checked = inputs.transpose().map(Option::unwrap_or_default).and_then(|inputs| {
            inputs.iter().try_for_each(|input| Input::check_readable(input)).map(|()| inputs)
        });
        match checked {
            Ok(inputs) => Ok(inputs),
            Err(CodecError::Damaged(_)) => Ok(Vec::new()),
            // Its events are not lost, so they wait for a coordinator that can read them.
            Err(error @ CodecError::Newer(_)) => Err(BrokerError::Unusable(error.to_string())),
        }
    }
}

impl PackCache {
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
