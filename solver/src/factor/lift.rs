//! How a solve keeps clear of subnormal numbers.
//!
//! The response to a point load decays into them, so the sweeps flush them to zero. With A scaled to
//! a unit diagonal, a flushed number is under about √m in any row, where m is the least normal
//! number. That is far below the rounding of a column that has one entry above √m/ε^1.5. Any other
//! column is *lifted*: multiplied by a power of two before the sweeps, and divided by it after them.
//!
//! The search for that entry nearly always ends in the first row that is not zero.

use std::ops::Range;

use cholla_kernels::MAX_LANES;
use cholla_kernels::magnitude::{Scale, exponent, larger_part};

use super::solve::Solver;
use super::sweeps::Sweeps;
use crate::{Real, Scalar};

/// The exponent of a column of zeros.
const EMPTY: i32 = i32::MIN;

/// A binary exponent for each column of a pass.
type Exponents = [i32; MAX_LANES];

impl<T: Scalar> Solver<'_, T> {
    /// Calls `sweep` with the tiny ones lifted among the `count` columns of the workspace `x`. Only
    /// the rows of the swept panels are looked at.
    pub(super) fn with_lift(
        &self,
        x: &mut [T],
        count: usize,
        (sweeps, swept): (Sweeps, &[Range<u32>]),
        sweep: &mut dyn FnMut(&mut [T]),
    ) {
        let tiny = self.executor.enter(true, |_| self.tiny_columns(x, count, sweeps, swept));
        let Some(exponents) = tiny else { return sweep(x) };
        self.multiply(x, count, swept, exponents.map(|exponent| -exponent));
        sweep(x);
        self.multiply(x, count, swept, exponents);
    }

    /// If any column is tiny, the exponent of its largest scaled entry, and zero for the others.
    fn tiny_columns(
        &self,
        x: &[T],
        count: usize,
        sweeps: Sweeps,
        swept: &[Range<u32>],
    ) -> Option<Exponents> {
        let root = exponent(T::Real::MIN_POSITIVE.to_f64()) / 2;
        let enough = root - 3 * exponent(T::Real::EPSILON.to_f64()) / 2;
        let (stride, lanes) = (self.stride(count), self.storage.kernels.lanes());
        let (mut largest, mut doubted) = ([EMPTY; MAX_LANES], count);
        for panel in swept.iter().flat_map(|run| run.start as usize..run.end as usize) {
            let info = self.plan.panels.infos[panel];
            // What brings a row to the units of a unit diagonal. A backward sweep starts in those,
            // and a row that was struck out counts as the stiffest that there can be.
            let unit = |place: usize| {
                if sweeps == Sweeps::Backward {
                    return 0;
                }
                let at = self.storage.offsets[panel] + info.shape().index(place, place, lanes);
                exponent(self.storage.values[at].re().to_f64()).max(root)
            };
            for place in 0..info.width() {
                let row = &x[(info.first_column() + place) * stride..][..count];
                for (&entry, largest) in row.iter().zip(&mut largest) {
                    if entry != T::ZERO && *largest < enough {
                        *largest = (exponent(larger_part(entry)) + unit(place)).max(*largest);
                        doubted -= usize::from(*largest >= enough);
                    }
                }
                if doubted == 0 {
                    return None;
                }
            }
        }
        let tiny = largest.map(|size| if size == EMPTY || size >= enough { 0 } else { size });
        (tiny != [0; MAX_LANES]).then_some(tiny)
    }

    /// Multiplies each column by two to its exponent.
    fn multiply(&self, x: &mut [T], count: usize, swept: &[Range<u32>], exponents: Exponents) {
        let (stride, scales) = (self.stride(count), exponents.map(Scale::new));
        self.executor.enter(true, |_| {
            for panel in swept.iter().flat_map(|run| run.start as usize..run.end as usize) {
                for row in self.plan.panels.infos[panel].columns() {
                    let row = &mut x[row as usize * stride..][..count];
                    for (entry, scale) in row.iter_mut().zip(&scales) {
                        let wide = scale.of(*entry);
                        *entry = T::from_parts(Real::nearest(wide.re), Real::nearest(wide.im));
                    }
                }
            }
        });
    }
}
