//! The numbers of a matrix, in the storage order of an analysed pattern.
//!
//! A matrix with the very same pattern is compared at the speed of memory and lends its own
//! numbers. Any other is gathered entry by entry, with a binary search for each.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Mutex, PoisonError};

use cholla_scheduler::{Worker, memory};

use super::agreement::check_mirror;
use super::analysed::{ABSENT, AnalysedPattern, PIECE, piece_count, piece_majors};
use super::{MatrixRef, PatternRef, check_square};
use crate::{Error, Result, Scalar};

/// Room to gather a matrix in. It stays empty as long as every matrix has the analysed pattern.
#[derive(Debug)]
pub(crate) struct ValueScratch<T> {
    /// For each pair, at its first member's position and as seen from that member's triangle:
    /// the sum of the matrix's entries that are on or below the diagonal, or in its only triangle.
    pub(super) sums: Vec<T>,
    /// Likewise the sum of those above the diagonal, if the matrix has both triangles.
    upper_sums: Vec<T>,
    /// Whether `sums` had any term, if the matrix has both triangles.
    has_lower: Vec<bool>,
}

impl<T> Default for ValueScratch<T> {
    fn default() -> Self {
        Self { sums: Vec::new(), upper_sums: Vec::new(), has_lower: Vec::new() }
    }
}

impl AnalysedPattern {
    /// The numbers of `matrix` at the positions that `for_each_used_entry` names.
    ///
    /// Checks that the matrix lies within this pattern and is Hermitian, but not that it is finite.
    pub fn values<'a, T: Scalar>(
        &self,
        matrix: MatrixRef<'a, T>,
        scratch: &'a mut ValueScratch<T>,
        worker: &Worker,
    ) -> Result<&'a [T]> {
        check_square(matrix.rows(), matrix.columns())?;
        Error::check_size("rows of the matrix", self.order(), matrix.rows())?;
        matrix.check_lengths()?;
        let given = self.given();
        if !given.is_identical(matrix.pattern(), worker) {
            self.gather(matrix, scratch)?;
            return Ok(&scratch.sums);
        }
        if T::IS_COMPLEX || given.mirrors.is_some() {
            if given.has_duplicates {
                // Only sums can be compared, and gathering forms them.
                self.gather(matrix, scratch)?;
            } else {
                given.check_hermitian(matrix.values(), worker)?;
            }
        }
        self.widened(matrix.values(), scratch)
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

    /// Names the first used entry that is NaN or infinite.
    pub fn first_not_finite<T: Scalar>(&self, values: &[T]) -> Option<Error> {
        let mut first = None;
        self.for_each_used_entry(0..self.order(), |position, row, column| {
            let value = values[position as usize];
            if !value.is_finite() && first.is_none() {
                first = Some(Error::not_finite("the matrix", row as usize, column as usize, value));
            }
        });
        first
    }

    /// Compares a pattern of the same order whose lengths have been checked.
    fn is_identical(&self, other: PatternRef, worker: &Worker) -> bool {
        if other.by_rows != self.by_rows || other.stored() != self.stored() {
            return false;
        }
        let identical = AtomicBool::new(true);
        let pieces = self.stored().max(self.starts.len()).div_ceil(PIECE);
        worker.team(pieces, |piece, _| {
            let share = |len: usize| {
                let step = len.div_ceil(pieces);
                len.min(piece * step)..len.min((piece + 1) * step)
            };
            if !(identical.load(Relaxed)
                && other.starts.matches(other.base, &self.starts, share(self.starts.len()))
                && other.indices.matches(0, &self.indices, share(self.stored())))
            {
                identical.store(false, Relaxed);
            }
        });
        identical.into_inner()
    }

    /// Checks numbers on this very pattern, which has no duplicates. The error is that of the
    /// first entry in storage order, whatever the timing.
    fn check_hermitian<T: Scalar>(&self, values: &[T], worker: &Worker) -> Result<()> {
        let at = |position| if position == ABSENT { T::ZERO } else { values[position as usize] };
        let first: Mutex<Option<(u32, Error)>> = Mutex::new(None);
        worker.team(piece_count(&self.starts), |piece, _| {
            let mut failed = false;
            let majors = piece_majors(&self.starts, piece);
            self.for_each_used_entry(majors, |position, row, column| {
                let (entry, value) = ((row as usize, column as usize), values[position as usize]);
                let verdict = match &self.mirrors {
                    _ if failed => return,
                    Some(mirrors) => {
                        let mirror = at(mirrors.of_entry[position as usize]);
                        check_mirror(entry, value, mirror, |row| at(mirrors.diagonal[row]))
                    }
                    None if row == column => check_mirror(entry, value, value, |_| value),
                    None => return,
                };
                if let Err(error) = verdict {
                    failed = true;
                    let mut first = first.lock().unwrap_or_else(PoisonError::into_inner);
                    if first.as_ref().is_none_or(|earlier| position < earlier.0) {
                        *first = Some((position, error));
                    }
                }
            });
        });
        let first = first.into_inner().unwrap_or_else(PoisonError::into_inner);
        first.map_or(Ok(()), |(_, error)| Err(error))
    }

    /// Leaves the checked numbers of `matrix` in `scratch.sums`.
    fn gather<T: Scalar>(&self, matrix: MatrixRef<T>, scratch: &mut ValueScratch<T>) -> Result<()> {
        let ValueScratch { sums, upper_sums, has_lower } = scratch;
        let pairs = self.pairs()?;
        let both_triangles = matrix.pattern().has_both_triangles()?;
        reset(sums, self.stored(), T::ZERO)?;
        if both_triangles {
            reset(upper_sums, self.stored(), T::ZERO)?;
            reset(has_lower, self.stored(), false)?;
        }
        matrix.try_for_each(|row, column, value| {
            let Some(member) = pairs.find(row, column) else {
                return Err(Error::OutsidePattern { row, column });
            };
            let value = if member.is_upper() == (row < column) { value } else { value.conj() };
            let position = member.position as usize;
            if !both_triangles {
                sums[position] += value;
            } else if row < column {
                upper_sums[position] += value;
            } else {
                sums[position] += value;
                has_lower[position] = true;
            }
            Ok(())
        })?;
        if !both_triangles && !T::IS_COMPLEX {
            return Ok(());
        }

        for (column, group) in pairs.groups() {
            let (row, position) = (group[0].greater_index(), group[0].position as usize);
            let from_below = |sum: T| if group[0].is_upper() { sum.conj() } else { sum };
            let value = from_below(sums[position]);
            if row == column {
                check_mirror((row, column), value, value, |_| value)?;
            } else if both_triangles {
                let mirror = from_below(upper_sums[position]).conj();
                check_mirror((row, column), value, mirror, |row| {
                    pairs.find(row, row).map_or(T::ZERO, |member| sums[member.position as usize])
                })?;
                if !has_lower[position] {
                    sums[position] = upper_sums[position];
                }
            }
        }
        Ok(())
    }
}

fn reset<T: Clone>(items: &mut Vec<T>, len: usize, value: T) -> Result<()> {
    items.clear();
    memory::reserve(items, len)?;
    items.resize(len, value);
    Ok(())
}
