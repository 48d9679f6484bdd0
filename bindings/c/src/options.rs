//! Options behind a handle, so that more can come without a change to the ABI.

use std::ffi::c_char;
use std::mem::{take, MaybeUninit};

use cholla::{AnalysisBuilder, Compression, Executor, LdltBuilder, Ordering, Result, Sign};
use cholla_support::memory;

use crate::arguments::{array, free, given, index_list, invalid, make, path, size, text};
use crate::status::{call, Status};

/// The options of an analysis, of an LDLT factor and of a compressed one. Where a call takes them, null
/// means the defaults.
#[derive(Clone, Default)]
pub struct Options {
    pub analysis: AnalysisBuilder,
    pub ldlt: LdltBuilder,
    pub compression: Compression,
}

/// Sets an option of the analysis, unless its value is refused.
fn set<V>(
    options: Option<&mut Options>,
    setter: fn(AnalysisBuilder, V) -> AnalysisBuilder,
    value: impl FnOnce() -> Result<V>,
) -> Status {
    call(|| {
        let (builder, value) = (&mut given("options", options)?.analysis, value()?);
        *builder = setter(take(builder), value);
        Ok(())
    })
}

fn set_ldlt(
    options: Option<&mut Options>,
    setter: impl FnOnce(LdltBuilder) -> Result<LdltBuilder>,
) -> Status {
    call(|| {
        let builder = &mut given("options", options)?.ldlt;
        *builder = setter(builder.clone())?;
        Ok(())
    })
}

fn byte_count(bytes: i64) -> Result<u64> {
    u64::try_from(bytes).map_err(|_| invalid("bytes", format!("is negative: {bytes}")))
}

/// Makes options that have the defaults.
#[no_mangle]
pub extern "C" fn cholla_options_new(options: Option<&mut MaybeUninit<*mut Options>>) -> Status {
    make("options", options, || Ok(Options::default()))
}

/// Makes a copy, which shares the pool of threads but is otherwise independent.
#[no_mangle]
pub extern "C" fn cholla_options_copy(
    options: Option<&Options>,
    copy: Option<&mut MaybeUninit<*mut Options>>,
) -> Status {
    make("copy", copy, || given("options", options).cloned())
}

/// Frees options.
#[no_mangle]
pub extern "C" fn cholla_options_free(options: Option<Box<Options>>) {
    free(options);
}

/// The ordering: "auto" (the default), "amd", "nd" for nested dissection, "natural", or "metis" in a
/// build that has it.
#[no_mangle]
pub unsafe extern "C" fn cholla_options_set_ordering(
    options: Option<&mut Options>,
    name: *const c_char,
) -> Status {
    // SAFETY: It is a C string.
    set(options, AnalysisBuilder::ordering, || unsafe { text("name", name) }?.parse())
}

/// The ordering as all the rows, in the order to eliminate them. The analysis may change it in ways
/// that keep its fill.
#[no_mangle]
pub unsafe extern "C" fn cholla_options_set_given_ordering(
    options: Option<&mut Options>,
    length: i64,
    rows: *const i64,
) -> Status {
    set(options, AnalysisBuilder::ordering, || {
        // SAFETY: There are `length` rows.
        unsafe { index_list("rows", rows, length) }.map(Ordering::Given)
    })
}

/// How many factorizations will share the analysis; by default one. More buy a better ordering.
#[no_mangle]
pub extern "C" fn cholla_options_set_reuse(
    options: Option<&mut Options>,
    factorizations: i64,
) -> Status {
    set(options, AnalysisBuilder::reuse, || size("factorizations", factorizations))
}

/// If `allow` is not zero, Cholesky factors and Schur complements accept a matrix that is singular to
/// working precision while its pivots are positive, as an interior point method needs. By default
/// they refuse it with CHOLLA_NOT_POSITIVE_DEFINITE.
#[no_mangle]
pub extern "C" fn cholla_options_set_allow_singular(
    options: Option<&mut Options>,
    allow: i32,
) -> Status {
    set(options, AnalysisBuilder::allow_singular, || Ok(allow != 0))
}

/// Makes a pool of so many threads, the caller included, for everything that comes of these options.
/// The default is a pool that the process shares, with as many threads as `CHOLLA_NUM_THREADS` or
/// else `OMP_NUM_THREADS` says, or else one for each core that it may use.
#[no_mangle]
pub extern "C" fn cholla_options_set_threads(
    options: Option<&mut Options>,
    threads: i64,
) -> Status {
    let pool = || Executor::builder().threads(size("threads", threads)?).build();
    set(options, |builder, pool| builder.executor(&pool), pool)
}

/// The most bytes of memory that a factor may take. The default is what the system allows, or with a
/// scratch folder three quarters of the memory that is free.
#[no_mangle]
pub extern "C" fn cholla_options_set_memory_limit(
    options: Option<&mut Options>,
    bytes: i64,
) -> Status {
    set(options, AnalysisBuilder::memory_limit, || byte_count(bytes))
}

