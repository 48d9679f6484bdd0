//! The rows that lie under the floor of the backward error, though they are not rounding.
//!
//! That floor comes from the largest scaled unknown, and beside a penalty of 10³⁰ it covers all the
//! other rows. So the rows are grouped by size, and each group gets a floor of its own. If a row then
//! fails, the residual without its entries of mere rounding is solved for as a system of its own.

use cholla_kernels::magnitude::modulus;
use cholla_krylov::{MagnitudeGroups, Space};
use cholla_support::memory;

use super::Refiner;
use super::fit::{Fit, denominator, is_held};
use super::steps::{Column, GOAL, NEAR_GOAL, tolerance};
use crate::{DenseMut, DenseRef, Real, Result, Scalar};

/// Each round settles at least twenty orders of magnitude of the scaled unknowns, and any empty ones.
const MOST_ROUNDS: usize = 8;

impl<T: Scalar> Refiner<'_, T> {
    /// Improves an x that has passed the backward error with one floor. `r` and `sizes` are room.
    pub(super) fn settle_small_rows(
        &mut self,
        column: &mut Column,
        b: &[T],
        x: &mut [T],
        r: &mut [T],
        sizes: &mut [f64],
    ) -> Result<()> {
        let (n, epsilon, weights) = (x.len(), T::Real::EPSILON.to_f64(), &self.scales.weights);
        let (mut trial, mut last) = (memory::zeroed::<T>(n)?, f64::INFINITY);
        let (mut fit, mut failing) = self.fit_by_groups(b, x, r, sizes);
        for _ in 0..MOST_ROUNDS {
            let Some([level, worst]) = failing.filter(|&[_, worst]| worst < last / 2.0) else {
                break;
            };
            last = worst;
            let is_rounding =
                |row: usize| modulus(r[row]) <= GOAL * epsilon * (sizes[row] + modulus(b[row]));
            let side =
                memory::collect((0..n).map(|row| if is_rounding(row) { T::ZERO } else { r[row] }))?;
            let is_as_good =
                |new: Fit| new.componentwise <= fit.componentwise.max(NEAR_GOAL * epsilon);

            // Where the solution is exactly zero, no other value satisfies the rows. So zero is tried.
            for (row, trial) in trial.iter_mut().enumerate() {
                let is_remnant = b[row] == T::ZERO && modulus(x[row]) * weights[row] < 8.0 * level;
                *trial = if is_remnant { T::ZERO } else { x[row] };
            }
            let mut next = self.fit_by_groups(b, &trial, r, sizes);
            if next.1.is_some() || !is_as_good(next.0) {
                let (side, mut inner) = (DenseRef::column_major(&side, n, 1)?, *column);
                let correction = &mut DenseMut::column_major(&mut trial, n, 1)?;
                self.run(side, correction, false, &mut |end| inner = end)?;
                column.steps += inner.steps + 1;
                if inner.fit.componentwise > tolerance::<T>() {
                    fit.componentwise = inner.fit.componentwise;
                    break;
                }
                trial.iter_mut().zip(&*x).for_each(|(trial, &x)| *trial += x);
                next = self.fit_by_groups(b, &trial, r, sizes);
                if next.0.componentwise > tolerance::<T>() {
                    break;
                }
            }
            x.copy_from_slice(&trial);
            (fit, failing) = next;
        }
        column.fit = fit;
        Ok(())
    }

    /// A residual is small beside the load on a penalty even if the rest of the matrix is singular. So
    /// this moves the held unknowns to the right-hand side. If the residual is not small beside that,
    /// that system is solved too, and x is determined only if both solutions agree.
    pub(super) fn judge_without_penalties(
        &mut self,
        column: &mut Column,
        b: &[T],
        x: &[T],
        r: &mut [T],
        sizes: &mut [f64],
    ) -> Result<()> {
        let (space, weights) = (Space::new(self.executor, x.len()), &self.scales.weights[..]);
        self.equations.residual(Some(b), x, r, sizes);
        let (mut held, mut side) = (space.zeros::<T>(1)?, space.zeros::<T>(1)?);
        let keep = |row: usize| is_held(weights[row], modulus(x[row]), sizes[row]);
        space.fill(&mut held, |row| if keep(row) { x[row] } else { T::ZERO });
        self.equations.residual(Some(b), &held, &mut side, sizes);
        let is_free = memory::collect(held.iter().map(|&entry| entry == T::ZERO))?;
        for row in (0..x.len()).filter(|&row| !is_free[row]) {
            (side[row], r[row]) = (T::ZERO, T::ZERO);
        }
        let size = |vector: &[T]| space.sum(|row| modulus(vector[row]) / weights[row]);
        if size(r) <= T::Real::EPSILON.to_f64().sqrt() * size(&side) || size(&side) == 0.0 {
            return Ok(());
        }
        let (side, mut inner) = (DenseRef::column_major(&side, x.len(), 1)?, *column);
        let solution = &mut DenseMut::column_major(&mut held, x.len(), 1)?;
        self.run(side, solution, false, &mut |end| inner = end)?;
        column.steps += inner.steps + 1;
        let difference = |row: usize| {
            if is_free[row] { modulus(held[row] - x[row]) * weights[row] } else { 0.0 }
        };
        inner.change = inner.change.max(space.greatest(difference) / inner.fit.size);
        if !inner.is_determined::<T>() {
            (column.fit.relative, column.change) = (inner.fit.relative, inner.change);
        }
        Ok(())
    }

    /// The fit. If any rows fail against the floors of their groups, also the top of the highest such
    /// group, and the greatest scaled residual among them.
    fn fit_by_groups(
        &mut self,
        b: &[T],
        x: &[T],
        r: &mut [T],
        sizes: &mut [f64],
    ) -> (Fit, Option<[f64; 2]>) {
        let fit = self.fit(b, x, r, sizes);
        let (space, weights) = (Space::new(self.executor, x.len()), &self.scales.weights[..]);
        let terms = |row: usize| sizes[row] + modulus(b[row]);
        let levels = MagnitudeGroups::new(space, |row| terms(row) / weights[row]);
        let top = |row: usize| levels.top(terms(row) / weights[row]);
        // Rows of one group may still differ by as much as their weights, as in a graded material.
        let spread = space.greatest(|row| weights[row]) * space.greatest(|row| 1.0 / weights[row]);
        let (share, least) =
            (T::Real::EPSILON.to_f64().sqrt() / spread, T::Real::MIN_POSITIVE.to_f64());
        let fails = |row: usize| {
            let (residual, weight) = (modulus(r[row]), weights[row]);
            residual > tolerance::<T>() * denominator::<T>(terms(row), weight, share * top(row))
                && residual > 16.0 * least * (1.0 + weight * weight)
        };
        let worst =
            space.greatest(|row| if fails(row) { modulus(r[row]) / weights[row] } else { 0.0 });
        let level = || space.greatest(|row| if fails(row) { top(row) } else { 0.0 });
        (fit, (worst > 0.0).then(|| [level(), worst]))
    }
}
