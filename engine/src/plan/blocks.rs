//! The tasks of a heavy panel.
//!
//! The panel is cut into blocks of rows, of which the first holds the diagonal block. A block takes its
//! sources in the plan's order, and ends with potrf or trsm. That sequence is cut into as few tasks as
//! keep the block on time: long ones for the sources that were ready long ago, and short ones for the
//! last. So the critical path carries one update of each block, not all of them. This is the look-ahead
//! of a dense factorization.
//!
//! The first sources are those in the leaf subtrees. Where they are many and small, it would cost more to cut each at
//! the bounds of the blocks than to apply it. So one task applies them to several blocks at once.

use std::ops::Range;

use cholla_kernels::MAX_LANES;
use cholla_support::memory;

use super::granularity::LEAST_TASK;
use super::tasks::{LARGEST_BLOCK, Planner, Task};
use super::{EntryRun, Panels, Update, cost};
use crate::Result;

/// Heights are multiples of this, which is whole tiles for every scalar and instruction set.
const TILE_ROWS: usize = 3 * MAX_LANES;

/// The fraction of a panel's critical-path budget by which a block may end late, for the sake of fewer tasks.
const SLACK: f64 = 0.25;

/// One task of a block: some of its updates, perhaps with its assembly before or its factorization after. A task that
/// assembles and does not factor may have several consecutive blocks.
#[derive(Clone, Debug, Default)]
pub(crate) struct BlockTask {
    pub panel: u32,
    /// The block's rows, as relative indices in the panel.
    pub rows: Range<u32>,
    /// The rows of the panel's first block.
    pub top_rows: u32,
    /// The rows of each later block but the last.
    pub step: u32,
    /// The block's entries of A, among the panel's.
    pub entries: Range<u32>,
    /// This task's updates, in `Tasks::block_updates`.
    pub updates: Range<usize>,
    pub assembles: bool,
    pub factors: bool,
}

