//! A caller's sparse columns, checked and in elimination order. O(e log e) time for e entries.

use cholla_support::memory;

use crate::plan::Plan;
use crate::{Error, MatrixRef, Result, Scalar};

/// An entry that is not zero.
#[derive(Clone, Copy)]
pub(super) struct Entry<T> {
    pub column: u32,
    /// Its row, in elimination order.
    pub step: u32,
    /// Where the caller stores it, which decides the order in which duplicates are summed.
    position: u32,
    pub value: T,
}

/// The entries by columns and then by steps, with duplicates summed and zeros left out. The matrix
/// must have the plan's number of rows. `what` names it in errors.
pub(super) fn entries_of<T: Scalar>(
    matrix: MatrixRef<T>,
    plan: &Plan,
    what: &'static str,
) -> Result<Vec<Entry<T>>> {
    matrix.check_lengths()?;
    let mut entries: Vec<Entry<T>> = memory::with_capacity(matrix.values().len())?;
    matrix.try_for_each(|row, column, value| {
        let (step, position) = (plan.permutation.position()[row], entries.len() as u32);
        entries.push(Entry { column: column as u32, step, position, value });
        Ok(())
    })?;
    entries.sort_unstable_by_key(|entry| (entry.column, entry.step, entry.position));
    entries.dedup_by(|later, kept| {
        let repeats = (later.column, later.step) == (kept.column, kept.step);
        if repeats {
            kept.value += later.value;
        }
        repeats
    });
    if let Some(entry) = entries.iter().find(|entry| !entry.value.is_finite()) {
        let row = plan.permutation.order()[entry.step as usize] as usize;
        return Err(Error::not_finite(what, row, entry.column as usize, entry.value));
    }
    entries.retain(|entry| entry.value != T::ZERO);
    Ok(entries)
}

/// The steps that eliminate these rows of the caller's.
pub(super) fn steps_of(rows: &[usize], plan: &Plan, option: &'static str) -> Result<Vec<u32>> {
    let steps = plan.permutation.position();
    if let Some(&row) = rows.iter().find(|&&row| row >= steps.len()) {
        let reason = format!("it names number {}, of {}", row as u128 + 1, steps.len());
        return Err(Error::InvalidOption { option, reason });
    }
    Ok(memory::collect(rows.iter().map(|&row| steps[row]))?)
}
