//! Groups the rows of a problem by their size, so that a large group cannot hide a small one.
//!
//! A componentwise stopping test needs a lower bound (a floor) on each row's denominator. Without one
//! it would try to resolve a solution that decays down to the least floating-point number. One floor
//! for all rows fails if the problem has a penalty, whose row is many orders of magnitude larger than
//! the rest. The two cases can be told apart: a decaying solution passes through every magnitude,
//! whereas a penalty leaves a gap. So rows have the same floor only if no gap lies between them.

use crate::Space;
use crate::space::BAND;

/// The number of consecutive unused binary exponents that counts as a gap: a factor of about a thousand.
const GAP: usize = 10;

/// The binary exponents of `f64`.
const EXPONENTS: usize = 1 << 11;

/// A partition of non-negative numbers into groups that are separated by gaps.
pub struct MagnitudeGroups {
    /// For each biased exponent, the greatest one in its group.
    tops: [u16; EXPONENTS],
}

impl MagnitudeGroups {
    /// Groups the sizes of all the rows of a space.
    pub fn new(space: Space, size: impl Fn(usize) -> f64 + Sync) -> Self {
        let bands = space.map(2, (0..space.len).step_by(4 * BAND), |top| {
            let mut is_met = [false; EXPONENTS];
            (top..space.len.min(top + 4 * BAND)).for_each(|row| is_met[exponent(size(row))] = true);
            is_met
        });
        let (mut tops, mut top, mut above) = ([0; EXPONENTS], 0, usize::MAX);
        for own in (1..EXPONENTS).rev().filter(|&own| bands.iter().any(|is_met| is_met[own])) {
            top = if above - own > GAP { own } else { top };
            (tops[own], above) = (top as u16, own);
        }
        Self { tops }
    }

    /// Whether there is more than one group.
    pub fn has_gap(&self) -> bool {
        let mut tops = self.tops.iter().filter(|&&top| top > 0);
        tops.next().is_some_and(|lowest| tops.any(|top| top != lowest))
    }

    /// The greatest size in the group of this one, rounded down to a power of two. It is zero for zero.
    #[inline]
    pub fn top(&self, size: f64) -> f64 {
        f64::from_bits(u64::from(self.tops[exponent(size)]) << 52)
    }
}

#[inline]
fn exponent(size: f64) -> usize {
    (size.to_bits() >> 52) as usize % EXPONENTS
}
