//! Iterative refinement: Higham, Accuracy and Stability of Numerical Algorithms (2002), chapter 12.
//! A step takes one solve and one product for each column.
//!
//! A factor with replaced pivots, or in lower precision, may be far off in a few directions. Plain
//! steps then crawl or diverge, and flexible GMRES takes over, which needs about one step for each.

mod contraction;
mod factors;
mod fit;
mod small_rows;
mod steps;

use crate::error::Unfinished;
use crate::matrix::{AnalysedPattern, HermitianProduct, ValueScratch};
use crate::{Analysis, AsDense, AsDenseMut, DenseMut, DenseRef, Error, MatrixRef, Result, Scalar};
pub(crate) use contraction::{Contraction, contraction};
pub(crate) use fit::{BAND, Scales};
pub(crate) use steps::Refiner;

/// The most solves for one column: six full cycles of GMRES.
pub(crate) const MOST_STEPS: usize = 300;

/// Replaces B by roughly A⁻¹·B.
pub(crate) type Approximate<'a, T> = &'a dyn Fn(DenseMut<T>) -> Result<()>;

/// A square matrix, known by its residuals.
pub(crate) trait Equations<T> {
    /// Sets r to b − A·x, where no b stands for zero, and `sizes` to |A|·|x|.
    fn residual(&mut self, b: Option<&[T]>, x: &[T], r: &mut [T], sizes: &mut [f64]);
}

impl<T: Scalar> Equations<T> for HermitianProduct<'_, T> {
    fn residual(&mut self, b: Option<&[T]>, x: &[T], r: &mut [T], sizes: &mut [f64]) {
        HermitianProduct::residual(self, b, x, r, sizes);
    }
}

/// The product with numbers in the pattern's storage order, which must be finite, and its scales.
pub(crate) fn hermitian_equations<'a, T: Scalar>(
    pattern: &'a AnalysedPattern,
    values: &'a [T],
    executor: &'a cholla_scheduler::Executor,
) -> Result<(HermitianProduct<'a, T>, Scales)> {
    let (mut product, diagonal) = HermitianProduct::new(pattern, values, executor)?;
    let scales = Scales::new(&mut product, executor, diagonal)?;
    if scales.norm == f64::MAX {
        pattern.check_finite(values)?;
    }
    Ok((product, scales))
}

/// A solution that has been refined, and how that went.
#[derive(Clone, Debug)]
pub struct Refined<X> {
    solution: X,
    steps: usize,
    backward_error: f64,
}

impl<X> Refined<X> {
    pub(crate) fn new(solution: X, steps: usize, backward_error: f64) -> Self {
        Self { solution, steps, backward_error }
    }

    /// The solution.
    pub fn solution(&self) -> &X {
        &self.solution
    }

    /// Gives up the solution.
    pub fn into_solution(self) -> X {
        self.solution
    }

    /// The solves after the first, in the column that took most.
    pub fn steps(&self) -> usize {
        self.steps
    }

    /// The normwise [backward error](crate::backward_error) of the worst column.
    pub fn backward_error(&self) -> f64 {
        self.backward_error
    }
}

/// Solves A·X = B with `solve`, and refines X against `a` on the analysis's threads. It is fastest
/// for a matrix that is stored as the analysed one was.
pub(crate) fn refine<T: Scalar, B: AsDense<T> + ?Sized>(
    analysis: &Analysis,
    a: MatrixRef<T>,
    b: &B,
    solve: Approximate<T>,
) -> Result<Refined<B::Owned>> {
    let (mut x, executor, mut outcome) = (b.zeros_like()?, analysis.executor(), Outcome::default());
    with_product(analysis, a, &mut |equations, scales| {
        let mut refiner = Refiner { equations, scales, executor, solve, most_steps: MOST_STEPS };
        outcome = refiner.solve_into(b.as_dense(), x.as_dense_mut())?;
        Ok(())
    })?;
    outcome.accept(x)
}

/// Replaces B by the best X that refinement finds, where A may be all but singular.
pub(crate) fn refine_roughly<T: Scalar>(
    analysis: &Analysis,
    a: MatrixRef<T>,
    mut b: DenseMut<T>,
    solve: Approximate<T>,
) -> Result<()> {
    let (given, executor) = (b.as_dense().to_matrix()?, analysis.executor());
    with_product(analysis, a, &mut |equations, scales| {
        let mut refiner = Refiner { equations, scales, executor, solve, most_steps: MOST_STEPS };
        refiner.solve_into(given.as_dense(), b.as_dense_mut()).map(drop)
    })
}

