//! Changing a part of a factor, and solving with a part of it.

use super::Cholesky;
use crate::factor::rotations::Direction;
use crate::{AsDense, AsMatrix, DenseMatrix, Result, Scalar, Work};

impl<T: Scalar> Cholesky<T> {
    /// Makes this the factor of A + W·Wᴴ, in place. W has the rows of A and any number of columns.
    /// Only the columns of L on the paths from the rows of W to the root are touched, but for one
    /// reading of L at the first change after a factorization.
    ///
    /// The entries of W·Wᴴ must lie within the factor's pattern. Those of the analysed matrix always
    /// do, and so do [`future_entries`](crate::AnalysisBuilder::future_entries). Any other fits only
    /// if the analysis happened to store it, as fill or as a zero, and else is an
    /// [`Error::OutsideFactor`](crate::Error::OutsideFactor). After any error the factor is unchanged.
    ///
    /// ```
    /// use cholla::{Cholesky, SparseMatrix};
    ///
    /// let mut factor = Cholesky::new(&cholla::generate::poisson2d::<f64>(100)?)?;
    /// let before = factor.log_det()?;
    ///
    /// // A spring between points 7 and 8.
    /// let w = SparseMatrix::from_triplets(10_000, 1, [(7, 0, 1.0), (8, 0, -1.0)])?;
    /// assert!(factor.update(&w)?.columns() < 1000 && factor.log_det()? > before);
    /// factor.downdate(&w)?;
    /// assert!((factor.log_det()? - before).abs() < 1e-9);
    /// # Ok::<(), cholla::Error>(())
    /// ```
    pub fn update(&mut self, w: &(impl AsMatrix<T> + ?Sized)) -> Result<Work> {
        self.factor.modify(w.as_matrix(), Direction::Up)
    }

    /// Makes this the factor of A − W·Wᴴ, by the rules of [`update`](Self::update) and in about twice
    /// its time.
    ///
    /// If that matrix is not positive definite, or is singular to working precision, the error is
    /// [`Error::NotPositiveDefinite`](crate::Error::NotPositiveDefinite). If the downdate cancels nearly
    /// all of a diagonal entry, it is [`Error::Cancellation`](crate::Error::Cancellation), and the new
    /// matrix must be refactored. In both cases every bit of the factor is as it was.
    pub fn downdate(&mut self, w: &(impl AsMatrix<T> + ?Sized)) -> Result<Work> {
        self.factor.modify(w.as_matrix(), Direction::Down)
    }

    /// Like [`refactor`](Self::refactor), with the same bits, for a matrix that differs from the
    /// factor's only in a few columns and their rows. Only what depends on those is computed, and what
    /// updates and downdates have touched.
    ///
    /// One pass over the matrix finds any change that is not listed. A factor that has failed, or that
    /// a device shares, is refactored whole. So is, at its first such call, one that was loaded or has
    /// been refactored whole since it was made.
    pub fn refactor_columns(
        &mut self,
        matrix: &(impl AsMatrix<T> + ?Sized),
        changed: &[usize],
    ) -> Result<Work> {
        self.factor.refactor_columns(matrix.as_matrix(), changed)
    }

    /// Solves A·X = B for a sparse B. The forward sweep takes only the paths from its entries.
    pub fn solve_sparse(&self, b: &(impl AsMatrix<T> + ?Sized)) -> Result<(DenseMatrix<T>, Work)> {
        self.factor.solve_sparse(b.as_matrix(), None)
    }

    /// The listed rows of A⁻¹·B, in that order. The backward sweep takes only the paths from them.
    pub fn solve_rows(
        &self,
        b: &(impl AsDense<T> + ?Sized),
        rows: &[usize],
    ) -> Result<(DenseMatrix<T>, Work)> {
        self.factor.solve_rows(b.as_dense(), rows)
    }

    /// The listed rows of A⁻¹·B for a sparse B, in that order. Both sweeps take only their paths.
    pub fn solve_sparse_rows(
        &self,
        b: &(impl AsMatrix<T> + ?Sized),
        rows: &[usize],
    ) -> Result<(DenseMatrix<T>, Work)> {
        self.factor.solve_sparse(b.as_matrix(), Some(rows))
    }
}
