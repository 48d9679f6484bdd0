//! One compressed factor of A scaled to a unit diagonal, and the solves that it preconditions.

use std::cell::Cell;
use std::sync::OnceLock;

use cholla_scheduler::{ProgressCounter, RunOptions};
use cholla_support::system_memory::release_freed;
use cholla_support::{Buffer, Pool};

use super::LEAST_IN_SINGLE;
use super::definiteness::test_definiteness;
use crate::accuracy::refinement::{RefinementSummary, Stopping};
use crate::accuracy::{SolveInPlace, System, WithSystem};
use crate::error::Unfinished;
use crate::factors::rounded::solve_rounded;
use crate::numeric::{Factor, blame};
use crate::{
    Analysis, AsDense, AsDenseMut, Cholesky, DenseMut, DenseRef, DoubleScalar, Error, Fallback,
    Phase, Result, Scalar, Symmetry,
};

/// The most steps of the test of definiteness, which gains about seven digits. With a factor that needs more,
/// one solve would take longer than a better factorization.
const MOST_TEST_STEPS: usize = 30;

/// The most steps of a solve.
const MOST_STEPS: usize = 100;

/// Both are so many times greater if the caller has chosen the tolerance.
const PATIENCE: usize = 10;

/// A pivot under so many times the tolerance may be positive only through what was dropped or shifted. The test is then
/// made twice, which squares the probability that it misses.
const WEAK_PIVOT: f64 = 10.0;

/// The test takes about this fraction of a factorization's time.
const TEST_FRACTION: f64 = 0.1;

/// Figures about a [`CompressedCholesky`](crate::CompressedCholesky).
#[derive(Clone, Copy, Debug, Default)]
pub struct CompressionSummary {
    tolerance: f64,
    entries: f64,
    operations: f64,
    bytes: u64,
}

impl CompressionSummary {
    /// The [tolerance](crate::Compression::tolerance) that the factor has. Under 5·10⁻⁷ it is in double precision.
    pub fn tolerance(&self) -> f64 {
        self.tolerance
    }

    /// Its entries, over those that the exact factor stores.
    pub fn entries_kept(&self) -> f64 {
        self.entries
    }

    /// The operations that made it, over those of the exact factorization. Those that compress the
    /// blocks count too, so this may be above one.
    pub fn operations_kept(&self) -> f64 {
        self.operations
    }

    /// The bytes that it takes.
    pub fn bytes(&self) -> u64 {
        self.bytes
    }
}

/// What became of a factorization.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Outcome {
    Usable,
    /// A smaller tolerance may do better.
    Failed(Fallback),
    /// A is so near to a singular matrix that only an exact factor can tell.
    MaybeSingular,
}

/// A factor, and the workspaces for right-hand sides in its precision.
struct Scaled<U: Scalar> {
    factor: Factor<U>,
    pool: Pool<U>,
}

pub(super) struct Approximation<T: DoubleScalar> {
    analysis: Analysis,
    /// A, in the analysed order of storage, with zeros for any future entries.
    values: Buffer<T>,
    /// The factor is that of S·A·S, where S has these scales.
    scales: Buffer<f64>,
    /// At most one of the two is present.
    single: Option<Scaled<T::Single>>,
    double: Option<Scaled<T>>,
    summary: CompressionSummary,
    /// The result of the test of definiteness, once it has been made.
    tested: OnceLock<Outcome>,
}

impl<T: DoubleScalar> Approximation<T> {
    pub fn allocate(analysis: &Analysis) -> Result<Self> {
        let (values, scales) =
            (Buffer::new(analysis.pattern().stored())?, Buffer::new(analysis.order())?);
        let (single, double, summary, tested) = Default::default();
        Ok(Self { analysis: analysis.clone(), values, scales, single, double, summary, tested })
    }

    /// Whether the caller has chosen the first tolerance.
    fn is_chosen(&self) -> bool {
        self.analysis.compression().is_some_and(|options| options.tolerance.is_some())
    }

