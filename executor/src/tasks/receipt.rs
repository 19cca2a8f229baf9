//! Acking a WORK message.

use async_nats::Subject;
use bytes::Bytes;
use keylane_service::broker::Broker;

/// A delivery's ack subject.
#[derive(Clone, Debug)]
pub(crate) struct Receipt(pub Subject);

impl Receipt {
    /// The message's sequence and time. A restored stream uses sequences again.
    pub fn message(&self) -> (Option<&str>, Option<&str>) {
        // Newer servers may put a domain and an account first.
        let names = if self.0.split('.').count() > 9 { 7 } else { 5 };
        let mut tokens = self.0.split('.').skip(names);
        (tokens.next(), tokens.nth(1))
    }

    pub async fn ack(self, broker: &Broker) {
        self.answer(broker, b"").await;
    }

    /// A lost answer only leads to a redelivery, which the ledger knows.
    pub async fn answer(self, broker: &Broker, answer: &'static [u8]) {
        let _ = broker.client().publish(self.0, Bytes::from_static(answer)).await;
    }
}

impl PartialEq for Receipt {
    fn eq(&self, other: &Self) -> bool {
        self.message() == other.message()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn two_deliveries_of_one_message_have_equal_receipts() {
        let receipt = |subject: &'static str| Receipt(subject.into());
        let first = receipt("$JS.ACK.WORK.default_0.1.42.7.1700.0");
        assert_eq!(first, receipt("$JS.ACK.WORK.default_0.2.42.9.1700.3"));
        assert_eq!(first, receipt("$JS.ACK.hub.account.WORK.default_0.2.42.9.1700.3"));
        assert_ne!(first, receipt("$JS.ACK.WORK.default_0.1.43.7.1700.0"));
        assert_ne!(first, receipt("$JS.ACK.WORK.default_0.1.42.7.1800.0"));
    }
}
