//! Any `sprs` compressed matrix, owned, borrowed or sliced, is a matrix here without a copy.

use std::ops::Deref;

use cholla_support::memory;
use sprs::{CsMat, CsMatBase, CsMatViewI, SpIndex};

use crate::{
    AsMatrix, AsPattern, Error, Index, MatrixRef, PatternRef, Result, Scalar, SparseMatrix,
};

impl<N, I, P, Starts, Indices, Values> AsPattern for CsMatBase<N, I, Starts, Indices, Values, P>
where
    I: SpIndex + Index,
    P: SpIndex + Index,
    Starts: Deref<Target = [P]>,
    Indices: Deref<Target = [I]>,
    Values: Deref<Target = [N]>,
{
    fn as_pattern(&self) -> PatternRef<'_> {
        let view = if self.is_csr() { PatternRef::from_rows } else { PatternRef::from_columns };
        // A slice of a matrix keeps the starts of the whole.
        view(self.rows(), self.cols(), self.indptr().into_raw_storage(), self.indices()).rebased()
    }
}

impl<T, I, P, Starts, Indices, Values> AsMatrix<T> for CsMatBase<T, I, Starts, Indices, Values, P>
where
    T: Scalar,
    I: SpIndex + Index,
    P: SpIndex + Index,
    Starts: Deref<Target = [P]>,
    Indices: Deref<Target = [I]>,
    Values: Deref<Target = [T]>,
{
    fn as_matrix(&self) -> MatrixRef<'_, T> {
        self.as_pattern().with_values(self.data())
    }
}

/// The stored entries, without a copy.
impl<'a, T: Scalar> From<&'a SparseMatrix<T>> for CsMatViewI<'a, T, u32> {
    fn from(matrix: &'a SparseMatrix<T>) -> Self {
        let shape = (matrix.rows(), matrix.columns());
        Self::new_csc(shape, matrix.starts(), matrix.row_indices(), matrix.values())
    }
}

/// The stored entries, with indices widened to `usize`.
impl<T: Scalar> TryFrom<SparseMatrix<T>> for CsMat<T> {
    type Error = Error;

    fn try_from(matrix: SparseMatrix<T>) -> Result<Self> {
        let shape = (matrix.rows(), matrix.columns());
        let (starts, rows, values) = matrix.into_parts();
        let widened =
            |indices: Vec<u32>| memory::collect(indices.into_iter().map(|at| at as usize));
        Ok(Self::new_csc(shape, widened(starts)?, widened(rows)?, values))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn columns_rows_and_slices_are_the_same_matrix() {
        let a = crate::generate::trefethen::<f64>(6).unwrap();
        assert_eq!(CsMatViewI::from(&a).as_matrix().to_matrix().unwrap(), a);
        let rows = CsMat::try_from(a.clone()).unwrap().to_csr();
        assert_eq!(rows.as_matrix().to_matrix().unwrap(), a);
        let middle = a.triplets().filter(|entry| (2..5).contains(&entry.0));
        let middle = SparseMatrix::from_triplets(3, 6, middle.map(|(i, j, x)| (i - 2, j, x)));
        assert_eq!(rows.slice_outer(2..5).as_matrix().to_matrix().unwrap(), middle.unwrap());
    }
}
