//! A matrix in single precision, scaled so that its range cannot matter. Two parallel passes.

use std::ops::Range;

use cholla_kernels::magnitude::unit_scale;
use cholla_scheduler::Worker;

use super::analysed::{AnalysedPattern, piece_count, piece_majors};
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

#[inline(always)]
pub(crate) fn round<T: DoubleScalar>(value: T) -> T::Single {
    T::Single::from_parts(value.re() as f32, value.im() as f32)
}

impl AnalysedPattern {
    /// Sets `scales` to the powers of two that bring the diagonal of S·A·S between 1 and 4, `rounded`
    /// to that matrix, and `copy` to A. A diagonal entry that is not positive has the scale 1.
    pub fn round_to_single<T: DoubleScalar>(
        &self,
        values: &[T],
        (mut copy, scales, mut rounded): (&mut [T], &mut [f64], &mut [T::Single]),
        worker: &Worker,
    ) {
        let pieces =
            || (0..piece_count(&self.starts)).map(|piece| piece_majors(&self.starts, piece));
        let positions = |majors: &Range<usize>| {
            self.starts[majors.start] as usize..self.starts[majors.end] as usize
        };

        let mut rest = &mut *scales;
        let cut = |majors: Range<usize>| {
            let copy = copy.split_off_mut(..positions(&majors).len())?;
            Some((rest.split_off_mut(..majors.len())?, copy, majors))
        };
        worker.map(pieces().filter_map(cut).collect(), |(scales, copy, majors), _| {
            copy.copy_from_slice(&values[positions(&majors)]);
            scales.fill(0.0);
            self.for_each_used_entry(majors.clone(), |position, row, column| {
                if row == column {
                    scales[row as usize - majors.start] += values[position as usize].re();
                }
            });
            scales.iter_mut().for_each(|entry| *entry = unit_scale(*entry));
        });

        let cut = |majors| Some((rounded.split_off_mut(..positions(&majors).len())?, majors));
        worker.map(pieces().filter_map(cut).collect(), |(rounded, majors), _| {
            let first = positions(&majors).start;
            self.for_each_used_entry(majors, |position, row, column| {
                let value = values[position as usize].scale(scales[row as usize]);
                rounded[position as usize - first] = round(value.scale(scales[column as usize]));
            });
        });
    }
}
