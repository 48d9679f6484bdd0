//! The tasks of a heavy panel.
//!
//! The panel is cut into blocks of rows, of which the first holds the diagonal block. A block takes its
//! sources in the plan's order, and ends with potrf or trsm. That sequence is cut into as few tasks as
//! keep the block on time: long ones for the sources that were ready long ago, and short ones for the
//! last. So the critical path carries one update of each block, not all of them. This is the look-ahead
//! of a dense factorization.

use std::ops::Range;

use cholla_kernels::MAX_LANES;
use cholla_support::memory;

use super::granularity::LEAST_TASK;
use super::tasks::{LARGEST_BLOCK, Planner, Task};
use super::{Update, cost};
use crate::Result;

/// Heights are multiples of this, which is whole tiles for every scalar and instruction set.
const TILE_ROWS: usize = 3 * MAX_LANES;

/// The fraction of a panel's critical-path budget by which a block may end late, for the sake of fewer tasks.
const SLACK: f64 = 0.25;

/// One task of a block: some of its updates, perhaps with its assembly before or its factorization after.
#[derive(Clone, Debug, Default)]
pub(crate) struct BlockTask {
    pub panel: u32,
    /// The block's rows, as relative indices in the panel.
    pub rows: Range<u32>,
    /// The rows of the panel's first block.
    pub top_rows: u32,
    /// The block's entries of A, among the panel's.
    pub entries: Range<u32>,
    /// This task's updates, in `Tasks::block_updates`.
    pub updates: Range<usize>,
    pub assembles: bool,
    pub factors: bool,
}

/// An update of a block. Rows count back from the end of the source's, so that one record serves
/// consecutive panels of a supernode.
#[derive(Clone, Debug)]
pub(crate) struct BlockUpdate {
    pub sources: Range<u32>,
    /// The first row that is a column of the block.
    pub first_column: u32,
    /// The first row that is a row of the block, and the first past it.
    pub rows: [u32; 2],
}

/// An update of a block, or without one its potrf or trsm, and the task that it waits for.
struct Operation {
    update: Option<BlockUpdate>,
    after: Option<u32>,
    ready: f64,
    cost: f64,
}

/// Adds the tasks of a panel, and returns the one after which it is factored.
pub(super) fn add_blocks(
    planner: &mut Planner,
    panel: usize,
    updates: &[Update],
    work: f64,
    column_budget: f64,
    side: usize,
) -> Result<u32> {
    let shape = planner.panels.infos[panel].shape();
    let bounds = cut_rows(shape.width, shape.height, (work / column_budget).ceil() as usize, side);
    let (blocks, mut ends) = (updates_by_block(planner, panel, updates, &bounds)?, Vec::new());
    let slack = LEAST_TASK.max(SLACK * column_budget);
    for (mut operations, rows) in blocks.into_iter().zip(bounds.windows(2)) {
        let top = ends.first().copied();
        let (ready, cost) = match top {
            Some(top) => (planner.end(top), cost::trsm(shape.width, rows[1] - rows[0])),
            None => (0.0, cost::potrf(shape.width, rows[1])),
        };
        memory::push(&mut operations, Operation { update: None, after: top, ready, cost })?;
        let block = BlockTask {
            panel: panel as u32,
            rows: rows[0] as u32..rows[1] as u32,
            top_rows: bounds[1] as u32,
            ..BlockTask::default()
        };
        ends.push(add_chain(planner, &block, &mut operations, slack)?);
    }
    if let [only] = ends[..] {
        return Ok(only);
    }
    let join = planner.add(0.0, Task::Join)?;
    ends.into_iter().try_for_each(|end| planner.wait(join, end))?;
    Ok(join)
}

/// The bounds of at most `wanted` blocks about `side` high, or more if they would be too large.
fn cut_rows(width: usize, height: usize, wanted: usize, side: usize) -> Vec<usize> {
    let count =
        wanted.min((height + side / 2) / side).max((width * height).div_ceil(LARGEST_BLOCK));
    let step = height.div_ceil(count).next_multiple_of(TILE_ROWS);
    let top_rows = step.max(width.next_multiple_of(MAX_LANES));
    let inner = (top_rows..height).step_by(step).filter(|bound| height - bound > step / 4);
    [0].into_iter().chain(inner).chain([height]).collect()
}