/// A folder on a disk, in which a factor that passes the memory limit keeps the rest. The results have
/// the same bits as in memory, unless pivoting must skip a trial that does not fit even so.
/// The files have no names, and vanish with the factor or the process. The
/// analysis gives CHOLLA_SCRATCH_ERROR if the folder is missing, or itself lies in memory. The path is
/// copied. On Unix it may hold any bytes, and elsewhere it is UTF-8.
#[no_mangle]
pub unsafe extern "C" fn cholla_options_set_scratch(
    options: Option<&mut Options>,
    folder: *const c_char,
) -> Status {
    // SAFETY: It is a C string.
    set(options, AnalysisBuilder::scratch, || unsafe { path("folder", folder) })
}

/// Where to compute Cholesky factors: "cpu" (the default), "auto", "cuda" or "cuda:N". A GPU that
/// is named must be usable when the analysis is made.
#[no_mangle]
pub unsafe extern "C" fn cholla_options_set_device(
    options: Option<&mut Options>,
    name: *const c_char,
) -> Status {
    // SAFETY: It is a C string.
    set(options, AnalysisBuilder::device, || unsafe { text("name", name) }?.parse())
}

/// The most bytes that a factor may take on the device. The default is four fifths of its memory.
#[no_mangle]
pub extern "C" fn cholla_options_set_device_memory(
    options: Option<&mut Options>,
    bytes: i64,
) -> Status {
    set(options, AnalysisBuilder::device_memory, || byte_count(bytes))
}

/// For LDLT, the threshold u of threshold pivoting, above 0 and at most 0.5: no entry of L exceeds 1/u
/// in the scaled matrix. The default is 0.01, or 0.1 in single precision.
#[no_mangle]
pub extern "C" fn cholla_options_set_stability_threshold(
    options: Option<&mut Options>,
    threshold: f64,
) -> Status {
    set_ldlt(options, |builder| Ok(builder.stability_threshold(threshold)))
}

/// For LDLT with threshold pivoting, a pivot is null if no entry of its column exceeds this size, in the
/// matrix scaled to entries of about one. By default it is null if rounding could have made it.
#[no_mangle]
pub extern "C" fn cholla_options_set_null_threshold(
    options: Option<&mut Options>,
    size: f64,
) -> Status {
    set_ldlt(options, |builder| Ok(builder.null_threshold(size)))
}

/// Asks for LDLT with static pivoting, and gives the sign that each row's pivot should have: 1, -1, or 0
/// for either. A pivot of the other sign is replaced.
#[no_mangle]
pub unsafe extern "C" fn cholla_options_set_signs(
    options: Option<&mut Options>,
    length: i64,
    signs: *const i8,
) -> Status {
    set_ldlt(options, |builder| {
        // SAFETY: There are `length` signs.
        let signs = unsafe { array("signs", signs, size("length", length)?) }?;
        let mut named = memory::with_capacity(signs.len())?;
        for (row, sign) in signs.iter().enumerate() {
            named.push(match sign {
                1 => Sign::Positive,
                -1 => Sign::Negative,
                0 => Sign::Either,
                _ => return Err(invalid(&format!("signs[{row}]"), "is not 1, -1 or 0")),
            });
        }
        Ok(builder.signs(named))
    })
}

/// Asks for LDLT with static pivoting, and gives the fraction of its diagonal entry up to which a pivot
/// is too small, and is replaced. The default is four times the scalar type's epsilon.
#[no_mangle]
pub extern "C" fn cholla_options_set_pivot_threshold(
    options: Option<&mut Options>,
    fraction: f64,
) -> Status {
    set_ldlt(options, |builder| Ok(builder.pivot_threshold(fraction)))
}

/// Asks for LDLT with static pivoting, and gives the least magnitude of a replaced pivot, as a fraction
/// of its row's scale. The default is the square root of epsilon.
#[no_mangle]
pub extern "C" fn cholla_options_set_pivot_replacement(
    options: Option<&mut Options>,
    fraction: f64,
) -> Status {
    set_ldlt(options, |builder| Ok(builder.pivot_replacement(fraction)))
}

/// For a compressed factor, the most that is dropped from each block, in the Frobenius norm, with A scaled to
/// a unit diagonal. It is above 0 and at most 1. A greater one gives a cheaper factor and more iterations, and
/// the solves are as accurate with any. With this option or the next, even a small matrix is compressed.
#[no_mangle]
pub extern "C" fn cholla_options_set_compression_tolerance(
    options: Option<&mut Options>,
    tolerance: f64,
) -> Status {
    call(|| {
        let compression = &mut given("options", options)?.compression;
        *compression = compression.tolerance(tolerance);
        Ok(())
    })
}

/// For a compressed factor, the columns of a block, from 16 to 256. It is rounded down to a multiple of 16.
/// By default it grows with the supernode.
#[no_mangle]
pub extern "C" fn cholla_options_set_compression_block_size(
    options: Option<&mut Options>,
    columns: i64,
) -> Status {
    call(|| {
        let compression = &mut given("options", options)?.compression;
        *compression = compression.block_size(size("columns", columns)?);
        Ok(())
    })
}
