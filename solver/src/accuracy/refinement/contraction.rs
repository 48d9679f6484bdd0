//! Whether a factor F stands for a matrix A in every direction: the power method on I − F⁻¹·A, which
//! is what a step of refinement does to the error. It leaves a null vector of A as it is.

use cholla_kernels::magnitude::modulus;
use cholla_support::memory;

use crate::{Error, Real, Result, Scalar};

/// A random vector has about 1/√n of its length along any one direction, and under 10⁻¹² of it once
/// in ten million draws even at the largest order.
const SHRINKAGE: f64 = 1e-12;

/// So many steps allow an error to keep 0.63 of its size in each.
const MOST_STEPS: usize = 60;

/// What became of a random error.
pub(crate) enum Contraction {
    /// It vanished, and the last step left this share of it.
    Shrinks(f64),
    /// It did not, and is largest in this row.
    Persists(usize),
}

/// Sets its second argument to F⁻¹·A times its first.
type Correct<'a, T> = &'a mut dyn FnMut(&[T], &mut [T]) -> Result<()>;

/// Lengths are taken with the rows weighted, so that none hides behind another.
pub(crate) fn contraction<T: Scalar>(
    order: usize,
    weight: &dyn Fn(usize) -> f64,
    correct: Correct<T>,
) -> Result<Contraction> {
    let mut random = fastrand::Rng::with_seed(1);
    let draw = |row| T::from_f64((2.0 * random.f64() - 1.0) / weight(row));
    let mut error = memory::collect((0..order).map(draw))?;
    let (mut correction, mut left, mut before, mut worst) = (memory::zeroed(order)?, 1.0, 1.0, 0);
    for _ in 0..MOST_STEPS {
        match correct(&error, &mut correction) {
            Err(Error::NotFinite { .. }) => break,
            other => other?,
        }
        error.iter_mut().zip(&correction).for_each(|(error, &taken)| *error -= taken);
        if !error.iter().all(|entry| entry.is_finite()) {
            break;
        }
        let sizes = (0..order).map(|row| (row, modulus(error[row]) * weight(row)));
        let (row, length) = sizes.max_by(|a, b| a.1.total_cmp(&b.1)).unwrap_or_default();
        (worst, left) = (row, left * length / before);
        if left <= SHRINKAGE {
            return Ok(Contraction::Shrinks(length / before));
        }
        // A null vector with an entry of exactly one could repeat the rounding in F, and cancel.
        before = 1.0 + random.f64();
        error.iter_mut().for_each(|entry| *entry = entry.scale(Real::nearest(before / length)));
    }
    Ok(Contraction::Persists(worst))
}
