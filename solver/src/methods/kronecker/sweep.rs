//! Kronecker products with one long vector, a factor at a time, each shared out among a team.

use cholla_kernels::general::{Block, BlockMut, Products, Store};
use cholla_kernels::kronecker::{longest, multiply_index};
use cholla_scheduler::Worker;
use cholla_support::Buffer;

use crate::{Result, Scalar};

/// The scalars of y in a team's piece. With their x they fit a second-level cache.
const PIECE: usize = 1 << 14;

/// The least rows or slabs in a piece, so that a large factor is read once for many of them.
const LEAST_ROWS: usize = 96;

/// (A₁ ⊗ … ⊗ A_d)·x into y.
pub(super) fn all_indices<T: Scalar>(
    factors: &[Block<T>],
    x: &[T],
    y: &mut [T],
    store: Store,
    [from, to]: &mut [Buffer<T>; 2],
    worker: &Worker,
) -> Result<()> {
    let (mut len, mut inner) = (x.len(), 1);
    for (index, &a) in factors.iter().enumerate().rev() {
        let input = if index + 1 == factors.len() { x } else { &from[..len] };
        len = len / a.columns() * a.rows();
        if index == 0 {
            one_index(a, inner, input, y, store, worker);
        } else {
            to.grow(longest(factors))?;
            one_index(a, inner, input, &mut to[..len], Store::Set, worker);
        }
        std::mem::swap(from, to);
        inner *= a.rows();
    }
    Ok(())
}

/// (I ⊗ A ⊗ I)·x into y, where the second identity has order `inner`.
pub(super) fn one_index<T: Scalar>(
    a: Block<T>,
    inner: usize,
    x: &[T],
    y: &mut [T],
    store: Store,
    worker: &Worker,
) {
    let (products, piece_rows) = (Products::best(), (PIECE / a.rows()).max(LEAST_ROWS));
    let slabs = (piece_rows / inner).max(1);
    let pieces = x.chunks(slabs * inner * a.columns()).zip(y.chunks_mut(slabs * inner * a.rows()));
    if inner <= piece_rows {
        worker.map(pieces.collect(), |(x, y), _| multiply_index(products, a, inner, x, y, store));
        return;
    }
    let height = inner.div_ceil(inner.div_ceil(piece_rows));
    let bands = pieces.flat_map(|(x, y)| {
        let x = Block::new(x, inner, a.columns());
        let bands = BlockMut::new(y, inner, a.rows()).bands(height);
        bands.map(move |(rows, y)| (x.part(rows, 0..a.columns()), y))
    });
    worker.map(bands.collect(), |(x, mut y), _| products.multiply_transposed(x, a, &mut y, store));
}
