//! The memory that a factorization may take beyond its plan.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use cholla_support::memory::OutOfMemory;
use cholla_support::system_memory::MemoryLimit;

use crate::{Error, Result};

/// Counts the bytes of a factor and of the vectors that grow while it is computed, and holds them to a limit.
pub(crate) struct Allowance<'a> {
    limit: &'a MemoryLimit,
    used: AtomicU64,
}

impl<'a> Allowance<'a> {
    pub fn new(limit: &'a MemoryLimit, used: u64) -> Self {
        Self { limit, used: used.into() }
    }

    /// Makes room for `more` items.
    #[inline(always)]
    pub fn reserve<I>(&self, vector: &mut Vec<I>, more: usize) -> Result<()> {
        if vector.capacity() - vector.len() >= more { Ok(()) } else { self.grow(vector, more) }
    }

    /// Makes a vector at least so long, with any contents.
    #[inline(always)]
    pub fn lengthen<I: Copy>(&self, vector: &mut Vec<I>, len: usize, filler: I) -> Result<()> {
        if vector.len() < len {
            self.reserve(vector, len - vector.len())?;
            vector.resize(len, filler);
        }
        Ok(())
    }

    /// Counts so many more bytes, and refuses them if they pass the limit.
    pub fn take(&self, bytes: u64) -> Result<()> {
        let needed = self.used.fetch_add(bytes, Relaxed) + bytes;
        let refusal = || Error::FactorTooLarge { needed, limit: self.limit.bytes() };
        if self.limit.allows(needed) { Ok(()) } else { Err(refusal()) }
    }

    pub fn release<I>(&self, vector: Vec<I>) {
        self.give_back((vector.capacity() * size_of::<I>()) as u64);
    }

    pub fn give_back(&self, bytes: u64) {
        _ = self.used.fetch_update(Relaxed, Relaxed, |used| Some(used.saturating_sub(bytes)));
    }

    /// Growth is by a quarter, so that little of the limit goes to room that is never used.
    #[cold]
    fn grow<I>(&self, vector: &mut Vec<I>, more: usize) -> Result<()> {
        let capacity = (vector.len() + more).max(vector.capacity() + vector.capacity() / 4).max(8);
        self.take(((capacity - vector.capacity()) * size_of::<I>()) as u64)?;
        let refused = |_| OutOfMemory::of::<I>(capacity).into();
        vector.try_reserve_exact(capacity - vector.len()).map_err(refused)
    }
}
