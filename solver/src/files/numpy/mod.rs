//! Reads NumPy's `.npy` and `.npz` files, and SciPy's sparse matrices in the latter. Nothing is unpickled.

mod archive;
mod array;
mod sparse;

use std::io::{self, BufRead, BufReader};
use std::path::Path;

use cholla_support::memory;

use super::file::{Format, MatrixFile};
use super::source::{Stream, is_damage};
use crate::matrix::check_shape;
use crate::{Error, Result};
use archive::Archive;
use array::{Array, Origin};

/// Reads a `.npy` or a `.npz` file.
pub(super) fn read(
    input: Stream,
    is_zip: bool,
    path: &Path,
    keep_digits: bool,
) -> Result<MatrixFile> {
    let (origin, mut input) =
        (Origin { path, member: None }, BufReader::with_capacity(1 << 16, input));
    if !is_zip {
        return dense(Array::open(Box::new(input), None, origin)?, keep_digits);
    }
    // A zip file's directory is at its end, and the input may be a pipe.
    let mut bytes = Vec::new();
    while let more @ [_, ..] = input.fill_buf().map_err(|reason| origin.failed(reason))? {
        let len = more.len();
        memory::extend(&mut bytes, more)?;
        input.consume(len);
    }
    let zip = archive::locate(&bytes, origin)?;
    let archive = Archive::new(&zip, origin)?;
    let (count, names) = (archive.names().len(), Vec::from_iter(archive.names().take(8)));
    if archive.has("format") {
        sparse::read(&archive, keep_digits)
    } else if let [only] = names[..] {
        dense(archive.open(only)?, keep_digits)
    } else {
        let found = format!("{count} arrays ({})", names.join(", "));
        Err(origin.expected("one array, or a matrix from scipy.sparse.save_npz", found))
    }
}

/// A vector or a dense matrix.
fn dense(array: Array, keep_digits: bool) -> Result<MatrixFile> {
    let (shape @ [rows, columns], has_one_axis) = match array.shape[..] {
        [] => ([1, 1], true),
        [rows] => ([rows, 1], true),
        [rows, columns] => ([rows, columns], false),
        ref shape => return Err(array.origin.expected("one or two axes", shape.len())),
    };
    check_shape(rows, columns)?;
    let ((field, is_single), steps) = (array.field()?, array.steps());
    let values = array.values(keep_digits)?;
    let entries = match steps[..] {
        [down, across] if rows > 1 && columns > 1 && down != 1 => {
            let (rows, count) = (rows as usize, (rows * columns) as usize);
            values.select((0..count).map(|at| at % rows * down + at / rows * across))?
        }
        _ => values.into_entries()?,
    };
    let file = MatrixFile::new(Format::NumPy, shape, field, entries);
    Ok(MatrixFile { is_dense: true, is_single, has_one_axis, ..file })
}

impl Origin<'_> {
    fn malformed(self, reason: &str) -> Error {
        let member = self.member.map(|name| format!("in the array `{name}`, ")).unwrap_or_default();
        // The text may quote a damaged file, whose bytes must not reach a terminal.
        let reason = format!("{member}{reason}").replace(char::is_control, " ");
        Error::Malformed { path: self.path.into(), line: 0, reason }
    }

    fn expected(self, what: &str, found: impl std::fmt::Display) -> Error {
        self.malformed(&format!("expected {what}, found {found}"))
    }

    fn damaged(self, reason: impl std::fmt::Display) -> Error {
        self.malformed(&format!("the file is damaged: {reason}"))
    }

    fn failed(self, reason: io::Error) -> Error {
        match reason.kind() {
            _ if !is_damage(&reason) => Error::Io { path: self.path.into(), reason },
            io::ErrorKind::UnexpectedEof => {
                self.malformed("the file ends too soon; it was cut short")
            }
            _ => self.damaged(reason),
        }
    }
}
