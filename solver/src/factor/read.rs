//! What can be read off a factor's entries.

use cholla_support::memory;

use super::Factor;
use crate::{Error, MAX_ENTRIES, Real, Result, Scalar, SparseMatrix};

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

    /// Calls `visit(row, column, entry)` for the stored entries of L, column after column.
    pub fn for_each_entry(&self, visit: &mut impl FnMut(usize, usize, T)) -> Result<()> {
        let (storage, panels) = (self.storage()?, &self.analysis.plan().panels);
        for (panel, &info) in panels.infos.iter().enumerate() {
            let panel = storage.panel(panel, info.shape());
            for column in 0..info.width() {
                for place in column..info.shape().height {
                    let entry = panel.entry(place, column, storage.kernels.lanes());
                    visit(panels.row(info, place) as usize, info.first_column() + column, entry);
                }
            }
        }
        Ok(())
    }

    /// L without the entries that are zero, or with `unit` each column over its diagonal entry.
    pub fn l(&self, unit: bool) -> Result<SparseMatrix<T>> {
        const WHAT: &str = "entries for a sparse matrix";
        Error::check_limit(WHAT, self.analysis.nnz_l(), MAX_ENTRIES)?;
        let (order, mut count) = (self.analysis.order(), 0);
        self.for_each_entry(&mut |_, _, entry| count += usize::from(entry != T::ZERO))?;
        Error::check_limit(WHAT, count as u64, MAX_ENTRIES)?;
        let mut starts: Vec<u32> = memory::with_capacity(order + 1)?;
        let (mut rows, mut values) = (memory::with_capacity(count)?, memory::with_capacity(count)?);
        let mut scale = T::Real::ONE;
        self.for_each_entry(&mut |row, column, entry| {
            if row == column {
                starts.push(rows.len() as u32);
                scale = if unit { T::Real::ONE / entry.re() } else { scale };
            }
            if entry != T::ZERO {
                rows.push(row as u32);
                values.push(if unit && row == column { T::ONE } else { entry.scale(scale) });
            }
        })?;
        starts.push(rows.len() as u32);
        SparseMatrix::from_columns(order, order, starts, rows, values)
    }
}
