//! The factor P·A·Pᵀ = L·Lᴴ of a Hermitian positive definite matrix.

mod batch;

use std::fmt;

use cholla_kernels::{Kernels, Pivot};
use cholla_scheduler::{RunOptions, memory};

use crate::device::{self, Device};
use crate::factor::numeric::{self, Workspace};
use crate::factor::solve::{Pool, Solver, Stages};
use crate::factor::storage::Storage;
use crate::factor::sweeps::Sweeps;
use crate::matrix::ValueScratch;
use crate::{
    Analysis, AsDense, AsDenseMut, AsMatrix, Error, MatrixRef, Real, Result, Scalar, SparseMatrix,
    Trace,
};
pub use batch::CholeskyBatch;

/// The Cholesky factor P·A·Pᵀ = L·Lᴴ of a Hermitian (or real symmetric) positive definite matrix.
///
/// Solves take `&self`, so any number of threads can share a factor. After their first call,
/// [`refactor`](Self::refactor) and the solves into the caller's memory allocate nothing that grows
/// with the matrix.
///
/// ```
/// use cholla::{Cholesky, SparseMatrix};
///
/// let a = SparseMatrix::from_triplets(2, 2, [(0, 0, 4.0), (1, 0, 2.0), (1, 1, 5.0)])?;
/// let x: Vec<f64> = Cholesky::new(&a)?.solve(&[8.0, 12.0])?;
/// assert!((x[0] - 1.0).abs() < 1e-15 && (x[1] - 2.0).abs() < 1e-15);
/// # Ok::<(), cholla::Error>(())
/// ```
pub struct Cholesky<T: Scalar> {
    analysis: Analysis,
    storage: Storage<T>,
    /// The weakest pivot, or `None` if the numbers are not a factor.
    weakest: Option<Pivot<T::Real>>,
    gathered: ValueScratch<T>,
    workspace: Workspace<T>,
    pool: Pool<T>,
}

impl<T: Scalar> Cholesky<T> {
    /// Analyses with the default options, and factors.
    pub fn new(matrix: &(impl AsMatrix<T> + ?Sized)) -> Result<Self> {
        Analysis::new(matrix)?.factor(matrix)
    }

    pub(crate) fn allocate(analysis: &Analysis, kernels: &'static Kernels<T>) -> Result<Self> {
        if let Some(row) = analysis.pattern().first_missing_diagonal() {
            return Err(Error::MissingDiagonal { row });
        }
        let mut storage = Storage::new(analysis.plan_for::<T>()?, kernels)?;
        device::run::attach(analysis, &mut storage)?;
        Ok(Self {
            storage,
            analysis: analysis.clone(),
            weakest: None,
            gathered: ValueScratch::default(),
            workspace: Workspace::new(analysis.executor().threads())?,
            pool: Pool::default(),
        })
    }

    /// The analysis that this factor follows.
    pub fn analysis(&self) -> &Analysis {
        &self.analysis
    }

    /// The device that shares its factorizations, or [`Device::Cpu`] if none does.
    pub fn device(&self) -> Device {
        self.storage.device.as_ref().map_or(Device::Cpu, |attached| attached.device)
    }

    /// Factors another matrix whose pattern lies within the analysed one. It is fastest when the
    /// pattern is stored exactly as it was then.
    ///
    /// After a failure the factor refuses to solve until a refactorization succeeds.
    pub fn refactor(&mut self, matrix: &(impl AsMatrix<T> + ?Sized)) -> Result<()> {
        self.refactor_matrix(matrix.as_matrix(), RunOptions::default())
    }

    /// Like [`refactor`](Self::refactor), for numbers in the analysed matrix's storage order. It
    /// checks neither the pattern nor that two stored triangles agree.
    pub fn refactor_values(&mut self, values: &[T]) -> Result<()> {
        self.weakest = None;
        self.analysis.pattern().check_length(values)?;
        self.weakest = Some(factor(
            &self.analysis,
            values,
            &mut self.storage,
            &self.workspace,
            RunOptions::default(),
        )?);
        Ok(())
    }

    /// Like [`refactor`](Self::refactor), and records when each task ran on which thread.
    pub fn refactor_traced(&mut self, matrix: &(impl AsMatrix<T> + ?Sized)) -> Result<Trace> {
        let recorder = cholla_scheduler::Trace::new();
        self.refactor_matrix(
            matrix.as_matrix(),
            RunOptions { trace: Some(&recorder), ..RunOptions::default() },
        )?;
        let schedule = self.storage.device.as_ref().map(|attached| attached.schedule.clone());
        Ok(Trace::new(&self.analysis, schedule, recorder.take()))
    }

