//! Block low-rank factors. They have a handle of their own, because they give no L and no inverse,
//! and a solve may replace them.

use std::ffi::c_void;
use std::mem::MaybeUninit;

use cholla::iterative::Preconditioner;
use cholla::{CompressedCholesky, Compression, CompressionSummary, DoubleScalar, Fallback, Result};
use cholla_support::memory;

use crate::analysis::Analysis;
use crate::arguments::{answer, array, array_mut, free, given, invalid, make, one_for_each_row};
use crate::dense::Dense;
use crate::factor::weak_row;
use crate::matrix::Matrix;
use crate::options::Options;
use crate::scalar::{with_scalar, Erased, ScalarType, CHOLLA_COMPLEX_FLOAT, CHOLLA_FLOAT};
use crate::status::{call, Status};

/// A Cholesky factor whose large blocks are products of low rank, and whose solves iterate until they have
/// the backward error of a direct one. It serves CHOLLA_DOUBLE and CHOLLA_COMPLEX_DOUBLE, and keeps a copy of
/// the numbers of A. It pays for large three-dimensional problems, and where the exact factor would not fit.
pub struct Compressed(Erased);

/// CHOLLA_NO_FALLBACK, or why a compressed factor gave up its first tolerance. Later versions may add causes.
pub type FallbackCause = i32;

/// Fallback: the first factor still serves.
pub const CHOLLA_NO_FALLBACK: FallbackCause = 0;
/// Fallback: a pivot was not positive, or the matrix is too near to a singular one.
pub const CHOLLA_FALLBACK_BREAKDOWN: FallbackCause = 401;
/// Fallback: a number left the range of single precision.
pub const CHOLLA_FALLBACK_OVERFLOW: FallbackCause = 402;
/// Fallback: the iteration was too slow.
pub const CHOLLA_FALLBACK_STALL: FallbackCause = 403;

/// Like `with_scalar!`, for the two types in double precision.
macro_rules! with_double {
    ($scalar:expr, $body:expr) => {
        with_scalar!(not_single($scalar)?, $body;
            CHOLLA_DOUBLE f64, CHOLLA_COMPLEX_DOUBLE cholla::Complex64)
    };
}

fn not_single(scalar: ScalarType) -> Result<ScalarType> {
    if scalar == CHOLLA_FLOAT || scalar == CHOLLA_COMPLEX_FLOAT {
        let problem = "must be CHOLLA_DOUBLE or CHOLLA_COMPLEX_DOUBLE for a compressed factor";
        return Err(invalid("scalar", problem));
    }
    Ok(scalar)
}

/// Evaluates `$body`, a `Result`, on what a handle that may be null holds.
macro_rules! read {
    ($handle:expr, $factor:ident => $body:expr) => {{
        let handle = given("factor", $handle)?;
        with_double!(handle.0.scalar(), handle.get::<T>().and_then(|$factor| $body))
    }};
}

impl Compressed {
    fn get<T: DoubleScalar>(&self) -> Result<&CompressedCholesky<T>> {
        self.0.get()
    }

    fn get_mut<T: DoubleScalar>(&mut self) -> Result<&mut CompressedCholesky<T>> {
        self.0.get_mut()
    }
}

/// One figure of the summary, or -1 if there is none.
fn figure(factor: Option<&Compressed>, of: fn(&CompressionSummary) -> f64) -> Result<f64> {
    read!(factor, f => Ok(f.summary().as_ref().map_or(-1.0, of)))
}

/// Factors a positive definite matrix. If that breaks down it factors again with a smaller tolerance, and
/// in the end exactly. Unless the options have a compression tolerance or block size, a matrix that would
/// not gain gets an exact factor in single precision, whose solutions are refined in the same way.
///
/// The options and the analysis may each be null. Without an analysis it makes one from the options, which
/// is the fastest way. With one, it reads only the two options of compression. If neither is set, it takes
/// those of an analysis that came from cholla_compressed_analysis.
#[no_mangle]
pub extern "C" fn cholla_compressed_new(
    options: Option<&Options>,
    analysis: Option<&Analysis>,
    a: Option<&Matrix>,
    factor: Option<&mut MaybeUninit<*mut Compressed>>,
) -> Status {
    make("factor", factor, || {
        let (a, defaults) = (given("a", a)?, Options::default());
        let Options { analysis: builder, compression, .. } = options.unwrap_or(&defaults);
        with_double!(a.scalar(), {
            let view = a.view::<T>()?;
            let analysis = match analysis {
                None => builder.clone().compression(*compression).analyze(&view)?,
                Some(analysis) if *compression == Compression::new() => analysis.0.clone(),
                Some(analysis) => analysis.0.with_compression(*compression)?,
            };
            Ok(Compressed(Erased::new(a.scalar(), analysis.factor_compressed(&view)?)))
        })
    })
}