    fn patience(&self) -> usize {
        if self.is_chosen() { PATIENCE } else { 1 }
    }

    /// Factors a `new` matrix, or the last one again. A caller who has chosen the tolerance may want only
    /// a preconditioner, so the test of definiteness then waits for the first solve.
    pub fn factor(&mut self, new: Option<&[T]>, tolerance: f64) -> Result<Outcome> {
        (self.summary.tolerance, self.tested) = (tolerance, OnceLock::new());
        self.analysis.clone().public_executor().in_phase(Phase::Factorization, |progress| {
            let (Self { analysis, values, scales, single, double, .. }, own) =
                (&mut *self, progress.part(1.0 - TEST_FRACTION));
            let result = if tolerance >= LEAST_IN_SINGLE {
                *double = None;
                Scaled::compute(single, analysis, (new, values, scales), tolerance, own)
            } else {
                *single = None;
                release_freed();
                Scaled::compute(double, analysis, (new, values, scales), tolerance, own)
            };
            match result.map_err(|error| blame(analysis, values, error)) {
                Ok(summary) => self.summary = summary,
                Err(Error::NotPositiveDefinite { .. }) => {
                    return Ok(Outcome::Failed(Fallback::Breakdown));
                }
                Err(error) => return Err(error),
            }
            if self.is_chosen() {
                Ok(Outcome::Usable)
            } else {
                self.test_with(progress.part(TEST_FRACTION))
            }
        })
    }

    /// Whether the factor shows that A is positive definite and not singular.
    pub fn test(&self) -> Result<Outcome> {
        match self.tested.get() {
            Some(&outcome) => Ok(outcome),
            None => {
                self.analysis.public_executor().in_phase(Phase::Solve, |own| self.test_with(own))
            }
        }
    }

    fn test_with(&self, progress: ProgressCounter) -> Result<Outcome> {
        let (mut outcome, solve) = (Outcome::Usable, self.reporting(progress));
        let (a, steps) =
            (self.analysis.pattern().with(&self.values), self.patience() * MOST_TEST_STEPS);
        let single = self
            .single
            .as_ref()
            .and_then(|own| own.factor.engine.weakest())
            .map(|own| f64::from(own.value));
        let double =
            self.double.as_ref().and_then(|own| own.factor.engine.weakest()).map(|own| own.value);
        let is_weak =
            single.or(double).is_some_and(|ratio| ratio < WEAK_PIVOT * self.summary.tolerance);
        for trial in 0..if self.analysis.order() > 0 { 1 + usize::from(is_weak) } else { 0 } {
            if outcome == Outcome::Usable {
                self.with_system((), &mut |system| {
                    outcome = test_definiteness(system, a, trial, &solve, steps)?;
                    Ok(())
                })?;
            }
        }
        Ok(*self.tested.get_or_init(|| outcome))
    }

    /// Refuses a solution unless the matrix passes the [test](Self::test).
    pub fn check_definite(&self, steps: usize, x: DenseRef<T>) -> Result<()> {
        if self.test()? == Outcome::Usable {
            return Ok(());
        }
        let message = "the compressed factor cannot show that the matrix is positive definite and not singular; \
                       use a smaller tolerance, or a refined solve, which may replace the factor";
        Err(Unfinished::error(message.into(), steps, f64::INFINITY, x.to_matrix()?))
    }

    /// The solve with the factor, for an iteration that may be cancelled between its steps.
    fn reporting(&self, progress: ProgressCounter) -> impl Fn(DenseMut<T>) -> Result<()> {
        let left = Cell::new(1.0);
        move |x| {
            progress.check()?;
            // The number of steps is not known, so each counts as a part of what is left.
            progress.advance(left.replace(left.get() * 0.85) * 0.15);
            self.apply_inverse(None, x)
        }
    }

