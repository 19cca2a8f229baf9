//! A user's stream or KV bucket, read in order and acked only once INBOX has each message.
//!
//! Redelivery would come late and out of order. So after any interruption we first fetch, one by
//! one, whatever was delivered but not acked. That also gets past messages that break the client.

use std::time::Duration;

use keylane_config::Start;
use keylane_model::{Event, Time};
use keylane_service::{
    broker::{
        Ack, Broker, BrokerError, Consumer, ConsumerInfo, Delivery, DeliveryOrder, Lookup,
        PullRequest, StoredMessage, StreamInfo, code,
    },
    sender::{event_from_nats, expand},
};

use super::{consumer, context::BridgeContext, lease::Cursor};
use crate::{log_throttle::LogThrottle, metrics};

/// Takes the messages that are ready.
const READY: PullRequest =
    PullRequest { messages: 256, limit_bytes: true, wait: None, heartbeat: None };
/// Waits for one message. The wait is shorter than the broker handle's time-out, so that reaching
/// that time-out means that the request was lost.
const AWAIT_ONE: PullRequest = PullRequest {
    messages: 1,
    limit_bytes: false,
    wait: Some(Duration::from_secs(2)),
    heartbeat: None,
};

/// The server sets this header on the empty message that stands for a subject's expired last one.
const MARKER: &str = "nats-marker-reason";
/// With this header, a message asks the server to store a copy when that is due.
const SCHEDULE: &str = "nats-schedule";

fn has_header(message: &StoredMessage, wanted: &str) -> bool {
    message.headers.iter().any(|(name, _)| name == wanted)
}

pub(super) struct Upstream {
    stream: String,
    /// Empty for all of the stream.
    filter: String,
    start: Start,
    bucket: Option<String>,
}

impl Upstream {
    pub fn stream(stream: &str, filter: Option<&str>, start: Start) -> Self {
        Self {
            stream: stream.into(),
            filter: filter.unwrap_or_default().into(),
            start,
            bucket: None,
        }
    }

    pub fn bucket(bucket: &str, start: Start) -> Self {
        let stream = consumer::bucket_stream(bucket);
        Self { stream, filter: String::new(), start, bucket: Some(bucket.into()) }
    }

    pub async fn run(
        &self,
        context: &BridgeContext,
        link: &Broker,
        ready: impl FnOnce(),
    ) -> Result<(), BrokerError> {
        let name = consumer::name(&context.broker, &context.source);
        let consumer = Consumer::new(&context.broker, &self.stream, &name);
        let (mut relay, state) = self.attach(context, &consumer).await?;
        ready();
        // The consumer exists by now, so `start = "new"` includes what comes during this wait. The
        // stream may change meanwhile, so the caller attaches again.
        if !context.gate.is_open() {
            context.stop.run_until_cancelled(context.gate.opened()).await;
            return Ok(());
        }
        relay.recover(&consumer, &state).await?;

        let mut pull =
            consumer.pull(link, DeliveryOrder::After(state.delivered.consumer_seq)).await?;
        pull.obey(state.limits());
        let request = |idle| if idle { AWAIT_ONE } else { READY };
        let (mut idle, mut last_before_wait) = (false, 0);
        while let Some(batch) = context.stop.run_until_cancelled(pull.fetch(request(idle))).await {
            if !context.gate.is_open() {
                // These messages stay unacked, and are recovered once there is a route again.
                break;
            }
            let (mut messages, mut receipts) = (Vec::new(), Vec::new());
            for Delivery { message, receipt } in batch? {
                receipts.extend(relay.may_ack(&message).then_some(receipt));
                messages.push(message);
            }
            let waited = std::mem::replace(&mut idle, messages.is_empty());
            messages.retain(|message| message.seq > relay.through);
            // With a filter, gaps are normal. One can hide lost messages only if we are behind the
            // stream, which we are not after a wait.
            if let Some(first) = messages.first().filter(|first| first.seq > relay.through + 1)
                && relay.reports_loss
                && (self.filter.is_empty() || !waited)
            {
                let oldest = self.info(context).await?.state.first_seq;
                relay.note_gone_below(oldest.min(first.seq));
            }
            relay.store(&messages).await;
            for receipt in receipts {
                link.ack(receipt, Ack::Done).await?;
            }
            // A wait that brought nothing shows that no earlier message matches the filter. Move
            // past them, so that their removal is not reported as a loss later.
            if waited && idle && relay.reports_loss && !self.filter.is_empty() {
                relay.advance(last_before_wait);
                last_before_wait = self.info(context).await?.state.last_seq;
            }
        }
        // Flush, or the last acks could be lost with the connection.
        drop(link.client().flush().await);
        Ok(())
    }

