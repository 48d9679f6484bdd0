//! The plan of a compressed factor: which supernodes are cut into clusters, the blocks of their rows, and their tasks.
//!
//! Each cluster is a panel. Its rows are cut where the panels that they update end, so a block is
//! compact in the graph too. One task assembles a block, applies all its updates and compresses it, so no
//! dense block ever waits in memory. A second one solves with the diagonal block. That is the variant
//! UCFS of Amestoy, Buttari, L'Excellent and Mary, ACM TOMS 45(1), 2019.

use std::ops::Range;

use cholla_kernels::{MAX_LANES, MAX_WIDTH};
use cholla_ordering::SupernodeTree;
use cholla_support::{Jagged, memory};

use super::blocks::{BlockTask, add_task, updates_by_block};
use super::granularity::Granularity;
use super::tasks::{PanelTree, Planner, Task, Tasks};
use super::{Panels, Update, cost};
use crate::Result;

/// The most rows of a block. With the widest panel it takes 384 KiB in single precision, and so stays in a
/// second-level cache while it is compressed.
pub(crate) const MAX_BLOCK_ROWS: usize = 384;

/// A cluster is so many times as wide as the root of its supernode's height. The root minimizes the operations if ranks
/// are bounded. On Zen 3 the time changes by under 5% for factors from 2.3 to 4.
const WIDTH_FACTOR: f64 = 3.0;

/// A supernode is compressed if it has so many columns, and so many rows with them. Under that, compression saves
/// a little memory and no time.
const LEAST_COLUMNS: usize = 128;
const LEAST_ROWS: usize = 768;

/// What a plan holds for a compressed factor.
pub(crate) struct Clusters {
    pub blocks: RowBlocks,
    pub tasks: Tasks,
}

/// The blocks of the rows under each cluster's diagonal block.
pub(crate) struct RowBlocks {
    /// The panels that are clusters, ascending.
    panels: Vec<u32>,
    /// For each of them, the bounds of its blocks.
    bounds: Jagged<u32>,
}

/// The blocks of one panel. Blocks and rows count back from the last, so that they are the same for all
/// the panels of a supernode.
#[derive(Clone, Copy)]
pub(crate) struct PanelBlocks<'a> {
    /// The index of its block zero among the blocks of all panels.
    pub first: usize,
    /// They ascend from zero to the number of rows under the diagonal block.
    bounds: &'a [u32],
}

/// For each supernode, the width of its clusters, or zero if it is too small to be compressed. A given
/// `block_size` takes the place of the rules for both.
pub fn cluster_widths(tree: &SupernodeTree, block_size: Option<usize>) -> Result<Vec<u32>> {
    let width_of = |node: usize| {
        let (columns, below) = (tree.columns(node).len(), tree.rows(node).len());
        let suited = (WIDTH_FACTOR * ((columns + below) as f64).sqrt()) as usize;
        let widest =
            block_size.unwrap_or(suited).clamp(MAX_LANES, MAX_WIDTH) / MAX_LANES * MAX_LANES;
        let is_large = match block_size {
            Some(_) => columns >= widest,
            None => columns >= LEAST_COLUMNS && columns + below >= LEAST_ROWS,
        };
        let equal = columns.div_ceil(columns.div_ceil(widest)).next_multiple_of(MAX_LANES);
        if is_large { equal.min(columns) as u32 } else { 0 }
    };
    Ok(memory::collect((0..tree.len()).map(width_of))?)
}

impl Clusters {
    pub(super) fn new(
        tree @ (panels, ..): PanelTree,
        owners: &[u32],
        work: &[f64],
        granularity: &Granularity,
    ) -> Result<Self> {
        let blocks = RowBlocks::new(panels, owners)?;
        // A cluster is never a part of a leaf subtree.
        let mut work = memory::collect(work.iter().copied())?;
        blocks.panels.iter().for_each(|&panel| work[panel as usize] = f64::INFINITY);
        Ok(Self { tasks: Tasks::new(tree, &work, granularity, None, Some(&blocks))?, blocks })
    }
}

