//! P, L and D of an LDLᵀ factor.

use std::mem::MaybeUninit;

use cholla::{Error, Ldlt, Real, Result, Scalar};

use crate::arguments::{array_mut, fill, given, invalid, one_for_each_row};
use crate::factor::Factor;
use crate::matrix::{make_matrix, Matrix, OwnedMatrix};
use crate::scalar::with_scalar;
use crate::status::{call, Status};

impl Factor {
    /// The LDLᵀ factor, for the calls that promise a diagonal D and the order of the caller's analysis.
    pub fn unpivoted<T: Scalar>(&self) -> Result<&Ldlt<T>> {
        let factor = self.ldlt::<T>()?;
        if factor.two_by_two_pivots() > 0 || factor.permutation()? != self.1.permutation()? {
            let problem = "has 2 by 2 pivots, or an order other than that of its analysis; call \
                           cholla_ldlt_permutation, cholla_ldlt_l and cholla_ldlt_block_diagonal, or \
                           ask for static pivoting with cholla_options_set_signs";
            return Err(invalid("factor", problem));
        }
        Ok(factor)
    }
}

/// The rows in elimination order: row k of L and of D stands for row rows[k] of A. Under threshold
/// pivoting it changes with each factorization. The length must be the order of the matrix.
#[no_mangle]
pub unsafe extern "C" fn cholla_ldlt_permutation(
    factor: Option<&Factor>,
    length: i64,
    rows: *mut i64,
) -> Status {
    call(|| {
        let factor = given("factor", factor)?;
        let order = with_scalar!(factor.0.scalar(), factor.ldlt::<T>()?.permutation())?;
        // SAFETY: The array has space for `length` rows.
        let rows = unsafe { array_mut("rows", rows, one_for_each_row(length, order.len())?) }?;
        fill(rows, order.into_iter().map(|row| row as i64));
        Ok(())
    })
}

/// A copy of L with ones on its diagonal, in the order of cholla_ldlt_permutation and in the form of
/// cholla_factor_l. Free it with cholla_l_free.
#[no_mangle]
pub extern "C" fn cholla_ldlt_l(
    factor: Option<&Factor>,
    l: Option<&mut MaybeUninit<*mut Matrix>>,
) -> Status {
    make_matrix("l", l, || {
        let factor = given("factor", factor)?;
        let scalar = factor.0.scalar();
        with_scalar!(scalar, OwnedMatrix::new(scalar, factor.ldlt::<T>()?.l()?))
    })
}

/// A copy of D with both triangles of its 2 by 2 blocks, in the same order and form. A null pivot is a
/// stored zero. Free it with cholla_l_free.
#[no_mangle]
pub extern "C" fn cholla_ldlt_block_diagonal(
    factor: Option<&Factor>,
    d: Option<&mut MaybeUninit<*mut Matrix>>,
) -> Status {
    make_matrix("d", d, || {
        let factor = given("factor", factor)?;
        let scalar = factor.0.scalar();
        with_scalar!(scalar, OwnedMatrix::new(scalar, factor.ldlt::<T>()?.block_diagonal()?))
    })
}

/// The diagonal of D, in the order of cholla_analysis_permutation. The length must be the order of the
/// matrix. The call fails if pivoting has changed the order or made a 2 by 2 block, which static pivoting
/// never does, and for a complex symmetric matrix.
#[no_mangle]
pub unsafe extern "C" fn cholla_ldlt_d(
    factor: Option<&Factor>,
    length: i64,
    d: *mut f64,
) -> Status {
    call(|| {
        let factor = given("factor", factor)?;
        with_scalar!(factor.0.scalar(), {
            let entries = factor.unpivoted::<T>()?.d().map_err(|error| match error {
                Error::BlockDiagonal => {
                    invalid("factor", "has a complex D; call cholla_ldlt_block_diagonal")
                }
                other => other,
            })?;
            // SAFETY: The array has space for `length` numbers.
            let d = unsafe { array_mut("d", d, one_for_each_row(length, entries.len())?) }?;
            fill(d, entries.into_iter().map(Real::to_f64));
            Ok(())
        })
    })
}
