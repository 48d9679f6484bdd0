//! The store's second level: the segments that do not stay in memory are kept in a scratch file.
//!
//! Each factorization writes a new file. A child of `fork` shares the descriptor of the old one, and so keeps its factor
//! whatever its parent does next, and the other way round.
//!
//! # Who owns what
//!
//! In a factorization, whatever overwrites memory or changes the address of a panel has waited for all their users. After it, the
//! memory is lent to one solve or pass at a time by a lock, since they share the buffer. Nothing in the buffer outlasts that
//! turn, so a child that was forked in the middle of one can take the lock over.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use cholla_kernels::Scalar;
use cholla_support::scratch::{ScratchFile, ScratchFolder};
use cholla_support::{Buffer, ProcessLock, Shared, Turn, memory};

use super::layout::lay_out;
use super::schedule::LARGEST_GAP;
use super::{Extent, Home, Schedule, Segments, SweepSchedule};
use crate::Result;
use crate::plan::{Plan, Task};

/// What a store has if it is partly on disk.
pub(crate) struct Disk<T: Scalar> {
    pub schedule: Schedule,
    folder: Arc<ScratchFolder>,
    /// The scalars of the same factor in memory.
    pub(super) len_in_memory: usize,
    /// During a factorization, the address of each panel that is in use. It wraps round if only the last rows are there.
    pub(super) addresses: Vec<usize>,
    /// For each task, its arena under threshold pivoting. Only those that end a panel need one.
    pub(super) arenas: Vec<u32>,
    /// The diagonals of the ordinary panels, as they are stored.
    pub(super) reciprocals: Vec<T::Real>,
    /// For each segment, the scalars of its spare room that are taken.
    pub(super) spare_used: Vec<AtomicUsize>,
    pub(super) held: ProcessLock<Held<T>>,
}

/// The numbers.
pub(crate) struct Held<T> {
    pub(super) memory: Buffer<T>,
    pub(super) files: Files,
    /// The bytes of the files that were last closed.
    freed: u64,
    /// It is made for the first solve.
    pub sweeps: Option<Arc<SweepSchedule>>,
}

#[derive(Default)]
pub(super) struct Files {
    main: Option<ScratchFile>,
    /// Once the memory has been given up, a copy of it, and the address at which that starts.
    copy: Option<(ScratchFile, usize)>,
}

/// The segments of a factor, as the threads of one run reach them.
#[derive(Clone, Copy)]
pub(crate) struct Pages<'a, T> {
    pub segments: &'a Segments,
    pub(super) memory: Shared<'a, T>,
    pub(super) files: &'a Files,
    pub(super) spare_used: &'a [AtomicUsize],
}

impl<T: Scalar> Disk<T> {
    pub(super) fn new(
        schedule: Schedule,
        folder: &Arc<ScratchFolder>,
        plan: &Plan,
    ) -> Result<Self> {
        let mut count = 0;
        let arena_of = |task: &Task| {
            let is_last = !matches!(task, Task::Transfer(_))
                && !matches!(task, Task::Block(block) if !block.factors || block.rows.start > 0);
            count += u32::from(is_last);
            count.saturating_sub(1)
        };
        let memory = Buffer::in_pages(schedule.memory)?;
        Ok(Self {
            folder: folder.clone(),
            len_in_memory: lay_out(plan, schedule.segments.format.lanes, false, |_| ()),
            addresses: memory::zeroed(schedule.segments.next_panel())?,
            arenas: memory::collect(schedule.tasks.list.iter().map(arena_of))?,
            reciprocals: memory::zeroed(plan.panels.order())?,
            spare_used: memory::zeroed(schedule.segments.list.len())?,
            held: ProcessLock::new(Held {
                memory,
                files: Files::default(),
                freed: 0,
                sweeps: None,
            }),
            schedule,
        })
    }

    pub(super) fn arena_count(&self) -> usize {
        self.arenas.last().map_or(0, |&last| last as usize + 1)
    }

    /// The scalars that delayed columns have taken of the spare room.
    pub fn spare_in_use(&self) -> usize {
        self.spare_used.iter().map(|used| used.load(Relaxed)).sum()
    }

    /// Makes the file for a new factor. A lack of space is found here.
    pub(super) fn start(&mut self) -> Result<()> {
        self.discard();
        let (mut held, checksums) = (self.hold(), memory::zeroed(self.schedule.file_pages)?);
        let freed = std::mem::take(&mut held.freed);
        held.files.main = Some(ScratchFile::new(&self.folder, checksums, freed)?);
        self.spare_used.iter().for_each(|used| used.store(0, Relaxed));
        Ok(())
    }

