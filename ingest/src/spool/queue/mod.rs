//! A queue of events in one folder of small redb files.
//!
//! - What [`Queue::append`] has accepted is synced, and is read back in order until it is removed.
//! - A crash may bring back what was removed, never lose what was not.
//! - A file is deleted once it is drained, so the disk comes back as the spool drains.
//! - A damaged file is reported and kept under another name; the others still drain.
//! - Only the first and the last file are open, so memory does not grow with the spool.

mod event_file;
mod folder;
#[cfg(test)]
mod tests;

use std::{collections::VecDeque, io, path::Path};

use event_file::{EventFile, FileError};
use folder::Folder;
use keylane_model::Event;

use crate::pack;

/// A file takes no more entries once this much was written to it.
const FILE_BYTES: u64 = 16 << 20;

pub(crate) struct Queue {
    folder: Folder,
    files: VecDeque<QueuedFile>,
    next_number: u64,
    /// The bytes that may still be appended to the last file. It is 0 for a file from an earlier
    /// run.
    room: u64,
    file_bytes: u64,
    pub damaged_files: usize,
}

struct QueuedFile {
    number: u64,
    /// Entries below this are drained, even if a full disk kept us from recording that.
    start: u64,
    state: FileState,
}

enum FileState {
    Open(EventFile),
    Closed { size: u64 },
}

/// The oldest events of the spool, up to some point.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Prefix {
    number: u64,
    end: u64,
    bytes: u64,
}

impl Queue {
    pub fn open(path: &Path) -> anyhow::Result<Self> {
        let folder = Folder::open(&std::path::absolute(path)?)?;
        let numbers = folder.file_numbers()?;
        let closed = |&number| QueuedFile {
            number,
            start: 0,
            state: FileState::Closed { size: folder.size(number) },
        };
        Ok(Self {
            files: numbers.iter().map(closed).collect(),
            next_number: numbers.last().map_or(0, |last| last + 1),
            room: 0,
            file_bytes: FILE_BYTES,
            damaged_files: folder.damaged_files(),
            folder,
        })
    }

    pub fn is_empty(&self) -> bool {
        self.files.is_empty()
    }

    /// The bytes that count against `spool_size`.
    pub fn bytes(&self) -> u64 {
        let bytes = |file: &QueuedFile| match &file.state {
            FileState::Open(event_file) => event_file.bytes,
            FileState::Closed { size } => *size,
        };
        self.files.iter().map(bytes).sum()
    }

    /// Stores the events with one commit. If the spool was empty, the result names all of it.
    pub fn append(&mut self, events: &[Event]) -> io::Result<Prefix> {
        self.folder.check_room(events.iter().map(pack::weight).sum())?;
        if self.room == 0 {
            self.start_file().map_err(io::Error::other)?;
        }
        let last = self.files.len() - 1;
        let QueuedFile { number, state: FileState::Open(event_file), .. } = &mut self.files[last]
        else {
            unreachable!("a file with room is open");
        };
        match event_file.append(events) {
            Ok(bytes) => {
                self.room = self.room.saturating_sub(bytes);
                Ok(Prefix { number: *number, end: event_file.end, bytes })
            }
            Err(fault) => {
                self.close(last);
                Err(io::Error::other(fault))
            }
        }
    }

    /// The oldest events: about `enough` bytes of them, or `None` if the spool is empty.
    pub fn peek(&mut self, enough: u64) -> io::Result<Option<(Vec<Event>, Prefix)>> {
        while let Some(first) = self.files.front_mut() {
            let number = first.number;
            match first.read(&self.folder, enough) {
                Ok(entries) if entries.events.is_empty() => self.delete_first(),
                Ok(event_file::Entries { events, end, bytes }) => {
                    return Ok(Some((events, Prefix { number, end, bytes })));
                }
                Err(FileError::Damage(cause)) => self.set_first_aside(&cause)?,
                Err(FileError::Disk(error)) => {
                    self.close(0);
                    return Err(error);
                }
            }
        }
        Ok(None)
    }

    /// All events that are left in one file, counted from the oldest, or `None` past the last file.
    pub fn read_file(&mut self, index: usize) -> io::Result<Option<Vec<Event>>> {
        let Some(file) = self.files.get(index) else { return Ok(None) };
        let entries = match &file.state {
            FileState::Open(event_file) => event_file.read(file.start, u64::MAX),
            FileState::Closed { .. } => {
                EventFile::open(&self.folder.file_path(file.number), file.start)
                    .and_then(|event_file| event_file.read(file.start, u64::MAX))
            }
        };
        match entries {
            Ok(entries) => Ok(Some(entries.events)),
            // `peek` reports it, once it is the first.
            Err(FileError::Damage(_)) => Ok(Some(Vec::new())),
            Err(FileError::Disk(error)) => {
                self.close(index);
                Err(error)
            }
        }
    }

    /// Forgets events that the broker has. This cannot fail: a full disk must be able to drain.
    pub fn remove(&mut self, prefix: Prefix) {
        let Some(first) = self.files.front_mut() else { return };
        if first.number != prefix.number || first.start >= prefix.end {
            return;
        }
        first.start = prefix.end;
        let FileState::Open(event_file) = &mut first.state else { return };
        event_file.bytes = event_file.bytes.saturating_sub(prefix.bytes);
        if prefix.end == event_file.end {
            self.delete_first();
        } else if event_file.remove_below(prefix.end).is_err() {
            self.close(0);
        }
    }

    /// Tests whether the disk accepts a write.
    pub fn probe(&self) -> io::Result<()> {
        self.folder.probe()
    }

    fn start_file(&mut self) -> Result<(), FileError> {
        let number = self.next_number;
        let state = FileState::Open(EventFile::create(&self.folder.file_path(number))?);
        if self.files.len() > 1 {
            self.close(self.files.len() - 1);
        }
        self.files.push_back(QueuedFile { number, start: 0, state });
        self.next_number += 1;
        self.room = self.file_bytes;
        Ok(())
    }

    /// Closes a file. After an error, redb needs the file to be reopened.
    fn close(&mut self, index: usize) {
        if index + 1 == self.files.len() {
            self.room = 0;
        }
        let file = &mut self.files[index];
        file.state = FileState::Closed { size: self.folder.size(file.number) };
    }

    fn forget_first(&mut self) {
        self.files.pop_front();
        if self.files.is_empty() {
            self.room = 0;
        }
    }

    fn delete_first(&mut self) {
        let number = self.files[0].number;
        self.forget_first();
        if let Err(error) = self.folder.remove(number) {
            let file = self.folder.file_path(number);
            tracing::warn!(file = %file.display(), %error, "cannot delete a drained spool file");
        }
    }

    fn set_first_aside(&mut self, cause: &str) -> io::Result<()> {
        self.close(0);
        let file = self.folder.set_aside(self.files[0].number)?;
        self.forget_first();
        self.damaged_files = self.folder.damaged_files();
        tracing::error!(
            file = %file.display(),
            cause,
            "a spool file is damaged and was set aside; its events will not run: check the disk, \
             and have them sent again"
        );
        Ok(())
    }
}

impl QueuedFile {
    fn read(&mut self, folder: &Folder, enough: u64) -> Result<event_file::Entries, FileError> {
        if let FileState::Open(event_file) = &self.state {
            return event_file.read(self.start, enough);
        }
        let event_file = EventFile::open(&folder.file_path(self.number), self.start)?;
        let entries = event_file.read(self.start, enough);
        self.state = FileState::Open(event_file);
        entries
    }
}
