//! The products of sparse matrices with vectors. Each has the same bits on any number of threads.
//!
//! Memory bandwidth bounds them all, so each use has the storage that makes it read least:
//!
//! | type | stores | gives | for |
//! | --- | --- | --- | --- |
//! | [`SparseRows`] | a copy of both triangles | A·x in working precision | iterations with hundreds of products, which repay the copy |
//! | [`TriangleProduct`] | nothing of A | b − A·x and \|A\|·\|x\| in double precision | refinement, which takes two or three products |
//! | [`Rectangle`] | the columns, and an index of the rows | A·x and Aᴴ·x in double precision, with the same for \|A\| | normal equations |

mod rectangle;
mod rows;
mod triangle;

use std::ops::Add;

use cholla_kernels::magnitude::{modulus, widen};
use cholla_scheduler::Executor;

pub(crate) use rectangle::{InRow, Rectangle};
pub(crate) use rows::SparseRows;
pub(crate) use triangle::TriangleProduct;

use crate::{Complex64, Scalar};

/// The entries in a team's piece of a product, on average: 30 to 100 µs of work.
const PIECE: usize = 1 << 15;

/// A sum in double precision, and the sum of its terms' moduli, which bounds its rounding error.
#[derive(Clone, Copy, Default)]
pub(crate) struct Sum {
    pub value: Complex64,
    pub size: f64,
}

impl Sum {
    /// A single term.
    #[inline(always)]
    pub fn of<T: Scalar>(value: T) -> Self {
        Self { value: widen(value), size: modulus(value) }
    }

    /// The product of two sums of numbers of type `T`.
    #[inline(always)]
    fn times<T: Scalar>(self, other: Self) -> Self {
        let (a, b) = (self.value, other.value);
        let value = if T::IS_COMPLEX { a * b } else { (a.re * b.re).into() };
        Self { value, size: self.size * other.size }
    }

    /// This sum plus `factor` times another.
    #[inline(always)]
    pub fn plus<T: Scalar>(self, factor: T, other: Self) -> Self {
        self + Self::of(factor).times::<T>(other)
    }
}

impl Add for Sum {
    type Output = Self;

    #[inline(always)]
    fn add(self, other: Self) -> Self {
        Self { value: self.value + other.value, size: self.size + other.size }
    }
}

/// Cuts the result of a product that reads so many entries into bands of rows, and calls
/// `fill(first_row, band)` for each, on several threads if there is enough work.
fn in_bands<Y: Send>(
    executor: &Executor,
    entries: usize,
    y: &mut [Y],
    fill: &(dyn Fn(usize, &mut [Y]) + Sync),
) {
    let height = y.len().div_ceil(entries / PIECE + 1).max(1);
    let bands = y.chunks_mut(height).enumerate().collect();
    executor
        .enter(entries < 2 * PIECE, |worker| worker.map(bands, |(at, y), _| fill(at * height, y)));
}
