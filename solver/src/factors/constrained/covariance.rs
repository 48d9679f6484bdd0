//! The entries of Σ = T·G·Tᴴ on the pattern of the factor: a selected inverse, and a correction of low rank.
//!
//! Where A is nearly singular, a few columns of F make up nearly all of G, and the constraints remove them again.
//! Subtracting would leave only rounding errors. So those columns F₁ are left out of the selected inverse, which is then
//! that of G₀ = G − F₁·F₁ᴴ, and they are projected first and multiplied afterwards. With Y = G₀·Cᴴ and S = C·Y,
//!
//! ```text
//! Σ = G₀ + H·Dᴴ + D·Hᴴ + K·Kᴴ,    where D = H·S/2 − Y and K = T·F₁.
//! ```
//!
//! A variance may still be far smaller than its terms, as for an unknown that the constraints fix. Its row and
//! column of Σ then come from a solve.

use cholla_engine::{Inverse, Stages};
use cholla_kernels::magnitude::widen;
use cholla_scheduler::ProgressCounter;
use cholla_support::memory;

use super::kriging::{Kriging, MOST_BLOCKS, Projection};
use super::tall::{add_product, block};
use crate::factors::inverse::{COLUMNS_AT_ONCE, Wanted};
use crate::numeric::Factor;
use crate::{DenseMatrix, Error, Real, Result, Scalar};

/// A variance under ε to this power times its terms comes from a solve. The others keep ten digits in double
/// precision, and four in single.
const CANCELLED: f64 = 0.375;

/// The correction in one group.
struct Correction<T> {
    /// Column i holds row i of H, of D and of K.
    terms: DenseMatrix<T>,
    /// The diagonal of S.
    squares: Vec<f64>,
}

impl<T: Scalar> Correction<T> {
    fn rows(&self, index: usize) -> [&[T]; 3] {
        let (h, rest) = self.terms.column(index).split_at(self.squares.len());
        let (d, k) = rest.split_at(self.squares.len());
        [h, d, k]
    }

    fn entry(&self, row: usize, column: usize) -> T {
        let ([h, d, k], [other_h, other_d, other_k]) = (self.rows(row), self.rows(column));
        let dot =
            |a: &[T], b: &[T]| a.iter().zip(b).fold(T::ZERO, |sum, (&a, b)| sum + a * b.conj());
        dot(h, other_d) + dot(d, other_h) + dot(k, other_k)
    }

    /// About the size of the terms that may cancel in a diagonal entry.
    fn size(&self, index: usize) -> f64 {
        let terms = self.rows(index)[0].iter().zip(&self.squares);
        terms.map(|(&h, square)| widen(h).norm_sqr() * square).sum()
    }
}

impl<T: Scalar> Kriging<T> {
    /// Computes the entries of Σ that are `wanted`. Any others are left meaningless.
    pub(crate) fn invert(
        &self,
        factor: &Factor<T>,
        inverse: &mut Inverse<T>,
        wanted: Wanted,
        progress: ProgressCounter,
    ) -> Result<()> {
        let (analysis, plan) = (&factor.analysis, factor.analysis.plan());
        let blocks = self.groups.numbers().saturating_mul(MOST_BLOCKS);
        analysis
            .check_memory_beside_factor::<T>(blocks.saturating_add(Inverse::<T>::numbers(plan)))?;
        let (position, mut left_out) =
            (plan.permutation.position(), memory::zeroed(analysis.order())?);
        for (group, gain) in self.groups.list.iter().zip(&self.gains) {
            let rows = gain.determined.iter().map(|&index| group.rows[index as usize]);
            rows.for_each(|row| left_out[position[row as usize] as usize] = true);
        }
        let corrections = self.corrections(factor, progress.part(0.1))?;
        inverse.compute(
            factor.engine.solver()?,
            &left_out,
            analysis.limit(),
            progress.part(0.8),
        )?;

        let (least, mut cancelled) = (T::Real::EPSILON.to_f64().powf(CANCELLED), Vec::new());
        for (group, correction) in self.groups.list.iter().zip(&corrections) {
            for (index, &row) in group.rows.iter().enumerate() {
                let column = position[row as usize] as usize;
                let free = inverse.diagonal(column).re();
                let variance = free + correction.entry(index, index).re();
                let size = free.to_f64() + correction.size(index);
                if !variance.is_finite() || variance.to_f64() < least * size {
                    memory::push(&mut cancelled, row as usize)?;
                }
                inverse.set_diagonal(column, T::from_real(variance));
            }
        }
        if wanted == Wanted::All {
            let place = |column: usize| self.groups.place(plan.row_of(column));
            inverse.replace(analysis.executor(), |row, column, entry| {
                let both = place(row).zip(place(column)).filter(|_| row != column);
                both.map_or(entry, |((group, i), (_, j))| entry + corrections[group].entry(i, j))
            });
        }
        drop(corrections);
        self.solve_for(factor, inverse, &cancelled, wanted, progress.part(0.1))
    }

