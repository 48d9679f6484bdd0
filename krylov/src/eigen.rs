//! All eigenpairs of a dense Hermitian matrix: Householder's reduction to a real tridiagonal matrix,
//! then implicit QR steps with Wilkinson's shift (Golub and Van Loan, *Matrix Computations*, §8.3).
//! About 9n³ operations and 2n² scalars.

use cholla_kernels::{Real, Scalar};
use cholla_scheduler::ProgressCounter;
use cholla_support::memory;

use crate::Breakdown;
use crate::space::magnitude;

/// For the progress counter: the fractions of the work in the reduction, the accumulation and the QR steps.
const FRACTIONS: [f64; 3] = [0.15, 0.15, 0.7];

/// A = U·diag(λ)·Uᴴ.
pub struct Eigen<T> {
    /// λ, ascending.
    pub values: Vec<f64>,
    /// The unitary U, by columns.
    pub vectors: Vec<T>,
}

/// Decomposes the matrix of order `n` whose lower triangle is that of `a`, which is stored by columns.
pub fn hermitian<T: Scalar>(
    mut a: Vec<T>,
    n: usize,
    progress: ProgressCounter,
) -> Result<Eigen<T>, Breakdown> {
    if !a.iter().all(|value| value.is_finite()) {
        return Err(Breakdown::NotFinite);
    }
    let unit = magnitude(&a).unwrap_or(1.0);
    a.iter_mut().for_each(|value| *value = value.scale(T::Real::nearest(1.0 / unit)));
    let mut below = reduce(&mut a, n, progress.part(FRACTIONS[0]))?;
    let mut diagonal: Vec<f64> = (0..n).map(|i| a[i * n + i].re().to_f64()).collect();
    let mut u = accumulate(&a, &below, n, progress.part(FRACTIONS[1]))?;
    let mut beside: Vec<f64> = below.drain(..).map(|value| value.abs().to_f64()).collect();
    diagonalize(&mut diagonal, &mut beside, &mut u, progress.part(FRACTIONS[2]))?;

    let mut order: Vec<usize> = (0..n).collect();
    order.sort_by(|&i, &j| diagonal[i].total_cmp(&diagonal[j]));
    for (to, &from) in order.iter().enumerate() {
        a[to * n..][..n].copy_from_slice(&u[from * n..][..n]);
    }
    Ok(Eigen { values: order.iter().map(|&i| diagonal[i] * unit).collect(), vectors: a })
}

/// The complex sign: value / |value|, or 1 for zero.
fn phase<T: Scalar>(value: T) -> T {
    let size = value.abs();
    if size == T::Real::ZERO { T::ONE } else { T::from_parts(value.re() / size, value.im() / size) }
}

fn dot<T: Scalar>(a: &[T], b: &[T]) -> T {
    a.iter().zip(b).fold(T::ZERO, |sum, (a, &b)| sum + a.conj() * b)
}

/// Makes A tridiagonal and returns its subdiagonal. Under the diagonal, each column is left holding
/// the v of its reflection I − v·vᴴ, which is zero if it needed none.
fn reduce<T: Scalar>(
    a: &mut [T],
    n: usize,
    progress: ProgressCounter,
) -> Result<Vec<T>, Breakdown> {
    let mut below = Vec::with_capacity(n);
    for k in 1..n {
        count_column(k, n, progress)?;
        let (done, rest) = a.split_at_mut(k * n);
        let v = &mut done[(k - 1) * n + k..];
        let tail = dot(&v[1..], &v[1..]).re();
        if tail < T::Real::MIN_POSITIVE {
            below.push(v[0]);
            v.fill(T::ZERO);
            continue;
        }
        let (leading, sign) = (v[0].abs(), phase(v[0]));
        let norm = (leading * leading + tail).sqrt();
        below.push(-sign.scale(norm));
        v[0] += sign.scale(norm);
        let factor = T::Real::ONE / (norm * (norm + leading)).sqrt();
        v.iter_mut().for_each(|value| *value = value.scale(factor));

        // With w = A·v − (vᴴ·A·v / 2)·v, the reflected matrix is A − v·wᴴ − w·vᴴ.
        let mut w = vec![T::ZERO; n - k];
        for (j, column) in rest.chunks_exact(n).enumerate() {
            let (diagonal, column) = (column[k + j].re(), &column[k + j + 1..]);
            w[j] += v[j].scale(diagonal) + dot(column, &v[j + 1..]);
            w[j + 1..].iter_mut().zip(column).for_each(|(w, &entry)| *w += entry * v[j]);
        }
        let half = dot(v, &w).re() * T::Real::nearest(0.5);
        w.iter_mut().zip(&*v).for_each(|(w, v)| *w -= v.scale(half));
        for (j, column) in rest.chunks_exact_mut(n).enumerate() {
            let (vj, wj) = (v[j].conj(), w[j].conj());
            for ((entry, &v), &w) in column[k + j..].iter_mut().zip(&v[j..]).zip(&w[j..]) {
                *entry -= v * wj + w * vj;
            }
        }
    }
    Ok(below)
}

