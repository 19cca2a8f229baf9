//! The size and cap of each stream, as last measured.

use keylane_model::subjects::Asset;
use keylane_service::broker::StreamInfo;

/// Empty until the first measurement.
#[derive(Default)]
pub struct StreamUsage(pub Vec<(Asset, StreamInfo)>);

impl StreamUsage {
    pub fn of(&self, asset: Asset) -> Option<&StreamInfo> {
        self.0.iter().find(|(own, _)| *own == asset).map(|(_, info)| info)
    }
}
