//! Moving columns between the caller's memory and the workspace, where they lie side by side in
//! elimination order. The rows of a factor with threshold pivoting are scaled on the way.

use std::ops::Range;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use cholla_kernels::magnitude::are_finite;
use cholla_kernels::{Real, Scalar, magnitude, prefetch};
use cholla_support::{DenseLayout, Shared};

use super::scaling::are_ordinary;
use super::{Solver, Stages};
use crate::underflow::two_to;

/// The least scalars that one piece of a permutation moves: about 5 µs of work.
const LEAST_PIECE: usize = 1 << 12;

/// The most pieces for each thread. Long pieces keep the caller's columns streaming.
const PIECES_FOR_A_THREAD: usize = 4;

/// How many scalars lie between a prefetch and its use, in a gather or along a column.
const SCALARS_AHEAD: usize = 96;

/// How many rows lie between a prefetch of the workspace and its use.
const ROWS_AHEAD: usize = 24;

/// Multiplies by two to an exponent.
#[inline(always)]
fn scaled<T: Scalar>(value: T, exponent: i16) -> T {
    value.scale(Real::nearest(magnitude::two_to(exponent.into())))
}

/// The four rows that are looked at for zeros.
pub(super) fn sampled_rows(order: usize) -> impl Iterator<Item = usize> {
    (0..4).map(move |k| (order - 1) * k / 3)
}

/// `count` of the caller's columns from `first`, in workspace rows of `stride` scalars.
pub(super) struct Pass<'a, T: Scalar> {
    pub solver: &'a Solver<'a, T>,
    /// The column of L for each of the caller's rows. On a rank those are the rows that have their home there.
    pub position: &'a [u32],
    /// Whether the sampled rows have a zero, if that is known from other ranks.
    pub has_zeros: Option<bool>,
    pub first: usize,
    pub count: usize,
    pub stride: usize,
    pub serial: bool,
    /// The workspace holds the caller's numbers times two to this.
    pub exponent: f64,
}

