//! Incomplete factors, conjugate gradients, modes and exponentials.

use cholla::iterative::{
    ConjugateGradients, HermitianOperator, Identity, ModesBuilder, Operator, Preconditioner,
    Verification,
};
use cholla::{AsDense, Complex64, DoubleScalar, Error, IncompleteCholesky, Result, Scalar};
use numpy::{Element, PyArray1};
use pyo3::prelude::*;

use crate::analysis::{Options, optional};
use crate::arrays::{Array, Output, Owned, Sparse};
use crate::call::{call_back, run};
use crate::cholesky::{Cholesky, Mixed, solution};
use crate::compressed::Compressed;
use crate::indefinite::{Ldlt, Semidefinite};
use crate::kronecker::Kronecker;
use crate::normal::Normal;
use crate::turns::Turns;
use crate::typed::{Typed, any, map, with, with_double};

type AnyIncomplete = any!(IncompleteCholesky);

#[pyclass(frozen, module = "cholla._native")]
pub struct Incomplete(Turns<AnyIncomplete>);

#[pymethods]
impl Incomplete {
    #[new]
    fn new(py: Python, a: Sparse, fill_level: usize, options: &Options) -> PyResult<Self> {
        let builder = IncompleteCholesky::builder().analysis(options.analysis.clone());
        let builder = builder.fill_level(fill_level);
        let factor = || Ok(map!(a.scalar_type()?, () => builder.factor(&a.matrix::<T>()?)?));
        run(py, factor).map(|factor| Self(Turns::new(factor)))
    }

    fn refactor(&self, py: Python, a: Sparse) -> PyResult<()> {
        self.0.change(py, |f| with!(f, f => f.refactor(&a.matrix()?)))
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

    fn nnz_l(&self, py: Python) -> PyResult<u64> {
        self.0.look(py, |f| with!(f, f => f.nnz_l()))
    }

    fn shift(&self, py: Python) -> PyResult<f64> {
        self.0.read(py, |f| with!(f, f => f.shift()))
    }

    fn permutation(&self, py: Python) -> PyResult<Owned> {
        self.0.read(py, |f| with!(f, f => f.permutation().map(Owned::indices)))
    }

    fn lower(&self, py: Python) -> PyResult<Owned> {
        self.0.read(py, |f| with!(f, f => f.l().map(Owned::sparse)))
    }
}

/// A Python function from a vector to another of its length and type. It gets a copy, which it may keep.
fn function<T: Scalar + Element>(function: &Py<PyAny>) -> impl Fn(&[T], &mut [T]) -> Result<()> {
    |x, y| {
        call_back(|py| {
            let result: Array =
                function.bind(py).call1((PyArray1::from_slice(py, x),))?.extract()?;
            Ok(result.numbers().and_then(|result| {
                let (expected, found) = (y.len(), result.len());
                let mismatch = Error::SizeMismatch { what: "rows of a product", expected, found };
                (expected == found).then(|| y.copy_from_slice(result)).ok_or(mismatch)
            }))
        })?
    }
}

#[derive(FromPyObject)]
pub enum Product {
    Matrix(Sparse),
    Function(Py<PyAny>),
}

#[derive(FromPyObject)]
pub enum Inverse {
    Cholesky(Py<Cholesky>),
    Ldlt(Py<Ldlt>),
    Semidefinite(Py<Semidefinite>),
    Mixed(Py<Mixed>),
    Compressed(Py<Compressed>),
    Normal(Py<Normal>),
    Kronecker(Py<Kronecker>),
    Incomplete(Py<Incomplete>),
    Function(Py<PyAny>),
}

struct System<'a> {
    a: &'a Product,
    b: &'a Array,
    x: &'a mut Output,
    executor: &'a cholla::Executor,
    method: ConjugateGradients,
}

impl System<'_> {
    fn solve<T: Scalar + Element>(self, inverse: &dyn Preconditioner<T>) -> Result<(usize, f64)> {
        let a: &dyn Operator<T> = match self.a {
            Product::Matrix(a) => &HermitianOperator::with_executor(&a.matrix()?, self.executor)?,
            Product::Function(a) => &function(a),
        };
        let end = self.method.improve(a, inverse, &self.b.dense()?, &mut self.x.dense()?)?;
        Ok((end.iterations(), end.residual()))
    }
}

