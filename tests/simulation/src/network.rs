//! Messages on their way, and plain NATS. A connection keeps its messages in order.

use std::{hash::Hash, sync::atomic::Ordering::Relaxed, time::Duration};

use async_nats::{Message, StatusCode};
use keylane_model::subjects::Asset;
use keylane_service::transport::Outgoing;
use tokio::sync::{mpsc, oneshot};

use crate::{
    broker::{Handled, message, status},
    process::Output,
    world::{Endpoint, World},
};

const BROKER_TICK: Duration = Duration::from_millis(250);
const UP: usize = 0;
const DOWN: usize = 1;

impl World {
    /// Nothing gets through until then. Once the client notices, what was on its way is lost, and
    /// what it sends from then on waits for the next connection.
    pub fn cut(&mut self, index: usize, unnoticed: Duration, until: Duration) {
        let machine = &mut self.machines[index];
        machine.cut_until = machine.cut_until.max(until);
        self.calm_from = self.calm_from.max(until);
        if unnoticed.is_zero() {
            self.disconnect(index);
        } else if self.now + unnoticed < until {
            self.after(unnoticed, move |world| world.disconnect(index));
        }
        self.at(until, move |world| {
            let machine = &world.machines[index];
            if let Some(process) = machine.process.as_ref().filter(|_| machine.cut_until <= until) {
                process.wire().connected.store(true, Relaxed);
            }
        });
    }

    fn disconnect(&mut self, index: usize) {
        self.machines[index].epoch += 1;
        let Some(wire) = self.machines[index].process.as_ref().map(|it| it.wire().clone()) else {
            return;
        };
        wire.connected.store(false, Relaxed);
        self.hand(index, move || wire.disconnects.send_modify(|count| *count += 1));
    }

    fn goes_wrong(&mut self, per_mille: u32) -> bool {
        let strikes = self.is_stormy() && self.workload.operator.is_some();
        per_mille > 0 && strikes && self.dice.within(0..1000) < per_mille
    }

    /// When the next message in this direction arrives.
    fn arrival(&mut self, end: Endpoint, direction: usize) -> Duration {
        let slow = self.goes_wrong(self.plan.slow);
        let latency = self.dice.millis(if slow { 5..80 } else { 1..3 });
        let machine = &mut self.machines[end.machine];
        let last = &mut machine.arrivals.entry(end.connection).or_default()[direction];
        *last = (*last).max(self.now.max(machine.cut_until) + latency);
        *last
    }

    /// The step is lost if the machine's connections drop first.
    fn in_flight(&mut self, end: Endpoint, at: Duration, step: impl FnOnce(&mut Self) + 'static) {
        let epoch = self.machines[end.machine].epoch;
        self.at(at, move |world| {
            if world.machines[end.machine].epoch == epoch {
                step(world);
            }
        });
    }

    pub fn send_up(&mut self, from: Endpoint, output: Output) {
        let (sent, answer) = match output {
            Output::Publish(sent, answer) => (sent, answer),
            Output::Subscribe(subject, sender) => {
                let subscribers = self.subscriptions.entry(subject.to_string()).or_default();
                subscribers.retain(|(_, sender)| !sender.is_closed());
                return subscribers.push((from, sender));
            }
        };
        let at = self.arrival(from, UP);
        if !self.goes_wrong(self.plan.lossy) {
            return self.in_flight(from, at, move |world| world.receive(from, sent, answer));
        }
        // A cluster may lose a write, or apply it long after its sender gave up and tried again.
        self.workload.disturbed = true;
        let Some(asset) = self.broker.captures(&sent.subject) else { return };
        let late = at + self.dice.millis(0..4000);
        self.calm_from = self.calm_from.max(late);
        match self.dice.within(0..3) {
            0 => {}
            1 if matches!(
                asset,
                Asset::Journal | Asset::Control | Asset::Work | Asset::History
            ) =>
            {
                let (subject, headers) = (sent.subject.clone(), sent.headers.clone());
                let copy =
                    Outgoing { subject, reply: None, headers, payload: sent.payload.clone() };
                self.in_flight(from, at, move |world| world.receive(from, sent, answer));
                self.in_flight(from, late, move |world| world.receive(from, copy, None));
            }
            _ => self.in_flight(from, late, move |world| world.receive(from, sent, answer)),
        }
    }

