//! Solutions near the ends of the floating-point range: the tests for underflow, and the scaling of
//! right-hand sides into the range of single precision.

use cholla_kernels::magnitude::{Scale, larger_part, modulus, nearest};
use cholla_support::memory;

use super::check_shapes;
use crate::{
    AsDense, AsMatrix, DenseMatrix, DenseRef, Error, Real, Result, Scalar, backward_error,
};

/// A column is not scaled if each bᵢ and bᵢ/aᵢᵢ is zero or between 2⁻¹⁰⁰ and 2¹⁰⁰. That leaves a
/// factor of 1/ε to either end of the range, for the condition number.
const SAFE_EXPONENT: f64 = 100.0;

/// The binary orders of magnitude of |bᵢ|/√aᵢᵢ in one band. Since √aᵢᵢ lies between 2⁻⁶⁴ and 2⁶⁴, a
/// band around 1 is safe.
const BAND_WIDTH: f64 = 64.0;

/// Whether every entry is zero, or a subnormal number that has lost a quarter of its digits.
pub(crate) fn is_underflowed<T: Scalar>(x: &[T]) -> bool {
    let least = T::Real::MIN_POSITIVE.to_f64() * T::Real::EPSILON.to_f64().powf(0.25);
    x.iter().all(|&entry| modulus(entry) < least)
}

/// Refuses a solution of a nonsingular system if a whole column of it has underflowed, with
/// [`Error::SolutionUnderflow`]. A plain solve does not make this test.
pub fn check_underflow<T: Scalar>(
    x: &(impl AsDense<T> + ?Sized),
    b: &(impl AsDense<T> + ?Sized),
) -> Result<()> {
    let (x, b) = (x.as_dense(), b.as_dense());
    check_shapes(b.rows(), b, x)?;
    for column in 0..x.columns() {
        if is_underflowed(&x.column(column)?) && b.column(column)?.iter().any(|&b| b != T::ZERO) {
            return Err(Error::SolutionUnderflow { column });
        }
    }
    Ok(())
}

/// The [`backward_error`] of a Cholesky solve, or [`Error::SolutionUnderflow`] if it is above 1e-10
/// (1e-4 in single precision). Such a solve is backward stable, so only underflow can cause that.
pub fn checked_backward_error<T: Scalar>(
    a: &(impl AsMatrix<T> + ?Sized),
    x: &(impl AsDense<T> + ?Sized),
    b: &(impl AsDense<T> + ?Sized),
) -> Result<f64> {
    checked(x.as_dense(), b.as_dense(), |x, b| backward_error(a, &x, &b))
}

/// The same, from a function that gives the backward error of some columns of X and B.
pub(crate) fn checked<T: Scalar>(
    x: DenseRef<T>,
    b: DenseRef<T>,
    error_of: impl Fn(DenseRef<T>, DenseRef<T>) -> Result<f64>,
) -> Result<f64> {
    let limit = if size_of::<T::Real>() == size_of::<f32>() { 1e-4 } else { 1e-10 };
    let error = error_of(x, b)?;
    for column in 0..if error > limit { b.columns() } else { 0 } {
        if error_of(x.column(column)?.as_dense(), b.column(column)?.as_dense())? > limit {
            return Err(Error::SolutionUnderflow { column });
        }
    }
    Ok(error)
}

/// Right-hand sides in double precision, scaled for a factor whose scalar `T` has single precision.
///
/// A column whose entries or solution might leave the range of `T` is split into bands of entries of
/// similar size. Each band is scaled by a power of two and becomes a column of its own.
///
/// ```
/// let a = cholla::SparseMatrix::from_triplets(2, 2, [(0, 0, 4f32), (1, 1, 4f32)])?;
/// let b = cholla::ScaledRightHandSides::<f32>::new(&[1e200, 1e-200], |_| 4.0)?;
/// let x = b.unscale::<f64>(&cholla::Cholesky::new(&a)?.solve(b.columns())?)?;
/// assert!((x[(0, 0)] / 0.25e200 - 1.0).abs() < 1e-7 && (x[(1, 0)] / 0.25e-200 - 1.0).abs() < 1e-7);
/// # Ok::<(), cholla::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct ScaledRightHandSides<T> {
    columns: DenseMatrix<T>,
    /// For each of those columns, the column of B that it is a band of, and the binary exponent that
    /// scales it back. They ascend, and every column of B has at least one.
    bands: Vec<(usize, i32)>,
}

