//! A caller's sparse columns, checked and in elimination order. O(e log e) time for e entries.

use cholla_kernels::Scalar;
use cholla_support::memory;

use crate::plan::Plan;
use crate::{Error, Result};

#[derive(Clone, Copy)]
pub(crate) struct SparseEntry<T> {
    pub column: u32,
    /// Its row, in elimination order.
    pub row: u32,
    /// Where the caller stores it, which decides the order in which duplicates are summed.
    position: u32,
    pub value: T,
}

/// A sparse matrix with the rows of A, which is filled entry by entry.
pub struct SparseColumns<'a, T> {
    plan: &'a Plan,
    entries: Vec<SparseEntry<T>>,
}

impl<'a, T: Scalar> SparseColumns<'a, T> {
    /// One that can take so many entries.
    pub fn with_capacity(plan: &'a Plan, entries: usize) -> Result<Self> {
        Ok(Self { plan, entries: memory::with_capacity(entries)? })
    }

    /// Adds to an entry.
    pub fn push(&mut self, row: usize, column: usize, value: T) {
        let (row, position) = (self.plan.permutation.position()[row], self.entries.len() as u32);
        self.entries.push(SparseEntry { column: column as u32, row, position, value });
    }

    /// The entries by columns and then by rows, with duplicates summed and zeros left out. `what` names
    /// the matrix in errors.
    pub(crate) fn into_sorted(self, what: &'static str) -> Result<Vec<SparseEntry<T>>> {
        let Self { plan, mut entries } = self;
        entries.sort_unstable_by_key(|entry| (entry.column, entry.row, entry.position));
        entries.dedup_by(|later, kept| {
            let repeats = (later.column, later.row) == (kept.column, kept.row);
            if repeats {
                kept.value += later.value;
            }
            repeats
        });
        for entry in &entries {
            let row = plan.row_of(entry.row as usize);
            Error::check_finite(what, row, entry.column as usize, entry.value)?;
        }
        entries.retain(|entry| entry.value != T::ZERO);
        Ok(entries)
    }
}
