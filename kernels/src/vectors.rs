//! Fused loops over vectors. Their speed is limited by memory bandwidth, so each does in one pass
//! what would take two or three, and none needs more than the baseline instruction set.

use std::ops::Range;

use crate::{Real, Scalar, prefetch};

/// Independent partial sums: enough to cover the latency of an addition in 128-bit vectors.
const SUMS: usize = 8;

#[inline(always)]
fn square<T: Scalar>(value: T) -> f64 {
    let (re, im) = (value.re().to_f64(), value.im().to_f64());
    if T::IS_COMPLEX { re * re + im * im } else { re * re }
}

/// The residual update of conjugate gradients: r −= α·q. Returns the new ‖r‖₂².
pub fn update_residual<T: Scalar>(r: &mut [T], alpha: T::Real, q: &[T]) -> f64 {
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

/// The other updates of conjugate gradients: x += α·p, and then p = z + β·p.
pub fn update_solution_and_direction<T: Scalar>(
    x: &mut [T],
    p: &mut [T],
    z: &[T],
    [alpha, beta]: [T::Real; 2],
) {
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

/// How many entries lie between a prefetch of a sparse matrix and their use: about 200 ns of reading.
const ENTRIES_AHEAD: isize = 256;

/// The entries of a sparse matrix's rows, which are taken one row after another from either end.
#[derive(Clone, Copy)]
pub struct RowEntries<'a, T> {
    columns: &'a [u32],
    values: &'a [T],
}

impl<'a, T: Scalar> RowEntries<'a, T> {
    /// The entries in `range`, given by their columns and values.
    #[inline(always)]
    pub fn new(columns: &'a [u32], values: &'a [T], range: Range<usize>) -> Self {
        Self { columns: &columns[range.clone()], values: &values[range] }
    }

    /// Takes the first `len` entries, and gives their product with the vector whose entries `x` gives.
    #[inline(always)]
    pub fn first_times(&mut self, len: usize, x: impl Fn(usize) -> T) -> T {
        let row;
        (row, *self) = self.split_at(len);
        row.times(ENTRIES_AHEAD, x)
    }

    /// The same for the last `len` entries.
    #[inline(always)]
    pub fn last_times(&mut self, len: usize, x: impl Fn(usize) -> T) -> T {
        let row;
        (*self, row) = self.split_at(self.columns.len() - len);
        row.times(-ENTRIES_AHEAD, x)
    }

    #[inline(always)]
    fn split_at(self, at: usize) -> (Self, Self) {
        let (columns, values) =
            (self.columns.split_at(at), self.values[..self.columns.len()].split_at(at));
        (
            Self { columns: columns.0, values: values.0 },
            Self { columns: columns.1, values: values.1 },
        )
    }

    /// A short row is limited by the latency of additions and by branches. Two partial sums halve both.
    #[inline(always)]
    fn times(self, ahead: isize, x: impl Fn(usize) -> T) -> T {
        prefetch(self.columns.as_ptr().wrapping_offset(ahead));
        prefetch(self.values.as_ptr().wrapping_offset(ahead));
        let (columns, values) = (self.columns.as_chunks::<2>(), self.values.as_chunks::<2>());
        let (mut even, mut odd) = (T::ZERO, T::ZERO);
        for (&[i, j], &[a, b]) in columns.0.iter().zip(values.0) {
            even += a * x(i as usize);
            odd += b * x(j as usize);
        }
        if let (&[i], &[a]) = (columns.1, values.1) {
            even += a * x(i as usize);
        }
        even + odd
    }
}
