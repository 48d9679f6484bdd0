//! Solves that use only a part of the tree: Gilbert, SIAM J. Matrix Anal. Appl. 15 (1994).
//!
//! L⁻¹·b is zero but on the paths from the entries of b to the root, and an entry of L⁻ᴴ·y depends
//! only on its own path. The sweeps are those of every solve, and leave out all other panels. The
//! workspace has a row for each unknown, but only those on the paths are cleared or used.
//!
//! Dense matrices here lie by columns, and wanted rows are given in elimination order.

use std::ops::Range;

use cholla_kernels::Scalar;
use cholla_scheduler::RunOptions;
use cholla_support::DenseLayout;

use super::scaling::are_ordinary;
use super::{RIGHT_HAND_SIDE, SOLUTION, Solver, SparseColumns, Stages, Sweeps};
use crate::plan::{Panels, Pruned, WorkDone};
use crate::{Error, Result};

/// Below so many operations, about 60 µs of reading L, no other thread is woken.
const LEAST_SHARED_FLOPS: f64 = 2e5;

impl<T: Scalar> Solver<'_, T> {
    /// A⁻¹·B for a sparse B of so many columns: the wanted rows of it, or all. `x` must start as zeros.
    pub fn solve_sparse(
        &self,
        (b, columns): (SparseColumns<T>, usize),
        wanted: Option<&[u32]>,
        x: &mut [T],
    ) -> Result<WorkDone> {
        let (panels, entries) = (&self.plan().panels, b.into_sorted(RIGHT_HAND_SIDE)?);
        let paths = wanted.map(|rows| paths_from(panels, &mut rows.iter().copied())).transpose()?;
        let (order, mut flops) = (panels.order(), 0.0);
        self.in_passes(columns, &mut |pass| {
            let before = |column| entries.partition_point(|entry| (entry.column as usize) < column);
            let entries = &entries[before(pass.columns.start)..before(pass.columns.end)];
            let reached = paths_from(panels, &mut entries.iter().map(|entry| entry.row))?;
            pass.clear(&reached);
            paths.iter().for_each(|paths| pass.clear(paths));
            for entry in entries {
                *pass.at(entry.row as usize, entry.column as usize) = entry.value;
            }
            flops += pass.sweep(Sweeps::Forward, &reached)?;
            match wanted.zip(paths.as_ref()) {
                Some((rows, paths)) => flops += pass.solve_for(rows, paths, x)?,
                None => pass.for_each(&reached, &mut |row, column, y| x[column * order + row] = *y),
            }
            Ok(())
        })?;
        let Some(wanted) = wanted else {
            self.check_solution(x, DenseLayout::column_major(order, columns), Stages::FORWARD)?;
            self.solve_columns(x, Stages::BACKWARD)?;
            return Ok(with_whole_sweep(panels, columns, flops));
        };
        let mut rows = entries.iter().map(|entry| entry.row).chain(wanted.iter().copied());
        let used = paths_from(panels, &mut rows)?;
        let columns = used.runs.iter().map(|run| panels.columns_of(run).len()).sum();
        Ok(WorkDone { columns, flops })
    }

    /// The wanted rows of A⁻¹·B for a dense B of so many columns, which is overwritten.
    pub fn solve_rows(
        &self,
        (b, columns): (&mut [T], usize),
        wanted: &[u32],
        x: &mut [T],
    ) -> Result<WorkDone> {
        let panels = &self.plan().panels;
        let (paths, mut flops) = (paths_from(panels, &mut wanted.iter().copied())?, 0.0);
        self.solve_columns(b, Stages::FORWARD)?;
        self.in_passes(columns, &mut |pass| {
            pass.clear(&paths);
            pass.for_each(&paths, &mut |row, column, to| *to = b[column * panels.order() + row]);
            flops += pass.solve_for(wanted, &paths, x)?;
            Ok(())
        })?;
        Ok(with_whole_sweep(panels, columns, flops))
    }

    /// Calls `body` for each group of `total` right-hand sides, with a workspace from the pool.
    fn in_passes(
        &self,
        total: usize,
        body: &mut dyn FnMut(&mut PrunedPass<T>) -> Result<()>,
    ) -> Result<()> {
        if self.plan().panels.order() == 0 {
            return Ok(());
        }
        let (most, mut workspace) = (self.columns_in_a_pass(), self.take_workspace(total)?);
        let result = (0..total).step_by(most).try_for_each(|first| {
            let columns = first..total.min(first + most);
            let stride = self.stride(columns.len());
            body(&mut PrunedPass { solver: self, columns, stride, values: &mut workspace })
        });
        self.pool.put(workspace);
        result
    }
}