/// Frees a compressed factor.
#[no_mangle]
pub extern "C" fn cholla_compressed_free(factor: Option<Box<Compressed>>) {
    free(factor);
}

/// Makes a handle, for cholla_analysis_free, of the analysis that the factor follows. That has the clusters
/// of rows, which other compressed factors can share. It serves every other kind of factor too.
#[no_mangle]
pub extern "C" fn cholla_compressed_analysis(
    factor: Option<&Compressed>,
    analysis: Option<&mut MaybeUninit<*mut Analysis>>,
) -> Status {
    make("analysis", analysis, || read!(factor, f => Ok(Analysis(f.analysis().clone()))))
}

/// Factors another matrix whose pattern lies within the analysed one, with the same clusters and the first
/// tolerance. If the matrix cannot be factored, the factor refuses to solve until a refactorization succeeds.
#[no_mangle]
pub extern "C" fn cholla_compressed_refactor(
    factor: Option<&mut Compressed>,
    a: Option<&Matrix>,
) -> Status {
    call(|| {
        let (factor, a) = (given("factor", factor)?, given("a", a)?);
        with_double!(a.scalar(), factor.get_mut::<T>()?.refactor(&a.view()?))
    })
}

/// Solves A X = B to the backward error of a direct solve. The columns iterate together. If they stall it
/// replaces the factor by a more accurate one, so no other thread may use the handle meanwhile. iterations
/// and backward_error get the steps of refinement and the normwise error of the worst columns, and may be
/// null. B and X may overlap. After a failure X is as it was.
#[no_mangle]
pub unsafe extern "C" fn cholla_compressed_solve_refined(
    factor: Option<&mut Compressed>,
    scalar: ScalarType,
    columns: i64,
    b: *const c_void,
    ldb: i64,
    x: *mut c_void,
    ldx: i64,
    iterations: Option<&mut MaybeUninit<i64>>,
    backward_error: Option<&mut MaybeUninit<f64>>,
) -> Status {
    call(|| {
        let factor = given("factor", factor)?;
        let (steps, error) = with_double!(scalar, {
            let factor = factor.get_mut::<T>()?;
            let (b, x) = Dense::sides(factor.analysis().order(), columns, (b, ldb), (x, ldx))?;
            // SAFETY: B has the factor's rows and so many columns.
            let refined = factor.solve_refined(&unsafe { b.read() }?)?;
            // SAFETY: So has X, and B is done with.
            unsafe { x.assign(refined.solution()) }?;
            Ok((refined.steps(), refined.backward_error()))
        })?;
        if let Some(iterations) = iterations {
            iterations.write(steps as i64);
        }
        if let Some(backward_error) = backward_error {
            backward_error.write(error);
        }
        Ok(())
    })
}

/// Solves as cholla_compressed_solve_refined does, but never replaces the factor, so threads can share it.
/// It gives CHOLLA_NOT_CONVERGED if the iteration stalls, or if the factor cannot show that A is definite.
#[no_mangle]
pub unsafe extern "C" fn cholla_compressed_solve(
    factor: Option<&Compressed>,
    scalar: ScalarType,
    columns: i64,
    b: *const c_void,
    ldb: i64,
    x: *mut c_void,
    ldx: i64,
) -> Status {
    call(|| {
        let factor = given("factor", factor)?;
        with_double!(scalar, {
            let factor = factor.get::<T>()?;
            let (b, x) = Dense::sides(factor.analysis().order(), columns, (b, ldb), (x, ldx))?;
            // SAFETY: Both have the factor's rows and so many columns, and B is done with first.
            unsafe {
                let solution = factor.solve(&b.read()?)?;
                x.assign(&solution)
            }
        })
    })
}