/// Cuts each update of a panel at the bounds of its blocks.
fn updates_by_block(
    planner: &Planner,
    panel: usize,
    updates: &[Update],
    bounds: &[usize],
) -> Result<Vec<Vec<Operation>>> {
    let (panels, info) = (planner.panels, planner.panels.infos[panel]);
    let inner_bounds = bounds[1..bounds.len() - 1].iter();
    let first_rows = Vec::from_iter(inner_bounds.map(|&bound| panels.row(info, bound)));
    let mut blocks: Vec<Vec<Operation>> = bounds[1..].iter().map(|_| Vec::new()).collect();
    for update in updates {
        let (mut rows, (depth, columns)) = (update.source_rows(panels), update.size(panels, info));
        let after = planner.last_task[update.source as usize];
        while let Some(&first) = rows.first() {
            let block = first_rows.partition_point(|&row| row <= first);
            let before = |&end: &u32| rows.partition_point(|&row| row < end);
            let count = first_rows.get(block).map_or(rows.len(), before);
            let entries =
                if block == 0 { cost::trapezoid(columns, count) } else { (columns * count) as f64 };
            let update = Some(BlockUpdate {
                sources: update.source..update.source + 1,
                first_column: update.rows,
                rows: [rows.len() as u32, (rows.len() - count) as u32],
            });
            let (ready, cost) = (planner.end(after), cost::update(depth, entries));
            let operation = Operation { update, after: Some(after), ready, cost };
            memory::push(&mut blocks[block], operation)?;
            rows = &rows[count..];
        }
    }
    Ok(blocks)
}

/// Adds a chain of tasks that ends at most `slack` later than one task for each operation would.
fn add_chain(
    planner: &mut Planner,
    block: &BlockTask,
    operations: &mut [Operation],
    slack: f64,
) -> Result<u32> {
    let mut latest = 0.0;
    for operation in operations.iter_mut() {
        latest = operation.ready.max(latest);
        operation.ready = latest;
    }
    // From the end, each task takes operations for as long as it can still wait for its last one.
    let mut start_by =
        operations.iter().fold(0.0, |now, operation| operation.ready.max(now) + operation.cost)
            + slack;
    let mut cuts = vec![operations.len()];
    let mut ready = latest;
    for (index, operation) in operations.iter().enumerate().rev() {
        start_by -= operation.cost;
        if start_by < ready {
            memory::push(&mut cuts, index + 1)?;
            ready = operation.ready;
        }
    }
    memory::push(&mut cuts, 0)?;
    cuts.dedup();

    let mut previous = None;
    for cut in cuts.windows(2).rev() {
        let (assembles, factors) = (cut[1] == 0, cut[0] == operations.len());
        let operations = &operations[cut[1]..cut[0]];

        let (first, mut earlier) = (planner.block_updates.len(), Vec::new());
        for operation in operations.iter() {
            let Some(update) = &operation.update else {
                operation.after.map_or(Ok(()), |top_rows| memory::push(&mut earlier, top_rows))?;
                continue;
            };
            let (infos, source) = (&planner.panels.infos, update.sources.start as usize);
            match planner.block_updates[first..].last_mut() {
                Some(last)
                    if last.sources.end as usize == source
                        && infos[source - 1].continues_in(infos[source]) =>
                {
                    last.sources.end += 1;
                    earlier.pop();
                }
                _ => memory::push(&mut planner.block_updates, update.clone())?,
            }
            memory::push(&mut earlier, planner.last_task[source])?;
        }
        let updates = first..planner.block_updates.len();
        let task = Task::Block(BlockTask { updates, assembles, factors, ..block.clone() });
        let task = planner.add(operations.iter().map(|operation| operation.cost).sum(), task)?;
        earlier.into_iter().chain(previous).try_for_each(|earlier| planner.wait(task, earlier))?;
        previous = Some(task);
    }
    Ok(previous.expect("a block has at least its potrf or trsm"))
}