fn paths_from(panels: &Panels, rows: &mut dyn Iterator<Item = u32>) -> Result<Pruned> {
    Pruned::new(panels, &mut rows.map(|row| panels.holding(row)))
}

/// The work of one pruned sweep, which took `flops`, and one whole.
fn with_whole_sweep(panels: &Panels, sides: usize, flops: f64) -> WorkDone {
    let entries: f64 = panels.infos.iter().map(|info| info.entries()).sum();
    WorkDone { columns: panels.order(), flops: flops + 2.0 * sides as f64 * entries }
}

/// Some of the right-hand sides, side by side in rows of `stride` scalars.
struct PrunedPass<'a, T: Scalar> {
    solver: &'a Solver<'a, T>,
    columns: Range<usize>,
    stride: usize,
    values: &'a mut [T],
}

impl<T: Scalar> PrunedPass<'_, T> {
    fn at(&mut self, row: usize, column: usize) -> &mut T {
        &mut self.values[row * self.stride + column - self.columns.start]
    }

    fn clear(&mut self, paths: &Pruned) {
        for run in &paths.runs {
            let rows = self.solver.plan().panels.columns_of(run);
            self.values[rows.start * self.stride..rows.end * self.stride].fill(T::ZERO);
        }
    }

    /// Calls `visit(row, column, number)` for each unknown on the paths.
    fn for_each(&mut self, paths: &Pruned, visit: &mut dyn FnMut(usize, usize, &mut T)) {
        let panels = &self.solver.plan().panels;
        for row in paths.runs.iter().flat_map(|run| panels.columns_of(run)) {
            self.columns.clone().for_each(|column| visit(row, column, self.at(row, column)));
        }
    }

    /// Returns the operations.
    fn sweep(&mut self, sweep: Sweeps, paths: &Pruned) -> Result<f64> {
        let plan = self.solver.plan();
        let entries =
            paths.panels().fold(0.0, |sum, panel| sum + plan.panels.infos[panel].entries());
        let flops = 2.0 * self.columns.len() as f64 * entries;
        let serial = plan.solve_tasks.list.len() == 1 || flops < LEAST_SHARED_FLOPS;
        let options = RunOptions { serial, ..RunOptions::default() };
        let (least, stride) = (self.solver.least_ordinary(sweep, 0.0), self.stride);
        let mut rows = paths.runs.iter().map(|run| plan.panels.columns_of(run));
        let is_ordinary = rows
            .all(|rows| are_ordinary(&self.values[rows.start * stride..rows.end * stride], least));
        let columns = (self.columns.len(), is_ordinary.then_some(0.0));
        self.solver.sweep_scaled(self.values, columns, (sweep, &paths.runs), options)?;
        Ok(flops)
    }

    /// Sweeps backward along the paths from the wanted rows, copies those to `x`, and returns the operations.
    fn solve_for(&mut self, wanted: &[u32], paths: &Pruned, x: &mut [T]) -> Result<f64> {
        let (plan, flops) = (self.solver.plan(), self.sweep(Sweeps::Backward, paths)?);
        for (index, &row) in wanted.iter().enumerate() {
            for column in self.columns.clone() {
                let value = *self.at(row as usize, column);
                Error::check_finite(SOLUTION, plan.row_of(row as usize), column, value)?;
                x[column * wanted.len() + index] = value;
            }
        }
        Ok(flops)
    }
}
