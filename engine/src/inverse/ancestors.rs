//! Finds `Z[R, R]` in the ancestors of a panel with rows R. An ancestor that has a column of R has
//! all the later rows of R too, among others.

use std::ops::Range;

use cholla_kernels::{Scalar, prefetch};
use cholla_support::Shared;

use super::dense::TILE;
use crate::plan::{PanelInfo, Panels};

/// From this mean length, runs of consecutive rows are copied whole. A call costs a dozen scalars.
const LEAST_RUN: usize = 12;

/// The columns between one that is copied and one that is fetched. A tile takes too little of each
/// for the processor's own prefetcher.
const AHEAD: usize = 4;

/// Z while it is computed. Its methods read only panels that the caller's task may: its ancestors.
pub(super) struct Ancestors<'a, T> {
    pub panels: &'a Panels,
    pub offsets: &'a [usize],
    pub owners: &'a [u32],
    pub values: Shared<'a, T>,
}

/// The relative indices in one panel of some of its rows, which are asked for in ascending order.
pub(super) struct RelativeIndices<'a> {
    columns: Range<u32>,
    below: &'a [u32],
    next: usize,
}

impl RelativeIndices<'_> {
    #[inline(always)]
    pub fn of(&mut self, row: u32) -> usize {
        if row < self.columns.end {
            return (row - self.columns.start) as usize;
        }
        // Rows ascend by one at least, which bounds the search.
        let gap = (row - self.below[self.next]) as usize;
        if gap > 0 {
            let candidates = &self.below[self.next..self.below.len().min(self.next + gap)];
            self.next += candidates.partition_point(|&other| other < row);
        }
        self.next += 1;
        self.columns.len() + self.next - 1
    }
}

impl<'a, T: Scalar> Ancestors<'a, T> {
    /// The panel that has this column, with its numbers and the relative indices of its rows.
    #[inline(always)]
    fn owner(&self, column: u32) -> (PanelInfo, &'a [T], RelativeIndices<'a>) {
        let panel = self.owners[column as usize] as usize;
        let info = self.panels.infos[panel];
        let len = info.width() * info.shape().height;
        // SAFETY: an ancestor is complete.
        let values = unsafe { self.values.read(self.offsets[panel], len) };
        (info, values, self.relative_indices(info))
    }

    #[inline(always)]
    pub fn relative_indices(&self, info: PanelInfo) -> RelativeIndices<'a> {
        RelativeIndices { columns: info.columns(), below: self.panels.below(info), next: 0 }
    }

    /// One column, and the relative indices of its rows.
    #[inline(always)]
    pub fn column(&self, column: u32) -> (&'a [T], RelativeIndices<'a>) {
        let (info, values, relative) = self.owner(column);
        (&values[(column as usize - info.first_column()) * info.shape().height..], relative)
    }

    /// Copies `Z[rows, columns]` into `tile`, by columns. Either every row is past every column, or the
    /// two lists are the same, and then only the lower triangle is valid.
    pub fn gather(&self, rows: &[u32], columns: &[u32], tile: &mut [T], stride: usize) {
        let is_diagonal = rows[0] == columns[0];
        let (mut relative, mut run_starts) = ([0u32; TILE], [0u16; TILE + 1]);
        let mut column = 0;
        while column < columns.len() {
            let (info, values, mut finder) = self.owner(columns[column]);
            let (end, height) = (info.columns().end, info.shape().height);
            let top = if is_diagonal { column } else { 0 };
            let (mut runs, mut expected) = (0, usize::MAX);
            for index in top..rows.len() {
                let relative_index = finder.of(rows[index]);
                (relative[index], run_starts[runs]) = (relative_index as u32, index as u16);
                runs += usize::from(relative_index != expected);
                expected = relative_index + 1;
            }
            run_starts[runs] = rows.len() as u16;
            // Above the diagonal this copies what the panel leaves unused.
            while column < columns.len() && columns[column] < end {
                let start = (columns[column] as usize - info.first_column()) * height;
                let from = &values[start..][..height];
                if let Some(later) = columns.get(column + AHEAD).filter(|&&later| later < end) {
                    let later =
                        from.as_ptr().wrapping_add((later - columns[column]) as usize * height);
                    for &index in relative[top..rows.len()].iter().step_by(64 / size_of::<T>()) {
                        prefetch(later.wrapping_add(index as usize));
                    }
                }
                let to = &mut tile[column * stride..][..rows.len()];
                if runs * LEAST_RUN <= rows.len() - top {
                    for run in run_starts[..=runs].windows(2) {
                        let (first, end) = (run[0] as usize, run[1] as usize);
                        to[first..end]
                            .copy_from_slice(&from[relative[first] as usize..][..end - first]);
                    }
                } else {
                    let top = if is_diagonal { column } else { 0 };
                    for (to, &relative_index) in to[top..].iter_mut().zip(&relative[top..]) {
                        *to = from[relative_index as usize];
                    }
                }
                column += 1;
            }
        }
    }
}
