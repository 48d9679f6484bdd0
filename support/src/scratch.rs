//! Scratch files: pages that a process keeps on a disk for as long as it runs.
//!
//! A file has no name, so only its process can reach it, and the system frees it however that process ends. Each page has
//! a checksum, which stays in memory. So a page that is damaged, or that a write never reached, is found when it is read.

mod system;

use std::fs::File;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};

use twox_hash::XxHash3_64;

/// The bytes of a page. Transfers that bypass the system's cache must be aligned to the disk's blocks, which are no larger.
pub const PAGE: usize = 4096;

/// The most bytes of one call of the system. A solve is 6% faster with this than with a quarter of it.
const MOST_BYTES: usize = 4 << 20;

/// What went wrong with a scratch folder.
#[derive(Debug)]
pub struct ScratchError {
    /// The folder, as it was given.
    pub folder: PathBuf,
    /// The cause.
    pub fault: Fault,
}

/// The cause of a [`ScratchError`].
#[derive(Debug)]
pub enum Fault {
    /// It is missing, or is no folder.
    Unusable(io::Error),
    /// Its file system lies in memory.
    IsMemory,
    /// A file of the first size is needed, and only the second is free.
    TooSmall(u64, u64),
    /// A file could not be made or written.
    Write(io::Error),
    /// A file could not be read.
    Read(io::Error),
    /// A page does not hold what was written.
    Damaged,
}

/// A folder for scratch files, with the counts of all their transfers.
#[derive(Debug)]
pub struct ScratchFolder {
    given: PathBuf,
    /// It stays right if the process changes its working folder.
    absolute: PathBuf,
    written: AtomicU64,
    read: AtomicU64,
}

impl ScratchFolder {
    /// Checks that it is a folder on a disk. Nothing is written to it.
    pub fn open(path: &Path) -> Result<Self, ScratchError> {
        let error = |fault| ScratchError { folder: path.into(), fault };
        let unusable = |reason| error(Fault::Unusable(reason));
        let absolute = path.canonicalize().map_err(unusable)?;
        if !absolute.is_dir() {
            return Err(unusable(ErrorKind::NotADirectory.into()));
        }
        if system::is_memory(&absolute).map_err(unusable)? {
            return Err(error(Fault::IsMemory));
        }
        Ok(Self { given: path.into(), absolute, written: 0.into(), read: 0.into() })
    }

    /// The folder, as it was given.
    pub fn path(&self) -> &Path {
        &self.given
    }

    /// The bytes that have been written to its files.
    pub fn written_bytes(&self) -> u64 {
        self.written.load(Relaxed)
    }

    /// The bytes that have been read from them.
    pub fn read_bytes(&self) -> u64 {
        self.read.load(Relaxed)
    }

    /// Refuses if so many bytes are known not to fit. The system may still be counting some that were just `freed`.
    pub fn check_space(&self, bytes: u64, freed: u64) -> Result<(), ScratchError> {
        let free = system::free_bytes(&self.absolute).unwrap_or(u64::MAX).saturating_add(freed);
        if bytes <= free { Ok(()) } else { Err(self.error(Fault::TooSmall(bytes, free))) }
    }

    fn error(&self, fault: Fault) -> ScratchError {
        ScratchError { folder: self.given.clone(), fault }
    }
}

/// A file of pages. Any threads may transfer different pages at once.
#[derive(Debug)]
pub struct ScratchFile {
    folder: Arc<ScratchFolder>,
    file: File,
    checksums: Vec<AtomicU32>,
}

impl ScratchFile {
    /// A file with a page for each of the `checksums`, which may hold anything. Its space is reserved where the system
    /// can do that. `freed` is as for [`ScratchFolder::check_space`].
    pub fn new(
        folder: &Arc<ScratchFolder>,
        checksums: Vec<AtomicU32>,
        freed: u64,
    ) -> Result<Self, ScratchError> {
        let bytes = checksums.len() as u64 * PAGE as u64;
        folder.check_space(bytes, freed)?;
        let file = tempfile::tempfile_in(&folder.absolute)
            .and_then(|file| system::prepare(&file, bytes).map(|()| file))
            .map_err(|reason| folder.error(Fault::Write(reason)))?;
        Ok(Self { folder: folder.clone(), file, checksums })
    }

    /// Its size.
    pub fn bytes(&self) -> u64 {
        self.checksums.len() as u64 * PAGE as u64
    }

    /// Writes whole pages, from the one numbered `first` on. `pages` must start a page of memory.
    pub fn write(&self, first: usize, pages: &[u8]) -> Result<(), ScratchError> {
        for (piece, first) in pages.chunks(MOST_BYTES).zip((first..).step_by(MOST_BYTES / PAGE)) {
            self.with_checksums(first, piece).for_each(|(kept, own)| kept.store(own, Relaxed));
            system::write_at(&self.file, piece, first as u64 * PAGE as u64)
                .map_err(|reason| self.folder.error(Fault::Write(reason)))?;
            self.folder.written.fetch_add(piece.len() as u64, Relaxed);
        }
        Ok(())
    }

    /// Reads pages that have been written, likewise.
    pub fn read(&self, first: usize, pages: &mut [u8]) -> Result<(), ScratchError> {
        let pieces = pages.chunks_mut(MOST_BYTES);
        for (piece, first) in pieces.zip((first..).step_by(MOST_BYTES / PAGE)) {
            system::read_at(&self.file, piece, first as u64 * PAGE as u64)
                .map_err(|reason| self.folder.error(Fault::Read(reason)))?;
            self.folder.read.fetch_add(piece.len() as u64, Relaxed);
            if self.with_checksums(first, piece).any(|(kept, own)| kept.load(Relaxed) != own) {
                return Err(self.folder.error(Fault::Damaged));
            }
        }
        Ok(())
    }

    /// For each of these pages, the checksum that is kept and that of its bytes.
    fn with_checksums(
        &self,
        first: usize,
        pages: &[u8],
    ) -> impl Iterator<Item = (&AtomicU32, u32)> {
        assert!(pages.len().is_multiple_of(PAGE));
        let own = pages.chunks_exact(PAGE).map(|page| XxHash3_64::oneshot(page) as u32);
        self.checksums[first..][..pages.len() / PAGE].iter().zip(own)
    }
}
