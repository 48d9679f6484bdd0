//! Refined solves with a singular matrix, and the check that a system is consistent.
//!
//! A pinned row's residual is zᴴ·b for its null vector z, whatever x is. No correction changes it,
//! and it gathers the rounding of every other row. So it stays out of the refinement, and is held
//! against the sum of all the rows' terms, weighted by z if it fails without that.

use cholla_kernels::magnitude::modulus;
use cholla_support::memory;

use super::SemidefiniteCholesky;
use crate::accuracy::refinement::{Equations, MOST_STEPS, Outcome, Refined, Refiner, with_product};
use crate::factor::sweeps::Sweeps;
use crate::{
    AsDense, AsDenseMut, AsMatrix, DenseMut, DenseRef, Error, MatrixRef, Real, Result, Scalar,
};

/// So many ε of each term may reach a pinned row.
const ROUNDINGS: f64 = 16.0;

/// Past ε to this power of the load, which is 1e-6 in double precision, a residual is an imbalance
/// unless one rounding of each term explains it, or the above with random signs.
const VISIBLE: f64 = 0.375;

/// The equations that are not pinned.
struct Unpinned<'a, T> {
    all: &'a mut dyn Equations<T>,
    pinned: &'a [usize],
}

impl<T: Scalar> Equations<T> for Unpinned<'_, T> {
    fn residual(&mut self, b: Option<&[T]>, x: &[T], r: &mut [T], sizes: &mut [f64]) {
        self.all.residual(b, x, r, sizes);
        self.pinned.iter().for_each(|&row| r[row] = T::ZERO);
    }
}

impl<T: Scalar> SemidefiniteCholesky<T> {
    /// Solves A·X = B, and refines X as [`Cholesky::solve_refined`](crate::Cholesky::solve_refined)
    /// does. A column that misses a pinned row's equation by more than the rounding of the whole
    /// system is an [`Error::Inconsistent`].
    pub fn solve_refined<B: AsDense<T> + ?Sized>(
        &self,
        a: &(impl AsMatrix<T> + ?Sized),
        b: &B,
    ) -> Result<Refined<B::Owned>> {
        let mut x = b.zeros_like()?;
        self.refine(a.as_matrix(), b.as_dense(), x.as_dense_mut())?.accept(x)
    }

    fn refine(&self, a: MatrixRef<T>, b: DenseRef<T>, mut x: DenseMut<T>) -> Result<Outcome> {
        let (pinned, executor) = (&self.pinned_rows()?, self.analysis().executor());
        let solve = &|mut b: DenseMut<T>| self.factor.in_place(&mut b, true, Sweeps::Both, true);
        let mut outcome = Outcome::default();
        with_product(self.analysis(), a, &mut |all, scales| {
            let equations = &mut Unpinned { all, pinned };
            let mut refiner =
                Refiner { equations, scales, executor, solve, most_steps: MOST_STEPS };
            outcome = refiner.solve_into(b, x.as_dense_mut())?;
            if pinned.is_empty() || !outcome.is_converged::<T>() {
                return Ok(());
            }
            let (mut r, mut sizes) = (memory::zeroed(b.rows())?, memory::zeroed(b.rows())?);
            for column in 0..b.columns() {
                let (b, x, weights) =
                    (b.column(column)?, x.as_dense().column(column)?, &scales.weights);
                all.residual(Some(&b), &x, &mut r, &mut sizes);
                let rounding = |weight: &dyn Fn(usize) -> f64| {
                    let (mut load, mut sum, mut length) = (0.0, 0.0, 0f64);
                    for row in 0..b.len() {
                        let term = (sizes[row] + modulus(b[row])) * weight(row);
                        load += modulus(b[row]) * weight(row);
                        (sum, length) = (sum + term, length.hypot(term));
                    }
                    let epsilon = T::Real::EPSILON.to_f64();
                    let likely = epsilon * (sum + ROUNDINGS * length);
                    likely.max(epsilon.powf(VISIBLE) * load).min(ROUNDINGS * epsilon * sum)
                };
                let allowed = rounding(&|row| 1.0 / weights[row]);
                for &row in pinned.iter().filter(|&&row| modulus(r[row]) > allowed * weights[row]) {
                    let own =
                        |index: usize| (0, if pinned[index] == row { T::ONE } else { T::ZERO });
                    let z = self.pinned.null_vectors(&self.factor, 1, &own)?.into_vec();
                    if modulus(r[row]) > rounding(&|row| modulus(z[row])) {
                        return Err(Error::Inconsistent { row, column, residual: modulus(r[row]) });
                    }
                }
                let norm =
                    |vector: &[T]| vector.iter().map(|&entry| modulus(entry)).fold(0.0, f64::max);
                outcome.normwise =
                    outcome.normwise.max(norm(&r) / (scales.norm * norm(&x) + norm(&b)));
            }
            Ok(())
        })?;
        Ok(outcome)
    }
}
