//! Checks for overflow and underflow when the numbers of a file are rounded to single precision.
//!
//! An underflow is accepted if its error is no greater than the rounding error of the neighbouring
//! entries.

use cholla_kernels::magnitude::{modulus, nearest, widen};
use cholla_support::memory;

use super::file::MatrixFile;
use crate::{Complex64, Error, Real, Result, Scalar, SparseMatrix};

pub(super) fn is_single<T: Scalar>() -> bool {
    size_of::<T::Real>() == size_of::<f32>()
}

/// Whether rounding to `T` underflows, and costs more than the rounding of `scale()` would.
fn underflows<T: Scalar>(value: Complex64, scale: impl FnOnce() -> f64) -> bool {
    let (size, epsilon) = (modulus(value), T::Real::EPSILON.to_f64());
    size < T::Real::MIN_POSITIVE.to_f64() && {
        let loss = modulus(value - widen(nearest::<T>(value)));
        loss > epsilon * size && loss > epsilon * scale()
    }
}

/// Rounds a finite lower triangle to `T`. The error of each entry is compared with ε·√|aᵢᵢ·aⱼⱼ|.
pub(super) fn rounded<W: Scalar, T: Scalar>(lower: SparseMatrix<W>) -> Result<SparseMatrix<T>> {
    let root = |row| lower.get(row, row).map_or(0.0, modulus).sqrt();
    let mut values = memory::with_capacity(lower.stored())?;
    for (row, column, value) in lower.triplets() {
        let value = widen(value);
        if !nearest::<T>(value).is_finite() {
            return Err(Error::not_finite("the matrix", row, column, value));
        } else if underflows::<T>(value, || root(row) * root(column)) {
            return Err(Error::Underflow { row, column, value });
        }
        values.push(nearest(value));
    }
    let (order, symmetry) = (lower.rows(), lower.symmetry());
    let (starts, rows, _) = lower.into_parts();
    Ok(SparseMatrix::from_columns(order, order, starts, rows, values)?.with_symmetry(symmetry))
}

impl MatrixFile {
    /// Checks that no column is so small that rounding to `T` would spoil it.
    pub(super) fn check_range<T: Scalar>(&self) -> Result<()> {
        if !is_single::<T>() || !self.listed().any(|entry| underflows::<T>(entry.2, || 0.0)) {
            return Ok(());
        }
        let mut largest: Vec<f64> = memory::zeroed(self.columns)?;
        for (_, column, value) in self.mirrored() {
            largest[column] = largest[column].max(modulus(value));
        }
        let lost = self.mirrored().find(|entry| underflows::<T>(entry.2, || largest[entry.1]));
        lost.map_or(Ok(()), |(row, column, value)| Err(Error::Underflow { row, column, value }))
    }
}
