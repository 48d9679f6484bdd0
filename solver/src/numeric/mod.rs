//! What every public factor is made of: the engine's factor with its analysis. It checks the caller's
//! arguments, reports progress, and turns the engine's errors into cholla's.

use std::fmt;

use cholla_engine::{Matrix, PanelStore, Pivoting, Stages, Sweeps};
use cholla_kernels::PivotRule;
use cholla_scheduler::{ProgressCounter, RunOptions};
use cholla_support::memory;

use crate::matrix::ValueScratch;
use crate::{
    Analysis, AsDense, AsDenseMut, DenseMut, DenseRef, Error, Executor, MAX_ENTRIES, MatrixRef,
    Phase, Real, Result, Scalar, SparseMatrix,
};

/// The public types differ in what they allow a pivot to be.
pub(crate) struct Factor<T: Scalar> {
    pub analysis: Analysis,
    pub engine: cholla_engine::Factor<T>,
    /// For a matrix that is not stored as the analysed one was.
    pub gathered: ValueScratch<T>,
}

/// A call of the engine that computes a factor.
type Computation<'a, T, R> = &'a mut dyn FnMut(
    &mut cholla_engine::Factor<T>,
    Matrix<T>,
    ProgressCounter,
) -> cholla_engine::Result<R>;

impl<T: Scalar> Factor<T> {
    /// For L·Lᴴ.
    pub fn allocate(analysis: &Analysis) -> Result<Self> {
        Self::with_signs(analysis, false)
    }

    /// For L·S·Lᴴ, if it `has_signs`.
    pub fn with_signs(analysis: &Analysis, has_signs: bool) -> Result<Self> {
        let mut engine = cholla_engine::Factor::allocate(
            analysis.plan_for::<T>()?,
            analysis.executor(),
            has_signs,
        )?;
        engine.refuses_singular = !analysis.allows_singular();
        Ok(Self { analysis: analysis.clone(), engine, gathered: ValueScratch::default() })
    }

    /// Calls `body` with a matrix's numbers in the analysed storage order. A matrix of the wrong
    /// shape or pattern leaves the factor as it was.
    pub fn with_values(
        &mut self,
        matrix: MatrixRef<T>,
        body: &mut dyn FnMut(&mut Self, &[T]) -> Result<()>,
    ) -> Result<()> {
        let (analysis, mut gathered) = (self.analysis.clone(), std::mem::take(&mut self.gathered));
        let values = (analysis.executor()).enter(analysis.plan().is_one_task(), |worker| {
            analysis.pattern().values(matrix, &mut gathered, worker)
        });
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
        let (analysis, mut gathered) = (self.analysis.clone(), std::mem::take(&mut self.gathered));
        let values = (analysis.executor()).enter(analysis.plan().is_one_task(), |worker| {
            analysis.pattern().values_alone(values, &mut gathered, worker)
        });
        let result = values.and_then(|values| body(self, values));
        self.gathered = gathered;
        result
    }

    /// Factors numbers in the analysed storage order. Without a rule the matrix must be positive definite.
    pub fn compute(
        &mut self,
        values: &[T],
        rule: Option<&PivotRule<T::Real>>,
        options: RunOptions,
    ) -> Result<()> {
        let pivoting = rule.map_or(Pivoting::Positive, Pivoting::Static);
        self.compute_with(values, &mut |engine, a, progress| {
            engine.factorize(a, pivoting, RunOptions { progress, ..options })
        })
    }

    /// Lets the engine compute the factor from such numbers, as one phase. Any failure leaves it invalid.
    pub fn compute_with<R>(&mut self, values: &[T], computation: Computation<T, R>) -> Result<R> {
        let Self { analysis, engine, .. } = self;
        analysis.pattern().check_length(values)?;
        let a = analysis.pattern().with(values);
        let result = analysis
            .public_executor()
            .in_phase(Phase::Factorization, |progress| Ok(computation(engine, a, progress)?));
        result
            .inspect_err(|_| engine.invalidate())
            .map_err(|error| blame_input(analysis, values, error))
    }

