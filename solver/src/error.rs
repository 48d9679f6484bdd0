//! Everything that can go wrong, in the caller's numbering.

mod kind;
mod wording;

use std::io;
use std::path::PathBuf;

use cholla_kernels::{Real, Scalar};
use cholla_krylov::Breakdown;
use cholla_scheduler::{Stopped, memory::OutOfMemory};
use num_complex::Complex64;

pub use kind::ErrorKind;
use wording::{inertia_in_doubt, not_symmetric, number, real, size};

/// The result of any call that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed.
///
/// Rows and columns count from 0 in the fields, as they do in slices, and from 1 in the messages,
/// as they do in files. They are the caller's own, never the permuted ones.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A file cannot be read or written.
    #[error("{}: {reason}", path.display())]
    Io {
        /// The file.
        path: PathBuf,
        /// The system's reason.
        reason: io::Error,
    },

    /// A file breaks the rules of its format.
    #[error("{}, line {line}: {problem}", path.display())]
    Malformed {
        /// The file.
        path: PathBuf,
        /// The line, counted from 1.
        line: u64,
        /// What was expected, and what was found.
        problem: String,
    },

    /// A saved factor or analysis is damaged, cut short, inconsistent, or from a newer cholla.
    #[error("{}: cannot be loaded: {problem}", path.display())]
    Unloadable {
        /// The file.
        path: PathBuf,
        /// What is wrong with it.
        problem: String,
    },

    /// A saved file holds another kind of thing than was asked for.
    #[error("{}: it holds {found}, where {expected} is needed", path.display())]
    OtherContents {
        /// The file.
        path: PathBuf,
        /// What it holds.
        found: String,
        /// What was asked for.
        expected: String,
    },

    /// The arrays or strides given for a matrix do not describe one.
    #[error("invalid matrix storage: {reason}")]
    InvalidStorage {
        /// The rule that is broken.
        reason: String,
    },

    /// The matrix is rectangular.
    #[error("the matrix is {rows} x {columns}, but it must be square")]
    NotSquare {
        /// Its rows.
        rows: usize,
        /// Its columns.
        columns: usize,
    },

    /// The two triangles differ by more than rounding, or a diagonal entry is not real.
    #[error("{}", not_symmetric(*row, *column, *value, *mirror))]
    NotSymmetric {
        /// The row of the entry, which is on or below the diagonal.
        row: usize,
        /// The column of the entry.
        column: usize,
        /// `A[row, column]`.
        value: Complex64,
        /// `A[column, row]`.
        mirror: Complex64,
    },

    /// A file is marked `general` but lists one triangle: it may mean a triangular matrix.
    #[error(
        "the file is marked `general` but lists only its {0} triangle; if that stands for a \
         symmetric matrix, say so with --triangle {0}"
    )]
    OnlyOneTriangle(crate::Triangle),

    /// A file is marked symmetric but lists an entry and its mirror image: they may be summands.
    #[error(
        "the file is marked symmetric but lists both ({0}, {1}) and ({1}, {0}); choose one with \
         --triangle lower or --triangle upper", row + 1, column + 1
    )]
    BothTriangles {
        /// The row of the entry below the diagonal.
        row: usize,
        /// Its column.
        column: usize,
    },

    /// Numbers are needed, and the file has only positions.
    #[error("the file holds a pattern with no values, which can be analysed but not solved with")]
    NoValues,

    /// Complex numbers were read into a real type.
    #[error("the file holds complex numbers, which do not fit a real type")]
    NotReal,

    /// An entry is NaN or infinite.
    #[error(
        "entry ({}, {}) of {what} is {}; every number must be finite and within the range of its \
         floating-point type", row + 1, column + 1, number(*value)
    )]
    NotFinite {
        /// "the matrix" or "the right-hand side", for example.
        what: &'static str,
        /// The row of the entry.
        row: usize,
        /// The column of the entry.
        column: usize,
        /// The entry.
        value: Complex64,
    },

    /// A diagonal entry is not stored, so it is zero.
    #[error(
        "the matrix is not positive definite: row {} has no diagonal entry; check for an unknown \
         that nothing constrains, or add a shift to the diagonal", row + 1
    )]
    MissingDiagonal {
        /// The first such row.
        row: usize,
    },

    /// A pivot is zero or negative.
    #[error(
        "the matrix is not positive definite: the pivot of row {} is {}; check signs and boundary \
         conditions, or add a shift to the diagonal", row + 1, real(*pivot)
    )]
    NotPositiveDefinite {
        /// The first such row in elimination order.
        row: usize,
        /// The number whose square root was needed.
        pivot: f64,
    },

    /// A null pivot has more than rounding beside it.
    #[error(
        "the matrix is not positive semidefinite: row {} is still coupled to one whose pivot is \
         zero; check its signs, or factor it as indefinite", row + 1
    )]
    NotSemidefinite {
        /// The first such row.
        row: usize,
    },

    /// A pivot of an LDLᴴ factorization left the range of its type.
    #[error(
        "the pivot of row {} overflowed: the matrix needs numerical pivoting, which cholla does not \
         do, or scaling", row + 1
    )]
    PivotOverflow {
        /// The first such row in elimination order.
        row: usize,
    },

    /// An LDLᴴ factor is too far from its matrix to tell the signs of the eigenvalues.
    #[error("{}", inertia_in_doubt(*replaced, *row))]
    InertiaInDoubt {
        /// How many pivots were replaced.
        replaced: usize,
        /// The first row whose pivot was.
        row: Option<usize>,
    },

    /// Something that must be positive definite is not, and no one row is to blame.
    #[error("{what} is not positive definite")]
    Indefinite {
        /// "the preconditioner" or "the mass matrix", for example.
        what: &'static str,
    },

    /// A singular system has no solution.
    #[error(
        "the system has no solution: the matrix is singular, and column {} of the right-hand side \
         misses the equation of row {} by {residual:.1e}; it must be orthogonal to the null space, as \
         balanced loads are", column + 1, row + 1
    )]
    Inconsistent {
        /// The first pinned row whose equation does not hold.
        row: usize,
        /// The column of the right-hand side.
        column: usize,
        /// The modulus of that row's residual.
        residual: f64,
    },

    /// An entry of the D of normal equations is negative or not finite.
    #[error("entry {} of D is {}, but it must be finite and not negative", column + 1, real(*weight))]
    InvalidWeight {
        /// The column of A that it weighs.
        column: usize,
        /// The entry.
        weight: f64,
    },

    /// A least squares problem has fewer equations than unknowns.
    #[error(
        "the matrix is {rows} x {columns}, but least squares needs at least as many rows as columns \
         to have one solution; check whether it should be transposed"
    )]
    Underdetermined {
        /// Its rows.
        rows: usize,
        /// Its columns.
        columns: usize,
    },

    /// The columns of a least squares problem are not independent.
    #[error(
        "the matrix is rank deficient: column {} is zero or a combination of others, as far as the \
         normal equations can tell; remove it, or add rows that regularise the problem", column + 1
    )]
    RankDeficient {
        /// One of those that depend on one another.
        column: usize,
    },

    /// K − σM has no sound LDLᵀ factor for any σ that was tried.
    #[error(
        "no shift near {} gives a sound factor: K and M may share a null vector, or the matrix needs \
         numerical pivoting, which cholla does not do; try another target or ordering", real(*target)
    )]
    NoSoundShift {
        /// The point that the modes were to be near.
        target: f64,
    },

    /// An iteration met a number that is infinite or NaN.
    #[error("a number overflowed during the iteration; check the scale of the input")]
    Overflow,

    /// More eigenvalues were asked for than there are.
    #[error(
        "{count} modes were asked for, but there are only {finite} finite eigenvalues: the rank of \
         the mass matrix"
    )]
    TooManyModes {
        /// The number asked for.
        count: usize,
        /// The number of finite eigenvalues.
        finite: usize,
    },

    /// An iteration stopped short of its goal. This holds its best iterate.
    #[error("{0}")]
    NotConverged(Box<crate::iterative::Unfinished>),

    /// One of several matrices, in a batch or a Kronecker form, is at fault.
    #[error("matrix {}: {error}", index + 1)]
    InMatrix {
        /// Its place among them.
        index: usize,
        /// What is wrong with it.
        error: Box<Error>,
    },

    /// A matrix has an entry where the analysed one had none.
    #[error(
        "entry ({}, {}) is outside the analysed pattern; analyse a pattern that holds it, if only \
         as a stored zero", row + 1, column + 1
    )]
    OutsidePattern {
        /// The row of the entry.
        row: usize,
        /// The column of the entry.
        column: usize,
    },

    /// An update or a downdate has an entry for which the factor has no place.
    #[error(
        "the change has an entry at ({}, {}), outside the pattern of the factor; declare it as a \
         future entry in the analysis", row + 1, column + 1
    )]
    OutsideFactor {
        /// The row of the entry, which is below the diagonal.
        row: usize,
        /// The column of the entry.
        column: usize,
    },

    /// Two sizes that must be equal are not.
    #[error("{what}: expected {expected}, found {found}")]
    SizeMismatch {
        /// What was counted, such as "rows of the right-hand side".
        what: &'static str,
        /// The count that would fit.
        expected: usize,
        /// The count that was given.
        found: usize,
    },

    /// A given ordering is not a permutation of the rows.
    #[error("invalid ordering: {reason}")]
    InvalidOrdering {
        /// The rule that is broken.
        reason: String,
    },

    /// A list of rows names one that does not exist, or one twice.
    #[error("invalid list of rows: {reason}")]
    InvalidRows {
        /// The rule that is broken.
        reason: String,
    },

    /// METIS was asked for in a build without it.
    #[error("this build has no METIS; turn on the `metis` feature, or choose another ordering")]
    OrderingUnavailable,

    /// An option has a value that makes no sense.
    #[error("invalid {option}: {reason}")]
    InvalidOption {
        /// The option.
        option: &'static str,
        /// The rule that is broken.
        reason: String,
    },

    /// The factor holds no numbers, because its last factorization failed.
    #[error("the last factorization failed, so the factor is unusable until one succeeds")]
    InvalidFactor,

    /// The caller asked for the work to stop.
    #[error("cancelled")]
    Cancelled,

    /// A size is past one of the stated limits.
    #[error("too many {what}: {size}, but the limit is {limit}")]
    TooLarge {
        /// What was counted, such as "rows".
        what: &'static str,
        /// The count.
        size: u64,
        /// The greatest count allowed.
        limit: u64,
    },

    /// The factor would not fit within the memory limit.
    #[error("the factor needs {} of memory, but the limit is {}", size(*needed), size(*limit))]
    FactorTooLarge {
        /// Bytes that the factor would take.
        needed: u64,
        /// Bytes allowed.
        limit: u64,
    },

    /// The system refused an allocation.
    #[error("not enough memory: the system refused {} more", size(*bytes as u64))]
    OutOfMemory {
        /// The size of the request.
        bytes: usize,
    },

    /// The device that was asked for cannot be used.
    #[error("no usable CUDA device: {reason}")]
    NoDevice {
        /// What is missing.
        reason: String,
    },

    /// The budget of device memory is too small even for a few panels at a time.
    #[error("the device needs at least {} of memory, but its budget is {}", size(*needed), size(*budget))]
    DeviceBudget {
        /// The least bytes that would do.
        needed: u64,
        /// Bytes allowed.
        budget: u64,
    },

    /// The device refused an allocation.
    #[error("not enough device memory: the factor needs {}, and {} are free", size(*needed), size(*free))]
    DeviceMemory {
        /// Bytes that the factor would take there.
        needed: u64,
        /// Bytes that were free.
        free: u64,
    },

    /// A launch or another call to the device failed. The CPU can still be used.
    #[error("the device failed: {reason}")]
    DeviceFailed {
        /// The call and its status.
        reason: String,
    },

    /// The system refused to start a thread.
    #[error("cannot start {threads} threads: {reason}")]
    NoThreads {
        /// The number asked for.
        threads: usize,
        /// The system's reason.
        reason: io::Error,
    },
}

