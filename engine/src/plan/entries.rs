//! Where each entry of A lands in L. It is a parallel counting sort by panel, in O(nnz(A)) time.

use std::ops::RangeInclusive;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU16, AtomicU64, Ordering::Relaxed};

use cholla_kernels::{Mirror, Scalar};
use cholla_scheduler::Worker;
use cholla_support::{Jagged, interleave_counts, lock, memory, most_pieces};

use super::{Panels, Pattern, UNUSED};
use crate::{Error, Result};

/// The most rows of a panel, which [`EntryRun`] holds in 20 bits. A factor with so long a column has
/// 5e11 entries.
const MAX_HEIGHT: usize = 1 << 20;

/// The most entries in a run.
const LONGEST_RUN: usize = 8;

/// Runs are formed if their mean length in a sample is at least this. Meshes with one unknown a node have
/// runs of two by chance, and telling those from single entries would cost a mispredicted branch.
const LEAST_MEAN_RUN: f64 = 1.8;

/// One column or row of A in this many is in that sample.
const SAMPLE_STRIDE: usize = 61;

/// The runs whose rows one piece of a team looks up: about 200 µs.
const PIECE: usize = 1 << 15;

/// Entries that A stores one after another and that land side by side in a panel, as those of a
/// node with several unknowns do.
///
/// From the highest bits down it holds the first one's row in 20 bits, its column in 8, the length less one in 3,
/// whether they are conjugated, whether they run along a row, and the first one's position in 31 bits.
#[derive(Clone, Copy, Debug)]
pub(crate) struct EntryRun(u64);

impl EntryRun {
    /// The index of the first among the values of A.
    #[inline(always)]
    pub fn position(self) -> usize {
        (self.0 & 0x7fff_ffff) as usize
    }

    /// The row of the first, as a relative index in the panel.
    #[inline(always)]
    pub fn row(self) -> usize {
        (self.0 >> 44) as usize
    }

    #[inline(always)]
    fn column(self) -> usize {
        (self.0 >> 36 & 0xff) as usize
    }

    #[inline(always)]
    fn len(self) -> usize {
        (self.0 >> 33 & 7) as usize + 1
    }

    /// Whether they run along a row, and not down a column.
    #[inline(always)]
    fn is_across(self) -> bool {
        self.0 >> 31 & 1 == 1
    }

    /// Whether the permutation has moved them above the diagonal.
    #[inline(always)]
    fn is_mirrored(self) -> bool {
        self.0 >> 32 & 1 == 1
    }

    /// The rows of all, as relative indices in the panel.
    pub fn rows(self) -> RangeInclusive<usize> {
        self.row()..=self.row() + if self.is_across() { 0 } else { self.len() - 1 }
    }

    /// Calls `visit(row, column, value)` for each, as it lands in the lower triangle.
    #[inline(always)]
    pub fn for_each<T: Scalar>(self, a: &[T], visit: impl FnMut(usize, usize, T)) {
        self.for_each_mirrored(a, Mirror::Conjugate, visit);
    }

    /// The same for a matrix that may be complex symmetric.
    #[inline(always)]
    pub fn for_each_mirrored<T: Scalar>(
        self,
        a: &[T],
        mirror: Mirror,
        mut visit: impl FnMut(usize, usize, T),
    ) {
        let (across, column) = (usize::from(self.is_across()), self.column());
        let landed = |value: T| if self.is_mirrored() { mirror.of(value) } else { value };
        visit(self.row(), column, landed(a[self.position()]));
        for i in 1..self.len() {
            let value = landed(a[self.position() + i]);
            visit(self.row() + i * (1 - across), column + i * across, value);
        }
    }