    /// Sets X to the solution, or to the best iterates if they stall, which is an error.
    pub fn solve(&self, b: DenseRef<T>, mut x: DenseMut<T>) -> Result<RefinementSummary> {
        let stopping = Stopping {
            most_steps: self.patience() * MOST_STEPS,
            tolerance: None,
            is_definite: true,
        };
        let mut summary = RefinementSummary::default();
        self.analysis.public_executor().in_phase(Phase::Solve, |progress| {
            self.with_system((), &mut |system| {
                summary = system.refine_until(
                    &self.reporting(progress),
                    stopping,
                    b,
                    x.as_dense_mut(),
                )?;
                Ok(())
            })
        })?;
        summary.accept(x.as_dense())?;
        if summary.steps >= stopping.most_steps {
            let message = format!(
                "conjugate gradients did not reach full accuracy in {} steps",
                summary.steps
            );
            return Err(Unfinished::error(
                message,
                summary.steps,
                summary.normwise,
                x.as_dense().to_matrix()?,
            ));
        }
        Ok(summary)
    }

    /// The estimate of the condition number, unless its solves stall.
    pub fn condition(&self) -> Result<f64> {
        Some(self.estimate_condition(())?).filter(|own| own.is_finite()).ok_or(Error::Overflow)
    }

    pub fn summary(&self) -> CompressionSummary {
        self.summary
    }

    /// The logarithm of the determinant, from an exact factor that must fit beside this one.
    pub fn exact_log_det(&self) -> Result<f64> {
        Cholesky::of_values(&self.analysis, &self.values, self.summary.bytes)?.log_det()
    }

    /// Frees the factor, and returns the numbers of A.
    pub fn into_values(self: Box<Self>) -> Buffer<T> {
        self.values
    }
}

impl<U: Scalar> Scaled<U> {
    /// Factors the `new` numbers, of which `values` takes a copy, or else those of `values`.
    fn compute<T: DoubleScalar>(
        own: &mut Option<Self>,
        analysis: &Analysis,
        (new, values, scales): (Option<&[T]>, &mut [T], &mut [f64]),
        tolerance: f64,
        progress: ProgressCounter,
    ) -> Result<CompressionSummary> {
        let (pattern, mut rounded) = (analysis.pattern(), Buffer::<U>::new(values.len())?);
        let (from, copy) = match new {
            Some(new) => (new, Some(values)),
            None => (&*values, None),
        };
        let scale_of =
            |entry: f64| if entry > 0.0 && entry.is_finite() { 1.0 / entry.sqrt() } else { 1.0 };
        analysis.executor().enter(analysis.plan().is_one_task(), |worker| {
            pattern.round(from, (copy, scales, &mut rounded), scale_of, worker);
        });
        let Self { factor, .. } = match own {
            Some(own) => own,
            None => own.insert(Self {
                factor: Factor::allocate_compressed(analysis)?,
                pool: Pool::default(),
            }),
        };
        let options = RunOptions { progress, ..RunOptions::default() };
        let kept = factor.engine.factorize_compressed(
            pattern.with(&rounded),
            tolerance,
            analysis.limit(),
            options,
        )?;
        let bytes = factor.store()?.bytes_in_use();
        Ok(CompressionSummary {
            tolerance,
            entries: kept.entries,
            operations: kept.operations,
            bytes,
        })
    }
}

impl<T: DoubleScalar> SolveInPlace<T> for Approximation<T> {
    type Matrix<'a> = ();

    fn apply_inverse(&self, b: Option<DenseRef<T>>, x: DenseMut<T>) -> Result<()> {
        match (&self.single, &self.double) {
            (Some(own), _) => solve_rounded(&own.factor, &self.scales, &own.pool, b, x),
            (_, Some(own)) => solve_rounded(&own.factor, &self.scales, &own.pool, b, x),
            _ => Err(Error::InvalidFactor),
        }
    }

    fn with_system(&self, (): (), body: WithSystem<T>) -> Result<()> {
        let (pattern, executor) = (self.analysis.pattern(), self.analysis.executor());
        System::of_values(pattern, executor, &self.values, Symmetry::Hermitian, &[], body)
    }

    fn is_exact(&self) -> bool {
        false
    }
}