type WithProduct<'a, T> = &'a mut dyn FnMut(&mut dyn Equations<T>, &Scales) -> Result<()>;

/// Checks that `a` is finite, Hermitian and of the analysed order, and lends its product.
pub(crate) fn with_product<T: Scalar>(
    analysis: &Analysis,
    a: MatrixRef<T>,
    body: WithProduct<T>,
) -> Result<()> {
    let (executor, serial) = (analysis.executor(), analysis.plan().tasks.list.len() <= 1);
    let mut on = |pattern: &AnalysedPattern| {
        let scratch = &mut ValueScratch::default();
        let values = executor.enter(serial, |worker| pattern.values(a, scratch, worker))?;
        let (mut product, scales) = hermitian_equations(pattern, values, executor)?;
        body(&mut product, &scales)
    };
    match on(analysis.pattern()) {
        Err(Error::OutsidePattern { .. }) => {
            on(&executor.enter(serial, |worker| AnalysedPattern::new(a.pattern(), worker))?)
        }
        result => result,
    }
}

/// The worst figures of a refinement's columns.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Outcome {
    pub steps: usize,
    pub normwise: f64,
    componentwise: f64,
    /// The relative residual of a column that the matrix does not determine.
    undetermined: Option<f64>,
}

impl Outcome {
    pub fn is_converged<T: Scalar>(&self) -> bool {
        self.componentwise <= steps::tolerance::<T>() && self.undetermined.is_none()
    }

    /// Whether a column's backward error is small only because its x is huge.
    pub fn is_singular<T: Scalar>(&self) -> bool {
        self.componentwise <= steps::tolerance::<T>() && self.undetermined.is_some()
    }

    /// The solution, or the error that holds it.
    pub fn accept<T: Scalar, X: AsDense<T>>(self, x: X) -> Result<Refined<X>> {
        if self.is_converged::<T>() {
            return Ok(Refined::new(x, self.steps, self.normwise));
        }
        let (message, reached) = self.explain(steps::tolerance::<T>());
        Err(Unfinished::error(message, self.steps, reached, x.as_dense().to_matrix()?))
    }

    fn explain(&self, tolerance: f64) -> (String, f64) {
        let (error, plural) = (self.componentwise, if self.steps == 1 { "" } else { "s" });
        let start = format!("refinement did not converge: after {} step{plural}", self.steps);
        match self.undetermined.filter(|_| error <= tolerance) {
            Some(residual) => {
                let message = format!(
                    "{start} the solution is huge and has not settled, and the residual is \
                     {residual:.1e} of the right-hand side; the matrix is singular to working precision"
                );
                (message, residual)
            }
            None => {
                let message = format!(
                    "{start} the componentwise backward error is {error:.1e}, and the tolerance is \
                     {tolerance:.0e}"
                );
                (message, error)
            }
        }
    }
}

impl<T: Scalar> Refiner<'_, T> {
    /// Sets X, which has B's shape, to the best iterates, whether or not they are good enough.
    pub fn solve_into(&mut self, b: DenseRef<T>, mut x: DenseMut<T>) -> Result<Outcome> {
        Error::check_size("rows of the right-hand side", self.scales.weights.len(), b.rows())?;
        let mut worst = Outcome::default();
        if b.rows() == 0 {
            return Ok(worst);
        }
        let result = self.run(b, &mut x, true, &mut |column| {
            worst.steps = worst.steps.max(column.steps);
            worst.normwise = worst.normwise.max(column.fit.normwise);
            worst.componentwise = worst.componentwise.max(column.fit.componentwise);
            if !column.is_determined::<T>() {
                worst.undetermined.get_or_insert(column.fit.relative);
            }
        });
        match result {
            // If B is finite, the number is the iteration's own.
            Err(Error::NotFinite { .. } | Error::Overflow) => {
                b.check_finite("the right-hand side").and(Err(Error::Overflow))
            }
            result => result.map(|()| worst),
        }
    }
}
