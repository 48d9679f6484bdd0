//! The determinant from a factor in single precision, where that is accurate.
//!
//! Refinement cannot correct a determinant. Rounding errors E change its logarithm by about the trace of
//! A⁻¹·E, which is up to the unit roundoff times the trace of the inverse of A scaled to a unit
//! diagonal. A few random vectors estimate that trace (Hutchinson, Commun. Stat. Simul. Comput. 19, 1990).
//! The root of each pivot and its reciprocal add up to four more roundings for each row.

use cholla_kernels::magnitude::{exponent, widen};
use cholla_kernels::random_entry;
use cholla_support::memory;

use super::{DoubleScalar, MixedCholesky, Stage};
use crate::{Cholesky, DenseMatrix, Error, Result, Scalar};

/// The random vectors. One pass of a solve takes them all.
const VECTORS: usize = 8;

/// The logarithm may be wrong by the lesser of this, which is 1% of the determinant, and the
/// second figure times its own magnitude.
const TOLERANCES: [f64; 2] = [1e-2, 1e-6];

impl<T: DoubleScalar> MixedCholesky<T> {
    /// The natural logarithm of the determinant of A. Where the present factor does not
    /// [give it](Self::log_det_if_known), this makes one in double precision temporarily. To leave it room, a factor on
    /// disk writes out what it has in memory, and its solves then read that too.
    pub fn log_det(&self) -> Result<f64> {
        if let Some(known) = self.log_det_if_known()? {
            return Ok(known);
        }
        let Stage::Single(single) = &self.stage else { return Err(Error::InvalidFactor) };
        let beside = single.factor.engine.give_up_memory()?;
        Cholesky::of_values(&self.analysis, &self.values, beside)?.log_det()
    }

    /// The same, if the present factor gives it to six digits and to within 0.01. One in double
    /// precision always does. For one in single precision this takes about a solve.
    pub fn log_det_if_known(&self) -> Result<Option<f64>> {
        let single = match &self.stage {
            Stage::Single(single) => single,
            Stage::Double(double, _) => return double.log_det().map(Some),
            Stage::Failed => return Err(Error::InvalidFactor),
        };
        let exponents = self.scales.iter().map(|&scale| i64::from(exponent(scale)));
        let found =
            single.log_det()? - 2.0 * std::f64::consts::LN_2 * exponents.sum::<i64>() as f64;
        let roundings = self.trace_of_inverse(single)? + 4.0 * self.analysis.order() as f64;
        let error = f64::from(f32::EPSILON) / 2.0 * roundings;
        Ok((error <= TOLERANCES[0].min(TOLERANCES[1] * found.abs().max(1.0))).then_some(found))
    }

    fn trace_of_inverse(&self, single: &Cholesky<T::Single>) -> Result<f64> {
        let mut diagonal: Vec<f64> = memory::zeroed(self.analysis.order())?;
        self.analysis.pattern().slices().diagonal(0, &self.rounded, &mut diagonal);
        let mut y = DenseMatrix::from_fn(diagonal.len(), VECTORS, |row, column| {
            T::Single::from_f64(diagonal[row].sqrt() * random_entry(row * VECTORS + column))
        })?;
        match single.permute_and_solve_l_in_place(&mut y) {
            Err(Error::NotFinite { .. }) => return Ok(f64::INFINITY),
            other => other?,
        }
        Ok(y.values().iter().map(|&y| widen(y).norm_sqr()).sum::<f64>() / VECTORS as f64)
    }
}
