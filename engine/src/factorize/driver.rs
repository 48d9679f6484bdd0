//! The one driver. It runs a task graph for one or more factorizations, each of which computes a
//! selection of its panels.
//!
//! # Who owns what
//!
//! A block is written only by its own tasks, which the DAG chains one after another. A task reads
//! other panels only when they are its sources, which are factored and never written again: earlier
//! in the same task, or in a task that it waited for. trsm also reads the diagonal block of its panel,
//! and waits for that. [`ReadyTask`] is the proof that a task has waited, and only this file makes one.
//!
//! # Failure
//!
//! A bad pivot does not stop the DAG. It lowers a bound, and panels past that bound are skipped. No
//! panel before it depends on them, so the pivot reported is the first in elimination order.

use std::ops::{Deref, Range};
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

use cholla_kernels::{Pivot, Pivots, Scalar};
use cholla_scheduler::{Dag, Executor, ProgressCounter, RunOptions, Worker};
use cholla_support::{Shared, lock};

use super::compression::Compression;
use super::pivoting::{Pivoting, Stop};
use super::probe::{Probe, TaskProbe};
use super::threshold::Delays;
use super::workspace::Workspace;
use crate::Result;
use crate::cuda::{Attached, CpuTask};
use crate::plan::{Pruned, RankPlan, Task, common_runs};
use crate::store::SharedPanels;

