//! Where each entry of A lands in L. O(nnz(A)) time.

use std::ops::RangeInclusive;
use std::sync::Mutex;

use cholla_kernels::{MAX_LANES, Scalar};
use cholla_ordering::Permutation;
use cholla_scheduler::Worker;
use cholla_support::{Counts, Jagged, lock, memory};

use super::{Panels, Pattern};
use crate::{Error, Result};

/// The most rows of a panel, which [`EntryRun`] holds in 20 bits. A factor with so long a column has
/// 5e11 entries.
const MAX_HEIGHT: usize = 1 << 20;

/// The bounds on a run of more than one entry. Meshes with one unknown a node have runs of two by
/// chance, and telling those from single entries would cost a mispredicted branch.
const RUN_LENGTHS: RangeInclusive<usize> = 3..=8;

/// Entries that A stores one after another and that land side by side in a panel, as those of a
/// node with several unknowns do. A run does not cross a multiple of `MAX_LANES` rows, and so stays
/// within a block.
#[derive(Clone, Copy, Debug)]
pub(crate) struct EntryRun {
    position: u32,
    /// The first one's row, its column in eight bits, the length less one in three, and whether
    /// the permutation mirrored them.
    bits: u32,
}

// SAFETY: both fields are integers.
unsafe impl memory::Zeroable for EntryRun {}

impl EntryRun {
    /// The index of the first among the values of A.
    #[inline(always)]
    pub fn position(self) -> usize {
        self.position as usize
    }

    /// The row of the first, as a relative index in the panel.
    #[inline(always)]
    pub fn row(self) -> usize {
        (self.bits >> 12) as usize
    }

    /// The rows of all, as relative indices in the panel.
    pub fn rows(self) -> RangeInclusive<usize> {
        let more = if self.bits & 1 == 1 { 0 } else { self.bits >> 1 & 7 };
        self.row()..=self.row() + more as usize
    }

    /// Calls `visit(row, column, value)` for each, as it lands in the lower triangle. Mirrored
    /// entries run along a row, and others down a column.
    #[inline(always)]
    pub fn for_each<T: Scalar>(self, a: &[T], mut visit: impl FnMut(usize, usize, T)) {
        let (mirrored, column) = ((self.bits & 1) as usize, (self.bits >> 4 & 0xff) as usize);
        let landed = |value: T| if mirrored == 1 { value.conj() } else { value };
        visit(self.row(), column, landed(a[self.position()]));
        for i in 1..1 + (self.bits >> 1 & 7) as usize {
            let value = landed(a[self.position() + i]);
            visit(self.row() + i * (1 - mirrored), column + i * mirrored, value);
        }
    }

    /// Adds those that are on the diagonal to that of their panel.
    pub fn add_diagonal<T: Scalar>(self, a: &[T], diagonal: &mut [T::Real]) {
        self.for_each(a, |row, column, value| {
            if row == column {
                diagonal[column] += value.re();
            }
        });
    }

    /// Whether the single entry `next` follows this single one in a run.
    fn runs_into(self, next: Self) -> bool {
        let mirrored = self.bits & 1 == 1;
        next.position == self.position + 1
            && next.bits == self.bits.wrapping_add(if mirrored { 1 << 4 } else { 1 << 12 })
            && if mirrored {
                next.row() == self.row()
            } else {
                !next.row().is_multiple_of(MAX_LANES)
            }
    }
}

/// An entry while it is sorted: where A stores it, and its row and column in the lower triangle of L.
#[derive(Clone, Copy)]
struct Permuted {
    position: u32,
    /// The row, then whether the permutation mirrored the entry.
    row: u32,
    column: u32,
}

/// The entries of A that make one piece or one bucket of the sort: about half a millisecond.
const PIECE: usize = 1 << 16;

/// The most pieces and the most buckets. A piece writes to every bucket, and each takes a cache line.
const MOST_PIECES: usize = 64;

/// Refuses a panel whose rows [`EntryRun`] cannot count.
pub(super) fn check_height(panels: &Panels) -> Result<()> {
    Error::check_limit("entries in one column of the factor", panels.tallest() as u64, MAX_HEIGHT)
}

