//! min ‖A·x − b‖₂ by the corrected seminormal equations: Björck, Linear Algebra Appl. 88/89 (1987).
//!
//! The normal equations alone leave an error of κ²·ε in x. Each correction solves with them for
//! Aᴴ·(b − A·x), formed in that order, and gains that factor again, down to about the error of a QR
//! factorization. The backward error cannot show this, so the size of the corrections ends the steps.

mod corrections;
mod heavy_rows;

use cholla_kernels::magnitude::{largest, modulus, nearest, power_of_two, widen};
use cholla_support::memory;

use super::{NormalEquations, NormalEquationsBuilder, Products};
use crate::accuracy::range::is_underflowed;
use crate::accuracy::refinement::tolerance;
use crate::accuracy::spectral_radius::{SpectralRadius, power_method};
use crate::iterative::Unfinished;
use crate::matrix::Sum;
use crate::{
    Analysis, AnalysisBuilder, AsDense, AsMatrix, DenseMatrix, Device, Error, MatrixRef, Real,
    Result, Scalar, SparseMatrix,
};

/// Minimises ‖A·x − b‖₂ for an A with independent columns, and so with at least as many rows.
///
/// It factors Aᴴ·A, with any dense rows of A kept apart, and refines each solution on the residual
/// b − A·x. That serves while A, with its columns scaled alike, has a condition number below about
/// 10⁷, or 10³ in single precision. Rows of far greater weight than the rest, such as constraints, do
/// not count toward that if they can all be met.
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
    /// Of (D·A·S)ᴴ, where D has the `row_scales` and S the `scales`.
    normal: NormalEquations<T>,
    /// Powers of two that bring each column's largest entry near one, so that no square overflows.
    scales: Vec<f64>,
    /// Powers of two that scale heavy rows down. There are none if no row needed that.
    row_scales: Vec<f64>,
    /// If there are row scales: what the factor without them gave, or the column that it found dependent.
    whole_log_det: Result<f64, usize>,
    /// The least scale over the greatest.
    evenness: f64,
    /// The spectral radius of the corrections: the fraction of an error that each leaves.
    spectral_radius: f64,
}

