//! Kronecker solvers, and kronmult.

use cholla::iterative::Operator;
use cholla::{Error, Kronmult, KronmultItem, Result};
use pyo3::prelude::*;

use crate::analysis::Options;
use crate::arrays::{Array, Output, Owned, Sparse, all_matrices, common_type};
use crate::call::run;
use crate::cholesky::solution;
use crate::typed::{any, map, with};

#[pyclass(frozen, module = "cholla._native")]
pub struct Kronecker(pub any!(cholla::Kronecker));

fn unknown_form(form: &str) -> Error {
    let reason = format!("expected product, sum, or pair with four matrices, found {form:?}");
    Error::InvalidOption { option: "Kronecker form", reason }
}

#[pymethods]
impl Kronecker {
    #[new]
    fn new(py: Python, form: &str, factors: Vec<Sparse>, options: &Options) -> PyResult<Self> {
        let builder = cholla::Kronecker::builder().analysis(options.analysis.clone());
        run(py, || {
            let solver = map!(common_type(&factors)?, () => {
                match (form, &all_matrices::<T>(&factors)?[..]) {
                    ("product", factors) => builder.product(factors),
                    ("sum", factors) => builder.sum(factors),
                    ("pair", [a1, b2, b1, a2]) => builder.pair(a1, b2, b1, a2),
                    _ => Err(unknown_form(form)),
                }?
            });
            Ok(Self(solver))
        })
    }

    fn order(&self) -> usize {
        with!(&self.0, q => q.order())
    }

    fn log_det(&self, py: Python) -> PyResult<f64> {
        run(py, || with!(&self.0, q => q.log_det()))
    }

    fn has_weak_pivot(&self) -> bool {
        with!(&self.0, q => q.has_weak_pivot())
    }

    fn solve(&self, py: Python, b: Array, mut x: Output) -> PyResult<()> {
        run(py, || with!(&self.0, q => q.solve_into(&b.dense::<T>()?, &mut x.dense()?)))
    }

    fn solve_refined(&self, py: Python, b: Array) -> PyResult<Owned> {
        run(py, || with!(&self.0, q => q.solve_refined(&b.dense::<T>()?).map(solution)))
    }

    fn condition(&self, py: Python) -> PyResult<f64> {
        run(py, || with!(&self.0, q => q.condition()))
    }

    /// For one vector.
    fn multiply(&self, py: Python, x: Array, mut y: Output) -> PyResult<()> {
        run(py, || with!(&self.0, q => q.apply(x.numbers::<T>()?, y.numbers()?)))
    }
}

/// Adds each item, which is (factors, x, output), to its output.
#[pyfunction]
pub fn kronmult(
    py: Python,
    items: Vec<(Vec<Array>, Array, usize)>,
    mut outputs: Vec<Output>,
    options: &Options,
) -> PyResult<()> {
    run(py, || {
        let Some(first) = outputs.first() else { return Ok(()) };
        with!(first.scalar_type()?, () => {
            let factors = items.iter().map(|item| item.0.iter().map(Array::dense::<T>).collect());
            let factors: Vec<Vec<_>> = factors.collect::<Result<_>>()?;
            let items = items.iter().zip(&factors).map(|((_, x, output), factors)| {
                KronmultItem::new(factors, x.dense()?, *output)
            });
            let mut outputs: Vec<_> = outputs.iter_mut().map(Output::dense).collect::<Result<_>>()?;
            let kronmult = Kronmult::new().executor(&options.executor).device(options.device);
            kronmult.apply_batch(&items.collect::<Result<Vec<_>>>()?, &mut outputs)
        })
    })
}
