//! Low-rank approximation of a dense block, by truncated QR with column pivoting: Businger and Golub,
//! Numer. Math. 7 (1965). About 2·rows·columns·rank operations.
//!
//! The orthogonalization is that of Gram and Schmidt, done twice, which only reads the block. Each step
//! is one product of the block with a vector, from the second-level cache. A second such factorization,
//! of the small factor, then brings the rank close to that of the singular value decomposition:
//! Stewart, "The QLP approximation to the singular value decomposition", SIAM J. Sci. Comput. 20 (1999).

use crate::general::{Block, BlockMut, Products, Store};
use crate::{Kernels, MAX_WIDTH, Real, Scalar};

/// The greatest rank. A square block of the greatest width is then as large as its two factors.
pub const MAX_RANK: usize = MAX_WIDTH / 2;

/// The norms of the residual's columns are found by subtraction. Once their squares sum to less than so
/// many ε of what they were, they have too few digits left, and the residual is formed.
const LEAST_DIGITS: f64 = 32.0;

/// The first factorization may take this fraction of the squared tolerance. The second takes the rest.
const FIRST_SHARE: f64 = 0.5;

/// The rate at which the residual falls is measured over so many steps.
const RATE_STEPS: usize = 16;

/// A block is given up if at that rate it would need so many times the greatest rank. The rate grows with the rank.
const HOPELESS: f64 = 3.0;

/// The scalars that [`compress`] needs for a block of so many rows.
pub const fn workspace_len(rows: usize) -> usize {
    (2 * rows + 2 * MAX_WIDTH + MAX_RANK) * MAX_RANK
}

/// The product Left·Rightᴴ. Both lie by columns, without gaps.
#[derive(Debug)]
pub struct LowRank<'a, T> {
    /// The columns of each factor. It may be zero.
    pub rank: usize,
    /// Its columns become shorter from first to last, though not strictly.
    pub left: &'a [T],
    /// Its columns are orthonormal.
    pub right: &'a [T],
}

/// A product of at most the `greatest` rank that differs from the block by at most `tolerance` in the Frobenius norm,
/// or by rounding if that is more. The block lies by columns of so many `rows`. If there is no such product, the
/// block is left as it was, up to rounding. Also returns the operations spent.
pub fn compress<'a, T: Scalar>(
    kernels: &'static Kernels<T>,
    (block, rows): (&mut [T], usize),
    (tolerance, greatest): (f64, usize),
    workspace: &'a mut [T],
) -> (Option<LowRank<'a, T>>, usize) {
    let (products, columns, allowed) =
        (Products::of(kernels), block.len() / rows, tolerance.powi(2));
    assert!(columns <= MAX_WIDTH && greatest <= MAX_RANK);
    let (basis, rest) = workspace.split_at_mut(rows * greatest);
    let (weights, rest) = rest.split_at_mut(columns * greatest);
    let mut first = PivotedQr { products, block, rows, basis, weights, rank: 0, subtracted: 0 };
    let residual = first.truncate(FIRST_SHARE * allowed, greatest);
    let (found, mut operations) = (first.rank, first.operations());
    let Some(residual) = residual else {
        first.add_to_block(0..first.subtracted, T::ONE);
        return (None, operations);
    };

    let (right, rest) = rest.split_at_mut(columns * found);
    let (small, left) = rest.split_at_mut(found * found);
    let block = &mut first.weights[..columns * found];
    let mut second = PivotedQr {
        block,
        rows: columns,
        basis: right,
        weights: small,
        rank: 0,
        subtracted: 0,
        products,
    };
    second.truncate(allowed - residual, usize::MAX);
    let rank = second.rank;
    operations += second.operations() + 2 * rows * found * rank;
    let (basis, small) = (Block::new(first.basis, rows, found), Block::new(small, found, rank));
    products.multiply(basis, small, &mut BlockMut::new(left, rows, rank), Store::Set);
    (
        Some(LowRank { rank, left: &left[..rows * rank], right: &right[..columns * rank] }),
        operations,
    )
}

/// The sum of the squared moduli.
pub fn squares<T: Scalar>(values: &[T]) -> T::Real {
    let (chunks, rest) = bytemuck::cast_slice::<T, T::Real>(values).as_chunks::<16>();
    let mut sums = [T::Real::ZERO; 16];
    for chunk in chunks {
        (0..16).for_each(|lane| sums[lane] += chunk[lane] * chunk[lane]);
    }
    for half in [8, 4, 2, 1] {
        (0..half).for_each(|lane| sums[lane] += sums[lane + half]);
    }
    rest.iter().fold(sums[0], |sum, &value| sum + value * value)
}

/// Block ≈ Basis·Weightsᴴ, where the basis is orthonormal.
struct PivotedQr<'a, T: Scalar> {
    products: Products<T>,
    block: &'a mut [T],
    rows: usize,
    basis: &'a mut [T],
    weights: &'a mut [T],
    rank: usize,
    /// So many terms of the product have been subtracted from the block.
    subtracted: usize,
}

