//! The stream and subjects that the baselines use on the broker.

use keylane_service::broker::Broker;

pub fn stream_name(broker: &Broker) -> String {
    format!("{}_BASELINE", broker.subjects().name())
}

pub fn subject(broker: &Broker, partition: impl std::fmt::Display) -> String {
    format!("{}.baseline.{partition}", broker.subjects().name())
}
