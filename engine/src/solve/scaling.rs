//! The rule of `underflow` for right-hand sides: the threshold for the sweeps, and which columns are scaled.
//!
//! What a sweep drops must be negligible beside the least entry of the right-hand side, since that entry
//! may belong to a part of the matrix that no other reaches. If this would lower the threshold much, each
//! column is multiplied by a power of two before the sweeps, and divided by it after them.

use std::ops::Range;

use cholla_kernels::magnitude::{Scale, exponent, larger_part};
use cholla_kernels::{MAX_LANES, Real, Scalar};
use cholla_scheduler::RunOptions;

use super::{Solver, Sweeps};
use crate::underflow::{log_epsilon, log_tiny, threshold};

/// A column is scaled up to at most this power of the greatest number. That leaves a factor of 1e14 in
/// single precision, and 1e115 in double, for the growth of the solution.
const HIGHEST_POWER: f64 = 0.625;

/// The greatest exponent that a [`Scale`] can have, with a margin.
const MOST_EXPONENT: f64 = 2000.0;

/// The least magnitude that is not zero among some numbers, and whether all are finite. Each is kept in
/// several lanes, so that the loop is vectorised.
pub(super) struct Magnitudes<R> {
    least: [R; 4],
    /// Sums of zero times each number.
    zeros: [R; 4],
}

impl<R: Real> Magnitudes<R> {
    pub fn new() -> Self {
        Self { least: [R::MAX; 4], zeros: [R::ZERO; 4] }
    }

    /// The least magnitude, if all numbers are finite.
    pub fn least(&self) -> Option<f64> {
        (self.zeros == [R::ZERO; 4])
            .then(|| self.least.iter().fold(f64::MAX, |least, own| least.min(own.to_f64())))
    }

    #[inline(always)]
    pub fn add<T: Scalar<Real = R>>(&mut self, values: &[T]) {
        let mut add = |parts: &[R]| {
            for (lane, &part) in parts.iter().enumerate() {
                let size = if part == R::ZERO { R::MAX } else { part.abs() };
                self.least[lane] = if size < self.least[lane] { size } else { self.least[lane] };
                self.zeros[lane] += part * R::ZERO;
            }
        };
        let (groups, rest) = bytemuck::cast_slice::<T, R>(values).as_chunks::<4>();
        groups.iter().for_each(|group| add(group));
        add(rest);
    }
}

impl<T: Scalar> Solver<'_, T> {
    /// Sweeps some runs of panels for the `count` columns of the workspace `x`. `least` is the least
    /// magnitude in those columns that is not zero, unless one is not finite.
    pub(super) fn sweep_scaled(
        &self,
        x: &mut [T],
        (count, least): (usize, Option<f64>),
        (sweeps, swept): (Sweeps, &[Range<u32>]),
        options: RunOptions,
    ) {
        let stride = self.stride(count);
        let sweep = |x: &mut [T], log_negligible| {
            self.sweep(x, stride, (sweeps, swept), threshold::<T>(log_negligible), options)
        };
        // The forward sweep divides each row by its scale. The backward sweep starts from that quotient.
        let row_scale = if sweeps == Sweeps::Backward { 0.0 } else { self.scales.greatest };
        let log_negligible =
            |least: f64| least.log2() - row_scale + self.scales.log_fraction::<T>();
        let is_ordinary =
            |log_negligible: f64| log_negligible >= log_tiny::<T>() + log_epsilon::<T>();
        if let Some(log_negligible) = least.map(log_negligible).filter(|&log| is_ordinary(log)) {
            return sweep(x, log_negligible);
        }

        let widest = self.scales.greatest.max(-self.scales.least).max(0.0);
        let highest = HIGHEST_POWER * T::Real::MAX.to_f64().log2() - widest;
        let (mut exponents, mut lowest) = ([0; MAX_LANES], f64::INFINITY);
        for (own, (least, greatest)) in
            exponents.iter_mut().zip(self.extremes(x, count, sweeps, swept))
        {
            if !is_ordinary(log_negligible(least)) {
                *own = (log_tiny::<T>() - log_negligible(least))
                    .ceil()
                    .min(highest - f64::from(greatest))
                    .clamp(0.0, MOST_EXPONENT) as i32;
            }
            lowest = lowest.min(log_negligible(least) + f64::from(*own));
        }
        self.multiply(x, count, swept, exponents);
        sweep(x, lowest);
        self.multiply(x, count, swept, exponents.map(|exponent| -exponent));
    }

    /// For each column, its least magnitude that is not zero, and the exponent of its greatest once each
    /// row is divided by its scale.
    fn extremes(
        &self,
        x: &[T],
        count: usize,
        sweeps: Sweeps,
        swept: &[Range<u32>],
    ) -> [(f64, i32); MAX_LANES] {
        let (stride, mut found) = (self.stride(count), [(f64::INFINITY, i32::MIN); MAX_LANES]);
        // A null pivot counts as the greatest.
        let least_reciprocal = -self.scales.greatest as i32;
        for panel in swept.iter().flat_map(|run| run.start as usize..run.end as usize) {
            for (row, reciprocal) in
                self.plan().panels.infos[panel].columns().zip(self.store.reciprocals(panel))
            {
                let unit = if sweeps == Sweeps::Backward {
                    0
                } else {
                    exponent(reciprocal.to_f64()).max(least_reciprocal)
                };
                for (&entry, (least, greatest)) in
                    x[row as usize * stride..][..count].iter().zip(&mut found)
                {
                    if entry != T::ZERO {
                        *least = least.min(larger_part(entry));
                        *greatest = (exponent(larger_part(entry)) + unit).max(*greatest);
                    }
                }
            }
        }
        found
    }

    /// Multiplies each column by two to its exponent.
    fn multiply(
        &self,
        x: &mut [T],
        count: usize,
        swept: &[Range<u32>],
        exponents: [i32; MAX_LANES],
    ) {
        let (stride, scales) = (self.stride(count), exponents.map(Scale::new));
        for run in swept.iter().filter(|_| exponents != [0; MAX_LANES]) {
            for row in self.plan().panels.columns_of(run) {
                for (entry, scale) in x[row * stride..][..count].iter_mut().zip(&scales) {
                    let wide = scale.of(*entry);
                    *entry = T::from_parts(Real::nearest(wide.re), Real::nearest(wide.im));
                }
            }
        }
    }
}
