//! A factorization that stops before the last panels, and gives what they hold by then: the Schur
//! complement S = A₂₂ − L₂₁·L₂₁ᴴ. It is never factored, so it may be singular or indefinite.
//!
//! The plan's DAG runs without its work on the kept panels. Each block of those panels then gathers
//! the updates of all the others, as a task that waits for nothing, and writes its own part of S and
//! of the mirror image. Last, the identity takes the place of L₂₂. A forward sweep then condenses a
//! right-hand side, and a backward sweep expands a solution.

use std::ops::Range;
use std::ptr::null;
use std::sync::atomic::Ordering::Relaxed;

use cholla_kernels::{Pivot, Target};
use cholla_scheduler::{Dag, DagBuilder, ProgressCounter, RunOptions};
use cholla_support::{Shared, memory};

use super::numeric::{Factorization, Outcome};
use super::scratch::Scratch;
use super::tasks::Run;
use super::{Factor, least_flushed_diagonal, needs_subnormals};
use crate::plan::{Bundle, Plan, Task};
use crate::{Error, Phase, Real, Result, Scalar};

/// Where a plan stops, and the work that follows.
pub(crate) struct Stop {
    /// The first kept panel, and the first kept column.
    first_panel: u32,
    first_column: usize,
    /// The plan's tasks that touch a kept panel, ascending, each with what is left of it.
    shortened: Vec<(usize, Task)>,
    blocks: Vec<KeptBlock>,
    /// A task for each block.
    dag: Dag,
}

/// Some rows of a kept panel, cut as the plan cuts them, so that a worker's scratch holds them.
struct KeptBlock {
    panel: usize,
    rows: Range<usize>,
    /// Its entries of A, among the panel's.
    entries: Range<usize>,
}

impl Stop {
    /// Keeps the columns from `first_column` on, unless a panel straddles it.
    pub fn new(plan: &Plan, first_column: usize) -> Result<Option<Self>> {
        let infos = &plan.panels.infos;
        let first_panel = infos.partition_point(|info| info.first_column() < first_column);
        if infos[..first_panel].last().is_some_and(|info| info.columns().end > first_column as u32)
        {
            return Ok(None);
        }
        let first_panel = first_panel as u32;
        let (mut shortened, mut blocks) = (Vec::new(), Vec::new());
        for (index, task) in plan.tasks.list.iter().enumerate() {
            let rest = match task {
                Task::Panels(bundle) if bundle.runs.iter().any(|run| run.end > first_panel) => {
                    for panel in bundle.nodes().filter(|&panel| panel >= first_panel as usize) {
                        let rows = 0..infos[panel].shape().height;
                        let entries = 0..plan.entries.range(panel).len();
                        memory::push(&mut blocks, KeptBlock { panel, rows, entries })?;
                    }
                    let runs = bundle.runs.iter().map(|run| run.start..run.end.min(first_panel));
                    Task::Panels(Bundle { runs: memory::collect(runs)?, weight: bundle.weight })
                }
                Task::Block(block) if block.panel >= first_panel => {
                    let widen = |range: &Range<u32>| range.start as usize..range.end as usize;
                    let (rows, entries) = (widen(&block.rows), widen(&block.entries));
                    if block.finishes {
                        let panel = block.panel as usize;
                        memory::push(&mut blocks, KeptBlock { panel, rows, entries })?;
                    }
                    Task::Join
                }
                _ => continue,
            };
            memory::push(&mut shortened, (index, rest))?;
        }
        let mut dag = DagBuilder::new();
        for block in &blocks {
            dag.add_task((block.rows.len() * infos[block.panel].width()) as f64);
        }
        let dag = dag.build()?;
        Ok(Some(Self { first_panel, first_column, shortened, blocks, dag }))
    }

    /// Factors numbers in the analysed storage order up to the kept columns, and writes S by columns.
    pub fn compute<T: Scalar>(
        &self,
        factor: &mut Factor<T>,
        values: &[T],
        complement: &mut [T],
    ) -> Result<()> {
        factor.analysis.pattern().check_length(values)?;
        factor.invalidate();
        let kept = factor.analysis.order() - self.first_column;
        let reporter = factor.analysis.public_executor().clone();
        let mut run = |complement: &mut [T], flush| {
            let work =
                |progress: ProgressCounter| self.run(factor, values, complement, flush, progress);
            reporter.in_phase(Phase::Factorization, work)
        };
        let mut outcome = run(complement, true)?;
        if needs_subnormals(&outcome, values)
            || (outcome.failure.is_none() && has_tiny_row(complement, kept, values))
        {
            outcome = run(complement, false)?;
        }
        let rows = factor.analysis.plan().permutation.order();
        let failure = match outcome.failure {
            Some(Pivot { column, value }) => {
                Error::NotPositiveDefinite { row: rows[column] as usize, pivot: value.to_f64() }
            }
            None => match complement.iter().position(|entry| !entry.is_finite()) {
                Some(at) => {
                    Error::not_finite("the Schur complement", at % kept, at / kept, complement[at])
                }
                None => {
                    self.write_identity(factor);
                    factor.weakest = Some(outcome.pivots.weakest);
                    return factor.refuse_singular(values, self.first_column, None);
                }
            },
        };
        Err(factor.analysis.pattern().first_not_finite(values).unwrap_or(failure))
    }

