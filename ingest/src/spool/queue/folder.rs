//! The spool's folder: its lock, its format version and the names of its files.

use std::{
    fs::{self, DirBuilder, File, TryLockError},
    io::{self, Write},
    os::unix::fs::{DirBuilderExt, MetadataExt},
    path::{Path, PathBuf},
};

use anyhow::{Context, bail};
use keylane_service::clock::wall_clock;

const PROBE_BYTES: usize = 256 << 10;
/// Left free on the disk, since even opening a file to drain it writes a little.
const RESERVE_BYTES: u64 = 4 << 20;

/// The spool's own format, which its folder names in the file `format`.
pub(super) const FORMAT: u8 = 1;

pub(super) struct Folder {
    path: PathBuf,
    _lock: File,
}

impl Folder {
    pub fn open(path: &Path) -> anyhow::Result<Self> {
        let unusable = || {
            format!("cannot use {} for the spool; give --data a writable folder", path.display())
        };
        DirBuilder::new().recursive(true).mode(0o700).create(path).with_context(unusable)?;
        let lock = File::options().create(true).append(true).open(path.join("lock"));
        let lock = lock.with_context(unusable)?;
        match lock.try_lock() {
            Ok(()) => {}
            Err(TryLockError::WouldBlock) => bail!(
                "the spool in {} is in use by another ingest; give each its own --data",
                path.display()
            ),
            Err(TryLockError::Error(error)) => return Err(error).with_context(unusable),
        }
        let marker = path.join("format");
        match fs::read_to_string(&marker).ok().and_then(|text| text.trim().parse::<u64>().ok()) {
            Some(format) if format > FORMAT.into() => bail!(
                "the spool in {} is in format {format}, but this keylane reads up to format \
                 {FORMAT}; upgrade keylane (nothing was changed)",
                path.display()
            ),
            Some(format) if format == u64::from(FORMAT) => {}
            _ => write_format(&marker).with_context(unusable)?,
        }
        Ok(Self { path: path.into(), _lock: lock })
    }

    /// The numbers of the files, oldest first.
    pub fn file_numbers(&self) -> io::Result<Vec<u64>> {
        let mut numbers = Vec::new();
        for entry in fs::read_dir(&self.path)? {
            let name = entry?.file_name();
            let number = name.to_str().and_then(|name| name.strip_suffix(".redb"));
            numbers.extend(number.and_then(|number| number.parse::<u64>().ok()));
        }
        numbers.sort_unstable();
        Ok(numbers)
    }

    pub fn file_path(&self, number: u64) -> PathBuf {
        self.path.join(format!("{number:012}.redb"))
    }

    /// The disk space that a file takes. The file is sparse.
    pub fn size(&self, number: u64) -> u64 {
        let file = fs::metadata(self.file_path(number));
        file.map_or(0, |file| file.len().min(file.blocks() * 512))
    }

    pub fn remove(&self, number: u64) -> io::Result<()> {
        let path = self.file_path(number);
        fs::remove_file(&path)?;
        sync_name(&path)
    }

    /// Renames a file so that it is kept but never read, and gives the new name.
    pub fn set_aside(&self, number: u64) -> io::Result<PathBuf> {
        let aside = self.path.join(format!("{number:012}-{}.damaged", wall_clock().0));
        match fs::rename(self.file_path(number), &aside) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error),
            _ => Ok(aside),
        }
    }

    /// Whether the disk has room for so many bytes of events, which may take twice that.
    pub fn check_room(&self, bytes: u64) -> io::Result<()> {
        match rustix::fs::statvfs(&self.path) {
            // Some file systems report nothing, and then only a write can tell.
            Ok(disk)
                if disk.f_blocks > 0
                    && disk.f_bavail.saturating_mul(disk.f_frsize) < 2 * bytes + RESERVE_BYTES =>
            {
                Err(io::Error::new(io::ErrorKind::StorageFull, "its disk is nearly full"))
            }
            _ => Ok(()),
        }
    }

    pub fn probe(&self) -> io::Result<()> {
        self.check_room(PROBE_BYTES as u64)?;
        let path = self.path.join("probe");
        let written = fs::write(&path, vec![1; PROBE_BYTES]);
        written.and(fs::remove_file(path))
    }

    pub fn damaged_files(&self) -> usize {
        let entries = fs::read_dir(&self.path).into_iter().flatten().flatten();
        entries.filter(|entry| entry.path().extension().is_some_and(|end| end == "damaged")).count()
    }
}

fn write_format(marker: &Path) -> io::Result<()> {
    let mut file = File::create(marker)?;
    writeln!(file, "{FORMAT}")?;
    file.sync_all()?;
    marker.ancestors().take(2).try_for_each(sync_name)
}

/// Makes the creation, renaming or removal of `path` outlast a power cut.
pub(super) fn sync_name(path: &Path) -> io::Result<()> {
    File::open(path.parent().unwrap_or(path))?.sync_all()
}
