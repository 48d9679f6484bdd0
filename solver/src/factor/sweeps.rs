//! Forward and backward substitution, by the regions of the plan. The backward sweep of L·S·Lᴴ
//! multiplies by S first.
//!
//! # Who owns what
//!
//! Going forward, a region writes its own rows and its own slots, and reads the slots of regions
//! below it, which it waited for. Going backward it writes its own rows, and reads rows of regions
//! above it, which it waited for. Within a tall panel a team's pieces take different rows going
//! forward, and each sums into a buffer of its own going backward.

use std::cell::Cell;
use std::convert::Infallible;
use std::ops::Range;

use cholla_kernels::{MAX_LANES, MAX_WIDTH, Shape, Step, backward_narrow, forward_narrow};
use cholla_scheduler::{Executor, RunOptions, Worker};
use cholla_support::Shared;

use super::storage::Storage;
use crate::Scalar;
use crate::plan::{PanelInfo, Plan, common_runs};

/// The least entries in a team's piece: about 8 µs of reading, against 1 µs to start a team.
const LEAST_PIECE: usize = 1 << 14;

/// The most pieces of a panel. Each adds a buffer and a pass over it to the backward sweep.
const MOST_PIECES: usize = 8;

/// Which sweeps to make.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Sweeps {
    Forward,
    Backward,
    Both,
}

/// The rows of workspace that a solve needs on so many threads: unknowns, slots and teams' buffers.
pub(crate) fn workspace_rows(plan: &Plan, threads: usize) -> usize {
    plan.regions.unknowns
        + if plan.regions.list.len() > 1 { threads * MOST_PIECES * MAX_WIDTH } else { 0 }
}

/// Solves in `x`, which has `columns` scalars side by side for each row, in elimination order.
pub(crate) fn substitute<T: Scalar>(
    plan: &Plan,
    storage: &Storage<T>,
    x: &mut [T],
    columns: usize,
    sweeps: Sweeps,
    executor: &Executor,
    options: RunOptions,
) {
    let all = 0..plan.panels.len() as u32;
    substitute_within(plan, storage, x, columns, (sweeps, &[all]), executor, options);
}

/// The same on some runs of panels, which hold the ancestors of each. Only their rows of `x` matter.
pub(super) fn substitute_within<T: Scalar>(
    plan: &Plan,
    storage: &Storage<T>,
    x: &mut [T],
    columns: usize,
    (sweeps, swept): (Sweeps, &[Range<u32>]),
    executor: &Executor,
    options: RunOptions,
) {
    let solve = Solve { plan, storage, x: Shared::new(x), columns, swept };
    let regions = plan.regions.list.len();
    // No task can fail, and a caller that gave a progress counter asks it whether the run was stopped.
    let _ = executor.run(&plan.regions.dag, options, |task, worker| {
        if task < regions && sweeps != Sweeps::Backward {
            solve.forward(task, worker);
        } else if task >= regions && sweeps != Sweeps::Forward {
            solve.backward(task - regions, worker);
        }
        Ok::<(), Infallible>(())
    });
}

struct Solve<'a, T: Scalar> {
    plan: &'a Plan,
    storage: &'a Storage<T>,
    x: Shared<'a, T>,
    columns: usize,
    swept: &'a [Range<u32>],
}

