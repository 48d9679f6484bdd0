//! The Schur complement of a Hermitian or complex symmetric matrix on some of its rows.

mod interior;

use cholla_engine::Stages;
use cholla_kernels::magnitude::{Scale, nearest};
use cholla_support::memory;

use crate::accuracy::{SolveInPlace, System, WithSystem, solve_out_of_place};
use crate::numeric::{Factor, Input, refactor_methods};
use crate::saved::{Contents, Output, Saveable, SavedFile, saving_methods};
use crate::{
    Analysis, AsDense, AsDenseMut, AsMatrix, DenseMatrix, DenseMut, DenseRef, Error, MatrixRef,
    Result, Scalar, Symmetry, WeakPivot,
};
use interior::Interior;

/// What a message calls it.
const WHAT: &str = "a Schur complement";

/// S = A₂₂ − A₂₁·A₁₁⁻¹·A₁₂, where 2 stands for the *kept* rows of A and 1 for the others.
///
/// A is Hermitian or complex symmetric. A₁₁ must be nonsingular, or the result is [`Error::Singular`]. Unless it is
/// positive definite, it is factored with threshold pivoting, as an [`Ldlt`](crate::Ldlt) is. S may be singular or
/// indefinite, and rows need no diagonal entries. To solve A·x = b, [`condense`](Self::condense) b, solve with S by any means, and
/// [`expand`](Self::expand) that solution. The work is done on the CPU.
///
/// ```
/// use cholla::{Schur, SparseMatrix};
///
/// // Two springs of stiffness 2 in a row act on their ends as one of stiffness 1.
/// let entries = [(0, 0, 2.0), (1, 0, -2.0), (1, 1, 4.0), (2, 1, -2.0), (2, 2, 2.0)];
/// let schur = Schur::new(&SparseMatrix::from_triplets(3, 3, entries)?, &[0, 2])?;
/// assert_eq!(schur.complement()?.values(), [1.0, -1.0, -1.0, 1.0]);
///
/// let load = [0.0, 8.0, 0.0];
/// assert_eq!(schur.condense(&load)?.values(), [4.0, 4.0]);
/// assert_eq!(schur.expand(&load, &[0.0, 2.0])?, [0.0, 3.0, 2.0]);
/// # Ok::<(), cholla::Error>(())
/// ```
pub struct Schur<T: Scalar> {
    /// L₁₁ and L₂₁, with the identity for L₂₂.
    factor: Factor<T>,
    interior: Interior<T>,
    /// That of the last matrix.
    symmetry: Symmetry,
    kept: Vec<usize>,
    complement: DenseMatrix<T>,
}

impl Analysis {
    /// Eliminates all rows but the `kept` ones, as [`Schur::new`] does. The analysis must have been
    /// told to [`keep_last`](crate::AnalysisBuilder::keep_last) just these rows. The factor and S
    /// together must fit within its memory limit.
    pub fn factor_schur<T: Scalar>(
        &self,
        matrix: &(impl AsMatrix<T> + ?Sized),
        kept: &[usize],
    ) -> Result<Schur<T>> {
        let mut schur = Schur::allocate(self, kept, None)?;
        schur.refactor(matrix)?;
        Ok(schur)
    }
}

impl<T: Scalar> Schur<T> {
    /// Analyses with the default options, and eliminates all rows but the `kept` ones. Row `k` of S
    /// stands for row `kept[k]` of A.
    pub fn new(matrix: &(impl AsMatrix<T> + ?Sized), kept: &[usize]) -> Result<Self> {
        check_distinct(kept, matrix.as_matrix().rows())?;
        let last = memory::collect(kept.iter().copied())?;
        Analysis::builder().keep_last(last).analyze(matrix)?.factor_schur(matrix, kept)
    }

    /// Takes a factor that has been loaded, or else allocates one.
    fn allocate(analysis: &Analysis, kept: &[usize], loaded: Option<Factor<T>>) -> Result<Self> {
        check_distinct(kept, analysis.order())?;
        analysis.check_in_memory::<T>(WHAT, kept.len().saturating_pow(2))?;
        let (plan, first) = (analysis.plan(), analysis.order() - kept.len());
        let last = plan.permutation.order()[first..].iter().map(|&row| row as usize);
        let next = plan.panels.infos.get(plan.panels.starting_from(first));
        if next.map_or(analysis.order(), |info| info.first_column()) != first
            || !last.eq(kept.iter().copied())
        {
            let reason = "it must keep last the rows of the Schur complement, and no others".into();
            return Err(Error::InvalidOption { option: "analysis", reason });
        }
        let store = loaded.as_ref().map(Factor::store).transpose()?;
        let is_symmetric = store.is_some_and(|store| store.mirror().is_complex_symmetric::<T>());
        Ok(Self {
            interior: Interior::new(analysis, store.is_some_and(|own| own.negative().is_some()))?,
            symmetry: if is_symmetric { Symmetry::Symmetric } else { Symmetry::Hermitian },
            factor: loaded.map_or_else(|| Factor::allocate(analysis, false), Ok)?,
            kept: memory::collect(kept.iter().copied())?,
            complement: DenseMatrix::zeros(kept.len(), kept.len())?,
        })
    }

