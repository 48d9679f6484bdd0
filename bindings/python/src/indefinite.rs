//! Factors of indefinite and of singular matrices.
//!
//! Each holds the package's private copy of its matrix, to refine against. The two change in one
//! turn, so a solve never sees one without the other.

use cholla::{
    Error, Inertia, LdltBuilder, Result, SemidefiniteCholesky, SemidefiniteCholeskyBuilder, Sign,
    Symmetry,
};
use pyo3::prelude::*;

use crate::analysis::{Analysis, optional, positions};
use crate::arrays::{Array, Output, Owned, Sparse};
use crate::call::run;
use crate::cholesky::{selection, solution};
use crate::saving::{Destination, save};
use crate::turns::Turns;
use crate::typed::{any, map, with};

type AnyLdlt = any!(cholla::Ldlt);

#[pyclass(frozen, module = "cholla._native")]
pub struct Ldlt(pub Turns<(AnyLdlt, Option<Sparse>)>);

/// The matrix of a factor, which one from a file may lack.
fn kept(matrix: &Option<Sparse>) -> Result<&Sparse> {
    let reason = "the factor was saved without its matrix, which it needs to refine or verify";
    matrix.as_ref().ok_or_else(|| Error::InvalidOption { option: "request", reason: reason.into() })
}

fn sign(number: &f64) -> Sign {
    match number {
        0.0 => Sign::Either,
        ..0.0 => Sign::Negative,
        _ => Sign::Positive,
    }
}

/// The options of the pivots. Each that is not given keeps the library's default.
#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub struct Pivoting {
    stability_threshold: Option<f64>,
    null_threshold: Option<f64>,
    signs: Option<Array>,
    pivot_threshold: Option<f64>,
    pivot_replacement: Option<f64>,
}

impl Pivoting {
    pub fn builder(&self) -> Result<LdltBuilder> {
        let mut builder = cholla::Ldlt::builder();
        builder = optional(builder, self.stability_threshold, LdltBuilder::stability_threshold);
        builder = optional(builder, self.null_threshold, LdltBuilder::null_threshold);
        builder = optional(builder, self.pivot_threshold, LdltBuilder::pivot_threshold);
        builder = optional(builder, self.pivot_replacement, LdltBuilder::pivot_replacement);
        Ok(match &self.signs {
            Some(signs) => builder.signs(signs.numbers()?.iter().map(sign).collect()),
            None => builder,
        })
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
        pivoting: Pivoting,
    ) -> PyResult<Self> {
        let factor = run(py, || {
            let builder = pivoting.builder()?;
            Ok(map!(a.scalar_type()?, () => match &shifts {
                Some(shifts) => builder.factor_shifted::<T>(&analysis.0, &a.matrix()?, shifts.numbers()?),
                None => builder.factor(&analysis.0, &a.matrix()?),
            }?))
        })?;
        Ok(Self(Turns::new((factor, Some(a)))))
    }