    fn send_down(&mut self, to: Endpoint, deliver: impl FnOnce() + 'static) {
        if self.goes_wrong(self.plan.lossy) {
            self.workload.disturbed = true;
        } else if self.is_connected(to) {
            let at = self.arrival(to, DOWN);
            self.in_flight(to, at, move |world| {
                if world.machines[to.machine].life == to.life {
                    world.hand(to.machine, deliver);
                }
            });
        }
    }

    fn is_connected(&self, end: Endpoint) -> bool {
        let machine = &self.machines[end.machine];
        let process = machine.process.as_ref().filter(|_| machine.life == end.life);
        process.is_some_and(|process| process.wire().connected.load(Relaxed))
    }

    fn receive(
        &mut self,
        from: Endpoint,
        sent: Outgoing,
        answer: Option<oneshot::Sender<Message>>,
    ) {
        let (payload, now) = (&sent.payload, self.true_time());
        (now, sent.subject.as_str(), payload.len(), &payload[..payload.len().min(64)])
            .hash(&mut self.traffic);
        let reply = match self.broker.handle(&sent, now) {
            Handled::Answer(json) => Some(message("", json)),
            Handled::Silently => None,
            Handled::NotMine => {
                let (reply, headers) = (sent.reply.clone(), sent.headers);
                let heard = self.publish(
                    &sent.subject,
                    Message { reply, headers, ..message(&sent.subject, sent.payload) },
                );
                (!heard).then(|| status("", StatusCode::NO_RESPONDERS))
            }
        };
        match (reply, answer, sent.reply) {
            (Some(reply), Some(answer), _) => self.send_down(from, || drop(answer.send(reply))),
            (Some(reply), None, Some(subject)) => {
                _ = self.publish(&subject.clone(), Message { subject, ..reply })
            }
            _ => {}
        }
        self.settle_broker();
    }

    /// Services subscribe to whole subjects, or with a `*` at the end.
    fn subscribers(&self, subject: &str) -> Vec<(Endpoint, mpsc::UnboundedSender<Message>)> {
        let wildcard = subject.rsplit_once('.').map(|(parent, _)| format!("{parent}.*"));
        let patterns = [subject].into_iter().chain(wildcard.as_deref());
        let all = patterns.filter_map(|pattern| self.subscriptions.get(pattern)).flatten();
        all.filter(|(end, sender)| !sender.is_closed() && self.is_connected(*end))
            .cloned()
            .collect()
    }

    /// Returns whether anyone listens.
    fn publish(&mut self, subject: &str, message: Message) -> bool {
        let subscribers = self.subscribers(subject);
        for (end, sender) in subscribers.iter().cloned() {
            let message = message.clone();
            self.send_down(end, move || drop(sender.send(message)));
        }
        !subscribers.is_empty()
    }

    /// Shows the checkers what has changed, and delivers what consumers now can.
    pub fn settle_broker(&mut self) {
        let changes = self.broker.take_changes();
        if changes.is_empty() {
            return;
        }
        for change in changes {
            self.check.observe(change, &self.broker, self.now);
        }
        self.serve_consumers();
    }

    fn serve_consumers(&mut self) {
        let (mut broker, now) = (std::mem::take(&mut self.broker), self.true_time());
        let messages = broker.serve_consumers(now, &|inbox| !self.subscribers(inbox).is_empty());
        self.broker = broker;
        messages.into_iter().for_each(|(inbox, message)| _ = self.publish(&inbox, message));
    }

    pub fn tick_broker(&mut self) {
        self.serve_consumers();
        self.after(BROKER_TICK, Self::tick_broker);
    }
}
