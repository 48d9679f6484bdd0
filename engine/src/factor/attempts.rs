//! The runs that make one factorization with threshold pivoting. Most matrices take one. Four things lead to another:
//!
//! - **A null pivot.** Equilibration can hide a good pivot among small entries. So the matrix is factored again under the scaling of a
//!   matching that starts from the units of its own rows. That factor stands if it is stable in the units of A and has no lower rank.
//! - **A null vector that leaves no small pivot.** Its greatest row is left out; see `rank`.
//! - **Many null pivots in one front.** The bound for null columns is raised, and then the threshold; see `rank`.
//! - **A large backward error.** The threshold bounds the growth of each step but not of all, and a row that is scaled far down has
//!   large errors in the units of A. Where either may matter a solve is tried, and if it is poor the threshold is raised.

use cholla_kernels::magnitude::{infinity_norm, largest_part, modulus};
use cholla_kernels::{Real, Scalar, random_entry};
use cholla_scheduler::RunOptions;
use cholla_support::{DenseLayout, Shared, memory};

use super::Factor;
use super::pivoted::Balancing;
use super::rank::Remedy;
use crate::balance::{Depth, Equilibration, Matching, Shifted, scale_kept_rows};
use crate::factorize::{
    self, DelayBuffers, Delays, Factorization, Pivoting, Selection, TaskGraph, ThresholdPivoting,
};
use crate::plan::Matrix;
use crate::underflow::{RowScales, threshold};
use crate::{Result, check_finite};

/// A column of the scaled matrix is null if no entry exceeds so many ε.
const NULL_COLUMN: f64 = 4.0;

/// The greatest normwise backward error of a solve, in ε, in double and in single precision: 7e-12 and 1e-4.
const GREATEST_ERRORS: [f64; 2] = [32768.0, 1024.0];

/// A matching's scaling that gains no rank stands only within this fraction of that error.
const TIE: f64 = 1.0 / 32.0;

/// The greatest threshold. Above it a nonsingular front may have no pivot.
const STRICTEST: f64 = 0.5;

/// The most runs that leave out further rows. Each finds up to 16.
const MOST_RUNS: usize = 32;

/// One factorization.
pub(super) struct Attempts<'a, 'b, T: Scalar> {
    pub factor: &'a mut Factor<T>,
    pub a: Matrix<'b, T>,
    /// The matrix of the planned columns before `end`, which are those that are factored.
    pub interior: Shifted<'b, T>,
    pub end: usize,
    /// It receives the Schur complement on the others.
    pub complement: Option<&'a mut [T]>,
    pub pivoting: ThresholdPivoting<'b, T::Real>,
    pub buffers: &'a mut DelayBuffers<T>,
    pub options: RunOptions<'b>,
}

impl<T: Scalar> Attempts<'_, '_, T> {
    /// Returns the operations that delays and a raised threshold have added.
    pub fn factorize(
        mut self,
        mut balancing: Balancing,
        matching: Option<&Matching>,
    ) -> Result<f64> {
        let mut wasted = 0.0;
        loop {
            let is_unique = self.scale(balancing, matching)?;
            let mut added = self.run_to_rank()?;
            if self.factor.null > 0 && !is_unique {
                let (null, mut exponents) =
                    (self.factor.null, self.matching(Depth::Greatest)?.exponents);
                std::mem::swap(&mut self.factor.store.enable_pivoting()?.exponents, &mut exponents);
                let again = self.run_to_rank()?;
                let fraction = if self.factor.null < null { 1.0 } else { TIE };
                if self.factor.null <= null && self.is_stable(true, fraction)? {
                    return Ok(wasted + again);
                }
                self.factor.store.enable_pivoting()?.exponents = exponents;
                added = self.run_to_rank()?;
            }
            let (threshold, is_shallow) =
                (self.pivoting.threshold, is_unique || balancing == Balancing::Maxima);
            if !self.pivoting.is_checked
                || threshold == STRICTEST && is_shallow
                || self.is_stable(!is_shallow, 1.0)?
            {
                return Ok(wasted + added);
            }
            wasted += added + self.factor.store.plan.dag().total_cost();
            if threshold >= STRICTEST / 10.0 && !is_shallow {
                balancing = Balancing::Maxima;
            } else {
                self.raise_threshold();
            }
        }
    }

