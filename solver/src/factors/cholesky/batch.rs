//! Many factors of one pattern, made by one DAG.
//!
//! With a few matrices the DAG is a copy of the plan's for each, so the narrow top of one tree
//! overlaps the others. With many, each matrix is a single task, and stays in one worker's cache.
//! Either way a factor has the bits that it would have alone.

use std::fmt;
use std::sync::{Mutex, PoisonError};

use cholla_kernels::Kernels;
use cholla_scheduler::{Dag, DagBuilder, Executor, RunOptions};
use cholla_support::memory;

use crate::factor::needs_subnormals;
use crate::factor::numeric::{Factorization, Workspace};
use crate::factor::solve::{Pool, Solver, Stages};
use crate::{
    Analysis, AsDense, AsDenseMut, AsMatrix, Cholesky, DenseMut, Error, MatrixRef, Phase, Result,
    Scalar,
};

/// With so many matrices for each thread, whole ones balance the load to within a fifth.
const WHOLE_FROM: usize = 4;

/// Below so many entries in all factors together, the work takes under 100 µs and wakes no thread.
const LEAST_SHARED: u64 = 20_000;

/// One matrix of a refactorization.
enum Input<'a, T> {
    Matrix(MatrixRef<'a, T>),
    Values(&'a [T]),
}

/// The factors of many matrices whose patterns lie within one analysis, as in a parameter sweep.
///
/// ```
/// let a = cholla::generate::poisson2d::<f64>(20)?;
/// let matrices = [a.shifted(0.1)?, a.shifted(1.0)?, a.shifted(10.0)?];
/// let batch = cholla::CholeskyBatch::new(&matrices)?;
///
/// let mut x = vec![vec![1.0; 400]; 3];
/// batch.solve_in_place(&mut x)?;
/// assert!(cholla::backward_error(&matrices[2], &x[2], &[1.0; 400])? < 1e-15);
/// assert!(batch.factors()[2].log_det()? > batch.factors()[0].log_det()?);
/// # Ok::<(), cholla::Error>(())
/// ```
pub struct CholeskyBatch<T: Scalar> {
    analysis: Analysis,
    factors: Vec<Cholesky<T>>,
    /// A task for each matrix.
    whole: Dag,
    /// The plan's tasks for each matrix in turn, if there are few matrices.
    copies: Option<Dag>,
    workspace: Workspace<T>,
    pool: Pool<T>,
}

impl Analysis {
    /// Factors many matrices whose patterns lie within the analysed one. The memory limit is on all
    /// of them together. An error names the first matrix that fails.
    pub fn factor_batch<T: Scalar>(
        &self,
        matrices: &[impl AsMatrix<T>],
    ) -> Result<CholeskyBatch<T>> {
        let mut batch = CholeskyBatch::allocate(self, matrices.len())?;
        batch.refactor(matrices)?;
        Ok(batch)
    }
}

impl<T: Scalar> CholeskyBatch<T> {
    /// Analyses the first matrix, for as many factorizations as there are matrices, and factors all.
    pub fn new(matrices: &[impl AsMatrix<T>]) -> Result<Self> {
        Error::check_option("batch", !matrices.is_empty(), "it needs at least one matrix")?;
        Analysis::builder().reuse(matrices.len()).analyze(&matrices[0])?.factor_batch(matrices)
    }

    /// The analysis that its factors follow.
    pub fn analysis(&self) -> &Analysis {
        &self.analysis
    }

    pub(crate) fn allocate(analysis: &Analysis, count: usize) -> Result<Self> {
        let needed = analysis.factor_bytes::<T>().saturating_mul(count.max(1) as u64);
        if needed > analysis.memory_limit() {
            return Err(Error::FactorTooLarge { needed, limit: analysis.memory_limit() });
        }
        let (mut factors, mut whole) = (memory::with_capacity(count)?, DagBuilder::new());
        for _ in 0..count {
            factors.push(Cholesky::allocate(analysis, Kernels::best())?);
            whole.add_task(1.0);
        }
        let (tasks, threads) = (&analysis.plan_for::<T>()?.tasks, analysis.executor().threads());
        let is_few = count < WHOLE_FROM * threads && !tasks.is_serial();
        Ok(Self {
            analysis: analysis.clone(),
            factors,
            whole: whole.build()?,
            copies: is_few.then(|| side_by_side(&tasks.dag, count)).transpose()?,
            workspace: Workspace::new(threads)?,
            pool: Pool::default(),
        })
    }

    /// Each matrix's factor, for its determinant or for solves of its own.
    pub fn factors(&self) -> &[Cholesky<T>] {
        &self.factors
    }

    /// Factors as many other matrices. One that is not positive definite leaves only its own factor
    /// unusable; the error names the first such matrix. Arguments that are refused leave all as they were.
    pub fn refactor(&mut self, matrices: &[impl AsMatrix<T>]) -> Result<()> {
        self.refactor_from(memory::collect(matrices.iter().map(|a| Input::Matrix(a.as_matrix())))?)
    }

    /// Like [`refactor`](Self::refactor), for numbers in the analysed matrix's storage order.
    pub fn refactor_values(&mut self, values: &[impl AsRef<[T]>]) -> Result<()> {
        self.refactor_from(memory::collect(values.iter().map(|a| Input::Values(a.as_ref())))?)
    }

    fn refactor_from(&mut self, inputs: Vec<Input<T>>) -> Result<()> {
        Error::check_size("matrices of the batch", self.factors.len(), inputs.len())?;
        let take = |factor: &mut Cholesky<T>| std::mem::take(&mut factor.factor.gathered);
        let mut gathered = memory::collect(self.factors.iter_mut().map(take))?;
        let inputs = memory::collect(inputs.into_iter().zip(&mut gathered))?;
        let (pattern, mut values) = (self.analysis.pattern(), memory::with_capacity(inputs.len())?);
        let checked = self.analysis.executor().enter(self.is_serial(), |worker| {
            worker.try_map(inputs, |(input, scratch), worker| match input {
                Input::Matrix(matrix) => pattern.values(matrix, scratch, worker),
                Input::Values(values) => pattern.values_alone(values, scratch, worker),
            })
        })?;
        let take = |(index, own): (usize, Result<_>)| {
            own.map(|own| values.push(own)).map_err(Error::in_matrix(index))
        };
        let result = checked.into_iter().enumerate().try_for_each(take);
        let result = result.and_then(|()| self.factor(&values));
        self.factors
            .iter_mut()
            .zip(gathered)
            .for_each(|(factor, own)| factor.factor.gathered = own);
        result
    }

    fn is_serial(&self) -> bool {
        self.analysis.nnz_l().saturating_mul(self.factors.len() as u64) < LEAST_SHARED
    }

    fn factor(&mut self, values: &[&[T]]) -> Result<()> {
        self.factors.iter_mut().for_each(|factor| factor.factor.invalidate());
        // A matrix that is worth a device keeps it busy alone.
        if self.factors.iter().any(|factor| factor.factor.storage.device.is_some()) {
            let mut result = Ok(());
            for (index, (factor, values)) in self.factors.iter_mut().zip(values).enumerate() {
                result = result.and(factor_alone(factor, values, index)?);
            }
            return result;
        }
        let (plan, executor) = (self.analysis.plan(), self.analysis.executor());
        let options = RunOptions { serial: self.is_serial(), ..Default::default() };
        let mut members = memory::with_capacity(values.len())?;
        for (factor, values) in self.factors.iter_mut().zip(values) {
            members.push(factor.factor.start(values, None, Some(&self.workspace))?);
        }
        let dag = &plan.tasks.dag;
        match &self.copies {
            Some(copies) => {
                self.analysis.run(Phase::Factorization, copies, options, &|task, worker| {
                    members[task / dag.len()].task(task % dag.len(), worker)
                })
            }
            None => self.analysis.public_executor().in_phase(Phase::Factorization, |progress| {
                let progress = progress.part(1.0 / (dag.total_cost() * members.len() as f64));
                Ok(executor.run(&self.whole, options, |member, worker| {
                    dag.serial_order().iter().map(|&task| task as usize).try_for_each(|task| {
                        progress.check()?;
                        members[member]
                            .task(task, worker)
                            .map(|()| progress.advance(dag.cost(task)))
                    })
                })?)
            }),
        }?;

        let outcomes = memory::collect(members.into_iter().map(Factorization::outcome))?;
        let mut result = Ok(());
        for (index, (factor, outcome)) in self.factors.iter_mut().zip(outcomes).enumerate() {
            // The rare matrix that needs a second attempt, or an explanation, goes alone.
            if needs_subnormals(&outcome, values[index])
                || (outcome.failure.is_some() && result.is_ok())
            {
                result = result.and(factor_alone(factor, values[index], index)?);
            } else if outcome.failure.is_none() {
                let verdict = factor.factor.accept(values[index], outcome);
                result = result.and(verdict.map_err(Error::in_matrix(index)));
            }
        }
        result
    }

    /// Replaces each Bᵢ by Aᵢ⁻¹·Bᵢ. On an error in the input or a lack of memory, none of them is
    /// changed. If some solutions overflow, all are still solved, and the error names the first.
    pub fn solve_in_place(&self, b: &mut [impl AsDenseMut<T>]) -> Result<()> {
        Error::check_size("right-hand sides of the batch", self.factors.len(), b.len())?;
        self.solve_views(memory::collect(b.iter_mut().map(AsDenseMut::as_dense_mut))?)
    }

    pub(crate) fn solve_views(&self, b: Vec<DenseMut<T>>) -> Result<()> {
        for (index, (factor, b)) in self.factors.iter().zip(&b).enumerate() {
            Error::check_size("rows of the right-hand side", self.analysis.order(), b.rows())
                .and(b.as_dense().check_finite("the right-hand side"))
                .and(factor.factor.storage().map(drop))
                .map_err(Error::in_matrix(index))?;
        }
        let (shared, alone) = (self.analysis.executor(), Executor::new(1).ok());
        // Where the matrices are few, each solve also invites the idle workers.
        let executor = alone.as_ref().filter(|_| self.copies.is_none()).unwrap_or(shared);
        // All workspaces are had before any B is overwritten.
        let at_once = if self.copies.is_some() { b.len() } else { shared.threads().min(b.len()) };
        let widest = b.iter().map(DenseMut::columns).max().unwrap_or(0);
        let mut workspaces = memory::with_capacity(at_once)?;
        for factor in &self.factors[..at_once] {
            let solver = Solver { pool: &self.pool, executor, ..factor.solver()? };
            workspaces.push(solver.take_workspace(widest)?);
        }
        let pool = Mutex::new(workspaces);
        let b = memory::collect(b.into_iter().map(Mutex::new))?;
        let options = RunOptions { serial: self.is_serial(), ..Default::default() };
        let first_overflow = Mutex::new((usize::MAX, Ok(())));
        shared.run(&self.whole, options, |member, _| {
            let solver = Solver { pool: &pool, executor, ..self.factors[member].solver()? };
            let mut b = b[member].lock().unwrap_or_else(PoisonError::into_inner);
            let outcome = solver.solve(None, b.as_dense_mut(), Stages::WHOLE);
            let Err(Error::NotFinite { .. }) = outcome else {
                return outcome.map_err(Error::in_matrix(member));
            };
            let mut first = first_overflow.lock().unwrap_or_else(PoisonError::into_inner);
            if member < first.0 {
                *first = (member, outcome.map_err(Error::in_matrix(member)));
            }
            Ok(())
        })?;
        *self.pool.lock().unwrap_or_else(PoisonError::into_inner) =
            pool.into_inner().unwrap_or_else(PoisonError::into_inner);
        first_overflow.into_inner().unwrap_or_else(PoisonError::into_inner).1
    }
}

/// The outcome for one matrix of a batch. A stop is the outer error, since it is meant for them all.
fn factor_alone<T: Scalar>(
    factor: &mut Cholesky<T>,
    values: &[T],
    index: usize,
) -> Result<Result<()>> {
    match factor.factor.compute(values, None, RunOptions::default()) {
        Err(Error::Cancelled) => Err(Error::Cancelled),
        outcome => Ok(outcome.map_err(Error::in_matrix(index))),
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

impl<T: Scalar> fmt::Debug for CholeskyBatch<T> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = formatter.debug_struct("CholeskyBatch");
        fields.field("analysis", &self.analysis).field("factors", &self.factors.len());
        fields.finish_non_exhaustive()
    }
}
