//! Preconditioned conjugate gradients: Hestenes and Stiefel, J. Res. NBS 49 (1952). An iteration
//! takes one product, one preconditioning and four passes over vectors. It holds three vectors.

use cholla_kernels::vectors::{advance_and_turn, subtract_and_measure};
use cholla_kernels::{Real, Scalar};

use crate::gauge::Gauge;
use crate::space::{BAND, magnitude};
use crate::{Apply, Breakdown, Failure, Limits, Progress, Space};

/// Improves `x` until the updated residual has ‖r‖₂ ≤ tolerance·‖b‖₂. Each iterate is nearer to the
/// solution than the one before, in the norm of A. The error returned is ‖b − A·x‖₂/‖b‖₂, afresh.
pub fn solve<T: Scalar, E: Failure>(
    space: Space,
    a: Apply<T, E>,
    precondition: Apply<T, E>,
    b: &[T],
    x: &mut [T],
    limits: Limits,
) -> Result<Progress, E> {
    let mut gauge = Gauge::new(space.meter);
    let Some(unit) = magnitude(b) else {
        x.fill(T::ZERO);
        return Ok(Progress { iterations: 0, error: 0.0, converged: true });
    };
    // `r`, `p` and `work` are in units of `unit`. The last holds A·p and the preconditioned r in turn.
    let (mut r, mut p, mut work) = (space.zeros::<T>(1)?, space.zeros::<T>(1)?, space.zeros(1)?);
    let subtract = |r: &mut [T], alpha: f64, q: &[T]| {
        let bands = r.chunks_mut(4 * BAND).zip(q.chunks(4 * BAND));
        let alpha = T::Real::nearest(alpha);
        space.map(2, bands, |(r, q)| subtract_and_measure(r, alpha, q)).iter().sum::<f64>().sqrt()
    };
    let norm_b = subtract(&mut r, -1.0 / unit, b);
    a(x, &mut work)?;
    let mut norm_r = subtract(&mut r, 1.0 / unit, &work);

    let (mut iterations, mut alpha, mut old_rho) = (0, 0.0, f64::INFINITY);
    // Far below this the products of residuals vanish, long after x has stopped changing.
    let floor = T::Real::EPSILON.to_f64().powi(2);
    while norm_r > limits.tolerance.max(floor) * norm_b && iterations < limits.iterations {
        gauge.show(norm_r / norm_b, limits.tolerance)?;
        precondition(&r, &mut work)?;
        let rho = positive(space.dot(&r, &work), "the preconditioner")?;
        // The step along the last direction is taken here, where that direction is read anyway.
        let steps = [alpha * unit, rho / old_rho].map(T::Real::nearest);
        let bands = x.chunks_mut(4 * BAND).zip(p.chunks_mut(4 * BAND)).zip(work.chunks(4 * BAND));
        space.map(3, bands, |((x, p), z)| advance_and_turn(x, p, z, steps));
        a(&p, &mut work)?;
        (alpha, old_rho) = (rho / positive(space.dot(&p, &work), "the matrix")?, rho);
        norm_r = subtract(&mut r, alpha, &work);
        iterations += 1;
    }
    subtract(x, -alpha * unit, &p);

    a(x, &mut work)?;
    r.fill(T::ZERO);
    subtract(&mut r, -1.0 / unit, b);
    let error = subtract(&mut r, 1.0 / unit, &work) / norm_b;
    if !error.is_finite() {
        return Err(Breakdown::NotFinite.into());
    }
    // Rounding keeps the true residual above the updated one, by about the condition number times ε.
    // On a singular matrix they part altogether, and the small one means nothing.
    let is_credible = error <= (10.0 * limits.tolerance).max(T::Real::EPSILON.to_f64().powf(0.25));
    Ok(Progress {
        iterations,
        error,
        converged: is_credible && norm_r <= limits.tolerance * norm_b,
    })
}

fn positive(value: f64, what: &'static str) -> Result<f64, Breakdown> {
    match value {
        _ if !value.is_finite() => Err(Breakdown::NotFinite),
        ..=0.0 => Err(Breakdown::Indefinite(what)),
        _ => Ok(value),
    }
}
