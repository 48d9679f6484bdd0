//! Saving a semidefinite factor: its threshold, and the columns of A that its solves are checked by.

use super::null_space::fixed_rows;
use super::{SemidefiniteCholesky, SemidefiniteCholeskyBuilder};
use crate::factors::fixed::FixedColumns;
use crate::saved::{Contents, Output, Saveable, SavedFile, saving_methods};
use crate::{Analysis, Result, Scalar};

/// Stands in a file for the default rule, which has no threshold.
const NO_THRESHOLD: f64 = -1.0;

impl<T: Scalar> Saveable<T> for SemidefiniteCholesky<T> {
    const CONTENTS: Contents = Contents::Semidefinite;

    fn write(&self, output: Output) -> Result<()> {
        let threshold = self.options.threshold.unwrap_or(NO_THRESHOLD);
        output.write(&self.factor, &|sink| {
            sink.array(b"FOPT", &[threshold, self.fixed.tolerance, self.fixed.reach])?;
            self.fixed.write(sink)
        })
    }

    fn read(analysis: &Analysis, file: &mut SavedFile) -> Result<Self> {
        let mut factor = super::allocate(analysis)?;
        file.read_l(&mut factor)?;
        let (source, rows) = (&mut file.source, fixed_rows(&factor)?);
        let [threshold, tolerance, reach] = source.words(b"FOPT")?.map(f64::from_bits);
        let is_sound = threshold == NO_THRESHOLD || (0.0..1.0).contains(&threshold);
        source.require(is_sound, "its pivot threshold is impossible")?;
        let fixed = FixedColumns::read(source, &factor, rows, [tolerance, reach])?;
        let threshold = Some(threshold).filter(|&threshold| threshold != NO_THRESHOLD);
        let options = SemidefiniteCholeskyBuilder { threshold, ..Default::default() };
        Ok(Self::of(factor, options, fixed))
    }
}

saving_methods!(SemidefiniteCholesky<T: Scalar>, into_semidefinite);
