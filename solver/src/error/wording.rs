//! The message of each error.

use std::{fmt, io};

use cholla_support::scratch::Fault;
use num_complex::Complex64;

use super::{Error, Symmetry};

impl fmt::Display for Error {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.message(1))
    }
}

impl Error {
    /// The message with rows, columns and matrices counted from 0, as in the fields. [`Display`](fmt::Display) counts them
    /// from 1, as files do.
    ///
    /// ```
    /// let error = cholla::Error::MissingDiagonal { row: 4 };
    /// assert!(error.to_string().contains("row 5") && error.zero_based_message().contains("row 4"));
    /// ```
    pub fn zero_based_message(&self) -> String {
        self.message(0)
    }

    /// The message, in which the first row, column or matrix has the number `first`.
    fn message(&self, first: usize) -> String {
        let entry = |row: usize, column: usize| format!("({}, {})", row + first, column + first);
        match self {
            Self::Io { path, reason } => format!("{}: {reason}", path.display()),
            Self::Malformed { path, line: 0, reason } => format!("{}: {reason}", path.display()),
            Self::Malformed { path, line, reason } => {
                format!("{}, line {line}: {reason}", path.display())
            }
            Self::Unloadable { path, reason } => {
                format!("{}: cannot be loaded: {reason}", path.display())
            }
            Self::OtherContents { path, found, expected } => {
                format!("{}: it holds {found}, where {expected} is needed", path.display())
            }
            Self::InvalidStorage { reason } => format!("invalid matrix storage: {reason}"),
            Self::NotSquare { rows, columns } => {
                format!("the matrix is {rows} x {columns}, but it must be square")
            }
            Self::NotSymmetric { row, column, value, mirror, expected, is_beyond_singletons } => {
                not_symmetric(row + first, column + first, [*value, *mirror], *expected, *is_beyond_singletons)
            }
            Self::OnlyOneTriangle { triangle } => format!(
                "the file is marked `general` but lists only its {triangle} triangle; if that stands for a \
                 symmetric matrix, say so with --triangle {triangle}"
            ),
            Self::BothTriangles { row, column } => format!(
                "the file is marked symmetric but lists both ({0}, {1}) and ({1}, {0}); choose one with \
                 --triangle lower or --triangle upper",
                row + first,
                column + first
            ),
            Self::NoValues => {
                "the file holds a pattern with no values, which can be analysed but not solved with"
                    .into()
            }
            Self::NotReal => "the file holds complex numbers, which do not fit a real type".into(),
            Self::NotFinite { what, row, column, value } => format!(
                "entry {} of {what} is {}; every number must be finite and within the range of its \
                 floating-point type",
                entry(*row, *column),
                number(*value)
            ),
            Self::Underflow { row, column, value } => format!(
                "entry {} is {}, which is too small for single precision; scale the numbers up, \
                 or use double precision",
                entry(*row, *column),
                number(*value)
            ),
            Self::MissingDiagonal { row } => format!(
                "the matrix is not positive definite: row {} has no diagonal entry; check for an unknown \
                 that nothing constrains, or add a shift to the diagonal",
                row + first
            ),
            Self::NotPositiveDefinite { row, pivot } if *pivot > 0.0 => format!(
                "the matrix is singular to working precision, and so not positive definite: the pivot of row \
                 {} is {pivot:.1e}, which rounding alone could have made; check the boundary conditions of \
                 the part that holds this row, or use the semidefinite factor; if no part floats, the matrix is too \
                 ill-conditioned for this precision, and allowing a singular matrix gives its factor all the same",
                row + first
            ),
            Self::NotPositiveDefinite { row, pivot } => format!(
                "the matrix is not positive definite: the pivot of row {} is {}; check signs and boundary \
                 conditions, add a shift to the diagonal, use LDLᵀ if it is indefinite, or use the semidefinite factor \
                 if it is singular",
                row + first,
                real(*pivot)
            ),
            Self::Cancellation { row } => format!(
                "the downdate would cancel nearly all of the diagonal entry of row {}, and leave mostly its \
                 rounding errors; refactor the new matrix instead",
                row + first
            ),
            Self::NotSemidefinite { row } => format!(
                "the matrix is not positive semidefinite: row {} is still coupled to one whose pivot is \
                 zero; check its signs, or factor it as indefinite",
                row + first
            ),
            Self::PivotOverflow { row } => format!(
                "the pivot of row {} overflowed; scale the matrix, and if signs were given, leave them out so \
                 that the pivots are chosen by their size",
                row + first
            ),
            Self::BlockDiagonal => {
                "D has 2 by 2 blocks or complex entries, so it is no list of real numbers; \
                 ask for the block diagonal matrix"
                    .into()
            }
            Self::NoInertia => {
                "a complex symmetric matrix has no inertia, because its eigenvalues are not real"
                    .into()
            }
            Self::InertiaInDoubt { perturbed_pivots, row } => {
                inertia_in_doubt(*perturbed_pivots, row.map(|row| row + first))
            }
            Self::Indefinite { what } => format!("{what} is not positive definite"),
            Self::Singular { what, row, nullity } => format!(
                "{what} is singular to working precision, so it has no inverse: its null space has dimension \
                 {nullity}, and the pivot of row {} is null; check for missing boundary conditions or \
                 redundant constraints",
                row + first
            ),
            Self::Inconsistent { row, column, residual } => format!(
                "the system has no solution: the matrix is singular to working precision, and column {} of the \
                 right-hand side misses the equation of row {} by {residual:.1e}; it must be orthogonal to the null \
                 space, as balanced loads are; if there should be no null space, a boundary condition is missing \
                 or the matrix is too ill-conditioned",
                column + first,
                row + first
            ),
            Self::RankInDoubt { row, nullity } => format!(
                "the rank is in doubt: the part of the matrix that holds row {} seems to have a null space of dimension \
                 {nullity}, but its next eigenvalue is near the level of rounding too, so the results would be unreliable; \
                 use double precision, or a better conditioned model such as a random walk on fewer points",
                row + first
            ),
            Self::ImproperDensity { row, nullity } => format!(
                "the constraints leave the density improper: the null space of the matrix has dimension {nullity}, \
                 and a null vector in the part that holds row {} satisfies C·x = 0 to working precision; add a constraint \
                 that it breaks, such as a sum of zero over each connected component",
                row + first
            ),
            Self::DependentConstraints { row } => format!(
                "the constraints are not independent: row {} of C is zero, or nearly a combination of other \
                 rows; remove it",
                row + first
            ),
            Self::FactorChanged => {
                "the factor has changed since the constraints were applied to it, or is another one; \
                 apply them again"
                    .into()
            }
            Self::InvalidWeight { column, weight } => format!(
                "entry {} of D is {}, but it must be finite and not negative",
                column + first,
                real(*weight)
            ),
            Self::Underdetermined { rows, columns } => format!(
                "the matrix is {rows} x {columns}, but least squares needs at least as many rows as columns \
                 to have one solution; check whether it should be transposed"
            ),
            Self::RankDeficient { column } => format!(
                "the matrix is rank deficient: column {} is zero or a combination of others, as far as the \
                 normal equations can tell; remove it, or add rows that regularise the problem",
                column + first
            ),
            Self::NoSoundShift { target } => format!(
                "no shift near {} gives a sound factor: the shifted matrix is singular to working precision at \
                 each, so K and M may share a null vector; remove the unknowns that have neither stiffness nor mass",
                real(*target)
            ),
            Self::Overflow => {
                "a number overflowed during the iteration; check the scale of the input".into()
            }
            Self::SolutionUnderflow { column } => format!(
                "the solution underflows in column {}; scale the right-hand side up or the matrix down",
                column + first
            ),
            Self::TooManyModes { count, finite } => format!(
                "{count} modes were asked for, but there are only {finite} finite eigenvalues: the rank of \
                 the mass matrix"
            ),
            Self::TooManyBucklingModes { positive: 0, .. } => {
                "there are no positive eigenvalues, since M is negative semidefinite; if the equation is \
                 (K + λ·G)·x = 0, give −G as M"
                    .into()
            }
            Self::TooManyBucklingModes { count, positive } => format!(
                "{count} modes were asked for, but M is indefinite and the number of positive eigenvalues is only \
                 {positive}; ask for fewer, or give −M for the loads in the other direction"
            ),
            Self::IndefinitePencil { row } => format!(
                "M is not positive semidefinite, so K must be positive definite, but it is singular or indefinite \
                 at the pivot of row {}; check the signs of both, and that the structure is supported",
                row + first
            ),
            Self::NotConverged(unfinished) => unfinished.to_string(),
            Self::InMatrix { index, error } => format!("matrix {}: {}", index + first, error.message(first)),
            Self::OutsidePattern { row, column } => format!(
                "entry {} is outside the analysed pattern; analyse a pattern that holds it, if only \
                 as a stored zero",
                entry(*row, *column)
            ),
            Self::OutsideFactor { row, column } => format!(
                "the change has an entry at {}, outside the pattern of the factor; declare it as a \
                 future entry in the analysis",
                entry(*row, *column)
            ),
            Self::SizeMismatch { what, expected, found } => {
                format!("{what}: expected {expected}, found {found}")
            }
            Self::InvalidOrdering { reason } => format!("invalid ordering: {reason}"),
            Self::InvalidRows { reason } => format!("invalid list of rows: {reason}"),
            Self::OrderingUnavailable => {
                "this build has no METIS; turn on the `metis` feature, or choose another ordering"
                    .into()
            }
            Self::InvalidOption { option, reason } => format!("invalid {option}: {reason}"),
            Self::InvalidFactor => {
                "the last factorization failed, so the factor is unusable until one succeeds".into()
            }
            Self::Cancelled => "cancelled".into(),
            Self::TooLarge { what, size, limit } => {
                format!("too many {what}: {size}, but the limit is {limit}")
            }
            Self::FactorTooLarge { limit, follows_failure: true, .. } => format!(
                "the matrix may be singular or not positive definite: a compressed factor broke down or converged too \
                 slowly, and a more accurate one does not fit in the memory limit of {}",
                size(*limit)
            ),
            Self::FactorTooLarge { needed, limit, is_lower_bound, could_use_disk, .. } => {
                too_large([*needed, *limit], *is_lower_bound, *could_use_disk)
            }
            Self::TooLittleMemory { limit, is_lower_bound: true, .. } => format!(
                "even with a scratch folder, pivoting needs more memory than the limit of {}: its fronts and delayed \
                 columns stay in memory, and their size depends on the numbers; try twice as much",
                size(*limit)
            ),
            Self::TooLittleMemory { needed, limit, .. } => format!(
                "even with a scratch folder the factor needs {} of memory, but the limit is {}",
                size(*needed),
                size(*limit)
            ),
            Self::NeedsMemory { what, needed } => format!(
                "{what} needs the factor in memory and cannot use a scratch folder, but the factor takes {}, which \
                 passes the limit",
                size(*needed)
            ),
            Self::Scratch { folder, reason } => format!("scratch folder {}: {reason}", folder.display()),
            Self::TooBadlyScaled { needed, limit } => format!(
                "the Kronecker form is too badly scaled to diagonalise, and as a sparse matrix it needs {} of \
                 memory, but the limit is {}; remove fixed rows instead of penalising them",
                size(*needed),
                size(*limit)
            ),
            Self::OutOfMemory { bytes } => {
                format!("not enough memory: the system refused {} more", size(*bytes as u64))
            }
            Self::NoDevice { reason } => format!("no usable CUDA device: {reason}"),
            Self::DeviceBudget { needed, budget } => format!(
                "the device needs at least {} of memory, but its budget is {}",
                size(*needed),
                size(*budget)
            ),
            Self::DeviceOutOfMemory { needed, free } => format!(
                "not enough device memory: the factor needs {}, and {} are free",
                size(*needed),
                size(*free)
            ),
            Self::DeviceFailed { reason } => format!("the device failed: {reason}"),
            Self::Mpi { reason } => format!("cannot use MPI: {reason}"),
            Self::OnRank { message, .. } => message.clone(),
            Self::NoThreads { threads, reason } => {
                format!("cannot start {threads} threads: {reason}")
            }
        }
    }
}

