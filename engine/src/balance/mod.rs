//! The scaling of an indefinite matrix, which gives the threshold test its meaning, and the pairs of rows that make good 2 × 2 pivots.
//!
//! Row and column i are multiplied by two to a whole exponent, which changes no digit.
//! The exponents do not depend on the number of threads.
//!
//! | file | its job |
//! | --- | --- |
//! | `equilibration` | A few passes over A that bring the greatest entry of each row near one. Every factorization does this. |
//! | `matching` | A scaling that also brings a whole transversal near one, and the pairs that follow from its cycles. |
//! | `assignment` | The shortest augmenting paths behind it. |
//! | `kept` | The scaling of the rows of a Schur complement. |

mod assignment;
mod equilibration;
mod kept;
mod matching;

use std::ops::Range;

use cholla_kernels::{Real, Scalar};

use crate::plan::Matrix;
pub(crate) use equilibration::Equilibration;
pub(crate) use kept::scale_kept_rows;
pub(crate) use matching::Depth;
pub use matching::Matching;

/// The exponent of zero. It stays below all others under any scaling.
const ZERO: i32 = -1 << 13;

/// The exponent of infinity and NaN.
const NOT_FINITE: i32 = 1 << 13;

/// A matrix with what is added to its diagonal.
#[derive(Clone, Copy)]
pub(crate) struct Shifted<'a, T: Scalar> {
    pub a: Matrix<'a, T>,
    pub shifts: Option<&'a [T::Real]>,
}

impl<T: Scalar> Shifted<'_, T> {
    /// Calls `visit(row, column, exponent)` for the entries of `majors`, from one triangle. A shift counts as one more entry.
    #[inline(always)]
    fn for_each_exponent(self, majors: Range<usize>, mut visit: impl FnMut(usize, usize, i32)) {
        self.a.pattern.for_each_used_entry(majors.clone(), |position, row, column| {
            visit(row as usize, column as usize, exponent_of(self.a.values[position as usize]));
        });
        if let Some(shifts) = self.shifts {
            majors.for_each(|row| visit(row, row, exponent_of(shifts[row])));
        }
    }
}

/// The binary exponent of a number's larger part.
#[inline(always)]
fn exponent_of<T: Scalar>(value: T) -> i32 {
    let bits = value.re().to_f64().abs().to_bits().max(value.im().to_f64().abs().to_bits());
    let biased = (bits >> 52) as i32;
    match biased {
        1..0x7ff => biased - 1023,
        0x7ff => NOT_FINITE,
        _ if bits == 0 => ZERO,
        _ => bits.ilog2() as i32 - 1074,
    }
}

/// Bounds an exponent, so that no entry that matters leaves the range between its two multiplications.
#[inline(always)]
fn bounded<T: Scalar>(exponent: i32) -> i16 {
    let most = if size_of::<T::Real>() == size_of::<f32>() { 90 } else { 900 };
    exponent.clamp(-most, most) as i16
}
