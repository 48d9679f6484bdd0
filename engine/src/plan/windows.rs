//! The tasks of a factorization that has only a *window* of consecutive panels in memory at a time: Rothberg and
//! Schreiber, SIAM J. Sci. Comput. 21(1), 1999.
//!
//! The panels are postordered, so those with a source before their window lie on one path of the tree. They wait in
//! memory as assembled blocks while the earlier sources are read past them in batches. All other panels have their
//! sources in the window, and get tasks like the plan's own. Every block still takes its sources in the plan's order, so
//! the bits are those of a factorization in memory.
//!
//! # Why the DAG has no cycle
//!
//! A batch cannot be read until earlier ones have been used. The batches follow the one order of sources, and a block's
//! sequence is cut after its last source in each. So the task for a batch waits only for sources that precede that batch's
//! last one, and those need no later batch. A task of whole panels holds none that depends on the path together with one
//! that does not.

use cholla_ordering::NONE;
use cholla_support::memory;

use super::blocks::{add_cut_blocks, entries_of};
use super::tasks::{Planner, Task, Tasks};
use super::{PanelRuns, Plan};
use crate::Result;

/// How a panel is computed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role {
    /// Whole, by the task of the panel before it.
    Continues,
    /// Whole, by a new task.
    Starts,
    /// In blocks that wait between their tasks. These are the rows of the first block, and of each later one.
    Waits([usize; 2]),
}

/// The DAG while it is built, one window after another.
pub(crate) struct WindowTasks<'a> {
    plan: &'a Plan,
    planner: Planner<'a>,
    /// For each panel, one of the plan's own tasks for it.
    planned: Vec<u32>,
    /// For each of those that has whole panels, its work over their entries.
    work_per_entry: Vec<f64>,
    roles: Vec<Role>,
    /// For each panel, whether it depends on one before its window.
    is_dependent: Vec<bool>,
    stages: Vec<u32>,
}

impl<'a> WindowTasks<'a> {
    pub fn new(plan: &'a Plan) -> Result<Self> {
        let (panels, list) = (&plan.panels, &plan.tasks.list);
        let (mut planned, mut work_per_entry) =
            (memory::zeroed(panels.len())?, memory::zeroed(list.len())?);
        for (index, task) in list.iter().enumerate() {
            if let Task::Block(block) = task {
                planned[block.panel as usize] = index as u32;
            } else if let Task::Panels(own) = task {
                own.nodes().for_each(|panel| planned[panel] = index as u32);
                let entries: f64 = own.nodes().map(|panel| panels.infos[panel].entries()).sum();
                work_per_entry[index] = own.weight / entries;
            }
        }
        Ok(Self {
            plan,
            planner: Planner::new(panels, &plan.granularity, memory::filled(panels.len(), NONE)?),
            planned,
            work_per_entry,
            roles: memory::filled(panels.len(), Role::Starts)?,
            is_dependent: memory::zeroed(panels.len())?,
            stages: Vec::new(),
        })
    }

    /// Decides how a panel is computed in the window that starts with the panel `first`. The panels between them must
    /// have had their turn. One that `starts_task` is not added to the task of the panel before it.
    pub fn choose_role(&mut self, panel: usize, first: usize, starts_task: bool) -> Role {
        let (mut is_on_path, mut is_dependent) = (false, false);
        for source in self.plan.updates.list(panel).iter().map(|update| update.source as usize) {
            is_on_path |= source < first;
            is_dependent |= source < first || self.is_dependent[source];
        }
        self.is_dependent[panel] = is_dependent;
        let is_like = |other: usize| {
            !matches!(self.roles[other], Role::Waits(_))
                && (self.planned[other], self.is_dependent[other])
                    == (self.planned[panel], is_dependent)
        };
        self.roles[panel] = match &self.plan.tasks.list[self.planned[panel] as usize] {
            Task::Block(block) => Role::Waits([block.top_rows as usize, block.step as usize]),
            _ if is_on_path => Role::Waits([self.plan.panels.infos[panel].shape().height; 2]),
            _ if !starts_task && is_like(panel - 1) => Role::Continues,
            _ => Role::Starts,
        };
        self.roles[panel]
    }

