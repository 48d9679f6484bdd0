//! Supernodal symbolic factorization: a supernode's rows are those of its children and of its own
//! columns of A, as far as they lie below it. Time in proportion to the lists read and written.
//!
//! Each thread takes a range of supernodes, and leaves for afterwards those with a descendant
//! before the range. They lie on one path to the root.

use std::ops::Range;

use cholla_scheduler::Worker;
use cholla_support::Jagged;
use cholla_support::memory::{self, OutOfMemory};

use super::partition::Partition;
use crate::Graph;
use crate::pieces::{self, GRANULARITY};

struct Symbolic<'a> {
    graph: &'a Graph,
    partition: &'a Partition,
    first_descendants: &'a [u32],
    starts: &'a [usize],
}

/// The rows below each diagonal block, unsorted.
pub(super) fn unsorted_rows(
    graph: &Graph,
    partition: &Partition,
    first_descendants: &[u32],
    worker: &Worker,
) -> Result<Jagged<u32>, OutOfMemory> {
    let supernodes = partition.heights.len();
    let mut starts: Vec<usize> = memory::zeroed(supernodes + 1)?;
    for (supernode, &height) in partition.heights.iter().enumerate() {
        starts[supernode + 1] = starts[supernode] + height as usize;
    }
    let mut rows: Vec<u32> = memory::zeroed(starts[supernodes])?;
    let symbolic = Symbolic { graph, partition, first_descendants, starts: &starts };
    let work_before = |supernode: usize| starts[supernode] + supernode;
    let threads = (work_before(supernodes) / GRANULARITY).clamp(1, worker.threads());
    let ranges = pieces::cut(supernodes, threads, work_before);
    let is_inside = |supernode: usize, range: &Range<usize>| {
        first_descendants[supernode] as usize >= range.start
    };
    let fill_range = |range: Range<usize>, lists: &mut [u32]| {
        let inside = range.clone().filter(|&supernode| is_inside(supernode, &range));
        symbolic.fill(inside, lists, starts[range.start])
    };
    let filled = pieces::map_parts(&ranges, &mut rows, |first| starts[first], worker, fill_range);
    filled.into_iter().collect::<Result<(), _>>()?;
    let left_out = ranges
        .iter()
        .skip(1)
        .flat_map(|range| range.clone().filter(move |&supernode| !is_inside(supernode, range)));
    symbolic.fill(left_out, &mut rows, 0)?;
    Ok(Jagged::from_parts(starts, rows))
}

impl Symbolic<'_> {
    /// Writes the lists of `supernodes`. `lists` is the array of all lists from `offset` on.
    fn fill(
        &self,
        supernodes: impl Iterator<Item = usize>,
        lists: &mut [u32],
        offset: usize,
    ) -> Result<(), OutOfMemory> {
        let Partition { order, position, starts_fundamental, first_columns, .. } = self.partition;
        let range =
            |supernode: usize| self.starts[supernode] - offset..self.starts[supernode + 1] - offset;
        // For each row, the end of the last supernode seen to hold it.
        let mut holders: Vec<u32> = memory::zeroed(order.len())?;
        // Has a spare entry, since a row is written before it is known to be new.
        let mut list: Vec<u32> = memory::zeroed(order.len() + 1)?;
        for supernode in supernodes {
            let (first, end) = (first_columns[supernode], first_columns[supernode + 1]);
            let mut length = 0;
            let mut add = |row: u32| {
                let holder = std::mem::replace(&mut holders[row as usize], end);
                list[length] = row;
                length += usize::from((row >= end) & (holder != end));
            };
            let mut unvisited = supernode;
            while unvisited > self.first_descendants[supernode] as usize {
                let child = unvisited - 1;
                lists[range(child)].iter().for_each(|&row| add(row));
                unvisited = self.first_descendants[child] as usize;
            }
            for column in first as usize..end as usize {
                self.graph.prefetch(order, column, position);
                if starts_fundamental[column] {
                    let neighbours = self.graph.neighbours(order[column] as usize);
                    neighbours.iter().for_each(|&neighbour| add(position[neighbour as usize]));
                }
            }
            assert_eq!(length, range(supernode).len(), "the elimination is of another graph");
            lists[range(supernode)].copy_from_slice(&list[..length]);
        }
        Ok(())
    }
}
