//! Column counts without forming L: Gilbert, Ng and Peyton, SIAM J. Matrix Anal. Appl. 15 (1994),
//! with weights. O(edges · log n) time, O(n) space.
//!
//! Row `i` of L is a subtree of the elimination tree, spanned by `i` and its earlier neighbours.
//! Put the row's weight on each of these neighbours, and take it off at `i` and at the common
//! ancestor of each two that are consecutive in postorder. The sum over the descendants of a column
//! is then the weight of the rows that it holds.

use cholla_scheduler::memory::{self, OutOfMemory};

use crate::{Graph, NONE};

/// For each step of a postordered elimination, the weight of the later steps in its column.
pub(super) fn weights_below(
    graph: &Graph,
    weights: &[u32],
    order: &[u32],
    position: &[u32],
    parents: &[u32],
) -> Result<Vec<u32>, OutOfMemory> {
    let steps = order.len();
    let mut first_descendants = memory::collect(0..steps as u32)?;
    // Disjoint sets: each finished subtree has joined its parent.
    let mut sets = memory::collect(0..steps as u32)?;
    // For each row, the last column seen to hold an entry of A, at first the row itself.
    let mut last_seen = memory::collect(0..steps as u32)?;
    // Partial sums go below zero, so all arithmetic on them wraps.
    let mut below: Vec<u32> = memory::zeroed(steps)?;
    for (column, &vertex) in (0u32..).zip(order) {
        let first = first_descendants[column as usize];
        let mut sum = below[column as usize];
        for &neighbour in graph.neighbours(vertex as usize) {
            let row = position[neighbour as usize];
            if row < column {
                continue;
            }
            let previous = std::mem::replace(&mut last_seen[row as usize], column);
            if previous.wrapping_sub(first) >= column - first {
                let weight = weights[neighbour as usize];
                let ancestor = find(&mut sets, previous) as usize;
                below[ancestor] = below[ancestor].wrapping_sub(weight);
                sum = sum.wrapping_add(weight);
            }
        }
        below[column as usize] = sum;
        let parent = parents[column as usize];
        if parent != NONE {
            sets[column as usize] = parent;
            let parent = parent as usize;
            below[parent] = below[parent].wrapping_add(sum);
            first_descendants[parent] = first_descendants[parent].min(first);
        }
    }
    Ok(below)
}

/// The root of a node's set, with path halving.
#[inline]
fn find(sets: &mut [u32], mut node: u32) -> u32 {
    loop {
        let parent = sets[node as usize];
        if parent == node {
            return node;
        }
        let grandparent = sets[parent as usize];
        sets[node as usize] = grandparent;
        node = grandparent;
    }
}
