//! Refined solves and the condition number, for each kind of factor.

use super::{Refined, refine};
use crate::accuracy::condition;
use crate::{AsDense, AsMatrix, Cholesky, Ldlt, Result, Scalar};

impl<T: Scalar> Cholesky<T> {
    /// Solves A·X = B, and refines X until each equation holds to the rounding of its own terms.
    ///
    /// `a` need not be the matrix that was factored: the factor of a nearby one only takes more
    /// steps. [`Error::NotConverged`](crate::Error::NotConverged) holds the best X if the
    /// componentwise backward error stalls above 9e-13 (3e-6 in single precision), or if X shows
    /// that A is singular to working precision.
    ///
    /// ```
    /// let old = cholla::generate::poisson2d::<f64>(20)?;
    /// let refined = cholla::Cholesky::new(&old)?.solve_refined(&old.shifted(0.01)?, &[1.0; 400])?;
    /// assert!(refined.steps() > 0 && refined.backward_error() < 1e-14);
    /// # Ok::<(), cholla::Error>(())
    /// ```
    pub fn solve_refined<B: AsDense<T> + ?Sized>(
        &self,
        a: &(impl AsMatrix<T> + ?Sized),
        b: &B,
    ) -> Result<Refined<B::Owned>> {
        refine(self.analysis(), a.as_matrix(), b, &|mut b| self.solve_in_place(&mut b))
    }

    /// An estimate of ‖A‖₁·‖A⁻¹‖₁ for the matrix that was factored, from about five solves. But for
    /// rounding it is a lower bound, and it is seldom less than a third of the truth.
    pub fn condition(&self, a: &(impl AsMatrix<T> + ?Sized)) -> Result<f64> {
        condition::of_matrix(self.analysis(), a.as_matrix(), &mut |b| self.solve_in_place(b))
    }
}

impl<T: Scalar> Ldlt<T> {
    /// Solves A·X = B, and refines X as [`Cholesky::solve_refined`] does. Against the matrix itself
    /// that takes out the shifts and the replaced pivots, and mends what small pivots lost.
    pub fn solve_refined<B: AsDense<T> + ?Sized>(
        &self,
        a: &(impl AsMatrix<T> + ?Sized),
        b: &B,
    ) -> Result<Refined<B::Owned>> {
        refine(self.analysis(), a.as_matrix(), b, &|mut b| self.solve_in_place(&mut b))
    }

    /// An estimate of ‖A‖₁·‖A⁻¹‖₁, as from [`Cholesky::condition`]. Its solves are refined, so it
    /// is that of `a` itself. It is infinite if they show that to be singular.
    pub fn condition(&self, a: &(impl AsMatrix<T> + ?Sized)) -> Result<f64> {
        condition::refined(self.analysis(), a.as_matrix(), &|mut b| self.solve_in_place(&mut b))
    }
}