impl<T: Scalar> PivotedQr<'_, T> {
    fn columns(&self) -> usize {
        self.block.len() / self.rows
    }

    fn operations(&self) -> usize {
        2 * self.block.len() * (1 + self.rank + self.subtracted) + 3 * self.rows * self.rank.pow(2)
    }

    /// Adds terms until the squared norm of the residual is at most `allowed`, and returns that norm.
    /// There is none if the rank would pass the `greatest`, or if an entry is not finite.
    fn truncate(&mut self, allowed: f64, greatest: usize) -> Option<f64> {
        let (columns, epsilon) = (self.columns(), T::Real::EPSILON.to_f64());
        let mut norms = [0.0; MAX_WIDTH];
        let norms = &mut norms[..columns];
        let mut formed = self.measure(norms);
        let allowed = allowed.max(formed * (4.0 * epsilon).powi(2));
        let (mut residual, mut earlier) = (formed, formed);
        while residual > allowed && self.rank < columns {
            if self.rank == greatest || !residual.is_finite() {
                return None;
            }
            let pivot =
                (0..columns).fold(0, |best, j| if norms[j] > norms[best] { j } else { best });
            if self.extend(pivot) {
                let weights = &self.weights[(self.rank - 1) * columns..][..columns];
                for (norm, &weight) in norms.iter_mut().zip(weights) {
                    *norm -= (weight * weight.conj()).re().to_f64();
                }
            }
            norms[pivot] = 0.0;
            residual = norms.iter().sum();
            if residual.max(allowed) < LEAST_DIGITS * epsilon * formed
                && self.subtracted < self.rank
            {
                self.add_to_block(self.subtracted..self.rank, -T::ONE);
                (self.subtracted, formed) = (self.rank, self.measure(norms));
                residual = formed;
            }
            if self.rank.is_multiple_of(RATE_STEPS) && residual > allowed {
                let steps =
                    RATE_STEPS as f64 * (residual / allowed).ln() / (earlier / residual).ln();
                if self.rank as f64 + steps > HOPELESS * greatest as f64 && greatest <= MAX_RANK {
                    return None;
                }
                earlier = residual;
            }
        }
        residual.is_finite().then_some(residual.max(0.0))
    }

    /// Writes the squared norms of the block's columns, and returns their sum.
    fn measure(&self, norms: &mut [f64]) -> f64 {
        let columns = self.block.chunks_exact(self.rows);
        norms.iter_mut().zip(columns).for_each(|(norm, column)| *norm = squares(column).to_f64());
        norms.iter().sum()
    }

    /// Adds a column of the block to the basis, unless only rounding is left of it.
    fn extend(&mut self, pivot: usize) -> bool {
        let Self { products, rows, rank, subtracted, .. } = *self;
        let columns = self.columns();
        let (basis, new) = self.basis[..(rank + 1) * rows].split_at_mut(rank * rows);
        let basis = Block::new(basis, rows, rank);
        new.copy_from_slice(&self.block[pivot * rows..][..rows]);
        let mut along = [T::ZERO; MAX_RANK];
        let along = &mut along[..rank];
        (subtracted..rank).for_each(|k| along[k] = self.weights[k * columns + pivot].conj());
        let mut lengths = [T::Real::ZERO; 2];
        for pass in 0..2 {
            if pass == 1 {
                products.inner(basis, Block::new(new, rows, 1), along);
            }
            along.iter_mut().for_each(|weight| *weight = -*weight);
            products.multiply(
                basis,
                Block::new(along, rank, 1),
                &mut BlockMut::new(new, rows, 1),
                Store::Add,
            );
            lengths[pass] = squares(new).sqrt();
        }
        // If the second pass takes much away, the result is not orthogonal either (Kahan and Parlett).
        if lengths[1] + lengths[1] <= lengths[0] || lengths[1] <= T::Real::MIN_POSITIVE {
            return false;
        }
        let unit = T::Real::ONE / lengths[1];
        new.iter_mut().for_each(|entry| *entry = entry.scale(unit));
        let (block, weights) =
            (Block::new(self.block, rows, columns), &mut self.weights[rank * columns..]);
        products.inner(block, Block::new(new, rows, 1), &mut weights[..columns]);
        self.rank += 1;
        true
    }

    /// Adds some terms of the product to the block, with a sign.
    fn add_to_block(&mut self, terms: std::ops::Range<usize>, sign: T) {
        let (rows, columns) = (self.rows, self.columns());
        let weights = &mut self.weights[terms.start * columns..terms.end * columns];
        let flip = |weights: &mut [T]| weights.iter_mut().for_each(|own| *own = own.conj() * sign);
        flip(weights);
        let basis = Block::new(&self.basis[terms.start * rows..], rows, terms.len());
        let mut block = BlockMut::new(self.block, rows, columns);
        let factor = Block::new(weights, columns, terms.len());
        self.products.multiply_transposed(basis, factor, &mut block, Store::Add);
        flip(weights);
    }
}
