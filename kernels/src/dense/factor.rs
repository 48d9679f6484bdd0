//! potrf and trsm: from an assembled block, which has had all its updates, to factored rows of a panel.
//!
//! Both go down the block by tiles of rows, and across each by tiles of columns. A tile takes the
//! product of what lies to its left from the microkernel, and then solves against a small triangle
//! without leaving the registers, so nearly all the work runs at the speed of gemm. Writing the
//! result is what packs it.

use std::mem::MaybeUninit;

use super::middle::apply_signs;
use super::negligible::drop_negligible;
use super::panel::{MAX_WIDTH, Panel, Shape, triangle, with_narrow_width};
use super::pivots::{Diagonal, Pivot};
use super::probe::{ProbeSubstitution, subtract};
use super::tile::{Operands, for_each_column, next_tile_vectors, tile};
use crate::Scalar;
use crate::simd::Vector;

type Failure<V> = Pivot<<<V as Vector>::Scalar as Scalar>::Real>;

/// A block by columns. Its `stride` is at least its rows in whole vectors, with zeros in the rows
/// added, and one more vector follows a narrow panel's block.
#[derive(Clone, Copy, Debug)]
pub struct Assembled<'a, T> {
    /// The entries.
    pub values: &'a [T],
    /// From one column to the next.
    pub stride: usize,
}

impl<T> Assembled<'_, T> {
    #[inline(always)]
    fn check(self, rows: usize, width: usize, spare: usize) {
        assert!(rows <= self.stride && self.stride <= u32::MAX as usize);
        assert!(width * self.stride + spare <= self.values.len());
    }
}

/// Factors the diagonal block at the top of `assembled` and solves for the rows under it. Only a narrow panel
/// takes a probe.
///
/// # Safety
/// The processor must have the instruction set of `V`. All else is checked.
#[inline(always)]
pub(crate) unsafe fn potrf<V: Vector, const COLUMNS: usize>(
    assembled: Assembled<V::Scalar>,
    shape: Shape,
    factored: &mut [V::Scalar],
    diagonal: &mut Diagonal<V::Scalar>,
    probe: Option<&mut ProbeSubstitution<V::Scalar>>,
) -> Result<(), Failure<V>> {
    shape.check(factored.len(), V::LANES);
    assert!(diagonal.negative.is_empty() || diagonal.negative.len() == shape.width);
    let factored = factored.as_mut_ptr();
    if !shape.packed {
        assembled.check(shape.height, shape.width, V::LANES);
        // SAFETY: both sizes are checked.
        return unsafe {
            with_narrow_width!(shape.width, WIDTH => potrf_narrow::<V, WIDTH>(assembled, shape.height, factored, diagonal, probe))
        };
    }
    assert!(probe.is_none());
    let slivers = shape.height.div_ceil(V::LANES);
    assembled.check(slivers * V::LANES, shape.width, 0);
    let sweep = TriangularSolve {
        assembled,
        triangle: factored.cast_const(),
        shape,
        negligible: diagonal.negligible,
    };
    let mut sliver = 0;
    while sliver < slivers {
        let vectors = next_tile_vectors(slivers - sliver);
        let mut to = [factored; 3];
        for i in 0..vectors {
            to[i] = factored.wrapping_add(shape.sliver_start(sliver + i, V::LANES));
        }
        let left = shape.width.min(sliver * V::LANES);
        // SAFETY: these slivers are in the block and the panel, and each is solved only against
        // rows of the diagonal block that are factored: those above it.
        unsafe {
            sweep.solve_slivers::<V, COLUMNS>(sliver, vectors, to, 0, left);
            if left < shape.width {
                for i in 0..vectors {
                    let own = shape.width.min((sliver + i) * V::LANES);
                    sweep.solve_slivers::<V, COLUMNS>(sliver + i, 1, [to[i]; 3], left, own);
                    sweep.factor_sliver::<V, COLUMNS>(sliver + i, to[i], diagonal)?;
                }
            } else if diagonal.negative.contains(&true) {
                for i in 0..vectors {
                    apply_signs::<V>(to[i], to[i], diagonal.negative);
                }
            }
        }
        sliver += vectors;
    }
    Ok(())
}

