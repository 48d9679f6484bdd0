//! Forward and backward substitution, by the plan's solve tasks. The backward sweep of L·S·Lᴴ
//! multiplies by S first.
//!
//! # Who owns what
//!
//! In the forward sweep a task writes its own rows and its own contribution buffer. It reads the buffers
//! of tasks below it, which it waited for. In the backward sweep it writes its own rows, and reads rows
//! of tasks above it, which it waited for. Within a tall panel a team's pieces take different rows in the
//! forward sweep, and each sums into a buffer of its own in the backward sweep.

use std::cell::Cell;
use std::convert::Infallible;
use std::ops::Range;

use cholla_kernels::{
    MAX_LANES, MAX_WIDTH, Panel, Scalar, Shape, Substitution, backward_narrow, forward_narrow,
};
use cholla_scheduler::{RunOptions, Worker};
use cholla_support::Shared;

use super::Solver;
use crate::plan::{Plan, common_runs};
use crate::store::PanelStore;

/// The least entries in a team's piece: about 8 µs of reading, against 1 µs to start a team.
const LEAST_PIECE: usize = 1 << 14;

/// The most pieces of a panel. Each adds a buffer and a pass over it to the backward sweep.
const MOST_PIECES: usize = 8;

/// Which sweeps to make.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sweeps {
    /// With L.
    Forward,
    /// With Lᴴ.
    Backward,
    /// With L and then Lᴴ.
    Both,
}

impl<T: Scalar> Solver<'_, T> {
    /// The rows of a workspace: the unknowns, the contribution buffers, and the buffers of teams.
    pub(crate) fn workspace_rows(&self) -> usize {
        let tasks = &self.plan().solve_tasks;
        let teams = if tasks.list.len() > 1 { self.executor.threads() } else { 0 };
        tasks.unknowns + teams * MOST_PIECES * MAX_WIDTH
    }

    /// Solves in `x`, which has `columns` scalars side by side for each row, in elimination order. Only the
    /// `swept` runs of panels and their rows are used. They must hold the ancestors of each.
    pub(crate) fn sweep(
        &self,
        x: &mut [T],
        columns: usize,
        (sweeps, swept): (Sweeps, &[Range<u32>]),
        negligible: T::Real,
        options: RunOptions,
    ) {
        let (plan, store, x) = (self.plan(), self.store, Shared::new(x));
        let count = plan.solve_tasks.list.len();
        // No task can fail, and a caller that gave a progress counter asks it whether the run was stopped.
        let _ = self.executor.run(&plan.solve_tasks.dag, options, |task, worker| {
            // SAFETY: the DAG has released this task. See "Who owns what".
            let x = unsafe { x.cells() };
            let ready = ReadySweep { plan, store, x, columns, swept, negligible };
            if task < count && sweeps != Sweeps::Backward {
                ready.forward(task, worker);
            } else if task >= count && sweeps != Sweeps::Forward {
                ready.backward(task - count, worker);
            }
            Ok::<(), Infallible>(())
        });
    }
}

/// A task of a sweep that the DAG has released.
struct ReadySweep<'a, T: Scalar> {
    plan: &'a Plan,
    store: &'a PanelStore<T>,
    x: &'a [Cell<T>],
    columns: usize,
    swept: &'a [Range<u32>],
    negligible: T::Real,
}

// SAFETY: only the pieces of its own teams share it, and they write different cells.
unsafe impl<T: Scalar> Sync for ReadySweep<'_, T> {}

