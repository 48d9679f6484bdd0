//! Corrections from preconditioned conjugate gradients. Each column has its own recurrence, and all that
//! have not ended share one pass over the factor in each step.

use cholla_kernels::magnitude::{largest, modulus, power_of_two};
use cholla_support::Buffer;

use super::ApproximateSolve;
use super::backward_errors::BAND;
use super::steps::{ColumnState, Refiner, copy};
use crate::accuracy::System;
use crate::{DenseMut, Real, Result, Scalar};

/// A step gains about a digit, so these steps end at the backward error of a direct solve, of so many ε,
/// and not at the least one. They aim at half of it.
pub(super) const CONJUGATE_GOAL: f64 = 16.0;

/// Two norms of a residual, with A scaled to a unit diagonal.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Norms {
    pub greatest: f64,
    pub euclidean: f64,
}

/// How the steps of a column ended.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct End {
    pub steps: usize,
    /// Whether it met its goal. If not, it ran out of steps or found that A is not positive definite.
    pub is_converged: bool,
}

/// The state of one column.
struct Recurrence<T> {
    /// The power of two that the right-hand side was divided by, so that the inner products are near one.
    unit: f64,
    first: Norms,
    /// The latest product of the residual with its preconditioned form.
    rho: f64,
    x: Buffer<T>,
    r: Buffer<T>,
    p: Buffer<T>,
}

impl<T: Scalar> Refiner<'_, '_, T> {
    /// Replaces the residuals of the `active` columns by corrections that should take them to the goal.
    pub(super) fn conjugate_steps(
        &mut self,
        columns: &mut [ColumnState],
        active: &[usize],
        residuals: &mut [T],
    ) -> Result<()> {
        let goal = CONJUGATE_GOAL / 2.0 * T::Real::EPSILON.to_f64();
        let most_steps =
            |position: usize| self.stopping.most_steps - columns[active[position]].steps;
        let is_enough = |position: usize, first: Norms, now: Norms| {
            let error = columns[active[position]].errors.componentwise;
            now.greatest <= first.greatest * (goal / error).min(0.1)
        };
        let scratch = (&mut *self.trial, &mut *self.sizes);
        let ends = self.system.conjugate_gradients(
            self.solve,
            residuals,
            scratch,
            &most_steps,
            &is_enough,
        )?;
        active.iter().zip(ends).for_each(|(&index, end)| columns[index].steps += end.steps);
        Ok(())
    }
}

impl<T: Scalar> System<'_, T> {
    /// Replaces each column of `block` by an approximate solution. A column ends after its most steps,
    /// or when `is_enough` accepts its first residual and its latest. The scratch is two vectors.
    pub(crate) fn conjugate_gradients(
        &mut self,
        solve: ApproximateSolve<T>,
        block: &mut [T],
        (product, sizes): (&mut [T], &mut [f64]),
        most_steps: &dyn Fn(usize) -> usize,
        is_enough: &dyn Fn(usize, Norms, Norms) -> bool,
    ) -> Result<Vec<End>> {
        let (space, n) = (self.space(), self.order());
        let mut columns = Vec::new();
        for b in block.chunks_exact_mut(n) {
            let (x, mut r, p) = (Buffer::new(n)?, Buffer::new(n)?, Buffer::new(n)?);
            let unit = power_of_two(self.norms(b).greatest);
            space.scale(b, 1.0 / unit);
            copy(space, b, &mut r);
            columns.push(Recurrence { unit, first: self.norms(b), rho: f64::INFINITY, x, r, p });
        }
        let (mut ends, mut active) =
            (vec![End::default(); columns.len()], Vec::from_iter(0..columns.len()));
        while !active.is_empty() {
            solve(DenseMut::column_major(&mut block[..n * active.len()], n, active.len())?)?;
            for (position, index) in std::mem::take(&mut active).into_iter().enumerate() {
                let (Recurrence { first, rho, x, r, p, .. }, end) =
                    (&mut columns[index], &mut ends[index]);
                let z = &block[position * n..][..n];
                let earlier = std::mem::replace(rho, space.dot(r, z));
                let beta = T::Real::nearest(*rho / earlier);
                space.map(2, p.chunks_mut(BAND).zip(z.chunks(BAND)), |(p, z)| {
                    p.iter_mut().zip(z).for_each(|(p, &z)| *p = z + p.scale(beta));
                });
                // This product is −A·p.
                self.residual(None, p, product, sizes);
                let alpha = *rho / -space.dot(p, product);
                end.steps += 1;
                if !(*rho > 0.0 && alpha > 0.0 && alpha.is_finite()) {
                    continue;
                }
                let (alpha, next) = (T::Real::nearest(alpha), &mut block[active.len() * n..][..n]);
                let written = x.chunks_mut(BAND).zip(r.chunks_mut(BAND)).zip(next.chunks_mut(BAND));
                let read =
                    p.chunks(BAND).zip(product.chunks(BAND)).zip(self.scales.weights.chunks(BAND));
                let bands =
                    space.map(6, written.zip(read), |(((x, r), next), ((p, product), weights))| {
                        x.iter_mut().zip(p).for_each(|(x, p)| *x += p.scale(alpha));
                        r.iter_mut()
                            .zip(product)
                            .for_each(|(r, product)| *r += product.scale(alpha));
                        next.copy_from_slice(r);
                        band_norms(r, weights)
                    });
                end.is_converged = is_enough(index, *first, join(bands));
                active
                    .extend((!end.is_converged && end.steps < most_steps(index)).then_some(index));
            }
        }
        for (x, column) in block.chunks_exact_mut(n).zip(columns) {
            copy(space, &column.x, x);
            space.scale(x, column.unit);
        }
        Ok(ends)
    }

    fn norms(&self, r: &[T]) -> Norms {
        let bands = r.chunks(BAND).zip(self.scales.weights.chunks(BAND));
        join(self.space().map(2, bands, |(r, weights)| band_norms(r, weights)))
    }
}

/// The greatest weighted entry of a band, and the sum of their squares.
fn band_norms<T: Scalar>(r: &[T], weights: &[f64]) -> [f64; 2] {
    const SUMS: usize = 4;
    let (mut greatest, mut squares) = ([0.0; SUMS], [0.0; SUMS]);
    let mut add = |r: &[T], weights: &[f64]| {
        for (lane, (&r, weight)) in r.iter().zip(weights).enumerate() {
            let size = modulus(r) / weight;
            greatest[lane] = if size > greatest[lane] { size } else { greatest[lane] };
            squares[lane] += size * size;
        }
    };
    let (r, weights) = (r.as_chunks::<SUMS>(), weights.as_chunks::<SUMS>());
    r.0.iter().zip(weights.0).for_each(|(r, weights)| add(r, weights));
    add(r.1, weights.1);
    [largest(greatest), squares.iter().sum()]
}

fn join(bands: Vec<[f64; 2]>) -> Norms {
    let euclidean = bands.iter().map(|band| band[1]).sum::<f64>().sqrt();
    Norms { greatest: largest(bands.iter().map(|band| band[0])), euclidean }
}
