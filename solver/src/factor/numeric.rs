//! The numeric factorization: left-looking and supernodal, by following the plan. This file runs
//! the DAG, and `tasks` does what each task says.
//!
//! # Failure
//!
//! A bad pivot does not stop the DAG. It lowers a bound, and panels past that bound are skipped. No
//! panel before it depends on them, so the pivot reported is the first in elimination order.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, PoisonError};

use cholla_kernels::{Pivot, Pivots};
use cholla_scheduler::{Executor, RunOptions, Worker};
use cholla_support::Shared;

use super::probe::{Probe, TaskProbe};
use super::storage::Storage;
use super::tasks::{Record, Run};
use crate::plan::{Plan, Task};
use crate::{Result, Scalar};

pub(crate) use super::scratch::Workspace;

/// What became of the pivots.
#[derive(Clone, Copy)]
pub(crate) struct Outcome<R> {
    pub pivots: Pivots<R>,
    pub failure: Option<Pivot<R>>,
    /// The estimate of the trace of the scaled inverse, if there was a probe.
    pub trace: Option<f64>,
}

/// One factorization under way. Whoever holds it calls each task once, as the plan's DAG allows.
pub(crate) struct Factorization<'a, T: Scalar> {
    pub run: Run<'a, T>,
    pub workspace: &'a Workspace<T>,
    /// Only for a run of all the plan's tasks, without a pivot rule.
    pub probe: Option<Probe<'a, T>>,
    outcome: Mutex<Outcome<T::Real>>,
}

impl<'a, T: Scalar> Factorization<'a, T> {
    pub fn new(
        plan: &'a Plan,
        a: &'a [T],
        storage: &'a mut Storage<T>,
        workspace: &'a Workspace<T>,
    ) -> Self {
        let run = Run {
            plan,
            a,
            kernels: storage.kernels,
            offsets: &storage.offsets,
            l: Shared::new(&mut storage.values),
            negative: storage.negative.as_deref_mut().map(Shared::new),
            rule: None,
            hashes: None,
            failed_column: AtomicUsize::new(usize::MAX),
        };
        let outcome = Mutex::new(Outcome { pivots: Pivots::default(), failure: None, trace: None });
        Self { run, workspace, probe: None, outcome }
    }

    /// Runs all of the plan's tasks.
    pub fn run_all(self, executor: &Executor, options: RunOptions) -> Result<Outcome<T::Real>> {
        if !options.serial {
            self.workspace.prepare(self.run.plan)?;
        }
        executor.run(&self.run.plan.tasks.dag, options, |task, worker| self.task(task, worker))?;
        Ok(self.outcome())
    }

    pub fn task(&self, task: usize, worker: &Worker) -> Result<()> {
        let tasks = &self.run.plan.tasks;
        // SAFETY: the task runs on this worker, and the holder calls it as the DAG allows.
        let part = |probe: &Probe<'a, T>| unsafe {
            probe.for_task(worker.index(), task >= tasks.leaf_subtrees)
        };
        self.perform_with(&tasks.list[task], worker, self.probe.as_ref().map(part))
    }

    pub fn perform(&self, task: &Task, worker: &Worker) -> Result<()> {
        self.perform_with(task, worker, None)
    }

    fn perform_with(
        &self,
        task: &Task,
        worker: &Worker,
        probe: Option<TaskProbe<T>>,
    ) -> Result<()> {
        let run = &self.run;
        let scratch = &mut *self.workspace.scratch(worker.index(), run.plan)?;
        let mut record = Record { pivots: Pivots::default(), probe };
        let result = match task {
            Task::Panels(bundle) => {
                bundle.runs.iter().try_for_each(|panels| run.panels(panels, scratch, &mut record))
            }
            Task::Block(block) => run.block(block, scratch, &mut record),
            Task::Join => return Ok(()),
        };
        let mut outcome = self.outcome.lock().unwrap_or_else(PoisonError::into_inner);
        outcome.pivots.merge(record.pivots);
        if let Some(probe) = record.probe {
            *outcome.trace.get_or_insert(0.0) += probe.squares;
        }
        if let Err(pivot) = result
            && pivot.column < run.failed_column.fetch_min(pivot.column, Relaxed)
        {
            outcome.failure = Some(pivot);
        }
        Ok(())
    }

    pub fn outcome(self) -> Outcome<T::Real> {
        self.outcome.into_inner().unwrap_or_else(PoisonError::into_inner)
    }
}
