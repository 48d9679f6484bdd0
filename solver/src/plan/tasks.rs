//! The factorization's DAG, after Hogg, Reid and Scott, SIAM J. Sci. Comput. 32(6), 2010.
//!
//! Light subtrees are tasks without predecessors. Each panel above them is a task, or the next step
//! of its child's task, or is cut in blocks (see `blocks`). The planner runs a clock with unlimited
//! workers as it goes, and so knows when each source will be ready.

use cholla_kernels::MAX_LANES;
use cholla_ordering::NONE;
use cholla_scheduler::{Dag, DagBuilder};
use cholla_support::{Jagged, memory};

use super::blocks::{self, BlockTask, BlockUpdate};
use super::bundles::{Bundle, light_subtrees};
use super::grain::{Grain, LEAST_TASK};
use super::{Entries, Panels, Update};
use crate::Result;

/// The most entries in a panel that is one block. A worker's scratch holds it, in 1 MiB of `f64`.
pub(super) const LARGEST_BLOCK: usize = 1 << 17;

/// A node of the DAG.
#[derive(Debug)]
pub(crate) enum Task {
    /// Whole panels, each from assembly to its last row.
    Panels(Bundle),
    /// One step of a block.
    Block(BlockTask),
    /// No work: it stands for all the blocks of a panel, and so saves edges.
    Join,
}

pub(crate) struct Tasks {
    pub list: Vec<Task>,
    pub dag: Dag,
    /// How many of the first tasks are whole subtrees, and so have no predecessors.
    pub leaf_subtrees: usize,
    pub block_updates: Vec<BlockUpdate>,
    /// The scalars that hold any open block, with any instruction set.
    pub scratch_len: usize,
}

/// The DAG in the making.
pub(super) struct Planner<'a> {
    pub panels: &'a Panels,
    pub list: Vec<Task>,
    pub block_updates: Vec<BlockUpdate>,
    /// For each panel so far, the task after which it is finished.
    pub finisher: Vec<u32>,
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
    pub(super) fn new(
        panels: &Panels,
        parents: &[u32],
        updates: &Jagged<Update>,
        work: &[f64],
        grain: &Grain,
    ) -> Result<Self> {
        let (bundles, finisher) = light_subtrees(parents, work, grain.subtree)?;
        let light = bundles.len();
        let mut planner = Planner {
            panels,
            list: Vec::new(),
            block_updates: Vec::new(),
            finisher,
            timings: Vec::new(),
            edges: Vec::new(),
        };
        for bundle in bundles {
            planner.add(bundle.weight, Task::Panels(bundle))?;
        }
        for (panel, &info) in panels.infos.iter().enumerate() {
            if planner.finisher[panel] != NONE {
                continue;
            }
            let (shape, updates) = (info.shape(), updates.list(panel));
            let allowance =
                (grain.allowance(info.first_column()) * shape.width as f64).max(LEAST_TASK);
            planner.finisher[panel] =
                if work[panel] <= allowance && shape.width * shape.height <= LARGEST_BLOCK {
                    planner.add_whole_panel(panel, updates, work[panel], grain.subtree, light)?
                } else {
                    let side = grain.side(info.first_column());
                    blocks::add_blocks(&mut planner, panel, updates, work[panel], allowance, side)?
                };
        }

        let mut dag = DagBuilder::new();
        for timing in &planner.timings {
            dag.add_task(timing.cost);
        }
        for &(before, after) in &planner.edges {
            dag.add_edge(before as usize, after as usize);
        }
        let dag = dag.build()?;
        let open_len = |panel: usize, rows: usize| {
            panels.infos[panel].width() * rows.next_multiple_of(MAX_LANES)
        };
        let largest = planner.list.iter().filter_map(|task| match task {
            Task::Panels(bundle) => bundle
                .nodes()
                .map(|panel| open_len(panel, panels.infos[panel].shape().height))
                .max(),
            Task::Block(block) => Some(open_len(block.panel as usize, block.rows.len())),
            Task::Join => None,
        });
        let scratch_len = largest.max().unwrap_or(0) + MAX_LANES;
        Ok(Self {
            list: planner.list,
            dag,
            leaf_subtrees: light,
            block_updates: planner.block_updates,
            scratch_len,
        })
    }

    /// All the work over that of the longest path.
    pub fn parallelism(&self) -> f64 {
        if self.list.is_empty() { 1.0 } else { self.dag.total_cost() / self.dag.critical_path() }
    }

    /// Whether a second thread would find too little to do to pay for moving data to it.
    pub fn is_serial(&self) -> bool {
        self.parallelism() < 1.2
    }

    /// Packs the panels that are cut in blocks, and gives each block its entries of A.
    pub(super) fn settle_blocks(&mut self, panels: &mut Panels, entries: &mut Jagged<Entries>) {
        let (starts, mut items) = std::mem::take(entries).into_parts();
        let mut sorted = None;
        for task in &mut self.list {
            let Task::Block(block) = task else { continue };
            let panel = block.panel as usize;
            let entries = &mut items[starts[panel]..starts[panel + 1]];
            if sorted.replace(panel) != Some(panel) {
                panels.pack(panel);
                entries.sort_unstable_by_key(|entry| (entry.row(), entry.position()));
            }
            let before =
                |row: u32| entries.partition_point(|entry| entry.row() < row as usize) as u32;
            block.entries = before(block.rows.start)..before(block.rows.end);
        }
        *entries = Jagged::from_parts(starts, items);
    }
}

impl Planner<'_> {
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
    /// so that a chain of small panels is few tasks. The first `light` tasks are the subtrees.
    fn add_whole_panel(
        &mut self,
        panel: usize,
        updates: &[Update],
        work: f64,
        grain: f64,
        light: usize,
    ) -> Result<u32> {
        let finishers = || updates.iter().map(|update| self.finisher[update.source as usize]);
        let columns = self.panels.infos[panel].columns();
        let last = finishers()
            .filter(|&task| task as usize >= light)
            .max_by(|&a, &b| self.end(a).total_cmp(&self.end(b)));
        let chain = last.filter(|&last| {
            let Task::Panels(bundle) = &self.list[last as usize] else { return false };
            let top =
                bundle.nodes().next_back().map(|top| self.panels.below(self.panels.infos[top]));
            let is_child = top.and_then(<[u32]>::first).is_some_and(|row| columns.contains(row));
            let Timing { start, cost, .. } = self.timings[last as usize];
            let delays = |task: u32| task != last && self.end(task) > start.max(grain);
            is_child && cost + work <= grain && (cost < LEAST_TASK || !finishers().any(delays))
        });
        let task = match chain {
            Some(task) => task,
            None => self.add(0.0, Task::Panels(Bundle::default()))?,
        };
        if let Task::Panels(bundle) = &mut self.list[task as usize] {
            bundle.add(panel as u32..panel as u32 + 1, work)?;
        }
        self.timings[task as usize].cost += work;
        for update in updates {
            self.wait(task, self.finisher[update.source as usize])?;
        }
        Ok(task)
    }
}
