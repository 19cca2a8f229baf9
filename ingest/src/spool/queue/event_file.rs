//! One file of the spool: a redb table from (entry, part) to bytes.
//!
//! Part 0 of an entry is its events, as a pack. A large body is taken out of the pack's last event
//! and follows in further parts, since redb rounds each value up to a power of two.

use std::{
    fs, io,
    panic::{AssertUnwindSafe, catch_unwind},
    path::Path,
};

use bytes::Bytes;
use keylane_model::{Body, Event, codec, codec::CodecError, limits::INLINE_BODY};
use redb::{Database, ReadableDatabase, ReadableTable, TableDefinition};

use crate::pack;

const PARTS: TableDefinition<(u64, u32), &[u8]> = TableDefinition::new("parts");
/// Just under 256 KiB, so that a part and its key fit one redb page.
const PART_BYTES: usize = 255 << 10;
const CACHE_BYTES: usize = 2 << 20;

#[derive(Debug, thiserror::Error)]
pub(super) enum FileError {
    /// An I/O error. It may be temporary, and does not mean that the file is damaged.
    #[error("{0}")]
    Disk(#[from] io::Error),
    #[error("{0}")]
    Damage(String),
}

impl From<redb::Error> for FileError {
    fn from(error: redb::Error) -> Self {
        use io::ErrorKind::{InvalidData, NotFound, UnexpectedEof};
        match error {
            redb::Error::Io(error)
                if !matches!(error.kind(), InvalidData | UnexpectedEof | NotFound) =>
            {
                Self::Disk(error)
            }
            redb::Error::PreviousIo | redb::Error::DatabaseAlreadyOpen => {
                Self::Disk(io::Error::other(error.to_string()))
            }
            other => Self::Damage(other.to_string()),
        }
    }
}

pub(super) struct EventFile {
    db: Database,
    /// The number of the next entry to be written.
    pub end: u64,
    /// The total size of its entries.
    pub bytes: u64,
}

/// Consecutive entries.
#[derive(Default)]
pub(super) struct Entries {
    pub events: Vec<Event>,
    /// The number of the entry after them.
    pub end: u64,
    pub bytes: u64,
}

impl EventFile {
    /// The file gets its name only once it is whole, so a crash leaves nothing that looks damaged.
    pub fn create(path: &Path) -> Result<Self, FileError> {
        let draft = path.with_file_name("draft");
        fs::File::create(&draft)?;
        let db = guarded(|| Ok(Database::builder().set_cache_size(CACHE_BYTES).create(&draft)?))?;
        let event_file = Self { db, end: 0, bytes: 0 };
        event_file.write(|_| Ok(()))?;
        fs::rename(&draft, path)?;
        super::folder::sync_name(path)?;
        Ok(event_file)
    }

    /// Verifies every checksum. Entries below `start` are not counted.
    pub fn open(path: &Path, start: u64) -> Result<Self, FileError> {
        guarded(|| {
            let mut builder = Database::builder();
            let db = builder.set_cache_size(CACHE_BYTES).set_check_integrity_on_open(true);
            let db = db.open(path)?;
            let (mut end, mut bytes) = (start, 0);
            for part in db.begin_read()?.open_table(PARTS)?.range((start, 0)..)? {
                let (key, value) = part?;
                end = key.value().0 + 1;
                bytes += value.value().len() as u64;
            }
            Ok(Self { db, end, bytes })
        })
    }

    /// Stores all of the events or none, and gives the bytes that they take.
    pub fn append(&mut self, events: &[Event]) -> Result<u64, FileError> {
        let (mut entry, mut bytes) = (self.end, 0);
        self.write(|table| {
            let runs = events.split_inclusive(|event| large_body(event).is_some());
            for events in runs.flat_map(pack::split) {
                let (pack, body) = encode(events);
                let parts = std::iter::once(&pack[..]).chain(body.chunks(PART_BYTES));
                for (index, part) in (0..).zip(parts) {
                    table.insert((entry, index), part)?;
                    bytes += part.len() as u64;
                }
                entry += 1;
            }
            Ok(())
        })?;
        self.end = entry;
        self.bytes += bytes;
        Ok(bytes)
    }

    /// Whole entries from `start`, until they take `enough` bytes.
    pub fn read(&self, start: u64, enough: u64) -> Result<Entries, FileError> {
        guarded(|| {
            let mut found = Entries { end: self.end, ..Entries::default() };
            let mut body = Vec::new();
            for part in self.db.begin_read()?.open_table(PARTS)?.range((start, 0)..)? {
                let (key, value) = part?;
                let ((entry, index), value) = (key.value(), value.value());
                if index > 0 {
                    body.extend_from_slice(value);
                } else if found.bytes >= enough {
                    found.end = entry;
                    break;
                } else {
                    restore(&mut found.events, &mut body);
                    let events = codec::decode::<Vec<Event>>(value);
                    found.events.extend(events.map_err(unreadable)?);
                }
                found.bytes += value.len() as u64;
            }
            restore(&mut found.events, &mut body);
            Ok(found)
        })
    }

    pub fn remove_below(&self, end: u64) -> Result<(), FileError> {
        self.write(|table| Ok(table.retain_in(..(end, 0), |_, _| false)?))
    }

    fn write(
        &self,
        change: impl FnOnce(&mut redb::Table<(u64, u32), &[u8]>) -> Result<(), redb::Error>,
    ) -> Result<(), FileError> {
        guarded(|| {
            let mut transaction = self.db.begin_write()?;
            // With a one-phase commit, redb would take damage to the last commit for a crash and
            // silently undo it.
            transaction.set_two_phase_commit(true);
            change(&mut transaction.open_table(PARTS)?)?;
            Ok(transaction.commit()?)
        })
    }
}

/// What a newer version wrote is not damage, so its file must stay where it is.
fn unreadable(error: CodecError) -> redb::Error {
    match error {
        CodecError::Newer(_) => redb::Error::Io(io::Error::new(io::ErrorKind::Unsupported, error)),
        CodecError::Damaged(_) => redb::Error::Corrupted(error.to_string()),
    }
}

/// redb may panic on a damaged page.
fn guarded<T>(work: impl FnOnce() -> Result<T, redb::Error>) -> Result<T, FileError> {
    match catch_unwind(AssertUnwindSafe(work)) {
        Ok(result) => Ok(result?),
        Err(_) => Err(FileError::Damage("a page makes no sense".into())),
    }
}

fn large_body(event: &Event) -> Option<&Bytes> {
    match &event.body {
        Body::Inline(body) if body.len() > INLINE_BODY => Some(body),
        Body::Inline(_) | Body::Object { .. } => None,
    }
}

fn encode(events: &[Event]) -> (Bytes, Bytes) {
    match events.split_last().and_then(|(last, rest)| Some((rest, last, large_body(last)?))) {
        Some((rest, last, body)) => {
            let last = Event { body: Body::default(), ..last.clone() };
            (codec::encode(&rest.iter().chain([&last]).collect::<Vec<_>>()), body.clone())
        }
        None => (codec::encode(events), Bytes::new()),
    }
}

fn restore(events: &mut [Event], body: &mut Vec<u8>) {
    if let Some(last) = events.last_mut().filter(|_| !body.is_empty()) {
        last.body = Body::Inline(std::mem::take(body).into());
    }
}
