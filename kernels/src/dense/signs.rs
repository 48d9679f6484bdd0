//! The signs of a factor L·S·Lᴴ, where S is diagonal with entries ±1.
//!
//! The microkernel knows nothing of them. An update multiplies a copy of its smaller operand by S,
//! and a triangular solve gives L·S, whose columns are then negated. A panel without a negative
//! sign takes the path of L·Lᴴ.

use super::panel::MAX_WIDTH;
use super::pivots::sign;
use crate::simd::{MAX_LANES, Vector};

/// The signs of a source's columns.
#[derive(Debug)]
pub struct Signs<'a, T> {
    /// Whether each is negative.
    pub negative: &'a [bool],
    /// Scratch of [`SIGNED_LEN`] scalars.
    pub workspace: &'a mut [T],
}

/// The scalars of the slivers that hold any run of a target's columns.
pub const SIGNED_LEN: usize = (MAX_WIDTH + 2 * MAX_LANES) * MAX_WIDTH;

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
