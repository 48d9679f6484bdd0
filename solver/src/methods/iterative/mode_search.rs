//! The search for modes: the choice of the shifts, and the count of the result.
//!
//! One shift resolves modes whose distances from it differ by up to twelve orders of magnitude. A huge
//! mass makes them differ by more. The nearest modes are then kept, and the shift moves away from them.

use cholla_kernels::magnitude::modulus;
use cholla_krylov::modes::{Search, Wanted};
use cholla_support::memory;

use super::mode_count::{count_by_inertia, distance, factor_and_count, shifted_factor};
use super::pencil::{Matrices, stiffness};
use super::{HermitianOperator, Modes, Unfinished};
use crate::accuracy::refinement::ApproximateSolve;
use crate::{Analysis, AnalysisBuilder, Cholesky, DenseMatrix, DoubleScalar, Error, Result};

/// The offsets of a shift to try, relative to a ratio Kᵢᵢ/Mᵢᵢ. The first is far above the rounding in a singular K, and
/// below the lowest elastic mode of all but extremely slender structures.
const OFFSETS: [f64; 3] = [1e-10, 1e-7, 1e-4];

/// The offsets to try after a slice, relative to the distance of the next mode.
const FURTHER: [f64; 3] = [0.01, 0.03, 0.1];

/// An eigenvalue that is this many times the greatest Kᵢᵢ/Mᵢᵢ is an infinite one, but for rounding.
const INFINITE: f64 = 1e13;

/// The first offsets are relative to no more than this many times the least Kᵢᵢ/Mᵢᵢ.
const ABOVE_LEAST: f64 = 1e4;

/// What rounding may do to an eigenvalue, over the size of its terms: some hundreds of ε.
pub(super) const ROUNDING: f64 = 1e-13;

/// An eigenvalue below this fraction of the target is hardly told from its neighbours at the default tolerance.
const UNRESOLVED: f64 = 1e-4;

/// How often a search is widened for the modes that the count says it missed.
const RETRIES: usize = 2;

/// K and M, and how to search them.
pub(super) struct Problem<'a, T> {
    pub matrices: Matrices<T>,
    pub analysis: Analysis,
    pub stiffness: HermitianOperator<T>,
    /// The roots of K's diagonal entries, if M is indefinite.
    pub stiffness_roots: Vec<f64>,
    /// For an analysis of M alone.
    pub options: &'a AnalysisBuilder,
    /// The infinity norms of K and M.
    pub norms: [f64; 2],
    /// The median of |Kᵢᵢ|/Mᵢᵢ, which a few stiff springs or light nodes do not move.
    pub typical: f64,
    /// The same, or less where a huge mass has lower modes, or most rows have penalties.
    pub low: f64,
    /// The greatest of those ratios.
    high: f64,
    pub search: Search<'a, T>,
}

impl<'a, T: DoubleScalar> Problem<'a, T> {
    pub fn new(
        matrices: Matrices<T>,
        options: &'a AnalysisBuilder,
        search: Search<'a, T>,
    ) -> Result<Self> {
        let analysis = options.analyze(&matrices.pair.a)?;
        let rows = if matrices.is_buckling() { 0..analysis.order() } else { 0..0 };
        let stiffness_roots =
            memory::collect(rows.map(|row| stiffness(&matrices.pair, row).sqrt()))?;
        let ratios = matrices.ratios()?;
        let [least, typical, high] = [0, ratios.len() / 2, ratios.len().saturating_sub(1)]
            .map(|index| ratios.get(index).copied().unwrap_or(1.0));
        let stiffness =
            HermitianOperator::with_executor(&matrices.pair.a, analysis.public_executor())?;
        let (norms, low) =
            ([stiffness.rows.norm(), matrices.mass.norm()], typical.min(ABOVE_LEAST * least));
        Ok(Self {
            matrices,
            analysis,
            stiffness,
            stiffness_roots,
            options,
            norms,
            typical,
            low,
            high,
            search,
        })
    }

