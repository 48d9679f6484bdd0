//! A solve, from the caller's columns to the caller's columns.
//!
//! The columns go through in passes. Each pass permutes some of them into a workspace, side by
//! side, sweeps the factor once for all of them, and permutes them back.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Mutex, PoisonError};

use cholla_kernels::prefetch;
use cholla_scheduler::{Executor, RunOptions};

use super::buffer::{Buffer, Shared};
use super::storage::Storage;
use super::sweeps::{Sweeps, substitute, workspace_rows};
use crate::dense::Layout;
use crate::plan::Plan;
use crate::{AsDense, DenseMut, DenseRef, Error, Result, Scalar};

/// The scalars that one piece of a permutation moves: about 5 µs of work.
const PIECE: usize = 1 << 12;

/// How many rows lie between a prefetch of the workspace and its use.
const ROWS_AHEAD: usize = 12;

/// What a solve does: its sweeps, and whether it permutes before and after them.
#[derive(Clone, Copy)]
pub(crate) struct Stages {
    pub permute: bool,
    pub sweeps: Sweeps,
    pub unpermute: bool,
}

/// Workspaces that no solve is using. There are as many as solves have ever run at once.
pub(crate) type Pool<T> = Mutex<Vec<Buffer<T>>>;

/// A factor that is ready to solve.
pub(crate) struct Solver<'a, T: Scalar> {
    pub plan: &'a Plan,
    pub storage: &'a Storage<T>,
    pub pool: &'a Pool<T>,
    pub executor: &'a Executor,
}

impl<T: Scalar> Solver<'_, T> {
    /// Solves into `x`, for the columns of `b`, or without `b` for those of `x` itself.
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
        let padded = |count: usize| {
            if count == 1 { 1 } else { count.next_multiple_of(self.storage.kernels.lanes()) }
        };
        let mut workspace =
            self.pool.lock().unwrap_or_else(PoisonError::into_inner).pop().unwrap_or_default();
        workspace.grow(workspace_rows(self.plan, self.executor.threads()) * padded(most))?;

        let options =
            RunOptions { serial: self.plan.regions.list.len() == 1, ..RunOptions::default() };
        let result = (0..total).step_by(most).try_for_each(|first| {
            let count = most.min(total - first);
            let pass =
                Pass { solver: self, first, count, stride: padded(count), serial: options.serial };
            let given = b.unwrap_or(x.as_dense());
            if !pass.load(given, &mut workspace, stages.permute) {
                return given.check_finite(RIGHT_HAND_SIDE);
            }
            substitute(
                self.plan,
                self.storage,
                &mut workspace,
                pass.stride,
                stages.sweeps,
                self.executor,
                options,
            );
            let (values, layout) = crate::AsDenseMut::as_dense_mut(&mut x).into_parts();
            pass.store(&workspace, Shared::new(values), layout, stages.unpermute);
            Ok(())
        });
        self.pool.lock().unwrap_or_else(PoisonError::into_inner).push(workspace);
        result
    }

    /// Sixteen columns take longer to multiply than L takes to read, so more would gain little. A
    /// thin factor is cheap to read again, and takes eight, so that the workspace does not outgrow it.
    fn columns_in_a_pass(&self) -> usize {
        let thin = self.storage.values.len() < 16 * self.plan.panels.order();
        self.storage.kernels.lanes().max(if thin { 8 } else { 16 })
    }
}

const RIGHT_HAND_SIDE: &str = "the right-hand side";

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
        let (order, rows) = (self.solver.plan.panels.order(), PIECE / self.stride);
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
        let (values, Layout { row_stride, column_stride, .. }) = b.into_parts();
        let values = &values[self.first * column_stride..];
        let (workspace, all_finite) = (Shared::new(workspace), AtomicBool::new(true));
        self.for_each_piece(|rows| {
            let mut finite = true;
            if self.stride == 1 {
                // SAFETY: each piece has rows of its own.
                let to = unsafe { workspace.write(rows.start, rows.len()) };
                for ((to, &original), row) in
                    to.iter_mut().zip(&permutation.order()[rows.clone()]).zip(rows)
                {
                    *to = values[if permute { original as usize } else { row } * row_stride];
                    finite &= to.is_finite();
                }
            } else {
                for row in rows {
                    let step = self.step(workspace.address(0), row, permute);
                    // SAFETY: each piece has rows of its own, and a permutation keeps them apart.
                    let to = unsafe { workspace.write(step * self.stride, self.stride) };
                    for (column, to) in to.iter_mut().enumerate() {
                        *to = if column < self.count {
                            values[row * row_stride + column * column_stride]
                        } else {
                            T::ZERO
                        };
                        finite &= to.is_finite();
                    }
                }
            }
            if !finite {
                all_finite.store(false, Relaxed);
            }
        });
        all_finite.into_inner()
    }

    fn store(&self, workspace: &[T], x: Shared<T>, layout: Layout, unpermute: bool) {
        let Layout { row_stride, column_stride, .. } = layout;
        self.for_each_piece(|rows| {
            // SAFETY: each piece has rows of its own, and no two entries of `x` share a place.
            let x = unsafe { &x.cells()[self.first * column_stride..] };
            if self.stride == 1 {
                for (&step, row) in
                    self.solver.plan.permutation.position()[rows.clone()].iter().zip(rows)
                {
                    x[row * row_stride].set(workspace[if unpermute { step as usize } else { row }]);
                }
            } else {
                for row in rows {
                    let step = self.step(workspace.as_ptr(), row, unpermute);
                    for (column, &value) in
                        workspace[step * self.stride..][..self.count].iter().enumerate()
                    {
                        x[row * row_stride + column * column_stride].set(value);
                    }
                }
            }
        });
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