impl<T: Scalar> ScaledRightHandSides<T> {
    /// Scales a finite B. `diagonal` gives the rough size of the diagonal entry of A in a row.
    pub fn new<D: Scalar<Real = f64>>(
        b: &(impl AsDense<D> + ?Sized),
        diagonal: impl Fn(usize) -> f64,
    ) -> Result<Self> {
        let (b, mut bands) = (b.as_dense(), Vec::new());
        b.check_finite("the right-hand side")?;
        let log_diagonal = |row| Some(diagonal(row).abs().log2()).filter(|log| log.is_finite());
        let logs = memory::collect((0..b.rows()).map(|row| log_diagonal(row).unwrap_or(0.0)))?;
        // The row of each entry of a column that is not zero, and the exponent of its band.
        let exponents = |column: usize| {
            let rows = (0..b.rows()).filter(move |&row| b[(row, column)] != D::ZERO);
            let sizes = rows.map(move |row| (row, larger_part(b[(row, column)]).log2()));
            let logs = &logs;
            let is_safe = |(row, size): (usize, f64)| {
                size.abs().max((size - logs[row]).abs()) <= SAFE_EXPONENT
            };
            let width = if sizes.clone().all(is_safe) { 0.0 } else { BAND_WIDTH };
            sizes.map(move |(row, size)| {
                (row, (((size - logs[row] / 2.0) / BAND_WIDTH).round() * width) as i32)
            })
        };
        for column in 0..b.columns() {
            let first = bands.len();
            for (_, exponent) in exponents(column) {
                if !bands[first..].contains(&(column, exponent)) {
                    memory::push(&mut bands, (column, exponent))?;
                }
            }
            if bands.len() == first {
                memory::push(&mut bands, (column, 0))?;
            }
        }
        bands.sort_unstable();
        let mut columns = DenseMatrix::zeros(b.rows(), bands.len())?;
        for column in 0..b.columns() {
            for (row, exponent) in exponents(column) {
                let band = bands.partition_point(|&band| band < (column, exponent));
                columns[(row, band)] = convert(Scale::new(-exponent).of(b[(row, column)]))?;
            }
        }
        Ok(Self { columns, bands })
    }

    /// The columns to solve for.
    pub fn columns(&self) -> &DenseMatrix<T> {
        &self.columns
    }

    /// Whether they differ from B by more than rounding.
    pub fn is_scaled(&self) -> bool {
        self.bands.iter().any(|&(_, exponent)| exponent != 0)
    }

    /// The solutions for B, from those for [`columns`](Self::columns). One that overflows or
    /// underflows even in double precision is an error.
    pub fn unscale<D: Scalar<Real = f64>>(
        &self,
        x: &(impl AsDense<T> + ?Sized),
    ) -> Result<DenseMatrix<D>> {
        let (x, given) = (x.as_dense(), self.bands.last().map_or(0, |band| band.0 + 1));
        check_shapes(self.columns.rows(), self.columns.as_dense(), x)?;
        let mut sums = DenseMatrix::<D>::zeros(x.rows(), given)?;
        for (band, &(column, exponent)) in self.bands.iter().enumerate() {
            for (row, sum) in sums.column_mut(column).iter_mut().enumerate() {
                *sum += convert(Scale::new(exponent).of(x[(row, band)]))?;
            }
        }
        sums.as_dense().check_finite("the solution")?;
        let is_lost = |&&(column, exponent): &&(usize, i32)| {
            exponent < 0 && sums.column(column).iter().all(|sum| sum.abs() < f64::MIN_POSITIVE)
        };
        match self.bands.iter().find(is_lost) {
            Some(&(column, _)) => Err(Error::SolutionUnderflow { column }),
            None => Ok(sums),
        }
    }
}

/// Rounds to another scalar type, which must be complex if the number is.
fn convert<T: Scalar>(value: crate::Complex64) -> Result<T> {
    if T::IS_COMPLEX || value.im == 0.0 { Ok(nearest(value)) } else { Err(Error::NotReal) }
}
