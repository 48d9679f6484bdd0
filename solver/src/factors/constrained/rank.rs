//! The test that the null space of a semidefinite factor stands clear of its other eigenvalues.
//!
//! The factor stands for a matrix whose null pivots are exactly zero. In the scaling of the diagonal, let δ be the norm of A on
//! the computed null space, and μ the least eigenvalue of A without the fixed unknowns. Then δ/μ estimates the relative
//! error of the null vectors and the variances. The eigenvalues interlace, so it is also at least the last one that was
//! taken as zero over the first that was kept. A rank that is too low therefore shows too.
//!
//! Each connected component is judged by itself. The test costs two solves, and only where μ is tiny eight more and the
//! null vectors.

use cholla_engine::Stages;
use cholla_kernels::magnitude::{length, modulus, nearest, widen};
use cholla_kernels::random_entry;
use cholla_scheduler::ProgressCounter;
use cholla_support::memory;

use super::gain::{orthonormalize_with, weights};
use super::groups::Groups;
use super::kriging::MOST_BLOCKS;
use super::tall::{Small, block, inner};
use crate::factors::fixed::FixedColumns;
use crate::numeric::Factor;
use crate::{Complex64, DenseMatrix, Error, Phase, Result, Scalar};

/// μ must be this many times δ, so that the variances keep more than one digit. Where the rank of a random walk comes out
/// too low, μ is about four times δ at most.
const LEAST_GAP: f64 = 20.0;

/// The steps of inverse iteration. The first figure gives the order of magnitude of μ, which is enough beside the wide bound
/// on δ. The second gives μ even from a start that is nearly orthogonal to its vector.
const STEPS: [usize; 2] = [2, 8];

/// Returns [`Error::RankInDoubt`] if a component has no such gap.
pub(crate) fn check_rank<T: Scalar>(factor: &Factor<T>, fixed: &FixedColumns<T>) -> Result<()> {
    let groups = Groups::new(factor, &fixed.rows, &[])?;
    let weights = groups.map(|_, group| weights(group, fixed))?;
    let inverses = |steps| reciprocals_of_least_eigenvalues(factor, &groups, &weights, steps);
    if inverses(STEPS[0])?.iter().all(|inverse| LEAST_GAP * fixed.tolerance * inverse <= 1.0) {
        return Ok(());
    }

    let numbers = groups.numbers().saturating_mul(MOST_BLOCKS);
    factor.analysis.check_in_memory::<T>(super::WHAT, numbers)?;
    let norms = factor.analysis.public_executor().in_phase(Phase::Solve, |progress| {
        norms_on_null_spaces(factor, fixed, &groups, &weights, progress)
    })?;
    let inverses = inverses(STEPS[1])?;
    let is_clear = |number: usize| LEAST_GAP * norms[number] * inverses[number] <= 1.0;
    match groups.list.iter().enumerate().find(|&(number, _)| !is_clear(number)) {
        None => Ok(()),
        Some((_, group)) => Err(Error::RankInDoubt {
            row: group.rows[group.fixed[0] as usize] as usize,
            nullity: group.fixed.len(),
        }),
    }
}

/// An estimate of 1/μ for each group, from below. It is zero where all the unknowns are fixed.
fn reciprocals_of_least_eigenvalues<T: Scalar>(
    factor: &Factor<T>,
    groups: &Groups<T>,
    weights: &[Vec<f64>],
    steps: usize,
) -> Result<Vec<f64>> {
    // Each vector stands for the one that is `weights` times as large.
    let mut vectors = groups.map(|number, group| {
        let entry = |row: usize, _| T::from_f64(random_entry(row) / weights[number][row]);
        DenseMatrix::from_fn(group.rows.len(), 1, entry)
    })?;
    let size = |x: &DenseMatrix<T>, weights: &[f64]| {
        length(x.values().iter().zip(weights).map(|(&entry, weight)| modulus(entry) * weight))
    };
    for _ in 0..steps {
        for (x, weights) in vectors.iter_mut().zip(weights) {
            let size = size(x, weights).max(f64::MIN_POSITIVE);
            let entries = x.values_mut().iter_mut().zip(weights);
            entries.for_each(|(x, weight)| *x = nearest(widen(*x) * *weight / size * *weight));
        }
        groups.solve(factor, &mut vectors, Stages::WHOLE, ProgressCounter::default())?;
    }
    Ok(memory::collect(vectors.iter().zip(weights).map(|(x, weights)| size(x, weights)))?)
}

/// δ for each group: the norm of Nᴴ·A·N, for a weighted orthonormal basis N. Only the fixed rows of A·N are not zero.
fn norms_on_null_spaces<T: Scalar>(
    factor: &Factor<T>,
    fixed: &FixedColumns<T>,
    groups: &Groups<T>,
    weights: &[Vec<f64>],
    progress: ProgressCounter,
) -> Result<Vec<f64>> {
    let mut nulls = groups.null_vectors(factor, fixed, progress)?;
    let mut products = groups.map(|number, group| {
        orthonormalize_with(&mut nulls[number], &weights[number])?;
        progress.check()?;
        Small::zeros(group.fixed.len(), group.fixed.len())
    })?;
    for (number, row, unknown, entry) in groups.fixed_entries(fixed) {
        for vector in 0..nulls[number].columns() {
            let term = widen(entry).conj() * widen(nulls[number][(row, vector)]);
            products[number][(unknown, vector)] += term;
        }
    }
    groups.map(|number, group| {
        let count = group.fixed.len();
        let entry = |row: usize, vector| widen(nulls[number][(group.fixed[row] as usize, vector)]);
        norm(&inner(block(&Small::from_fn(count, count, entry)?), block(&products[number]))?)
    })
}

/// An estimate of the 2-norm from below, by a step of the power method from the longest column.
fn norm(matrix: &Small) -> Result<f64> {
    let size = |entries: &[Complex64]| length(entries.iter().map(|&entry| modulus(entry)));
    let sizes = (0..matrix.columns()).map(|column| (column, size(matrix.column(column))));
    let Some((column, longest)) =
        sizes.max_by(|a, b| a.1.total_cmp(&b.1)).filter(|&(_, size)| size != 0.0)
    else {
        return Ok(0.0);
    };
    let unit = Small::from_fn(matrix.rows(), 1, |row, _| matrix[(row, column)] / longest)?;
    Ok(size(inner(block(matrix), block(&unit))?.values()))
}
