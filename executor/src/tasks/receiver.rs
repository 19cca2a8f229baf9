//! Pulls the slot's WORK messages, and starts what the ledger lets through.

use std::{
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use async_nats::{Message, StatusCode, Subject};
use futures_util::StreamExt;
use keylane_model::{
    codec,
    subjects::Asset,
    wire::{Task, Verdict, Work},
};
use keylane_service::broker::{BrokerError, Lookup, Retry, code};
use metrics::Gauge;
use serde_json::{Value, json};
use tokio::time::{Instant, MissedTickBehavior, interval};
use tokio_util::sync::CancellationToken;
use tracing::{error, warn};

use super::{
    ledger::{Instruction, result_without_running},
    receipt::Receipt,
};
use crate::{
    state::{ExecutorState, disconnected},
    tenure::Tenure,
};

pub(crate) const HEALTH: &str = "executor's tasks";
const ACK_WAIT: Duration = Duration::from_secs(30);
/// Messages that one pull asks for. Two pulls are out, so that one is while the other is renewed.
const PULL: usize = 256;
/// Between pulls when idle. Each lasts for two ticks, and the server says when it ends.
const TICK: Duration = Duration::from_millis(500);
/// Ticks between looks for messages that the consumer does not deliver.
const AUDIT_TICKS: u32 = 6;
/// Ticks without a word from the server, after which the consumer is looked at.
const SILENT_TICKS: u32 = 8;
const LOOK_TIMEOUT: Duration = Duration::from_secs(2);

struct TaskReceiver {
    executor: Arc<ExecutorState>,
    tenure: Arc<Tenure>,
    stream: String,
    subject: String,
    consumer: String,
    tasks: Gauge,
}

/// Runs until it is dropped.
pub(crate) async fn run(executor: Arc<ExecutorState>, tenure: Arc<Tenure>) {
    let subjects = executor.broker.subjects();
    let receiver = TaskReceiver {
        stream: subjects.stream(Asset::Work),
        subject: subjects.work(&executor.pool, tenure.slot),
        consumer: subjects.work_consumer(&executor.pool, tenure.slot),
        tasks: crate::metrics::tasks(),
        executor,
        tenure,
    };
    tokio::join!(receiver.pull_for_ever(), receiver.mark_in_progress());
}

impl TaskReceiver {
    async fn pull_for_ever(&self) {
        let (broker, health) = (&self.executor.broker, &self.executor.service.health);
        let mut retry = Retry::new("cannot pull tasks; trying again");
        loop {
            let error = match self.ensure_consumer().await {
                Ok(()) => {
                    health.ready(HEALTH);
                    let mut disconnects = broker.disconnects();
                    tokio::select! {
                        Err(error) = self.pull(&mut retry) => error,
                        _ = disconnects.changed() => disconnected(),
                    }
                }
                Err(error) => error,
            };
            health.not_ready(HEALTH, error.to_string());
            self.executor.check_streams.notify_one();
            retry.failed(&error).await;
        }
    }

    /// Creates the consumer if it is missing. An existing one is left alone, since an operator may
    /// have tuned it.
    async fn ensure_consumer(&self) -> Result<(), BrokerError> {
        let Self { executor, stream, subject, consumer, .. } = self;
        if !executor.broker.is_connected() {
            return Err(disconnected());
        }
        match self.consumer_call("INFO").await {
            Err(error) if error.code() == Some(code::CONSUMER_NOT_FOUND) => {}
            found => return found.map(drop),
        }
        let config = json!({
            "durable_name": consumer,
            "filter_subject": subject,
            "deliver_policy": "all",
            "ack_policy": "explicit",
            "ack_wait": ACK_WAIT.as_nanos(),
            // The offered room already bounds the tasks. A limit here could keep a cancel waiting
            // behind the task that it cancels.
            "max_ack_pending": -1,
        });
        let call = format!("CONSUMER.CREATE.{stream}.{consumer}.{subject}");
        let request = json!({ "stream_name": stream, "config": config });
        executor.broker.api::<Value>(&call, request).await.map(drop)
    }

    /// Pulls until an error, after which the consumer must be checked.
    async fn pull(&self, retry: &mut Retry) -> Result<(), BrokerError> {
        let broker = &self.executor.broker;
        let trouble = |what: String| BrokerError::Unreachable(what);
        let inbox = Subject::from(broker.client().new_inbox());
        let subscription = broker.client().subscribe(inbox.clone()).await;
        let mut messages = subscription.map_err(|error| trouble(error.to_string()))?;
        let call = format!("CONSUMER.MSG.NEXT.{}.{}", self.stream, self.consumer);
        let next = Subject::from(broker.api_subject(&call));
        let request = json!({ "batch": PULL, "expires": (2 * TICK).as_nanos() }).to_string();
        let ask = async || {
            let asked = broker.client().publish_with_reply(
                next.clone(),
                inbox.clone(),
                request.clone().into(),
            );
            asked.await.map_err(|error| trouble(error.to_string()))
        };
        let mut ticks = interval(TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let (mut delivered, mut silent_ticks, mut idle_ticks) = (0, 0, 0);
        let mut suspect = false;
        ask().await?;
        loop {
            tokio::select! {
                biased;
                _ = ticks.tick() => {
                    (silent_ticks, idle_ticks) = (silent_ticks + 1, idle_ticks + 1);
                    if silent_ticks > SILENT_TICKS {
                        let step = "if this lasts, check this user's permissions";
                        return Err(trouble(format!("nothing answers on {next}; {step}")));
                    }
                    ask().await?;
                    if idle_ticks % AUDIT_TICKS == 0 {
                        // Once may be a message that is on its way.
                        let stranded = self.finds_stranded().await?;
                        if stranded && suspect {
                            self.replace_consumer().await?;
                        }
                        suspect = stranded && !suspect;
                    }
                }
                message = messages.next() => {
                    silent_ticks = 0;
                    match message.ok_or_else(disconnected)? {
                        Message { reply: Some(reply), payload, .. } => {
                            (delivered, idle_ticks, suspect) = (delivered + 1, 0, false);
                            if delivered % PULL == 0 {
                                ask().await?;
                            }
                            self.handle(Receipt(reply), &payload).await;
                        }
                        Message { status: Some(StatusCode::TIMEOUT), .. } => retry.succeeded(),
                        Message { description, .. } => {
                            let why = description.unwrap_or_else(|| "it is gone".into());
                            return Err(trouble(format!("the consumer {}: {why}", self.consumer)));
                        }
                    }
                }
            }
        }
    }

    /// Whether the slot's last message is neither here nor due to be delivered again. After a
    /// stream has lost its end, a consumer may be ahead of it and skip what comes next.
    async fn finds_stranded(&self) -> Result<bool, BrokerError> {
        let broker = self.executor.broker.with_timeout(LOOK_TIMEOUT);
        let last = broker.message(&self.stream, Lookup::LastOn(&self.subject)).await?;
        let Some(seq) = last.map(|last| last.seq.to_string()) else { return Ok(false) };
        let here = self.in_progress();
        if here.iter().any(|receipt| receipt.message().0 == Some(&seq)) {
            return Ok(false);
        }
        let awaiting_ack = self.consumer_call("INFO").await?["num_ack_pending"].as_u64();
        Ok(awaiting_ack <= Some(here.len() as u64))
    }

    /// Deleting the consumer leaves its messages in WORK, and the ledger recognises those that come
    /// again.
    async fn replace_consumer(&self) -> Result<(), BrokerError> {
        warn!(
            consumer = self.consumer,
            "a stored message is not being delivered; replacing the consumer"
        );
        self.consumer_call("DELETE").await?;
        self.ensure_consumer().await
    }

    async fn consumer_call(&self, verb: &str) -> Result<Value, BrokerError> {
        let call = format!("CONSUMER.{verb}.{}.{}", self.stream, self.consumer);
        self.executor.broker.with_timeout(LOOK_TIMEOUT).api(&call, Value::Null).await
    }

    async fn handle(&self, receipt: Receipt, payload: &[u8]) {
        let broker = &self.executor.broker;
        let work: Work = match codec::decode(payload) {
            Ok(work) => work,
            Err(error @ codec::CodecError::Newer(_)) => {
                // Its tasks go to other executors once this one has released the slot.
                self.executor
                    .too_old
                    .get_or_init(|| format!("cannot read {}: {error}", self.subject));
                return self.executor.service.drain.cancel();
            }
            Err(error) => {
                error!(subject = self.subject, %error, "cannot read a message of tasks");
                return receipt.ack(broker).await;
            }
        };
        let earlier;
        let tenure = if work.tenure == self.tenure.id {
            &self.tenure
        } else {
            // An earlier tenure of this process can still report that it never started the task.
            earlier = self.executor.tenures().into_iter().find(|own| own.id == work.tenure);
            match &earlier {
                Some(earlier) => earlier,
                // While our lease holds, any other tenure of this slot has ended.
                None if self.tenure.is_held() => return receipt.ack(broker).await,
                None => return receipt.answer(broker, b"-NAK").await,
            }
        };
        let handled = tenure.ledger.handle_work(receipt, work.orders);
        self.tasks.increment(handled.instructions.len() as f64);
        for instruction in handled.instructions {
            match instruction {
                Instruction::Start(task, cancel) => self.start(tenure.clone(), task, cancel),
                Instruction::Report(result) => tenure.report(result),
            }
        }
        if let Some(receipt) = handled.ack {
            receipt.ack(broker).await;
        }
    }

    fn start(&self, tenure: Arc<Tenure>, task: Box<Task>, cancel: CancellationToken) {
        let executor = self.executor.clone();
        if !task.idempotent {
            tenure.unleased.fetch_add(1, Ordering::SeqCst);
        }
        tokio::spawn(async move {
            let result = match executor.concurrency.enter().await {
                Some(_permit) => executor.runner.run(&task, &tenure, &cancel).await,
                None => {
                    result_without_running(task.number, task.seq, task.fence, Verdict::NotStarted)
                }
            };
            if !task.idempotent {
                tenure.unleased.fetch_sub(1, Ordering::SeqCst);
                if tenure.lost.is_cancelled() {
                    executor.offer_changed.notify_one();
                }
            }
            tenure.report(result);
        });
    }

    fn in_progress(&self) -> Vec<Receipt> {
        self.executor.tenures().iter().flat_map(|tenure| tenure.ledger.in_progress()).collect()
    }

    async fn mark_in_progress(&self) {
        let mut ticks = tokio::time::interval_at(Instant::now() + ACK_WAIT / 4, ACK_WAIT / 4);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            ticks.tick().await;
            if self.executor.broker.is_connected() {
                for receipt in self.in_progress() {
                    receipt.answer(&self.executor.broker, b"+WPI").await;
                }
            }
        }
    }
}
