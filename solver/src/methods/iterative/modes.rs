//! Eigenpairs of K·x = λ·M·x: the options, and the result.

use cholla_krylov::Limits;
use cholla_krylov::modes::Search;

use super::mode_search::Problem;
use super::pencil::Matrices;
use super::{Verification, check_limits};
use crate::{Analysis, AnalysisBuilder, AsDense, AsMatrix, DenseMatrix, Error, MatrixRef, Result};

/// A solve with eight columns takes about twice as long as with one.
const BLOCK: usize = 8;

/// The options of [`Modes`].
#[derive(Clone, Debug)]
#[must_use]
pub struct ModesBuilder<'a> {
    analysis: AnalysisBuilder,
    mass: Option<MatrixRef<'a, f64>>,
    block_size: Option<usize>,
    start: Option<&'a [f64]>,
    limits: Limits,
    verify: Option<bool>,
}

impl<'a> ModesBuilder<'a> {
    /// The executor, the ordering and the memory limit of the factorizations.
    pub fn analysis(mut self, options: AnalysisBuilder) -> Self {
        self.analysis = options;
        self
    }

    /// M, which is symmetric positive semidefinite; by default the identity.
    pub fn mass(mut self, mass: &'a (impl AsMatrix<f64> + ?Sized)) -> Self {
        self.mass = Some(mass.as_matrix());
        self
    }

    /// The vectors in each solve; by default as many as there are modes to find, up to 8.
    pub fn block_size(mut self, vectors: usize) -> Self {
        self.block_size = Some(vectors);
        self
    }

    /// A vector to start from, in place of the first random one.
    pub fn start(mut self, vector: &'a [f64]) -> Self {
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
    /// default it counts for [`near`](Self::near), and otherwise where the search took longer.
    pub fn verify(mut self, verify: bool) -> Self {
        self.verify = Some(verify);
        self
    }

    /// The `count` lowest modes of a symmetric positive semidefinite K.
    pub fn lowest(&self, stiffness: &(impl AsMatrix<f64> + ?Sized), count: usize) -> Result<Modes> {
        self.find(stiffness.as_matrix(), None, count)
    }

    /// The `count` modes whose eigenvalues are nearest to `target`, for any symmetric K. It factors
    /// on the CPU.
    pub fn near(
        &self,
        stiffness: &(impl AsMatrix<f64> + ?Sized),
        target: f64,
        count: usize,
    ) -> Result<Modes> {
        Error::check_option("target", target.is_finite(), "it must be finite")?;
        self.find(stiffness.as_matrix(), Some(target), count)
    }

    fn find(&self, stiffness: MatrixRef<f64>, target: Option<f64>, count: usize) -> Result<Modes> {
        let (n, block) = (stiffness.rows(), self.block_size.unwrap_or(count.min(BLOCK)));
        check_limits(self.limits)?;
        Error::check_option("number of modes", count > 0, "at least one is needed")?;
        Error::check_option("block size", block > 0, "at least one vector is needed")?;
        if let Some(start) = self.start {
            Error::check_size("rows of the starting vector", n, start.len())?;
            start.as_dense().check_finite("the starting vector")?;
        }
        let matrices = Matrices::new(stiffness, self.mass, &self.analysis)?;
        if count > matrices.finite() {
            return Err(Error::TooManyModes { count, finite: matrices.finite() });
        }
        let analysis = self.analysis.analyze(&matrices.pair.a)?;
        let (block, start, limits) = (block.min(n), self.start, self.limits);
        let search = Search { count, block, start, known: (&[], &[]), limits, either_sign: false };
        Problem::new(matrices, analysis, search)?.solve(target, self.verify)
    }
}

/// The lowest eigenpairs of K·x = λ·M·x, or those near a point, by shift-invert block Lanczos. A
/// repeated eigenvalue is there as often as it is repeated.
///
/// K may be singular, as for a floating structure. M may be singular too, and its rank is then the
/// number of finite eigenvalues.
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
pub struct Modes {
    pub(super) eigenvalues: Vec<f64>,
    pub(super) vectors: DenseMatrix<f64>,
    pub(super) residuals: Vec<f64>,
    pub(super) iterations: usize,
    pub(super) shift: f64,
    pub(super) count: Verification,
    pub(super) analysis: Analysis,
}

impl Modes {
    /// The `count` lowest modes of K·x = λ·x, with the default options.
    pub fn lowest(stiffness: &(impl AsMatrix<f64> + ?Sized), count: usize) -> Result<Self> {
        Self::builder().lowest(stiffness, count)
    }

    /// The options, among them the mass matrix.
    pub fn builder<'a>() -> ModesBuilder<'a> {
        let analysis = Analysis::builder();
        let limits = Limits { tolerance: 1e-8, iterations: 10_000 };
        ModesBuilder { analysis, mass: None, block_size: None, start: None, limits, verify: None }
    }

    /// The eigenvalues, ascending.
    pub fn eigenvalues(&self) -> &[f64] {
        &self.eigenvalues
    }

    /// The eigenvectors, with Xᵀ·M·X = I and the largest entry of each positive.
    pub fn vectors(&self) -> &DenseMatrix<f64> {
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

debug_summary!(Modes, |own| eigenvalues: own.eigenvalues);
