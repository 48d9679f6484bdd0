//! herk and gemm with the scatter fused in: `C[rows, columns] -= L[rows, :]·L[columns, :]ᴴ`.
//!
//! L is a factored panel, read where it lies. C is an assembled block, by columns. The microkernel's
//! registers go straight into C: by vector where the rows are consecutive there, else by lane.
//! Tiles wholly above the diagonal are skipped, which is all that tells herk from gemm; those that
//! straddle it also change entries above it, which nothing reads.

use std::ops::Range;

use super::chunk::{Chunk, chunk_slivers};
use super::middle::{Middle, Signed};
use super::panel::{Panel, triangle, with_narrow_width};
use crate::simd::{MAX_LANES, Vector};

/// A block that is gathering its updates.
#[derive(Debug)]
pub struct UpdateTarget<'a, T> {
    /// The entries, column after column.
    pub values: &'a mut [T],
    /// From one column to the next.
    pub stride: usize,
    /// The block's columns, as numbered in the whole matrix.
    pub columns: Range<u32>,
    /// For each row of the whole matrix that the block has, its relative index in the block.
    pub row_map: &'a [u32],
}

/// The part of a factored panel that updates one block.
#[derive(Clone, Debug)]
pub struct UpdateSource<'a, T> {
    /// The panel. Its values may lack just those that are [unused](crate::Shape::unused_before).
    pub panel: Panel<'a, T>,
    /// The rows under its diagonal block, ascending, as numbered in the whole matrix.
    pub below: &'a [u32],
    /// The first relative index in `below` that is a column of the target.
    pub first_column: usize,
    /// The relative indices in `below` that are rows of the target.
    pub rows: Range<usize>,
    /// The first rows of the next source, which are fetched meanwhile. Any address will do.
    pub upcoming: *const T,
}

/// In so many of its last sweeps a chunk fetches the next. A sweep has a tile for every three
/// slivers, and each tile but the last fetches one.
const FETCHING_SWEEPS: usize = 3;

/// Subtracts a source's contribution from a target. Tiles have `FULL` columns, or `HALF` at an edge.
///
/// # Safety
/// The processor must have the instruction set of `V`. All else is checked.
#[inline(always)]
pub(crate) unsafe fn update<V: Vector, const FULL: usize, const HALF: usize>(
    target: &mut UpdateTarget<V::Scalar>,
    source: &UpdateSource<V::Scalar>,
    signed: Option<&mut Signed<V::Scalar>>,
) {
    let shape = source.panel.shape;
    let first_row = shape.width.saturating_add(source.first_column.min(source.rows.start));
    let unused = shape.unused_before(first_row.min(shape.height), V::LANES);
    let (len, reach) = (source.panel.values.len(), shape.reach(V::LANES));
    shape.check(if len + unused == reach { reach } else { len }, V::LANES);
    assert!(
        source.below.len() == shape.height - shape.width && source.rows.end <= source.below.len()
    );
    target.check();
    assert!(signed.as_ref().is_none_or(|signed| signed.middle.width() == shape.width));
    // SAFETY: the panel and the target have the sizes that they claim.
    unsafe {
        if shape.packed {
            update_from_packed::<V, FULL, HALF>(target, source, signed);
        } else {
            let middle = signed.map(|signed| &signed.middle);
            with_narrow_width!(shape.width, WIDTH => update_from_narrow::<V, WIDTH>(target, source, middle));
        }
    }
}

impl<T> UpdateTarget<'_, T> {
    /// Panics unless it has the size that it claims.
    #[inline(always)]
    pub(super) fn check(&self) {
        assert!(
            self.stride <= u32::MAX as usize
                && self.columns.len() * self.stride <= self.values.len()
        );
    }

    /// The relative index of a row of the whole matrix, which is less than `stride`.
    #[inline(always)]
    pub(super) fn relative_index(&self, row: u32) -> u32 {
        let relative_index = self.row_map[row as usize];
        assert!((relative_index as usize) < self.stride);
        relative_index
    }
}

/// Holds one vector of rows in registers at a time, and sweeps the columns with it.
#[inline(always)]
unsafe fn update_from_narrow<V: Vector, const WIDTH: usize>(
    target: &mut UpdateTarget<V::Scalar>,
    source: &UpdateSource<V::Scalar>,
    middle: Option<&Middle<V::Scalar>>,
) {
    let below = source.below;
    let step = below.len();
    let values = source.panel.values[triangle(WIDTH)..].as_ptr();
    let block = target.values.as_mut_ptr();
    let (first, count) = (target.columns.start, target.columns.len() as u32);
    let mut columns_end = source.first_column;
    while columns_end < step && below[columns_end].wrapping_sub(first) < count {
        columns_end += 1;
    }
    let is_symmetric = matches!(middle, Some(middle) if middle.is_complex_symmetric());
    let mut row = source.rows.start;
    while row < source.rows.end {
        let lanes = V::LANES.min(source.rows.end - row);
        let [top, bottom] = [
            target.relative_index(below[row]) as usize,
            target.relative_index(below[row + lanes - 1]) as usize,
        ];
        let columns = source.first_column..columns_end.min(row + lanes);
        // SAFETY: a vector may run past a column into the next, or into what follows the panel.
        // Only its first `lanes` lanes are used, at checked relative indices of checked columns.
        unsafe {
            let mut a = [V::load(values.add(row)); WIDTH];
            for k in 1..WIDTH {
                a[k] = V::load(values.add(row + k * step));
            }
            if let Some(middle) = middle {
                a = middle.multiply(a);
            }
            macro_rules! sweep {
                (|$product:ident, $to:ident| $scatter:expr) => {
                    for j in columns {
                        let mut sum = V::empty_sum();
                        for k in 0..WIDTH {
                            sum = a[k].add_term(V::broadcast(values.add(j + k * step)), sum);
                        }
                        let $product =
                            if is_symmetric { V::total(sum) } else { V::total_conjugated(sum) };
                        let $to =
                            block.add((*below.get_unchecked(j) - first) as usize * target.stride);
                        $scatter;
                    }
                };
            }
            let consecutive = bottom == top + lanes - 1;
            if consecutive && lanes == V::LANES {
                sweep!(|product, to| V::load(to.add(top)).sub(product).store(to.add(top)));
            } else if consecutive && V::HAS_MASKS {
                sweep!(|product, to| product.subtract_lanes_from(to.add(top), 0, lanes));
            } else {
                let mut relative = [0; MAX_LANES];
                for lane in 0..lanes {
                    relative[lane] = target.relative_index(below[row + lane]) as usize;
                }
                sweep!(|product, to| {
                    let product = product.to_array();
                    for lane in 0..V::LANES {
                        if lane < lanes {
                            *to.add(relative[lane]) -= product[lane];
                        }
                    }
                });
            }
        }
        row += V::LANES;
    }
}

