//! Everything that can go wrong, in the caller's numbering.

mod checks;
mod conversions;
mod details;
mod kind;
mod wording;

use std::io;
use std::path::PathBuf;

use num_complex::Complex64;

pub use details::{Symmetry, Triangle, Unfinished};
pub use kind::ErrorKind;

/// The result of any call that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed.
///
/// Rows and columns count from 0 in the fields, as they do in slices, and from 1 in the messages,
/// as they do in files. They are the caller's own, never the permuted ones. A message that quotes
/// an index argument says that it counts from 0, and [`zero_based_message`](Self::zero_based_message) always does.
///
/// Later versions may add variants, and fields to those marked `non_exhaustive`. A callback may
/// return any of the others. The wording of messages and of text fields may change.
#[derive(Debug)]
#[non_exhaustive]
pub enum Error {
    /// A file cannot be read or written.
    Io {
        /// The file.
        path: PathBuf,
        /// The system's reason.
        reason: io::Error,
    },

    /// A file breaks the rules of its format.
    #[non_exhaustive]
    Malformed {
        /// The file.
        path: PathBuf,
        /// The line, counted from 1, or 0 in a binary file.
        line: u64,
        /// What was expected, and what was found.
        reason: String,
    },

    /// A saved factor or analysis is damaged, cut short, inconsistent, or from a newer cholla.
    #[non_exhaustive]
    Unloadable {
        /// The file.
        path: PathBuf,
        /// What is wrong with it.
        reason: String,
    },

    /// A saved file holds another kind of thing than was asked for.
    #[non_exhaustive]
    OtherContents {
        /// The file.
        path: PathBuf,
        /// What it holds.
        found: String,
        /// What was asked for.
        expected: String,
    },

    /// The arrays or strides given for a matrix do not describe one.
    InvalidStorage {
        /// The rule that is broken.
        reason: String,
    },

    /// The matrix is rectangular.
    NotSquare {
        /// Its rows.
        rows: usize,
        /// Its columns.
        columns: usize,
    },

    /// The two triangles differ by more than rounding, or a Hermitian matrix has a diagonal entry that
    /// is not real.
    #[non_exhaustive]
    NotSymmetric {
        /// The row of the entry, which is on or below the diagonal.
        row: usize,
        /// The column of the entry.
        column: usize,
        /// `A[row, column]`.
        value: Complex64,
        /// `A[column, row]`.
        mirror: Complex64,
        /// The symmetry that the two entries lack.
        expected: Symmetry,
        /// Whether the [rows of fixed unknowns](crate::Singletons) were allowed for, so that only LU can solve with the matrix.
        is_beyond_singletons: bool,
    },

    /// A file is marked `general` but lists one triangle: it may mean a triangular matrix.
    #[non_exhaustive]
    OnlyOneTriangle {
        /// The one that it lists.
        triangle: Triangle,
    },

    /// A file is marked symmetric but lists an entry and its mirror image: they may be summands.
    #[non_exhaustive]
    BothTriangles {
        /// The row of the entry below the diagonal.
        row: usize,
        /// Its column.
        column: usize,
    },

    /// Numbers are needed, and the file has only positions.
    NoValues,

    /// Complex numbers were read into a real type.
    NotReal,

    /// An entry is NaN or infinite.
    #[non_exhaustive]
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

    /// A number in a file underflows in single precision, and is not negligible beside its neighbours.
    #[non_exhaustive]
    Underflow {
        /// The row of the entry.
        row: usize,
        /// The column of the entry.
        column: usize,
        /// The entry.
        value: Complex64,
    },

    /// A diagonal entry is not stored, so it is zero.
    MissingDiagonal {
        /// The first such row.
        row: usize,
    },

    /// A pivot is zero or negative, or the matrix is singular to working precision: rounding alone
    /// could have made a pivot positive.
    #[non_exhaustive]
    NotPositiveDefinite {
        /// The row of that pivot. Of those that are not positive it is the first in elimination order.
        row: usize,
        /// The number whose square root was needed. It is positive only for a singular matrix.
        pivot: f64,
    },

    /// A downdate would cancel nearly all of a diagonal entry, and leave mostly its rounding errors.
    #[non_exhaustive]
    Cancellation {
        /// The row of that entry.
        row: usize,
    },

    /// The column of a null pivot has an entry that is too large to be a rounding error.
    #[non_exhaustive]
    NotSemidefinite {
        /// The first such row.
        row: usize,
    },

    /// A pivot of an LDLᵀ factorization left the range of its type.
    #[non_exhaustive]
    PivotOverflow {
        /// The first such row in elimination order.
        row: usize,
    },

