//! Which panels a change to some columns of A makes stale, and what it takes to factor them again.
//!
//! A left-looking panel depends on its own entries of A and on its descendants, so only the panels
//! that hold a changed entry, and their ancestors, are stale.

use cholla_support::memory;

use crate::Result;
use crate::plan::{Plan, WorkDone, trapezoid};

/// The panels in which entries of these ascending rows and columns of A land. Those left of the
/// diagonal land in panels that update the column's own.
pub(crate) fn panels_with_entries(plan: &Plan, changed: &[u32]) -> Result<Vec<usize>> {
    let panels = &plan.panels;
    let (mut found, mut sources) =
        (memory::collect(changed.iter().map(|&column| panels.holding(column)))?, Vec::new());
    found.dedup();
    for &panel in &found {
        let updates = plan.updates.list(panel);
        memory::reserve(&mut sources, updates.len())?;
        sources.extend(updates.iter().map(|update| update.source as usize));
    }
    sources.sort_unstable();
    sources.dedup();
    for source in sources {
        let is_changed =
            |row| changed.binary_search(&panels.row(panels.infos[source], row)).is_ok();
        if plan.entries.list(source).iter().any(|entries| entries.rows().any(is_changed)) {
            memory::push(&mut found, source)?;
        }
    }
    Ok(found)
}

/// What it takes to factor these panels, with the updates that they gather.
pub(crate) fn work_of(plan: &Plan, panels: &mut dyn Iterator<Item = usize>) -> WorkDone {
    let mut work = WorkDone::default();
    for panel in panels {
        let info = plan.panels.infos[panel];
        let (width, below) = (info.width() as f64, info.below() as f64);
        work.columns += info.width();
        work.flops += width * width * (width / 3.0 + below);
        for update in plan.updates.list(panel) {
            let (depth, columns) = update.size(&plan.panels, info);
            work.flops += 2.0 * depth as f64 * trapezoid(columns, update.rows as usize);
        }
    }
    work
}
