//! How finely the factorization is cut into tasks.
//!
//! Small blocks shorten the critical path and large ones run faster, so the cut is as coarse as a
//! budget for that path allows. A subtree within a fraction of the budget is one task. The rest of the
//! budget is spread over the columns of each path through the heavier top of the tree.

use cholla_kernels::MAX_WIDTH;
use cholla_ordering::SupernodeTree;
use cholla_support::memory;

use super::{PanelInfo, cost};
use crate::Result;

/// Below this much work, about a quarter of a millisecond, waking a thread would cost more than a
/// twentieth of the whole, so the factorization is one task.
const LEAST_SHARED_WORK: f64 = 8e6;

/// What a panel costs besides its entries and updates, in mispredicted branches above all: about 60 ns.
const PANEL: f64 = 2000.0;

/// Whether so much work in so many panels is worth a second thread.
pub(super) fn is_worth_sharing(work: f64, panels: usize) -> bool {
    work + PANEL * panels as f64 >= LEAST_SHARED_WORK
}

/// No task is cut to less than this, about 10 µs: a hundred times the scheduler's own cost.
pub(super) const LEAST_TASK: f64 = 4e5;

/// The parallelism aimed for at 1e9 operations. Above that it grows with the fourth root of the
/// work, to 82 at 1e11: a larger problem is worth more cores, and can feed them with larger blocks
/// too. Below it falls with the square root, since finer tasks there cost two threads a tenth.
const PARALLELISM: f64 = 26.0;

/// The least parallelism aimed for.
const LEAST_PARALLELISM: f64 = 5.0;

/// The fraction of the budget that a subtree may take.
const SUBTREE_FRACTION: f64 = 0.25;

/// On several ranks a subtree takes at most a worker's share over this. A rank hears of messages only between its tasks.
const SUBTREES_FOR_A_WORKER: f64 = 32.0;

/// A panel `b` wide, in blocks `b` high, adds about this many times `b³` to the critical path: the
/// last update (2) and trsm (1).
const BLOCK_LATENCY: f64 = 3.0;

/// The least side of a block. Below it the edges of tiles and the scatter outweigh the product.
const LEAST_SIDE: usize = 48;

pub(super) struct Granularity {
    /// The most work in a task of whole subtrees.
    pub subtree: f64,
    /// For each column in the top of the tree, what it may add to the critical path; ascending by
    /// the first column of its supernode.
    column_budgets: Vec<(u32, f64)>,
}

impl Granularity {
    pub fn new(tree: &SupernodeTree) -> Result<Self> {
        // An update is done where it lands, so a subtree's work is its own supernodes' less the
        // updates that leave it. Those are not known yet, and counting them only makes the tasks finer.
        let mut work: Vec<f64> = memory::zeroed(tree.len())?;
        let mut total = 0.0;
        for node in 0..tree.len() {
            work[node] += cost::supernode(tree.columns(node).len(), tree.rows(node).len());
            match tree.parent(node) {
                Some(parent) => work[parent] += work[node],
                None => total += work[node],
            }
        }
        if !is_worth_sharing(total, tree.len()) {
            return Ok(Self { subtree: f64::INFINITY, column_budgets: Vec::new() });
        }
        let root = (total / 1e9).sqrt();
        let budget = total / (PARALLELISM * root.min(root.sqrt())).max(LEAST_PARALLELISM);
        let subtree = (SUBTREE_FRACTION * budget).max(LEAST_TASK);

        // The columns on the critical path through each heavy supernode: up to it, and above it.
        let mut up_to: Vec<u32> = memory::zeroed(tree.len())?;
        let mut above: Vec<u32> = memory::zeroed(tree.len())?;
        let heavy = || (0..tree.len()).filter(|&node| work[node] > subtree);
        for node in heavy() {
            up_to[node] += tree.columns(node).len() as u32;
            if let Some(parent) = tree.parent(node) {
                up_to[parent] = up_to[parent].max(up_to[node]);
            }
        }
        let mut column_budgets: Vec<(u32, f64)> = Vec::new();
        for node in heavy().rev() {
            if let Some(parent) = tree.parent(node) {
                above[node] = above[parent] + tree.columns(parent).len() as u32;
            }
            let column_budget =
                (1.0 - SUBTREE_FRACTION) * budget / f64::from(up_to[node] + above[node]);
            let first = tree.columns(node).start as u32;
            match column_budgets.last_mut() {
                Some(last) if last.1 == column_budget => last.0 = first,
                _ => memory::push(&mut column_budgets, (first, column_budget))?,
            }
        }
        column_budgets.reverse();
        Ok(Self { subtree, column_budgets })
    }

    /// The same, or finer if so many workers need more tasks for this much work. The panels must have been cut already.
    pub fn for_workers(mut self, work: f64, workers: usize) -> Self {
        let wanted = (work / (SUBTREES_FOR_A_WORKER * workers as f64)).max(LEAST_TASK);
        if self.subtree.is_finite() && wanted < self.subtree {
            self.column_budgets.iter_mut().for_each(|(_, budget)| *budget *= wanted / self.subtree);
            self.subtree = wanted;
        }
        self
    }

    /// What a panel may add to the critical path.
    pub fn panel_budget(&self, info: PanelInfo) -> f64 {
        (self.column_budget(info.first_column()) * info.width() as f64).max(LEAST_TASK)
    }

    /// What this column may add to the critical path. A column outside the top of the tree gets the
    /// answer of a neighbour inside it.
    pub fn column_budget(&self, column: usize) -> f64 {
        let next = self.column_budgets.partition_point(|&(first, _)| first as usize <= column);
        self.column_budgets.get(next.saturating_sub(1)).map_or(f64::INFINITY, |&(_, budget)| budget)
    }

    /// The side of the blocks that keep this column within its critical-path budget.
    pub fn side(&self, column: usize) -> usize {
        ((self.column_budget(column) / BLOCK_LATENCY).sqrt() as usize).max(LEAST_SIDE)
    }

    /// The widest panel for a supernode with these columns and rows under them.
    pub fn widest_panel(&self, first_column: usize, width: usize, below: usize) -> usize {
        let is_light = || cost::potrf(width, width + below) <= LEAST_TASK.max(self.subtree / 8.0);
        let stays_whole = width <= LEAST_SIDE || is_light();
        if stays_whole { MAX_WIDTH } else { self.side(first_column).min(MAX_WIDTH) }
    }
}
