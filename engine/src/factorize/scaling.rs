//! The rule of `underflow` for one matrix: the threshold for its factor, and whether it is scaled.
//!
//! Both follow from the diagonal of A, which is read before each factorization. If that is so small that
//! the threshold would be lowered, the rows are scaled by powers of two to a diagonal near one. This
//! changes no digit. The rows of L are scaled back afterwards, so nothing else knows of the scaling.

use cholla_kernels::magnitude::{larger_part, unit_scale};
use cholla_kernels::{Real, Scalar};
use cholla_scheduler::Executor;
use cholla_support::Buffer;

use crate::Result;
use crate::plan::{Matrix, Plan};
use crate::underflow::{RowScales, log_epsilon, log_tiny, threshold};

/// The least entries in a team's piece, about 20 µs of reading, and the most pieces.
const LEAST_PIECE: usize = 1 << 14;
const MOST_PIECES: usize = 32;

/// What was chosen for the last matrix. The buffers stay empty until a matrix is scaled.
pub(crate) struct Scaling<T: Scalar> {
    negligible: T::Real,
    is_scaled: bool,
    /// The diagonal of S, by the rows of A.
    scales: Buffer<f64>,
    /// The numbers of S·A·S.
    values: Buffer<T>,
}

/// The binary logarithms of the least magnitude that is not zero and of the greatest, and whether one is zero.
fn extremes<I: Sync>(
    items: &[I],
    magnitude: impl Fn(&I) -> f64 + Sync,
    executor: &Executor,
) -> (f64, f64, bool) {
    // Bits are compared faster than numbers. Subtracting one turns zero into the greatest.
    let merge = |a: [u64; 3], b: [u64; 3]| [a[0].min(b[0]), a[1].max(b[1]), a[2].min(b[2])];
    let none = [f64::MAX.to_bits() - 1, 0, u64::MAX];
    let of = |items: &[I]| {
        items
            .iter()
            .map(|item| magnitude(item).to_bits())
            .fold(none, |found, bits| merge(found, [bits.wrapping_sub(1), bits, bits]))
    };
    let pieces = items.chunks(items.len().div_ceil(MOST_PIECES).max(LEAST_PIECE));
    let [least, greatest, lowest] = match pieces.len() {
        ..=2 => of(items),
        _ => executor
            .enter(false, |worker| worker.map(pieces.collect(), |piece, _| of(piece)))
            .into_iter()
            .fold(none, merge),
    };
    (f64::from_bits(least + 1).log2(), f64::from_bits(greatest).log2(), lowest == 0)
}

impl<T: Scalar> Scaling<T> {
    pub fn new() -> Self {
        let (scales, values) = Default::default();
        Self { negligible: T::Real::ZERO, is_scaled: false, scales, values }
    }

    /// Chooses for a matrix, of which only the rows of the first `scalable` columns of L may be scaled.
    /// Returns whether panels that were computed under the last choice are valid under this one.
    pub fn choose(
        &mut self,
        plan: &Plan,
        a: Matrix<T>,
        scalable: usize,
        executor: &Executor,
    ) -> Result<bool> {
        let (least_diagonal, given) = row_scales(plan, a, executor)?;
        let is_scaled =
            scalable > 0 && least_diagonal / 2.0 + 1.5 * log_epsilon::<T>() < log_tiny::<T>();
        let mut least = given.least;
        if is_scaled {
            self.scale(plan, a, scalable)?;
            least = row_scales(plan, Matrix { values: &self.values, ..a }, executor)?.1.least;
        }
        let negligible = threshold::<T>(least + given.log_fraction::<T>());
        let is_same = !is_scaled && !self.is_scaled && negligible == self.negligible;
        (self.negligible, self.is_scaled) = (negligible, is_scaled);
        Ok(is_same)
    }

    /// The numbers to factor, and the threshold for their factor.
    pub fn input<'a>(&'a self, a: &'a [T]) -> (&'a [T], T::Real) {
        (if self.is_scaled { &self.values } else { a }, self.negligible)
    }

    /// The scale of each row of A, if it was scaled.
    pub fn scales(&self) -> Option<&[f64]> {
        self.is_scaled.then_some(&self.scales)
    }

    fn scale(&mut self, plan: &Plan, a: Matrix<T>, scalable: usize) -> Result<()> {
        let (Self { scales, values, .. }, Matrix { pattern, values: a }) = (self, a);
        scales.grow(pattern.order())?;
        values.grow(a.len())?;
        pattern.diagonal(0, a, scales);
        scales.iter_mut().for_each(|entry| *entry = unit_scale(entry.abs()));
        (scalable..pattern.order()).for_each(|column| scales[plan.row_of(column)] = 1.0);
        pattern.for_each_used_entry(0..pattern.order(), |position, row, column| {
            // The greater scale goes first, so that no digit is lost to underflow between the two.
            let (left, right) = (scales[row as usize], scales[column as usize]);
            let [first, second] = [left.max(right), left.min(right)].map(T::Real::nearest);
            values[position as usize] = a[position as usize].scale(first).scale(second);
        });
        Ok(())
    }
}

/// The binary logarithm of the least diagonal entry that is not zero, and the scales of the rows.
fn row_scales<T: Scalar>(
    plan: &Plan,
    a: Matrix<T>,
    executor: &Executor,
) -> Result<(f64, RowScales)> {
    let entry = |&position: &u32| a.values[position as usize].re().abs().to_f64();
    let (least, greatest, has_zero) = extremes(&plan.diagonal, entry, executor);
    if a.pattern.has_whole_diagonal && !has_zero {
        return Ok((least, RowScales { least: least / 2.0, greatest: greatest / 2.0 }));
    }
    // A row without a diagonal entry has the scale of an entry over the root of another row's diagonal.
    let (mut low, mut high, _) = extremes(a.values, |&value| larger_part(value), executor);
    // A rank has the whole diagonal, but only some of the other entries.
    if let Some(own) = &plan.rank {
        own.group
            .gather([low, high])?
            .into_iter()
            .for_each(|other| (low, high) = (low.min(other[0]), high.max(other[1])));
    }
    Ok((least, RowScales { least: low - high / 2.0, greatest: high / 2.0 }))
}