    /// Adds a task that stands for the transfer with this index. One that is not `blocking` must take next to no time.
    pub fn add_transfer(&mut self, index: usize, blocking: bool, stage: u32) -> Result<u32> {
        let task = self.planner.add(0.0, Task::Transfer(index as u32))?;
        self.mark_new_tasks()?;
        (self.planner.blocking[task as usize], self.stages[task as usize]) = (blocking, stage);
        Ok(task)
    }

    /// Puts off a task to a later stage.
    pub fn set_stage(&mut self, task: u32, stage: u32) {
        self.stages[task as usize] = stage;
    }

    /// Makes `task` wait for an `earlier` one.
    pub fn wait(&mut self, task: u32, earlier: u32) -> Result<()> {
        self.planner.wait(task, earlier)
    }

    /// The task after which a panel is factored and in memory.
    pub fn ready_after(&self, panel: usize) -> u32 {
        self.planner.last_task[panel]
    }

    /// Notes that a blocking task brings a source back for the present window.
    pub fn set_read(&mut self, source: usize, read: u32) {
        self.planner.last_task[source] = read;
    }

    /// Adds the tasks of a panel, which wait until its memory is `placed`. Each is passed to `uses` with each of its
    /// sources, and that returns any task that must wait for it.
    pub fn add_panel(
        &mut self,
        panel: usize,
        placed: u32,
        uses: &mut dyn FnMut(u32, usize) -> Result<Option<u32>>,
    ) -> Result<()> {
        let (plan, planner) = (self.plan, &mut self.planner);
        let (updates, first) = (plan.updates.list(panel), planner.list.len());
        let mut link = |planner: &mut Planner, task: u32, source: usize| {
            if planner.last_task[source] == task {
                return Ok(());
            }
            planner.wait(task, planner.last_task[source])?;
            uses(task, source)?.map_or(Ok(()), |later| planner.wait(later, task))
        };
        if let Role::Waits(cut) = self.roles[panel] {
            planner.last_task[panel] = add_cut_blocks(planner, panel, updates, cut)?;
            for task in first..planner.list.len() {
                let Task::Block(block) = &mut planner.list[task] else { continue };
                block.entries = entries_of(plan.entries.list(panel), &block.rows);
                let (own, assembles) = (block.updates.clone(), block.assembles);
                for index in own {
                    let mut sources = planner.block_updates[index].sources.clone();
                    sources.try_for_each(|source| link(planner, task as u32, source as usize))?;
                }
                if assembles {
                    planner.wait(task as u32, placed)?;
                }
            }
        } else {
            if self.roles[panel] == Role::Starts {
                planner.add(0.0, Task::Panels(PanelRuns::default()))?;
                planner.wait(first as u32, placed)?;
            }
            let (task, share) =
                (planner.list.len() as u32 - 1, self.work_per_entry[self.planned[panel] as usize]);
            planner.extend(task, panel, share * plan.panels.infos[panel].entries())?;
            updates.iter().try_for_each(|update| link(planner, task, update.source as usize))?;
            planner.last_task[panel] = task;
        }
        self.mark_new_tasks()
    }

    /// Makes the tasks that have just been added ordinary ones.
    fn mark_new_tasks(&mut self) -> Result<()> {
        while self.stages.len() < self.planner.list.len() {
            memory::push(&mut self.planner.blocking, false)?;
            memory::push(&mut self.stages, 0)?;
        }
        Ok(())
    }

    pub fn finish(mut self) -> Result<Tasks> {
        let blocking = std::mem::take(&mut self.planner.blocking);
        let dag = self.planner.take_dag().build_with_blocking(blocking, self.stages)?;
        Ok(self.planner.into_tasks(dag, self.plan.tasks.scratch_len))
    }
}
