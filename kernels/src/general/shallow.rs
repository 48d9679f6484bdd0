//! The product for an inner dimension (the depth) of 2 to 8, where setting up a tile would take longer
//! than its few terms. A strip of A stays in registers while it is multiplied by each column of B, and
//! every offset into B is a constant. Terms are added in the same order as in a tile, so the bits agree.

use super::Product;
use crate::simd::{Vector, prefetch};

/// The depths that have such a kernel.
pub(super) const DEPTHS: std::ops::RangeInclusive<usize> = 2..=8;

/// How many scalars lie between a prefetch and its use, in operands that are read in order.
pub(super) const AHEAD: usize = 128;

/// # Safety
/// As for [`product`](super::product::product). The depth is `DEPTH`, and `STEP` scalars lie between
/// the rows of B.
#[inline(always)]
pub(crate) unsafe fn shallow<V: Vector, const DEPTH: usize, const STEP: usize>(
    product: &Product<V::Scalar>,
) {
    let mut product = *product;
    let last = product.rows - V::LANES;
    // If the number of vectors is odd, the first is a strip by itself. The last vector then shares a
    // strip with the one that it overlaps.
    let odd = product.rows.div_ceil(V::LANES) % 2;
    for _ in 0..product.count {
        // SAFETY: the caller's promises, and every vector ends within the rows.
        unsafe {
            if odd == 1 {
                strip::<V, DEPTH, STEP, 1>(&product, [0]);
            }
            let mut top = odd * V::LANES;
            while top < product.rows {
                strip::<V, DEPTH, STEP, 2>(&product, [top, last.min(top + V::LANES)]);
                top += 2 * V::LANES;
            }
        }
        product.a = product.a.wrapping_add(product.steps[0]);
        product.c = product.c.wrapping_add(product.steps[1]);
    }
}

#[inline(always)]
unsafe fn strip<V: Vector, const DEPTH: usize, const STEP: usize, const ROWS: usize>(
    product: &Product<V::Scalar>,
    tops: [usize; ROWS],
) {
    // SAFETY: the caller's promises.
    unsafe {
        let mut a = [[V::total(V::empty_sum()); ROWS]; DEPTH];
        for k in 0..DEPTH {
            for i in 0..ROWS {
                a[k][i] = V::load(product.a.add(k * product.a_stride + tops[i]));
            }
        }
        let (mut b, mut c) = (product.b, product.c);
        for column in 0..product.columns {
            if STEP == 1 {
                prefetch(b.wrapping_add(AHEAD));
                prefetch(product.upcoming.wrapping_add(column * product.c_stride));
            }
            let mut sums = [V::empty_sum(); ROWS];
            for k in 0..DEPTH {
                let factor = V::broadcast(b.add(k * STEP));
                for i in 0..ROWS {
                    sums[i] = a[k][i].add_term(factor, sums[i]);
                }
            }
            let mut totals = [V::total(sums[0]); ROWS];
            for i in 1..ROWS {
                totals[i] = V::total(sums[i]);
            }
            if product.accumulate {
                prefetch(c.wrapping_add(tops[0] + AHEAD));
                for i in 0..ROWS {
                    totals[i] = V::load(c.add(tops[i])).add(totals[i]);
                }
            }
            for i in 0..ROWS {
                totals[i].store(c.add(tops[i]));
            }
            (b, c) = (b.wrapping_add(product.b_strides[1]), c.wrapping_add(product.c_stride));
        }
    }
}
