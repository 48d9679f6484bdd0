//! Which panels update which, and in what order: the rows of the panels, transposed. About
//! O(rows of all panels) time.
//!
//! All sources have one order, which depends on the tree alone. Every block of a panel takes its sources
//! in that order, so the bits of L do not depend on how the panel is cut into blocks and tasks.
//!
//! Sources low in the tree come first, in the order of memory. The others follow by their height in
//! the top of the tree, counted in columns. That is about the order in which they become ready, so a
//! block seldom waits for one source while it could apply another.

use cholla_ordering::NONE;
use cholla_support::{Counts, Jagged, memory};

use super::granularity::is_worth_sharing;
use super::{PanelInfo, Panels, cost};
use crate::Result;

/// A panel is in the top of the tree if its subtree has more than this fraction of the work. The leaf
/// subtrees of a plan for 256 workers are about that small.
const TOP_FRACTION: f64 = 1.0 / 1024.0;

/// A factored panel that has rows among a target's columns.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Update {
    pub source: u32,
    /// How many of the source's rows take part: its last ones, from the first such column.
    pub rows: u32,
}

impl Update {
    /// The source's rows that take part.
    pub fn source_rows(self, panels: &Panels) -> &[u32] {
        let below = panels.below(panels.infos[self.source as usize]);
        &below[below.len() - self.rows as usize..]
    }

    /// The width of the source, and how many of the target's columns it updates.
    pub fn size(self, panels: &Panels, target: PanelInfo) -> (usize, usize) {
        let columns = self.source_rows(panels).partition_point(|&row| row < target.columns().end);
        (panels.infos[self.source as usize].width(), columns)
    }
}

/// The updates of each panel; the work of each, which is its updates and its own factorization; and the panels in the top
/// of the tree with their heights.
type Found = (Jagged<Update>, Vec<f64>, Vec<(u32, u32)>);

pub(super) fn updates(panels: &Panels, parents: &[u32], owners: &[u32]) -> Result<Found> {
    let mut counts = Counts::<usize>::new(panels.len())?;
    for &info in &panels.infos {
        let mut last = NONE;
        for &row in panels.below(info) {
            let target = owners[row as usize];
            counts.add(target as usize, usize::from(target != last));
            last = target;
        }
    }
    let mut cursors = counts.into_cursors();
    let mut items = memory::filled(cursors.total(), Update::default())?;
    let mut work = memory::collect(
        panels.infos.iter().map(|info| cost::potrf(info.width(), info.shape().height)),
    )?;
    for (source, &info) in panels.infos.iter().enumerate() {
        let mut rows = panels.below(info);
        while let Some(&first) = rows.first() {
            let target = owners[first as usize] as usize;
            let end = panels.infos[target].columns().end;
            let columns = rows.iter().take_while(|&&row| row < end).count();
            items[cursors.next(target)] = Update { source: source as u32, rows: rows.len() as u32 };
            work[target] += cost::update(info.width(), cost::trapezoid(columns, rows.len()));
            rows = &rows[columns..];
        }
    }
    let (starts, heights) = (cursors.into_starts(), heights(panels, parents, &work)?);
    let (mut later, mut top) = (Vec::new(), Vec::new());
    for panel in (0..heights.len()).filter(|&panel| heights[panel] > 0) {
        memory::push(&mut top, (panel as u32, heights[panel]))?;
        let (updates, mut low) = (&mut items[starts[panel]..starts[panel + 1]], 0);
        for index in 0..updates.len() {
            let update = updates[index];
            if heights[update.source as usize] > 0 {
                memory::push(&mut later, update)?;
            } else {
                (updates[low], low) = (update, low + 1);
            }
        }
        later.sort_unstable_by_key(|update| (heights[update.source as usize], update.source));
        updates[low..].copy_from_slice(&later);
        later.clear();
    }
    Ok((Jagged::from_parts(starts, items), work, top))
}

/// For each panel in the top of the tree, the most columns of that top on a path that ends with the
/// panel. The others have zero. A problem that is one task has no top, and gets an empty list.
fn heights(panels: &Panels, parents: &[u32], work: &[f64]) -> Result<Vec<u32>> {
    let total: f64 = work.iter().sum();
    if !is_worth_sharing(total, panels.len()) {
        return Ok(Vec::new());
    }
    let subtree = super::subtrees::subtree_weights(parents, work)?;
    let mut heights: Vec<u32> = memory::zeroed(panels.len())?;
    for panel in (0..panels.len()).filter(|&panel| subtree[panel] > TOP_FRACTION * total) {
        heights[panel] += panels.infos[panel].width() as u32;
        if parents[panel] != NONE {
            heights[parents[panel] as usize] = heights[parents[panel] as usize].max(heights[panel]);
        }
    }
    Ok(heights)
}