    fn dtype(&self, py: Python) -> PyResult<&'static str> {
        self.0.look(py, |(f, _)| f.dtype())
    }

    /// Gives a loaded factor the matrix that was saved with it.
    fn keep(&self, py: Python, a: Sparse) -> PyResult<()> {
        self.0.change(py, |(_, held)| Ok(held.replace(a))).map(drop)
    }

    fn refactor(&self, py: Python, a: Sparse, shifts: Option<Array>) -> PyResult<()> {
        let earlier = self.0.change(py, |(f, held)| {
            with!(f, f => match &shifts {
                Some(shifts) => f.refactor_shifted(&a.matrix()?, shifts.numbers()?),
                None => f.refactor(&a.matrix()?),
            })?;
            Ok(held.replace(a))
        });
        earlier.map(drop)
    }

    fn solve(&self, py: Python, b: Array, mut x: Output) -> PyResult<()> {
        self.0.read(py, |(f, _)| with!(f, f => f.solve_into(&b.dense()?, &mut x.dense()?)))
    }

    fn generalized_inverse(&self, py: Python, b: Array, mut x: Output) -> PyResult<()> {
        self.0.read(
            py,
            |(f, _)| with!(f, f => f.generalized_inverse_into(&b.dense()?, &mut x.dense()?)),
        )
    }

    fn solve_refined(&self, py: Python, b: Array) -> PyResult<Owned> {
        self.0.read(
            py,
            |(f, a)| with!(f, f => f.solve_refined(&kept(a)?.matrix()?, &b.dense()?).map(solution)),
        )
    }

    /// The solution, its steps, and its normwise and componentwise backward errors.
    fn solve_within(
        &self,
        py: Python,
        b: Array,
        tolerance: f64,
        max_steps: usize,
    ) -> PyResult<(Owned, usize, f64, f64)> {
        self.0.read(py, |(f, a)| {
            with!(f, f => {
                let x = f.solve_within(&kept(a)?.matrix()?, &b.dense()?, tolerance, max_steps)?;
                let (normwise, componentwise) = (x.backward_error(), x.componentwise_backward_error());
                let steps = x.steps();
                Ok((solution(x), steps, normwise, componentwise))
            })
        })
    }

    fn inertia(&self, py: Python, verify: bool) -> PyResult<(usize, usize, usize)> {
        let inertia: Inertia = self.0.read(py, |(f, a)| {
            with!(f, f => if verify { f.verify_inertia(&kept(a)?.matrix()?) } else { f.inertia() })
        })?;
        Ok((inertia.positive, inertia.negative, inertia.zero))
    }

    fn check_inertia(&self, py: Python) -> PyResult<f64> {
        self.0.read(py, |(f, a)| with!(f, f => f.check_inertia(&kept(a)?.matrix()?)))
    }

    fn is_symmetric(&self, py: Python) -> PyResult<bool> {
        self.0.look(py, |(f, _)| with!(f, f => f.symmetry() == Symmetry::Symmetric))
    }

    /// Whether one triangle stands for a complex symmetric matrix.
    fn is_marked_symmetric(&self, py: Python) -> PyResult<bool> {
        self.0.look(py, |(f, a)| {
            a.as_ref().map_or(with!(f, f => f.symmetry()), Sparse::symmetry) == Symmetry::Symmetric
        })
    }

    fn set_stability_threshold(&self, py: Python, threshold: f64) -> PyResult<()> {
        self.0.change(py, |(f, _)| with!(f, f => f.set_stability_threshold(threshold)))
    }

    fn rank(&self, py: Python) -> PyResult<usize> {
        self.0.read(py, |(f, _)| with!(f, f => f.rank()))
    }

    fn null_space(&self, py: Python) -> PyResult<Owned> {
        self.0.read(py, |(f, _)| with!(f, f => f.null_space().map(Owned::dense)))
    }

    fn delayed_pivots(&self, py: Python) -> PyResult<u64> {
        self.0.look(py, |(f, _)| with!(f, f => f.delayed_pivots()))
    }

    fn two_by_two_pivots(&self, py: Python) -> PyResult<usize> {
        self.0.read(py, |(f, _)| Ok(with!(f, f => f.two_by_two_pivots())))
    }

    fn stored_entries(&self, py: Python) -> PyResult<u64> {
        self.0.read(py, |(f, _)| Ok(with!(f, f => f.stored_entries())))
    }

    fn factor_bytes(&self, py: Python) -> PyResult<u64> {
        self.0.read(py, |(f, _)| Ok(with!(f, f => f.factor_bytes())))
    }

    /// As a vector of one number.
    fn determinant_sign(&self, py: Python) -> PyResult<Owned> {
        self.0.read(py, |(f, _)| with!(f, f => Ok(Owned::vector(vec![f.determinant_sign()?]))))
    }

    fn permutation(&self, py: Python) -> PyResult<Owned> {
        self.0.read(py, |(f, _)| with!(f, f => f.permutation().map(Owned::indices)))
    }

    fn block_diagonal(&self, py: Python) -> PyResult<Owned> {
        self.0.read(py, |(f, _)| with!(f, f => f.block_diagonal().map(Owned::sparse)))
    }

    fn selected_inverse(&self, py: Python, pattern: Option<Sparse>) -> PyResult<Owned> {
        self.0.read(py, |(f, _)| with!(f, f => selection(&f.selected_inverse()?, pattern.as_ref())))
    }

    fn inverse_diagonal(&self, py: Python) -> PyResult<Owned> {
        self.0.read(py, |(f, _)| {
            with!(f, f => match f.symmetry() {
                Symmetry::Hermitian => f.selected_inverse()?.diagonal().map(Owned::vector),
                Symmetry::Symmetric => f.selected_inverse()?.complex_diagonal().map(Owned::vector),
            })
        })
    }

    fn inverse_entries(&self, py: Python, rows: Array, columns: Array) -> PyResult<Owned> {
        self.0.read(py, |(f, _)| {
            with!(f, f => f.inverse_entries(&positions(&rows, &columns)?).map(Owned::vector))
        })
    }

    fn perturbed_pivots(&self, py: Python) -> PyResult<usize> {
        self.0.look(py, |(f, _)| with!(f, f => f.perturbed_pivots()))
    }

    fn perturbed_rows(&self, py: Python) -> PyResult<Owned> {
        self.0.read(py, |(f, _)| with!(f, f => f.perturbed_rows().map(Owned::indices)))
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

    fn condition(&self, py: Python) -> PyResult<f64> {
        self.0.read(py, |(f, a)| with!(f, f => f.condition(&kept(a)?.matrix()?)))
    }

    fn save(&self, py: Python, destination: Destination) -> PyResult<()> {
        self.0.read(py, |(f, a)| with!(f, f => save!(destination, f, a, T)))
    }
}

