//! The factor P·A·Pᵀ = L·D·Lᴴ of an indefinite matrix, with pivots in the analysed order.
//!
//! A quasi-definite matrix has one in every order (Vanderbei, SIAM J. Optim. 5, 1995). The engine
//! holds it as a Cholesky factor with signs: L·|D|^½, and the signs of D.

mod inertia;
mod pivoting;
mod saving;

use cholla_engine::{Pivoting, Stages};
use cholla_support::memory;

use crate::accuracy::{SolveInPlace, System, WithSystem, refinement_methods, solve_methods};
use crate::numeric::{Factor, Input, common_methods, refactor_methods};
use crate::{
    Analysis, AsDense, AsDenseMut, AsMatrix, DenseMut, DenseRef, Error, MatrixRef, Real, Result,
    Scalar, SparseMatrix,
};
use pivoting::Perturbation;

pub use inertia::Inertia;

/// The sign that a row's pivot should have.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sign {
    /// As in a row of the primal block.
    Positive,
    /// As in a row of the constraints.
    Negative,
    /// Whichever it comes to have.
    Either,
}

/// The options of an [`Ldlt`].
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct LdltBuilder {
    signs: Option<Vec<Sign>>,
    threshold: Option<f64>,
    replacement: Option<f64>,
}

impl LdltBuilder {
    /// The sign that each row's pivot should have. A pivot of the other sign is replaced.
    pub fn signs(mut self, signs: Vec<Sign>) -> Self {
        self.signs = Some(signs);
        self
    }

    /// A pivot is too small if it is at most this fraction of its diagonal entry, shift included, or
    /// of its row's scale where that entry is zero. The default is 4ε.
    ///
    /// The scale of row `i` is the greatest of `|aᵢᵢ|` and all `|aᵢⱼ|²/max(|aⱼⱼ|, |aᵢⱼ|)`: what
    /// eliminating one neighbour would leave on its diagonal.
    pub fn pivot_threshold(mut self, fraction: f64) -> Self {
        self.threshold = Some(fraction);
        self
    }

    /// The least magnitude of a replaced pivot, as a fraction of its row's scale. The default is √ε,
    /// which balances the change to the matrix against the rounding that a small pivot causes.
    pub fn pivot_replacement(mut self, fraction: f64) -> Self {
        self.replacement = Some(fraction);
        self
    }

    /// Factors a matrix whose pattern lies within the analysed one. It runs on the CPU.
    pub fn factor<T: Scalar>(
        &self,
        analysis: &Analysis,
        matrix: &(impl AsMatrix<T> + ?Sized),
    ) -> Result<Ldlt<T>> {
        let mut factor = self.allocate(analysis)?;
        factor.refactor(matrix)?;
        Ok(factor)
    }

    /// The same with shifts, as in [`Ldlt::refactor_shifted`].
    pub fn factor_shifted<T: Scalar>(
        &self,
        analysis: &Analysis,
        matrix: &(impl AsMatrix<T> + ?Sized),
        shifts: &[T::Real],
    ) -> Result<Ldlt<T>> {
        let mut factor = self.allocate(analysis)?;
        factor.refactor_shifted(matrix, shifts)?;
        Ok(factor)
    }

    pub(crate) fn allocate<T: Scalar>(&self, analysis: &Analysis) -> Result<Ldlt<T>> {
        let pivoting = Perturbation::new(self, analysis.order(), T::Real::EPSILON.to_f64())?;
        let factor = Factor::allocate(analysis, true)?;
        Ok(Ldlt { factor, pivoting, largest_entry: 0.0 })
    }
}

/// The factor P·A·Pᵀ = L·D·Lᴴ of a Hermitian (or real symmetric) matrix that may be indefinite, with
/// D diagonal. Diagonal entries of A may be absent.
///
/// There is no numerical pivoting, which suits the quasi-definite systems of interior point methods.
/// A pivot that is too small or has the wrong sign is replaced, so the factor may be that of a
/// nearby matrix, and a small pivot may cost accuracy. [`solve_refined`](Self::solve_refined) corrects
/// both, or returns an error, and [`condition`](Self::condition) refines its solves too. The other solves
/// use the factor as it is. As a [preconditioner](crate::iterative::Preconditioner) it is L·|D|·Lᴴ, which
/// is positive definite.
///
/// ```
/// use cholla::{Ldlt, SparseMatrix};
///
/// // The least x² + y² with x + y = 2.
/// let entries = [(0, 0, 2.0), (1, 1, 2.0), (2, 0, 1.0), (2, 1, 1.0)];
/// let a = SparseMatrix::from_triplets(3, 3, entries)?;
/// let factor = Ldlt::<f64>::new(&a)?;
/// let x = factor.solve_refined(&a, &[0.0, 0.0, 2.0])?.into_solution();
/// assert!((x[0] - 1.0).abs() < 1e-14 && (x[1] - 1.0).abs() < 1e-14);
/// assert_eq!(factor.verify_inertia(&a)?.negative, 1);
/// # Ok::<(), cholla::Error>(())
/// ```
#[derive(Debug)]
pub struct Ldlt<T: Scalar> {
    pub(crate) factor: Factor<T>,
    pub(crate) pivoting: Perturbation,
    /// The greatest real or imaginary part in the matrix that was factored, or in its shifts.
    pub(crate) largest_entry: f64,
}

