//! Cholesky factors, and the calls that serve LDLᵀ and semidefinite factors as well.

use std::ffi::c_void;
use std::mem::MaybeUninit;

use cholla::{Cholesky, Ldlt, Result, Scalar, SemidefiniteCholesky, WeakPivot};

use crate::analysis::Analysis;
use crate::arguments::{answer, array, free, given, invalid, make, size};
use crate::dense::Dense;
use crate::matrix::{make_matrix, Matrix, OwnedMatrix};
use crate::scalar::{with_scalar, Erased, ScalarType};
use crate::status::{call, or_minus_one, Status};

/// A Cholesky factor P A P' = L L', or an LDLT factor P A P' = L D L', in one scalar type. The prime
/// stands for the conjugate transpose, or for the transpose if A is complex symmetric.
pub struct Factor(
    pub Erased,
    // The analysis that the caller gave, which an LDLT factor may since have replaced.
    pub cholla::Analysis,
);

/// What a [`Factor`] holds.
#[allow(clippy::large_enum_variant, reason = "it is boxed whole")]
pub enum Kind<T: Scalar> {
    Cholesky(Cholesky<T>),
    Ldlt(Ldlt<T>),
    Semidefinite(SemidefiniteCholesky<T>),
}

/// Evaluates `$body` on any kind of factor.
macro_rules! either {
    ($kind:expr, $factor:ident => $body:expr) => {
        match $kind {
            Kind::Cholesky($factor) => $body,
            Kind::Ldlt($factor) => $body,
            Kind::Semidefinite($factor) => $body,
        }
    };
}
pub(crate) use either;

impl Factor {
    pub fn cholesky<T: Scalar>(&self) -> Result<&Cholesky<T>> {
        match self.0.get()? {
            Kind::Cholesky(factor) => Ok(factor),
            _ => Err(invalid("factor", "must come from cholla_cholesky_new")),
        }
    }
}

impl<T: Scalar> Kind<T> {
    /// B and X, whose rows are the factor's.
    pub fn sides(
        &self,
        columns: i64,
        b: (*const c_void, i64),
        x: (*const c_void, i64),
    ) -> Result<(Dense<T>, Dense<T>)> {
        Dense::sides(either!(self, factor => factor.analysis().order()), columns, b, x)
    }

    /// # Safety
    /// Both are as they say, X may be written, and no other thread uses it or writes B.
    unsafe fn solve(&self, (b, x): (Dense<T>, Dense<T>)) -> Result<()> {
        // SAFETY: B is borrowed beside X only where they have no place in common.
        unsafe {
            if b.is(x) {
                either!(self, factor => factor.solve_in_place(&mut x.write()?))
            } else if b.overlaps(x) {
                let solution = either!(self, factor => factor.solve(&b.read()?))?;
                x.assign(&solution)
            } else {
                either!(self, factor => factor.solve_into(&b.read()?, &mut x.write()?))
            }
        }
    }
}

/// The row of a pivot that rounding alone could have made positive, or else -1.
pub fn weak_row(pivot: Option<WeakPivot>) -> i64 {
    or_minus_one(pivot.filter(WeakPivot::is_rounding).map(|pivot| pivot.row()))
}

/// Factors a positive definite matrix whose pattern lies within the analysed one.
#[no_mangle]
pub extern "C" fn cholla_cholesky_new(
    analysis: Option<&Analysis>,
    a: Option<&Matrix>,
    factor: Option<&mut MaybeUninit<*mut Factor>>,
) -> Status {
    make("factor", factor, || {
        let (analysis, a) = (&given("analysis", analysis)?.0, given("a", a)?);
        with_scalar!(a.scalar(), {
            let kind = Kind::Cholesky(analysis.factor(&a.view::<T>()?)?);
            Ok(Factor(Erased::new(a.scalar(), kind), analysis.clone()))
        })
    })
}

/// The row of a pivot that rounding alone could have made positive, as in a floating structure or a
/// graph Laplacian; or -1 if there is none.
#[no_mangle]
pub extern "C" fn cholla_cholesky_weak_pivot_row(
    factor: Option<&Factor>,
    row: Option<&mut MaybeUninit<i64>>,
) -> Status {
    answer("row", row, || {
        let factor = given("factor", factor)?;
        with_scalar!(factor.0.scalar(), Ok(weak_row(factor.cholesky::<T>()?.weakest_pivot())))
    })
}

/// Frees a factor.
#[no_mangle]
pub extern "C" fn cholla_factor_free(factor: Option<Box<Factor>>) {
    free(factor);
}

/// Factors another matrix whose pattern lies within the analysed one, in the same memory. If the
/// matrix cannot be factored, the factor refuses to solve until a refactorization succeeds.
#[no_mangle]
pub extern "C" fn cholla_factor_refactor(
    factor: Option<&mut Factor>,
    a: Option<&Matrix>,
) -> Status {
    call(|| {
        let (factor, a) = (&mut given("factor", factor)?.0, given("a", a)?);
        with_scalar!(a.scalar(), either!(factor.get_mut::<Kind<T>>()?, f => f.refactor(&a.view()?)))
    })
}

