//! A factorization with threshold pivoting, as its callers see it. `attempts` has what it does.

use cholla_kernels::{Pivots, Real, Scalar};
use cholla_scheduler::RunOptions;
use cholla_support::system_memory::MemoryLimit;

use super::Factor;
use super::attempts::Attempts;
use crate::balance::{Matching, Shifted};
use crate::factorize::{DelayBuffers, ThresholdPivoting};
use crate::plan::Matrix;
use crate::store::Interchanges;
use crate::{Error, Result};

/// How a matrix is scaled, from the cheapest way to the one that saves most delays.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Balancing {
    /// By the greatest entry of each row.
    Maxima,
    /// By that, and then by the sum of each row.
    Sums,
    /// By a matching.
    Matching,
}

/// The last rows of a factorization that stops before them, as [`Factor::factorize_before`] does.
pub struct Kept<'a, T> {
    /// Their first column of L, where a panel must start.
    pub first: usize,
    /// The numbers of A, with zeros in the kept rows and columns. The scaling and the rank are those of this matrix.
    pub interior: &'a [T],
    /// It receives their Schur complement, by columns. That has no meaning if a pivot is null.
    pub complement: &'a mut [T],
}

impl<T: Scalar> Factor<T> {
    /// Factors a matrix that may be indefinite or singular, and returns the operations that delays have added. The factor must
    /// have signs. A `matching` of this matrix saves finding one. An entry that is not finite gives [`Error::PivotOverflow`].
    pub fn factorize_pivoted(
        &mut self,
        (a, kept): (Matrix<T>, Option<&mut Kept<T>>),
        pivoting: ThresholdPivoting<T::Real>,
        (balancing, matching): (Balancing, Option<&Matching>),
        options: RunOptions,
    ) -> Result<f64> {
        self.invalidate();
        let mut buffers =
            self.delay_buffers.take().map_or_else(|| DelayBuffers::new(&self.store.plan), Ok)?;
        let (end, values) =
            kept.as_ref().map_or((a.pattern.order(), a.values), |kept| (kept.first, kept.interior));
        let interior = Shifted { a: Matrix { values, ..a }, shifts: pivoting.shifts };
        let complement = kept.map(|kept| &mut *kept.complement);
        let attempts = Attempts {
            factor: self,
            a,
            interior,
            end,
            complement,
            pivoting,
            buffers: &mut buffers,
            options,
        };
        let result = attempts.factorize(balancing, matching);
        if result.is_ok() {
            self.delay_buffers = Some(buffers);
        } else {
            self.invalidate();
            self.workspace.release_fronts();
            self.store.pivoted.iter_mut().for_each(|pivoted| pivoted.release());
        }
        result
    }

    /// The null pivots of a factor with threshold pivoting.
    pub fn null_pivots(&self) -> usize {
        self.null
    }

    /// The least and the greatest reciprocal root of a pivot, on which a solve's threshold for negligible numbers depends.
    pub fn pivot_range(&self) -> Result<[f64; 2]> {
        self.pivots()
            .map(|pivots| [pivots.least_reciprocal, pivots.greatest_reciprocal].map(Real::to_f64))
    }

    /// Makes it the factor with these interchanges, which must have been checked, and with the columns that `fill` gives
    /// in the form of [`PanelStore::export`](crate::PanelStore::export). Its signs must be set already.
    pub fn import_pivoted<E: From<Error>>(
        &mut self,
        (saved, range): (&Interchanges<T>, [f64; 2]),
        limit: &MemoryLimit,
        fill: &mut dyn FnMut(&mut [T]) -> Result<(), E>,
    ) -> Result<(), E> {
        self.invalidate();
        self.store.import_pivoted((saved, limit), fill)?;
        self.null = 0;
        self.store.for_each_block(&mut |block, _| self.null += usize::from(block.size() == 0.0));
        let [least_reciprocal, greatest_reciprocal] = range.map(Real::nearest);
        self.pivots = Some(Pivots { least_reciprocal, greatest_reciprocal, ..Pivots::default() });
        Ok(())
    }
}
