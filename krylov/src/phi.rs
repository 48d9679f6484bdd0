//! φ₀(z) = eᶻ and φₖ(z) = Σ zʲ/(j + k)!, of a number and of a small dense matrix.

use cholla_kernels::general::{Block, BlockMut, Products, Store};

/// The highest k that is offered.
pub const MOST: usize = 8;

/// With a norm of at most 1/4, the first term left out is 4⁻¹²/13!, or 1e-17, of the first one kept.
const DEGREE: usize = 12;
const LARGEST_NORM: f64 = 0.25;

/// φₖ(z). Near zero, where the recurrence φₖ₊₁ = (φₖ − 1/k!)/z cancels, it sums the series.
pub fn scalar(k: usize, z: f64) -> f64 {
    let factorial = |k: usize| (1..=k).product::<usize>() as f64;
    if z.abs() >= k as f64 {
        return (0..k).fold(z.exp(), |phi, j| (phi - 1.0 / factorial(j)) / z);
    }
    (1..=50).rev().fold(1.0, |sum, j| 1.0 + sum * z / (k + j) as f64) / factorial(k)
}

/// φₖ(H)·e₁ for k = 0 to `highest`, side by side, where H has order `m` and the given entries.
///
/// They are columns of the exponential of H bordered by a nilpotent Jordan block (Sidje, ACM TOMS 24,
/// 1998), so H may be singular. A matrix that is not finite gives NaN.
pub fn of_matrix(m: usize, entry: impl Fn(usize, usize) -> f64, highest: usize) -> Vec<f64> {
    let n = m + highest;
    let mut bordered = vec![0.0; n * n];
    for j in 0..n {
        match j.checked_sub(m) {
            None => (0..m).for_each(|i| bordered[j * n + i] = entry(i, j)),
            Some(0) => bordered[j * n] = 1.0,
            Some(_) => bordered[j * n + j - 1] = 1.0,
        }
    }
    let mut result = exp_minus_identity(bordered, n);
    result[0] += 1.0;
    [0].into_iter().chain(m..n).flat_map(|j| &result[j * n..][..m]).copied().collect()
}

/// exp(A) − I by scaling, a Taylor polynomial and squaring. Without the identity, the slow modes of a
/// stiff matrix keep their digits through the squarings.
fn exp_minus_identity(mut a: Vec<f64>, n: usize) -> Vec<f64> {
    let column_sums = a.chunks_exact(n).map(|column| column.iter().map(|x| x.abs()).sum::<f64>());
    let norm = column_sums.fold(0.0, f64::max) / LARGEST_NORM;
    if !norm.is_finite() {
        return vec![f64::NAN; n * n];
    }
    let squarings = norm.log2().ceil().max(0.0) as i32;
    a.iter_mut().for_each(|entry| *entry *= 0.5f64.powi(squarings));
    let add_product = |a: &[f64], b: &[f64], mut sum: Vec<f64>| {
        let (a, b) = (Block::new(a, n, n), Block::new(b, n, n));
        Products::best().multiply(a, b, &mut BlockMut::new(&mut sum, n, n), Store::Add);
        sum
    };
    let mut e = vec![0.0; n * n];
    for degree in (1..=DEGREE).rev() {
        e = add_product(&a, &e, a.clone());
        e.iter_mut().for_each(|entry| *entry /= degree as f64);
    }
    (0..squarings).fold(e, |e, _| add_product(&e, &e, e.iter().map(|entry| 2.0 * entry).collect()))
}
