//! Solves that refine only as far as the caller needs, as for the steps of an interior point method.

use crate::accuracy::SolveInPlace;
use crate::accuracy::refinement::{RefinementSummary, Stopping};
use crate::{AsDense, AsDenseMut, AsMatrix, DenseMut, Error, Ldlt, Refined, Result, Scalar};

impl<T: Scalar> Ldlt<T> {
    /// Solves A·X = B, and refines each column until its
    /// [componentwise backward error](Refined::componentwise_backward_error) is at most `tolerance`,
    /// or it stops improving, or it has taken `max_steps` solves after the first.
    ///
    /// It returns the best iterate whether or not that meets the tolerance, and also if A is singular.
    /// That suits an interior point method, whose last systems cannot be solved to full accuracy
    /// and need not be. [`solve_refined`](Self::solve_refined) is the call that vouches for its result.
    ///
    /// ```
    /// use cholla::{Analysis, Ldlt, Sign, SparseMatrix};
    ///
    /// // The least x² with the constraints x = 1 and x = 1.000001, which contradict each other.
    /// let a = SparseMatrix::from_triplets(3, 3, [(0, 0, 2.0), (1, 0, 1.0), (2, 0, 1.0)])?;
    /// let options = Ldlt::builder().signs(vec![Sign::Positive, Sign::Negative, Sign::Negative]);
    /// let factor = options.factor_shifted(&Analysis::new(&a)?, &a, &[1e-8, -1e-8, -1e-8])?;
    /// let found = factor.solve_within(&a, &[0.0, 1.0, 1.000001_f64], 1e-10, 10)?;
    /// assert!((found.solution()[0] - 1.0).abs() < 1e-5);
    /// assert!((1e-10..1e-6).contains(&found.componentwise_backward_error()));
    /// # Ok::<(), cholla::Error>(())
    /// ```
    pub fn solve_within<B: AsDense<T> + ?Sized>(
        &self,
        a: &(impl AsMatrix<T> + ?Sized),
        b: &B,
        tolerance: f64,
        max_steps: usize,
    ) -> Result<Refined<B::Owned>> {
        Error::check_option("tolerance", tolerance >= 0.0, "it must be at least 0")?;
        let stopping =
            Stopping { most_steps: max_steps, tolerance: Some(tolerance), is_definite: false };
        let (mut x, mut summary) = (b.zeros_like()?, RefinementSummary::default());
        self.with_system(a.as_matrix(), &mut |system| {
            let solve = &|b: DenseMut<T>| self.apply_inverse(None, b);
            summary = system.refine_until(solve, stopping, b.as_dense(), x.as_dense_mut())?;
            Ok(())
        })?;
        Ok(summary.with_solution(x))
    }
}
