//! A solve, from the caller's columns to the caller's columns.
//!
//! The columns go through in passes. Each pass permutes some of them into a workspace, side by
//! side, sweeps the factor once for all of them, and permutes them back.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, PoisonError};

use cholla_kernels::prefetch;
use cholla_scheduler::{Executor, ProgressCounter, RunOptions};
use cholla_support::{Buffer, Shared};

use super::storage::Storage;
use super::sweeps::{Sweeps, substitute, workspace_rows};
use crate::matrix::dense::Layout;
use crate::plan::Plan;
use crate::{AsDense, DenseMut, DenseRef, Error, Phase, Result, Scalar};

/// The least scalars that one piece of a permutation moves: about 5 µs of work.
const LEAST_PIECE: usize = 1 << 12;

/// The most pieces for each thread. Long pieces keep the caller's columns streaming.
const PIECES_FOR_A_THREAD: usize = 4;

/// How many scalars lie between a prefetch and its use, in a gather or along a column.
const SCALARS_AHEAD: usize = 96;

/// How many rows lie between a prefetch of the workspace and its use.
const ROWS_AHEAD: usize = 24;

/// What a solve does: its sweeps, and whether it permutes before and after them.
#[derive(Clone, Copy)]
pub(crate) struct Stages {
    pub permute: bool,
    pub sweeps: Sweeps,
    pub unpermute: bool,
}

impl Stages {
    /// A solve with A itself.
    pub const WHOLE: Self = Self { permute: true, sweeps: Sweeps::Both, unpermute: true };
    /// Its first half, whose result stays in elimination order.
    pub const FORWARD: Self = Self { permute: true, sweeps: Sweeps::Forward, unpermute: false };
}

/// Workspaces that no solve is using. There are as many as solves have ever run at once.
pub(crate) type Pool<T> = Mutex<Vec<Buffer<T>>>;

/// A factor that is ready to solve.
pub(crate) struct Solver<'a, T: Scalar> {
    pub plan: &'a Plan,
    pub storage: &'a Storage<T>,
    pub pool: &'a Pool<T>,
    pub executor: &'a Executor,
    /// Who hears of a solve's progress. `None` for one that is a step of other work.
    pub reporter: Option<&'a crate::Executor>,
}

