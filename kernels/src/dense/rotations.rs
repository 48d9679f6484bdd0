//! The rotations that fold a vector w into a panel, or out of it. Six operations an entry.
//!
//! An update uses plane rotations: Gill, Golub, Murray and Saunders, Math. Comp. 28 (1974). A
//! downdate uses hyperbolic ones in the mixed form, which computes one result from the other and is
//! stable where the plain form is not: Bojanczyk, Brent, Van Dooren and de Hoog, SIAM J. Sci. Stat.
//! Comput. 8 (1987).
//!
//! A row of the panel meets the rotations of its columns from left to right, and no other row. So a
//! packed panel is taken sliver by sliver, as it lies, with that part of w in registers, and the
//! result does not depend on how the rows are shared among workers.

use super::negligible::drop_negligible;
use crate::magnitude::widen;
use crate::simd::{Vector, prefetch};
use crate::{Kernels, Pivot, Real, Scalar, Shape};

/// Which way a factor changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    /// To that of A + W·Wᴴ.
    Up,
    /// To that of A − W·Wᴴ.
    Down,
}

/// What one column does to each of its entries l, and to the entry of w in the same row.
#[derive(Clone, Copy, Debug)]
pub struct Rotation<T: Scalar> {
    w_kept: T::Real,
    l_into_w: T,
    l_kept: T::Real,
    w_into_l: T,
}

impl<T: Scalar> Rotation<T> {
    /// The rotation that changes nothing.
    pub const IDENTITY: Self =
        Self { w_kept: T::Real::ONE, l_into_w: T::ZERO, l_kept: T::Real::ONE, w_into_l: T::ZERO };

    /// The rotation that clears `w` against a diagonal entry, which is stored as its reciprocal and
    /// is changed. The error is the pivot that a downdate would leave.
    fn new(reciprocal: &mut T, w: T, direction: Direction) -> Result<Self, f64> {
        if w == T::ZERO {
            return Ok(Self::IDENTITY);
        }
        let (old, size) = (1.0 / reciprocal.re().to_f64(), widen(w).norm());
        let new = match direction {
            Direction::Up => old.hypot(size),
            Direction::Down => (old - size).sqrt() * (old + size).sqrt(),
        };
        *reciprocal = T::from_f64(1.0 / new);
        if !reciprocal.is_finite() {
            return Err((old - size) * (old + size));
        }
        let w_kept = T::Real::nearest(old / new);
        let l_into_w = w.scale(reciprocal.re());
        let (l_kept, w_into_l) = match direction {
            Direction::Up => (w_kept, l_into_w.conj()),
            Direction::Down => {
                (T::Real::nearest(new / old), w.conj().scale(T::Real::nearest(-1.0 / old)))
            }
        };
        Ok(Self { w_kept, l_into_w, l_kept, w_into_l })
    }

    /// The old pivot over the new.
    pub fn shrinking(&self) -> f64 {
        self.w_kept.to_f64().powi(2)
    }
}

/// The rotations of one vector in one panel.
#[derive(Clone, Copy, Debug)]
pub struct RotationSweep<'a, T: Scalar> {
    /// The kernels of the panel's layout.
    pub kernels: &'a Kernels<T>,
    /// The panel's shape.
    pub shape: Shape,
    /// Whether it is an update or a downdate.
    pub direction: Direction,
    /// Entries of L and of w under this magnitude become zero.
    pub negligible: T::Real,
    /// The first column in which w is not zero. Those before it stay as they are.
    pub first: usize,
}

