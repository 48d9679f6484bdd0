//! The numeric factorization: left-looking and supernodal, by following the plan. This file runs
//! the DAG, and `tasks` does what each task says.
//!
//! # Failure
//!
//! A bad pivot does not stop the DAG. It lowers a bound, and panels past that bound are skipped. No
//! panel before it depends on them, so the pivot reported is the first in elimination order.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Mutex, PoisonError};

use cholla_kernels::{Pivot, PivotRule, Pivots};
use cholla_scheduler::{Executor, RunOptions, Worker};

use super::buffer::Shared;
pub(crate) use super::scratch::Workspace;
use super::storage::Storage;
use super::tasks::Run;
use crate::plan::{Plan, Task};
use crate::{Result, Scalar};

/// What became of the pivots.
#[derive(Clone, Copy)]
pub(crate) struct Outcome<R> {
    pub pivots: Pivots<R>,
    pub failure: Option<Pivot<R>>,
}

/// Factors the matrix with these values into `storage`.
pub(crate) fn factor<T: Scalar>(
    plan: &Plan,
    a: &[T],
    storage: &mut Storage<T>,
    workspace: &Workspace<T>,
    rule: Option<&PivotRule<T::Real>>,
    executor: &Executor,
    options: RunOptions,
) -> Result<Outcome<T::Real>> {
    if !options.serial {
        workspace.prepare(plan)?;
    }
    let mut factorization = Factorization::new(plan, a, storage, workspace);
    factorization.run.rule = rule;
    executor.run(&plan.tasks.dag, options, |task, worker| factorization.task(task, worker))?;
    Ok(factorization.outcome())
}

/// One factorization under way. Whoever holds it calls each task once, as the plan's DAG allows.
pub(crate) struct Factorization<'a, T: Scalar> {
    pub run: Run<'a, T>,
    pub workspace: &'a Workspace<T>,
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
            failed_column: AtomicUsize::new(usize::MAX),
        };
        let outcome = Mutex::new(Outcome { pivots: Pivots::default(), failure: None });
        Self { run, workspace, outcome }
    }

    pub fn task(&self, task: usize, worker: &Worker) -> Result<()> {
        self.perform(&self.run.plan.tasks.list[task], worker)
    }

    pub fn perform(&self, task: &Task, worker: &Worker) -> Result<()> {
        let run = &self.run;
        let scratch = &mut *self.workspace.scratch(worker.index(), run.plan)?;
        let mut pivots = Pivots::default();
        let result = match task {
            Task::Panels(bundle) => {
                bundle.runs.iter().try_for_each(|panels| run.panels(panels, scratch, &mut pivots))
            }
            Task::Block(block) => run.block(block, scratch, &mut pivots),
            Task::Join => return Ok(()),
        };
        let mut outcome = self.outcome.lock().unwrap_or_else(PoisonError::into_inner);
        outcome.pivots.merge(pivots);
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
