//! Which panels update which: the rows of the panels, transposed. O(rows of all panels) time.

use cholla_support::{Jagged, memory};

use super::{Panels, cost};
use crate::Result;

/// A finished panel that has rows among a target's columns.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Update {
    pub source: u32,
    /// How many of the source's rows take part: its last ones, from the first such column.
    pub rows: u32,
}

/// The updates of each panel, and the work of each: its updates and its own factorization.
pub(super) fn updates(panels: &Panels, owners: &[u32]) -> Result<(Jagged<Update>, Vec<f64>)> {
    let mut starts: Vec<usize> = memory::zeroed(panels.len() + 2)?;
    for &info in &panels.infos {
        let mut last = u32::MAX;
        for &row in panels.below(info) {
            let target = owners[row as usize];
            starts[target as usize + 2] += usize::from(target != last);
            last = target;
        }
    }
    for panel in 2..starts.len() {
        starts[panel] += starts[panel - 1];
    }
    let mut items = memory::filled(starts[panels.len() + 1], Update::default())?;
    let mut work = memory::collect(
        panels.infos.iter().map(|info| cost::potrf(info.width(), info.shape().height)),
    )?;
    for (source, &info) in panels.infos.iter().enumerate() {
        let mut rows = panels.below(info);
        while let Some(&first) = rows.first() {
            let target = owners[first as usize] as usize;
            let end = panels.infos[target].columns().end;
            let columns = rows.iter().take_while(|&&row| row < end).count();
            items[starts[target + 1]] = Update { source: source as u32, rows: rows.len() as u32 };
            starts[target + 1] += 1;
            work[target] += cost::update(info.width(), cost::trapezoid(columns, rows.len()));
            rows = &rows[columns..];
        }
    }
    starts.pop();
    Ok((Jagged::from_parts(starts, items), work))
}