impl Error {
    /// Blames one of several matrices.
    pub(crate) fn in_matrix(index: usize) -> impl Fn(Self) -> Self {
        move |error| match error {
            Self::Cancelled => error,
            _ => Self::InMatrix { index, error: Box::new(error) },
        }
    }

    pub(crate) fn check_option(option: &'static str, is_valid: bool, rule: &str) -> Result<()> {
        if is_valid { Ok(()) } else { Err(Self::InvalidOption { option, reason: rule.into() }) }
    }

    pub(crate) fn not_finite<T: Scalar>(
        what: &'static str,
        row: usize,
        column: usize,
        value: T,
    ) -> Self {
        Self::NotFinite { what, row, column, value: widen(value) }
    }

    pub(crate) fn check_size(what: &'static str, expected: usize, found: usize) -> Result<()> {
        if expected == found { Ok(()) } else { Err(Self::SizeMismatch { what, expected, found }) }
    }

    pub(crate) fn check_limit(what: &'static str, size: u64, limit: usize) -> Result<()> {
        let limit = limit as u64;
        if size <= limit { Ok(()) } else { Err(Self::TooLarge { what, size, limit }) }
    }
}

impl From<OutOfMemory> for Error {
    fn from(error: OutOfMemory) -> Self {
        Self::OutOfMemory { bytes: error.bytes }
    }
}

