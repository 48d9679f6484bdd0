//! The blocks of a compressed factor. Their sizes are known only once they are computed, so each takes
//! the next free place in a list of large buffers. Where a block lies has no effect on its numbers.
//!
//! A block of low rank is the product of a *basis*, which has its rows, and *weights*, which have its
//! columns. A dense block is all weights. Both lie in slivers, but the weights lie by columns until
//! trsm has solved for them.

use std::cell::UnsafeCell;
use std::sync::Mutex;

use cholla_kernels::{Scalar, Slivers};
use cholla_support::{Buffer, lock, memory};

use super::Allowance;
use crate::Result;
use crate::plan::Plan;

/// Each buffer is this fraction of the blocks before it. Its pages take no memory until they are written.
const GROWTH: usize = 4;

/// The bytes of the first buffer.
const FIRST_BUFFER: usize = 128 << 10;

/// The shape of a block and its place.
struct Record<T> {
    start: *mut T,
    rows: usize,
    width: usize,
    /// `None` for a dense block.
    rank: Option<usize>,
}

/// The buffers, and the free place in them. They are kept for the next factorization.
struct Arena<T> {
    buffers: Vec<Buffer<T>>,
    current: usize,
    free: *mut T,
    left: usize,
    /// The scalars that the blocks take.
    used: usize,
}

/// Invariant: each record's `start` has the room for its [lengths](Record::lengths) in the arena, and no
/// other record's room overlaps it.
pub(crate) struct CompressedBlocks<T> {
    records: Vec<UnsafeCell<Record<T>>>,
    arena: Mutex<Arena<T>>,
    lanes: usize,
}

// SAFETY: it owns all that its pointers reach.
unsafe impl<T: Send> Send for CompressedBlocks<T> {}
// SAFETY: a shared one is written only under the lock, or through `unsafe` methods.
unsafe impl<T: Send + Sync> Sync for CompressedBlocks<T> {}

/// A block that is factored.
#[derive(Clone, Copy)]
pub(crate) struct StoredBlock<'a, T> {
    /// `None` for a dense block.
    pub basis: Option<Slivers<'a, T>>,
    /// It has no rows if the rank is zero.
    pub weights: Slivers<'a, T>,
    /// For each column of the basis, about the norm of the terms of the product from that one on.
    pub tails: &'a [T],
}

/// The parts of a block, to be written.
pub(crate) struct BlockParts<'a, T> {
    pub weights: &'a mut [T],
    pub basis: &'a mut [T],
    pub tails: &'a mut [T],
    /// The rows of the weights.
    pub depth: usize,
}

impl<T> Record<T> {
    fn empty() -> UnsafeCell<Self> {
        UnsafeCell::new(Self { start: std::ptr::dangling_mut(), rows: 0, width: 0, rank: Some(0) })
    }

    /// The scalars of the weights, of the basis and of the tails.
    #[inline(always)]
    fn lengths(&self, lanes: usize) -> [usize; 3] {
        let (padded, rank) =
            (|rows: usize| (rows + lanes - 1) & !(lanes - 1), self.rank.unwrap_or(0));
        [
            padded(self.rank.unwrap_or(self.rows)) * self.width,
            padded(self.rows) * rank,
            padded(rank),
        ]
    }
}

impl<T: Scalar> CompressedBlocks<T> {
    pub(super) fn new(plan: &Plan, lanes: usize) -> Result<Self> {
        let count = plan.clusters.as_ref().expect("the plan has clusters").blocks.len();
        let free = std::ptr::dangling_mut();
        let arena = Mutex::new(Arena { buffers: Vec::new(), current: 0, free, left: 0, used: 0 });
        Ok(Self { records: memory::collect((0..count).map(|_| Record::empty()))?, arena, lanes })
    }

    /// Forgets the blocks, and keeps their memory.
    pub fn clear(&mut self) {
        self.records.fill_with(Record::empty);
        let arena = &mut *lock(&self.arena);
        (arena.current, arena.left, arena.used) = (0, 0, 0);
    }