    fn run<T: Scalar>(
        &self,
        factor: &mut Factor<T>,
        values: &[T],
        complement: &mut [T],
        flush_subnormals: bool,
        progress: ProgressCounter,
    ) -> Result<Outcome<T::Real>> {
        let Factor { analysis, storage, workspace, .. } = factor;
        let (plan, executor) = (analysis.plan(), analysis.executor());
        let serial = plan.tasks.is_serial();
        // The shortened tasks count only as the blocks are gathered, which is most of their work.
        let share = |task: usize| plan.tasks.dag.cost(task) / plan.tasks.dag.total_cost();
        let gathering = progress.part(self.shortened.iter().map(|&(task, _)| share(task)).sum());
        let options = RunOptions { serial, progress: progress.part(0.0), ..RunOptions::default() };
        if !serial {
            workspace.prepare(plan)?;
        }
        let factorization = Factorization::new(plan, values, storage, workspace);
        executor.run(&plan.tasks.dag, options, |task, worker| {
            match self.shortened.binary_search_by_key(&task, |&(task, _)| task) {
                Ok(at) => factorization.perform(&self.shortened[at].1, worker),
                Err(_) => factorization.task(task, worker).map(|()| progress.advance(share(task))),
            }
        })?;
        if factorization.run.failed_column.load(Relaxed) == usize::MAX {
            let complement = Shared::new(complement);
            executor.run(
                &self.dag,
                RunOptions { progress: gathering, ..options },
                |block, worker| {
                    let scratch = &mut *factorization.workspace.scratch(worker.index(), plan)?;
                    self.gather(&factorization.run, &self.blocks[block], scratch, complement);
                    Ok::<(), Error>(())
                },
            )?;
        }
        Ok(factorization.outcome())
    }

    /// One block of S: its entries of A, less the updates of the panels that are not kept.
    fn gather<T: Scalar>(
        &self,
        run: &Run<T>,
        block: &KeptBlock,
        scratch: &mut Scratch<T>,
        complement: Shared<T>,
    ) {
        let (plan, panels) = (run.plan, &run.plan.panels);
        let (info, top) = (panels.infos[block.panel], block.rows.start);
        let stride = block.rows.len().next_multiple_of(run.kernels.lanes());
        let values = &mut scratch.block[..stride * info.width()];
        values.fill(T::ZERO);
        for entries in &plan.entries.list(block.panel)[block.entries.clone()] {
            entries
                .for_each(run.a, |row, column, value| values[column * stride + row - top] += value);
        }

        panels.map_rows(info, block.rows.clone(), &mut scratch.row_map);
        let mut target =
            Target { values, stride, columns: info.columns(), row_map: &scratch.row_map };
        let (first, last) = (panels.row(info, top), panels.row(info, block.rows.end - 1));
        let updates = plan.updates.list(block.panel).iter();
        for update in updates.take_while(|update| update.source < self.first_panel) {
            let below = panels.below(panels.infos[update.source as usize]);
            let from = |row: u32| (below.len() - below.partition_point(|&at| at < row)) as u32;
            let rows = [from(first), from(last + 1)];
            if rows[0] > rows[1] {
                let source = update.source as usize;
                run.update(&mut target, source, update.rows, rows, null(), &mut []);
            }
        }

        let (kept, left) =
            (panels.order() - self.first_column, info.first_column() - self.first_column);
        // SAFETY: blocks have no entry in common, and so neither have their mirror images.
        let complement = unsafe { complement.cells() };
        for place in block.rows.clone() {
            let row = panels.row(info, place) as usize - self.first_column;
            for column in 0..info.width().min(place + 1) {
                let value = target.values[column * stride + place - top];
                if column == place {
                    complement[row * kept + row].set(T::from_real(value.re()));
                } else {
                    complement[(left + column) * kept + row].set(value);
                    complement[row * kept + left + column].set(value.conj());
                }
            }
        }
    }

    /// It is written each time, because the kernels of a narrow panel reach into the next one.
    fn write_identity<T: Scalar>(&self, factor: &mut Factor<T>) {
        let (storage, infos) = (&mut factor.storage, &factor.analysis.plan().panels.infos);
        let lanes = storage.kernels.lanes();
        for panel in self.first_panel as usize..infos.len() {
            let shape = infos[panel].shape();
            let values = &mut storage.values[storage.offsets[panel]..][..shape.len(lanes)];
            values.fill(T::ZERO);
            (0..shape.width).for_each(|column| values[shape.index(column, column, lanes)] = T::ONE);
        }
    }
}

/// Whether flushing subnormal numbers may have spoilt a row of S, whose scale no pivot tells. A zero
/// on the diagonal is ordinary, unless A has a number so small that its square may have been lost.
fn has_tiny_row<T: Scalar>(complement: &[T], kept: usize, values: &[T]) -> bool {
    let tiny = least_flushed_diagonal::<T>();
    complement.iter().step_by(kept + 1).any(|entry| entry.abs() < tiny)
        && values.iter().any(|&value| value != T::ZERO && value.abs() < tiny.sqrt())
}
