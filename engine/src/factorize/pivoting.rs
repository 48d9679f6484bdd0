//! The pivot strategies. Every diagonal block on the CPU that keeps its order is factored by the one function here.
//! Threshold pivoting is in `threshold`.

use std::ops::Range;

use cholla_kernels::{
    Assembled, Diagonal, Panel, Pivot, PivotRule, Real, Scalar, Shape, factor_column,
};

use super::driver::{ReadyTask, Record};
use crate::Error;

/// How the pivots of a diagonal block are chosen.
#[derive(Clone, Copy)]
pub enum Pivoting<'a, R> {
    /// Each is taken in turn, and must be positive.
    Positive,
    /// Each is taken in turn, and a rule accepts it, refuses it or marks it as null. The matrix may be
    /// scaled, so the rule must decide only by the ratio of a pivot to its diagonal entry.
    Semidefinite(&'a PivotRule<'a, R>),
    /// Each is taken in turn with either sign, and a rule in the units of A accepts, replaces or refuses it.
    Static(&'a PivotRule<'a, R>),
}

impl<R> Pivoting<'_, R> {
    /// Whether the matrix must be positive definite. Only then is it tested for singularity, and only
    /// then can a GPU, which calls its library's potrf, share the work.
    pub(crate) fn is_definite(&self) -> bool {
        matches!(self, Self::Positive)
    }

    /// Whether it chooses the same pivots after the rows are scaled by powers of two.
    pub(crate) fn allows_scaling(&self) -> bool {
        !matches!(self, Self::Static(_))
    }
}

/// Why a task stops early.
pub(super) enum Stop<R> {
    /// The first pivot that is refused. The run goes on.
    Refused(Pivot<R>),
    /// The run ends.
    Failed(Box<Error>),
}

impl<R> From<Pivot<R>> for Stop<R> {
    fn from(pivot: Pivot<R>) -> Self {
        Self::Refused(pivot)
    }
}

impl<R> From<Error> for Stop<R> {
    fn from(error: Error) -> Self {
        Self::Failed(Box::new(error))
    }
}

pub(super) type PivotResult<T> = Result<(), Stop<<T as Scalar>::Real>>;

impl<T: Scalar> ReadyTask<'_, T> {
    /// Factors and stores the first `shape.height` rows of the task's panel, which have had all their
    /// updates. `entries` is the diagonal of A. With `IS_COLUMN` it works in scalars.
    #[inline(always)]
    pub(super) fn factor_diagonal_block<const IS_COLUMN: bool>(
        &self,
        panel: usize,
        (block, shape): (Assembled<T>, Shape),
        entries: &[T::Real],
        Record { pivots, probe, .. }: &mut Record<T>,
    ) -> PivotResult<T> {
        let (info, kernels) = (self.l.plan.panels.infos[panel], self.l.kernels);
        let rule = match self.pivoting {
            Pivoting::Positive => None,
            Pivoting::Semidefinite(rule) | Pivoting::Static(rule) => Some(rule),
        };
        // SAFETY: the task owns these rows, and so the signs.
        let (factored, negative) =
            unsafe { (self.l.rows_mut(panel, shape, 0), self.l.signs_mut(info)) };
        let (first_column, negligible) = (info.first_column(), self.negligible);
        let diagonal = &mut Diagonal { first_column, entries, pivots, rule, negative, negligible };
        let below = self.l.plan.panels.below(info);
        if !IS_COLUMN && shape.packed {
            kernels.potrf(block, shape, factored, diagonal)?;
            if let Some(probe) = probe {
                let first_rows = Panel { shape, values: factored };
                probe.first_rows(kernels, info, (first_rows, below), diagonal);
            }
            return Ok(());
        }
        // The kernels of a narrow panel take the probe through it while it is in their registers.
        let mut substitution = probe.as_ref().map(|probe| probe.for_narrow_panel(info, below));
        if IS_COLUMN {
            factor_column(block.values, factored, diagonal, substitution.as_mut())?;
        } else {
            kernels.potrf_with_probe(block, shape, factored, diagonal, substitution.as_mut())?;
        }
        if let (Some(squares), Some(probe)) = (substitution.map(|done| done.squares), probe) {
            probe.squares += squares.to_f64();
        }
        Ok(())
    }

    /// Solves for the `rows` of a later block of a panel, and stores them. Returns the first block, of the shape `top`, and those rows.
    ///
    /// # Safety
    /// The task must own the block, and the first block must be factored.
    pub(super) unsafe fn solve_block(
        &self,
        panel: usize,
        (rows, block): (Range<usize>, Assembled<T>),
        top: Shape,
    ) -> (Panel<'_, T>, &[T]) {
        let (info, own) = (self.l.plan.panels.infos[panel], Shape { height: rows.end, ..top });
        // SAFETY: the caller vouches for both.
        let (top, negative, factored) = unsafe {
            (self.l.panel(panel, top), self.l.signs(info), self.l.rows_mut(panel, own, rows.start))
        };
        self.l.kernels.trsm(
            block,
            rows.len(),
            top,
            negative.unwrap_or(&[]),
            self.negligible,
            factored,
        );
        (top, factored)
    }
}