    /// The reverse of [`for_each_mirrored`](Self::for_each_mirrored): sets each from `entry(row, column)` in the lower triangle.
    #[inline(always)]
    pub fn fill<T: Scalar>(self, a: &mut [T], mirror: Mirror, entry: impl Fn(usize, usize) -> T) {
        let across = usize::from(self.is_across());
        for (i, value) in a[self.position()..][..self.len()].iter_mut().enumerate() {
            let landed = entry(self.row() + i * (1 - across), self.column() + i * across);
            *value = if self.is_mirrored() { mirror.of(landed) } else { landed };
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
}

/// Refuses a panel whose rows [`EntryRun`] cannot count.
pub(super) fn check_height(panels: &Panels) -> Result<()> {
    Error::check_limit("entries in one column of the factor", panels.tallest() as u64, MAX_HEIGHT)
}

/// A run in the lower triangle of L.
#[derive(Clone, Copy)]
struct Permuted {
    position: u32,
    length: u32,
    row: u32,
    column: u32,
    is_across: bool,
}

/// The pattern, as the permutation and the panels see it.
#[derive(Clone, Copy)]
struct Reader<'a> {
    pattern: Pattern<'a>,
    /// The permuted index of each row of A.
    step: &'a [u32],
    owners: &'a [u32],
    has_runs: bool,
}

impl Reader<'_> {
    /// Calls `visit` for the runs of the used entries of `majors`, in the order in which A stores them.
    #[inline(always)]
    fn for_each_run(self, majors: impl Iterator<Item = usize>, mut visit: impl FnMut(Permuted)) {
        let Self { pattern: Pattern { starts, indices, mirrors, .. }, step, owners, has_runs } =
            self;
        let is_used = |position: usize| mirrors.is_none_or(|mirrors| mirrors[position] != UNUSED);
        for major in majors {
            let (own, mut next, end) =
                (step[major], starts[major] as usize, starts[major + 1] as usize);
            while next < end {
                let (position, other) = (next, step[indices[next] as usize]);
                next += 1;
                if !is_used(position) {
                    continue;
                }
                if has_runs {
                    // A run along a row stops before the diagonal.
                    let room = if other < own { (own - other) as usize } else { LONGEST_RUN };
                    let last = end.min(position + room.min(LONGEST_RUN));
                    let follows = |next: usize| {
                        step[indices[next] as usize] == other + (next - position) as u32
                    };
                    while next < last && follows(next) && is_used(next) {
                        next += 1;
                    }
                    while other < own
                        && owners[other as usize + next - 1 - position] != owners[other as usize]
                    {
                        next -= 1;
                    }
                }
                let (position, length) = (position as u32, (next - position) as u32);
                let (row, column) = (own.max(other), own.min(other));
                visit(Permuted { position, length, row, column, is_across: other < own });
            }
        }
    }
}

