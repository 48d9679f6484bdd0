//! Errors and panics as statuses, and each thread's last failure.

use std::cell::{Cell, RefCell};
use std::ffi::c_char;
use std::panic::{catch_unwind, AssertUnwindSafe};

use cholla::{Error, ErrorKind, Result};

/// CHOLLA_OK, or why a call failed. Later versions may add causes.
pub type Status = i32;

/// Status: the call succeeded.
pub const CHOLLA_OK: Status = 0;
/// Status: a pointer, size, type or option is wrong.
pub const CHOLLA_INVALID_ARGUMENT: Status = 1;
/// Status: the starts or indices do not describe a matrix.
pub const CHOLLA_INVALID_STORAGE: Status = 2;
/// Status: a pivot is zero or negative, a diagonal entry is not stored, or the matrix is singular to
/// working precision.
pub const CHOLLA_NOT_POSITIVE_DEFINITE: Status = 3;
/// Status: two stored triangles disagree, or a diagonal entry of a Hermitian matrix is not real.
pub const CHOLLA_NOT_SYMMETRIC: Status = 4;
/// Status: a number is NaN or infinite.
pub const CHOLLA_NOT_FINITE: Status = 5;
/// Status: an entry is outside the analysed pattern.
pub const CHOLLA_OUTSIDE_PATTERN: Status = 6;
/// Status: the numbers are unsuitable in another way, as when an inertia is in doubt, or a singular
/// system has no solution.
pub const CHOLLA_UNSUITABLE: Status = 7;
/// Status: the last factorization failed, so there is nothing to solve with; or constraints were applied
/// to another factor, or to this one before it changed.
pub const CHOLLA_INVALID_FACTOR: Status = 8;
/// Status: refinement did not reach full accuracy.
pub const CHOLLA_NOT_CONVERGED: Status = 9;
/// Status: the memory limit would be passed, the system refused memory, or the call needs the whole
/// factor in memory but a part of it is on disk.
pub const CHOLLA_OUT_OF_MEMORY: Status = 10;
/// Status: the device is missing, is short of memory, or failed.
pub const CHOLLA_DEVICE_ERROR: Status = 11;
/// Status: a size is past its limit, or threads cannot be started.
pub const CHOLLA_RESOURCES: Status = 12;
/// Status: a bug in cholla. Free the handles that the call was given.
pub const CHOLLA_INTERNAL_ERROR: Status = 13;
/// Status: the scratch folder is missing, lies in memory, is full, or has failed.
pub const CHOLLA_SCRATCH_ERROR: Status = 14;
/// Status: MPI is missing, is not initialized, or cannot be used by this thread or with this communicator.
pub const CHOLLA_MPI_ERROR: Status = 15;

/// Several times the longest message of the library's own.
const MESSAGE_BYTES: usize = 1024;

// Neither has a destructor, so both still work while a thread or the process ends.
thread_local! {
    static MESSAGE: RefCell<[u8; MESSAGE_BYTES]> = const { RefCell::new([0; MESSAGE_BYTES]) };
    static POSITION: Cell<(Option<usize>, Option<usize>)> = const { Cell::new((None, None)) };
}

/// Why this thread's last failed call failed, in UTF-8; empty if none has. The text lasts until
/// another call fails on this thread, or the thread ends.
#[no_mangle]
pub extern "C" fn cholla_error_message() -> *const c_char {
    MESSAGE.with(|message| message.as_ptr().cast_const().cast())
}

/// The row that this thread's last failure names, in the caller's numbering from 0; or else -1.
#[no_mangle]
pub extern "C" fn cholla_error_row() -> i64 {
    or_minus_one(POSITION.get().0)
}

/// The column of the entry that this thread's last failure names; or else -1.
#[no_mangle]
pub extern "C" fn cholla_error_column() -> i64 {
    or_minus_one(POSITION.get().1)
}

pub fn or_minus_one(index: Option<usize>) -> i64 {
    index.map_or(-1, |index| index as i64)
}

/// Runs the body of an exported function. Nothing unwinds out of this.
pub fn call(body: impl FnOnce() -> Result<()>) -> Status {
    let mut body = Some(body);
    guard(&mut || body.take().map_or(Ok(()), |body| body()))
}

