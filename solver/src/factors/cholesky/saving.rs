//! Saving a Cholesky factor: the core of every factor, and what downdates have taken from its diagonal.

use crate::saved::{Contents, Output, Saveable, SavedFile, saving_methods};
use crate::{Analysis, Cholesky, Result, Scalar};

impl<T: Scalar> Saveable<T> for Cholesky<T> {
    const CONTENTS: Contents = Contents::Cholesky;

    fn write(&self, output: Output) -> Result<()> {
        output.write(&self.factor, &|sink| {
            self.factor.engine.peaks().map_or(Ok(()), |peaks| sink.array(b"PEAK", peaks))
        })
    }

    fn read(analysis: &Analysis, file: &mut SavedFile) -> Result<Self> {
        let mut loaded = Self::allocate(analysis)?;
        file.read_l(&mut loaded.factor)?;
        let source = &mut file.source;
        if !source.is_next(b"PEAK")? {
            return Ok(loaded);
        }
        let peaks: Vec<f64> = source.array(b"PEAK")?;
        let are_valid = peaks.iter().all(|&peak| peak > 0.0 && peak.is_finite());
        source.require(are_valid && peaks.len() == analysis.order(), "its peaks are impossible")?;
        loaded.factor.engine.restore_peaks(peaks)?;
        Ok(loaded)
    }
}

saving_methods!(Cholesky<T: Scalar>, into_cholesky);
