//! Semidefinite factors, draws, and linear constraints.

use std::ffi::c_void;
use std::mem::MaybeUninit;

use cholla::{
    Constraints, DenseMatrix, DenseRef, DetachedConstrained, Error, MatrixRef, Result, Scalar,
    SemidefiniteCholesky,
};

use crate::analysis::Analysis;
use crate::arguments::{answer, array, free, given, invalid, make, size};
use crate::dense::Dense;
use crate::factor::{either, Factor, Kind};
use crate::inverse::Inverse;
use crate::matrix::Matrix;
use crate::scalar::{with_scalar, Erased, ScalarType};
use crate::status::{call, Status};

/// The Gaussian density proportional to exp(-x' A x / 2 + b' x) on the points with C x = e. Its calls take
/// the factor that it was made from. After that has been refactored they give CHOLLA_INVALID_FACTOR.
pub struct Constrained(Erased);

fn semidefinite<T: Scalar>(factor: &Factor) -> Result<&SemidefiniteCholesky<T>> {
    match factor.0.get()? {
        Kind::Semidefinite(factor) => Ok(factor),
        _ => Err(invalid("factor", "must come from cholla_semidefinite_new")),
    }
}

fn not_a_precision() -> Error {
    invalid("factor", "must come from cholla_cholesky_new or cholla_semidefinite_new")
}

/// What a [`Constrained`] holds, joined to its factor again.
pub fn attach<'a, T: Scalar>(
    detached: &Erased,
    factor: &'a Factor,
) -> Result<cholla::Constrained<'a, T>> {
    either!(factor.0.get::<Kind<T>>()?, f => detached.get::<DetachedConstrained<T>>()?.attach(f))
}

/// Sets X to a function of the argument `name`. Both have the factor's rows and so many columns.
///
/// # Safety
/// Both are as they say, X may be written, and no other thread uses it or writes the argument.
unsafe fn map<T: Scalar>(
    factor: &Factor,
    columns: i64,
    (name, argument): (&'static str, (*const c_void, i64)),
    x: (*const c_void, i64),
    function: &dyn Fn(DenseRef<T>) -> Result<DenseMatrix<T>>,
) -> Result<()> {
    let order = factor.1.order();
    let (argument, x) =
        (Dense::new(name, argument, order, columns)?, Dense::new("x", x, order, columns)?);
    // SAFETY: The argument is done with before X is written, so they may overlap.
    unsafe { x.assign(&function(argument.read()?)?) }
}

/// Factors a positive semidefinite matrix, such as the precision of an intrinsic prior. Diagonal entries
/// may be absent. The unknown of each null pivot is fixed at zero, which solves a consistent system. A
/// pivot is null if it is at most pivot_threshold times its diagonal entry. With a threshold of 0 it is
/// null if rounding could have made it, which suits most matrices.
#[no_mangle]
pub extern "C" fn cholla_semidefinite_new(
    analysis: Option<&Analysis>,
    a: Option<&Matrix>,
    pivot_threshold: f64,
    factor: Option<&mut MaybeUninit<*mut Factor>>,
) -> Status {
    make("factor", factor, || {
        let (analysis, a) = (&given("analysis", analysis)?.0, given("a", a)?);
        let mut builder = SemidefiniteCholesky::builder();
        if pivot_threshold != 0.0 {
            builder = builder.pivot_threshold(pivot_threshold);
        }
        with_scalar!(a.scalar(), {
            let kind = Kind::Semidefinite(builder.factor(analysis, &a.view::<T>()?)?);
            Ok(Factor(Erased::new(a.scalar(), kind), analysis.clone()))
        })
    })
}

/// The order minus the number of null pivots.
#[no_mangle]
pub extern "C" fn cholla_semidefinite_rank(
    factor: Option<&Factor>,
    rank: Option<&mut MaybeUninit<i64>>,
) -> Status {
    answer("rank", rank, || {
        let factor = given("factor", factor)?;
        with_scalar!(factor.0.scalar(), Ok(semidefinite::<T>(factor)?.rank()? as i64))
    })
}

/// The natural logarithm of the generalised determinant: the product of the eigenvalues that are not zero.
#[no_mangle]
pub extern "C" fn cholla_semidefinite_log_pseudo_det(
    factor: Option<&Factor>,
    log_det: Option<&mut MaybeUninit<f64>>,
) -> Status {
    answer("log_det", log_det, || {
        let factor = given("factor", factor)?;
        with_scalar!(factor.0.scalar(), semidefinite::<T>(factor)?.log_pseudo_det())
    })
}

/// X = pinv(A) B: the least squares solution of least norm, for any B. B and X may overlap.
#[no_mangle]
pub unsafe extern "C" fn cholla_semidefinite_solve_minimum_norm(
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
            let solve = |b: DenseRef<T>| semidefinite(factor)?.solve_minimum_norm(&b);
            // SAFETY: Both have the factor's rows and so many columns.
            unsafe { map(factor, columns, ("b", (b, ldb)), (x, ldx), &solve) }
        })
    })
}

