//! When two triangles count as mirror images.

use crate::error::widen;
use crate::{Error, Real, Result, Scalar};

/// Checks that `value = A[row, column]` and `mirror = A[column, row]` are finite and agree up to
/// the rounding of an assembly: |aᵢⱼ − conj(aⱼᵢ)| ≤ √ε · max(√|aᵢᵢ|·√|aⱼⱼ|, |aᵢⱼ|, |aⱼᵢ|).
///
/// The diagonal enters because a sum that cancels to nearly zero keeps the rounding of its terms.
/// An entry on the diagonal is its own mirror, and passes if it is real up to rounding. Exact
/// mirror images pass at once, even infinite ones.
#[inline(always)]
pub(crate) fn check_mirror<T: Scalar>(
    (row, column): (usize, usize),
    value: T,
    mirror: T,
    diagonal: impl Fn(usize) -> T,
) -> Result<()> {
    if value == mirror.conj() {
        return Ok(());
    }
    check_rounding(row, column, value, mirror, [diagonal(row), diagonal(column)])
}

fn check_rounding<T: Scalar>(
    row: usize,
    column: usize,
    value: T,
    mirror: T,
    diagonal: [T; 2],
) -> Result<()> {
    let involved = [
        (row, column, value),
        (column, row, mirror),
        (row, row, diagonal[0]),
        (column, column, diagonal[1]),
    ];
    if let Some(&(row, column, value)) = involved.iter().find(|entry| !entry.2.is_finite()) {
        return Err(Error::not_finite("the matrix", row, column, value));
    }
    let size = |number: T| number.abs().to_f64();
    let scale = size(diagonal[0]).sqrt() * size(diagonal[1]).sqrt();
    let tolerance = T::Real::EPSILON.to_f64().sqrt() * scale.max(size(value)).max(size(mirror));
    if size(value - mirror.conj()) <= tolerance {
        return Ok(());
    }
    let (value, mirror) = (widen(value), widen(mirror));
    Err(if row >= column {
        Error::NotSymmetric { row, column, value, mirror }
    } else {
        Error::NotSymmetric { row: column, column: row, value: mirror, mirror: value }
    })
}
