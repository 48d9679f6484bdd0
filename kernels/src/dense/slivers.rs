//! Rectangles in slivers, and their products A·Bᴴ. They are the factors of low-rank blocks.
//!
//! A sliver holds one vector of rows, with its columns one after another, as in a packed panel. So the
//! microkernel reads either operand in place, and a product can be the operand of the next one.

use std::ops::Range;

use super::chunk::{Chunk, chunk_slivers};
use super::panel::MAX_WIDTH;
use super::tile::{Operands, for_each_column, next_tile_vectors, tile};
use super::update::UpdateTarget;
use crate::Scalar;
use crate::simd::Vector;

/// A rectangle in slivers, or a part of one.
#[derive(Clone, Copy, Debug)]
pub struct Slivers<'a, T> {
    pub(super) values: &'a [T],
    lanes: usize,
    /// The columns from the start of one sliver to that of the next.
    pub(super) stride: usize,
    /// The lanes of the first sliver that come before the first row.
    pub(super) skip: usize,
    pub(super) rows: usize,
    pub(super) columns: usize,
}

/// Where slivers are written.
#[derive(Debug)]
pub struct SliversMut<'a, T> {
    /// The entries.
    pub values: &'a mut [T],
    /// The columns from the start of one sliver to that of the next.
    pub stride: usize,
}

impl<'a, T: Scalar> Slivers<'a, T> {
    /// A whole rectangle, for vectors of so many `lanes`.
    #[inline(always)]
    pub fn new(values: &'a [T], rows: usize, columns: usize, lanes: usize) -> Self {
        Self { values, lanes, stride: columns, skip: 0, rows, columns }
    }

    /// The slivers that a product with this left operand has written, or a copy of it, with so many columns.
    #[inline(always)]
    pub fn moved_to<'b>(self, to: &'b SliversMut<T>, columns: usize) -> Slivers<'b, T> {
        Slivers { values: to.values, stride: to.stride, columns, ..self }
    }

    /// The number of rows.
    #[inline(always)]
    pub fn rows(self) -> usize {
        self.rows
    }

    /// The number of columns.
    #[inline(always)]
    pub fn columns(self) -> usize {
        self.columns
    }

    /// Some of its rows, and its first so many columns.
    #[inline(always)]
    pub fn part(self, rows: Range<usize>, columns: usize) -> Self {
        assert!(rows.start <= rows.end && rows.end <= self.rows && columns <= self.columns);
        let (first, lane) = (self.skip + rows.start, (self.skip + rows.start) & (self.lanes - 1));
        let values = &self.values[(first - lane) * self.stride..];
        Self { values, skip: lane, rows: rows.len(), columns, ..self }
    }

    /// The entry in a row and a column.
    #[cfg(test)]
    pub(crate) fn entry(self, row: usize, column: usize) -> T {
        self.values[self.offset(row) + column * self.lanes]
    }

    /// Copies whole slivers, so that each row keeps its lane.
    pub fn copy_to(self, to: SliversMut<T>) {
        let len = self.columns * self.lanes;
        for sliver in 0..self.slivers() {
            let [own, other] = [self.stride, to.stride].map(|stride| sliver * stride * self.lanes);
            to.values[other..][..len].copy_from_slice(&self.values[own..][..len]);
        }
    }

    #[inline(always)]
    pub(super) fn slivers(self) -> usize {
        (self.skip + self.rows + self.lanes - 1) >> self.lanes.trailing_zeros()
    }

    /// Where a row starts.
    #[inline(always)]
    pub(super) fn offset(self, row: usize) -> usize {
        let lane = (self.skip + row) & (self.lanes - 1);
        (self.skip + row - lane) * self.stride + lane
    }

    /// Panics unless it has entries, in whole slivers of so many lanes.
    #[inline(always)]
    pub(super) fn check(self, lanes: usize) {
        assert!(self.lanes == lanes && (1..=u32::MAX as usize).contains(&self.rows));
        assert!((1..=self.stride).contains(&self.columns) && self.stride <= 2 * MAX_WIDTH);
        assert!(((self.slivers() - 1) * self.stride + self.columns) * lanes <= self.values.len());
    }

    /// The starts of `COUNT` rows from `first`. The last row stands in for those that are missing.
    #[inline(always)]
    pub(super) fn starts<const COUNT: usize>(self, first: usize) -> [*const T; COUNT] {
        let mut starts = [self.values.as_ptr(); COUNT];
        for j in 0..COUNT {
            starts[j] = starts[j].wrapping_add(self.offset((first + j).min(self.rows - 1)));
        }
        starts
    }
}

