//! Pulls the slot's WORK messages, and starts what the ledger lets through.

use std::{sync::Arc, time::Duration};

use keylane_model::{
    codec,
    subjects::Asset,
    wire::{Task, TaskResult, Verdict, Work},
};
use keylane_service::broker::{
    Ack, BrokerError, Consumer, ConsumerKind, Delivery, DeliveryOrder, Lookup, PullEvent,
    PullLimits, PullRequest, Receipt, Retry, code,
};
use metrics::Gauge;
use tokio::time::{Instant, MissedTickBehavior, interval};
use tokio_util::sync::CancellationToken;
use tracing::{error, warn};

use super::{chain::ChainWait, ledger::Instruction};
use crate::{state::ExecutorState, tenure::Tenure};

pub(crate) const HEALTH: &str = "executor's tasks";
const ACK_WAIT: Duration = Duration::from_secs(30);
/// A pull request is sent at each tick, and another whenever one has been used up.
const TICK: Duration = Duration::from_millis(500);
/// Each lasts for two ticks, so that one is still open while the next is on its way.
const REQUEST: PullRequest = PullRequest {
    messages: 256,
    limit_bytes: false,
    wait: Some(TICK.saturating_mul(2)),
    heartbeat: None,
};
/// Idle ticks between checks for messages that the consumer does not deliver.
const AUDIT_TICKS: u32 = 6;
/// Ticks without any message from the server, after which the consumer is checked.
const SILENT_TICKS: u32 = 8;
const CHECK_TIMEOUT: Duration = Duration::from_secs(2);

struct TaskReceiver {
    executor: Arc<ExecutorState>,
    tenure: Arc<Tenure>,
    stream: String,
    subject: String,
    consumer: String,
    tasks: Gauge,
    chained_tasks: Gauge,
}

/// Runs until it is dropped.
pub(crate) async fn run(executor: Arc<ExecutorState>, tenure: Arc<Tenure>) {
    let subjects = executor.broker.subjects();
    let receiver = TaskReceiver {
        stream: subjects.stream(Asset::Work),
        subject: subjects.work(&executor.pool, tenure.slot),
        consumer: subjects.work_consumer(&executor.pool, tenure.slot),
        tasks: crate::metrics::tasks(),
        chained_tasks: crate::metrics::chained_tasks(),
        executor,
        tenure,
    };
    tokio::join!(receiver.pull_for_ever(), receiver.mark_in_progress());
}

impl TaskReceiver {
    async fn pull_for_ever(&self) {
        let (broker, health) = (&self.executor.broker, &self.executor.service.health);
        let mut retry = Retry::new("cannot pull tasks; trying again");
        let mut had_consumer = false;
        loop {
            let error = match self.ensure_consumer().await {
                Ok(limits) => {
                    had_consumer = true;
                    health.ready(HEALTH);
                    let mut disconnects = broker.disconnects();
                    tokio::select! {
                        Err(error) = self.pull(limits, &mut retry) => error,
                        _ = disconnects.changed() => BrokerError::disconnected(),
                    }
                }
                // Without a consumer, tasks for this slot would wait as long as it is held.
                Err(error) if error.code() == Some(code::TOO_MANY_CONSUMERS) && !had_consumer => {
                    return self.give_up(format!("cannot get a consumer for its tasks: {error}"));
                }
                Err(error) => error,
            };
            health.not_ready(HEALTH, error.to_string());
            self.executor.check_streams.notify_one();
            retry.failed(&error).await;
        }
    }

    /// Drains, and ends with this error. Its tasks go to other executors once the slot is released.
    fn give_up(&self, why: String) {
        self.executor.gave_up.get_or_init(|| why);
        self.executor.service.drain.cancel();
    }

    /// Creates the consumer if it is missing. An existing one is left alone, since an operator may
    /// have tuned it.
    async fn ensure_consumer(&self) -> Result<PullLimits, BrokerError> {
        let Self { executor, stream, subject, consumer, .. } = self;
        executor.broker.require_connection()?;
        if let Some(existing) = self.consumer().info().await? {
            return Ok(existing.limits());
        }
        let kind = ConsumerKind::WorkQueue { subject, ack_wait: ACK_WAIT };
        Ok(Consumer::new(&executor.broker, stream, consumer).create(kind).await?.limits())
    }

