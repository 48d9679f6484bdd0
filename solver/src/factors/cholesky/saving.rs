//! Saving a Cholesky factor: the core of every factor, and what downdates have taken from its diagonal.

use std::io;

use cholla_kernels::Kernels;

use crate::factor::Factor;
use crate::factor::history::History;
use crate::saved::{Contents, Saveable, Sink, Source, saving_methods};
use crate::{Analysis, Cholesky, Result, Scalar};

impl<T: Scalar> Saveable<T> for Cholesky<T> {
    const CONTENTS: Contents = Contents::Cholesky;

    fn empty(analysis: &Analysis) -> Result<Self> {
        Self::allocate(analysis, Kernels::best())
    }

    fn core(&self) -> &Factor<T> {
        &self.factor
    }

    fn core_mut(&mut self) -> &mut Factor<T> {
        &mut self.factor
    }

    fn write_own(&self, sink: &mut Sink) -> io::Result<()> {
        let history = self.factor.history.as_ref().filter(|history| history.has_fallen());
        history.map_or(Ok(()), |history| sink.array(b"PEAK", history.peaks()))
    }

    fn read_own(&mut self, source: &mut Source) -> Result<()> {
        if !source.is_next(b"PEAK")? {
            return Ok(());
        }
        let Factor { analysis, storage, history, .. } = &mut self.factor;
        let peaks: Vec<f64> = source.array(b"PEAK")?;
        let are_valid = peaks.iter().all(|&peak| peak > 0.0 && peak.is_finite());
        source.require(are_valid && peaks.len() == analysis.order(), "its peaks are impossible")?;
        let history = history.insert(History::new(analysis.plan(), storage)?);
        history.restore_peaks(analysis.plan(), storage, peaks);
        Ok(())
    }
}

saving_methods!(Cholesky, into_cholesky);
