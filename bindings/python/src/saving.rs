//! Saved factors and analyses, in files and in pickles.

use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use cholla::io::{Contents, SavedFile};
use cholla::{Error, Result};
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use pyo3::types::PyBytes;

use crate::analysis::{Analysis, Options};
use crate::arrays::Owned;
use crate::call::{call_back, run};
use crate::cholesky::Cholesky;
use crate::indefinite::Ldlt;
use crate::turns::Turns;
use crate::typed::{Typed, map};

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

#[derive(FromPyObject)]
pub enum Source {
    Bytes(PyBackedBytes),
    File(PathBuf),
}

#[derive(IntoPyObject)]
#[expect(clippy::large_enum_variant, reason = "it is only returned")]
pub enum Factor {
    Cholesky(Cholesky),
    Ldlt(Ldlt),
}

/// The analysis, the factor if there is one, and the matrix of an LDLᵀ factor if there is one.
#[pyfunction]
pub fn load(
    py: Python,
    source: Source,
    options: &Options,
) -> PyResult<(Analysis, Option<Factor>, Option<Owned>)> {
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
        let analysis;
        if file.contents() == Contents::Ldlt {
            let matrix;
            let factor = map!(scalar_type, () => {
                matrix = file.take_matrix::<T>()?.map(Owned::sparse);
                let factor = file.into_ldlt::<T>(&options.analysis)?;
                analysis = Analysis(factor.analysis().clone());
                factor
            });
            return Ok((analysis, Some(Factor::Ldlt(Ldlt(Turns::new((factor, None))))), matrix));
        }
        let factor = map!(scalar_type, () => {
            let factor = file.into_cholesky::<T>(&options.analysis)?;
            analysis = Analysis(factor.analysis().clone());
            factor
        });
        Ok((analysis, Some(Factor::Cholesky(Cholesky(Turns::new(factor)))), None))
    })
}
