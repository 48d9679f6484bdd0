//! Merges the two triangles of a file into one.
//!
//! They must agree as those of any matrix must (see `matrix::agreement`), or differ only by printing:
//! two numbers that differ in their last bits may be printed to different sides of a rounding boundary,
//! as 0.117187 and 0.117188 are.

use std::cell::{LazyCell, OnceCell};

use cholla_support::memory;

use super::file::Symmetry;
use crate::matrix::{Mirrored, real_diagonal};
use crate::{AsPattern, DoubleScalar, Error, Result, SparseMatrix};

/// The fewest significant digits that programs print by default: those of C's `%g`.
const FEWEST_DIGITS: i32 = 6;

/// Joins the entries listed below the diagonal with the mirror images of those listed above it: their
/// mean in a `general` file, and in any other whichever is there.
pub(super) fn merge<T: DoubleScalar>(
    mut lower: SparseMatrix<T>,
    images: &SparseMatrix<T>,
    symmetry: Symmetry,
    tolerance: f64,
) -> Result<SparseMatrix<T>> {
    let is_twice = |&(row, column, _): &(usize, usize, T)| lower.get(row, column).is_some();
    if symmetry == Symmetry::General {
        // An entry that is listed only above the diagonal has a zero below it.
        let alone = images.triplets().filter(|entry| !is_twice(entry));
        if alone.clone().next().is_some() {
            let both = lower.triplets().chain(alone.map(|(row, column, _)| (row, column, T::ZERO)));
            lower = SparseMatrix::from_triplets(lower.rows(), lower.columns(), both)?;
        }
        let mirror = |row, column, _| images.get(row, column).map_or(T::ZERO, T::conj);
        return mean(lower, mirror, tolerance);
    }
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
    let at = |i: usize, j: usize| lower.get(i.max(j), i.min(j)).unwrap_or(T::ZERO);
    let whole = OnceCell::<SparseMatrix<T>>::new();
    let most_digits = LazyCell::new(|| {
        let parts = lower.values().iter().flat_map(|value| [value.re(), value.im()]);
        parts.map(|part| decimal_places(part).0).max().unwrap_or(0)
    });
    // Every test reads the numbers as they were listed, so the means are stored last.
    let mut changes = Vec::new();
    for (position, (row, column, value)) in lower.triplets().enumerate() {
        let mean = if row == column {
            real_diagonal(row, value, tolerance)?
        } else {
            let entry = Mirrored { row, column, value, mirror: mirror(row, column, value) };
            let links = || {
                let whole = match whole.get() {
                    Some(whole) => whole,
                    None => lower.mirrored().map(|mirrored| whole.get_or_init(|| mirrored))?,
                };
                entry.links(whole.as_pattern(), at)
            };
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
    changes.into_iter().for_each(|(position, mean)| lower.values_mut()[position] = mean);
    Ok(lower)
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
