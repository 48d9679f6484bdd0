//! Saving a semidefinite factor: its threshold, and the columns of A that its solves are checked by.

use cholla_support::memory;

use super::null_space::{FixedColumns, fixed_rows};
use super::{SemidefiniteCholesky, SemidefiniteCholeskyBuilder};
use crate::numeric::Factor;
use crate::saved::{Contents, Output, Saveable, SavedFile, saving_methods};
use crate::{Analysis, Result, Scalar};

/// Stands in a file for the default rule, which has no threshold.
const NO_THRESHOLD: f64 = -1.0;

impl<T: Scalar> Saveable<T> for SemidefiniteCholesky<T> {
    const CONTENTS: Contents = Contents::Semidefinite;

    fn write(&self, output: Output) -> Result<()> {
        let FixedColumns { entries, weights, tolerance, reach, .. } = &self.fixed;
        let threshold = self.options.threshold.unwrap_or(NO_THRESHOLD);
        let values = memory::collect(entries.iter().map(|entry| entry.2))?;
        output.write(&self.factor, &|sink| {
            sink.array(b"FOPT", &[threshold, *tolerance, *reach])?;
            sink.array(b"FWGT", weights)?;
            sink.items(b"FIDX", entries.iter().flat_map(|&(row, index, _)| [row, index]))?;
            sink.scalars(b"FVAL", &values)
        })
    }

    fn read(analysis: &Analysis, file: &mut SavedFile) -> Result<Self> {
        let mut factor = Factor::allocate(analysis, false)?;
        file.read_l(&mut factor)?;
        let (source, rows) = (&mut file.source, fixed_rows(&factor)?);
        let [threshold, tolerance, reach] = source.words(b"FOPT")?.map(f64::from_bits);
        let weights: Vec<f64> =
            source.scalars(b"FWGT", if rows.is_empty() { 0 } else { analysis.order() })?;
        let indices: Vec<u32> = source.array(b"FIDX")?;
        let (indices, odd) = indices.as_chunks();
        let values: Vec<T> = source.scalars(b"FVAL", indices.len())?;
        let is_inside = |&[row, index]: &[u32; 2]| {
            (row as usize) < weights.len() && (index as usize) < rows.len()
        };
        let is_sound = odd.is_empty()
            && indices.iter().all(is_inside)
            && weights.iter().chain(&[tolerance, reach]).all(|&number| number >= 0.0)
            && (threshold == NO_THRESHOLD || (0.0..1.0).contains(&threshold));
        source.require(is_sound, "the columns of its fixed unknowns are impossible")?;
        let entries = indices.iter().zip(values).map(|(&[row, index], value)| (row, index, value));
        let fixed =
            FixedColumns { rows, entries: memory::collect(entries)?, weights, tolerance, reach };
        let threshold = Some(threshold).filter(|&threshold| threshold != NO_THRESHOLD);
        let options = SemidefiniteCholeskyBuilder { threshold, ..Default::default() };
        Ok(Self { factor, options, fixed })
    }
}

saving_methods!(SemidefiniteCholesky<T: Scalar>, into_semidefinite);
