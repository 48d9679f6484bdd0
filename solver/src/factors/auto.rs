//! A solver for any symmetric system, which finds out for itself how to factor it.

mod choice;

use cholla_support::memory;

use crate::accuracy::{SolveInPlace, SolveInto, solve_methods, solve_out_of_place};
use crate::matrix::ValueScratch;
use crate::{
    AnalysisBuilder, AsDense, AsDenseMut, AsMatrix, DenseMatrix, DenseMut, DenseRef, Error,
    LdltBuilder, MatrixRef, Result, Scalar, Singletons, Symmetry,
};
pub use choice::CholeskyOrLdlt;

/// A solver for a matrix that is Hermitian (or real symmetric) or complex symmetric, or is so but for the rows of fixed
/// unknowns, which [`Singletons`] describes. It takes a Cholesky factor if the matrix is positive definite, and otherwise
/// LDLᵀ with pivoting, whose solves it refines.
///
/// A singular matrix gets its [`rank`](Self::rank). A solve then gives one of the solutions, or
/// [`Error::Inconsistent`] if there is none. Any other unsymmetric matrix gives [`Error::NotSymmetric`] before it is
/// ordered. As for every factor, a single stored triangle stands for the whole matrix.
///
/// ```
/// use cholla::{AutoFactor, CholeskyOrLdlt, SparseMatrix};
///
/// let a = SparseMatrix::from_triplets(2, 2, [(0, 0, 1.0), (1, 0, 2.0), (1, 1, 1.0)])?;
/// let solver = AutoFactor::<f64>::new(&a)?;
/// assert!(matches!(solver.factor(), CholeskyOrLdlt::Ldlt(_)));
/// assert!((solver.solve(&[5.0, 4.0])?[1] - 2.0).abs() < 1e-15);
/// # Ok::<(), cholla::Error>(())
/// ```
pub struct AutoFactor<T: Scalar> {
    factor: CholeskyOrLdlt<T>,
    singletons: Singletons,
    /// The numbers that LDLᵀ refines against, as the analysed matrix stored them. A Cholesky factor keeps none.
    values: Vec<T>,
}

impl AnalysisBuilder {
    /// Analyses a matrix with these options, and factors it by the method that suits it.
    pub fn factor_auto<T: Scalar>(
        &self,
        matrix: &(impl AsMatrix<T> + ?Sized),
    ) -> Result<AutoFactor<T>> {
        let matrix = matrix.as_matrix();
        match self.factor_symmetric(matrix, Singletons::none(matrix.rows())) {
            Err(Error::NotSymmetric { .. }) if matrix.pattern().has_both_triangles()? => {
                let (singletons, rest) = Singletons::split(matrix.to_matrix()?)?;
                self.factor_symmetric(rest.as_matrix(), singletons)
                    .map_err(Error::beyond_singletons)
            }
            result => result,
        }
    }

    fn factor_symmetric<T: Scalar>(
        &self,
        matrix: MatrixRef<T>,
        singletons: Singletons,
    ) -> Result<AutoFactor<T>> {
        let scratch = &mut ValueScratch::default();
        let (analysis, checked) = self.analyze_after(matrix.pattern(), |pattern, worker| {
            pattern.values_of_either_symmetry(matrix, scratch, worker)
        })?;
        let factor =
            CholeskyOrLdlt::of_checked(&analysis, matrix, checked, &LdltBuilder::default())?;
        let values = match factor {
            CholeskyOrLdlt::Cholesky(_) => Vec::new(),
            CholeskyOrLdlt::Ldlt(_) => memory::collect(matrix.values().iter().copied())?,
        };
        Ok(AutoFactor { factor, singletons, values })
    }
}

impl<T: Scalar> AutoFactor<T> {
    /// Analyses with the default options, and factors.
    pub fn new(matrix: &(impl AsMatrix<T> + ?Sized)) -> Result<Self> {
        AnalysisBuilder::default().factor_auto(matrix)
    }

    /// The factor that was chosen. In its matrix the rows and columns of the singletons hold only the diagonal.
    pub fn factor(&self) -> &CholeskyOrLdlt<T> {
        &self.factor
    }

    /// The fixed unknowns that made the matrix unsymmetric.
    pub fn singletons(&self) -> &Singletons {
        &self.singletons
    }

    /// Whether the matrix that was factored is Hermitian or complex symmetric.
    pub fn symmetry(&self) -> Symmetry {
        match &self.factor {
            CholeskyOrLdlt::Cholesky(_) => Symmetry::Hermitian,
            CholeskyOrLdlt::Ldlt(factor) => factor.symmetry(),
        }
    }

    /// The order minus the number of null pivots.
    pub fn rank(&self) -> Result<usize> {
        match &self.factor {
            CholeskyOrLdlt::Cholesky(factor) => Ok(factor.analysis().order()),
            CholeskyOrLdlt::Ldlt(factor) => factor.rank(),
        }
    }

    solve_methods!();

    /// Solves Aᴴ·X = B.
    pub fn solve_adjoint<B: AsDense<T> + ?Sized>(&self, b: &B) -> Result<B::Owned> {
        let mut x = b.zeros_like()?;
        self.solve_around(
            &self.singletons.adjoint()?,
            b.as_dense(),
            x.as_dense_mut(),
            &|b, mut x| {
                if self.symmetry() == Symmetry::Hermitian {
                    return self.solve_rest(b, x);
                }
                let conjugate = |of: DenseRef<T>| {
                    DenseMatrix::from_fn(of.rows(), of.columns(), |i, j| of[(i, j)].conj())
                };
                self.solve_rest(conjugate(b)?.as_dense(), x.as_dense_mut())?;
                let solution = conjugate(x.as_dense())?;
                x.copy_from(solution.as_dense());
                Ok(())
            },
        )?;
        Ok(x)
    }

    fn solve_views(&self, b: Option<DenseRef<T>>, x: DenseMut<T>) -> Result<()> {
        match &self.factor {
            CholeskyOrLdlt::Cholesky(factor) if self.singletons.rows().is_empty() => {
                factor.solve_views(b, x)
            }
            factor => solve_out_of_place(factor.analysis().order(), b, x, &|b, x| {
                self.solve_around(&self.singletons, b, x, &|b, x| self.solve_rest(b, x))
            }),
        }
    }

    /// Eliminates the singletons before and after `solve`.
    fn solve_around(
        &self,
        singletons: &Singletons,
        b: DenseRef<T>,
        mut x: DenseMut<T>,
        solve: SolveInto<T>,
    ) -> Result<()> {
        if singletons.rows().is_empty() {
            return solve(b, x);
        }
        let mut reduced = b.to_matrix()?;
        singletons.reduce(&mut reduced)?;
        solve(reduced.as_dense(), x.as_dense_mut())?;
        singletons.complete(&reduced, &mut x)
    }

    /// Solves with the matrix that was factored.
    fn solve_rest(&self, b: DenseRef<T>, mut x: DenseMut<T>) -> Result<()> {
        match &self.factor {
            CholeskyOrLdlt::Cholesky(factor) => factor.solve_views(Some(b), x),
            CholeskyOrLdlt::Ldlt(factor) => {
                let pattern = factor.analysis().pattern().given().as_pattern();
                let a = pattern.with_values(&self.values).with_symmetry(factor.symmetry());
                x.copy_from(factor.solve_refined(&a, &b)?.solution().as_dense());
                Ok(())
            }
        }
    }
}

debug_summary!(AutoFactor<T: Scalar>, |own| factor: own.factor, singletons: own.singletons.rows().len());
