//! How much of the broker's disk each asset may take.
//!
//! The broker reserves a stream's cap when it is created, so no flood can take the room that the
//! journal needs to drain it. On a small broker or account all caps are halved until they fit.

use bytesize::ByteSize;
use keylane_config::Config;
use keylane_model::{
    ObjectStore,
    subjects::{Asset, OptionalAsset},
};
use serde_json::Value;

use super::error::{BrokerError, code};

const MIB: u64 = 1 << 20;
const GIB: u64 = 1 << 30;

/// The most times that the caps are halved.
pub const MOST_HALVINGS: u32 = 6;
/// Metadata of JOURNAL: how often the default caps were halved to fit.
pub const HALVINGS: &str = "keylane.halvings";

pub fn cap(asset: Asset, config: &Config, halvings: u32) -> u64 {
    let inbox = config.nats.inbox_size;
    let full = match asset {
        Asset::Inbox => return inbox.unwrap_or(GIB >> halvings),
        Asset::Journal | Asset::History => GIB,
        Asset::Control => 256 * MIB,
        Asset::Work => 512 * MIB,
        Asset::Objects(ObjectStore::Bodies) => GIB,
        // A backlog moves here from INBOX.
        Asset::Objects(ObjectStore::Aside) => 2 * inbox.unwrap_or(0).max(GIB),
        Asset::Objects(ObjectStore::Snapshots) => 3 * GIB,
    };
    match asset {
        // The cap must fit the largest body, or the spool could never drain past one.
        Asset::Objects(ObjectStore::Bodies | ObjectStore::Aside) => {
            (full >> halvings).max(config.ingest.max_body.saturating_mul(2))
        }
        _ => full >> halvings,
    }
}

pub fn total(config: &Config, halvings: u32) -> u64 {
    Asset::ALL.iter().map(|&asset| cap(asset, config, halvings)).fold(0, u64::saturating_add)
}

/// The smallest cap for a stream that holds `bytes`. It leaves room to go on writing, and is above
/// the `usual` cap only where an operator had raised that.
pub fn least(bytes: u64, usual: u64) -> u64 {
    if bytes > usual { bytes + bytes / 4 } else { usual.min(2 * bytes) }
}

/// It is not part of the [`total`]: such a stream takes only room that the others have left.
pub fn of_optional(asset: OptionalAsset, halvings: u32) -> u64 {
    match asset {
        OptionalAsset::Logs | OptionalAsset::Kept => GIB >> halvings,
    }
}

pub fn halvings_of(journal: &Value) -> u32 {
    let halvings = journal["metadata"][HALVINGS].as_str().and_then(|text| text.parse().ok());
    MOST_HALVINGS.min(halvings.unwrap_or(0))
}

pub fn lacks_room(error: &BrokerError) -> bool {
    match error {
        BrokerError::Api { code: code::NO_PEERS, description } => description.contains("storage"),
        _ => matches!(
            error.code(),
            Some(
                code::NO_STORAGE | code::ACCOUNT_FULL | code::SERVER_FULL | code::STREAM_TOO_LARGE
            )
        ),
    }
}

/// The error for a pipeline whose smallest caps do not fit.
pub fn no_room(error: &BrokerError, stream: &str, needed: u64) -> BrokerError {
    BrokerError::Unusable(format!(
        "cannot set up the stream {stream}: {error}. The pipeline needs {} of storage on each \
         replica; raise the account's quota or the server's max_file_store, \
         or lower nats.inbox_size or ingest.max_body",
        ByteSize(needed)
    ))
}
