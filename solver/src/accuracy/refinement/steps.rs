//! The steps of a refinement, and when they end.

use cholla_kernels::magnitude::modulus;
use cholla_krylov::{Limits, Space, gmres};
use cholla_support::{Buffer, memory};

use super::fit::{BAND, Fit, denominator, weighted_size};
use super::{Approximate, Equations, Scales};
use crate::{DenseMut, DenseRef, Error, Real, Result, Scalar};

/// The columns whose corrections share a solve: as many as one pass over a factor takes.
const GROUP: usize = 16;

/// A backward error of so many ε is what rounding x and its residual leaves, so no step is tried.
pub(super) const GOAL: f64 = 4.0;

/// One of so many ε is too near the goal to repay a Krylov space.
pub(super) const NEAR_GOAL: f64 = 64.0;

/// Plain steps go on while each gains this factor. GMRES costs little more, and is never slower.
const BRISK: f64 = 8.0;

/// The longest cycle of GMRES. It holds twice as many vectors, and its orthogonalisation then takes
/// about as long as its solves with a sparse factor.
const CYCLE: usize = 50;

/// The greatest componentwise backward error that is accepted: 9e-13 in double precision, and
/// 3e-6 in single.
pub(super) fn tolerance<T: Scalar>() -> f64 {
    T::Real::EPSILON.to_f64().powf(0.75) / 2.0
}

/// One column's best iterate so far.
#[derive(Clone, Copy)]
pub(super) struct Column {
    pub fit: Fit,
    pub steps: usize,
    /// The latest correction, kept or not, over x.
    pub change: f64,
}

impl Column {
    /// A huge x has a small backward error whatever b is. So a residual that is not small beside b
    /// must still be well below it, and a further correction must have left x's first digit alone.
    pub fn is_determined<T: Scalar>(&self) -> bool {
        self.fit.relative <= T::Real::EPSILON.to_f64().sqrt()
            || self.fit.relative <= 0.1 && self.change <= 0.1
    }

    fn is_within<T: Scalar>(&self, epsilons: f64) -> bool {
        self.fit.componentwise <= (epsilons * T::Real::EPSILON.to_f64()).min(tolerance::<T>())
    }

    fn is_done<T: Scalar>(&self) -> bool {
        self.is_within::<T>(GOAL) && self.is_determined::<T>()
    }
}

/// A system, a way to solve it roughly, and a limit.
pub(crate) struct Refiner<'a, T> {
    pub equations: &'a mut dyn Equations<T>,
    pub scales: &'a Scales,
    pub executor: &'a cholla_scheduler::Executor,
    pub solve: Approximate<'a, T>,
    /// The most solves for a column, after its first.
    pub most_steps: usize,
}

struct Room<T> {
    trial: Buffer<T>,
    /// |A|·|x| for the latest residual.
    sizes: Buffer<f64>,
}

impl<'a, T: Scalar> Refiner<'a, T> {
    /// Sets X to the best iterates, and hands each column's figures to `report`.
    pub(super) fn run(
        &mut self,
        b: DenseRef<T>,
        x: &mut DenseMut<T>,
        with_small_rows: bool,
        report: &mut dyn FnMut(Column),
    ) -> Result<()> {
        let n = self.space().len;
        let room = &mut Room { trial: Buffer::new(n)?, sizes: Buffer::new(n)? };
        let mut block = Buffer::new(n * GROUP.min(b.columns()))?;
        for first in (0..b.columns()).step_by(GROUP) {
            let sides = (first..b.columns().min(first + GROUP)).map(|column| b.column(column));
            let sides = sides.collect::<Result<Vec<_>>>()?;
            block.chunks_mut(n).zip(&sides).for_each(|(slot, b)| copy(self.space(), b, slot));
            self.solve_block(&mut block[..n * sides.len()])?;

            // The block holds the residuals of the active columns, and then their corrections.
            let (mut columns, mut active) = (Vec::new(), Vec::new());
            for (index, b) in sides.iter().enumerate() {
                let fit = x.with_column(first + index, |x| {
                    copy(self.space(), &block[index * n..][..n], x);
                    Ok(self.fit(b, x, &mut block[active.len() * n..][..n], &mut room.sizes))
                })?;
                if fit.componentwise.is_infinite() {
                    return Err(Error::Overflow);
                }
                columns.push(Column { fit, steps: 0, change: f64::INFINITY });
                active.extend((!columns[index].is_done::<T>()).then_some(index));
            }
            while !active.is_empty() {
                self.solve_block(&mut block[..n * active.len()])?;
                for (slot, index) in std::mem::take(&mut active).into_iter().enumerate() {
                    let (column, b) = (&mut columns[index], &sides[index]);
                    column.steps += 1;
                    let gain = x.with_column(first + index, |x| {
                        self.propose(column, x, &block[slot * n..][..n], room);
                        Ok(self.judge(column, b, x, &mut block[active.len() * n..][..n], room))
                    })?;
                    if gain >= BRISK && !column.is_done::<T>() && column.steps < self.most_steps {
                        active.push(index);
                    }
                }
            }

            for (index, mut column) in columns.into_iter().enumerate() {
                if !column.is_within::<T>(NEAR_GOAL) {
                    x.with_column(first + index, |x| {
                        self.accelerate(&mut column, &sides[index], x, &mut block[..n], room)
                    })?;
                }
                let Fit { componentwise, without_floor, .. } = column.fit;
                if with_small_rows
                    && componentwise <= tolerance::<T>()
                    && without_floor > tolerance::<T>()
                {
                    x.with_column(first + index, |x| {
                        let (r, sizes) = (&mut block[..n], &mut room.sizes);
                        self.settle_small_rows(&mut column, &sides[index], x, r, sizes)
                    })?;
                }
                if with_small_rows
                    && column.fit.has_penalties
                    && column.fit.componentwise <= tolerance::<T>()
                {
                    x.with_column(first + index, |x| {
                        let (r, sizes) = (&mut block[..n], &mut room.sizes);
                        self.judge_without_penalties(&mut column, &sides[index], x, r, sizes)
                    })?;
                }
                report(column);
            }
        }
        Ok(())
    }