impl<T: Scalar> ReadySweep<'_, T> {
    #[inline(always)]
    fn rows(&self, first: usize, count: usize) -> &[Cell<T>] {
        &self.x[first * self.columns..][..count * self.columns]
    }

    fn add_rows(&self, from: usize, to: usize, count: usize) {
        for (from, to) in self.rows(from, count).iter().zip(self.rows(to, count)) {
            to.set(to.get() + from.get());
        }
    }

    /// A substitution through some rows of a panel, whose own unknowns start at row `own`.
    #[inline(always)]
    fn substitution<'s>(
        &'s self,
        (panel, below): (Panel<'s, T>, &'s [u32]),
        rows: Range<usize>,
        own: usize,
    ) -> Substitution<'s, T> {
        let Self { x: all, columns, negligible, .. } = *self;
        let own = self.rows(own, panel.shape.width);
        Substitution { panel, rows, below, own, all, columns, negligible }
    }

    /// How a team divides a panel in the top of the tree, if it is large enough.
    #[inline(always)]
    fn pieces(&self, task: usize, shape: Shape) -> Option<Pieces> {
        let tasks = &self.plan.solve_tasks;
        if task < tasks.leaves || tasks.list.len() == 1 || !shape.packed {
            return None;
        }
        let top_rows = shape.width.next_multiple_of(MAX_LANES);
        let rows = shape.height.checked_sub(top_rows)?;
        // Several columns take about a quarter of the time of as many solves.
        let count =
            (rows * shape.width * self.columns.div_ceil(4) / LEAST_PIECE).min(MOST_PIECES) / 2 * 2;
        let step = rows.div_ceil(count.max(1)).next_multiple_of(MAX_LANES);
        let height = shape.height;
        (count > 0).then(|| Pieces { top_rows, step, count: rows.div_ceil(step), height })
    }

    fn forward(&self, index: usize, worker: &Worker) {
        let (plan, kernels, x) = (self.plan, self.store.kernels, self.x);
        let task = &plan.solve_tasks.list[index];
        let contributions = self.rows(task.contributions.start, task.contributions.len());
        contributions.iter().for_each(|sum| sum.set(T::ZERO));
        for &(buffer_row, row) in &task.incoming {
            self.add_rows(buffer_row as usize, row as usize, 1);
        }
        for run in common_runs(&task.panels.runs, self.swept) {
            for panel in run.start as usize..run.end as usize {
                let info = plan.panels.infos[panel];
                let (shape, first) = (info.shape(), info.first_column());
                let below = plan.solve_tasks.forward_rows(plan.panels.below(info), panel);
                let l = self.store.panel(panel, shape);
                if !shape.packed && self.columns == 1 {
                    forward_narrow(l.values, shape.width, first, below, x, self.negligible);
                    continue;
                }
                let pieces = self.pieces(index, shape);
                let end = pieces.map_or(shape.height, |pieces| pieces.top_rows);
                kernels.forward(&self.substitution((l, below), 0..end, first));
                if let Some(pieces) = pieces {
                    worker.team(pieces.count, move |piece, _| {
                        kernels.forward(&self.substitution((l, below), pieces.rows(piece), first))
                    });
                }
            }
        }
    }

    fn backward(&self, index: usize, worker: &Worker) {
        let (plan, kernels, x) = (self.plan, self.store.kernels, self.x);
        for run in common_runs(&plan.solve_tasks.list[index].panels.runs, self.swept).rev() {
            if let Some(negative) = self.store.negative() {
                for row in plan.panels.columns_of(&run) {
                    let sign = T::from_f64(if negative[row] { -1.0 } else { 1.0 }).re();
                    self.rows(row, 1).iter().for_each(|x| x.set(x.get().scale(sign)));
                }
            }
            for panel in (run.start as usize..run.end as usize).rev() {
                let info = plan.panels.infos[panel];
                let (shape, first) = (info.shape(), info.first_column());
                let (l, below) = (self.store.panel(panel, shape), plan.panels.below(info));
                if !shape.packed && self.columns == 1 {
                    backward_narrow(l.values, shape.width, first, below, x, self.negligible);
                    continue;
                }
                let mut end = shape.height;
                if let Some(pieces) = self.pieces(index, shape) {
                    let buffers =
                        plan.solve_tasks.unknowns + worker.index() * MOST_PIECES * MAX_WIDTH;
                    let buffer = |piece| buffers + piece * MAX_WIDTH;
                    worker.team(pieces.count, move |piece, _| {
                        let rows = pieces.rows(pieces.count - 1 - piece);
                        let part = self.substitution((l, below), rows, buffer(piece));
                        part.own.iter().for_each(|sum| sum.set(T::ZERO));
                        kernels.backward(&part);
                    });
                    (0..pieces.count)
                        .for_each(|piece| self.add_rows(buffer(piece), first, shape.width));
                    end = pieces.top_rows;
                }
                kernels.backward(&self.substitution((l, below), 0..end, first));
            }
        }
    }
}

/// The rows of a panel under its first `top_rows`, in `count` pieces.
#[derive(Clone, Copy)]
struct Pieces {
    top_rows: usize,
    step: usize,
    count: usize,
    height: usize,
}

impl Pieces {
    fn rows(&self, piece: usize) -> Range<usize> {
        self.top_rows + piece * self.step..self.height.min(self.top_rows + (piece + 1) * self.step)
    }
}
