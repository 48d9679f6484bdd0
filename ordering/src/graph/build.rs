//! From a compressed pattern to the graph of A + Aᵀ. Linear time for one sorted triangle, which
//! needs no sorting; otherwise each list is sorted by itself.

use std::ops::Range;

use cholla_scheduler::Worker;
use cholla_support::memory;

use super::Graph;
use crate::error::{Error, check_limit};
use crate::pieces::{self, GRANULARITY};

const MOST_VERTICES: usize = i32::MAX as usize;

/// Each entry is listed at both ends, and minimum degree needs some elbow room below 2³².
const MOST_ENTRIES: usize = 1_500_000_000;

/// Consecutive columns, and a range of vertices that holds them and all their entries.
struct Stretch {
    columns: Range<usize>,
    reach: Range<usize>,
}

struct Pattern<'a> {
    starts: &'a [u32],
    indices: &'a [u32],
    stretches: Vec<Stretch>,
}

impl Pattern<'_> {
    /// Calls `visit(column, rows)` in order, for at least every column that touches `vertices`.
    /// Few others are read if the numbering has any locality, so threads can own ranges of
    /// vertices.
    #[inline]
    fn columns_near(&self, vertices: &Range<usize>, mut visit: impl FnMut(usize, &[u32])) {
        for Stretch { columns, reach } in &self.stretches {
            if reach.start < vertices.end && vertices.start < reach.end {
                for column in columns.clone() {
                    let (start, end) = (self.starts[column], self.starts[column + 1]);
                    visit(column, &self.indices[start as usize..end as usize]);
                }
            }
        }
    }

    /// Counts the ends of edges at the owned vertices.
    fn count(&self, owned: Range<usize>, counts: &mut [u32]) {
        self.columns_near(&owned, |column, rows| {
            let mut off_diagonal = 0;
            for &row in rows.iter().filter(|&&row| row as usize != column) {
                off_diagonal += 1;
                if let Some(count) = counts.get_mut((row as usize).wrapping_sub(owned.start)) {
                    *count += 1;
                }
            }
            if let Some(count) = counts.get_mut(column.wrapping_sub(owned.start)) {
                *count += off_diagonal;
            }
        });
    }

    /// Writes the lists of the owned vertices. Each cursor moves from its list's start to its end.
    fn scatter(&self, owned: &Range<usize>, cursors: &mut [u32], lists: &mut [u32]) {
        self.columns_near(owned, |column, rows| {
            let rows = rows.iter().filter(|&&row| row as usize != column);
            for &row in rows.clone() {
                if let Some(cursor) = cursors.get_mut((row as usize).wrapping_sub(owned.start)) {
                    lists[*cursor as usize] = column as u32;
                    *cursor += 1;
                }
            }
            if let Some(cursor) = cursors.get_mut(column.wrapping_sub(owned.start)) {
                let mut next = *cursor as usize;
                for &row in rows {
                    lists[next] = row;
                    next += 1;
                }
                *cursor = next as u32;
            }
        });
    }
}

pub(super) fn from_compressed(
    vertices: usize,
    starts: &[u32],
    indices: &[u32],
    worker: &Worker,
) -> Result<Graph, Error> {
    let pattern = checked_pattern(vertices, starts, indices, worker)?;
    let work_before = |column: usize| (starts[column] - starts[0]) as usize + column;
    // One range for each thread, since without locality every range reads the whole pattern.
    let owners = (work_before(vertices) / GRANULARITY).clamp(1, worker.threads());
    let ranges = pieces::cut(vertices, owners, work_before);

    let mut ends: Vec<u32> = memory::zeroed(vertices + 1)?;
    let count = |owned, counts: &mut [u32]| {
        pattern.count(owned, counts);
        pieces::counts_to_starts(counts) as usize
    };
    let sizes = pieces::map_parts(&ranges, &mut ends[1..], |vertex| vertex, worker, count);

    let mut neighbours: Vec<u32> = memory::zeroed(sizes.iter().sum())?;
    let (mut cursors, mut lists) = (&mut ends[1..], &mut neighbours[..]);
    let mut parts = Vec::new();
    for (owned, &size) in ranges.iter().zip(&sizes) {
        let (own_cursors, own_lists);
        (own_cursors, cursors) = cursors.split_at_mut(owned.len());
        (own_lists, lists) = lists.split_at_mut(size);
        parts.push((owned, own_cursors, own_lists));
    }
    let kept = worker.map(parts, |(owned, cursors, lists), _| {
        pattern.scatter(owned, cursors, lists);
        sort_and_deduplicate(cursors, lists)
    });

    let (mut read, mut written) = (0, 0);
    for ((owned, size), kept) in ranges.into_iter().zip(sizes).zip(kept) {
        if read != written {
            neighbours.copy_within(read..read + kept, written);
        }
        ends[1..][owned].iter_mut().for_each(|end| *end += written as u32);
        (read, written) = (read + size, written + kept);
    }
    neighbours.truncate(written);
    neighbours.shrink_to_fit();
    Ok(Graph { starts: ends, neighbours })
}

fn checked_pattern<'a>(
    vertices: usize,
    starts: &'a [u32],
    indices: &'a [u32],
    worker: &Worker,
) -> Result<Pattern<'a>, Error> {
    check_limit("rows", vertices, MOST_VERTICES)?;
    if starts.len() != vertices + 1
        || !starts.is_sorted()
        || starts[vertices] as usize > indices.len()
    {
        return Err(Error::InvalidStarts);
    }
    let work_before = |column: usize| (starts[column] - starts[0]) as usize + column;
    check_limit("entries", work_before(vertices) - vertices, MOST_ENTRIES)?;
    let stretches = worker.map(pieces::even_ranges(vertices, work_before, worker), |columns, _| {
        let rows = &indices[starts[columns.start] as usize..starts[columns.end] as usize];
        let (least, most) =
            rows.iter().fold((u32::MAX, 0), |(least, most), &row| (least.min(row), most.max(row)));
        let reach = columns.start.min(least as usize)..columns.end.max(most as usize + 1);
        Stretch { columns, reach }
    });
    match stretches.iter().find(|stretch| stretch.reach.end > vertices.max(1)) {
        Some(stretch) => Err(Error::RowOutOfRange { row: stretch.reach.end - 1, rows: vertices }),
        None => Ok(Pattern { starts, indices, stretches }),
    }
}

/// Leaves each list strictly increasing, closes the gaps, and returns the new total length.
fn sort_and_deduplicate(ends: &mut [u32], lists: &mut [u32]) -> usize {
    let (mut start, mut written) = (0, 0);
    for end in ends {
        let list = std::mem::replace(&mut start, *end as usize)..*end as usize;
        // No early exit, so that the comparisons are vectorized.
        let increasing =
            lists[list.clone()].windows(2).fold(true, |all, two| all & (two[0] < two[1]));
        if increasing {
            if written != list.start {
                lists.copy_within(list.clone(), written);
            }
            written += list.len();
        } else {
            lists[list.clone()].sort_unstable();
            let mut previous = None;
            for index in list {
                let neighbour = lists[index];
                lists[written] = neighbour;
                written += usize::from(previous.replace(neighbour) != Some(neighbour));
            }
        }
        *end = written as u32;
    }
    written
}
