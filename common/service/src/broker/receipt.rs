//! A delivery's ack subject: what it says of the message, and acking through it.

use async_nats::Subject;
use bytes::Bytes;
use keylane_model::Time;

use super::{error::BrokerError, handle::Broker};

/// What is needed to ack one delivery. Two deliveries of one message have equal receipts.
#[derive(Clone, Debug)]
pub struct Receipt {
    subject: Subject,
    seq: u64,
    /// When the message was stored. A restored stream uses sequences again, and this tells the
    /// two messages apart.
    nanos: u64,
    /// Its place among the consumer's deliveries, from 1.
    pub(super) delivery: u64,
}

impl Receipt {
    /// Reads `$JS.ACK.STREAM.CONSUMER.TRIES.SEQ.DELIVERY.NANOS.PENDING`.
    pub(super) fn parse(subject: Subject) -> Option<Self> {
        let tokens = subject.strip_prefix("$JS.ACK.")?;
        // Newer servers may put a domain and an account first.
        let skipped = if tokens.bytes().filter(|&byte| byte == b'.').count() > 6 { 5 } else { 3 };
        let mut numbers = tokens.split(['.']).skip(skipped).map(|token| token.parse::<u64>().ok());
        let (seq, delivery, nanos) = (numbers.next()??, numbers.next()??, numbers.next()??);
        Some(Self { subject, seq, nanos, delivery })
    }

    /// The message's sequence in its stream.
    pub fn seq(&self) -> u64 {
        self.seq
    }

    pub(super) fn time(&self) -> Time {
        Time(self.nanos / 1000)
    }
}

impl PartialEq for Receipt {
    fn eq(&self, other: &Self) -> bool {
        (self.seq, self.nanos) == (other.seq, other.nanos)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ack {
    /// The message is dealt with.
    Done,
    /// It is still being worked on, so the wait for its ack starts again.
    InProgress,
    /// It should be delivered again now.
    Redeliver,
}

impl Broker {
    /// Sends an ack, and does not wait for the server to confirm it. If it is lost, the message is
    /// delivered again.
    pub async fn ack(&self, receipt: Receipt, ack: Ack) -> Result<(), BrokerError> {
        let payload: &[u8] = match ack {
            Ack::Done => b"",
            Ack::InProgress => b"+WPI",
            Ack::Redeliver => b"-NAK",
        };
        let sent = self.client.publish(receipt.subject, Bytes::from_static(payload)).await;
        sent.map_err(|error| BrokerError::Unreachable(error.to_string()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(subject: &'static str) -> Option<Receipt> {
        Receipt::parse(subject.into())
    }

    #[test]
    fn both_forms_of_ack_subject_are_read() {
        for subject in ["$JS.ACK.S.c.2.42.9.1700.3", "$JS.ACK.hub.account.S.c.2.42.9.1700.3"] {
            let receipt = parse(subject).unwrap();
            assert_eq!((receipt.seq(), receipt.delivery, receipt.time()), (42, 9, Time(1)));
        }
        for subject in ["_INBOX.S.c.2.42.9.1700.3", "$JS.ACK.S.c.2.42", "$JS.ACK.S.c.2.x.9.1700.3"]
        {
            assert_eq!(parse(subject), None, "{subject}");
        }
    }

    #[test]
    fn two_deliveries_of_one_message_have_equal_receipts() {
        let first = parse("$JS.ACK.WORK.default_0.1.42.7.1700.0");
        assert_eq!(first, parse("$JS.ACK.WORK.default_0.2.42.9.1700.3"));
        assert_ne!(first, parse("$JS.ACK.WORK.default_0.1.43.7.1700.0"));
        assert_ne!(first, parse("$JS.ACK.WORK.default_0.1.42.7.1800.0"));
    }
}
