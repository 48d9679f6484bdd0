//! y += (A₁ ⊗ … ⊗ A_d)·x as d matrix products, one along each index of x; the last index varies
//! fastest. For square factors of orders nₖ that takes 2·N·Σnₖ operations, where N = Πnₖ.
//!
//! These are the mode-k products of a tensor (Kolda and Bader, SIAM Review 51, 2009). Each reads and
//! writes the indices in their original order, so nothing is transposed.

use crate::Scalar;
use crate::general::{Block, Product, Products, Store};

/// The longest vector that is multiplied whole by one factor after another. A longer one is cut into
/// slabs along its first index, and all later factors are applied to a slab while it is in cache. An
/// input and an output of this length take 32 KiB of `f64`.
const LONGEST_UNCUT: usize = 2048;

/// Scalars between slabs in the scratch, so that slabs of 2ᵏ scalars fall in different cache sets.
const SLAB_GAP: usize = 48;

/// (I ⊗ A ⊗ I)·x into y, where the second identity has order `inner`.
#[inline]
pub fn multiply_index<T: Scalar>(
    products: Products<T>,
    a: Block<T>,
    inner: usize,
    x: &[T],
    y: &mut [T],
    store: Store,
) {
    let outer = y.len().checked_div(a.rows.saturating_mul(inner)).unwrap_or(0);
    let operands = Operands { a, outer, inner, x_stride: inner, upcoming: y.as_ptr() };
    assert!(outer.saturating_mul(a.columns).saturating_mul(inner) <= x.len());
    // SAFETY: x and y hold `outer` slabs.
    unsafe { operands.multiply(products, x, y, store) }
}

struct Operands<'a, T> {
    a: Block<'a, T>,
    outer: usize,
    inner: usize,
    /// The stride in x of the index that A acts on.
    x_stride: usize,
    /// The part of the final y to prefetch, so that it is loaded during the earlier products.
    upcoming: *const T,
}

impl<T: Scalar> Operands<'_, T> {
    /// # Safety
    /// x holds `outer·columns·x_stride` scalars, y holds `outer·rows·inner`, and `x_stride >= inner`.
    #[inline(always)]
    unsafe fn multiply(self, products: Products<T>, x: &[T], y: &mut [T], store: Store) {
        let Self { a, outer, inner, x_stride, upcoming } = self;
        let along_x = Product {
            rows: inner,
            columns: a.rows,
            depth: a.columns,
            a: x.as_ptr(),
            a_stride: x_stride,
            b: a.start,
            b_strides: [a.stride, 1],
            c: y.as_mut_ptr(),
            c_stride: inner,
            accumulate: store == Store::Add,
            count: outer,
            steps: [a.columns * x_stride, a.rows * inner],
            upcoming,
        };
        let along_a = Product {
            rows: a.rows,
            columns: outer,
            a: a.start,
            a_stride: a.stride,
            b: x.as_ptr(),
            b_strides: [x_stride, a.columns * x_stride],
            c_stride: a.rows,
            count: 1,
            ..along_x
        };
        // SAFETY: both products touch only those scalars and the entries of A.
        unsafe { products.run(if inner == 1 { &along_a } else { &along_x }) }
    }
}

/// A bound on the lengths of x, y and every intermediate vector.
#[inline]
pub fn longest<T>(factors: &[Block<T>]) -> usize {
    factors.iter().fold(1, |len, a| len.saturating_mul(a.rows.max(a.columns)))
}

/// The scratch that [`kronmult`] needs.
#[inline]
pub fn scratch_len<T>(factors: &[Block<T>]) -> usize {
    match factors {
        [first, later @ ..] if is_cut(factors) => {
            let slab = later.iter().map(Block::rows).product::<usize>() + SLAB_GAP;
            slab.saturating_mul(first.columns).saturating_add(scratch_len(later))
        }
        _ => longest(factors).saturating_mul(2),
    }
}

/// Two factors are never cut, since a slab would then be a product with one vector.
#[inline]
fn is_cut<T>(factors: &[Block<T>]) -> bool {
    factors.len() > 2 && longest(factors) > LONGEST_UNCUT
}

/// (A₁ ⊗ … ⊗ A_d)·x into y, for at least one factor, none of them empty. Panics where sizes do not fit.
pub fn kronmult<T: Scalar>(
    products: Products<T>,
    factors: &[Block<T>],
    x: &[T],
    y: &mut [T],
    store: Store,
    scratch: &mut [T],
) {
    let upcoming = y.as_ptr();
    by_slabs(products, factors, x, y, store, scratch, upcoming);
}

fn by_slabs<T: Scalar>(
    products: Products<T>,
    factors: &[Block<T>],
    x: &[T],
    y: &mut [T],
    store: Store,
    scratch: &mut [T],
    mut upcoming: *const T,
) {
    let (first, later) = (factors[0], &factors[1..]);
    let size = |of: fn(&Block<T>) -> usize| later.iter().map(of).fold(1, usize::saturating_mul);
    let (inner, slab) = (size(|a| a.rows), size(|a| a.columns));
    assert!(x.len() == slab.saturating_mul(first.columns));
    assert!(y.len() == inner.saturating_mul(first.rows));
    if is_cut(factors) {
        let x_stride = inner + SLAB_GAP;
        let (slabs, scratch) = scratch.split_at_mut(x_stride.saturating_mul(first.columns));
        for (x, y) in x.chunks_exact(slab).zip(slabs.chunks_exact_mut(x_stride)) {
            by_slabs(products, later, x, &mut y[..inner], Store::Set, scratch, upcoming);
            upcoming = upcoming.wrapping_add(inner);
        }
        let operands = Operands { a: first, outer: 1, inner, x_stride, upcoming };
        // SAFETY: the split gave `slabs` its length, and the assertion checked that of y.
        return unsafe { operands.multiply(products, slabs, y, store) };
    }

    let (mut from, rest) = scratch.split_at_mut(longest(factors));
    let mut to = &mut rest[..from.len()];
    let mut inner = 1;
    for (index, &a) in factors.iter().enumerate().rev() {
        let outer = factors[..index].iter().map(Block::columns).product();
        let operands = Operands { a, outer, inner, x_stride: inner, upcoming };
        let input = if index == later.len() { x } else { &*from };
        let (output, store) = if index == 0 { (&mut *y, store) } else { (&mut *to, Store::Set) };
        // SAFETY: the assertions checked x and y, and no other vector is longer than `longest`.
        unsafe { operands.multiply(products, input, output, store) };
        (from, to, inner) = (to, from, inner * a.rows);
    }
}
