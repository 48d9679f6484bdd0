//! Aligned memory for numbers.

use std::ops::{Deref, DerefMut};

use memmap2::MmapMut;

use crate::memory::{self, HUGE_PAGE, OutOfMemory, Zeroable};

const CACHE_LINE: usize = 64;

/// From this many bytes a buffer is mapped from the system, so that only pages in use are resident.
const LEAST_MAPPED: usize = 256 << 10;

/// Scalars that start at a cache line, and as zeros. Large ones ask for huge pages, which take a
/// five-hundredth of the page faults; the system maps a page when a task first writes to it.
///
/// Invariant: `start` points to `len` scalars inside the memory that the buffer owns.
#[derive(Debug)]
pub struct Buffer<T> {
    start: *mut T,
    len: usize,
    _owned: (Vec<T>, Option<MmapMut>),
}

// SAFETY: the buffer owns its scalars, as a `Vec` does.
unsafe impl<T: Send> Send for Buffer<T> {}
// SAFETY: likewise.
unsafe impl<T: Sync> Sync for Buffer<T> {}

impl<T: Zeroable> Buffer<T> {
    /// So many zeros.
    pub fn new(len: usize) -> Result<Self, OutOfMemory> {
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
        Self::in_pages(len)
    }

    /// So many zeros that start a page. There must be some.
    pub fn in_pages(len: usize) -> Result<Self, OutOfMemory> {
        let bytes = len.saturating_mul(size_of::<T>());
        let spare = if bytes < HUGE_PAGE { 0 } else { HUGE_PAGE };
        // One huge page costs as much as a quarter of its small ones, so the last may be a third empty.
        let huge = bytes.saturating_add(spare / 3) / HUGE_PAGE * HUGE_PAGE;
        let mut map = MmapMut::map_anon(bytes.max(huge).saturating_add(spare))
            .map_err(|_| OutOfMemory { bytes })?;
        let skip = map.as_ptr().addr().wrapping_neg() % spare.max(1);
        #[cfg(target_os = "linux")]
        // Only advice: the system may have no huge pages.
        let _ = map.advise_range(memmap2::Advice::HugePage, skip, huge);
        Ok(Self {
            start: map.as_mut_ptr().wrapping_add(skip).cast(),
            len,
            _owned: (Vec::new(), Some(map)),
        })
    }

    /// Makes it start a page, as a large one does. Any contents may be lost.
    pub fn align_to_page(&mut self) -> Result<(), OutOfMemory> {
        self.grow(HUGE_PAGE / size_of::<T>())
    }

    /// Makes it hold at least `len` scalars. Any contents may be lost.
    pub fn grow(&mut self, len: usize) -> Result<(), OutOfMemory> {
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
