//! How a solve divides the rows of a tall panel among threads or ranks.
//!
//! The rows under the diagonal block are cut into blocks, which are dealt to the pieces in turn from the last one up. The
//! panels of a supernode end alike, so a row is in the same piece in most of them. The backward sweep sums each piece by
//! itself, so the pieces fix the bits of a solution.

use std::ops::Range;

use cholla_kernels::{MAX_LANES, Shape};

/// The least entries in a team's piece: about 8 µs of reading, against 1 µs to start a team.
pub(crate) const LEAST_PIECE: usize = 1 << 14;

/// The most pieces of a panel. Each adds a buffer and a pass over it to the backward sweep.
pub(crate) const MOST_PIECES: usize = 8;

/// The height of a block in the largest panels. It is whole tiles, and enough for an update to run at its full rate.
const CYCLIC_ROWS: usize = 12 * MAX_LANES;

/// Those panels are at least so wide, and have at least so many such blocks. With fewer the pieces would be uneven.
const LEAST_CYCLIC_WIDTH: usize = 64;
const LEAST_CYCLIC_BLOCKS: usize = 12;

/// A panel that is so wide may have blocks of a half or a quarter of that height. The last panels of a large separator are
/// short, but are updated by most of the tree, which would take one rank far longer than its share.
const WIDE: usize = 192;
const MOST_HALVINGS: usize = 2;

/// The rows of a panel under its first `top_rows`, in `count` pieces.
#[derive(Clone, Copy)]
pub(crate) struct Pieces {
    pub top_rows: usize,
    pub count: usize,
    step: usize,
    blocks: usize,
    height: usize,
}

impl Pieces {
    #[inline(always)]
    fn new(shape: Shape, step: usize) -> Self {
        let (top_rows, height) = (shape.width.next_multiple_of(MAX_LANES), shape.height);
        let blocks = (height - top_rows).div_ceil(step);
        Self { top_rows, count: blocks.min(MOST_PIECES), step, blocks, height }
    }

    /// Those of a panel that is large enough to lie on several ranks. They depend on nothing but its shape.
    #[inline(always)]
    pub fn cyclic(shape: Shape) -> Option<Self> {
        if shape.width < LEAST_CYCLIC_WIDTH {
            return None;
        }
        let halvings = if shape.width < WIDE { 0 } else { MOST_HALVINGS };
        let mut steps = (0..=halvings).map(|halved| CYCLIC_ROWS >> halved);
        let step = steps.find(|step| shape.height >= shape.width + LEAST_CYCLIC_BLOCKS * step)?;
        Some(Self::new(shape, step))
    }

    /// Those of a packed panel for so many columns, with one block each, if it is large enough for a team.
    #[inline(always)]
    pub fn even(shape: Shape, columns: usize) -> Option<Self> {
        let rows = shape.height.checked_sub(shape.width.next_multiple_of(MAX_LANES))?;
        // Several columns take about a quarter of the time of as many solves.
        let count =
            (rows * shape.width * columns.div_ceil(4) / LEAST_PIECE).min(MOST_PIECES) / 2 * 2;
        (count > 0).then(|| Self::new(shape, rows.div_ceil(count).next_multiple_of(MAX_LANES)))
    }

    fn block(self, from_last: usize) -> Range<usize> {
        let end = self.height.next_multiple_of(MAX_LANES) - from_last * self.step;
        end.saturating_sub(self.step).max(self.top_rows)..end.min(self.height)
    }

    /// The blocks of one piece, from the last up.
    pub fn rows(self, piece: usize) -> impl DoubleEndedIterator<Item = Range<usize>> {
        (piece..self.blocks).step_by(self.count).map(move |block| self.block(block))
    }

    /// The piece of the block with this index from the top.
    pub fn of_block(self, index: usize) -> usize {
        (self.blocks - 1 - index) % self.count
    }

    /// All blocks from the top down, each with its piece.
    pub fn ascending(self) -> impl Iterator<Item = (Range<usize>, usize)> {
        (0..self.blocks).rev().map(move |block| (self.block(block), block % self.count))
    }
}
