//! The pivots of a factor with threshold pivoting that are zero but for rounding.
//!
//! A pivot d is zᴴ·A·z for a vector z, its row of L⁻¹, and rounding changes that by about ε·Σ gᵢ·|zᵢ|², where g is the
//! diagonal of |L|·|D|·|L|ᵀ. One forward sweep with random vectors estimates this for all pivots. It runs only if some pivot is small.
//!
//! Where a null vector decays towards the rows that come last, z is huge, and the estimate also covers pivots that other rows
//! depend on. Those must stay, so such a matrix may get too high a rank. Its factor is still backward stable.

use cholla_kernels::magnitude::{modulus, widen};
use cholla_kernels::{Real, Scalar, random_entry};
use cholla_support::memory;

use super::Factor;
use crate::solve::{Stages, Sweeps};
use crate::{Error, Result};

/// A pivot is null if it is at most so many times the estimate of its rounding error. With 4, one small random matrix of low
/// rank in 25 lost a null pivot, and with 16 one in 300. No public test matrix changes its inertia up to 128.
const NULL_PIVOT: f64 = 32.0;

/// It must also have changed no other entry by more than so many ε. A smaller bound loses null pivots in single precision.
const NULL_UPDATE: f64 = 4096.0;

/// The random vectors of that estimate. It is under a tenth of the truth for one pivot in fifty, and under a hundredth for one in 5,000.
const PROBES: usize = 4;

/// A first sweep takes the entries of g to be this, which saves a pass over L unless a pivot is in doubt.
const GREATEST_GROWTH: f64 = 1e4;

impl<T: Scalar> Factor<T> {
    /// Makes the pivots of the first so many `panels` null that are within their rounding errors, and returns their number.
    pub(super) fn find_null_pivots(&mut self, panels: usize) -> Result<usize> {
        let (order, epsilon) = (self.store.plan.panels.order(), T::Real::EPSILON.to_f64());
        if self.pivots()?.greatest_reciprocal.to_f64().powi(-2) > epsilon.sqrt() {
            return Ok(0);
        }
        let mut buffer = self.pool.take(order * PROBES)?;
        let mut found =
            self.doubtful_pivots(panels, &|_| GREATEST_GROWTH, &mut buffer[..order * PROBES])?;
        if !found.is_empty() {
            let mut magnitudes = memory::zeroed(order)?;
            self.store.row_magnitudes(&mut magnitudes);
            found = self.doubtful_pivots(
                panels,
                &|row| magnitudes[row],
                &mut buffer[..order * PROBES],
            )?;
        }
        self.pool.put(buffer);
        found.iter().for_each(|&(panel, column)| self.store.set_null(panel, column));
        Ok(found.len())
    }

    /// The pivots that are within their rounding errors if g is `magnitude`, each by its planned panel and its place there.
    fn doubtful_pivots(
        &self,
        panels: usize,
        magnitude: &dyn Fn(usize) -> f64,
        y: &mut [T],
    ) -> Result<Vec<(usize, usize)>> {
        let (order, mut found) = (y.len() / PROBES, Vec::new());
        for row in 0..order {
            let root = magnitude(row).sqrt();
            (row..y.len())
                .step_by(order)
                .for_each(|index| y[index] = T::from_f64(root * random_entry(index)));
        }
        match self
            .solver()?
            .solve_columns(y, Stages { permute: false, sweeps: Sweeps::Forward, unpermute: false })
        {
            Ok(()) | Err(Error::NotFinite { .. }) => {}
            Err(error) => return Err(error),
        }
        let epsilon = T::Real::EPSILON.to_f64();
        let (unit, negligible) = (NULL_PIVOT * epsilon / PROBES as f64, NULL_UPDATE * epsilon);
        for panel in 0..panels {
            let mut place = 0;
            for columns in self.store.columns_at(panel) {
                for (column, block) in columns.blocks() {
                    let own = column..column + block.order();
                    // An ordinary panel's sweep has divided by the root of the pivot.
                    let square = |k: usize| {
                        let sum: f64 = y[columns.row(k)..]
                            .iter()
                            .step_by(order)
                            .map(|&y| widen(y).norm_sqr())
                            .sum();
                        sum / widen(columns.stored(k, k)).norm_sqr()
                    };
                    let size = block.size();
                    let is_noise =
                        size > 0.0 && size <= unit * own.clone().map(square).fold(0.0, f64::max);
                    // Clearing a column takes its updates out of the factor.
                    let has_sent_nothing = |k: usize| {
                        (own.end..columns.l.shape.height)
                            .all(|row| size * modulus(columns.entry(row, k)).powi(2) <= negligible)
                    };
                    if is_noise && own.clone().all(has_sent_nothing) {
                        own.into_iter()
                            .try_for_each(|k| memory::push(&mut found, (panel, place + k)))?;
                    }
                }
                place += columns.l.shape.width;
            }
        }
        Ok(found)
    }
}