    fn raise_threshold(&mut self) {
        self.pivoting.threshold = STRICTEST.min(10.0 * self.pivoting.threshold);
    }

    fn matching(&self, depth: Depth) -> Result<Matching> {
        let (serial, progress) = (self.factor.store.plan.is_one_task(), self.options.progress);
        self.factor
            .executor
            .enter(serial, |worker| Matching::at_depth(self.interior, depth, worker, progress))
    }

    /// Sets the store's exponents. Returns whether they are those of a unit diagonal, which no units and no matching would change.
    fn scale(&mut self, balancing: Balancing, matching: Option<&Matching>) -> Result<bool> {
        let Factor { store, pool, executor, .. } = &mut *self.factor;
        let (plan, mut workspace) =
            (store.plan.clone(), pool.take(Equilibration::workspace_len(self.a))?);
        let mut equilibration = Equilibration::new(
            self.interior,
            &mut store.enable_pivoting()?.exponents,
            &mut workspace,
        );
        let is_unique = executor.enter(plan.is_one_task(), |worker| -> Result<bool> {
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
        pool.put(workspace);
        if !is_unique && balancing == Balancing::Matching {
            let found = matching.is_none().then(|| self.matching(Depth::Safe)).transpose()?;
            if let Some(matching) = matching.or(found.as_ref()) {
                self.factor.store.enable_pivoting()?.exponents.copy_from_slice(&matching.exponents);
            }
        }
        Ok(is_unique)
    }

    /// Whether a solve for a random solution has at most this `fraction` of the greatest backward error. It is not tried if the growth
    /// of the pivots and the scaling could not make that large. Only a scaling that `may_be_deep` takes a row far under its greatest entry.
    fn is_stable(&self, may_be_deep: bool, fraction: f64) -> Result<bool> {
        let (Shifted { a, shifts }, store) = (self.interior, &self.factor.store);
        let most =
            fraction * GREATEST_ERRORS[usize::from(size_of::<T::Real>() == size_of::<f32>())];
        let mut log_growth = -2.0 * self.factor.pivots()?.least_reciprocal.to_f64().log2();
        if may_be_deep {
            let least = store
                .exponents()
                .and_then(|all| all.iter().min())
                .map_or(0.0, |&least| least.into());
            log_growth += (-2.0 * least - largest_part(a.values).log2()).max(0.0);
        }
        // Errors of up to eight times this growth have been seen, and most are far smaller.
        if 4.0 * log_growth.exp2() <= most {
            return Ok(true);
        }
        let (order, mirror) = (a.pattern.order(), store.mirror());
        let (mut b, mut sums) = (memory::zeroed::<T>(order)?, memory::zeroed::<f64>(order)?);
        let mut add_product = |x: &[T], y: &mut [T]| {
            let mut add = |row: usize, column: usize, entry: T| {
                y[row] += entry * x[column];
                sums[row] += modulus(entry) / 2.0;
            };
            a.pattern.for_each_used_entry(0..order, |position, row, column| {
                add(row as usize, column as usize, a.values[position as usize]);
                if row != column {
                    add(column as usize, row as usize, mirror.of(a.values[position as usize]));
                }
            });
            shifts
                .into_iter()
                .flatten()
                .enumerate()
                .for_each(|(row, &shift)| add(row, row, T::from_real(shift)));
        };
        let mut x = memory::collect((0..order).map(|row| T::from_f64(random_entry(row))))?;
        add_product(&x, &mut b);
        x.iter_mut().zip(&b).for_each(|(x, &b)| *x = -b);
        if !self.factor.solve_before(&mut x, self.end, true)? {
            return Ok(false);
        }
        let load = infinity_norm(&b);
        add_product(&x, &mut b);
        let bound =
            most * T::Real::EPSILON.to_f64() * (infinity_norm(&sums) * infinity_norm(&x) + load);
        Ok(b.iter().all(|&residual| modulus(residual) <= bound))
    }

    /// Factors under the store's scaling, and counts the null pivots. Returns the operations that delays have added.
    fn run_to_rank(&mut self) -> Result<f64> {
        let (mut left_out, mut runs) = (Vec::new(), 1);
        let mut bound = self.pivoting.null.unwrap_or(NULL_COLUMN * T::Real::EPSILON.to_f64());
        let (mut added, mut probed) = self.run(&left_out, bound)?;
        while let Some(ratio) = probed {
            let may_be_stricter = self.pivoting.is_checked && self.pivoting.threshold < STRICTEST;
            let found = self.factor.find_null_pivots(self.end, ratio, (bound, may_be_stricter))?;
            self.factor.null += found.cleared;
            match found.remedy.filter(|_| runs < MOST_RUNS) {
                Some(Remedy::Bound(raised)) => bound = raised,
                Some(Remedy::StricterThreshold) => self.raise_threshold(),
                Some(Remedy::LeaveOut(columns)) => memory::extend(&mut left_out, &columns)?,
                None => break,
            }
            ((added, probed), runs) = (self.run(&left_out, bound)?, runs + 1);
        }
        if let Some(complement) = self.complement.as_deref().filter(|_| self.factor.null == 0) {
            let count = self.a.pattern.order() - self.end;
            check_finite(
                (complement, DenseLayout::column_major(count, count)),
                "the Schur complement",
            )?;
        }
        Ok(added)
    }

    /// Runs the tasks once, with zeros in the rows and columns that are `left_out`. A column within `bound` is null. Returns the
    /// operations that delays have added, and what the probe gave. There is none under a given threshold for null pivots.
    fn run(&mut self, left_out: &[u32], bound: f64) -> Result<(f64, Option<f64>)> {
        self.factor.release_workspaces();
        let (Factor { store, workspace, executor, pivots, null, probe, .. }, a) =
            (&mut *self.factor, self.a);
        let (plan, pivoting, mut options) = (store.plan.clone(), self.pivoting, self.options);
        store.start()?;
        let pivoted = store.enable_pivoting()?;
        pivoted.mirror = pivoting.mirror;
        let (mut selection, mut beside) = (Selection::All, 0);
        if let Some(complement) = self.complement.as_deref_mut() {
            scale_kept_rows(&plan, a, self.end, &mut pivoted.exponents);
            beside = size_of_val(complement) as u64;
            selection =
                Selection::Before(plan.panels.starting_from(self.end), Shared::new(complement));
        }
        pivoted.restart(&plan);
        let scales = memory::collect(left_out.iter().map(|&column| {
            std::mem::replace(&mut pivoted.scales[column as usize], T::Real::ZERO)
        }))?;
        let negligible =
            threshold::<T>(RowScales { least: 0.0, greatest: store.spread() }.log_fraction::<T>());
        let limits = (bound, negligible);
        let delays =
            self.buffers.start(pivoting, limits, store.memory_bytes() + beside, options.progress);
        let mut factorization = Factorization::new(
            store.share(),
            (a.values, negligible),
            Pivoting::Positive,
            selection,
            workspace,
        );
        factorization.delays = Some(delays);
        factorization.probe =
            pivoting.null.is_none().then(|| probe.start(&plan, executor.threads())).transpose()?;
        options.serial |= plan.is_serial();
        factorize::run(std::slice::from_ref(&factorization), TaskGraph::Own, executor, options)?;
        let (mut summary, added) = (
            factorization.summary(),
            factorization.delays.as_ref().map_or(0.0, Delays::added_work),
        );
        probe.is_zero |= summary.trace.is_some() && self.end == a.pattern.order();
        summary.pivots.include(T::Real::ONE);
        (*pivots, *null) = (Some(summary.pivots), summary.null);
        let pivoted = store.enable_pivoting()?;
        left_out
            .iter()
            .zip(scales)
            .rev()
            .for_each(|(&column, scale)| pivoted.scales[column as usize] = scale);
        self.factor.release_workspaces();
        Ok((added, summary.trace))
    }
}
