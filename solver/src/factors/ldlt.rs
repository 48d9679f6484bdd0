//! The factor P·A·Pᵀ = L·D·Lᴴ of a matrix that may be indefinite or singular, or L·D·Lᵀ of a complex symmetric one.
//!
//! | file | its job |
//! | --- | --- |
//! | `builder` | The options. |
//! | `threshold` | Threshold pivoting: its options, and the rows of its null pivots. |
//! | `delays` | What to do about many delayed columns. |
//! | `replacement` | Static pivoting: which pivots are replaced. |
//! | `parts` | P, L, D and the determinant. |
//! | `inertia` | The signs of the eigenvalues, and how far they can be trusted. |
//! | `saving` | The sections of a file. |

mod builder;
mod delays;
mod inertia;
mod parts;
mod replacement;
mod saving;
mod threshold;

use std::sync::OnceLock;

use cholla_engine::{Counts, Divisor, Stages};
use cholla_kernels::Mirror;
use cholla_support::memory;

use super::fixed::FixedColumns;
use crate::accuracy::refinement::RefinementSummary;
use crate::accuracy::{SolveInPlace, System, WithSystem, refinement_methods, solve_methods};
use crate::numeric::{Factor, Input, refactor_methods};
use crate::{
    Analysis, AsDense, AsDenseMut, AsMatrix, DenseMatrix, DenseMut, DenseRef, Error, MatrixRef,
    Real, Result, Scalar, Symmetry,
};

pub use builder::{LdltBuilder, Sign};
pub use inertia::Inertia;
pub(crate) use replacement::Perturbation;
pub(super) use threshold::{Threshold, check_nonsingular};

/// How the pivots are chosen.
#[derive(Debug)]
enum Strategy {
    Threshold(Threshold),
    Static(Perturbation),
}

/// The factor P·A·Pᵀ = L·D·Lᴴ of any Hermitian (or real symmetric) matrix, or L·D·Lᵀ of a complex symmetric one.
/// Diagonal entries of A may be absent.
///
/// By default it uses threshold pivoting, so D has 1 × 1 and 2 × 2 blocks and P depends on the numbers. The solves are
/// then backward stable, and the inertia and the determinant are those of A. A singular matrix gets its
/// [`rank`](Self::rank): the unknown of each null pivot is fixed at zero, and the solves refuse an inconsistent system with
/// [`Error::Inconsistent`].
///
/// With [`signs`](LdltBuilder::signs) it uses static pivoting, as regularised interior point methods do. The order is the
/// analysed one, D is diagonal, and a pivot that is too small or has the wrong sign is replaced. The factor may then be
/// that of a nearby matrix, which only [`solve_refined`](Self::solve_refined) corrects.
///
/// As a [preconditioner](crate::iterative::Preconditioner) it is L·|D|·Lᴴ, which is positive definite.
///
/// ```
/// use cholla::{Ldlt, SparseMatrix};
///
/// // The least x² + y² with x + y = 2.
/// let entries = [(0, 0, 2.0), (1, 1, 2.0), (2, 0, 1.0), (2, 1, 1.0)];
/// let a = SparseMatrix::from_triplets(3, 3, entries)?;
/// let factor = Ldlt::<f64>::new(&a)?;
/// let x = factor.solve(&[0.0, 0.0, 2.0])?;
/// assert!((x[0] - 1.0).abs() < 1e-14 && (x[1] - 1.0).abs() < 1e-14);
/// assert_eq!(factor.inertia()?.negative, 1);
/// # Ok::<(), cholla::Error>(())
/// ```
#[derive(Debug)]
pub struct Ldlt<T: Scalar> {
    pub(crate) factor: Factor<T>,
    strategy: Strategy,
    /// That of the last matrix.
    symmetry: Symmetry,
    /// The columns of A whose pivots are null.
    fixed: FixedColumns<T>,
    /// They are counted when they are first asked for.
    counts: OnceLock<Counts>,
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

    refactor_methods! {
        /// If delays add much work, the factor orders the matrix again with pairs of rows that make good
        /// 2 × 2 pivots, and keeps that [`analysis`](Self::analysis). The last bits of a result may therefore depend on
        /// the matrices that came before. `refactor_values` takes one triangle to have the last [`symmetry`](Self::symmetry).
    }
    solve_methods!();
    refinement_methods!(a);

    fn from_parts(factor: Factor<T>, strategy: Strategy, fixed: FixedColumns<T>) -> Self {
        let symmetry = if fixed.mirror == Mirror::Transpose {
            Symmetry::Symmetric
        } else {
            Symmetry::Hermitian
        };
        Self { factor, strategy, symmetry, fixed, counts: OnceLock::new() }
    }

    /// The analysis that this factor follows.
    pub fn analysis(&self) -> &Analysis {
        &self.factor.analysis
    }

    /// Whether the last matrix was Hermitian or complex symmetric.
    pub fn symmetry(&self) -> Symmetry {
        self.symmetry
    }

    /// Factors the matrix with `shifts[i]` added to the diagonal of row `i`, stored or not. They
    /// regularise the factor: refinement against the matrix itself takes them out again.
    pub fn refactor_shifted(
        &mut self,
        matrix: &(impl AsMatrix<T> + ?Sized),
        shifts: &[T::Real],
    ) -> Result<()> {
        self.compute(Input::Matrix(matrix.as_matrix()), Some(shifts))
    }

