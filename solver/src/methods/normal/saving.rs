//! Saving normal equations: the sparse factor, with A, D and δ. The product form of the dense columns
//! is computed again on loading, which takes half a solve for each of them.

use cholla_support::memory;

use super::NormalEquations;
use crate::saved::{Contents, Output, Saveable, SavedFile, saving_methods};
use crate::{Analysis, Cholesky, Error, Real, Result, Scalar, SparseMatrix};

impl<T: Scalar> Saveable<T> for NormalEquations<T> {
    const CONTENTS: Contents = Contents::NormalEquations;

    fn write(&self, output: Output) -> Result<()> {
        let (a, raise) = (&self.a.columns, self.raise.ok_or(Error::InvalidFactor)?);
        output.write(&self.sparse.factor, &|sink| {
            sink.array(b"NOPT", &[self.delta.to_f64(), raise])?;
            sink.array(b"NSTA", a.starts())?;
            sink.array(b"NIDX", a.row_indices())?;
            sink.scalars(b"NVAL", a.values())?;
            sink.scalars(b"NDIA", &self.d)?;
            sink.items(b"NDEN", self.dense.iter().map(|&column| column as u32))
        })
    }

    fn read(analysis: &Analysis, file: &mut SavedFile) -> Result<Self> {
        let (sparse, source) = (Cholesky::read(analysis, file)?, &mut file.source);
        let [delta, raise] = source.words(b"NOPT")?.map(f64::from_bits);
        let (starts, rows): (Vec<u32>, Vec<u32>) = (source.array(b"NSTA")?, source.array(b"NIDX")?);
        let (columns, values) =
            (starts.len().saturating_sub(1), source.scalars(b"NVAL", rows.len())?);
        let a = SparseMatrix::from_columns(analysis.order(), columns, starts, rows, values)?;
        let (d, dense) = (source.scalars(b"NDIA", columns)?, source.array::<u32>(b"NDEN")?);
        let dense = memory::collect(dense.into_iter().map(|column| column as usize))?;
        let mut loaded =
            Self::allocate(a, dense, analysis.executor(), analysis.memory_limit(), |_| Ok(sparse))?;
        let pattern = (false, &loaded.product.starts[..], &loaded.product.rows[..]);
        let is_sound = analysis.pattern().given().parts() == pattern && (0.0..1.0).contains(&raise);
        source.require(is_sound, "its factor does not belong to its matrix")?;
        loaded.compute(&d, Real::nearest(delta), Some(raise))?;
        loaded.test = (!analysis.allows_singular()).then(Default::default);
        Ok(loaded)
    }
}

saving_methods!(NormalEquations<T: Scalar>, into_normal_equations);
