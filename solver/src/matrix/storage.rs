//! Questions about how a matrix is stored, for callers who convert matrices or pass numbers alone.

use cholla_support::memory;

use super::hermitian::lower_triangle_of_either_symmetry;
use super::{AsMatrix, MatrixRef, PatternRef, Singletons, SparseMatrix, Triangle, lower_triangle};
use crate::{Error, Executor, Result, Scalar};

impl PatternRef<'_> {
    /// Whether the indices of each column or row rise strictly, so that none is repeated.
    pub fn is_sorted(&self) -> Result<bool> {
        let (mut last, mut is_sorted) = (None, true);
        self.for_each(|_, row, column| {
            let key = Some(if self.by_rows { (row, column) } else { (column, row) });
            is_sorted &= last < key;
            last = key;
        })?;
        Ok(is_sorted)
    }

    /// Whether the two have the same entries in the same order, and both by columns or both by rows.
    pub fn is_stored_like(&self, other: PatternRef) -> Result<bool> {
        self.check_lengths()?;
        other.check_lengths()?;
        let form = |of: &PatternRef| (of.rows(), of.columns(), of.by_rows, of.stored());
        Ok(form(self) == form(&other)
            && (0..self.starts.len()).all(|major| self.start(major) == other.start(major))
            && (0..self.stored()).all(|at| self.indices.get(at) == other.indices.get(at)))
    }
}

impl<T: Scalar> MatrixRef<'_, T> {
    /// The triangle that holds every number that is not zero, if the matrix is triangular and not
    /// diagonal. A factorization takes such a triangle to stand for the whole matrix.
    pub fn only_triangle(&self) -> Result<Option<Triangle>> {
        self.check_lengths()?;
        let (pattern, mut found) = (self.pattern(), None);
        for major in 0..pattern.starts.len() - 1 {
            for position in pattern.positions(major)? {
                let minor = pattern.minor(major, position)?;
                if minor != major && self.values()[position] != T::ZERO {
                    let is_lower = (minor > major) != pattern.by_rows;
                    let side = if is_lower { Triangle::Lower } else { Triangle::Upper };
                    if *found.get_or_insert(side) != side {
                        return Ok(None);
                    }
                }
            }
        }
        Ok(found)
    }

    /// The lower triangle of the finite Hermitian matrix that a factorization takes this one for.
    ///
    /// Two triangles are compared with the tolerance of their own precision, so call this before
    /// converting a matrix that was assembled in single precision to double.
    pub fn to_hermitian(&self) -> Result<SparseMatrix<T>> {
        Executor::default().inner().enter(true, |worker| lower_triangle(*self, worker))
    }

    /// Like [`to_hermitian`](Self::to_hermitian), but it also takes a complex symmetric matrix, as
    /// [`Ldlt`](crate::Ldlt) does. The result's [`symmetry`](SparseMatrix::symmetry) says which it is.
    pub fn to_symmetric_or_hermitian(&self) -> Result<SparseMatrix<T>> {
        let executor = Executor::default();
        executor.inner().enter(true, |worker| lower_triangle_of_either_symmetry(*self, worker))
    }

    /// The whole matrix that an [`AutoFactor`](crate::AutoFactor) takes this one for: the mean of its triangles, but for the
    /// entries of its [`Singletons`]. Like [`to_hermitian`](Self::to_hermitian), it serves before a conversion to double.
    pub fn symmetrized(&self) -> Result<SparseMatrix<T>> {
        if !self.pattern().has_both_triangles()? {
            return self.to_symmetric_or_hermitian()?.mirrored();
        }
        let (singletons, rest) = Singletons::split(self.to_matrix()?)?;
        let mean = rest
            .as_matrix()
            .to_symmetric_or_hermitian()
            .map_err(Error::beyond_singletons)?
            .mirrored()?;
        let is_singleton = |row| singletons.rows().binary_search(&row).is_ok();
        let mut couplings = Vec::new();
        self.try_for_each(|i, j, value| {
            if i != j && (is_singleton(i) || is_singleton(j)) {
                memory::extend(&mut couplings, &[(i, j, value), (j, i, T::ZERO)])?;
            }
            Ok(())
        })?;
        SparseMatrix::from_triplets(self.rows(), self.columns(), mean.triplets().chain(couplings))
    }
}