    /// D was asked for as a list of real numbers, but it has 2 × 2 blocks or is complex.
    BlockDiagonal,

    /// The inertia was asked of a complex symmetric matrix, whose eigenvalues are not real.
    NoInertia,

    /// An LDLᵀ factor is too far from its matrix to tell the signs of the eigenvalues.
    #[non_exhaustive]
    InertiaInDoubt {
        /// How many pivots were replaced.
        perturbed_pivots: usize,
        /// The first row whose pivot was replaced.
        row: Option<usize>,
    },

    /// A matrix that must be positive definite is not, and no single row can be named as the cause.
    #[non_exhaustive]
    Indefinite {
        /// "the preconditioner" or "the mass matrix", for example.
        what: &'static str,
    },

    /// A matrix that must have an inverse is singular to working precision.
    #[non_exhaustive]
    Singular {
        /// "the matrix", or "the block of the rows that are not kept" for a Schur complement.
        what: &'static str,
        /// The first row with a null pivot.
        row: usize,
        /// The number of null pivots.
        nullity: usize,
    },

    /// A singular system has no solution.
    #[non_exhaustive]
    Inconsistent {
        /// The first row with a null pivot whose equation does not hold.
        row: usize,
        /// The column of the right-hand side.
        column: usize,
        /// The modulus of that row's residual.
        residual: f64,
    },

    /// The eigenvalues of a semidefinite matrix that are taken as zero do not stand clear of the others.
    #[non_exhaustive]
    RankInDoubt {
        /// A row of the matrix in the connected part that has them.
        row: usize,
        /// The null pivots of that part.
        nullity: usize,
    },

    /// A null vector of a precision matrix satisfies the constraints, so the density is flat along it.
    #[non_exhaustive]
    ImproperDensity {
        /// A row of the matrix in the part that has this null vector.
        row: usize,
        /// The dimension of the matrix's null space.
        nullity: usize,
    },

    /// The constraints are not linearly independent.
    #[non_exhaustive]
    DependentConstraints {
        /// A row of C that is zero, or nearly a combination of others.
        row: usize,
    },

    /// Constraints were used with another factor than they were applied to, or with one that has changed since.
    FactorChanged,

    /// An entry of the D of normal equations is negative or not finite.
    #[non_exhaustive]
    InvalidWeight {
        /// The column of A that it weighs.
        column: usize,
        /// The entry.
        weight: f64,
    },

    /// A least squares problem has fewer equations than unknowns.
    Underdetermined {
        /// Its rows.
        rows: usize,
        /// Its columns.
        columns: usize,
    },

    /// The columns of a least squares problem are not independent.
    #[non_exhaustive]
    RankDeficient {
        /// One of those that depend on one another.
        column: usize,
    },

    /// K − σM has no stable LDLᵀ factorization for any shift σ that was tried.
    #[non_exhaustive]
    NoSoundShift {
        /// The point that the modes were to be near.
        target: f64,
    },

    /// An iteration met a number that is infinite or NaN.
    Overflow,

    /// A solution is too small for its scalar type, and has lost its digits.
    #[non_exhaustive]
    SolutionUnderflow {
        /// The first such column.
        column: usize,
    },

    /// More eigenvalues were asked for than there are.
    #[non_exhaustive]
    TooManyModes {
        /// The number asked for.
        count: usize,
        /// The number of finite eigenvalues.
        finite: usize,
    },

    /// More positive eigenvalues were asked for than an indefinite M gives.
    #[non_exhaustive]
    TooManyBucklingModes {
        /// The number asked for.
        count: usize,
        /// The number of positive eigenvalues.
        positive: usize,
    },

    /// M is not positive semidefinite and K is not positive definite, so K·x = λ·M·x may have complex
    /// eigenvalues.
    #[non_exhaustive]
    IndefinitePencil {
        /// The row of the pivot of K that failed.
        row: usize,
    },

    /// An iteration did not reach its tolerance. This holds its best iterate.
    NotConverged(Box<Unfinished>),

    /// One of several matrices, in a batch or a Kronecker form, is at fault.
    #[non_exhaustive]
    InMatrix {
        /// Its index among them.
        index: usize,
        /// What is wrong with it.
        error: Box<Error>,
    },

    /// A matrix has an entry where the analysed one had none.
    #[non_exhaustive]
    OutsidePattern {
        /// The row of the entry.
        row: usize,
        /// The column of the entry.
        column: usize,
    },

    /// An update or a downdate has an entry outside the pattern of the factor.
    #[non_exhaustive]
    OutsideFactor {
        /// The row of the entry, which is below the diagonal.
        row: usize,
        /// The column of the entry.
        column: usize,
    },

