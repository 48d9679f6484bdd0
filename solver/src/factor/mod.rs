//! The numbers of a factor, and the engine that computes and uses them.

mod downdate;
mod fingerprints;
pub(crate) mod history;
pub(crate) mod inverse;
mod lift;
pub(crate) mod numeric;
mod partial;
pub(crate) mod probe;
mod pruned_solve;
mod read;
pub(crate) mod rotations;
pub(crate) mod scratch;
pub(crate) mod singularity;
pub(crate) mod solve;
mod sparse_columns;
pub(crate) mod stopped;
pub(crate) mod storage;
mod subnormals;
pub(crate) mod sweeps;
pub(crate) mod tasks;
mod update;
pub(crate) mod work;

use std::fmt;

use cholla_kernels::{Kernels, Pivot, PivotRule};
use cholla_scheduler::RunOptions;

use crate::matrix::ValueScratch;
use crate::{Analysis, AsDenseMut, Error, MatrixRef, Phase, Real, Result, Scalar, device};
use fingerprints::Fingerprints;
use history::History;
use numeric::{Factorization, Outcome, Workspace};
use probe::ProbeVectors;
use singularity::InverseIteration;
use solve::{Pool, Solver, Stages};
use storage::Storage;
pub(crate) use subnormals::needs_subnormals;
use subnormals::{Equilibrated, least_flushed_diagonal};
use sweeps::Sweeps;

/// What every kind of factor is made of. The public types differ in what they allow a pivot to be.
pub(crate) struct Factor<T: Scalar> {
    pub analysis: Analysis,
    pub storage: Storage<T>,
    /// The weakest pivot, or `None` if the numbers are not a factor.
    pub weakest: Option<Pivot<T::Real>>,
    pub gathered: ValueScratch<T>,
    equilibrated: Equilibrated<T>,
    pub workspace: Workspace<T>,
    pub pool: Pool<T>,
    /// Present once the factor has been changed in parts, until it is next factored whole.
    pub history: Option<History>,
    pub fingerprints: Fingerprints,
    /// Whether a factorization without a pivot rule refuses a matrix that is singular to working precision.
    pub refuses_singular: bool,
    /// Whether the matrix has passed the test for that. One that was loaded has not been tested.
    pub is_nonsingular: bool,
    pub probe: ProbeVectors<T>,
    pub inverse_iteration: InverseIteration<T>,
}

impl<T: Scalar> Factor<T> {
    pub fn allocate(analysis: &Analysis, kernels: &'static Kernels<T>) -> Result<Self> {
        Ok(Self {
            storage: Storage::new(analysis.plan_for::<T>()?, kernels)?,
            analysis: analysis.clone(),
            weakest: None,
            gathered: ValueScratch::default(),
            equilibrated: Equilibrated::default(),
            workspace: Workspace::new(analysis.executor().threads())?,
            pool: Pool::default(),
            history: None,
            fingerprints: Fingerprints::default(),
            refuses_singular: !analysis.allows_singular(),
            is_nonsingular: false,
            probe: ProbeVectors::default(),
            inverse_iteration: InverseIteration::default(),
        })
    }

    /// Calls `body` with a matrix's numbers in the analysed storage order. A matrix of the wrong
    /// shape or pattern leaves the factor as it was.
    pub fn with_values(
        &mut self,
        matrix: MatrixRef<T>,
        body: &mut dyn FnMut(&mut Self, &[T]) -> Result<()>,
    ) -> Result<()> {
        let (analysis, mut gathered) = (self.analysis.clone(), std::mem::take(&mut self.gathered));
        let serial = analysis.plan().tasks.list.len() <= 1;
        let values = analysis
            .executor()
            .enter(serial, |worker| analysis.pattern().values(matrix, &mut gathered, worker));
        let result = values.and_then(|values| body(self, values));
        self.gathered = gathered;
        result
    }

    /// Like [`with_values`](Self::with_values), for numbers that are in the analysed matrix's order
    /// already, and lack only the zeros of its future entries.
    pub fn with_widened(
        &mut self,
        values: &[T],
        body: &mut dyn FnMut(&mut Self, &[T]) -> Result<()>,
    ) -> Result<()> {
        let mut gathered = std::mem::take(&mut self.gathered);
        let (pattern, serial) =
            (self.analysis.pattern(), self.analysis.plan().tasks.list.len() <= 1);
        let values = (self.analysis.executor())
            .enter(serial, |worker| pattern.values_alone(values, &mut gathered, worker));
        let result = values.and_then(|values| body(self, values));
        self.gathered = gathered;
        result
    }

    /// Factors a positive definite matrix.
    pub fn refactor(&mut self, matrix: MatrixRef<T>, options: RunOptions) -> Result<()> {
        self.with_values(matrix, &mut |factor, values| factor.compute_definite(values, options))
    }

    /// The same, from its numbers alone.
    pub fn refactor_values(&mut self, values: &[T]) -> Result<()> {
        self.with_widened(values, &mut |factor, values| {
            factor.compute_definite(values, RunOptions::default())
        })
    }

    /// Like [`compute`](Self::compute), for a factor that may later be refactored in part.
    fn compute_definite(&mut self, values: &[T], options: RunOptions) -> Result<()> {
        self.fingerprints.request();
        self.compute(values, None, options)
    }

