//! The panels that a stopped factorization keeps. They take the updates of all the others and none from
//! each other, and so hold the Schur complement S = A₂₂ − L₂₁·D·L₂₁ᴴ. It is never factored, so it may be
//! singular or indefinite.
//!
//! The identity is stored as L₂₂. A forward sweep then condenses a right-hand side, and a backward sweep
//! expands a solution. Under threshold pivoting both work in scaled units, but S is in those of A.

use std::ops::Range;

use cholla_kernels::magnitude::{Scale, exponent, nearest};
use cholla_kernels::{Assembled, Mirror, Real, Scalar, Shape};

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
        let mirror = self.delays.as_ref().map_or(Mirror::Conjugate, |delays| delays.options.mirror);
        let unscaled = |value: T, row: usize, column: usize| {
            let of = |index: usize| exponent(self.l.scales[first + index].to_f64());
            if self.delays.is_none() {
                value
            } else {
                nearest(Scale::new(-of(row) - of(column)).of(value))
            }
        };
        for relative in rows.clone() {
            let row = panels.row(info, relative) as usize - first;
            for column in 0..info.width().min(relative + 1) {
                let value = block.values[column * block.stride + relative - rows.start];
                let value = unscaled(value, row, left + column);
                if column == relative {
                    let is_real = mirror == Mirror::Conjugate;
                    complement[row * order + row].set(if is_real {
                        T::from_real(value.re())
                    } else {
                        value
                    });
                    l[shape.index(column, column, lanes)] = T::ONE;
                } else {
                    complement[(left + column) * order + row].set(value);
                    complement[row * order + left + column].set(mirror.of(value));
                }
            }
        }
    }
}
