//! The tasks of a heavy panel.
//!
//! The panel is cut in blocks of rows; the first, its head, holds the triangle. A block takes its
//! sources in the order that they will be ready, and ends with potrf or trsm. That sequence is cut
//! into as few tasks as keep the block on time: long ones for the sources that were ready long ago,
//! short ones for the last. So the longest path carries one update of each block, not all of them,
//! which is the look-ahead of a dense factorization.

use std::ops::Range;

use cholla_kernels::MAX_LANES;
use cholla_support::memory;

use super::grain::LEAST_TASK;
use super::tasks::{LARGEST_BLOCK, Planner, Task};
use super::{Update, cost};
use crate::Result;

/// Heights are multiples of this, which is whole tiles for every scalar and instruction set.
const TILE_ROWS: usize = 3 * MAX_LANES;

/// The share of a panel's allowance by which a block may end late, for the sake of fewer tasks.
const SLACK: f64 = 0.25;

/// One step of a block: some of its updates, perhaps with its assembly before or its finish after.
#[derive(Clone, Debug)]
pub(crate) struct BlockTask {
    pub panel: u32,
    /// The block's rows, as places in the panel.
    pub rows: Range<u32>,
    /// The rows of the panel's head.
    pub head: u32,
    /// The block's entries of A, among the panel's.
    pub entries: Range<u32>,
    /// This step's updates, in `Tasks::block_updates`.
    pub updates: Range<usize>,
    pub assembles: bool,
    pub finishes: bool,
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

/// A step of a block, with the task that it waits for. The finish has no update.
struct Step {
    update: Option<BlockUpdate>,
    after: Option<u32>,
    ready: f64,
    cost: f64,
}

impl Step {
    /// No two steps of a block have the same, and the finish has the last.
    fn source(&self) -> u32 {
        self.update.as_ref().map_or(u32::MAX, |update| update.sources.start)
    }
}

/// Adds the tasks of a panel, and returns the one after which it is finished.
pub(super) fn add_blocks(
    planner: &mut Planner,
    panel: usize,
    updates: &[Update],
    work: f64,
    allowance: f64,
    side: usize,
) -> Result<u32> {
    let shape = planner.panels.infos[panel].shape();
    let bounds = cut_rows(shape.width, shape.height, (work / allowance).ceil() as usize, side);
    let mut ends = Vec::new();
    for (mut steps, rows) in
        updates_by_block(planner, panel, updates, &bounds)?.into_iter().zip(bounds.windows(2))
    {
        steps
            .sort_unstable_by(|a, b| a.ready.total_cmp(&b.ready).then(a.source().cmp(&b.source())));
        let after = ends.first().copied();
        let cost = if after.is_some() {
            cost::trsm(shape.width, rows[1] - rows[0])
        } else {
            cost::potrf(shape.width, rows[1])
        };
        memory::push(
            &mut steps,
            Step { update: None, after, ready: after.map_or(0.0, |head| planner.end(head)), cost },
        )?;
        let block = BlockTask {
            panel: panel as u32,
            rows: rows[0] as u32..rows[1] as u32,
            head: bounds[1] as u32,
            entries: 0..0,
            updates: 0..0,
            assembles: false,
            finishes: false,
        };
        ends.push(add_steps(planner, &block, &mut steps, LEAST_TASK.max(SLACK * allowance))?);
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
    let head = step.max(width.next_multiple_of(MAX_LANES));
    let inner = (head..height).step_by(step).filter(|bound| height - bound > step / 4);
    [0].into_iter().chain(inner).chain([height]).collect()
}

/// Cuts each update of a panel at the bounds of its blocks.
fn updates_by_block(
    planner: &Planner,
    panel: usize,
    updates: &[Update],
    bounds: &[usize],
) -> Result<Vec<Vec<Step>>> {
    let (panels, info) = (planner.panels, planner.panels.infos[panel]);
    let first_rows: Vec<u32> =
        bounds[1..bounds.len() - 1].iter().map(|&place| panels.row(info, place)).collect();
    let mut blocks: Vec<Vec<Step>> = bounds[1..].iter().map(|_| Vec::new()).collect();
    for update in updates {
        let source = panels.infos[update.source as usize];
        let mut rows = &panels.below(source)[source.below() - update.rows as usize..];
        let columns = rows.partition_point(|&row| row < info.columns().end);
        let after = planner.finisher[update.source as usize];
        while let Some(&first) = rows.first() {
            let block = first_rows.partition_point(|&row| row <= first);
            let count = first_rows
                .get(block)
                .map_or(rows.len(), |&end| rows.partition_point(|&row| row < end));
            let entries =
                if block == 0 { cost::trapezoid(columns, count) } else { (columns * count) as f64 };
            let update = BlockUpdate {
                sources: update.source..update.source + 1,
                first_column: update.rows,
                rows: [rows.len() as u32, (rows.len() - count) as u32],
            };
            let cost = cost::update(source.width(), entries);
            memory::push(
                &mut blocks[block],
                Step { update: Some(update), after: Some(after), ready: planner.end(after), cost },
            )?;
            rows = &rows[count..];
        }
    }
    Ok(blocks)
}

/// Adds a chain of tasks that ends at most `slack` later than one task for each step would.
fn add_steps(
    planner: &mut Planner,
    block: &BlockTask,
    steps: &mut [Step],
    slack: f64,
) -> Result<u32> {
    let mut latest = 0.0;
    for step in steps.iter_mut() {
        latest = step.ready.max(latest);
        step.ready = latest;
    }
    // From the end, each task takes steps for as long as it can still wait for its last one.
    let mut start_by = steps.iter().fold(0.0, |now, step| step.ready.max(now) + step.cost) + slack;
    let mut cuts = vec![steps.len()];
    let mut ready = latest;
    for (index, step) in steps.iter().enumerate().rev() {
        start_by -= step.cost;
        if start_by < ready {
            memory::push(&mut cuts, index + 1)?;
            ready = step.ready;
        }
    }
    memory::push(&mut cuts, 0)?;
    cuts.dedup();

    let mut previous = None;
    for cut in cuts.windows(2).rev() {
        let (assembles, finishes) = (cut[1] == 0, cut[0] == steps.len());
        let steps = &mut steps[cut[1]..cut[0]];
        // Within a task the order is free, and that of memory is the fastest.
        steps.sort_unstable_by_key(Step::source);
        let first = planner.block_updates.len();
        let mut earlier = Vec::new();
        for step in steps.iter() {
            let Some(update) = &step.update else {
                step.after.map_or(Ok(()), |head| memory::push(&mut earlier, head))?;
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
            memory::push(&mut earlier, planner.finisher[source])?;
        }
        let task = BlockTask {
            updates: first..planner.block_updates.len(),
            assembles,
            finishes,
            ..block.clone()
        };
        let task = planner.add(steps.iter().map(|step| step.cost).sum(), Task::Block(task))?;
        earlier.into_iter().chain(previous).try_for_each(|earlier| planner.wait(task, earlier))?;
        previous = Some(task);
    }
    Ok(previous.expect("a block has at least its finish"))
}
