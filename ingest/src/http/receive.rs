//! Reads a request's body, within limits of size, memory and time.

use std::time::Duration;

use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::body::{Body, Incoming};
use keylane_model::limits::INLINE_BODY;
use tokio::time::{Instant, timeout_at};

use super::{answer::RequestError, budget::Share};

/// A sender has `PATIENCE` for each `PROGRESS` bytes.
const PATIENCE: Duration = Duration::from_secs(15);
const PROGRESS: usize = 16 << 10;
/// Once this many bytes have arrived, memory for the whole declared length is reserved.
const TRUST_LENGTH_AFTER: usize = 1 << 20;

pub(super) async fn body(
    mut incoming: Incoming,
    max_body: u64,
    share: &mut Share<'_>,
) -> Result<Bytes, RequestError> {
    let declared = incoming.size_hint().lower();
    if declared > max_body {
        return Err(RequestError::TooLarge(max_body));
    }
    // Copied, since a frame would keep the connection's whole buffer alive.
    let mut body = Vec::with_capacity(declared.min(INLINE_BODY as u64) as usize);
    let (mut deadline, mut due) = (Instant::now() + PATIENCE, PROGRESS);
    while !incoming.is_end_stream() {
        let frame =
            timeout_at(deadline, incoming.frame()).await.map_err(|_| RequestError::TooSlow)?;
        let Some(frame) = frame else { break };
        let frame =
            frame.map_err(|_| RequestError::Malformed("the body broke off; send it again"))?;
        let Some(data) = frame.data_ref() else { continue };
        let len = body.len() + data.len();
        if len as u64 > max_body {
            return Err(RequestError::TooLarge(max_body));
        }
        let asked = Instant::now();
        share.grow_to(len).await;
        if len > TRUST_LENGTH_AFTER {
            // Reserve it all at once. Unused pages cost nothing, while each doubling would briefly
            // hold the body twice.
            body.reserve_exact((declared as usize).saturating_sub(body.len()));
        }
        body.extend_from_slice(data);
        // Time spent waiting for memory is not the sender's fault.
        deadline += asked.elapsed();
        if len >= due {
            (deadline, due) = (Instant::now() + PATIENCE, len + PROGRESS);
        }
    }
    body.shrink_to_fit();
    Ok(body.into())
}
