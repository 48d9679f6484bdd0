//! Factors of indefinite and of singular matrices.
//!
//! Each holds the package's private copy of its matrix, to refine against. The two change in one
//! turn, so a solve never sees one without the other.

use cholla::{Inertia, LdltBuilder, SemidefiniteCholesky, SemidefiniteCholeskyBuilder, Sign};
use pyo3::prelude::*;

use crate::analysis::{Analysis, optional};
use crate::arrays::{Array, Output, Owned, Sparse};
use crate::call::run;
use crate::cholesky::solution;
use crate::turns::Turns;
use crate::typed::{any, map, with};

type AnyLdlt = any!(cholla::Ldlt);

#[pyclass(frozen, module = "cholla._native")]
pub struct Ldlt(Turns<(AnyLdlt, Sparse)>);

fn sign(number: &f64) -> Sign {
    match number {
        0.0 => Sign::Either,
        ..0.0 => Sign::Negative,
        _ => Sign::Positive,
    }
}

#[pymethods]
impl Ldlt {
    #[new]
    fn new(
        py: Python,
        analysis: &Analysis,
        a: Sparse,
        shifts: Option<Array>,
        signs: Option<Array>,
        threshold: Option<f64>,
        replacement: Option<f64>,
    ) -> PyResult<Self> {
        let factor = run(py, || {
            let mut builder = optional(cholla::Ldlt::builder(), threshold, LdltBuilder::threshold);
            builder = optional(builder, replacement, LdltBuilder::replacement);
            if let Some(signs) = &signs {
                builder = builder.signs(&signs.numbers()?.iter().map(sign).collect::<Vec<_>>());
            }
            Ok(map!(a.scalar_type()?, () => match &shifts {
                Some(shifts) => builder.factor_shifted::<T>(&analysis.0, &a.matrix()?, shifts.numbers()?),
                None => builder.factor(&analysis.0, &a.matrix()?),
            }?))
        })?;
        Ok(Self(Turns::new((factor, a))))
    }

    fn refactor(&self, py: Python, mut a: Sparse, shifts: Option<Array>) -> PyResult<()> {
        self.0.change(py, |(f, held)| {
            with!(f, f => match &shifts {
                Some(shifts) => f.refactor_shifted(&a.matrix()?, shifts.numbers()?),
                None => f.refactor(&a.matrix()?),
            })
            .map(|()| std::mem::swap(held, &mut a))
        })
    }

    fn solve(&self, py: Python, b: Array, mut x: Output) -> PyResult<()> {
        self.0.read(py, |(f, _)| with!(f, f => f.solve_into(&b.dense()?, &mut x.dense()?)))
    }

    fn solve_refined(&self, py: Python, b: Array) -> PyResult<Owned> {
        self.0.read(
            py,
            |(f, a)| with!(f, f => f.solve_refined(&a.matrix()?, &b.dense()?).map(solution)),
        )
    }

    fn inertia(&self, py: Python, verify: bool) -> PyResult<(usize, usize, usize)> {
        let inertia: Inertia = self.0.read(py, |(f, a)| {
            with!(f, f => if verify { f.verify_inertia(&a.matrix()?) } else { f.inertia() })
        })?;
        Ok((inertia.positive, inertia.negative, inertia.zero))
    }

    fn perturbed_pivots(&self, py: Python) -> PyResult<usize> {
        self.0.look(py, |(f, _)| with!(f, f => f.perturbed_pivots()))
    }

    fn growth(&self, py: Python) -> PyResult<f64> {
        self.0.read(py, |(f, _)| with!(f, f => f.growth()))
    }

    fn log_det(&self, py: Python) -> PyResult<f64> {
        self.0.read(py, |(f, _)| with!(f, f => f.log_det()))
    }

    fn lower(&self, py: Python) -> PyResult<Owned> {
        self.0.read(py, |(f, _)| with!(f, f => f.l().map(Owned::sparse)))
    }

    fn diagonal(&self, py: Python) -> PyResult<Owned> {
        self.0.read(py, |(f, _)| with!(f, f => f.d().map(Owned::vector)))
    }
}

type AnySemidefinite = any!(SemidefiniteCholesky);

#[pyclass(frozen, module = "cholla._native")]
pub struct Semidefinite(Turns<(AnySemidefinite, Sparse)>);

#[pymethods]
impl Semidefinite {
    #[new]
    fn new(py: Python, analysis: &Analysis, a: Sparse, tolerance: Option<f64>) -> PyResult<Self> {
        let builder = SemidefiniteCholesky::builder();
        let builder = optional(builder, tolerance, SemidefiniteCholeskyBuilder::tolerance);
        let factor = run(py, || {
            Ok(map!(a.scalar_type()?, () => builder.factor(&analysis.0, &a.matrix::<T>()?)?))
        })?;
        Ok(Self(Turns::new((factor, a))))
    }

    fn refactor(&self, py: Python, mut a: Sparse) -> PyResult<()> {
        self.0.change(py, |(f, held)| {
            with!(f, f => f.refactor(&a.matrix()?)).map(|()| std::mem::swap(held, &mut a))
        })
    }

    fn solve(&self, py: Python, b: Array, mut x: Output) -> PyResult<()> {
        self.0.read(py, |(f, _)| with!(f, f => f.solve_into(&b.dense()?, &mut x.dense()?)))
    }

    fn solve_refined(&self, py: Python, b: Array) -> PyResult<Owned> {
        self.0.read(
            py,
            |(f, a)| with!(f, f => f.solve_refined(&a.matrix()?, &b.dense()?).map(solution)),
        )
    }

    fn pinned_rows(&self, py: Python) -> PyResult<Owned> {
        self.0.read(py, |(f, _)| with!(f, f => f.pinned_rows().map(Owned::indices)))
    }

    fn null_space(&self, py: Python) -> PyResult<Owned> {
        self.0.read(py, |(f, _)| with!(f, f => f.null_space().map(Owned::dense)))
    }

    fn log_det(&self, py: Python) -> PyResult<f64> {
        self.0.read(py, |(f, _)| with!(f, f => f.log_det()))
    }
}
