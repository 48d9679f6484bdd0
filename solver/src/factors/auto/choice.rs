//! The choice between Cholesky and LDLᵀ, by trying the first.
//!
//! No cheaper test tells whether a matrix is definite. A try that fails costs at most one factorization, and much less
//! where an early pivot fails, because the panels after it are skipped.

use cholla_engine::Pivoting;
use cholla_support::system_memory::release_freed;

use crate::matrix::ValueScratch;
use crate::{
    Analysis, AsMatrix, Cholesky, Error, Ldlt, LdltBuilder, MatrixRef, Result, Scalar, Symmetry,
};

/// The Cholesky factor of a matrix that is Hermitian positive definite, or LDLᵀ of any other symmetric or Hermitian one.
#[derive(Debug)]
#[allow(clippy::large_enum_variant, reason = "either is tiny beside the factor that it owns")]
pub enum CholeskyOrLdlt<T: Scalar> {
    /// The matrix is positive definite.
    Cholesky(Cholesky<T>),
    /// The matrix is indefinite, singular or complex symmetric.
    Ldlt(Ldlt<T>),
}

impl<T: Scalar> CholeskyOrLdlt<T> {
    /// Factors a matrix whose pattern lies within the analysed one. Both tries share the analysis, and `pivoting` has the
    /// options of the second.
    pub fn new(
        analysis: &Analysis,
        matrix: &(impl AsMatrix<T> + ?Sized),
        pivoting: &LdltBuilder,
    ) -> Result<Self> {
        let (matrix, scratch) = (matrix.as_matrix(), &mut ValueScratch::default());
        analysis.check_planned()?;
        let checked = analysis.executor().enter(analysis.plan().is_one_task(), |worker| {
            analysis.pattern().values_of_either_symmetry(matrix, scratch, worker)
        })?;
        Self::of_checked(analysis, matrix, checked, pivoting)
    }

    /// The same, given also the matrix's checked numbers in the analysed storage order, and its symmetry.
    pub(super) fn of_checked(
        analysis: &Analysis,
        matrix: MatrixRef<T>,
        (values, symmetry): (&[T], Symmetry),
        pivoting: &LdltBuilder,
    ) -> Result<Self> {
        let mut singular = None;
        if symmetry == Symmetry::Hermitian && analysis.pattern().has_positive_diagonal(values) {
            let mut factor = Cholesky::allocate(analysis)?;
            match factor.factor.compute(values, Pivoting::Positive) {
                Err(error @ Error::NotPositiveDefinite { pivot, .. }) if pivot > 0.0 => {
                    singular = Some(error)
                }
                Err(Error::NotPositiveDefinite { .. }) => {}
                result => return result.map(|()| Self::Cholesky(factor)),
            }
            drop(factor);
            release_freed();
        }
        let factor = pivoting.factor(analysis, &matrix)?;
        match singular {
            // The two tests disagree, so the matrix is too near to a singular one for any digit to be sure.
            Some(error) if factor.rank()? == analysis.order() => Err(error),
            _ => Ok(Self::Ldlt(factor)),
        }
    }

    /// The analysis that the factor follows.
    pub fn analysis(&self) -> &Analysis {
        match self {
            Self::Cholesky(factor) => factor.analysis(),
            Self::Ldlt(factor) => factor.analysis(),
        }
    }
}
