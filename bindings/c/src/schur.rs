//! Schur complements.

use std::ffi::c_void;
use std::mem::MaybeUninit;

use cholla_support::memory;

use crate::arguments::{answer, free, given, index_list, make};
use crate::dense::Dense;
use crate::matrix::Matrix;
use crate::options::Options;
use crate::scalar::{with_scalar, Erased, ScalarType};
use crate::status::{call, Status};

/// S = A22 - A21 inv(A11) A12, where 2 stands for the kept rows of A and 1 for the others. Only A11
/// must be nonsingular. It may be indefinite or complex symmetric.
pub struct Schur(Erased);

/// Analyses a, and eliminates all rows but the kept ones, of which there are length. Row k of S stands
/// for row kept[k] of A. The options may be null.
#[no_mangle]
pub unsafe extern "C" fn cholla_schur_new(
    options: Option<&Options>,
    a: Option<&Matrix>,
    length: i64,
    kept: *const i64,
    schur: Option<&mut MaybeUninit<*mut Schur>>,
) -> Status {
    make("schur", schur, || {
        // SAFETY: There are `length` rows.
        let (a, kept) = (given("a", a)?, unsafe { index_list("kept", kept, length) }?);
        let builder = options.map(|options| options.analysis.clone()).unwrap_or_default();
        let builder = builder.keep_last(memory::collect(kept.iter().copied())?);
        with_scalar!(a.scalar(), {
            let view = a.view::<T>()?;
            let schur = builder.analyze(&view)?.factor_schur(&view, &kept)?;
            Ok(Schur(Erased::new(a.scalar(), schur)))
        })
    })
}

/// Frees a Schur complement.
#[no_mangle]
pub extern "C" fn cholla_schur_free(schur: Option<Box<Schur>>) {
    free(schur);
}

/// Becomes the Schur complement of another matrix whose pattern lies within the analysed one.
#[no_mangle]
pub extern "C" fn cholla_schur_refactor(schur: Option<&mut Schur>, a: Option<&Matrix>) -> Status {
    call(|| {
        let (schur, a) = (&mut given("schur", schur)?.0, given("a", a)?);
        with_scalar!(a.scalar(), schur.get_mut::<cholla::Schur<T>>()?.refactor(&a.view()?))
    })
}

/// An estimate of the condition number of A11 in the 1-norm. a is the whole matrix that was factored.
#[no_mangle]
pub extern "C" fn cholla_schur_condition(
    schur: Option<&Schur>,
    a: Option<&Matrix>,
    condition: Option<&mut MaybeUninit<f64>>,
) -> Status {
    answer("condition", condition, || {
        let (schur, a) = (&given("schur", schur)?.0, given("a", a)?);
        with_scalar!(a.scalar(), schur.get::<cholla::Schur<T>>()?.condition(&a.view()?))
    })
}

/// Copies out S, with both triangles: a row and a column for each kept row.
#[no_mangle]
pub unsafe extern "C" fn cholla_schur_complement(
    schur: Option<&Schur>,
    scalar: ScalarType,
    s: *mut c_void,
    lds: i64,
) -> Status {
    call(|| {
        let schur = &given("schur", schur)?.0;
        with_scalar!(scalar, {
            let complement = schur.get::<cholla::Schur<T>>()?.complement()?;
            let s = Dense::new("s", (s, lds), complement.rows(), complement.columns() as i64)?;
            // SAFETY: It has a row and a column for each kept row.
            unsafe { s.assign(complement) }
        })
    })
}

/// C = B2 - A21 inv(A11) B1: the right-hand sides for S. B has the rows of A, and C those of S. They
/// may overlap.
#[no_mangle]
pub unsafe extern "C" fn cholla_schur_condense(
    schur: Option<&Schur>,
    scalar: ScalarType,
    columns: i64,
    b: *const c_void,
    ldb: i64,
    c: *mut c_void,
    ldc: i64,
) -> Status {
    call(|| {
        let schur = &given("schur", schur)?.0;
        with_scalar!(scalar, {
            let schur = schur.get::<cholla::Schur<T>>()?;
            let b = Dense::new("b", (b, ldb), schur.analysis().order(), columns)?;
            let c = Dense::new("c", (c, ldc), schur.kept_rows().len(), columns)?;
            // SAFETY: They have these shapes, and B is done with first.
            unsafe {
                let condensed = schur.condense(&b.read()?)?;
                c.assign(&condensed)
            }
        })
    })
}

/// The whole X, from the B that was condensed and the solution Y of S Y = C. X gets Y in the kept rows,
/// and inv(A11) (B1 - A12 Y) in the others. B and X have the rows of A, and Y those of S. They may overlap.
#[no_mangle]
pub unsafe extern "C" fn cholla_schur_expand(
    schur: Option<&Schur>,
    scalar: ScalarType,
    columns: i64,
    b: *const c_void,
    ldb: i64,
    y: *const c_void,
    ldy: i64,
    x: *mut c_void,
    ldx: i64,
) -> Status {
    call(|| {
        let schur = &given("schur", schur)?.0;
        with_scalar!(scalar, {
            let schur = schur.get::<cholla::Schur<T>>()?;
            let b = Dense::new("b", (b, ldb), schur.analysis().order(), columns)?;
            let y = Dense::new("y", (y, ldy), schur.kept_rows().len(), columns)?;
            let x = Dense::new("x", (x, ldx), schur.analysis().order(), columns)?;
            // SAFETY: They have these shapes, and B and Y are done with first.
            unsafe {
                let solution = schur.expand(&b.read()?, &y.read()?)?;
                x.assign(&solution)
            }
        })
    })
}
