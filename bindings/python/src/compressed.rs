//! The block low-rank factor.

use cholla::iterative::Preconditioner;
use cholla::{Complex64, CompressedCholesky, Compression, Result};
use pyo3::prelude::*;

use crate::analysis::{Analysis, Options, optional};
use crate::arrays::{Array, Output, Owned, Sparse};
use crate::call::run;
use crate::cholesky::{solution, weak_row};
use crate::turns::Turns;
use crate::typed::{Double, Typed, with_double};

/// An analysis, or the options of a new one.
#[derive(FromPyObject)]
enum Start {
    Analysis(Py<Analysis>),
    Options(Py<Options>),
}

impl Start {
    /// Without options of its own, the factor takes any that the given analysis has.
    fn prepare(&self, a: &Sparse, compression: Compression) -> Result<cholla::Analysis> {
        match self {
            Self::Options(options) => {
                options.get().analysis.clone().compression(compression).analyze(&a.pattern()?)
            }
            Self::Analysis(given) if compression == Compression::new() => Ok(given.get().0.clone()),
            Self::Analysis(given) => given.get().0.with_compression(compression),
        }
    }
}

pub struct State {
    pub factor: Double<CompressedCholesky<f64>, CompressedCholesky<Complex64>>,
    /// Those of the last solve, if it succeeded and no refactorization has followed.
    iterations: Option<usize>,
}

#[pyclass(frozen, module = "cholla._native")]
pub struct Compressed(pub Turns<State>);

#[pymethods]
impl Compressed {
    #[new]
    fn new(
        py: Python,
        start: Start,
        a: Sparse,
        tolerance: Option<f64>,
        block_size: Option<usize>,
    ) -> PyResult<Self> {
        let compression = optional(Compression::new(), tolerance, Compression::tolerance);
        let compression = optional(compression, block_size, Compression::block_size);
        run(py, || {
            let analysis = start.prepare(&a, compression)?;
            let factor = match a.scalar_type()? {
                Typed::Double(()) => Double::Real(analysis.factor_compressed(&a.matrix()?)?),
                _ => Double::Complex(analysis.factor_compressed(&a.matrix()?)?),
            };
            Ok(Self(Turns::new(State { factor, iterations: None })))
        })
    }

    fn analysis(&self, py: Python) -> PyResult<Analysis> {
        self.0.look(py, |own| Analysis(with_double!(&own.factor, f => f.analysis().clone())))
    }

    fn refactor(&self, py: Python, a: Sparse) -> PyResult<()> {
        self.0.change(py, |own| {
            own.iterations = None;
            with_double!(&mut own.factor, f => f.refactor(&a.matrix()?))
        })
    }

    /// It may replace the factor.
    fn solve(&self, py: Python, b: Array) -> PyResult<Owned> {
        self.0.change(py, |own| {
            own.iterations = None;
            with_double!(&mut own.factor, f => {
                let refined = f.solve_refined(&b.dense()?)?;
                own.iterations = Some(refined.steps());
                Ok(solution(refined))
            })
        })
    }

    /// For one vector.
    fn precondition(&self, py: Python, r: Array, mut z: Output) -> PyResult<()> {
        self.0.read(
            py,
            |own| with_double!(&own.factor, f => f.precondition(r.numbers()?, z.numbers()?)),
        )
    }

    fn condition(&self, py: Python) -> PyResult<f64> {
        self.0.change(py, |own| with_double!(&mut own.factor, f => f.condition()))
    }

    fn log_det(&self, py: Python) -> PyResult<f64> {
        self.0.read(py, |own| with_double!(&own.factor, f => f.log_det()))
    }

    fn weak_row(&self, py: Python) -> PyResult<Option<usize>> {
        self.0.look(py, |own| weak_row(with_double!(&own.factor, f => f.weakest_pivot())))
    }

    /// (tolerance, entries kept, operations kept, bytes), if the factor is compressed.
    fn summary(&self, py: Python) -> PyResult<Option<(f64, f64, f64, u64)>> {
        let summary = self.0.look(py, |own| with_double!(&own.factor, f => f.summary()))?;
        Ok(summary.map(|s| (s.tolerance(), s.entries_kept(), s.operations_kept(), s.bytes())))
    }

    fn fallback(&self, py: Python) -> PyResult<Option<String>> {
        let cause = self.0.look(py, |own| with_double!(&own.factor, f => f.fallback()))?;
        Ok(cause.as_ref().map(ToString::to_string))
    }

    fn iterations(&self, py: Python) -> PyResult<Option<usize>> {
        self.0.look(py, |own| own.iterations)
    }
}
