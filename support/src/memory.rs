//! Arrays that grow with the input: allocation that fails with an error instead of an abort, and prefetching.

use std::fmt;
use std::sync::atomic::AtomicU32;

pub use bytemuck::Zeroable;

/// The allocator refused a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OutOfMemory {
    /// The size of the request, or `usize::MAX` where that overflows.
    pub bytes: usize,
}

impl OutOfMemory {
    /// The refusal of an array of `len` values of type `T`.
    pub fn of<T>(len: usize) -> Self {
        Self { bytes: len.saturating_mul(size_of::<T>()) }
    }
}

impl fmt::Display for OutOfMemory {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "out of memory: could not allocate {} bytes", self.bytes)
    }
}

impl std::error::Error for OutOfMemory {}

/// An empty vector with room for `capacity` values.
pub fn with_capacity<T>(capacity: usize) -> Result<Vec<T>, OutOfMemory> {
    let mut vector = Vec::new();
    vector.try_reserve_exact(capacity).map_err(|_| OutOfMemory::of::<T>(capacity))?;
    advise_huge_pages(&vector);
    Ok(vector)
}

/// The size of a huge page on x86-64, and on most other systems.
pub(crate) const HUGE_PAGE: usize = 2 << 20;

/// Asks for huge pages wherever a whole one fits in a vector. Fresh memory then costs a quarter of the time.
#[inline]
fn advise_huge_pages<T>(_vector: &Vec<T>) {
    #[cfg(target_os = "linux")]
    {
        let skip = _vector.as_ptr().addr().wrapping_neg() % HUGE_PAGE;
        let pages = (_vector.capacity() * size_of::<T>()).saturating_sub(skip) / HUGE_PAGE;
        if pages > 0 {
            let start = _vector.as_ptr().wrapping_byte_add(skip).cast_mut().cast();
            // SAFETY: the range is within the allocation, and this advice changes no contents. It may fail.
            unsafe { libc::madvise(start, pages * HUGE_PAGE, libc::MADV_HUGEPAGE) };
        }
    }
}

/// `len` copies of `value`.
pub fn filled<T: Clone>(len: usize, value: T) -> Result<Vec<T>, OutOfMemory> {
    let mut vector = with_capacity(len)?;
    vector.resize(len, value);
    Ok(vector)
}

/// `len` zeros from `calloc`, so that the pages of a large array cost nothing until they are used.
pub fn zeroed<T: Zeroable>(len: usize) -> Result<Vec<T>, OutOfMemory> {
    let vector = bytemuck::allocation::try_zeroed_vec(len);
    vector.inspect(advise_huge_pages).map_err(|()| OutOfMemory::of::<T>(len))
}

/// Makes room for `more` further values. Growth is geometric, so a call before each push is cheap.
#[inline]
pub fn reserve<T>(vector: &mut Vec<T>, more: usize) -> Result<(), OutOfMemory> {
    vector.try_reserve(more).map_err(|_| OutOfMemory::of::<T>(vector.len().saturating_add(more)))
}

/// Appends `value`.
#[inline]
pub fn push<T>(vector: &mut Vec<T>, value: T) -> Result<(), OutOfMemory> {
    reserve(vector, 1)?;
    vector.push(value);
    Ok(())
}

/// Appends `more`.
pub fn extend<T: Copy>(vector: &mut Vec<T>, more: &[T]) -> Result<(), OutOfMemory> {
    reserve(vector, more.len())?;
    vector.extend_from_slice(more);
    Ok(())
}

/// The items of an iterator that knows its length.
pub fn collect<I>(items: I) -> Result<Vec<I::Item>, OutOfMemory>
where
    I: IntoIterator<IntoIter: ExactSizeIterator>,
{
    let items = items.into_iter();
    let mut vector = with_capacity(items.len())?;
    vector.extend(items);
    Ok(vector)
}

/// The integers that several threads have stored. The vector keeps its allocation.
pub fn into_integers(atomics: Vec<AtomicU32>) -> Vec<u32> {
    atomics.into_iter().map(AtomicU32::into_inner).collect()
}

/// Asks for the cache line of `items[index]`. It is only a hint, so the index may be out of range.
#[inline(always)]
pub fn prefetch<T>(items: &[T], index: usize) {
    let _address = items.as_ptr().wrapping_add(index);
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch never faults, and SSE is part of x86-64.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T0>(_address.cast());
    }
}