    /// The lease's cursor, if it is for this stream: when the stream was created, and the sequence
    /// reached.
    fn cursor(&self, context: &BridgeContext) -> Option<(Time, u64)> {
        match &*context.cursor.borrow() {
            Some(Cursor::Stream { stream, created, seq }) if *stream == self.stream => {
                Some((*created, *seq))
            }
            _ => None,
        }
    }

    fn set_cursor(&self, context: &BridgeContext, created: Time, seq: u64) {
        if self.cursor(context) != Some((created, seq)) {
            let stream = self.stream.clone();
            context.cursor.send_replace(Some(Cursor::Stream { stream, created, seq }));
        }
    }

    async fn info(&self, context: &BridgeContext) -> Result<StreamInfo, BrokerError> {
        context.broker.require_connection()?;
        let info = context.broker.stream_info(&self.stream).await;
        if !info.as_ref().is_err_and(|error| error.code() == Some(code::STREAM_NOT_FOUND)) {
            return info;
        }
        if self.cursor(context).is_none() {
            // The stream does not exist yet, so read it from its beginning once it does.
            self.set_cursor(context, Time(0), 0);
        }
        let what = match &self.bucket {
            Some(bucket) => format!("bucket {bucket}"),
            None => format!("stream {}", self.stream),
        };
        Err(BrokerError::Unusable(format!(
            "the {what} does not exist; create it, and the bridge starts"
        )))
    }

    /// Finds or creates the consumer, and works out how far we had got.
    async fn attach<'a>(
        &'a self,
        context: &'a BridgeContext,
        consumer: &Consumer,
    ) -> Result<(Relay<'a>, ConsumerInfo), BrokerError> {
        let mut info = self.info(context).await?;
        let last = self.cursor(context);
        // A node that is behind also reports a stream that ends before the cursor.
        if last.is_some_and(|(_, seq)| seq > info.state.last_seq) {
            info = context.broker.stream_info_from_leader(&self.stream).await?;
        }
        let known = last.filter(|&(created, _)| created == info.created);
        let known = known.map(|(_, seq)| seq.min(info.state.last_seq));
        let state = match consumer.info().await? {
            Some(state) if state.filter() == self.filter => state,
            Some(state) => consumer.set_filter(state, &self.filter).await?,
            None => {
                let from = match (known, last, self.start) {
                    // The broker lets a work queue be read only from its beginning.
                    _ if info.config["retention"] == "workqueue" => None,
                    (Some(seq), ..) => Some(seq + 1),
                    (None, None, Start::New) => Some(info.state.last_seq + 1),
                    // If the stream was created anew, all of it is new.
                    (None, ..) => None,
                };
                consumer.create(consumer::kind(&context.broker, &self.filter, from)).await?
            }
        };
        let mut relay = Relay {
            upstream: self,
            context,
            created: info.created,
            // A work queue holds only what nobody has taken, however far we had got.
            through: known.filter(|_| info.config["retention"] != "workqueue").unwrap_or(0),
            // In a bucket, a work queue or an interest stream, a message also goes when it is acked
            // or overwritten, which is no loss.
            reports_loss: self.bucket.is_none() && info.config["retention"] == "limits",
            acks_remove: info.config["retention"] != "limits",
            // A copy of a stream holds its schedules too.
            has_schedules: info.config["allow_msg_schedules"] == true
                || !info.config["mirror"].is_null()
                || !info.config["sources"].is_null(),
            loops: LogThrottle::default(),
        };
        if known.is_some() && relay.reports_loss {
            relay.note_gone_below(info.state.first_seq);
        }
        let start = state.start();
        relay.advance(start.max(info.state.first_seq).saturating_sub(1));
        Ok((relay, state))
    }

    fn event(&self, source: &str, message: &StoredMessage) -> Event {
        // The time tells this stream's messages from those of an earlier stream with the same name.
        let id = || format!("{}:{}:{}", self.stream, message.seq, message.time.0);
        let Some(bucket) = &self.bucket else {
            let event =
                event_from_nats(source.to_string(), Some(message.subject.clone()), message.clone());
            return if event.id.is_empty() { Event { id: id(), ..event } } else { event };
        };
        // A mirror keeps the subjects of the bucket that it mirrors.
        let key = message.subject.splitn(3, '.').nth(2).unwrap_or(bucket);
        let mut entry = message.clone();
        if !has_header(message, "kv-operation") {
            // The broker's own marker for a key that expired.
            let operation = if has_header(message, MARKER) { "PURGE" } else { "PUT" };
            entry.headers.push(("kv-operation".into(), operation.into()));
        }
        entry.headers.insert(0, ("kv-revision".into(), message.seq.to_string()));
        Event { id: id(), ..event_from_nats(source.to_string(), Some(key.into()), entry) }
    }
}