impl<T: Scalar> Pass<'_, T> {
    fn for_each_piece(&self, body: impl Fn(Range<usize>) + Sync) {
        let (order, threads) = (self.position.len(), self.solver.executor.threads());
        let rows = order.div_ceil(PIECES_FOR_A_THREAD * threads).max(LEAST_PIECE / self.stride);
        let pieces = order.div_ceil(rows);
        self.solver.executor.enter(self.serial || pieces == 1, |worker| {
            worker.team(pieces, |piece, _| body(piece * rows..order.min((piece + 1) * rows)));
        });
    }

    /// Whether there is a zero in the [sampled rows](sampled_rows).
    pub fn has_zeros(&self, (values, layout): (&[T], DenseLayout)) -> bool {
        let has_zero = |column| {
            sampled_rows(layout.rows).any(|row| values[layout.offset(row, column)] == T::ZERO)
        };
        self.has_zeros.unwrap_or_else(|| (self.first..self.first + self.count).any(has_zero))
    }

    /// Fills the workspace, and tells whether all numbers [are ordinary](are_ordinary).
    ///
    /// One column is gathered, so that no two threads write one cache line. Several are read in the
    /// caller's order, since it is cheaper to scatter one row of the workspace than to gather many.
    pub fn load(
        &self,
        (values, layout): (&[T], DenseLayout),
        workspace: &mut [T],
        Stages { permute, sweeps, .. }: Stages,
    ) -> bool {
        let order = self.solver.plan().permutation.order();
        let DenseLayout { row_stride, column_stride, .. } = layout;
        let values = &values[self.first * column_stride..];
        let (workspace, all_ordinary) = (Shared::new(workspace), AtomicBool::new(true));
        let least = self.solver.least_ordinary(sweeps, self.exponent);
        let up = two_to::<T>(self.exponent);
        let pivoted = self.solver.store.pivoted.as_ref().filter(|_| permute);
        self.for_each_piece(|rows| {
            let mut is_ordinary = true;
            if self.stride == 1 && self.solver.plan().rank.is_none() {
                // SAFETY: each piece has rows of its own.
                let to = unsafe { workspace.write(rows.start, rows.len()) };
                let at = |row: usize| if permute { order[row] as usize } else { row };
                for (to, row) in to.iter_mut().zip(rows.clone()) {
                    let later = at((row + SCALARS_AHEAD).min(rows.end - 1));
                    prefetch(values.as_ptr().wrapping_add(later * row_stride));
                    *to = values[at(row) * row_stride].scale(up);
                }
                if let Some(pivoted) = pivoted {
                    let scales = &pivoted.scales[rows];
                    to.iter_mut().zip(scales).for_each(|(to, &scale)| *to = to.scale(scale));
                }
                is_ordinary = are_ordinary(to, least);
            } else {
                // A row is tested one step later, since a vector load would wait for the scalar stores.
                let mut previous: &[T] = &[];
                for row in rows {
                    let workspace_row = self.workspace_row(workspace.address(0), row, permute);
                    // SAFETY: each piece has rows of its own, and a permutation keeps them apart.
                    let to = unsafe { workspace.write(workspace_row * self.stride, self.stride) };
                    let (to, padding) = to.split_at_mut(self.count);
                    let from = &values[row * row_stride..];
                    self.prefetch_columns(from.as_ptr(), row, layout);
                    let exponent = pivoted.map(|pivoted| pivoted.exponents[row]);
                    for (column, to) in to.iter_mut().enumerate() {
                        let value = from[column * column_stride].scale(up);
                        *to = exponent.map_or(value, |exponent| scaled(value, exponent));
                    }
                    is_ordinary &= are_ordinary(std::mem::replace(&mut previous, to), least);
                    padding.iter_mut().for_each(|value| *value = T::ZERO);
                }
                is_ordinary &= are_ordinary(previous, least);
            }
            all_ordinary.fetch_and(is_ordinary, Relaxed);
        });
        all_ordinary.into_inner()
    }

    /// Empties the workspace, and tells whether every number was finite.
    pub fn store(
        &self,
        workspace: &[T],
        (x, layout): (&mut [T], DenseLayout),
        unpermute: bool,
    ) -> bool {
        assert!(layout.is_distinct());
        let (x, down) = (Shared::new(x), two_to::<T>(-self.exponent));
        let DenseLayout { row_stride, column_stride, .. } = layout;
        let all_finite = AtomicBool::new(true);
        let exponents = self.solver.store.exponents().filter(|_| unpermute);
        self.for_each_piece(|rows| {
            // SAFETY: each piece has rows of its own, and no two entries of `x` have the same offset.
            let x = unsafe { &x.cells()[self.first * column_stride..] };
            let mut finite = true;
            if self.stride == 1 {
                let position = self.position;
                let at = |row: usize| if unpermute { position[row] as usize } else { row };
                for row in rows.clone() {
                    let later = at((row + SCALARS_AHEAD).min(rows.end - 1));
                    prefetch(workspace.as_ptr().wrapping_add(later));
                    let value = workspace[at(row)].scale(down);
                    let value = exponents.map_or(value, |exponents| scaled(value, exponents[row]));
                    x[row * row_stride].set(value);
                    finite &= value.is_finite();
                }
            } else {
                for row in rows {
                    let workspace_row = self.workspace_row(workspace.as_ptr(), row, unpermute);
                    let from = &workspace[workspace_row * self.stride..][..self.count];
                    let x = &x[row * row_stride..];
                    self.prefetch_columns(x.as_ptr().cast(), row, layout);
                    if let Some(exponents) = exponents {
                        for (column, &value) in from.iter().enumerate() {
                            let value = scaled(value.scale(down), exponents[row]);
                            x[column * column_stride].set(value);
                            finite &= value.is_finite();
                        }
                        continue;
                    }
                    for (column, &value) in from.iter().enumerate() {
                        x[column * column_stride].set(value.scale(down));
                    }
                    finite &= are_finite(from);
                }
            }
            all_finite.fetch_and(finite, Relaxed);
        });
        all_finite.into_inner()
    }

    /// Fetches ahead in an eighth of the caller's columns, so that eight rows fetch in all of them.
    #[inline(always)]
    fn prefetch_columns(&self, first: *const T, row: usize, layout: DenseLayout) {
        let ahead = first.wrapping_add(SCALARS_AHEAD.wrapping_mul(layout.row_stride));
        for column in (row % 8..self.count).step_by(8) {
            prefetch(ahead.wrapping_add(column * layout.column_stride));
        }
    }

    /// The workspace row of one of the caller's rows. It also fetches that of a later one.
    #[inline(always)]
    fn workspace_row(&self, workspace: *const T, row: usize, permuted: bool) -> usize {
        let position = self.position;
        if !permuted {
            return row;
        }
        if let Some(&later) = position.get(row + ROWS_AHEAD) {
            prefetch(workspace.wrapping_add(later as usize * self.stride));
            prefetch(workspace.wrapping_add((later as usize + 1) * self.stride - 1));
        }
        position[row] as usize
    }
}
