//! The one way in which the tasks of a run share an array.

use std::cell::Cell;
use std::marker::PhantomData;

/// A slice that is lent to all the tasks of a run.
///
/// Bounds are checked. Who may touch which element, and when, is for the caller to argue: an
/// element that one task writes must not be used by another unless an edge of the DAG, or the end
/// of a team, lies between them. Both also make the write visible.
pub struct Shared<'a, T> {
    start: *mut T,
    len: usize,
    borrow: PhantomData<&'a mut [T]>,
}

impl<T> Clone for Shared<'_, T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Shared<'_, T> {}

// SAFETY: it hands out elements only through the unsafe methods below.
unsafe impl<T: Send + Sync> Sync for Shared<'_, T> {}

impl<'a, T> Shared<'a, T> {
    /// Lends the slice.
    pub fn new(slice: &'a mut [T]) -> Self {
        Self { start: slice.as_mut_ptr(), len: slice.len(), borrow: PhantomData }
    }

    /// The number of elements.
    #[allow(clippy::len_without_is_empty, reason = "it serves only to check bounds")]
    pub fn len(&self) -> usize {
        self.len
    }

    /// Where an element is, for a prefetch or a message.
    #[inline(always)]
    pub fn address(&self, index: usize) -> *const T {
        self.start.wrapping_add(index)
    }

    /// A range to read.
    ///
    /// # Safety
    /// Nothing writes the range while the result lives.
    #[inline(always)]
    pub unsafe fn read(&self, start: usize, len: usize) -> &'a [T] {
        assert!(start <= self.len && len <= self.len - start);
        // SAFETY: the range is in the slice, and the caller vouches for the rest.
        unsafe { std::slice::from_raw_parts(self.start.add(start), len) }
    }

    /// A range to write.
    ///
    /// # Safety
    /// Nothing else uses the range while the result lives.
    #[inline(always)]
    pub unsafe fn write(&self, start: usize, len: usize) -> &'a mut [T] {
        assert!(start <= self.len && len <= self.len - start);
        // SAFETY: the range is in the slice, and the caller vouches for the rest.
        unsafe { std::slice::from_raw_parts_mut(self.start.add(start), len) }
    }

    /// All elements, for tasks whose elements are scattered.
    ///
    /// # Safety
    /// No other thread uses a cell while this one writes it, or writes one while this one reads it.
    #[inline(always)]
    pub unsafe fn cells(&self) -> &'a [Cell<T>] {
        // SAFETY: a cell is laid out as its content, and promises nothing about it between uses.
        unsafe { std::slice::from_raw_parts(self.start.cast(), self.len) }
    }
}
