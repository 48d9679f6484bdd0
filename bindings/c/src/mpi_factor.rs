//! Factors across ranks. Their collective calls agree on the arguments first, as those of `mpi` do.

use std::ffi::c_void;
use std::mem::MaybeUninit;

use cholla::{mpi, AsDense, LdltBuilder, MatrixRef, Result, Scalar};

use crate::arguments::{answer, array, free, given, size};
use crate::dense::Dense;
use crate::ldlt::rounded;
use crate::matrix::Matrix;
use crate::mpi::{make_collectively, MpiAnalysis};
use crate::options::Options;
use crate::scalar::{with_scalar, Erased, ScalarType};
use crate::status::{call, Status};

/// A Cholesky factor, or an LDLT factor with static pivoting, across the ranks of an analysis. Its solutions
/// have the bits of one process. Each rank passes its own rows of A, B and X, and errors name the rows of the
/// whole matrix.
pub struct MpiFactor(Erased, mpi::Analysis);

impl MpiFactor {
    /// Checks arguments of this scalar type, which must be the factor's, and gives all ranks one outcome.
    fn agree<R>(&self, scalar: Result<ScalarType>, check: impl FnOnce() -> Result<R>) -> Result<R> {
        let checked = scalar.and_then(|scalar| self.0.check(scalar)).and_then(|()| check());
        self.1.communicator().agree(checked)
    }

    /// This rank's rows of A, once the ranks have agreed on them. `T` must be the factor's type.
    fn own<'a, T: Scalar>(&self, a: Option<&'a Matrix>) -> Result<MatrixRef<'a, T>> {
        self.agree(given("a", a).map(Matrix::scalar), || given("a", a)?.own_view(self.rows()))
    }

    fn rows(&self) -> usize {
        self.1.rows().len()
    }
}

/// B and X, with their pointers checked, so that a later use of them cannot fail on one rank alone.
///
/// # Safety
/// Each pointer is null, or leads to this rank's rows of so many columns.
unsafe fn checked_sides<T: Scalar>(
    factor: &MpiFactor,
    columns: i64,
    b: (*const c_void, i64),
    x: (*const c_void, i64),
) -> Result<(Dense<T>, Dense<T>)> {
    let (b, x) = Dense::sides(factor.rows(), columns, b, x)?;
    // SAFETY: The caller's promise is the same, and neither view is kept.
    unsafe { b.read().and(x.read()) }.map(|_| (b, x))
}

/// A Cholesky factor, or else LDLᵀ with these options.
fn make_factor(
    ldlt: Option<&LdltBuilder>,
    analysis: Option<&MpiAnalysis>,
    a: Option<&Matrix>,
    factor: Option<&mut MaybeUninit<*mut MpiFactor>>,
) -> Status {
    make_collectively("factor", factor, |has_place| {
        let analysis = &given("analysis", analysis)?.0;
        let (rows, a) = (analysis.rows().len(), has_place.and(given("a", a)));
        let a = a.and_then(|a| with_scalar!(a.scalar(), a.own_view::<T>(rows).map(|_| a)));
        let a = analysis.communicator().agree(a)?;
        with_scalar!(a.scalar(), {
            let view = a.own_view::<T>(rows)?;
            let factor = match ldlt {
                Some(options) => analysis.factor_ldlt(&view, options, None)?,
                None => analysis.factor(&view)?,
            };
            Ok(MpiFactor(Erased::new(a.scalar(), factor), analysis.clone()))
        })
    })
}

/// Factors a positive definite matrix whose pattern lies within the analysed one. Collective.
#[no_mangle]
pub extern "C" fn cholla_mpi_cholesky_new(
    analysis: Option<&MpiAnalysis>,
    a: Option<&Matrix>,
    factor: Option<&mut MaybeUninit<*mut MpiFactor>>,
) -> Status {
    make_factor(None, analysis, a, factor)
}

/// Factors a quasi-definite matrix. The options must ask for static pivoting, as the signs of this rank's
/// rows do. Threshold pivoting is not available across ranks. Collective.
#[no_mangle]
pub extern "C" fn cholla_mpi_ldlt_new(
    options: Option<&Options>,
    analysis: Option<&MpiAnalysis>,
    a: Option<&Matrix>,
    factor: Option<&mut MaybeUninit<*mut MpiFactor>>,
) -> Status {
    make_factor(Some(&options.unwrap_or(&Options::default()).ldlt), analysis, a, factor)
}

/// Frees a factor.
#[no_mangle]
pub extern "C" fn cholla_mpi_factor_free(factor: Option<Box<MpiFactor>>) {
    free(factor);
}

/// As cholla_factor_refactor. It is fastest if the rows are stored as the analysed ones were. Collective.
#[no_mangle]
pub extern "C" fn cholla_mpi_factor_refactor(
    factor: Option<&mut MpiFactor>,
    a: Option<&Matrix>,
) -> Status {
    call(|| {
        let factor = given("factor", factor)?;
        with_scalar!(factor.0.scalar(), {
            let view = factor.own::<T>(a)?;
            factor.0.get_mut::<mpi::Factor<T>>()?.refactor(&view)
        })
    })
}

