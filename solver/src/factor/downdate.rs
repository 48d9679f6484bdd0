//! The checks that keep a downdate from leaving a factor that is mostly rounding.
//!
//! A factor has rounding errors in proportion to the greatest that each diagonal entry has been. A
//! downdate keeps those errors, however small the matrix that is left. So it is refused if it cancels
//! nearly all of a diagonal entry, or if those errors could make the new matrix singular.

use std::ops::Range;

use cholla_scheduler::memory;

use super::Factor;
use super::history::History;
use super::singularity::relative_noise;
use super::storage::Storage;
use crate::plan::{Plan, Pruned};
use crate::{Error, Real, Result, Scalar};

/// A diagonal entry may fall to ε to this power of its peak: 5e-7 in double precision, which leaves
/// it nine digits, and 2e-3 in single precision, which leaves it four.
const CANCELLED: f64 = 0.4;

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

    /// Puts the panels back if the downdate has left the matrix singular, or if that cannot be told.
    pub(super) fn undo_if_singular(&mut self, backup: Backup<T>) -> Result<()> {
        let (analysis, history) = (self.analysis.clone(), self.history.take());
        let peaks = history.as_ref().map_or(&[][..], History::peaks);
        let noise = relative_noise::<T>(4.0).sqrt();
        let result = self.test_for_singularity(analysis.order(), &|test| {
            for (&row, peak) in analysis.plan().permutation.order().iter().zip(peaks) {
                test.roots[row as usize] = noise * peak.sqrt();
            }
        });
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
}
