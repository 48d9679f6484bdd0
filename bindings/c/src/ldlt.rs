//! Making an LDLᵀ factor, and the solves and figures that only it has.

use std::ffi::c_void;
use std::mem::MaybeUninit;

use cholla::{AsDense, CholeskyOrLdlt, Error, Ldlt, Real, Result, Scalar, Symmetry};
use cholla_support::memory;

use crate::analysis::Analysis;
use crate::arguments::{answer, array, array_mut, given, invalid, make, size};
use crate::dense::Dense;
use crate::factor::{Factor, Kind};
use crate::matrix::Matrix;
use crate::options::Options;
use crate::scalar::{with_scalar, Erased, ScalarType};
use crate::status::{call, Status};

impl Factor {
    pub fn ldlt<T: Scalar>(&self) -> Result<&Ldlt<T>> {
        match self.0.get()? {
            Kind::Ldlt(factor) => Ok(factor),
            _ => Err(not_ldlt()),
        }
    }

    fn ldlt_mut<T: Scalar>(&mut self) -> Result<&mut Ldlt<T>> {
        match self.0.get_mut()? {
            Kind::Ldlt(factor) => Ok(factor),
            _ => Err(not_ldlt()),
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
pub unsafe fn rounded<R: Real>(shifts: *const f64, order: usize) -> Result<Vec<R>> {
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

/// Factors a Hermitian or complex symmetric matrix, which may be indefinite or singular and may lack
/// diagonal entries. The options may be null, and so may the shifts, which are as in
/// cholla_ldlt_refactor_shifted.
///
/// By default it uses threshold pivoting, so D has 1 by 1 and 2 by 2 blocks and P depends on the numbers.
/// The unknown of each null pivot is fixed at zero. The options signs, pivot_threshold and
/// pivot_replacement ask for static pivoting of a Hermitian matrix: P is that of the analysis, D is
/// diagonal, and a pivot that is too small or has the wrong sign is replaced.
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
            Ok(Factor(Erased::new(a.scalar(), Kind::Ldlt(factor)), analysis.clone()))
        })
    })
}

