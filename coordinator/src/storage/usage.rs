//! The size and cap of each stream, as last measured.

use std::collections::BTreeMap;

use keylane_core::journal::JournalSize;
use keylane_model::subjects::Asset;
use keylane_service::broker::StreamInfo;

/// A stream is missing until its first measurement.
#[derive(Default)]
pub struct StreamUsage {
    streams: BTreeMap<Asset, StreamInfo>,
    /// What the leader had written to JOURNAL before that was measured.
    journal_written: u64,
}

impl StreamUsage {
    pub fn note(&mut self, asset: Asset, info: StreamInfo, journal_written: u64) {
        if asset == Asset::Journal {
            self.journal_written = journal_written;
        }
        self.streams.insert(asset, info);
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Asset, &StreamInfo)> {
        self.streams.iter()
    }

    pub fn of(&self, asset: Asset) -> Option<&StreamInfo> {
        self.streams.get(&asset)
    }

    /// `u64::MAX` for a stream with no cap.
    pub fn cap(&self, asset: Asset) -> Option<u64> {
        self.of(asset).map(|info| info.cap().unwrap_or(u64::MAX))
    }

    pub fn journal(&self) -> Option<JournalSize> {
        let (bytes, cap) = (self.of(Asset::Journal)?.state.bytes, self.cap(Asset::Journal)?);
        Some(JournalSize { bytes, cap, written: self.journal_written })
    }

    /// Whether CONTROL should be trimmed as soon and as far as possible.
    pub fn control_is_crowded(&self) -> bool {
        let control = self.of(Asset::Control);
        control.is_some_and(|info| info.cap().is_some_and(|cap| info.state.bytes > cap / 4))
    }
}