    /// Frees the file of a factor that is no longer valid.
    pub(crate) fn discard(&mut self) {
        let mut held = self.hold();
        let Files { main, copy } = std::mem::take(&mut held.files);
        held.sweeps = held.sweeps.take().filter(|_| copy.is_none());
        let files = main.into_iter().chain(copy.map(|(file, _)| file));
        held.freed += files.map(|file| file.bytes()).sum::<u64>();
    }

    /// Waits until no other solve or pass has the numbers.
    pub fn hold(&self) -> Turn<'_, Held<T>> {
        self.held.lock()
    }

    /// The segments, for the threads of one solve or pass.
    pub fn pages<'a>(&'a self, held: &'a mut Held<T>) -> Pages<'a, T> {
        let (segments, spare_used) = (&self.schedule.segments, &self.spare_used[..]);
        Pages { segments, memory: Shared::new(&mut held.memory), files: &held.files, spare_used }
    }

    /// Writes out the segments that have stayed in memory, and gives that memory back until the next factorization.
    pub fn give_up_memory(&self) -> Result<()> {
        let (mut held, Schedule { buffer, memory: len, segments, .. }) =
            (self.hold(), &self.schedule);
        if held.files.copy.is_none() {
            let (page, fresh) = (segments.format.page, Buffer::in_pages(*len)?);
            let copy = ScratchFile::new(&self.folder, memory::zeroed((len - buffer) / page)?, 0)?;
            copy.write(0, bytemuck::cast_slice(&held.memory[*buffer..]))?;
            (held.memory, held.files.copy, held.sweeps) = (fresh, Some((copy, *buffer)), None);
        }
        Ok(())
    }
}

impl<'a, T: Scalar> Pages<'a, T> {
    /// Where a factored segment lies, if it stays in memory.
    pub fn address_of(&self, segment: usize) -> Option<usize> {
        match self.segments.list[segment].home {
            Home::Memory(address) if self.files.copy.is_none() => Some(address),
            _ => None,
        }
    }

    /// A whole segment: where it stays, or else at the start of the buffer.
    pub(super) fn whole(&self, segment: usize) -> Extent {
        let offsets = self.segments.list[segment].offsets.clone();
        Extent { segment, offsets, address: self.address_of(segment).unwrap_or(0) }
    }

    /// The offsets of a segment that hold anything.
    pub(super) fn used(&self, segment: usize) -> Range<usize> {
        let own = &self.segments.list[segment];
        own.offsets.start..own.spare + self.spare_used[segment].load(Relaxed)
    }

    /// Writes a whole segment, unless it stays in memory.
    ///
    /// # Safety
    /// Nothing may change it meanwhile.
    pub(super) unsafe fn write(&self, &Extent { segment, address, .. }: &Extent) -> Result<()> {
        let Home::File(page) = self.segments.list[segment].home else { return Ok(()) };
        let len = self.segments.in_pages(self.used(segment)).len();
        // SAFETY: the caller vouches for it.
        let values = unsafe { self.memory.read(address, len) };
        let file = self.files.main.as_ref().expect("the factorization has started");
        Ok(file.write(page, bytemuck::cast_slice(values))?)
    }

    /// Reads the pages of an extent that have the `wanted` offsets. It takes fewest reads if they ascend.
    ///
    /// # Safety
    /// Nothing else may use the extent's memory meanwhile.
    pub(super) unsafe fn read(
        &self,
        extent: &Extent,
        wanted: &mut dyn Iterator<Item = Range<usize>>,
    ) -> Result<()> {
        let (segment, page) = (&self.segments.list[extent.segment], self.segments.format.page);
        let (file, first_page) = match (segment.home, &self.files.main, &self.files.copy) {
            (Home::File(first), Some(main), _) => (main, first),
            (Home::Memory(address), _, Some((copy, start))) => (copy, (address - start) / page),
            _ => unreachable!("a segment is written before it is read"),
        };
        let mut wanted = wanted.map(|offsets| self.segments.in_pages(offsets)).peekable();
        while let Some(Range { start, mut end }) = wanted.next() {
            let is_near = |end: usize, next: &Range<usize>| {
                (start..=end + LARGEST_GAP / size_of::<T>()).contains(&next.start)
            };
            while let Some(next) = wanted.next_if(|next| is_near(end, next)) {
                end = end.max(next.end);
            }
            assert!(extent.offsets.start <= start && end <= extent.offsets.end);
            let address = extent.address + (start - extent.offsets.start);
            // SAFETY: the caller vouches for the extent.
            let values = unsafe { self.memory.write(address, end - start) };
            let first = first_page + (start - segment.offsets.start) / page;
            file.read(first, bytemuck::cast_slice_mut(values))?;
        }
        Ok(())
    }
}