fn not_symmetric(
    row: usize,
    column: usize,
    [value, mirror]: [Complex64; 2],
    expected: Symmetry,
    is_beyond_singletons: bool,
) -> String {
    let conjugates = expected == Symmetry::Hermitian && (value.im != 0.0 || mirror.im != 0.0);
    let property = if conjugates { "Hermitian (conjugate symmetric)" } else { "symmetric" };
    // The entries are nearer to being equal than conjugate if their imaginary parts have one sign.
    let may_be_symmetric =
        conjugates && (value.im.min(mirror.im) > 0.0 || value.im.max(mirror.im) < 0.0);
    let other_factor = match may_be_symmetric && !is_beyond_singletons {
        true => {
            "; a complex symmetric matrix needs Ldlt (--method ldlt), and must be marked as \
             symmetric if only one triangle is given"
        }
        false => "",
    };
    // Either triangle of a matrix with the rows of fixed unknowns stands for another system.
    let may_be_fixed = !is_beyond_singletons && [value, mirror].contains(&Complex64::ZERO);
    let remedy = match may_be_fixed {
        true => {
            "if the rows of fixed unknowns were replaced and their columns kept, use the automatic choice of a method \
             for a linear system, and otherwise remove those rows and columns; any other unsymmetric matrix needs an LU factorization"
        }
        false => {
            "an unsymmetric matrix needs an LU factorization, which cholla does not have; take the mean of the \
             triangles only if their difference is an error in the data"
        }
    };
    let (value, mirror) = (number(value), number(mirror));
    let start = format!("the matrix is not {property}: entry ({row}, {column}) is {value}");
    if row == column {
        format!("{start}, but the diagonal must be real{other_factor}")
    } else {
        format!(
            "{start} but entry ({column}, {row}) is {mirror}, which rounding does not \
             explain{other_factor}; {remedy}"
        )
    }
}

