//! The few broad causes that all errors fall under.

use std::io::ErrorKind::{FileTooLarge, QuotaExceeded, StorageFull};

use super::Error;

/// The broad cause of an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A file cannot be read or written.
    Io,
    /// A call or an option is wrong, whatever the numbers.
    Usage,
    /// A file, or the arrays of a matrix, break the rules of their format.
    Malformed,
    /// The numbers are well formed, but do not make a system that can be solved.
    Unsuitable,
    /// Memory, scratch space or threads ran out, a device or MPI is missing or failed, a size is past its limit, or the
    /// caller cancelled.
    Resources,
    /// An iteration did not converge.
    NotConverged,
}

impl Error {
    /// The broad cause.
    pub fn kind(&self) -> ErrorKind {
        match self {
            Self::Scratch { reason, .. } => match reason.kind() {
                StorageFull | QuotaExceeded | FileTooLarge => ErrorKind::Resources,
                _ => ErrorKind::Io,
            },
            Self::Io { .. } => ErrorKind::Io,
            Self::OrderingUnavailable
            | Self::InvalidOption { .. }
            | Self::InvalidFactor
            | Self::FactorChanged
            | Self::BlockDiagonal
            | Self::NoInertia => ErrorKind::Usage,
            Self::Malformed { .. } | Self::Unloadable { .. } | Self::InvalidStorage { .. } => {
                ErrorKind::Malformed
            }
            Self::NotSquare { .. }
            | Self::NotSymmetric { .. }
            | Self::OnlyOneTriangle { .. }
            | Self::BothTriangles { .. }
            | Self::NoValues
            | Self::NotReal
            | Self::OtherContents { .. }
            | Self::NotFinite { .. }
            | Self::Underflow { .. }
            | Self::MissingDiagonal { .. }
            | Self::NotPositiveDefinite { .. }
            | Self::Cancellation { .. }
            | Self::Indefinite { .. }
            | Self::NotSemidefinite { .. }
            | Self::PivotOverflow { .. }
            | Self::InertiaInDoubt { .. }
            | Self::Singular { .. }
            | Self::Inconsistent { .. }
            | Self::RankInDoubt { .. }
            | Self::ImproperDensity { .. }
            | Self::DependentConstraints { .. }
            | Self::InvalidWeight { .. }
            | Self::Underdetermined { .. }
            | Self::RankDeficient { .. }
            | Self::NoSoundShift { .. }
            | Self::Overflow
            | Self::SolutionUnderflow { .. }
            | Self::TooManyModes { .. }
            | Self::TooManyBucklingModes { .. }
            | Self::IndefinitePencil { .. }
            | Self::OutsidePattern { .. }
            | Self::OutsideFactor { .. }
            | Self::SizeMismatch { .. }
            | Self::InvalidRows { .. }
            | Self::InvalidOrdering { .. } => ErrorKind::Unsuitable,
            Self::Cancelled
            | Self::TooLarge { .. }
            | Self::FactorTooLarge { .. }
            | Self::TooLittleMemory { .. }
            | Self::NeedsMemory { .. }
            | Self::TooBadlyScaled { .. }
            | Self::OutOfMemory { .. }
            | Self::NoDevice { .. }
            | Self::DeviceBudget { .. }
            | Self::DeviceOutOfMemory { .. }
            | Self::DeviceFailed { .. }
            | Self::Mpi { .. }
            | Self::NoThreads { .. } => ErrorKind::Resources,
            Self::NotConverged(_) => ErrorKind::NotConverged,
            Self::OnRank { kind, .. } => *kind,
            Self::InMatrix { error, .. } => error.kind(),
        }
    }
}
