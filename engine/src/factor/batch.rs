//! Many factorizations of one plan in one run.
//!
//! With a few matrices the DAG is a copy of the plan's for each, so the narrow top of one tree
//! overlaps the others. With many, each matrix is a single task, and stays in one worker's cache.
//! Either way a factor has the bits that it would have alone.

use std::sync::Arc;

use cholla_kernels::Scalar;
use cholla_scheduler::{Dag, DagBuilder, Executor, RunOptions};
use cholla_support::memory;

use super::Factor;
use crate::factorize::{self, Pivoting, Selection, TaskGraph, Workspace};
use crate::plan::{Matrix, Plan};
use crate::{Error, Result};

/// With so many matrices for each thread, whole ones balance the load to within a fifth.
const WHOLE_FROM: usize = 4;

/// What the factorizations of a fixed number of matrices share.
pub struct Batch<T> {
    plan: Arc<Plan>,
    executor: Executor,
    /// A task for each matrix.
    pub one_task_each: Dag,
    /// The plan's tasks for each matrix in turn, if there are few matrices.
    copies: Option<Dag>,
    workspace: Workspace<T>,
}

impl<T: Scalar> Batch<T> {
    /// For so many matrices.
    pub fn new(plan: &Arc<Plan>, executor: &Executor, count: usize) -> Result<Self> {
        let mut whole = DagBuilder::new();
        (0..count).for_each(|_| _ = whole.add_task(1.0));
        let is_few = count < WHOLE_FROM * executor.threads() && !plan.is_serial();
        Ok(Self {
            plan: plan.clone(),
            executor: executor.clone(),
            one_task_each: whole.build()?,
            copies: is_few.then(|| side_by_side(plan.dag(), count)).transpose()?,
            workspace: Workspace::new(executor.threads(), false, false)?,
        })
    }

    /// Whether the matrices are too few to keep every worker busy with one of its own.
    pub fn is_few(&self) -> bool {
        self.copies.is_some()
    }

    /// Factors positive definite matrices. The inner error is that of the first matrix that fails, with its index.
    pub fn factorize(
        &self,
        members: &mut [(&mut Factor<T>, Matrix<T>)],
        mut options: RunOptions,
    ) -> Result<Option<(usize, Error)>> {
        for (factor, _) in members.iter_mut() {
            assert!(Arc::ptr_eq(&factor.store.plan, &self.plan));
            factor.invalidate();
        }
        let mut first_failure = None;
        let mut note = |index, error| _ = first_failure.get_or_insert((index, error));
        // A matrix that is worth a device keeps it busy alone.
        if members.iter().any(|(factor, _)| factor.device.is_some()) {
            options.progress = options.progress.part(1.0 / members.len() as f64);
            for (index, (factor, a)) in members.iter_mut().enumerate() {
                let result = factor.factorize(*a, Pivoting::Positive, options);
                result.unwrap_or_else(|error| note(index, error));
                options.progress.check()?;
            }
            return Ok(first_failure);
        }
        let mut started = memory::with_capacity(members.len())?;
        for (factor, a) in members.iter_mut() {
            factor.choose_scaling(*a, a.pattern.order())?;
            let workspace = Some(&self.workspace);
            started.push(factor.start(*a, Pivoting::Positive, Selection::All, workspace)?.0);
        }
        let one_task_each = TaskGraph::OneTaskEach(&self.one_task_each);
        let graph = self.copies.as_ref().map_or(one_task_each, TaskGraph::Copies);
        factorize::run(&started, graph, &self.executor, options)?;
        let summaries = memory::collect(started.into_iter().map(|done| done.summary()))?;
        for (index, ((factor, a), summary)) in members.iter_mut().zip(summaries).enumerate() {
            let (accepted, order) = (factor.accept(summary), a.pattern.order());
            let result = accepted.and_then(|()| factor.refuse_singular(*a, order, summary.trace));
            result.unwrap_or_else(|error| note(index, error));
        }
        Ok(first_failure)
    }
}

fn side_by_side(dag: &Dag, count: usize) -> Result<Dag> {
    let mut copies = DagBuilder::new();
    for first in (0..count).map(|copy| copy * dag.len()) {
        (0..dag.len()).for_each(|task| _ = copies.add_task(dag.cost(task)));
        for task in 0..dag.len() {
            for &later in dag.successors(task) {
                copies.add_edge(first + task, first + later as usize);
            }
        }
    }
    Ok(copies.build()?)
}
