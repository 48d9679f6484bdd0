//! Rounds a matrix to single precision, in two parallel passes. It is equilibrated first, so that its
//! entries fit the smaller range.

use cholla_kernels::magnitude::{nearest, unit_scale};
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
    /// Sets `scales` to the powers of two that bring the diagonal of S·A·S between 1 and 4, `rounded`
    /// to that matrix, and `copy` to A. A diagonal entry that is not positive has the scale 1.
    pub fn round_to_single<T: DoubleScalar>(
        &self,
        values: &[T],
        (copy, scales, rounded): (&mut [T], &mut [f64], &mut [T::Single]),
        worker: &Worker,
    ) {
        let mut rest = &mut *scales;
        let parts = pieces(&self.starts, copy).into_iter();
        let parts = parts.filter_map(|part| Some((rest.split_off_mut(..part.0.len())?, part)));
        worker.map(parts.collect(), |(scales, (majors, copy)), _| {
            copy.copy_from_slice(&values[self.starts[majors.start] as usize..][..copy.len()]);
            self.slices().diagonal(majors.start, values, scales);
            scales.iter_mut().for_each(|entry| *entry = unit_scale(*entry));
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
