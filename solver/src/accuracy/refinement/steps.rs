//! The steps of a refinement, and when they end.

use std::borrow::Cow;

use cholla_kernels::magnitude::modulus;
use cholla_krylov::{Limits, Space, gmres};
use cholla_support::{Buffer, memory};

use super::ApproximateSolve;
use super::backward_errors::{BAND, BackwardErrors, denominator, weighted_size};
use super::conjugate_steps::CONJUGATE_GOAL;
use crate::accuracy::System;
use crate::{DenseMut, Error, Real, Result, Scalar};

/// Rounding x and its residual leaves a backward error of about this many ε, so refinement stops there.
pub(super) const GOAL: f64 = 4.0;

/// GMRES is not started for a backward error of at most this many ε.
pub(super) const NEAR_GOAL: f64 = 64.0;

/// Plain steps go on while each reduces the error by this factor. GMRES costs little more, and is never slower.
const LEAST_GAIN: f64 = 8.0;

/// The longest cycle of GMRES. It holds twice as many vectors, and its orthogonalisation then takes
/// about as long as its solves with a sparse factor.
const CYCLE: usize = 50;

/// The greatest componentwise backward error that is accepted: 9e-13 in double precision, and
/// 3e-6 in single.
pub(crate) fn tolerance<T: Scalar>() -> f64 {
    T::Real::EPSILON.to_f64().powf(0.75) / 2.0
}

/// One column's best iterate so far.
#[derive(Clone, Copy)]
pub(super) struct ColumnState {
    pub errors: BackwardErrors,
    pub steps: usize,
    /// The size of the latest correction relative to x, whether or not it was accepted.
    pub change: f64,
}

impl ColumnState {
    /// Whether the matrix determines x. A huge x has a small backward error for any b. So the residual
    /// must be tiny relative to b, or else be under a tenth of b while the latest correction is under a
    /// tenth of x.
    pub fn is_determined<T: Scalar>(&self) -> bool {
        self.errors.relative <= T::Real::EPSILON.to_f64().sqrt()
            || self.errors.relative <= 0.1 && self.change <= 0.1
    }

    pub fn is_within<T: Scalar>(&self, epsilons: f64) -> bool {
        self.errors.componentwise <= (epsilons * T::Real::EPSILON.to_f64()).min(tolerance::<T>())
    }
}

/// When the refinement of a column ends, if it has neither reached full accuracy nor stalled.
#[derive(Clone, Copy)]
pub(crate) struct Stopping {
    /// The most solves for a column, after its first.
    pub most_steps: usize,
    /// The componentwise backward error that is enough for a caller who wants no full accuracy.
    pub tolerance: Option<f64>,
    /// Whether A and its factor are positive definite, and the corrections come from conjugate gradients.
    pub is_definite: bool,
}

impl Stopping {
    pub(super) fn is_met_by(self, column: &ColumnState) -> bool {
        column.steps >= self.most_steps
            || self.tolerance.is_some_and(|tolerance| column.errors.componentwise <= tolerance)
    }

    /// On a singular matrix GMRES may lower the backward error just by making x huge. Full refinement
    /// reports that, but a caller with a tolerance would use such an x. So for that caller x may
    /// grow only about as much as its residual falls.
    fn refuses_growth(self, old: BackwardErrors, new: BackwardErrors) -> bool {
        let allowed = 2.0 * (old.relative / new.relative).max(1.0);
        self.tolerance.is_some() && new.size > allowed * old.size
    }

    /// A caller with a tolerance wants the best iterate, so a correction that overflows is no error.
    /// It is measured and rejected like any other that does not help.
    fn pass_overflow(self, solve: Result<()>) -> Result<()> {
        match solve {
            Err(Error::NotFinite { .. } | Error::Overflow) if self.tolerance.is_some() => Ok(()),
            other => other,
        }
    }
}