fn inertia_in_doubt(replaced: usize, row: Option<usize>) -> String {
    let cause = match row {
        None => "the factor is not accurate enough to tell it".into(),
        Some(row) if replaced == 1 => format!("the pivot of row {row} was replaced"),
        Some(row) => format!("{replaced} pivots were replaced, that of row {row} among them"),
    };
    format!(
        "the inertia is in doubt, since {cause}: the matrix is singular to working precision or too far \
         from the one that was factored; threshold pivoting, without signs or shifts, gives its inertia and its rank"
    )
}

fn real(value: f64) -> String {
    if value == 0.0 || (1e-4..1e15).contains(&value.abs()) {
        format!("{value}")
    } else {
        format!("{value:e}")
    }
}

fn number(value: Complex64) -> String {
    if value.im == 0.0 {
        return real(value.re);
    }
    let sign = if value.im < 0.0 { '-' } else { '+' };
    format!("{}{sign}{}i", real(value.re), real(value.im.abs()))
}

fn too_large([needed, limit]: [u64; 2], is_lower_bound: bool, could_use_disk: bool) -> String {
    let (needed, limit) = (size(needed), size(limit));
    let (start, remedy) = match is_lower_bound {
        true => (
            "more memory than it may take: its size depends on its numbers, and".into(),
            format!("; a scratch folder with at least {needed} of free disk may help"),
        ),
        false => (
            format!("{needed} of memory, but"),
            format!("; a scratch folder with about {needed} of free disk would hold it"),
        ),
    };
    format!(
        "the factor needs {start} the limit is {limit}{}",
        if could_use_disk { &remedy } else { "" }
    )
}