/// The entries of each panel, in the order that A stores them, and where A stores its diagonal.
pub(super) fn entries(
    pattern: Pattern,
    step: &[u32],
    panels: &Panels,
    owners: &[u32],
    worker: &Worker,
) -> Result<(Jagged<EntryRun>, Vec<u32>)> {
    let (order, stored) = (pattern.order(), pattern.indices.len());
    let mut reader = Reader { pattern, step, owners, has_runs: true };
    let (mut runs, mut lengths) = (0, 0);
    let sample = (0..order).step_by(SAMPLE_STRIDE.min(1 + order / SAMPLE_STRIDE * 2));
    // One dense column says nothing of the others.
    let sample = sample.filter(|&major| {
        ((pattern.starts[major + 1] - pattern.starts[major]) as usize) < 16 * stored / order
    });
    reader.for_each_run(sample, |run| (runs, lengths) = (runs + 1, lengths + run.length));
    reader.has_runs = f64::from(lengths) >= LEAST_MEAN_RUN * f64::from(runs);

    let count = most_pieces(stored, panels.len()).min(if worker.threads() > 1 {
        2 * worker.threads()
    } else {
        1
    });
    let first = |piece: usize| {
        pattern.starts[..order]
            .partition_point(|&start| (start as usize) < stored.div_ceil(count) * piece)
    };
    let pieces = Vec::from_iter((0..count).map(|piece| first(piece)..first(piece + 1)));
    let counted = worker.map(pieces.clone(), |majors, _| -> Result<_> {
        let (mut counts, mut diagonal) =
            (memory::filled(panels.len(), 0u32)?, memory::with_capacity(majors.len())?);
        let mut pushed = Ok(());
        reader.for_each_run(majors, |run| {
            counts[owners[run.column as usize] as usize] += 1;
            if run.row == run.column {
                pushed = pushed.and(memory::push(&mut diagonal, run.position));
            }
        });
        Ok(pushed.map(|()| (counts, diagonal))?)
    });
    let (mut cursors, mut diagonal) = (Vec::new(), memory::with_capacity(order)?);
    for piece in counted {
        let (counts, own) = piece?;
        cursors.push(counts);
        memory::extend(&mut diagonal, &own)?;
    }
    let starts =
        memory::collect(interleave_counts(&mut cursors)?.iter().map(|&start| start as usize))?;

    // Until `make_relative`, a run has the low bits of its row and column in L.
    // A large matrix keeps the row's other bits aside.
    let items: Vec<AtomicU64> = memory::zeroed(starts[panels.len()])?;
    let high_rows: Vec<AtomicU16> =
        memory::zeroed(if order > MAX_HEIGHT { items.len() } else { 0 })?;
    worker.map(pieces.into_iter().zip(cursors).collect(), |(majors, mut cursors), _| {
        let (items, high_rows, cursors) = (&items[..], &high_rows[..], &mut cursors[..]);
        reader.for_each_run(majors, |Permuted { position, length, row, column, is_across }| {
            let cursor = &mut cursors[owners[column as usize] as usize];
            let flags = u32::from(is_across != pattern.by_rows) << 1 | u32::from(is_across);
            let middle = (column & 0xff) << 5 | (length - 1) << 2 | flags;
            items[*cursor as usize].store(
                u64::from(row) << 44 | u64::from(middle) << 31 | u64::from(position),
                Relaxed,
            );
            if let Some(high) = high_rows.get(*cursor as usize) {
                high.store((row as usize / MAX_HEIGHT) as u16, Relaxed);
            }
            *cursor += 1;
        });
    });
    // This keeps the allocation.
    let items = items.into_iter().map(|item| EntryRun(item.into_inner())).collect();
    let mut entries = Jagged::from_parts(starts, items);
    make_relative(&mut entries, &high_rows, panels, worker)?;
    Ok((entries, diagonal))
}

/// Turns the rows and columns of L into relative indices in the panels.
fn make_relative(
    entries: &mut Jagged<EntryRun>,
    high_rows: &[AtomicU16],
    panels: &Panels,
    worker: &Worker,
) -> Result<()> {
    let (starts, mut items) = entries.parts_mut();
    let (mut pieces, mut first) = (Vec::new(), 0);
    while first < panels.len() {
        let end = starts.partition_point(|&start| start < starts[first] + PIECE).min(panels.len());
        let own;
        (own, items) = items.split_at_mut(starts[end] - starts[first]);
        memory::push(&mut pieces, (std::mem::replace(&mut first, end)..end, own))?;
    }
    let row_maps: Vec<Mutex<Vec<u32>>> = (0..worker.threads()).map(|_| Mutex::default()).collect();
    let done = worker.try_map(pieces, |(own, items), worker| -> Result<()> {
        let row_map = &mut *lock(&row_maps[worker.index()]);
        if row_map.is_empty() {
            *row_map = memory::zeroed(panels.order())?;
        }
        let offset = starts[own.start];
        for panel in own {
            let (info, range) = (panels.infos[panel], starts[panel]..starts[panel + 1]);
            panels.map_rows(info, 0..info.shape().height, row_map);
            for (index, run) in
                range.clone().zip(&mut items[range.start - offset..range.end - offset])
            {
                let high = high_rows.get(index).map_or(0, |high| usize::from(high.load(Relaxed)));
                let (row, column) = (
                    row_map[high * MAX_HEIGHT + run.row()],
                    run.column().wrapping_sub(info.first_column()) & 0xff,
                );
                run.0 = u64::from(row) << 44 | (column as u64) << 36 | run.0 & ((1 << 36) - 1);
            }
        }
        Ok(())
    });
    done?.into_iter().collect()
}