/// One unbroken run of reading.
struct Relay<'a> {
    upstream: &'a Upstream,
    context: &'a BridgeContext,
    created: Time,
    /// Nothing up to this sequence remains to be stored.
    through: u64,
    reports_loss: bool,
    /// In a work queue or an interest stream, an ack may remove the message.
    acks_remove: bool,
    has_schedules: bool,
    loops: LogThrottle,
}

impl Relay<'_> {
    fn is_schedule(&self, message: &StoredMessage) -> bool {
        self.has_schedules && has_header(message, SCHEDULE)
    }

    /// In a bucket, a marker is the event of a key's expiry.
    fn is_event(&self, message: &StoredMessage) -> bool {
        let is_marker = has_header(message, MARKER) && message.payload.is_empty();
        !self.is_schedule(message) && (!is_marker || self.upstream.bucket.is_some())
    }

    /// A schedule that is removed never comes due.
    fn may_ack(&self, message: &StoredMessage) -> bool {
        !(self.acks_remove && self.is_schedule(message))
    }

    async fn recover(
        &mut self,
        consumer: &Consumer,
        state: &ConsumerInfo,
    ) -> Result<(), BrokerError> {
        let Upstream { stream, filter, .. } = self.upstream;
        let filter = if filter.is_empty() { ">" } else { filter };
        // Until its first ack, a consumer's floor is 0 wherever it starts.
        let start = state.start();
        let mut next = start.max(state.ack_floor.stream_seq + 1);
        let last = state.delivered.stream_seq;
        while state.num_ack_pending > 0 && next <= last {
            let message =
                self.context.broker.stored_message(stream, Lookup::From(next, filter)).await?;
            let Some(message) = message.filter(|message| message.seq <= last) else { break };
            if message.seq > self.through {
                self.store(std::slice::from_ref(&message)).await;
            }
            if self.may_ack(&message) {
                consumer.ack_unseen(message.seq).await?;
            }
            next = message.seq + 1;
        }
        self.advance(last);
        Ok(())
    }

    /// Stores messages straight in INBOX. The spool is not used, because the stream keeps them more
    /// safely than one ingest's disk.
    async fn store(&mut self, messages: &[StoredMessage]) {
        let Some(last) = messages.last() else { return };
        let BridgeContext { source, service, broker, store, .. } = self.context;
        let is_own = |message: &StoredMessage| broker.subjects().is_own(&message.subject);
        let wanted = messages.iter().filter(|message| !is_own(message) && self.is_event(message));
        let events: Vec<_> = wanted.map(|message| self.upstream.event(source, message)).collect();
        if events.len() < messages.len() && messages.iter().any(is_own) && self.loops.is_due() {
            tracing::warn!(
                "the stream holds this pipeline's own messages, which the bridge leaves out as a \
                 loop; to act on outcomes, use `on_done` or `on_dead`"
            );
        }
        let events = Vec::from_iter(events.into_iter().flat_map(expand));
        store.inbox.store_with_retries(&events, service, || {}).await;
        metrics::accepted(source).increment(events.len() as u64);
        self.advance(last.seq);
    }

    fn note_gone_below(&mut self, oldest: u64) {
        let gone = oldest.saturating_sub(self.through + 1);
        if gone > 0 {
            let what = "messages left the stream before the bridge read them; raise its limits";
            self.context.report_missed(gone, what);
            self.advance(oldest - 1);
        }
    }

    fn advance(&mut self, seq: u64) {
        self.through = self.through.max(seq);
        self.upstream.set_cursor(self.context, self.created, self.through);
    }
}