/// The panels that a factorization computes.
#[derive(Clone, Copy)]
pub(crate) enum Selection<'a, T> {
    All,
    /// These only. Every sum has the terms and the order that it has in a whole factorization.
    Stale(&'a Pruned),
    /// Those before this panel. The others give their Schur complement, by columns.
    Before(usize, Shared<'a, T>),
}

/// The DAG that a run follows, and so who computes what.
pub(crate) enum TaskGraph<'a, T: Scalar> {
    /// A copy of the plan's DAG for each factorization, one after another.
    Copies(&'a Dag),
    /// The DAG that the store of the one factorization is laid out for. On disk that is its own.
    Own,
    /// That of a rank, whose messages are tasks too.
    Rank(&'a RankPlan),
    /// One task for each factorization.
    OneTaskEach(&'a Dag),
    /// A device's schedule, for the one factorization whose store it is attached to.
    Device(&'a mut Attached<T>),
}

/// What became of the pivots.
#[derive(Clone, Copy)]
pub(crate) struct Summary<R> {
    pub pivots: Pivots<R>,
    pub failure: Option<Pivot<R>>,
    /// The estimate of the trace of the scaled inverse, or what stands for it under threshold pivoting, if there was a probe.
    pub trace: Option<f64>,
    /// The null pivots that threshold pivoting found.
    pub null: usize,
}

/// What all the tasks of one factorization share.
pub(crate) struct Factorization<'a, T: Scalar> {
    pub l: SharedPanels<'a, T>,
    pub(super) a: &'a [T],
    /// Entries of L under this magnitude are stored as zero.
    pub(super) negligible: T::Real,
    pub(super) pivoting: Pivoting<'a, T::Real>,
    pub(super) selection: Selection<'a, T>,
    /// The first panel that is neither factored nor used as a source.
    pub(super) first_kept: usize,
    pub(super) workspace: &'a Workspace<T>,
    /// The hash of each panel's entries of A, if they are wanted. They start as zeros.
    pub hashes: Option<&'a [AtomicU64]>,
    /// Only for all panels on the CPU, with positive pivots or threshold pivoting.
    pub probe: Option<Probe<'a, T>>,
    /// Present under threshold pivoting, which then takes the place of `pivoting`.
    pub delays: Option<Delays<'a, T>>,
    /// Present if the store is that of a compressed factor.
    pub compression: Option<&'a Compression<'a>>,
    pub(super) failed_column: AtomicUsize,
    summary: Mutex<Summary<T::Real>>,
}

/// A task that the DAG has released. Its methods are for the panels or the block of that task alone.
#[derive(Clone, Copy)]
pub(super) struct ReadyTask<'a, T: Scalar>(&'a Factorization<'a, T>);

/// One task, and what it learns about the matrix.
pub(super) struct Record<'a, T: Scalar> {
    /// Its index in the plan.
    pub task: usize,
    pub worker: &'a Worker,
    pub null: usize,
    /// The operations that delayed columns have added, and that the run does not know of yet.
    pub added_work: u64,
    pub pivots: Pivots<T::Real>,
    pub probe: Option<TaskProbe<'a, T>>,
}

impl<'a, T: Scalar> Deref for ReadyTask<'a, T> {
    type Target = Factorization<'a, T>;

    #[inline(always)]
    fn deref(&self) -> &Self::Target {
        self.0
    }
}

/// Runs some factorizations of one plan, which share a workspace.
pub(crate) fn run<T: Scalar>(
    members: &[Factorization<T>],
    graph: TaskGraph<T>,
    executor: &Executor,
    mut options: RunOptions,
) -> Result<()> {
    let Some(first) = members.first() else { return Ok(()) };
    let (plan, dag) = (first.l.plan, &first.l.tasks.dag);
    // Transfers overlap the computing only in a run that may use other threads.
    options.serial &= !first.l.is_on_disk() && plan.rank.is_none();
    if !options.serial {
        first.workspace.prepare(plan)?;
    }
    match graph {
        TaskGraph::Rank(own) => {
            // SAFETY: the DAG has released the task.
            let perform = |task, worker: &Worker| unsafe { first.perform_planned(task, worker) };
            super::ranks::run((first, own), executor, options, &perform)?;
        }
        TaskGraph::Own | TaskGraph::Copies(_) => {
            let copies = if let TaskGraph::Copies(copies) = graph { copies } else { dag };
            assert_eq!(copies.len(), members.len() * dag.len());
            // SAFETY: each copy has all the plan's edges.
            executor.run(copies, options, |task, worker| unsafe {
                members[task / dag.len()].perform_planned(task % dag.len(), worker)
            })?;
        }
        TaskGraph::OneTaskEach(tasks) => {
            let progress = options.progress.part(1.0 / (dag.total_cost() * members.len() as f64));
            let options = RunOptions { progress: ProgressCounter::default(), ..options };
            executor.run(tasks, options, |member, worker| -> Result<()> {
                for task in dag.serial_order().iter().map(|&task| task as usize) {
                    progress.check()?;
                    // SAFETY: the serial order is one that the DAG allows.
                    unsafe { members[member].perform_planned(task, worker)? };
                    progress.advance(dag.cost(task));
                }
                Ok(())
            })?;
        }
        TaskGraph::Device(device) => {
            let on_cpu = |task: CpuTask<T::Real>, worker: &Worker| match task {
                // SAFETY: leaf subtrees wait for nothing.
                CpuTask::Subtrees(task) => unsafe { first.perform((0, task), false, worker) },
                CpuTask::Gather(split, gather, diagonal) => {
                    ReadyTask(first).gather(split, gather, diagonal, worker)
                }
            };
            // SAFETY: the factorization holds the store, and uses it only in those tasks.
            unsafe { device.run(executor, options, on_cpu)? };
            let (mut summary, mut pivots) = (lock(&first.summary), Pivots::default());
            let tested = device.test_pivots(first.failed_column.load(Relaxed), &mut pivots);
            summary.failure = tested.err().or(summary.failure);
            summary.pivots.merge(pivots);
        }
    }
    Ok(())
}

impl<'a, T: Scalar> Factorization<'a, T> {
    /// `a` has the numbers of the matrix, with the threshold for their factor.
    pub fn new(
        l: SharedPanels<'a, T>,
        (a, negligible): (&'a [T], T::Real),
        pivoting: Pivoting<'a, T::Real>,
        selection: Selection<'a, T>,
        workspace: &'a Workspace<T>,
    ) -> Self {
        let first_kept =
            if let Selection::Before(panel, _) = selection { panel } else { usize::MAX };
        Self {
            l,
            a,
            negligible,
            pivoting,
            selection,
            first_kept,
            workspace,
            hashes: None,
            probe: None,
            delays: None,
            compression: None,
            failed_column: AtomicUsize::new(usize::MAX),
            summary: Mutex::new(Summary {
                pivots: Pivots::default(),
                failure: None,
                trace: None,
                null: 0,
            }),
        }
    }

    pub fn is_on_disk(&self) -> bool {
        self.l.is_on_disk()
    }

    /// What the run has found.
    pub fn summary(&self) -> Summary<T::Real> {
        *lock(&self.summary)
    }

    /// # Safety
    /// As for [`perform`](Self::perform).
    unsafe fn perform_planned(&self, index: usize, worker: &Worker) -> Result<()> {
        let tasks = self.l.tasks;
        // SAFETY: the caller vouches for it.
        unsafe {
            match &tasks.list[index] {
                // It may run beside the workers, and so takes no scratch.
                &Task::Transfer(own) => {
                    self.l.transfer(own as usize, self.failed_column.load(Relaxed))
                }
                task => self.perform((index, task), index >= tasks.leaf_subtrees, worker),
            }
        }
    }

    /// Does what is selected of a task, and adds what it learns to the summary.
    ///
    /// # Safety
    /// It must be called once for each task, on that worker, after the calls for the task's predecessors.
    unsafe fn perform(
        &self,
        (number, task): (usize, &Task),
        has_predecessors: bool,
        worker: &Worker,
    ) -> Result<()> {
        let (ready, index) = (ReadyTask(self), worker.index());
        let scratch = &mut *self.workspace.scratch(index, self.l.plan)?;
        // SAFETY: the caller vouches for the order and the worker.
        let probe =
            self.probe.as_ref().map(|probe| unsafe { probe.for_task(index, has_predecessors) });
        let mut record = Record {
            task: number,
            worker,
            null: 0,
            added_work: 0,
            pivots: Pivots::default(),
            probe,
        };
        let mut panels = |run: &Range<u32>| ready.panels(run, scratch, &mut record);
        let result = match (task, self.selection) {
            (&Task::Join(panel), _) => match &self.delays {
                Some(delays) => {
                    Ok(ready.join_blocks(delays, panel as usize, scratch, &mut record)?)
                }
                None => return Ok(()),
            },
            (Task::Transfer(_), _) => unreachable!("a transfer needs no worker"),
            (&Task::Solve { panel, block }, _) => {
                ready.solve_compressed(panel as usize, block as usize, &mut scratch.block);
                return Ok(());
            }
            (Task::Block(block), Selection::Stale(stale)) if !stale.contains(block.panel) => Ok(()),
            (Task::Block(block), _) => ready.block(block, scratch, &mut record),
            (Task::Panels(own), Selection::Stale(stale)) => {
                // SAFETY: the task owns its runs.
                common_runs(&own.runs, &stale.runs).try_for_each(|run| unsafe {
                    self.l.preserving_next(run.end as usize - 1, || panels(&run))
                })
            }
            (Task::Panels(own), _) => own.runs.iter().try_for_each(panels),
        };
        let mut summary = lock(&self.summary);
        summary.pivots.merge(record.pivots);
        summary.null += record.null;
        if let Some(probe) = record.probe {
            let all = summary.trace.get_or_insert(0.0);
            *all =
                if self.delays.is_some() { all.max(probe.squares) } else { *all + probe.squares };
        }
        match result {
            Err(Stop::Failed(error)) => return Err(*error),
            Err(Stop::Refused(pivot))
                if pivot.column < self.failed_column.fetch_min(pivot.column, Relaxed) =>
            {
                summary.failure = Some(pivot);
            }
            _ => {}
        }
        self.delays.as_ref().map_or(Ok(()), |delays| delays.add_work(&mut record.added_work))
    }
}
