//! Where the bodies of slow senders wait for their end, so that they hold no memory meanwhile.
//!
//! They share one nameless file, in blocks, so they take one descriptor and a crash leaves nothing
//! behind. Nothing here is acknowledged yet, so nothing is synced.

use std::{
    fs::File,
    io,
    ops::Range,
    os::unix::fs::FileExt,
    path::PathBuf,
    sync::{Arc, Mutex, Weak},
};

use keylane_service::sync::lock;

use crate::{blocking, log_throttle::LogThrottle};

const BLOCK: usize = 64 << 10;

pub(super) struct Scratch {
    folder: PathBuf,
    /// The file lives while a body uses it.
    current: Mutex<Weak<BlockFile>>,
    refusals: LogThrottle,
}

#[derive(Default)]
struct BlockFile {
    /// Made on the first write. Each read or write keeps the lock until it has ended, even if its
    /// request is gone by then, so that it cannot touch a block that has passed to another body.
    file: Arc<tokio::sync::Mutex<Option<File>>>,
    blocks: Mutex<Blocks>,
}

#[derive(Default)]
struct Blocks {
    made: usize,
    free: Vec<usize>,
}

/// The start of one body, on disk until this is dropped.
pub(super) struct BodyOnDisk<'a> {
    scratch: &'a Scratch,
    file: Option<Arc<BlockFile>>,
    blocks: Vec<usize>,
    len: usize,
}

impl Scratch {
    pub fn new(folder: PathBuf) -> Self {
        Self { folder, current: Mutex::default(), refusals: LogThrottle::default() }
    }

    pub fn empty_body(&self) -> BodyOnDisk<'_> {
        BodyOnDisk { scratch: self, file: None, blocks: Vec::new(), len: 0 }
    }

    fn file(&self) -> Arc<BlockFile> {
        let mut current = lock(&self.current);
        let file = current.upgrade().unwrap_or_default();
        *current = Arc::downgrade(&file);
        file
    }
}

impl BodyOnDisk<'_> {
    pub fn len(&self) -> usize {
        self.len
    }

    /// Appends `bytes`, or gives them back if the disk fails or the file would pass `cap` bytes.
    pub async fn append(&mut self, bytes: Vec<u8>, cap: u64) -> Result<(), Vec<u8>> {
        let shared = self.file.get_or_insert_with(|| self.scratch.file()).clone();
        let end = self.len + bytes.len();
        let missing = end.div_ceil(BLOCK).saturating_sub(self.blocks.len());
        let Some(blocks) = lock(&shared.blocks).take(missing, cap as usize / BLOCK) else {
            self.report("its limit is reached");
            return Err(bytes);
        };
        self.blocks.extend(blocks);
        let (pieces, folder) = (self.pieces(self.len..end), self.scratch.folder.clone());
        let mut file = shared.file.clone().lock_owned().await;
        let write = move |bytes: &[u8]| {
            let file = match &mut *file {
                Some(file) => file,
                none => none.insert(tempfile::tempfile_in(folder)?),
            };
            pieces.into_iter().try_for_each(|(at, piece)| file.write_all_at(&bytes[piece], at))
        };
        let (written, bytes) = blocking::run(move || (write(&bytes), bytes)).await;
        if let Err(error) = written {
            self.report(&error.to_string());
            return Err(bytes);
        }
        self.len = end;
        Ok(())
    }

    /// The whole body, of which `rest` is the part that is not on disk.
    pub async fn read_with(self, rest: Vec<u8>) -> io::Result<Vec<u8>> {
        let Some(shared) = self.file.as_ref().filter(|_| self.len > 0) else { return Ok(rest) };
        let (pieces, len) = (self.pieces(0..self.len), self.len);
        let file = shared.file.clone().lock_owned().await;
        blocking::run(move || {
            let file = file.as_ref().ok_or(io::ErrorKind::NotFound)?;
            let mut body = vec![0; len + rest.len()];
            for (at, piece) in pieces {
                file.read_exact_at(&mut body[piece], at)?;
            }
            body[len..].copy_from_slice(&rest);
            Ok(body)
        })
        .await
    }

    /// Where this range of the body is in the file. Each piece counts from the range's start.
    fn pieces(&self, range: Range<usize>) -> Vec<(u64, Range<usize>)> {
        let piece = |index: usize| {
            let (from, to) = (range.start.max(index * BLOCK), range.end.min((index + 1) * BLOCK));
            let at = self.blocks[index] * BLOCK + from % BLOCK;
            (at as u64, from - range.start..to - range.start)
        };
        (range.start / BLOCK..range.end.div_ceil(BLOCK)).map(piece).collect()
    }

    fn report(&self, cause: &str) {
        if self.scratch.refusals.is_due() {
            tracing::warn!(cause, "slow uploads cannot wait on disk, so large bodies may queue");
        }
    }
}

impl Blocks {
    fn take(&mut self, count: usize, most: usize) -> Option<Vec<usize>> {
        let new = count.saturating_sub(self.free.len());
        if new > 0 && self.made + new > most {
            return None;
        }
        let mut taken = self.free.split_off(self.free.len() - (count - new));
        taken.extend(self.made..self.made + new);
        self.made += new;
        Some(taken)
    }
}

impl Drop for BodyOnDisk<'_> {
    fn drop(&mut self) {
        if let Some(file) = &self.file {
            lock(&file.blocks).free.append(&mut self.blocks);
        }
    }
}

impl Drop for BlockFile {
    fn drop(&mut self) {
        // Closing frees the file's space, which takes a while for a large one.
        if let Ok(runtime) = tokio::runtime::Handle::try_current() {
            let file = std::mem::take(&mut self.file);
            runtime.spawn_blocking(move || drop(file));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn bodies_that_share_and_reuse_blocks_come_back_whole() {
        let folder = tempfile::tempdir().unwrap();
        let (scratch, cap) = (Scratch::new(folder.path().into()), 6 * BLOCK as u64);
        let body = |seed: usize| Vec::from_iter((0..3 * BLOCK - 7).map(|at| (at % seed) as u8));
        let [mut first, mut second, mut third] = [(); 3].map(|()| scratch.empty_body());
        for (one, other) in body(251).chunks(50_000).zip(body(241).chunks(50_000)) {
            first.append(one.into(), cap).await.unwrap();
            second.append(other.into(), cap).await.unwrap();
        }
        assert_eq!(third.append(vec![1], cap).await, Err(vec![1]), "the file is full");

        assert!(first.read_with(vec![9]).await.unwrap() == [body(251), vec![9]].concat());
        third.append(body(239), cap).await.unwrap();

        assert!(second.read_with(Vec::new()).await.unwrap() == body(241));
        assert!(third.read_with(Vec::new()).await.unwrap() == body(239));
    }

    #[tokio::test]
    async fn a_disk_that_fails_gives_the_bytes_back() {
        let scratch = Scratch::new("/no/such/folder".into());
        let mut body = scratch.empty_body();
        let refused = body.append(vec![1, 2], u64::MAX).await.unwrap_err();
        assert_eq!(body.read_with(refused).await.unwrap(), [1, 2]);
    }
}
