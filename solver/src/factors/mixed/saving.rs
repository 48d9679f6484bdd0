//! Saving a factor in mixed precision: the factor that it has at present, and the numbers of A.

use cholla_kernels::magnitude::unit_scale;

use super::{Fallback, MixedCholesky, Stage};
use crate::saved::{Contents, Output, Saveable, SavedFile, saving_methods};
use crate::{Analysis, Cholesky, DoubleScalar, Error, Result};

/// The causes of a fallback, by their numbers in a file.
const CAUSES: [Fallback; 3] = [Fallback::Breakdown, Fallback::Overflow, Fallback::Stall];

impl<T: DoubleScalar> Saveable<T> for MixedCholesky<T> {
    const CONTENTS: Contents = Contents::Mixed;

    fn write(&self, output: Output) -> Result<()> {
        match &self.stage {
            Stage::Single(single) => {
                output.write(&single.factor, &|sink| sink.scalars(b"AVAL", &self.values))
            }
            Stage::Double(double, cause) => output.write(&double.factor, &|sink| {
                let number = CAUSES.iter().take_while(|&other| other != cause).count();
                sink.array(b"FALL", &[number as u8])?;
                sink.scalars(b"AVAL", &self.values)
            }),
            Stage::Failed => Err(Error::InvalidFactor),
        }
    }

    fn read(analysis: &Analysis, file: &mut SavedFile) -> Result<Self> {
        let stage = if file.is_single() {
            Stage::Single(Cholesky::read(analysis, file)?)
        } else {
            let double = Cholesky::read(analysis, file)?;
            let number = file.source.codes(b"FALL", &[1], CAUSES.len())?[0];
            Stage::Double(double, CAUSES[usize::from(number)])
        };
        let values: Vec<T> = file.source.scalars(b"AVAL", analysis.pattern().stored())?;
        let mut loaded = Self::allocate(analysis, stage)?;
        let results = (Some(&mut *loaded.values), &mut *loaded.scales, &mut *loaded.rounded);
        let (executor, pattern) = (analysis.executor(), analysis.pattern());
        executor.enter(true, |worker| pattern.round(&values, results, unit_scale, worker));
        Ok(loaded)
    }
}

saving_methods!(MixedCholesky<T: DoubleScalar>, into_mixed);
