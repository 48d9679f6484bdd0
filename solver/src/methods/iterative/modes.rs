//! Eigenpairs of K·x = λ·M·x: the options, and the result.

use cholla_krylov::Limits;
use cholla_krylov::modes::{Search, Wanted};

use super::mode_search::Problem;
use super::pencil::Matrices;
use super::{Verification, check_limits};
use crate::{
    Analysis, AnalysisBuilder, AsDense, AsMatrix, DenseMatrix, DoubleScalar, Error, MatrixRef,
    Result,
};

/// A solve with eight columns takes about twice as long as with one.
const BLOCK: usize = 8;

/// The options of [`Modes`].
#[derive(Clone, Debug)]
#[must_use]
pub struct ModesBuilder<'a, T = f64> {
    analysis: AnalysisBuilder,
    mass: Option<MatrixRef<'a, T>>,
    block_size: Option<usize>,
    start: Option<&'a [T]>,
    limits: Limits,
    verify: Option<bool>,
}

impl<T: DoubleScalar> Default for ModesBuilder<'_, T> {
    fn default() -> Self {
        Self::new()
    }
}

impl<'a, T: DoubleScalar> ModesBuilder<'a, T> {
    /// The default options, for real or complex matrices. K and M have the same scalar type.
    ///
    /// ```
    /// use cholla::{Complex64, SparseMatrix, iterative::ModesBuilder};
    ///
    /// let two = Complex64::from(2.0);
    /// let k = SparseMatrix::from_triplets(2, 2, [(0, 0, two), (1, 0, Complex64::I), (1, 1, two)])?;
    /// let modes = ModesBuilder::new().lowest(&k, 1)?;
    /// assert!((modes.eigenvalues()[0] - 1.0).abs() < 1e-14);
    /// # Ok::<(), cholla::Error>(())
    /// ```
    pub fn new() -> Self {
        let analysis = Analysis::builder();
        let limits = Limits { tolerance: 1e-8, iterations: 10_000 };
        Self { analysis, mass: None, block_size: None, start: None, limits, verify: None }
    }

    /// The executor, the ordering and the memory limit of the factorizations.
    pub fn analysis(mut self, options: AnalysisBuilder) -> Self {
        self.analysis = options;
        self
    }

    /// M, which is Hermitian; by default the identity. If it is not positive semidefinite, as in
    /// buckling, K must be positive definite.
    pub fn mass(mut self, mass: &'a (impl AsMatrix<T> + ?Sized)) -> Self {
        self.mass = Some(mass.as_matrix());
        self
    }

    /// The vectors in each solve; by default as many as there are modes to find, up to 8.
    pub fn block_size(mut self, vectors: usize) -> Self {
        self.block_size = Some(vectors);
        self
    }

    /// A vector to start from, in place of the first random one.
    pub fn start(mut self, vector: &'a [T]) -> Self {
        self.start = Some(vector);
        self
    }

    /// A pair is accepted when its residual for (K − σM)⁻¹M is at most the tolerance times its
    /// eigenvalue there; by default 1e-8. The error in λ is then nearer to its square.
    pub fn tolerance(mut self, tolerance: f64) -> Self {
        self.limits.tolerance = tolerance;
        self
    }

    /// The most solves with a block; by default 10,000.
    pub fn max_iterations(mut self, iterations: usize) -> Self {
        self.limits.iterations = iterations;
        self
    }

    /// Whether to [count](Verification) by inertia that no mode was missed, which takes one more
    /// factorization for the lowest modes and two for others. Missed modes are then searched for. By
    /// default it counts for [`near`](Self::near) and for buckling, and otherwise where the search took longer.
    pub fn verify(mut self, verify: bool) -> Self {
        self.verify = Some(verify);
        self
    }

    /// The `count` lowest modes of a Hermitian positive semidefinite K. If M is not positive
    /// semidefinite, they are those of the least positive eigenvalues.
    pub fn lowest(
        &self,
        stiffness: &(impl AsMatrix<T> + ?Sized),
        count: usize,
    ) -> Result<Modes<T>> {
        self.find(stiffness.as_matrix(), None, count)
    }

    /// The `count` modes whose eigenvalues are nearest to `target`, for any Hermitian K. It factors
    /// on the CPU.
    pub fn near(
        &self,
        stiffness: &(impl AsMatrix<T> + ?Sized),
        target: f64,
        count: usize,
    ) -> Result<Modes<T>> {
        Error::check_option("target", target.is_finite(), "it must be finite")?;
        self.find(stiffness.as_matrix(), Some(target), count)
    }

