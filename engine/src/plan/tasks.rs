//! The factorization's DAG, after Hogg, Reid and Scott, SIAM J. Sci. Comput. 32(6), 2010.
//!
//! Leaf subtrees are tasks without predecessors. Each panel above them is a task, or is added to
//! its child's task, or is cut into blocks (see `blocks`). The planner runs a clock with unlimited
//! workers as it goes, and so knows when each source will be ready.

use std::num::NonZeroU32;

use cholla_kernels::MAX_LANES;
use cholla_ordering::NONE;
use cholla_scheduler::{Dag, DagBuilder, Worker};
use cholla_support::{Jagged, memory};

use super::blocks::{self, BlockTask, BlockUpdate};
use super::clusters::{self, RowBlocks};
use super::granularity::{Granularity, LEAST_TASK};
use super::subtrees::{PanelRuns, leaf_subtrees};
use super::{EntryRun, Panels, Update};
use crate::Result;

/// The most entries in a panel that is one block. A worker's scratch holds it, in 1 MiB of `f64`.
pub(crate) const LARGEST_BLOCK: usize = 1 << 17;

/// The panels, the parent of each, and the updates of each.
pub(super) type PanelTree<'a> = (&'a Panels, &'a [u32], &'a Jagged<Update>);

/// A node of the DAG.
#[derive(Debug)]
pub(crate) enum Task {
    /// Whole panels, each from assembly to its last row.
    Panels(PanelRuns),
    /// A part of the work on one block of a panel.
    Block(BlockTask),
    /// It stands for all the blocks of this panel, and so saves edges. Only threshold pivoting gives it work.
    Join(u32),
    /// trsm on a block of a compressed panel, by the index of the block.
    Solve { panel: u32, block: u32 },
    /// A transfer of a factor on disk or of a rank, by its index in that factor's schedule or that rank's plan.
    Transfer(u32),
}

pub(crate) struct Tasks {
    pub list: Vec<Task>,
    pub dag: Dag,
    /// How many of the first tasks are whole subtrees, and so have no predecessors.
    pub leaf_subtrees: usize,
    pub block_updates: Vec<BlockUpdate>,
    /// Where a device does the top of the tree, the subtrees that it leaves to the CPU, ascending.
    pub beside_device: Vec<PanelRuns>,
    /// The panels before which the work of two tasks may meet, ascending.
    pub boundaries: Vec<Boundary>,
    /// The scalars that hold any block while it is assembled, with any instruction set.
    pub scratch_len: usize,
}

/// The start of a panel, where two tasks may be at work on either side.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Boundary {
    pub panel: u32,
    /// The rows of the panel's first block, if that waits in the store from one task to the next.
    /// Otherwise a run of whole panels, or a narrow one, ends here.
    pub waiting_rows: Option<NonZeroU32>,
}

/// The DAG while it is built.
pub(super) struct Planner<'a> {
    pub panels: &'a Panels,
    pub granularity: &'a Granularity,
    /// How many of the first tasks are the leaf subtrees.
    pub leaves: usize,
    /// Whether the tasks are those of a compressed factor.
    pub is_compressed: bool,
    pub list: Vec<Task>,
    pub block_updates: Vec<BlockUpdate>,
    /// For each panel so far, the task after which it is factored.
    pub last_task: Vec<u32>,
    /// For a factor on disk, whether each task is a read or a write. It lags behind the list.
    pub blocking: Vec<bool>,
    /// On a rank, the turn that each panel waits until. Those that differ in it must not share a task.
    pub waits_until: &'a [u32],
    timings: Vec<Timing>,
    edges: Vec<(u32, u32)>,
}

#[derive(Clone, Copy)]
struct Timing {
    start: f64,
    cost: f64,
    /// The task that was last made to wait for this one.
    last_successor: u32,
}