/// Makes a Cholesky factor if the matrix is positive definite, and otherwise an LDLT factor with these
/// options, which may be null. The try costs at most one factorization. is_ldlt gets 1 or 0, and the factor
/// is then as if cholla_ldlt_new or cholla_cholesky_new had made it.
#[no_mangle]
pub extern "C" fn cholla_cholesky_or_ldlt_new(
    options: Option<&Options>,
    analysis: Option<&Analysis>,
    a: Option<&Matrix>,
    is_ldlt: Option<&mut MaybeUninit<i32>>,
    factor: Option<&mut MaybeUninit<*mut Factor>>,
) -> Status {
    make("factor", factor, || {
        let (analysis, a) = (&given("analysis", analysis)?.0, given("a", a)?);
        let (is_ldlt, defaults) = (given("is_ldlt", is_ldlt)?, Ldlt::builder());
        let builder = options.map_or(&defaults, |options| &options.ldlt);
        with_scalar!(a.scalar(), {
            let kind = match CholeskyOrLdlt::new(analysis, &a.view::<T>()?, builder)? {
                CholeskyOrLdlt::Cholesky(factor) => Kind::Cholesky(factor),
                CholeskyOrLdlt::Ldlt(factor) => Kind::Ldlt(factor),
            };
            is_ldlt.write(matches!(kind, Kind::Ldlt(_)).into());
            Ok(Factor(Erased::new(a.scalar(), kind), analysis.clone()))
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

/// Changes the option stability_threshold for later factorizations.
#[no_mangle]
pub extern "C" fn cholla_ldlt_set_stability_threshold(
    factor: Option<&mut Factor>,
    threshold: f64,
) -> Status {
    call(|| {
        let factor = given("factor", factor)?;
        with_scalar!(factor.0.scalar(), factor.ldlt_mut::<T>()?.set_stability_threshold(threshold))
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

/// Sets X to G B, where G is the generalized inverse that is zero in the rows and columns of the null
/// pivots. That is the solution where there is one, but any B is taken. B and X may overlap.
#[no_mangle]
pub unsafe extern "C" fn cholla_ldlt_generalized_inverse(
    factor: Option<&Factor>,
    scalar: ScalarType,
    columns: i64,
    b: *const c_void,
    ldb: i64,
    x: *mut c_void,
    ldx: i64,
) -> Status {
    call(|| {
        let factor = given("factor", factor)?;
        with_scalar!(scalar, {
            let factor = factor.ldlt::<T>()?;
            let order = factor.analysis().order();
            let b = Dense::new("b", (b, ldb), order, columns)?;
            let x = Dense::new("x", (x, ldx), order, columns)?;
            // SAFETY: B has the factor's rows and so many columns.
            let (given, mut copy) = (unsafe { b.read() }?, None);
            let given =
                if b.overlaps(x) { copy.insert(given.to_matrix()?).as_dense() } else { given };
            // SAFETY: So has X, and what is read beside it has no place in common with it.
            factor.generalized_inverse_into(&given, &mut unsafe { x.write() }?)
        })
    })
}

/// The order minus the number of null pivots. Static pivoting finds none, since it replaces them.
#[no_mangle]
pub extern "C" fn cholla_ldlt_rank(
    factor: Option<&Factor>,
    rank: Option<&mut MaybeUninit<i64>>,
) -> Status {
    answer("rank", rank, || {
        let factor = given("factor", factor)?;
        with_scalar!(factor.0.scalar(), Ok(factor.ldlt::<T>()?.rank()? as i64))
    })
}

/// Writes a basis of the null space to Z, whose columns must be as many as the order minus the rank. Each
/// is 1 in the row of one null pivot, and 0 in those of the others.
#[no_mangle]
pub unsafe extern "C" fn cholla_ldlt_null_space(
    factor: Option<&Factor>,
    scalar: ScalarType,
    columns: i64,
    z: *mut c_void,
    ldz: i64,
) -> Status {
    call(|| {
        let factor = given("factor", factor)?;
        with_scalar!(scalar, {
            let factor = factor.ldlt::<T>()?;
            let order = factor.analysis().order();
            let (z, nullity) = (Dense::new("z", (z, ldz), order, columns)?, order - factor.rank()?);
            if columns != nullity as i64 {
                let problem = format!("is {columns}, but the null space has dimension {nullity}");
                return Err(invalid("columns", problem));
            }
            // SAFETY: Z has the factor's rows and so many columns.
            unsafe { z.assign(&factor.null_space()?) }
        })
    })
}

/// Writes one number, the determinant over its magnitude: 1 or -1, a complex number of modulus one for a
/// complex symmetric matrix, or zero for a singular one.
#[no_mangle]
pub unsafe extern "C" fn cholla_ldlt_determinant_sign(
    factor: Option<&Factor>,
    scalar: ScalarType,
    sign: *mut c_void,
) -> Status {
    call(|| {
        let factor = given("factor", factor)?;
        with_scalar!(scalar, {
            let found = factor.ldlt::<T>()?.determinant_sign()?;
            // SAFETY: There is space for one number of this type.
            unsafe { array_mut("sign", sign.cast::<T>(), 1) }?.fill(found);
            Ok(())
        })
    })
}

/// 1 if the last matrix was taken as complex symmetric, and 0 if as Hermitian, which every real one is.
#[no_mangle]
pub extern "C" fn cholla_ldlt_is_complex_symmetric(
    factor: Option<&Factor>,
    is_symmetric: Option<&mut MaybeUninit<i32>>,
) -> Status {
    answer("is_symmetric", is_symmetric, || {
        let factor = given("factor", factor)?;
        let symmetry = with_scalar!(factor.0.scalar(), Ok(factor.ldlt::<T>()?.symmetry()))?;
        Ok((symmetry == Symmetry::Symmetric).into())
    })
}

/// How many pivots static pivoting replaced in the last factorization.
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

/// How often the last factorization delayed a column to a later panel. A column may count several times.
#[no_mangle]
pub extern "C" fn cholla_ldlt_delayed_pivots(
    factor: Option<&Factor>,
    count: Option<&mut MaybeUninit<i64>>,
) -> Status {
    answer("count", count, || {
        let factor = given("factor", factor)?;
        with_scalar!(factor.0.scalar(), Ok(factor.ldlt::<T>()?.delayed_pivots() as i64))
    })
}

/// How many 2 by 2 blocks D has.
#[no_mangle]
pub extern "C" fn cholla_ldlt_two_by_two_pivots(
    factor: Option<&Factor>,
    count: Option<&mut MaybeUninit<i64>>,
) -> Status {
    answer("count", count, || {
        let factor = given("factor", factor)?;
        with_scalar!(factor.0.scalar(), Ok(factor.ldlt::<T>()?.two_by_two_pivots() as i64))
    })
}

/// The entries of L that are stored, with those that delays have added.
#[no_mangle]
pub extern "C" fn cholla_ldlt_stored_entries(
    factor: Option<&Factor>,
    count: Option<&mut MaybeUninit<i64>>,
) -> Status {
    answer("count", count, || {
        let factor = given("factor", factor)?;
        with_scalar!(factor.0.scalar(), Ok(factor.ldlt::<T>()?.stored_entries() as i64))
    })
}

/// The bytes that L and D take now.
#[no_mangle]
pub extern "C" fn cholla_ldlt_factor_bytes(
    factor: Option<&Factor>,
    bytes: Option<&mut MaybeUninit<i64>>,
) -> Status {
    answer("bytes", bytes, || {
        let factor = given("factor", factor)?;
        with_scalar!(factor.0.scalar(), Ok(factor.ldlt::<T>()?.factor_bytes() as i64))
    })
}

/// How many eigenvalues are positive, negative and zero, with any shifts and replaced pivots. The call
/// fails for a complex symmetric matrix, which has no inertia.
#[no_mangle]
pub extern "C" fn cholla_ldlt_inertia_with_zeros(
    factor: Option<&Factor>,
    positive: Option<&mut MaybeUninit<i64>>,
    negative: Option<&mut MaybeUninit<i64>>,
    zero: Option<&mut MaybeUninit<i64>>,
) -> Status {
    call(|| {
        let factor = given("factor", factor)?;
        let (positive, negative) = (given("positive", positive)?, given("negative", negative)?);
        let zero = given("zero", zero)?;
        let inertia = with_scalar!(factor.0.scalar(), factor.ldlt::<T>()?.inertia())?;
        positive.write(inertia.positive as i64);
        negative.write(inertia.negative as i64);
        zero.write(inertia.zero as i64);
        Ok(())
    })
}

/// Like cholla_ldlt_inertia_with_zeros, for two counts whose sum is the order. The call fails if a pivot
/// is null.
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
        if inertia.zero > 0 {
            let problem = "is that of a singular matrix; call cholla_ldlt_inertia_with_zeros";
            return Err(invalid("factor", problem));
        }
        positive.write(inertia.positive as i64);
        negative.write(inertia.negative as i64);
        Ok(())
    })
}

/// Succeeds if a itself has the inertia as factored, and gives CHOLLA_UNSUITABLE if that is in doubt.
/// Under static pivoting a singular matrix is always in doubt. Under threshold pivoting the rows of null
/// pivots are left out of the test.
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

/// Like cholla_ldlt_verify_inertia, but it also accepts a matrix that is too ill-conditioned to verify if
/// the factor is stable: under threshold pivoting without shifts, or for a quasi-definite matrix with no
/// replaced pivot. The deviation is the fraction of an error that a step of refinement leaves. It is 1 if
/// the inertia was accepted without being verified.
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
