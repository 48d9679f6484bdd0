//! The exponential and the φ-functions of an operator that need not be symmetric.

use cholla_krylov::rows::probe;
use cholla_krylov::{Limits, Space, arnoldi};
use cholla_support::memory;

use super::{Operator, Unfinished, check_limits, check_phi, check_time, iterate, rounding_allowed};
use crate::{AsDense, Error, Executor, Result};

/// Other units are taken if they make J smaller by this factor. They may still be as far from the best.
const UNBALANCED: f64 = 1e3;

/// The steps of the search for units, and the products in each.
const ROUNDS: usize = 40;
const PROBES: usize = 4;

/// The least unit, relative to the greatest. Its square is still in range.
const LEAST_UNIT: f64 = 1e-150;

/// φₖ(t·J)·v from products with J alone. Their number grows with ‖t·J‖, so for a symmetric matrix
/// that can be factored [`Evolution`](super::Evolution) is faster. If J is large only because its unknowns
/// have very different units, they are balanced first.
///
/// ```
/// let turn = |x: &[f64], y: &mut [f64]| Ok(y.copy_from_slice(&[-x[1], x[0]]));
/// let y = cholla::iterative::Arnoldi::new().phi(0, &turn, 1.0, &[1.0, 0.0])?;
/// assert!((y[0] - 1f64.cos()).abs() < 1e-14 && (y[1] - 1f64.sin()).abs() < 1e-14);
/// # Ok::<(), cholla::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Arnoldi {
    executor: Executor,
    limits: Limits,
}

impl Default for Arnoldi {
    fn default() -> Self {
        let limits = Limits { tolerance: 1e-8, iterations: 100_000 };
        Self { executor: Executor::default(), limits }
    }
}

impl Arnoldi {
    /// The default options.
    pub fn new() -> Self {
        Self::default()
    }

    /// The threads for the work on vectors.
    pub fn executor(mut self, executor: &Executor) -> Self {
        self.executor = executor.clone();
        self
    }

    /// The bound on the estimated error, over ‖v‖₂ or a result that is longer; by default 1e-8.
    pub fn tolerance(mut self, tolerance: f64) -> Self {
        self.limits.tolerance = tolerance;
        self
    }

    /// After so many products with J it starts no new Krylov space; by default 100,000.
    pub fn max_iterations(mut self, iterations: usize) -> Self {
        self.limits.iterations = iterations;
        self
    }

    /// φₖ(time·J)·v, where φ₀(z) = eᶻ and φₖ₊₁(z) = (φₖ(z) − 1/k!)/z, for k up to 8.
    pub fn phi(&self, k: usize, j: &dyn Operator<f64>, time: f64, v: &[f64]) -> Result<Vec<f64>> {
        check_limits(self.limits)?;
        check_phi(k)?;
        check_time(time)?;
        v.as_dense().check_finite("the vector")?;
        let (mut y, mut norm, mut fraction) = (memory::zeroed(v.len())?, 0.0f64, 0.0);
        if v.iter().all(|&entry| entry == 0.0) {
            return Ok(y);
        }
        let progress = iterate(&self.executor, v.len(), |space| {
            let units;
            (units, norm) = balance(space, j, time)?;
            let unit = |row: usize| units.get(row).copied().unwrap_or(1.0);
            let mut whole = memory::zeroed(units.len())?;
            let mut apply = |x: &[f64], y: &mut [f64]| {
                if units.is_empty() {
                    j.apply(x, y)?;
                } else {
                    space.fill(&mut whole, |row| x[row] * units[row]);
                    j.apply(&whole, y)?;
                    y.iter_mut().zip(&units).for_each(|(y, unit)| *y /= unit);
                }
                norm = norm.max(space.greatest(|row| y[row].abs()));
                Ok(())
            };
            let v = memory::collect((0..v.len()).map(|row| v[row] / unit(row)))?;
            let mut limits = self.limits;
            if !units.is_empty() {
                limits.tolerance = limits.tolerance.min((limits.tolerance / UNBALANCED).max(1e-14));
            }
            let progress =
                arnoldi::apply::<Error>(space, &mut apply, &[(k, time)], &v, &mut y, limits)?;
            fraction = space.norm(|row| y[row].abs()) / space.norm(|row| v[row].abs());
            y.iter_mut().zip(&units).for_each(|(y, unit)| *y *= unit);
            Ok(progress)
        })?;
        // Rounding moves each rate of decay by ε·‖J‖, which matters unless all of v has decayed.
        let moved = f64::EPSILON * time * norm;
        let lost = if moved < 1.0 { moved * fraction.min(1.0) } else { moved };
        if lost > rounding_allowed(self.limits) {
            let message = format!(
                "the Arnoldi iteration did not converge: ‖t·J‖ is about {:.0e}, so rounding hides the slow \
                 modes; remove rows that a penalty holds, or use Evolution if the problem is symmetric",
                time * norm
            );
            let best = y.as_dense().to_matrix()?;
            return Err(Unfinished::error(message, progress.iterations, lost, best));
        }
        y.as_dense().check_finite("the result").map_err(|_| Error::Overflow)?;
        Unfinished::check(["the Arnoldi iteration", "estimated error"], progress, self.limits, &y)?;
        Ok(y)
    }
}

/// Units for the unknowns in which J is far smaller, and its norm in them; or none and zero. They come
/// from a damped power iteration with |J|, whose Perron vector gives J its least infinity norm.
fn balance(space: Space, j: &dyn Operator<f64>, time: f64) -> Result<(Vec<f64>, f64)> {
    let (mut units, mut sizes) = (memory::filled(space.len, 1.0)?, space.zeros(1)?);
    let mut random = fastrand::Rng::with_seed(1);
    let mut norm_in = |units: &[f64], sizes: &mut [f64]| -> Result<f64> {
        probe(space, &mut |x, y| j.apply(x, y), &|row| units[row], PROBES, &mut random, sizes)?;
        Ok(space.greatest(|row| sizes[row] / units[row]))
    };
    let plain = norm_in(&units, &mut sizes)?;
    let mut norm = plain;
    for round in 0..if plain * time > UNBALANCED { ROUNDS } else { 0 } {
        // A J that is large in any units shows that at once.
        if round == 2 && norm * UNBALANCED.sqrt() > plain {
            break;
        }
        for (unit, size) in units.iter_mut().zip(&sizes).filter(|(_, size)| **size > 0.0) {
            *unit = unit.sqrt() * size.sqrt();
        }
        let greatest = space.greatest(|row| units[row]);
        units.iter_mut().for_each(|unit| *unit = (*unit / greatest).max(LEAST_UNIT));
        norm = norm_in(&units, &mut sizes)?;
    }
    Ok(if norm * UNBALANCED < plain { (units, norm) } else { (Vec::new(), 0.0) })
}
