//! The spectral radius of the iteration matrix I − F⁻¹·A of refinement, by the power method. It is
//! below one if the factored matrix F approximates A in every direction, and one if A is singular.

use cholla_kernels::magnitude::modulus;
use cholla_support::memory;

use crate::{Error, Real, Result, Scalar};

/// The error must fall by this factor. A random vector has about 1/√n of its length along any one direction, and under 10⁻¹² of it once
/// in ten million draws even at the largest order.
const SHRINKAGE: f64 = 1e-12;

/// This many steps reach that reduction if the spectral radius is at most 0.63.
const MOST_STEPS: usize = 60;

/// What the iteration did to a random error.
pub(crate) enum SpectralRadius {
    /// The error vanished, and the last step reduced it by this factor.
    BelowOne(f64),
    /// The error did not vanish, and is largest in this row.
    NearOneOrMore(usize),
}

/// Sets its second argument to F⁻¹·A times its first.
type Correct<'a, T> = &'a mut dyn FnMut(&[T], &mut [T]) -> Result<()>;

/// Norms are taken with the rows weighted, so that a large row does not hide the error in a small one. The `fixed`
/// unknowns have no error.
pub(crate) fn power_method<T: Scalar>(
    (order, fixed): (usize, &[usize]),
    weight: &dyn Fn(usize) -> f64,
    correct: Correct<T>,
) -> Result<SpectralRadius> {
    let mut random = fastrand::Rng::with_seed(1);
    let draw = |row| T::from_f64((2.0 * random.f64() - 1.0) / weight(row));
    let mut error = memory::collect((0..order).map(draw))?;
    fixed.iter().for_each(|&row| error[row] = T::ZERO);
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
            return Ok(SpectralRadius::BelowOne(length / before));
        }
        // A null vector with an entry of exactly one could repeat the rounding in F, and cancel.
        before = 1.0 + random.f64();
        error.iter_mut().for_each(|entry| *entry = entry.scale(Real::nearest(before / length)));
    }
    Ok(SpectralRadius::NearOneOrMore(worst))
}
