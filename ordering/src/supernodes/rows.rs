//! Supernodal symbolic factorization: a supernode's rows are those of its children and of its own
//! columns of A, as far as they lie below it. Time in proportion to the lists read and written.

use cholla_scheduler::memory::{self, OutOfMemory};

use super::partition::Partition;
use crate::{Graph, Jagged, NONE};

/// The rows below each diagonal block, unsorted. `position` is the inverse of the partition's order.
pub(super) fn unsorted_rows(
    graph: &Graph,
    partition: &Partition,
    position: &[u32],
) -> Result<Jagged<u32>, OutOfMemory> {
    let Partition { order, starts_chain, first_columns, parents, heights } = partition;
    let mut starts: Vec<usize> = memory::zeroed(heights.len() + 1)?;
    for (supernode, &height) in heights.iter().enumerate() {
        starts[supernode + 1] = starts[supernode] + height as usize;
    }
    let total = starts[heights.len()];
    // One spare entry, since a row is written before it is known to be new.
    let mut rows: Vec<u32> = memory::zeroed(total + 1)?;
    let mut last_holder = memory::filled(order.len(), NONE)?;
    // The finished supernodes whose parents are not: in postorder, children are on top.
    let mut waiting: Vec<u32> = memory::with_capacity(heights.len())?;
    for supernode in 0..heights.len() {
        let (first, end) = (first_columns[supernode], first_columns[supernode + 1]);
        let (finished, list) = rows.split_at_mut(starts[supernode]);
        let mut length = 0;
        let mut add = |row: u32| {
            let holder = std::mem::replace(&mut last_holder[row as usize], supernode as u32);
            list[length] = row;
            length += usize::from((row >= end) & (holder != supernode as u32));
        };
        while let Some(child) = waiting.pop_if(|child| parents[*child as usize] == supernode as u32)
        {
            let child = child as usize;
            finished[starts[child]..starts[child + 1]].iter().for_each(|&row| add(row));
        }
        for column in (first as usize..end as usize).filter(|&column| starts_chain[column]) {
            let neighbours = graph.neighbours(order[column] as usize);
            neighbours.iter().for_each(|&neighbour| add(position[neighbour as usize]));
        }
        assert_eq!(length, heights[supernode] as usize, "the elimination is of another graph");
        waiting.push(supernode as u32);
    }
    rows.truncate(total);
    Ok(Jagged::from_parts(starts, rows))
}
