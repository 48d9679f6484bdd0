//! Rounds a matrix to single precision, in two parallel passes. It is equilibrated first, so that its
//! entries fit the smaller range.

use cholla_kernels::magnitude::nearest;
use cholla_scheduler::Worker;

use super::analysed::{AnalysedPattern, pieces};
use crate::{Complex32, Complex64, Scalar};

/// `f64` or [`Complex64`].
pub trait DoubleScalar: Scalar<Real = f64> {
    /// The same kind of number in single precision.
    type Single: Scalar<Real = f32>;
}

impl DoubleScalar for f64 {
    type Single = f32;
}

impl DoubleScalar for Complex64 {
    type Single = Complex32;
}

impl AnalysedPattern {
    /// Sets `scales` to a function of the diagonal of A, `rounded` to S·A·S, and any `copy` to A.
    pub fn round<T: DoubleScalar, U: Scalar>(
        &self,
        values: &[T],
        (mut copy, scales, rounded): (Option<&mut [T]>, &mut [f64], &mut [U]),
        scale_of: fn(f64) -> f64,
        worker: &Worker,
    ) {
        let mut rest = &mut *scales;
        let parts = pieces(&self.starts, rounded).into_iter().filter_map(|(majors, rounded)| {
            let copy = copy.as_mut().and_then(|copy| copy.split_off_mut(..rounded.len()));
            Some((rest.split_off_mut(..majors.len())?, majors.start, copy))
        });
        worker.map(parts.collect(), |(scales, first, copy), _| {
            if let Some(copy) = copy {
                copy.copy_from_slice(&values[self.starts[first] as usize..][..copy.len()]);
            }
            self.slices().diagonal(first, values, scales);
            scales.iter_mut().for_each(|entry| *entry = scale_of(*entry));
        });
        worker.map(pieces(&self.starts, rounded), |(majors, rounded), _| {
            let first = self.starts[majors.start] as usize;
            self.slices().for_each_used_entry(majors, |position, row, column| {
                let value = values[position as usize].scale(scales[row as usize]);
                rounded[position as usize - first] = nearest(value.scale(scales[column as usize]));
            });
        });
    }
}