/// Improves the guess in `x`, and returns the iterations and the residual.
#[pyfunction]
pub fn pcg(
    py: Python,
    a: Product,
    preconditioner: Option<Inverse>,
    b: Array,
    mut x: Output,
    limits: (f64, usize),
    options: &Options,
) -> PyResult<(usize, f64)> {
    let (executor, method) = (&options.executor, ConjugateGradients::new());
    let method = method.executor(executor).tolerance(limits.0).max_iterations(limits.1);
    let system = System { a: &a, b: &b, x: &mut x, executor, method };
    match &preconditioner {
        Some(Inverse::Ldlt(f)) => f.get().0.read(py, |(f, _)| with!(f, f => system.solve::<T>(f))),
        Some(Inverse::Semidefinite(f)) => {
            f.get().0.read(py, |(f, _)| with!(f, f => system.solve::<T>(f)))
        }
        Some(Inverse::Mixed(f)) => f.get().0.read(py, |f| with_double!(f, f => system.solve(f))),
        Some(Inverse::Compressed(f)) => {
            f.get().0.read(py, |own| with_double!(&own.factor, f => system.solve(f)))
        }
        Some(Inverse::Normal(f)) => f.get().0.read(py, |f| with!(f, f => system.solve::<T>(f))),
        Some(Inverse::Kronecker(q)) => run(py, || with!(&q.get().0, q => system.solve::<T>(q))),
        Some(Inverse::Cholesky(f)) => f.get().0.read(py, |f| with!(f, f => system.solve::<T>(f))),
        Some(Inverse::Incomplete(f)) => f.get().0.read(py, |f| with!(f, f => system.solve::<T>(f))),
        Some(Inverse::Function(f)) => {
            run(py, || with!(b.scalar_type()?, () => system.solve::<T>(&function(f))))
        }
        None => run(py, || with!(b.scalar_type()?, () => system.solve::<T>(&Identity))),
    }
}

/// The dictionary that `cholla.modes` fills.
#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub struct Search {
    count: usize,
    near: Option<f64>,
    verify: Option<bool>,
    block_size: Option<usize>,
    start: Option<Array>,
    tolerance: f64,
    max_iterations: usize,
}

/// (eigenvalues, vectors, residuals, iterations, is verified, is buckling).
type FoundModes = (Owned, Owned, Owned, usize, bool, bool);

#[pyfunction]
pub fn modes(
    py: Python,
    stiffness: Sparse,
    mass: Option<Sparse>,
    search: Search,
    options: &Options,
) -> PyResult<FoundModes> {
    run(py, || match stiffness.scalar_type()? {
        Typed::ComplexDouble(()) => search.run::<Complex64>(&stiffness, mass.as_ref(), options),
        _ => search.run::<f64>(&stiffness, mass.as_ref(), options),
    })
}

impl Search {
    fn run<T: DoubleScalar + Element>(
        &self,
        stiffness: &Sparse,
        mass: Option<&Sparse>,
        options: &Options,
    ) -> Result<FoundModes> {
        let mass = mass.map(Sparse::matrix).transpose()?;
        let start = self.start.as_ref().map(Array::numbers).transpose()?;
        let mut builder = ModesBuilder::<T>::new().analysis(options.analysis.clone());
        builder = builder.tolerance(self.tolerance).max_iterations(self.max_iterations);
        builder = optional(builder, mass.as_ref(), ModesBuilder::mass);
        builder = optional(builder, start, ModesBuilder::start);
        builder = optional(builder, self.block_size, ModesBuilder::block_size);
        builder = optional(builder, self.verify, ModesBuilder::verify);
        let modes = match self.near {
            Some(target) => builder.near(&stiffness.matrix()?, target, self.count),
            None => builder.lowest(&stiffness.matrix()?, self.count),
        }?;
        Ok((
            Owned::vector(modes.eigenvalues().to_vec()),
            Owned::dense(modes.vectors().as_dense().to_matrix()?),
            Owned::vector(modes.residuals().to_vec()),
            modes.iterations(),
            matches!(modes.verification(), Verification::Verified { .. }),
            modes.is_buckling(),
        ))
    }
}

#[pyclass(frozen, module = "cholla._native")]
pub struct Evolution(cholla::iterative::Evolution);

#[pymethods]
impl Evolution {
    #[new]
    fn new(
        py: Python,
        stiffness: Sparse,
        mass: Option<Sparse>,
        time: f64,
        limits: (f64, usize),
        options: &Options,
    ) -> PyResult<Self> {
        run(py, || {
            let mass = mass.as_ref().map(Sparse::matrix).transpose()?;
            let builder =
                cholla::iterative::Evolution::builder().analysis(options.analysis.clone());
            let builder = builder.tolerance(limits.0).max_iterations(limits.1);
            let builder = optional(builder, mass.as_ref(), |builder, mass| builder.mass(mass));
            builder.factor(&stiffness.matrix()?, time).map(Self)
        })
    }

    fn phi(&self, py: Python, k: usize, v: Array, mut y: Output) -> PyResult<()> {
        run(py, || self.0.phi_into(k, &v.dense()?, &mut y.dense()?).map(drop))
    }
}
