//! How a factored panel of L lies in memory.
//!
//! A panel is a lower trapezoid: `width` columns and `height` rows, of which the first `width` are
//! the diagonal block. The diagonal is stored as its reciprocal, so that a solve never divides.
//!
//! - A **packed** panel is cut in slivers of one vector's height, each with its columns one after
//!   another (Frison and others, BLASFEO, ACM TOMS 44(4), 2018). That is the order in which the
//!   microkernel reads either operand of L·Lᴴ, so nothing is ever packed again. A sliver of the
//!   triangle stops at its last diagonal entry.
//! - A **narrow** panel has no padding: the diagonal block by rows, then the rest by columns. Vectors
//!   run over its end, so one vector of readable memory must follow it.

use crate::Scalar;

/// The most columns of any panel.
pub const MAX_WIDTH: usize = 256;

/// The most columns of a narrow panel. Its kernels hold a vector for each in registers.
pub const MAX_NARROW_WIDTH: usize = 8;

/// The size and layout of a panel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shape {
    /// Columns.
    pub width: usize,
    /// Rows, those of the diagonal block included.
    pub height: usize,
    /// Packed, as opposed to narrow.
    pub packed: bool,
}

impl Shape {
    /// The scalars that the panel occupies, where vectors have `lanes` lanes.
    #[inline(always)]
    pub fn len(self, lanes: usize) -> usize {
        if self.packed {
            self.sliver_start((self.height + lanes - 1) >> lanes.trailing_zeros(), lanes)
        } else {
            triangle(self.width) + self.width * (self.height - self.width)
        }
    }

    /// The scalars that a kernel may touch: `len` and what must follow it.
    #[inline(always)]
    pub fn reach(self, lanes: usize) -> usize {
        self.len(lanes) + if self.packed { 0 } else { lanes }
    }

    /// Where entry `(row, column)` lies, for `column <= row`.
    #[inline(always)]
    pub fn index(self, row: usize, column: usize, lanes: usize) -> usize {
        if self.packed {
            self.sliver_start(row >> lanes.trailing_zeros(), lanes)
                + column * lanes
                + (row & (lanes - 1))
        } else if row < self.width {
            triangle(row) + column
        } else {
            triangle(self.width) + column * (self.height - self.width) + row - self.width
        }
    }

    /// The first scalars of the panel that an update does not read, if it starts at this row under the diagonal block.
    #[inline(always)]
    pub fn unused_before(self, row: usize, lanes: usize) -> usize {
        if self.packed { self.sliver_start(row >> lanes.trailing_zeros(), lanes) } else { 0 }
    }

    /// Where a sliver of a packed panel starts.
    #[inline(always)]
    pub(crate) fn sliver_start(self, sliver: usize, lanes: usize) -> usize {
        let short = sliver.min(self.width >> lanes.trailing_zeros());
        (triangle(short) * lanes + (sliver - short) * self.width) * lanes
    }

    /// Panics unless this is a panel's shape and `available` scalars hold it.
    #[inline(always)]
    pub(crate) fn check(self, available: usize, lanes: usize) {
        let widest = if self.packed { MAX_WIDTH } else { MAX_NARROW_WIDTH };
        assert!(
            (1..=widest).contains(&self.width)
                && (self.width..=u32::MAX as usize).contains(&self.height)
        );
        assert!(self.reach(lanes) <= available);
    }
}

/// The entries of a triangle of this order.
#[inline(always)]
pub(crate) const fn triangle(order: usize) -> usize {
    order * (order + 1) / 2
}

/// A factored panel.
#[derive(Clone, Copy, Debug)]
pub struct Panel<'a, T> {
    /// Its size and layout.
    pub shape: Shape,
    /// At least [`Shape::reach`] scalars.
    pub values: &'a [T],
}

impl<T: Scalar> Panel<'_, T> {
    /// The entry of L at `(row, column)`, for `column <= row`.
    pub fn entry(&self, row: usize, column: usize, lanes: usize) -> T {
        let stored = self.values[self.shape.index(row, column, lanes)];
        if row == column { T::from_real(T::Real::ONE / stored.re()) } else { stored }
    }
}

/// Evaluates `$body` with the constant `$name` set to the width of a narrow panel.
macro_rules! with_narrow_width {
    ($width:expr, $name:ident => $body:expr) => {
        with_narrow_width!(@ $width, $name, $body, 1 2 3 4 5 6 7 8)
    };
    (@ $width:expr, $name:ident, $body:expr, $($case:literal)*) => {
        match $width {
            $($case => {
                const $name: usize = $case;
                $body
            })*
            _ => unreachable!("a narrow panel has 1 to 8 columns"),
        }
    };
}
pub(crate) use with_narrow_width;
