//! Refactoring only what depends on some columns of A.
//!
//! A left-looking panel depends on its own entries of A and on its descendants, so only the panels
//! that hold a changed entry, and their ancestors, are stale. The plan's own DAG is run, and each
//! task leaves out the other panels. Every sum then has the terms and the order that it has in a
//! full factorization, and so the same bits. The ownership is that of `tasks`.

use std::ops::Range;

use cholla_kernels::MAX_LANES;
use cholla_scheduler::{RunOptions, Worker};
use cholla_support::memory;

use super::history::History;
use super::numeric::Factorization;
use super::sparse_columns::steps_of;
use super::work::Work;
use super::{Factor, least_flushed_diagonal};
use crate::plan::{Bundle, Plan, Pruned, Task, common_runs, trapezoid};
use crate::{MatrixRef, Phase, Real, Result, Scalar};

/// Below so many operations, about a quarter of a millisecond, no other thread is woken.
const LEAST_SHARED_FLOPS: f64 = 8e6;

impl<T: Scalar> Factor<T> {
    /// Factors a matrix again where it has changed, and in these columns and their rows.
    pub(crate) fn refactor_columns(
        &mut self,
        matrix: MatrixRef<T>,
        columns: &[usize],
    ) -> Result<Work> {
        let mut steps = steps_of(columns, self.analysis.plan(), "list of changed columns")?;
        steps.sort_unstable();
        let mut work = Work::default();
        self.with_values(matrix, &mut |factor, a| {
            let changed = factor.fingerprints.changed_panels(&factor.analysis, a)?;
            // A device rounds otherwise than the CPU, and its schedule is fixed.
            let is_reusable = factor.weakest.take().is_some() && factor.storage.device.is_none();
            if let Some(changed) = changed.filter(|_| is_reusable)
                && let Some(done) = factor.compute_stale(a, &steps, changed)?
            {
                work = done;
                return factor.refuse_singular(a, factor.analysis.order(), None);
            }
            let plan = factor.analysis.plan();
            work = work_of(plan, &mut (0..plan.panels.len()));
            factor.compute_definite(a, RunOptions::default())
        })?;
        Ok(work)
    }

    /// Factors the stale panels. `None` leaves the matter to a full factorization: a pivot has
    /// failed, or the diagonal is so small that flushing subnormal numbers could matter.
    fn compute_stale(
        &mut self,
        a: &[T],
        steps: &[u32],
        changed: Vec<usize>,
    ) -> Result<Option<Work>> {
        let plan = self.analysis.plan();
        let history = match &mut self.history {
            Some(history) => history,
            none => none.insert(History::new(plan, &self.storage)?),
        };
        let least = least_flushed_diagonal::<T>();
        // The history's diagonal comes from L, and the margin covers its rounding.
        if history.least_diagonal < 2.0 * least.to_f64() {
            return Ok(None);
        }
        let listed = panels_with_entries(plan, steps)?;
        let mut starts = listed.into_iter().chain(changed).chain(history.updated());
        let stale = Pruned::new(&plan.panels, &mut starts)?;
        drop(starts);
        let work = work_of(plan, &mut stale.panels());
        let serial = plan.tasks.is_serial() || work.flops < LEAST_SHARED_FLOPS;
        if !serial {
            self.workspace.prepare(plan)?;
        }
        let options = RunOptions { serial, ..RunOptions::default() };
        let factorization = Factorization::new(plan, a, &mut self.storage, &self.workspace);
        self.analysis.run(Phase::Factorization, &plan.tasks.dag, options, &|task, worker| {
            match &plan.tasks.list[task] {
                Task::Panels(bundle) => common_runs(&bundle.runs, &stale.runs)
                    .try_for_each(|run| factor_run(&factorization, run, worker)),
                Task::Block(block) if stale.contains(block.panel) => {
                    factorization.task(task, worker)
                }
                Task::Block(_) | Task::Join => Ok(()),
            }
        })?;
        let outcome = factorization.outcome();
        if outcome.failure.is_some() || outcome.pivots.least_diagonal < least {
            return Ok(None);
        }
        history.mark_factored(plan, &stale, a);
        self.weakest = Some(history.weigh(plan, &self.storage, &mut stale.panels()));
        Ok(Some(work))
    }
}

/// Factors a part of one of a task's runs. The kernels of a narrow panel write up to a vector past
/// its end, where the next panel may be one that stays, so those numbers are put back.
fn factor_run<T: Scalar>(
    factorization: &Factorization<T>,
    panels: Range<u32>,
    worker: &Worker,
) -> Result<()> {
    let (run, last) = (&factorization.run, panels.end as usize - 1);
    let lanes = run.kernels.lanes();
    let end = run.offsets[last] + run.plan.panels.infos[last].shape().len(lanes);
    // SAFETY: a vector's room follows each of the task's runs, so this task owns these numbers, and
    // whoever reads them waits for it. No borrow of them is held while the panels are factored.
    let following = || unsafe { run.l.write(end, lanes) };
    let mut kept = [T::ZERO; MAX_LANES];
    kept[..lanes].copy_from_slice(following());
    factorization.perform(&Task::Panels(Bundle { runs: vec![panels], weight: 0.0 }), worker)?;
    following().copy_from_slice(&kept[..lanes]);
    Ok(())
}

/// The panels in which entries of these ascending rows and columns of A land. Those left of the
/// diagonal land in panels that update the column's own.
fn panels_with_entries(plan: &Plan, steps: &[u32]) -> Result<Vec<usize>> {
    let panels = &plan.panels;
    let (mut found, mut sources) =
        (memory::collect(steps.iter().map(|&step| panels.holding(step)))?, Vec::new());
    found.dedup();
    for &panel in &found {
        let updates = plan.updates.list(panel);
        memory::reserve(&mut sources, updates.len())?;
        sources.extend(updates.iter().map(|update| update.source as usize));
    }
    sources.sort_unstable();
    sources.dedup();
    for source in sources {
        let is_changed =
            |place| steps.binary_search(&panels.row(panels.infos[source], place)).is_ok();
        if plan.entries.list(source).iter().any(|entries| entries.rows().any(is_changed)) {
            memory::push(&mut found, source)?;
        }
    }
    Ok(found)
}

/// What it takes to factor these panels, with the updates that they gather.
fn work_of(plan: &Plan, panels: &mut dyn Iterator<Item = usize>) -> Work {
    let mut work = Work::default();
    for panel in panels {
        let info = plan.panels.infos[panel];
        let (width, below) = (info.width() as f64, info.below() as f64);
        work.columns += info.width();
        work.flops += width * width * (width / 3.0 + below);
        for update in plan.updates.list(panel) {
            let source = plan.panels.infos[update.source as usize];
            let rows = &plan.panels.below(source)[source.below() - update.rows as usize..];
            let columns = rows.partition_point(|&row| row < info.columns().end);
            work.flops += 2.0 * source.width() as f64 * trapezoid(columns, rows.len());
        }
    }
    work
}
