//! Dense right-hand sides and solutions: strided views, and a matrix that owns its columns.

use std::borrow::Cow;
use std::ops::{Index, IndexMut};

use cholla_support::{DenseLayout, memory};

use crate::error::Unfinished;
use crate::{Error, Result, Scalar};

fn check_fits(layout: DenseLayout, len: usize) -> Result<DenseLayout> {
    let reach = |count: usize, stride: usize| count.saturating_sub(1).saturating_mul(stride);
    let last = reach(layout.rows, layout.row_stride)
        .saturating_add(reach(layout.columns, layout.column_stride));
    if layout.is_empty() || last < len {
        return Ok(layout);
    }
    let reason = format!("the last entry would be at offset {last} of {len} numbers");
    Err(Error::InvalidStorage { reason })
}

fn check_length(len: usize, rows: usize, columns: usize) -> Result<()> {
    Error::check_size("numbers in the dense matrix", rows.saturating_mul(columns), len)
}

/// A borrowed dense matrix with any strides.
///
/// ```
/// let b = cholla::DenseRef::row_major(&[1.0, 2.0, 3.0, 4.0, 5.0, 6.0], 3, 2)?;
/// assert_eq!(b[(2, 0)], 5.0);
/// # Ok::<(), cholla::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct DenseRef<'a, T> {
    values: &'a [T],
    layout: DenseLayout,
}

impl<'a, T: Scalar> DenseRef<'a, T> {
    /// Columns stored one after another.
    pub fn column_major(values: &'a [T], rows: usize, columns: usize) -> Result<Self> {
        check_length(values.len(), rows, columns)?;
        Self::strided(values, rows, columns, 1, rows)
    }

    /// Rows stored one after another.
    pub fn row_major(values: &'a [T], rows: usize, columns: usize) -> Result<Self> {
        check_length(values.len(), rows, columns)?;
        Self::strided(values, rows, columns, columns, 1)
    }

    /// Entry `(i, j)` is `values[i * row_stride + j * column_stride]`.
    pub fn strided(
        values: &'a [T],
        rows: usize,
        columns: usize,
        row_stride: usize,
        column_stride: usize,
    ) -> Result<Self> {
        let layout = DenseLayout { rows, columns, row_stride, column_stride };
        Ok(Self { values, layout: check_fits(layout, values.len())? })
    }

    /// The number of rows.
    pub fn rows(&self) -> usize {
        self.layout.rows
    }

    /// The number of columns.
    pub fn columns(&self) -> usize {
        self.layout.columns
    }

    /// A copy that owns its numbers.
    pub fn to_matrix(&self) -> Result<DenseMatrix<T>> {
        DenseMatrix::from_fn(self.rows(), self.columns(), |row, column| self[(row, column)])
    }

    /// The numbers, and a layout that stays within them.
    pub(crate) fn into_parts(self) -> (&'a [T], DenseLayout) {
        (self.values, self.layout)
    }

    /// One column: itself if its numbers are consecutive, and otherwise a copy.
    pub(crate) fn column(self, column: usize) -> Result<Cow<'a, [T]>> {
        let DenseLayout { rows, row_stride, column_stride, .. } = self.layout;
        Ok(if row_stride == 1 && rows > 0 {
            Cow::Borrowed(&self.values[column * column_stride..][..rows])
        } else {
            Cow::Owned(memory::collect((0..rows).map(|row| self[(row, column)]))?)
        })
    }

    /// Names the first entry, by columns, that is NaN or infinite.
    pub(crate) fn check_finite(&self, what: &'static str) -> Result<()> {
        Ok(cholla_engine::check_finite(self.into_parts(), what)?)
    }
}

/// A borrowed, writable dense matrix. No two of its entries overlap in memory.
#[derive(Debug)]
pub struct DenseMut<'a, T> {
    values: &'a mut [T],
    layout: DenseLayout,
}

impl<'a, T: Scalar> DenseMut<'a, T> {
    /// Columns stored one after another.
    pub fn column_major(values: &'a mut [T], rows: usize, columns: usize) -> Result<Self> {
        check_length(values.len(), rows, columns)?;
        Self::strided(values, rows, columns, 1, rows)
    }

    /// Rows stored one after another.
    pub fn row_major(values: &'a mut [T], rows: usize, columns: usize) -> Result<Self> {
        check_length(values.len(), rows, columns)?;
        Self::strided(values, rows, columns, columns, 1)
    }