type AnySemidefinite = any!(SemidefiniteCholesky);

#[pyclass(frozen, module = "cholla._native")]
pub struct Semidefinite(pub Turns<(AnySemidefinite, Option<Sparse>)>);

#[pymethods]
impl Semidefinite {
    #[new]
    fn new(py: Python, analysis: &Analysis, a: Sparse, threshold: Option<f64>) -> PyResult<Self> {
        let builder = SemidefiniteCholesky::builder();
        let builder = optional(builder, threshold, SemidefiniteCholeskyBuilder::pivot_threshold);
        let factor = run(py, || {
            Ok(map!(a.scalar_type()?, () => builder.factor(&analysis.0, &a.matrix::<T>()?)?))
        })?;
        Ok(Self(Turns::new((factor, Some(a)))))
    }

    fn dtype(&self, py: Python) -> PyResult<&'static str> {
        self.0.look(py, |(f, _)| f.dtype())
    }

    /// Gives a loaded factor the matrix that was saved with it.
    fn keep(&self, py: Python, a: Sparse) -> PyResult<()> {
        self.0.change(py, |(_, held)| Ok(held.replace(a))).map(drop)
    }

    fn refactor(&self, py: Python, a: Sparse) -> PyResult<()> {
        let earlier = self.0.change(py, |(f, held)| {
            with!(f, f => f.refactor(&a.matrix()?)).map(|()| held.replace(a))
        });
        earlier.map(drop)
    }

    fn solve(&self, py: Python, b: Array, mut x: Output) -> PyResult<()> {
        self.0.read(
            py,
            |(f, _)| with!(f, f => f.generalized_inverse_into(&b.dense()?, &mut x.dense()?)),
        )
    }

    fn solve_refined(&self, py: Python, b: Array) -> PyResult<Owned> {
        self.0.read(
            py,
            |(f, a)| with!(f, f => f.solve_refined(&kept(a)?.matrix()?, &b.dense()?).map(solution)),
        )
    }

    fn pinned_rows(&self, py: Python) -> PyResult<Owned> {
        self.0.read(py, |(f, _)| with!(f, f => f.pinned_rows().map(Owned::indices)))
    }

    fn condition(&self, py: Python) -> PyResult<f64> {
        self.0.read(py, |(f, a)| with!(f, f => f.condition(&kept(a)?.matrix()?)))
    }

    fn save(&self, py: Python, destination: Destination) -> PyResult<()> {
        self.0.read(py, |(f, a)| with!(f, f => save!(destination, f, a, T)))
    }

    fn null_space(&self, py: Python) -> PyResult<Owned> {
        self.0.read(py, |(f, _)| with!(f, f => f.null_space().map(Owned::dense)))
    }

    fn log_pseudo_det(&self, py: Python) -> PyResult<f64> {
        self.0.read(py, |(f, _)| with!(f, f => f.log_pseudo_det()))
    }

    fn solve_minimum_norm(&self, py: Python, b: Array) -> PyResult<Owned> {
        self.0.read(py, |(f, _)| with!(f, f => f.solve_minimum_norm(&b.dense()?).map(Owned::dense)))
    }

    fn sample(&self, py: Python, draws: Array) -> PyResult<Owned> {
        self.0.read(py, |(f, _)| with!(f, f => f.sample(&draws.dense()?).map(Owned::dense)))
    }

    fn selected_inverse(&self, py: Python, pattern: Option<Sparse>) -> PyResult<Owned> {
        self.0.read(py, |(f, _)| with!(f, f => selection(&f.selected_inverse()?, pattern.as_ref())))
    }

    fn inverse_diagonal(&self, py: Python) -> PyResult<Owned> {
        self.0.read(py, |(f, _)| with!(f, f => f.inverse_diagonal().map(Owned::vector)))
    }

    fn inverse_entries(&self, py: Python, rows: Array, columns: Array) -> PyResult<Owned> {
        self.0.read(py, |(f, _)| {
            with!(f, f => f.inverse_entries(&positions(&rows, &columns)?).map(Owned::vector))
        })
    }

    fn log_det(&self, py: Python) -> PyResult<f64> {
        self.0.read(py, |(f, _)| with!(f, f => f.log_det()))
    }
}
