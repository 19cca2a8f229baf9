//! How the tenures share WORK.
//!
//! Any tenure may write while WORK is less than half full. Beyond that, each may keep only its
//! share of another quarter there. The last quarter is for cancellations, which never wait.

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering},
};

use keylane_model::subjects::Asset;
use keylane_service::broker::{BrokerError, StreamInfo};
use tokio::sync::OnceCell;

use crate::context::Context;

pub struct WorkRoom {
    context: Arc<Context>,
    cap: AtomicU64,
    tenures: AtomicU64,
    cleared: OnceCell<()>,
}

impl WorkRoom {
    pub fn new(context: Arc<Context>) -> Self {
        let (cap, tenures, cleared) = Default::default();
        Self { context, cap, tenures, cleared }
    }

    pub fn set_cap(&self, cap: u64) {
        self.cap.store(cap, Ordering::Relaxed);
    }

    pub fn set_tenures(&self, count: usize) {
        self.tenures.store(count as u64, Ordering::Relaxed);
    }

    pub fn share(&self) -> u64 {
        self.cap.load(Ordering::Relaxed) / 4 / self.tenures.load(Ordering::Relaxed).max(1)
    }

    pub async fn is_half_empty(&self) -> bool {
        self.measure().await.is_ok_and(|info| info.cap().is_none_or(|it| info.state.bytes < it / 2))
    }

    /// Before this leader's first write, removes what earlier leaders left, if that is much. It
    /// sends every running task again, so none of that is needed.
    pub async fn clear_once(&self) {
        let clear = || async {
            let info = self.measure().await?;
            if info.cap().is_some_and(|cap| info.state.bytes > cap / 4) {
                let stream = self.context.stream(Asset::Work);
                self.context.broker.purge_below(&stream, info.state.last_seq + 1, None).await?;
            }
            Ok(())
        };
        self.cleared.get_or_init(|| self.context.retry_until_ok("cannot trim WORK", clear)).await;
    }

    async fn measure(&self) -> Result<StreamInfo, BrokerError> {
        let info = self.context.broker.stream_info(&self.context.stream(Asset::Work)).await?;
        self.set_cap(info.cap().unwrap_or(u64::MAX));
        Ok(info)
    }
}
