//! The test that a singular system is consistent, after refinement.
//!
//! The residual in the equation of a fixed unknown is zᴴ·b for its null vector z, whatever x is. No
//! correction changes it, and it gathers the rounding errors of all other rows. So refinement leaves
//! that equation out. Its residual is compared with the sum of the terms of all rows, and if it fails
//! that test, with the same sum weighted by z.

use cholla_kernels::magnitude::{infinity_norm as norm, modulus};
use cholla_support::memory;

use super::FixedColumns;
use crate::accuracy::System;
use crate::accuracy::refinement::RefinementSummary;
use crate::accuracy::residual::normwise;
use crate::numeric::Factor;
use crate::{DenseRef, Error, Real, Result, Scalar};

/// The rounding error of a term may be this many ε.
const ROUNDINGS: f64 = 16.0;

/// A residual above ε to this power times b (1e-6 in double precision) is accepted only if one rounding
/// error in each term explains it, or `ROUNDINGS` of them with random signs.
const VISIBLE: f64 = 0.375;

impl<T: Scalar> FixedColumns<T> {
    /// Completes the summary of a refinement that has converged in the other rows.
    pub fn check_refined(
        &self,
        factor: &Factor<T>,
        system: &mut System<T>,
        (b, x): (DenseRef<T>, DenseRef<T>),
        summary: &mut RefinementSummary,
    ) -> Result<()> {
        if !system.fixed.is_empty() && summary.is_converged::<T>() {
            summary.normwise =
                summary.normwise.max(self.check_fixed_equations(factor, system, b, x)?);
        }
        Ok(())
    }

    /// Refuses an inconsistent system. Returns the normwise backward error over all the equations.
    fn check_fixed_equations(
        &self,
        factor: &Factor<T>,
        system: &mut System<T>,
        b: DenseRef<T>,
        x: DenseRef<T>,
    ) -> Result<f64> {
        let (fixed, weights, mut worst) = (system.fixed, &system.scales.weights, 0f64);
        let (mut r, mut sizes) = (memory::zeroed(b.rows())?, memory::zeroed(b.rows())?);
        for column in 0..b.columns() {
            let (b, x) = (b.column(column)?, x.column(column)?);
            system.equations.residual(Some(&b), &x, &mut r, &mut sizes);
            let rounding = |weight: &dyn Fn(usize) -> f64| {
                let (mut load, mut sum, mut length) = (0.0, 0.0, 0f64);
                for row in 0..b.len() {
                    let term = (sizes[row] + modulus(b[row])) * weight(row);
                    load += modulus(b[row]) * weight(row);
                    (sum, length) = (sum + term, length.hypot(term));
                }
                let epsilon = T::Real::EPSILON.to_f64();
                let likely = epsilon * (sum + ROUNDINGS * length);
                likely.max(epsilon.powf(VISIBLE) * load).min(ROUNDINGS * epsilon * sum)
            };
            let allowed = rounding(&|row| 1.0 / weights[row]);
            for &row in fixed.iter().filter(|&&row| modulus(r[row]) > allowed * weights[row]) {
                let own = |index: usize| (0, if fixed[index] == row { T::ONE } else { T::ZERO });
                let z = self.null_vectors(factor, 1, &own)?.into_vec();
                if modulus(r[row]) > rounding(&|row| modulus(z[row])) {
                    return Err(Error::Inconsistent { row, column, residual: modulus(r[row]) });
                }
            }
            worst = worst.max(normwise(norm(&r), system.scales.norm, norm(&x), norm(&b)));
        }
        Ok(worst)
    }
}