#[inline(always)]
unsafe fn update_from_packed<V: Vector, const FULL: usize, const HALF: usize>(
    target: &mut UpdateTarget<V::Scalar>,
    source: &UpdateSource<V::Scalar>,
    signed: Option<&mut Signed<V::Scalar>>,
) {
    let (below, depth, lanes) = (source.below, source.panel.shape.width, V::LANES);
    // From here on rows count from the first sliver of full width, which may begin in the diagonal block.
    let skip = depth % lanes;
    let Panel { shape, values } = source.panel;
    let missing = shape.len(lanes).saturating_sub(values.len());
    let values = values
        .as_ptr()
        .wrapping_sub(missing)
        .wrapping_add(shape.sliver_start(depth / lanes, lanes));
    let rows = source.rows.start + skip..source.rows.end + skip;
    let sliver_len = depth * lanes;
    let slivers_end = rows.end.div_ceil(lanes);
    let (first, count) = (target.columns.start, target.columns.len() as u32);

    // The operand for the columns, which is the panel itself unless it has a middle factor.
    let mut right = values;
    if let Some(signed) = signed {
        let is_column = |row: &&u32| row.wrapping_sub(first) < count;
        let columns = below[source.first_column..].iter().take_while(is_column).count();
        let top = (source.first_column + skip) / lanes;
        let end = (source.first_column + columns + skip).div_ceil(lanes);
        let workspace = signed.workspace[..(end - top) * sliver_len].as_mut_ptr();
        for index in 0..end - top {
            // SAFETY: these slivers hold rows of the panel, and the workspace has as many.
            unsafe {
                let from = values.wrapping_add((top + index) * sliver_len);
                signed.middle.multiply_sliver::<V>(from, workspace.add(index * sliver_len));
            }
        }
        right = workspace.cast_const().wrapping_sub(top * sliver_len);
    }

    let mut sliver = rows.start / lanes;
    while sliver < slivers_end {
        let slivers = chunk_slivers::<V>(slivers_end - sliver, depth);
        let upcoming = if sliver + slivers < slivers_end {
            values.wrapping_add((sliver + slivers) * sliver_len)
        } else {
            source.upcoming
        };
        let start = values.wrapping_add(sliver * sliver_len);
        let mut chunk = Chunk::new(start, [depth, depth], slivers, upcoming);
        chunk.map_rows::<V>(target, (below, skip), &rows, sliver);

        let columns_end = below.len().min((sliver + slivers) * lanes - skip);
        let mut column = source.first_column;
        loop {
            // A tile's missing columns repeat its first one, and are not stored.
            let mut b = [values; FULL];
            let mut to = [target.values.as_mut_ptr(); FULL];
            let mut width = 0;
            for j in 0..FULL {
                if column + j < columns_end
                    && width == j
                    && below[column + j].wrapping_sub(first) < count
                {
                    let row = column + j + skip;
                    b[j] = right.wrapping_add(row / lanes * sliver_len + row % lanes);
                    to[j] =
                        to[j].wrapping_add((below[column + j] - first) as usize * target.stride);
                    width += 1;
                } else {
                    b[j] = b[0];
                }
            }
            if width == 0 {
                break;
            }
            let top = ((column + skip) / lanes).saturating_sub(sliver);
            let next_b = right.wrapping_add((column + skip + 2 * FULL - 1) / lanes * sliver_len);
            let near_end = below[(columns_end - 1).min(column + FETCHING_SWEEPS * FULL)]
                .wrapping_sub(first)
                >= count
                || column + FETCHING_SWEEPS * FULL >= columns_end;
            // SAFETY: the chunk's slivers are in the panel, and the rows in `b` in it or its copy,
            // `to` holds `width` columns of the target, and the chunk's relative indices are set and checked.
            unsafe {
                if width > HALF {
                    chunk.sweep::<V, FULL>(top, &b, &to, width, next_b, near_end);
                } else {
                    chunk.sweep::<V, HALF>(top, &b, &to, width, next_b, near_end);
                }
            }
            if width < FULL {
                break;
            }
            column += FULL;
        }
        sliver += slivers;
    }
}
