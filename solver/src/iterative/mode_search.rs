//! The search for modes: the choice of a shift, and the checks of the result.

use cholla_kernels::Kernels;
use cholla_krylov::modes::{self, Search};
use cholla_krylov::{Limits, Progress, Space};
use cholla_scheduler::memory;

use super::mode_count::{Claim, Verification, factor_soundly};
use super::pencil::{Matrices, Shifted};
use super::{HermitianOperator, Modes, Operator, Unfinished};
use crate::refinement::{Approximate, refine_roughly};
use crate::{Analysis, Cholesky, DenseMatrix, Error, Ldlt, Result};

/// The moves of a shift to try, over a typical Kᵢᵢ/Mᵢᵢ. The first is far above the rounding in a
/// singular K, and below the lowest elastic mode of all but extremely slender structures.
const MOVES: [f64; 3] = [1e-10, 1e-7, 1e-4];

/// What rounding may do to an eigenvalue, over the size of its terms: some hundreds of ε.
const ROUNDING: f64 = 1e-13;

/// A solve with a factor that grew by more than this is refined.
const GROWTH_TO_REFINE: f64 = 1e3;

/// How often a search is widened for the modes that the count says it missed.
const RETRIES: usize = 2;

const NAMES: [&str; 2] = ["the Lanczos iteration", "worst relative residual"];

/// K and M, and how to search them.
pub(super) struct Problem<'a> {
    matrices: Matrices,
    analysis: Analysis,
    stiffness: HermitianOperator<f64>,
    /// The median of |Kᵢᵢ|/Mᵢᵢ, which a few stiff springs or light nodes do not move.
    scale: f64,
    search: Search<'a>,
}

impl<'a> Problem<'a> {
    pub fn new(matrices: Matrices, analysis: Analysis, search: Search<'a>) -> Result<Self> {
        let (k, m) = (&matrices.pair.a, &matrices.pair.b);
        let diagonal = k.starts()[..k.columns()].iter().map(|&start| start as usize);
        let mut ratios = memory::collect(diagonal.map(|at| k.values()[at].abs() / m[at]))?;
        ratios.retain(|&ratio| ratio > 0.0 && ratio.is_finite());
        ratios.sort_unstable_by(f64::total_cmp);
        let scale = ratios.get(ratios.len() / 2).copied().unwrap_or(1.0);
        let stiffness = HermitianOperator::with_executor(k, analysis.watcher())?;
        Ok(Self { matrices, analysis, stiffness, scale, search })
    }

    /// The modes nearest to a target, or the lowest. `verify` says whether to count them by inertia.
    pub fn solve(&self, target: Option<f64>, verify: Option<bool>) -> Result<Modes> {
        let (mut wanted, mut retries, mut iterations) = (self.search.count, 0, 0);
        loop {
            let mut modes = match target {
                Some(target) => self.near(target, wanted)?,
                None => self.lowest(wanted)?,
            };
            modes.keep_nearest(target, self.search.count)?;
            iterations += modes.iterations;
            modes.iterations = iterations;
            // A factorization runs several times as fast as solves with as many operations.
            let solves =
                4.0 * self.analysis.nnz_l() as f64 * (iterations * self.search.block) as f64;
            let is_cheap = self.analysis.flops() <= solves && self.analysis.offload().is_none();
            if !verify.unwrap_or(target.is_some() || is_cheap) {
                return Ok(modes);
            }
            let claim =
                Claim { eigenvalues: &modes.eigenvalues, target, margin: self.margin(&modes) };
            match claim.check(&self.matrices, &mut Ldlt::builder().allocate(&self.analysis)?)? {
                Ok(count) => return Ok(Modes { count, ..modes }),
                Err(missed) if retries < RETRIES => {
                    (wanted, retries) = (self.matrices.finite().min(wanted + missed), retries + 1);
                }
                Err(missed) => {
                    let message = format!(
                        "the Lanczos iteration did not converge: a count by inertia shows that it missed \
                         {missed} of the modes"
                    );
                    return Err(Unfinished::error(
                        message,
                        iterations,
                        missed as f64,
                        modes.vectors,
                    ));
                }
            }
        }
    }

