//! Least squares with rows so heavy that Aᴴ·A loses the others, as constraints by weighting are.
//!
//! Row i is scaled down by a factor dᵢ ≤ 1, and its right-hand side is moved by sᵢ to make up for that.
//! With r = b − A·x, the scaled problem has the same minimiser if dᵢ²·(rᵢ + sᵢ) = rᵢ. The iteration
//! s ← (1 − d²)·(r + s) is the method of multipliers, or Van Loan's improvement of the method of
//! weighting, SIAM J. Numer. Anal. 22 (1985). It converges fast if the heavy rows can all be met, and
//! its last change of s is a backward error in b. So the choice of the dᵢ, which is a heuristic,
//! decides only whether there is a result.

use cholla_kernels::magnitude::{largest, modulus, nearest, widen};
use cholla_support::memory;

use super::super::Products;
use super::LeastSquares;
use super::corrections::{Corrections, MOST_STEPS, SMALL_RADIUS};
use crate::accuracy::refinement::tolerance;
use crate::{Error, Real, Result, Scalar, SparseMatrix};

/// Rows whose weights differ by less than this power of two are alike.
const ALIKE: f64 = 10.0;

/// The gaps among the weights, from each end, that are tried as the border of the heavy rows.
const GAPS: usize = 2;

/// The sweeps that separate the weights of the rows from the units of the columns.
const SWEEPS: usize = 100;

impl<T: Scalar> LeastSquares<T> {
    /// Looks for row scales with which the factor exists and solves for a random right-hand side, and
    /// tells whether it found any. Otherwise, unless `must_solve_any`, it gives all rows the same weight,
    /// which solves a consistent system.
    pub(super) fn scale_heavy_rows(
        &mut self,
        a: &SparseMatrix<T>,
        must_solve_any: bool,
    ) -> Result<bool> {
        let mut fallback = None;
        for weights in [largest_entries(a)?, fitted_weights(a)?] {
            let mut sorted = memory::collect(weights.iter().copied())?;
            sorted.retain(|weight| weight.is_finite());
            sorted.sort_unstable_by(f64::total_cmp);
            let (least, greatest) = (sorted[0], sorted[sorted.len() - 1]);
            if greatest - least < ALIKE || !self.try_limit(a, &weights, least)? {
                continue;
            }
            let gaps =
                || sorted.windows(2).filter(|pair| pair[1] - pair[0] > ALIKE).map(|pair| pair[0]);
            let mut borders: Vec<f64> = gaps().take(GAPS).chain(gaps().rev().take(GAPS)).collect();
            borders.push(sorted[sorted.len() / 2]);
            borders.sort_by(|a, b| b.total_cmp(a));
            borders.dedup_by(|a, b| *b - *a < 2.0);
            // A heavy row stays heavier by some factor. That speeds up the iteration, but the condition
            // number grows by its square.
            let lead = -T::Real::EPSILON.to_f64().log2() / 4.0;
            let limits = borders.iter().flat_map(|border| [border + lead, border + lead / 2.0]);
            for limit in limits.filter(|&limit| limit < greatest).chain([least]) {
                if self.try_limit(a, &weights, limit)? && self.solves_random_problem()? {
                    return Ok(true);
                }
            }
            fallback = Some((weights, least)).filter(|_| !must_solve_any);
        }
        fallback.map_or(Ok(false), |(weights, least)| self.try_limit(a, &weights, least))
    }

    /// Factors with no row's weight above the limit. Both are binary logarithms.
    fn try_limit(&mut self, a: &SparseMatrix<T>, weights: &[f64], limit: f64) -> Result<bool> {
        let row_scale = |weight: &f64| 2f64.powi((limit - weight).clamp(-1000.0, 0.0) as i32);
        self.row_scales = memory::collect(weights.iter().map(row_scale))?;
        let adjoint = super::scaled_adjoint(a, &self.row_scales, &mut self.scales)?;
        match self.factor(Some(&adjoint)) {
            Err(Error::RankDeficient { .. }) => Ok(false),
            outcome => outcome.map(|()| self.spectral_radius <= SMALL_RADIUS),
        }
    }

