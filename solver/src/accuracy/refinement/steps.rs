//! The steps of a refinement, and when they end.

use cholla_kernels::magnitude::modulus;
use cholla_krylov::{Limits, Space, gmres};
use cholla_support::{Buffer, memory};

use super::ApproximateSolve;
use super::backward_errors::{BAND, BackwardErrors, denominator, weighted_size};
use crate::accuracy::System;
use crate::{DenseMut, DenseRef, Error, Real, Result, Scalar};

/// The columns whose corrections share a solve: as many as one pass over a factor takes.
const GROUP: usize = 16;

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

    fn is_within<T: Scalar>(&self, epsilons: f64) -> bool {
        self.errors.componentwise <= (epsilons * T::Real::EPSILON.to_f64()).min(tolerance::<T>())
    }

    fn is_done<T: Scalar>(&self) -> bool {
        self.is_within::<T>(GOAL) && self.is_determined::<T>()
    }
}

/// A system, an approximate solve, and a limit on the steps.
pub(super) struct Refiner<'a, 'b, T> {
    pub system: &'a mut System<'b, T>,
    pub solve: ApproximateSolve<'a, T>,
    /// The most solves for a column, after its first.
    pub most_steps: usize,
}

struct Workspace<T> {
    trial: Buffer<T>,
    /// |A|·|x| for the latest residual.
    sizes: Buffer<f64>,
}