/// The entries of each panel, in the order that A stores them, and where A stores its diagonal.
///
/// It is a counting sort in two levels, both parallel: pieces of A distribute their entries into buckets
/// of consecutive panels, and each bucket then sorts its own within the cache.
pub(super) fn entries(
    pattern: Pattern,
    permutation: &Permutation,
    panels: &Panels,
    owners: &[u32],
    worker: &Worker,
) -> Result<(Jagged<EntryRun>, Vec<u32>)> {
    let (order, step) = (pattern.order(), permutation.position());
    let parts = pattern.indices.len().div_ceil(PIECE).clamp(1, MOST_PIECES);
    let bucket_panels = panels.len().div_ceil(parts).next_power_of_two();
    let buckets = panels.len().div_ceil(bucket_panels);

    let pieces = worker.map((0..parts).collect(), |piece, _| {
        let mut dealt: Vec<Vec<Permuted>> = vec![Vec::new(); buckets];
        let (mut diagonal, mut result) = (Vec::new(), Ok(()));
        let majors = order * piece / parts..order * (piece + 1) / parts;
        pattern.for_each_used_entry(majors, |position, row, column| {
            let (row, column) = (step[row as usize], step[column as usize]);
            let (row, column, mirrored) = (row.max(column), row.min(column), row < column);
            let entry = Permuted { position, row: row << 1 | u32::from(mirrored), column };
            let bucket = owners[entry.column as usize] >> bucket_panels.trailing_zeros();
            result = result.and(memory::push(&mut dealt[bucket as usize], entry));
            if row == column {
                result = result.and(memory::push(&mut diagonal, position));
            }
        });
        result.map(|()| (dealt, diagonal))
    });
    let pieces = pieces.into_iter().collect::<Result<Vec<_>, _>>()?;

    let mut starts: Vec<usize> = memory::zeroed(panels.len() + 1)?;
    let row_maps: Vec<Mutex<Vec<u32>>> = (0..worker.threads()).map(|_| Mutex::default()).collect();
    let parts = starts[1..].chunks_mut(bucket_panels).enumerate().collect();
    let sorted = worker.map(parts, |(bucket, ends), worker| {
        let row_map = &mut *lock(&row_maps[worker.index()]);
        if row_map.is_empty() {
            *row_map = memory::zeroed(order)?;
        }
        let dealt = pieces.iter().flat_map(|(dealt, _)| &dealt[bucket]);
        sort_bucket(dealt, panels, owners, bucket * bucket_panels, ends, row_map)
    });
    let mut diagonal = memory::with_capacity(pieces.iter().map(|piece| piece.1.len()).sum())?;
    pieces.into_iter().for_each(|piece| diagonal.extend(piece.1));
    let sorted = sorted.into_iter().collect::<Result<Vec<_>>>()?;
    let mut items = memory::with_capacity(sorted.iter().map(Vec::len).sum())?;
    for (bucket, ends) in sorted.into_iter().zip(starts[1..].chunks_mut(bucket_panels)) {
        ends.iter_mut().for_each(|end| *end += items.len());
        items.extend(bucket);
    }
    Ok((Jagged::from_parts(starts, items), diagonal))
}

/// Sorts the entries of the panels from `first`, and leaves in `ends` where those of each end.
fn sort_bucket<'a>(
    dealt: impl Iterator<Item = &'a Permuted> + Clone,
    panels: &Panels,
    owners: &[u32],
    first: usize,
    ends: &mut [usize],
    row_map: &mut [u32],
) -> Result<Vec<EntryRun>> {
    let mut counts = Counts::<usize>::new(ends.len())?;
    dealt.clone().for_each(|entry| counts.count(owners[entry.column as usize] as usize - first));
    let mut cursors = counts.into_cursors();
    let mut items: Vec<EntryRun> = memory::zeroed(cursors.total())?;
    let mut rows: Vec<u32> = memory::zeroed(cursors.total())?;
    dealt.for_each(|entry| {
        let panel = owners[entry.column as usize] as usize;
        let (next, column) =
            (cursors.next(panel - first), entry.column - panels.infos[panel].columns().start);
        items[next] = EntryRun { position: entry.position, bits: column << 4 | entry.row & 1 };
        rows[next] = entry.row >> 1;
    });
    ends.copy_from_slice(&cursors.into_starts()[1..]);

    let (mut next, mut kept) = (0, 0);
    for (&info, end) in panels.infos[first..].iter().zip(ends) {
        panels.map_rows(info, 0..info.shape().height, row_map);
        for (entry, &row) in items[next..*end].iter_mut().zip(&rows[next..*end]) {
            entry.bits |= row_map[row as usize] << 12;
        }
        while next < *end {
            let pairs = items[next..*end].windows(2).take(RUN_LENGTHS.end() - 1);
            let len = 1 + pairs.take_while(|pair| pair[0].runs_into(pair[1])).count();
            let len = if RUN_LENGTHS.contains(&len) { len } else { 1 };
            items[kept] =
                EntryRun { bits: items[next].bits | (len as u32 - 1) << 1, ..items[next] };
            (next, kept) = (next + len, kept + 1);
        }
        *end = kept;
    }
    items.truncate(kept);
    items.shrink_to_fit();
    Ok(items)
}
