//! Solves that use only a part of the tree: Gilbert, SIAM J. Matrix Anal. Appl. 15 (1994).
//!
//! L⁻¹·b is zero but on the paths from the entries of b to the root, and an entry of L⁻ᴴ·y depends
//! only on its own path. The sweeps are those of every solve, and leave out all other panels. The
//! workspace has a row for each unknown, but only those on the paths are cleared or used.

use std::ops::Range;
use std::sync::PoisonError;

use cholla_scheduler::RunOptions;

use super::Factor;
use super::solve::{RIGHT_HAND_SIDE, SOLUTION, Solver, Stages};
use super::sparse_columns::{Entry, entries_of, steps_of};
use super::sweeps::{Sweeps, substitute_within, workspace_rows};
use super::work::Work;
use crate::plan::{Panels, Pruned, trapezoid};
use crate::{AsDense, DenseMatrix, DenseRef, Error, MatrixRef, Result, Scalar};

/// Below so many operations, about 60 µs of reading L, no other thread is woken.
const LEAST_SHARED_FLOPS: f64 = 2e5;

const WANTED_ROWS: &str = "list of wanted rows";

impl<T: Scalar> Factor<T> {
    /// A⁻¹·B for a sparse B: the given rows of it, or all.
    pub(crate) fn solve_sparse(
        &self,
        b: MatrixRef<T>,
        rows: Option<&[usize]>,
    ) -> Result<(DenseMatrix<T>, Work)> {
        let solver = self.solver()?;
        let (plan, panels) = (solver.plan, &solver.plan.panels);
        Error::check_size("rows of the right-hand side", panels.order(), b.rows())?;
        let entries = entries_of(b, plan, RIGHT_HAND_SIDE)?;
        let wanted = rows.map(|rows| Wanted::new(rows, &solver)).transpose()?;
        let mut x = DenseMatrix::zeros(rows.map_or(panels.order(), <[_]>::len), b.columns())?;
        let mut flops = 0.0;
        solver.in_passes(b.columns(), &mut |pass| {
            let before = |column| entries.partition_point(|entry| (entry.column as usize) < column);
            let entries = &entries[before(pass.columns.start)..before(pass.columns.end)];
            let reached = paths_from(panels, &mut entries.iter().map(|entry| entry.step))?;
            pass.clear(&reached);
            wanted.iter().for_each(|wanted| pass.clear(&wanted.paths));
            for &Entry { column, step, value, .. } in entries {
                *pass.at(step as usize, column as usize) = value;
            }
            flops += pass.sweep(Sweeps::Forward, &reached);
            match &wanted {
                Some(wanted) => flops += wanted.finish(pass, &mut x)?,
                None => pass.for_each(&reached, &mut |step, column, y| x[(step, column)] = *y),
            }
            Ok(())
        })?;
        let Some(wanted) = wanted else {
            solver.check_solution(x.as_dense(), Stages::FORWARD)?;
            self.in_place(&mut x, false, Sweeps::Backward, true)?;
            return Ok((x, with_whole_sweep(panels, b.columns(), flops)));
        };
        let steps = entries.iter().map(|entry| entry.step).chain(wanted.steps);
        let used = paths_from(panels, &mut { steps })?;
        let columns = used.runs.iter().map(|run| columns_of(panels, run).len()).sum();
        Ok((x, Work { columns, flops }))
    }

    /// The given rows of A⁻¹·B for a dense B.
    pub(crate) fn solve_rows(
        &self,
        b: DenseRef<T>,
        rows: &[usize],
    ) -> Result<(DenseMatrix<T>, Work)> {
        let solver = self.solver()?;
        let wanted = Wanted::new(rows, &solver)?;
        let (mut y, mut x) = (b.to_matrix()?, DenseMatrix::zeros(rows.len(), b.columns())?);
        self.in_place(&mut y, true, Sweeps::Forward, false)?;
        let mut flops = 0.0;
        solver.in_passes(b.columns(), &mut |pass| {
            pass.clear(&wanted.paths);
            pass.for_each(&wanted.paths, &mut |step, column, to| *to = y[(step, column)]);
            flops += wanted.finish(pass, &mut x)?;
            Ok(())
        })?;
        Ok((x, with_whole_sweep(&solver.plan.panels, b.columns(), flops)))
    }
}

fn paths_from(panels: &Panels, steps: &mut dyn Iterator<Item = u32>) -> Result<Pruned> {
    Pruned::new(panels, &mut steps.map(|step| panels.holding(step)))
}

fn columns_of(panels: &Panels, run: &Range<u32>) -> Range<usize> {
    let (first, last) = (panels.infos[run.start as usize], panels.infos[run.end as usize - 1]);
    first.first_column()..last.columns().end as usize
}

