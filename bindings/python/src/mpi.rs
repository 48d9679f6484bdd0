//! The analysis and the factor across the ranks of an MPI job.

use cholla::mpi;
use pyo3::prelude::*;

use crate::analysis::Options;
use crate::arrays::{Array, Output, Owned, Sparse};
use crate::call::run;
use crate::cholesky::{solution, weak_row};
use crate::indefinite::Pivoting;
use crate::turns::Turns;
use crate::typed::{any, map, with};

#[pyclass(frozen, module = "cholla._native")]
pub struct Communicator(mpi::Communicator);

#[pymethods]
impl Communicator {
    #[new]
    fn new(py: Python, handle: usize) -> PyResult<Self> {
        // SAFETY: the package passes only the handle of a live intracommunicator of mpi4py.
        run(py, || unsafe { mpi::Communicator::from_raw(handle) }.map(Self))
    }

    fn threads(&self) -> usize {
        self.0.executor().threads()
    }

    /// (start, stop).
    fn even_rows(&self, rows: usize) -> (usize, usize) {
        let own = self.0.even_rows(rows);
        (own.start, own.end)
    }

    fn backward_error(&self, py: Python, a: Sparse, x: Array, b: Array) -> PyResult<f64> {
        run(py, || {
            with!(a.scalar_type()?, () => {
                mpi::backward_error(&self.0, &a.matrix::<T>()?, &x.dense()?, &b.dense()?)
            })
        })
    }
}

#[pyclass(frozen, module = "cholla._native")]
pub struct MpiAnalysis(mpi::Analysis);

#[pymethods]
impl MpiAnalysis {
    #[new]
    fn new(
        py: Python,
        communicator: &Communicator,
        a: Sparse,
        options: &Options,
    ) -> PyResult<Self> {
        run(py, || {
            mpi::Analysis::with_options(&communicator.0, &a.pattern()?, &options.analysis).map(Self)
        })
    }

    /// (order, nnz_a, nnz_l, flops, ordering).
    fn figures(&self) -> (usize, usize, u64, f64, &'static str) {
        (self.0.order(), self.0.nnz_a(), self.0.nnz_l(), self.0.flops(), self.0.ordering())
    }

    /// (start, stop).
    fn rows(&self) -> (usize, usize) {
        (self.0.rows().start, self.0.rows().end)
    }

    fn permutation(&self, py: Python) -> PyResult<Owned> {
        run(py, || self.0.permutation().map(Owned::indices))
    }

    /// For the scalar type of `example`: all of L, the most of it on a rank, and this rank's with its buffer.
    fn bytes(&self, py: Python, example: Array) -> PyResult<(u64, u64, u64)> {
        let own = &self.0;
        run(py, || {
            Ok(with!(example.scalar_type()?, () => {
                (own.factor_bytes::<T>(), own.rank_factor_bytes::<T>(), own.own_bytes::<T>())
            }))
        })
    }
}

type AnyFactor = any!(mpi::Factor);

#[pyclass(frozen, module = "cholla._native")]
pub struct MpiFactor(Turns<AnyFactor>);

#[pymethods]
impl MpiFactor {
    /// Without `pivoting` it is a Cholesky factor.
    #[new]
    fn new(
        py: Python,
        analysis: &MpiAnalysis,
        a: Sparse,
        shifts: Option<Array>,
        pivoting: Option<Pivoting>,
    ) -> PyResult<Self> {
        let factor = run(py, || {
            let builder = pivoting.as_ref().map(Pivoting::builder).transpose()?;
            Ok(map!(a.scalar_type()?, () => match &builder {
                Some(builder) => {
                    let shifts = shifts.as_ref().map(Array::numbers).transpose()?;
                    analysis.0.factor_ldlt::<T>(&a.matrix()?, builder, shifts)
                }
                None => analysis.0.factor(&a.matrix()?),
            }?))
        })?;
        Ok(Self(Turns::new(factor)))
    }

    fn refactor(&self, py: Python, a: Sparse, shifts: Option<Array>) -> PyResult<()> {
        self.0.change(py, |f| {
            with!(f, f => match &shifts {
                Some(shifts) => f.refactor_shifted(&a.matrix()?, shifts.numbers()?),
                None => f.refactor(&a.matrix()?),
            })
        })
    }

    fn solve(&self, py: Python, b: Array, mut x: Output) -> PyResult<()> {
        self.0.read(py, |f| with!(f, f => f.solve_into(&b.dense()?, &mut x.dense()?)))
    }

    fn solve_refined(&self, py: Python, a: Sparse, b: Array) -> PyResult<Owned> {
        self.0.read(py, |f| with!(f, f => f.solve_refined(&a.matrix()?, &b.dense()?).map(solution)))
    }

    fn condition(&self, py: Python, a: Sparse) -> PyResult<f64> {
        self.0.read(py, |f| with!(f, f => f.condition(&a.matrix()?)))
    }

    fn log_det(&self, py: Python) -> PyResult<f64> {
        self.0.read(py, |f| with!(f, f => f.log_det()))
    }

    fn inertia(&self, py: Python) -> PyResult<(usize, usize, usize)> {
        let inertia = self.0.read(py, |f| with!(f, f => f.inertia()))?;
        Ok((inertia.positive, inertia.negative, inertia.zero))
    }

    fn perturbed_pivots(&self, py: Python) -> PyResult<usize> {
        self.0.look(py, |f| with!(f, f => f.perturbed_pivots()))
    }

    fn weak_row(&self, py: Python) -> PyResult<Option<usize>> {
        self.0.look(py, |f| with!(f, f => weak_row(f.weakest_pivot())))
    }
}
