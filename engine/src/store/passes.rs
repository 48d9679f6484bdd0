//! Work that goes once through all the panels, and so needs only some of them in memory at a time.

use cholla_kernels::{Real, Scalar, Shape};

use super::PanelStore;
use super::ranks::before_row;
use crate::{Error, Result};

impl<T: Scalar> PanelStore<T> {
    /// Calls `visit(row, column, entry)` for the stored entries of L, column after column.
    pub fn for_each_entry(&self, visit: &mut impl FnMut(usize, usize, T)) -> Result<()> {
        let panels = &self.plan.panels;
        self.read_all(&mut |l, run| {
            for (panel, &info) in run.clone().zip(&panels.infos[run]) {
                let panel = l.panel(panel, info.shape());
                for column in 0..info.width() {
                    for row in column..info.shape().height {
                        let entry = panel.entry(row, column, self.kernels.lanes());
                        visit(panels.row(info, row) as usize, info.first_column() + column, entry);
                    }
                }
            }
            Ok(())
        })
    }

    /// Calls `take` with each column as it is stored, from its diagonal down, in the order of their elimination. `buffer`
    /// must hold the longest.
    pub fn export<E: From<Error>>(
        &self,
        buffer: &mut [T],
        take: &mut dyn FnMut(&[T]) -> Result<(), E>,
    ) -> Result<(), E> {
        self.read_all(&mut |l, run| {
            for columns in l.columns(run) {
                for column in 0..columns.l.shape.width {
                    let buffer = &mut buffer[..columns.l.shape.height - column];
                    let rows = buffer.iter_mut().zip(column..);
                    rows.for_each(|(to, row)| *to = columns.stored(row, column));
                    take(buffer)?;
                }
            }
            Ok(())
        })
    }

    /// The inverse of [`export`](Self::export), for a factor without threshold pivoting.
    pub(crate) fn import<E: From<Error>>(
        &mut self,
        buffer: &mut [T],
        fill: &mut dyn FnMut(&mut [T]) -> Result<(), E>,
    ) -> Result<(), E> {
        self.change_all(true, &|_| true, &mut |l, run| {
            for panel in run {
                let (shape, lanes) = (l.plan.panels.infos[panel].shape(), l.kernels.lanes());
                // SAFETY: this call owns the panel.
                let values = unsafe { l.rows_mut(panel, shape, 0) };
                // The padding of a packed panel must be zero, and memory that another segment has had is not.
                values[..if l.disk.is_some() { shape.len(lanes) } else { 0 }].fill(T::ZERO);
                for column in 0..shape.width {
                    let buffer = &mut buffer[..shape.height - column];
                    fill(buffer)?;
                    let rows = buffer.iter().zip(column..);
                    rows.for_each(|(&from, row)| values[shape.index(row, column, lanes)] = from);
                }
            }
            Ok(())
        })
    }

    /// Divides each row of L by the scale of the row of A that it stands for.
    pub(crate) fn divide_rows(&mut self, scales: &[f64]) -> Result<()> {
        self.change_all(false, &|_| true, &mut |l, run| {
            let (plan, lanes) = (l.plan, l.kernels.lanes());
            for (panel, &info) in run.clone().zip(&plan.panels.infos[run]) {
                let shape = info.shape();
                let on_rank = plan
                    .rank
                    .iter()
                    .flat_map(|own| own.owners.blocks_of(own.group.rank(), panel, shape));
                for rows in on_rank.chain(plan.rank.is_none().then_some(0..shape.height)) {
                    // SAFETY: this call owns the panel.
                    let values = unsafe {
                        l.rows_mut(panel, Shape { height: rows.end, ..shape }, rows.start)
                    };
                    let skipped = before_row(shape, rows.start, lanes);
                    for row in rows {
                        let scale = scales[plan.row_of(plan.panels.row(info, row) as usize)];
                        let [up, down] = [scale, 1.0 / scale].map(T::Real::nearest);
                        for column in 0..if scale == 1.0 { 0 } else { shape.width.min(row + 1) } {
                            let entry = &mut values[shape.index(row, column, lanes) - skipped];
                            *entry = entry.scale(if column == row { up } else { down });
                        }
                    }
                }
            }
            Ok(())
        })
    }

    /// Makes some pivots null, which fixes their unknowns at zero. They ascend, and each is given by its planned panel and
    /// its place among all that were eliminated there.
    pub(crate) fn set_null(&mut self, pivots: &[(usize, usize)]) -> Result<()> {
        let before = |end: usize| pivots.partition_point(|&(panel, _)| panel < end);
        self.change_all(false, &|run| before(run.start) < before(run.end), &mut |l, run| {
            for &(panel, column) in &pivots[before(run.start)..before(run.end)] {
                // SAFETY: this call owns the panel, and no task runs.
                unsafe { l.set_null(panel, column) };
            }
            Ok(())
        })
    }
}
