//! Copies the inputs of waiting events to ASIDE, so that a key that is held up keeps neither INBOX
//! from being trimmed nor memory from being freed. Events that share an input go on sharing it.

use std::collections::BTreeMap;

use keylane_core::{Core, InputLocation, InputRef, State};
use keylane_model::Seq;
use keylane_service::broker::BrokerError;

use super::{
    aside::{Purpose, no_room},
    input_cache::InputCache,
    input_loader::InputLoader,
    packer::Packer,
};

const BYTES_PER_OFFLOAD: u64 = 2 << 20;
/// This bounds the commit that records an offload, however many events share each input.
const EVENTS_PER_OFFLOAD: usize = 20_000;

/// Chooses the inputs to offload next: those of events up to `old`, and, if the cache is crowded,
/// the newest ones, which will be needed last.
pub fn choose(state: &State, cache: &InputCache, old: Seq) -> Vec<InputRef> {
    let in_journal = state.inputs().in_journal().take_while(|&seq| seq <= old);
    let in_inbox = state.inputs().in_inbox().map(|(_, seq)| seq).take_while(|&seq| seq <= old);
    let newest = cache.newest().take_while(|_| cache.is_crowded());
    let (mut refs, mut bytes) = (BTreeMap::new(), 0);
    for seq in in_journal.chain(in_inbox).chain(newest) {
        if bytes > BYTES_PER_OFFLOAD || refs.len() > EVENTS_PER_OFFLOAD {
            break;
        }
        // A message moves as a whole, so that the events that share an input move together.
        let together = match state.input_owner(seq).map(|record| record.location) {
            _ if refs.contains_key(&seq) => continue,
            Some(InputLocation::Inbox { seq, .. }) => state.inputs().in_message(seq).collect(),
            Some(InputLocation::Journal) => vec![seq],
            Some(InputLocation::Aside { .. } | InputLocation::Gone) | None => continue,
        };
        let mut previous = None;
        for (seq, record) in together.iter().filter_map(|&it| Some((it, state.input_owner(it)?))) {
            if previous.replace(record.location) != Some(record.location) {
                bytes += u64::from(record.size);
            }
            refs.insert(seq, InputRef::of(seq, record));
        }
    }
    refs.values_mut().for_each(|input_ref| cache.fill(input_ref));
    refs.into_values().collect()
}

#[derive(Default)]
pub struct Offloaded {
    /// Each new pack, and for each of its inputs the events that share it.
    packs: Vec<(u64, Vec<Vec<Seq>>)>,
    not_found: Vec<InputRef>,
    /// The size of each new pack.
    pub sizes: Vec<(u64, u64)>,
}

impl Offloaded {
    pub fn record(self, core: &mut Core, cache: &mut InputCache) {
        for (object, items) in self.packs {
            items.iter().flatten().for_each(|&seq| drop(cache.take(seq)));
            core.handle_moved(object, items);
        }
        self.not_found.iter().for_each(|input_ref| drop(core.find_input(input_ref)));
    }
}

/// Gathers the references to each input. Those in the journal have no place in common, but the
/// copies of one input follow each other there.
fn group(refs: Vec<InputRef>) -> Vec<Vec<InputRef>> {
    let (mut groups, mut places) = (Vec::<Vec<InputRef>>::new(), BTreeMap::new());
    for input_ref in refs {
        let at = match input_ref.location.in_pack() {
            Some(place) => *places.entry(place).or_insert(groups.len()),
            None => {
                let is_copy = groups.last().is_some_and(|last| last[0].input == input_ref.input);
                groups.len() - usize::from(is_copy)
            }
        };
        match groups.get_mut(at) {
            Some(group) => group.push(input_ref),
            None => groups.push(vec![input_ref]),
        }
    }
    groups
}

/// Reads the inputs and stores as many of them in ASIDE as it has room for. It fails if that is
/// none.
pub async fn write(
    loader: &InputLoader,
    refs: Vec<InputRef>,
    purpose: Purpose,
) -> Result<Offloaded, BrokerError> {
    let mut groups = group(refs);
    loader.fill(groups.iter_mut().map(|group| &mut group[0]).collect()).await;
    let inputs = groups.iter().filter_map(|group| group[0].input.as_deref());
    let wanted = inputs.map(Packer::room_for).sum();
    let (free, cap) = (loader.aside.free(purpose, wanted).await?, loader.aside.cap(0).await?);
    let (mut packer, mut offloaded) = (Packer::default(), Offloaded::default());
    for mut group in groups {
        let Some(input) = group[0].input.take() else {
            offloaded.not_found.extend(group);
            continue;
        };
        if packer.bytes() + Packer::room_for(&input) > free {
            break;
        }
        if let InputLocation::Aside { object, item: 0 } = packer.push(input, cap) {
            offloaded.packs.push((object, Vec::new()));
        }
        let (_, items) = offloaded.packs.last_mut().expect("the first input began a pack");
        items.push(group.iter().map(|input_ref| input_ref.seq).collect());
    }
    if offloaded.packs.is_empty() {
        return if offloaded.not_found.is_empty() { Err(no_room()) } else { Ok(offloaded) };
    }
    let objects = packer.objects();
    loader.aside.write(purpose, &objects).await?;
    offloaded.sizes = objects.iter().map(|(name, pack)| (*name, pack.len() as u64)).collect();
    Ok(offloaded)
}