    pub(crate) fn refactor_matrix(
        &mut self,
        matrix: MatrixRef<T>,
        options: RunOptions,
    ) -> Result<()> {
        self.weakest = None;
        let (analysis, gathered) = (&self.analysis, &mut self.gathered);
        let serial = analysis.plan().tasks.list.len() <= 1;
        let values = analysis
            .executor()
            .enter(serial, |worker| analysis.pattern().values(matrix, gathered, worker))?;
        self.weakest = Some(factor(analysis, values, &mut self.storage, &self.workspace, options)?);
        Ok(())
    }

    /// Solves A·X = B. A slice gives a `Vec`, and a dense matrix a [`DenseMatrix`](crate::DenseMatrix).
    pub fn solve<B: AsDense<T> + ?Sized>(&self, b: &B) -> Result<B::Owned> {
        let mut x = b.zeros_like()?;
        self.solve_into(b, &mut x)?;
        Ok(x)
    }

    /// Solves A·X = B into `x`.
    pub fn solve_into(
        &self,
        b: &(impl AsDense<T> + ?Sized),
        x: &mut (impl AsDenseMut<T> + ?Sized),
    ) -> Result<()> {
        let stages = Stages { permute: true, sweeps: Sweeps::Both, unpermute: true };
        self.solver()?.solve(Some(b.as_dense()), x.as_dense_mut(), stages)
    }

    /// Replaces B by A⁻¹·B. On an error B is unchanged, here as in the half solves.
    pub fn solve_in_place(&self, b: &mut (impl AsDenseMut<T> + ?Sized)) -> Result<()> {
        self.in_place(b, true, Sweeps::Both, true)
    }

    /// Replaces B by L⁻¹·B. Both are in elimination order.
    pub fn solve_l_in_place(&self, b: &mut (impl AsDenseMut<T> + ?Sized)) -> Result<()> {
        self.in_place(b, false, Sweeps::Forward, false)
    }

    /// Replaces B by L⁻ᴴ·B. Both are in elimination order.
    pub fn solve_lh_in_place(&self, b: &mut (impl AsDenseMut<T> + ?Sized)) -> Result<()> {
        self.in_place(b, false, Sweeps::Backward, false)
    }

    /// Replaces B by L⁻¹·P·B, the first half of a solve. It whitens draws whose covariance is A.
    pub fn permute_and_solve_l(&self, b: &mut (impl AsDenseMut<T> + ?Sized)) -> Result<()> {
        self.in_place(b, true, Sweeps::Forward, false)
    }

    /// Replaces B by Pᵀ·L⁻ᴴ·B, the second half of a solve. It turns standard normal draws into
    /// draws whose precision is A.
    pub fn solve_lh_and_unpermute(&self, b: &mut (impl AsDenseMut<T> + ?Sized)) -> Result<()> {
        self.in_place(b, false, Sweeps::Backward, true)
    }

    fn in_place(
        &self,
        b: &mut (impl AsDenseMut<T> + ?Sized),
        permute: bool,
        sweeps: Sweeps,
        unpermute: bool,
    ) -> Result<()> {
        self.solver()?.solve(None, b.as_dense_mut(), Stages { permute, sweeps, unpermute })
    }

