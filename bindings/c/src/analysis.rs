//! The analysis, and its figures.

use std::mem::MaybeUninit;

use cholla::Result;

use crate::arguments::{answer, array_mut, fill, free, given, make, one_for_each_row};
use crate::matrix::Matrix;
use crate::options::Options;
use crate::scalar::{with_scalar, ScalarType};
use crate::status::{call, Status};

/// The ordering and the plan for one pattern. It serves any number of factors, of any scalar type.
pub struct Analysis(pub cholla::Analysis);

/// Orders the pattern of a, and plans its factorization. The options may be null.
#[no_mangle]
pub extern "C" fn cholla_analysis_new(
    options: Option<&Options>,
    a: Option<&Matrix>,
    analysis: Option<&mut MaybeUninit<*mut Analysis>>,
) -> Status {
    make("analysis", analysis, || {
        let pattern = given("a", a)?.pattern()?;
        options.unwrap_or(&Options::default()).analysis.analyze(&pattern).map(Analysis)
    })
}

/// Frees an analysis. Its factors stay usable.
#[no_mangle]
pub extern "C" fn cholla_analysis_free(analysis: Option<Box<Analysis>>) {
    free(analysis);
}

/// The entries of the exact factor, with its diagonal.
#[no_mangle]
pub extern "C" fn cholla_analysis_nnz_l(
    analysis: Option<&Analysis>,
    nnz_l: Option<&mut MaybeUninit<i64>>,
) -> Status {
    answer("nnz_l", nnz_l, || Ok(given("analysis", analysis)?.0.nnz_l() as i64))
}

/// The sum of the squares of the exact factor's column counts: very nearly its operations.
#[no_mangle]
pub extern "C" fn cholla_analysis_flops(
    analysis: Option<&Analysis>,
    flops: Option<&mut MaybeUninit<f64>>,
) -> Status {
    answer("flops", flops, || Ok(given("analysis", analysis)?.0.flops()))
}

/// The bytes that a factor of this scalar type will take.
#[no_mangle]
pub extern "C" fn cholla_analysis_factor_bytes(
    analysis: Option<&Analysis>,
    scalar: ScalarType,
    bytes: Option<&mut MaybeUninit<i64>>,
) -> Status {
    answer_bytes(analysis, bytes, |analysis| with_scalar!(scalar, Ok(analysis.factor_bytes::<T>())))
}

/// The least memory limit under which a Cholesky factor of this scalar type can be made with a scratch
/// folder, on this analysis's threads. It takes about as long as making the plan.
#[no_mangle]
pub extern "C" fn cholla_analysis_least_memory(
    analysis: Option<&Analysis>,
    scalar: ScalarType,
    bytes: Option<&mut MaybeUninit<i64>>,
) -> Status {
    answer_bytes(analysis, bytes, |analysis| with_scalar!(scalar, analysis.least_memory::<T>()))
}

/// The same for an LDLT factor. Fronts and delayed columns, which depend on the numbers, may need more.
#[no_mangle]
pub extern "C" fn cholla_analysis_least_memory_for_ldlt(
    analysis: Option<&Analysis>,
    scalar: ScalarType,
    bytes: Option<&mut MaybeUninit<i64>>,
) -> Status {
    answer_bytes(analysis, bytes, |analysis| {
        with_scalar!(scalar, analysis.least_memory_for_ldlt::<T>())
    })
}

/// The bytes of disk that a Cholesky factor of this scalar type takes under the memory limit, which are
/// none if it fits. It gives CHOLLA_OUT_OF_MEMORY if the limit is too low even with a scratch folder.
#[no_mangle]
pub extern "C" fn cholla_analysis_disk_bytes(
    analysis: Option<&Analysis>,
    scalar: ScalarType,
    bytes: Option<&mut MaybeUninit<i64>>,
) -> Status {
    answer_bytes(analysis, bytes, |analysis| with_scalar!(scalar, analysis.disk_bytes::<T>()))
}

/// The bytes that all the factors of this analysis have written to the scratch folder so far.
#[no_mangle]
pub extern "C" fn cholla_analysis_disk_written_bytes(
    analysis: Option<&Analysis>,
    bytes: Option<&mut MaybeUninit<i64>>,
) -> Status {
    answer_bytes(analysis, bytes, |analysis| Ok(analysis.disk_written_bytes()))
}

/// The bytes that they have read from it.
#[no_mangle]
pub extern "C" fn cholla_analysis_disk_read_bytes(
    analysis: Option<&Analysis>,
    bytes: Option<&mut MaybeUninit<i64>>,
) -> Status {
    answer_bytes(analysis, bytes, |analysis| Ok(analysis.disk_read_bytes()))
}

fn answer_bytes(
    analysis: Option<&Analysis>,
    bytes: Option<&mut MaybeUninit<i64>>,
    count: impl FnOnce(&cholla::Analysis) -> Result<u64>,
) -> Status {
    answer("bytes", bytes, || {
        Ok(count(&given("analysis", analysis)?.0)?.try_into().unwrap_or(i64::MAX))
    })
}

/// The rows in elimination order: row k of L stands for row rows[k] of A. The length must be the
/// order of the matrix. An LDLT factor has its own order, which cholla_ldlt_permutation gives.
#[no_mangle]
pub unsafe extern "C" fn cholla_analysis_permutation(
    analysis: Option<&Analysis>,
    length: i64,
    rows: *mut i64,
) -> Status {
    call(|| {
        let analysis = &given("analysis", analysis)?.0;
        // SAFETY: The array has space for `length` rows.
        let rows = unsafe { array_mut("rows", rows, one_for_each_row(length, analysis.order())?) }?;
        fill(rows, analysis.permutation()?.into_iter().map(|row| row as i64));
        Ok(())
    })
}
