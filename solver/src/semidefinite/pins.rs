//! Which pivots are null, and the check that nothing was lost by pinning them.
//!
//! The pivot of row j is zᴴ·A·z, where z is 1 in that row and Lᴴ·z is zero above it. Rounding adds
//! about ε·Σ aᵢᵢ·|zᵢ|² to that, so a null pivot is far above ε if z is much larger in other rows.
//! A fixed threshold settles most pivots. For those in doubt, half a solve gives z.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use cholla_scheduler::{RunOptions, memory};

use super::{null_vectors, pinned_rows};
use crate::factor::sweeps::Sweeps;
use crate::factor::{Factor, rounding_level};
use crate::matrix::modulus;
use crate::{Error, Real, Result, Scalar};

/// A rotation about a pinned node moves distant nodes by a long lever, which magnifies the rounding
/// in that node's pivot. The default threshold is that of a matrix with so many times the rows.
const LEVER: usize = 64;

/// So many ε of Σ aᵢᵢ·|zᵢ|² may be rounding.
const ROUNDINGS: f64 = 8.0;

/// A pivot in doubt: its magnitude over its diagonal entry, and its place in the elimination.
#[derive(Clone, Copy)]
struct Doubt {
    share: f32,
    column: usize,
}

impl Doubt {
    /// A number that is ordered as the shares are.
    fn packed(self) -> u64 {
        u64::from(self.share.to_bits()) << 32 | self.column as u64
    }

    fn unpacked(bits: u64) -> Option<Self> {
        let share = f32::from_bits((bits >> 32) as u32);
        (share > 0.0).then_some(Self { share, column: bits as u32 as usize })
    }
}

/// Factors. A threshold that is given is final.
pub(super) fn compute<T: Scalar>(
    factor: &mut Factor<T>,
    values: &[T],
    given: Option<f64>,
) -> Result<()> {
    let default = rounding_level::<T>(factor.analysis.order().saturating_mul(LEVER));
    let mut threshold = given.unwrap_or(default);
    let doubted = if given.is_some() { 0.0 } else { T::Real::EPSILON.to_f64().cbrt() };
    let mut settle = || loop {
        let [positive, negative] = attempt(factor, values, threshold, doubted)?;
        match positive {
            Some(weakest) if is_rounding(factor, values, weakest.column)? => {
                threshold = 2.0 * f64::from(weakest.share);
            }
            _ => return check_pins(factor, values, threshold, negative),
        }
    };
    settle().inspect_err(|_| factor.weakest = None)
}

/// Of the pivots between `threshold` and `doubted` it keeps the positive and pins the negative.
/// Returns the least of each.
fn attempt<T: Scalar>(
    factor: &mut Factor<T>,
    values: &[T],
    threshold: f64,
    doubted: f64,
) -> Result<[Option<Doubt>; 2]> {
    let (positive, negative) = (AtomicU64::new(u64::MAX), AtomicU64::new(0));
    let rule = |column, pivot: T::Real, entry: T::Real| {
        let (size, entry) = (pivot.abs().to_f64(), entry.to_f64());
        if !pivot.is_finite() {
            return None;
        } else if size <= threshold * entry {
            return Some(T::Real::ZERO);
        } else if size <= doubted * entry {
            let doubt = Doubt { share: (size / entry) as f32, column }.packed();
            if pivot < T::Real::ZERO {
                negative.fetch_max(doubt, Relaxed);
                return Some(T::Real::ZERO);
            }
            positive.fetch_min(doubt, Relaxed);
        }
        (pivot > T::Real::ZERO).then(|| T::Real::ONE / pivot.sqrt())
    };
    factor.compute(values, Some(&rule), RunOptions::default())?;
    Ok([positive, negative].map(|bits| Doubt::unpacked(bits.into_inner())))
}

/// The roots of the diagonal entries.
fn roots<T: Scalar>(factor: &Factor<T>, values: &[T]) -> Result<Vec<f64>> {
    let mut roots = memory::zeroed(factor.analysis.order())?;
    factor.analysis.pattern().diagonal(values, &mut roots);
    roots.iter_mut().for_each(|entry| *entry = entry.sqrt());
    Ok(roots)
}

/// What rounding may add to zᴴ·A·z.
fn noise<T: Scalar>(z: &[T], roots: &[f64]) -> f64 {
    let squares = z.iter().zip(roots).map(|(&z, root)| (modulus(z) * root).powi(2));
    ROUNDINGS * T::Real::EPSILON.to_f64() * squares.sum::<f64>()
}

/// Whether rounding alone could have made this column's pivot.
fn is_rounding<T: Scalar>(factor: &Factor<T>, values: &[T], column: usize) -> Result<bool> {
    let mut z = memory::zeroed(factor.analysis.order())?;
    z[column] = T::ONE;
    // This scales z so that zᴴ·A·z is one.
    factor.in_place(&mut z, false, Sweeps::Backward, true)?;
    Ok(noise(&z, &roots(factor, values)?) >= 1.0)
}

/// Refuses a matrix such as [0 1; 1 0], which has more than rounding under a null pivot.
///
/// A·z holds what was struck out. Scaled to a unit diagonal, a semidefinite matrix has at most √t
/// under a pivot of t. One random combination z of the null vectors tries all the columns at once.
fn check_pins<T: Scalar>(
    factor: &Factor<T>,
    values: &[T],
    threshold: f64,
    negative: Option<Doubt>,
) -> Result<()> {
    let (pinned, pattern) = (pinned_rows(factor)?, factor.analysis.pattern());
    if pinned.is_empty() {
        return Ok(());
    }
    let roots = roots(factor, values)?;
    let setting = |pin: usize| {
        let (draw, root) = (1.0 + fastrand::Rng::with_seed(pin as u64).f64(), roots[pinned[pin]]);
        (0, T::from_f64(if root == 0.0 { draw } else { draw / root }))
    };
    let z = null_vectors(factor, &pinned, 1, &setting)?.into_vec();
    let mut product: Vec<T> = memory::zeroed(z.len())?;
    // An entry beside a zero of the diagonal is never rounding, however small it is.
    let mut beside_zeros: Vec<T> = memory::zeroed(z.len())?;
    pattern.for_each_used_entry(0..z.len(), |position, row, column| {
        let (value, row, column) = (values[position as usize], row as usize, column as usize);
        product[row] += value * z[column];
        if row != column {
            product[column] += value.conj() * z[row];
            for own in [row, column].into_iter().filter(|&own| roots[own] == 0.0) {
                beside_zeros[own] += value.scale(Real::nearest(1.0 + (row + column) as f64));
            }
        }
    });
    // The draws are up to 2, and a few columns may meet in one row.
    let mut widest = threshold.max(rounding_level::<T>(z.len()));
    if let Some(Doubt { share, column }) = negative {
        let form: f64 = z.iter().zip(&product).map(|(z, &y)| (z.conj() * y).re().to_f64()).sum();
        if -form > noise(&z, &roots) + 4.0 * threshold * pinned.len() as f64 {
            let row = factor.analysis.plan().permutation.order()[column] as usize;
            let pivot = -f64::from(share) * roots[row].powi(2);
            return Err(Error::NotPositiveDefinite { row, pivot });
        }
        widest = widest.max(share.into());
    }
    let allowed = 8.0 * widest.sqrt();
    let is_sound = |row: usize| {
        beside_zeros[row] == T::ZERO && product[row].abs().to_f64() <= allowed * roots[row]
    };
    match (0..z.len()).find(|&row| !is_sound(row)) {
        Some(row) => Err(Error::NotSemidefinite { row }),
        None => Ok(()),
    }
}
