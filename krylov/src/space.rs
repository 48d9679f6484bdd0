//! Operations on long vectors. A team of threads divides the rows into bands of a fixed size.

use cholla_kernels::general::{Block, BlockMut, Products, Store};
use cholla_kernels::magnitude::{largest_part, power_of_two_in};
use cholla_kernels::{Real, Scalar};
use cholla_scheduler::{Executor, ProgressCounter};
use cholla_support::memory::{self, OutOfMemory};

/// The rows in a team's piece. Eight vectors of them take 256 KiB of `f64`, and so stay in a
/// second-level cache while a basis streams past.
pub(crate) const BAND: usize = 4096;

/// Below so many scalars an operation takes under 20 µs, and wakes no thread.
const LEAST_PARALLEL: usize = 1 << 16;

/// The vectors of a basis that are read side by side: no more than a processor will prefetch.
const STREAMS: usize = 12;

/// Vectors of one length, and the threads that work on them.
#[derive(Clone, Copy)]
pub struct Space<'a> {
    /// The threads.
    pub executor: &'a Executor,
    /// The length, which is not zero.
    pub len: usize,
    /// Counts how far a method in this space has come, and may cancel it.
    pub progress: ProgressCounter<'a>,
}

impl<'a> Space<'a> {
    /// Vectors of this length, for work that reports no progress.
    pub fn new(executor: &'a Executor, len: usize) -> Self {
        Self { executor, len, progress: ProgressCounter::default() }
    }

    /// The same space, for a step that is this fraction of the work.
    #[must_use]
    pub fn part(self, fraction: f64) -> Self {
        Self { progress: self.progress.part(fraction), ..self }
    }

    /// A block of `count` zero vectors.
    pub fn zeros<T: Scalar>(self, count: usize) -> Result<Vec<T>, OutOfMemory> {
        memory::zeroed(self.len.saturating_mul(count))
    }

    /// Calls `piece` on each item. The calls run in parallel if an operation on about `vectors` vectors
    /// is large enough for that to pay.
    pub fn map<I: Send, R: Send>(
        self,
        vectors: usize,
        mut items: impl Iterator<Item = I>,
        piece: impl Fn(I) -> R + Sync,
    ) -> Vec<R> {
        self.map_erased(vectors, &mut items, &piece)
    }

    /// This is compiled once for each type of item, not for each caller. An item is a whole band, so
    /// the indirect calls cost nothing.
    #[inline(never)]
    fn map_erased<I: Send, R: Send>(
        self,
        vectors: usize,
        items: &mut dyn Iterator<Item = I>,
        piece: &(dyn Fn(I) -> R + Sync),
    ) -> Vec<R> {
        if self.len * vectors < LEAST_PARALLEL {
            return items.map(piece).collect();
        }
        self.executor.enter(false, |worker| worker.map(items.collect(), |item, _| piece(item)))
    }

    /// Sets each entry of a vector to a function of its row.
    pub fn fill<T: Send>(self, vector: &mut [T], entry: impl Fn(usize) -> T + Sync) {
        self.map(2, vector.chunks_mut(BAND).enumerate(), |(band, part)| {
            part.iter_mut().enumerate().for_each(|(at, value)| *value = entry(band * BAND + at));
        });
    }

    fn fold(
        self,
        term: impl Fn(usize) -> f64 + Sync,
        join: impl Fn(f64, f64) -> f64 + Sync,
    ) -> f64 {
        let band = |top: usize| (top..self.len.min(top + BAND)).map(&term).fold(0.0, &join);
        self.fold_bands(&band, &join)
    }

    fn fold_bands(
        self,
        band: &(dyn Fn(usize) -> f64 + Sync),
        join: &dyn Fn(f64, f64) -> f64,
    ) -> f64 {
        self.map_erased(2, &mut (0..self.len).step_by(BAND), band).into_iter().fold(0.0, join)
    }

