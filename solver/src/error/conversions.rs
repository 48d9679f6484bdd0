//! The errors of the internal crates as [`Error`]s. Their types are no part of the interface, so
//! these conversions are hidden.

use cholla_krylov::Breakdown;
use cholla_scheduler::{Cancelled, Stopped};
use cholla_support::memory::OutOfMemory;

use super::Error;

#[doc(hidden)]
impl From<OutOfMemory> for Error {
    fn from(error: OutOfMemory) -> Self {
        Self::OutOfMemory { bytes: error.bytes }
    }
}

#[doc(hidden)]
impl From<Stopped<Error>> for Error {
    fn from(stopped: Stopped<Error>) -> Self {
        match stopped {
            Stopped::Failed(error) => error,
            Stopped::Cancelled => Self::Cancelled,
        }
    }
}

#[doc(hidden)]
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

#[doc(hidden)]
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

#[doc(hidden)]
impl From<Cancelled> for Error {
    fn from(_: Cancelled) -> Self {
        Self::Cancelled
    }
}
