//! Forward and backward substitution through one panel, for one right-hand side.
//!
//! These are bound by memory. Each reads its panel once, the forward sweep upward in memory and
//! the backward sweep downward, and so does the solve as a whole. The processor follows that by
//! itself, and better than with help, except through narrow panels, which are read across their
//! columns: those prefetch at a fixed distance.

use std::cell::Cell;
use std::mem::MaybeUninit;
use std::ops::Range;

use super::negligible::drop_in_chain;
use super::panel::{MAX_WIDTH, Panel, triangle, with_narrow_width};
use super::tile::for_each_column;
use crate::Scalar;
use crate::simd::{MAX_LANES, Vector, prefetch};

/// Bytes between a read and the prefetch that goes with it: about 100 ns at 20 GB/s.
pub(crate) const PREFETCH_BYTES: usize = 2048;

/// One step of a substitution: some rows of a panel, and the unknowns that they couple.
///
/// The unknowns of all right-hand sides lie side by side, `columns` scalars for each row of the
/// matrix. They are cells because `own` is usually a part of `all`.
#[derive(Clone, Debug)]
pub struct Substitution<'a, T: Scalar> {
    /// The panel.
    pub panel: Panel<'a, T>,
    /// The panel's rows to use. Those of a narrow panel are all used. Those of a packed one start
    /// and end with a sliver or the panel, and hold all of the diagonal block or none of it.
    pub rows: Range<usize>,
    /// For each row under the diagonal block, its row in `all`.
    pub below: &'a [u32],
    /// The unknowns of the panel's columns.
    pub own: &'a [Cell<T>],
    /// All unknowns.
    pub all: &'a [Cell<T>],
    /// One, or a multiple of the lanes of a vector.
    pub columns: usize,
    /// An entry of L⁻¹·B, or of Lᴴ·X before the division by the diagonal, is taken as zero under this
    /// magnitude. Neither changes when the rows of A are scaled.
    pub negligible: T::Real,
}

