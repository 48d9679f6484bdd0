//! `faer`'s compressed matrices and its `Col` pass as they are, without a copy.
//!
//! A dense view here borrows one slice, gaps included. The gaps of a `faer` view may be
//! uninitialized or someone else's, so a view converts only if it has none. A `&mut Mat` owns its
//! gaps and always converts, and any view can be copied to a [`DenseMatrix`].

use faer::prelude::Reborrow;
use faer::sparse::{
    SparseColMat, SparseColMatMut, SparseColMatRef, SparseRowMat, SparseRowMatMut, SparseRowMatRef,
    SymbolicSparseColMat, SymbolicSparseColMatRef, SymbolicSparseRowMat, SymbolicSparseRowMatRef,
};
use faer::{Col, Mat, MatMut, MatRef};

use crate::{AsDense, AsDenseMut, DenseMatrix, DenseMut, DenseRef, Error, Result, Scalar};
use crate::{AsMatrix, AsPattern, Index, MatrixRef, PatternRef, SparseMatrix};

/// The part of the index and value arrays that the starts reach.
fn reach<I: faer::Index>(starts: &[I]) -> std::ops::Range<usize> {
    starts[0].zx()..starts[starts.len() - 1].zx()
}

macro_rules! compressed {
    ($view:ident, $starts:ident, $lengths:ident, $indices:ident; $($pattern:ty),*; $($matrix:ty),*) => {
        $(impl<I: faer::Index + Index> AsPattern for $pattern {
            fn as_pattern(&self) -> PatternRef<'_> {
                compressed!(@view self.rb(), $view, $starts, $lengths, $indices)
            }
        })*

        $(impl<I: faer::Index + Index, T> AsPattern for $matrix {
            fn as_pattern(&self) -> PatternRef<'_> {
                compressed!(@view self.rb().symbolic(), $view, $starts, $lengths, $indices)
            }
        }

        impl<I: faer::Index + Index, T: Scalar> AsMatrix<T> for $matrix {
            fn as_matrix(&self) -> MatrixRef<'_, T> {
                let (pattern, values) = self.rb().parts();
                self.as_pattern().with_values(&values[reach(pattern.$starts())])
            }
        })*
    };
    (@view $pattern:expr, $view:ident, $starts:ident, $lengths:ident, $indices:ident) => {{
        let pattern = $pattern;
        let (starts, indices) = (pattern.$starts(), pattern.$indices());
        PatternRef::$view(pattern.nrows(), pattern.ncols(), starts, &indices[reach(starts)])
            .rebased()
            .with_gaps(pattern.$lengths().is_some())
    }};
}

compressed!(from_columns, col_ptr, col_nnz, row_idx;
    SymbolicSparseColMat<I>, SymbolicSparseColMatRef<'_, I>;
    SparseColMat<I, T>, SparseColMatRef<'_, I, T>, SparseColMatMut<'_, I, T>);
compressed!(from_rows, row_ptr, row_nnz, col_idx;
    SymbolicSparseRowMat<I>, SymbolicSparseRowMatRef<'_, I>;
    SparseRowMat<I, T>, SparseRowMatRef<'_, I, T>, SparseRowMatMut<'_, I, T>);

/// The stored entries, without a copy.
impl<'a, T: Scalar> From<&'a SparseMatrix<T>> for SparseColMatRef<'a, u32, T> {
    fn from(matrix: &'a SparseMatrix<T>) -> Self {
        let (rows, columns) = (matrix.rows(), matrix.columns());
        let (starts, indices) = (matrix.starts(), matrix.row_indices());
        let pattern = SymbolicSparseColMatRef::new_checked(rows, columns, starts, None, indices);
        Self::new(pattern, matrix.values())
    }
}

impl<T: Scalar> AsDense<T> for Col<T> {
    type Owned = Self;

    fn as_dense(&self) -> DenseRef<'_, T> {
        self.try_as_col_major().expect("a `Col` is contiguous").as_slice().as_dense()
    }

    fn zeros_like(&self) -> Result<Self> {
        let mut zeros = Self::from_fn(0, |_| T::ZERO);
        let bytes = self.nrows() * size_of::<T>();
        zeros.try_reserve(self.nrows()).map_err(|_| Error::OutOfMemory { bytes })?;
        zeros.resize_with(self.nrows(), |_| T::ZERO);
        Ok(zeros)
    }
}

impl<T: Scalar> AsDenseMut<T> for Col<T> {
    fn as_dense_mut(&mut self) -> DenseMut<'_, T> {
        self.try_as_col_major_mut().expect("a `Col` is contiguous").as_slice_mut().as_dense_mut()
    }
}

/// The row and column strides of a view whose entries fill one stretch of memory, first to last.
fn gapless_strides<T>(view: MatRef<'_, T>) -> Result<(usize, usize)> {
    let (rows, columns) = view.shape();
    let is_gapless = |count: usize, stride: isize, outer_count: usize, outer_stride: isize| {
        (count == 1 || stride == 1) && (outer_count == 1 || outer_stride == count as isize)
    };
    if rows * columns == 0 || is_gapless(rows, view.row_stride(), columns, view.col_stride()) {
        Ok((1, rows))
    } else if is_gapless(columns, view.col_stride(), rows, view.row_stride()) {
        Ok((columns, 1))
    } else {
        let reason = "the view has gaps; convert the `&mut Mat`, or copy it to a `DenseMatrix`";
        Err(Error::InvalidStorage { reason: reason.into() })
    }
}