impl From<Stopped<Error>> for Error {
    fn from(stopped: Stopped<Error>) -> Self {
        match stopped {
            Stopped::Failed(error) => error,
            Stopped::Cancelled => Self::Cancelled,
        }
    }
}

impl From<Breakdown> for Error {
    fn from(breakdown: Breakdown) -> Self {
        match breakdown {
            Breakdown::OutOfMemory(error) => error.into(),
            Breakdown::Indefinite(what) => Self::Indefinite { what },
            Breakdown::NotFinite => Self::Overflow,
            Breakdown::Cancelled => Self::Cancelled,
        }
    }
}

impl From<cholla_ordering::Error> for Error {
    fn from(error: cholla_ordering::Error) -> Self {
        use cholla_ordering::Error as Ordering;
        match error {
            Ordering::OutOfMemory(error) => error.into(),
            Ordering::TooLarge { what, found, limit } => {
                Self::TooLarge { what, size: found, limit }
            }
            Ordering::Cancelled => Self::Cancelled,
            Ordering::MetisNotBuilt => Self::OrderingUnavailable,
            other => Self::InvalidOrdering { reason: other.to_string() },
        }
    }
}

/// The same number in the type that holds every scalar.
pub(crate) fn widen<T: Scalar>(value: T) -> Complex64 {
    Complex64::new(value.re().to_f64(), value.im().to_f64())
}
