//! Forward and backward substitution through one panel, for one right-hand side.
//!
//! These are bound by memory. Each reads its panel once, the forward sweep upward in memory and
//! the backward sweep downward, and so does the solve as a whole: a prefetch at a fixed distance
//! therefore also reaches into the next panel.

use std::cell::Cell;
use std::mem::MaybeUninit;
use std::ops::Range;

use super::panel::{MAX_WIDTH, Panel, triangle, with_narrow_width};
use crate::Scalar;
use crate::simd::{MAX_LANES, Vector, prefetch};

/// Bytes between a read and the prefetch that goes with it: about 100 ns at 20 GB/s.
pub(crate) const PREFETCH_BYTES: usize = 2048;

/// One step of a substitution: some rows of a panel, and the unknowns that they couple.
///
/// The unknowns of all right-hand sides lie side by side, `columns` scalars for each row of the
/// matrix. They are cells because `own` is usually a part of `all`.
#[derive(Clone, Debug)]
pub struct Step<'a, T: Copy> {
    /// The panel.
    pub panel: Panel<'a, T>,
    /// The panel's rows to use. Those of a narrow panel are all used. Those of a packed one start
    /// and end with a sliver or the panel, and hold all of the triangle or none of it.
    pub rows: Range<usize>,
    /// For each row under the triangle, its row in `all`.
    pub below: &'a [u32],
    /// The unknowns of the panel's columns.
    pub own: &'a [Cell<T>],
    /// All unknowns.
    pub all: &'a [Cell<T>],
    /// One, or a multiple of the lanes of a vector.
    pub columns: usize,
}

impl<T: Scalar> Step<'_, T> {
    #[inline(always)]
    pub(crate) fn check(&self, lanes: usize) {
        let (shape, rows) = (self.panel.shape, &self.rows);
        shape.check(self.panel.values.len(), lanes);
        assert!(self.below.len() == shape.height - shape.width);
        assert!(self.columns <= MAX_WIDTH && self.own.len() == shape.width * self.columns);
        assert!(rows.start % lanes == 0 && (rows.end == shape.height || rows.end % lanes == 0));
        assert!(
            (shape.width..=shape.height).contains(&rows.end)
                && (rows.start == 0 || rows.start >= shape.width)
        );
    }

    #[inline(always)]
    pub(crate) fn own(&self) -> *mut T {
        self.own.as_ptr().cast::<T>().cast_mut()
    }
}

/// Forward substitution through a whole narrow panel, whose columns are the unknowns from `first`.
#[inline(always)]
pub fn forward_narrow<T: Scalar>(
    values: &[T],
    width: usize,
    first: usize,
    below: &[u32],
    x: &[Cell<T>],
) {
    prefetch(values.as_ptr().wrapping_byte_add(PREFETCH_BYTES));
    with_narrow_width!(width, WIDTH => {
        let (head, tail) = values.split_at(triangle(WIDTH));
        let tail = &tail[..WIDTH * below.len()];
        let own = &x[first..first + WIDTH];
        let mut y = [T::ZERO; WIDTH];
        for i in 0..WIDTH {
            let mut sum = own[i].get();
            for k in 0..i {
                sum -= head[triangle(i) + k] * y[k];
            }
            y[i] = sum.scale(head[triangle(i) + i].re());
            own[i].set(y[i]);
        }
        for (i, &row) in below.iter().enumerate() {
            if WIDTH > 2 {
                prefetch(tail.as_ptr().wrapping_add(i * WIDTH).wrapping_byte_add(PREFETCH_BYTES));
            }
            // SAFETY: `i < below.len()` and `k < WIDTH`, and `tail` has their product of entries.
            let entry = |k: usize| unsafe { *tail.get_unchecked(k * below.len() + i) };
            let sum = (1..WIDTH).fold(entry(0) * y[0], |sum, k| sum + entry(k) * y[k]);
            let unknown = &x[row as usize];
            unknown.set(unknown.get() - sum);
        }
    })
}