/// Refactors from numbers alone, one for each entry of this rank's analysed rows and in their order. A single
/// triangle stands for a Hermitian matrix. Collective.
#[no_mangle]
pub unsafe extern "C" fn cholla_mpi_factor_refactor_values(
    factor: Option<&mut MpiFactor>,
    scalar: ScalarType,
    length: i64,
    values: *const c_void,
) -> Status {
    call(|| {
        let factor = given("factor", factor)?;
        with_scalar!(factor.0.scalar(), {
            // SAFETY: There are `length` values of the type that `scalar` names, which is `T` by then.
            let read = || unsafe { array("values", values.cast::<T>(), size("length", length)?) };
            let values = factor.agree(Ok(scalar), read)?;
            factor.0.get_mut::<mpi::Factor<T>>()?.refactor_values(values)
        })
    })
}

/// Refactors an LDLT factor with shifts[i] added to the diagonal of this rank's row i. Collective.
#[no_mangle]
pub unsafe extern "C" fn cholla_mpi_ldlt_refactor_shifted(
    factor: Option<&mut MpiFactor>,
    a: Option<&Matrix>,
    shifts: *const f64,
) -> Status {
    call(|| {
        let factor = given("factor", factor)?;
        with_scalar!(factor.0.scalar(), {
            let view = factor.own::<T>(a)?;
            // SAFETY: There is a shift for each of this rank's rows.
            let shifts =
                factor.1.communicator().agree(unsafe { rounded(shifts, factor.rows()) })?;
            factor.0.get_mut::<mpi::Factor<T>>()?.refactor_shifted(&view, &shifts)
        })
    })
}

/// Solves A X = B for so many columns, which must be the same on all ranks. B and X may overlap. Collective.
#[no_mangle]
pub unsafe extern "C" fn cholla_mpi_factor_solve(
    factor: Option<&MpiFactor>,
    scalar: ScalarType,
    columns: i64,
    b: *const c_void,
    ldb: i64,
    x: *mut c_void,
    ldx: i64,
) -> Status {
    call(|| {
        let factor = given("factor", factor)?;
        with_scalar!(factor.0.scalar(), {
            // All ranks must make the same call, so one whose B and X overlap solves from a copy.
            let (b, copy, x) = factor.agree(Ok(scalar), || {
                // SAFETY: Both have this rank's rows and so many columns.
                unsafe {
                    let (b, x) = checked_sides::<T>(factor, columns, (b, ldb), (x, ldx))?;
                    Ok((b, b.overlaps(x).then(|| b.read()?.to_matrix()).transpose()?, x))
                }
            })?;
            // SAFETY: What is read beside X has no place in common with it.
            unsafe {
                let b = copy.as_ref().map_or_else(|| b.read(), |copy| Ok(copy.as_dense()))?;
                factor.0.get::<mpi::Factor<T>>()?.solve_into(&b, &mut x.write()?)
            }
        })
    })
}

/// As cholla_factor_solve_refined. Every rank holds whole columns meanwhile. Collective.
#[no_mangle]
pub unsafe extern "C" fn cholla_mpi_factor_solve_refined(
    factor: Option<&MpiFactor>,
    a: Option<&Matrix>,
    columns: i64,
    b: *const c_void,
    ldb: i64,
    x: *mut c_void,
    ldx: i64,
) -> Status {
    call(|| {
        let factor = given("factor", factor)?;
        with_scalar!(factor.0.scalar(), {
            let view = factor.own::<T>(a)?;
            // SAFETY: Both have this rank's rows and so many columns, and B is done with first.
            unsafe {
                let sides = checked_sides::<T>(factor, columns, (b, ldb), (x, ldx));
                let (b, x) = factor.1.communicator().agree(sides)?;
                let refined = factor.0.get::<mpi::Factor<T>>()?.solve_refined(&view, &b.read()?)?;
                x.assign(refined.solution())
            }
        })
    })
}

/// The natural logarithm of the magnitude of the determinant, with any shifts and replaced pivots.
#[no_mangle]
pub extern "C" fn cholla_mpi_factor_log_det(
    factor: Option<&MpiFactor>,
    log_det: Option<&mut MaybeUninit<f64>>,
) -> Status {
    answer("log_det", log_det, || {
        let factor = &given("factor", factor)?.0;
        with_scalar!(factor.scalar(), factor.get::<mpi::Factor<T>>()?.log_det())
    })
}

/// How many eigenvalues are positive and negative, with any shifts and replaced pivots.
#[no_mangle]
pub extern "C" fn cholla_mpi_factor_inertia(
    factor: Option<&MpiFactor>,
    positive: Option<&mut MaybeUninit<i64>>,
    negative: Option<&mut MaybeUninit<i64>>,
) -> Status {
    call(|| {
        let factor = &given("factor", factor)?.0;
        let (positive, negative) = (given("positive", positive)?, given("negative", negative)?);
        let inertia = with_scalar!(factor.scalar(), factor.get::<mpi::Factor<T>>()?.inertia())?;
        positive.write(inertia.positive as i64);
        negative.write(inertia.negative as i64);
        Ok(())
    })
}

/// How many pivots static pivoting replaced in the last factorization, on all ranks.
#[no_mangle]
pub extern "C" fn cholla_mpi_factor_perturbed_pivots(
    factor: Option<&MpiFactor>,
    count: Option<&mut MaybeUninit<i64>>,
) -> Status {
    answer("count", count, || {
        let factor = &given("factor", factor)?.0;
        with_scalar!(factor.scalar(), Ok(factor.get::<mpi::Factor<T>>()?.perturbed_pivots() as i64))
    })
}
