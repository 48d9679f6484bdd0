//! The Hermitian part (A + Aᴴ)/2, or the symmetric part (A + Aᵀ)/2, of a matrix that has exactly the
//! analysed pattern.
//!
//! Two triangles that are exact mirror images cost one parallel pass, which only reads. That pass ends
//! at the first pair that differs, and a second one then checks each pair and writes its mean. With
//! one triangle only the diagonal is looked at.

use std::ops::Range;

use cholla_scheduler::Worker;
use cholla_support::memory;

use super::agreement::{Mirrored, real_diagonal, tolerance};
use super::analysed::{ABSENT, AnalysedPattern, Mirrors, UNUSED, all_pieces, pieces};
use crate::{Result, Scalar, Symmetry};

#[inline(always)]
fn at<T: Scalar>(values: &[T], position: u32) -> T {
    if position == ABSENT { T::ZERO } else { values[position as usize] }
}

impl AnalysedPattern {
    /// Whether the numbers of a pattern without duplicates have the symmetry exactly. If they have it
    /// only up to rounding, `means` gets a copy with the mean in each used entry. The error is that of
    /// the first entry in storage order, whatever the timing.
    pub(super) fn compare_triangles<T: Scalar>(
        &self,
        mirrors: &Mirrors,
        values: &[T],
        symmetry: Symmetry,
        means: &mut Vec<T>,
        worker: &Worker,
    ) -> Result<bool> {
        let is_exact = |range: Range<usize>| {
            let mut entries = values[range.clone()].iter().zip(&mirrors.of_entry[range]);
            entries.all(|(&value, &mirror)| {
                mirror == UNUSED || value == symmetry.mirror(at(values, mirror))
            })
        };
        if all_pieces(self.stored(), self.stored(), worker, is_exact) {
            return Ok(true);
        } else if means.len() != values.len() {
            *means = memory::zeroed(values.len())?;
        }
        let each =
            |(majors, own), _: &Worker| self.means_of(majors, mirrors, values, symmetry, own);
        worker.map(pieces(&self.starts, means), each).into_iter().collect::<Result<()>>()?;
        Ok(false)
    }

    fn means_of<T: Scalar>(
        &self,
        majors: Range<usize>,
        mirrors: &Mirrors,
        values: &[T],
        symmetry: Symmetry,
        means: &mut [T],
    ) -> Result<()> {
        let first = self.starts[majors.start] as usize;
        means.copy_from_slice(&values[first..first + means.len()]);
        for major in majors {
            for position in self.starts[major] as usize..self.starts[major + 1] as usize {
                let (minor, mirror) = (self.indices[position] as usize, mirrors.of_entry[position]);
                if mirror == UNUSED {
                    continue;
                }
                let (row, column) = if self.by_rows { (major, minor) } else { (minor, major) };
                let (value, mirror) = (values[position], at(values, mirror));
                let entry = Mirrored { row, column, value, mirror };
                let diagonal = |row| at(values, mirrors.diagonal[row]);
                let links = || {
                    let pairs = self.pairs()?;
                    entry.links(self.as_pattern(), move |i, j| pairs.entry(values, i, j))
                };
                means[position - first] =
                    entry.checked_mean(symmetry, tolerance::<T>(), diagonal, links)?;
            }
        }
        Ok(())
    }

    /// Whether the diagonal alone shows, in O(n) time, that a matrix with both triangles and no
    /// duplicates is not Hermitian. It is false for any other pattern.
    pub(super) fn has_complex_diagonal<T: Scalar>(&self, values: &[T]) -> bool {
        let is_complex =
            |(row, &position)| real_diagonal(row, at(values, position), tolerance::<T>()).is_err();
        let mirrors = self.mirrors.as_ref().filter(|_| !self.has_duplicates);
        mirrors.is_some_and(|mirrors| mirrors.diagonal.iter().enumerate().any(is_complex))
    }

    /// Checks that the diagonal of a single triangle is real.
    pub(super) fn check_real_diagonal<T: Scalar>(&self, values: &[T]) -> Result<()> {
        let check =
            |row| real_diagonal(row, self.diagonal_entry(values, row), tolerance::<T>()).map(drop);
        (0..self.order()).try_for_each(check)
    }

    /// Whether the real part of each diagonal entry is positive, as in a definite matrix.
    pub fn has_positive_diagonal<T: Scalar>(&self, values: &[T]) -> bool {
        (0..self.order()).all(|row| self.diagonal_entry(values, row).re() > T::Real::ZERO)
    }

    /// In a sorted triangle the diagonal entry is the first or the last of its major.
    #[inline(always)]
    fn diagonal_entry<T: Scalar>(&self, values: &[T], major: usize) -> T {
        let range = self.starts[major] as usize..self.starts[major + 1] as usize;
        let (minors, own, index) = (&self.indices[range.clone()], &values[range], major as u32);
        match (&self.mirrors, self.has_duplicates) {
            (Some(mirrors), false) => at(values, mirrors.diagonal[major]),
            (_, false) if minors.first() == Some(&index) => own[0],
            (_, false) if minors.last() == Some(&index) => own[own.len() - 1],
            _ => {
                let terms = minors.iter().zip(own).filter(|entry| *entry.0 == index);
                terms.fold(T::ZERO, |sum, entry| sum + *entry.1)
            }
        }
    }
}