impl<T: Scalar> Solve<'_, T> {
    #[inline(always)]
    fn cells(&self) -> &[Cell<T>] {
        // SAFETY: see "Who owns what".
        unsafe { self.x.cells() }
    }

    #[inline(always)]
    fn rows(&self, first: usize, count: usize) -> &[Cell<T>] {
        &self.cells()[first * self.columns..][..count * self.columns]
    }

    fn add_rows(&self, from: usize, to: usize, count: usize) {
        for (from, to) in self.rows(from, count).iter().zip(self.rows(to, count)) {
            to.set(to.get() + from.get());
        }
    }

    /// A step whose own unknowns start at row `own`.
    #[inline(always)]
    fn step<'s>(
        &'s self,
        panel: usize,
        info: PanelInfo,
        below: &'s [u32],
        rows: Range<usize>,
        own: usize,
    ) -> Step<'s, T> {
        let (panel, own) = (self.storage.panel(panel, info.shape()), self.rows(own, info.width()));
        Step { panel, rows, below, own, all: self.cells(), columns: self.columns }
    }

    /// How a team shares out a panel in the top of the tree, if it is large enough.
    #[inline(always)]
    fn pieces(&self, region: usize, shape: Shape) -> Option<Pieces> {
        if region < self.plan.regions.light || self.plan.regions.list.len() == 1 || !shape.packed {
            return None;
        }
        let head = shape.width.next_multiple_of(MAX_LANES);
        let rows = shape.height.checked_sub(head)?;
        // Several columns take about a quarter of the time of as many solves.
        let count =
            (rows * shape.width * self.columns.div_ceil(4) / LEAST_PIECE).min(MOST_PIECES) / 2 * 2;
        let step = rows.div_ceil(count.max(1)).next_multiple_of(MAX_LANES);
        (count > 0).then(|| Pieces { head, step, count: rows.div_ceil(step), height: shape.height })
    }

    fn forward(&self, index: usize, worker: &Worker) {
        let (plan, kernels, x) = (self.plan, self.storage.kernels, self.cells());
        let region = &plan.regions.list[index];
        self.rows(region.slots.start, region.slots.len()).iter().for_each(|slot| slot.set(T::ZERO));
        for &(slot, row) in &region.incoming {
            self.add_rows(slot as usize, row as usize, 1);
        }
        for run in common_runs(&region.panels.runs, self.swept) {
            for panel in run.start as usize..run.end as usize {
                let info = plan.panels.infos[panel];
                let (shape, first) = (info.shape(), info.first_column());
                let below = plan.regions.forward_rows(&plan.panels, panel, info);
                if !shape.packed && self.columns == 1 {
                    forward_narrow(
                        self.storage.panel(panel, shape).values,
                        shape.width,
                        first,
                        below,
                        x,
                    );
                } else if let Some(pieces) = self.pieces(index, shape) {
                    kernels.forward(&self.step(panel, info, below, 0..pieces.head, first));
                    worker.team(pieces.count, |piece, _| {
                        kernels.forward(&self.step(panel, info, below, pieces.rows(piece), first))
                    });
                } else {
                    kernels.forward(&self.step(panel, info, below, 0..shape.height, first));
                }
            }
        }
    }

    fn backward(&self, index: usize, worker: &Worker) {
        let (plan, kernels, x) = (self.plan, self.storage.kernels, self.cells());
        for run in common_runs(&plan.regions.list[index].panels.runs, self.swept).rev() {
            if let Some(negative) = &self.storage.negative {
                let columns = |panel: u32| plan.panels.infos[panel as usize].columns();
                for row in columns(run.start).start as usize..columns(run.end - 1).end as usize {
                    let sign = T::from_f64(if negative[row] { -1.0 } else { 1.0 }).re();
                    self.rows(row, 1).iter().for_each(|x| x.set(x.get().scale(sign)));
                }
            }
            for panel in (run.start as usize..run.end as usize).rev() {
                let info = plan.panels.infos[panel];
                let (shape, first, below) =
                    (info.shape(), info.first_column(), plan.panels.below(info));
                if !shape.packed && self.columns == 1 {
                    backward_narrow(
                        self.storage.panel(panel, shape).values,
                        shape.width,
                        first,
                        below,
                        x,
                    );
                } else if let Some(pieces) = self.pieces(index, shape) {
                    let buffers = plan.regions.unknowns + worker.index() * MOST_PIECES * MAX_WIDTH;
                    let buffer = |piece: usize| buffers + piece * MAX_WIDTH;
                    worker.team(pieces.count, |piece, _| {
                        let step = self.step(
                            panel,
                            info,
                            below,
                            pieces.rows(pieces.count - 1 - piece),
                            buffer(piece),
                        );
                        step.own.iter().for_each(|sum| sum.set(T::ZERO));
                        kernels.backward(&step);
                    });
                    (0..pieces.count)
                        .for_each(|piece| self.add_rows(buffer(piece), first, shape.width));
                    kernels.backward(&self.step(panel, info, below, 0..pieces.head, first));
                } else {
                    kernels.backward(&self.step(panel, info, below, 0..shape.height, first));
                }
            }
        }
    }
}

/// The rows of a panel under its first `head`, in `count` pieces.
struct Pieces {
    head: usize,
    step: usize,
    count: usize,
    height: usize,
}

impl Pieces {
    fn rows(&self, piece: usize) -> Range<usize> {
        self.head + piece * self.step..self.height.min(self.head + (piece + 1) * self.step)
    }
}