/// Turns each column of independent standard normal numbers Z into a draw X with mean zero and covariance
/// inv(A), or pinv(A) for a semidefinite factor. It refuses an LDLT factor. Z and X may overlap.
#[no_mangle]
pub unsafe extern "C" fn cholla_factor_sample(
    factor: Option<&Factor>,
    scalar: ScalarType,
    columns: i64,
    z: *const c_void,
    ldz: i64,
    x: *mut c_void,
    ldx: i64,
) -> Status {
    call(|| {
        let factor = given("factor", factor)?;
        with_scalar!(scalar, {
            let sample = |z: DenseRef<T>| match factor.0.get::<Kind<T>>()? {
                Kind::Cholesky(factor) => factor.sample(&z),
                Kind::Semidefinite(factor) => factor.sample(&z),
                Kind::Ldlt(_) => Err(not_a_precision()),
            };
            // SAFETY: Both have the factor's rows and so many columns.
            unsafe { map(factor, columns, ("z", (z, ldz)), (x, ldx), &sample) }
        })
    })
}

fn constrain<T: Scalar>(factor: &Factor, constraints: &Constraints<T>) -> Result<Constrained> {
    let field = match factor.0.get::<Kind<T>>()? {
        Kind::Cholesky(factor) => factor.constrained(constraints),
        Kind::Semidefinite(factor) => factor.constrained(constraints),
        Kind::Ldlt(_) => Err(not_a_precision()),
    };
    Ok(Constrained(Erased::new(factor.0.scalar(), field?.detach())))
}

/// Conditions a Cholesky or a semidefinite factor on C x = e, by kriging. The dense C has so many rows, in
/// any units, and a column for each row of A. e has a number for each row of C. The call gives
/// CHOLLA_UNSUITABLE if the rows are not independent, or if a null vector of A satisfies C x = 0.
#[no_mangle]
pub unsafe extern "C" fn cholla_constrained_new(
    factor: Option<&Factor>,
    scalar: ScalarType,
    rows: i64,
    c: *const c_void,
    ldc: i64,
    e: *const c_void,
    constrained: Option<&mut MaybeUninit<*mut Constrained>>,
) -> Status {
    make("constrained", constrained, || {
        let (factor, rows) = (given("factor", factor)?, size("rows", rows)?);
        with_scalar!(scalar, {
            factor.0.get::<Kind<T>>()?;
            let c = Dense::<T>::new("c", (c, ldc), rows, factor.1.order() as i64)?;
            // SAFETY: C and e have these shapes.
            let (c, e) = unsafe { (c.read()?, array("e", e.cast(), rows)?) };
            constrain(factor, &Constraints::from_dense(&c, e)?)
        })
    })
}

/// The same for a sparse C in compressed rows. Row i has the entries from starts[i] up to starts[i + 1], and
/// indices holds their columns.
#[no_mangle]
pub unsafe extern "C" fn cholla_constrained_new_sparse(
    factor: Option<&Factor>,
    scalar: ScalarType,
    rows: i64,
    starts: *const i64,
    indices: *const i64,
    values: *const c_void,
    e: *const c_void,
    constrained: Option<&mut MaybeUninit<*mut Constrained>>,
) -> Status {
    make("constrained", constrained, || {
        let (factor, rows) = (given("factor", factor)?, size("rows", rows)?);
        // SAFETY: There is a start for each row, and one more.
        let starts = unsafe { array("starts", starts, rows.saturating_add(1)) }?;
        let stored = size("starts", starts[rows])?;
        with_scalar!(scalar, {
            factor.0.get::<Kind<T>>()?;
            // SAFETY: The last start is the number of entries, and e has a number for each row.
            let (indices, values, e) = unsafe {
                let values = array::<T>("values", values.cast(), stored)?;
                (array("indices", indices, stored)?, values, array("e", e.cast(), rows)?)
            };
            let c = MatrixRef::from_rows(rows, factor.1.order(), starts, indices, values);
            constrain(factor, &Constraints::new(&c, e)?)
        })
    })
}

