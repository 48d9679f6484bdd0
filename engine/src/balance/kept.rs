//! The scaling of the rows that a Schur complement keeps. O(nnz(A)) time.
//!
//! The other rows are scaled by their own block alone, since only that block must be nonsingular. A kept row is then scaled so
//! that none of its entries is above four, and so it fails no pivot merely by its units.

use cholla_kernels::Scalar;

use super::{Shifted, ZERO, bounded};
use crate::plan::{Matrix, Plan};

/// Sets the exponents of the rows that the plan has from column `first` on. The others must be set already.
pub(crate) fn scale_kept_rows<T: Scalar>(
    plan: &Plan,
    a: Matrix<T>,
    first: usize,
    exponents: &mut [i16],
) {
    let (kept, position) = (&plan.permutation.order()[first..], plan.permutation.position());
    let is_kept = |row: usize| position[row] as usize >= first;
    kept.iter().for_each(|&row| exponents[row as usize] = i16::MAX);
    Shifted { a, shifts: None }.for_each_exponent(0..position.len(), |row, column, exponent| {
        for (own, other) in [(row, column), (column, row)] {
            if exponent != ZERO && is_kept(own) {
                let excess = if is_kept(other) {
                    (exponent + 1) >> 1
                } else {
                    exponent + i32::from(exponents[other])
                };
                exponents[own] = exponents[own].min(bounded::<T>(-excess));
            }
        }
    });
    for &row in kept {
        if exponents[row as usize] == i16::MAX {
            exponents[row as usize] = 0;
        }
    }
}
