//! Where each entry of A lands in L. O(nnz(A)) time.

use std::sync::{Mutex, PoisonError};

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

// SAFETY: both fields are integers.
unsafe impl memory::Zeroable for Entry {}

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

/// An entry on its way: where A stores it, and its row and column in the lower triangle of L.
#[derive(Clone, Copy)]
struct Permuted {
    position: u32,
    /// The row, then whether the permutation mirrored the entry.
    row: u32,
    column: u32,
}

/// The entries of A that make one piece or one bucket of the sort: about half a millisecond.
const SHARE: usize = 1 << 16;

/// The most pieces and the most buckets. A piece writes to every bucket, and each takes a cache line.
const MOST_SHARES: usize = 64;

/// The entries of each panel, in the order that A stores them.
///
/// It is a counting sort in two levels, both parallel: pieces of A deal their entries into buckets
/// of consecutive panels, and each bucket then sorts its own within the cache.
pub(super) fn entries(
    pattern: &AnalysedPattern,
    permutation: &Permutation,
    panels: &Panels,
    owners: &[u32],
    worker: &Worker,
) -> Result<Jagged<Entry>> {
    let tallest = panels.infos.iter().map(|info| info.shape().height).max().unwrap_or(0);
    Error::check_limit("entries in one column of the factor", tallest as u64, MAX_HEIGHT)?;
    let (order, step) = (pattern.order(), permutation.position());
    let shares = pattern.stored().div_ceil(SHARE).clamp(1, MOST_SHARES);
    let bucket_panels = panels.len().div_ceil(shares).next_power_of_two();
    let buckets = panels.len().div_ceil(bucket_panels);

    let pieces = worker.map((0..shares).collect(), |piece, _| {
        let mut dealt: Vec<Vec<Permuted>> = vec![Vec::new(); buckets];
        let mut result = Ok(());
        let majors = order * piece / shares..order * (piece + 1) / shares;
        pattern.for_each_used_entry(majors, |position, row, column| {
            let (row, column) = (step[row as usize], step[column as usize]);
            let entry = Permuted {
                position,
                row: row.max(column) << 1 | u32::from(row < column),
                column: row.min(column),
            };
            let bucket = owners[entry.column as usize] >> bucket_panels.trailing_zeros();
            if let Err(error) = memory::push(&mut dealt[bucket as usize], entry) {
                result = Err(error);
            }
        });
        result.map(|()| dealt)
    });
    let pieces = pieces.into_iter().collect::<Result<Vec<_>, _>>()?;

    let len = |bucket: usize| pieces.iter().map(|dealt| dealt[bucket].len()).sum::<usize>();
    let mut items: Vec<Entry> = memory::zeroed((0..buckets).map(len).sum())?;
    let mut starts: Vec<usize> = memory::zeroed(panels.len() + 1)?;
    let (mut rest, mut offset, mut parts) = (&mut items[..], 0, Vec::new());
    for (bucket, ends) in starts[1..].chunks_mut(bucket_panels).enumerate() {
        let items;
        (items, rest) = rest.split_at_mut(len(bucket));
        parts.push((bucket, offset, ends, items));
        offset += len(bucket);
    }
    let row_maps: Vec<Mutex<Vec<u32>>> = (0..worker.threads()).map(|_| Mutex::default()).collect();
    let sorted = worker.map(parts, |(bucket, offset, ends, items), worker| {
        let row_map = &mut *row_maps[worker.index()].lock().unwrap_or_else(PoisonError::into_inner);
        if row_map.is_empty() {
            *row_map = memory::zeroed(order)?;
        }
        let dealt = pieces.iter().flat_map(|dealt| &dealt[bucket]);
        sort_bucket(dealt, panels, owners, bucket * bucket_panels, ends, items, row_map)?;
        ends.iter_mut().for_each(|end| *end += offset);
        Ok(())
    });
    sorted.into_iter().collect::<Result<()>>()?;
    Ok(Jagged::from_parts(starts, items))
}

/// Sorts the entries of the panels from `first` into `items`, and leaves in `ends` where each ends.
fn sort_bucket<'a>(
    dealt: impl Iterator<Item = &'a Permuted> + Clone,
    panels: &Panels,
    owners: &[u32],
    first: usize,
    ends: &mut [usize],
    items: &mut [Entry],
    row_map: &mut [u32],
) -> Result<()> {
    dealt.clone().for_each(|entry| ends[owners[entry.column as usize] as usize - first] += 1);
    let mut start = 0;
    for end in ends.iter_mut() {
        start += std::mem::replace(end, start);
    }
    let mut rows: Vec<u32> = memory::zeroed(items.len())?;
    dealt.for_each(|entry| {
        let panel = owners[entry.column as usize] as usize;
        let (next, column) =
            (&mut ends[panel - first], entry.column - panels.infos[panel].columns().start);
        items[*next] = Entry { position: entry.position, place: column << 1 | entry.row & 1 };
        rows[*next] = entry.row >> 1;
        *next += 1;
    });
    let mut start = 0;
    for (&info, &end) in panels.infos[first..].iter().zip(ends.iter()) {
        panels.map_rows(info, 0..info.shape().height, row_map);
        for (entry, &row) in items[start..end].iter_mut().zip(&rows[start..end]) {
            entry.place |= row_map[row as usize] << 9;
        }
        start = end;
    }
    Ok(())
}
