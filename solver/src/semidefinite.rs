//! The Cholesky factor of a positive semidefinite matrix, with its null pivots pinned.
//!
//! In exact arithmetic a zero pivot of such a matrix has a zero column under it. Striking that column
//! out fixes its unknown at zero, as a support would (Farhat and Géradin, Int. J. Numer. Meth. Eng.
//! 41, 1998). The engine stores reciprocals of the diagonal, so a stored zero does it.

mod pins;
mod refined;

use cholla_kernels::Kernels;
use cholla_ordering::NONE;
use cholla_scheduler::memory;

use crate::factor::sweeps::Sweeps;
use crate::factor::{Factor, common_methods};
use crate::{Analysis, AsMatrix, DenseMatrix, Error, Result, Scalar};
use pins::compute;

/// The options of a [`SemidefiniteCholesky`].
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct SemidefiniteCholeskyBuilder {
    threshold: Option<f64>,
}

impl SemidefiniteCholeskyBuilder {
    /// A pivot is null if its magnitude is at most this share of its diagonal entry. The default is
    /// the lesser of 256·n·ε and √ε, and up to ∛ε where the pivot's null vector shows it to be rounding.
    pub fn pivot_threshold(mut self, share: f64) -> Self {
        self.threshold = Some(share);
        self
    }

    /// Factors a matrix whose pattern lies within the analysed one. It runs on the CPU.
    pub fn factor<T: Scalar>(
        &self,
        analysis: &Analysis,
        matrix: &(impl AsMatrix<T> + ?Sized),
    ) -> Result<SemidefiniteCholesky<T>> {
        let threshold = self.threshold;
        let is_valid = threshold.is_none_or(|share| (0.0..1.0).contains(&share));
        Error::check_option("pivot threshold", is_valid, "it must be at least 0 and under 1")?;
        let factor = Factor::allocate(analysis, Kernels::best())?;
        let mut factor = SemidefiniteCholesky { factor, threshold };
        factor.refactor(matrix)?;
        Ok(factor)
    }
}

/// The Cholesky factor of a matrix that may be singular, such as the stiffness of a floating
/// structure or a graph Laplacian. Diagonal entries may be absent.
///
/// The row of each null pivot is pinned: its unknown is zero in every solution, and its equation is
/// left out. That solves a consistent system. [`solve_refined`](Self::solve_refined) also checks the
/// equations left out, and so refuses an inconsistent one.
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
    threshold: Option<f64>,
}

impl SemidefiniteCholesky<f64> {
    /// The options of a factor, of any scalar type.
    pub fn builder() -> SemidefiniteCholeskyBuilder {
        SemidefiniteCholeskyBuilder::default()
    }
}

impl<T: Scalar> SemidefiniteCholesky<T> {
    /// Analyses with the default options, and factors.
    pub fn new(matrix: &(impl AsMatrix<T> + ?Sized)) -> Result<Self> {
        SemidefiniteCholeskyBuilder::default().factor(&Analysis::new(matrix)?, matrix)
    }

    common_methods!();

    /// Factors another matrix whose pattern lies within the analysed one. Where it pins any row it
    /// also takes half a solve, and a few vectors of memory, to check that nothing was lost by that.
    ///
    /// After a failure the factor refuses to solve until a refactorization succeeds.
    pub fn refactor(&mut self, matrix: &(impl AsMatrix<T> + ?Sized)) -> Result<()> {
        let threshold = self.threshold;
        let mut body = |factor: &mut _, values: &[T]| compute(factor, values, threshold);
        self.factor.with_values(matrix.as_matrix(), &mut body)
    }

    /// Like [`refactor`](Self::refactor), for numbers in the analysed matrix's storage order. It
    /// checks neither the pattern nor that two stored triangles agree.
    pub fn refactor_values(&mut self, values: &[T]) -> Result<()> {
        self.factor
            .with_widened(values, &mut |factor, values| compute(factor, values, self.threshold))
    }

    /// The order less the pinned rows.
    pub fn rank(&self) -> Result<usize> {
        Ok(self.factor.diagonal()?.filter(|entry| entry.is_finite()).count())
    }

    /// The pinned rows, ascending. Which they are depends on the ordering.
    pub fn pinned_rows(&self) -> Result<Vec<usize>> {
        pinned_rows(&self.factor)
    }

    /// A basis of the null space. Column `k` is 1 in the `k`th pinned row, and 0 in the other pinned
    /// rows. For a graph Laplacian it marks one connected component.
    pub fn null_space(&self) -> Result<DenseMatrix<T>> {
        let pinned = self.pinned_rows()?;
        let (order, limit) = (self.analysis().order(), self.analysis().memory_limit());
        let bytes = (order as u64 * pinned.len() as u64).saturating_mul(size_of::<T>() as u64);
        Error::check_limit("bytes for the null space", bytes, limit as usize)?;
        null_vectors(&self.factor, &pinned, pinned.len(), &|pin| (pin, T::ONE))
    }

    /// The natural logarithm of the determinant without the pinned rows and columns. For a connected
    /// graph's Laplacian that is the logarithm of the number of spanning trees.
    pub fn log_det(&self) -> Result<f64> {
        self.factor.log_det()
    }
}

fn pinned_rows<T: Scalar>(factor: &Factor<T>) -> Result<Vec<usize>> {
    let mut pinned = Vec::new();
    for (entry, &row) in factor.diagonal()?.zip(factor.analysis.plan().permutation.order()) {
        if entry.is_infinite() {
            memory::push(&mut pinned, row as usize)?;
        }
    }
    pinned.sort_unstable();
    Ok(pinned)
}

/// Solutions of Lᴴ·z = 0. `setting` gives, for each pinned row in turn, the column where it is not
/// zero and its value there.
fn null_vectors<T: Scalar>(
    factor: &Factor<T>,
    pinned: &[usize],
    columns: usize,
    setting: &dyn Fn(usize) -> (usize, T),
) -> Result<DenseMatrix<T>> {
    let (plan, storage) = (factor.analysis.plan(), factor.storage()?);
    let mut pin_of = memory::filled(plan.panels.order(), NONE)?;
    for (pin, &row) in pinned.iter().enumerate() {
        pin_of[plan.permutation.position()[row] as usize] = pin as u32;
    }
    let mut z = DenseMatrix::zeros(plan.panels.order(), columns)?;
    for (index, &info) in plan.panels.infos.iter().enumerate() {
        let panel = storage.panel(index, info.shape());
        for place in 0..info.shape().height {
            let pin = pin_of[plan.panels.row(info, place) as usize];
            if pin != NONE {
                let (vector, value) = setting(pin as usize);
                let own = &mut z.column_mut(vector)[info.first_column()..];
                for column in 0..info.width().min(place) {
                    own[column] -=
                        panel.entry(place, column, storage.kernels.lanes()).conj() * value;
                }
            }
        }
    }
    factor.in_place(&mut z, false, Sweeps::Backward, true)?;
    for (pin, &row) in pinned.iter().enumerate() {
        let (vector, value) = setting(pin);
        z.column_mut(vector)[row] = value;
    }
    Ok(z)
}
