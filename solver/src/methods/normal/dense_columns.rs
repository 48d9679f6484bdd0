//! Which columns of A stay out of the sparse product, and the factor that brings them back.
//!
//! With the sparse part L·Lᴴ, and P = L⁻¹·(the k weighted columns), the whole is L·(I + P·Pᴴ)·Lᴴ. The
//! middle is factored in product form, L₁ ⋯ Lₖ·Λ·Lₖᴴ ⋯ L₁ᴴ, where Lⱼ is the identity plus the part
//! of pⱼ·βⱼᴴ below the diagonal: Goldfarb and Scheinberg, Math. Program. 99 (2004). Unlike the
//! formula of Sherman, Morrison and Woodbury, this stays accurate where L is nearly singular.
//! It takes O(k²·n) time, 2·k·n numbers, and O(k·n) for a solve.

use cholla_support::memory;

use crate::{DenseMut, Real, Result, Scalar};

/// A column with fewer entries than this many times √n is never dense: its block in the product has
/// under 8·n entries.
const LEAST_LENGTH: f64 = 4.0;

/// The product form takes 2·k²·n operations, in scalar code about twenty times as slow as the factor's.
const COST: f64 = 40.0;

/// The longest columns, as many as make the estimated work least, in ascending order. `starts` are
/// those of compressed columns with `rows` rows.
pub(super) fn choose(rows: usize, starts: &[u32]) -> Result<Vec<usize>> {
    let (n, length) = (rows as f64, |column: usize| f64::from(starts[column + 1] - starts[column]));
    let mut long = Vec::new();
    for column in (0..starts.len() - 1).filter(|&column| length(column) > LEAST_LENGTH * n.sqrt()) {
        memory::push(&mut long, column)?;
    }
    long.sort_unstable_by(|&a, &b| length(b).total_cmp(&length(a)).then(a.cmp(&b)));
    // A column that stays is a dense block to form and to factor, and all of them at worst fill L.
    let (mut squares, mut cubes, mut best) = (0.0, 0.0, (f64::INFINITY, 0));
    for count in (0..=long.len()).rev() {
        let kept = long.get(count).map_or(0.0, |&column| length(column));
        (squares, cubes) = (squares + kept * kept, cubes + kept.powi(3));
        let cost = COST * (count as f64).powi(2) * n + squares + cubes.min(n.powi(3)) / 3.0;
        if cost <= best.0 {
            best = (cost, count);
        }
    }
    long.truncate(best.1);
    long.sort_unstable();
    Ok(long)
}

/// The factor of I + P·Pᴴ. Its vectors lie side by side, so that one pass applies them all.
pub(super) struct ProductForm<T: Scalar> {
    count: usize,
    p: Vec<T>,
    beta: Vec<T>,
    pub lambda: Vec<T::Real>,
}

impl<T: Scalar> ProductForm<T> {
    /// Allocates for `count` columns, of which there is at least one.
    pub fn new(order: usize, count: usize) -> Result<Self> {
        let len = order.saturating_mul(count);
        let (p, beta, lambda) =
            (memory::zeroed(len)?, memory::zeroed(len)?, memory::zeroed(order)?);
        Ok(Self { count, p, beta, lambda })
    }

    /// Zeros, for the caller to turn into P.
    pub fn clear(&mut self) -> Result<DenseMut<'_, T>> {
        self.p.fill(T::ZERO);
        DenseMut::row_major(&mut self.p, self.lambda.len(), self.count)
    }

    /// Factors, a row at a time. Column j of P becomes pⱼ by the solves with L₁ to Lⱼ₋₁.
    pub fn factor(&mut self) -> Result<()> {
        let count = self.count;
        let mut totals = memory::filled(count, 1.0f64)?;
        let mut sums = memory::zeroed::<T>(count.saturating_mul(count))?;
        let rows = self.p.chunks_exact_mut(count).zip(self.beta.chunks_exact_mut(count));
        for ((row, beta), pivot) in rows.zip(&mut self.lambda) {
            let mut lambda = 1.0;
            for (j, total) in totals.iter_mut().enumerate() {
                let p = row[j];
                let grown = *total + (p.re().to_f64().powi(2) + p.im().to_f64().powi(2)) / lambda;
                beta[j] = p.scale(T::Real::nearest(1.0 / (lambda * grown)));
                (lambda, *total) = (lambda * (grown / *total), grown);
                for (later, sum) in row[j + 1..].iter_mut().zip(&mut sums[j * count..]) {
                    *later -= p * *sum;
                    *sum += beta[j].conj() * *later;
                }
            }
            *pivot = T::Real::nearest(lambda);
        }
        Ok(())
    }

    /// Replaces x by (I + P·Pᴴ)⁻¹·x.
    pub fn solve(&self, x: &mut [T]) -> Result<()> {
        self.forward(x)?;
        self.divide(x, |lambda| lambda);
        Ok(self.backward(x)?)
    }

    /// Solves with L₁ ⋯ Lₖ.
    pub fn forward(&self, x: &mut [T]) -> Result<(), memory::OutOfMemory> {
        let mut sums = memory::zeroed::<T>(self.count)?;
        for ((p, beta), x) in self.rows().zip(x) {
            for ((&p, beta), sum) in p.iter().zip(beta).zip(&mut sums) {
                *x -= p * *sum;
                *sum += beta.conj() * *x;
            }
        }
        Ok(())
    }

    /// Divides by a function of Λ.
    pub fn divide(&self, x: &mut [T], of: impl Fn(T::Real) -> T::Real) {
        x.iter_mut()
            .zip(&self.lambda)
            .for_each(|(x, &lambda)| *x = x.scale(T::Real::ONE / of(lambda)));
    }

    /// Solves with Lₖᴴ ⋯ L₁ᴴ.
    pub fn backward(&self, x: &mut [T]) -> Result<(), memory::OutOfMemory> {
        let mut sums = memory::zeroed::<T>(self.count)?;
        for ((p, beta), x) in self.rows().zip(x).rev() {
            for ((p, &beta), sum) in p.iter().zip(beta).zip(&mut sums).rev() {
                *x -= beta * *sum;
                *sum += p.conj() * *x;
            }
        }
        Ok(())
    }

    fn rows(&self) -> impl DoubleEndedIterator<Item = (&[T], &[T])> + ExactSizeIterator {
        self.p.chunks_exact(self.count).zip(self.beta.chunks_exact(self.count))
    }
}