    /// Changes the [threshold](LdltBuilder::stability_threshold) for later factorizations.
    pub fn set_stability_threshold(&mut self, threshold: f64) -> Result<()> {
        match &mut self.strategy {
            Strategy::Threshold(own) => own.set_stability(threshold),
            Strategy::Static(_) => {
                Error::check_option("stability threshold", false, "this factor has static pivoting")
            }
        }
    }

    fn refactor_from(&mut self, input: Input<T>) -> Result<()> {
        self.compute(input, None)
    }

    fn compute(&mut self, input: Input<T>, shifts: Option<&[T::Real]>) -> Result<()> {
        let Self { factor, strategy, symmetry, fixed, counts } = self;
        counts.take();
        if let Some(shifts) = shifts {
            Error::check_size("shifts", factor.analysis.order(), shifts.len())?;
            check_shifts(shifts)?;
        }
        match strategy {
            Strategy::Static(own) => factor.with_values(input, &mut |factor, values| {
                own.compute(factor, (values, shifts), None)
            }),
            Strategy::Threshold(own) => {
                factor.with_either_symmetry(input, *symmetry, &mut |factor, values, found| {
                    (*symmetry, *fixed) = (found, FixedColumns::empty());
                    own.compute(factor, (values, found), shifts, None)?;
                    *fixed = threshold::fixed_columns(factor, values)
                        .inspect_err(|_| factor.engine.invalidate())?;
                    Ok(())
                })
            }
        }
    }

    /// Sets `x` to A⁻·B, where A⁻ is the generalized inverse that is zero in the rows and columns of the null
    /// pivots. That is the solution where there is one, but any B is taken.
    pub fn generalized_inverse_into(
        &self,
        b: &(impl AsDense<T> + ?Sized),
        x: &mut (impl AsDenseMut<T> + ?Sized),
    ) -> Result<()> {
        self.apply_inverse(Some(b.as_dense()), x.as_dense_mut())
    }

    /// The order minus the number of null pivots.
    pub fn rank(&self) -> Result<usize> {
        self.factor.store().map(|_| self.analysis().order() - self.fixed.rows.len())
    }

    /// A basis of the null space. Each column is 1 in the row of one null pivot, and 0 in those of the others.
    pub fn null_space(&self) -> Result<DenseMatrix<T>> {
        self.fixed.null_space(&self.factor)
    }

    /// How many pivots static pivoting replaced in the last factorization.
    pub fn perturbed_pivots(&self) -> usize {
        self.replaced().count()
    }

    /// The rows of A that those pivots belong to, ascending.
    pub fn perturbed_rows(&self) -> Result<Vec<usize>> {
        let mut rows = memory::with_capacity(self.perturbed_pivots())?;
        rows.extend(self.replaced());
        Ok(rows)
    }

    fn replaced(&self) -> impl Iterator<Item = usize> {
        let perturbation =
            if let Strategy::Static(own) = &self.strategy { Some(own) } else { None };
        perturbation.into_iter().flat_map(Perturbation::replaced)
    }

    /// How often the last factorization delayed a column to a later panel. A column may count several times.
    pub fn delayed_pivots(&self) -> u64 {
        self.factor.store().map_or(0, |store| store.delays())
    }

    /// The 2 × 2 blocks of D.
    pub fn two_by_two_pivots(&self) -> usize {
        self.counts().map_or(0, |counts| counts.pairs)
    }

    /// The entries of L that are stored, with those that delays have added.
    pub fn stored_entries(&self) -> u64 {
        self.counts().map_or(0, |counts| counts.entries)
    }

    fn counts(&self) -> Result<Counts> {
        self.factor.store().map(|store| *self.counts.get_or_init(|| store.counts()))
    }

    /// The bytes that L and D take now.
    pub fn factor_bytes(&self) -> u64 {
        self.factor.store().map_or(0, |store| store.bytes_in_use())
    }
}

/// Names the first shift that is not finite.
pub(crate) fn check_shifts<R: Real>(shifts: &[R]) -> Result<()> {
    let row = shifts.iter().position(|shift| !shift.is_finite());
    row.map_or(Ok(()), |row| Err(Error::not_finite("the shifts", row, 0, shifts[row])))
}

impl<T: Scalar> SolveInPlace<T> for Ldlt<T> {
    type Matrix<'a> = MatrixRef<'a, T>;

    fn apply_inverse(&self, b: Option<DenseRef<T>>, x: DenseMut<T>) -> Result<()> {
        self.factor.solver()?.solve(b, x, Stages::WHOLE)
    }

    fn with_system(&self, a: MatrixRef<T>, body: WithSystem<T>) -> Result<()> {
        System::of_matrix(
            self.analysis().pattern(),
            self.analysis().executor(),
            a,
            &self.fixed.rows,
            body,
        )
    }

    fn is_exact(&self) -> bool {
        matches!(&self.strategy, Strategy::Threshold(own) if !own.is_shifted)
    }

    fn solve_views(&self, b: Option<DenseRef<T>>, x: DenseMut<T>) -> Result<()> {
        if self.fixed.rows.is_empty() {
            self.apply_inverse(b, x)
        } else {
            self.fixed.solve(&self.factor, b, x)
        }
    }

    fn apply_preconditioner(&self, r: &[T], z: &mut [T]) -> Result<()> {
        let mut solver = self.factor.solver()?;
        solver.engine.divisor = Divisor::Definite;
        solver.solve(Some(r.as_dense()), z.as_dense_mut(), Stages::WHOLE)?;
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