/// The operations of one sweep over some panels, for so many right-hand sides.
fn sweep_flops(panels: &Panels, swept: &mut dyn Iterator<Item = usize>, sides: usize) -> f64 {
    let shapes = swept.map(|panel| panels.infos[panel].shape());
    2.0 * sides as f64 * shapes.fold(0.0, |sum, shape| sum + trapezoid(shape.width, shape.height))
}

/// The work of one pruned sweep, which took `flops`, and one whole.
fn with_whole_sweep(panels: &Panels, sides: usize, flops: f64) -> Work {
    let flops = flops + sweep_flops(panels, &mut (0..panels.len()), sides);
    Work { columns: panels.order(), flops }
}

/// The rows of the solution that the caller wants.
struct Wanted {
    steps: Vec<u32>,
    paths: Pruned,
}

impl Wanted {
    fn new<T: Scalar>(rows: &[usize], solver: &Solver<T>) -> Result<Self> {
        let steps = steps_of(rows, solver.plan, WANTED_ROWS)?;
        Ok(Self { paths: paths_from(&solver.plan.panels, &mut steps.iter().copied())?, steps })
    }

    /// Sweeps backward, copies the rows to `x`, and returns the operations.
    fn finish<T: Scalar>(&self, pass: &mut Pass<T>, x: &mut DenseMatrix<T>) -> Result<f64> {
        let flops = pass.sweep(Sweeps::Backward, &self.paths);
        for (row, &step) in self.steps.iter().enumerate() {
            for column in pass.columns.clone() {
                let value = *pass.at(step as usize, column);
                if !value.is_finite() {
                    let row = pass.solver.plan.permutation.order()[step as usize] as usize;
                    return Err(Error::not_finite(SOLUTION, row, column, value));
                }
                x[(row, column)] = value;
            }
        }
        Ok(flops)
    }
}

impl<T: Scalar> Solver<'_, T> {
    /// Calls `body` for each group of `total` right-hand sides, with a workspace from the pool.
    fn in_passes(
        &self,
        total: usize,
        body: &mut dyn FnMut(&mut Pass<T>) -> Result<()>,
    ) -> Result<()> {
        if self.plan.panels.order() == 0 {
            return Ok(());
        }
        let (most, pool) =
            (self.columns_in_a_pass(), || self.pool.lock().unwrap_or_else(PoisonError::into_inner));
        let mut workspace = pool().pop().unwrap_or_default();
        workspace.grow(
            workspace_rows(self.plan, self.executor.threads()) * self.stride(most.min(total)),
        )?;
        let result = (0..total).step_by(most).try_for_each(|first| {
            let columns = first..total.min(first + most);
            body(&mut Pass {
                solver: self,
                stride: self.stride(columns.len()),
                columns,
                values: &mut workspace,
            })
        });
        pool().push(workspace);
        result
    }
}

/// Some of the right-hand sides, side by side in rows of `stride` scalars.
struct Pass<'a, T: Scalar> {
    solver: &'a Solver<'a, T>,
    columns: Range<usize>,
    stride: usize,
    values: &'a mut [T],
}

impl<T: Scalar> Pass<'_, T> {
    fn at(&mut self, step: usize, column: usize) -> &mut T {
        &mut self.values[step * self.stride + column - self.columns.start]
    }

    fn clear(&mut self, paths: &Pruned) {
        for run in &paths.runs {
            let steps = columns_of(&self.solver.plan.panels, run);
            self.values[steps.start * self.stride..steps.end * self.stride].fill(T::ZERO);
        }
    }

    /// Calls `visit(step, column, number)` for each unknown on the paths.
    fn for_each(&mut self, paths: &Pruned, visit: &mut dyn FnMut(usize, usize, &mut T)) {
        let panels = &self.solver.plan.panels;
        for step in paths.runs.iter().flat_map(|run| columns_of(panels, run)) {
            self.columns.clone().for_each(|column| visit(step, column, self.at(step, column)));
        }
    }

    /// Returns the operations.
    fn sweep(&mut self, sweep: Sweeps, paths: &Pruned) -> f64 {
        let Solver { plan, storage, executor, .. } = *self.solver;
        let flops = sweep_flops(&plan.panels, &mut paths.panels(), self.columns.len());
        let serial = plan.regions.list.len() == 1 || flops < LEAST_SHARED_FLOPS;
        let options = RunOptions { serial, ..RunOptions::default() };
        let (swept, stride) = ((sweep, &paths.runs[..]), self.stride);
        self.solver.with_lift(self.values, self.columns.len(), swept, &mut |x| {
            substitute_within(plan, storage, x, stride, swept, executor, options);
        });
        flops
    }
}