    /// Pulls until an error, after which the consumer must be checked.
    async fn pull(&self, limits: PullLimits, retry: &mut Retry) -> Result<(), BrokerError> {
        let mut pull = self.consumer().pull(&self.executor.broker, DeliveryOrder::Any).await?;
        pull.obey(limits);
        let mut ticks = interval(TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let (mut delivered, mut silent_ticks, mut idle_ticks) = (0, 0, 0);
        let mut suspect = false;
        pull.request(REQUEST).await?;
        loop {
            tokio::select! {
                biased;
                _ = ticks.tick() => {
                    (silent_ticks, idle_ticks) = (silent_ticks + 1, idle_ticks + 1);
                    if silent_ticks > SILENT_TICKS {
                        let step = "if this lasts, check this user's permissions";
                        let why = format!("nothing answers on {}; {step}", pull.subject());
                        return Err(BrokerError::Unreachable(why));
                    }
                    pull.request(REQUEST).await?;
                    if idle_ticks % AUDIT_TICKS == 0 {
                        // Act only the second time, as the message may just be on its way.
                        let stranded = self.finds_stranded().await?;
                        if stranded && suspect {
                            self.replace_consumer().await?;
                        }
                        suspect = stranded && !suspect;
                    }
                }
                event = pull.next() => {
                    silent_ticks = 0;
                    match event? {
                        PullEvent::Delivery(Delivery { message, receipt }) => {
                            (delivered, idle_ticks, suspect) = (delivered + 1, 0, false);
                            if delivered % pull.batch(REQUEST) == 0 {
                                pull.request(REQUEST).await?;
                            }
                            self.handle(receipt, &message.payload).await;
                        }
                        PullEvent::RequestEnded | PullEvent::Idle => retry.succeeded(),
                    }
                }
            }
        }
    }

    /// Whether the slot's last message is neither here nor due to be delivered again. After a
    /// stream has lost its end, a consumer may be ahead of it and skip what comes next.
    async fn finds_stranded(&self) -> Result<bool, BrokerError> {
        let broker = self.executor.broker.with_timeout(CHECK_TIMEOUT);
        let last = broker.message(&self.stream, Lookup::LastOn(&self.subject)).await?;
        let Some(seq) = last.map(|last| last.seq) else { return Ok(false) };
        let here = self.in_progress();
        if here.iter().any(|receipt| receipt.seq() == seq) {
            return Ok(false);
        }
        let gone = || BrokerError::Unreachable(format!("the consumer {} is gone", self.consumer));
        let info = self.consumer().info().await?.ok_or_else(gone)?;
        Ok(info.num_ack_pending <= here.len() as u64)
    }

    /// Deleting the consumer leaves its messages in WORK, and the ledger recognises those that come
    /// again.
    async fn replace_consumer(&self) -> Result<(), BrokerError> {
        warn!(
            consumer = self.consumer,
            "a stored message is not being delivered; replacing the consumer"
        );
        self.consumer().delete().await?;
        self.ensure_consumer().await.map(drop)
    }

    /// The slot's consumer, with a short time-out for each call.
    fn consumer(&self) -> Consumer {
        Consumer::new(
            &self.executor.broker.with_timeout(CHECK_TIMEOUT),
            &self.stream,
            &self.consumer,
        )
    }

    async fn ack(&self, receipt: Receipt, ack: Ack) {
        // A lost ack only leads to a redelivery, which the ledger recognises.
        let _ = self.executor.broker.ack(receipt, ack).await;
    }

    async fn handle(&self, receipt: Receipt, payload: &[u8]) {
        let work = match Work::decode(payload) {
            Ok(work) => work,
            Err(error @ codec::CodecError::Newer(_)) => {
                return self.give_up(format!("cannot read {}: {error}", self.subject));
            }
            Err(error) => {
                error!(subject = self.subject, %error, "cannot read a message of tasks");
                return self.ack(receipt, Ack::Done).await;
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
                None if self.tenure.is_held() => return self.ack(receipt, Ack::Done).await,
                None => return self.ack(receipt, Ack::Redeliver).await,
            }
        };
        tenure.leader_protocol.send_replace(work.protocol);
        let handled = tenure.ledger.handle_work(receipt, work.orders);
        let is_chained = |it: &&Instruction| matches!(it, Instruction::Start(.., Some(_)));
        let chained = handled.instructions.iter().filter(is_chained).count();
        self.tasks.increment((handled.instructions.len() - chained) as f64);
        self.chained_tasks.increment(chained as f64);
        for instruction in handled.instructions {
            match instruction {
                Instruction::Start(task, cancel, wait) => {
                    self.start(tenure.clone(), task, cancel, wait)
                }
                Instruction::Report(result) => tenure.report(result),
            }
        }
        if let Some(receipt) = handled.ack {
            self.ack(receipt, Ack::Done).await;
        }
    }

    fn start(
        &self,
        tenure: Arc<Tenure>,
        task: Box<Task>,
        cancel: CancellationToken,
        wait: Option<ChainWait>,
    ) {
        let executor = self.executor.clone();
        if !task.idempotent {
            tenure.unleased.insert(task.fence);
        }
        let wait = wait.map(|wait| (wait, self.tasks.clone(), self.chained_tasks.clone()));
        tokio::spawn(async move {
            let may_start = match wait {
                Some((wait, tasks, chained_tasks)) => {
                    let passes = wait.passes().await;
                    tasks.increment(1);
                    chained_tasks.decrement(1);
                    passes
                }
                None => true,
            };
            let permit = if may_start { executor.concurrency.enter().await } else { None };
            let result = match permit {
                Some(_permit) => executor.runner.run(&task, &tenure, &cancel).await,
                None => TaskResult::bare(task.number, task.seq, task.fence, Verdict::NotStarted),
            };
            if !task.idempotent {
                tenure.unleased.remove(&task.fence);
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
                    self.ack(receipt, Ack::InProgress).await;
                }
            }
        }
    }
}
