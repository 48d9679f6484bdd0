//! The solver that chooses its own method.

use cholla::{AutoFactor, CholeskyOrLdlt, Result, Scalar, Symmetry};
use pyo3::prelude::*;

use crate::analysis::Options;
use crate::arrays::{Array, Output, Owned, Sparse};
use crate::call::run;
use crate::cholesky::weak_row;
use crate::typed::{any, map, with};

/// The rank, and the [`weak_row`] of a Cholesky factor.
type Singularity = (usize, Option<usize>);

fn singularity<T: Scalar>(solver: &AutoFactor<T>) -> Result<Singularity> {
    let weakest = match solver.factor() {
        CholeskyOrLdlt::Cholesky(factor) => factor.weakest_pivot(),
        CholeskyOrLdlt::Ldlt(_) => None,
    };
    Ok((solver.rank()?, weak_row(weakest)))
}

/// Analyses, factors and solves in one call.
#[pyfunction]
pub fn solve(
    py: Python,
    a: Sparse,
    b: Array,
    mut x: Output,
    options: &Options,
) -> PyResult<Singularity> {
    run(py, || {
        with!(a.scalar_type()?, () => {
            let solver = options.analysis.factor_auto(&a.matrix::<T>()?)?;
            solver.solve_into(&b.dense()?, &mut x.dense()?)?;
            singularity(&solver)
        })
    })
}

type AnySolver = any!(AutoFactor);

/// Nothing changes it, so its calls need not take turns.
#[pyclass(frozen, module = "cholla._native")]
pub struct Auto(AnySolver);

#[pymethods]
impl Auto {
    #[new]
    fn new(py: Python, a: Sparse, options: &Options) -> PyResult<Self> {
        let factor =
            || Ok(map!(a.scalar_type()?, () => options.analysis.factor_auto(&a.matrix::<T>()?)?));
        run(py, factor).map(Self)
    }

    fn singularity(&self, py: Python) -> PyResult<Singularity> {
        run(py, || with!(&self.0, f => singularity(f)))
    }

    fn is_cholesky(&self) -> bool {
        with!(&self.0, f => matches!(f.factor(), CholeskyOrLdlt::Cholesky(_)))
    }

    fn is_symmetric(&self) -> bool {
        with!(&self.0, f => f.symmetry() == Symmetry::Symmetric)
    }

    fn fixed_rows(&self) -> Owned {
        Owned::indices(with!(&self.0, f => f.singletons().rows().to_vec()))
    }

    fn solve(&self, py: Python, b: Array, mut x: Output) -> PyResult<()> {
        run(py, || with!(&self.0, f => f.solve_into(&b.dense()?, &mut x.dense()?)))
    }

    fn solve_adjoint(&self, py: Python, b: Array) -> PyResult<Owned> {
        run(py, || with!(&self.0, f => f.solve_adjoint(&b.dense()?).map(Owned::dense)))
    }
}