    /// The greatest of the rows' sizes, which are not negative.
    pub fn greatest(self, size: impl Fn(usize) -> f64 + Sync) -> f64 {
        self.fold(size, f64::max)
    }

    /// The sum of a term for each row.
    pub fn sum(self, term: impl Fn(usize) -> f64 + Sync) -> f64 {
        self.fold(term, |sum, term| sum + term)
    }

    /// The 2-norm of the rows' sizes. It is right even if their squares would overflow or underflow.
    pub fn norm(self, size: impl Fn(usize) -> f64 + Sync) -> f64 {
        let unit = self.greatest(&size).max(f64::MIN_POSITIVE);
        unit * self.sum(|row| (size(row) / unit).powi(2)).sqrt()
    }

    fn block<T>(self, vectors: &[T]) -> Block<'_, T> {
        Block::new(vectors, self.len, vectors.len() / self.len)
    }

    /// Aᴴ·B, by columns.
    pub(crate) fn inner<T: Scalar>(self, a: &[T], b: &[T]) -> Vec<T> {
        let (a, b, products) = (self.block(a), self.block(b), Products::best());
        let bands = (0..self.len).step_by(BAND).map(|top| top..self.len.min(top + BAND));
        let parts = self.map(a.columns() + b.columns(), bands, |rows| {
            let mut part = vec![T::ZERO; a.columns() * b.columns()];
            let (a, b) = (a.part(rows.clone(), 0..a.columns()), b.part(rows, 0..b.columns()));
            products.inner(a, b, &mut part);
            part
        });
        let add = |mut sum: Vec<T>, part: Vec<T>| {
            sum.iter_mut().zip(part).for_each(|(sum, term)| *sum += term);
            sum
        };
        parts.into_iter().reduce(add).unwrap_or_default()
    }

    /// The real part of aᴴ·b.
    pub fn dot<T: Scalar>(self, a: &[T], b: &[T]) -> f64 {
        self.inner(a, b)[0].re().to_f64()
    }

    /// Basis·Weights into the block `result`. The weights are by columns.
    pub(crate) fn combine<T: Scalar>(
        self,
        basis: &[T],
        weights: &[T],
        result: &mut [T],
        store: Store,
    ) {
        let (basis, width, products) =
            (self.block(basis), result.len() / self.len, Products::best());
        let (depth, weights) = (basis.columns(), Block::new(weights, basis.columns(), width));
        let bands = BlockMut::new(result, self.len, width).bands(BAND);
        self.map(depth + width, bands, |(rows, mut band)| {
            for first in (0..depth.max(1)).step_by(STREAMS) {
                let terms = first..depth.min(first + STREAMS);
                let (a, b) =
                    (basis.part(rows.clone(), terms.clone()), weights.part(terms, 0..width));
                products.multiply(a, b, &mut band, if first == 0 { store } else { Store::Add });
            }
        });
    }

    /// Subtracts Basis·Weights from a block.
    pub(crate) fn subtract<T: Scalar>(self, basis: &[T], weights: &[T], block: &mut [T]) {
        let negated: Vec<T> = weights.iter().map(|&weight| -weight).collect();
        self.combine(basis, &negated, block, Store::Add);
    }

    /// Multiplies a block by a number.
    pub fn scale<T: Scalar>(self, block: &mut [T], factor: f64) {
        let factor = T::Real::nearest(factor);
        self.map(block.len() / self.len, block.chunks_mut(4 * BAND), |band| {
            band.iter_mut().for_each(|value| *value = value.scale(factor));
        });
    }
}

/// A power of two near the largest entry, or `None` for a zero vector. Dividing by it is exact, and
/// keeps sums of squares from overflowing or vanishing.
pub(crate) fn magnitude<T: Scalar>(vector: &[T]) -> Option<f64> {
    let unit = power_of_two_in::<T>(largest_part(vector));
    vector.iter().any(|&value| value != T::ZERO).then_some(unit)
}
