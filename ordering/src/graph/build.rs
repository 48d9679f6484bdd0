//! From a compressed pattern to the graph of A + Aᵀ, by a parallel counting sort. The time is linear unless
//! the pattern has no known form, in which case each list is then sorted by itself.

use std::ops::Range;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use cholla_scheduler::Worker;
use cholla_support::memory::{self, OutOfMemory};
use cholla_support::{interleave_counts, most_pieces};

use super::Graph;
use crate::{Form, Pattern, pieces};

pub(super) fn build(pattern: Pattern, worker: &Worker) -> Result<Graph, OutOfMemory> {
    match pattern.form {
        Form::Triangle => listed_at_both_ends(pattern, worker),
        Form::Symmetric => without_diagonal(pattern, worker),
        Form::Any => {
            let mut graph = listed_at_both_ends(pattern, worker)?;
            graph.rewrite_lists(worker, sort_and_deduplicate);
            graph.neighbours.shrink_to_fit();
            Ok(graph)
        }
    }
}

/// Lists each entry off the diagonal under its row and under its column, in the order of the pattern.
fn listed_at_both_ends(pattern: Pattern, worker: &Worker) -> Result<Graph, OutOfMemory> {
    let vertices = pattern.vertices();
    let count = most_pieces(pattern.indices.len(), vertices).min(worker.threads());
    let ranges = pieces::cut(vertices, count, |column| pattern.work_before(column));
    let counts = worker.map(ranges.clone(), |columns, _| {
        let mut counts: Vec<u32> = memory::filled(vertices, 0)?;
        let entries = pattern.starts[columns.start] as usize..pattern.starts[columns.end] as usize;
        pattern.indices[entries].iter().for_each(|&row| counts[row as usize] += 1);
        for column in columns {
            let rows = pattern.list(column);
            let diagonal = match pattern.form {
                Form::Any => rows.iter().filter(|&&row| row as usize == column).count(),
                _ => rows.len() - off_diagonal(rows, column).len(),
            };
            counts[column] = counts[column] - diagonal as u32 + (rows.len() - diagonal) as u32;
        }
        Ok(counts)
    });
    let mut cursors = counts.into_iter().collect::<Result<Vec<_>, OutOfMemory>>()?;
    let starts = interleave_counts(&mut cursors)?;

    let lists: Vec<AtomicU32> = memory::zeroed(starts[vertices] as usize)?;
    worker.map(ranges.into_iter().zip(cursors).collect(), |(columns, mut cursors), _| {
        let (lists, cursors) = (&lists[..], &mut cursors[..]);
        for column in columns {
            let mut next = cursors[column];
            for &row in off_diagonal(pattern.list(column), column) {
                if row as usize != column {
                    lists[next as usize].store(row, Relaxed);
                    let cursor = &mut cursors[row as usize];
                    lists[*cursor as usize].store(column as u32, Relaxed);
                    (next, *cursor) = (next + 1, *cursor + 1);
                }
            }
            cursors[column] = next;
        }
    });
    Ok(Graph { starts, neighbours: memory::into_integers(lists) })
}

/// A list without the diagonal entry at its start or its end.
#[inline]
fn off_diagonal(rows: &[u32], column: usize) -> &[u32] {
    match rows {
        [first, rest @ ..] if *first as usize == column => rest,
        [rest @ .., last] if *last as usize == column => rest,
        _ => rows,
    }
}

fn without_diagonal(pattern: Pattern, worker: &Worker) -> Result<Graph, OutOfMemory> {
    let room = |columns: Range<usize>| {
        (pattern.starts[columns.end] - pattern.starts[columns.start]) as usize
    };
    Graph::from_lists(pattern.ranges(worker), room, worker, |column, list| {
        let mut length = 0;
        for &row in pattern.list(column) {
            list[length] = row;
            length += usize::from(row as usize != column);
        }
        length
    })
}

/// Leaves a list strictly increasing, and returns its new length.
fn sort_and_deduplicate(list: &mut [u32]) -> usize {
    // No early exit, so that the comparisons are vectorized.
    if list.windows(2).fold(true, |all, two| all & (two[0] < two[1])) {
        return list.len();
    }
    list.sort_unstable();
    let mut length = 1;
    for index in 1..list.len() {
        list[length] = list[index];
        length += usize::from(list[length - 1] != list[length]);
    }
    length
}

impl Graph {
    /// A graph whose lists a team writes. The lists of a range of vertices need at most `room` entries.
    /// `write` puts a vertex's list at the start of a slice, and returns its length.
    pub(crate) fn from_lists(
        ranges: Vec<Range<usize>>,
        room: impl Fn(Range<usize>) -> usize,
        worker: &Worker,
        write: impl Fn(usize, &mut [u32]) -> usize + Sync,
    ) -> Result<Self, OutOfMemory> {
        let sizes: Vec<usize> = ranges.iter().cloned().map(room).collect();
        let starts = memory::zeroed(ranges.last().map_or(0, |last| last.end) + 1)?;
        let mut graph = Self { starts, neighbours: memory::zeroed(sizes.iter().sum())? };
        graph.fill_ranges(ranges, sizes, worker, |vertices, ends, lists| {
            let mut length = 0;
            for (vertex, end) in vertices.zip(ends) {
                length += write(vertex, &mut lists[length..]);
                *end = length as u32;
            }
            length
        });
        Ok(graph)
    }

    /// Lets `rewrite` shorten each list, and closes the gaps.
    fn rewrite_lists(&mut self, worker: &Worker, rewrite: impl Fn(&mut [u32]) -> usize + Sync) {
        let ranges = self.ranges(worker);
        let size =
            |range: &Range<usize>| (self.starts[range.end] - self.starts[range.start]) as usize;
        let sizes = ranges.iter().map(size).collect();
        self.fill_ranges(ranges, sizes, worker, |_, ends, lists| {
            let offset = ends.last().map_or(0, |&end| end as usize - lists.len());
            let (mut start, mut written) = (0, 0);
            for end in ends {
                let list = start..*end as usize - offset;
                let length = rewrite(&mut lists[list.clone()]);
                lists.copy_within(start..start + length, written);
                (start, written) = (list.end, written + length);
                *end = written as u32;
            }
            written
        });
    }

    /// Gives each range of vertices its ends and a part of the lists with its size. `fill` counts the ends
    /// from the start of that part, and returns how much of it is used. The parts are then moved together.
    fn fill_ranges(
        &mut self,
        ranges: Vec<Range<usize>>,
        sizes: Vec<usize>,
        worker: &Worker,
        fill: impl Fn(Range<usize>, &mut [u32], &mut [u32]) -> usize + Sync,
    ) {
        let (mut ends, mut lists) = (&mut self.starts[1..], &mut self.neighbours[..]);
        let mut parts = Vec::new();
        for (range, &size) in ranges.iter().zip(&sizes) {
            let (own_ends, own_lists);
            (own_ends, ends) = ends.split_at_mut(range.len());
            (own_lists, lists) = lists.split_at_mut(size);
            parts.push((range.clone(), own_ends, own_lists));
        }
        let used = worker.map(parts, |(range, ends, lists), _| fill(range, ends, lists));
        let (mut read, mut written) = (0, 0);
        for ((range, size), used) in ranges.into_iter().zip(sizes).zip(used) {
            if read > 0 {
                self.neighbours.copy_within(read..read + used, written);
                self.starts[1..][range].iter_mut().for_each(|end| *end += written as u32);
            }
            (read, written) = (read + size, written + used);
        }
        self.neighbours.truncate(written);
    }
}