/// Solves `X·S·Lᴴ = assembled` for `rows` rows, where L is the diagonal block of the packed panel `upper`.
///
/// # Safety
/// The processor must have the instruction set of `V`. All else is checked.
#[inline(always)]
pub(crate) unsafe fn trsm<V: Vector, const COLUMNS: usize>(
    assembled: Assembled<V::Scalar>,
    rows: usize,
    upper: Panel<V::Scalar>,
    negative: &[bool],
    negligible: <V::Scalar as Scalar>::Real,
    factored: &mut [V::Scalar],
) {
    let shape = upper.shape;
    shape.check(upper.values.len(), V::LANES);
    let slivers = rows.div_ceil(V::LANES);
    assembled.check(slivers * V::LANES, shape.width, 0);
    assert!(shape.packed && slivers * V::LANES * shape.width <= factored.len());
    assert!(negative.is_empty() || negative.len() == shape.width);
    let sweep = TriangularSolve { assembled, triangle: upper.values.as_ptr(), shape, negligible };
    let mut sliver = 0;
    while sliver < slivers {
        let vectors = next_tile_vectors(slivers - sliver);
        let mut to = [factored.as_mut_ptr(); 3];
        for i in 0..vectors {
            to[i] = to[i].wrapping_add((sliver + i) * V::LANES * shape.width);
        }
        // SAFETY: these slivers are in both blocks, and the diagonal block is in `upper`.
        unsafe {
            sweep.solve_slivers::<V, COLUMNS>(sliver, vectors, to, 0, shape.width);
            for i in 0..vectors {
                apply_signs::<V>(to[i], to[i], negative);
            }
        }
        sliver += vectors;
    }
}

/// An assembled block and the packed triangle that it is solved against.
struct TriangularSolve<'a, T: Scalar> {
    assembled: Assembled<'a, T>,
    triangle: *const T,
    shape: Shape,
    negligible: T::Real,
}

