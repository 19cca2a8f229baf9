//! Objects that a crash left with nothing to refer to them.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use keylane_model::{ObjectRef, ObjectStore, subjects::Asset};
use keylane_service::broker::BrokerError;
use tokio::sync::{mpsc, watch};

use super::{Shell, snapshots, trim::Floors};

const LIST_EVERY: Duration = Duration::from_secs(30);
/// Far longer than ingest takes between a body and its event.
const GRACE: Duration = Duration::from_secs(300);

pub struct Listing {
    objects: BTreeSet<ObjectRef>,
    inbox_end: u64,
    /// The newest snapshot that was committed before the listing began, if it is not listed.
    pub missing_snapshot: Option<ObjectRef>,
}

pub async fn keep_listing(
    shell: Arc<Shell>,
    floors: watch::Receiver<Floors>,
    listings: mpsc::Sender<Listing>,
) {
    loop {
        let newest = floors.borrow().snapshots.map(|named| snapshots::object(named.newest));
        let listing = shell.persist("cannot list the objects", || list(&shell, newest)).await;
        listings.send(listing).await.ok();
        tokio::time::sleep(LIST_EVERY).await;
    }
}

async fn list(shell: &Shell, newest: Option<ObjectRef>) -> Result<Listing, BrokerError> {
    let mut objects = BTreeSet::new();
    for store in [ObjectStore::Bodies, ObjectStore::Aside, ObjectStore::Snapshots] {
        objects.extend(shell.broker.objects(store).await?);
    }
    let inbox_end = shell.broker.stream_info(&shell.stream(Asset::Inbox)).await?.state.last_seq;
    let missing_snapshot = newest.filter(|newest| !objects.contains(newest));
    Ok(Listing { objects, inbox_end, missing_snapshot })
}

#[derive(Default)]
pub struct Orphans(BTreeMap<ObjectRef, Suspect>);

#[derive(Clone, Copy)]
enum Suspect {
    Since(Duration),
    /// An event that refers to it can only be in INBOX up to here.
    UntilRead(u64),
}

impl Orphans {
    /// Returns the orphans. Delete them only after a later commit, which proves that they are not
    /// a successor's.
    pub fn sift(
        &mut self,
        listing: Listing,
        is_used: impl Fn(ObjectRef) -> bool,
        inbox_read: u64,
        now: Duration,
    ) -> Vec<ObjectRef> {
        let (before, mut orphans) = (std::mem::take(&mut self.0), Vec::new());
        for object in listing.objects.into_iter().filter(|&object| !is_used(object)) {
            let suspect = match before.get(&object).copied() {
                // Only the leader writes snapshots, and these take the room of its next one.
                _ if object.store == ObjectStore::Snapshots => Suspect::UntilRead(0),
                None => Suspect::Since(now),
                Some(Suspect::Since(since)) if now > since + GRACE => {
                    Suspect::UntilRead(listing.inbox_end)
                }
                Some(suspect) => suspect,
            };
            match suspect {
                Suspect::UntilRead(seq) if inbox_read >= seq => orphans.push(object),
                Suspect::UntilRead(_) | Suspect::Since(_) => drop(self.0.insert(object, suspect)),
            }
        }
        orphans
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_body_is_an_orphan_only_after_its_grace_and_once_inbox_is_read() {
        let [used, unused] = [1, 2].map(|name| ObjectRef { store: ObjectStore::Bodies, name });
        let mut orphans = Orphans::default();
        let mut sift = |seconds, inbox_end, inbox_read| {
            let listing =
                Listing { objects: [used, unused].into(), inbox_end, missing_snapshot: None };
            orphans.sift(listing, |object| object == used, inbox_read, Duration::from_secs(seconds))
        };
        assert_eq!(sift(0, 5, 5), []);
        assert_eq!(sift(200, 5, 5), []);
        assert_eq!(sift(400, 9, 5), []);
        assert_eq!(sift(460, 20, 9), [unused]);
    }
}
