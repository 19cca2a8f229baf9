//! How much of JOURNAL each kind of decision may use.
//!
//! New work may fill half of it, and finishing work three quarters. The rest is for what lets it be
//! trimmed and keeps it led: the commits that take and name snapshots, claims and heartbeats.

use keylane_model::Safeguard;

/// The most that the broker stores with an entry: its subject, its header and their framing.
const ENTRY_OVERHEAD: u64 = 192;
/// New work stops joining a commit at this size, however large the journal is.
const COMMIT_BYTES: u64 = 2 << 20;

/// JOURNAL as the broker last reported it.
#[derive(Clone, Copy, Debug)]
pub struct JournalSize {
    pub bytes: u64,
    pub cap: u64,
    /// The `written` of the leader's last commit before it asked.
    pub written: u64,
}

pub(super) struct JournalRoom {
    size: JournalSize,
    /// The bytes of every entry that this leader has sealed.
    written: u64,
}

impl JournalRoom {
    /// There is no limit until the first measurement.
    pub fn new() -> Self {
        Self { size: JournalSize { bytes: 0, cap: u64::MAX, written: 0 }, written: 0 }
    }

    pub fn handle_measured(&mut self, size: JournalSize) {
        self.size = size;
    }

    pub fn note_entry(&mut self, bytes: usize) {
        self.written += bytes as u64 + ENTRY_OVERHEAD;
    }

    pub fn written(&self) -> u64 {
        self.written
    }

    pub fn cap(&self) -> u64 {
        self.size.cap
    }

    /// At least what JOURNAL holds once all that is sealed is stored.
    fn used(&self) -> u64 {
        self.size.bytes + (self.written - self.size.written)
    }

    pub fn fits_new_work(&self, bytes: u64) -> bool {
        self.used() + bytes < self.cap() / 2
    }

    pub fn fits_finishing(&self, bytes: u64) -> bool {
        self.used() + bytes < self.cap() / 4 * 3 || !Safeguard::JournalRoom.holds()
    }

    /// New work joins a commit up to this size, and finishing work up to twice as much.
    pub fn commit_bytes(&self) -> u64 {
        COMMIT_BYTES.min(self.cap() / 32)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_was_written_since_a_measurement_counts_until_the_next() {
        let mut room = JournalRoom::new();
        room.handle_measured(JournalSize { bytes: 40_000, cap: 100_000, written: 0 });
        assert!(room.fits_new_work(9_000) && !room.fits_new_work(10_000));
        room.note_entry(10_000);
        assert!(!room.fits_new_work(0) && room.fits_finishing(0));
        let written = room.written();
        room.note_entry(25_000);
        assert!(!room.fits_finishing(0));
        room.handle_measured(JournalSize { bytes: 0, cap: 100_000, written });
        assert!(room.fits_new_work(24_000) && !room.fits_new_work(25_000));
    }
}