impl<T: Scalar> TriangularSolve<'_, T> {
    /// The rows of the diagonal block from `first`, with the one before `end` standing in for later ones.
    #[inline(always)]
    fn triangle_rows<V: Vector, const COLUMNS: usize>(
        &self,
        first: usize,
        end: usize,
    ) -> [*const T; COLUMNS] {
        let mut rows = [self.triangle; COLUMNS];
        for j in 0..COLUMNS {
            let row = (first + j).min(end - 1);
            rows[j] = self
                .triangle
                .wrapping_add(triangle(row / V::LANES) * V::LANES * V::LANES + row % V::LANES);
        }
        rows
    }

    /// Factors columns `start..end` of up to three slivers, which go to `to`.
    #[inline(always)]
    unsafe fn solve_slivers<V: Vector<Scalar = T>, const COLUMNS: usize>(
        &self,
        sliver: usize,
        vectors: usize,
        to: [*mut T; 3],
        start: usize,
        end: usize,
    ) {
        // SAFETY: the caller vouches for the slivers, and for the diagonal block's rows before `end`.
        unsafe {
            match vectors {
                3 => self.solve_tiles::<V, 3, COLUMNS>(sliver, to, start, end),
                2 => self.solve_tiles::<V, 2, COLUMNS>(sliver, [to[0], to[1]], start, end),
                _ => self.solve_tiles::<V, 1, COLUMNS>(sliver, [to[0]], start, end),
            }
        }
    }

    #[inline(always)]
    unsafe fn solve_tiles<V: Vector<Scalar = T>, const ROWS: usize, const COLUMNS: usize>(
        &self,
        sliver: usize,
        to: [*mut T; ROWS],
        mut first: usize,
        end: usize,
    ) {
        let mut a = [self.triangle; ROWS];
        for i in 0..ROWS {
            a[i] = to[i].cast_const();
        }
        // SAFETY: as for `solve_slivers`. A row of the diagonal block is read only up to its diagonal.
        unsafe {
            let from = self.assembled.values.as_ptr().add(sliver * V::LANES);
            while first < end {
                let b = self.triangle_rows::<V, COLUMNS>(first, end);
                let ahead = b[COLUMNS - 1].wrapping_add((first + COLUMNS) * V::LANES);
                let operands = Operands {
                    a,
                    a_step: V::LANES,
                    b,
                    b_step: V::LANES,
                    ahead,
                    ahead_step: V::LANES,
                };
                let mut sums = tile::<V, ROWS, COLUMNS>(operands, first);
                for_each_column!(
                    j < COLUMNS,
                    if first + j < end {
                        let column = first + j;
                        let reciprocal = (*b[j].add(column * V::LANES)).re();
                        for i in 0..ROWS {
                            let entry =
                                V::load(from.add(column * self.assembled.stride + i * V::LANES));
                            let solved = entry
                                .sub(V::total_conjugated(sums[j][i]))
                                .scale(reciprocal)
                                .drop_negligible(self.negligible);
                            solved.store(to[i].add(column * V::LANES));
                            for later in j + 1..COLUMNS {
                                sums[later][i] = solved.add_term(
                                    V::broadcast(b[later].add(column * V::LANES)),
                                    sums[later][i],
                                );
                            }
                        }
                    }
                );
                first += COLUMNS;
            }
        }
    }

    /// Factors the columns whose diagonal entries are in this sliver. The sliver holds L·S on entry,
    /// and it is both operands of L·S·Lᴴ. So with signs, L·S is copied before the sliver is turned into L.
    #[inline(always)]
    unsafe fn factor_sliver<V: Vector<Scalar = T>, const COLUMNS: usize>(
        &self,
        sliver: usize,
        to: *mut T,
        diagonal: &mut Diagonal<T>,
    ) -> Result<(), Pivot<T::Real>> {
        let top = sliver * V::LANES;
        let end = self.shape.width.min(top + V::LANES);
        let mut first = top;
        let mut copy = MaybeUninit::<[V; MAX_WIDTH]>::uninit();
        const { assert!(size_of::<V>() == V::LANES * size_of::<T>()) };
        let is_signed = !diagonal.negative.is_empty();
        let with_signs = if is_signed { copy.as_mut_ptr().cast::<T>() } else { to };
        // SAFETY: the caller vouches for the sliver, whose columns before `top` are factored.
        unsafe {
            if is_signed {
                with_signs.copy_from_nonoverlapping(to, top.min(end) * V::LANES);
                apply_signs::<V>(to, to, &diagonal.negative[..top.min(end)]);
            }
            let from = self.assembled.values.as_ptr().add(top);
            while first < end {
                let b = self.triangle_rows::<V, COLUMNS>(first, end);
                let operands = Operands {
                    a: [with_signs.cast_const()],
                    a_step: V::LANES,
                    b,
                    b_step: V::LANES,
                    ahead: to,
                    ahead_step: V::LANES,
                };
                let mut sums = tile::<V, 1, COLUMNS>(operands, first);
                for_each_column!(
                    j < COLUMNS,
                    if first + j < end {
                        let (column, lane) = (first + j, first + j - top);
                        let to = to.add(column * V::LANES);
                        let updated = V::load(from.add(column * self.assembled.stride))
                            .sub(V::total_conjugated(sums[j][0]));
                        updated.store(to);
                        let reciprocal = diagonal.reciprocal_root(column, (*to.add(lane)).re())?;
                        let solved = updated.scale(reciprocal).drop_negligible(self.negligible);
                        solved.store(with_signs.add(column * V::LANES));
                        if is_signed {
                            solved.scale(diagonal.sign(column)).store(to);
                        }
                        for later in j + 1..COLUMNS {
                            sums[later][0] = solved.add_term(
                                V::broadcast(b[later].add(column * V::LANES)),
                                sums[later][0],
                            );
                        }
                        *to.add(lane) = T::from_real(reciprocal);
                        // The lanes above the diagonal hold no part of L, and might grow without bound.
                        for above in 0..V::LANES - 1 {
                            if above < lane {
                                *to.add(above) = T::ZERO;
                                *with_signs.add(column * V::LANES + above) = T::ZERO;
                            }
                        }
                    }
                );
                first += COLUMNS;
            }
        }
        Ok(())
    }
}