    pub(crate) fn solver(&self) -> Result<Solver<'_, T>> {
        let (plan, executor) = (self.analysis.plan(), self.analysis.executor());
        Ok(Solver { plan, storage: self.storage()?, pool: &self.pool, executor })
    }

    fn storage(&self) -> Result<&Storage<T>> {
        self.weakest.map(|_| &self.storage).ok_or(Error::InvalidFactor)
    }

    /// The natural logarithm of the determinant of A.
    pub fn log_det(&self) -> Result<f64> {
        let (storage, lanes) = (self.storage()?, self.storage.kernels.lanes());
        let infos = self.analysis.plan().panels.infos.iter().enumerate();
        let logarithms = infos.flat_map(|(panel, info)| {
            let panel = storage.panel(panel, info.shape());
            (0..info.width())
                .map(move |column| panel.entry(column, column, lanes).re().to_f64().ln())
        });
        Ok(2.0 * logarithms.fold(0.0, |sum, term| sum + term))
    }

    /// The rows in elimination order: row `k` of L stands for row `permutation()[k]` of A.
    pub fn permutation(&self) -> Vec<usize> {
        self.analysis.permutation()
    }

    /// L as an ordinary sparse matrix, in elimination order, without the entries that are zero.
    pub fn l(&self) -> Result<SparseMatrix<T>> {
        let (storage, panels) = (self.storage()?, &self.analysis.plan().panels);
        Error::check_limit(
            "entries for a sparse matrix",
            self.analysis.nnz_l(),
            crate::MAX_ENTRIES,
        )?;
        let expected = self.analysis.nnz_l() as usize;
        let mut starts: Vec<u32> = memory::with_capacity(panels.order() + 1)?;
        let (mut rows, mut values) =
            (memory::with_capacity(expected)?, memory::with_capacity(expected)?);
        starts.push(0);
        for (panel, &info) in panels.infos.iter().enumerate() {
            let panel = storage.panel(panel, info.shape());
            for column in 0..info.width() {
                for place in column..info.shape().height {
                    let value = panel.entry(place, column, storage.kernels.lanes());
                    if value != T::ZERO {
                        memory::push(&mut rows, panels.row(info, place))?;
                        memory::push(&mut values, value)?;
                    }
                }
                Error::check_limit(
                    "entries for a sparse matrix",
                    rows.len() as u64,
                    crate::MAX_ENTRIES,
                )?;
                starts.push(rows.len() as u32);
            }
        }
        SparseMatrix::from_columns(panels.order(), panels.order(), starts, rows, values)
    }

    /// The pivot that lost most to cancellation, or `None` for an empty or failed factor.
    pub fn weakest_pivot(&self) -> Option<WeakPivot> {
        let Pivot { column, value } = self.weakest?;
        let row = *self.analysis.plan().permutation.order().get(column)? as usize;
        // Each of the n pivots before it may pass on one rounding error of relative size ε, and
        // these add up like a random walk, or in a line at worst.
        let noise = 4.0 * T::Real::EPSILON.to_f64() * self.analysis.order() as f64;
        let noise = noise.min(T::Real::EPSILON.to_f64().sqrt());
        Some(WeakPivot { row, ratio: value.to_f64(), noise })
    }
}

/// Factors, and returns the weakest pivot.
///
/// Fill far from the diagonal often decays into subnormal numbers, on which some processors are a
/// hundred times slower, so they are flushed to zero. That is harmless unless the diagonal itself
/// is nearly as small, and then the work is done again without it.
fn factor<T: Scalar>(
    analysis: &Analysis,
    values: &[T],
    storage: &mut Storage<T>,
    workspace: &Workspace<T>,
    options: RunOptions,
) -> Result<Pivot<T::Real>> {
    let plan = analysis.plan();
    let mut run = |flush_subnormals| {
        let options = RunOptions { serial: plan.tasks.is_serial(), flush_subnormals, ..options };
        if storage.device.is_some() {
            return device::run::factor(analysis, values, storage, workspace, options);
        }
        numeric::factor(plan, values, storage, workspace, analysis.executor(), options)
    };
    let mut outcome = run(true)?;
    if needs_subnormals(&outcome, values) {
        options.trace.map(cholla_scheduler::Trace::take);
        outcome = run(false)?;
    }
    let Some(Pivot { column, value }) = outcome.failure else { return Ok(outcome.pivots.weakest) };
    let row = plan.permutation.order()[column] as usize;
    Err(analysis
        .pattern()
        .first_not_finite(values)
        .unwrap_or(Error::NotPositiveDefinite { row, pivot: value.to_f64() }))
}

fn needs_subnormals<T: Scalar>(outcome: &numeric::Outcome<T::Real>, values: &[T]) -> bool {
    let tiny = T::Real::MIN_POSITIVE / (T::Real::EPSILON * T::Real::EPSILON);
    match outcome.failure {
        None => outcome.pivots.least_diagonal < tiny,
        // Which later pivots were reached is then a matter of timing, so the matrix decides.
        Some(_) => values.iter().any(|&value| value != T::ZERO && value.re().abs() < tiny),
    }
}

impl<T: Scalar> fmt::Debug for Cholesky<T> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = formatter.debug_struct("Cholesky");
        fields
            .field("analysis", &self.analysis)
            .field("usable", &self.weakest.is_some())
            .finish_non_exhaustive()
    }
}

/// The pivot that is smallest beside the diagonal entry that it started as.
#[derive(Clone, Copy, Debug)]
pub struct WeakPivot {
    row: usize,
    ratio: f64,
    noise: f64,
}

impl WeakPivot {
    /// Its row in A.
    pub fn row(&self) -> usize {
        self.row
    }

    /// The pivot over the diagonal entry. Its reciprocal is a lower bound on the condition number
    /// of A scaled to a unit diagonal.
    pub fn ratio(&self) -> f64 {
        self.ratio
    }

    /// Whether rounding alone could have made it positive, as in a floating structure or a graph
    /// Laplacian. The matrix is then singular for all that this precision can tell.
    pub fn is_rounding(&self) -> bool {
        self.ratio <= self.noise
    }
}
