//! Reads a request's body, within limits of size, memory and time.
//!
//! A body that is not whole soon moves to disk, so memory is never held for long by a slow sender.

use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use http_body_util::BodyExt;
use hyper::body::{Body, Incoming};
use tokio::{
    task::unconstrained,
    time::{Instant, timeout_at},
};

use super::{
    answer::RequestError,
    budget::{FREE_BYTES, Reservation},
    scratch::{BodyOnDisk, Scratch},
    settings::Settings,
};

/// A sender has `PATIENCE` for each `PROGRESS` bytes.
const PATIENCE: Duration = Duration::from_secs(15);
const PROGRESS: usize = 16 << 10;
/// Once this many bytes have arrived, memory for the whole declared length is allocated.
const TRUST_LENGTH_AFTER: usize = 1 << 20;
/// How long the bytes of an unfinished body stay in memory before they move to disk.
const TO_DISK_AFTER: Duration = Duration::from_millis(500);

pub(super) async fn body(
    mut incoming: Incoming,
    max_body: u64,
    settings: &Settings,
    scratch: &Scratch,
    reservation: &mut Reservation<'_>,
) -> Result<Bytes, RequestError> {
    let declared = incoming.size_hint().exact();
    if declared.is_some_and(|declared| declared > max_body) {
        return Err(RequestError::TooLarge(max_body));
    }
    let began = Instant::now();
    let mut body = PartialBody {
        declared: declared.map(|declared| declared as usize),
        on_disk: scratch.empty_body(),
        rest: Vec::new(),
        to_disk_at: began + TO_DISK_AFTER,
        scratch_bytes: settings.scratch_bytes,
        reservation,
    };
    let (mut deadline, mut due) = (began + PATIENCE, PROGRESS);
    while !incoming.is_end_stream() {
        let wake = if body.holds_memory() { deadline.min(body.to_disk_at) } else { deadline };
        let frame = timeout_at(wake, incoming.frame()).await;
        let paused = Instant::now();
        match frame {
            Ok(Some(Ok(frame))) => {
                let Some(data) = frame.data_ref() else { continue };
                if (body.len() + data.len()) as u64 > max_body {
                    return Err(RequestError::TooLarge(max_body));
                }
                body.push(data).await;
            }
            Ok(Some(Err(_))) => {
                return Err(RequestError::Malformed("the body broke off; send it again"));
            }
            Ok(None) => break,
            Err(_) if wake == deadline => return Err(RequestError::TooSlow),
            Err(_) => _ = body.move_to_disk().await,
        }
        // Time spent waiting for memory or the disk is not the sender's fault.
        deadline += paused.elapsed();
        if body.len() >= due {
            (deadline, due) = (Instant::now() + PATIENCE, body.len() + PROGRESS);
        }
    }
    body.finish().await
}

struct PartialBody<'a, 'b> {
    declared: Option<usize>,
    on_disk: BodyOnDisk<'a>,
    /// What follows the part on disk. It is a copy, since a frame keeps its whole buffer alive.
    rest: Vec<u8>,
    to_disk_at: Instant,
    scratch_bytes: u64,
    reservation: &'a mut Reservation<'b>,
}

impl PartialBody<'_, '_> {
    fn len(&self) -> usize {
        self.on_disk.len() + self.rest.len()
    }

    fn holds_memory(&self) -> bool {
        self.rest.len() > FREE_BYTES
    }

    async fn push(&mut self, data: &[u8]) {
        let len = self.rest.len() + data.len();
        let expected = self.declared.map(|declared| declared - self.on_disk.len());
        let (capacity, cost) = match expected {
            // Unused pages cost nothing, while each doubling would briefly hold the body twice.
            Some(expected) if len > TRUST_LENGTH_AFTER => (expected, len),
            _ => {
                let capacity = len.next_power_of_two().min(expected.unwrap_or(usize::MAX));
                (capacity, capacity)
            }
        };
        let stays = len <= FREE_BYTES || self.gets_memory(cost).await;
        let capacity = if stays { capacity } else { len };
        self.rest.reserve_exact(capacity.saturating_sub(self.rest.len()));
        self.rest.extend_from_slice(data);
        if !stays && !self.move_to_disk().await {
            self.reservation.grow_to(cost).await;
        }
    }

    /// Whether it may hold `bytes` for now. A body that is partly on disk does not wait for that.
    async fn gets_memory(&mut self, bytes: usize) -> bool {
        let grow = self.reservation.grow_to(bytes);
        if Instant::now() >= self.to_disk_at {
            false
        } else if self.on_disk.len() > 0 {
            unconstrained(grow).now_or_never().is_some()
        } else {
            timeout_at(self.to_disk_at, grow).await.is_ok()
        }
    }

    /// Moves what is in memory to disk, and returns whether that worked.
    async fn move_to_disk(&mut self) -> bool {
        match self.on_disk.append(std::mem::take(&mut self.rest), self.scratch_bytes).await {
            Ok(()) => self.reservation.shrink_to(0),
            Err(rest) => self.rest = rest,
        }
        self.to_disk_at = Instant::now() + TO_DISK_AFTER;
        self.rest.is_empty()
    }

    async fn finish(self) -> Result<Bytes, RequestError> {
        self.reservation.grow_to(self.on_disk.len() + self.rest.len()).await;
        let mut body = self.on_disk.read_with(self.rest).await.map_err(|error| {
            tracing::error!(%error, "cannot read a slow upload back from disk");
            RequestError::NoRoom
        })?;
        body.shrink_to_fit();
        Ok(body.into())
    }
}