/// Without a copy, for a view that has no gaps.
impl<'a, T: Scalar> TryFrom<MatRef<'a, T>> for DenseRef<'a, T> {
    type Error = Error;

    fn try_from(view: MatRef<'a, T>) -> Result<Self> {
        let ((rows, columns), (down, across)) = (view.shape(), gapless_strides(view)?);
        let values = match rows * columns {
            0 => &[],
            // SAFETY: with no gaps, these are just the view's entries, which it borrows for 'a.
            len => unsafe { std::slice::from_raw_parts(view.as_ptr(), len) },
        };
        Self::strided(values, rows, columns, down, across)
    }
}

/// Without a copy, for a view that has no gaps.
impl<'a, T: Scalar> TryFrom<MatMut<'a, T>> for DenseMut<'a, T> {
    type Error = Error;

    fn try_from(view: MatMut<'a, T>) -> Result<Self> {
        let ((rows, columns), (down, across)) = (view.shape(), gapless_strides(view.rb())?);
        let values = match rows * columns {
            0 => &mut [],
            // SAFETY: with no gaps, these are just the view's entries, which it alone borrows for 'a.
            len => unsafe { std::slice::from_raw_parts_mut(view.as_ptr_mut(), len) },
        };
        Self::strided(values, rows, columns, down, across)
    }
}

/// Without a copy.
impl<'a, T: Scalar> From<&'a mut Mat<T>> for DenseMut<'a, T> {
    fn from(matrix: &'a mut Mat<T>) -> Self {
        let ((rows, columns), stride) = (matrix.shape(), matrix.col_stride() as usize);
        let start = matrix.as_ptr_mut();
        let values = match rows * columns {
            0 => &mut [],
            // SAFETY: a `Mat` owns one allocation that holds its columns, `stride` apart, and is
            // borrowed whole for 'a. The gaps are the only part of this stretch that may be
            // uninitialized, and they are filled first, with zeros, which are valid numbers.
            _ => unsafe {
                for column in 0..columns - 1 {
                    start.add(column * stride + rows).write_bytes(0, stride - rows);
                }
                std::slice::from_raw_parts_mut(start, (columns - 1) * stride + rows)
            },
        };
        Self::strided(values, rows, columns, 1, stride).expect("a `Mat` keeps its columns apart")
    }
}

/// A copy of any view.
impl<T: Scalar> TryFrom<MatRef<'_, T>> for DenseMatrix<T> {
    type Error = Error;

    fn try_from(view: MatRef<'_, T>) -> Result<Self> {
        Self::from_fn(view.nrows(), view.ncols(), |row, column| view[(row, column)])
    }
}

/// Without a copy.
impl<'a, T: Scalar> From<&'a DenseMatrix<T>> for MatRef<'a, T> {
    fn from(matrix: &'a DenseMatrix<T>) -> Self {
        Self::from_column_major_slice(matrix.values(), matrix.rows(), matrix.columns())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn columns_and_rows_are_the_same_matrix() {
        let a = crate::generate::trefethen::<f64>(6).unwrap();
        let columns = SparseColMatRef::from(&a);
        assert_eq!(columns.as_matrix().to_matrix().unwrap(), a);
        assert_eq!(columns.to_row_major().unwrap().as_matrix().to_matrix().unwrap(), a);
    }

    #[test]
    fn starts_may_be_offset_but_columns_may_have_no_slack() {
        let with = |lengths: Option<&[usize]>| {
            let pattern =
                SymbolicSparseColMatRef::new_checked(2, 2, &[1, 2, 3], lengths, &[0, 1, 0, 0]);
            SparseColMatRef::new(pattern, &[9.0, 1.0, 2.0, 9.0]).as_matrix().to_matrix()
        };
        assert_eq!(with(None).unwrap().to_dense().unwrap().values(), [0.0, 1.0, 2.0, 0.0]);
        assert!(matches!(with(Some(&[1, 0])), Err(Error::InvalidStorage { .. })));
    }

    #[test]
    fn dense_views_name_the_same_entries() {
        let mut padded = Mat::from_fn(3, 2, |row, column| (row + 10 * column) as f64);
        assert!(DenseRef::try_from(padded.as_ref()).is_err());
        DenseMut::from(&mut padded)[(2, 1)] += 0.5;
        DenseMut::try_from(padded.as_mut().subcols_mut(1, 1)).unwrap()[(0, 0)] = -1.0;
        let copy = DenseMatrix::try_from(padded.as_ref()).unwrap();
        assert_eq!(copy.values(), [0.0, 1.0, 2.0, -1.0, 11.0, 12.5]);
        assert_eq!(DenseRef::try_from(MatRef::from(&copy).transpose()).unwrap()[(1, 2)], 12.5);
        assert!(DenseRef::try_from(MatRef::from(&copy).reverse_rows()).is_err());

        let mut column = Col::from_fn(3, |row| row as f64).zeros_like().unwrap();
        column.as_dense_mut()[(1, 0)] = 4.0;
        assert_eq!(column.as_dense().to_matrix().unwrap().values(), [0.0, 4.0, 0.0]);
    }
}