    /// The modes nearest to a target, or the lowest. `verify` says whether to count them by inertia.
    pub fn solve(&self, target: Option<f64>, verify: Option<bool>) -> Result<Modes<T>> {
        let (mut wanted, mut retries, mut iterations) = (self.search.count, 0, 0);
        loop {
            let mut modes = match target {
                Some(target) => self.near(target, wanted)?,
                None if self.matrices.is_buckling() => self.least_positive(wanted)?,
                None => self.lowest(wanted)?,
            };
            modes.keep_nearest(target, self.search.count)?;
            self.resolve_near_zero(&mut modes, target.unwrap_or(0.0))?;
            iterations += modes.iterations;
            modes.iterations = iterations;
            // A factorization runs several times as fast as solves with as many operations.
            let solves =
                4.0 * self.analysis.nnz_l() as f64 * (iterations * self.search.block) as f64;
            let is_cheap = self.analysis.flops() <= solves && !self.analysis.has_device();
            if !verify.unwrap_or(target.is_some() || self.matrices.is_buckling() || is_cheap) {
                return Ok(modes);
            }
            let factor = &mut shifted_factor(&self.analysis)?;
            let (values, margin) = (&modes.eigenvalues, self.margin(&modes));
            let missed = match count_by_inertia(&self.matrices, factor, values, target, margin)? {
                Ok(count) => return Ok(Modes { count, ..modes }),
                Err(missed) => missed,
            };
            if retries == RETRIES {
                let message = format!(
                    "the Lanczos iteration did not converge: a count by inertia shows that it missed \
                     {missed} of the modes"
                );
                return Err(Unfinished::error(message, iterations, missed as f64, modes.vectors));
            }
            (wanted, retries) = (self.search.rank.min(wanted + missed), retries + 1);
        }
    }

    /// The terms of a mode's eigenvalue, xᴴ·|diag(K)|·x / |xᴴ·M·x|, or the low scale if that is more.
    fn terms(&self, modes: &Modes<T>, mode: usize) -> f64 {
        let term = |(row, &x)| stiffness(&self.matrices.pair, row) * modulus(x) * modulus(x);
        let terms: f64 = modes.vectors.column(mode).iter().enumerate().map(term).sum();
        let over_mass = if modes.is_buckling { modes.eigenvalues[mode].abs() } else { 1.0 };
        (terms * over_mass).max(self.low)
    }

    /// A distance well above the eigenvalues' errors, from the tolerance and from rounding.
    fn margin(&self, modes: &Modes<T>) -> f64 {
        let fraction = (4.0 * self.search.limits.tolerance).max(1e-6);
        let of_mode = |(mode, value): (usize, &f64)| {
            fraction * (value - modes.shift).abs()
                + ROUNDING * (self.terms(modes, mode) + value.abs())
        };
        modes.eigenvalues.iter().enumerate().map(of_mode).fold(f64::MIN_POSITIVE, f64::max)
    }

    /// The distances of the first shifts to try, below zero or the target.
    fn first_offsets(&self, target: Option<f64>) -> Vec<f64> {
        let mut offsets = vec![0.0];
        for scale in [self.low, self.typical].map(|scale| scale.max(target.unwrap_or(0.0).abs())) {
            let last = offsets[offsets.len() - 1];
            let scaled = OFFSETS.iter().map(|fraction| fraction * scale);
            offsets.extend(scaled.filter(|&next| next > last));
        }
        offsets
    }

    /// The distances of the shifts to try for the modes that lie beyond those that are known.
    fn further_offsets(&self, known: &Modes<T>, beyond: f64) -> Result<Vec<f64>> {
        if beyond > INFINITE * self.high {
            let (count, finite) = (self.search.count, known.eigenvalues.len());
            return Err(Error::TooManyModes { count, finite });
        }
        Ok(FURTHER.iter().map(|fraction| fraction * beyond).collect())
    }

    /// The first shift is zero unless K is singular.
    fn lowest(&self, count: usize) -> Result<Modes<T>> {
        self.analysis.check_in_memory::<T>(super::mode_count::WHAT, 0)?;
        let mut factor = Cholesky::allocate(&self.analysis)?;
        let (mut known, mut offsets) = (self.none()?, self.first_offsets(None));
        let weak = crate::numeric::rounding_level::<T>(self.analysis.order());
        loop {
            let mut shift = Ok(0.0);
            for &distance in &offsets {
                let values = self.matrices.pair.combination(1.0, distance)?;
                // A nearly singular factor serves inverse iteration well, but K itself should have a shift.
                factor.factor.engine.refuses_singular = distance == 0.0;
                shift = factor.refactor_values(&values).map(|()| 0.0 - distance);
                let is_singular = match shift {
                    Ok(0.0) => factor.weakest_pivot().is_none_or(|pivot| pivot.ratio() <= weak),
                    Err(Error::NotPositiveDefinite { .. }) => true,
                    _ => false,
                };
                if !is_singular {
                    break;
                }
            }
            let found = known.eigenvalues.len();
            if found > 0 && matches!(shift, Err(Error::NotPositiveDefinite { .. })) {
                let message = format!(
                    "the Lanczos iteration did not converge: the modes after the first {found} are so much \
                     higher that rounding hides them beside a singular mass; ask for no more than {found}"
                );
                return Err(Unfinished::error(message, known.iterations, 1.0, known.vectors));
            }
            let solve: ApproximateSolve<T> = &|mut b| factor.solve_in_place(&mut b);
            let (modes, beyond) =
                self.slice(shift?, solve, &known, Search { count, ..self.search })?;
            known = Modes { iterations: known.iterations + modes.iterations, ..modes };
            let Some(beyond) = beyond else { return Ok(known) };
            offsets = self.further_offsets(&known, beyond)?;
        }
    }

