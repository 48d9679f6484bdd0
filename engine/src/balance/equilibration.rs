//! Equilibration: Knight, Ruiz and Uçar, SIAM J. Matrix Anal. Appl. 35(3), 2014. O(nnz(A)) time for each pass.
//!
//! A pass divides each row and column by the square root of its greatest entry. After the first no entry is above two, and each
//! further one halves the exponent by which a row may fall short.
//!
//! The scaling to a unit diagonal is tried before, since it takes only one pass without scattered writes. Where it leaves no large
//! entry, as in any definite matrix, it is the scaling that a matching would give.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use cholla_kernels::magnitude::{are_finite, two_to};
use cholla_kernels::{Real, Scalar};
use cholla_scheduler::Worker;
use cholla_support::Shared;

use super::{NOT_FINITE, Shifted, ZERO, bounded, exponent_of};
use crate::plan::{Matrix, Plan, UNUSED};
use crate::{Error, Result};

/// The least entries in a team's piece, about 20 µs of work, and the most pieces that keep a vector each.
const LEAST_PIECE: usize = 1 << 14;
const MOST_PIECES: usize = 4;

/// The passes end when the greatest entry of each row is sure to be within two to this power of one.
const CLOSE_ENOUGH: i32 = 4;

/// So many passes close any gap in the range of `f64`.
const MOST_PASSES: usize = 10;

/// Each takes the square root of what a long row is too large by. More would only scale it down too far.
const SUM_PASSES: usize = 2;

/// The scaling of one matrix while it is improved.
pub(crate) struct Equilibration<'a, T: Scalar> {
    a: Shifted<'a, T>,
    exponents: &'a mut [i16],
    /// Two to those.
    scales: &'a mut [f64],
    /// For each piece of a team, the size that it has seen of each row.
    sizes: &'a mut [f64],
}

/// The majors of one of so many pieces, which have equally many entries.
fn majors_of(starts: &[u32], piece: usize, pieces: usize) -> Range<usize> {
    let (order, stored) = (starts.len() - 1, starts[starts.len() - 1] as usize);
    let first = |piece| {
        starts[..order].partition_point(|&start| (start as usize) < stored.div_ceil(pieces) * piece)
    };
    first(piece)..if piece + 1 == pieces { order } else { first(piece + 1) }
}

/// The greater of two numbers in one instruction, which has no branch to mispredict.
#[inline(always)]
fn greater(one: f64, other: f64) -> f64 {
    if one > other { one } else { other }
}

/// Folds `(minor index, magnitude)` over the used entries of one row or column.
#[inline(always)]
fn fold_major<T: Scalar, S>(
    a: Matrix<T>,
    major: usize,
    first: S,
    mut step: impl FnMut(S, usize, f64) -> S,
) -> S {
    let own = a.pattern.starts[major] as usize..a.pattern.starts[major + 1] as usize;
    let entries = a.pattern.indices[own.clone()].iter().zip(&a.values[own.clone()]);
    let step = |sum, (&minor, value): (&u32, &T)| {
        let [re, im] = [value.re(), value.im()].map(|part| part.to_f64().abs());
        step(sum, minor as usize, if T::IS_COMPLEX { re + im } else { re })
    };
    match a.pattern.mirrors {
        None => entries.fold(first, step),
        Some(mirrors) => entries
            .zip(&mirrors[own])
            .filter(|(_, mirror)| **mirror != UNUSED)
            .map(|(entry, _)| entry)
            .fold(first, step),
    }
}

impl<'a, T: Scalar> Equilibration<'a, T> {
    fn pieces(a: Matrix<T>) -> usize {
        (a.values.len() / LEAST_PIECE).clamp(1, MOST_PIECES)
    }

    /// The scalars of workspace that a matrix needs.
    pub fn workspace_len(a: Matrix<T>) -> usize {
        ((1 + Self::pieces(a)) * a.pattern.order() * size_of::<f64>())
            .div_ceil(size_of::<T>())
            .next_multiple_of(2)
    }

    /// It starts from these exponents. The workspace must be aligned for `f64`.
    pub fn new(a: Shifted<'a, T>, exponents: &'a mut [i16], workspace: &'a mut [T]) -> Self {
        // An empty slice may have any address.
        let workspace = match Self::workspace_len(a.a) {
            0 => &mut [],
            len => bytemuck::cast_slice_mut(&mut workspace[..len]),
        };
        let (scales, sizes) = workspace.split_at_mut(exponents.len());
        Self { a, exponents, scales, sizes }
    }