impl<T: Scalar> Solver<'_, T> {
    /// Solves into `x`, for the columns of `b`, or without `b` for those of `x` itself. If some
    /// overflow, all are still solved, and the error names the first.
    pub fn solve(&self, b: Option<DenseRef<T>>, mut x: DenseMut<T>, stages: Stages) -> Result<()> {
        let (order, total) = (self.plan.panels.order(), x.columns());
        let given = b.unwrap_or(x.as_dense());
        Error::check_size("rows of the right-hand side", order, given.rows())?;
        Error::check_size("rows of the solution", order, x.rows())?;
        Error::check_size("columns of the solution", given.columns(), total)?;
        if order == 0 || total == 0 {
            return Ok(());
        }
        let most = self.columns_in_a_pass().min(total);
        if b.is_none() && most < total {
            // A later pass could not refuse its columns without the earlier ones being lost.
            given.check_finite(RIGHT_HAND_SIDE)?;
        }
        let mut workspace = self.take_workspace(total)?;

        let serial = self.plan.regions.list.len() == 1;
        let (all, mut is_finite) = (0..self.plan.panels.len() as u32, true);
        let swept = (stages.sweeps, std::slice::from_ref(&all));
        let mut passes = |progress: ProgressCounter| {
            (0..total).step_by(most).try_for_each(|first| {
                let count = most.min(total - first);
                let progress = progress.part(count as f64 / total as f64);
                let options = RunOptions { serial, progress, ..RunOptions::default() };
                let pass = Pass { solver: self, first, count, stride: self.stride(count), serial };
                let given = b.unwrap_or(x.as_dense());
                if !pass.load(given, &mut workspace, stages.permute) {
                    return given.check_finite(RIGHT_HAND_SIDE);
                }
                self.with_lift(&mut workspace, count, swept, &mut |x| {
                    let Self { plan, storage, executor, .. } = *self;
                    substitute(plan, storage, x, pass.stride, stages.sweeps, executor, options);
                });
                progress.check()?;
                let (values, layout) = crate::AsDenseMut::as_dense_mut(&mut x).into_parts();
                is_finite &= pass.store(&workspace, Shared::new(values), layout, stages.unpermute);
                Ok(())
            })
        };
        // A stop would lose a B that is solved in place, and a small solve is over before anyone asks.
        let result = match self.reporter.filter(|_| b.is_some() && (!serial || most < total)) {
            Some(reporter) => reporter.in_phase(Phase::Solve, passes),
            None => passes(ProgressCounter::default()),
        };
        self.pool.lock().unwrap_or_else(PoisonError::into_inner).push(workspace);
        result?;
        if is_finite { Ok(()) } else { self.check_solution(x.as_dense(), stages) }
    }

    /// A workspace from the pool that is large enough to solve for so many columns.
    pub fn take_workspace(&self, columns: usize) -> Result<Buffer<T>> {
        let mut workspace =
            self.pool.lock().unwrap_or_else(PoisonError::into_inner).pop().unwrap_or_default();
        let stride = self.stride(self.columns_in_a_pass().min(columns));
        workspace.grow(workspace_rows(self.plan, self.executor.threads()) * stride)?;
        Ok(workspace)
    }

    /// Names an overflow by the row that the right-hand side has for it.
    pub(super) fn check_solution(&self, x: DenseRef<T>, stages: Stages) -> Result<()> {
        x.check_finite(SOLUTION).map_err(|mut error| {
            if let Error::NotFinite { row, .. } = &mut error
                && stages.permute
                && !stages.unpermute
            {
                *row = self.plan.permutation.order()[*row] as usize;
            }
            error
        })
    }

    /// The scalars in a row of the workspace, for so many columns.
    pub(super) fn stride(&self, columns: usize) -> usize {
        if columns == 1 { 1 } else { columns.next_multiple_of(self.storage.kernels.lanes()) }
    }

    /// Sixteen columns take longer to multiply than L takes to read, so more would gain little. A
    /// thin factor is cheap to read again, and takes eight, so that the workspace does not outgrow it.
    pub(super) fn columns_in_a_pass(&self) -> usize {
        let thin = self.storage.values.len() < 16 * self.plan.panels.order();
        self.storage.kernels.lanes().max(if thin { 8 } else { 16 })
    }
}

pub(super) const RIGHT_HAND_SIDE: &str = "the right-hand side";
pub(super) const SOLUTION: &str = "the solution";

/// Zero times a number is zero, unless that is infinite or NaN. The loop is vectorised.
#[inline(always)]
fn are_finite<T: Scalar>(values: &[T]) -> bool {
    values.iter().fold(true, |finite, &value| finite & (value * T::ZERO == T::ZERO))
}

/// `count` of the caller's columns from `first`, in workspace rows of `stride` scalars.
struct Pass<'a, T: Scalar> {
    solver: &'a Solver<'a, T>,
    first: usize,
    count: usize,
    stride: usize,
    serial: bool,
}

