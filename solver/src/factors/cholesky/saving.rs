//! Saving a Cholesky factor: the core of every factor, and what downdates have taken from its diagonal.

use std::io;

use crate::numeric::Factor;
use crate::saved::{Contents, Saveable, Sink, Source, saving_methods};
use crate::{Analysis, Cholesky, Result, Scalar};

impl<T: Scalar> Saveable<T> for Cholesky<T> {
    const CONTENTS: Contents = Contents::Cholesky;

    fn empty(analysis: &Analysis) -> Result<Self> {
        Self::allocate(analysis)
    }

    fn core(&self) -> &Factor<T> {
        &self.factor
    }

    fn core_mut(&mut self) -> &mut Factor<T> {
        &mut self.factor
    }

    fn write_own(&self, sink: &mut Sink) -> io::Result<()> {
        self.factor.engine.peaks().map_or(Ok(()), |peaks| sink.array(b"PEAK", peaks))
    }

    fn read_own(&mut self, source: &mut Source) -> Result<()> {
        if !source.is_next(b"PEAK")? {
            return Ok(());
        }
        let Factor { analysis, engine, .. } = &mut self.factor;
        let peaks: Vec<f64> = source.array(b"PEAK")?;
        let are_valid = peaks.iter().all(|&peak| peak > 0.0 && peak.is_finite());
        source.require(are_valid && peaks.len() == analysis.order(), "its peaks are impossible")?;
        Ok(engine.restore_peaks(peaks)?)
    }
}

saving_methods!(Cholesky, into_cholesky);
