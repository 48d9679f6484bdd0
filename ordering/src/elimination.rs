//! An elimination order with its tree and column counts: all that is known of L in O(n) memory.

mod counts;
mod tree;

use cholla_scheduler::Worker;
use cholla_support::memory::{self, OutOfMemory};

use crate::cost::Cost;
use crate::reduction::Supervariables;
use crate::{Graph, NONE, Permutation};

pub(crate) use tree::first_descendants;

/// A postordered elimination order, its tree, and the exact size of its factor.
///
/// Rows kept last count as one dense block, as their Schur complement usually is.
#[derive(Clone, Debug)]
pub struct Elimination {
    permutation: Permutation,
    parents: Vec<u32>,
    counts: Vec<u32>,
    cost: Cost,
    method_name: &'static str,
    /// The columns from this one on were ordered by the caller, and must not be reordered.
    pub(crate) first_fixed: usize,
    /// The number of rows kept last.
    pub(crate) kept_last: usize,
}

impl Elimination {
    /// The order. Every subtree of the elimination tree is a run of consecutive columns.
    pub fn permutation(&self) -> &Permutation {
        &self.permutation
    }

    /// The first row below the diagonal in a column of L, if it has any.
    pub fn parent(&self, column: usize) -> Option<usize> {
        Some(self.parents[column]).filter(|&parent| parent != NONE).map(|parent| parent as usize)
    }

    /// The parent of each column, with [`NONE`] for roots.
    pub fn parents(&self) -> &[u32] {
        &self.parents
    }

    /// The number of entries in each column of L, with its diagonal.
    pub fn counts(&self) -> &[u32] {
        &self.counts
    }

    /// The sum of the counts.
    pub fn nnz_l(&self) -> u64 {
        self.cost.entries
    }

    /// The sum of the squares of the counts.
    pub fn flops(&self) -> f64 {
        self.cost.operations
    }

    /// The method that made the order: `natural`, `given`, `amd`, `nd` or `metis`.
    pub fn method_name(&self) -> &'static str {
        self.method_name
    }
}

/// The elimination of a graph whose vertices stand for blocks of rows. Orders are compared in this
/// form, and only the winner is expanded to rows.
pub(crate) struct BlockElimination {
    order: Vec<u32>,
    parents: Vec<u32>,
    /// The rows of L below each block.
    below: Vec<u32>,
    kept_last: usize,
    pub(crate) cost: Cost,
    pub(crate) method_name: &'static str,
}

impl BlockElimination {
    /// Postorders `order`, whose final `kept_last` vertices weigh 1 and stay where they are.
    pub(crate) fn new(
        graph: &Graph,
        weights: &[u32],
        order: Vec<u32>,
        kept_last: usize,
        method_name: &'static str,
        worker: &Worker,
    ) -> Result<Self, OutOfMemory> {
        let columns = order.len();
        let permutation = Permutation::from_order(order)?;
        let mut unordered_parents = tree::elimination_tree(graph, &permutation)?;
        // Each row kept last becomes the last child of the next one, so they end the postorder too.
        for column in columns - kept_last + 1..columns {
            unordered_parents[column - 1] = column as u32;
        }
        let post = tree::postorder(&unordered_parents)?;
        let (mut order, mut position) = permutation.into_parts();
        for (vertex, column) in (0..).zip(&mut position) {
            *column = post[*column as usize];
            order[*column as usize] = vertex;
        }
        let mut parents = memory::zeroed(columns)?;
        for (&new_index, parent) in post.iter().zip(unordered_parents) {
            parents[new_index as usize] = post.get(parent as usize).copied().unwrap_or(NONE);
        }
        drop(post);

        let mut below = counts::weights_below(graph, weights, &order, &position, &parents, worker)?;
        for (later, below) in (0..).zip(below.iter_mut().rev().take(kept_last)) {
            *below = later;
        }
        let mut cost = Cost::default();
        for (&vertex, &below) in order.iter().zip(&below) {
            cost += Cost::of_block(weights[vertex as usize], below);
        }
        Ok(Self { order, parents, below, kept_last, cost, method_name })
    }

    /// The cost of the columns of the vertices below `end`.
    pub(crate) fn cost_below(&self, end: usize, weights: &[u32]) -> Cost {
        let mut cost = Cost::default();
        for (&vertex, &below) in self.order.iter().zip(&self.below) {
            if (vertex as usize) < end {
                cost += Cost::of_block(weights[vertex as usize], below);
            }
        }
        cost
    }

    /// Replaces each block by its rows. An order that `is_fixed` is never changed afterwards.
    pub(crate) fn expand(
        self,
        supervariables: Option<&Supervariables>,
        is_fixed: bool,
    ) -> Result<Elimination, OutOfMemory> {
        let Self { mut order, mut parents, below: mut counts, kept_last, cost, method_name } = self;
        if let Some(supervariables) = supervariables {
            let (blocks, block_parents, below) = (order, parents, counts);
            let members = |block: &u32| supervariables.members.list(*block as usize);
            let mut firsts = memory::collect(blocks.iter().map(|b| members(b).len() as u32))?;
            let rows = crate::pieces::counts_to_starts(&mut firsts) as usize;
            order = memory::with_capacity(rows)?;
            parents = memory::with_capacity(rows)?;
            counts = memory::with_capacity(rows)?;
            for ((block, parent), below) in blocks.iter().zip(block_parents).zip(below) {
                order.extend_from_slice(members(block));
                parents.extend(parents.len() as u32 + 1..order.len() as u32);
                parents.push(firsts.get(parent as usize).copied().unwrap_or(NONE));
                counts.extend((below..below + members(block).len() as u32).rev());
            }
        }
        counts.iter_mut().for_each(|count| *count += 1);
        let first_fixed = if is_fixed { 0 } else { order.len() - kept_last };
        let permutation = Permutation::from_order(order)?;
        Ok(Elimination { permutation, parents, counts, cost, method_name, first_fixed, kept_last })
    }
}
