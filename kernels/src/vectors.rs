//! Fused loops over vectors. Memory bounds them all, so each does in one pass what would take two
//! or three, and none needs more than the baseline instruction set.

use crate::{Real, Scalar};

/// Independent partial sums: enough to cover the latency of an addition in 128-bit vectors.
const SUMS: usize = 8;

#[inline(always)]
fn square<T: Scalar>(value: T) -> f64 {
    let (re, im) = (value.re().to_f64(), value.im().to_f64());
    if T::IS_COMPLEX { re * re + im * im } else { re * re }
}

/// r −= α·q. Returns the new ‖r‖₂².
pub fn subtract_and_measure<T: Scalar>(r: &mut [T], alpha: T::Real, q: &[T]) -> f64 {
    let mut sums = [0.0; SUMS];
    let ((r_whole, r_rest), (q_whole, q_rest)) = (r.as_chunks_mut::<SUMS>(), q.as_chunks::<SUMS>());
    let mut step = |r: &mut [T], q: &[T]| {
        for ((r, q), sum) in r.iter_mut().zip(q).zip(&mut sums) {
            *r -= q.scale(alpha);
            *sum += square(*r);
        }
    };
    r_whole.iter_mut().zip(q_whole).for_each(|(r, q)| step(r, q));
    step(r_rest, q_rest);
    sums.iter().sum()
}

/// x += α·p, and then p = z + β·p.
pub fn advance_and_turn<T: Scalar>(x: &mut [T], p: &mut [T], z: &[T], [alpha, beta]: [T::Real; 2]) {
    for ((x, p), &z) in x.iter_mut().zip(p).zip(z) {
        *x += p.scale(alpha);
        *p = z + p.scale(beta);
    }
}

/// Σ (error / scale)², where scale = absolute + relative·max(|old|, |new|). An error of zero counts
/// as zero at any scale.
pub fn scaled_squares(
    error: &[f64],
    old: &[f64],
    new: &[f64],
    absolute: f64,
    relative: f64,
) -> f64 {
    let terms = error.iter().zip(old).zip(new).map(|((&error, old), new)| {
        let scale = absolute + relative * old.abs().max(new.abs());
        square(error / scale.max(f64::MIN_POSITIVE))
    });
    terms.sum()
}

/// Σ values·x over the entries of one sparse row, where `x` gives the vector's entry in a column.
#[inline(always)]
pub fn sparse_dot<T: Scalar>(columns: &[u32], values: &[T], x: impl Fn(usize) -> T) -> T {
    let terms = columns.iter().zip(values);
    terms.fold(T::ZERO, |sum, (&column, &value)| sum + value * x(column as usize))
}
