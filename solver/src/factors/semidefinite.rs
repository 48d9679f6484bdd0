//! The Cholesky factor of a positive semidefinite matrix, in which the unknown of each null pivot is
//! fixed at zero: Farhat and Géradin, Int. J. Numer. Meth. Eng. 41 (1998).
//!
//! In exact arithmetic a zero pivot of such a matrix has a zero column under it. Removing that row and
//! column fixes the unknown, as a support fixes a structure. The engine stores the reciprocals of the
//! diagonal, so it removes them by storing a zero.

mod null_pivots;
mod null_space;
mod pseudo_inverse;
mod saving;

use std::sync::atomic::AtomicBool;

use cholla_engine::Stages;
use cholla_support::memory;

use super::fixed::FixedColumns;
use crate::accuracy::refinement::RefinementSummary;
use crate::accuracy::{SolveInPlace, System, WithSystem, refinement_methods, solve_methods};
use crate::numeric::{Factor, Input, common_methods, refactor_methods};
use crate::{
    Analysis, AsDense, AsDenseMut, AsMatrix, DenseMatrix, DenseMut, DenseRef, Error, MatrixRef,
    Result, Scalar,
};
use null_pivots::compute;

/// The options of a [`SemidefiniteCholesky`].
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct SemidefiniteCholeskyBuilder {
    threshold: Option<f64>,
    fixes_only_null_pivots: bool,
}

impl SemidefiniteCholeskyBuilder {
    /// A pivot is null if its magnitude is at most this fraction of its diagonal entry. By default it
    /// is null if rounding along its null vector could have made it, which does not suit a matrix
    /// whose entries have larger errors than rounding.
    pub fn pivot_threshold(mut self, fraction: f64) -> Self {
        self.threshold = Some(fraction);
        self
    }

    /// Fixes only the unknowns of null pivots, so that the columns that are kept give A = L·Lᴴ.
    pub(crate) fn only_null_pivots(mut self) -> Self {
        self.fixes_only_null_pivots = true;
        self
    }

    /// Factors a matrix whose pattern lies within the analysed one. It runs on the CPU.
    pub fn factor<T: Scalar>(
        &self,
        analysis: &Analysis,
        matrix: &(impl AsMatrix<T> + ?Sized),
    ) -> Result<SemidefiniteCholesky<T>> {
        let is_valid = self.threshold.is_none_or(|fraction| (0.0..1.0).contains(&fraction));
        Error::check_option("pivot threshold", is_valid, "it must be at least 0 and under 1")?;
        let (factor, options) = (allocate(analysis)?, self.clone());
        let mut factor = SemidefiniteCholesky::of(factor, options, FixedColumns::empty());
        factor.refactor(matrix)?;
        Ok(factor)
    }
}

/// The Cholesky factor of a matrix that may be singular, such as the stiffness of a floating
/// structure or a graph Laplacian. Diagonal entries may be absent.
///
/// The unknown of each null pivot is fixed at zero, and its equation is left out. That solves a consistent
/// system. The solves check the equations left out, and refuse an inconsistent system with
/// [`Error::Inconsistent`]. [`condition`](Self::condition) is that of the nonsingular matrix that remains
/// without the rows and columns of the fixed unknowns. As a
/// [preconditioner](crate::iterative::Preconditioner) it uses the diagonal of A in those rows.
///
/// ```
/// use cholla::{SemidefiniteCholesky, SparseMatrix};
///
/// // A spring with two free ends.
/// let a = SparseMatrix::from_triplets(2, 2, [(0, 0, 4.0), (1, 0, -4.0), (1, 1, 4.0)])?;
/// let factor = SemidefiniteCholesky::<f64>::new(&a)?;
/// assert_eq!(factor.rank()?, 1);
/// assert_eq!(factor.null_space()?.values(), [1.0, 1.0]);
/// let x = factor.solve(&[-8.0, 8.0])?;
/// assert_eq!(x[1] - x[0], 2.0);
/// # Ok::<(), cholla::Error>(())
/// ```
#[derive(Debug)]
pub struct SemidefiniteCholesky<T: Scalar> {
    pub(crate) factor: Factor<T>,
    options: SemidefiniteCholeskyBuilder,
    pub(super) fixed: FixedColumns<T>,
    /// Whether the present numbers have passed the test of their rank.
    is_rank_clear: AtomicBool,
}

impl SemidefiniteCholesky<f64> {
    /// The options of a factor, of any scalar type.
    pub fn builder() -> SemidefiniteCholeskyBuilder {
        SemidefiniteCholeskyBuilder::default()
    }
}

