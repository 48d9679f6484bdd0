//! min ‖A·x − b‖₂ by the corrected seminormal equations: Björck, Linear Algebra Appl. 88/89 (1987).
//!
//! The normal equations alone leave an error of κ²·ε in x. Each correction solves with them for
//! Aᴴ·(b − A·x), formed in that order, and gains that factor again, down to about the error of a QR
//! factorization. The backward error cannot show this, so the size of the corrections ends the steps.

use std::fmt;

use cholla_scheduler::memory;

use super::rectangle::{Sum, check_finite};
use super::{NormalEquations, NormalEquationsBuilder, Products};
use crate::iterative::Unfinished;
use crate::matrix::modulus;
use crate::mixed::power_of_two;
use crate::refinement::{Contraction, contraction};
use crate::{
    Analysis, AnalysisBuilder, AsDense, AsMatrix, DenseMatrix, DenseRef, Device, Error, MatrixRef,
    Real, Result, Scalar, SparseMatrix,
};

/// Corrections that halve each time reach the last bit within so many steps.
const MOST_STEPS: usize = 60;

/// Minimises ‖A·x − b‖₂ for an A with independent columns, and so with at least as many rows.
///
/// It factors Aᴴ·A, with any dense rows of A kept apart, and refines each solution on the residual
/// b − A·x. That serves while A, with its columns scaled alike, has a condition number below about
/// 10⁷, or 10³ in single precision.
///
/// ```
/// // The line through (0, 1), (1, 2) and (2, 4).
/// let entries = [(0, 0, 1.0), (1, 0, 1.0), (2, 0, 1.0), (1, 1, 1.0), (2, 1, 2.0)];
/// let a = cholla::SparseMatrix::<f64>::from_triplets(3, 2, entries)?;
/// let line = cholla::LeastSquares::new(&a)?.solve(&[1.0, 2.0, 4.0])?;
/// assert!((line.solution()[(1, 0)] - 1.5).abs() < 1e-15);
/// assert!((line.residual_norms()[0] - (1.0f64 / 6.0).sqrt()).abs() < 1e-15);
/// # Ok::<(), cholla::Error>(())
/// ```
pub struct LeastSquares<T: Scalar> {
    /// Of (A·S)ᴴ, where S has the `scales`.
    normal: NormalEquations<T>,
    /// Powers of two that bring each column's largest entry near one, so that no square overflows.
    scales: Vec<f64>,
}

/// The minimisers of a [`LeastSquares`] problem, and how well they fit.
#[derive(Clone, Debug)]
pub struct LeastSquaresSolution<T> {
    solution: DenseMatrix<T>,
    residual_norms: Vec<f64>,
    steps: usize,
    backward_error: f64,
}

/// The options of [`LeastSquares`].
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct LeastSquaresBuilder(NormalEquationsBuilder);

impl LeastSquaresBuilder {
    /// The executor, the ordering, the memory limit and the device, for Aᴴ·A.
    pub fn analysis(self, options: AnalysisBuilder) -> Self {
        Self(self.0.analysis(options))
    }

    /// The rows of A to keep out of the sparse factor. By default they are as many of the longest as
    /// make the estimated work least.
    pub fn dense_rows(self, rows: Vec<usize>) -> Self {
        Self(self.0.dense_columns(rows))
    }

    /// Factors for the least squares problems of A. A column that depends on the others, as far as
    /// Aᴴ·A can tell, is an [`Error::RankDeficient`].
    pub fn factor<T: Scalar>(&self, a: &(impl AsMatrix<T> + ?Sized)) -> Result<LeastSquares<T>> {
        LeastSquares::of_view(&self.0, a.as_matrix())
    }
}

impl LeastSquares<f64> {
    /// The options, for any scalar type.
    pub fn builder() -> LeastSquaresBuilder {
        LeastSquaresBuilder::default()
    }
}

