//! Where each entry of A lands in L. O(nnz(A)) time.

use cholla_ordering::{Jagged, Permutation};
use cholla_scheduler::{Worker, memory};

use super::Panels;
use crate::matrix::AnalysedPattern;
use crate::{Error, Result};

/// The most rows of a panel, which [`Entry`] holds in 23 bits. A factor with so long a column has
/// 3e13 entries.
const MAX_HEIGHT: usize = 1 << 23;

/// A stored entry of A and its place in a panel.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Entry {
    position: u32,
    /// The row, then the column in eight bits, then whether the permutation mirrored the entry.
    place: u32,
}

impl Entry {
    /// Its index among the values of A.
    #[inline(always)]
    pub fn position(self) -> usize {
        self.position as usize
    }

    #[inline(always)]
    pub fn row(self) -> usize {
        (self.place >> 9) as usize
    }

    #[inline(always)]
    pub fn column(self) -> usize {
        (self.place >> 1 & 0xff) as usize
    }

    /// Whether it is stored above the permuted diagonal, so that its conjugate lands.
    #[inline(always)]
    pub fn is_mirrored(self) -> bool {
        self.place & 1 == 1
    }
}

/// The entries of each panel, in the order that A stores them.
pub(super) fn entries(
    pattern: &AnalysedPattern,
    permutation: &Permutation,
    panels: &Panels,
    owners: &[u32],
    _worker: &Worker,
) -> Result<Jagged<Entry>> {
    let tallest = panels.infos.iter().map(|info| info.shape().height).max().unwrap_or(0);
    Error::check_limit("entries in one column of the factor", tallest as u64, MAX_HEIGHT)?;
    let (order, step) = (pattern.order(), permutation.position());

    let mut starts: Vec<usize> = memory::zeroed(panels.len() + 2)?;
    pattern.for_each_used_entry(0..order, |_, row, column| {
        starts[owners[step[row as usize].min(step[column as usize]) as usize] as usize + 2] += 1;
    });
    for panel in 2..starts.len() {
        starts[panel] += starts[panel - 1];
    }
    let mut items = memory::filled(starts[panels.len() + 1], Entry { position: 0, place: 0 })?;
    let mut rows: Vec<u32> = memory::zeroed(items.len())?;
    pattern.for_each_used_entry(0..order, |position, row, column| {
        let (row, column) = (step[row as usize], step[column as usize]);
        let next = &mut starts[owners[row.min(column) as usize] as usize + 1];
        // Until the panel is known by itself, the low bits of the column stand for it.
        items[*next] =
            Entry { position, place: (row.min(column) & 0xff) << 1 | u32::from(row < column) };
        rows[*next] = row.max(column);
        *next += 1;
    });
    starts.pop();

    let mut row_map: Vec<u32> = memory::zeroed(order)?;
    for (&info, bounds) in panels.infos.iter().zip(starts.windows(2)) {
        panels.map_rows(info, 0..info.shape().height, &mut row_map);
        for (entry, &row) in items[bounds[0]..bounds[1]].iter_mut().zip(&rows[bounds[0]..bounds[1]])
        {
            let column = entry.column().wrapping_sub(info.first_column()) as u32 & 0xff;
            entry.place = row_map[row as usize] << 9 | column << 1 | entry.place & 1;
        }
    }
    Ok(Jagged::from_parts(starts, items))
}