    fn solves_random_problem(&self) -> Result<bool> {
        let mut random = fastrand::Rng::with_seed(1);
        let b = memory::collect(self.row_scales.iter().map(|_| T::from_f64(random.f64() - 0.5)))?;
        let (products, mut x) =
            (&mut Products::new(&self.normal)?, memory::zeroed(self.scales.len())?);
        let (end, error) = self.correct_with_multipliers(products, &b, &mut x)?;
        Ok(error <= tolerance::<T>() && end.change <= T::Real::EPSILON.to_f64().cbrt())
    }

    /// Like [`correct`](Self::correct), for the rows with their whole weights. `b` is scaled like the
    /// rows. It also returns the backward error of the rows that were scaled down.
    pub(super) fn correct_with_multipliers(
        &self,
        products: &mut Products<T>,
        b: &[T],
        x: &mut [T],
    ) -> Result<(Corrections, f64)> {
        let (epsilon, mut moved) = (T::Real::EPSILON.to_f64(), memory::collect(b.iter().copied())?);
        let (mut steps, mut rounds, mut last) = (0, 0, f64::INFINITY);
        loop {
            let end = self.correct(products, &moved, x)?;
            steps += end.steps;
            // The terms of a row that holds its unknowns at zero are all rounding.
            let floor = 16.0 * epsilon / tolerance::<T>()
                * largest(products.by_column.iter().map(|sum| sum.size));
            let mut error = 0.0f64;
            for (row, sum) in products.by_column.iter_mut().enumerate() {
                let shift = widen(moved[row]) - widen(b[row]);
                let next = sum.value * (1.0 - self.row_scales[row] * self.row_scales[row]);
                let terms = sum.size + if b[row] == T::ZERO { floor } else { 0.0 };
                error = error.max(modulus(next - shift) / terms.max(f64::MIN_POSITIVE));
                moved[row] = b[row] + nearest(next);
                sum.value -= shift;
            }
            if error <= epsilon || error > 0.75 * last || rounds == MOST_STEPS {
                return Ok((Corrections { steps, ..end }, error));
            }
            (last, rounds) = (error, rounds + 1);
        }
    }
}

/// The binary logarithm of each row's largest entry: its weight, if the columns have like units.
fn largest_entries<T: Scalar>(a: &SparseMatrix<T>) -> Result<Vec<f64>> {
    let mut weights = memory::zeroed::<f64>(a.rows())?;
    a.triplets().for_each(|(row, _, value)| weights[row] = weights[row].max(modulus(value)));
    weights.iter_mut().for_each(|weight| *weight = weight.log2());
    Ok(weights)
}

/// The ρ of a least squares fit log₂|aᵢⱼ| ≈ ρᵢ + γⱼ, which the units of the columns do not move: Curtis
/// and Reid, J. Inst. Math. Appl. 10 (1972). It is −∞ for an empty row.
fn fitted_weights<T: Scalar>(a: &SparseMatrix<T>) -> Result<Vec<f64>> {
    let mut entries = memory::with_capacity(a.stored())?;
    let nonzero = a.triplets().filter(|entry| entry.2 != T::ZERO);
    entries.extend(nonzero.map(|(row, column, value)| (row, column, modulus(value).log2())));
    let (mut weights, mut counts) =
        (memory::zeroed::<f64>(a.rows())?, memory::zeroed::<f64>(a.rows())?);
    entries.iter().for_each(|&(row, _, _)| counts[row] += 1.0);
    let mut next = memory::zeroed::<f64>(a.rows())?;
    for _ in 0..SWEEPS {
        next.fill(0.0);
        for column in entries.chunk_by(|a, b| a.1 == b.1) {
            let unit = column.iter().map(|&(row, _, size)| size - weights[row]).sum::<f64>();
            let unit = unit / column.len() as f64;
            column.iter().for_each(|&(row, _, size)| next[row] += (size - unit) / counts[row]);
        }
        std::mem::swap(&mut weights, &mut next);
    }
    for (weight, _) in weights.iter_mut().zip(counts).filter(|(_, count)| *count == 0.0) {
        *weight = f64::NEG_INFINITY;
    }
    Ok(weights)
}