impl Ldlt<f64> {
    /// The options of a factor, of any scalar type.
    pub fn builder() -> LdltBuilder {
        LdltBuilder::default()
    }
}

impl<T: Scalar> Ldlt<T> {
    /// Analyses with the default options, and factors.
    pub fn new(matrix: &(impl AsMatrix<T> + ?Sized)) -> Result<Self> {
        LdltBuilder::default().factor(&Analysis::new(matrix)?, matrix)
    }

    common_methods!();
    refactor_methods!();
    solve_methods!();
    refinement_methods!(a);

    /// Factors the matrix with `shifts[i]` added to the diagonal of row `i`, stored or not. They
    /// regularise the factor: refinement against the matrix itself takes them out again.
    pub fn refactor_shifted(
        &mut self,
        matrix: &(impl AsMatrix<T> + ?Sized),
        shifts: &[T::Real],
    ) -> Result<()> {
        self.compute(Input::Matrix(matrix.as_matrix()), Some(shifts))
    }

    fn refactor_from(&mut self, input: Input<T>) -> Result<()> {
        self.compute(input, None)
    }

    fn compute(&mut self, input: Input<T>, shifts: Option<&[T::Real]>) -> Result<()> {
        let (analysis, given) = (self.analysis().clone(), shifts.unwrap_or_default());
        self.largest_entry = self.factor.with_values(input, &mut |factor, values| {
            if shifts.is_some() {
                Error::check_size("shifts", analysis.order(), given.len())?;
            }
            if let Some(row) = given.iter().position(|shift| !shift.is_finite()) {
                return Err(Error::not_finite("the shifts", row, 0, given[row]));
            }
            let rule = self.pivoting.rule(&analysis, values, shifts);
            match factor.compute(values, Pivoting::Static(&rule)) {
                Err(Error::NotPositiveDefinite { row, .. }) => Err(Error::PivotOverflow { row }),
                other => other,
            }?;
            Ok(largest::<T::Real>(bytemuck::cast_slice(values)).max(largest(given)))
        })?;
        Ok(())
    }

    /// How many pivots of the last factorization were replaced.
    pub fn perturbed_pivots(&self) -> usize {
        self.pivoting.replaced().count()
    }

    /// The natural logarithm of the magnitude of the determinant, as factored. Its sign is that of
    /// −1 to the power of the negative [`inertia`](Self::inertia).
    pub fn log_det(&self) -> Result<f64> {
        self.factor.log_det()
    }

    /// The diagonal of D, in elimination order.
    pub fn d(&self) -> Result<Vec<T::Real>> {
        let signed = |(root, &negative): (f64, &bool)| {
            T::Real::nearest(if negative { -root * root } else { root * root })
        };
        let mut d = memory::with_capacity(self.analysis().order())?;
        d.extend(self.factor.diagonal()?.zip(self.negative()?).map(signed));
        Ok(d)
    }

    /// L with its unit diagonal, in elimination order, without the entries that are zero.
    pub fn l(&self) -> Result<SparseMatrix<T>> {
        self.factor.l(true)
    }

    fn negative(&self) -> Result<&[bool]> {
        Ok(self.factor.store()?.negative().unwrap_or_default())
    }
}

impl<T: Scalar> SolveInPlace<T> for Ldlt<T> {
    type Matrix<'a> = MatrixRef<'a, T>;

    fn apply_inverse(&self, b: Option<DenseRef<T>>, x: DenseMut<T>) -> Result<()> {
        self.factor.solver()?.solve(b, x, Stages::WHOLE)
    }

    fn with_system(&self, a: MatrixRef<T>, body: WithSystem<T>) -> Result<()> {
        System::of_matrix(self.analysis().pattern(), self.analysis().executor(), a, &[], body)
    }

    fn is_exact(&self) -> bool {
        false
    }

    /// Solves with L·|D|·Lᴴ: Gill, Murray, Ponceleón and Saunders, SIAM J. Matrix Anal. Appl. 13 (1992).
    fn apply_preconditioner(&self, r: &[T], z: &mut [T]) -> Result<()> {
        self.factor.solver()?.solve(Some(r.as_dense()), z.as_dense_mut(), Stages::FORWARD)?;
        // The backward sweep multiplies by the signs of D, and this cancels them.
        z.iter_mut()
            .zip(self.negative()?)
            .for_each(|(z, &negative)| *z = if negative { -*z } else { *z });
        self.factor.in_place(z, Stages::BACKWARD)
    }
}

/// The greatest magnitude. Several maxima run side by side, so that the loop is vectorised.
fn largest<R: Real>(numbers: &[R]) -> f64 {
    let mut maxima = [R::ZERO; 16];
    for chunk in numbers.chunks(maxima.len()) {
        for (maximum, number) in maxima.iter_mut().zip(chunk) {
            *maximum = if number.abs() > *maximum { number.abs() } else { *maximum };
        }
    }
    maxima.into_iter().map(R::to_f64).fold(0.0, f64::max)
}
