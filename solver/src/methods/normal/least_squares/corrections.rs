//! The corrections of a least squares solution, and when they end.
//!
//! They first go on while their norm halves. That norm sees only the largest unknowns, and with the
//! columns scaled alike an unknown that a penalty holds is far larger than the rest. If a smaller one
//! still changes, a second stage watches the small ones. It also drops each residual that is only
//! rounding, since that of a huge row would swamp the others.

use cholla_kernels::magnitude::{infinity_norm, modulus, nearest};
use cholla_krylov::{MagnitudeGroups, Space};
use cholla_support::memory;

use super::super::Products;
use super::LeastSquares;
use crate::matrix::Sum;
use crate::{Real, Result, Scalar};

/// Corrections that halve each time reach the last bit within this many steps.
pub(super) const MOST_STEPS: usize = 60;

/// A residual or a change of at most this many ε is a rounding error.
const ROUNDING: f64 = 2.0;

/// An unknown has converged with the largest if its relative change is within this factor of theirs.
const LAG: f64 = 1e3;

/// If the spectral radius is at most this, a correction that does not halve is a rounding error.
pub(super) const SMALL_RADIUS: f64 = 0.25;

/// How far some corrections got.
#[derive(Clone, Copy, Default)]
pub(super) struct Corrections {
    /// The solves whose corrections were taken.
    pub steps: usize,
    /// The relative size of the correction that was left out.
    pub change: f64,
}

impl<T: Scalar> LeastSquares<T> {
    /// Takes x to the minimiser for a b of size one, and leaves b − A·x and Aᴴ times that in `products`.
    pub(super) fn correct(
        &self,
        products: &mut Products<T>,
        b: &[T],
        x: &mut [T],
    ) -> Result<Corrections> {
        let add =
            |x: &mut [T], more: &[T]| x.iter_mut().zip(more).for_each(|(x, &more)| *x += more);
        let (epsilon, mut correction) = (T::Real::EPSILON.to_f64(), memory::zeroed::<T>(x.len())?);
        let residual = |row: usize, sum| Sum::of(b[row]).plus(-T::ONE, sum);
        let (mut last, mut steps) = (f64::INFINITY, 0);
        let (change, whole) = loop {
            products.correction(x, &residual, &mut correction)?;
            let (change, whole) = (infinity_norm(&correction), infinity_norm(x));
            if change <= epsilon * whole || change > last / 2.0 || steps == MOST_STEPS {
                break (change, whole);
            }
            add(x, &correction);
            (last, steps) = (change, steps + 1);
        };
        // b has the size one, and counts too, since x may be zero but for rounding.
        let mut end = Corrections { steps, change: change / (whole + 1.0) };
        let settled = (LAG * epsilon.max(change / whole)).min(epsilon.cbrt());
        if self.changes(x, &correction, settled)[0] == 0.0 {
            return Ok(end);
        }

        let without_rounding = |row: usize, sum| {
            let sum: Sum = residual(row, sum);
            if modulus(sum.value) <= ROUNDING * epsilon * sum.size { Sum::default() } else { sum }
        };
        let mut records = [f64::INFINITY; 3];
        let rough = loop {
            products.correction(x, &without_rounding, &mut correction)?;
            let [rough, relative] = self.changes(x, &correction, epsilon.cbrt());
            let measures = [rough, relative, self.changes(x, &correction, ROUNDING * epsilon)[0]];
            let mut gains = false;
            for (record, measure) in records.iter_mut().zip(measures) {
                if measure > 0.0 && measure <= *record / 2.0 {
                    (*record, gains) = (measure, true);
                }
            }
            // A rough unknown that settles later starts its relative change afresh.
            records[1] = if rough > 0.0 && gains { records[1].max(relative) } else { records[1] };
            if !gains || measures[2] == 0.0 || end.steps == steps + MOST_STEPS {
                break rough;
            }
            add(x, &correction);
            end.steps += 1;
        };
        let is_in_doubt =
            rough > 0.0 && (self.spectral_radius > SMALL_RADIUS || end.steps == steps + MOST_STEPS);
        end.change =
            if is_in_doubt { 1.0 } else { infinity_norm(&correction) / (infinity_norm(x) + 1.0) };
        products.multiply(x, &residual);
        Ok(end)
    }

    /// The greatest change among the unknowns whose relative change is above `fraction`, and the greatest
    /// relative change of the others. An unknown counts as no smaller than the floor of its group.
    fn changes(&self, x: &[T], correction: &[T], fraction: f64) -> [f64; 2] {
        let space = Space::new(self.normal.executor(), x.len());
        let levels = MagnitudeGroups::new(space, |column| modulus(x[column]));
        x.iter().zip(correction).fold([0.0f64; 2], |[above, below], (&x, &change)| {
            let (x, change) = (modulus(x), modulus(change));
            let size =
                x + self.evenness * levels.top(x) + T::Real::MIN_POSITIVE.to_f64() / fraction;
            if change > fraction * size {
                [above.max(change), below]
            } else {
                [above, below.max(change / size)]
            }
        })
    }
}

impl<T: Scalar> Products<'_, T> {
    /// Multiplies, and solves with the normal equations for the result.
    pub(super) fn correction(
        &mut self,
        x: &[T],
        between: &(dyn Fn(usize, Sum) -> Sum + Sync),
        correction: &mut [T],
    ) -> Result<()> {
        self.multiply(x, between);
        let sums = correction.iter_mut().zip(&self.by_row);
        sums.for_each(|(entry, sum)| *entry = nearest(sum.value));
        self.normal.solve_in_place(correction)
    }
}
