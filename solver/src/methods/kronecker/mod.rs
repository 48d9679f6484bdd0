//! Matrices with Kronecker structure, which are solved with and never formed.

mod device;
mod formed;
mod inverse;
mod multiply;
mod sweep;
mod terms;

use cholla_kernels::magnitude::{Scale, exponent, largest, modulus, nearest};
use cholla_scheduler::Worker;
use cholla_support::memory;

use crate::accuracy::residual::worst_column;
use crate::accuracy::{
    SolveInPlace, System, WithSystem, refinement_methods, solve_methods, solve_out_of_place,
};
use crate::iterative::Operator;
use crate::matrix::lower_triangle;
use crate::{
    AnalysisBuilder, AsDense, AsMatrix, DenseMut, DenseRef, Error, Executor, MatrixRef, Phase,
    Result, Scalar, SparseMatrix,
};
use inverse::{Form, Inverse};
use terms::{Residuals, Term, Terms};

pub use multiply::{Kronmult, KronmultItem};

const MOST_FACTORS: usize = 6;

/// Below so many unknowns a solve takes under 100 µs, and wakes no thread.
const LEAST_SHARED: usize = 1 << 13;

fn check_factor_count(count: usize) -> Result<()> {
    let is_valid = (1..=MOST_FACTORS).contains(&count);
    Error::check_option("number of Kronecker factors", is_valid, "there must be one to six")
}

/// The options of a [`Kronecker`] solver.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct KroneckerBuilder {
    analysis: AnalysisBuilder,
}

impl KroneckerBuilder {
    /// The executor and the memory limit, and the ordering of the matrices that stay sparse.
    pub fn analysis(mut self, options: AnalysisBuilder) -> Self {
        self.analysis = options;
        self
    }

    /// See [`Kronecker::product`].
    pub fn product<T: Scalar>(&self, factors: &[impl AsMatrix<T>]) -> Result<Kronecker<T>> {
        let factors = self.lower_triangles(factors.iter().map(AsMatrix::as_matrix).collect())?;
        self.finish(&factors, vec![(0..factors.len()).map(Some).collect()], Inverse::product)
    }

    /// See [`Kronecker::sum`].
    pub fn sum<T: Scalar>(&self, factors: &[impl AsMatrix<T>]) -> Result<Kronecker<T>> {
        let factors = self.lower_triangles(factors.iter().map(AsMatrix::as_matrix).collect())?;
        let term = |k: usize| (0..factors.len()).map(|index| (index == k).then_some(k)).collect();
        self.finish(&factors, (0..factors.len()).map(term).collect(), Inverse::sum)
    }

    /// See [`Kronecker::pair`].
    pub fn pair<T: Scalar, A: AsMatrix<T> + ?Sized>(
        &self,
        a1: &A,
        b2: &A,
        b1: &A,
        a2: &A,
    ) -> Result<Kronecker<T>> {
        let factors = self.lower_triangles([a1, b2, b1, a2].map(A::as_matrix).to_vec())?;
        for (index, what) in [(2, "rows of B1, as of A1"), (3, "rows of A2, as of B2")] {
            let (expected, found) = (factors[index - 2].rows(), factors[index].rows());
            Error::check_size(what, expected, found).map_err(Error::in_matrix(index))?;
        }
        self.finish(&factors, vec![vec![Some(0), Some(1)], vec![Some(2), Some(3)]], Inverse::pair)
    }

    fn lower_triangles<T: Scalar>(&self, all: Vec<MatrixRef<T>>) -> Result<Vec<SparseMatrix<T>>> {
        check_factor_count(all.len())?;
        self.analysis.chosen_executor().inner().enter(true, |worker| {
            let lower = |index| lower_triangle(all[index], worker).map_err(Error::in_matrix(index));
            (0..all.len()).map(lower).collect()
        })
    }

