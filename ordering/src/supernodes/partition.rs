//! Groups the columns into supernodes: first the chains that share one pattern (Liu, Ng and Peyton,
//! SIAM J. Matrix Anal. Appl. 14 (1993)), then children into parents (Ashcraft and Grimes, ACM TOMS
//! 15 (1989)). O(n log n) time from the tree and the counts alone.

use std::cmp::Reverse;

use cholla_scheduler::memory::{self, OutOfMemory};

use super::merging::should_merge;
use crate::elimination::postorder;
use crate::pieces::counts_to_starts;
use crate::{Elimination, NONE};

/// Postordered supernodes whose rows are not known yet.
pub(super) struct Partition {
    /// The caller's row behind each column.
    pub(super) order: Vec<u32>,
    /// Whether a column starts a chain. The entries of A in any other add no row to its supernode.
    pub(super) starts_chain: Vec<bool>,
    pub(super) first_columns: Vec<u32>,
    pub(super) parents: Vec<u32>,
    /// The number of rows below each diagonal block.
    pub(super) heights: Vec<u32>,
}

/// Consecutive columns of which each has the pattern of the one before, less that one's diagonal.
#[derive(Clone, Copy)]
struct Chain {
    first: u32,
    /// With those of the chains merged into it.
    columns: u32,
    rows: u32,
    parent: u32,
    /// The children form a list, from the youngest.
    last_child: u32,
    previous_sibling: u32,
    is_merged: bool,
    zeros: u64,
}

impl Partition {
    pub(super) fn new(elimination: &Elimination) -> Result<Self, OutOfMemory> {
        let mut chains = chains(elimination)?;
        merge(&mut chains, elimination)?;
        let steps = elimination.permutation().order();

        // A supernode is named after its top chain, so parents still follow their children.
        let supernodes = chains.iter().filter(|chain| !chain.is_merged).count();
        let mut names: Vec<u32> = memory::zeroed(chains.len())?;
        let mut unordered_parents = memory::zeroed(supernodes)?;
        let mut next = supernodes;
        for (index, chain) in chains.iter().enumerate().rev() {
            names[index] = names.get(chain.parent as usize).copied().unwrap_or(NONE);
            if !chain.is_merged {
                next -= 1;
                unordered_parents[next] = std::mem::replace(&mut names[index], next as u32);
            }
        }
        let places = postorder(&unordered_parents)?;

        let mut parents = memory::zeroed(supernodes)?;
        let mut heights = memory::zeroed(supernodes)?;
        let mut first_columns = memory::zeroed(supernodes + 1)?;
        let tops = chains.iter().filter(|chain| !chain.is_merged);
        for ((top, &place), parent) in tops.zip(&places).zip(unordered_parents) {
            let place = place as usize;
            parents[place] = places.get(parent as usize).copied().unwrap_or(NONE);
            (heights[place], first_columns[place + 1]) = (top.rows, top.columns);
        }
        // Each entry moves from its supernode's first column to the next one's.
        counts_to_starts(&mut first_columns[1..]);
        let mut order: Vec<u32> = memory::zeroed(steps.len())?;
        let mut starts_chain: Vec<bool> = memory::zeroed(steps.len())?;
        for (index, chain) in chains.iter().enumerate() {
            let end = chains.get(index + 1).map_or(steps.len(), |next| next.first as usize);
            let cursor = &mut first_columns[places[names[index] as usize] as usize + 1];
            starts_chain[*cursor as usize] = true;
            for &row in &steps[chain.first as usize..end] {
                order[*cursor as usize] = row;
                *cursor += 1;
            }
        }
        Ok(Self { order, starts_chain, first_columns, parents, heights })
    }
}

fn chains(elimination: &Elimination) -> Result<Vec<Chain>, OutOfMemory> {
    let (parents, counts) = (elimination.parents(), elimination.counts());
    let first_kept = parents.len() - elimination.kept_last;
    let ends_chain = |&step: &usize| {
        parents[step] as usize != step + 1
            || counts[step] != counts[step + 1] + 1
            || step + 1 == first_kept
    };
    let mut chains: Vec<Chain> =
        memory::with_capacity((0..parents.len()).filter(ends_chain).count())?;
    let mut chain_of: Vec<u32> = memory::with_capacity(parents.len())?;
    for last in (0..parents.len()).filter(ends_chain) {
        let first = chain_of.len() as u32;
        chain_of.resize(last + 1, chains.len() as u32);
        chains.push(Chain {
            first,
            columns: last as u32 + 1 - first,
            rows: counts[last] - 1,
            parent: parents[last],
            last_child: NONE,
            previous_sibling: NONE,
            is_merged: false,
            zeros: 0,
        });
    }
    for child in 0..chains.len() {
        if let Some(&parent) = chain_of.get(chains[child].parent as usize) {
            let sibling = std::mem::replace(&mut chains[parent as usize].last_child, child as u32);
            (chains[child].parent, chains[child].previous_sibling) = (parent, sibling);
        }
    }
    Ok(chains)
}

/// Offers each chain its children, from the leaves up, those that add the fewest zeros first.
fn merge(chains: &mut [Chain], elimination: &Elimination) -> Result<(), OutOfMemory> {
    // The rows kept last are the final chain, and stay a supernode of their own.
    let open = chains.len() - usize::from(elimination.kept_last > 0);
    let mut children = Vec::new();
    for index in 0..open {
        let mut parent = chains[index];
        children.clear();
        let mut child = parent.last_child;
        while let Some(chain) = chains.get(child as usize) {
            memory::push(&mut children, Reverse((chain.rows, child)))?;
            // In a fixed order only the youngest child's columns adjoin the parent's.
            let is_fixed = parent.first as usize >= elimination.first_fixed;
            child = if is_fixed { NONE } else { chain.previous_sibling };
        }
        children.sort_unstable();
        for &Reverse((_, child)) in &children {
            let child = &mut chains[child as usize];
            let [columns, rows, parent_columns, parent_rows] =
                [child.columns, child.rows, parent.columns, parent.rows].map(u64::from);
            if should_merge(columns, rows, parent_columns, parent_rows, child.zeros + parent.zeros)
            {
                parent.zeros += child.zeros + columns * (parent_columns + parent_rows - rows);
                parent.columns += child.columns;
                child.is_merged = true;
            }
        }
        chains[index] = parent;
    }
    Ok(())
}