impl<T: Scalar> LeastSquares<T> {
    /// Factors with the default options.
    pub fn new(a: &(impl AsMatrix<T> + ?Sized)) -> Result<Self> {
        LeastSquares::builder().factor(a)
    }

    fn of_view(options: &NormalEquationsBuilder, a: MatrixRef<T>) -> Result<Self> {
        let (rows, columns) = (a.rows(), a.columns());
        if rows < columns {
            return Err(Error::Underdetermined { rows, columns });
        }
        let (a, mut scales) = (a.to_matrix()?, memory::zeroed::<f64>(columns)?);
        check_finite(&a, a.values())?;
        a.triplets()
            .for_each(|(_, column, value)| scales[column] = scales[column].max(modulus(value)));
        if let Some(column) = scales.iter().position(|&largest| largest == 0.0) {
            return Err(Error::RankDeficient { column });
        }
        scales.iter_mut().for_each(|scale| *scale = 1.0 / power_of_two(*scale));
        let flipped = a
            .triplets()
            .map(|(row, column, value)| (column, row, times(value.conj(), scales[column])));
        let adjoint = SparseMatrix::from_triplets(columns, rows, flipped)?;
        drop(a);

        let mut normal = options.plan(adjoint)?;
        normal.refactor(&memory::filled(rows, T::Real::ONE)?, T::Real::ZERO).map_err(|error| {
            match error {
                Error::NotPositiveDefinite { row, .. } => Error::RankDeficient { column: row },
                error => error,
            }
        })?;
        // Without pivoting a dependent column need not leave a tiny pivot, so the factor is tried.
        let mut products = Products::new(&normal)?;
        let outcome = contraction(columns, &|_| 1.0, &mut |error, correction| {
            products.correction(error, &|_, sum| sum, correction)
        })?;
        match outcome {
            Contraction::Shrinks(_) => Ok(Self { normal, scales }),
            Contraction::Persists(column) => Err(Error::RankDeficient { column }),
        }
    }

    /// Minimises for each column of B. [`Error::NotConverged`] holds the best X if the corrections
    /// stop shrinking while they are above ∛ε of it.
    pub fn solve(&self, b: &(impl AsDense<T> + ?Sized)) -> Result<LeastSquaresSolution<T>> {
        self.solve_view(b.as_dense())
    }

    fn solve_view(&self, b: DenseRef<T>) -> Result<LeastSquaresSolution<T>> {
        Error::check_size("rows of the right-hand side", self.normal.d.len(), b.rows())?;
        b.check_finite("the right-hand side")?;
        let mut solution = DenseMatrix::zeros(self.scales.len(), b.columns())?;
        let (mut products, mut residual_norms) =
            (Products::new(&self.normal)?, memory::with_capacity(b.columns())?);
        let (mut steps, mut backward_error, mut change) = (0, 0.0f64, 0.0f64);
        for column in 0..b.columns() {
            let (b, x) = (b.column(column)?, solution.column_mut(column));
            let unit = power_of_two(largest(b.iter().map(|&entry| modulus(entry))));
            let b = memory::collect(b.iter().map(|&entry| times(entry, 1.0 / unit)))?;
            let end = self.correct(&mut products, &b, x)?;
            (steps, change) = (steps.max(end.0), change.max(end.1));

            let size = largest(products.by_row.iter().map(|sum| sum.size)).max(f64::MIN_POSITIVE);
            backward_error = backward_error
                .max(largest(products.by_row.iter().map(|sum| modulus(sum.value))) / size);
            residual_norms.push(
                unit * products
                    .by_column
                    .iter()
                    .fold(0.0, |norm: f64, r| norm.hypot(modulus(r.value))),
            );
            x.iter_mut().zip(&self.scales).for_each(|(x, scale)| *x = times(*x, unit * scale));
        }
        solution.as_dense().check_finite("the solution")?;
        if change > T::Real::EPSILON.to_f64().cbrt() {
            let message = format!(
                "least squares did not converge: after {steps} steps a correction still changes the \
                 solution by {change:.1e} of its size; the columns of the matrix are too nearly dependent"
            );
            return Err(Unfinished::error(message, steps, change, solution));
        }
        Ok(LeastSquaresSolution { solution, residual_norms, steps, backward_error })
    }

