//! Why a graph could not be built or ordered.

use std::fmt;

use cholla_scheduler::Cancelled;
use cholla_support::memory::OutOfMemory;

use crate::InvalidPermutation;

/// Why a graph could not be built or ordered. Rows count from 0 in fields and from 1 in messages.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Error {
    /// An allocation failed.
    OutOfMemory(OutOfMemory),
    /// A size is past what 32-bit indices can address.
    TooLarge {
        /// What was counted.
        what: &'static str,
        /// How many there are.
        found: u64,
        /// How many there may be.
        limit: u64,
    },
    /// The column starts are not one more than the columns, decrease, or pass the last index.
    InvalidStarts,
    /// A pattern or the list of rows to keep last names a row that does not exist.
    RowOutOfRange {
        /// The row named.
        row: usize,
        /// The number of rows.
        rows: usize,
    },
    /// The list of rows to keep last names a row twice.
    RepeatedRow {
        /// The row named twice.
        row: usize,
    },
    /// A given order is not as long as the matrix.
    WrongLength {
        /// The length of the order.
        found: usize,
        /// The number of rows.
        expected: usize,
    },
    /// Given supernodes have this flaw.
    InvalidSupernodes(&'static str),
    /// METIS was asked for, but the `metis` feature is off.
    MetisNotBuilt,
    /// METIS returned this status.
    MetisFailed(i32),
    /// The progress counter said to stop.
    Cancelled,
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::OutOfMemory(error) => error.fmt(f),
            Self::TooLarge { what, found, limit } => {
                write!(f, "the matrix has {found} {what}, and the limit is {limit}")
            }
            Self::InvalidStarts => write!(
                f,
                "the column starts must be one more than the columns, never decrease, \
                 and stay within the indices"
            ),
            Self::RowOutOfRange { row, rows } => {
                write!(f, "row {row}, counted from 0, does not exist: there are {rows} rows")
            }
            Self::RepeatedRow { row } => write!(f, "row {row}, counted from 0, is listed twice"),
            Self::WrongLength { found, expected } => {
                write!(f, "the order lists {found} rows, but the matrix has {expected}")
            }
            Self::InvalidSupernodes(flaw) => f.write_str(flaw),
            Self::MetisNotBuilt => write!(f, "this build lacks METIS: turn on the `metis` feature"),
            Self::MetisFailed(status) => write!(f, "METIS failed with status {status}"),
            Self::Cancelled => write!(f, "cancelled"),
        }
    }
}

impl std::error::Error for Error {}

impl From<OutOfMemory> for Error {
    fn from(error: OutOfMemory) -> Self {
        Self::OutOfMemory(error)
    }
}

impl From<Cancelled> for Error {
    fn from(_: Cancelled) -> Self {
        Self::Cancelled
    }
}

impl From<InvalidPermutation> for Error {
    fn from(error: InvalidPermutation) -> Self {
        match error {
            InvalidPermutation::OutOfRange { row, rows } => Self::RowOutOfRange { row, rows },
            InvalidPermutation::Repeated { row } => Self::RepeatedRow { row },
            InvalidPermutation::OutOfMemory(error) => Self::OutOfMemory(error),
        }
    }
}

/// Refuses a count above its limit.
pub(crate) fn check_limit(what: &'static str, found: usize, limit: usize) -> Result<(), Error> {
    if found > limit {
        return Err(Error::TooLarge { what, found: found as u64, limit: limit as u64 });
    }
    Ok(())
}
