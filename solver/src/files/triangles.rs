//! Merges the two triangles of a file into one.
//!
//! They must agree as those of any matrix must (see `matrix::agreement`), or differ only by printing:
//! two numbers that differ in their last bits may be printed to different sides of a rounding boundary,
//! as 0.117187 and 0.117188 are.

use std::cell::{LazyCell, OnceCell};

use cholla_support::memory;

use super::file::Symmetry;
use crate::matrix::{Mirrored, real_diagonal};
use crate::{DoubleScalar, Error, Result, SparseMatrix};

/// The fewest significant digits that programs print by default: those of C's `%g`.
const FEWEST_DIGITS: i32 = 6;

/// The entries listed on and below the diagonal, with a zero wherever only `images` has one.
fn with_pattern_of<T: DoubleScalar>(
    lower: SparseMatrix<T>,
    images: &SparseMatrix<T>,
) -> Result<SparseMatrix<T>> {
    let is_alone = |&(row, column, _): &(usize, usize, T)| lower.get(row, column).is_none();
    if !images.triplets().any(|entry| is_alone(&entry)) {
        return Ok(lower);
    }
    let alone = images.triplets().filter(is_alone).map(|(row, column, _)| (row, column, T::ZERO));
    SparseMatrix::from_triplets(lower.rows(), lower.columns(), lower.triplets().chain(alone))
}

/// Joins the entries listed below the diagonal with the mirror images of those listed above it: their
/// mean in a `general` file, and in any other whichever is there.
pub(super) fn merge<T: DoubleScalar>(
    lower: SparseMatrix<T>,
    images: &SparseMatrix<T>,
    symmetry: Symmetry,
    tolerance: f64,
) -> Result<SparseMatrix<T>> {
    if symmetry == Symmetry::General {
        let mirror = |row, column, _| images.get(row, column).map_or(T::ZERO, T::conj);
        return mean(with_pattern_of(lower, images)?, mirror, tolerance);
    }
    let is_twice = |&(row, column, _): &(usize, usize, T)| lower.get(row, column).is_some();
    if let Some((row, column, _)) = images.triplets().find(is_twice) {
        return Err(Error::BothTriangles { row, column });
    }
    let both = lower.triplets().chain(images.triplets());
    SparseMatrix::from_triplets(lower.rows(), lower.columns(), both)
}

/// The lower triangle of (A + Aᴴ)/2, if A is Hermitian up to rounding. For each entry below the
/// diagonal, `mirror(row, column, value)` is `A[column, row]`.
pub(super) fn mean<T: DoubleScalar>(
    mut lower: SparseMatrix<T>,
    mirror: impl Fn(usize, usize, T) -> T,
    tolerance: f64,
) -> Result<SparseMatrix<T>> {
    let changes = changes(&lower, mirror, tolerance)?;
    changes.into_iter().for_each(|(position, mean)| lower.values_mut()[position] = mean);
    Ok(lower)
}

/// The position and the mean of each entry that is not exactly like its mirror image.
fn changes<T: DoubleScalar>(
    lower: &SparseMatrix<T>,
    mirror: impl Fn(usize, usize, T) -> T,
    tolerance: f64,
) -> Result<Vec<(usize, T)>> {
    let at = |i: usize, j: usize| lower.get(i.max(j), i.min(j)).unwrap_or(T::ZERO);
    let whole = OnceCell::<SparseMatrix<T>>::new();
    let most_digits = LazyCell::new(|| {
        let parts = lower.values().iter().flat_map(|value| [value.re(), value.im()]);
        parts.map(|part| decimal_places(part).0).max().unwrap_or(0)
    });
    let mut changes = Vec::new();
    for (position, (row, column, value)) in lower.triplets().enumerate() {
        let links = || {
            if whole.get().is_none() {
                let _ = whole.set(lower.mirrored()?);
            }
            let joined = |to| whole.get().map_or(&[][..], |a| &a.row_indices()[a.positions(to)]);
            let fewer = std::cmp::min_by_key(joined(row), joined(column), |rows| rows.len());
            let others =
                fewer.iter().map(|&k| k as usize).filter(move |&k| k != row && k != column);
            Ok(others.map(move |k| [at(row, k), at(column, k), at(k, k)]))
        };
        let mean = if row == column {
            real_diagonal(row, value, tolerance)?
        } else {
            let entry = Mirrored { row, column, value, mirror: mirror(row, column, value) };
            match entry.checked_mean(tolerance, |row| at(row, row), links) {
                Err(Error::NotSymmetric { .. }) if differ_in_print(entry, *most_digits) => {
                    entry.mean()
                }
                result => result?,
            }
        };
        if mean != value {
            memory::push(&mut changes, (position, mean))?;
        }
    }
    Ok(changes)
}

/// Whether the two differ by one in the last digit of a file that was printed with so many.
///
/// A number that was rounded in printing uses nearly all those digits. So this does not apply to a
/// short number such as 1, nor to an integer that is written in full.
fn differ_in_print<T: DoubleScalar>(entry: Mirrored<T>, digits: i32) -> bool {
    let agree = |one: f64, other: f64| {
        let [(used, leading), (other_used, _)] = [one, other].map(decimal_places);
        let last = leading + 1 - digits;
        let is_rounded = used.min(other_used) >= digits - 2 && last != 0;
        one == other || (is_rounded && (one - other).abs() < 1.5 * 10f64.powi(last))
    };
    let (value, image) = (entry.value, entry.mirror.conj());
    digits >= FEWEST_DIGITS && agree(value.re(), image.re()) && agree(value.im(), image.im())
}

/// The fewest significant digits that read back as this number, and the power of ten of the first.
fn decimal_places(number: f64) -> (i32, i32) {
    let text = format!("{number:e}");
    let (mantissa, exponent) = text.split_once('e').unwrap_or_default();
    (mantissa.bytes().filter(u8::is_ascii_digit).count() as i32, exponent.parse().unwrap_or(0))
}
