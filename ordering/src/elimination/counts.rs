//! Column counts without forming L: Gilbert, Ng and Peyton, SIAM J. Matrix Anal. Appl. 15 (1994),
//! with weights. O(edges · log n) time, O(n) space for each thread.
//!
//! Row `i` of L is a subtree of the elimination tree, spanned by `i` and its earlier neighbours. Put
//! the row's weight on each of these neighbours, and take it off at `i` and at the common ancestor of
//! each two that are consecutive in postorder. The sum over the descendants of a column is then the
//! weight of the rows that it holds. Partial sums may be negative, so the arithmetic wraps around.
//!
//! Each thread takes a range of columns. The pairs that span two ranges are handled afterwards.

use std::ops::Range;

use cholla_scheduler::Worker;
use cholla_support::memory::{self, OutOfMemory};

use super::first_descendants;
use crate::Graph;
use crate::pieces::{self, GRANULARITY};

/// More ranges would save little time, and each has a table over the later rows.
const MOST_RANGES: usize = 8;

#[derive(Clone, Copy)]
struct Node {
    /// The weight that is put on this column, minus the weight that is taken off.
    delta: u32,
    /// The parent, or a higher ancestor if all columns before that one have been visited.
    ancestor: u32,
}

/// What one range of columns leaves undone.
#[derive(Default)]
struct Leftovers {
    /// The rows that other ranges may hold too, with the first column here that holds each.
    shared: Vec<(u32, u32)>,
    /// One past the last column here that holds each of `shared`.
    ends: Vec<u32>,
    /// Ancestors beyond the range, and weights to take off them.
    deferred: Vec<(u32, u32)>,
}

/// For each column of a postordered elimination, the total weight of its rows below the diagonal.
pub(super) fn weights_below(
    graph: &Graph,
    weights: &[u32],
    order: &[u32],
    position: &[u32],
    parents: &[u32],
    worker: &Worker,
) -> Result<Vec<u32>, OutOfMemory> {
    let weight = |column: u32| weights[order[column as usize] as usize];
    let firsts = first_descendants(parents)?;
    let mut nodes = memory::collect(parents.iter().map(|&ancestor| Node { delta: 0, ancestor }))?;

    let visit = |Range { start, end }: Range<usize>, nodes: &mut [Node]| {
        let mut left = Leftovers::default();
        // For each row from `start` on, one past the last column seen to hold it.
        let mut seen: Vec<u32> = memory::zeroed(order.len() - start)?;
        let mut later: Vec<(u32, u32)> = Vec::new();
        for column in start as u32..end as u32 {
            graph.prefetch(order, column as usize, position);
            let neighbours = graph.neighbours(order[column as usize] as usize);
            if later.len() < neighbours.len() {
                later = memory::filled(2 * neighbours.len(), (0, 0))?;
            }
            // Which neighbours come later is unpredictable, so they are picked without a branch.
            let mut count = 0;
            for &neighbour in neighbours {
                later[count] = (position[neighbour as usize], neighbour);
                count += usize::from(later[count].0 > column);
            }
            let mut added = 0u32;
            for &(row, neighbour) in &later[..count] {
                let previous = std::mem::replace(&mut seen[row as usize - start], column + 1);
                if previous > firsts[column as usize] {
                    continue; // The common ancestor is this column.
                }
                let weight = weights[neighbour as usize];
                added += weight;
                if previous > 0 {
                    let ancestor = ancestor_from(nodes, start, previous - 1, column);
                    match nodes.get_mut(ancestor as usize - start) {
                        Some(node) => node.delta = node.delta.wrapping_sub(weight),
                        None => memory::push(&mut left.deferred, (ancestor, weight))?,
                    }
                } else if row as usize >= end || (firsts[row as usize] as usize) < start {
                    memory::push(&mut left.shared, (row, column))?;
                }
            }
            let node = &mut nodes[column as usize - start];
            node.delta = node.delta.wrapping_add(added);
        }
        left.ends =
            memory::collect(left.shared.iter().map(|&(row, _)| seen[row as usize - start]))?;
        Ok::<_, OutOfMemory>(left)
    };
    let threads = worker.threads().min(MOST_RANGES);
    let count = (graph.neighbours.len() / GRANULARITY).clamp(1, threads);
    let ranges = pieces::cut(order.len(), count, |column| column);
    let leftovers = pieces::map_parts(&ranges, &mut nodes, |column| column, worker, visit);

    let mut below: Vec<u32> = memory::zeroed(order.len())?;
    let mut seen: Vec<u32> = memory::zeroed(if count > 1 { order.len() } else { 0 })?;
    for (range, left) in ranges.iter().zip(leftovers) {
        // Paths from earlier ranges all join one path here, whose shortcuts may go too far.
        let mut node = range.start.checked_sub(1).map_or(range.end, |last| parents[last] as usize);
        while node < range.end {
            nodes[node].ancestor = parents[node];
            node = parents[node] as usize;
        }
        let Leftovers { shared, ends, deferred } = left?;
        let mut take_off = |column: u32, weight: u32| {
            below[column as usize] = below[column as usize].wrapping_sub(weight);
        };
        deferred.into_iter().for_each(|(ancestor, weight)| take_off(ancestor, weight));
        for ((row, column), end) in shared.into_iter().zip(ends) {
            if let Some(previous) = std::mem::replace(&mut seen[row as usize], end).checked_sub(1) {
                take_off(ancestor_from(&mut nodes, 0, previous, column), weight(row));
            }
        }
    }
    for (column, (node, &parent)) in nodes.iter().zip(parents).enumerate() {
        let own = weight(column as u32) * u32::from(firsts[column] as usize != column);
        let sum = below[column].wrapping_add(node.delta).wrapping_sub(own);
        below[column] = sum;
        if let Some(total) = below.get_mut(parent as usize) {
            *total = total.wrapping_add(sum);
        }
    }
    Ok(below)
}

/// The first ancestor of `node` from `column` on, with path splitting. `nodes` starts at `offset`, and
/// `column` must never fall from one call to the next.
#[inline]
fn ancestor_from(nodes: &mut [Node], offset: usize, mut node: u32, column: u32) -> u32 {
    let mut above = nodes[node as usize - offset].ancestor;
    while above < column {
        let higher = nodes[above as usize - offset].ancestor;
        nodes[node as usize - offset].ancestor = higher;
        (node, above) = (above, higher);
    }
    above
}
