//! Views of column-major matrices with a leading dimension.

use std::marker::PhantomData;
use std::ops::Range;

fn fits(len: usize, rows: usize, columns: usize, stride: usize) -> bool {
    rows == 0 || columns == 0 || (columns - 1).saturating_mul(stride).saturating_add(rows) <= len
}

/// A matrix to read. Invariant: every entry lies in a slice that is borrowed for `'a`.
#[derive(Clone, Copy, Debug)]
pub struct Block<'a, T> {
    pub(crate) start: *const T,
    pub(crate) rows: usize,
    pub(crate) columns: usize,
    pub(crate) stride: usize,
    borrow: PhantomData<&'a [T]>,
}

// SAFETY: it stands for a shared slice.
unsafe impl<T: Sync> Send for Block<'_, T> {}
// SAFETY: as above.
unsafe impl<T: Sync> Sync for Block<'_, T> {}

impl<'a, T> Block<'a, T> {
    /// Entry `(i, j)` is `values[i + j * stride]`. Panics unless all of them exist.
    #[inline]
    pub fn strided(values: &'a [T], rows: usize, columns: usize, stride: usize) -> Self {
        assert!(fits(values.len(), rows, columns, stride));
        Self { start: values.as_ptr(), rows, columns, stride, borrow: PhantomData }
    }

    /// A matrix whose leading dimension is its number of rows.
    #[inline]
    pub fn new(values: &'a [T], rows: usize, columns: usize) -> Self {
        Self::strided(values, rows, columns, rows)
    }

    /// The number of rows.
    #[inline]
    pub fn rows(&self) -> usize {
        self.rows
    }

    /// The number of columns.
    #[inline]
    pub fn columns(&self) -> usize {
        self.columns
    }

    /// Some of the rows and columns. Panics unless they exist.
    #[inline]
    pub fn part(self, rows: Range<usize>, columns: Range<usize>) -> Self {
        assert!(rows.end <= self.rows && columns.end <= self.columns);
        let start = self.start.wrapping_add(rows.start + columns.start * self.stride);
        Self { start, rows: rows.len(), columns: columns.len(), ..self }
    }
}

/// A matrix to write. Invariant: its entries are distinct, and it alone may use them during `'a`.
#[derive(Debug)]
pub struct BlockMut<'a, T> {
    pub(crate) start: *mut T,
    pub(crate) rows: usize,
    pub(crate) columns: usize,
    pub(crate) stride: usize,
    borrow: PhantomData<&'a mut [T]>,
}

// SAFETY: by the invariant it stands for exclusive borrows.
unsafe impl<T: Send> Send for BlockMut<'_, T> {}

impl<'a, T> BlockMut<'a, T> {
    /// A matrix whose leading dimension is its number of rows. Panics if `values` is too short.
    #[inline]
    pub fn new(values: &'a mut [T], rows: usize, columns: usize) -> Self {
        assert!(fits(values.len(), rows, columns, rows));
        Self { start: values.as_mut_ptr(), rows, columns, stride: rows, borrow: PhantomData }
    }

    /// Entry `(i, j)` is `values[i + j * stride]`. Panics unless all of them exist and are distinct.
    #[inline]
    pub fn strided(values: &'a mut [T], rows: usize, columns: usize, stride: usize) -> Self {
        assert!(rows <= stride && fits(values.len(), rows, columns, stride));
        Self { start: values.as_mut_ptr(), rows, columns, stride, borrow: PhantomData }
    }

    /// Some of the rows and columns. Panics unless they exist.
    #[inline]
    pub fn part(&mut self, rows: Range<usize>, columns: Range<usize>) -> BlockMut<'_, T> {
        assert!(rows.end <= self.rows && columns.end <= self.columns);
        let start = self.start.wrapping_add(rows.start + columns.start * self.stride);
        BlockMut { start, rows: rows.len(), columns: columns.len(), ..*self }
    }

    /// Cuts it into bands of `height` rows, each with the rows that it covers.
    pub fn bands(self, height: usize) -> impl Iterator<Item = (Range<usize>, Self)> {
        (0..self.rows).step_by(height).map(move |top| {
            // Taking it whole, and not by its fields, keeps the iterator `Send`.
            let whole = &self;
            let rows = top..whole.rows.min(top.saturating_add(height));
            (
                rows.clone(),
                Self { start: whole.start.wrapping_add(top), rows: rows.len(), ..*whole },
            )
        })
    }
}
