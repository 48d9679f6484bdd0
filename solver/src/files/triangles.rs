//! Merges the two triangles of a file into one.
//!
//! They must agree as those of any matrix must (see `matrix::agreement`), or differ only by printing:
//! two numbers that differ in their last bits may be printed to different sides of a rounding boundary,
//! as 0.117187 and 0.117188 are.

use std::cell::{LazyCell, OnceCell};

use cholla_kernels::magnitude::modulus;
use cholla_support::memory;

use super::file::Symmetry as Declared;
use crate::matrix::{Mirrored, either_symmetry, nearer_symmetry, real_diagonal};
use crate::{AsPattern, DoubleScalar, Error, Result, SparseMatrix, Symmetry};

/// The fewest significant digits that programs print by default: those of C's `%g`.
const FEWEST_DIGITS: i32 = 6;

/// Joins the entries listed below the diagonal with the mirror images of those listed above it: their
/// mean in a `general` file, and in any other whichever is there. The images of a `general` file are
/// conjugates. If it `may_be_symmetric`, the result is marked with the symmetry that it has.
pub(super) fn merge<T: DoubleScalar>(
    mut lower: SparseMatrix<T>,
    images: &SparseMatrix<T>,
    declared: Declared,
    may_be_symmetric: bool,
    tolerance: f64,
) -> Result<SparseMatrix<T>> {
    let is_twice = |&(row, column, _): &(usize, usize, T)| lower.get(row, column).is_some();
    if declared == Declared::General {
        // An entry that is listed only above the diagonal has a zero below it.
        let alone = images.triplets().filter(|entry| !is_twice(entry));
        if alone.clone().next().is_some() {
            let both = lower.triplets().chain(alone.map(|(row, column, _)| (row, column, T::ZERO)));
            lower = SparseMatrix::from_triplets(lower.rows(), lower.columns(), both)?;
        }
        let mirror = |row, column, _| images.get(row, column).map_or(T::ZERO, T::conj);
        let (changes, symmetry) = if may_be_symmetric {
            let pair = |(row, column, value)| {
                let mirror = if row == column { value } else { mirror(row, column, value) };
                Mirrored { row, column, value, mirror }
            };
            let nearer = || Ok(nearer_symmetry(lower.triplets().map(pair)));
            either_symmetry(|symmetry| means(&lower, mirror, symmetry, tolerance), nearer)?
        } else {
            (means(&lower, mirror, Symmetry::Hermitian, tolerance)?, Symmetry::Hermitian)
        };
        return Ok(changed(lower, changes).with_symmetry(symmetry));
    }
    if let Some((row, column, _)) = images.triplets().find(is_twice) {
        return Err(Error::BothTriangles { row, column });
    }
    let both = lower.triplets().chain(images.triplets());
    SparseMatrix::from_triplets(lower.rows(), lower.columns(), both)
}

/// The positions and the means of the entries that differ from their mirror images, if A has the
/// symmetry up to rounding. For each entry below the diagonal, `mirror(row, column, value)` is
/// `A[column, row]`.
pub(super) fn means<T: DoubleScalar>(
    lower: &SparseMatrix<T>,
    mirror: impl Fn(usize, usize, T) -> T,
    symmetry: Symmetry,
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
        let mean = if row == column && symmetry == Symmetry::Symmetric {
            value
        } else if row == column {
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
            match entry.checked_mean(symmetry, tolerance, |row| at(row, row), links) {
                Err(Error::NotSymmetric { .. })
                    if differ_in_print(entry, symmetry, || *most_digits) =>
                {
                    entry.mean(symmetry)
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

/// The matrix with these [`means`] in place.
pub(super) fn changed<T: DoubleScalar>(
    mut lower: SparseMatrix<T>,
    means: Vec<(usize, T)>,
) -> SparseMatrix<T> {
    means.into_iter().for_each(|(position, mean)| lower.values_mut()[position] = mean);
    lower
}

/// Whether the two differ by one in the last digit of a file that was printed with so many.
///
/// A number that was rounded in printing uses nearly all those digits. So this does not apply to a
/// short number such as 1, nor to an integer that is written in full.
fn differ_in_print<T: DoubleScalar>(
    entry: Mirrored<T>,
    symmetry: Symmetry,
    digits: impl FnOnce() -> i32,
) -> bool {
    let (value, image) = (entry.value, symmetry.mirror(entry.mirror));
    // Counting the digits prints every number of the file, so rule out a large difference first.
    if modulus(value - image) > 10f64.powi(2 - FEWEST_DIGITS) * modulus(value) {
        return false;
    }
    let digits = digits();
    let agree = |one: f64, other: f64| {
        let [(used, leading), (other_used, _)] = [one, other].map(decimal_places);
        let last = leading + 1 - digits;
        let is_rounded = used.min(other_used) >= digits - 2 && last != 0;
        one == other || (is_rounded && (one - other).abs() < 1.5 * 10f64.powi(last))
    };
    digits >= FEWEST_DIGITS && agree(value.re(), image.re()) && agree(value.im(), image.im())
}

/// The fewest significant digits that read back as this number, and the power of ten of the first.
fn decimal_places(number: f64) -> (i32, i32) {
    let text = format!("{number:e}");
    let (mantissa, exponent) = text.split_once('e').unwrap_or_default();
    (mantissa.bytes().filter(u8::is_ascii_digit).count() as i32, exponent.parse().unwrap_or(0))
}
