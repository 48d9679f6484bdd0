//! What only an LDLᵀ factor has.

use std::ffi::c_void;
use std::mem::MaybeUninit;

use cholla::{Error, Ldlt, Real, Result, Scalar};
use cholla_support::memory;

use crate::analysis::Analysis;
use crate::arguments::{
    answer, array, array_mut, fill, given, invalid, make, one_for_each_row, size,
};
use crate::dense::Dense;
use crate::factor::{Factor, Kind};
use crate::matrix::Matrix;
use crate::options::Options;
use crate::scalar::{with_scalar, Erased};
use crate::status::{call, Status};

impl Factor {
    fn ldlt<T: Scalar>(&self) -> Result<&Ldlt<T>> {
        match self.0.get()? {
            Kind::Ldlt(factor) => Ok(factor),
            Kind::Cholesky(_) => Err(not_ldlt()),
        }
    }

    fn ldlt_mut<T: Scalar>(&mut self) -> Result<&mut Ldlt<T>> {
        match self.0.get_mut()? {
            Kind::Ldlt(factor) => Ok(factor),
            Kind::Cholesky(_) => Err(not_ldlt()),
        }
    }
}

fn not_ldlt() -> Error {
    invalid("factor", "must come from cholla_ldlt_new")
}

/// The shifts in the factor's precision, in which none of them may underflow.
///
/// # Safety
/// The pointer is null or leads to a number for each of `order` rows.
unsafe fn rounded<R: Real>(shifts: *const f64, order: usize) -> Result<Vec<R>> {
    // SAFETY: The caller's promise is the same.
    let shifts = unsafe { array("shifts", shifts, order) }?;
    let underflows = |&&shift: &&f64| {
        let loss = (R::nearest(shift).to_f64() - shift).abs();
        shift.abs() < 1.0 && loss > R::EPSILON.to_f64() * shift.abs()
    };
    if let Some(shift) = shifts.iter().find(underflows) {
        let reason = format!(
            "holds {shift:e}, which is too small for single precision; scale the matrix and the \
             shifts up, or use double precision"
        );
        return Err(invalid("shifts", reason));
    }
    Ok(memory::collect(shifts.iter().map(|&shift| R::nearest(shift)))?)
}

/// Factors a matrix that may be indefinite and may lack diagonal entries. There is no numerical
/// pivoting: a pivot that is too small or has the wrong sign is replaced. The options may be null, and
/// so may the shifts, which are as in cholla_ldlt_refactor_shifted.
#[no_mangle]
pub unsafe extern "C" fn cholla_ldlt_new(
    options: Option<&Options>,
    analysis: Option<&Analysis>,
    a: Option<&Matrix>,
    shifts: *const f64,
    factor: Option<&mut MaybeUninit<*mut Factor>>,
) -> Status {
    make("factor", factor, || {
        let (analysis, a) = (&given("analysis", analysis)?.0, given("a", a)?);
        let defaults = Ldlt::builder();
        let builder = options.map_or(&defaults, |options| &options.ldlt);
        with_scalar!(a.scalar(), {
            let view = a.view::<T>()?;
            let factor = if shifts.is_null() {
                builder.factor(analysis, &view)?
            } else {
                // SAFETY: There is a shift for each row of `a`.
                let shifts = unsafe { rounded(shifts, view.rows()) }?;
                builder.factor_shifted(analysis, &view, &shifts)?
            };
            Ok(Factor(Erased::new(a.scalar(), Kind::Ldlt(factor))))
        })
    })
}

/// Refactors with shifts[i] added to the diagonal of each row i of a. The shifts hold for this
/// factorization alone.
#[no_mangle]
pub unsafe extern "C" fn cholla_ldlt_refactor_shifted(
    factor: Option<&mut Factor>,
    a: Option<&Matrix>,
    shifts: *const f64,
) -> Status {
    call(|| {
        let (factor, a) = (given("factor", factor)?, given("a", a)?);
        with_scalar!(a.scalar(), {
            let (factor, view) = (factor.ldlt_mut::<T>()?, a.view()?);
            // SAFETY: There is a shift for each row of `a`.
            factor.refactor_shifted(&view, &unsafe { rounded(shifts, view.rows()) }?)
        })
    })
}

