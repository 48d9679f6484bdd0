//! The numbers of a matrix, in the storage order of an analysed pattern.
//!
//! If a matrix has exactly the analysed pattern, one streaming comparison shows that, and its values
//! are borrowed. They are copied only if it has two triangles that are not exact mirror images. The
//! entries of any other matrix are gathered one by one, with a binary search for each.

use std::ops::Range;

use cholla_scheduler::Worker;

use super::agreement::{Mirrored, real_diagonal, tolerance};
use super::analysed::{AnalysedPattern, all_pieces};
use super::{MatrixRef, PatternRef, check_square, resize};
use crate::{Error, Result, Scalar};

/// The workspace for gathering a matrix. It stays empty as long as every matrix has the analysed
/// pattern, and one triangle or two that are exact mirror images.
#[derive(Debug)]
pub(crate) struct ValueScratch<T> {
    /// For each pair (i, j) and (j, i), the sum of the matrix's entries that are on or below the
    /// diagonal, or in its only triangle. It is stored at the pair's first position in the analysed
    /// pattern, and is conjugated if that lies in the other triangle.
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
        check_square(matrix.rows(), matrix.columns())?;
        Error::check_size("rows of the matrix", self.order(), matrix.rows())?;
        matrix.check_lengths()?;
        if self.given().is_identical(matrix.pattern(), worker) {
            return self.values_alone(matrix.values(), scratch, worker);
        }
        self.gather(matrix, scratch)?;
        Ok(&scratch.sums)
    }

    /// Like [`values`](Self::values), for numbers in the storage order of [`given`](Self::given).
    pub fn values_alone<'a, T: Scalar>(
        &self,
        mut values: &'a [T],
        scratch: &'a mut ValueScratch<T>,
        worker: &Worker,
    ) -> Result<&'a [T]> {
        let given = self.given();
        given.check_length(values)?;
        if given.mirrors.is_some() && given.has_duplicates {
            // Duplicates must be summed before the triangles are compared, and `gather` does both.
            if !self.gather(given.as_pattern().with_values(values), scratch)? {
                return Ok(&scratch.sums);
            }
        } else if let Some(mirrors) = &given.mirrors {
            values = given.hermitian_part(mirrors, values, &mut scratch.means, worker)?;
        } else if T::IS_COMPLEX {
            given.check_real_diagonal(values)?;
        }
        self.widened(values, &mut scratch.sums)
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
        (other.by_rows, other.stored()) == (self.by_rows, self.stored())
            && all_pieces(self.stored().max(self.starts.len()), worker, same)
    }

    /// Leaves the checked numbers of `matrix` in `into.sums`. Returns whether they were exactly
    /// Hermitian, so that no mean was taken.
    fn gather<T: Scalar>(&self, matrix: MatrixRef<T>, into: &mut ValueScratch<T>) -> Result<bool> {
        let ValueScratch { sums, upper_sums, .. } = into;
        let pairs = self.pairs()?;
        let both_triangles = matrix.pattern().has_both_triangles()?;
        sums.clear();
        upper_sums.clear();
        resize(sums, self.stored(), T::ZERO)?;
        resize(upper_sums, if both_triangles { self.stored() } else { 0 }, T::ZERO)?;
        matrix.try_for_each(|row, column, value| {
            let Some(member) = pairs.find(row, column) else {
                return Err(Error::OutsidePattern { row, column });
            };
            let value = if member.is_upper() == (row < column) { value } else { value.conj() };
            let sums = if both_triangles && row < column { &mut *upper_sums } else { &mut *sums };
            sums[member.position as usize] += value;
            Ok(())
        })?;
        if !both_triangles && !T::IS_COMPLEX {
            return Ok(true);
        }

        let mut is_exact = true;
        for (column, group) in pairs.groups() {
            let (row, position) = (group[0].greater_index(), group[0].position as usize);
            let from_below = |sum: T| if group[0].is_upper() { sum.conj() } else { sum };
            let value = from_below(sums[position]);
            if row == column {
                real_diagonal(row, value, tolerance::<T>())?;
            } else if both_triangles && sums[position] != upper_sums[position] {
                let mirror = from_below(upper_sums[position]).conj();
                let entry = Mirrored { row, column, value, mirror };
                let at = |row, column| pairs.entry(sums, row, column);
                let links = || entry.links(matrix.pattern(), at);
                let mean = entry.checked_mean(tolerance::<T>(), |row| at(row, row), links)?;
                (sums[position], is_exact) = (from_below(mean), false);
            }
        }
        Ok(is_exact)
    }
}
