//! The lowest eigenpairs of K·x = λ·M·x: the choice of a shift, and the check of the result.

use std::fmt;

use cholla_krylov::modes::{self, Search};
use cholla_krylov::{Limits, Pencil as _, Progress};
use cholla_scheduler::memory;

use super::pencil::{Matrices, Pencil};
use super::{HermitianOperator, Operator, Unfinished, check_limits};
use crate::{
    Analysis, AnalysisBuilder, AsDense, AsMatrix, Cholesky, DenseMatrix, Error, MatrixRef, Result,
};

/// The shifts to try below zero, over a typical Kᵢᵢ/Mᵢᵢ. The first is far above the rounding in a
/// singular K, and below the lowest elastic mode of all but extremely slender structures.
const SHIFTS: [f64; 3] = [1e-10, 1e-7, 1e-4];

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
}

impl<'a> ModesBuilder<'a> {
    /// The executor, the ordering and the memory limit of the one factorization.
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

    /// The `count` lowest modes of a symmetric positive semidefinite K.
    pub fn lowest(&self, stiffness: &(impl AsMatrix<f64> + ?Sized), count: usize) -> Result<Modes> {
        self.lowest_of_view(stiffness.as_matrix(), count)
    }

    fn lowest_of_view(&self, stiffness: MatrixRef<f64>, count: usize) -> Result<Modes> {
        let (n, block) = (stiffness.rows(), self.block_size.unwrap_or(count.min(BLOCK)));
        check_limits(self.limits)?;
        Error::check_option("number of modes", count > 0, "at least one is needed")?;
        Error::check_option("block size", block > 0, "at least one vector is needed")?;
        if let Some(start) = self.start {
            Error::check_size("rows of the starting vector", n, start.len())?;
            start.as_dense().check_finite("the starting vector")?;
        }
        let matrices = Matrices::new(stiffness, self.mass, &self.analysis)?;
        let finite = n - matrices.massless().len();
        if count > finite {
            return Err(Error::TooManyModes { count, finite });
        }

        let (mut factor, scale) = (matrices.allocate(&self.analysis)?, typical_ratio(&matrices));
        let shift = factor_below_the_spectrum(&matrices, scale, &mut factor)?;
        let k =
            HermitianOperator::with_executor(&matrices.pair.a, &self.analysis.chosen_executor())?;
        let pencil = matrices.into_pencil(factor, scale);
        let search = Search { count, block: block.min(n), start: self.start, limits: self.limits };
        let found = modes::greatest(pencil.space(), &pencil, search)?;
        let mut vectors = DenseMatrix::from_vec(found.vectors, n, found.values.len())?;
        let names = ["the Lanczos iteration", "worst relative residual"];
        Unfinished::check(names, found.progress, self.limits, &vectors)?;
        if found.values.len() < count {
            return Err(Error::TooManyModes { count, finite: found.values.len() });
        }

        let eigenvalues = memory::collect(found.values.iter().map(|theta| shift + scale / theta))?;
        for x in vectors.values_mut().chunks_exact_mut(n) {
            let largest = x.iter().copied().max_by(|a, b| a.abs().total_cmp(&b.abs()));
            pencil.space().scale(x, largest.map_or(1.0, f64::signum));
        }
        let residuals = residuals(&k, &pencil, &eigenvalues, &vectors)?;
        // The iteration judged by estimates, which an M that is indefinite or singular could mislead.
        let error = residuals.iter().copied().max_by(f64::total_cmp).unwrap_or(0.0);
        let converged = error <= self.limits.tolerance.max(f64::EPSILON).sqrt();
        Unfinished::check(
            names,
            Progress { error, converged, ..found.progress },
            self.limits,
            &vectors,
        )?;
        let (iterations, analysis) = (found.progress.iterations, pencil.factor.analysis().clone());
        Ok(Modes { eigenvalues, vectors, residuals, iterations, shift, analysis })
    }
}

