//! The numbers of a matrix, in the storage order of an analysed pattern.
//!
//! If a matrix has exactly the analysed pattern, one streaming comparison shows that, and its values
//! are borrowed. They are copied only if it has two triangles that are not exact mirror images. The
//! entries of any other matrix are gathered by a team, with a binary search for each.

use std::ops::Range;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use cholla_scheduler::Worker;
use cholla_support::{Shared, lock};

use super::agreement::{Mirrored, real_diagonal, tolerance};
use super::analysed::{AnalysedPattern, PIECE, all_pieces};
use super::{AsMatrix, MatrixRef, PatternRef, check_square, either_symmetry, resize};
use crate::{Error, Result, Scalar, Symmetry};

/// The workspace for gathering a matrix. It stays empty as long as every matrix has the analysed
/// pattern, and one triangle or two that are exact mirror images.
#[derive(Debug)]
pub(crate) struct ValueScratch<T> {
    /// For each pair (i, j) and (j, i), the sum of the matrix's entries that are on or below the
    /// diagonal, or in its only triangle. It is stored at the pair's first position in the analysed
    /// pattern, and is mirrored if that lies in the other triangle.
    sums: Vec<T>,
    /// Likewise the sum of those above the diagonal, if the matrix has both triangles.
    upper_sums: Vec<T>,
    /// The means of two triangles that are stored as the analysed ones were.
    means: Vec<T>,
}

impl<T> Default for ValueScratch<T> {
    fn default() -> Self {
        Self { sums: Vec::new(), upper_sums: Vec::new(), means: Vec::new() }
    }
}

/// Where a check has left the numbers of a matrix.
#[derive(Clone, Copy)]
enum Place {
    Matrix,
    Means,
    Sums,
}