    /// At least `count` modes, among them the nearest. The first shift is the target unless that is an
    /// eigenvalue.
    fn near(&self, target: f64, count: usize) -> Result<Modes<T>> {
        let (mut factor, mut iterations) = (shifted_factor(&self.analysis)?, 0);
        let (mut known, mut offsets) = (self.none()?, self.first_offsets(Some(target)).into_iter());
        'shifts: while let Some(shift) = offsets.next().map(|distance| target - distance) {
            if factor_and_count(&self.matrices, shift, &mut factor)?.is_none() {
                continue;
            }
            let solve: ApproximateSolve<T> = &|mut b| factor.solve_in_place(&mut b);
            let mut wanted = count.max(known.eigenvalues.len() + 1);
            loop {
                let search = Search { count: wanted, wanted: Wanted::EitherSign, ..self.search };
                let (modes, beyond) = self.slice(shift, solve, &known, search)?;
                iterations += modes.iterations;
                let from =
                    |point: f64| modes.eigenvalues.iter().map(move |value| (value - point).abs());
                let rounding =
                    |mode| ROUNDING * self.terms(&modes, mode).min(self.typical).max(target.abs());
                if from(shift).enumerate().any(|(mode, distance)| distance < rounding(mode)) {
                    continue 'shifts;
                }
                // Nothing was left out within `reach` of the shift, nor so within less of the target.
                let reach = from(shift).fold(FURTHER[0] * beyond.unwrap_or(0.0), f64::max);
                let slack = (0..modes.eigenvalues.len()).map(rounding).fold(0.0, f64::max);
                let covered =
                    reach * (1.0 + self.search.limits.tolerance) + slack - (target - shift);
                let is_enough =
                    from(target).filter(|&distance| distance <= covered).count() >= count;
                if is_enough || modes.eigenvalues.len() == self.search.rank {
                    return Ok(Modes { iterations, ..modes });
                } else if let Some(beyond) = beyond {
                    (offsets, known) = (self.further_offsets(&modes, beyond)?.into_iter(), modes);
                    continue 'shifts;
                } else if wanted == self.search.rank {
                    return Ok(Modes { iterations, ..modes });
                }
                wanted = self.search.rank.min(2 * wanted - count + 2);
            }
        }
        Err(Error::NoSoundShift { target })
    }

    /// Seen from a target, the modes of huge masses all lie near zero, and are mixed. So they are searched
    /// for again, from a point on the target's side of them that is no farther than they need.
    fn resolve_near_zero(&self, modes: &mut Modes<T>, mut target: f64) -> Result<()> {
        let first = target;
        loop {
            let (values, least) = (&modes.eigenvalues, UNRESOLVED * target.abs());
            let is_unresolved = |&mode: &usize| {
                values[mode].abs() < least && self.terms(modes, mode) < target.abs()
            };
            let unresolved: Vec<f64> =
                (0..values.len()).filter(is_unresolved).map(|mode| values[mode]).collect();
            if unresolved.is_empty() {
                break;
            }
            let top = unresolved.iter().fold(UNRESOLVED * least, |top, value| value.abs().max(top));
            target = (2.0 * top).copysign(target);
            let reach =
                unresolved.iter().fold(0.0, |reach, value| (value - target).abs().max(reach));
            let group: Vec<usize> =
                (0..values.len()).filter(|&mode| (values[mode] - target).abs() <= reach).collect();
            let mut again = self.near(target, group.len())?;
            again.keep_nearest(Some(target), group.len())?;
            for (from, &to) in group.iter().enumerate() {
                modes.eigenvalues[to] = again.eigenvalues[from];
                modes.vectors.column_mut(to).copy_from_slice(again.vectors.column(from));
            }
            modes.iterations += again.iterations;
        }
        if target != first {
            modes.keep_nearest(None, self.search.count)?;
            self.orthonormalize(modes)?;
        }
        Ok(())
    }
}

impl<T: DoubleScalar> Modes<T> {
    /// Keeps so many of the modes nearest to a target, or of the lowest, in ascending order.
    fn keep_nearest(&mut self, target: Option<f64>, count: usize) -> Result<()> {
        let values = &self.eigenvalues;
        let mut kept = memory::collect(0..values.len())?;
        kept.sort_by(|&a, &b| distance(values[a], target).total_cmp(&distance(values[b], target)));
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