    /// Entry `(i, j)` is `values[i * row_stride + j * column_stride]`. Either each column ends
    /// before the next begins, or each row does.
    pub fn strided(
        values: &'a mut [T],
        rows: usize,
        columns: usize,
        row_stride: usize,
        column_stride: usize,
    ) -> Result<Self> {
        let layout = DenseLayout { rows, columns, row_stride, column_stride };
        if !check_fits(layout, values.len())?.is_distinct() {
            let reason = "the strides of a writable matrix must keep its rows or its columns apart";
            return Err(Error::InvalidStorage { reason: reason.into() });
        }
        Ok(Self { values, layout })
    }

    /// The number of rows.
    pub fn rows(&self) -> usize {
        self.layout.rows
    }

    /// The number of columns.
    pub fn columns(&self) -> usize {
        self.layout.columns
    }

    /// Passes one column to `change` as a slice, through a copy unless its numbers are consecutive.
    pub(crate) fn with_column<R>(
        &mut self,
        column: usize,
        change: impl FnOnce(&mut [T]) -> Result<R>,
    ) -> Result<R> {
        let DenseLayout { rows, row_stride, column_stride, .. } = self.layout;
        if row_stride == 1 && rows > 0 {
            return change(&mut self.values[column * column_stride..][..rows]);
        }
        let mut copy = self.as_dense().column(column)?.into_owned();
        let result = change(&mut copy)?;
        (0..rows).for_each(|row| self[(row, column)] = copy[row]);
        Ok(result)
    }

    /// Takes the numbers of a matrix of the same shape.
    pub(crate) fn copy_from(&mut self, other: DenseRef<T>) {
        for column in 0..other.columns() {
            (0..other.rows()).for_each(|row| self[(row, column)] = other[(row, column)]);
        }
    }

    /// The numbers, and a layout that stays within them and gives each entry its own offset.
    pub(crate) fn into_parts(self) -> (&'a mut [T], DenseLayout) {
        (self.values, self.layout)
    }
}

/// A dense matrix that owns its numbers, column after column.
#[derive(Clone, Debug)]
pub struct DenseMatrix<T> {
    values: Vec<T>,
    layout: DenseLayout,
}

impl<T: Scalar> DenseMatrix<T> {
    /// A matrix of zeros.
    pub fn zeros(rows: usize, columns: usize) -> Result<Self> {
        Self::from_vec(memory::zeroed(rows.saturating_mul(columns))?, rows, columns)
    }

    /// Takes columns stored one after another.
    pub fn from_vec(values: Vec<T>, rows: usize, columns: usize) -> Result<Self> {
        check_length(values.len(), rows, columns)?;
        Ok(Self { values, layout: DenseLayout::column_major(rows, columns) })
    }

    /// Entry `(i, j)` is `entry(i, j)`, which is called column by column.
    pub fn from_fn(
        rows: usize,
        columns: usize,
        mut entry: impl FnMut(usize, usize) -> T,
    ) -> Result<Self> {
        let mut values = memory::with_capacity(rows.saturating_mul(columns))?;
        for column in 0..columns {
            values.extend((0..rows).map(|row| entry(row, column)));
        }
        Self::from_vec(values, rows, columns)
    }

    /// The number of rows.
    pub fn rows(&self) -> usize {
        self.layout.rows
    }

    /// The number of columns.
    pub fn columns(&self) -> usize {
        self.layout.columns
    }

    /// One column. Panics past the last, as indexing does.
    pub fn column(&self, column: usize) -> &[T] {
        &self.values[column * self.layout.rows..][..self.layout.rows]
    }

    /// One column, to write. Panics past the last, as indexing does.
    pub fn column_mut(&mut self, column: usize) -> &mut [T] {
        &mut self.values[column * self.layout.rows..][..self.layout.rows]
    }

    /// The numbers, column after column.
    pub fn values(&self) -> &[T] {
        &self.values
    }

    /// The numbers, column after column, to write.
    pub fn values_mut(&mut self) -> &mut [T] {
        &mut self.values
    }

    /// Gives up the numbers, column after column.
    pub fn into_vec(self) -> Vec<T> {
        self.values
    }
}

impl<T: Scalar> PartialEq for DenseMatrix<T> {
    fn eq(&self, other: &Self) -> bool {
        (self.rows(), self.columns()) == (other.rows(), other.columns())
            && self.values == other.values
    }
}

/// Anything that can be read as a dense matrix. A slice, an array or a `Vec` is one column.
pub trait AsDense<T: Scalar> {
    /// What a solve returns for this kind of right-hand side.
    type Owned: AsDenseMut<T>;

    /// The view.
    fn as_dense(&self) -> DenseRef<'_, T>;

