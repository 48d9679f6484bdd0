//! Aligned memory for numbers, and the one way that tasks share it.

use std::cell::Cell;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut, Range};

use cholla_scheduler::memory;

use crate::{Result, Scalar};

const CACHE_LINE: usize = 64;
const HUGE_PAGE: usize = 2 << 20;

/// Scalars that start at a cache line, and as zeros. Large ones ask for huge pages, which take a
/// five-hundredth of the page faults; the system maps a page when a task first writes to it.
#[derive(Debug)]
pub(crate) struct Buffer<T> {
    memory: Vec<T>,
    range: Range<usize>,
}

impl<T: Scalar> Buffer<T> {
    pub fn new(len: usize) -> Result<Self> {
        let huge = len >= HUGE_PAGE / size_of::<T>();
        let alignment = if huge { HUGE_PAGE } else { CACHE_LINE };
        let memory: Vec<T> = memory::zeroed(len.saturating_add(alignment / size_of::<T>()))?;
        let start = memory.as_ptr().addr().wrapping_neg() % alignment / size_of::<T>();
        #[cfg(target_os = "linux")]
        if huge {
            let (address, bytes) = (memory[start..].as_ptr().cast_mut(), len * size_of::<T>());
            // SAFETY: the range is in `memory`, and this advice changes no contents. It may be refused.
            unsafe {
                libc::madvise(address.cast(), bytes / HUGE_PAGE * HUGE_PAGE, libc::MADV_HUGEPAGE)
            };
        }
        Ok(Self { memory, range: start..start + len })
    }

    /// Makes room for `len` scalars. Any contents may be lost.
    pub fn grow(&mut self, len: usize) -> Result<()> {
        if self.len() < len {
            *self = Self::default();
            *self = Self::new(len)?;
        }
        Ok(())
    }
}

impl<T> Default for Buffer<T> {
    fn default() -> Self {
        Self { memory: Vec::new(), range: 0..0 }
    }
}

impl<T> Deref for Buffer<T> {
    type Target = [T];

    #[inline(always)]
    fn deref(&self) -> &[T] {
        &self.memory[self.range.clone()]
    }
}

impl<T> DerefMut for Buffer<T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [T] {
        &mut self.memory[self.range.clone()]
    }
}

/// A slice that is lent to all the tasks of a run.
///
/// Bounds are checked. Who may touch which element, and when, is for the caller to argue: an
/// element that one task writes must not be used by another unless an edge of the DAG, or the end
/// of a team, lies between them. Both also make the write visible.
#[derive(Clone, Copy)]
pub(crate) struct Shared<'a, T> {
    start: *mut T,
    len: usize,
    borrow: PhantomData<&'a mut [T]>,
}

// SAFETY: it hands out elements only through the unsafe methods below.
unsafe impl<T: Send + Sync> Sync for Shared<'_, T> {}

impl<'a, T> Shared<'a, T> {
    pub fn new(slice: &'a mut [T]) -> Self {
        Self { start: slice.as_mut_ptr(), len: slice.len(), borrow: PhantomData }
    }

    /// Where an element is, for a prefetch.
    #[inline(always)]
    pub fn address(&self, index: usize) -> *const T {
        self.start.wrapping_add(index)
    }

    /// # Safety
    /// Nothing writes the range while the result lives.
    #[inline(always)]
    pub unsafe fn read(&self, start: usize, len: usize) -> &'a [T] {
        assert!(start <= self.len && len <= self.len - start);
        // SAFETY: the range is in the slice, and the caller vouches for the rest.
        unsafe { std::slice::from_raw_parts(self.start.add(start), len) }
    }

    /// # Safety
    /// Nothing else uses the range while the result lives.
    #[inline(always)]
    pub unsafe fn write(&self, start: usize, len: usize) -> &'a mut [T] {
        assert!(start <= self.len && len <= self.len - start);
        // SAFETY: the range is in the slice, and the caller vouches for the rest.
        unsafe { std::slice::from_raw_parts_mut(self.start.add(start), len) }
    }

    /// # Safety
    /// No other thread uses a cell while this one writes it, or writes one while this one reads it.
    #[inline(always)]
    pub unsafe fn cells(&self) -> &'a [Cell<T>] {
        // SAFETY: a cell is laid out as its content, and promises nothing about it between uses.
        unsafe { std::slice::from_raw_parts(self.start.cast(), self.len) }
    }
}