    /// The panels, if they are a factor.
    pub fn store(&self) -> Result<&PanelStore<T>> {
        Ok(self.engine.store()?)
    }

    pub fn solver(&self) -> Result<Solver<'_, T>> {
        let (order, reporter) = (self.analysis.order(), Some(self.analysis.public_executor()));
        Ok(Solver { engine: self.engine.solver()?, order, reporter })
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

    /// The diagonal of L, in elimination order. It is infinite for a null pivot.
    pub fn diagonal(&self) -> Result<impl Iterator<Item = f64>> {
        Ok(self.store()?.diagonal())
    }

    /// The logarithm of the magnitude of the determinant, without the null pivots.
    pub fn log_det(&self) -> Result<f64> {
        let kept = self.diagonal()?.filter(|entry| entry.is_finite());
        Ok(2.0 * kept.fold(0.0, |sum, entry| sum + entry.ln()))
    }

    /// L without the entries that are zero, or with `unit` each column over its diagonal entry.
    pub fn l(&self, unit: bool) -> Result<SparseMatrix<T>> {
        const WHAT: &str = "entries for a sparse matrix";
        Error::check_limit(WHAT, self.analysis.nnz_l(), MAX_ENTRIES)?;
        let (store, order, mut count) = (self.store()?, self.analysis.order(), 0);
        store.for_each_entry(&mut |_, _, entry| count += usize::from(entry != T::ZERO));
        Error::check_limit(WHAT, count as u64, MAX_ENTRIES)?;
        let mut starts: Vec<u32> = memory::with_capacity(order + 1)?;
        let (mut rows, mut values) = (memory::with_capacity(count)?, memory::with_capacity(count)?);
        let mut scale = T::Real::ONE;
        store.for_each_entry(&mut |row, column, entry| {
            if row == column {
                starts.push(rows.len() as u32);
                scale = if unit { T::Real::ONE / entry.re() } else { scale };
            }
            if entry != T::ZERO {
                rows.push(row as u32);
                values.push(if unit && row == column { T::ONE } else { entry.scale(scale) });
            }
        });
        starts.push(rows.len() as u32);
        SparseMatrix::from_columns(order, order, starts, rows, values)
    }
}

/// Names an entry of the matrix that is not finite, if that is what made its factorization fail.
pub(crate) fn blame_input<T: Scalar>(analysis: &Analysis, values: &[T], error: Error) -> Error {
    let is_numerical = matches!(error, Error::NotPositiveDefinite { .. } | Error::NotFinite { .. });
    is_numerical.then(|| analysis.pattern().first_not_finite(values)).flatten().unwrap_or(error)
}

/// A factor that is ready to solve.
pub(crate) struct Solver<'a, T: Scalar> {
    pub engine: cholla_engine::Solver<'a, T>,
    order: usize,
    /// Where a solve reports its progress. `None` for one that is a step of other work.
    pub reporter: Option<&'a Executor>,
}

impl<T: Scalar> Solver<'_, T> {
    /// Solves into `x`, for the columns of `b`, or without `b` for those of `x` itself. If some
    /// overflow, all are still solved, and the error names the first.
    pub fn solve(&self, b: Option<DenseRef<T>>, x: DenseMut<T>, stages: Stages) -> Result<()> {
        let given = b.unwrap_or(x.as_dense());
        Error::check_size("rows of the right-hand side", self.order, given.rows())?;
        Error::check_size("rows of the solution", self.order, x.rows())?;
        Error::check_size("columns of the solution", given.columns(), x.columns())?;
        // A stop would lose a B that is solved in place.
        let reporter = self.reporter.filter(|_| b.is_some() && !self.engine.is_brief(x.columns()));
        let solve = |progress: ProgressCounter| {
            Ok(self.engine.solve(b.map(DenseRef::into_parts), x.into_parts(), stages, progress)?)
        };
        match reporter {
            Some(reporter) => reporter.in_phase(Phase::Solve, solve),
            None => solve(ProgressCounter::default()),
        }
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
        fields.field("analysis", &self.analysis).field("usable", &self.store().is_ok());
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