    /// Takes x from zero to the minimiser, and leaves b − A·x and Aᴴ times that in `products`.
    /// Returns the solves after the first, and the relative size of the correction that it left out.
    fn correct(&self, products: &mut Products<T>, b: &[T], x: &mut [T]) -> Result<(usize, f64)> {
        let size = |vector: &[T]| largest(vector.iter().map(|&entry| modulus(entry)));
        let (mut correction, mut last, mut steps) =
            (memory::zeroed::<T>(x.len())?, f64::INFINITY, 0);
        loop {
            let residual = |row: usize, sum| Sum::of(b[row]).plus(-T::ONE, sum);
            products.correction(x, &residual, &mut correction)?;
            let (change, whole) = (size(&correction), size(x));
            if change <= T::Real::EPSILON.to_f64() * whole
                || change > last / 2.0
                || steps == MOST_STEPS
            {
                // b has the size one, and counts too, since x may be zero but for rounding.
                return Ok((steps, change / (whole + 1.0)));
            }
            x.iter_mut().zip(&correction).for_each(|(x, &more)| *x += more);
            (last, steps) = (change, steps + 1);
        }
    }

    /// The natural logarithm of the determinant of Aᴴ·A.
    pub fn log_det(&self) -> Result<f64> {
        Ok(self.scales.iter().fold(self.normal.log_det()?, |sum, scale| sum - 2.0 * scale.ln()))
    }

    /// The rows of A that are kept out of the sparse factor, in ascending order.
    pub fn dense_rows(&self) -> &[usize] {
        self.normal.dense_columns()
    }

    /// The analysis of Aᴴ·A over the other rows.
    pub fn analysis(&self) -> &Analysis {
        self.normal.analysis()
    }

    /// The device that shared the factorization, or [`Device::Cpu`] if none did.
    pub fn device(&self) -> Device {
        self.normal.device()
    }
}

impl<T: Scalar> Products<'_, T> {
    /// Multiplies, and solves with the normal equations for the result.
    fn correction(
        &mut self,
        x: &[T],
        between: &(dyn Fn(usize, Sum) -> Sum + Sync),
        correction: &mut [T],
    ) -> Result<()> {
        self.multiply(x, between);
        correction.iter_mut().zip(&self.by_row).for_each(|(entry, sum)| *entry = sum.rounded());
        self.normal.solve_in_place(correction)
    }
}

impl<T: Scalar> fmt::Debug for LeastSquares<T> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("LeastSquares").field("normal", &self.normal).finish_non_exhaustive()
    }
}

impl<T: Scalar> LeastSquaresSolution<T> {
    /// X, with a column for each of B.
    pub fn solution(&self) -> &DenseMatrix<T> {
        &self.solution
    }

    /// Gives up X.
    pub fn into_solution(self) -> DenseMatrix<T> {
        self.solution
    }

    /// ‖b − A·x‖₂ for each column.
    pub fn residual_norms(&self) -> &[f64] {
        &self.residual_norms
    }

    /// The solves after the first, in the column that took most.
    pub fn steps(&self) -> usize {
        self.steps
    }

    /// ‖Aᴴ·(b − A·x)‖ / ‖|Aᴴ|·(|b| + |A|·|x|)‖ in the infinity norm, with A's columns scaled alike:
    /// the worst over the columns of B.
    pub fn backward_error(&self) -> f64 {
        self.backward_error
    }
}

/// The product with a number that may be outside the range of `T`.
fn times<T: Scalar>(value: T, factor: f64) -> T {
    Sum { value: crate::error::widen(value) * factor, size: 0.0 }.rounded()
}

fn largest(sizes: impl Iterator<Item = f64>) -> f64 {
    sizes.fold(0.0, f64::max)
}
