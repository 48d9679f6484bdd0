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

use super::pivoting::{PivotResult, Pivoting};
use super::probe::{Probe, TaskProbe};
use super::workspace::{Scratch, Workspace};
use crate::Result;
use crate::cuda::{Attached, CpuTask};
use crate::plan::{Pruned, Task, common_runs};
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
    /// The plan's own, for one factorization.
    Plan,
    /// A copy of the plan's for each factorization, one after another.
    Copies(&'a Dag),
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
    /// The estimate of the trace of the scaled inverse, if there was a probe.
    pub trace: Option<f64>,
}

/// What all the tasks of one factorization share.
pub(crate) struct Factorization<'a, T: Scalar> {
    pub(super) l: SharedPanels<'a, T>,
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
    /// Only for all panels on the CPU, with positive pivots.
    pub probe: Option<Probe<'a, T>>,
    pub(super) failed_column: AtomicUsize,
    summary: Mutex<Summary<T::Real>>,
}

/// A task that the DAG has released. Its methods are for the panels or the block of that task alone.
#[derive(Clone, Copy)]
pub(super) struct ReadyTask<'a, T: Scalar>(&'a Factorization<'a, T>);

/// What one task learns about the matrix.
pub(super) struct Record<'a, T: Scalar> {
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
    options: RunOptions,
) -> Result<()> {
    let Some(first) = members.first() else { return Ok(()) };
    let (plan, dag) = (first.l.plan, first.l.plan.dag());
    if !options.serial {
        first.workspace.prepare(plan)?;
    }
    match graph {
        TaskGraph::Plan | TaskGraph::Copies(_) => {
            let copies = if let TaskGraph::Copies(copies) = graph { copies } else { dag };
            assert_eq!(copies.len(), members.len() * dag.len());
            // SAFETY: each copy has all the plan's edges.
            Ok(executor.run(copies, options, |task, worker| unsafe {
                members[task / dag.len()].perform(task % dag.len(), worker)
            })?)
        }
        TaskGraph::OneTaskEach(tasks) => {
            let progress = options.progress.part(1.0 / (dag.total_cost() * members.len() as f64));
            let options = RunOptions { progress: ProgressCounter::default(), ..options };
            Ok(executor.run(tasks, options, |member, worker| {
                dag.serial_order().iter().map(|&task| task as usize).try_for_each(|task| {
                    progress.check()?;
                    // SAFETY: the serial order is one that the DAG allows.
                    unsafe { members[member].perform(task, worker) }
                        .map(|()| progress.advance(dag.cost(task)))
                })
            })?)
        }
        TaskGraph::Device(device) => {
            let on_cpu = |task: CpuTask<T::Real>, worker: &Worker| match task {
                // SAFETY: leaf subtrees wait for nothing.
                CpuTask::Subtrees(subtrees) => unsafe {
                    first.recorded(worker, None, &|task, scratch, record| {
                        first.panels(task, &subtrees.runs, scratch, record)
                    })
                },
                CpuTask::Gather(split, gather, diagonal) => {
                    ReadyTask(first).gather(split, gather, diagonal, worker)
                }
            };
            // SAFETY: the factorization holds the store, and uses it only in those tasks.
            unsafe { device.run(executor, options, &on_cpu)? };
            let Summary { pivots, failure, .. } = &mut *lock(&first.summary);
            *failure =
                device.test_pivots(first.failed_column.load(Relaxed), pivots).err().or(*failure);
            Ok(())
        }
    }
}

type TaskBody<'a, T> = dyn Fn(ReadyTask<T>, &mut Scratch<T>, &mut Record<T>) -> PivotResult<T> + 'a;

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
        let summary = Mutex::new(Summary { pivots: Pivots::default(), failure: None, trace: None });
        let failed_column = AtomicUsize::new(usize::MAX);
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
            failed_column,
            summary,
        }
    }

    /// What the run has found.
    pub fn summary(&self) -> Summary<T::Real> {
        *lock(&self.summary)
    }

    /// Does what is selected of one of the plan's tasks.
    ///
    /// # Safety
    /// It must be called once for each task, on that worker, after the calls for the task's predecessors.
    unsafe fn perform(&self, index: usize, worker: &Worker) -> Result<()> {
        let tasks = &self.l.plan.tasks;
        let body: &TaskBody<T> = match (&tasks.list[index], self.selection) {
            (Task::Join, _) => return Ok(()),
            (Task::Block(block), Selection::Stale(stale)) if !stale.contains(block.panel) => {
                return Ok(());
            }
            (Task::Block(block), _) => &|task, scratch, record| task.block(block, scratch, record),
            (Task::Panels(panels), _) => {
                &|task, scratch, record| self.panels(task, &panels.runs, scratch, record)
            }
        };
        // SAFETY: the caller vouches for the order and the worker.
        unsafe {
            let probe = self
                .probe
                .as_ref()
                .map(|probe| probe.for_task(worker.index(), index >= tasks.leaf_subtrees));
            self.recorded(worker, probe, body)
        }
    }

    /// Factors the selected panels among a task's runs.
    fn panels(
        &self,
        task: ReadyTask<T>,
        runs: &[Range<u32>],
        scratch: &mut Scratch<T>,
        record: &mut Record<T>,
    ) -> PivotResult<T> {
        let Selection::Stale(stale) = self.selection else {
            return runs.iter().try_for_each(|run| task.panels(run, scratch, record));
        };
        // SAFETY: the task owns its runs.
        common_runs(runs, &stale.runs).try_for_each(|run| unsafe {
            self.l.preserving_next(run.end as usize - 1, || task.panels(&run, scratch, record))
        })
    }

    /// Calls `body` with a worker's scratch, and adds what it learns to the summary.
    ///
    /// # Safety
    /// The DAG must have released the task that `body` does.
    unsafe fn recorded(
        &self,
        worker: &Worker,
        probe: Option<TaskProbe<T>>,
        body: &TaskBody<T>,
    ) -> Result<()> {
        let scratch = &mut *self.workspace.scratch(worker.index(), self.l.plan)?;
        let mut record = Record { pivots: Pivots::default(), probe };
        let result = body(ReadyTask(self), scratch, &mut record);
        let mut summary = lock(&self.summary);
        summary.pivots.merge(record.pivots);
        if let Some(probe) = record.probe {
            *summary.trace.get_or_insert(0.0) += probe.squares;
        }
        if let Err(pivot) = result
            && pivot.column < self.failed_column.fetch_min(pivot.column, Relaxed)
        {
            summary.failure = Some(pivot);
        }
        Ok(())
    }
}
