//! What can be read off a factor's entries.

use cholla_scheduler::memory;

use super::Factor;
use crate::{Error, Real, Result, Scalar, SparseMatrix};

impl<T: Scalar> Factor<T> {
    /// The diagonal of L, in elimination order. It is infinite where a column was struck out.
    pub fn diagonal(&self) -> Result<impl Iterator<Item = f64>> {
        let (storage, lanes) = (self.storage()?, self.storage.kernels.lanes());
        let infos = self.analysis.plan().panels.infos.iter().enumerate();
        Ok(infos.flat_map(move |(panel, info)| {
            let panel = storage.panel(panel, info.shape());
            (0..info.width()).map(move |column| panel.entry(column, column, lanes).re().to_f64())
        }))
    }

    /// The logarithm of the magnitude of the determinant, without the columns that were struck out.
    pub fn log_det(&self) -> Result<f64> {
        let kept = self.diagonal()?.filter(|entry| entry.is_finite());
        Ok(2.0 * kept.fold(0.0, |sum, entry| sum + entry.ln()))
    }

    /// L by columns, without the entries that are zero.
    pub fn l(&self) -> Result<SparseMatrix<T>> {
        let (storage, panels) = (self.storage()?, &self.analysis.plan().panels);
        Error::check_limit(
            "entries for a sparse matrix",
            self.analysis.nnz_l(),
            crate::MAX_ENTRIES,
        )?;
        let expected = self.analysis.nnz_l() as usize;
        let mut starts: Vec<u32> = memory::with_capacity(panels.order() + 1)?;
        let (mut rows, mut values) =
            (memory::with_capacity(expected)?, memory::with_capacity(expected)?);
        starts.push(0);
        for (panel, &info) in panels.infos.iter().enumerate() {
            let panel = storage.panel(panel, info.shape());
            for column in 0..info.width() {
                for place in column..info.shape().height {
                    let value = panel.entry(place, column, storage.kernels.lanes());
                    if value != T::ZERO {
                        memory::push(&mut rows, panels.row(info, place))?;
                        memory::push(&mut values, value)?;
                    }
                }
                Error::check_limit(
                    "entries for a sparse matrix",
                    rows.len() as u64,
                    crate::MAX_ENTRIES,
                )?;
                starts.push(rows.len() as u32);
            }
        }
        SparseMatrix::from_columns(panels.order(), panels.order(), starts, rows, values)
    }
}