    /// Zeros of the same shape.
    fn zeros_like(&self) -> Result<Self::Owned>;
}

/// Anything that can be written as a dense matrix.
pub trait AsDenseMut<T: Scalar>: AsDense<T> {
    /// The writable view.
    fn as_dense_mut(&mut self) -> DenseMut<'_, T>;
}

macro_rules! one_column {
    ($type:ty $(, $len:ident)?) => {
        impl<T: Scalar $(, const $len: usize)?> AsDense<T> for $type {
            type Owned = Vec<T>;

            fn as_dense(&self) -> DenseRef<'_, T> {
                DenseRef { values: self, layout: DenseLayout::column_major(self.len(), 1) }
            }

            fn zeros_like(&self) -> Result<Vec<T>> {
                Ok(memory::zeroed(self.len())?)
            }
        }

        impl<T: Scalar $(, const $len: usize)?> AsDenseMut<T> for $type {
            fn as_dense_mut(&mut self) -> DenseMut<'_, T> {
                DenseMut { layout: DenseLayout::column_major(self.len(), 1), values: self }
            }
        }
    };
}

one_column!([T]);
one_column!(Vec<T>);
one_column!([T; LEN], LEN);

macro_rules! readable {
    ($type:ty) => {
        impl<T: Scalar> AsDense<T> for $type {
            type Owned = DenseMatrix<T>;

            fn as_dense(&self) -> DenseRef<'_, T> {
                DenseRef { values: &self.values[..], layout: self.layout }
            }

            fn zeros_like(&self) -> Result<DenseMatrix<T>> {
                DenseMatrix::zeros(self.rows(), self.columns())
            }
        }

        impl<T> Index<(usize, usize)> for $type {
            type Output = T;

            #[inline]
            fn index(&self, (row, column): (usize, usize)) -> &T {
                &self.values[self.layout.offset(row, column)]
            }
        }
    };
}

macro_rules! writable {
    ($type:ty) => {
        impl<T: Scalar> AsDenseMut<T> for $type {
            fn as_dense_mut(&mut self) -> DenseMut<'_, T> {
                DenseMut { values: &mut self.values[..], layout: self.layout }
            }
        }

        impl<T> IndexMut<(usize, usize)> for $type {
            #[inline]
            fn index_mut(&mut self, (row, column): (usize, usize)) -> &mut T {
                &mut self.values[self.layout.offset(row, column)]
            }
        }
    };
}

readable!(DenseRef<'_, T>);
readable!(DenseMut<'_, T>);
readable!(DenseMatrix<T>);
writable!(DenseMut<'_, T>);
writable!(DenseMatrix<T>);

impl<T: Scalar, B: AsDense<T> + ?Sized> AsDense<T> for &B {
    type Owned = B::Owned;

    fn as_dense(&self) -> DenseRef<'_, T> {
        B::as_dense(self)
    }

    fn zeros_like(&self) -> Result<B::Owned> {
        B::zeros_like(self)
    }
}

impl Unfinished {
    /// The best iterate, shaped like the result. `None` if the problem had another scalar type.
    pub fn best<T: Scalar>(&self) -> Option<&DenseMatrix<T>> {
        self.best.downcast_ref()
    }

    pub(crate) fn error<T: Scalar>(
        message: String,
        iterations: usize,
        reached: f64,
        best: DenseMatrix<T>,
    ) -> Error {
        Error::NotConverged(Box::new(Self { message, iterations, reached, best: Box::new(best) }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn accepted_strides_stay_inside_and_never_overlap() {
        let mut values = [0.0; 12];
        for code in 0..4 * 4 * 7 * 7 {
            let (rows, columns) = (code % 4, code / 4 % 4);
            let (down, across) = (code / 16 % 7, code / 112);
            let mut offsets: Vec<usize> =
                (0..rows * columns).map(|at| at % rows * down + at / rows * across).collect();
            let fits = offsets.iter().all(|&offset| offset < 12);
            assert_eq!(DenseRef::strided(&values, rows, columns, down, across).is_ok(), fits);
            offsets.sort_unstable();
            offsets.dedup();
            if DenseMut::strided(&mut values, rows, columns, down, across).is_ok() {
                assert!(fits && offsets.len() == rows * columns);
            }
        }
        assert!(DenseMut::strided(&mut values, 2, 3, 1, 5).is_ok());
        assert!(DenseMut::strided(&mut values, 2, 3, 7, 2).is_ok());
        assert!(DenseRef::strided(&values, 3, 3, usize::MAX, 2).is_err());
        assert!(DenseMatrix::<f64>::zeros(usize::MAX, 2).is_err());
    }
}
