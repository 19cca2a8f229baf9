//! Finds orphans: objects that nothing refers to, usually because their writer crashed.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use keylane_model::{ObjectRef, ObjectStore, subjects::Asset};
use keylane_service::broker::BrokerError;
use tokio::sync::{mpsc, watch};

use super::{snapshots, trim::TrimPoints};
use crate::context::Context;

const LIST_EVERY: Duration = Duration::from_secs(30);
/// How long an object may be unused. An ingest stores a body before its event, but never this long
/// before.
const GRACE: Duration = Duration::from_secs(300);

pub struct ObjectListing {
    objects: BTreeSet<ObjectRef>,
    inbox_end: u64,
    /// The newest snapshot that was committed before the listing began, if it is gone.
    pub missing_snapshot: Option<ObjectRef>,
}

pub async fn keep_listing(
    context: Arc<Context>,
    points: watch::Receiver<TrimPoints>,
    listings: mpsc::Sender<ObjectListing>,
) {
    loop {
        let newest = points.borrow().snapshots.map(|named| snapshots::object(named.newest));
        let listing =
            context.retry_until_ok("cannot list the objects", || list(&context, newest)).await;
        listings.send(listing).await.ok();
        tokio::time::sleep(LIST_EVERY).await;
    }
}

async fn list(context: &Context, newest: Option<ObjectRef>) -> Result<ObjectListing, BrokerError> {
    let mut objects = BTreeSet::new();
    for store in [ObjectStore::Bodies, ObjectStore::Aside, ObjectStore::Snapshots] {
        objects.extend(context.broker.objects(store).await?);
    }
    // A node that is behind may end INBOX before an event whose body is listed, or lack the snapshot.
    let inbox = context.broker.stream_info_from_leader(&context.stream(Asset::Inbox)).await?;
    let missing_snapshot = match newest.filter(|newest| !objects.contains(newest)) {
        Some(newest) if context.broker.chunk(newest, 0).await?.is_none() => Some(newest),
        Some(_) | None => None,
    };
    Ok(ObjectListing { objects, inbox_end: inbox.state.last_seq, missing_snapshot })
}

#[derive(Default)]
pub struct OrphanTracker(BTreeMap<ObjectRef, Unused>);

#[derive(Clone, Copy)]
enum Unused {
    Since(Duration),
    /// The grace is over. An event that refers to the object can only be in INBOX up to this
    /// sequence, so it is an orphan once INBOX is read that far.
    UntilRead(u64),
}

impl OrphanTracker {
    /// Returns the orphans. Delete them only after a later commit has succeeded: that proves that
    /// this coordinator still led, so the objects do not belong to a successor.
    ///
    /// An unused object that `is_abandoned` gets no grace, since nothing can yet come to refer to it.
    pub fn find_orphans(
        &mut self,
        listing: ObjectListing,
        is_used: impl Fn(ObjectRef) -> bool,
        is_abandoned: impl Fn(ObjectRef) -> bool,
        inbox_read: u64,
        now: Duration,
    ) -> Vec<ObjectRef> {
        let (before, mut orphans) = (std::mem::take(&mut self.0), Vec::new());
        for object in listing.objects.into_iter().filter(|&object| !is_used(object)) {
            let unused = match before.get(&object).copied() {
                // An unused snapshot gets no grace. Only the leader writes snapshots, and it needs
                // the room for its next one.
                _ if object.store == ObjectStore::Snapshots => Unused::UntilRead(0),
                _ if is_abandoned(object) => Unused::UntilRead(0),
                None => Unused::Since(now),
                Some(Unused::Since(since)) if now > since + GRACE => {
                    Unused::UntilRead(listing.inbox_end)
                }
                Some(unused) => unused,
            };
            match unused {
                Unused::UntilRead(seq) if inbox_read >= seq => orphans.push(object),
                Unused::UntilRead(_) | Unused::Since(_) => drop(self.0.insert(object, unused)),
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
        let mut orphans = OrphanTracker::default();
        let mut find_orphans = |seconds, inbox_end, inbox_read| {
            let listing =
                ObjectListing { objects: [used, unused].into(), inbox_end, missing_snapshot: None };
            orphans.find_orphans(
                listing,
                |object| object == used,
                |_| false,
                inbox_read,
                Duration::from_secs(seconds),
            )
        };
        assert_eq!(find_orphans(0, 5, 5), []);
        assert_eq!(find_orphans(200, 5, 5), []);
        assert_eq!(find_orphans(400, 9, 5), []);
        assert_eq!(find_orphans(460, 20, 9), [unused]);
    }
}
