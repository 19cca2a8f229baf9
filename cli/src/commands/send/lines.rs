//! `send --lines`: many events, pipelined on one connection and so stored in order.

use std::{
    future::IntoFuture,
    io::{self, BufRead, BufReader, Read},
    time::Duration,
};

use anyhow::{Context, Result, anyhow};
use bytes::Bytes;
use encoding_rs_io::DecodeReaderBytesBuilder;
use futures_util::{
    FutureExt, StreamExt,
    future::BoxFuture,
    stream::{FuturesOrdered, FuturesUnordered},
};
use indicatif::ProgressBar;
use keylane_model::{Outcome, Protocol};
use keylane_service::{
    broker::BrokerError,
    client::{self, Waiter},
};
use serde_json::json;
use tokio::{sync::mpsc, time::timeout};

use super::{
    bundle::{self, Bundle},
    flags::Args,
    message::{OutgoingMessage, Publisher},
    outcomes::{await_outcomes, is_dead, print_outcome},
};
use crate::{failure::Reported, output, output::describe::count, pipeline::Pipeline};

/// Messages that are published and not yet acked.
const IN_FLIGHT: usize = 128;
/// Lines that are read and not yet sent.
const READ_AHEAD: usize = 512;
/// How long the coordinator gets to say whether it reads messages with many events.
const ASK_WITHIN: Duration = Duration::from_secs(2);
/// Lines whose outcomes are awaited: a full batch of the largest size.
const AWAITED: usize = 10_000;
/// After a failure, how long each remaining ack is waited for.
const LAST_ACKS: Duration = Duration::from_secs(2);

/// A line and its number. Numbers start at 1 and count blank lines too.
type NumberedLine = (u64, Bytes);

struct LineSender<'a> {
    pipeline: &'a Pipeline,
    sender: &'a Publisher<'a>,
    args: &'a Args,
    jetstream: async_nats::jetstream::Context,
    /// Whether lines may share a message, once that was asked.
    bundles: Option<bool>,
    /// For each message: its first line, and how many events it stored.
    acks: FuturesOrdered<BoxFuture<'static, (u64, Result<u64>)>>,
    waits: FuturesUnordered<BoxFuture<'static, Result<Vec<Outcome>, BrokerError>>>,
    bar: ProgressBar,
    stored: u64,
    ended: u64,
    dead: u64,
}

pub async fn run(
    pipeline: &Pipeline,
    sender: &Publisher<'_>,
    args: &Args,
    input: Box<dyn Read + Send>,
) -> Result<()> {
    let (lines, receiver) = mpsc::channel(READ_AHEAD);
    let longest = sender.max_payload() as u64;
    std::thread::spawn(move || {
        read_lines(input, longest, |line| lines.blocking_send(line).is_ok())
    });
    let mut run = LineSender {
        pipeline,
        sender,
        args,
        jetstream: async_nats::jetstream::new(pipeline.broker.client().nats().clone()),
        bundles: None,
        acks: FuturesOrdered::new(),
        waits: FuturesUnordered::new(),
        bar: output::progress(None),
        stored: 0,
        ended: 0,
        dead: 0,
    };
    let result = match args.wait {
        true => await_outcomes(pipeline, args.timeout, run.send_all(receiver)).await,
        false => run.send_all(receiver).await,
    };
    run.bar.finish_and_clear();
    let events = count(run.stored, "event");
    result.with_context(|| format!("stored {events}, but then"))?;
    match (args.format.json, args.wait) {
        (true, true) => {}
        (true, false) => output::json_line(&json!({ "sent": run.stored }))?,
        (false, true) => output::line(format!("Sent {events}; {} dead.", run.dead)),
        (false, false) => output::line(format!("Sent {events}.")),
    }
    if run.dead > 0 { Err(Reported.into()) } else { Ok(()) }
}

