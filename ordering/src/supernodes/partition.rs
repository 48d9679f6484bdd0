//! Groups the columns into supernodes: first the chains that share one pattern (Liu, Ng and Peyton,
//! SIAM J. Matrix Anal. Appl. 14 (1993)), then children into parents (Ashcraft and Grimes, ACM TOMS
//! 15 (1989)). O(n log n) time from the tree and the counts alone.

use cholla_support::memory::{self, OutOfMemory};

use super::merging::should_merge;
use crate::{Elimination, NONE};

/// Postordered supernodes whose rows are not known yet.
pub(super) struct Partition {
    /// The caller's row behind each column.
    pub(super) order: Vec<u32>,
    /// The inverse of `order`.
    pub(super) position: Vec<u32>,
    /// Whether a column starts a chain. The entries of A in any other add no row to its supernode.
    pub(super) starts_chain: Vec<bool>,
    pub(super) first_columns: Vec<u32>,
    pub(super) parents: Vec<u32>,
    /// The number of rows below each diagonal block.
    pub(super) heights: Vec<u32>,
}

/// Consecutive steps of which each has the pattern of the one before, less that one's diagonal.
#[derive(Clone, Copy)]
struct Chain {
    first: u32,
    parent: u32,
    /// Its columns and those of the chains merged into it. Zero once it is merged itself.
    columns: u32,
}

/// A chain whose parent is still to come.
#[derive(Clone, Copy)]
struct Orphan {
    rows: u32,
    chain: u32,
    parent_step: u32,
    zeros: u64,
}

impl Partition {
    pub(super) fn new(elimination: &Elimination) -> Result<Self, OutOfMemory> {
        let (mut chains, supernodes) = merged_chains(elimination)?;
        let steps = elimination.permutation().order();
        let mut partition = Self {
            order: memory::zeroed(steps.len())?,
            position: memory::zeroed(steps.len())?,
            starts_chain: memory::zeroed(steps.len())?,
            first_columns: memory::zeroed(supernodes + 1)?,
            parents: memory::zeroed(supernodes)?,
            heights: memory::zeroed(supernodes)?,
        };
        let Self { order, position, starts_chain, first_columns, parents, heights } =
            &mut partition;
        // Supernodes in the order of their top chains are in postorder. From the root down, each
        // chain's `parent` becomes its supernode, whose first column moves left as it is filled.
        let (mut unnamed, mut unplaced, mut end) = (supernodes, steps.len() as u32, steps.len());
        first_columns[supernodes] = unplaced;
        for index in (0..chains.len()).rev() {
            let Chain { first, parent, columns } = chains[index];
            let mut supernode = chains.get(parent as usize).map_or(NONE, |chain| chain.parent);
            if columns > 0 {
                unnamed -= 1;
                parents[unnamed] = std::mem::replace(&mut supernode, unnamed as u32);
                heights[unnamed] = elimination.counts()[end - 1] - 1;
                first_columns[unnamed] = unplaced;
                unplaced -= columns;
            }
            chains[index].parent = supernode;
            let column = &mut first_columns[supernode as usize];
            for &row in steps[first as usize..end].iter().rev() {
                *column -= 1;
                (order[*column as usize], position[row as usize]) = (row, *column);
            }
            starts_chain[*column as usize] = true;
            end = first as usize;
        }
        Ok(partition)
    }
}

/// Finds the chains from the leaves up, and offers each its children, first those that add the
/// fewest zeros. Also returns how many chains stay unmerged.
fn merged_chains(elimination: &Elimination) -> Result<(Vec<Chain>, usize), OutOfMemory> {
    let (parents, counts) = (elimination.parents(), elimination.counts());
    let first_kept = parents.len() - elimination.kept_last;
    let mut chains: Vec<Chain> = memory::with_capacity(parents.len())?;
    // In postorder, a chain's children are on top of this stack when it ends.
    let mut orphans: Vec<Orphan> = Vec::new();
    let (mut first, mut merges) = (0, 0);
    for (last, (&parent_step, &count)) in parents.iter().zip(counts).enumerate() {
        let next = last + 1;
        if parent_step as usize == next && count == counts[next] + 1 && next != first_kept {
            continue;
        }
        let (index, rows) = (chains.len() as u32, count - 1);
        let (mut columns, mut zeros) = ((next - first) as u32, 0);
        let others = orphans.iter().rposition(|orphan| orphan.parent_step as usize > last);
        let others = others.map_or(0, |top| top + 1);
        // In a fixed order only the youngest child's columns adjoin the parent's, and the rows kept
        // last take no child.
        let mut offers = usize::from(first < first_kept);
        if first < elimination.first_fixed {
            orphans[others..].sort_unstable_by_key(|orphan| (orphan.rows, orphan.chain));
            offers = usize::MAX;
        }
        for (offered, orphan) in orphans.drain(others..).rev().enumerate() {
            let child = &mut chains[orphan.chain as usize];
            child.parent = index;
            let [child_columns, child_rows, parent_columns, parent_rows] =
                [child.columns, orphan.rows, columns, rows].map(u64::from);
            let both = zeros + orphan.zeros;
            if offered < offers
                && should_merge(child_columns, child_rows, parent_columns, parent_rows, both)
            {
                zeros = both + child_columns * (parent_columns + parent_rows - child_rows);
                columns += std::mem::take(&mut child.columns);
                merges += 1;
            }
        }
        chains.push(Chain { first: first as u32, parent: NONE, columns });
        if parent_step != NONE {
            memory::push(&mut orphans, Orphan { rows, chain: index, parent_step, zeros })?;
        }
        first = next;
    }
    let supernodes = chains.len() - merges;
    Ok((chains, supernodes))
}
