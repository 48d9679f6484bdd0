//! The library's errors as the exceptions of `cholla._errors`.

use std::io;
use std::path::Path;

use cholla::iterative::Unfinished;
use cholla::{Complex32, Complex64, Error, ErrorKind, Scalar};
use numpy::Element;
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::arrays::Owned;

pub fn exception(py: Python, error: Error) -> PyErr {
    let make = || {
        let fields = PyDict::new(py);
        let cause = describe(&error, &fields)?;
        let arguments = (cause, error.zero_based_message());
        py.import("cholla._errors")?.call_method("exception", arguments, Some(&fields))
    };
    make().map_or_else(|failure| failure, PyErr::from_value)
}

/// Names the cause, and sets the fields that its exception has.
fn describe(error: &Error, fields: &Bound<PyDict>) -> PyResult<&'static str> {
    Ok(match error {
        Error::InMatrix { index, error, .. } => {
            fields.set_item("matrix", index)?;
            describe(error, fields)?
        }
        Error::NotPositiveDefinite { row, pivot, .. } => {
            fields.set_item("row", row)?;
            fields.set_item("pivot", pivot)?;
            "indefinite"
        }
        Error::MissingDiagonal { row }
        | Error::NotSemidefinite { row, .. }
        | Error::IndefinitePencil { row, .. } => {
            fields.set_item("row", row)?;
            "indefinite"
        }
        Error::Indefinite { .. } => "indefinite",
        Error::NotConverged(unfinished) => {
            let copies = [best::<f64>, best::<f32>, best::<Complex64>, best::<Complex32>];
            fields.set_item("iterations", unfinished.iterations())?;
            fields.set_item("reached", unfinished.reached())?;
            fields.set_item("best", copies.iter().find_map(|copy| copy(unfinished)))?;
            "unconverged"
        }
        Error::Io { path, reason } => {
            describe_file(path, reason, fields)?;
            "file"
        }
        Error::Scratch { folder, reason, .. } => {
            describe_file(folder, reason, fields)?;
            fields.set_item("nearest", nearest_errno(reason.kind()))?;
            "scratch"
        }
        Error::Inconsistent { row, .. } => {
            fields.set_item("row", row)?;
            "inconsistent"
        }
        Error::Cancelled => "cancelled",
        Error::BlockDiagonal => "blocks",
        Error::InvalidFactor
        | Error::Cancellation { .. }
        | Error::Overflow
        | Error::PivotOverflow { .. }
        | Error::InertiaInDoubt { .. }
        | Error::Singular { .. }
        | Error::RankInDoubt { .. }
        | Error::ImproperDensity { .. }
        | Error::DependentConstraints { .. }
        | Error::NoSoundShift { .. }
        | Error::RankDeficient { .. } => "numerical",
        Error::FactorTooLarge { could_use_disk: true, .. } => "no scratch",
        Error::TooLittleMemory { .. } | Error::NeedsMemory { .. } => "low limit",
        Error::FactorTooLarge { .. }
        | Error::TooBadlyScaled { .. }
        | Error::OutOfMemory { .. }
        | Error::TooLarge { .. } => "memory",
        Error::NoDevice { .. }
        | Error::DeviceBudget { .. }
        | Error::DeviceOutOfMemory { .. }
        | Error::DeviceFailed { .. } => "device",
        _ if error.kind() == ErrorKind::Resources => "resources",
        _ => "argument",
    })
}

fn describe_file(path: &Path, reason: &io::Error, fields: &Bound<PyDict>) -> PyResult<()> {
    // Windows has codes of its own, which are not values of `errno`.
    let code = if cfg!(windows) { "winerror" } else { "errno" };
    fields.set_item(code, reason.raw_os_error())?;
    fields.set_item("filename", path.as_os_str())
}

/// The name in Python's `errno` for an error that has no code from the system.
fn nearest_errno(kind: io::ErrorKind) -> &'static str {
    match kind {
        io::ErrorKind::StorageFull => "ENOSPC",
        io::ErrorKind::QuotaExceeded => "EDQUOT",
        io::ErrorKind::FileTooLarge => "EFBIG",
        io::ErrorKind::NotFound => "ENOENT",
        io::ErrorKind::NotADirectory => "ENOTDIR",
        io::ErrorKind::PermissionDenied => "EACCES",
        io::ErrorKind::ReadOnlyFilesystem => "EROFS",
        io::ErrorKind::InvalidInput => "EINVAL",
        _ => "EIO",
    }
}

fn best<T: Scalar + Element>(unfinished: &Unfinished) -> Option<Owned> {
    let best = unfinished.best::<T>()?;
    cholla::AsDense::as_dense(best).to_matrix().ok().map(Owned::dense)
}
