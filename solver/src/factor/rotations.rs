//! The rotations that fold a vector w into a panel, or out of it. Six operations an entry.
//!
//! An update uses plane rotations: Gill, Golub, Murray and Saunders, Math. Comp. 28 (1974). A
//! downdate uses hyperbolic ones in the mixed form, which computes one result from the other and is
//! stable where the plain form is not: Bojanczyk, Brent, Van Dooren and de Hoog, SIAM J. Sci. Stat.
//! Comput. 8 (1987).
//!
//! A row of the panel meets the rotations of its columns from left to right, and no other row. So a
//! packed panel is taken sliver by sliver, as it lies, with that part of w in registers, and the
//! way in which rows are shared out changes no bit.

use cholla_kernels::magnitude::widen;
use cholla_kernels::{Kernels, MAX_LANES, Pivot, Shape, prefetch};

use crate::{Real, Scalar};

/// Which way a factor changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Direction {
    /// To that of A + W·Wᴴ.
    Up,
    /// To that of A − W·Wᴴ.
    Down,
}

/// What one column does to each of its entries l, and to the entry of w in the same row.
#[derive(Clone, Copy)]
pub(super) struct Rotation<T: Scalar> {
    w_kept: T::Real,
    l_into_w: T,
    l_kept: T::Real,
    w_into_l: T,
}

impl<T: Scalar> Rotation<T> {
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

    /// The new l and the new w.
    #[inline(always)]
    fn apply(&self, l: T, w: T, direction: Direction) -> (T, T) {
        let new_w = w.scale(self.w_kept) - self.l_into_w * l;
        let mixed = if direction == Direction::Up { w } else { new_w };
        (l.scale(self.l_kept) + self.w_into_l * mixed, new_w)
    }
}

/// One vector's way through one panel.
#[derive(Clone, Copy)]
pub(super) struct Passage<'a, T: Scalar> {
    pub kernels: &'a Kernels<T>,
    pub shape: Shape,
    pub direction: Direction,
    /// The first column in which w is not zero. Those before it stay as they are.
    pub first: usize,
}

impl<T: Scalar> Passage<'_, T> {
    /// Finds the rotations, and applies them to the slivers that hold the triangle, or to all of a
    /// narrow panel. The error's column counts from the panel's first.
    pub fn head(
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
                    (*l, w[row]) = rotation.apply(*l, w[row], direction);
                }
                rotations[column] = rotation;
            }
        }
        if !shape.packed {
            for column in first..shape.width {
                let entries = &mut values[shape.index(shape.width, column, lanes)..];
                for (l, w) in entries.iter_mut().zip(&mut w[shape.width..shape.height]) {
                    (*l, *w) = rotations[column].apply(*l, *w, direction);
                }
            }
        }
        Ok(())
    }

    /// Applies the rotations to whole slivers, which have a column for each and the rows of `w`.
    pub fn slivers(self, values: &mut [T], w: &mut [T], rotations: &[Rotation<T>]) {
        assert_eq!(values.len(), w.len() * rotations.len());
        #[cfg(target_arch = "x86_64")]
        {
            use cholla_kernels::Level;

            #[target_feature(enable = "avx2")]
            fn with_avx2<T: Scalar, const BYTES: usize>(
                passage: Passage<T>,
                values: &mut [T],
                w: &mut [T],
                rotations: &[Rotation<T>],
            ) {
                passage.in_pairs::<BYTES>(values, w, rotations)
            }

            // SAFETY: kernels exist only for a level that the processor has, and both include AVX2.
            unsafe {
                match self.kernels.level() {
                    Level::Avx512 => return with_avx2::<T, 64>(self, values, w, rotations),
                    Level::Avx2 => return with_avx2::<T, 32>(self, values, w, rotations),
                    _ => {}
                }
            }
        }
        self.in_pairs::<16>(values, w, rotations)
    }

    /// Each rotation waits for the last one's w, so two slivers go at once to keep the units busy.
    #[inline(always)]
    fn in_pairs<const BYTES: usize>(
        self,
        values: &mut [T],
        w: &mut [T],
        rotations: &[Rotation<T>],
    ) {
        let lanes = BYTES / size_of::<T>();
        assert_eq!(lanes, self.kernels.lanes());
        let pairs = values.chunks_mut(2 * lanes * rotations.len()).zip(w.chunks_mut(2 * lanes));
        for (values, w) in pairs {
            // The direction is a constant in each loop.
            match (w.len() > lanes, self.direction) {
                (true, Direction::Up) => {
                    self.together::<BYTES, 2>(values, w, rotations, Direction::Up)
                }
                (true, Direction::Down) => {
                    self.together::<BYTES, 2>(values, w, rotations, Direction::Down)
                }
                (false, Direction::Up) => {
                    self.together::<BYTES, 1>(values, w, rotations, Direction::Up)
                }
                (false, Direction::Down) => {
                    self.together::<BYTES, 1>(values, w, rotations, Direction::Down)
                }
            }
        }
    }

    /// `COUNT` slivers, whose vectors have `BYTES` bytes. The loops over lanes have constant bounds
    /// and work on copies, so the compiler makes vector instructions of them.
    #[inline(always)]
    fn together<const BYTES: usize, const COUNT: usize>(
        self,
        values: &mut [T],
        w: &mut [T],
        rotations: &[Rotation<T>],
        direction: Direction,
    ) {
        let (lanes, width) = (BYTES / size_of::<T>(), rotations.len());
        let mut held = [[T::ZERO; MAX_LANES]; COUNT];
        for sliver in 0..COUNT {
            held[sliver][..lanes].copy_from_slice(&w[sliver * lanes..][..lanes]);
        }
        for column in self.first..width {
            let rotation = rotations[column];
            for sliver in 0..COUNT {
                let entries = &mut values[(sliver * width + column) * lanes..][..lanes];
                prefetch(entries.as_ptr().wrapping_add(COUNT * width * lanes));
                let mut l = [T::ZERO; MAX_LANES];
                l[..lanes].copy_from_slice(entries);
                for lane in 0..lanes {
                    (l[lane], held[sliver][lane]) =
                        rotation.apply(l[lane], held[sliver][lane], direction);
                }
                entries.copy_from_slice(&l[..lanes]);
            }
        }
        for sliver in 0..COUNT {
            w[sliver * lanes..][..lanes].copy_from_slice(&held[sliver][..lanes]);
        }
    }
}
