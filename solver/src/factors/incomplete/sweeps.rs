//! z = Pᵀ·L⁻ᴴ·L⁻¹·P·r, by blocks of rows. The permutations are part of the two sweeps.

use std::cell::Cell;
use std::convert::Infallible;
use std::ops::Range;

use cholla_kernels::prefetch;
use cholla_kernels::vectors::RowEntries;
use cholla_support::Shared;

use super::IncompleteCholesky;
use crate::accuracy::{SolveInPlace, System, WithSystem, solve_out_of_place};
use crate::{AsDense, DenseMut, DenseRef, Error, MatrixRef, Result, Scalar};

/// How many rows lie between a prefetch of r or z and its use.
const ROWS_AHEAD: usize = 48;

impl<T: Scalar> SolveInPlace<T> for IncompleteCholesky<T> {
    type Matrix<'a> = MatrixRef<'a, T>;

    fn apply_inverse(&self, b: Option<DenseRef<T>>, x: DenseMut<T>) -> Result<()> {
        solve_out_of_place(self.order(), b, x, &|b, mut x| {
            for column in 0..b.columns() {
                x.with_column(column, |x| self.apply_preconditioner(&b.column(column)?, x))?;
            }
            x.as_dense().check_finite("the solution")
        })
    }

    fn with_system(&self, a: MatrixRef<T>, body: WithSystem<T>) -> Result<()> {
        System::of_matrix(&self.pattern, self.executor.inner(), a, &[], body)
    }

    fn is_exact(&self) -> bool {
        false
    }

    fn apply_preconditioner(&self, r: &[T], z: &mut [T]) -> Result<()> {
        self.shift.ok_or(Error::InvalidFactor)?;
        Error::check_size("rows of the right-hand side", self.order(), r.len())?;
        Error::check_size("rows of the solution", self.order(), z.len())?;
        let mut workspace = self.pool.take(self.order())?;
        let (blocks, x, z) = (&self.blocks, Shared::new(&mut workspace), Shared::new(z));
        // Nothing can fail, and nothing cancels a solve.
        let _ = self.executor.inner().run(&blocks.solve_dag, self.options(), |task, _| {
            // SAFETY: the scheduler calls this in the DAG's order; see "Who owns what". The
            // permutation gives each row its own entry of z.
            let (x, z) = unsafe { (x.cells(), z.cells()) };
            match task.checked_sub(blocks.len()) {
                None => self.forward(blocks.rows(task), r, x),
                Some(block) => self.backward(blocks.rows(block), x, z),
            }
            Ok::<(), Infallible>(())
        });
        self.pool.put(workspace);
        Ok(())
    }
}

impl<T: Scalar> IncompleteCholesky<T> {
    #[inline(never)]
    fn forward(&self, rows: Range<usize>, r: &[T], x: &[Cell<T>]) {
        let (pattern, order) = (&self.blocks.lower, &self.blocks.order[rows.clone()]);
        let (starts, diagonal) =
            (&pattern.starts[rows.start..=rows.end], &self.diagonal[rows.clone()]);
        let range = starts[0] as usize..starts[rows.len()] as usize;
        let (mut entries, own) = (RowEntries::new(&pattern.columns, &self.lower, range), &x[rows]);
        for row in 0..own.len() {
            if let Some(&later) = order.get(row + ROWS_AHEAD) {
                prefetch(r.as_ptr().wrapping_add(later as usize));
            }
            let sum = entries.first_times((starts[row + 1] - starts[row]) as usize, |j| x[j].get());
            own[row].set((r[order[row] as usize] - sum).scale(diagonal[row].re()));
        }
    }

    #[inline(never)]
    fn backward(&self, rows: Range<usize>, x: &[Cell<T>], z: &[Cell<T>]) {
        let (pattern, order) = (&self.blocks.upper, &self.blocks.order[rows.clone()]);
        let (starts, diagonal) =
            (&pattern.starts[rows.start..=rows.end], &self.diagonal[rows.clone()]);
        let range = starts[0] as usize..starts[rows.len()] as usize;
        let (mut entries, own) = (RowEntries::new(&pattern.columns, &self.upper, range), &x[rows]);
        for row in (0..own.len()).rev() {
            if let Some(&later) = order.get(row.wrapping_sub(ROWS_AHEAD)) {
                prefetch(z.as_ptr().wrapping_add(later as usize));
            }
            let sum = entries.last_times((starts[row + 1] - starts[row]) as usize, |j| x[j].get());
            own[row].set((own[row].get() - sum).scale(diagonal[row].re()));
            z[order[row] as usize].set(own[row].get());
        }
    }
}
