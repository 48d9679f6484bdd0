//! Refinement of rows that are below the floor of the backward error, but are more than rounding.
//!
//! That floor comes from the largest scaled unknown, so with a penalty of 10³⁰ it hides all the other
//! rows. The rows are therefore grouped by magnitude, and each group gets its own floor. If a row then
//! fails, the residual is solved for as a new right-hand side, without its entries that are rounding.

use std::borrow::Cow;

use cholla_kernels::magnitude::modulus;
use cholla_krylov::MagnitudeGroups;
use cholla_support::memory;

use super::Refiner;
use super::backward_errors::{BackwardErrors, denominator, is_penalized};
use super::steps::{ColumnState, GOAL, NEAR_GOAL, tolerance};
use crate::{AsDenseMut, Real, Result, Scalar};

/// Each round resolves at least twenty orders of magnitude of the scaled unknowns, and skips the orders
/// in which no unknown lies.
const MOST_ROUNDS: usize = 8;

impl<T: Scalar> Refiner<'_, '_, T> {
    /// Improves an x that has passed the backward error with one floor. `r` is workspace.
    pub(super) fn refine_small_rows(
        &mut self,
        column: &mut ColumnState,
        b: &[T],
        x: &mut [T],
        r: &mut [T],
    ) -> Result<()> {
        let (n, epsilon) = (x.len(), T::Real::EPSILON.to_f64());
        let (mut trial, mut last) = (memory::zeroed::<T>(n)?, f64::INFINITY);
        let (mut errors, mut failing) = self.measure_by_groups(b, x, r);
        for _ in 0..MOST_ROUNDS {
            let Some([level, worst]) = failing.filter(|&[_, worst]| worst < last / 2.0) else {
                break;
            };
            last = worst;
            let is_rounding = |row: usize| {
                modulus(r[row]) <= GOAL * epsilon * (self.sizes[row] + modulus(b[row]))
            };
            let side =
                memory::collect((0..n).map(|row| if is_rounding(row) { T::ZERO } else { r[row] }))?;
            let is_as_good = |new: BackwardErrors| {
                new.componentwise <= errors.componentwise.max(NEAR_GOAL * epsilon)
            };

            // Where the solution is exactly zero, no other value satisfies the rows. So zero is tried.
            let weights = &self.system.scales.weights;
            for (row, trial) in trial.iter_mut().enumerate() {
                let is_remnant = b[row] == T::ZERO && modulus(x[row]) * weights[row] < 8.0 * level;
                *trial = if is_remnant { T::ZERO } else { x[row] };
            }
            let mut next = self.measure_by_groups(b, &trial, r);
            if next.1.is_some() || !is_as_good(next.0) {
                let inner = self.solve_again(column, &side, &mut trial, r)?;
                if inner.errors.componentwise > tolerance::<T>() {
                    errors.componentwise = inner.errors.componentwise;
                    break;
                }
                trial.iter_mut().zip(&*x).for_each(|(trial, &x)| *trial += x);
                next = self.measure_by_groups(b, &trial, r);
                if next.0.componentwise > tolerance::<T>() {
                    break;
                }
            }
            x.copy_from_slice(&trial);
            (errors, failing) = next;
        }
        column.errors = errors;
        Ok(())
    }

    /// A penalty makes b so large that the relative residual is small even if the rest of the matrix is
    /// singular. So this moves the penalized unknowns to the right-hand side. If the residual is not
    /// small relative to that one, it solves for it too, and the two solutions must agree.
    pub(super) fn check_without_penalties(
        &mut self,
        column: &mut ColumnState,
        b: &[T],
        x: &[T],
        r: &mut [T],
    ) -> Result<()> {
        self.system.residual(Some(b), x, r, &mut self.sizes);
        let (space, weights) = (self.space(), &self.system.scales.weights);
        let (mut penalized, mut side) = (space.zeros::<T>(1)?, space.zeros::<T>(1)?);
        let keep = |row: usize| is_penalized(weights[row], modulus(x[row]), self.sizes[row]);
        space.fill(&mut penalized, |row| if keep(row) { x[row] } else { T::ZERO });
        self.system.residual(Some(b), &penalized, &mut side, &mut self.sizes);
        let is_free = memory::collect(penalized.iter().map(|&entry| entry == T::ZERO))?;
        for row in (0..x.len()).filter(|&row| !is_free[row]) {
            (side[row], r[row]) = (T::ZERO, T::ZERO);
        }
        let weights = &self.system.scales.weights;
        let size = |vector: &[T]| space.sum(|row| modulus(vector[row]) / weights[row]);
        if size(r) <= T::Real::EPSILON.to_f64().sqrt() * size(&side) || size(&side) == 0.0 {
            return Ok(());
        }
        let mut inner = self.solve_again(column, &side, &mut penalized, r)?;
        let weights = &self.system.scales.weights;
        let difference = |row: usize| {
            if is_free[row] { modulus(penalized[row] - x[row]) * weights[row] } else { 0.0 }
        };
        inner.change = inner.change.max(space.greatest(difference) / inner.errors.size);
        if !inner.is_determined::<T>() {
            (column.errors.relative, column.change) = (inner.errors.relative, inner.change);
        }
        Ok(())
    }

    /// Solves and refines for another right-hand side, and counts the solves among the column's steps.
    fn solve_again(
        &mut self,
        column: &mut ColumnState,
        b: &[T],
        x: &mut [T],
        r: &mut [T],
    ) -> Result<ColumnState> {
        let mut inner = self.plain_steps(&[Cow::Borrowed(b)], &mut x.as_dense_mut(), 0, r)?[0];
        if !inner.is_within::<T>(NEAR_GOAL) {
            self.accelerate(&mut inner, b, x, r)?;
        }
        column.steps += inner.steps + 1;
        Ok(inner)
    }

    /// The backward errors. If rows fail against the floors of their groups, also the largest
    /// magnitude of such a group, and the greatest scaled residual among them.
    fn measure_by_groups(
        &mut self,
        b: &[T],
        x: &[T],
        r: &mut [T],
    ) -> (BackwardErrors, Option<[f64; 2]>) {
        let errors = self.measure(b, x, r);
        let (space, weights) = (self.space(), &self.system.scales.weights);
        let terms = |row: usize| self.sizes[row] + modulus(b[row]);
        let levels = MagnitudeGroups::new(space, |row| terms(row) / weights[row]);
        let top = |row: usize| levels.top(terms(row) / weights[row]);
        // Rows of one group may still differ by as much as their weights, as in a graded material.
        let spread = space.greatest(|row| weights[row]) * space.greatest(|row| 1.0 / weights[row]);
        let (fraction, least) =
            (T::Real::EPSILON.to_f64().sqrt() / spread, T::Real::MIN_POSITIVE.to_f64());
        let fails = |row: usize| {
            let (residual, weight) = (modulus(r[row]), weights[row]);
            residual > tolerance::<T>() * denominator::<T>(terms(row), weight, fraction * top(row))
                && residual > 16.0 * least * (1.0 + weight * weight)
        };
        let worst =
            space.greatest(|row| if fails(row) { modulus(r[row]) / weights[row] } else { 0.0 });
        let level = || space.greatest(|row| if fails(row) { top(row) } else { 0.0 });
        (errors, (worst > 0.0).then(|| [level(), worst]))
    }
}
