//! Equilibration: Knight, Ruiz and Uçar, SIAM J. Matrix Anal. Appl. 35(3), 2014. O(nnz(A)) time for each pass.
//!
//! A pass divides each row and column by the square root of its greatest entry. After the first no entry is above two, and each
//! further one halves the exponent by which a row may fall short.
//!
//! The scaling to a unit diagonal is tried before, since it takes only one pass without scattered writes. Where it leaves no large
//! entry, as in any definite matrix, it is the scaling that a matching would give.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use cholla_kernels::Scalar;
use cholla_scheduler::Worker;
use cholla_support::{Shared, memory};

use super::{NOT_FINITE, Shifted, ZERO, bounded, exponent_of};
use crate::plan::{Matrix, Plan};
use crate::{Error, Result};

/// The least entries in a team's piece, about 20 µs of work, and the most pieces that keep a vector each.
const LEAST_PIECE: usize = 1 << 14;
const MOST_PIECES: usize = 8;

/// The passes end when the greatest entry of each row is sure to be within two to this power of one.
const CLOSE_ENOUGH: i32 = 3;

/// So many passes close any gap in the range of `f64`.
const MOST_PASSES: usize = 10;

/// Each takes the square root of what a long row is too large by. More would only scale it down too far.
const SUM_PASSES: usize = 2;

/// The workspace: for each piece of a team, the size that it has seen of each row.
#[derive(Default)]
pub(crate) struct Equilibration(Vec<i32>);

/// The majors of one of so many pieces, which have equally many entries.
fn majors_of(starts: &[u32], piece: usize, pieces: usize) -> Range<usize> {
    let (order, stored) = (starts.len() - 1, starts[starts.len() - 1] as usize);
    let first = |piece| {
        starts[..order].partition_point(|&start| (start as usize) < stored.div_ceil(pieces) * piece)
    };
    first(piece)..if piece + 1 == pieces { order } else { first(piece + 1) }
}

impl Equilibration {
    /// Sets the exponents for a diagonal near one, and tells whether no entry is then above four.
    pub fn by_diagonal<T: Scalar>(
        plan: &Plan,
        a: Shifted<T>,
        exponents: &mut [i16],
        worker: &Worker,
    ) -> bool {
        let Shifted { a: Matrix { pattern, values }, shifts } = a;
        if !pattern.has_whole_diagonal || plan.diagonal.len() != exponents.len() {
            return false;
        }
        for (row, (own, &position)) in exponents.iter_mut().zip(&plan.diagonal).enumerate() {
            let shift = shifts.map_or(T::ZERO, |shifts| T::from_real(shifts[row]));
            let exponent = exponent_of(values[position as usize] + shift);
            if exponent == ZERO || exponent == NOT_FINITE {
                return false;
            }
            *own = bounded::<T>(-((exponent + 1) >> 1));
        }
        let (pieces, passes) =
            (values.len().div_ceil(LEAST_PIECE).clamp(1, 4 * MOST_PIECES), AtomicBool::new(true));
        let exponents = &*exponents;
        worker.team(pieces, |piece, _| {
            if passes.load(Relaxed) {
                let mut most = ZERO;
                Shifted { shifts: None, ..a }.for_each_exponent(
                    majors_of(pattern.starts, piece, pieces),
                    |row, column, exponent| {
                        let scaled =
                            exponent + i32::from(exponents[row]) + i32::from(exponents[column]);
                        most = most.max(if row == column { ZERO } else { scaled });
                    },
                );
                passes.fetch_and(most <= 1, Relaxed);
            }
        });
        passes.into_inner()
    }

    /// Improves the exponents by passes in the maximum norm. An entry that is not finite gives [`Error::PivotOverflow`].
    pub fn by_maxima<T: Scalar>(
        &mut self,
        a: Shifted<T>,
        exponents: &mut [i16],
        worker: &Worker,
    ) -> Result<()> {
        for _ in 0..MOST_PASSES {
            let most =
                self.pass(a, exponents, (2 * ZERO, |exponent| exponent, i32::max), worker)?;
            let (mut least, mut greatest) = (i32::MAX, 2 * ZERO);
            for (own, &most) in exponents.iter_mut().zip(most) {
                let is_empty = most < ZERO / 2;
                *own = bounded::<T>(i32::from(*own) - if is_empty { 0 } else { (most + 1) >> 1 });
                (least, greatest) =
                    (least.min(if is_empty { i32::MAX } else { most }), greatest.max(most));
            }
            if greatest > NOT_FINITE / 2 {
                return Err(Error::PivotOverflow {
                    row: most.iter().position(|&most| most == greatest).unwrap_or(0),
                });
            }
            if greatest.saturating_sub(least) <= 2 * CLOSE_ENOUGH {
                break;
            }
        }
        Ok(())
    }

    /// Goes on from there with passes in the 1-norm. They scale down a row with many entries, so that it fails no other row's pivot.
    pub fn by_sums<T: Scalar>(
        &mut self,
        a: Shifted<T>,
        exponents: &mut [i16],
        worker: &Worker,
    ) -> Result<()> {
        // Sums are in fixed point, so their order does not matter.
        const ONE: i32 = 12;
        let size = |exponent: i32| (1 << (exponent + ONE + 1).clamp(0, 30)) >> 1;
        for _ in 0..SUM_PASSES {
            let sums = self.pass(a, exponents, (0, size, i32::saturating_add), worker)?;
            for (own, &sum) in exponents.iter_mut().zip(sums).filter(|&(_, &sum)| sum > 0) {
                *own = bounded::<T>(i32::from(*own) - ((sum.ilog2() as i32 - ONE + 1) >> 1));
            }
        }
        Ok(())
    }

    /// For each row, what `combine` makes of `none` and the `size` of the exponent of each scaled entry.
    #[inline(always)]
    fn pass<T: Scalar>(
        &mut self,
        Shifted { a: Matrix { pattern, values }, shifts }: Shifted<T>,
        exponents: &[i16],
        (none, size, combine): (i32, impl Fn(i32) -> i32 + Sync, impl Fn(i32, i32) -> i32 + Sync),
        worker: &Worker,
    ) -> Result<&[i32]> {
        let (order, pieces) = (
            exponents.len(),
            (values.len() / LEAST_PIECE).clamp(1, worker.threads().min(MOST_PIECES)),
        );
        if self.0.len() < pieces * order {
            self.0 = memory::zeroed(pieces * order)?;
        }
        let all = Shared::new(&mut self.0);
        worker.team(pieces, |piece, _| {
            // SAFETY: each piece has a vector of its own.
            let rows = unsafe { all.write(piece * order, order) };
            rows.fill(none);
            for major in majors_of(pattern.starts, piece, pieces) {
                let scale = i32::from(exponents[major]);
                let mut own =
                    shifts.map_or(none, |shifts| size(exponent_of(shifts[major]) + 2 * scale));
                pattern.for_each_used_entry(major..major + 1, |position, row, column| {
                    let minor = (row ^ column) as usize ^ major;
                    let entry = size(
                        exponent_of(values[position as usize])
                            + scale
                            + i32::from(exponents[minor]),
                    );
                    own = combine(own, entry);
                    rows[minor] = combine(rows[minor], if minor == major { none } else { entry });
                });
                rows[major] = combine(rows[major], own);
            }
        });
        let (rows, others) = self.0[..pieces * order].split_at_mut(order);
        for other in others.chunks(order.max(1)) {
            rows.iter_mut().zip(other).for_each(|(row, &other)| *row = combine(*row, other));
        }
        Ok(rows)
    }
}
