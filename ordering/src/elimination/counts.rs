//! Column counts without forming L: Gilbert, Ng and Peyton, SIAM J. Matrix Anal. Appl. 15 (1994),
//! with weights. O(edges · log n) time, O(n) space for each thread.
//!
//! Row `i` of L is a subtree of the elimination tree, spanned by `i` and its earlier neighbours.
//! Put the row's weight on each of these neighbours, and take it off at `i` and at the common
//! ancestor of each two that are consecutive in postorder. The sum over the descendants of a column
//! is then the weight of the rows that it holds. Partial sums go below zero, so they wrap.
//!
//! Each thread takes a range of columns. The pairs that span two ranges are seen to afterwards.

use std::ops::Range;

use cholla_scheduler::Worker;
use cholla_support::memory::{self, OutOfMemory};

use super::first_descendants;
use crate::Graph;
use crate::pieces::{self, GRAIN};

/// More ranges would save little time, and each has a table over the later rows.
const MOST_RANGES: usize = 8;

#[derive(Clone, Copy)]
struct Step {
    /// What is put on this column, less what is taken off.
    balance: u32,
    /// The parent, or a higher ancestor if all steps before that one have been visited.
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
    debts: Vec<(u32, u32)>,
}

/// For each step of a postordered elimination, the weight of the later steps in its column.
pub(super) fn weights_below(
    graph: &Graph,
    weights: &[u32],
    order: &[u32],
    position: &[u32],
    parents: &[u32],
    worker: &Worker,
) -> Result<Vec<u32>, OutOfMemory> {
    let weight = |step: u32| weights[order[step as usize] as usize];
    let firsts = first_descendants(parents)?;
    let mut steps = memory::collect(parents.iter().map(|&ancestor| Step { balance: 0, ancestor }))?;

    let visit = |Range { start, end }: Range<usize>, steps: &mut [Step]| {
        let mut left = Leftovers::default();
        // For each row from `start` on, one past the last column seen to hold it.
        let mut seen: Vec<u32> = memory::zeroed(order.len() - start)?;
        let mut later: Vec<(u32, u32)> = Vec::new();
        for column in start as u32..end as u32 {
            graph.fetch_ahead(order, column as usize, position);
            let neighbours = graph.neighbours(order[column as usize] as usize);
            if later.len() < neighbours.len() {
                later = memory::filled(2 * neighbours.len(), (0, 0))?;
            }
            // Which neighbours come later is a coin toss, so they are picked without a branch.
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
                    let ancestor = ancestor_from(steps, start, previous - 1, column);
                    match steps.get_mut(ancestor as usize - start) {
                        Some(step) => step.balance = step.balance.wrapping_sub(weight),
                        None => memory::push(&mut left.debts, (ancestor, weight))?,
                    }
                } else if row as usize >= end || (firsts[row as usize] as usize) < start {
                    memory::push(&mut left.shared, (row, column))?;
                }
            }
            let step = &mut steps[column as usize - start];
            step.balance = step.balance.wrapping_add(added);
        }
        left.ends =
            memory::collect(left.shared.iter().map(|&(row, _)| seen[row as usize - start]))?;
        Ok::<_, OutOfMemory>(left)
    };
    let threads = worker.threads().min(MOST_RANGES);
    let count = (graph.neighbours.len() / GRAIN).clamp(1, threads);
    let ranges = pieces::cut(order.len(), count, |column| column);
    let leftovers = pieces::map_parts(&ranges, &mut steps, |column| column, worker, visit);

    let mut below: Vec<u32> = memory::zeroed(order.len())?;
    let mut seen: Vec<u32> = memory::zeroed(if count > 1 { order.len() } else { 0 })?;
    for (range, left) in ranges.iter().zip(leftovers) {
        // Paths from earlier ranges all join one path here, whose shortcuts may go too far.
        let mut node = range.start.checked_sub(1).map_or(range.end, |last| parents[last] as usize);
        while node < range.end {
            steps[node].ancestor = parents[node];
            node = parents[node] as usize;
        }
        let Leftovers { shared, ends, debts } = left?;
        let mut take_off = |step: u32, weight: u32| {
            below[step as usize] = below[step as usize].wrapping_sub(weight);
        };
        debts.into_iter().for_each(|(ancestor, weight)| take_off(ancestor, weight));
        for ((row, column), end) in shared.into_iter().zip(ends) {
            if let Some(previous) = std::mem::replace(&mut seen[row as usize], end).checked_sub(1) {
                take_off(ancestor_from(&mut steps, 0, previous, column), weight(row));
            }
        }
    }
    for (column, (step, &parent)) in steps.iter().zip(parents).enumerate() {
        let own = weight(column as u32) * u32::from(firsts[column] as usize != column);
        let sum = below[column].wrapping_add(step.balance).wrapping_sub(own);
        below[column] = sum;
        if let Some(total) = below.get_mut(parent as usize) {
            *total = total.wrapping_add(sum);
        }
    }
    Ok(below)
}

/// The first ancestor of `node` from `column` on, with path splitting. `steps` starts at `offset`,
/// and `column` must never fall from one call to the next.
#[inline]
fn ancestor_from(steps: &mut [Step], offset: usize, mut node: u32, column: u32) -> u32 {
    let mut above = steps[node as usize - offset].ancestor;
    while above < column {
        let higher = steps[above as usize - offset].ancestor;
        steps[node as usize - offset].ancestor = higher;
        (node, above) = (above, higher);
    }
    above
}