    /// The first factors have the orders of the indices.
    fn finish<T: Scalar>(
        &self,
        factors: &[SparseMatrix<T>],
        terms: Vec<Term>,
        invert: fn(&[SparseMatrix<T>], &AnalysisBuilder) -> inverse::Inverted<T>,
    ) -> Result<Kronecker<T>> {
        let orders: Vec<_> = factors[..terms[0].len()].iter().map(SparseMatrix::rows).collect();
        let order = orders.iter().copied().fold(1, usize::saturating_mul);
        Error::check_limit("rows of a Kronecker product", order as u64, crate::MAX_ORDER)?;
        let executor = self.analysis.chosen_executor();
        let inverse = if order == 0 {
            Inverse::of_factors(Vec::new())?
        } else if let Some(inverse) = invert(factors, &self.analysis)? {
            inverse
        } else {
            Inverse::of_factors(vec![formed::factor(factors, &orders, &terms, &self.analysis)?])?
        };
        let terms = Terms::new(factors, orders, terms, executor.inner())?;
        Ok(Kronecker { executor, order, terms, inverse })
    }
}

/// A Hermitian positive definite matrix Q with Kronecker structure, ready to solve with.
///
/// The index of the last factor varies fastest, as in NumPy's `kron`. Each factor is Hermitian, and may
/// hold one triangle or both. Q is also an [`Operator`], and its inverse a
/// [`Preconditioner`](crate::iterative::Preconditioner). In the solves and the condition estimate, A stands
/// for Q, whose norm is taken as in [`backward_error`](Self::backward_error).
///
/// A sum or a pair that is too badly scaled to diagonalise, as with large penalties, is formed and
/// factored as a sparse matrix.
///
/// ```
/// // The Laplacian on a 20³ grid, from that of a line.
/// let entries = (0..20).map(|i| (i, i, 2.0)).chain((1..20).map(|i| (i, i - 1, -1.0)));
/// let line = cholla::SparseMatrix::from_triplets(20, 20, entries)?;
/// let q = cholla::Kronecker::sum(&[&line, &line, &line])?;
/// let b = vec![1.0; 8000];
/// let x = q.solve(&b)?;
/// assert!(cholla::backward_error(&cholla::generate::poisson3d::<f64>(20)?, &x, &b)? < 1e-14);
/// assert!((q.log_det()? - 13463.730367841237).abs() < 1e-8);
/// # Ok::<(), cholla::Error>(())
/// ```
pub struct Kronecker<T: Scalar> {
    executor: Executor,
    order: usize,
    terms: Terms<T>,
    inverse: Inverse<T>,
}

impl Kronecker<f64> {
    /// The options, which serve any scalar type.
    pub fn builder() -> KroneckerBuilder {
        KroneckerBuilder::default()
    }
}

impl<T: Scalar> Kronecker<T> {
    /// Q = A₁ ⊗ … ⊗ A_d, from the sparse factors of one to six positive definite matrices.
    pub fn product(factors: &[impl AsMatrix<T>]) -> Result<Self> {
        Kronecker::builder().product(factors)
    }

    /// Q = Σ I ⊗ … ⊗ Aₖ ⊗ … ⊗ I, from the eigenvectors of one to six matrices of order at most 4096.
    /// Only Q need be positive definite.
    pub fn sum(factors: &[impl AsMatrix<T>]) -> Result<Self> {
        Kronecker::builder().sum(factors)
    }

    /// Q = A₁ ⊗ B₂ + B₁ ⊗ A₂, from one sparse factor for each row of A₁. A₁ and the positive definite
    /// B₁ have a small order, at most 4096; A₂ and B₂ may be large.
    pub fn pair<A: AsMatrix<T> + ?Sized>(a1: &A, b2: &A, b1: &A, a2: &A) -> Result<Self> {
        Kronecker::builder().pair(a1, b2, b1, a2)
    }

    /// The number of rows of Q.
    pub fn order(&self) -> usize {
        self.order
    }

    /// The natural logarithm of the determinant of Q.
    pub fn log_det(&self) -> Result<f64> {
        Ok(self.inverse.log_det)
    }

    /// Whether rounding alone could have made a pivot positive, or an eigenvalue of a dense factor. Q is
    /// then singular, and is refused unless the options [allow](AnalysisBuilder::allow_singular) it.
    pub fn has_weak_pivot(&self) -> bool {
        let factors = match &self.inverse.form {
            Form::Product(factors) => factors,
            Form::Pair { blocks, .. } => blocks.factors(),
            Form::Sum { .. } => &[],
        };
        let mut pivots = factors.iter().filter_map(|factor| factor.weakest_pivot());
        self.inverse.accuracy.error >= 1.0 || pivots.any(|pivot| pivot.is_rounding())
    }

