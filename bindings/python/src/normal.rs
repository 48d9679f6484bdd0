//! Normal equations, and least squares.

use cholla::{
    AsMatrix, LeastSquaresBuilder, NormalEquations, NormalEquationsBuilder, Real, Result,
};
use pyo3::prelude::*;

use crate::analysis::{Analysis, Options, optional};
use crate::arrays::{Array, Owned, Sparse};
use crate::call::run;
use crate::cholesky::{solution, weak_row};
use crate::saving::{Destination, save};
use crate::turns::Turns;
use crate::typed::{any, map, with};

fn listed(apart: Option<&Array>) -> Result<Option<Vec<usize>>> {
    Ok(apart.map(Array::indices).transpose()?.map(<[usize]>::to_vec))
}

type AnyNormal = any!(NormalEquations);

#[pyclass(frozen, module = "cholla._native")]
pub struct Normal(pub Turns<AnyNormal>);

#[pymethods]
impl Normal {
    #[new]
    fn new(
        py: Python,
        a: Sparse,
        d: Array,
        delta: f64,
        apart: Option<Array>,
        options: &Options,
    ) -> PyResult<Self> {
        run(py, || {
            let builder = NormalEquations::builder().analysis(options.analysis.clone());
            let builder =
                optional(builder, listed(apart.as_ref())?, NormalEquationsBuilder::dense_columns);
            Ok(Self(Turns::new(map!(a.scalar_type()?, () => {
                builder.factor::<T>(&a.matrix()?, d.numbers()?, Real::nearest(delta))?
            }))))
        })
    }

    fn refactor(&self, py: Python, d: Array, delta: f64, a: Option<Sparse>) -> PyResult<()> {
        self.0.change(py, |f| {
            with!(f, f => match &a {
                Some(a) => f.refactor_matrix(&a.matrix()?, d.numbers()?, Real::nearest(delta)),
                None => f.refactor(d.numbers()?, Real::nearest(delta)),
            })
        })
    }

    fn solve(&self, py: Python, b: Array, refine: bool) -> PyResult<Owned> {
        self.0.read(py, |f| {
            with!(f, f => match refine {
                true => f.solve_refined(&b.dense()?).map(solution),
                false => f.solve(&b.dense()?).map(Owned::dense),
            })
        })
    }

    fn dtype(&self, py: Python) -> PyResult<&'static str> {
        self.0.look(py, |f| f.dtype())
    }

    fn analysis(&self, py: Python) -> PyResult<Analysis> {
        self.0.look(py, |f| with!(f, f => Analysis(f.analysis().clone())))
    }

    /// Copies of A and of the diagonal of D, and δ.
    fn terms(&self, py: Python) -> PyResult<(Owned, Owned, f64)> {
        self.0.read(py, |f| {
            with!(f, f => {
                let (a, d, delta) = f.terms();
                Ok((Owned::sparse(a.as_matrix().to_matrix()?), Owned::vector(d.to_vec()), delta.to_f64()))
            })
        })
    }

    fn condition(&self, py: Python) -> PyResult<f64> {
        self.0.read(py, |f| with!(f, f => f.condition()))
    }

    fn save(&self, py: Python, destination: Destination) -> PyResult<()> {
        self.0.read(py, |f| with!(f, f => save!(destination, f)))
    }

    fn weak_row(&self, py: Python) -> PyResult<Option<usize>> {
        self.0.look(py, |f| with!(f, f => weak_row(f.weakest_pivot())))
    }

    fn dense_columns(&self, py: Python) -> PyResult<Owned> {
        self.0.look(py, |f| with!(f, f => Owned::indices(f.dense_columns().to_vec())))
    }

    fn log_det(&self, py: Python) -> PyResult<f64> {
        self.0.read(py, |f| with!(f, f => f.log_det()))
    }
}

#[pyclass(frozen, module = "cholla._native")]
pub struct LeastSquares(any!(cholla::LeastSquares));

#[pymethods]
impl LeastSquares {
    #[new]
    fn new(py: Python, a: Sparse, apart: Option<Array>, options: &Options) -> PyResult<Self> {
        run(py, || {
            let builder = cholla::LeastSquares::builder().analysis(options.analysis.clone());
            let builder =
                optional(builder, listed(apart.as_ref())?, LeastSquaresBuilder::dense_rows);
            Ok(Self(map!(a.scalar_type()?, () => builder.factor(&a.matrix::<T>()?)?)))
        })
    }

    fn solve(&self, py: Python, b: Array) -> PyResult<Owned> {
        run(py, || with!(&self.0, f => Ok(Owned::dense(f.solve(&b.dense()?)?.into_solution()))))
    }
}