impl Tasks {
    /// With `row_blocks` they are the tasks of a compressed factor.
    pub(super) fn new(
        (panels, parents, updates): PanelTree,
        work: &[f64],
        granularity: &Granularity,
        beside_device: Option<&[PanelRuns]>,
        row_blocks: Option<&RowBlocks>,
    ) -> Result<Self> {
        // A panel of infinite work is in no leaf subtree, however coarse the tasks are.
        let (subtrees, last_task) =
            leaf_subtrees(parents, work, granularity.subtree.min(f64::MAX))?;
        let (leaves, is_compressed) = (subtrees.len(), row_blocks.is_some());
        let mut planner =
            Planner { leaves, is_compressed, ..Planner::new(panels, granularity, last_task) };
        for forest in subtrees {
            planner.add(forest.weight, Task::Panels(forest))?;
        }
        for (panel, &info) in panels.infos.iter().enumerate() {
            if planner.last_task[panel] != NONE {
                continue;
            }
            let updates = updates.list(panel);
            planner.last_task[panel] = if let Some(all) = row_blocks.filter(|_| info.is_cluster()) {
                clusters::add_cluster(&mut planner, panel, updates, all.of(panel))?
            } else if planner.is_light(panel, work[panel]) {
                planner.add_whole_panel(panel, updates, work[panel])?
            } else {
                blocks::add_blocks(&mut planner, panel, updates, work[panel])?
            };
        }

        let dag = planner.take_dag().build()?;
        // The CPU assembles the device's panels in pieces of the largest size.
        let scratch_len = if beside_device.is_some() { LARGEST_BLOCK } else { MAX_LANES };
        let mut tasks = planner.into_tasks(dag, scratch_len);
        tasks.beside_device = memory::collect(beside_device.unwrap_or_default().iter().cloned())?;
        for run in tasks.beside_device.iter_mut().flat_map(|subtrees| &mut subtrees.runs) {
            let panel = |column: u32| panels.starting_from(column as usize) as u32;
            *run = panel(run.start)..panel(run.end);
        }
        tasks.find_memory_needs(panels)?;
        Ok(tasks)
    }

    /// No tasks at all.
    pub(super) fn none() -> Result<Self> {
        let (list, block_updates, beside_device, boundaries) = Default::default();
        let dag = DagBuilder::new().build()?;
        Ok(Self {
            list,
            dag,
            leaf_subtrees: 0,
            block_updates,
            beside_device,
            boundaries,
            scratch_len: MAX_LANES,
        })
    }

    /// The bytes that they take.
    pub fn bytes(&self) -> usize {
        // The allocator takes at least so much for a list of runs.
        const RUNS: usize = 48;
        let whole = self.list.iter().filter(|task| matches!(task, Task::Panels(_))).count();
        size_of_val(&self.list[..])
            + whole * RUNS
            + size_of_val(&self.block_updates[..])
            + self.dag.bytes()
    }

    /// Sets the boundaries and the length of the scratch.
    pub(crate) fn find_memory_needs(&mut self, panels: &Panels) -> Result<()> {
        let mut hold = |panel: usize, rows: usize| {
            let len = panels.infos[panel].width() * rows.next_multiple_of(MAX_LANES) + MAX_LANES;
            self.scratch_len = self.scratch_len.max(len);
        };
        let mut add = |panel, waiting_rows| {
            memory::push(&mut self.boundaries, Boundary { panel, waiting_rows })
        };
        let mut whole = memory::collect(&self.beside_device)?;
        for task in &self.list {
            match task {
                Task::Panels(runs) => memory::push(&mut whole, runs)?,
                Task::Block(block) => {
                    hold(block.panel as usize, block.rows.len());
                    if block.rows.start == 0 && block.assembles && !block.factors {
                        add(block.panel, NonZeroU32::new(block.top_rows))?;
                    }
                    if block.factors && !panels.infos[block.panel as usize].shape().packed {
                        add(block.panel + 1, None)?;
                    }
                }
                Task::Join(_) | Task::Solve { .. } | Task::Transfer(_) => {}
            }
        }
        for task in whole {
            task.nodes().for_each(|panel| hold(panel, panels.infos[panel].shape().height));
            task.runs.iter().try_for_each(|run| add(run.end, None))?;
        }
        self.boundaries.sort_unstable();
        Ok(())
    }

    /// Gives each block its entries of A. A run that crosses from one block into the next belongs to both.
    pub(super) fn assign_entries(
        &mut self,
        entries: &mut Jagged<EntryRun>,
        worker: &Worker,
    ) -> Result<()> {
        let panel_of = |task: &Task| if let Task::Block(block) = task { block.panel } else { NONE };
        let ((starts, mut items), mut panels) = (entries.parts_mut(), Vec::new());
        for tasks in self.list.chunk_by_mut(|a, b| panel_of(a) == panel_of(b)).rev() {
            let panel = panel_of(&tasks[0]) as usize;
            if panel != NONE as usize {
                let own;
                (items, own) = items[..starts[panel + 1]].split_at_mut(starts[panel]);
                memory::push(&mut panels, (tasks, own))?;
            }
        }
        worker.try_map(panels, |(tasks, entries), _| {
            let key = |run: &EntryRun| (blocks::key(run) as u64) << 32 | run.position() as u64;
            entries.sort_unstable_by_key(key);
            for task in tasks {
                let Task::Block(block) = task else { continue };
                block.entries = blocks::entries_of(entries, &block.rows);
            }
        })?;
        Ok(())
    }
}