    /// Sets the exponents for a diagonal near one if no entry is then above four, and else sets them to zero.
    pub fn by_diagonal(&mut self, plan: &Plan, worker: &Worker) -> bool {
        let Shifted { a, shifts } = self.a;
        let is_possible = a.pattern.has_whole_diagonal
            && plan.diagonal.len() == self.exponents.len()
            && self.exponents.iter_mut().zip(&plan.diagonal).enumerate().all(
                |(row, (own, &position))| {
                    let shift = shifts.map_or(T::ZERO, |shifts| T::from_real(shifts[row]));
                    let exponent = exponent_of(a.values[position as usize] + shift);
                    *own = bounded::<T>(-((exponent + 1) >> 1));
                    exponent != ZERO && exponent != NOT_FINITE
                },
            );
        let passes = AtomicBool::new(is_possible);
        if is_possible {
            self.set_scales();
            let (pieces, scales) =
                (a.values.len().div_ceil(LEAST_PIECE).clamp(1, 32), &*self.scales);
            worker.team(pieces, |piece, _| {
                let (a, scales) = (a, scales);
                let is_bounded = |major: usize| {
                    let bound = 4.0 / scales[major];
                    fold_major(a, major, true, |all, minor, size| {
                        all & (size * scales[minor] < bound)
                    })
                };
                if passes.load(Relaxed)
                    && !majors_of(a.pattern.starts, piece, pieces).all(is_bounded)
                {
                    passes.store(false, Relaxed);
                }
            });
        }
        if !passes.load(Relaxed) {
            self.exponents.fill(0);
        }
        passes.into_inner()
    }

    /// Improves the exponents by passes in the maximum norm. An entry that is not finite gives [`Error::PivotOverflow`].
    pub fn by_maxima(&mut self, worker: &Worker) -> Result<()> {
        let Matrix { pattern, values } = self.a.a;
        if !are_finite(values) {
            let position = values.iter().take_while(|value| value.is_finite()).count();
            return Err(Error::PivotOverflow { row: pattern.indices[position] as usize });
        }
        self.set_scales();
        // A maximum does not depend on how it is cut into pieces.
        let pieces = Self::pieces(self.a.a).min(worker.threads());
        for _ in 0..MOST_PASSES {
            if self.pass(pieces, greater, worker) <= 2 * CLOSE_ENOUGH {
                break;
            }
        }
        Ok(())
    }

    /// Goes on from there with passes in the 1-norm. They scale down a row with many entries, so that it fails no other row's pivot.
    pub fn by_sums(&mut self, worker: &Worker) {
        for _ in 0..SUM_PASSES {
            self.pass(Self::pieces(self.a.a), |one, other| one + other, worker);
        }
    }

    fn set_scales(&mut self) {
        self.scales
            .iter_mut()
            .zip(&*self.exponents)
            .for_each(|(scale, &exponent)| *scale = two_to(exponent.into()));
    }

    /// Divides each row by the root of what `combine` makes of its scaled entries. Returns the spread of the exponents of those norms.
    #[inline(always)]
    fn pass(
        &mut self,
        pieces: usize,
        combine: impl Fn(f64, f64) -> f64 + Sync,
        worker: &Worker,
    ) -> i32 {
        let (Shifted { a, shifts }, order) = (self.a, self.exponents.len());
        let (all, scales) = (Shared::new(self.sizes), &*self.scales);
        worker.team(pieces, |piece, _| {
            // SAFETY: each piece has a vector of its own.
            let (a, sizes) = (a, unsafe { all.write(piece * order, order) });
            let scales = &scales[..sizes.len()];
            sizes.fill(0.0);
            // A size lacks its own row's scale. A diagonal entry goes to both of its ends, and the first of those is written over.
            for major in majors_of(a.pattern.starts, piece, pieces) {
                let (scale, shift) =
                    (scales[major], shifts.map_or(0.0, |shifts| shifts[major].to_f64().abs()));
                sizes[major] = fold_major(
                    a,
                    major,
                    combine(sizes[major], shift * scale),
                    |own, minor, size| {
                        sizes[minor] = combine(size * scale, sizes[minor]);
                        combine(size * scales[minor], own)
                    },
                );
            }
        });
        let (sizes, others) = self.sizes[..pieces * order].split_at_mut(order);
        for other in others.chunks(order.max(1)) {
            sizes.iter_mut().zip(other).for_each(|(size, &other)| *size = combine(other, *size));
        }
        let (mut least, mut greatest) = (NOT_FINITE, ZERO);
        for ((own, scale), &size) in self.exponents.iter_mut().zip(&mut *self.scales).zip(&*sizes) {
            if size > 0.0 {
                let norm = exponent_of(size).min(f64::MAX_EXP) + i32::from(*own);
                *own = bounded::<T>(i32::from(*own) - ((norm + 1) >> 1));
                (*scale, least, greatest) =
                    (two_to((*own).into()), least.min(norm), greatest.max(norm));
            }
        }
        greatest - least
    }
}
