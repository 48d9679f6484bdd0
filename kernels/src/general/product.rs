//! C = A·B or C += A·B, by tiles whose vectors run down the columns of A and C.
//!
//! If the number of rows is not a multiple of the lanes, the last vector moves up and overlaps the one
//! before it. Both are in one tile and compute the same bits for their common rows, so no mask is needed.

use super::shallow::AHEAD;
use crate::Scalar;
use crate::dense::tile::{Operands, for_each_column, next_tile_vectors, tile};
use crate::simd::Vector;

/// `count` products with one B. A is `rows × depth`, and B is `depth × columns`.
#[derive(Clone, Copy)]
pub struct Product<T> {
    pub rows: usize,
    pub columns: usize,
    pub depth: usize,
    pub a: *const T,
    pub a_stride: usize,
    pub b: *const T,
    /// The row stride and the column stride of B.
    pub b_strides: [usize; 2],
    pub c: *mut T,
    pub c_stride: usize,
    pub accumulate: bool,
    pub count: usize,
    /// The distance between the A of one product and that of the next, and the same for C.
    pub steps: [usize; 2],
    /// The output of a later product, laid out like C. It is only prefetched, so any address is allowed.
    pub upcoming: *const T,
}

/// Every strip of A is multiplied by so many columns of B before the next columns are read. With a
/// depth of 256 they take 128 KiB of `f64`, which stays in a second-level cache.
const COLUMN_BLOCK: usize = 64;

/// # Safety
/// The processor has V's instructions, `rows >= V::LANES`, A and B are readable, and C is writable
/// and overlaps neither.
#[inline(always)]
pub(crate) unsafe fn product<V: Vector>(product: &Product<V::Scalar>) {
    let mut product = *product;
    let vectors = product.rows.div_ceil(V::LANES);
    for _ in 0..product.count {
        let mut first = 0;
        while first < product.columns {
            let end = product.columns.min(first + COLUMN_BLOCK);
            let mut done = 0;
            while done < vectors {
                let taken = next_tile_vectors(vectors - done);
                // SAFETY: the caller's promises.
                unsafe {
                    match taken {
                        3 => strip::<V, 3>(&product, done, first, end),
                        2 => strip::<V, 2>(&product, done, first, end),
                        _ => strip::<V, 1>(&product, done, first, end),
                    }
                }
                done += taken;
            }
            first = end;
        }
        product.a = product.a.wrapping_add(product.steps[0]);
        product.c = product.c.wrapping_add(product.steps[1]);
    }
}

/// `ROWS` vectors of C from the `vector`th, in the columns `column..end`.
#[inline(always)]
unsafe fn strip<V: Vector, const ROWS: usize>(
    product: &Product<V::Scalar>,
    vector: usize,
    mut column: usize,
    end: usize,
) {
    let mut tops = [0; ROWS];
    for i in 0..ROWS {
        tops[i] = (vector + i) * V::LANES;
    }
    tops[ROWS - 1] = tops[ROWS - 1].min(product.rows - V::LANES);
    // SAFETY: the caller's promises, and every vector ends within the rows.
    unsafe {
        // A complex sum takes two registers.
        if const { V::Scalar::IS_COMPLEX } {
            while column + 2 <= end {
                finish::<V, ROWS, 2>(product, tops, column);
                column += 2;
            }
        } else {
            // AVX-512 has the registers for twice the columns.
            while const { size_of::<V>() == 64 } && column + 8 <= end {
                finish::<V, ROWS, 8>(product, tops, column);
                column += 8;
            }
            while column + 4 <= end {
                finish::<V, ROWS, 4>(product, tops, column);
                column += 4;
            }
            match end - column {
                3 => return finish::<V, ROWS, 3>(product, tops, column),
                2 => return finish::<V, ROWS, 2>(product, tops, column),
                _ => {}
            }
        }
        if column < end {
            finish::<V, ROWS, 1>(product, tops, column);
        }
    }
}

#[inline(always)]
unsafe fn finish<V: Vector, const ROWS: usize, const COLUMNS: usize>(
    product: &Product<V::Scalar>,
    tops: [usize; ROWS],
    column: usize,
) {
    let (mut a, mut b) = ([product.a; ROWS], [product.b; COLUMNS]);
    for i in 0..ROWS {
        a[i] = product.a.wrapping_add(tops[i]);
    }
    for j in 0..COLUMNS {
        b[j] = product.b.wrapping_add((column + j) * product.b_strides[1]);
    }
    let (a_step, b_step, ahead) =
        (product.a_stride, product.b_strides[0], b[0].wrapping_add(AHEAD));
    // SAFETY: the caller's promises.
    unsafe {
        let sums = tile::<V, ROWS, COLUMNS>(
            Operands { a, a_step, b, b_step, ahead, ahead_step: b_step },
            product.depth,
        );
        for_each_column!(j < COLUMNS, {
            let c = product.c.add((column + j) * product.c_stride);
            let mut totals = [V::total(sums[j][0]); ROWS];
            for i in 0..ROWS {
                totals[i] = V::total(sums[j][i]);
                if product.accumulate {
                    totals[i] = V::load(c.add(tops[i])).add(totals[i]);
                }
            }
            for i in 0..ROWS {
                totals[i].store(c.add(tops[i]));
            }
        });
    }
}

/// The same product in scalar arithmetic, for matrices with fewer rows than any vector has lanes.
///
/// # Safety
/// A and B are readable, and C is writable and overlaps neither.
pub(super) unsafe fn scalar_product<T: Scalar>(product: &Product<T>) {
    let Product { a_stride, b, b_strides, c_stride, steps, .. } = *product;
    for (index, j) in (0..product.count).flat_map(|at| (0..product.columns).map(move |j| (at, j))) {
        for i in 0..product.rows {
            // SAFETY: these are entries of the operands.
            unsafe {
                let mut sum = T::ZERO;
                for k in 0..product.depth {
                    let a = *product.a.add(index * steps[0] + i + k * a_stride);
                    sum += a * *b.add(k * b_strides[0] + j * b_strides[1]);
                }
                let c = product.c.add(index * steps[1] + i + j * c_stride);
                *c = if product.accumulate { *c + sum } else { sum };
            }
        }
    }
}