/// Writes A·Bᴴ, in tiles of `COLUMNS` columns.
///
/// # Safety
/// The processor must have the instruction set of `V`. All else is checked.
#[inline(always)]
pub(crate) unsafe fn multiply<V: Vector, const COLUMNS: usize>(
    a: Slivers<V::Scalar>,
    b: Slivers<V::Scalar>,
    product: SliversMut<V::Scalar>,
) {
    a.check(V::LANES);
    b.check(V::LANES);
    assert!(a.columns == b.columns);
    a.moved_to(&product, b.rows).check(V::LANES);
    let (mut sliver, to) = (0, (product.values.as_mut_ptr(), product.stride));
    while sliver < a.slivers() {
        let vectors = next_tile_vectors(a.slivers() - sliver);
        // SAFETY: all three are checked, and these slivers exist.
        unsafe {
            match vectors {
                3 => multiply_strip::<V, 3, COLUMNS>(a, sliver, b, to),
                2 => multiply_strip::<V, 2, COLUMNS>(a, sliver, b, to),
                _ if V::Scalar::IS_COMPLEX => multiply_strip::<V, 1, 4>(a, sliver, b, to),
                _ => multiply_strip::<V, 1, 8>(a, sliver, b, to),
            }
        }
        sliver += vectors;
    }
}

#[inline(always)]
unsafe fn multiply_strip<V: Vector, const ROWS: usize, const COLUMNS: usize>(
    left: Slivers<V::Scalar>,
    sliver: usize,
    right: Slivers<V::Scalar>,
    (to, stride): (*mut V::Scalar, usize),
) {
    let mut a = [left.values.as_ptr(); ROWS];
    for i in 0..ROWS {
        a[i] = a[i].wrapping_add((sliver + i) * left.stride * V::LANES);
    }
    let mut first = 0;
    while first < right.rows {
        let b = right.starts::<COLUMNS>(first);
        let (ahead, step) = (b[COLUMNS - 1].wrapping_add(right.stride * V::LANES), V::LANES);
        let operands = Operands { a, a_step: step, b, b_step: step, ahead, ahead_step: step };
        // SAFETY: the caller vouches for the slivers of the operands and of the product.
        unsafe {
            let sums = tile::<V, ROWS, COLUMNS>(operands, left.columns);
            for_each_column!(
                j < COLUMNS,
                if first + j < right.rows {
                    for i in 0..ROWS {
                        let to = to.add(((sliver + i) * stride + first + j) * V::LANES);
                        V::total_conjugated(sums[j][i]).store(to);
                    }
                }
            );
        }
        first += COLUMNS;
    }
}

/// Subtracts A·Bᴴ from a target. As in any update, tiles wholly above the diagonal are skipped.
///
/// # Safety
/// The processor must have the instruction set of `V`. All else is checked.
#[inline(always)]
pub(crate) unsafe fn subtract_product<V: Vector, const COLUMNS: usize>(
    target: &mut UpdateTarget<V::Scalar>,
    [a, b]: [Slivers<V::Scalar>; 2],
    [rows, columns]: [&[u32]; 2],
) {
    a.check(V::LANES);
    b.check(V::LANES);
    target.check();
    assert!(a.columns == b.columns && a.columns <= MAX_WIDTH);
    assert!(a.rows == rows.len() && b.rows == columns.len());
    let (sliver_len, mut sliver) = (a.stride * V::LANES, 0);
    while sliver < a.slivers() {
        let slivers = chunk_slivers::<V>(a.slivers() - sliver, a.columns);
        let start = a.values.as_ptr().wrapping_add(sliver * sliver_len);
        let mut chunk = Chunk::new(start, [a.columns, a.stride], slivers, start);
        chunk.map_rows::<V>(target, (rows, a.skip), &(a.skip..a.skip + a.rows), sliver);
        let (mut first, mut above) = (0, 0);
        while first < columns.len() {
            let width = COLUMNS.min(columns.len() - first);
            let mut to = [target.values.as_mut_ptr(); COLUMNS];
            for j in 0..width {
                let column = columns[first + j].wrapping_sub(target.columns.start) as usize;
                assert!(column < target.columns.len());
                to[j] = to[j].wrapping_add(column * target.stride);
            }
            while above < rows.len() && rows[above] < columns[first] {
                above += 1;
            }
            let top = ((a.skip + above) / V::LANES).saturating_sub(sliver);
            let starts = b.starts::<COLUMNS>(first);
            let ahead = starts[COLUMNS - 1].wrapping_add(b.stride * V::LANES);
            // SAFETY: both operands are checked, and so are the columns and the chunk's relative indices.
            unsafe { chunk.sweep::<V, COLUMNS>(top, &starts, &to, width, ahead, false) };
            first += COLUMNS;
        }
        sliver += slivers;
    }
}
