//! Forward and backward substitution through one panel, for several right-hand sides.
//!
//! The right-hand sides lie side by side, so a vector runs across them and the entries of L are
//! broadcast. Every load and store of an unknown is then a whole vector, wherever its row is.

use std::mem::MaybeUninit;

use super::panel::{MAX_WIDTH, triangle, with_narrow_width};
use super::substitute::{PREFETCH_BYTES, Substitution};
use super::tile::{Operands, for_each_column, tile};
use crate::Scalar;
use crate::simd::{Vector, prefetch};

/// Rows that the backward sweep gathers at a time. With 16 columns of `f64` they take 8 KiB, and
/// stay in the first-level cache while the panel's columns go by.
const GATHERED_ROWS: usize = 64;

impl<T: Scalar> Substitution<'_, T> {
    /// Each group of right-hand sides reads the same entries of L, and fetches its share of as many
    /// later ones, so that memory is busy all the time.
    #[inline(always)]
    fn prefetch_step(&self, entries: usize, lanes: usize) -> usize {
        (entries >> self.columns.div_ceil(2 * lanes).ilog2()).max(1)
    }

    /// The unknowns of a row under the diagonal block.
    #[inline(always)]
    fn unknowns(&self, row: u32) -> *mut T {
        self.all[row as usize * self.columns..][..self.columns].as_ptr().cast::<T>().cast_mut()
    }
}

/// Evaluates `$body` for the right-hand sides from `$at`, `$group` vectors at a time: two while
/// they last, so that each broadcast serves twice.
macro_rules! for_each_group {
    ($step:expr, $at:ident, $group:ident => $body:expr) => {{
        let mut $at = 0;
        while $at + 2 * V::LANES <= $step.columns {
            const $group: usize = 2;
            $body;
            $at += 2 * V::LANES;
        }
        if $at < $step.columns {
            const $group: usize = 1;
            $body;
        }
    }};
}

/// Forward substitution, `ROWS` rows of L at a time.
///
/// # Safety
/// The processor must have the instruction set of `V`. All else is checked.
#[inline(always)]
pub(crate) unsafe fn forward<V: Vector, const ROWS: usize>(step: &Substitution<V::Scalar>) {
    step.check(V::LANES);
    assert!(step.columns > 0 && step.columns.is_multiple_of(V::LANES));
    let shape = step.panel.shape;
    // SAFETY: the step is checked, and a tile's rows are all in the diagonal block or all under it.
    unsafe {
        if !shape.packed {
            return with_narrow_width!(shape.width, WIDTH => forward_narrow::<V, WIDTH>(step));
        }
        let mut first = step.rows.start;
        while first < step.rows.end {
            let count =
                ROWS.min(if first < shape.width { shape.width } else { step.rows.end } - first);
            let mut b = [step.panel.values.as_ptr(); ROWS];
            let mut to = [step.own(); ROWS];
            for j in 0..ROWS {
                let row = first + j.min(count - 1);
                b[j] = b[j].add(shape.index(row, 0, V::LANES));
                to[j] = match row.checked_sub(shape.width) {
                    Some(relative_index) => step.unknowns(step.below[relative_index]),
                    None => step.own().add(row * step.columns),
                };
            }
            for_each_group!(step, at, GROUP => forward_tile::<V, GROUP, ROWS>(step, first, count, b, to, at));
            first += count;
        }
    }
}

#[inline(always)]
unsafe fn forward_tile<V: Vector, const GROUP: usize, const ROWS: usize>(
    step: &Substitution<V::Scalar>,
    first: usize,
    count: usize,
    b: [*const V::Scalar; ROWS],
    to: [*mut V::Scalar; ROWS],
    at: usize,
) {
    let depth = step.panel.shape.width.min(first);
    // SAFETY: `b` and `to` hold the rows of L and of the unknowns, and the group is within a row.
    unsafe {
        let mut a = [step.own().cast_const(); GROUP];
        for i in 0..GROUP {
            a[i] = a[i].add(at + i * V::LANES);
        }
        let ahead_step = step.prefetch_step(ROWS, V::LANES);
        let ahead = b[ROWS - 1].wrapping_add(depth * (V::LANES + at / (2 * V::LANES) * ahead_step));
        let ahead = ahead.wrapping_byte_add(PREFETCH_BYTES);
        let mut sums = tile::<V, GROUP, ROWS>(
            Operands { a, a_step: step.columns, b, b_step: V::LANES, ahead, ahead_step },
            depth,
        );
        let in_triangle = first < step.panel.shape.width;
        for_each_column!(
            j < ROWS,
            if j < count {
                for i in 0..GROUP {
                    let to = to[j].add(at + i * V::LANES);
                    let mut x = V::load(to).sub(V::total(sums[j][i]));
                    if in_triangle {
                        x = x
                            .scale((*b[j].add((first + j) * V::LANES)).re())
                            .drop_negligible(step.negligible);
                        for later in j + 1..ROWS {
                            sums[later][i] = x.add_term(
                                V::broadcast(b[later].add((first + j) * V::LANES)),
                                sums[later][i],
                            );
                        }
                    }
                    x.store(to);
                }
            }
        );
    }
}