/// Sets the vector z to about inv(A) r, by one solve with the factor as it is. That is the preconditioner for
/// the caller's own iteration. The length must be the order of the matrix. r and z may overlap.
#[no_mangle]
pub unsafe extern "C" fn cholla_compressed_precondition(
    factor: Option<&Compressed>,
    scalar: ScalarType,
    length: i64,
    r: *const c_void,
    z: *mut c_void,
) -> Status {
    call(|| {
        let factor = given("factor", factor)?;
        with_double!(scalar, {
            let factor = factor.get::<T>()?;
            let order = one_for_each_row(length, factor.analysis().order())?;
            let overlap = r.addr().abs_diff(z.addr()) / size_of::<T>() < order;
            // SAFETY: Both have `length` numbers. Where they overlap, r is copied before z is borrowed.
            unsafe {
                let r = array::<T>("r", r.cast(), order)?;
                if overlap {
                    let copy = memory::collect(r.iter().copied())?;
                    factor.precondition(&copy, array_mut("z", z.cast(), order)?)
                } else {
                    factor.precondition(r, array_mut("z", z.cast(), order)?)
                }
            }
        })
    })
}

/// An estimate of the condition number of A in the 1-norm, from a few refined solves. They may replace the
/// factor.
#[no_mangle]
pub extern "C" fn cholla_compressed_condition(
    factor: Option<&mut Compressed>,
    condition: Option<&mut MaybeUninit<f64>>,
) -> Status {
    answer("condition", condition, || {
        let factor = given("factor", factor)?;
        with_double!(factor.0.scalar(), factor.get_mut::<T>()?.condition())
    })
}

/// The natural logarithm of the determinant. A compressed factor does not give it, so this makes an exact
/// one temporarily. It gives CHOLLA_OUT_OF_MEMORY if the two do not fit together.
#[no_mangle]
pub extern "C" fn cholla_compressed_log_det(
    factor: Option<&Compressed>,
    log_det: Option<&mut MaybeUninit<f64>>,
) -> Status {
    answer("log_det", log_det, || read!(factor, f => f.log_det()))
}

/// The tolerance of the present factor, or -1 if that is not compressed.
#[no_mangle]
pub extern "C" fn cholla_compressed_tolerance(
    factor: Option<&Compressed>,
    tolerance: Option<&mut MaybeUninit<f64>>,
) -> Status {
    answer("tolerance", tolerance, || figure(factor, CompressionSummary::tolerance))
}

/// Its entries over those that the exact factor stores, or -1 if it is not compressed.
#[no_mangle]
pub extern "C" fn cholla_compressed_entries_kept(
    factor: Option<&Compressed>,
    share: Option<&mut MaybeUninit<f64>>,
) -> Status {
    answer("share", share, || figure(factor, CompressionSummary::entries_kept))
}

/// The operations that made it over those of the exact factorization, or -1 if it is not compressed. Those
/// that compress the blocks count too, so this may be above one.
#[no_mangle]
pub extern "C" fn cholla_compressed_operations_kept(
    factor: Option<&Compressed>,
    share: Option<&mut MaybeUninit<f64>>,
) -> Status {
    answer("share", share, || figure(factor, CompressionSummary::operations_kept))
}

/// The bytes that it takes, or -1 if it is not compressed.
#[no_mangle]
pub extern "C" fn cholla_compressed_factor_bytes(
    factor: Option<&Compressed>,
    bytes: Option<&mut MaybeUninit<i64>>,
) -> Status {
    answer("bytes", bytes, || read!(factor, f => Ok(f.summary().map_or(-1, |s| s.bytes() as i64))))
}

/// Why the first factor of this matrix was given up, if it was. The present one then has a smaller
/// tolerance, or is exact and in double precision.
#[no_mangle]
pub extern "C" fn cholla_compressed_fallback(
    factor: Option<&Compressed>,
    cause: Option<&mut MaybeUninit<FallbackCause>>,
) -> Status {
    answer("cause", cause, || {
        Ok(match read!(factor, f => Ok(f.fallback()))? {
            None => CHOLLA_NO_FALLBACK,
            Some(Fallback::Breakdown) => CHOLLA_FALLBACK_BREAKDOWN,
            Some(Fallback::Overflow) => CHOLLA_FALLBACK_OVERFLOW,
            Some(_) => CHOLLA_FALLBACK_STALL,
        })
    })
}

/// As cholla_cholesky_weak_pivot_row. Only an exact factor in double precision can have such a pivot.
#[no_mangle]
pub extern "C" fn cholla_compressed_weak_pivot_row(
    factor: Option<&Compressed>,
    row: Option<&mut MaybeUninit<i64>>,
) -> Status {
    answer("row", row, || read!(factor, f => Ok(weak_row(f.weakest_pivot()))))
}