impl BlockTask {
    /// The rows of each of its blocks, in a panel of this height.
    pub fn blocks(&self, height: usize) -> impl Iterator<Item = Range<usize>> + use<> {
        let (mut start, end) = (self.rows.start as usize, self.rows.end as usize);
        let bounds = inner_bounds(self.top_rows as usize, self.step as usize, height);
        let bounds = bounds.filter(move |&bound| start < bound && bound < end);
        bounds.chain([end]).map(move |bound| std::mem::replace(&mut start, bound)..bound)
    }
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

impl BlockUpdate {
    /// The entries that it changes in so many columns of the block with this index.
    pub(super) fn entries(&self, block: usize, columns: usize) -> f64 {
        let rows = (self.rows[0] - self.rows[1]) as usize;
        if block == 0 { cost::trapezoid(columns, rows) } else { (columns * rows) as f64 }
    }
}

/// An update of a block, or without one its potrf or trsm, and the task that it waits for.
pub(super) struct Operation {
    pub update: Option<BlockUpdate>,
    pub after: Option<u32>,
    pub ready: f64,
    pub cost: f64,
}

/// Adds the tasks of a panel, and returns the one after which it is factored.
pub(super) fn add_blocks(
    planner: &mut Planner,
    panel: usize,
    updates: &[Update],
    work: f64,
) -> Result<u32> {
    let (info, wanted) = (planner.panels.infos[panel], (work / planner.budget(panel)).ceil());
    let (shape, side) = (info.shape(), planner.granularity.side(info.first_column()));
    add_cut_blocks(
        planner,
        panel,
        updates,
        cut_rows(shape.width, shape.height, wanted as usize, side),
    )
}

/// The same, for given rows of the first block and of the later ones.
pub(super) fn add_cut_blocks(
    planner: &mut Planner,
    panel: usize,
    updates: &[Update],
    [top_rows, step]: [usize; 2],
) -> Result<u32> {
    let shape = planner.panels.infos[panel].shape();
    let bounds = Vec::from_iter(
        [0].into_iter().chain(inner_bounds(top_rows, step, shape.height)).chain([shape.height]),
    );
    let task_for = |rows: &[usize]| BlockTask {
        panel: panel as u32,
        rows: rows[0] as u32..rows[1] as u32,
        top_rows: bounds[1] as u32,
        step: step as u32,
        assembles: true,
        ..BlockTask::default()
    };

    let (together, groups) = groups(planner, panel, updates, &bounds);
    let (mut first_tasks, mut ends) = (Vec::new(), Vec::new());
    if together > 0 {
        let blocks = updates_by_block(planner, panel, &updates[..together], &groups)?;
        for (operations, rows) in blocks.into_iter().zip(groups.windows(2)) {
            let group = task_for(rows);
            let blocks = group.blocks(shape.height).count();
            first_tasks
                .extend(std::iter::repeat_n(add_task(planner, group, &operations, None)?, blocks));
        }
    }

    let blocks = updates_by_block(planner, panel, &updates[together..], &bounds)?;
    let slack = LEAST_TASK.max(SLACK * planner.budget(panel));
    for (index, (mut operations, rows)) in blocks.into_iter().zip(bounds.windows(2)).enumerate() {
        let top = ends.first().copied();
        let (ready, cost) = match top {
            Some(top) => (planner.end(top), cost::trsm(shape.width, rows[1] - rows[0])),
            None => (0.0, cost::potrf(shape.width, rows[1])),
        };
        memory::push(&mut operations, Operation { update: None, after: top, ready, cost })?;
        let (mut previous, mut rest) = (first_tasks.get(index).copied(), &mut operations[..]);
        while let Some(end) = end_of_batch(planner, rest) {
            let task = BlockTask { assembles: previous.is_none(), ..task_for(rows) };
            previous = Some(add_task(planner, task, &rest[..end], previous)?);
            rest = &mut rest[end..];
        }
        ends.push(add_chain(planner, &task_for(rows), previous, rest, slack)?);
    }
    if let [only] = ends[..] {
        return Ok(only);
    }
    let join = planner.add(0.0, Task::Join(panel as u32))?;
    ends.into_iter().try_for_each(|end| planner.wait(join, end))?;
    Ok(join)
}

/// The operations up to the last one whose source comes with the first read that any of them waits for.
fn end_of_batch(planner: &Planner, operations: &[Operation]) -> Option<usize> {
    let searched = if planner.blocking.is_empty() { &[] } else { operations };
    let mut reads = (1..).zip(searched).filter_map(|(end, operation)| {
        let is_read = |&task: &u32| planner.blocking.get(task as usize) == Some(&true);
        operation.after.filter(is_read).map(|read| (end, read))
    });
    let (end, first) = reads.next()?;
    Some(reads.take_while(|&(_, read)| read == first).last().map_or(end, |(end, _)| end))
}

/// Sorts the entries of A in a panel of several blocks. A run that crosses a multiple of `MAX_LANES` comes just before it.
pub(super) fn key(run: &EntryRun) -> usize {
    run.row() / MAX_LANES + run.rows().end() / MAX_LANES
}

/// Those that a block with these rows gets. One that starts or ends between two such multiples gets all the runs there,
/// and assembly skips those of other rows.
pub(super) fn entries_of(entries: &[EntryRun], rows: &Range<u32>) -> Range<u32> {
    let before = |bound: usize| entries.partition_point(|run| key(run) < bound) as u32;
    let start = 2 * (rows.start as usize / MAX_LANES);
    before(start.saturating_sub(1))..before(2 * (rows.end as usize).div_ceil(MAX_LANES))
}

/// The rows of the first block and of the later ones, for at most `wanted` blocks about `side` high, or more
/// if they would be too large.
pub(super) fn cut_rows(width: usize, height: usize, wanted: usize, side: usize) -> [usize; 2] {
    let count =
        wanted.min((height + side / 2) / side).max((width * height).div_ceil(LARGEST_BLOCK));
    let step = height.div_ceil(count).next_multiple_of(TILE_ROWS);
    [step.max(width.next_multiple_of(MAX_LANES)), step]
}

/// The first row of each block but the first. The last block takes a small remainder too.
pub(super) fn inner_bounds(
    top_rows: usize,
    step: usize,
    height: usize,
) -> impl Iterator<Item = usize> {
    (top_rows..height).step_by(step).filter(move |bound| height - bound > step / 4)
}

/// How many of the first updates to apply to groups of blocks, and the bounds of those groups. A group fits in
/// the scratch, and takes at most about as long as three leaf subtrees.
fn groups(
    planner: &Planner,
    panel: usize,
    updates: &[Update],
    bounds: &[usize],
) -> (usize, Vec<usize>) {
    let (info, blocks) = (planner.panels.infos[panel], bounds.len() - 1);
    let is_early =
        |update: &&Update| (planner.last_task[update.source as usize] as usize) < planner.leaves;
    let early = &updates[..updates.iter().take_while(is_early).count()];
    if blocks == 1 || !cost::pays_to_group(early.len(), info.entries()) {
        return (0, Vec::new());
    }
    let cost_of = |update: &Update| {
        let (depth, columns) = update.size(planner.panels, info);
        cost::update(depth, cost::trapezoid(columns, update.rows as usize))
    };
    let count = (early.iter().map(cost_of).sum::<f64>() / (3.0 * planner.granularity.subtree))
        .ceil() as usize;
    let most_rows = (LARGEST_BLOCK / info.width()).min(bounds[blocks].div_ceil(count));
    let mut groups = vec![0];
    for two in bounds[1..].windows(2) {
        if two[1] - groups[groups.len() - 1] > most_rows {
            groups.push(two[0]);
        }
    }
    groups.push(bounds[blocks]);
    (if groups.len() < bounds.len() { early.len() } else { 0 }, groups)
}

/// Cuts each update of a panel at the bounds of its blocks, and calls `visit` with each block, its part, and the number of columns.
#[inline]
pub(super) fn cut_updates(
    panels: &Panels,
    (panel, updates): (usize, &[Update]),
    bounds: &[usize],
    mut visit: impl FnMut(usize, BlockUpdate, usize) -> Result<()>,
) -> Result<()> {
    let (info, inner_bounds) = (panels.infos[panel], bounds[1..bounds.len() - 1].iter());
    let first_rows = Vec::from_iter(inner_bounds.map(|&bound| panels.row(info, bound)));
    for update in updates {
        let (mut rows, (_, columns)) = (update.source_rows(panels), update.size(panels, info));
        while let Some(&first) = rows.first() {
            let block = first_rows.partition_point(|&row| row <= first);
            let before = |&end: &u32| rows.partition_point(|&row| row < end);
            let count = first_rows.get(block).map_or(rows.len(), before);
            let part = BlockUpdate {
                sources: update.source..update.source + 1,
                first_column: update.rows,
                rows: [rows.len() as u32, (rows.len() - count) as u32],
            };
            visit(block, part, columns)?;
            rows = &rows[count..];
        }
    }
    Ok(())
}

/// The operations of each block of a panel.
pub(super) fn updates_by_block(
    planner: &Planner,
    panel: usize,
    updates: &[Update],
    bounds: &[usize],
) -> Result<Vec<Vec<Operation>>> {
    let mut blocks: Vec<Vec<Operation>> = bounds[1..].iter().map(|_| Vec::new()).collect();
    cut_updates(planner.panels, (panel, updates), bounds, |block, update, columns| {
        let source = update.sources.start as usize;
        let (info, after) = (planner.panels.infos[source], planner.last_task[source]);
        let is_low_rank = planner.is_compressed && info.is_cluster();
        let depth = if is_low_rank { cost::expected_rank(info.width()) } else { info.width() };
        let (ready, cost) =
            (planner.end(after), cost::update(depth, update.entries(block, columns)));
        Ok(memory::push(
            &mut blocks[block],
            Operation { update: Some(update), after: Some(after), ready, cost },
        )?)
    })?;
    Ok(blocks)
}

/// Adds a chain of tasks that ends at most `slack` later than one task for each operation would. It follows
/// the `previous` task of the block, if there is one.
fn add_chain(
    planner: &mut Planner,
    block: &BlockTask,
    mut previous: Option<u32>,
    operations: &mut [Operation],
    slack: f64,
) -> Result<u32> {
    let mut latest = previous.map_or(0.0, |task| planner.end(task));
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

    for cut in cuts.windows(2).rev() {
        let (assembles, factors) = (previous.is_none(), cut[0] == operations.len());
        let task = BlockTask { assembles, factors, ..block.clone() };
        previous = Some(add_task(planner, task, &operations[cut[1]..cut[0]], previous)?);
    }
    Ok(previous.expect("a block has at least its potrf or trsm"))
}

/// Adds one task with these operations, after the `previous` one of its block.
pub(super) fn add_task(
    planner: &mut Planner,
    task: BlockTask,
    operations: &[Operation],
    previous: Option<u32>,
) -> Result<u32> {
    let (first, mut earlier) = (planner.block_updates.len(), Vec::new());
    for operation in operations {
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
    let task = Task::Block(BlockTask { updates: first..planner.block_updates.len(), ..task });
    let task = planner.add(operations.iter().map(|operation| operation.cost).sum(), task)?;
    earlier.into_iter().chain(previous).try_for_each(|earlier| planner.wait(task, earlier))?;
    Ok(task)
}