#[inline(always)]
unsafe fn forward_narrow<V: Vector, const WIDTH: usize>(step: &Substitution<V::Scalar>) {
    let (upper, own, columns) = (step.panel.values.as_ptr(), step.own(), step.columns);
    prefetch(upper.wrapping_byte_add(PREFETCH_BYTES));
    // SAFETY: the step is checked, and every vector lies within a row of the unknowns.
    unsafe {
        for vector in 0..columns / V::LANES {
            let own = own.add(vector * V::LANES);
            let mut y = [V::load(own); WIDTH];
            for i in 0..WIDTH {
                let mut sum = V::empty_sum();
                for k in 0..i {
                    sum = y[k].add_term(V::broadcast(upper.add(triangle(i) + k)), sum);
                }
                y[i] = V::load(own.add(i * columns))
                    .sub(V::total(sum))
                    .scale((*upper.add(triangle(i) + i)).re())
                    .drop_negligible(step.negligible);
                y[i].store(own.add(i * columns));
            }
        }
        let tail = upper.add(triangle(WIDTH));
        for (i, &row) in step.below.iter().enumerate() {
            prefetch(tail.add(i * WIDTH).wrapping_byte_add(PREFETCH_BYTES));
            let mut l = [V::empty_sum(); WIDTH];
            for k in 0..WIDTH {
                l[k] = V::broadcast(tail.add(k * step.below.len() + i));
            }
            let to = step.unknowns(row);
            for vector in 0..columns / V::LANES {
                let at = vector * V::LANES;
                let mut sum = V::empty_sum();
                for k in 0..WIDTH {
                    sum = V::load(own.add(k * columns + at)).add_term(l[k], sum);
                }
                V::load(to.add(at)).sub(V::total(sum)).store(to.add(at));
            }
        }
    }
}

/// A row of L and the unknowns that it multiplies.
#[derive(Clone, Copy)]
struct Row<T> {
    l: *const T,
    x: *const T,
}

/// Backward substitution, `COLUMNS` columns of L at a time. Without the diagonal block it only subtracts
/// those rows' part from `own`.
///
/// # Safety
/// The processor must have the instruction set of `V`. All else is checked.
#[inline(always)]
pub(crate) unsafe fn backward<V: Vector, const COLUMNS: usize>(step: &Substitution<V::Scalar>) {
    step.check(V::LANES);
    assert!(step.columns > 0 && step.columns.is_multiple_of(V::LANES));
    let shape = step.panel.shape;
    let values = step.panel.values.as_ptr();
    let mut rows = [MaybeUninit::<Row<V::Scalar>>::uninit(); MAX_WIDTH];
    // SAFETY: the step is checked. Each pass sets the rows that it uses, and a tile uses only rows
    // under its columns, apart from its own small triangle.
    unsafe {
        if !shape.packed {
            return with_narrow_width!(shape.width, WIDTH => backward_narrow::<V, WIDTH>(step));
        }
        let mut end = step.rows.end;
        while end > step.rows.start {
            let in_triangle = end == shape.width;
            let start = if in_triangle {
                0
            } else {
                end.saturating_sub(GATHERED_ROWS).max(step.rows.start).max(shape.width)
            };
            for row in start..end {
                let x = if in_triangle {
                    step.own().add(row * step.columns)
                } else {
                    step.unknowns(step.below[row - shape.width])
                };
                rows[row - start].write(Row { l: values.add(shape.index(row, 0, V::LANES)), x });
            }
            let rows =
                std::slice::from_raw_parts(rows.as_ptr().cast::<Row<V::Scalar>>(), end - start);
            // While these rows are used, as many entries before them are fetched.
            let mut ahead = rows[0].l;
            for tile in (0..shape.width.div_ceil(COLUMNS)).rev() {
                let first = tile * COLUMNS;
                let count = COLUMNS.min(shape.width - first);
                let (small, under) =
                    if in_triangle { rows[first..].split_at(count) } else { (&[][..], rows) };
                for_each_group!(step, at, GROUP => backward_tile::<V, GROUP, COLUMNS>(step, first, count, small, under, at, &mut ahead));
            }
            end = start;
        }
    }
}