impl<T: Scalar> Substitution<'_, T> {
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
    negligible: T::Real,
) {
    prefetch(values.as_ptr().wrapping_byte_add(PREFETCH_BYTES));
    with_narrow_width!(width, WIDTH => {
        let (upper, tail) = values.split_at(triangle(WIDTH));
        let tail = &tail[..WIDTH * below.len()];
        let own = &x[first..first + WIDTH];
        let mut y = [T::ZERO; WIDTH];
        for i in 0..WIDTH {
            let mut sum = own[i].get();
            for k in 0..i {
                sum -= upper[triangle(i) + k] * y[k];
            }
            y[i] = drop_in_chain(sum.scale(upper[triangle(i) + i].re()), negligible);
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
    negligible: T::Real,
) {
    prefetch(values.as_ptr().wrapping_byte_sub(PREFETCH_BYTES));
    with_narrow_width!(width, WIDTH => {
        let (upper, tail) = values.split_at(triangle(WIDTH));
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
            let solved = drop_in_chain(y[i], negligible).scale(upper[triangle(i) + i].re());
            own[i].set(solved);
            for k in 0..i {
                y[k] -= upper[triangle(i) + k].conj() * solved;
            }
        }
    })
}

/// Slivers that are read at once, from addresses far apart. One core draws a quarter more from memory
/// through four streams than through one (Zen 3).
const STREAMS: usize = 4;

/// The least bytes in a stream. The processor's prefetcher does not follow shorter ones.
const LEAST_STREAM_BYTES: usize = 4 << 10;

/// The slivers of a step: those from `first` are read one by one, `STREAMS` runs of `stream` from
/// `streamed` together, and those after them up to `end` one by one again.
struct Slivers {
    first: usize,
    streamed: usize,
    stream: usize,
    end: usize,
}

impl Slivers {
    #[inline(always)]
    fn of<V: Vector>(step: &Substitution<V::Scalar>) -> Self {
        step.check(V::LANES);
        let shape = step.panel.shape;
        assert!(shape.packed && step.columns == 1);
        let first = step.rows.start / V::LANES;
        let streamed = first.max(shape.width.div_ceil(V::LANES));
        let stream = (step.rows.end / V::LANES).saturating_sub(streamed) / STREAMS;
        let long = stream * shape.width * size_of::<V>() >= LEAST_STREAM_BYTES;
        Self {
            first,
            streamed,
            stream: if long { stream } else { 0 },
            end: step.rows.end.div_ceil(V::LANES),
        }
    }
}

/// Forward substitution through rows of a packed panel.
///
/// # Safety
/// The processor must have the instruction set of `V`. All else is checked.
#[inline(always)]
pub(crate) unsafe fn forward<V: Vector>(step: &Substitution<V::Scalar>) {
    let Slivers { first: mut sliver, streamed, stream, end } = Slivers::of::<V>(step);
    let (shape, lanes, own) = (step.panel.shape, V::LANES, step.own());
    let start = |sliver| step.panel.values.as_ptr().wrapping_add(shape.sliver_start(sliver, lanes));
    // SAFETY: the slivers are in the panel, a sliver has a column for each unknown of `own` that is
    // used with it, and the other unknowns are reached by checked indexing.
    unsafe {
        let mut values = start(sliver);
        while sliver < end {
            if sliver == streamed && stream > 0 {
                for sliver in streamed..streamed + stream {
                    let mut sums = [V::empty_sum(); STREAMS];
                    for k in 0..shape.width {
                        for s in 0..STREAMS {
                            let l = V::load(values.add((s * stream * shape.width + k) * lanes));
                            sums[s] = l.add_term(V::broadcast(own.add(k)), sums[s]);
                        }
                    }
                    for_each_column!(s < STREAMS, {
                        let products = V::total(sums[s]).to_array();
                        scatter(step, (sliver + s * stream) * lanes, &products[..lanes]);
                    });
                    values = values.add(shape.width * lanes);
                }
                sliver += STREAMS * stream;
                values = start(sliver);
                continue;
            }
            let top = sliver * lanes;
            let mut products = sliver_times::<V>(values, own, shape.width.min(top));
            if top < shape.width {
                for lane in 0..lanes {
                    if top + lane < shape.width {
                        let column = values.add((top + lane) * lanes);
                        let solved =
                            (*own.add(top + lane) - products[lane]).scale((*column.add(lane)).re());
                        let solved = drop_in_chain(solved, step.negligible);
                        *own.add(top + lane) = solved;
                        for later in lane + 1..lanes {
                            products[later] += *column.add(later) * solved;
                        }
                    }
                }
            }
            scatter(step, top, &products[..lanes]);
            sliver += 1;
            values = values.add(shape.width.min(top + lanes) * lanes);
        }
    }
}

/// gemv: subtracts the product of whole slivers with `x` from the listed `rows` of `all`.
///
/// # Safety
/// The processor must have the instruction set of `V`. All else is checked.
#[inline(always)]
pub(crate) unsafe fn gemv<V: Vector>(
    slivers: &[V::Scalar],
    x: &[Cell<V::Scalar>],
    rows: &[u32],
    all: &[Cell<V::Scalar>],
) {
    let (width, x) = (x.len(), x.as_ptr().cast::<V::Scalar>());
    assert!(width > 0 && slivers.len() == rows.len().next_multiple_of(V::LANES) * width);
    for (sliver, rows) in slivers.chunks_exact(width * V::LANES).zip(rows.chunks(V::LANES)) {
        // SAFETY: the sliver has a vector for each entry of `x`.
        let products = unsafe { sliver_times::<V>(sliver.as_ptr(), x, width) };
        for (&row, &product) in rows.iter().zip(&products) {
            all[row as usize].set(all[row as usize].get() - product);
        }
    }
}

/// The product of the first `depth` columns of a sliver with as many unknowns.
#[inline(always)]
pub(super) unsafe fn sliver_times<V: Vector>(
    sliver: *const V::Scalar,
    x: *const V::Scalar,
    depth: usize,
) -> [V::Scalar; MAX_LANES] {
    // SAFETY: the caller vouches for the instruction set, the columns and the unknowns.
    unsafe {
        let mut sums = [V::empty_sum(); 4];
        for quad in 0..depth / 4 {
            for i in 0..4 {
                let k = 4 * quad + i;
                sums[i] =
                    V::load(sliver.add(k * V::LANES)).add_term(V::broadcast(x.add(k)), sums[i]);
            }
        }
        for k in depth / 4 * 4..depth {
            sums[0] = V::load(sliver.add(k * V::LANES)).add_term(V::broadcast(x.add(k)), sums[0]);
        }
        let halves =
            [V::total(sums[0]).add(V::total(sums[1])), V::total(sums[2]).add(V::total(sums[3]))];
        halves[0].add(halves[1]).to_array()
    }
}

/// Backward substitution through rows of a packed panel. Without the diagonal block it only subtracts
/// those rows' part from `own`.
///
/// # Safety
/// The processor must have the instruction set of `V`. All else is checked.
#[inline(always)]
pub(crate) unsafe fn backward<V: Vector>(step: &Substitution<V::Scalar>) {
    let Slivers { first, streamed, stream, end: mut sliver } = Slivers::of::<V>(step);
    let (shape, lanes, own) = (step.panel.shape, V::LANES, step.own());
    // For each column, `Σ l·conj(x)` lane by lane. The lanes are added once, when it is solved.
    let mut sums = [MaybeUninit::<V::Sum>::uninit(); MAX_WIDTH];
    let sums = sums.as_mut_ptr().cast::<V::Sum>();
    // SAFETY: as for `forward`, and the first `width` sums are set before they are read.
    unsafe {
        for k in 0..shape.width {
            sums.add(k).write(V::empty_sum());
        }
        while sliver > first {
            if stream > 0 && sliver == streamed + STREAMS * stream {
                for sliver in (streamed..streamed + stream).rev() {
                    add_slivers::<V, STREAMS>(step, sliver, stream, sums);
                }
                sliver = streamed;
                continue;
            }
            if sliver >= streamed + STREAMS * stream + 2 {
                sliver -= 2;
                add_slivers::<V, 2>(step, sliver, 1, sums);
                continue;
            }
            sliver -= 1;
            let top = sliver * lanes;
            let values = step.panel.values.as_ptr().add(shape.sliver_start(sliver, lanes));
            let mut x = gather(step, top, lanes);
            for lane in (0..lanes).rev() {
                let row = top + lane;
                if row < shape.width {
                    let column = values.add(row * lanes);
                    let mut sum =
                        *own.add(row) - V::total_conjugated(*sums.add(row)).sum_of_lanes().conj();
                    for later in (lane + 1..lanes).rev() {
                        sum -= (*column.add(later)).conj() * x[later];
                    }
                    x[lane] = drop_in_chain(sum, step.negligible).scale((*column.add(lane)).re());
                    *own.add(row) = x[lane];
                }
            }
            let x = V::load(x.as_ptr()).as_factor();
            for k in (0..shape.width.min(top)).rev() {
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

/// Adds the terms of `COUNT` slivers under the diagonal block, `apart` from each other, to the sums.
#[inline(always)]
unsafe fn add_slivers<V: Vector, const COUNT: usize>(
    step: &Substitution<V::Scalar>,
    first: usize,
    apart: usize,
    sums: *mut V::Sum,
) {
    let (shape, lanes) = (step.panel.shape, V::LANES);
    // SAFETY: the caller vouches for the slivers and for a sum for each column.
    unsafe {
        let values = step.panel.values.as_ptr().add(shape.sliver_start(first, lanes));
        let mut x = [V::empty_sum(); COUNT];
        for s in 0..COUNT {
            x[s] = V::load(gather(step, (first + s * apart) * lanes, lanes).as_ptr()).as_factor();
        }
        for k in (0..shape.width).rev() {
            let mut sum = *sums.add(k);
            for s in 0..COUNT {
                sum =
                    V::load(values.add((s * apart * shape.width + k) * lanes)).add_term(x[s], sum);
            }
            *sums.add(k) = sum;
        }
    }
}

/// Subtracts from the unknowns of the sliver that starts at row `top`, where it is under the diagonal block.
#[inline(always)]
fn scatter<T: Scalar>(step: &Substitution<T>, top: usize, products: &[T]) {
    for (lane, &product) in products.iter().enumerate() {
        if let Some(&row) = step.below.get((top + lane).wrapping_sub(step.panel.shape.width)) {
            let unknown = &step.all[row as usize];
            unknown.set(unknown.get() - product);
        }
    }
}

/// The unknowns of the sliver that starts at row `top`; zero in the diagonal block and past the panel.
#[inline(always)]
fn gather<T: Scalar>(step: &Substitution<T>, top: usize, lanes: usize) -> [T; MAX_LANES] {
    let mut x = [T::ZERO; MAX_LANES];
    for lane in 0..lanes {
        if let Some(&row) = step.below.get((top + lane).wrapping_sub(step.panel.shape.width)) {
            x[lane] = step.all[row as usize].get();
        }
    }
    x
}
