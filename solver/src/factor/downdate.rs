//! The checks that keep a downdate from leaving a factor that is mostly rounding.
//!
//! A factor has rounding errors in proportion to the greatest that each diagonal entry has been. A
//! downdate keeps those errors, however small the matrix that is left. So it is refused if it cancels
//! nearly all of a diagonal entry, if those errors could make the new matrix singular, or if they would
//! cost a solution many more digits than a fresh factor does.

use std::ops::Range;

use cholla_support::memory;

use super::Factor;
use super::history::History;
use super::singularity::relative_noise;
use super::storage::Storage;
use crate::plan::{Plan, Pruned};
use crate::{Error, Real, Result, Scalar};

/// A diagonal entry may fall to ε to this power of its peak: 5e-7 in double precision, which leaves
/// it nine digits, and 2e-3 in single precision, which leaves it four.
const CANCELLED: f64 = 0.4;

/// An entry that has fallen by more than this factor may change a solution by ε to the power of the
/// second figure, which is 1e-6 in double precision, through the rounding errors of its peak.
const STEEP_FALL: f64 = 100.0;
const TOLERATED: f64 = 0.375;

/// A vector that divides the determinant by more than this leads to the test for a singular matrix.
const SUSPECT_SHRINKING: f64 = 1e3;

/// The error for the first diagonal entry that subtracting `squares` would cancel.
pub(super) fn cancellation<T: Scalar>(
    plan: &Plan,
    history: &History,
    squares: &[(u32, f64)],
) -> Option<Error> {
    let kept = -relative_noise::<T>(0.0)..T::Real::EPSILON.to_f64().powf(CANCELLED);
    let is_cancelled = |&&(column, square): &&(u32, f64)| {
        kept.contains(&((history.diagonal(column) - square) / history.peaks()[column as usize]))
    };
    let &(column, _) = squares.iter().find(is_cancelled)?;
    Some(Error::Cancellation { row: plan.permutation.order()[column as usize] as usize })
}

/// A copy of the panels that a downdate will change.
pub(super) struct Backup<T> {
    ranges: Vec<Range<usize>>,
    values: Vec<T>,
}

impl<T: Scalar> Factor<T> {
    /// A copy of these panels, if a downdate may leave the matrix singular. `shrinking` is the most
    /// by which one of its vectors divides the determinant, and so any eigenvalue.
    pub(super) fn back_up_if_suspect(
        &self,
        pruned: &Pruned,
        shrinking: f64,
    ) -> Result<Option<Backup<T>>> {
        let weakest = self.weakest.map_or(1.0, |pivot| pivot.value.to_f64());
        let is_suspect = shrinking > SUSPECT_SHRINKING
            || weakest < shrinking * T::Real::EPSILON.to_f64().powf(0.625);
        if !(self.refuses_singular && is_suspect) {
            return Ok(None);
        }
        let (panels, Storage { offsets, kernels, .. }) =
            (&self.analysis.plan().panels, &self.storage);
        let ranges = memory::collect(pruned.runs.iter().map(|run| {
            let last = run.end as usize - 1;
            offsets[run.start as usize]
                ..offsets[last] + panels.infos[last].shape().len(kernels.lanes())
        }))?;
        let mut values = memory::with_capacity(ranges.iter().map(Range::len).sum())?;
        ranges
            .iter()
            .for_each(|range| values.extend_from_slice(&self.storage.values[range.clone()]));
        Ok(Some(Backup { ranges, values }))
    }

    /// Puts the panels back if subtracting `squares` from the diagonal has left the matrix singular or
    /// the factor inaccurate, or if that cannot be told.
    pub(super) fn undo_if_spoiled(
        &mut self,
        backup: Backup<T>,
        squares: &[(u32, f64)],
    ) -> Result<()> {
        let history = self.history.take();
        let result =
            history.as_ref().map_or(Ok(()), |history| self.test_downdate(history, squares));
        self.history = history;
        if result.is_err() {
            let mut kept = &backup.values[..];
            for range in backup.ranges {
                let (own, rest) = kept.split_at(range.len());
                self.storage.values[range].copy_from_slice(own);
                kept = rest;
            }
        }
        result
    }

    fn test_downdate(&mut self, history: &History, squares: &[(u32, f64)]) -> Result<()> {
        let (analysis, peaks) = (self.analysis.clone(), history.peaks());
        let (rows, noise) = (analysis.plan().permutation.order(), relative_noise::<T>(4.0));
        let mut test_with = |share: &dyn Fn(usize) -> f64| {
            self.test_for_singularity(rows.len(), &|test| {
                for (column, &row) in rows.iter().enumerate() {
                    test.roots[row as usize] =
                        (noise * share(column)).sqrt() * peaks[column].sqrt();
                }
                1.0
            })
        };
        test_with(&|_| 1.0)?;

        let left = |column: usize| {
            let place = squares.binary_search_by_key(&(column as u32), |&(step, _)| step);
            (history.diagonal(column as u32) - place.map_or(0.0, |at| squares[at].1))
                / peaks[column]
        };
        let has_fallen = |column: usize| left(column) * STEEP_FALL < 1.0;
        let fallen = (0..rows.len()).filter(|&column| has_fallen(column));
        let Some(steepest) = fallen.min_by(|&a, &b| left(a).total_cmp(&left(b))) else {
            return Ok(());
        };
        let magnified = T::Real::EPSILON.to_f64().powf(-TOLERATED);
        match test_with(&|column| if has_fallen(column) { magnified } else { 0.0 }) {
            Err(Error::NotPositiveDefinite { .. }) => {
                Err(Error::Cancellation { row: rows[steepest] as usize })
            }
            other => other,
        }
    }
}