    refactor_methods! {
        /// This becomes its Schur complement. While A₁₁ stays positive definite, it allocates nothing that grows with
        /// the matrix after the first call. For any other A₁₁ the remarks on [`Ldlt::refactor`](crate::Ldlt::refactor) hold.
    }

    fn refactor_from(&mut self, input: Input<T>) -> Result<()> {
        let (first_kept, complement) = (self.first_kept(), self.complement.values_mut());
        let (interior, symmetry) = (&mut self.interior, &mut self.symmetry);
        self.factor.with_either_symmetry(input, *symmetry, &mut |factor, values, found| {
            *symmetry = found;
            let result = interior.eliminate(factor, (values, found), (first_kept, complement));
            result.inspect_err(|_| factor.engine.invalidate())
        })
    }

    /// Whether the last matrix, and so S, was Hermitian or complex symmetric.
    pub fn symmetry(&self) -> Symmetry {
        self.symmetry
    }

    /// S, with both triangles.
    pub fn complement(&self) -> Result<&DenseMatrix<T>> {
        self.factor.store().map(|_| &self.complement)
    }

    /// The rows of A that those of S stand for.
    pub fn kept_rows(&self) -> &[usize] {
        &self.kept
    }

    /// The analysis that it follows. Pivoting may have replaced the given one.
    pub fn analysis(&self) -> &Analysis {
        &self.factor.analysis
    }

    /// The pivot of A₁₁ that lost most to cancellation, or `None` if there is none, or if A₁₁ failed or needed pivoting.
    pub fn weakest_pivot(&self) -> Option<WeakPivot> {
        WeakPivot::of(&self.factor).filter(|_| self.first_kept() > 0 && !self.interior.is_pivoted())
    }

    /// B₂ − A₂₁·A₁₁⁻¹·B₁: the right-hand sides for S. B has a row for each of A's.
    pub fn condense(&self, b: &(impl AsDense<T> + ?Sized)) -> Result<DenseMatrix<T>> {
        // L₁₁⁻¹·B₁ above the condensed B, in elimination order.
        let (mut swept, first) = (b.as_dense().zeros_like()?, self.first_kept());
        self.factor.solver()?.solve(Some(b.as_dense()), swept.as_dense_mut(), Stages::FORWARD)?;
        let scale = self.kept_scales()?;
        let condensed = DenseMatrix::from_fn(self.kept.len(), swept.columns(), |row, column| {
            scale(row, swept[(first + row, column)])
        })?;
        condensed.as_dense().check_finite("the condensed right-hand side")?;
        Ok(condensed)
    }

    /// The whole X, from the B that was condensed and the solution X₂ on the kept rows. The other
    /// rows get A₁₁⁻¹·(B₁ − A₁₂·X₂). B₂ plays no part, so X₂ may also be prescribed values.
    pub fn expand<B: AsDense<T> + ?Sized>(
        &self,
        b: &B,
        kept_solution: &(impl AsDense<T> + ?Sized),
    ) -> Result<B::Owned> {
        let mut x = b.zeros_like()?;
        self.expand_into(b.as_dense(), kept_solution.as_dense(), x.as_dense_mut())?;
        Ok(x)
    }

    fn expand_into(&self, b: DenseRef<T>, known: DenseRef<T>, x: DenseMut<T>) -> Result<()> {
        Error::check_size("rows of the solution on the kept rows", self.kept.len(), known.rows())?;
        Error::check_size("columns of the solution", b.columns(), known.columns())?;
        known.check_finite("the solution on the kept rows")?;
        Error::check_size("rows of the right-hand side", self.analysis().order(), b.rows())?;
        b.check_finite("the right-hand side")?;
        // Set B₂ to zero, because a large B₂ would prevent a tiny B₁ from being scaled up.
        let (mut swept, first) = (b.to_matrix()?, self.first_kept());
        for column in 0..b.columns() {
            self.kept.iter().for_each(|&row| swept[(row, column)] = T::ZERO);
        }
        self.factor.solver()?.solve(None, swept.as_dense_mut(), Stages::FORWARD)?;
        // The backward sweep of a complex symmetric factor works on the conjugate of the solution.
        let (scale, is_conjugate) = (self.kept_scales()?, self.symmetry == Symmetry::Symmetric);
        for column in 0..known.columns() {
            for row in 0..known.rows() {
                let value = scale(row, known[(row, column)]);
                swept[(first + row, column)] = if is_conjugate { value.conj() } else { value };
            }
        }
        self.factor.solver()?.solve(Some(swept.as_dense()), x, Stages::BACKWARD)
    }