    /// Two sizes that must be equal are not.
    SizeMismatch {
        /// What was counted, such as "rows of the right-hand side".
        what: &'static str,
        /// The count that would fit.
        expected: usize,
        /// The count that was given.
        found: usize,
    },

    /// A given ordering is not a permutation of the rows.
    #[non_exhaustive]
    InvalidOrdering {
        /// The rule that is broken.
        reason: String,
    },

    /// A list of rows names one that does not exist, or one twice.
    #[non_exhaustive]
    InvalidRows {
        /// The rule that is broken.
        reason: String,
    },

    /// METIS was asked for in a build without it.
    OrderingUnavailable,

    /// An option has a value that makes no sense.
    InvalidOption {
        /// The option.
        option: &'static str,
        /// The rule that is broken.
        reason: String,
    },

    /// The factor holds no numbers, because its last factorization failed.
    InvalidFactor,

    /// The caller asked for the work to stop.
    Cancelled,

    /// A size is past one of the stated limits.
    TooLarge {
        /// What was counted, such as "rows".
        what: &'static str,
        /// The count.
        size: u64,
        /// The greatest count allowed.
        limit: u64,
    },

    /// The factor would not fit within the memory limit.
    #[non_exhaustive]
    FactorTooLarge {
        /// Bytes that the factor would take.
        needed: u64,
        /// Bytes allowed.
        limit: u64,
        /// Whether its size depends on its numbers, so that `needed` is only what it had reached.
        is_lower_bound: bool,
        /// Whether a smaller, compressed factor did fit but failed, as it does for a matrix that is singular or indefinite.
        follows_failure: bool,
        /// Whether a [scratch folder](crate::AnalysisBuilder::scratch) would help. It would need about `needed` bytes.
        could_use_disk: bool,
    },

    /// The memory limit is too low for a factor even with a scratch folder.
    #[non_exhaustive]
    TooLittleMemory {
        /// The least limit that would do.
        needed: u64,
        /// Bytes allowed.
        limit: u64,
        /// Whether pivoting ran out of memory, so that `needed` is only what it had reached.
        is_lower_bound: bool,
    },

    /// Something needs the whole factor in memory, but the factor passes the limit and would be on disk.
    #[non_exhaustive]
    NeedsMemory {
        /// What was asked for, such as "the selected inverse".
        what: &'static str,
        /// Bytes that the factor takes.
        needed: u64,
    },

    /// The scratch folder cannot be used, or has failed.
    #[non_exhaustive]
    Scratch {
        /// The folder, as it was given.
        folder: PathBuf,
        /// The cause. Its kind is `StorageFull` for a lack of space, `InvalidData` for a damaged block, and
        /// `InvalidInput` for a folder that lies in memory.
        reason: io::Error,
    },

    /// A Kronecker form is too badly scaled to diagonalise, and too large to factor as a sparse matrix.
    #[non_exhaustive]
    TooBadlyScaled {
        /// Bytes that the sparse matrix or its factor would take.
        needed: u64,
        /// Bytes allowed.
        limit: u64,
    },

    /// The system refused an allocation.
    #[non_exhaustive]
    OutOfMemory {
        /// The size of the request.
        bytes: usize,
    },

    /// The device that was asked for cannot be used.
    #[non_exhaustive]
    NoDevice {
        /// What is missing.
        reason: String,
    },

    /// The budget of device memory is too small even for a few panels at a time.
    #[non_exhaustive]
    DeviceBudget {
        /// The least bytes that would do.
        needed: u64,
        /// Bytes allowed.
        budget: u64,
    },

    /// The device refused an allocation.
    #[non_exhaustive]
    DeviceOutOfMemory {
        /// Bytes that the factor would take there.
        needed: u64,
        /// Bytes that were free.
        free: u64,
    },

    /// A launch or another call to the device failed. The CPU can still be used.
    #[non_exhaustive]
    DeviceFailed {
        /// The call and its status.
        reason: String,
    },

    /// MPI is missing, does not match the launcher, or cannot be used now.
    #[non_exhaustive]
    Mpi {
        /// What is wrong, and its remedy.
        reason: String,
    },

    /// A collective call has failed on another rank, with an error that cannot be copied whole. It has that error's kind and
    /// message.
    OnRank {
        /// That rank.
        rank: usize,
        /// The kind.
        kind: ErrorKind,
        /// The message.
        message: String,
    },

    /// The system refused to start a thread.
    #[non_exhaustive]
    NoThreads {
        /// The number asked for.
        threads: usize,
        /// The system's reason.
        reason: io::Error,
    },
}

impl std::error::Error for Error {}