impl<'a> Planner<'a> {
    /// One without tasks, for an exact factor.
    pub fn new(panels: &'a Panels, granularity: &'a Granularity, last_task: Vec<u32>) -> Self {
        let (list, block_updates, blocking, timings, edges) = Default::default();
        let (leaves, is_compressed) = (0, false);
        Self {
            panels,
            granularity,
            leaves,
            is_compressed,
            list,
            block_updates,
            last_task,
            blocking,
            waits_until: &[],
            timings,
            edges,
        }
    }

    /// The tasks and the edges, which it gives up.
    pub fn take_dag(&mut self) -> DagBuilder {
        let (mut dag, edges) = (DagBuilder::new(), std::mem::take(&mut self.edges));
        std::mem::take(&mut self.timings).iter().for_each(|timing| _ = dag.add_task(timing.cost));
        edges.iter().for_each(|&(from, to)| dag.add_edge(from as usize, to as usize));
        dag
    }

    pub fn into_tasks(self, dag: Dag, scratch_len: usize) -> Tasks {
        let (Self { list, leaves, block_updates, .. }, (beside_device, boundaries)) =
            (self, Default::default());
        let leaf_subtrees = leaves;
        Tasks { list, dag, leaf_subtrees, block_updates, beside_device, boundaries, scratch_len }
    }

    /// What a panel may add to the critical path.
    pub fn budget(&self, panel: usize) -> f64 {
        self.granularity.panel_budget(self.panels.infos[panel])
    }

    /// Whether a panel with so much work is done whole.
    pub fn is_light(&self, panel: usize, work: f64) -> bool {
        let shape = self.panels.infos[panel].shape();
        work <= self.budget(panel) && shape.width * shape.height <= LARGEST_BLOCK
    }

    /// Adds a panel with so much work to a task of whole panels.
    pub fn extend(&mut self, task: u32, panel: usize, work: f64) -> Result<()> {
        if let Task::Panels(forest) = &mut self.list[task as usize] {
            forest.add(panel as u32..panel as u32 + 1, work)?;
        }
        self.timings[task as usize].cost += work;
        Ok(())
    }

    pub fn add(&mut self, cost: f64, task: Task) -> Result<u32> {
        memory::push(&mut self.list, task)?;
        memory::push(&mut self.timings, Timing { start: 0.0, cost, last_successor: NONE })?;
        Ok(self.list.len() as u32 - 1)
    }

    /// When a task ends, if no task ever waits for a worker.
    pub fn end(&self, task: u32) -> f64 {
        self.timings[task as usize].start + self.timings[task as usize].cost
    }

    pub fn wait(&mut self, task: u32, earlier: u32) -> Result<()> {
        if earlier != task && self.timings[earlier as usize].last_successor != task {
            self.timings[earlier as usize].last_successor = task;
            self.timings[task as usize].start =
                self.timings[task as usize].start.max(self.end(earlier));
            memory::push(&mut self.edges, (earlier, task))?;
        }
        Ok(())
    }

    /// Adds a panel as one block. It lengthens the task of its last child where that delays little,
    /// so that a chain of small panels is few tasks.
    pub fn add_whole_panel(&mut self, panel: usize, updates: &[Update], work: f64) -> Result<u32> {
        let (granularity, leaves) = (self.granularity.subtree, self.leaves);
        let last_tasks = || updates.iter().map(|update| self.last_task[update.source as usize]);
        let columns = self.panels.infos[panel].columns();
        let last = last_tasks()
            .filter(|&task| task as usize >= leaves)
            .max_by(|&a, &b| self.end(a).total_cmp(&self.end(b)));
        let chain = last.filter(|&last| {
            let Task::Panels(forest) = &self.list[last as usize] else { return false };
            let top = forest
                .nodes()
                .next_back()
                .filter(|&top| self.waits_until.get(top) == self.waits_until.get(panel));
            let top = top.map(|top| self.panels.below(self.panels.infos[top]));
            let is_child = top.and_then(<[u32]>::first).is_some_and(|row| columns.contains(row));
            let Timing { start, cost, .. } = self.timings[last as usize];
            let delays = |task: u32| task != last && self.end(task) > start.max(granularity);
            is_child
                && cost + work <= granularity
                && (cost < LEAST_TASK || !last_tasks().any(delays))
        });
        let task = match chain {
            Some(task) => task,
            None => self.add(0.0, Task::Panels(PanelRuns::default()))?,
        };
        self.extend(task, panel, work)?;
        for update in updates {
            self.wait(task, self.last_task[update.source as usize])?;
        }
        Ok(task)
    }
}