    /// A distance well above the eigenvalues' errors, from the tolerance and from rounding.
    fn margin(&self, modes: &Modes) -> f64 {
        let k = &self.matrices.pair.a;
        let diagonal = || k.starts().iter().map(|&start| k.values()[start as usize].abs());
        let of_mode = |(mode, value): (usize, &f64)| {
            let terms: f64 =
                modes.vectors.column(mode).iter().zip(diagonal()).map(|(x, k)| k * x * x).sum();
            let share = (4.0 * self.search.limits.tolerance).max(1e-6);
            share * (value - modes.shift).abs() + ROUNDING * (terms.max(self.scale) + value.abs())
        };
        modes.eigenvalues.iter().enumerate().map(of_mode).fold(f64::MIN_POSITIVE, f64::max)
    }

    /// The shift is zero unless K is singular.
    fn lowest(&self, count: usize) -> Result<Modes> {
        let mut factor = Cholesky::allocate(&self.analysis, Kernels::best())?;
        let mut shift = factor.refactor_values(self.matrices.pair.a.values()).map(|()| 0.0);
        if matches!(shift, Ok(_) | Err(Error::NotPositiveDefinite { .. }))
            && factor.weakest_pivot().is_none_or(|pivot| pivot.is_rounding())
        {
            for tried in MOVES.map(|share| -share * self.scale) {
                shift = factor
                    .refactor_values(&self.matrices.pair.combination(1.0, -tried)?)
                    .map(|()| tried);
                if !matches!(shift, Err(Error::NotPositiveDefinite { .. })) {
                    break;
                }
            }
        }
        self.iterate(
            shift?,
            &|mut b| factor.solve_in_place(&mut b),
            Search { count, ..self.search },
        )
    }

    /// At least `count` modes, among them the nearest. The shift is the target unless that is an
    /// eigenvalue, or its factor is unsound.
    fn near(&self, target: f64, count: usize) -> Result<Modes> {
        let (mut factor, size) =
            (Ldlt::builder().allocate(&self.analysis)?, self.scale.max(target.abs()));
        let mut iterations = 0;
        'shifts: for shift in
            [0.0].iter().chain(&MOVES).chain(&[1e-2]).map(|share| target - share * size)
        {
            let Some(growth) = factor_soundly(&self.matrices, shift, &mut factor)? else {
                continue;
            };
            let values = self.matrices.pair.combination(1.0, -shift)?;
            let plain: Approximate<f64> = &|mut b| factor.solve_in_place(&mut b);
            let refined: Approximate<f64> =
                &|b| refine_roughly(&self.analysis, self.matrices.with_values(&values), b, plain);
            let solve = if growth > GROWTH_TO_REFINE { refined } else { plain };
            let mut wanted = count;
            loop {
                let modes = self.iterate(
                    shift,
                    solve,
                    Search { count: wanted, either_sign: true, ..self.search },
                )?;
                iterations += modes.iterations;
                let from =
                    |point: f64| modes.eigenvalues.iter().map(move |value| (value - point).abs());
                if from(shift).any(|distance| distance < ROUNDING * size) {
                    continue 'shifts;
                }
                // Nothing was left out within `reach` of the shift, nor so within less of the target.
                let reach = from(shift).fold(0.0, f64::max);
                let covered = reach * (1.0 + self.search.limits.tolerance) + ROUNDING * size
                    - (target - shift);
                let is_enough =
                    from(target).filter(|&distance| distance <= covered).count() >= count;
                if is_enough || wanted == self.matrices.finite() {
                    return Ok(Modes { iterations, ..modes });
                }
                wanted = self.matrices.finite().min(2 * wanted - count + 2);
            }
        }
        Err(Error::NoSoundShift { target })
    }