/// The minimisers of a [`LeastSquares`] problem, and their residuals.
#[derive(Clone, Debug)]
pub struct LeastSquaresSolution<T> {
    solution: DenseMatrix<T>,
    residual_norms: Vec<f64>,
    steps: usize,
    backward_error: f64,
    /// The first column that has underflowed.
    underflow: Option<usize>,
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
        let (copy, mut scales) = (a.to_matrix()?, memory::zeroed(columns)?);
        copy.as_matrix().check_finite()?;
        let adjoint = scaled_adjoint(&copy, &[], &mut scales)?;
        drop(copy);
        let (normal, row_scales) = (options.plan(adjoint)?, Vec::new());
        let (evenness, spectral_radius, whole_log_det) = (1.0, 0.0, Ok(0.0));
        let mut factor =
            Self { normal, scales, row_scales, evenness, spectral_radius, whole_log_det };
        match factor.factor(None) {
            Err(Error::RankDeficient { column })
                if factor.scale_heavy_rows(&a.to_matrix()?, false)? =>
            {
                factor.whole_log_det = Err(column);
            }
            // Heavy rows may also leave a factor that barely serves.
            Ok(()) if factor.spectral_radius > corrections::SMALL_RADIUS => {
                let a = a.to_matrix()?;
                factor.whole_log_det = Ok(factor.log_det()?);
                if !factor.scale_heavy_rows(&a, true)? && !factor.row_scales.is_empty() {
                    factor.row_scales.clear();
                    let adjoint = scaled_adjoint(&a, &[], &mut factor.scales)?;
                    factor.factor(Some(&adjoint))?;
                }
            }
            outcome => outcome?,
        }
        Ok(factor)
    }

    /// Factors the normal equations, of a new scaled matrix if there is one.
    fn factor(&mut self, adjoint: Option<&SparseMatrix<T>>) -> Result<()> {
        let ones = memory::filled(self.normal.d.len(), T::Real::ONE)?;
        match adjoint {
            Some(adjoint) => self.normal.refactor_matrix(adjoint, &ones, T::Real::ZERO),
            None => self.normal.refactor(&ones, T::Real::ZERO),
        }
        .map_err(|error| match error {
            Error::NotPositiveDefinite { row, .. } => Error::RankDeficient { column: row },
            error => error,
        })?;
        // Without pivoting a dependent column need not leave a tiny pivot, so the factor is tried.
        let mut products = Products::new(&self.normal)?;
        let outcome =
            power_method((self.scales.len(), &[]), &|_| 1.0, &mut |error, correction| {
                products.correction(error, &|_, sum| sum, correction)
            })?;
        self.spectral_radius = match outcome {
            SpectralRadius::BelowOne(radius) => radius,
            SpectralRadius::NearOneOrMore(column) => return Err(Error::RankDeficient { column }),
        };
        let scales = || self.scales.iter().copied();
        self.evenness = scales().fold(f64::MAX, f64::min) / largest(scales());
        Ok(())
    }

    /// Minimises for each column of B. [`Error::NotConverged`] holds the best X if the corrections
    /// stop shrinking while they are above ∛ε of it, or if rows that outweigh the rest by more than
    /// the normal equations can hold contradict one another.
    pub fn solve(&self, b: &(impl AsDense<T> + ?Sized)) -> Result<LeastSquaresSolution<T>> {
        let b = b.as_dense();
        Error::check_size("rows of the right-hand side", self.normal.d.len(), b.rows())?;
        b.check_finite("the right-hand side")?;
        let mut solution = DenseMatrix::zeros(self.scales.len(), b.columns())?;
        let (mut products, mut residual_norms) =
            (Products::new(&self.normal)?, memory::with_capacity(b.columns())?);
        let (mut steps, mut backward_error, mut change, mut unmet) = (0, 0.0f64, 0.0f64, 0.0f64);
        let mut underflow = None;
        let row_scale = |row: usize| self.row_scales.get(row).copied().unwrap_or(1.0);
        for column in 0..b.columns() {
            let (b, x) = (b.column(column)?, solution.column_mut(column));
            let unit =
                power_of_two(largest((0..b.len()).map(|row| modulus(b[row]) * row_scale(row))));
            let b = memory::collect((0..b.len()).map(|row| times(b[row], row_scale(row) / unit)))?;
            let (end, error) = match self.row_scales.is_empty() {
                true => (self.correct(&mut products, &b, x)?, 0.0),
                false => self.correct_with_multipliers(&mut products, &b, x)?,
            };
            (steps, change, unmet) =
                (steps.max(end.steps), change.max(end.change), unmet.max(error));

            let size = largest(products.by_row.iter().map(|sum| sum.size)).max(f64::MIN_POSITIVE);
            let gradient = largest(products.by_row.iter().map(|sum| modulus(sum.value)));
            backward_error = backward_error.max(gradient / size).max(error);
            let residuals = products.by_column.iter().enumerate();
            let residuals = residuals.map(|(row, r)| modulus(r.value) / row_scale(row));
            residual_norms.push(unit * residuals.fold(0.0, f64::hypot));
            x.iter_mut().zip(&self.scales).for_each(|(x, scale)| *x = times(*x, unit * scale));
            if underflow.is_none() && is_underflowed(x) {
                // The exact x is zero only if Aᴴ·b is zero, up to the rounding of its terms.
                products.multiply(x, &|row, _| Sum::of(b[row]));
                let is_nonzero = |(own, sum): (usize, &Sum)| {
                    let terms = 1.0 + self.normal.a.row(own).len() as f64;
                    modulus(sum.value) > 4.0 * terms * T::Real::EPSILON.to_f64() * sum.size
                };
                underflow = products.by_row.iter().enumerate().any(is_nonzero).then_some(column);
            }
        }
        solution.as_dense().check_finite("the solution")?;
        if unmet > tolerance::<T>() {
            let message = format!(
                "least squares did not converge: some rows outweigh the rest by more than the normal \
                 equations can hold, and they cannot all be met (one misses by {unmet:.1e} of its terms); \
                 bring the weights of the rows closer together, or remove heavy rows that contradict others"
            );
            return Err(Unfinished::error(message, steps, unmet, solution));
        } else if change > T::Real::EPSILON.to_f64().cbrt() {
            let message = format!(
                "least squares did not converge: after {steps} steps a correction still changes the \
                 solution by {change:.1e} of its size; the columns of the matrix are too nearly dependent"
            );
            return Err(Unfinished::error(message, steps, change, solution));
        }
        Ok(LeastSquaresSolution { solution, residual_norms, steps, backward_error, underflow })
    }

    /// The natural logarithm of the determinant of Aᴴ·A. It is an [`Error::RankDeficient`] if heavy rows
    /// make that matrix singular to working precision, so that another was factored.
    pub fn log_det(&self) -> Result<f64> {
        if !self.row_scales.is_empty() {
            return self.whole_log_det.map_err(|column| Error::RankDeficient { column });
        }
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

debug_summary!(LeastSquares<T: Scalar>, |own| normal: own.normal);

impl<T: Scalar> LeastSquaresSolution<T> {
    /// X, with a column for each of B.
    pub fn solution(&self) -> &DenseMatrix<T> {
        &self.solution
    }

    /// Gives up X.
    pub fn into_solution(self) -> DenseMatrix<T> {
        self.solution
    }

    /// Refuses the solution, with [`Error::SolutionUnderflow`], if a whole column of X has underflowed.
    pub fn check_underflow(&self) -> Result<()> {
        self.underflow.map_or(Ok(()), |column| Err(Error::SolutionUnderflow { column }))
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

/// Sets the scales of the columns, and gives (D·A·S)ᴴ. Empty `row_scales` stand for ones.
fn scaled_adjoint<T: Scalar>(
    a: &SparseMatrix<T>,
    row_scales: &[f64],
    scales: &mut [f64],
) -> Result<SparseMatrix<T>> {
    let row_scale = |row: usize| row_scales.get(row).copied().unwrap_or(1.0);
    scales.fill(0.0);
    for (row, column, value) in a.triplets() {
        scales[column] = scales[column].max(modulus(value) * row_scale(row));
    }
    if let Some(column) = scales.iter().position(|&largest| largest == 0.0) {
        return Err(Error::RankDeficient { column });
    }
    scales.iter_mut().for_each(|scale| *scale = 1.0 / power_of_two(*scale));
    let flip = |(row, column, value): (usize, usize, T)| {
        (column, row, times(value.conj(), row_scale(row) * scales[column]))
    };
    SparseMatrix::from_triplets(a.columns(), a.rows(), a.triplets().map(flip))
}

/// The product with a number that may be outside the range of `T`.
fn times<T: Scalar>(value: T, factor: f64) -> T {
    nearest(widen(value) * factor)
}
