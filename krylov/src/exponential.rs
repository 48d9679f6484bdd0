//! φₖ(−t·M⁻¹K)·v by shift-invert Lanczos: van den Eshof and Hochbruck, SIAM J. Sci. Comput. 27
//! (2006). It takes about two solves for each digit, however fine the mesh and long the time.

use cholla_scheduler::memory;

use crate::gauge::Gauge;
use crate::lanczos::Lanczos;
use crate::space::magnitude;
use crate::{Failure, Limits, Pencil, Progress, Space, phi};

/// W must be M + (t / `TIME_OVER_SHIFT`)·K.
pub const TIME_OVER_SHIFT: f64 = 10.0;

/// The first iterates of a rough vector may all be zero, and so agree, before a faint smooth part of
/// it shows. Each step magnifies that part tenfold or more over those that decay completely.
const LEAST_STEPS: usize = 10;

/// Replaces v by φₖ(−t·M⁻¹K)·v. The error is the last change, over the length of v, in M's norm.
pub fn apply<E: Failure>(
    space: Space,
    pencil: &dyn Pencil<E>,
    k: usize,
    v: &mut [f64],
    limits: Limits,
) -> Result<Progress, E> {
    let mut progress = Progress { iterations: 0, error: 0.0, converged: true };
    let mut gauge = Gauge::new(space.meter);
    let Some(unit) = magnitude(v) else { return Ok(progress) };
    let mut basis = Lanczos::new(space, pencil, None);
    let mut start = memory::collect(v.iter().map(|value| value / unit))?;
    let length = basis.append(&mut start)?[0].first().copied().unwrap_or(0.0);
    let mut weights: Vec<f64> = Vec::new();
    while basis.pending() > 0 {
        basis.step()?;
        let (ritz, m) = (basis.ritz()?, basis.expanded());
        let mut next = vec![0.0; m];
        for (&theta, pair) in ritz.values.iter().zip(ritz.weights.chunks_exact(m)) {
            // A θ that rounding made negative stands for the fastest decay.
            let value =
                phi::scalar(k, TIME_OVER_SHIFT * (1.0 - 1.0 / theta.max(f64::MIN_POSITIVE)));
            next.iter_mut().zip(pair).for_each(|(sum, weight)| *sum += weight * value * pair[0]);
        }
        weights.push(0.0);
        let change = next.iter().zip(&weights).map(|(new, old)| (new - old).powi(2)).sum::<f64>();
        let error = if basis.pending() == 0 { 0.0 } else { change.sqrt() };
        let converged = error <= limits.tolerance && (m >= LEAST_STEPS || basis.pending() == 0);
        (weights, progress) = (next, Progress { iterations: m, error, converged });
        if converged || m >= limits.iterations {
            break;
        }
        gauge.show(error, limits.tolerance)?;
    }
    weights.iter_mut().for_each(|weight| *weight *= length);
    basis.combine(&weights, v);
    space.scale(v, unit);
    Ok(progress)
}