    solve_methods!();
    refinement_methods!();

    fn enter<R>(&self, work: impl FnOnce(&Worker) -> R) -> R {
        self.executor.inner().enter(self.order < LEAST_SHARED, work)
    }

    fn solve_columns(&self, b: DenseRef<T>, mut x: DenseMut<T>) -> Result<()> {
        let (mut work, mut buffers) = (memory::zeroed(self.order)?, Default::default());
        let steps = self.inverse.accuracy.steps::<T>();
        let mut correction = memory::zeroed(if steps > 0 { self.order } else { 0 })?;
        // B is finite, so a number that is not comes from the solve.
        let mut apply = |x: &mut [T]| {
            let result = self.inverse.apply(x, &mut work, &mut buffers, self.executor.inner());
            result.map_err(|error| match error.without_matrix() {
                Error::NotFinite { .. } => Error::Overflow,
                error => error,
            })
        };
        self.executor.in_phase(Phase::Solve, |progress| {
            (0..x.columns()).try_for_each(|column| {
                progress.advance(if column == 0 { 0.0 } else { 1.0 / x.columns() as f64 });
                progress.check()?;
                x.with_column(column, |x| {
                    let b = b.column(column)?;
                    x.copy_from_slice(&b);
                    apply(x)?;
                    for _ in 0..steps {
                        self.enter(|worker| self.terms.multiply(x, &mut correction, worker))?;
                        correction.iter_mut().zip(b.iter()).for_each(|(r, &b)| *r = b - *r);
                        apply(&mut correction)?;
                        x.iter_mut().zip(&correction).for_each(|(x, &more)| *x += more);
                    }
                    x.as_dense().check_finite("the solution").map_err(|_| Error::Overflow)
                })
            })
        })
    }

    /// ‖b − Q·x‖ / (‖Q‖·‖x‖ + ‖b‖) in the infinity norm, the worst over the columns. For ‖Q‖ it takes the
    /// sum of the norms of Q's terms, which is the same unless they cancel.
    pub fn backward_error(
        &self,
        x: &(impl AsDense<T> + ?Sized),
        b: &(impl AsDense<T> + ?Sized),
    ) -> Result<f64> {
        let (norm, mut product) = (self.terms.norm(), memory::zeroed(self.order)?);
        let scale_q = Scale::new(-exponent(norm));
        let sizes = (self.order, scale_q.of(norm).re, exponent(norm));
        worst_column(sizes, x.as_dense(), b.as_dense(), &mut |(x, scale_x), (b, scale_b)| {
            let x = memory::collect(x.iter().map(|&x| nearest(scale_x.of(x))))?;
            self.apply(&x, &mut product)?;
            product.as_dense().check_finite("the product").map_err(|_| Error::Overflow)?;
            let residual = |(&b, &y): (&T, &T)| modulus(scale_b.of(b) - scale_q.of(y));
            Ok(largest(b.iter().zip(&product).map(residual)))
        })
    }
}

impl<T: Scalar> Operator<T> for Kronecker<T> {
    fn apply(&self, x: &[T], y: &mut [T]) -> Result<()> {
        Error::check_size("rows of the vector", self.order, x.len())?;
        Error::check_size("rows of the product", self.order, y.len())?;
        self.enter(|worker| self.terms.multiply(x, y, worker))
    }
}

impl<T: Scalar> SolveInPlace<T> for Kronecker<T> {
    type Matrix<'a> = ();

    fn apply_inverse(&self, b: Option<DenseRef<T>>, x: DenseMut<T>) -> Result<()> {
        solve_out_of_place(self.order, b, x, &|b, x| self.solve_columns(b, x))
    }

    fn with_system(&self, (): (), body: WithSystem<T>) -> Result<()> {
        let (mut equations, diagonal) = Residuals::new(self)?;
        body(&mut System::new(&mut equations, diagonal, self.executor.inner())?)
    }
}

debug_summary!(Kronecker<T: Scalar>, |own| order: own.order);