/// Backward substitution through a whole narrow panel, whose columns are the unknowns from `first`.
#[inline(always)]
pub fn backward_narrow<T: Scalar>(
    values: &[T],
    width: usize,
    first: usize,
    below: &[u32],
    x: &[Cell<T>],
) {
    prefetch(values.as_ptr().wrapping_byte_sub(PREFETCH_BYTES));
    with_narrow_width!(width, WIDTH => {
        let (head, tail) = values.split_at(triangle(WIDTH));
        let tail = &tail[..WIDTH * below.len()];
        let own = &x[first..first + WIDTH];
        let mut y: [T; WIDTH] = std::array::from_fn(|k| own[k].get());
        // From the last row, because the first ones were solved only a moment ago.
        for (i, &row) in below.iter().enumerate().rev() {
            if WIDTH > 2 {
                prefetch(tail.as_ptr().wrapping_add(i * WIDTH).wrapping_byte_sub(PREFETCH_BYTES));
            }
            let unknown = x[row as usize].get();
            for k in 0..WIDTH {
                // SAFETY: `i < below.len()` and `k < WIDTH`, and `tail` has their product of entries.
                y[k] -= unsafe { tail.get_unchecked(k * below.len() + i) }.conj() * unknown;
            }
        }
        for i in (0..WIDTH).rev() {
            let solved = y[i].scale(head[triangle(i) + i].re());
            own[i].set(solved);
            for k in 0..i {
                y[k] -= head[triangle(i) + k].conj() * solved;
            }
        }
    })
}

/// Forward substitution through rows of a packed panel.
///
/// # Safety
/// The processor must have the instruction set of `V`. All else is checked.
#[inline(always)]
pub(crate) unsafe fn forward<V: Vector>(step: &Step<V::Scalar>) {
    step.check(V::LANES);
    let (shape, lanes, own) = (step.panel.shape, V::LANES, step.own());
    assert!(shape.packed && step.columns == 1);
    let mut top = step.rows.start;
    // SAFETY: the slivers are in the panel, a sliver has a column for each unknown of `own` that is
    // used with it, and the other unknowns are reached by checked indexing.
    unsafe {
        let mut sliver = step.panel.values.as_ptr().add(shape.sliver_start(top / lanes, lanes));
        while top < step.rows.end {
            let depth = shape.width.min(top);
            let mut sums = [V::empty_sum(); 4];
            for quad in 0..depth / 4 {
                for k in 4 * quad..4 * quad + 4 {
                    if (k % 4 * size_of::<V>()).is_multiple_of(64) {
                        prefetch(sliver.add(k * lanes).wrapping_byte_add(PREFETCH_BYTES));
                    }
                    sums[k % 4] = V::load(sliver.add(k * lanes))
                        .add_term(V::broadcast(own.add(k)), sums[k % 4]);
                }
            }
            for k in depth / 4 * 4..depth {
                prefetch(sliver.add(k * lanes).wrapping_byte_add(PREFETCH_BYTES));
                sums[0] =
                    V::load(sliver.add(k * lanes)).add_term(V::broadcast(own.add(k)), sums[0]);
            }
            let halves = [
                V::total(sums[0]).add(V::total(sums[1])),
                V::total(sums[2]).add(V::total(sums[3])),
            ];
            let mut products = halves[0].add(halves[1]).to_array();
            if top >= shape.width && top + lanes <= shape.height {
                let rows = &step.below[top - shape.width..][..lanes];
                for lane in 0..lanes {
                    let unknown = &step.all[rows[lane] as usize];
                    unknown.set(unknown.get() - products[lane]);
                }
            } else {
                for lane in 0..lanes {
                    let row = top + lane;
                    if row < shape.width {
                        let column = sliver.add(row * lanes);
                        prefetch(column.wrapping_byte_add(PREFETCH_BYTES));
                        let solved =
                            (*own.add(row) - products[lane]).scale((*column.add(lane)).re());
                        *own.add(row) = solved;
                        for later in lane + 1..lanes {
                            products[later] += *column.add(later) * solved;
                        }
                    } else if row < shape.height {
                        let unknown = &step.all[step.below[row - shape.width] as usize];
                        unknown.set(unknown.get() - products[lane]);
                    }
                }
            }
            top += lanes;
            sliver = sliver.add(shape.width.min(top) * lanes);
        }
    }
}

