//! A factor under linear constraints. Each call takes a turn with the factor, and the library refuses one that has changed.

use std::any::Any;

use cholla::{Constraints, DetachedConstrained, Scalar};
use pyo3::prelude::*;

use crate::analysis::positions;
use crate::arrays::{Array, Owned, Sparse};
use crate::cholesky::{Cholesky, selection};
use crate::indefinite::Semidefinite;
use crate::typed::with;

#[derive(FromPyObject)]
enum Factor {
    Definite(Py<Cholesky>),
    Semidefinite(Py<Semidefinite>),
}

/// Evaluates `$body` on the library's factor during a turn, with `T` as the name of its scalar type.
macro_rules! read {
    ($factor:expr, $py:ident, $f:ident => $body:expr) => {
        match $factor {
            Factor::Definite(own) => own.get().0.read($py, |f| with!(f, $f => $body)),
            Factor::Semidefinite(own) => own.get().0.read($py, |(f, _)| with!(f, $f => $body)),
        }
    };
}

/// Likewise on the library's `Constrained`.
macro_rules! attached {
    ($own:ident, $py:ident, $field:ident => $body:expr) => {
        read!(&$own.factor, $py, f => $own.detached::<T>().attach(f).and_then(|$field| $body))
    };
}

#[pyclass(frozen, module = "cholla._native")]
pub struct Constrained {
    factor: Factor,
    detached: Box<dyn Any + Send + Sync>,
}

impl Constrained {
    fn detached<T: Scalar>(&self) -> &DetachedConstrained<T> {
        self.detached.downcast_ref().expect("a factor keeps its scalar type")
    }
}

#[pymethods]
impl Constrained {
    #[new]
    fn new(py: Python, factor: Factor, c: Sparse, e: Array) -> PyResult<Self> {
        let detached = read!(&factor, py, f => {
            let field = f.constrained(&Constraints::new(&c.matrix()?, e.numbers()?)?)?;
            Ok(Box::new(field.detach()) as Box<dyn Any + Send + Sync>)
        })?;
        Ok(Self { factor, detached })
    }

    fn mean(&self, py: Python, b: Array) -> PyResult<Owned> {
        attached!(self, py, field => field.mean(&b.dense()?).map(Owned::dense))
    }

    fn sample(&self, py: Python, draws: Array, b: Option<Array>) -> PyResult<Owned> {
        attached!(self, py, field => match &b {
            Some(b) => field.sample_canonical(&draws.dense()?, b.numbers()?),
            None => field.sample(&draws.dense()?),
        }.map(Owned::dense))
    }

    fn log_det(&self, py: Python) -> PyResult<f64> {
        attached!(self, py, field => Ok(field.log_det()))
    }

    fn selected_inverse(&self, py: Python, pattern: Option<Sparse>) -> PyResult<Owned> {
        attached!(self, py, field => selection(&field.selected_inverse()?, pattern.as_ref()))
    }

    fn inverse_diagonal(&self, py: Python) -> PyResult<Owned> {
        attached!(self, py, field => field.inverse_diagonal().map(Owned::vector))
    }

    fn inverse_entries(&self, py: Python, rows: Array, columns: Array) -> PyResult<Owned> {
        attached!(self, py, field => field.inverse_entries(&positions(&rows, &columns)?).map(Owned::vector))
    }
}
