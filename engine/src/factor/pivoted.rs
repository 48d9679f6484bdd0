//! A factorization with threshold pivoting, and the choice of its scaling.
//!
//! Equilibration can hide a good pivot among small entries. So before any pivot is called null, the matrix is factored again under
//! the scaling of a matching. If that scales rows far down, it must also prove stable in the units of A.

use cholla_kernels::magnitude::{infinity_norm, modulus};
use cholla_kernels::{Pivots, Real, Scalar, random_entry};
use cholla_scheduler::RunOptions;
use cholla_support::system_memory::MemoryLimit;
use cholla_support::{DenseLayout, Shared, memory};

use super::Factor;
use crate::balance::{Depth, Equilibration, Matching, Shifted, scale_kept_rows};
use crate::factorize::{
    self, DelayBuffers, Delays, Factorization, Pivoting, Selection, TaskGraph, ThresholdPivoting,
};
use crate::plan::Matrix;
use crate::solve::Stages;
use crate::store::Interchanges;
use crate::underflow::{RowScales, threshold};
use crate::{Error, Result, check_finite};

/// A column of the scaled matrix is null if no entry exceeds so many ε.
const NULL_COLUMN: f64 = 4.0;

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
        let result =
            self.scale_and_run((a, kept), pivoting, (balancing, matching), &mut buffers, options);
        if result.is_ok() {
            self.delay_buffers = Some(buffers);
        } else {
            self.invalidate();
            self.workspace.release_fronts();
            self.store.pivoted.iter_mut().for_each(|pivoted| pivoted.release());
        }
        result
    }

    fn scale_and_run(
        &mut self,
        (a, mut kept): (Matrix<T>, Option<&mut Kept<T>>),
        pivoting: ThresholdPivoting<T::Real>,
        (balancing, matching): (Balancing, Option<&Matching>),
        buffers: &mut DelayBuffers<T>,
        options: RunOptions,
    ) -> Result<f64> {
        let (first_kept, values) =
            kept.as_ref().map_or((a.pattern.order(), a.values), |kept| (kept.first, kept.interior));
        let (plan, executor, shifted) = (
            self.store.plan.clone(),
            self.executor.clone(),
            Shifted { a: Matrix { values, ..a }, shifts: pivoting.shifts },
        );
        let matched = |depth| {
            executor.enter(plan.is_one_task(), |worker| {
                Matching::at_depth(shifted, depth, worker, options.progress)
            })
        };
        let exponents = &mut self.store.enable_pivoting()?.exponents;
        let mut workspace = self.pool.take(Equilibration::workspace_len(a))?;
        // Whether no matching would scale it otherwise.
        let mut is_final = executor.enter(plan.is_one_task(), |worker| -> Result<bool> {
            let mut equilibration = Equilibration::new(shifted, exponents, &mut workspace);
            if equilibration.by_diagonal(&plan, worker) {
                return Ok(true);
            }
            if balancing != Balancing::Matching {
                equilibration.by_maxima(worker)?;
            }
            if balancing == Balancing::Sums {
                equilibration.by_sums(worker);
            }
            Ok(false)
        })?;
        self.pool.put(workspace);
        if !is_final && balancing == Balancing::Matching {
            let found = matching.is_none().then(|| matched(Depth::Safe)).transpose()?;
            if let Some(matching) = matching.or(found.as_ref()) {
                exponents.copy_from_slice(&matching.exponents);
                is_final = !matching.is_deep;
            }
        }
        let added = self.run_pivoted((a, kept.as_deref_mut()), pivoting, buffers, options)?;
        if is_final || self.null == 0 {
            return Ok(added);
        }

        let (Matching { mut exponents, is_deep, .. }, null) =
            (matched(Depth::Greatest)?, self.null);
        std::mem::swap(&mut self.store.enable_pivoting()?.exponents, &mut exponents);
        let again = self.run_pivoted((a, kept.as_deref_mut()), pivoting, buffers, options)?;
        if !is_deep || self.null < null && self.is_stable(shifted, first_kept)? {
            return Ok(again);
        }
        self.store.enable_pivoting()?.exponents = exponents;
        self.run_pivoted((a, kept), pivoting, buffers, options)
    }

    /// Whether a solve for a random solution keeps two thirds of the digits in its normwise backward error. The unknowns
    /// from column `first_kept` on are zero.
    fn is_stable(&self, Shifted { a, shifts }: Shifted<T>, first_kept: usize) -> Result<bool> {
        let (order, mirror) = (a.pattern.order(), self.store.mirror());
        let add_product = |x: &[T], y: &mut [T]| {
            a.pattern.for_each_used_entry(0..order, |position, row, column| {
                let (entry, row, column) =
                    (a.values[position as usize], row as usize, column as usize);
                y[row] += entry * x[column];
                y[column] += if row == column { T::ZERO } else { mirror.of(entry) * x[row] };
            });
            shifts
                .into_iter()
                .flatten()
                .enumerate()
                .for_each(|(row, &shift)| y[row] += x[row].scale(shift));
        };
        let (mut x, mut b) = (
            memory::collect((0..order).map(|row| T::from_f64(random_entry(row))))?,
            memory::zeroed(order)?,
        );
        add_product(&x, &mut b);
        x.iter_mut().zip(&b).for_each(|(x, &b)| *x = -b);
        let solver = self.solver()?;
        match solver.solve_columns(&mut x, Stages::FORWARD).and_then(|()| {
            x[first_kept..].fill(T::ZERO);
            solver.solve_columns(&mut x, Stages::BACKWARD)
        }) {
            Err(Error::NotFinite { .. }) => return Ok(false),
            other => other?,
        }
        let size = infinity_norm(a.values).max(shifts.map_or(0.0, infinity_norm))
            * infinity_norm(&x)
            + infinity_norm(&b);
        add_product(&x, &mut b);
        Ok(b.iter()
            .all(|&residual| modulus(residual) <= T::Real::EPSILON.to_f64().powf(2.0 / 3.0) * size))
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

    /// Runs the tasks under the store's scaling, and counts the null pivots. Returns the operations that delays have added.
    fn run_pivoted(
        &mut self,
        (a, mut kept): (Matrix<T>, Option<&mut Kept<T>>),
        pivoting: ThresholdPivoting<T::Real>,
        buffers: &mut DelayBuffers<T>,
        mut options: RunOptions,
    ) -> Result<f64> {
        let plan = self.store.plan.clone();
        let pivoted = self.store.enable_pivoting()?;
        pivoted.mirror = pivoting.mirror;
        let (mut selection, mut panels, mut beside) = (Selection::All, plan.panels.len(), 0);
        if let Some(Kept { first, complement, .. }) = &mut kept {
            scale_kept_rows(&plan, a, *first, &mut pivoted.exponents);
            (panels, beside) = (plan.panels.starting_from(*first), size_of_val(*complement) as u64);
            selection = Selection::Before(panels, Shared::new(complement));
        }
        pivoted.restart(&plan);
        let spread = self.store.spread();
        let negligible =
            threshold::<T>(RowScales { least: 0.0, greatest: spread }.log_fraction::<T>());
        let null = pivoting.null.unwrap_or(NULL_COLUMN * T::Real::EPSILON.to_f64());
        let delays = buffers.start(
            pivoting,
            (null, negligible),
            self.store.bytes_in_use() + beside,
            options.progress,
        );
        let (l, input) = (self.store.share(), (a.values, negligible));
        let mut factorization =
            Factorization::new(l, input, Pivoting::Positive, selection, &self.workspace);
        factorization.delays = Some(delays);
        options.serial |= plan.is_serial();
        factorize::run(
            std::slice::from_ref(&factorization),
            TaskGraph::Copies(plan.dag()),
            &self.executor,
            options,
        )?;
        let (mut summary, added) = (
            factorization.summary(),
            factorization.delays.as_ref().map_or(0.0, Delays::added_work),
        );
        summary.pivots.include(T::Real::ONE);
        self.pivots = Some(summary.pivots);
        self.null =
            summary.null + if pivoting.null.is_none() { self.find_null_pivots(panels)? } else { 0 };
        if let Some(Kept { first, complement, .. }) = kept.filter(|_| self.null == 0) {
            let count = a.pattern.order() - *first;
            check_finite(
                (complement, DenseLayout::column_major(count, count)),
                "the Schur complement",
            )?;
        }
        Ok(added)
    }
}
