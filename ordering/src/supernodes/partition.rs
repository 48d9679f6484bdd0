//! Groups the columns into supernodes. It first finds the fundamental supernodes (Liu, Ng and Peyton,
//! SIAM J. Matrix Anal. Appl. 14 (1993)), and then merges children into parents by relaxed
//! amalgamation. O(n log n) time, from the elimination tree and the column counts alone.

use cholla_support::memory::{self, OutOfMemory};

use super::amalgamation::should_amalgamate;
use crate::{Elimination, NONE};

/// Postordered supernodes whose rows are not known yet.
pub(super) struct Partition {
    /// The caller's row for each column.
    pub(super) order: Vec<u32>,
    /// The inverse of `order`.
    pub(super) position: Vec<u32>,
    /// Whether a column is the first of a fundamental supernode. The entries of A in any other column
    /// add no row to its supernode.
    pub(super) starts_fundamental: Vec<bool>,
    pub(super) first_columns: Vec<u32>,
    pub(super) parents: Vec<u32>,
    /// The number of rows below each diagonal block.
    pub(super) heights: Vec<u32>,
}

/// A fundamental supernode: consecutive columns, each of which has the pattern of the one before
/// without that one's diagonal. Unlike the paper, this does not ask that a column be the only child of
/// the next, so it may join several of the paper's supernodes. That stores no zeros.
#[derive(Clone, Copy)]
struct Fundamental {
    first: u32,
    parent: u32,
    /// The number of its columns, with those that were amalgamated into it. Zero once it has been
    /// amalgamated into its parent.
    columns: u32,
}

/// A fundamental supernode whose parent has not been reached yet.
#[derive(Clone, Copy)]
struct PendingChild {
    rows: u32,
    index: u32,
    parent_column: u32,
    zeros: u64,
}

impl Partition {
    pub(super) fn new(elimination: &Elimination) -> Result<Self, OutOfMemory> {
        let (mut fundamentals, supernodes) = amalgamate(elimination)?;
        let postorder = elimination.permutation().order();
        let mut partition = Self {
            order: memory::zeroed(postorder.len())?,
            position: memory::zeroed(postorder.len())?,
            starts_fundamental: memory::zeroed(postorder.len())?,
            first_columns: memory::zeroed(supernodes + 1)?,
            parents: memory::zeroed(supernodes)?,
            heights: memory::zeroed(supernodes)?,
        };
        let Self { order, position, starts_fundamental, first_columns, parents, heights } =
            &mut partition;
        // Amalgamated supernodes are in postorder when sorted by their last fundamental ones. From the
        // root down, the `parent` of each fundamental supernode is overwritten by the amalgamated one
        // that holds it, whose first column moves left as it is filled.
        let (mut unnamed, mut unplaced, mut end) =
            (supernodes, postorder.len() as u32, postorder.len());
        first_columns[supernodes] = unplaced;
        for index in (0..fundamentals.len()).rev() {
            let Fundamental { first, parent, columns } = fundamentals[index];
            let mut supernode =
                fundamentals.get(parent as usize).map_or(NONE, |above| above.parent);
            if columns > 0 {
                unnamed -= 1;
                parents[unnamed] = std::mem::replace(&mut supernode, unnamed as u32);
                heights[unnamed] = elimination.counts()[end - 1] - 1;
                first_columns[unnamed] = unplaced;
                unplaced -= columns;
            }
            fundamentals[index].parent = supernode;
            let column = &mut first_columns[supernode as usize];
            for &row in postorder[first as usize..end].iter().rev() {
                *column -= 1;
                (order[*column as usize], position[row as usize]) = (row, *column);
            }
            starts_fundamental[*column as usize] = true;
            end = first as usize;
        }
        Ok(partition)
    }
}

/// Finds the fundamental supernodes from the leaves up, and tries to amalgamate each one's children
/// into it, first those that add the fewest zeros. Also returns how many supernodes remain.
fn amalgamate(elimination: &Elimination) -> Result<(Vec<Fundamental>, usize), OutOfMemory> {
    let (parents, counts) = (elimination.parents(), elimination.counts());
    let first_kept = parents.len() - elimination.kept_last;
    let mut fundamentals: Vec<Fundamental> = memory::with_capacity(parents.len())?;
    // In postorder, a supernode's children are on top of this stack when its last column is reached.
    let mut pending: Vec<PendingChild> = Vec::new();
    let (mut first, mut merges) = (0, 0);
    for (last, (&parent_column, &count)) in parents.iter().zip(counts).enumerate() {
        let next = last + 1;
        if parent_column as usize == next && count == counts[next] + 1 && next != first_kept {
            continue;
        }
        let (index, rows) = (fundamentals.len() as u32, count - 1);
        let (mut columns, mut zeros) = ((next - first) as u32, 0);
        let others = pending.iter().rposition(|waiting| waiting.parent_column as usize > last);
        let others = others.map_or(0, |top| top + 1);
        // In a fixed order only the last child's columns adjoin the parent's, and the rows kept last
        // take no child.
        let mut candidates = usize::from(first < first_kept);
        if first < elimination.first_fixed {
            pending[others..].sort_unstable_by_key(|waiting| (waiting.rows, waiting.index));
            candidates = usize::MAX;
        }
        for (tried, waiting) in pending.drain(others..).rev().enumerate() {
            let child = &mut fundamentals[waiting.index as usize];
            child.parent = index;
            let [child_columns, child_rows, parent_columns, parent_rows] =
                [child.columns, waiting.rows, columns, rows].map(u64::from);
            let both = zeros + waiting.zeros;
            if tried < candidates
                && should_amalgamate(child_columns, child_rows, parent_columns, parent_rows, both)
            {
                zeros = both + child_columns * (parent_columns + parent_rows - child_rows);
                columns += std::mem::take(&mut child.columns);
                merges += 1;
            }
        }
        fundamentals.push(Fundamental { first: first as u32, parent: NONE, columns });
        if parent_column != NONE {
            memory::push(&mut pending, PendingChild { rows, index, parent_column, zeros })?;
        }
        first = next;
    }
    let supernodes = fundamentals.len() - merges;
    Ok((fundamentals, supernodes))
}
