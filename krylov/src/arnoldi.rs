//! φₖ(t·J)·v for any operator J, from the projection of J on a Krylov space of v: Saad, SIAM J.
//! Numer. Anal. 29 (1992). Where one space of bounded size cannot cover the time, the function
//! becomes the exponential of a bordered operator and goes in shorter steps, as in Gaudreault,
//! Rainwater and Tokman, J. Comput. Phys. 372 (2018).

use cholla_kernels::general::Store;
use cholla_support::memory;

use crate::space::magnitude;
use crate::{Apply, Breakdown, Failure, Limits, Progress, Space, phi};

/// The most vectors in a basis. Orthogonalising the next one then costs 320·n operations, which is
/// already several times a sparse product.
const MOST_VECTORS: usize = 40;

/// φₖ(t·J), as `(k, t)`.
pub type Function = (usize, f64);

/// J·V = V·H + (a last row of H) times the next vector, where V is orthonormal.
struct Arnoldi<'a> {
    space: Space<'a>,
    /// The length of the vector that it started from.
    length: f64,
    vectors: Vec<f64>,
    /// The columns of H, each down to its subdiagonal entry.
    columns: Vec<Vec<f64>>,
}

impl<'a> Arnoldi<'a> {
    /// `None` for a zero vector.
    fn new(space: Space<'a>, v: &[f64]) -> Result<Option<Self>, Breakdown> {
        let Some(unit) = magnitude(v) else { return Ok(None) };
        let mut vectors = memory::collect(v.iter().map(|value| value / unit))?;
        let length = space.dot(&vectors, &vectors).sqrt();
        space.scale(&mut vectors, 1.0 / length);
        Ok(Some(Self { space, length: length * unit, vectors, columns: Vec::new() }))
    }

    /// Adds a third more vectors, and tells whether it could add still more.
    fn grow<E: Failure>(&mut self, j: Apply<f64, E>) -> Result<bool, E> {
        let (space, n) = (self.space, self.space.len);
        let goal = (self.columns.len() * 4 / 3 + 1).min(MOST_VECTORS);
        for m in self.columns.len() + 1..=goal {
            space.progress.check().map_err(Breakdown::from)?;
            memory::reserve(&mut self.vectors, n)?;
            self.vectors.resize((m + 1) * n, 0.0);
            let (basis, next) = self.vectors.split_at_mut(m * n);
            j(&basis[(m - 1) * n..], next)?;
            let mut column = vec![0.0; m];
            for _ in 0..2 {
                let weights = space.inner(basis, next);
                space.subtract(basis, &weights, next);
                column.iter_mut().zip(weights).for_each(|(total, weight)| *total += weight);
            }
            let length = space.dot(next, next).sqrt();
            let noise = f64::EPSILON * column.iter().fold(0.0, |most, x| x.abs().max(most));
            let is_invariant = m == n || length <= noise;
            column.push(if is_invariant { 0.0 } else { length });
            self.columns.push(column);
            if is_invariant || !length.is_finite() {
                return Ok(false);
            }
            space.scale(next, 1.0 / length);
        }
        Ok(goal < MOST_VECTORS)
    }

    /// The weights of the function's value on the basis, and the first term of its error.
    fn evaluate(&self, (k, t): Function) -> (Vec<f64>, f64) {
        let m = self.columns.len();
        let entry = |i: usize, j: usize| t * self.columns[j].get(i).copied().unwrap_or(0.0);
        let all = phi::of_matrix(m, entry, k + 1);
        let error = (self.length * entry(m, m - 1) * all[(k + 2) * m - 1]).abs();
        (all[k * m..][..m].iter().map(|weight| weight * self.length).collect(), error)
    }

    fn combine(&self, weights: &[f64], result: &mut [f64]) {
        let basis = &self.vectors[..self.columns.len() * self.space.len];
        self.space.combine(basis, weights, result, Store::Set);
    }
}