/// Refactors from numbers alone, one for each entry of the analysed matrix and in its order. It saves
/// the comparison of the patterns. A single triangle has the symmetry of the factor's last matrix.
#[no_mangle]
pub unsafe extern "C" fn cholla_factor_refactor_values(
    factor: Option<&mut Factor>,
    scalar: ScalarType,
    length: i64,
    values: *const c_void,
) -> Status {
    call(|| {
        let (factor, length) = (&mut given("factor", factor)?.0, size("length", length)?);
        with_scalar!(scalar, {
            let kind = factor.get_mut::<Kind<T>>()?;
            // SAFETY: There are `length` values of this type.
            let values = unsafe { array("values", values.cast(), length) }?;
            either!(kind, factor => factor.refactor_values(values))
        })
    })
}

/// Solves A X = B for so many columns. To solve in place, pass b and ldb for x and ldx too. A B that
/// is refused is left as it was. A singular system that has no solution gives CHOLLA_UNSUITABLE.
#[no_mangle]
pub unsafe extern "C" fn cholla_factor_solve(
    factor: Option<&Factor>,
    scalar: ScalarType,
    columns: i64,
    b: *const c_void,
    ldb: i64,
    x: *mut c_void,
    ldx: i64,
) -> Status {
    call(|| {
        let factor = &given("factor", factor)?.0;
        with_scalar!(scalar, {
            let kind = factor.get::<Kind<T>>()?;
            // SAFETY: Both have the factor's rows and so many columns.
            unsafe { kind.solve(kind.sides(columns, (b, ldb), (x, ldx))?) }
        })
    })
}

/// Solves A X = B, and refines X against a until it has full accuracy. That takes out the shifts and
/// replaced pivots of an LDLT factor. B and X have the scalar type of a, and may be the same. After a
/// failure X is as it was.
#[no_mangle]
pub unsafe extern "C" fn cholla_factor_solve_refined(
    factor: Option<&Factor>,
    a: Option<&Matrix>,
    columns: i64,
    b: *const c_void,
    ldb: i64,
    x: *mut c_void,
    ldx: i64,
) -> Status {
    call(|| {
        let (factor, a) = (&given("factor", factor)?.0, given("a", a)?);
        with_scalar!(a.scalar(), {
            let kind = factor.get::<Kind<T>>()?;
            let (b, x) = kind.sides(columns, (b, ldb), (x, ldx))?;
            // SAFETY: Both have the factor's rows and so many columns, and B is done with first.
            unsafe {
                let refined =
                    either!(kind, factor => factor.solve_refined(&a.view()?, &b.read()?))?;
                x.assign(refined.solution())
            }
        })
    })
}

/// The natural logarithm of the magnitude of the determinant, as factored. It is minus infinity if a
/// pivot of an LDLT factor is null. A semidefinite factor leaves out its fixed unknowns.
#[no_mangle]
pub extern "C" fn cholla_factor_log_det(
    factor: Option<&Factor>,
    log_det: Option<&mut MaybeUninit<f64>>,
) -> Status {
    answer("log_det", log_det, || {
        let factor = &given("factor", factor)?.0;
        with_scalar!(factor.scalar(), either!(factor.get::<Kind<T>>()?, f => f.log_det()))
    })
}

/// An estimate of the condition number of a in the 1-norm, from about five solves. a is the matrix that
/// was factored, without any shifts. The estimate is infinite if the solves show that a is singular.
#[no_mangle]
pub extern "C" fn cholla_factor_condition(
    factor: Option<&Factor>,
    a: Option<&Matrix>,
    condition: Option<&mut MaybeUninit<f64>>,
) -> Status {
    answer("condition", condition, || {
        let (factor, a) = (&given("factor", factor)?.0, given("a", a)?);
        with_scalar!(a.scalar(), either!(factor.get::<Kind<T>>()?, f => f.condition(&a.view()?)))
    })
}

/// A copy of L, in the order of cholla_analysis_permutation: sorted compressed columns with 64-bit
/// indices, without the entries that are zero. That of an LDLT factor has ones on its diagonal. The call
/// fails if pivoting has changed the order or made a 2 by 2 block; cholla_ldlt_l never does. Free the copy with
/// cholla_l_free.
#[no_mangle]
pub extern "C" fn cholla_factor_l(
    factor: Option<&Factor>,
    l: Option<&mut MaybeUninit<*mut Matrix>>,
) -> Status {
    make_matrix("l", l, || {
        let factor = given("factor", factor)?;
        with_scalar!(factor.0.scalar(), {
            let l = match factor.0.get::<Kind<T>>()? {
                Kind::Cholesky(factor) => factor.l(),
                Kind::Ldlt(_) => factor.unpivoted::<T>()?.l(),
                Kind::Semidefinite(_) => Err(invalid("factor", "is semidefinite, and gives no L")),
            };
            OwnedMatrix::new(factor.0.scalar(), l?)
        })
    })
}

/// Frees what cholla_factor_l, cholla_ldlt_l or cholla_ldlt_block_diagonal gave, with its arrays.
#[no_mangle]
pub unsafe extern "C" fn cholla_l_free(l: *mut Matrix) {
    // SAFETY: It comes from `Box::into_raw` in `make_matrix`.
    free((!l.is_null()).then(|| unsafe { Box::from_raw(l.cast::<OwnedMatrix>()) }));
}