/// Frees what cholla_constrained_new or cholla_constrained_new_sparse made.
#[no_mangle]
pub extern "C" fn cholla_constrained_free(constrained: Option<Box<Constrained>>) {
    free(constrained);
}

/// The mean X for each column of B, a canonical vector. It minimises x' A x / 2 - b' x where C x = e. B and
/// X may overlap.
#[no_mangle]
pub unsafe extern "C" fn cholla_constrained_mean(
    constrained: Option<&Constrained>,
    factor: Option<&Factor>,
    scalar: ScalarType,
    columns: i64,
    b: *const c_void,
    ldb: i64,
    x: *mut c_void,
    ldx: i64,
) -> Status {
    call(|| {
        let (constrained, factor) =
            (&given("constrained", constrained)?.0, given("factor", factor)?);
        with_scalar!(scalar, {
            let field = attach::<T>(constrained, factor)?;
            // SAFETY: Both have the factor's rows and so many columns.
            unsafe { map(factor, columns, ("b", (b, ldb)), (x, ldx), &|b| field.mean(&b)) }
        })
    })
}

/// Turns each column of independent standard normal numbers Z into a draw X that satisfies C x = e. The
/// draws include the mean for the one canonical vector b, which is zero if b is null. Any may overlap.
#[no_mangle]
pub unsafe extern "C" fn cholla_constrained_sample(
    constrained: Option<&Constrained>,
    factor: Option<&Factor>,
    scalar: ScalarType,
    b: *const c_void,
    columns: i64,
    z: *const c_void,
    ldz: i64,
    x: *mut c_void,
    ldx: i64,
) -> Status {
    call(|| {
        let (constrained, factor) =
            (&given("constrained", constrained)?.0, given("factor", factor)?);
        with_scalar!(scalar, {
            let field = attach::<T>(constrained, factor)?;
            let sample = |z: DenseRef<T>| {
                if b.is_null() {
                    return field.sample(&z);
                }
                // SAFETY: b has the factor's rows, and is done with before X is written.
                field.sample_canonical(&z, unsafe { array("b", b.cast(), field.order()) }?)
            };
            // SAFETY: Both have the factor's rows and so many columns.
            unsafe { map(factor, columns, ("z", (z, ldz)), (x, ldx), &sample) }
        })
    })
}

/// The natural logarithm of the determinant of Z' A Z, where Z is an orthonormal basis of the null space of C.
#[no_mangle]
pub extern "C" fn cholla_constrained_log_det(
    constrained: Option<&Constrained>,
    factor: Option<&Factor>,
    log_det: Option<&mut MaybeUninit<f64>>,
) -> Status {
    answer("log_det", log_det, || {
        let (constrained, factor) =
            (&given("constrained", constrained)?.0, given("factor", factor)?);
        with_scalar!(constrained.scalar(), Ok(attach::<T>(constrained, factor)?.log_det()))
    })
}

/// Like cholla_inverse_new, with the covariance under the constraints in place of inv(A). Its diagonal
/// holds the marginal variances.
#[no_mangle]
pub extern "C" fn cholla_constrained_inverse(
    constrained: Option<&Constrained>,
    factor: Option<&Factor>,
    inverse: Option<&mut MaybeUninit<*mut Inverse>>,
) -> Status {
    make("inverse", inverse, || {
        let (constrained, factor) =
            (&given("constrained", constrained)?.0, given("factor", factor)?);
        let scalar = constrained.scalar();
        with_scalar!(scalar, {
            let field = attach::<T>(constrained, factor)?;
            let inverse = Erased::new(scalar, field.selected_inverse()?);
            Ok(Inverse(inverse, Some(Erased::new(scalar, field.detach()))))
        })
    })
}
