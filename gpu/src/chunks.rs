//! Cuts the rows or columns of a block into chunks that fit a memory budget.

use std::ops::Range;

/// The triangle of a triangular operand, after any transposition: Lᴴ is upper.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Triangle {
    /// On and below the diagonal.
    Lower,
    /// On and above it.
    Upper,
}

/// Where a triangular operand T stands in a solve.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    /// T·X = B.
    Left,
    /// X·T = B.
    Right,
}

/// The order in which the chunks are visited.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ChunkOrder {
    /// From the first index to the last.
    Forward,
    /// From the last to the first.
    Backward,
}

impl ChunkOrder {
    /// The order in which each chunk of a triangular solve needs only the chunks before it.
    pub fn of_solve(triangle: Triangle, side: Side) -> Self {
        match (triangle, side) {
            (Triangle::Lower, Side::Left) | (Triangle::Upper, Side::Right) => Self::Forward,
            (Triangle::Upper, Side::Left) | (Triangle::Lower, Side::Right) => Self::Backward,
        }
    }

    /// Cuts `range` into chunks of as many indices as fit in `budget` when each takes `size`, and at
    /// least one. The cuts start at the end that is visited first, so the short chunk comes last in
    /// either order.
    pub fn chunks(
        self,
        range: Range<usize>,
        size: usize,
        budget: usize,
    ) -> impl Iterator<Item = Range<usize>> {
        let (len, width) = (range.len(), (budget / size.max(1)).max(1));
        (0..len).step_by(width).map(move |done| {
            let next = len.min(done.saturating_add(width));
            match self {
                Self::Forward => range.start + done..range.start + next,
                Self::Backward => range.end - next..range.end - done,
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_short_chunk_comes_last() {
        assert!(ChunkOrder::Forward.chunks(0..10, 3, 14).eq([0..4, 4..8, 8..10]));
        assert!(ChunkOrder::Backward.chunks(0..10, 3, 14).eq([6..10, 2..6, 0..2]));
        assert!(ChunkOrder::Backward.chunks(5..7, 9, 0).eq([6..7, 5..6]));
        assert_eq!(ChunkOrder::Forward.chunks(3..3, 1, usize::MAX).count(), 0);
    }

    /// An unknown that is used before its chunk has been solved is still NaN.
    #[test]
    fn a_solve_in_chunks_is_exact_for_every_triangle_side_and_width() {
        const ORDER: usize = 10;
        for triangle in [Triangle::Lower, Triangle::Upper] {
            for side in [Side::Left, Side::Right] {
                let has = |row, column| (row > column) == (triangle == Triangle::Lower);
                let needs = |own: usize, other: usize| match side {
                    Side::Left => own != other && has(own, other),
                    Side::Right => own != other && has(other, own),
                };
                let order = ChunkOrder::of_solve(triangle, side);
                for width in 1..=ORDER + 1 {
                    let mut x = [f64::NAN; ORDER];
                    for chunk in order.chunks(0..ORDER, 1, width) {
                        for own in order.chunks(chunk, 1, 1).flatten() {
                            let others = || (0..ORDER).filter(|&other| needs(own, other));
                            let b = 1.0 + others().count() as f64;
                            x[own] = b - others().map(|other| x[other]).sum::<f64>();
                        }
                    }
                    assert_eq!(x, [1.0; ORDER], "{triangle:?} {side:?} {width}");
                }
            }
        }
    }
}