/// Subtracts the rows `under` from `count` unknowns, and solves them if their rows are in `small`.
#[inline(always)]
unsafe fn backward_tile<V: Vector, const GROUP: usize, const COLUMNS: usize>(
    step: &Substitution<V::Scalar>,
    first: usize,
    count: usize,
    small: &[Row<V::Scalar>],
    under: &[Row<V::Scalar>],
    at: usize,
    ahead: &mut *const V::Scalar,
) {
    // A tile's missing columns repeat its last one, and are not stored.
    let mut offsets = [0; COLUMNS];
    for j in 0..COLUMNS {
        offsets[j] = (first + j.min(count - 1)) * V::LANES;
    }
    // SAFETY: the rows have these columns of L, and the group is within a row of the unknowns.
    unsafe {
        let mut sums = [[V::empty_sum(); GROUP]; COLUMNS];
        let prefetch_step = step.prefetch_step(COLUMNS, V::LANES);
        for row in under {
            *ahead = ahead.wrapping_sub(prefetch_step);
            prefetch(*ahead);
            let mut x = [V::load(row.x.add(at)).in_register(); GROUP];
            for i in 1..GROUP {
                x[i] = V::load(row.x.add(at + i * V::LANES)).in_register();
            }
            for j in 0..COLUMNS {
                let l = V::broadcast(row.l.add(offsets[j]));
                for i in 0..GROUP {
                    sums[j][i] = x[i].add_term(l, sums[j][i]);
                }
            }
        }
        for_each_column!(from_last < COLUMNS, {
            let j = COLUMNS - 1 - from_last;
            if j < count {
                for i in 0..GROUP {
                    let to = step.own().add((first + j) * step.columns + at + i * V::LANES);
                    let mut x = V::load(to).sub(V::total_conjugated(sums[j][i]));
                    if let Some(row) = small.get(j) {
                        x = x.drop_negligible(step.negligible).scale((*row.l.add(offsets[j])).re());
                        for earlier in 0..j {
                            sums[earlier][i] = x.add_term(
                                V::broadcast(row.l.add(offsets[earlier])),
                                sums[earlier][i],
                            );
                        }
                    }
                    x.store(to);
                }
            }
        });
    }
}

#[inline(always)]
unsafe fn backward_narrow<V: Vector, const WIDTH: usize>(step: &Substitution<V::Scalar>) {
    prefetch(step.panel.values.as_ptr().wrapping_byte_sub(PREFETCH_BYTES));
    // SAFETY: the caller checked the step.
    unsafe {
        for_each_group!(step, at, GROUP => backward_narrow_group::<V, GROUP, WIDTH>(step, at))
    }
}

#[inline(always)]
unsafe fn backward_narrow_group<V: Vector, const GROUP: usize, const WIDTH: usize>(
    step: &Substitution<V::Scalar>,
    at: usize,
) {
    let upper = step.panel.values.as_ptr();
    // SAFETY: the step is checked, and the group is within a row of the unknowns.
    unsafe {
        let tail = upper.add(triangle(WIDTH));
        let mut sums = [[V::empty_sum(); GROUP]; WIDTH];
        for (relative_index, &row) in step.below.iter().enumerate().rev() {
            prefetch(tail.add(relative_index * WIDTH).wrapping_byte_sub(PREFETCH_BYTES));
            let from = step.unknowns(row).add(at);
            for k in 0..WIDTH {
                let l = V::broadcast(tail.add(k * step.below.len() + relative_index));
                for i in 0..GROUP {
                    sums[k][i] = V::load(from.add(i * V::LANES)).add_term(l, sums[k][i]);
                }
            }
        }
        for_each_column!(from_last < WIDTH, {
            let j = WIDTH - 1 - from_last;
            let row = upper.add(triangle(j));
            for i in 0..GROUP {
                let to = step.own().add(j * step.columns + at + i * V::LANES);
                let x = V::load(to)
                    .sub(V::total_conjugated(sums[j][i]))
                    .drop_negligible(step.negligible)
                    .scale((*row.add(j)).re());
                x.store(to);
                for k in 0..j {
                    sums[k][i] = x.add_term(V::broadcast(row.add(k)), sums[k][i]);
                }
            }
        });
    }
}