/// A system, an approximate solve, a rule for stopping, and workspace.
pub(super) struct Refiner<'a, 'b, T> {
    pub system: &'a mut System<'b, T>,
    pub solve: ApproximateSolve<'a, T>,
    pub stopping: Stopping,
    /// The iterate that [`propose`](Self::propose) made.
    pub trial: Buffer<T>,
    /// |A|·|x| for the latest residual.
    pub sizes: Buffer<f64>,
}

impl<'b, T: Scalar> Refiner<'_, 'b, T> {
    /// Solves for some right-hand sides together, into the columns of X from `first` on, and takes
    /// plain steps while they gain enough. `block` has room for a vector for each.
    pub fn plain_steps(
        &mut self,
        sides: &[Cow<[T]>],
        x: &mut DenseMut<T>,
        first: usize,
        block: &mut [T],
    ) -> Result<Vec<ColumnState>> {
        let (space, n) = (self.space(), self.space().len);
        let slot = |index: usize| index * n..(index + 1) * n;
        block.chunks_mut(n).zip(sides).for_each(|(slot, b)| copy(space, b, slot));
        (self.solve)(DenseMut::column_major(&mut block[..n * sides.len()], n, sides.len())?)?;

        // The block holds the residuals of the active columns, and then their corrections.
        let (mut columns, mut active) = (Vec::new(), Vec::new());
        for (index, b) in sides.iter().enumerate() {
            let errors = x.with_column(first + index, |x| {
                copy(space, &block[slot(index)], x);
                Ok(self.measure(b, x, &mut block[slot(active.len())]))
            })?;
            if errors.componentwise.is_infinite() {
                return Err(Error::Overflow);
            }
            columns.push(ColumnState { errors, steps: 0, change: f64::INFINITY });
            active.extend(self.goes_on(&columns[index]).then_some(index));
        }
        while !active.is_empty() {
            let residuals =
                DenseMut::column_major(&mut block[..n * active.len()], n, active.len())?;
            if self.stopping.is_definite {
                self.conjugate_steps(&mut columns, &active, residuals.into_parts().0)?;
            } else {
                self.stopping.pass_overflow((self.solve)(residuals))?;
                active.iter().for_each(|&index| columns[index].steps += 1);
            }
            for (position, index) in std::mem::take(&mut active).into_iter().enumerate() {
                let column = &mut columns[index];
                let gain = x.with_column(first + index, |x| {
                    self.propose(column, x, &block[slot(position)]);
                    Ok(self.accept_trial(column, &sides[index], x, &mut block[slot(active.len())]))
                })?;
                if gain >= LEAST_GAIN && self.goes_on(column) {
                    active.push(index);
                }
            }
        }
        Ok(columns)
    }

    fn goes_on(&self, column: &ColumnState) -> bool {
        let goal = if self.stopping.is_definite { CONJUGATE_GOAL } else { GOAL };
        let is_done = column.is_within::<T>(goal) && column.is_determined::<T>();
        !is_done && !self.stopping.is_met_by(column)
    }

    pub fn space(&self) -> Space<'b> {
        self.system.space()
    }

    /// Sets r to the residual of x.
    pub fn measure(&mut self, b: &[T], x: &[T], r: &mut [T]) -> BackwardErrors {
        self.system.residual(Some(b), x, r, &mut self.sizes);
        BackwardErrors::new(self.space(), &self.system.scales, [b, x, r], &self.sizes)
    }

    /// Sets the trial to x plus a correction.
    fn propose(&mut self, column: &mut ColumnState, x: &[T], correction: &[T]) {
        let (space, weights) = (self.space(), &self.system.scales.weights);
        let bands = self.trial.chunks_mut(BAND).zip(x.chunks(BAND).zip(correction.chunks(BAND)));
        space.map(3, bands, |(trial, (x, correction))| {
            let terms = x.iter().zip(correction);
            trial.iter_mut().zip(terms).for_each(|(trial, (&x, &more))| *trial = x + more);
        });
        column.change = weighted_size(space, weights, correction) / column.errors.size;
    }

    /// Sets r to the trial's residual, accepts the trial if it is better than x, and returns the
    /// factor by which the error fell.
    fn accept_trial(&mut self, column: &mut ColumnState, b: &[T], x: &mut [T], r: &mut [T]) -> f64 {
        let (space, trial) = (self.space(), &self.trial);
        self.system.residual(Some(b), trial, r, &mut self.sizes);
        let errors = BackwardErrors::new(space, &self.system.scales, [b, trial, r], &self.sizes);
        let (passes, gain) = (errors.passes::<T>(), errors.gain_over(column.errors));
        let is_better = if passes == column.errors.passes::<T>() { gain > 1.0 } else { passes };
        if !is_better || self.stopping.refuses_growth(column.errors, errors) {
            return 0.0;
        }
        column.errors = errors;
        copy(space, trial, x);
        gain
    }

    /// Takes corrections from cycles of GMRES, for as long as each halves the error.
    pub fn accelerate(
        &mut self,
        column: &mut ColumnState,
        b: &[T],
        x: &mut [T],
        r: &mut [T],
    ) -> Result<()> {
        let (space, epsilon, solve) = (self.space(), T::Real::EPSILON.to_f64(), self.solve);
        let (mut correction, mut units) = (space.zeros(1)?, memory::zeroed::<f64>(space.len)?);
        let stopping = self.stopping;
        let goal = stopping.tolerance.map_or(epsilon, |tolerance| epsilon.max(tolerance / GOAL));
        self.measure(b, x, r);
        while !stopping.is_met_by(column) {
            // Scale the rows as the backward error does, with a higher floor while x is inaccurate.
            let BackwardErrors { componentwise, relative, size, .. } = column.errors;
            let floor = relative.min(componentwise).clamp(epsilon, 1.0).sqrt() * size;
            for (row, unit) in units.iter_mut().enumerate() {
                let terms = self.sizes[row] + modulus(b[row]);
                *unit = denominator::<T>(terms, self.system.scales.weights[row], floor);
            }
            rescale(space, r, &units, |unit| 1.0 / unit);
            let mut apply = |z: &[T], y: &mut [T]| {
                self.system.residual(None, z, y, &mut self.sizes);
                rescale(space, y, &units, |unit| -1.0 / unit);
                Ok(())
            };
            let mut precondition = |v: &[T], z: &mut [T]| {
                z.copy_from_slice(v);
                rescale(space, z, &units, |unit| unit);
                stopping.pass_overflow(solve(DenseMut::column_major(z, space.len, 1)?))
            };
            let limits = Limits {
                tolerance: (goal / componentwise).clamp(epsilon.sqrt(), 0.01),
                iterations: CYCLE.min(stopping.most_steps - column.steps),
            };
            let end =
                gmres::cycle(space, &mut apply, &mut precondition, r, &mut correction, limits)?;
            column.steps += end.iterations.max(1);
            self.propose(column, x, &correction);
            if end.error > 0.1 {
                // A correction that leaves most of the residual says nothing of x's error.
                column.change = f64::INFINITY;
            }
            let gain = self.accept_trial(column, b, x, r);
            if gain < 2.0 || column.is_within::<T>(NEAR_GOAL) && column.is_determined::<T>() {
                break;
            }
        }
        Ok(())
    }
}

pub(super) fn copy<T: Scalar>(space: Space, from: &[T], to: &mut [T]) {
    space.map(2, from.chunks(BAND).zip(to.chunks_mut(BAND)), |(from, to)| to.copy_from_slice(from));
}

/// Multiplies each row by a function of its unit.
fn rescale<T: Scalar>(space: Space, vector: &mut [T], units: &[f64], factor: fn(f64) -> f64) {
    space.map(2, vector.chunks_mut(BAND).zip(units.chunks(BAND)), |(vector, units)| {
        for (entry, &unit) in vector.iter_mut().zip(units) {
            *entry = entry.scale(T::Real::nearest(factor(unit).min(T::Real::MAX.to_f64())));
        }
    });
}
