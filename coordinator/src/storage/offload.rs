//! Copies the inputs of waiting events to ASIDE, so that a key that is held up keeps neither INBOX
//! from being trimmed nor memory from being freed.

use bytes::Bytes;
use futures_util::future::try_join_all;
use keylane_model::{Seq, codec};
use keylane_service::{broker::BrokerError, random::nonce};

use super::{input_cache::InputCache, input_loader::InputLoader};
use crate::{
    context::Context,
    core::{Place, Source, State},
};

/// A pack is read whole to get one input, so it is small. The rest of it serves as read-ahead.
const PACK_BYTES: usize = 64 << 10;
const BYTES_PER_OFFLOAD: u64 = 2 << 20;

/// Gathers inputs into packs. Each pack becomes an object with a single chunk.
#[derive(Default)]
pub struct Packer {
    packs: Vec<(u64, Vec<Bytes>)>,
    last_bytes: usize,
    bytes: usize,
}

impl Packer {
    pub fn push(&mut self, input: Bytes) -> Place {
        if self.packs.is_empty() || self.last_bytes + input.len() > PACK_BYTES {
            self.packs.push((nonce(), Vec::new()));
            self.last_bytes = 0;
        }
        self.last_bytes += input.len();
        self.bytes += input.len();
        let (object, inputs) = self.packs.last_mut().expect("just made");
        inputs.push(input);
        Place::Aside { object: *object, item: inputs.len() as u32 - 1 }
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn take(&mut self) -> Vec<(u64, Vec<Bytes>)> {
        std::mem::take(self).packs
    }
}

/// Chooses the inputs to offload next: those of events up to `old`, and, if the cache is crowded,
/// the newest ones, which will be needed last.
pub fn choose(state: &State, cache: &InputCache, old: Seq) -> Vec<Source> {
    let is_old = |(_, seq): &(u64, Seq)| *seq <= old;
    let from = |start| state.unmoved.from(start).map(|(key, ())| *key);
    let in_journal = from((0, Seq(0))).take_while(|key| key.0 == 0 && is_old(key));
    let old = in_journal.chain(from((1, Seq(0))).take_while(is_old)).map(|(_, seq)| seq);
    let newest = cache.newest().take_while(|_| cache.is_crowded());
    let records = old.chain(newest).filter_map(|seq| Some((seq, state.keeper(seq)?)));
    let mut bytes = 0;
    let records =
        records.filter(|(_, record)| matches!(record.place, Place::Inbox { .. } | Place::Journal));
    let records = records.take_while(|(_, record)| {
        bytes += u64::from(record.size);
        bytes <= BYTES_PER_OFFLOAD
    });
    let mut sources: Vec<Source> = records.map(|(seq, record)| Source::of(seq, record)).collect();
    sources.sort_by_key(|source| source.seq);
    sources.dedup_by_key(|source| source.seq);
    sources.iter_mut().for_each(|source| cache.fill(source));
    sources
}

pub struct Offloaded {
    /// Each new object, and the events whose inputs it holds.
    pub packs: Vec<(u64, Vec<Seq>)>,
    pub not_found: Vec<Source>,
}

/// Reads the inputs and stores them in ASIDE.
pub async fn write(
    context: &Context,
    loader: &InputLoader,
    mut sources: Vec<Source>,
) -> Result<Offloaded, BrokerError> {
    loader.fill(sources.iter_mut().collect()).await;
    let (mut packer, mut offloaded) =
        (Packer::default(), Offloaded { packs: Vec::new(), not_found: Vec::new() });
    for mut source in sources {
        match (source.input.take().map(|input| packer.push(input)), offloaded.packs.last_mut()) {
            (Some(Place::Aside { object, item: 0 }), _) => {
                offloaded.packs.push((object, vec![source.seq]))
            }
            (Some(_), Some((_, seqs))) => seqs.push(source.seq),
            _ => offloaded.not_found.push(source),
        }
    }
    let packs = packer.take().into_iter();
    try_join_all(packs.map(|(object, pack)| {
        context.broker.put_chunk(Place::aside(object), 0, codec::encode(&pack))
    }))
    .await?;
    Ok(offloaded)
}