    fn corrections(
        &self,
        factor: &Factor<T>,
        progress: ProgressCounter,
    ) -> Result<Vec<Correction<T>>> {
        let groups = &self.groups;
        // Each block is [Y F₁]. Its second part starts as columns of the identity, between the two sweeps.
        let mut blocks = groups.map(|_, group| group.adjoint())?;
        groups.solve(factor, &mut blocks, Stages::FORWARD, progress.part(0.5))?;
        for (own, gain) in blocks.iter_mut().zip(&self.gains) {
            let (count, mut wider) = (own.columns(), {
                DenseMatrix::zeros(own.rows(), own.columns() + gain.determined.len())?
            });
            wider.values_mut()[..own.values().len()].copy_from_slice(own.values());
            for (index, &row) in gain.determined.iter().enumerate() {
                (0..count).for_each(|column| wider[(row as usize, column)] = T::ZERO);
                wider[(row as usize, count + index)] = T::ONE;
            }
            *own = wider;
        }
        groups.solve(factor, &mut blocks, Stages::BACKWARD, progress.part(0.5))?;

        groups.map(|number, group| {
            let (gain, rows, count) =
                (&self.gains[number], group.rows.len(), group.equations.len());
            let both = std::mem::replace(&mut blocks[number], DenseMatrix::zeros(0, 0)?);
            let mut k =
                DenseMatrix::from_fn(rows, gain.determined.len(), |i, j| both[(i, count + j)])?;
            gain.project(group, &mut k, Projection::Linear)?;
            let mut d = DenseMatrix::from_fn(rows, count, |i, j| -both[(i, j)])?;
            drop(both);
            let minus_s = group.times(&d)?;
            add_product(d.values_mut(), -0.5, block(&gain.h), &minus_s)?;
            let terms =
                DenseMatrix::from_fn(2 * count + k.columns(), rows, |at, row| match at / count {
                    0 => gain.h[(row, at)],
                    1 => d[(row, at - count)],
                    _ => k[(row, at - 2 * count)],
                })?;
            progress.check()?;
            let squares = memory::collect((0..count).map(|at| minus_s[(at, at)].re.abs()))?;
            Ok(Correction { terms, squares })
        })
    }

    /// Replaces the entries in these rows and columns of Σ by those of solves.
    fn solve_for(
        &self,
        factor: &Factor<T>,
        inverse: &mut Inverse<T>,
        rows: &[usize],
        wanted: Wanted,
        progress: ProgressCounter,
    ) -> Result<()> {
        let (plan, order) = (factor.analysis.plan(), factor.analysis.order());
        let position = plan.permutation.position();
        // For each column of L, its column of X in the present batch.
        let mut sides: Vec<Option<u8>> = memory::filled(order, None)?;
        for batch in rows.chunks(COLUMNS_AT_ONCE) {
            let mut x = DenseMatrix::zeros(order, batch.len())?;
            batch.iter().enumerate().for_each(|(side, &row)| x[(row, side)] = T::ONE);
            self.covariances(factor, &mut x, &mut batch.iter().copied())?;
            for (side, &row) in batch.iter().enumerate() {
                if !x[(row, side)].is_finite() {
                    return Err(Error::not_finite("the inverse", row, row, x[(row, side)]));
                }
                inverse.set_diagonal(position[row] as usize, x[(row, side)]);
                sides[position[row] as usize] = Some(side as u8);
            }
            if wanted == Wanted::All {
                inverse.replace(factor.analysis.executor(), |row, column, entry| {
                    match (sides[row], sides[column]) {
                        (_, Some(side)) => x[(plan.row_of(row), side.into())],
                        (Some(side), _) => x[(plan.row_of(column), side.into())].conj(),
                        _ => entry,
                    }
                });
            }
            batch.iter().for_each(|&row| sides[position[row] as usize] = None);
            progress.advance(batch.len() as f64 / rows.len() as f64);
            progress.check()?;
        }
        Ok(())
    }
}
