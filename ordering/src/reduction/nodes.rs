//! Finds consecutive rows that are indistinguishable, such as the unknowns of one node of a mesh, in the pattern
//! itself. The graph of single rows is then never built. It takes one pass over the pattern at the speed of memory.
//!
//! Rows j and j + 1 are indistinguishable if they are joined, their own lists agree in all other rows, and every other
//! list has both or neither. That holds for a pattern of any form.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use cholla_scheduler::Worker;
use cholla_support::memory::{self, OutOfMemory};

use super::supervariables::is_worthwhile;
use crate::{Pattern, pieces};

/// How the list of a row j compares with that of row j + 1.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Next {
    Different,
    /// The next list is the same, or lacks only the j at the start of this one, as in a lower triangle.
    Contained,
    /// The next list only adds j + 1 at the end, as in an upper triangle.
    Longer,
}

/// The first row of each node, and then the number of rows. `None` if the nodes would be hardly fewer than the rows.
/// Each row of `apart` is a node by itself.
pub(super) fn first_rows(
    pattern: Pattern,
    apart: &[u32],
    worker: &Worker,
) -> Result<Option<Vec<u32>>, OutOfMemory> {
    let (rows, ranges) = (pattern.vertices(), pattern.ranges(worker));
    let mut next = memory::filled(rows, Next::Different)?;
    let compare_all = |rows: Range<usize>, next: &mut [Next]| {
        rows.zip(&mut *next).for_each(|(row, next)| *next = compare(pattern, row));
        next.iter().filter(|&&next| next == Next::Different).count()
    };
    let fewest = pieces::map_parts(&ranges, &mut next, |row| row, worker, compare_all);
    if !is_worthwhile(fewest.iter().sum(), rows) {
        return Ok(None);
    }

    let starts_node: Vec<AtomicBool> = memory::zeroed(rows + 1)?;
    let split_before = |row: u32| {
        // Reading first leaves the cache line shared among the threads.
        if !starts_node[row as usize].load(Relaxed) {
            starts_node[row as usize].store(true, Relaxed);
        }
    };
    apart.iter().for_each(|&row| [row, row + 1].into_iter().for_each(split_before));
    worker.map(ranges, |range, _| {
        // A list that a neighbouring one contains tells nothing more.
        let is_contained =
            |row: usize| next[row] == Next::Longer || row > 0 && next[row - 1] == Next::Contained;
        for row in range.filter(|&row| !is_contained(row)) {
            for run in pattern.list(row).chunk_by(|a, b| a + 1 == *b) {
                split_before(run[0]);
                split_before(run[run.len() - 1] + 1);
            }
        }
    });
    let is_first = |&row: &usize| {
        row == 0 || starts_node[row].load(Relaxed) || next[row - 1] == Next::Different
    };
    let nodes = (0..rows).filter(is_first).count();
    if !is_worthwhile(nodes, rows) {
        return Ok(None);
    }
    let mut firsts = memory::with_capacity(nodes + 1)?;
    firsts.extend((0..=rows).filter(is_first).map(|row| row as u32));
    Ok(Some(firsts))
}

#[inline]
fn compare(pattern: Pattern, row: usize) -> Next {
    if row + 1 == pattern.vertices() {
        return Next::Different;
    }
    let (own, next, j) = (pattern.list(row), pattern.list(row + 1), row as u32);
    match (own, next) {
        ([first, rest @ ..], [second, ..])
            if (*first, *second) == (j, j + 1) && are_equal(rest, next) =>
        {
            Next::Contained
        }
        ([.., last], [rest @ .., after])
            if (*last, *after) == (j, j + 1) && are_equal(own, rest) =>
        {
            Next::Longer
        }
        _ if are_equal(own, next) && own.contains(&(j + 1)) => Next::Contained,
        _ => Next::Different,
    }
}

/// Most lists that differ do so in their last entries, and that test saves a call.
#[inline]
fn are_equal(one: &[u32], other: &[u32]) -> bool {
    one.len() == other.len()
        && one.last() == other.last()
        && one.first() == other.first()
        && one == other
}