impl<T: Scalar> RotationSweep<'_, T> {
    /// The new l and the new w.
    #[inline(always)]
    fn apply(&self, rotation: &Rotation<T>, l: T, w: T) -> (T, T) {
        let new_w =
            drop_negligible(w.scale(rotation.w_kept) - rotation.l_into_w * l, self.negligible);
        let mixed = if self.direction == Direction::Up { w } else { new_w };
        (
            drop_negligible(l.scale(rotation.l_kept) + rotation.w_into_l * mixed, self.negligible),
            new_w,
        )
    }

    /// Finds the rotations, and applies them to the slivers that hold the diagonal block, or to all of a
    /// narrow panel. The error's column counts from the panel's first.
    pub fn first_rows(
        self,
        values: &mut [T],
        w: &mut [T],
        rotations: &mut [Rotation<T>],
    ) -> Result<(), Pivot<f64>> {
        let Self { shape, direction, first, .. } = self;
        let lanes = self.kernels.lanes();
        let step = if shape.packed { lanes } else { shape.width };
        for top in (first / step * step..shape.width).step_by(step) {
            if first < top {
                let sliver = &mut values[shape.index(top, 0, lanes)..][..top * lanes];
                self.slivers(sliver, &mut w[top..top + lanes], &rotations[..top]);
            }
            for column in top.max(first)..shape.width.min(top + step) {
                let diagonal = &mut values[shape.index(column, column, lanes)];
                let rotation = Rotation::new(diagonal, w[column], direction)
                    .map_err(|value| Pivot { column, value })?;
                for row in column + 1..shape.height.min(top + step) {
                    let l = &mut values[shape.index(row, column, lanes)];
                    (*l, w[row]) = self.apply(&rotation, *l, w[row]);
                }
                rotations[column] = rotation;
            }
        }
        if !shape.packed {
            for column in first..shape.width {
                let entries = &mut values[shape.index(shape.width, column, lanes)..];
                for (l, w) in entries.iter_mut().zip(&mut w[shape.width..shape.height]) {
                    (*l, *w) = self.apply(&rotations[column], *l, *w);
                }
            }
        }
        Ok(())
    }

    /// Applies the rotations to whole slivers, which have a column for each rotation and the rows of `w`.
    pub fn slivers(self, values: &mut [T], w: &mut [T], rotations: &[Rotation<T>]) {
        self.kernels.rotate(&self, values, w, rotations);
    }
}

/// The kernel of [`RotationSweep::slivers`]. Each rotation waits for the w of the one before, so two
/// slivers are taken at once to keep the processor busy.
///
/// # Safety
/// The processor must have the instruction set of `V`. All else is checked.
#[inline(always)]
pub(crate) unsafe fn rotate<V: Vector>(
    sweep: &RotationSweep<V::Scalar>,
    values: &mut [V::Scalar],
    w: &mut [V::Scalar],
    rotations: &[Rotation<V::Scalar>],
) {
    assert!(w.len().is_multiple_of(V::LANES) && values.len() == w.len() * rotations.len());
    for top in (0..w.len()).step_by(2 * V::LANES) {
        let (values, w) = (values[top * rotations.len()..].as_mut_ptr(), &mut w[top..]);
        // SAFETY: so many slivers are left, as the assertion shows.
        unsafe {
            match w.len() / V::LANES {
                1 => rotate_slivers::<V, 1>(sweep, values, w.as_mut_ptr(), rotations),
                _ => rotate_slivers::<V, 2>(sweep, values, w.as_mut_ptr(), rotations),
            }
        }
    }
}

#[inline(always)]
unsafe fn rotate_slivers<V: Vector, const COUNT: usize>(
    sweep: &RotationSweep<V::Scalar>,
    values: *mut V::Scalar,
    w: *mut V::Scalar,
    rotations: &[Rotation<V::Scalar>],
) {
    let sliver_len = rotations.len() * V::LANES;
    // SAFETY: the caller vouches for `COUNT` slivers and as many vectors of `w`.
    unsafe {
        let mut held = [V::load(w); COUNT];
        held[COUNT - 1] = V::load(w.add((COUNT - 1) * V::LANES));
        for column in sweep.first..rotations.len() {
            let rotation = &rotations[column];
            let (l_into_w, w_into_l) =
                (V::broadcast(&rotation.l_into_w), V::broadcast(&rotation.w_into_l));
            for sliver in 0..COUNT {
                let entries = values.add(sliver * sliver_len + column * V::LANES);
                prefetch(entries.wrapping_add(COUNT * sliver_len));
                let (l, old_w) = (V::load(entries), held[sliver]);
                let new_w = old_w
                    .scale(rotation.w_kept)
                    .sub(V::total(l.add_term(l_into_w, V::empty_sum())));
                held[sliver] = new_w.drop_negligible(sweep.negligible);
                let mixed = if sweep.direction == Direction::Up { old_w } else { held[sliver] };
                let new_l = l
                    .scale(rotation.l_kept)
                    .add(V::total(mixed.add_term(w_into_l, V::empty_sum())));
                new_l.drop_negligible(sweep.negligible).store(entries);
            }
        }
        for sliver in 0..COUNT {
            held[sliver].store(w.add(sliver * V::LANES));
        }
    }
}
