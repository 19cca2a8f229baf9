//! Keeps the filters of ids loaded, so that a takeover need not wait for them.

use std::sync::Arc;

use keylane_core::{Segment, State, Table};
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use crate::{
    context::Context,
    storage::segments::{READ_JOB, read},
};

pub struct IndexLoader {
    segments: watch::Sender<Vec<Segment>>,
    _loading: AbortOnDropHandle<()>,
}

impl IndexLoader {
    pub fn start(context: Arc<Context>) -> Self {
        let (segments, mut wanted) = watch::channel(Vec::<Segment>::new());
        let loading = tokio::spawn(async move {
            while wanted.changed().await.is_ok() {
                let segments = wanted.borrow_and_update().clone();
                context.indexes.retain(|name| segments.iter().any(|it| it.name == name));
                for segment in segments {
                    // One that is gone was merged meanwhile, or is for a leader to report.
                    context.retry_until_ok(READ_JOB, || read::index(&context, segment)).await;
                }
            }
        });
        Self { segments, _loading: AbortOnDropHandle::new(loading) }
    }

    pub fn follow(&self, state: &State) {
        let listed = state.segments().of(Table::Ids);
        if *self.segments.borrow() != listed {
            self.segments.send_replace(listed.to_vec());
        }
    }
}
