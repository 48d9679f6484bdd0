//! The selected inverse.

use std::ffi::c_void;
use std::mem::MaybeUninit;

use cholla::{Real, Scalar, SelectedInverse, Symmetry};
use cholla_support::memory;

use crate::arguments::{array_mut, fill, free, given, index_list, invalid, make, one_for_each_row};
use crate::factor::{either, Factor, Kind};
use crate::matrix::Matrix;
use crate::priors::attach;
use crate::scalar::{with_scalar, Erased, ScalarType};
use crate::status::{call, Status};

/// The selected inverse: the entries of inv(A) on the pattern of the factor, which holds that of A.
pub struct Inverse(
    pub Erased,
    // The constraints that it was computed under, if any.
    pub Option<Erased>,
);

/// Computes the selected inverse from a factor. It takes twice the operations of the factorization, and
/// about as much memory as the factor. For an LDLT factor A includes any shifts and replaced pivots, and
/// a singular one gives CHOLLA_UNSUITABLE. A semidefinite factor gives entries of the pseudo-inverse.
#[no_mangle]
pub extern "C" fn cholla_inverse_new(
    factor: Option<&Factor>,
    inverse: Option<&mut MaybeUninit<*mut Inverse>>,
) -> Status {
    make("inverse", inverse, || {
        let factor = given("factor", factor)?;
        with_scalar!(factor.0.scalar(), {
            let inverse = either!(factor.0.get::<Kind<T>>()?, f => f.selected_inverse())?;
            Ok(Inverse(Erased::new(factor.0.scalar(), inverse), None))
        })
    })
}

/// Frees a selected inverse.
#[no_mangle]
pub extern "C" fn cholla_inverse_free(inverse: Option<Box<Inverse>>) {
    free(inverse);
}

/// Becomes the selected inverse of a factor of the same scalar type; in the same memory, if the
/// analysis is the same. Any constraints are dropped.
#[no_mangle]
pub extern "C" fn cholla_inverse_recompute(
    inverse: Option<&mut Inverse>,
    factor: Option<&Factor>,
) -> Status {
    call(|| {
        let (Inverse(inverse, constraints), factor) =
            (given("inverse", inverse)?, given("factor", factor)?);
        with_scalar!(factor.0.scalar(), {
            let inverse = inverse.get_mut::<SelectedInverse<T>>()?;
            *constraints = None;
            either!(factor.0.get::<Kind<T>>()?, f => inverse.recompute(f))
        })
    })
}

/// The diagonal of inv(A). The length must be the order of the matrix. The call fails if A is complex
/// symmetric, since that diagonal is not real.
#[no_mangle]
pub unsafe extern "C" fn cholla_inverse_diagonal(
    inverse: Option<&Inverse>,
    length: i64,
    diagonal: *mut f64,
) -> Status {
    call(|| {
        let inverse = &given("inverse", inverse)?.0;
        with_scalar!(inverse.scalar(), {
            let inverse = inverse.get::<SelectedInverse<T>>()?;
            if inverse.symmetry() == Symmetry::Symmetric {
                let problem = "is complex symmetric; call cholla_inverse_complex_diagonal";
                return Err(invalid("inverse", problem));
            }
            let entries = inverse.diagonal()?;
            let length = one_for_each_row(length, entries.len())?;
            // SAFETY: The array has space for `length` numbers.
            let diagonal = unsafe { array_mut("diagonal", diagonal, length) }?;
            fill(diagonal, entries.into_iter().map(Real::to_f64));
            Ok(())
        })
    })
}

/// The diagonal of inv(A) in the scalar type of A, whatever its symmetry. The length must be the order of
/// the matrix.
#[no_mangle]
pub unsafe extern "C" fn cholla_inverse_complex_diagonal(
    inverse: Option<&Inverse>,
    scalar: ScalarType,
    length: i64,
    diagonal: *mut c_void,
) -> Status {
    call(|| {
        let inverse = &given("inverse", inverse)?.0;
        with_scalar!(scalar, {
            let entries = inverse.get::<SelectedInverse<T>>()?.complex_diagonal()?;
            let length = one_for_each_row(length, entries.len())?;
            // SAFETY: The array has space for `length` numbers of this type.
            fill(unsafe { array_mut("diagonal", diagonal.cast::<T>(), length) }?, entries);
            Ok(())
        })
    })
}

/// Writes a number of inv(A) for each entry of the pattern, in the pattern's order. A itself will do.
/// An entry that is not among the selected ones gives CHOLLA_OUTSIDE_PATTERN.
#[no_mangle]
pub unsafe extern "C" fn cholla_inverse_on_pattern(
    inverse: Option<&Inverse>,
    pattern: Option<&Matrix>,
    scalar: ScalarType,
    values: *mut c_void,
) -> Status {
    call(|| {
        let (inverse, matrix) = (&given("inverse", inverse)?.0, given("pattern", pattern)?);
        let pattern = matrix.pattern()?;
        with_scalar!(scalar, {
            let sorted = inverse.get::<SelectedInverse<T>>()?.on_pattern(&pattern)?;
            // SAFETY: The array has space for a number of this type at each entry.
            let values = unsafe { array_mut("values", values.cast::<T>(), pattern.stored()) }?;
            matrix.for_each_entry(&mut |position, row, column| {
                values[position] = sorted.get(row, column).unwrap_or(T::ZERO);
            })
        })
    })
}

/// Sets values[k] to the entry of inv(A) at (rows[k], columns[k]), for each k below length. Entries that
/// are not among the selected ones come from solves with the factor, which must be the one that the
/// inverse was last computed from, unchanged since.
#[no_mangle]
pub unsafe extern "C" fn cholla_inverse_entries(
    inverse: Option<&Inverse>,
    factor: Option<&Factor>,
    length: i64,
    rows: *const i64,
    columns: *const i64,
    scalar: ScalarType,
    values: *mut c_void,
) -> Status {
    call(|| {
        let (Inverse(inverse, constraints), factor) =
            (given("inverse", inverse)?, given("factor", factor)?);
        // SAFETY: There are `length` of each.
        let (rows, columns) =
            unsafe { (index_list("rows", rows, length)?, index_list("columns", columns, length)?) };
        let positions = memory::collect(rows.into_iter().zip(columns))?;
        with_scalar!(scalar, {
            let inverse = inverse.get::<SelectedInverse<T>>()?;
            // SAFETY: The array has space for `length` numbers of this type.
            let values = unsafe { array_mut("values", values.cast::<T>(), positions.len()) }?;
            let kind = factor.0.get::<Kind<T>>()?;
            values.copy_from_slice(&match constraints {
                Some(constraints) => inverse.entries(&attach(constraints, factor)?, &positions),
                None => either!(kind, f => inverse.entries(f, &positions)),
            }?);
            Ok(())
        })
    })
}