impl<T: Scalar> Pass<'_, T> {
    fn for_each_piece(&self, body: impl Fn(std::ops::Range<usize>) + Sync) {
        let (order, threads) = (self.solver.plan.panels.order(), self.solver.executor.threads());
        let rows = order.div_ceil(PIECES_FOR_A_THREAD * threads).max(LEAST_PIECE / self.stride);
        let pieces = order.div_ceil(rows);
        self.solver.executor.enter(self.serial || pieces == 1, |worker| {
            worker.team(pieces, |piece, _| body(piece * rows..order.min((piece + 1) * rows)));
        });
    }

    /// Fills the workspace, and tells whether every number was finite.
    ///
    /// One column is gathered, so that no two threads write one cache line. Several are read in the
    /// caller's order, since it is cheaper to scatter one row of the workspace than to gather many.
    fn load(&self, b: DenseRef<T>, workspace: &mut [T], permute: bool) -> bool {
        let permutation = &self.solver.plan.permutation;
        let (values, layout @ Layout { row_stride, column_stride, .. }) = b.into_parts();
        let values = &values[self.first * column_stride..];
        let (workspace, all_finite) = (Shared::new(workspace), AtomicBool::new(true));
        self.for_each_piece(|rows| {
            let mut finite = true;
            if self.stride == 1 {
                // SAFETY: each piece has rows of its own.
                let to = unsafe { workspace.write(rows.start, rows.len()) };
                let at = |row: usize| if permute { permutation.order()[row] as usize } else { row } * row_stride;
                for (to, row) in to.iter_mut().zip(rows.clone()) {
                    prefetch(values.as_ptr().wrapping_add(at((row + SCALARS_AHEAD).min(rows.end - 1))));
                    *to = values[at(row)];
                    finite &= to.is_finite();
                }
            } else {
                for row in rows {
                    let step = self.step(workspace.address(0), row, permute);
                    // SAFETY: each piece has rows of its own, and a permutation keeps them apart.
                    let to = unsafe { workspace.write(step * self.stride, self.stride) };
                    let (to, padding) = to.split_at_mut(self.count);
                    let from = &values[row * row_stride..];
                    self.prefetch_columns(from.as_ptr(), row, layout);
                    for (column, to) in to.iter_mut().enumerate() {
                        *to = from[column * column_stride];
                    }
                    finite &= are_finite(to);
                    padding.iter_mut().for_each(|value| *value = T::ZERO);
                }
            }
            if !finite {
                all_finite.store(false, Relaxed);
            }
        });
        all_finite.into_inner()
    }

    /// Empties the workspace, and tells whether every number was finite.
    fn store(&self, workspace: &[T], x: Shared<T>, layout: Layout, unpermute: bool) -> bool {
        let Layout { row_stride, column_stride, .. } = layout;
        let all_finite = AtomicBool::new(true);
        self.for_each_piece(|rows| {
            // SAFETY: each piece has rows of its own, and no two entries of `x` share a place.
            let x = unsafe { &x.cells()[self.first * column_stride..] };
            let mut finite = true;
            if self.stride == 1 {
                let steps = self.solver.plan.permutation.position();
                let at = |row: usize| if unpermute { steps[row] as usize } else { row };
                for row in rows.clone() {
                    let later = at((row + SCALARS_AHEAD).min(rows.end - 1));
                    prefetch(workspace.as_ptr().wrapping_add(later));
                    let value = workspace[at(row)];
                    x[row * row_stride].set(value);
                    finite &= value.is_finite();
                }
            } else {
                for row in rows {
                    let step = self.step(workspace.as_ptr(), row, unpermute);
                    let (x, from) =
                        (&x[row * row_stride..], &workspace[step * self.stride..][..self.count]);
                    self.prefetch_columns(x.as_ptr().cast(), row, layout);
                    for (column, &value) in from.iter().enumerate() {
                        x[column * column_stride].set(value);
                    }
                    finite &= are_finite(from);
                }
            }
            if !finite {
                all_finite.store(false, Relaxed);
            }
        });
        all_finite.into_inner()
    }

    /// Fetches ahead in an eighth of the caller's columns, so that eight rows fetch in all of them.
    #[inline(always)]
    fn prefetch_columns(&self, first: *const T, row: usize, layout: Layout) {
        let ahead = first.wrapping_add(SCALARS_AHEAD.wrapping_mul(layout.row_stride));
        for column in (row % 8..self.count).step_by(8) {
            prefetch(ahead.wrapping_add(column * layout.column_stride));
        }
    }

    /// The workspace row of one of the caller's rows. It also fetches that of a later one.
    #[inline(always)]
    fn step(&self, workspace: *const T, row: usize, permuted: bool) -> usize {
        let steps = self.solver.plan.permutation.position();
        if !permuted {
            return row;
        }
        if let Some(&later) = steps.get(row + ROWS_AHEAD) {
            prefetch(workspace.wrapping_add(later as usize * self.stride));
            prefetch(workspace.wrapping_add((later as usize + 1) * self.stride - 1));
        }
        steps[row] as usize
    }
}