/// Backward substitution through rows of a packed panel. Without the triangle it only subtracts
/// those rows' part from `own`.
///
/// # Safety
/// The processor must have the instruction set of `V`. All else is checked.
#[inline(always)]
pub(crate) unsafe fn backward<V: Vector>(step: &Step<V::Scalar>) {
    step.check(V::LANES);
    let (shape, lanes, own) = (step.panel.shape, V::LANES, step.own());
    assert!(shape.packed && step.columns == 1);
    // For each column, `Σ l·conj(x)` lane by lane. The lanes are added once, when it is solved.
    let mut sums = [MaybeUninit::<V::Sum>::uninit(); MAX_WIDTH];
    let sums = sums.as_mut_ptr().cast::<V::Sum>();
    // SAFETY: as for `forward`, and the first `width` sums are set before they are read.
    unsafe {
        for k in 0..shape.width {
            sums.add(k).write(V::empty_sum());
        }
        let mut sliver = step.rows.end.div_ceil(lanes);
        let (first, first_below) = (step.rows.start / lanes, shape.width.div_ceil(lanes));
        while sliver >= first.max(first_below) + 2 {
            sliver -= 2;
            let values = step.panel.values.as_ptr().add(shape.sliver_start(sliver, lanes));
            let (upper, lower) =
                (gather(step, sliver * lanes, lanes), gather(step, (sliver + 1) * lanes, lanes));
            let (upper, lower) =
                (V::load(upper.as_ptr()).as_factor(), V::load(lower.as_ptr()).as_factor());
            for k in (0..shape.width).rev() {
                let ahead = values.add(2 * k * lanes).wrapping_sub(shape.width * lanes);
                prefetch(ahead.wrapping_byte_sub(PREFETCH_BYTES));
                if size_of::<V>() > 32 {
                    prefetch(ahead.wrapping_byte_sub(PREFETCH_BYTES - 64));
                }
                let sum =
                    V::load(values.add((shape.width + k) * lanes)).add_term(lower, *sums.add(k));
                *sums.add(k) = V::load(values.add(k * lanes)).add_term(upper, sum);
            }
        }
        while sliver > first {
            sliver -= 1;
            let top = sliver * lanes;
            let values = step.panel.values.as_ptr().add(shape.sliver_start(sliver, lanes));
            let mut x = gather(step, top, lanes);
            for lane in (0..lanes).rev() {
                let row = top + lane;
                if row < shape.width {
                    let column = values.add(row * lanes);
                    prefetch(column.wrapping_byte_sub(PREFETCH_BYTES));
                    let mut sum =
                        *own.add(row) - V::total_conjugated(*sums.add(row)).sum_of_lanes().conj();
                    for later in (lane + 1..lanes).rev() {
                        sum -= (*column.add(later)).conj() * x[later];
                    }
                    x[lane] = sum.scale((*column.add(lane)).re());
                    *own.add(row) = x[lane];
                }
            }
            let x = V::load(x.as_ptr()).as_factor();
            for k in (0..shape.width.min(top)).rev() {
                prefetch(values.add(k * lanes).wrapping_byte_sub(PREFETCH_BYTES));
                *sums.add(k) = V::load(values.add(k * lanes)).add_term(x, *sums.add(k));
            }
        }
        if first > 0 {
            for k in 0..shape.width {
                *own.add(k) -= V::total_conjugated(*sums.add(k)).sum_of_lanes().conj();
            }
        }
    }
}

/// The unknowns of the sliver that starts at row `top`; zero in the triangle and past the panel.
#[inline(always)]
fn gather<T: Scalar>(step: &Step<T>, top: usize, lanes: usize) -> [T; MAX_LANES] {
    let mut x = [T::ZERO; MAX_LANES];
    for lane in 0..lanes {
        if let Some(&row) = step.below.get((top + lane).wrapping_sub(step.panel.shape.width)) {
            x[lane] = step.all[row as usize].get();
        }
    }
    x
}
