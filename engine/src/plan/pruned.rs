//! The pruned tree: some panels and all that depend on them (Gilbert, SIAM J. Matrix Anal. Appl.
//! 15, 1994). O(p log n) time for p panels in the result, however large the rest of the tree is.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::Range;

use cholla_support::memory;

use super::{PanelInfo, Panels};
use crate::Result;

impl Panels {
    /// The panel that holds a column.
    pub(crate) fn holding(&self, column: u32) -> usize {
        self.infos.partition_point(|info| info.columns().end <= column)
    }

    /// The columns of a run of panels, which must not be empty.
    pub(crate) fn columns_of(&self, run: &Range<u32>) -> Range<usize> {
        self.infos[run.start as usize].first_column()
            ..self.infos[run.end as usize - 1].columns().end as usize
    }

    /// The first panel that this one updates. Every row under this one is a row of that one too.
    pub(crate) fn next_on_path(&self, panel: usize) -> Option<usize> {
        let row = *self.below(self.infos[panel]).first()?;
        let follows = self.infos[panel + 1].columns().contains(&row);
        Some(if follows { panel + 1 } else { self.holding(row) })
    }

    /// The relative index in a panel of a row that is not above it, if it has that row.
    pub(crate) fn relative_index_of(&self, info: PanelInfo, row: u32) -> Option<usize> {
        if row < info.columns().end {
            return Some(row as usize - info.first_column());
        }
        self.below(info).binary_search(&row).ok().map(|under| info.width() + under)
    }
}

/// How much of a factor a call has touched.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct WorkDone {
    /// The columns of L that were changed or used.
    pub columns: usize,
    /// The additions and multiplications of scalars.
    pub flops: f64,
}

/// A set of panels that holds the ancestors of each.
pub(crate) struct Pruned {
    /// Ascending, and no two adjoin.
    pub runs: Vec<Range<u32>>,
}

impl Pruned {
    /// The paths from these panels to their roots. They may repeat, and come in any order.
    pub fn new(panels: &Panels, starts: &mut dyn Iterator<Item = usize>) -> Result<Self> {
        let mut waiting = Vec::new();
        for panel in starts {
            memory::push(&mut waiting, Reverse(panel as u32))?;
        }
        let (mut waiting, mut runs) = (BinaryHeap::from(waiting), Vec::<Range<u32>>::new());
        while let Some(Reverse(panel)) = waiting.pop() {
            match runs.last_mut() {
                Some(last) if last.end > panel => continue,
                Some(last) if last.end == panel => last.end += 1,
                _ => memory::push(&mut runs, panel..panel + 1)?,
            }
            if let Some(next) = panels.next_on_path(panel as usize) {
                waiting.push(Reverse(next as u32));
            }
        }
        Ok(Self { runs })
    }

    pub fn contains(&self, panel: u32) -> bool {
        let later = self.runs.partition_point(|run| run.end <= panel);
        self.runs.get(later).is_some_and(|run| run.start <= panel)
    }

    /// The panels in ascending order.
    pub fn panels(&self) -> impl Iterator<Item = usize> {
        self.runs.iter().flat_map(|run| run.start as usize..run.end as usize)
    }
}

/// The panels that are in both lists of ascending runs.
#[inline]
pub(crate) fn common_runs<'a>(
    runs: &'a [Range<u32>],
    others: &'a [Range<u32>],
) -> impl DoubleEndedIterator<Item = Range<u32>> + 'a {
    runs.iter().flat_map(move |run| {
        let first = others.partition_point(|other| other.end <= run.start);
        let end = others.partition_point(|other| other.start < run.end);
        others[first..end].iter().map(|other| other.start.max(run.start)..other.end.min(run.end))
    })
}