/// Reports the progress of a step whose work is proportional to (n − k)².
fn count_column(k: usize, n: usize, progress: ProgressCounter) -> Result<(), Breakdown> {
    progress.advance(3.0 * ((n - k) as f64 / n as f64).powi(2) / n as f64);
    Ok(progress.check()?)
}

/// The product of the reflections, times the phases that make the subdiagonal real.
fn accumulate<T: Scalar>(
    reflections: &[T],
    below: &[T],
    n: usize,
    progress: ProgressCounter,
) -> Result<Vec<T>, Breakdown> {
    let mut u = memory::zeroed::<T>(n * n)?;
    let mut sign = T::ONE;
    for k in 0..n {
        u[k * n + k] = sign;
        sign = below.get(k).map_or(sign, |&entry| phase(sign * phase(entry)));
    }
    for k in (1..n).rev() {
        count_column(k, n, progress)?;
        let v = &reflections[(k - 1) * n + k..k * n];
        if v[0] != T::ZERO {
            for column in u[k * n..].chunks_exact_mut(n) {
                let weight = dot(v, &column[k..]);
                column[k..].iter_mut().zip(v).for_each(|(entry, &v)| *entry -= v * weight);
            }
        }
    }
    Ok(u)
}

/// Chases the entries beside the diagonal to zero, and applies each rotation to the columns of `u`.
fn diagonalize<T: Scalar>(
    d: &mut [f64],
    e: &mut [f64],
    u: &mut [T],
    progress: ProgressCounter,
) -> Result<(), Breakdown> {
    let n = d.len();
    // The matrix has a norm near one, so the second term only ends a block of zeros.
    let is_negligible = |d: &[f64], e: &[f64], i: usize| {
        e[i].abs() <= f64::EPSILON / 2.0 * (d[i].abs() + d[i + 1].abs()) + f64::EPSILON.powi(2)
    };
    // An eigenvalue takes two or three steps.
    let (mut last, mut steps_left) = (n.saturating_sub(1), 30 * n);
    while last > 0 {
        let first = (0..last).rfind(|&i| is_negligible(d, e, i)).map_or(0, |i| i + 1);
        if first == last {
            progress.advance(2.0 * last as f64 / (n * n) as f64);
            last -= 1;
            continue;
        }
        progress.check()?;
        steps_left = steps_left.checked_sub(1).ok_or(Breakdown::NotFinite)?;
        let (gap, corner) = ((d[last - 1] - d[last]) / 2.0, e[last - 1]);
        let shift = d[last] - corner * corner / (gap + gap.hypot(corner).copysign(gap));
        let (mut kept, mut bulge) = (d[first] - shift, e[first]);
        for k in first..last {
            let radius = kept.hypot(bulge);
            let (c, s) = if radius == 0.0 { (1.0, 0.0) } else { (kept / radius, bulge / radius) };
            if k > first {
                e[k - 1] = radius;
            }
            let mixed = s * (d[k + 1] - d[k]) + 2.0 * c * e[k];
            (d[k], d[k + 1], e[k]) = (d[k] + s * mixed, d[k + 1] - s * mixed, c * mixed - e[k]);
            if k + 1 < last {
                (kept, bulge) = (e[k], s * e[k + 1]);
                e[k + 1] *= c;
            }
            let (c, s) = (T::Real::nearest(c), T::Real::nearest(s));
            let (left, right) = u[k * n..][..2 * n].split_at_mut(n);
            for (x, y) in left.iter_mut().zip(right) {
                (*x, *y) = (x.scale(c) + y.scale(s), y.scale(c) - x.scale(s));
            }
        }
    }
    Ok(())
}