    /// Factors numbers in the analysed storage order. Without a rule the matrix must be positive definite.
    pub fn compute(
        &mut self,
        values: &[T],
        rule: Option<&PivotRule<T::Real>>,
        options: RunOptions,
    ) -> Result<()> {
        self.analysis.pattern().check_length(values)?;
        self.invalidate();
        let outcome = self.run_in_range(values, rule, options)?;
        let Some(Pivot { column, value }) = outcome.failure else {
            self.weakest = Some(outcome.pivots.weakest);
            return if rule.is_some() { Ok(()) } else { self.accept(values, outcome) };
        };
        let row = self.analysis.plan().permutation.order()[column] as usize;
        let not_finite = self.analysis.pattern().first_not_finite(values);
        Err(not_finite.unwrap_or(Error::NotPositiveDefinite { row, pivot: value.to_f64() }))
    }

    /// Makes the factor unusable, before its numbers are overwritten.
    pub fn invalidate(&mut self) {
        (self.weakest, self.history, self.is_nonsingular) = (None, None, false);
        self.fingerprints.forget();
    }

    /// Takes the outcome of a whole factorization with positive pivots, unless the matrix is singular.
    pub fn accept(&mut self, values: &[T], outcome: Outcome<T::Real>) -> Result<()> {
        self.weakest = Some(outcome.pivots.weakest);
        self.probe.is_zero |= outcome.trace.is_some();
        self.refuse_singular(values, self.analysis.order(), outcome.trace)
    }

    /// A whole factorization on the CPU, whose tasks are still to be run. It takes the factor's own
    /// workspace unless it is given another.
    pub fn start<'a>(
        &'a mut self,
        values: &'a [T],
        rule: Option<&'a PivotRule<T::Real>>,
        workspace: Option<&'a Workspace<T>>,
    ) -> Result<Factorization<'a, T>> {
        let (has_probe, plan) = (rule.is_none() && self.wants_probe(), self.analysis.plan());
        let workspace = workspace.unwrap_or(&self.workspace);
        let mut factorization = Factorization::new(plan, values, &mut self.storage, workspace);
        factorization.run.rule = rule;
        factorization.run.hashes = self.fingerprints.start(plan)?;
        if has_probe {
            factorization.probe = Some(self.probe.start(plan, self.analysis.executor().threads())?);
        }
        Ok(factorization)
    }

    /// Runs the plan once, on the CPU or with the device.
    fn run(
        &mut self,
        values: &[T],
        rule: Option<&PivotRule<T::Real>>,
        options: RunOptions,
    ) -> Result<Outcome<T::Real>> {
        let analysis = self.analysis.clone();
        analysis.public_executor().in_phase(Phase::Factorization, |progress| {
            let options =
                RunOptions { serial: analysis.plan().tasks.is_serial(), progress, ..options };
            if self.storage.device.is_some() {
                let Self { storage, workspace, .. } = self;
                return device::run::factor(&analysis, values, storage, workspace, options);
            }
            self.start(values, rule, None)?.run_all(analysis.executor(), options)
        })
    }

    /// The numbers, if they are a factor.
    pub fn storage(&self) -> Result<&Storage<T>> {
        self.weakest.map(|_| &self.storage).ok_or(Error::InvalidFactor)
    }

    pub fn solver(&self) -> Result<Solver<'_, T>> {
        let (plan, executor) = (self.analysis.plan(), self.analysis.executor());
        let reporter = Some(self.analysis.public_executor());
        Ok(Solver { plan, storage: self.storage()?, pool: &self.pool, executor, reporter })
    }

    pub fn in_place(
        &self,
        b: &mut (impl AsDenseMut<T> + ?Sized),
        permute: bool,
        sweeps: Sweeps,
        unpermute: bool,
    ) -> Result<()> {
        self.solver()?.solve(None, b.as_dense_mut(), Stages { permute, sweeps, unpermute })
    }
}

/// The greatest pivot, over its diagonal entry, that rounding alone could make of a zero.
///
/// Each of the n pivots before it may pass on one rounding error of relative size ε, and these add
/// up like a random walk, or in a line at worst.
pub(crate) fn rounding_level<T: Scalar>(order: usize) -> f64 {
    let epsilon = T::Real::EPSILON.to_f64();
    (4.0 * epsilon * order as f64).min(epsilon.sqrt())
}

impl<T: Scalar> fmt::Debug for Factor<T> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = formatter.debug_struct("Factor");
        fields.field("analysis", &self.analysis).field("usable", &self.weakest.is_some());
        fields.finish_non_exhaustive()
    }
}

/// The methods that are alike in every public type with a field `factor`.
macro_rules! common_methods {
    () => {
        /// The analysis that this factor follows.
        pub fn analysis(&self) -> &$crate::Analysis {
            &self.factor.analysis
        }

        /// The rows in elimination order: row `k` of L stands for row `permutation()[k]` of A.
        pub fn permutation(&self) -> $crate::Result<Vec<usize>> {
            self.factor.analysis.permutation()
        }
    };
}
pub(crate) use common_methods;