    /// An estimate of the condition number ‖A₁₁‖₁·‖A₁₁⁻¹‖₁, on which the accuracy of S depends. `a` is
    /// the whole matrix that was factored. The method is that of [`Cholesky::condition`](crate::Cholesky::condition).
    pub fn condition(&self, a: &(impl AsMatrix<T> + ?Sized)) -> Result<f64> {
        self.estimate_condition(a.as_matrix())
    }

    /// Divides a number by the scale that threshold pivoting gave to a row of S. That takes a right-hand side out of the
    /// factor's units, and a solution into them.
    fn kept_scales(&self) -> Result<impl Fn(usize, T) -> T> {
        let exponents = self.factor.store()?.exponents();
        Ok(move |row: usize, value: T| {
            exponents
                .map_or(value, |all| nearest(Scale::new(-i32::from(all[self.kept[row]])).of(value)))
        })
    }

    /// Where the kept rows start in the elimination order.
    fn first_kept(&self) -> usize {
        self.analysis().order() - self.kept.len()
    }
}

/// It solves with A₁₁, so the kept unknowns are fixed at zero.
impl<T: Scalar> SolveInPlace<T> for Schur<T> {
    type Matrix<'a> = MatrixRef<'a, T>;

    fn apply_inverse(&self, b: Option<DenseRef<T>>, x: DenseMut<T>) -> Result<()> {
        solve_out_of_place(self.analysis().order(), b, x, &|b, x| {
            self.expand_into(b, DenseMatrix::zeros(self.kept.len(), b.columns())?.as_dense(), x)
        })
    }

    fn with_system(&self, a: MatrixRef<T>, body: WithSystem<T>) -> Result<()> {
        let analysis = self.analysis();
        System::of_matrix(analysis.pattern(), analysis.executor(), a, &self.kept, body)
    }
}

impl<T: Scalar> Saveable<T> for Schur<T> {
    const CONTENTS: Contents = Contents::Schur;

    fn write(&self, output: Output) -> Result<()> {
        output.write(&self.factor, &|sink| {
            sink.array(b"KEPT", &[self.kept.len() as u64])?;
            sink.scalars(b"SVAL", self.complement.values())
        })
    }

    fn read(analysis: &Analysis, file: &mut SavedFile) -> Result<Self> {
        analysis.check_in_memory::<T>(WHAT, 0)?;
        let mut factor = Factor::allocate(analysis, file.is_pivoted())?;
        file.read_l(&mut factor)?;
        file.source.require(factor.engine.null_pivots() == 0, "it has null pivots")?;
        let ([count], order) = (file.source.words(b"KEPT")?, analysis.permutation()?);
        file.source.require(count <= order.len() as u64, "it keeps more rows than it has")?;
        let kept = &order[order.len() - count as usize..];
        let values: Vec<T> = file.source.scalars(b"SVAL", kept.len().saturating_pow(2))?;
        let mut loaded = Self::allocate(analysis, kept, Some(factor))?;
        loaded.complement = DenseMatrix::from_vec(values, kept.len(), kept.len())?;
        Ok(loaded)
    }
}

saving_methods!(Schur<T: Scalar>, into_schur);

/// Refuses a row that does not exist, or comes twice.
fn check_distinct(rows: &[usize], order: usize) -> Result<()> {
    let mut sorted = memory::collect(rows.iter().copied())?;
    sorted.sort_unstable();
    let reason = match (sorted.last(), sorted.windows(2).find(|pair| pair[0] == pair[1])) {
        (Some(&row), _) if row >= order => {
            format!("it names row {row}, counted from 0, of {order}")
        }
        (_, Some(pair)) => format!("row {}, counted from 0, is listed twice", pair[0]),
        _ => return Ok(()),
    };
    Err(Error::InvalidRows { reason })
}

debug_summary!(Schur<T: Scalar>, |own| factor: own.factor, kept: own.kept.len());