/// Sets the block `results` to each function of J times v. The tolerance is on the 2-norm of each
/// error, over that of v, and an iteration is one product with J. Numbers that overflow on the way
/// leave results that are not finite.
pub fn apply<E: Failure>(
    space: Space,
    j: Apply<f64, E>,
    functions: &[Function],
    v: &[f64],
    results: &mut [f64],
    limits: Limits,
) -> Result<Progress, E> {
    let mut progress = Progress { iterations: 0, error: 0.0, converged: true };
    let Some(mut arnoldi) = Arnoldi::new(space, v)? else {
        results.fill(0.0);
        return Ok(progress);
    };
    let (length, mut can_grow) = (arnoldi.length, true);
    while can_grow {
        can_grow = arnoldi.grow(j)?;
        let (weights, errors): (Vec<_>, Vec<_>) =
            functions.iter().map(|&function| arnoldi.evaluate(function)).unzip();
        progress.iterations = arnoldi.columns.len();
        progress.error = errors.into_iter().max_by(f64::total_cmp).unwrap_or(0.0) / length;
        progress.converged = progress.error <= limits.tolerance;
        let is_cut_short = !can_grow && progress.iterations < MOST_VECTORS;
        if progress.converged || is_cut_short || progress.iterations >= limits.iterations {
            arnoldi.combine(&weights.concat(), results);
            return Ok(progress);
        }
    }
    drop(arnoldi);
    progress = Progress { error: 0.0, converged: true, ..progress };
    for (&(k, t), result) in functions.iter().zip(results.chunks_exact_mut(space.len)) {
        // u' = t·J·u + v·sᵏ⁻¹/(k−1)! has u(1) = φₖ(t·J)·v, and k more unknowns carry the powers of s.
        let (n, mut u) = (space.len, memory::zeroed(space.len + k)?);
        match k {
            0 => u.copy_from_slice(v),
            _ => u[n + k - 1] = length,
        }
        let mut bordered = |x: &[f64], y: &mut [f64]| {
            j(&x[..n], &mut y[..n])?;
            let weight = x.get(n).map_or(0.0, |power| power / length);
            y.iter_mut().zip(v).for_each(|(y, v)| *y = t * *y + weight * v);
            (n..n + k).for_each(|i| y[i] = x.get(i + 1).copied().unwrap_or(0.0));
            Ok(())
        };
        let space = Space { len: n + k, ..space.part(1.0 / functions.len() as f64) };
        in_steps::<E>(space, &mut bordered, &mut u, length, limits, &mut progress)?;
        result.copy_from_slice(&u[..n]);
    }
    Ok(progress)
}

/// Replaces u by exp(J)·u, in substeps. The error allowed in each is proportional to its length.
fn in_steps<E: Failure>(
    space: Space,
    j: Apply<f64, E>,
    u: &mut [f64],
    unit: f64,
    limits: Limits,
    progress: &mut Progress,
) -> Result<(), E> {
    let (mut left, mut step, mut total) = (1.0f64, 0.5f64, 0.0);
    while left > 0.0 {
        let Some(mut arnoldi) = Arnoldi::new(space, u)? else { break };
        while arnoldi.grow(j)? {}
        progress.iterations += arnoldi.columns.len();
        let is_last = progress.iterations >= limits.iterations;
        step = if is_last { left } else { left.min(2.0 * step) };
        let (mut weights, mut error) = arnoldi.evaluate((0, step));
        let allowed = limits.tolerance * unit.max(arnoldi.length);
        let is_within = |error: f64, step: f64| error <= allowed * step;
        while !is_within(error, step) && !is_last && step > f64::EPSILON {
            step *= 0.7;
            (weights, error) = arnoldi.evaluate((0, step));
        }
        arnoldi.combine(&weights, u);
        space.progress.advance(step);
        progress.converged &= is_within(error, step);
        (left, total) = (if error.is_finite() { left - step } else { 0.0 }, total + error / unit);
    }
    progress.error = progress.error.max(total);
    Ok(())
}
