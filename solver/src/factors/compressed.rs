//! A block low-rank factor that preconditions conjugate gradients: Amestoy and others, SIAM J. Sci. Comput.
//! 37(3), 2015. This file chooses its tolerance, and tightens it where that is not enough.

mod approximation;
mod definiteness;

use crate::accuracy::refinement::{Refined, RefinementSummary};
use crate::accuracy::{SolveInPlace, WithSystem, solve_methods, solve_out_of_place};
use crate::matrix::ValueScratch;
use crate::{
    Analysis, AsDense, AsDenseMut, AsMatrix, Compression, DenseMut, DenseRef, DoubleScalar, Error,
    Fallback, MatrixRef, MixedCholesky, Result, WeakPivot,
};
pub use approximation::CompressionSummary;
use approximation::{Approximation, Outcome};

/// The first tolerance. On the Laplacian and on elasticity in three dimensions, a greater one adds as much time
/// to one solve as it takes from the factorization.
const TOLERANCE: f64 = 1e-4;

/// Each further tolerance is smaller by this factor.
const TIGHTENING: f64 = 100.0;

/// Under this tolerance the rounding of single precision would be the greater error.
const LEAST_IN_SINGLE: f64 = 5e-7;

/// The tolerance that follows the last in single precision. A smaller one would save little.
const FIRST_IN_DOUBLE: f64 = 1e-8;

enum Stage<T: DoubleScalar> {
    Compressed(Box<Approximation<T>>),
    /// The matrix is not worth compressing, or no tolerance was enough.
    Exact(Box<MixedCholesky<T>>),
    Failed,
}