/// Solves A X = B, and refines each column against a until its componentwise backward error is at most
/// the tolerance, or it stops improving, or it has taken max_steps solves after the first. X is the best
/// iterate, whether or not that meets the tolerance, which suits the steps of an interior point method.
/// steps and backward_error get the figures of the worst columns, and may be null. B and X are as in
/// cholla_factor_solve_refined.
#[no_mangle]
pub unsafe extern "C" fn cholla_ldlt_solve_within(
    factor: Option<&Factor>,
    a: Option<&Matrix>,
    columns: i64,
    b: *const c_void,
    ldb: i64,
    x: *mut c_void,
    ldx: i64,
    tolerance: f64,
    max_steps: i64,
    steps: Option<&mut MaybeUninit<i64>>,
    backward_error: Option<&mut MaybeUninit<f64>>,
) -> Status {
    call(|| {
        let (factor, a) = (given("factor", factor)?, given("a", a)?);
        let max_steps = size("max_steps", max_steps)?;
        with_scalar!(a.scalar(), {
            let factor = factor.ldlt::<T>()?;
            let order = factor.analysis().order();
            let b = Dense::new("b", (b, ldb), order, columns)?;
            let x = Dense::new("x", (x, ldx), order, columns)?;
            // SAFETY: B has the factor's rows and so many columns.
            let found =
                factor.solve_within(&a.view()?, &unsafe { b.read() }?, tolerance, max_steps)?;
            // SAFETY: So has X, and B is done with.
            unsafe { x.assign(found.solution()) }?;
            if let Some(steps) = steps {
                steps.write(found.steps() as i64);
            }
            if let Some(error) = backward_error {
                error.write(found.componentwise_backward_error());
            }
            Ok(())
        })
    })
}

/// How many pivots of the last factorization were replaced.
#[no_mangle]
pub extern "C" fn cholla_ldlt_perturbed_pivots(
    factor: Option<&Factor>,
    count: Option<&mut MaybeUninit<i64>>,
) -> Status {
    answer("count", count, || {
        let factor = given("factor", factor)?;
        with_scalar!(factor.0.scalar(), Ok(factor.ldlt::<T>()?.perturbed_pivots() as i64))
    })
}

/// How many entries of D are positive and how many negative: the inertia as factored, with the shifts
/// and the replaced pivots. None is zero.
#[no_mangle]
pub extern "C" fn cholla_ldlt_inertia(
    factor: Option<&Factor>,
    positive: Option<&mut MaybeUninit<i64>>,
    negative: Option<&mut MaybeUninit<i64>>,
) -> Status {
    call(|| {
        let factor = given("factor", factor)?;
        let (positive, negative) = (given("positive", positive)?, given("negative", negative)?);
        let inertia = with_scalar!(factor.0.scalar(), factor.ldlt::<T>()?.inertia())?;
        positive.write(inertia.positive as i64);
        negative.write(inertia.negative as i64);
        Ok(())
    })
}

/// Succeeds if a itself has the inertia as factored, and gives CHOLLA_UNSUITABLE if that is in doubt,
/// as it always is for a singular matrix.
#[no_mangle]
pub extern "C" fn cholla_ldlt_verify_inertia(
    factor: Option<&Factor>,
    a: Option<&Matrix>,
) -> Status {
    call(|| {
        let (factor, a) = (given("factor", factor)?, given("a", a)?);
        with_scalar!(a.scalar(), factor.ldlt::<T>()?.verify_inertia(&a.view()?).map(drop))
    })
}

/// Like cholla_ldlt_verify_inertia, but it also accepts a quasi-definite matrix that is too
/// ill-conditioned to verify, if no pivot was replaced. The deviation is the fraction of an error that a
/// step of refinement leaves. It is 1 if the inertia was accepted without being verified.
#[no_mangle]
pub extern "C" fn cholla_ldlt_check_inertia(
    factor: Option<&Factor>,
    a: Option<&Matrix>,
    deviation: Option<&mut MaybeUninit<f64>>,
) -> Status {
    answer("deviation", deviation, || {
        let (factor, a) = (given("factor", factor)?, given("a", a)?);
        with_scalar!(a.scalar(), factor.ldlt::<T>()?.check_inertia(&a.view()?))
    })
}

/// The diagonal of D, in elimination order. The length must be the order of the matrix.
#[no_mangle]
pub unsafe extern "C" fn cholla_ldlt_d(
    factor: Option<&Factor>,
    length: i64,
    d: *mut f64,
) -> Status {
    call(|| {
        let factor = given("factor", factor)?;
        with_scalar!(factor.0.scalar(), {
            let entries = factor.ldlt::<T>()?.d()?;
            // SAFETY: The array has space for `length` numbers.
            let d = unsafe { array_mut("d", d, one_for_each_row(length, entries.len())?) }?;
            fill(d, entries.into_iter().map(Real::to_f64));
            Ok(())
        })
    })
}