/// Apart from `call`, so that it is compiled once.
fn guard(body: &mut dyn FnMut() -> Result<()>) -> Status {
    let reported = || body().map_or_else(|error| report(&error), |()| CHOLLA_OK);
    // The status tells the caller to use the handles no more.
    catch_unwind(AssertUnwindSafe(reported)).unwrap_or_else(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str);
        let text = text.or(panic.downcast_ref::<&str>().copied()).unwrap_or("a panic");
        record(&format!("a bug in cholla: {text}"), (None, None));
        CHOLLA_INTERNAL_ERROR
    })
}

fn report(error: &Error) -> Status {
    record(&format!("{error}{}", remedy(error)), position(error));
    match error {
        Error::SizeMismatch { .. } | Error::InvalidOrdering { .. } | Error::InvalidRows { .. } => {
            CHOLLA_INVALID_ARGUMENT
        }
        Error::NotSquare { .. } => CHOLLA_INVALID_ARGUMENT,
        Error::NotPositiveDefinite { .. }
        | Error::MissingDiagonal { .. }
        | Error::NotSemidefinite { .. } => CHOLLA_NOT_POSITIVE_DEFINITE,
        Error::NotSymmetric { .. } => CHOLLA_NOT_SYMMETRIC,
        Error::NotFinite { .. } => CHOLLA_NOT_FINITE,
        Error::OutsidePattern { .. } => CHOLLA_OUTSIDE_PATTERN,
        Error::InvalidFactor | Error::FactorChanged => CHOLLA_INVALID_FACTOR,
        Error::FactorTooLarge { .. }
        | Error::TooLittleMemory { .. }
        | Error::NeedsMemory { .. }
        | Error::OutOfMemory { .. } => CHOLLA_OUT_OF_MEMORY,
        Error::Scratch { .. } => CHOLLA_SCRATCH_ERROR,
        Error::Mpi { .. } => CHOLLA_MPI_ERROR,
        Error::NoDevice { .. }
        | Error::DeviceBudget { .. }
        | Error::DeviceOutOfMemory { .. }
        | Error::DeviceFailed { .. } => CHOLLA_DEVICE_ERROR,
        _ => match error.kind() {
            ErrorKind::Usage => CHOLLA_INVALID_ARGUMENT,
            ErrorKind::Malformed => CHOLLA_INVALID_STORAGE,
            ErrorKind::Resources => CHOLLA_RESOURCES,
            ErrorKind::NotConverged => CHOLLA_NOT_CONVERGED,
            _ => CHOLLA_UNSUITABLE,
        },
    }
}

/// Names the call for the remedy that the library's message suggests.
fn remedy(error: &Error) -> &'static str {
    match error {
        Error::FactorTooLarge { could_use_disk: true, .. } => " (cholla_options_set_scratch)",
        Error::TooLittleMemory { .. } | Error::NeedsMemory { .. } => {
            " (cholla_options_set_memory_limit)"
        }
        _ => "",
    }
}

fn position(error: &Error) -> (Option<usize>, Option<usize>) {
    match *error {
        Error::NotPositiveDefinite { row, .. }
        | Error::MissingDiagonal { row }
        | Error::Singular { row, .. }
        | Error::NotSemidefinite { row, .. }
        | Error::RankInDoubt { row, .. }
        | Error::ImproperDensity { row, .. }
        | Error::DependentConstraints { row, .. }
        | Error::PivotOverflow { row, .. } => (Some(row), None),
        Error::InertiaInDoubt { row, .. } => (row, None),
        Error::NotSymmetric { row, column, .. }
        | Error::NotFinite { row, column, .. }
        | Error::Inconsistent { row, column, .. }
        | Error::OutsidePattern { row, column, .. } => (Some(row), Some(column)),
        _ => (None, None),
    }
}

fn record(text: &str, position: (Option<usize>, Option<usize>)) {
    let end = (0..MESSAGE_BYTES).rfind(|&end| text.is_char_boundary(end)).unwrap_or(0);
    MESSAGE.with_borrow_mut(|message| {
        message[..end].copy_from_slice(&text.as_bytes()[..end]);
        message[end] = 0;
    });
    POSITION.set(position);
}
