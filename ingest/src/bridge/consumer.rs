//! The durable consumer that a bridge keeps on a user's stream: the only thing that it adds there.

use keylane_service::broker::{Broker, ConsumerInfo, ConsumerKind};

/// The metadata that names the pipeline that a consumer belongs to.
const OWNER: &str = "keylane.pipeline";

/// No pipeline or source has a tilde in its name, so no two bridges share a consumer.
pub(super) fn name(broker: &Broker, source: &str) -> String {
    format!("{}~{source}", broker.subjects().name())
}

pub(super) fn bucket_stream(bucket: &str) -> String {
    format!("KV_{bucket}")
}

/// A bridge's consumer. Without `from`, it starts at the stream's beginning.
pub(super) fn kind<'a>(broker: &'a Broker, filter: &'a str, from: Option<u64>) -> ConsumerKind<'a> {
    let description = "A bridge of Keylane. `keylane destroy` removes it.";
    ConsumerKind::Labelled {
        filter,
        from,
        description,
        metadata: (OWNER, broker.subjects().name()),
    }
}

/// Whether one of this pipeline's bridges created the consumer.
pub(super) fn is_ours(broker: &Broker, consumer: &ConsumerInfo) -> bool {
    consumer.metadata(OWNER) == Some(broker.subjects().name())
        && consumer.name.starts_with(&name(broker, ""))
}
