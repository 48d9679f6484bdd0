//! The results of a semidefinite factor that do not depend on the ordering: those of the pseudo-inverse A⁺.
//!
//! A⁺ is the covariance under the constraint that x is orthogonal to the null space. Each call finds that space again,
//! by one solve for each null vector of the connected component that has the most.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use crate::factors::constrained::{Kriging, check_rank};
use crate::factors::fixed::FixedColumns;
use crate::factors::inverse::HasFactor;
use crate::numeric::Factor;
use crate::{
    AsDense, Constrained, Invertible, Result, Scalar, SelectedInverse, SemidefiniteCholesky,
};

impl<T: Scalar> SemidefiniteCholesky<T> {
    /// The fixed unknowns, unless their number is in doubt. The first call after a factorization tests that.
    pub(crate) fn clear_null_space(&self) -> Result<&FixedColumns<T>> {
        self.factor.store()?;
        if !self.is_rank_clear.load(Relaxed) {
            check_rank(&self.factor, &self.fixed)?;
            self.is_rank_clear.store(true, Relaxed);
        }
        Ok(&self.fixed)
    }

    fn on_range(&self) -> Result<Constrained<'_, T>> {
        Constrained::on_range(&self.factor, self.clear_null_space()?)
    }

    /// The natural logarithm of the generalised determinant, or pseudo-determinant: the product of the
    /// eigenvalues that are not zero. Unlike [`log_det`](Self::log_det) it does not depend on the ordering.
    ///
    /// This and the other results of the pseudo-inverse are refused with [`RankInDoubt`](crate::Error::RankInDoubt) unless the
    /// eigenvalues that are taken as zero stand clear of the others.
    pub fn log_pseudo_det(&self) -> Result<f64> {
        Ok(self.on_range()?.log_det())
    }

    /// A⁺·B, where A⁺ is the pseudo-inverse: the least squares solution of least norm, for any B.
    pub fn solve_minimum_norm<B: AsDense<T> + ?Sized>(&self, b: &B) -> Result<B::Owned> {
        self.on_range()?.mean(b)
    }

    /// Turns each column of independent standard normal `draws` into a draw with mean zero and covariance
    /// A⁺. A column has one number for each unknown. The draws are orthogonal to the null space.
    pub fn sample<B: AsDense<T> + ?Sized>(&self, draws: &B) -> Result<B::Owned> {
        self.on_range()?.sample(draws)
    }

    /// The diagonal of the pseudo-inverse: the marginal variances of an intrinsic prior.
    pub fn inverse_diagonal(&self) -> Result<Vec<T::Real>> {
        self.on_range()?.inverse_diagonal()
    }

    /// The entries of the pseudo-inverse on the pattern of the factor, at about the cost of
    /// [`Cholesky::selected_inverse`](crate::Cholesky::selected_inverse).
    pub fn selected_inverse(&self) -> Result<SelectedInverse<T>> {
        self.on_range()?.selected_inverse()
    }

    /// The entries of the pseudo-inverse at any `(row, column)`, as
    /// [`Cholesky::inverse_entries`](crate::Cholesky::inverse_entries) gives those of an inverse.
    pub fn inverse_entries(&self, places: &[(usize, usize)]) -> Result<Vec<T>> {
        self.on_range()?.inverse_entries(places)
    }
}

impl<T: Scalar> Invertible<T> for SemidefiniteCholesky<T> {}

impl<T: Scalar> HasFactor<T> for SemidefiniteCholesky<T> {
    fn factor(&self) -> &Factor<T> {
        &self.factor
    }

    fn kriging(&self) -> Result<Option<Arc<Kriging<T>>>> {
        self.on_range()?.kriging()
    }
}
