//! Aligned memory for numbers, and the one way that tasks share it.

use std::cell::Cell;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};

use cholla_scheduler::memory;
use memmap2::MmapMut;

use crate::{Error, Result, Scalar};

const CACHE_LINE: usize = 64;
const HUGE_PAGE: usize = 2 << 20;

/// From this many bytes a buffer is mapped from the system, so that only pages in use are resident.
const LEAST_MAPPED: usize = 256 << 10;

/// Scalars that start at a cache line, and as zeros. Large ones ask for huge pages, which take a
/// five-hundredth of the page faults; the system maps a page when a task first writes to it.
///
/// Invariant: `start` points to `len` scalars inside the memory that the buffer owns.
#[derive(Debug)]
pub(crate) struct Buffer<T> {
    start: *mut T,
    len: usize,
    _owned: (Vec<T>, Option<MmapMut>),
}

// SAFETY: the buffer owns its scalars, as a `Vec` does.
unsafe impl<T: Send> Send for Buffer<T> {}
// SAFETY: likewise.
unsafe impl<T: Sync> Sync for Buffer<T> {}

impl<T: Scalar> Buffer<T> {
    pub fn new(len: usize) -> Result<Self> {
        let bytes = len.saturating_mul(size_of::<T>());
        if bytes < LEAST_MAPPED {
            let mut heap: Vec<T> = memory::zeroed(len + CACHE_LINE / size_of::<T>())?;
            let skip = heap.as_ptr().addr().wrapping_neg() % CACHE_LINE / size_of::<T>();
            return Ok(Self {
                start: heap.as_mut_ptr().wrapping_add(skip),
                len,
                _owned: (heap, None),
            });
        }
        let spare = if bytes < HUGE_PAGE { 0 } else { HUGE_PAGE };
        let mut map = MmapMut::map_anon(bytes.saturating_add(spare))
            .map_err(|_| Error::OutOfMemory { bytes })?;
        let skip = map.as_ptr().addr().wrapping_neg() % spare.max(1);
        #[cfg(target_os = "linux")]
        // Only advice: the system may have no huge pages.
        let _ = map.advise_range(memmap2::Advice::HugePage, skip, bytes / HUGE_PAGE * HUGE_PAGE);
        Ok(Self {
            start: map.as_mut_ptr().wrapping_add(skip).cast(),
            len,
            _owned: (Vec::new(), Some(map)),
        })
    }

    /// Makes it start a page, as a large one does. Any contents may be lost.
    pub fn align_to_page(&mut self) -> Result<()> {
        self.grow(HUGE_PAGE / size_of::<T>())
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
        Self { start: std::ptr::dangling_mut(), len: 0, _owned: (Vec::new(), None) }
    }
}

impl<T> Deref for Buffer<T> {
    type Target = [T];

    #[inline(always)]
    fn deref(&self) -> &[T] {
        // SAFETY: the type's invariant.
        unsafe { std::slice::from_raw_parts(self.start, self.len) }
    }
}

impl<T> DerefMut for Buffer<T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: the type's invariant.
        unsafe { std::slice::from_raw_parts_mut(self.start, self.len) }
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