impl<'b, T: Scalar> Refiner<'_, 'b, T> {
    /// Sets X to the best iterates, and hands each column's figures to `report`.
    pub(super) fn run(
        &mut self,
        b: DenseRef<T>,
        x: &mut DenseMut<T>,
        with_small_rows: bool,
        report: &mut dyn FnMut(ColumnState),
    ) -> Result<()> {
        let n = self.space().len;
        let workspace = &mut Workspace { trial: Buffer::new(n)?, sizes: Buffer::new(n)? };
        let mut block = Buffer::new(n * GROUP.min(b.columns()))?;
        for first in (0..b.columns()).step_by(GROUP) {
            let sides = (first..b.columns().min(first + GROUP)).map(|column| b.column(column));
            let sides = sides.collect::<Result<Vec<_>>>()?;
            block.chunks_mut(n).zip(&sides).for_each(|(slot, b)| copy(self.space(), b, slot));
            self.solve_block(&mut block[..n * sides.len()])?;

            // The block holds the residuals of the active columns, and then their corrections.
            let (mut columns, mut active) = (Vec::new(), Vec::new());
            for (index, b) in sides.iter().enumerate() {
                let errors = x.with_column(first + index, |x| {
                    copy(self.space(), &block[index * n..][..n], x);
                    Ok(self.measure(
                        b,
                        x,
                        &mut block[active.len() * n..][..n],
                        &mut workspace.sizes,
                    ))
                })?;
                if errors.componentwise.is_infinite() {
                    return Err(Error::Overflow);
                }
                columns.push(ColumnState { errors, steps: 0, change: f64::INFINITY });
                active.extend((!columns[index].is_done::<T>()).then_some(index));
            }
            while !active.is_empty() {
                self.solve_block(&mut block[..n * active.len()])?;
                for (slot, index) in std::mem::take(&mut active).into_iter().enumerate() {
                    let (column, b) = (&mut columns[index], &sides[index]);
                    column.steps += 1;
                    let gain = x.with_column(first + index, |x| {
                        self.propose(column, x, &block[slot * n..][..n], workspace);
                        Ok(self.accept_trial(
                            column,
                            b,
                            x,
                            &mut block[active.len() * n..][..n],
                            workspace,
                        ))
                    })?;
                    if gain >= LEAST_GAIN
                        && !column.is_done::<T>()
                        && column.steps < self.most_steps
                    {
                        active.push(index);
                    }
                }
            }

            for (index, mut column) in columns.into_iter().enumerate() {
                if !column.is_within::<T>(NEAR_GOAL) {
                    x.with_column(first + index, |x| {
                        self.accelerate(&mut column, &sides[index], x, &mut block[..n], workspace)
                    })?;
                }
                let passes = |errors: BackwardErrors| with_small_rows && errors.passes::<T>();
                if passes(column.errors) && column.errors.without_floor > tolerance::<T>() {
                    x.with_column(first + index, |x| {
                        let (r, sizes) = (&mut block[..n], &mut workspace.sizes);
                        self.refine_small_rows(&mut column, &sides[index], x, r, sizes)
                    })?;
                }
                if passes(column.errors) && column.errors.has_penalties {
                    x.with_column(first + index, |x| {
                        let (r, sizes) = (&mut block[..n], &mut workspace.sizes);
                        self.check_without_penalties(&mut column, &sides[index], x, r, sizes)
                    })?;
                }
                report(column);
            }
        }
        Ok(())
    }

    pub(super) fn space(&self) -> Space<'b> {
        Space::new(self.system.executor, self.system.order())
    }

    fn solve_block(&self, block: &mut [T]) -> Result<()> {
        let (n, len) = (self.space().len, block.len());
        (self.solve)(DenseMut::column_major(block, n, len / n)?)
    }

    pub(super) fn measure(
        &mut self,
        b: &[T],
        x: &[T],
        r: &mut [T],
        sizes: &mut [f64],
    ) -> BackwardErrors {
        self.system.residual(Some(b), x, r, sizes);
        BackwardErrors::new(self.space(), &self.system.scales, [b, x, r], sizes)
    }

    /// Sets the trial to x plus a correction.
    fn propose(
        &self,
        column: &mut ColumnState,
        x: &[T],
        correction: &[T],
        workspace: &mut Workspace<T>,
    ) {
        let bands =
            workspace.trial.chunks_mut(BAND).zip(x.chunks(BAND).zip(correction.chunks(BAND)));
        self.space().map(3, bands, |(trial, (x, correction))| {
            let terms = x.iter().zip(correction);
            trial.iter_mut().zip(terms).for_each(|(trial, (&x, &more))| *trial = x + more);
        });
        column.change = weighted_size(self.space(), &self.system.scales.weights, correction)
            / column.errors.size;
    }

    /// Sets r to the trial's residual, accepts the trial if it is better than x, and returns the
    /// factor by which the error fell.
    fn accept_trial(
        &mut self,
        column: &mut ColumnState,
        b: &[T],
        x: &mut [T],
        r: &mut [T],
        workspace: &mut Workspace<T>,
    ) -> f64 {
        let errors = self.measure(b, &workspace.trial, r, &mut workspace.sizes);
        let passes = errors.passes::<T>();
        let gain = errors.gain_over(column.errors);
        let is_better = if passes == column.errors.passes::<T>() { gain > 1.0 } else { passes };
        if !is_better {
            return 0.0;
        }
        column.errors = errors;
        copy(self.space(), &workspace.trial, x);
        gain
    }

    /// Takes corrections from cycles of GMRES, for as long as each halves the error.
    fn accelerate(
        &mut self,
        column: &mut ColumnState,
        b: &[T],
        x: &mut [T],
        r: &mut [T],
        workspace: &mut Workspace<T>,
    ) -> Result<()> {
        let (space, epsilon, solve) = (self.space(), T::Real::EPSILON.to_f64(), self.solve);
        let (mut correction, mut units) = (space.zeros(1)?, memory::zeroed::<f64>(space.len)?);
        self.measure(b, x, r, &mut workspace.sizes);
        while column.steps < self.most_steps {
            // Scale the rows as the backward error does, with a higher floor while x is inaccurate.
            let BackwardErrors { componentwise, relative, size, .. } = column.errors;
            let floor = relative.min(componentwise).clamp(epsilon, 1.0).sqrt() * size;
            for (row, unit) in units.iter_mut().enumerate() {
                let terms = workspace.sizes[row] + modulus(b[row]);
                *unit = denominator::<T>(terms, self.system.scales.weights[row], floor);
            }
            rescale(space, r, &units, |unit| 1.0 / unit);
            let mut apply = |z: &[T], y: &mut [T]| {
                self.system.residual(None, z, y, &mut workspace.sizes);
                rescale(space, y, &units, |unit| -1.0 / unit);
                Ok(())
            };
            let mut precondition = |v: &[T], z: &mut [T]| {
                z.copy_from_slice(v);
                rescale(space, z, &units, |unit| unit);
                solve(DenseMut::column_major(z, space.len, 1)?)
            };
            let limits = Limits {
                tolerance: (epsilon / componentwise).clamp(epsilon.sqrt(), 0.01),
                iterations: CYCLE.min(self.most_steps - column.steps),
            };
            let end =
                gmres::cycle(space, &mut apply, &mut precondition, r, &mut correction, limits)?;
            column.steps += end.iterations.max(1);
            self.propose(column, x, &correction, workspace);
            if end.error > 0.1 {
                // A correction that leaves most of the residual says nothing of x's error.
                column.change = f64::INFINITY;
            }
            let gain = self.accept_trial(column, b, x, r, workspace);
            if gain < 2.0 || column.is_within::<T>(NEAR_GOAL) && column.is_determined::<T>() {
                break;
            }
        }
        Ok(())
    }
}

fn copy<T: Scalar>(space: Space, from: &[T], to: &mut [T]) {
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
