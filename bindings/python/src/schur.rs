//! The Schur complement.

use cholla::{AsDense, Symmetry};
use pyo3::prelude::*;

use crate::analysis::Analysis;
use crate::arrays::{Array, Owned, Sparse};
use crate::call::run;
use crate::cholesky::weak_row;
use crate::saving::{Destination, save};
use crate::turns::Turns;
use crate::typed::{any, map, with};

type AnySchur = any!(cholla::Schur);

#[pyclass(frozen, module = "cholla._native")]
pub struct Schur(pub Turns<AnySchur>);

#[pymethods]
impl Schur {
    #[new]
    fn new(py: Python, analysis: &Analysis, a: Sparse, kept: Array) -> PyResult<Self> {
        run(py, || {
            Ok(Self(Turns::new(map!(a.scalar_type()?, () => {
                analysis.0.factor_schur(&a.matrix::<T>()?, kept.indices()?)?
            }))))
        })
    }

    fn refactor(&self, py: Python, a: Sparse) -> PyResult<()> {
        self.0.change(py, |s| with!(s, s => s.refactor(&a.matrix()?)))
    }

    fn dtype(&self, py: Python) -> PyResult<&'static str> {
        self.0.look(py, |f| f.dtype())
    }

    fn is_symmetric(&self, py: Python) -> PyResult<bool> {
        self.0.look(py, |s| with!(s, s => s.symmetry() == Symmetry::Symmetric))
    }

    fn kept_rows(&self, py: Python) -> PyResult<Owned> {
        self.0.look(py, |s| with!(s, s => Owned::indices(s.kept_rows().to_vec())))
    }

    fn condition(&self, py: Python, a: Sparse) -> PyResult<f64> {
        self.0.read(py, |s| with!(s, s => s.condition(&a.matrix()?)))
    }

    fn save(&self, py: Python, destination: Destination) -> PyResult<()> {
        self.0.read(py, |s| with!(s, s => save!(destination, s)))
    }

    fn weak_row(&self, py: Python) -> PyResult<Option<usize>> {
        self.0.look(py, |s| with!(s, s => weak_row(s.weakest_pivot())))
    }

    fn complement(&self, py: Python) -> PyResult<Owned> {
        self.0.read(py, |s| with!(s, s => s.complement()?.as_dense().to_matrix().map(Owned::dense)))
    }

    fn condense(&self, py: Python, b: Array) -> PyResult<Owned> {
        self.0.read(py, |s| with!(s, s => s.condense(&b.dense()?).map(Owned::dense)))
    }

    fn expand(&self, py: Python, b: Array, kept: Array) -> PyResult<Owned> {
        self.0.read(py, |s| with!(s, s => s.expand(&b.dense()?, &kept.dense()?).map(Owned::dense)))
    }
}
