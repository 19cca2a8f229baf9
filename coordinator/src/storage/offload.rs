//! Copies the inputs of waiting events to ASIDE, so that a key that is held up keeps neither INBOX
//! from being trimmed nor memory from being freed.

use bytes::Bytes;
use futures_util::future::try_join_all;
use keylane_core::{InputLocation, InputRef, State};
use keylane_model::{Seq, codec};
use keylane_service::{broker::BrokerError, random::nonce};

use super::{input_cache::InputCache, input_loader::InputLoader};
use crate::context::Context;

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
    pub fn push(&mut self, input: Bytes) -> InputLocation {
        if self.packs.is_empty() || self.last_bytes + input.len() > PACK_BYTES {
            self.packs.push((nonce(), Vec::new()));
            self.last_bytes = 0;
        }
        self.last_bytes += input.len();
        self.bytes += input.len();
        let (object, inputs) = self.packs.last_mut().expect("just made");
        inputs.push(input);
        InputLocation::Aside { object: *object, item: inputs.len() as u32 - 1 }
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
pub fn choose(state: &State, cache: &InputCache, old: Seq) -> Vec<InputRef> {
    let in_journal = state.inputs().in_journal().take_while(|&seq| seq <= old);
    let in_inbox = state.inputs().in_inbox().map(|(_, seq)| seq).take_while(|&seq| seq <= old);
    let old = in_journal.chain(in_inbox);
    let newest = cache.newest().take_while(|_| cache.is_crowded());
    let records = old.chain(newest).filter_map(|seq| Some((seq, state.input_owner(seq)?)));
    let mut bytes = 0;
    let records = records.filter(|(_, record)| {
        matches!(record.location, InputLocation::Inbox { .. } | InputLocation::Journal)
    });
    let records = records.take_while(|(_, record)| {
        bytes += u64::from(record.size);
        bytes <= BYTES_PER_OFFLOAD
    });
    let mut refs: Vec<InputRef> = records.map(|(seq, record)| InputRef::of(seq, record)).collect();
    refs.sort_by_key(|input_ref| input_ref.seq);
    refs.dedup_by_key(|input_ref| input_ref.seq);
    refs.iter_mut().for_each(|input_ref| cache.fill(input_ref));
    refs
}

pub struct Offloaded {
    /// Each new object, and the events whose inputs it holds.
    pub packs: Vec<(u64, Vec<Seq>)>,
    pub not_found: Vec<InputRef>,
}

/// Reads the inputs and stores them in ASIDE.
pub async fn write(
    context: &Context,
    loader: &InputLoader,
    mut refs: Vec<InputRef>,
) -> Result<Offloaded, BrokerError> {
    loader.fill(refs.iter_mut().collect()).await;
    let (mut packer, mut offloaded) =
        (Packer::default(), Offloaded { packs: Vec::new(), not_found: Vec::new() });
    for mut input_ref in refs {
        match (input_ref.input.take().map(|input| packer.push(input)), offloaded.packs.last_mut()) {
            (Some(InputLocation::Aside { object, item: 0 }), _) => {
                offloaded.packs.push((object, vec![input_ref.seq]))
            }
            (Some(_), Some((_, seqs))) => seqs.push(input_ref.seq),
            _ => offloaded.not_found.push(input_ref),
        }
    }
    let packs = packer.take().into_iter();
    try_join_all(packs.map(|(object, pack)| {
        context.broker.put_chunk(InputLocation::aside(object), 0, codec::encode(&pack))
    }))
    .await?;
    Ok(offloaded)
}