impl RowBlocks {
    fn new(all: &Panels, owners: &[u32]) -> Result<Self> {
        let (mut panels, mut starts, mut items) = (Vec::new(), memory::filled(1, 0)?, Vec::new());
        let mut bounds = Vec::new();
        for chain in all.by_supernode() {
            if !chain[0].is_cluster() {
                continue;
            }
            // Pieces of neighbouring clusters are joined, up to about the size of one.
            let most = (chain[0].width() * 4 / 3).min(MAX_BLOCK_ROWS);
            let same_panel = |a: &u32, b: &u32| owners[*a as usize] == owners[*b as usize];
            let (mut start, mut end) = (0, 0);
            bounds.clear();
            for piece in all.below(chain[chain.len() - 1]).chunk_by(same_panel).rev() {
                if end == 0 || end + piece.len() - start > most {
                    memory::push(&mut bounds, end as u32)?;
                    start = end;
                }
                end += piece.len();
            }
            let shared = bounds.len();
            chain
                .iter()
                .rev()
                .try_for_each(|info| memory::push(&mut bounds, info.below() as u32))?;
            for (index, info) in chain.iter().enumerate().filter(|(_, info)| info.is_cluster()) {
                memory::push(&mut panels, owners[info.first_column()])?;
                memory::extend(&mut items, &bounds[..shared + chain.len() - index])?;
                memory::push(&mut starts, items.len())?;
            }
        }
        Ok(Self { panels, bounds: Jagged::from_parts(starts, items) })
    }

    /// The number of all blocks.
    pub fn len(&self) -> usize {
        self.bounds.items().len() - self.panels.len()
    }

    /// The blocks of a panel that is a cluster.
    pub fn of(&self, panel: usize) -> PanelBlocks<'_> {
        let index = self.panels.partition_point(|&other| (other as usize) < panel);
        PanelBlocks { first: self.bounds.starts()[index] - index, bounds: self.bounds.list(index) }
    }
}

impl PanelBlocks<'_> {
    pub fn len(self) -> usize {
        self.bounds.len() - 1
    }

    /// The block with the row that is so many from the end. The last row is one from the end.
    pub fn holding(self, from_end: usize) -> usize {
        self.bounds.partition_point(|&bound| (bound as usize) < from_end) - 1
    }

    /// How far from the end a block's first row is, and the first row past it.
    pub fn ends(self, block: usize) -> [usize; 2] {
        [self.bounds[block + 1] as usize, self.bounds[block] as usize]
    }

    /// A block's rows, among those under the diagonal block.
    pub fn rows(self, block: usize) -> Range<usize> {
        let [start, end] = self.ends(block).map(|back| self.bounds[self.len()] as usize - back);
        start..end
    }
}

/// Adds the tasks of a cluster, and returns the one after which it is factored.
pub(super) fn add_cluster(
    planner: &mut Planner,
    panel: usize,
    updates: &[Update],
    blocks: PanelBlocks,
) -> Result<u32> {
    let width = planner.panels.infos[panel].width();
    let mut bounds = memory::with_capacity(blocks.len() + 2)?;
    bounds.extend([0, width]);
    bounds.extend((0..blocks.len()).rev().map(|block| width + blocks.rows(block).end));
    // In this order the panels of a supernode follow each other, and their products are gathered into one.
    let mut updates = memory::collect(updates.iter().copied())?;
    updates.sort_unstable_by_key(|update| update.source);

    let mut tasks = memory::with_capacity(blocks.len() + 1)?;
    let operations = updates_by_block(planner, panel, &updates, &bounds)?;
    for (operations, rows) in operations.iter().zip(bounds.windows(2)) {
        let task = BlockTask {
            panel: panel as u32,
            rows: rows[0] as u32..rows[1] as u32,
            top_rows: width as u32,
            assembles: true,
            factors: true,
            ..BlockTask::default()
        };
        tasks.push(add_task(planner, task, operations, None)?);
    }
    let diagonal = tasks[0];
    for (block, task) in (0..blocks.len() as u32).rev().zip(&mut tasks[1..]) {
        let cost = cost::trsm(width, 2 * cost::expected_rank(width));
        let solve = planner.add(cost, Task::Solve { panel: panel as u32, block })?;
        [*task, diagonal].into_iter().try_for_each(|earlier| planner.wait(solve, earlier))?;
        *task = solve;
    }
    let join = planner.add(0.0, Task::Join(panel as u32))?;
    tasks.into_iter().try_for_each(|task| planner.wait(join, task))?;
    Ok(join)
}