    fn space(&self) -> Space<'a> {
        Space::new(self.executor, self.scales.weights.len())
    }

    fn solve_block(&self, block: &mut [T]) -> Result<()> {
        let (n, len) = (self.space().len, block.len());
        (self.solve)(DenseMut::column_major(block, n, len / n)?)
    }

    pub(super) fn fit(&mut self, b: &[T], x: &[T], r: &mut [T], sizes: &mut [f64]) -> Fit {
        self.equations.residual(Some(b), x, r, sizes);
        Fit::new(self.space(), self.scales, [b, x, r], sizes)
    }

    /// Sets the trial to x plus a correction.
    fn propose(&self, column: &mut Column, x: &[T], correction: &[T], room: &mut Room<T>) {
        let bands = room.trial.chunks_mut(BAND).zip(x.chunks(BAND).zip(correction.chunks(BAND)));
        self.space().map(3, bands, |(trial, (x, correction))| {
            let terms = x.iter().zip(correction);
            trial.iter_mut().zip(terms).for_each(|(trial, (&x, &more))| *trial = x + more);
        });
        column.change =
            weighted_size(self.space(), &self.scales.weights, correction) / column.fit.size;
    }

    /// Sets r to the trial's residual, keeps the trial if it is better, and returns what that gained.
    fn judge(
        &mut self,
        column: &mut Column,
        b: &[T],
        x: &mut [T],
        r: &mut [T],
        room: &mut Room<T>,
    ) -> f64 {
        let fit = self.fit(b, &room.trial, r, &mut room.sizes);
        let passes = |fit: Fit| fit.componentwise <= tolerance::<T>();
        let gain = fit.gain_over(column.fit);
        let is_better = if passes(fit) == passes(column.fit) { gain > 1.0 } else { passes(fit) };
        if !is_better {
            return 0.0;
        }
        column.fit = fit;
        copy(self.space(), &room.trial, x);
        gain
    }

    /// Takes corrections from cycles of GMRES, for as long as each halves the error.
    fn accelerate(
        &mut self,
        column: &mut Column,
        b: &[T],
        x: &mut [T],
        r: &mut [T],
        room: &mut Room<T>,
    ) -> Result<()> {
        let (space, epsilon, solve) = (self.space(), T::Real::EPSILON.to_f64(), self.solve);
        let (mut correction, mut units) = (space.zeros(1)?, memory::zeroed::<f64>(space.len)?);
        self.fit(b, x, r, &mut room.sizes);
        while column.steps < self.most_steps {
            // Rows count as in the backward error, with a higher floor while x is still rough.
            let Fit { componentwise, relative, size, .. } = column.fit;
            let floor = relative.min(componentwise).clamp(epsilon, 1.0).sqrt() * size;
            for (row, unit) in units.iter_mut().enumerate() {
                let terms = room.sizes[row] + modulus(b[row]);
                *unit = denominator::<T>(terms, self.scales.weights[row], floor);
            }
            rescale(space, r, &units, |unit| 1.0 / unit);
            let mut apply = |z: &[T], y: &mut [T]| {
                self.equations.residual(None, z, y, &mut room.sizes);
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
            self.propose(column, x, &correction, room);
            if end.error > 0.1 {
                // A correction that leaves most of the residual says nothing of x's error.
                column.change = f64::INFINITY;
            }
            let gain = self.judge(column, b, x, r, room);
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