impl AnalysedPattern {
    /// The numbers of `matrix` at the positions that `for_each_used_entry` names.
    ///
    /// Checks that the matrix lies within this pattern and is Hermitian, but not that it is finite. If
    /// both triangles are stored, the numbers are their means. A diagonal entry may keep an imaginary
    /// part of the size of a rounding error, which every user of the numbers ignores.
    pub fn values<'a, T: Scalar>(
        &self,
        matrix: MatrixRef<'a, T>,
        scratch: &'a mut ValueScratch<T>,
        worker: &Worker,
    ) -> Result<&'a [T]> {
        let is_given = self.is_given(matrix, worker)?;
        let is_complex = |value: &T| *value != value.conj();
        let place = if matrix.symmetry() == Symmetry::Symmetric
            && matrix.values().iter().any(is_complex)
            && !matrix.pattern().has_both_triangles()?
        {
            // Such a triangle is Hermitian only if its imaginary parts are rounding errors.
            let whole = matrix.to_matrix()?.mirrored()?;
            self.check(whole.as_matrix(), false, Symmetry::Hermitian, scratch, worker)?
        } else {
            self.check(matrix, is_given, Symmetry::Hermitian, scratch, worker)?
        };
        self.numbers_at(place, matrix.values(), scratch)
    }

    /// Like [`values`](Self::values), for numbers in the storage order of [`given`](Self::given).
    pub fn values_alone<'a, T: Scalar>(
        &self,
        values: &'a [T],
        scratch: &'a mut ValueScratch<T>,
        worker: &Worker,
    ) -> Result<&'a [T]> {
        self.given().check_length(values)?;
        let matrix = self.given().as_pattern().with_values(values);
        let place = self.check(matrix, true, Symmetry::Hermitian, scratch, worker)?;
        self.numbers_at(place, values, scratch)
    }

    /// Like [`values`](Self::values), for a matrix that is Hermitian or complex symmetric. Each number
    /// is the entry at its own row and column, and the returned symmetry gives its mirror image.
    ///
    /// One triangle has the symmetry that it is marked with. The numbers decide if both triangles are
    /// stored, or only a diagonal that is not marked as symmetric. A matrix that has both symmetries
    /// then counts as Hermitian, and one that has neither gets the error of the nearer.
    pub fn values_of_either_symmetry<'a, T: Scalar>(
        &self,
        matrix: MatrixRef<'a, T>,
        scratch: &'a mut ValueScratch<T>,
        worker: &Worker,
    ) -> Result<(&'a [T], Symmetry)> {
        let is_given = self.is_given(matrix, worker)?;
        let (place, symmetry) = self.check_either(matrix, is_given, scratch, worker)?;
        Ok((self.numbers_at(place, matrix.values(), scratch)?, symmetry))
    }

    /// Like [`values_of_either_symmetry`](Self::values_of_either_symmetry), for numbers in the storage
    /// order of [`given`](Self::given). If that is one triangle, it has the symmetry `one_triangle`.
    pub fn values_alone_of_either_symmetry<'a, T: Scalar>(
        &self,
        values: &'a [T],
        one_triangle: Symmetry,
        scratch: &'a mut ValueScratch<T>,
        worker: &Worker,
    ) -> Result<(&'a [T], Symmetry)> {
        self.given().check_length(values)?;
        let matrix = self.given().as_pattern().with_values(values).with_symmetry(one_triangle);
        let (place, symmetry) = self.check_either(matrix, true, scratch, worker)?;
        Ok((self.numbers_at(place, values, scratch)?, symmetry))
    }

    /// Checks the sizes of a matrix, and says whether it is stored exactly as [`given`](Self::given) is.
    fn is_given<T: Scalar>(&self, matrix: MatrixRef<T>, worker: &Worker) -> Result<bool> {
        check_square(matrix.rows(), matrix.columns())?;
        Error::check_size("rows of the matrix", self.order(), matrix.rows())?;
        matrix.check_lengths()?;
        Ok(self.given().is_identical(matrix.pattern(), worker))
    }

    /// Checks that the matrix has this symmetry, whichever it is marked with.
    fn check<T: Scalar>(
        &self,
        matrix: MatrixRef<T>,
        is_given: bool,
        symmetry: Symmetry,
        scratch: &mut ValueScratch<T>,
        worker: &Worker,
    ) -> Result<Place> {
        let (given, values) = (self.given(), matrix.values());
        // Duplicates must be summed before the triangles are compared, and `gather` does both.
        if !is_given || (given.mirrors.is_some() && given.has_duplicates) {
            let is_exact = self.gather(matrix, symmetry, scratch, worker)?;
            return Ok(if is_given && is_exact { Place::Matrix } else { Place::Sums });
        } else if let Some(mirrors) = &given.mirrors {
            let means = &mut scratch.means;
            let is_exact = given.compare_triangles(mirrors, values, symmetry, means, worker)?;
            return Ok(if is_exact { Place::Matrix } else { Place::Means });
        } else if T::IS_COMPLEX && symmetry == Symmetry::Hermitian {
            given.check_real_diagonal(values)?;
        }
        Ok(Place::Matrix)
    }

    /// Finds the symmetry of the matrix, and checks it.
    fn check_either<T: Scalar>(
        &self,
        matrix: MatrixRef<T>,
        is_given: bool,
        scratch: &mut ValueScratch<T>,
        worker: &Worker,
    ) -> Result<(Place, Symmetry)> {
        let mut check = |symmetry| self.check(matrix, is_given, symmetry, scratch, worker);
        let has_both_triangles = || match is_given {
            true => Ok(self.given().mirrors.is_some()),
            false => matrix.pattern().has_both_triangles(),
        };
        let marked = matrix.symmetry();
        if !T::IS_COMPLEX || (marked == Symmetry::Symmetric && !has_both_triangles()?) {
            return Ok((check(marked)?, marked));
        }
        // This spares most symmetric matrices the copy that a failing test for a Hermitian one makes.
        if is_given && self.given().has_complex_diagonal(matrix.values()) {
            match check(Symmetry::Symmetric) {
                Err(Error::NotSymmetric { .. }) => {}
                place => return Ok((place?, Symmetry::Symmetric)),
            }
        }
        // A triangle that is marked as Hermitian is never taken for a symmetric one.
        let check = |symmetry| {
            let is_whole = symmetry == Symmetry::Symmetric
                && (has_both_triangles()? || matrix.pattern().is_diagonal()?);
            check(if is_whole { symmetry } else { Symmetry::Hermitian })
        };
        either_symmetry(check, || Ok(matrix.to_matrix()?.nearer_symmetry()))
    }

    /// The checked numbers in this pattern's storage order. `values` are those of the matrix.
    fn numbers_at<'a, T: Scalar>(
        &self,
        place: Place,
        values: &'a [T],
        scratch: &'a mut ValueScratch<T>,
    ) -> Result<&'a [T]> {
        match place {
            Place::Matrix => self.widened(values, &mut scratch.sums),
            Place::Means => self.widened(&scratch.means, &mut scratch.sums),
            Place::Sums => Ok(&scratch.sums),
        }
    }

    /// Checks that another pattern lies within this one.
    pub fn check_holds(&self, other: PatternRef) -> Result<()> {
        check_square(other.rows(), other.columns())?;
        Error::check_size("rows of the matrix", self.order(), other.rows())?;
        let pairs = self.pairs()?;
        other.try_for_each(|_, row, column| {
            pairs.find(row, column).map(drop).ok_or(Error::OutsidePattern { row, column })
        })
    }

    /// Checks numbers that come without a pattern.
    pub fn check_length<T>(&self, values: &[T]) -> Result<()> {
        Error::check_size("values of the matrix", self.stored(), values.len())
    }

    /// Checks that the numbers which are used are finite.
    pub fn check_finite<T: Scalar>(&self, values: &[T]) -> Result<()> {
        if values.iter().all(|value| value.is_finite()) {
            return Ok(());
        }
        self.first_not_finite(values).map_or(Ok(()), Err)
    }

    /// Names the first used entry that is NaN or infinite.
    pub fn first_not_finite<T: Scalar>(&self, values: &[T]) -> Option<Error> {
        let mut first = None;
        self.slices().for_each_used_entry(0..self.order(), |position, row, column| {
            let value = values[position as usize];
            if !value.is_finite() && first.is_none() {
                first = Some(Error::not_finite("the matrix", row as usize, column as usize, value));
            }
        });
        first
    }

    /// Compares a pattern of the same order whose lengths have been checked.
    fn is_identical(&self, other: PatternRef, worker: &Worker) -> bool {
        let same = |range: Range<usize>| {
            let within = |own: &[u32]| own.len().min(range.start)..own.len().min(range.end);
            other.starts.matches(other.base, &self.starts, within(&self.starts))
                && other.indices.matches(0, &self.indices, within(&self.indices))
        };
        let len = self.stored().max(self.starts.len());
        (other.by_rows, other.stored()) == (self.by_rows, self.stored())
            && all_pieces(len, len, worker, same)
    }

    /// Leaves the checked numbers of `matrix` in `into.sums`. Returns whether they had the symmetry
    /// exactly, so that no mean was taken.
    fn gather<T: Scalar>(
        &self,
        matrix: MatrixRef<T>,
        symmetry: Symmetry,
        into: &mut ValueScratch<T>,
        worker: &Worker,
    ) -> Result<bool> {
        let ValueScratch { sums, upper_sums, .. } = into;
        let (pairs, pattern) = (self.pairs()?, matrix.pattern());
        let (has_lower, has_upper) = (AtomicBool::new(false), AtomicBool::new(false));
        try_pieces(pattern, worker, |majors| {
            let (mut lower, mut upper) = (false, false);
            pattern.try_for_each_in(majors, |_, i, j| {
                (lower, upper) = (lower | (i > j), upper | (i < j));
                Ok(())
            })?;
            has_lower.fetch_or(lower, Relaxed);
            has_upper.fetch_or(upper, Relaxed);
            Ok(())
        })?;
        let both_triangles = has_lower.into_inner() && has_upper.into_inner();
        for (sums, len) in [
            (&mut *sums, self.stored()),
            (&mut *upper_sums, if both_triangles { self.stored() } else { 0 }),
        ] {
            resize(sums, len, T::ZERO)?;
            let (sums, pieces) = (Shared::new(sums), len.div_ceil(PIECE));
            worker.team(pieces, |piece, _| {
                // SAFETY: each piece has a range of its own.
                unsafe { sums.write(piece * PIECE, PIECE.min(len - piece * PIECE)) }.fill(T::ZERO);
            });
        }
        let (below, above) = (Shared::new(sums), Shared::new(upper_sums));
        try_pieces(pattern, worker, |majors| {
            // SAFETY: all terms of one sum have the same row and column, and so are in one piece.
            let (below, above) = unsafe { (below.cells(), above.cells()) };
            pattern.try_for_each_in(majors, |position, row, column| {
                let Some(member) = pairs.find(row, column) else {
                    return Err(Error::OutsidePattern { row, column });
                };
                let value = matrix.values()[position];
                let value = if member.is_upper() == (row < column) {
                    value
                } else {
                    symmetry.mirror(value)
                };
                let sum = &if both_triangles && row < column { above } else { below }
                    [member.position as usize];
                sum.set(sum.get() + value);
                Ok(())
            })
        })?;
        let has_exact_images = |rows: Range<usize>| {
            pairs.groups_of(rows).all(|(column, group)| {
                let (row, position) = (group[0].greater_index(), group[0].position as usize);
                let image = if row == column {
                    symmetry.mirror(sums[position])
                } else {
                    *upper_sums.get(position).unwrap_or(&sums[position])
                };
                sums[position] == image
            })
        };
        let needs_real_diagonal = T::IS_COMPLEX && symmetry == Symmetry::Hermitian;
        if !both_triangles && !needs_real_diagonal
            || all_pieces(self.order(), self.stored(), worker, has_exact_images)
        {
            return Ok(true);
        }

        let mut is_exact = true;
        for (column, group) in pairs.groups() {
            let (row, position) = (group[0].greater_index(), group[0].position as usize);
            let from_below = |sum: T| if group[0].is_upper() { symmetry.mirror(sum) } else { sum };
            let value = from_below(sums[position]);
            if row == column {
                if symmetry == Symmetry::Hermitian {
                    real_diagonal(row, value, tolerance::<T>())?;
                }
            } else if both_triangles && sums[position] != upper_sums[position] {
                let mirror = symmetry.mirror(from_below(upper_sums[position]));
                let entry = Mirrored { row, column, value, mirror };
                let at = |row, column| pairs.entry(sums, row, column);
                let links = || entry.links(matrix.pattern(), at);
                let mean =
                    entry.checked_mean(symmetry, tolerance::<T>(), |row| at(row, row), links)?;
                (sums[position], is_exact) = (from_below(mean), false);
            }
        }
        Ok(is_exact)
    }
}

/// Lets a team visit ranges of a pattern's columns or rows. Of several errors it returns that of the first range.
fn try_pieces(
    pattern: PatternRef,
    worker: &Worker,
    visit: impl Fn(Range<usize>) -> Result<()> + Sync,
) -> Result<()> {
    // An entry takes four times as long here as in a comparison.
    let (majors, pieces) = (pattern.rows(), (4 * pattern.stored()).div_ceil(PIECE).max(1));
    let (length, first_error) = (majors.div_ceil(pieces), Mutex::new((usize::MAX, Ok(()))));
    worker.team(pieces, |piece, _| {
        if let Err(error) = visit(majors.min(piece * length)..majors.min((piece + 1) * length)) {
            let mut first = lock(&first_error);
            if piece < first.0 {
                *first = (piece, Err(error));
            }
        }
    });
    std::mem::replace(&mut lock(&first_error).1, Ok(()))
}
