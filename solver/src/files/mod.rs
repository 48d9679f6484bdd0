//! The readers and writers of matrices. Their public path is [`crate::io`].

mod archive;
mod boeing;
mod cells;
mod columns;
mod comments;
mod file;
mod fortran;
mod grouping;
mod hermitian;
mod market;
mod names;
mod number;
#[cfg(feature = "numpy")]
mod numpy;
mod output;
mod pipeline;
mod range;
mod source;
#[cfg(test)]
mod tests;
mod text;
mod triangles;
mod vectors;
mod write;
mod write_numpy;

use std::fs::File;
use std::io::Read;
use std::path::Path;

pub use archive::Part;
pub use file::{Field, Format, MatrixFile, Symmetry};
pub use names::OutputKind;
pub use output::write_file;
pub(crate) use source::{decompressed, is_damage};
pub use write::{
    DenseFormat, SparseFormat, write_dense, write_dense_to, write_matrix, write_matrix_to,
    write_sparse_to,
};

use crate::{DenseMatrix, Error, Executor, Result, Scalar, SparseMatrix};
use source::Stream;
use text::Lines;

/// The longest line that a file may have, in bytes: 1 MiB.
pub const MAX_LINE: usize = 1 << 20;

/// The first bytes of a saved factor or analysis. No text starts with the first of them, and a
/// transfer that changes line ends spoils the last.
pub(crate) const SAVED_SIGNATURE: &[u8; 8] = b"\x89cholla\n";

/// The first bytes of a `.npy` file.
const NPY_SIGNATURE: &[u8] = b"\x93NUMPY";

/// Reads a real symmetric or Hermitian matrix, as its lower triangle. For a complex symmetric one, use
/// [`MatrixFile::into_symmetric_or_hermitian`].
///
/// The checks are those of [`MatrixFile::into_hermitian`]. A file with fewer entries than rows is
/// refused for its first missing diagonal entry, so that a false header cannot cause a huge allocation.
pub fn read_matrix<T: Scalar>(path: impl AsRef<Path>) -> Result<SparseMatrix<T>> {
    let file = Reader::new().read(path)?;
    if file.entries() < file.rows() {
        file.check_factorable()?;
    }
    file.into_hermitian(None)
}

/// Reads a dense matrix or a vector, as [`MatrixFile::into_dense`] gives it. For the right-hand
/// side in an archive, use [`Reader::part`].
pub fn read_dense<T: Scalar>(path: impl AsRef<Path>) -> Result<DenseMatrix<T>> {
    Reader::new().read(path)?.into_dense()
}

/// The options of reading.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Reader {
    executor: Option<Executor>,
    keep_digits: bool,
    allow_empty: bool,
    part: Part,
}

impl Reader {
    /// The default options.
    pub fn new() -> Self {
        Self::default()
    }

    /// The threads that parse a large Matrix Market file, in place of the default executor.
    pub fn executor(mut self, executor: &Executor) -> Self {
        self.executor = Some(executor.clone());
        self
    }

    /// What to take from a file that holds a whole problem: an archive of the collection, or a
    /// Harwell-Boeing file. One that lacks this part gives its matrix, as [`MatrixFile::part`] tells.
    pub fn part(mut self, part: Part) -> Self {
        self.part = part;
        self
    }

    /// Keeps the text of each number as well, and every comment, title and label, so that
    /// [`MatrixFile::write_to`] loses none of them, nor digits that double precision cannot hold.
    pub fn keep_digits(mut self, keep: bool) -> Self {
        self.keep_digits = keep;
        self
    }

    /// Takes a file of nothing but blank lines and comments as a column with no rows, as a
    /// [list of rows](MatrixFile::into_rows) may be. By default such a file is malformed.
    pub fn allow_empty(mut self, allow: bool) -> Self {
        self.allow_empty = allow;
        self
    }

    /// Reads a file.
    pub fn read(&self, path: impl AsRef<Path>) -> Result<MatrixFile> {
        let path = path.as_ref();
        let file = File::open(path).map_err(|reason| Error::Io { path: path.into(), reason })?;
        self.parse(Box::new(file), path)
    }

    /// Reads a stream, such as [`std::io::stdin`]. Messages call it `name`.
    pub fn read_from(&self, input: impl Read + Send, name: impl AsRef<Path>) -> Result<MatrixFile> {
        self.parse(Box::new(input), name.as_ref())
    }

    fn parse(&self, input: Stream, path: &Path) -> Result<MatrixFile> {
        let (head, input) = source::open(input).map_err(|why| source::read_error(path, 1, why))?;
        let is_zip = matches!(head[..], [b'P', b'K', 3, 4, ..] | [b'P', b'K', 5, 6, ..]);
        if is_zip || head.starts_with(NPY_SIGNATURE) {
            #[cfg(feature = "numpy")]
            return numpy::read(input, is_zip, path, self.keep_digits);
            #[cfg(not(feature = "numpy"))]
            Err(Error::InvalidOption {
                option: "file",
                reason: format!(
                    "to read {} as NumPy's arrays, turn on the `numpy` feature",
                    path.display()
                ),
            })
        } else if head.starts_with(SAVED_SIGNATURE) {
            let (found, expected) = ("a saved factor or analysis".into(), "a matrix".into());
            Err(Error::OtherContents { path: path.into(), found, expected })
        } else if archive::is_header(&head) {
            archive::read(input, path, self)
        } else {
            self.parse_text(input, path)
        }
    }

    fn parse_text(&self, input: Stream, path: &Path) -> Result<MatrixFile> {
        let mut lines = Lines::new(source::text(input), path, self.keep_digits)?;
        if boeing::is_header(lines.ahead()) {
            return boeing::read(lines, self);
        }
        let comments = comments::opening(lines.ahead());
        let file = match market::find_banner(&mut lines)? {
            Some(banner) => market::read(lines, banner, self),
            None if self.allow_empty && lines.line().is_empty() => Ok(columns::empty()),
            None => columns::read(lines, self.keep_digits),
        }?;
        Ok(MatrixFile { comments, ..file })
    }
}
