//! Saved factors and analyses, in files and in pickles.

use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use cholla::io::{Contents, SavedFile};
use cholla::{Error, Result, Symmetry};
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use pyo3::types::PyBytes;

use crate::analysis::{Analysis, Options};
use crate::arrays::Owned;
use crate::call::{call_back, run};
use crate::cholesky::{Cholesky, Mixed};
use crate::indefinite::{Ldlt, Semidefinite};
use crate::normal::Normal;
use crate::schur::Schur;
use crate::turns::Turns;
use crate::typed::{Double, Typed, map, with};

/// Bytes in one call to Python. Each takes the interpreter's lock, and may wait 5 ms for it.
const PIECE: usize = 1 << 22;

#[derive(FromPyObject)]
pub enum Destination {
    File(PathBuf),
    /// A function that takes all the `bytes` that it is given.
    Stream(Py<PyAny>),
}

struct Stream<'a>(&'a Py<PyAny>);

impl Write for Stream<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let piece = &bytes[..bytes.len().min(PIECE)];
        let write = |py: Python| self.0.call1(py, (PyBytes::new(py, piece),)).map(|_| piece.len());
        call_back(|py| py.check_signals().and_then(|()| write(py))).map_err(io::Error::other)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Destination {
    pub fn write(
        &self,
        to_file: &dyn Fn(&Path) -> Result<()>,
        to_stream: &dyn Fn(&mut dyn Write) -> Result<()>,
    ) -> Result<()> {
        match self {
            Self::File(path) => to_file(path),
            Self::Stream(write) => {
                let mut stream = BufWriter::with_capacity(PIECE, Stream(write));
                // A stream fails only by an exception, which `run` then raises.
                let result = to_stream(&mut stream);
                let result = result.and_then(|()| stream.flush().map_err(|_| Error::Cancelled));
                // Dropping it whole would write again after a failure.
                drop(stream.into_parts());
                result
            }
        }
    }
}

/// Saves any kind of factor to a [`Destination`], with the `Option<Sparse>` matrix if one is given.
macro_rules! save {
    ($destination:expr, $factor:expr) => {
        $destination.write(&|path| $factor.save(path), &|stream| $factor.write_to(stream))
    };
    ($destination:expr, $factor:expr, $matrix:expr, $scalar:ty) => {
        match $matrix.as_ref().map(|a| a.matrix::<$scalar>()?.to_matrix()).transpose()? {
            Some(a) => $destination.write(&|path| $factor.save_with_matrix(path, &a), &|stream| {
                $factor.write_with_matrix_to(stream, &a)
            }),
            None => save!($destination, $factor),
        }
    };
}
pub(crate) use save;

#[derive(FromPyObject)]
pub enum Source {
    Bytes(PyBackedBytes),
    File(PathBuf),
}

#[derive(IntoPyObject)]
#[allow(clippy::large_enum_variant, reason = "it is only returned")]
pub enum Factor {
    Cholesky(Cholesky),
    Ldlt(Ldlt),
    Semidefinite(Semidefinite),
    Schur(Schur),
    Mixed(Mixed),
    Normal(Normal),
}

/// A matrix, and whether it is marked as complex symmetric.
type Marked = (Owned, bool);

/// The analysis, the factor if there is one, and the matrix that it refines against if there is one.
#[pyfunction]
pub fn load(
    py: Python,
    source: Source,
    options: &Options,
) -> PyResult<(Analysis, Option<Factor>, Option<Marked>)> {
    run(py, || {
        let mut file = match &source {
            Source::Bytes(bytes) => SavedFile::read_from(&bytes[..], "the pickle")?,
            Source::File(path) => SavedFile::open(path)?,
        };
        if file.contents() == Contents::Analysis {
            return Ok((Analysis(file.into_analysis(&options.analysis)?), None, None));
        }
        let scalar_type = match (file.is_complex(), file.is_single()) {
            (false, true) => Typed::Single(()),
            (false, false) => Typed::Double(()),
            (true, true) => Typed::ComplexSingle(()),
            (true, false) => Typed::ComplexDouble(()),
        };
        let mut matrix = None;
        if let Contents::Ldlt | Contents::Semidefinite = file.contents() {
            matrix = with!(&scalar_type, () => file.take_matrix::<T>()?.map(|a| {
                let is_symmetric = a.symmetry() == Symmetry::Symmetric;
                (Owned::sparse(a), is_symmetric)
            }));
        }
        let analysis;
        macro_rules! load {
            ($into:ident) => {
                map!(scalar_type, () => load!($into, T))
            };
            ($into:ident, $scalar:ty) => {{
                let factor = file.$into::<$scalar>(&options.analysis)?;
                analysis = Analysis(factor.analysis().clone());
                factor
            }};
        }
        let factor = match file.contents() {
            Contents::Ldlt => Factor::Ldlt(Ldlt(Turns::new((load!(into_ldlt), None)))),
            Contents::Semidefinite => {
                Factor::Semidefinite(Semidefinite(Turns::new((load!(into_semidefinite), None))))
            }
            Contents::Schur => Factor::Schur(Schur(Turns::new(load!(into_schur)))),
            Contents::NormalEquations => {
                Factor::Normal(Normal(Turns::new(load!(into_normal_equations))))
            }
            Contents::Mixed => Factor::Mixed(Mixed(Turns::new(match file.is_complex() {
                false => Double::Real(load!(into_mixed, f64)),
                true => Double::Complex(load!(into_mixed, cholla::Complex64)),
            }))),
            _ => Factor::Cholesky(Cholesky(Turns::new(load!(into_cholesky)))),
        };
        Ok((analysis, Some(factor), matrix))
    })
}
