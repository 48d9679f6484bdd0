//! Aᴴ·B for tall, thin A and B: every inner product of two sets of vectors, in one pass over A.

use super::Block;
use crate::Scalar;
use crate::simd::Vector;

/// # Safety
/// The processor has V's instructions, and A and B have the same number of rows.
#[inline(always)]
pub(crate) unsafe fn inner<V: Vector>(
    a: Block<V::Scalar>,
    b: Block<V::Scalar>,
    result: &mut [V::Scalar],
) {
    let mut i = 0;
    while i < a.columns {
        let wide = i + 4 <= a.columns;
        let mut j = 0;
        while j < b.columns {
            let pair = !V::Scalar::IS_COMPLEX && j + 2 <= b.columns;
            // SAFETY: the caller's promises, and these columns exist.
            unsafe {
                match (wide, pair) {
                    (true, true) => tile::<V, 4, 2>(a, b, i, j, result),
                    (true, false) => tile::<V, 4, 1>(a, b, i, j, result),
                    (false, true) => tile::<V, 1, 2>(a, b, i, j, result),
                    (false, false) => tile::<V, 1, 1>(a, b, i, j, result),
                }
            }
            j += if pair { 2 } else { 1 };
        }
        i += if wide { 4 } else { 1 };
    }
}

#[inline(always)]
unsafe fn tile<V: Vector, const LEFT: usize, const RIGHT: usize>(
    a: Block<V::Scalar>,
    b: Block<V::Scalar>,
    first_i: usize,
    first_j: usize,
    result: &mut [V::Scalar],
) {
    let left = a.start.wrapping_add(first_i * a.stride);
    let right = b.start.wrapping_add(first_j * b.stride);
    let whole = a.rows / V::LANES;
    // SAFETY: the caller's promises; only entries of the two blocks are read.
    unsafe {
        let mut sums = [[V::empty_sum(); LEFT]; RIGHT];
        for vector in 0..whole {
            for i in 0..LEFT {
                let factor = V::load(left.add(i * a.stride + vector * V::LANES)).as_factor();
                for j in 0..RIGHT {
                    let other = V::load(right.add(j * b.stride + vector * V::LANES));
                    sums[j][i] = other.add_term(factor, sums[j][i]);
                }
            }
        }
        for j in 0..RIGHT {
            for i in 0..LEFT {
                let mut sum = V::total_conjugated(sums[j][i]).sum_of_lanes();
                for row in whole * V::LANES..a.rows {
                    sum += (*left.add(i * a.stride + row)).conj() * *right.add(j * b.stride + row);
                }
                result[first_i + i + (first_j + j) * a.columns] = sum;
            }
        }
    }
}
