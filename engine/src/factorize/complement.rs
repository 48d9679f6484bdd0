//! The panels that a stopped factorization keeps. They take the updates of all the others and none from
//! each other, and so hold the Schur complement S = A₂₂ − L₂₁·L₂₁ᴴ. It is never factored, so it may be
//! singular or indefinite.
//!
//! The identity is stored as L₂₂. A forward sweep then condenses a right-hand side, and a backward sweep
//! expands a solution.

use std::ops::Range;

use cholla_kernels::{Assembled, Scalar, Shape};

use super::driver::{ReadyTask, Selection};

impl<T: Scalar> ReadyTask<'_, T> {
    /// Writes the task's rows of a kept panel, which have had all their updates, to both triangles of S.
    #[cold]
    pub(super) fn keep(&self, panel: usize, rows: Range<usize>, block: Assembled<T>) {
        let Selection::Before(first_kept, complement) = self.selection else {
            unreachable!("no panel is kept")
        };
        let (panels, lanes) = (&self.l.plan.panels, self.l.kernels.lanes());
        let (info, first) = (panels.infos[panel], panels.infos[first_kept].first_column());
        let (order, left) = (panels.order() - first, info.first_column() - first);
        let shape = Shape { height: rows.end, ..info.shape() };
        // SAFETY: the task owns these rows. Blocks have no entry in common, and so neither have their mirror images.
        let (complement, l) =
            unsafe { (complement.cells(), self.l.rows_mut(panel, shape, rows.start)) };
        l.fill(T::ZERO);
        for relative in rows.clone() {
            let row = panels.row(info, relative) as usize - first;
            for column in 0..info.width().min(relative + 1) {
                let value = block.values[column * block.stride + relative - rows.start];
                if column == relative {
                    complement[row * order + row].set(T::from_real(value.re()));
                    l[shape.index(column, column, lanes)] = T::ONE;
                } else {
                    complement[(left + column) * order + row].set(value);
                    complement[row * order + left + column].set(value.conj());
                }
            }
        }
    }
}