    #[cfg(test)]
    pub fn fill(&mut self, value: T) {
        self.clear();
        lock(&self.arena).buffers.iter_mut().for_each(|buffer| buffer.fill(value));
    }

    pub fn bytes(&self) -> u64 {
        (lock(&self.arena).used * size_of::<T>() + size_of_val(&self.records[..])) as u64
    }

    /// The entries of all blocks, without their padding.
    pub fn entries(&mut self) -> u64 {
        let entries = |&mut Record { rows, width, rank, .. }: &mut Record<T>| {
            rank.map_or(rows * width, |rank| rank * (rows + width)) as u64
        };
        self.records.iter_mut().map(UnsafeCell::get_mut).map(entries).sum()
    }

    /// Gives a block its place, with any contents. `rank` is `None` for a dense one.
    ///
    /// # Safety
    /// The task must own the block.
    pub unsafe fn allocate(
        &self,
        block: usize,
        [rows, width]: [usize; 2],
        rank: Option<usize>,
        allowance: &Allowance,
    ) -> Result<BlockParts<'_, T>> {
        let record = Record { start: std::ptr::dangling_mut(), rows, width, rank };
        let len: usize = record.lengths(self.lanes).iter().sum();
        allowance.take((len * size_of::<T>()) as u64)?;
        let start = lock(&self.arena).take(len)?;
        // SAFETY: the caller vouches for the block.
        unsafe {
            *self.records[block].get() = Record { start, ..record };
            Ok(self.parts(block))
        }
    }

    /// The parts of a block.
    ///
    /// # Safety
    /// The task must own the block, and hold no other borrow of it.
    pub unsafe fn parts(&self, block: usize) -> BlockParts<'_, T> {
        // SAFETY: the type's invariant, and the caller vouches for the rest.
        let record = unsafe { &*self.records[block].get() };
        let lengths = record.lengths(self.lanes);
        // SAFETY: as above.
        let all = unsafe { std::slice::from_raw_parts_mut(record.start, lengths.iter().sum()) };
        let (weights, rest) = all.split_at_mut(lengths[0]);
        let (basis, tails) = rest.split_at_mut(lengths[1]);
        let tails = &mut tails[..record.rank.unwrap_or(0)];
        BlockParts { weights, basis, tails, depth: record.rank.unwrap_or(record.rows) }
    }

    /// A block that is factored.
    ///
    /// # Safety
    /// No task may write it while the result lives.
    #[inline(always)]
    pub unsafe fn get(&self, block: usize) -> StoredBlock<'_, T> {
        // SAFETY: the type's invariant, and the caller vouches for the rest.
        let record @ &Record { start, rows, width, rank } = unsafe { &*self.records[block].get() };
        let lengths = record.lengths(self.lanes);
        // SAFETY: as above.
        let all = unsafe { std::slice::from_raw_parts(start, lengths.iter().sum()) };
        let (weights, rest) = all.split_at(lengths[0]);
        StoredBlock {
            basis: rank.map(|rank| Slivers::new(rest, rows, rank, self.lanes)),
            weights: Slivers::new(weights, rank.unwrap_or(rows), width, self.lanes),
            tails: &rest[lengths[1]..][..rank.unwrap_or(0)],
        }
    }
}

impl<T: Scalar> Arena<T> {
    /// The start of so many scalars that nothing else has.
    fn take(&mut self, len: usize) -> Result<*mut T> {
        while self.left < len {
            if self.current == self.buffers.len() {
                let more = (self.used / GROWTH).max(FIRST_BUFFER / size_of::<T>()).max(8 * len);
                memory::push(&mut self.buffers, Buffer::new(more)?)?;
            }
            let buffer = &mut self.buffers[self.current];
            (self.free, self.left) = (buffer.as_mut_ptr(), buffer.len());
            self.current += 1;
        }
        let start = self.free;
        (self.free, self.left, self.used) =
            (start.wrapping_add(len), self.left - len, self.used + len);
        Ok(start)
    }
}
