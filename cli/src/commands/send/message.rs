//! An event as a NATS message.

use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, bail};
use async_nats::HeaderMap;
use bytes::Bytes;
use keylane_model::{
    header,
    limits::{HEADER_BYTES, KEY_BYTES},
    subjects::Asset,
    text,
};
use keylane_service::{
    broker::{BrokerError, code, header_block_bytes},
    client::Waiter,
};

use super::flags::Args;
use crate::{failure::usage, pipeline::Pipeline};

/// Longer than the election of a stream's leader takes.
const PATIENCE: Duration = Duration::from_secs(10);
/// Enough for what each message adds to the common headers: its id and its wait token.
const OWN_HEADER_BYTES: usize = 3 * KEY_BYTES + 100;

pub struct Publisher<'a> {
    pipeline: &'a Pipeline,
    pub subject: String,
    id: Option<String>,
    /// Names in lower case.
    headers: Vec<(String, String)>,
}

pub struct OutgoingMessage {
    /// Fixed before the first attempt to store it, so that a second is a duplicate.
    pub id: String,
    pub headers: Vec<(String, String)>,
    pub body: Bytes,
}

impl OutgoingMessage {
    pub fn header_map(&self) -> HeaderMap {
        let mut map = HeaderMap::new();
        self.headers.iter().for_each(|(name, value)| map.append(name.as_str(), value.as_str()));
        map
    }
}

impl<'a> Publisher<'a> {
    pub fn new(pipeline: &'a Pipeline, args: &Args) -> Result<Self> {
        // Use an id from the user's headers, because the id header that every message gets would
        // override it.
        let mut event = keylane_model::Event { headers: args.header.clone(), ..Default::default() };
        keylane_service::sender::interpret(&mut event);
        let id = args.id.as_deref().or(Some(&*event.id).filter(|id| !id.is_empty()));

        let mut headers = args.header.clone();
        // Drop `Nats-*` headers, because JetStream would treat them as instructions.
        headers.retain(|(name, _)| !name.starts_with("nats-") && name != header::ID);
        if let Some(key) = &args.key {
            headers.retain(|(name, _)| name != header::KEY);
            headers.push((header::KEY.into(), text::encode_header(key).into()));
        }
        let mut inherited = vec![(header::CAUSE, "KEYLANE_CAUSE")];
        // A trace that the user names gets nothing of the action's.
        if headers.iter().all(|(name, _)| name != header::TRACEPARENT) {
            inherited.push((header::TRACEPARENT, "TRACEPARENT"));
            inherited.extend([("tracestate", "TRACESTATE"), ("baggage", "BAGGAGE")]);
        }
        for (name, variable) in inherited {
            let value = std::env::var(variable).ok().filter(|value| !value.is_empty());
            if headers.iter().all(|(own, _)| own != name) {
                headers.extend(value.map(|value| (name.into(), value)));
            }
        }
        let bytes: usize = headers.iter().map(|(name, value)| name.len() + value.len() + 6).sum();
        if bytes + OWN_HEADER_BYTES > HEADER_BYTES {
            return Err(usage(format!(
                "the headers take {bytes} bytes; put large values in the body"
            )));
        }
        let subject = pipeline.broker.subjects().direct(&args.source);
        Ok(Self { pipeline, subject, id: id.map(String::from), headers })
    }

    pub fn has_cause(&self) -> bool {
        self.headers.iter().any(|(name, _)| name == header::CAUSE)
    }

    pub fn max_payload(&self) -> usize {
        self.pipeline.broker.client().max_payload()
    }

    /// `line` is the number of its line under `--lines`.
    pub fn message(
        &self,
        line: Option<u64>,
        body: Bytes,
        wait: Option<&Waiter>,
    ) -> Result<OutgoingMessage> {
        let id = match (&self.id, line) {
            (Some(id), Some(line)) => format!("{id}-{line}"),
            (Some(id), None) => id.clone(),
            (None, _) => keylane_service::random::new_id(),
        };
        if !text::is_key(&id) {
            return Err(usage("--id leaves no room for the line's number; shorten it"));
        }
        let own = [
            Some((header::ID.into(), text::encode_header(&id).into())),
            wait.map(|waiter| (header::WAIT.into(), format!("{:016x}", waiter.token()))),
        ];
        let headers = Vec::from_iter(self.headers.iter().cloned().chain(own.into_iter().flatten()));
        let size = header_block_bytes(&headers) + body.len();
        if size > self.max_payload() {
            bail!(
                "the body is too large for NATS: with its headers it must fit the broker's \
                 max_payload of {} bytes. Send it over HTTP instead: \
                 curl --data-binary @FILE localhost:7070/in/SOURCE/KEY",
                self.max_payload()
            );
        }
        Ok(OutgoingMessage { id, headers, body })
    }

    /// Stores the message, retrying for a few seconds, and returns its sequence in INBOX. With a
    /// config file, it creates the pipeline if that is missing.
    pub async fn store(&self, message: &OutgoingMessage) -> Result<u64> {
        let Pipeline { broker, config, configured } = self.pipeline;
        let start = Instant::now();
        loop {
            let (headers, body) = (Some(message.header_map()), message.body.clone());
            let error = match broker.store_with_headers(&self.subject, headers, body).await {
                Ok(seq) => return Ok(seq),
                Err(error) => error,
            };
            if error.is_full() {
                bail!("the inbox is full ({error}); let it drain, or send over HTTP, which spools");
            }
            if error.is_fatal() || start.elapsed() > PATIENCE {
                return Err(match error {
                    BrokerError::TimedOut(_) => anyhow!(
                        "{error}, so the event may or may not be stored; \
                         it is safe to send again with --id {:?}",
                        message.id
                    ),
                    error => error.into(),
                });
            }
            if error.may_lack_stream()
                && let Err(cause) =
                    broker.stream_info(&broker.subjects().stream(Asset::Inbox)).await
                && cause.code() == Some(code::STREAM_NOT_FOUND)
            {
                if !configured {
                    bail!(
                        "the broker has no pipeline {:?}; start one of its services, \
                         or name its config with --config",
                        config.name
                    );
                }
                broker.create_missing(config).await?;
            }
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    }
}