    fn find(&self, stiffness: MatrixRef<T>, target: Option<f64>, count: usize) -> Result<Modes<T>> {
        let (n, block) = (stiffness.rows(), self.block_size.unwrap_or(count.min(BLOCK)));
        check_limits(self.limits)?;
        Error::check_option("number of modes", count > 0, "at least one is needed")?;
        Error::check_option("block size", block > 0, "at least one vector is needed")?;
        if let Some(start) = self.start {
            Error::check_size("rows of the starting vector", n, start.len())?;
            start.as_dense().check_finite("the starting vector")?;
        }
        let matrices = Matrices::new(stiffness, self.mass, &self.analysis)?;
        let rank = matrices.finite();
        if count > rank && !matrices.is_buckling() {
            return Err(Error::TooManyModes { count, finite: rank });
        }
        let (block, start, limits, known) =
            (block.min(n), self.start, self.limits, (&[][..], &[][..]));
        let search = Search { count, block, start, known, limits, wanted: Wanted::Greatest, rank };
        let problem = Problem::new(matrices, &self.analysis, search)?;
        match problem.matrices.is_buckling() {
            true => problem.solve_buckling(target, self.verify),
            false => problem.solve(target, self.verify),
        }
    }
}

/// The lowest eigenpairs of K·x = λ·M·x, or those near a point, by shift-invert block Lanczos. A
/// repeated eigenvalue is there as often as it is repeated.
///
/// K may be singular, as for a floating structure. M may be singular too, and its rank is then the
/// number of finite eigenvalues. For a positive definite K, M may also be indefinite, as in buckling,
/// and the least positive eigenvalues then count as the lowest. [`ModesBuilder::new`] takes complex
/// Hermitian matrices too.
///
/// ```
/// let k = cholla::generate::poisson2d::<f64>(30)?;
/// let modes = cholla::iterative::Modes::lowest(&k, 3)?;
/// let line = |j: f64| 4.0 * (j * std::f64::consts::PI / 62.0).sin().powi(2);
/// let expected = [2.0 * line(1.0), line(1.0) + line(2.0), line(1.0) + line(2.0)];
/// assert!(modes.eigenvalues().iter().zip(expected).all(|(a, b)| (a - b).abs() < 1e-12));
/// # Ok::<(), cholla::Error>(())
/// ```
#[derive(Clone)]
pub struct Modes<T = f64> {
    pub(super) eigenvalues: Vec<f64>,
    pub(super) vectors: DenseMatrix<T>,
    pub(super) residuals: Vec<f64>,
    pub(super) iterations: usize,
    pub(super) shift: f64,
    pub(super) count: Verification,
    pub(super) is_buckling: bool,
    pub(super) analysis: Analysis,
}

// These two are not generic, so that they tell the compiler the scalar type of their arguments.
impl Modes {
    /// The `count` lowest modes of K·x = λ·x, with the default options.
    pub fn lowest(stiffness: &(impl AsMatrix<f64> + ?Sized), count: usize) -> Result<Self> {
        Self::builder().lowest(stiffness, count)
    }

    /// The options for real matrices, among them the mass matrix.
    pub fn builder<'a>() -> ModesBuilder<'a> {
        ModesBuilder::new()
    }
}

impl<T> Modes<T> {
    /// The eigenvalues, ascending.
    pub fn eigenvalues(&self) -> &[f64] {
        &self.eigenvalues
    }

    /// The eigenvectors, with Xᴴ·M·X = I and the largest entry of each real and positive. If M is
    /// indefinite, a negative eigenvalue has xᴴ·M·x = −1.
    pub fn vectors(&self) -> &DenseMatrix<T> {
        &self.vectors
    }

    /// ‖K·x − λ·M·x‖ / ((‖K‖ + |λ|·‖M‖)·‖x‖) in the infinity norm, for each pair.
    pub fn residuals(&self) -> &[f64] {
        &self.residuals
    }

    /// The solves with a block.
    pub fn iterations(&self) -> usize {
        self.iterations
    }

    /// Whether a count by inertia has shown that no mode was missed.
    pub fn verification(&self) -> Verification {
        self.count
    }

    /// Whether M turned out not to be positive semidefinite, so that there are negative eigenvalues.
    pub fn is_buckling(&self) -> bool {
        self.is_buckling
    }

    /// The σ of the matrix K − σM that was factored: zero or the target, or just below it where that
    /// matrix is singular. If the modes took several shifts, it is the last.
    pub fn shift(&self) -> f64 {
        self.shift
    }

    /// The analysis of that matrix.
    pub fn analysis(&self) -> &Analysis {
        &self.analysis
    }
}

debug_summary!(Modes<T: DoubleScalar>, |own| eigenvalues: own.eigenvalues);
