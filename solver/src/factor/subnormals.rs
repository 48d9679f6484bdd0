//! How a factorization keeps clear of subnormal numbers.
//!
//! Fill far from the diagonal often decays into them, and some processors are then a hundred times
//! slower, so they are flushed to zero. That is harmless unless a diagonal entry is nearly as small.
//! Such a matrix is scaled by powers of two to a diagonal near one, which changes no digit, and the
//! rows of its factor are scaled back.

use std::convert::Infallible;
use std::sync::{LazyLock, Mutex, PoisonError};

use cholla_kernels::PivotRule;
use cholla_kernels::magnitude::unit_scale;
use cholla_scheduler::{Dag, DagBuilder, RunOptions};
use cholla_support::Buffer;

use super::Factor;
use super::numeric::Outcome;
use super::storage::Storage;
use crate::matrix::AnalysedPattern;
use crate::plan::Plan;
use crate::{Real, Result, Scalar};

/// Work that has no DAG of its own is run as this one, since only a run can flush.
pub(super) static ONE_TASK: LazyLock<Dag> = LazyLock::new(|| {
    let mut dag = DagBuilder::new();
    dag.add_task(1.0);
    dag.build().expect("one task takes a few bytes")
});

/// The diagonal of S, and the numbers of S·A·S. Both are empty until a matrix needs them.
pub(super) type Equilibrated<T> = (Buffer<f64>, Buffer<T>);

/// The least diagonal entry beside which subnormal numbers do not matter.
pub(super) fn least_flushed_diagonal<T: Scalar>() -> T::Real {
    T::Real::MIN_POSITIVE / (T::Real::EPSILON * T::Real::EPSILON)
}

/// Whether flushing may have spoilt a factorization, so that it must be done again.
pub(crate) fn needs_subnormals<T: Scalar>(outcome: &Outcome<T::Real>, values: &[T]) -> bool {
    match outcome.failure {
        None => outcome.pivots.least_diagonal < least_flushed_diagonal::<T>(),
        // Which later pivots were reached is then a matter of timing, so the matrix decides.
        Some(_) => has_tiny(values),
    }
}

/// Whether a real part is under the least flushed diagonal, but not zero. The loop is vectorised.
fn has_tiny<T: Scalar>(values: &[T]) -> bool {
    let (zero, least) = (T::Real::ZERO, least_flushed_diagonal::<T>());
    let sizes = values.iter().map(|value| value.re().abs());
    sizes.fold(false, |any, size| any | ((zero < size) & (size < least)))
}

fn has_tiny_diagonal<T: Scalar>(pattern: &AnalysedPattern, values: &[T]) -> bool {
    let mut found = false;
    if has_tiny(values) {
        pattern.for_each_used_entry(0..pattern.order(), |position, row, column| {
            found |= row == column && has_tiny(&[values[position as usize]]);
        });
    }
    found
}

impl<T: Scalar> Factor<T> {
    /// Runs the plan in a way that loses nothing to underflow.
    pub(super) fn run_in_range(
        &mut self,
        values: &[T],
        rule: Option<&PivotRule<T::Real>>,
        options: RunOptions,
    ) -> Result<Outcome<T::Real>> {
        let flushing = RunOptions { ..options };
        // A rule would replace or pin a pivot that was flushed, and leave no sign of it.
        if rule.is_none() || !has_tiny_diagonal(self.analysis.pattern(), values) {
            let outcome = self.run(values, rule, flushing)?;
            if !needs_subnormals(&outcome, values) {
                return Ok(outcome);
            }
            options.trace.map(cholla_scheduler::Trace::take);
        }
        if self.storage.negative.is_some() {
            // The shifts and the replacements of an LDLᴴ are in the units of A itself.
            return self.run(values, rule, options);
        }
        let mut room = std::mem::take(&mut self.equilibrated);
        let outcome = self.run_equilibrated(values, rule, flushing, &mut room);
        self.equilibrated = room;
        outcome
    }

    /// The rule, if there is one, must judge a pivot only by its ratio to its diagonal entry.
    fn run_equilibrated(
        &mut self,
        values: &[T],
        rule: Option<&PivotRule<T::Real>>,
        options: RunOptions,
        (scales, scaled): &mut Equilibrated<T>,
    ) -> Result<Outcome<T::Real>> {
        let analysis = self.analysis.clone();
        let (plan, executor) = (analysis.plan(), analysis.executor());
        scales.grow(analysis.order())?;
        scaled.grow(values.len())?;
        executor.enter(true, |_| equilibrate(analysis.pattern(), values, scales, scaled));

        let mut outcome = self.run(scaled, rule, options)?;
        if let Some(pivot) = &mut outcome.failure {
            let scale = scales[plan.permutation.order()[pivot.column] as usize];
            pivot.value = T::Real::nearest(pivot.value.to_f64() / scale / scale);
            return Ok(outcome);
        }
        let storage = Mutex::new(&mut self.storage);
        let options = RunOptions { serial: true, ..RunOptions::default() };
        // The task cannot fail, and no progress counter can stop it.
        let _ = executor.run(&ONE_TASK, options, |_, _| {
            divide_rows(plan, &mut storage.lock().unwrap_or_else(PoisonError::into_inner), scales);
            Ok::<(), Infallible>(())
        });
        Ok(outcome)
    }
}

fn equilibrate<T: Scalar>(pattern: &AnalysedPattern, a: &[T], scales: &mut [f64], to: &mut [T]) {
    pattern.diagonal(a, scales);
    scales.iter_mut().for_each(|entry| *entry = unit_scale(entry.abs()));
    pattern.for_each_used_entry(0..pattern.order(), |position, row, column| {
        let [left, right] = [row, column].map(|index| T::Real::nearest(scales[index as usize]));
        to[position as usize] = a[position as usize].scale(left).scale(right);
    });
}

/// Turns the factor of S·A·S into that of A.
fn divide_rows<T: Scalar>(plan: &Plan, storage: &mut Storage<T>, scales: &[f64]) {
    let (lanes, rows) = (storage.kernels.lanes(), plan.permutation.order());
    for (&info, &offset) in plan.panels.infos.iter().zip(&storage.offsets) {
        let (shape, values) = (info.shape(), &mut storage.values[offset..]);
        for place in 0..shape.height {
            let scale = scales[rows[plan.panels.row(info, place) as usize] as usize];
            let [up, down] = [scale, 1.0 / scale].map(T::Real::nearest);
            for column in 0..shape.width.min(place + 1) {
                let entry = &mut values[shape.index(place, column, lanes)];
                // The diagonal is stored as its reciprocal.
                *entry = entry.scale(if column == place { up } else { down });
            }
        }
    }
}