impl<T: Scalar> SemidefiniteCholesky<T> {
    fn of(factor: Factor<T>, options: SemidefiniteCholeskyBuilder, fixed: FixedColumns<T>) -> Self {
        Self { factor, options, fixed, is_rank_clear: AtomicBool::new(false) }
    }

    /// Analyses with the default options, and factors.
    pub fn new(matrix: &(impl AsMatrix<T> + ?Sized)) -> Result<Self> {
        SemidefiniteCholeskyBuilder::default().factor(&Analysis::new(matrix)?, matrix)
    }

    common_methods!();
    refactor_methods! {
        /// Finding the null pivots takes a few solves and about twenty vectors of memory, and sometimes
        /// more factorizations.
    }
    solve_methods!();
    refinement_methods!(a);

    /// Sets `x` to A⁻·B, where A⁻ is the generalized inverse that is zero in the rows and columns of the
    /// fixed unknowns. That is the solution where there is one, but any B is taken, as in FETI methods.
    pub fn generalized_inverse_into(
        &self,
        b: &(impl AsDense<T> + ?Sized),
        x: &mut (impl AsDenseMut<T> + ?Sized),
    ) -> Result<()> {
        self.apply_inverse(Some(b.as_dense()), x.as_dense_mut())
    }

    fn refactor_from(&mut self, input: Input<T>) -> Result<()> {
        let Self { factor, options, fixed, is_rank_clear } = self;
        *is_rank_clear.get_mut() = false;
        *fixed =
            factor.with_values(input, &mut |factor, values| compute(factor, values, options))?;
        Ok(())
    }

    /// The order minus the number of fixed unknowns.
    pub fn rank(&self) -> Result<usize> {
        Ok(self.factor.diagonal()?.filter(|entry| entry.is_finite()).count())
    }

    /// The fixed unknowns, one for each null pivot, in ascending order. Which they are depends on the ordering.
    pub fn pinned_rows(&self) -> Result<Vec<usize>> {
        self.factor.store()?;
        Ok(memory::collect(self.fixed.rows.iter().copied())?)
    }

    /// A basis of the null space. Column `k` is 1 in the `k`th fixed unknown, and 0 in the other fixed
    /// unknowns. For a graph Laplacian it marks one connected component.
    pub fn null_space(&self) -> Result<DenseMatrix<T>> {
        self.fixed.null_space(&self.factor)
    }

    /// The natural logarithm of the determinant without the fixed unknowns. For a connected
    /// graph's Laplacian that is the logarithm of the number of spanning trees. In general it depends on the
    /// ordering; [`log_pseudo_det`](Self::log_pseudo_det) does not.
    pub fn log_det(&self) -> Result<f64> {
        self.factor.log_det()
    }
}

impl<T: Scalar> SolveInPlace<T> for SemidefiniteCholesky<T> {
    type Matrix<'a> = MatrixRef<'a, T>;

    fn apply_inverse(&self, b: Option<DenseRef<T>>, x: DenseMut<T>) -> Result<()> {
        self.factor.solver()?.solve(b, x, Stages::WHOLE)
    }

    fn with_system(&self, a: MatrixRef<T>, body: WithSystem<T>) -> Result<()> {
        let analysis = self.analysis();
        System::of_matrix(analysis.pattern(), analysis.executor(), a, &self.fixed.rows, body)
    }

    fn solve_views(&self, b: Option<DenseRef<T>>, x: DenseMut<T>) -> Result<()> {
        self.fixed.solve(&self.factor, b, x)
    }

    fn apply_preconditioner(&self, r: &[T], z: &mut [T]) -> Result<()> {
        self.apply_inverse(Some(r.as_dense()), z.as_dense_mut())?;
        self.fixed.jacobi_step(r, z);
        Ok(())
    }

    fn check_refined(
        &self,
        system: &mut System<T>,
        b: DenseRef<T>,
        x: DenseRef<T>,
        summary: &mut RefinementSummary,
    ) -> Result<()> {
        self.fixed.check_refined(&self.factor, system, (b, x), summary)
    }
}

/// The search for null pivots changes L in many places, so the factor must fit in memory.
fn allocate<T: Scalar>(analysis: &Analysis) -> Result<Factor<T>> {
    analysis.check_in_memory::<T>("a semidefinite Cholesky factorization", 0)?;
    Factor::allocate(analysis, false)
}
