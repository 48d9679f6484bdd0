//! The entries of Σ = T·G·Tᴴ on the pattern of the factor: a selected inverse, and a correction of low rank.
//!
//! Where A is nearly singular, a few columns of F make up nearly all of G, and the constraints remove them again.
//! Subtracting would leave only rounding errors. So those columns F₁ are left out of the selected inverse, which is then
//! that of G₀ = F₀·F₀ᴴ, for the other columns F₀. They are projected first, and multiplied afterwards.
//!
//! Let U be an orthonormal basis of F₀ᴴ·Cᴴ, and W = F₀·U. The rest of F₀ satisfies the constraints already, so
//!
//! ```text
//! Σ = G₀ − W·Wᴴ + K·Kᴴ,    where K = T·[W  F₁].
//! ```
//!
//! No term that is subtracted exceeds G₀, however nearly the rows of C depend on each other. A variance may still be far smaller
//! than its entry of G₀, as for an unknown that the constraints fix. Its row and column of Σ then come from a solve.

use cholla_engine::{Inverse, Stages};
use cholla_scheduler::ProgressCounter;
use cholla_support::memory;

use super::kriging::{Kriging, MOST_BLOCKS, Projection};
use super::tall::orthonormalize;
use crate::factors::inverse::{COLUMNS_AT_ONCE, Wanted};
use crate::numeric::Factor;
use crate::{DenseMatrix, Error, Real, Result, Scalar};

/// A variance under ε to this power times its entry of G₀ comes from a solve. The others keep ten digits in double
/// precision, and four in single.
const CANCELLED: f64 = 0.375;

/// The correction in one group.
struct Correction<T> {
    /// Column i holds row i of W, and then row i of K.
    terms: DenseMatrix<T>,
    /// The columns of W.
    count: usize,
    /// Whether U is orthonormal. If not, all the group's entries come from solves.
    is_sound: bool,
}

impl<T: Scalar> Correction<T> {
    fn entry(&self, row: usize, column: usize) -> T {
        let [(w, k), (other_w, other_k)] =
            [row, column].map(|at| self.terms.column(at).split_at(self.count));
        let dot =
            |a: &[T], b: &[T]| a.iter().zip(b).fold(T::ZERO, |sum, (&a, b)| sum + a * b.conj());
        dot(k, other_k) - dot(w, other_w)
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
        analysis.check_in_memory::<T>(
            super::WHAT,
            blocks.saturating_add(Inverse::<T>::numbers(plan)),
        )?;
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
                let has_cancelled =
                    !variance.is_finite() || variance.to_f64() < least * free.to_f64();
                if has_cancelled || !correction.is_sound {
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
        let mut blocks = groups.map(|_, group| group.adjoint())?;
        groups.solve(factor, &mut blocks, Stages::FORWARD, progress.part(0.5))?;
        // Each block becomes U beside some columns of the identity, and then [W  F₁].
        let are_sound = groups.map(|number, _| {
            let (u, determined) = (&mut blocks[number], &self.gains[number].determined);
            for column in 0..u.columns() {
                determined.iter().for_each(|&row| u[(row as usize, column)] = T::ZERO);
            }
            let is_sound = orthonormalize(u)?.has_converged;
            let entry = |row: usize, column: usize| match column.checked_sub(u.columns()) {
                None => u[(row, column)],
                Some(index) if determined[index] as usize == row => T::ONE,
                Some(_) => T::ZERO,
            };
            *u = DenseMatrix::from_fn(u.rows(), u.columns() + determined.len(), entry)?;
            progress.check()?;
            Ok(is_sound)
        })?;
        groups.solve(factor, &mut blocks, Stages::BACKWARD, progress.part(0.5))?;

        groups.map(|number, group| {
            let mut k = std::mem::replace(&mut blocks[number], DenseMatrix::zeros(0, 0)?);
            let count = group.equations.len();
            let w = |at: usize, row: usize| if at < count { k[(row, at)] } else { T::ZERO };
            let mut terms = DenseMatrix::from_fn(count + k.columns(), k.rows(), w)?;
            self.gains[number].project(group, &mut k, Projection::Linear)?;
            for row in 0..k.rows() {
                (0..k.columns()).for_each(|at| terms[(count + at, row)] = k[(row, at)]);
            }
            progress.check()?;
            Ok(Correction { terms, count, is_sound: are_sound[number] })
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
