//! The middle factor of L·S·Lᴴ or L·D·Lᴴ. S is diagonal with entries ±1, and D is block diagonal.
//!
//! The microkernel knows nothing of it. An update multiplies a copy of its smaller operand by it,
//! and a triangular solve gives L·S, whose columns are then negated. A panel without a negative
//! sign takes the path of L·Lᴴ.

use super::panel::MAX_WIDTH;
use super::pivots::sign;
use crate::magnitude::{exponent, larger_part, power_of_two_in, two_to};
use crate::simd::{MAX_LANES, Vector};
use crate::{Real, Scalar, reciprocal};

/// Whether A = Aᴴ or A = Aᵀ. For real numbers they are the same.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Mirror {
    /// A = Aᴴ, and its factor is L·D·Lᴴ.
    #[default]
    Conjugate,
    /// A = Aᵀ, and its factor is L·D·Lᵀ.
    Transpose,
}

impl Mirror {
    /// The entry on the other side of the diagonal.
    #[inline(always)]
    pub fn of<T: Scalar>(self, entry: T) -> T {
        if self == Self::Conjugate { entry.conj() } else { entry }
    }

    /// A diagonal entry, without the imaginary part that rounding may have given a Hermitian matrix.
    #[inline(always)]
    pub fn on_diagonal<T: Scalar>(self, entry: T) -> T {
        if self == Self::Conjugate { T::from_real(entry.re()) } else { entry }
    }

    /// The inverse of a 2 × 2 block, by columns. The block is given as in [`Middle::Blocks`].
    #[inline(always)]
    pub fn invert<T: Scalar>(self, [[a, b], [c, _]]: [[T; 2]; 2]) -> [T; 4] {
        // Entries near one keep the determinant in range.
        let size = power_of_two_in::<T>(larger_part(a).max(larger_part(b)).max(larger_part(c)));
        let unit = T::Real::nearest(two_to(-exponent(size)));
        let [a, b, c] = [a, b, c].map(|entry| entry.scale(unit));
        let factor = reciprocal(self.on_diagonal(a * c - b * self.of(b)));
        [c, -b, -self.of(b), a].map(|entry| (entry * factor).scale(unit))
    }

    /// Whether it differs from conjugation for numbers of this type.
    #[inline(always)]
    pub fn is_complex_symmetric<T: Scalar>(self) -> bool {
        T::IS_COMPLEX && self == Self::Transpose
    }
}

/// The middle factor over the columns of one panel.
#[derive(Clone, Copy, Debug)]
pub enum Middle<'a, T> {
    /// Whether each column's sign is negative.
    Signs(&'a [bool]),
    /// For each column k, `D[k, k]` and `D[k + 1, k]`. The latter is zero unless a 2 × 2 block starts at k.
    Blocks(&'a [[T; 2]], Mirror),
}

/// What an update needs for a source that has a middle factor.
#[derive(Debug)]
pub struct Signed<'a, T> {
    /// The middle factor.
    pub middle: Middle<'a, T>,
    /// Scratch of [`SIGNED_LEN`] scalars.
    pub workspace: &'a mut [T],
}

/// The scalars of the slivers that hold any run of a target's columns.
pub const SIGNED_LEN: usize = (MAX_WIDTH + 2 * MAX_LANES) * MAX_WIDTH;

impl<T: Scalar> Middle<'_, T> {
    /// The number of columns.
    #[inline(always)]
    pub(crate) fn width(self) -> usize {
        match self {
            Self::Signs(negative) => negative.len(),
            Self::Blocks(blocks, _) => blocks.len(),
        }
    }

    /// Whether the factor is L·D·Lᵀ with complex numbers.
    #[inline(always)]
    pub(crate) fn is_complex_symmetric(self) -> bool {
        matches!(self, Self::Blocks(_, mirror) if mirror.is_complex_symmetric::<T>())
    }

    /// Writes a sliver times the middle factor, which is conjugated for L·D·Lᵀ because the microkernel conjugates it.
    ///
    /// # Safety
    /// Both must have a vector for each column, and the processor the instruction set of `V`.
    #[inline(always)]
    pub(crate) unsafe fn multiply_sliver<V: Vector<Scalar = T>>(self, from: *const T, to: *mut T) {
        // SAFETY: the caller vouches for the vectors. No index passes the last column.
        unsafe {
            let (blocks, mirror) = match self {
                Self::Signs(negative) => return apply_signs::<V>(from, to, negative),
                Self::Blocks(blocks, mirror) => (blocks, mirror),
            };
            for k in 0..blocks.len() {
                let [before, own, after] = [k.saturating_sub(1), k, (k + 1).min(blocks.len() - 1)];
                let [before, own, after] = [
                    V::load(from.add(before * V::LANES)),
                    V::load(from.add(own * V::LANES)),
                    V::load(from.add(after * V::LANES)),
                ];
                let product = block_column(blocks, mirror, k, [before, own, after]);
                let product = if self.is_complex_symmetric() { product.conj() } else { product };
                product.store(to.add(k * V::LANES));
            }
        }
    }

    /// A vector of rows, with one vector for each column, times the middle factor.
    ///
    /// # Safety
    /// The processor must have the instruction set of `V`.
    #[inline(always)]
    pub(crate) unsafe fn multiply<V: Vector<Scalar = T>, const WIDTH: usize>(
        self,
        rows: [V; WIDTH],
    ) -> [V; WIDTH] {
        let mut product = rows;
        // SAFETY: the caller vouches for the instruction set.
        unsafe {
            match self {
                Self::Signs(negative) => {
                    for k in 0..WIDTH {
                        product[k] = rows[k].scale(sign(negative[k]));
                    }
                }
                Self::Blocks(blocks, mirror) => {
                    for k in 0..WIDTH {
                        let near =
                            [rows[k.saturating_sub(1)], rows[k], rows[(k + 1).min(WIDTH - 1)]];
                        product[k] = block_column(&blocks[..WIDTH], mirror, k, near);
                    }
                }
            }
        }
        product
    }
}

/// Column `k` of L·D from columns k − 1, k and k + 1 of L. D is taken as tridiagonal, which saves a branch.
#[inline(always)]
unsafe fn block_column<V: Vector>(
    blocks: &[[V::Scalar; 2]],
    mirror: Mirror,
    k: usize,
    [before, own, after]: [V; 3],
) -> V {
    // SAFETY: the caller vouches for the instruction set.
    unsafe {
        let mut sum = own.add_term(V::broadcast(&blocks[k][0]), V::empty_sum());
        if k + 1 < blocks.len() {
            sum = after.add_term(V::broadcast(&blocks[k][1]), sum);
        }
        if k > 0 {
            sum = before.add_term(V::broadcast(&mirror.of(blocks[k - 1][1])), sum);
        }
        V::total(sum)
    }
}

/// Writes a sliver times S, for as many columns as there are signs. `to` may be `from`.
///
/// # Safety
/// Both must have a vector for each sign, and the processor the instruction set of `V`.
#[inline(always)]
pub(crate) unsafe fn apply_signs<V: Vector>(
    from: *const V::Scalar,
    to: *mut V::Scalar,
    negative: &[bool],
) {
    for (column, &negative) in negative.iter().enumerate() {
        let at = column * V::LANES;
        // SAFETY: the caller vouches for both vectors.
        unsafe { V::load(from.add(at)).scale(sign(negative)).store(to.add(at)) };
    }
}