impl LineSender<'_> {
    async fn send_all(
        &mut self,
        mut lines: mpsc::Receiver<io::Result<NumberedLine>>,
    ) -> Result<()> {
        let (mut open, mut read) = (true, Vec::new());
        let failure = loop {
            let room = self.acks.len() < IN_FLIGHT && self.waits.len() < AWAITED;
            tokio::select! {
                biased;
                Some((line, ack)) = self.acks.next() => match ack {
                    Ok(events) => self.stored += events,
                    Err(error) => break error.context(format!("line {line} was not acked")),
                },
                Some(outcomes) = self.waits.next() => self.report(&outcomes?)?,
                count = lines.recv_many(&mut read, READ_AHEAD), if open && room => {
                    open = count > 0;
                    if let Err(error) = self.send(std::mem::take(&mut read)).await {
                        break error;
                    }
                }
                else => return Ok(()),
            }
            if !self.bar.is_hidden() {
                self.show_progress(open);
            }
        };
        // Resending a line would put it after later lines, so only count the remaining acks. They
        // arrive in order, so once one has timed out there is no point in waiting long for the
        // others.
        while let Ok(Some((_, ack))) = timeout(LAST_ACKS, self.acks.next()).await {
            self.stored += ack.unwrap_or(0);
        }
        Err(anyhow!("{failure:#}. With --id, sending all lines again repeats none"))
    }

    /// Sends the lines up to the first that cannot be sent.
    async fn send(&mut self, lines: Vec<io::Result<NumberedLine>>) -> Result<()> {
        let (mut events, mut result) = (Vec::new(), Ok(()));
        for line in lines {
            match self.event(line).await {
                Ok(event) => events.push(event),
                Err(error) => {
                    result = Err(error);
                    break;
                }
            }
        }
        let bundles = match events.len() > 1 && self.may_bundle().await {
            true => bundle::pack(events),
            false => events.into_iter().map(Bundle::single).collect(),
        };
        for bundle in bundles {
            let line = bundle.first_line;
            self.publish(bundle).await.with_context(|| format!("line {line}"))?;
        }
        result
    }

    async fn event(&mut self, line: io::Result<NumberedLine>) -> Result<(u64, OutgoingMessage)> {
        let (line, body) = line.context("cannot read stdin")?;
        let waiter = match self.args.wait {
            true => Some(Waiter::new(&self.pipeline.broker).await?),
            false => None,
        };
        let message = self.sender.message(Some(line), body, waiter.as_ref());
        let message = message.with_context(|| format!("line {line}"))?;
        self.waits.extend(waiter.map(|waiter| waiter.outcomes().boxed()));
        Ok((line, message))
    }

    /// A coordinator of release 0.1 would run such a message as one event.
    async fn may_bundle(&mut self) -> bool {
        if self.bundles.is_none() {
            let answer = timeout(ASK_WITHIN, client::leader_protocol(&self.pipeline.broker)).await;
            self.bundles = Some(matches!(answer, Ok(Ok(protocol)) if protocol > Protocol::FIRST));
        }
        self.bundles == Some(true)
    }

    async fn publish(&mut self, Bundle { first_line, events, message }: Bundle) -> Result<()> {
        // With nothing in flight, trying again cannot change the order.
        if self.stored == 0 && self.acks.is_empty() {
            self.sender.store(&message).await?;
            self.stored += events;
            return Ok(());
        }
        let (subject, headers) = (self.sender.subject.clone(), message.header_map());
        let ack = self.jetstream.publish_with_headers(subject, headers, message.body).await?;
        // An error's own text already holds its cause.
        let ack = ack
            .into_future()
            .map(move |ack| ack.map(|_| events).map_err(|error| anyhow!("{error}")));
        self.acks.push_back(ack.map(move |ack| (first_line, ack)).boxed());
        Ok(())
    }

    fn report(&mut self, outcomes: &[Outcome]) -> Result<()> {
        self.ended += 1;
        self.dead += u64::from(outcomes.iter().any(is_dead));
        if self.args.format.json {
            return self.bar.suspend(|| outcomes.iter().try_for_each(output::json_line));
        }
        for outcome in outcomes.iter().filter(|outcome| is_dead(outcome)) {
            self.bar.suspend(|| print_outcome(outcome));
        }
        Ok(())
    }

    fn show_progress(&self, open: bool) {
        let more = if open { " so far" } else { "" };
        self.bar.set_message(match self.args.wait {
            true => format!("{} sent{more}, {} ended, {} dead", self.stored, self.ended, self.dead),
            false => format!("{} sent{more}", self.stored),
        });
    }
}

/// Passes each line that is not blank to `take`, until it returns false. A line longer than
/// `longest` is truncated.
fn read_lines(
    input: impl Read,
    longest: u64,
    mut take: impl FnMut(io::Result<NumberedLine>) -> bool,
) {
    let decoded = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(input);
    let mut input = BufReader::new(decoded);
    for number in 1.. {
        let mut line = Vec::new();
        let go_on = match input.by_ref().take(longest + 1).read_until(b'\n', &mut line) {
            Ok(0) => false,
            Ok(_) if line.trim_ascii().is_empty() => true,
            Ok(_) => {
                line.pop_if(|byte| *byte == b'\n');
                line.pop_if(|byte| *byte == b'\r');
                take(Ok((number, line.into())))
            }
            Err(error) => {
                take(Err(error));
                false
            }
        };
        if !go_on {
            return;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lines(input: &[u8]) -> Vec<NumberedLine> {
        let mut lines = Vec::new();
        read_lines(input, 100, |line| {
            lines.push(line.unwrap());
            true
        });
        lines
    }

    #[test]
    fn lines_are_read_as_windows_saves_them() {
        let text = "\u{feff}é \r\n\r\nlast";
        let utf16 =
            |unit: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(unit).collect::<Vec<u8>>();
        for input in [text.into(), utf16(u16::to_le_bytes), utf16(u16::to_be_bytes)] {
            assert_eq!(lines(&input), [(1, "é ".into()), (3, "last".into())]);
        }
    }

    #[test]
    fn other_bytes_pass_untouched() {
        assert_eq!(lines(b"a\xe9\n"), [(1, Bytes::from_static(b"a\xe9"))]);
    }
}
