//! Groups: the device's blocks. Each is consecutive panels of one supernode, with all their rows, as
//! one matrix by columns. A wide group makes deep library calls, and few of them.

use std::ops::Range;

use cholla_gpu::{Block, WIDE};
use cholla_ordering::NONE;
use cholla_support::memory;

use super::Offload;
use crate::Result;
use crate::placement::Supernode;

/// Blocks and their columns start at multiples of this many scalars, a cache line of `f64`.
pub(super) const ALIGNMENT: usize = 16;

#[derive(Default)]
pub(super) struct Group {
    pub supernode: usize,
    /// Its panels, among the gathers.
    pub gathers: Range<usize>,
    pub width: usize,
    /// Its rows, its own columns first, among the indices.
    pub rows: Range<usize>,
    /// The groups that update it, ascending.
    pub updates: Vec<GroupUpdate>,
    /// The first group that it updates, or `NONE`.
    pub first_target: u32,
}

/// A factored group that has rows among a target's columns.
#[derive(Clone, Copy)]
pub(super) struct GroupUpdate {
    pub source: usize,
    /// How many of the source's rows take part: its last ones.
    pub rows: usize,
    /// How many of those are the target's columns.
    pub columns: usize,
    /// The source's next target, or `NONE`.
    pub next_target: u32,
}

/// A block at `start`. Only one that the libraries would be given is padded.
pub(super) fn block(start: usize, rows: usize, columns: usize) -> Block {
    let stride = if rows >= WIDE { rows.next_multiple_of(ALIGNMENT) } else { rows };
    Block { start, stride, rows, columns }
}

/// The scalars to set aside for a block.
pub(super) fn padded_len(rows: usize, columns: usize) -> usize {
    block(0, rows, columns).span().next_multiple_of(ALIGNMENT)
}

/// Groups of at most `widest` columns and `largest` entries, but at least one panel.
pub(super) fn groups(offload: &Offload, widest: usize, largest: usize) -> Result<Vec<Group>> {
    let Offload { plan, split, .. } = offload;
    let mut groups: Vec<Group> = Vec::new();
    for (supernode, Supernode { gathers, rows }) in split.supernodes.iter().enumerate() {
        let mut rows = rows.clone();
        for gather in gathers.clone() {
            let width = plan.panels.infos[split.gathers[gather].panel].width();
            match groups.last_mut() {
                Some(last)
                    if last.supernode == supernode
                        && last.width + width <= widest.min(largest / last.rows.len()) =>
                {
                    last.gathers.end += 1;
                    last.width += width;
                }
                _ => {
                    let (gathers, rows) = (gather..gather + 1, rows.clone());
                    let group = Group { supernode, gathers, width, rows, ..Group::default() };
                    memory::push(&mut groups, group)?;
                }
            }
            rows.start += width;
        }
    }

    let ends = groups.iter().map(|group| split.indices[group.rows.start] + group.width as u32);
    let ends = memory::collect(ends)?;
    // Every ancestor of a group is on the device too, so each of its rows is in some group.
    let first_target = |rows: &[u32]| {
        rows.first().map_or(NONE, |&row| ends.partition_point(|&end| end <= row) as u32)
    };
    for source in 0..groups.len() {
        let mut rows = &split.indices[groups[source].rows.clone()][groups[source].width..];
        let mut target = first_target(rows);
        groups[source].first_target = target;
        while target != NONE {
            let columns = rows.partition_point(|&row| row < ends[target as usize]);
            let next_target = first_target(&rows[columns..]);
            let update = GroupUpdate { source, rows: rows.len(), columns, next_target };
            memory::push(&mut groups[target as usize].updates, update)?;
            (rows, target) = (&rows[columns..], next_target);
        }
    }
    Ok(groups)
}