/// The median of Kᵢᵢ/Mᵢᵢ, which a few stiff springs or light nodes do not move.
fn typical_ratio(matrices: &Matrices) -> f64 {
    let (k, m) = (&matrices.pair.a, &matrices.pair.b);
    let diagonal = k.starts()[..k.columns()].iter().map(|&start| start as usize);
    let mut ratios: Vec<f64> = diagonal.map(|at| k.values()[at] / m[at]).collect();
    ratios.retain(|&ratio| ratio > 0.0 && ratio.is_finite());
    ratios.sort_unstable_by(f64::total_cmp);
    ratios.get(ratios.len() / 2).copied().unwrap_or(1.0)
}

/// Factors K − σM, and returns σ. That is zero unless K is singular.
fn factor_below_the_spectrum(
    matrices: &Matrices,
    scale: f64,
    factor: &mut Cholesky<f64>,
) -> Result<f64> {
    let mut outcome = factor.refactor_values(matrices.pair.a.values()).map(|()| 0.0);
    if factor.weakest_pivot().is_some_and(|pivot| !pivot.is_rounding()) {
        return outcome;
    }
    for shift in SHIFTS.map(|shift| -shift * scale) {
        outcome = factor.refactor_values(&matrices.pair.combination(1.0, -shift)?).map(|()| shift);
        if !matches!(outcome, Err(Error::NotPositiveDefinite { .. })) {
            break;
        }
    }
    outcome
}

fn residuals(
    k: &HermitianOperator<f64>,
    pencil: &Pencil,
    eigenvalues: &[f64],
    vectors: &DenseMatrix<f64>,
) -> Result<Vec<f64>> {
    let (mut kx, mut mx) = (pencil.space().zeros(1)?, pencil.space().zeros(1)?);
    let (norm_k, norm_m) = (k.rows.norm(), pencil.mass_norm());
    let residual = |(mode, &lambda): (usize, &f64)| {
        let x = vectors.column(mode);
        k.apply(x, &mut kx)?;
        pencil.mass(x, &mut mx)?;
        let worst = kx.iter().zip(&mx).map(|(kx, mx)| (kx - lambda * mx).abs()).fold(0.0, f64::max);
        let size = x.iter().fold(0.0, |size, entry| entry.abs().max(size));
        Ok(if norm_k == 0.0 { worst } else { worst / size / (norm_k + lambda.abs() * norm_m) })
    };
    eigenvalues.iter().enumerate().map(residual).collect()
}

/// The lowest eigenpairs of K·x = λ·M·x, by shift-invert block Lanczos on one factor. A repeated
/// eigenvalue is there as often as it is repeated.
///
/// K may be singular, as for a floating structure. M may have zeros on its diagonal, and there are
/// then as many fewer finite eigenvalues.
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
    eigenvalues: Vec<f64>,
    vectors: DenseMatrix<f64>,
    residuals: Vec<f64>,
    iterations: usize,
    shift: f64,
    analysis: Analysis,
}

impl Modes {
    /// The `count` lowest modes of K·x = λ·x, with the default options.
    pub fn lowest(stiffness: &(impl AsMatrix<f64> + ?Sized), count: usize) -> Result<Self> {
        Self::builder().lowest(stiffness, count)
    }

    /// The options, among them the mass matrix.
    pub fn builder<'a>() -> ModesBuilder<'a> {
        let (analysis, limits) =
            (Analysis::builder(), Limits { tolerance: 1e-8, iterations: 10_000 });
        ModesBuilder { analysis, mass: None, block_size: None, start: None, limits }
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

    /// The σ of the matrix K − σM that was factored: zero, or just below it for a singular K.
    pub fn shift(&self) -> f64 {
        self.shift
    }

    /// The analysis of that matrix.
    pub fn analysis(&self) -> &Analysis {
        &self.analysis
    }
}

impl fmt::Debug for Modes {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("Modes")
            .field("eigenvalues", &self.eigenvalues)
            .finish_non_exhaustive()
    }
}