/// The factor of a stage that has one.
enum Present<'a, T: DoubleScalar> {
    Compressed(&'a Approximation<T>),
    Exact(&'a mut MixedCholesky<T>),
}

type Attempt<'a, T, R> = &'a mut dyn FnMut(Present<T>) -> Result<R>;

/// A compressed Cholesky factor that solves to double precision.
///
/// The large blocks of L are kept as products of low rank, in single precision, and a solve iterates until
/// it has the backward error of a direct one. That pays for large three-dimensional problems with few
/// right-hand sides. A matrix that would not gain is factored as by [`MixedCholesky`].
///
/// If the factorization breaks down or the iteration is slow, it factors again with a smaller tolerance,
/// and in the end exactly. A random test refuses almost surely a matrix that [`Cholesky`](crate::Cholesky) would refuse. Only
/// [`solve_refined`](Self::solve_refined) and [`condition`](Self::condition) may replace the factor later. The solves that
/// take `&self` return [`Error::NotConverged`] if they stall. As a
/// [preconditioner](crate::iterative::Preconditioner) it is the factor as it is. It keeps a copy of A's numbers.
///
/// ```
/// use cholla::{Analysis, Compression};
///
/// let a = cholla::generate::poisson3d::<f64>(24)?;
/// // So small a matrix is compressed only on request.
/// let analysis = Analysis::builder().compression(Compression::new().block_size(64)).analyze(&a)?;
/// let mut factor = analysis.factor_compressed(&a)?;
/// let x = factor.solve_refined(&vec![1.0; a.rows()])?;
/// assert!(x.backward_error() < 1e-14 && factor.summary().unwrap().entries_kept() < 0.9);
/// # Ok::<(), cholla::Error>(())
/// ```
pub struct CompressedCholesky<T: DoubleScalar> {
    analysis: Analysis,
    stage: Stage<T>,
    /// Why the first factor of this matrix was given up.
    fallback: Option<Fallback>,
    gathered: ValueScratch<T>,
}

impl Analysis {
    /// Like [`factor`](Self::factor), with block low-rank compression. An analysis that has no
    /// [`compression`](crate::AnalysisBuilder::compression) is first [given](Self::with_compression) the default one.
    pub fn factor_compressed<T: DoubleScalar>(
        &self,
        matrix: &(impl AsMatrix<T> + ?Sized),
    ) -> Result<CompressedCholesky<T>> {
        if let Some(row) = self.pattern().first_missing_diagonal {
            return Err(Error::MissingDiagonal { row });
        }
        let analysis = match self.compression() {
            Some(_) => planned(self.clone()),
            None => planned(self.with_compression(Compression::new())?),
        }?;
        let (stage, gathered) = (Stage::Failed, ValueScratch::default());
        let mut factor = CompressedCholesky { analysis, stage, fallback: None, gathered };
        factor.refactor(matrix)?;
        Ok(factor)
    }
}

impl<T: DoubleScalar> CompressedCholesky<T> {
    /// Analyses with the default options, and factors.
    pub fn new(matrix: &(impl AsMatrix<T> + ?Sized)) -> Result<Self> {
        Analysis::builder()
            .compression(Compression::new())
            .analyze(matrix)?
            .factor_compressed(matrix)
    }

    /// Factors another matrix whose pattern lies within the analysed one, with the same clusters. It
    /// starts with the first tolerance again, whatever became of the last matrix.
    ///
    /// A matrix that is refused for its shape, pattern or symmetry leaves the factor as it was. After
    /// any other failure the factor refuses to solve until a refactorization succeeds.
    pub fn refactor(&mut self, matrix: &(impl AsMatrix<T> + ?Sized)) -> Result<()> {
        self.refactor_matrix(matrix.as_matrix())
    }

    fn refactor_matrix(&mut self, matrix: MatrixRef<T>) -> Result<()> {
        if !self.analysis.plan().has_clusters() {
            let result = match &mut self.stage {
                Stage::Exact(mixed) => mixed.refactor(&matrix),
                stage => {
                    self.analysis.factor_mixed(&matrix).map(|own| *stage = Stage::Exact(own.into()))
                }
            };
            if !matches!(result, Err(Error::FactorTooLarge { .. })) {
                return result;
            }
            self.force_compression()?;
        }
        let (analysis, mut gathered) = (self.analysis.clone(), std::mem::take(&mut self.gathered));
        let (pattern, serial) = (analysis.pattern(), analysis.plan().is_one_task());
        let values = analysis
            .executor()
            .enter(serial, |worker| pattern.values(matrix, &mut gathered, worker));
        let result = values.and_then(|values| self.compress(values));
        self.gathered = gathered;
        if self.goes_to_disk(&result) {
            self.stage = Stage::Exact(analysis.factor_mixed(&matrix)?.into());
            return Ok(());
        }
        result
    }

    /// Whether a compressed factor has passed the limit, and an exact one can take its place with a scratch folder.
    fn goes_to_disk<R>(&self, result: &Result<R>) -> bool {
        self.analysis.scratch().is_some() && matches!(result, Err(Error::FactorTooLarge { .. }))
    }

    /// Gives up an exact factor that does not fit, and makes the analysis one with clusters.
    fn force_compression(&mut self) -> Result<()> {
        self.stage = Stage::Failed;
        let options = self.analysis.compression().unwrap_or_default().forced();
        self.analysis = planned(self.analysis.with_compression(options)?)?;
        Ok(())
    }

    /// Factors numbers in the analysed storage order, from the first tolerance on.
    fn compress(&mut self, values: &[T]) -> Result<()> {
        self.fallback = None;
        let mut approximation = match std::mem::replace(&mut self.stage, Stage::Failed) {
            Stage::Compressed(own) => own,
            other => {
                drop(other);
                Box::new(Approximation::allocate(&self.analysis)?)
            }
        };
        let given = self.analysis.compression().and_then(|options| options.tolerance);
        let outcome = approximation.factor(Some(values), given.unwrap_or(TOLERANCE))?;
        self.settle(approximation, outcome)
    }

    /// Tightens the tolerance until a factor serves, and takes that one.
    fn settle(
        &mut self,
        mut approximation: Box<Approximation<T>>,
        mut outcome: Outcome,
    ) -> Result<()> {
        loop {
            let (cause, tolerance) = match outcome {
                Outcome::Usable => {
                    self.stage = Stage::Compressed(approximation);
                    return Ok(());
                }
                Outcome::Failed(cause) => (cause, tighter(approximation.summary().tolerance())),
                Outcome::MaybeSingular => (Fallback::Breakdown, None),
            };
            let cause = *self.fallback.get_or_insert(cause);
            let next = tolerance.map(|tolerance| approximation.factor(None, tolerance));
            let Some(next) = next.filter(|next| !self.goes_to_disk(next)) else {
                let exact =
                    MixedCholesky::in_double(&self.analysis, approximation.into_values(), cause);
                self.stage = Stage::Exact(exact.map_err(after_failure)?.into());
                return Ok(());
            };
            outcome = next.map_err(after_failure)?;
        }
    }

    /// Calls `attempt` with each further factor until it has a result.
    fn until_accurate<R>(&mut self, attempt: Attempt<T, R>) -> Result<R> {
        loop {
            let outcome = match &mut self.stage {
                Stage::Compressed(own) => match own.test()? {
                    Outcome::Usable => match attempt(Present::Compressed(own)) {
                        Err(Error::Overflow) => Outcome::Failed(Fallback::Overflow),
                        Err(Error::NotConverged(_)) => Outcome::Failed(Fallback::Stall),
                        result => return result,
                    },
                    other => other,
                },
                Stage::Exact(mixed) => match attempt(Present::Exact(mixed)) {
                    Err(Error::FactorTooLarge { .. }) if !self.analysis.plan().has_clusters() => {
                        let values = mixed.take_values();
                        self.force_compression()?;
                        self.compress(&values)?;
                        continue;
                    }
                    result => return result,
                },
                Stage::Failed => return Err(Error::InvalidFactor),
            };
            if let Stage::Compressed(own) = std::mem::replace(&mut self.stage, Stage::Failed) {
                self.settle(own, outcome)?;
            }
        }
    }

    solve_methods!();

    /// Solves A·X = B to the backward error of a direct solve. The columns iterate together. If they
    /// stall it replaces the factor, and with an exact one it returns the best X that it finds.
    pub fn solve_refined<B: AsDense<T> + ?Sized>(&mut self, b: &B) -> Result<Refined<B::Owned>> {
        let mut x = b.zeros_like()?;
        Ok(self.refine_or_tighten(b.as_dense(), x.as_dense_mut())?.with_solution(x))
    }

    fn refine_or_tighten(
        &mut self,
        b: DenseRef<T>,
        mut x: DenseMut<T>,
    ) -> Result<RefinementSummary> {
        self.until_accurate(&mut |present| match present {
            Present::Compressed(own) => own.solve(b, x.as_dense_mut()),
            Present::Exact(mixed) => mixed.refine_or_fall_back(b, x.as_dense_mut()),
        })
    }

    /// An estimate of ‖A‖₁·‖A⁻¹‖₁, as from [`Cholesky::condition`](crate::Cholesky::condition). Its solves
    /// are refined, and may replace the factor.
    pub fn condition(&mut self) -> Result<f64> {
        self.until_accurate(&mut |present| match present {
            Present::Compressed(own) => own.condition(),
            Present::Exact(mixed) => mixed.condition(),
        })
    }

    /// The natural logarithm of the determinant of A. A compressed factor does not
    /// [give it](Self::log_det_if_known), so this makes an exact one temporarily.
    pub fn log_det(&self) -> Result<f64> {
        match &self.stage {
            Stage::Compressed(own) => own.exact_log_det(),
            Stage::Exact(mixed) => mixed.log_det(),
            Stage::Failed => Err(Error::InvalidFactor),
        }
    }

    /// The same, if the present factor is not compressed, and [gives it](MixedCholesky::log_det_if_known) to six digits.
    pub fn log_det_if_known(&self) -> Result<Option<f64>> {
        match &self.stage {
            Stage::Compressed(_) => Ok(None),
            Stage::Exact(mixed) => mixed.log_det_if_known(),
            Stage::Failed => Err(Error::InvalidFactor),
        }
    }

    /// Figures about the present factor, or `None` if it is not compressed.
    pub fn summary(&self) -> Option<CompressionSummary> {
        if let Stage::Compressed(own) = &self.stage { Some(own.summary()) } else { None }
    }

    /// Why the first factor was given up, or `None` if it was not. The present one then has a smaller
    /// tolerance or, if it has no [summary](Self::summary), is exact and in double precision.
    pub fn fallback(&self) -> Option<Fallback> {
        if let Stage::Exact(mixed) = &self.stage { mixed.fallback() } else { self.fallback }
    }

    /// The weakest pivot of the exact factor in double precision, if there is one.
    pub fn weakest_pivot(&self) -> Option<WeakPivot> {
        if let Stage::Exact(mixed) = &self.stage { mixed.weakest_pivot() } else { None }
    }

    /// The analysis that this factor follows. It has the clusters, which other factors can share.
    pub fn analysis(&self) -> &Analysis {
        &self.analysis
    }
}

/// Refuses an analysis that has stopped because no compressed factor would fit.
fn planned(analysis: Analysis) -> Result<Analysis> {
    if analysis.check_planned().is_ok() {
        return Ok(analysis);
    }
    let limit = analysis.memory_limit();
    Err(Error::too_large(limit.saturating_add(1), limit, true))
}

/// Marks a lack of memory as that of a factor which follows one that failed.
fn after_failure(mut error: Error) -> Error {
    if let Error::FactorTooLarge { follows_failure, .. } = &mut error {
        *follows_failure = true;
    }
    error
}

/// The tolerance to try after this one, if there is any.
fn tighter(tolerance: f64) -> Option<f64> {
    let next = tolerance / TIGHTENING;
    let next = if next < LEAST_IN_SINGLE { FIRST_IN_DOUBLE } else { next };
    (tolerance >= LEAST_IN_SINGLE).then_some(next)
}

impl<T: DoubleScalar> SolveInPlace<T> for CompressedCholesky<T> {
    type Matrix<'a> = ();

    fn apply_inverse(&self, b: Option<DenseRef<T>>, x: DenseMut<T>) -> Result<()> {
        match &self.stage {
            Stage::Compressed(own) => own.apply_inverse(b, x),
            Stage::Exact(mixed) => mixed.apply_inverse(b, x),
            Stage::Failed => Err(Error::InvalidFactor),
        }
    }

    fn with_system(&self, (): (), body: WithSystem<T>) -> Result<()> {
        match &self.stage {
            Stage::Compressed(own) => own.with_system((), body),
            Stage::Exact(mixed) => mixed.with_system((), body),
            Stage::Failed => Err(Error::InvalidFactor),
        }
    }

    fn solve_views(&self, b: Option<DenseRef<T>>, x: DenseMut<T>) -> Result<()> {
        let own = match &self.stage {
            Stage::Compressed(own) => own,
            Stage::Exact(mixed) => return mixed.solve_views(b, x),
            Stage::Failed => return Err(Error::InvalidFactor),
        };
        solve_out_of_place(self.analysis.order(), b, x, &|b, mut x| {
            let end = own.solve(b, x.as_dense_mut())?;
            own.check_definite(end.steps, x.as_dense())
        })
    }
}

debug_summary!(CompressedCholesky<T: DoubleScalar>, |own| analysis: own.analysis, summary: own.summary(), fallback: own.fallback());