/// What has gone wrong with a scratch folder, as an error of the nearest kind.
pub(super) fn scratch_fault(fault: Fault) -> io::Error {
    let (kind, message) = match fault {
        Fault::Unusable(reason) => return reason,
        Fault::IsMemory => (
            io::ErrorKind::InvalidInput,
            "its file system is itself memory (tmpfs or ramfs), so it would save none; choose a folder on a disk".into(),
        ),
        Fault::TooSmall(needed, free) => (
            io::ErrorKind::StorageFull,
            format!("the factor needs at least {} of disk, but only {} is free", size(needed), size(free)),
        ),
        Fault::Write(reason) => (reason.kind(), format!("cannot write the factor: {reason}")),
        Fault::Read(reason) => (reason.kind(), format!("cannot read the factor back: {reason}")),
        Fault::Damaged => (
            io::ErrorKind::InvalidData,
            "a block of the factor was damaged on the disk, and does not match its checksum".into(),
        ),
    };
    io::Error::new(kind, message)
}

fn size(bytes: u64) -> String {
    let units = ["KiB", "MiB", "GiB", "TiB", "PiB", "EiB"];
    match bytes.max(1).ilog(1024) {
        0 => format!("{bytes} bytes"),
        power => {
            let scaled = bytes as f64 / 1024f64.powi(power as i32);
            format!("{scaled:.1} {} ({bytes} bytes)", units[power as usize - 1])
        }
    }
}