#[inline(always)]
unsafe fn potrf_narrow<V: Vector, const WIDTH: usize>(
    assembled: Assembled<V::Scalar>,
    height: usize,
    factored: *mut V::Scalar,
    diagonal: &mut Diagonal<V::Scalar>,
    probe: Option<&mut ProbeSubstitution<V::Scalar>>,
) -> Result<(), Failure<V>> {
    let (from, negligible) = (assembled.values.as_ptr(), diagonal.negligible);
    let mut signs = [<V::Scalar as Scalar>::Real::ONE; WIDTH];
    // SAFETY: the caller checked both blocks, each with a vector to spare at its end.
    unsafe {
        for j in 0..WIDTH {
            let row_j = factored.add(triangle(j));
            let mut pivot = *from.add(j * assembled.stride + j);
            let mut weights = [V::Scalar::ZERO; WIDTH];
            for k in 0..j {
                weights[k] = (*row_j.add(k)).conj().scale(signs[k]);
                pivot -= *row_j.add(k) * weights[k];
            }
            let reciprocal = diagonal.reciprocal_root(j, pivot.re())?;
            signs[j] = diagonal.sign(j);
            *row_j.add(j) = V::Scalar::from_real(reciprocal);
            for i in j + 1..WIDTH {
                let row_i = factored.add(triangle(i));
                let mut entry = *from.add(j * assembled.stride + i);
                for k in 0..j {
                    entry -= *row_i.add(k) * weights[k];
                }
                *row_i.add(j) = drop_negligible(entry.scale(reciprocal * signs[j]), negligible);
            }
        }
        let (mut y, mut rows, mut sums) = ([V::Scalar::ZERO; WIDTH], &[][..], &[][..]);
        if let Some(probe) = probe {
            y = probe.unknowns(std::slice::from_raw_parts(factored, triangle(WIDTH)), diagonal);
            (rows, sums) = (probe.below, probe.sums);
        }
        // The last vector goes first: where it runs into the next column, that is written over.
        let below = height - WIDTH;
        for vector in (0..below.div_ceil(V::LANES)).rev() {
            let (from, to) = (
                from.add(WIDTH + vector * V::LANES),
                factored.add(triangle(WIDTH) + vector * V::LANES),
            );
            let mut solved = [V::load(from); WIDTH];
            for j in 0..WIDTH {
                let row_j = factored.add(triangle(j));
                let mut sum = V::empty_sum();
                for k in 0..j {
                    sum = solved[k].add_term(V::broadcast(row_j.add(k)), sum);
                }
                solved[j] = V::load(from.add(j * assembled.stride))
                    .sub(V::total_conjugated(sum))
                    .scale((*row_j.add(j)).re())
                    .drop_negligible(negligible);
                solved[j].scale(signs[j]).store(to.add(j * below));
            }
            if let Some((earlier, last)) = rows.split_at_checked(vector * V::LANES)
                && !last.is_empty()
            {
                let mut sum = V::empty_sum();
                for k in 0..WIDTH {
                    sum = solved[k].add_term(V::broadcast(&y[k]), sum);
                }
                for (&row, product) in last.iter().zip(&V::total(sum).to_array()[..V::LANES]) {
                    subtract(sums, row, *product);
                }
                rows = earlier;
            }
        }
    }
    Ok(())
}