    /// The modes nearest to the shift, in the order of their distance. `solve` is with K − σM.
    fn iterate(&self, shift: f64, solve: Approximate<f64>, search: Search) -> Result<Modes> {
        let (n, limits, scale) = (self.analysis.order(), search.limits, self.scale);
        // Seen from far outside the spectrum, all the eigenvalues differ only in their last digits.
        let closer = (limits.tolerance * 10.0 * scale / shift.abs()).max(ROUNDING);
        let limits_here = Limits { tolerance: limits.tolerance.min(closer), ..limits };
        let search = Search { limits: limits_here, ..search };
        let space = Space::new(self.analysis.executor(), n);
        let pencil = Shifted { mass: &self.matrices.mass, space, scale, solve };
        let found = super::iterate(self.analysis.watcher(), n, |space| {
            modes::greatest(space, &pencil, search)
        })?;
        let mut vectors = DenseMatrix::from_vec(found.vectors, n, found.values.len())?;
        Unfinished::check(NAMES, found.progress, limits, &vectors)?;
        if found.values.len() < self.search.count {
            return Err(Error::TooManyModes {
                count: self.search.count,
                finite: found.values.len(),
            });
        }

        let eigenvalues = memory::collect(found.values.iter().map(|theta| shift + scale / theta))?;
        for x in vectors.values_mut().chunks_exact_mut(n) {
            let largest = x.iter().copied().max_by(|a, b| a.abs().total_cmp(&b.abs()));
            space.scale(x, largest.map_or(1.0, f64::signum));
        }
        let residuals = self.residuals(space, &eigenvalues, &vectors)?;
        // The iteration judged by estimates, which an M that is indefinite or singular could mislead.
        let error = residuals.iter().copied().max_by(f64::total_cmp).unwrap_or(0.0);
        let converged = error <= limits.tolerance.max(f64::EPSILON).sqrt();
        Unfinished::check(
            NAMES,
            Progress { error, converged, ..found.progress },
            limits,
            &vectors,
        )?;
        let (iterations, analysis, count) =
            (found.progress.iterations, self.analysis.clone(), Verification::Skipped);
        Ok(Modes { eigenvalues, vectors, residuals, iterations, shift, count, analysis })
    }

    fn residuals(
        &self,
        space: Space,
        eigenvalues: &[f64],
        vectors: &DenseMatrix<f64>,
    ) -> Result<Vec<f64>> {
        let (mut kx, mut mx, mass) = (space.zeros(1)?, space.zeros(1)?, &self.matrices.mass);
        let (norm_k, norm_m) = (self.stiffness.rows.norm(), mass.norm());
        let residual = |(mode, &lambda): (usize, &f64)| {
            let x = vectors.column(mode);
            self.stiffness.apply(x, &mut kx)?;
            mass.apply(x, &mut mx)?;
            let worst =
                kx.iter().zip(&mx).map(|(kx, mx)| (kx - lambda * mx).abs()).fold(0.0, f64::max);
            let size = x.iter().fold(0.0, |size, entry| entry.abs().max(size));
            Ok(if norm_k == 0.0 { worst } else { worst / size / (norm_k + lambda.abs() * norm_m) })
        };
        eigenvalues.iter().enumerate().map(residual).collect()
    }
}

impl Modes {
    /// Keeps so many of the modes nearest to a target, or of the lowest, in ascending order.
    fn keep_nearest(&mut self, target: Option<f64>, count: usize) -> Result<()> {
        let values = &self.eigenvalues;
        let distance =
            |mode: usize| target.map_or(values[mode], |target| (values[mode] - target).abs());
        let mut kept = memory::collect(0..values.len())?;
        kept.sort_by(|&a, &b| distance(a).total_cmp(&distance(b)));
        kept.truncate(count);
        kept.sort_by(|&a, &b| values[a].total_cmp(&values[b]));
        if !kept.iter().copied().eq(0..values.len()) {
            let pick = |figures: &[f64]| memory::collect(kept.iter().map(|&mode| figures[mode]));
            (self.eigenvalues, self.residuals) = (pick(values)?, pick(&self.residuals)?);
            let old = &self.vectors;
            self.vectors =
                DenseMatrix::from_fn(old.rows(), kept.len(), |row, mode| old[(row, kept[mode])])?;
        }
        Ok(())
    }
}
