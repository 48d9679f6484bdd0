//! The microkernel: a tile of a matrix product, held in registers.

use crate::Scalar;
use crate::simd::{Vector, prefetch};

/// Where the operands of a tile lie. Each has its own pointers, so a tile may start at any row.
#[derive(Clone, Copy)]
pub(crate) struct Operands<T, const ROWS: usize, const COLUMNS: usize> {
    /// The first term of each vector of A.
    pub a: [*const T; ROWS],
    /// From one term of A to the next.
    pub a_step: usize,
    /// The first term of each scalar of B.
    pub b: [*const T; COLUMNS],
    /// From one term of B to the next.
    pub b_step: usize,
    /// Memory that a later tile will read, fetched along the way. Any address will do.
    pub ahead: *const T,
    /// From one term's fetch to the next.
    pub ahead_step: usize,
}

/// How many terms lie between the prefetch of a vector of A and its use.
const TERMS_AHEAD: usize = 6;

/// `sums[j][i] = Σ a[i][k]·b[j][k]` over `k < depth`.
///
/// # Safety
/// Every term of both operands must be readable.
#[inline(always)]
pub(crate) unsafe fn tile<V: Vector, const ROWS: usize, const COLUMNS: usize>(
    operands: Operands<V::Scalar, ROWS, COLUMNS>,
    depth: usize,
) -> [[V::Sum; ROWS]; COLUMNS] {
    let Operands { a, a_step, b, b_step, ahead, ahead_step } = operands;
    // SAFETY: only the terms that the caller vouches for are read.
    unsafe {
        let mut sums = [[V::empty_sum(); ROWS]; COLUMNS];
        // Not unrolled: the compiler would interleave the terms, and spill sums to make room.
        for k in 0..depth {
            prefetch(ahead.wrapping_add(k * ahead_step));
            if const { size_of::<V>() == 64 && ROWS > 1 } {
                // With a cache line for each term, A comes from the second-level cache too fast for the hardware.
                for i in 0..ROWS {
                    prefetch(a[i].wrapping_add((k + TERMS_AHEAD) * a_step));
                }
            }
            let mut left = [V::load(a[0].add(k * a_step)).in_register(); ROWS];
            for i in 1..ROWS {
                left[i] = V::load(a[i].add(k * a_step)).in_register();
            }
            for j in 0..COLUMNS {
                for part in 0..1 + usize::from(V::Scalar::IS_COMPLEX) {
                    for i in 0..ROWS {
                        left[i].add_part(b[j].add(k * b_step), part, &mut sums[j][i]);
                    }
                }
            }
        }
        sums
    }
}

/// The most vectors in a tile's column. With 4 columns that takes all 16 registers of AVX2: 12
/// sums, 3 of A and 1 of B. With 8 columns it takes 28 of the 32 of AVX-512 and NEON.
pub(crate) const TILE_VECTORS: usize = 3;

/// How many of the `left` vectors the next tile takes. Four go as two and two, because a tile of
/// one vector has too few sums to cover the latency of a multiply-add.
#[inline(always)]
pub(crate) fn next_tile_vectors(left: usize) -> usize {
    if left == 4 { 2 } else { left.min(TILE_VECTORS) }
}

/// Runs `$body` for each `$j` under the constant `$count`, at most 8. A loop with so long a body
/// might not be unrolled, and its index would then force the sums out of the registers.
macro_rules! for_each_column {
    ($j:ident < $count:expr, $body:expr) => {
        for_each_column!(@ $j, $count, $body, 0 1 2 3 4 5 6 7)
    };
    (@ $j:ident, $count:expr, $body:expr, $($case:literal)*) => {$(
        if const { $case < $count } {
            let $j: usize = $case % $count;
            $body
        }
    )*};
}
pub(crate) use for_each_column;
