//! Reorders the columns inside each supernode so that its descendants' rows form long runs, which
//! changes no block's size: Jacquelin, Ng and Peyton, SIAM Workshop on Combinatorial Scientific
//! Computing (2018), and arXiv 2409.13090. Time in proportion to the lists of rows.
//!
//! The columns start as one part for each supernode. Each list of rows, the costliest first, splits
//! every part into the columns that it holds and the rest. Parts never move afterwards, so a later
//! list cannot break an earlier one's runs.

use std::cmp::Reverse;

use cholla_scheduler::memory::{self, OutOfMemory};

use crate::pieces::counts_to_starts;
use crate::{Jagged, NONE};

#[derive(Clone, Copy)]
struct Column {
    place: u32,
    /// `NONE` once the column's place is final.
    part: u32,
}

#[derive(Clone, Copy)]
struct Part {
    start: u32,
    end: u32,
    /// How many of its columns the current list holds.
    held: u32,
    /// While it is split: the new part for the held columns, and the next place to give them.
    heir: u32,
    cursor: u32,
}

impl Part {
    fn new(start: u32, end: u32) -> Self {
        Self { start, end, held: 0, heir: NONE, cursor: 0 }
    }
}

struct Refiner {
    columns: Vec<Column>,
    /// The column at each place.
    occupants: Vec<u32>,
    parts: Vec<Part>,
    /// The start and the index of each part that the current list meets.
    touched: Vec<(u32, u32)>,
}

/// The new place of each column. Those from `first_fixed` on stay where they are.
pub(super) fn places(
    first_columns: &[u32],
    rows: &Jagged<u32>,
    first_fixed: usize,
) -> Result<Vec<u32>, OutOfMemory> {
    let count = first_columns[rows.len()];
    let mut refiner = Refiner {
        columns: memory::collect((0..count).map(|place| Column { place, part: NONE }))?,
        occupants: memory::collect(0..count)?,
        parts: memory::with_capacity(count as usize)?,
        touched: memory::with_capacity(count as usize)?,
    };
    for ends in first_columns.windows(2).filter(|ends| ends[1] as usize <= first_fixed) {
        for column in &mut refiner.columns[ends[0] as usize..ends[1] as usize] {
            column.part = refiner.parts.len() as u32;
        }
        refiner.parts.push(Part::new(ends[0], ends[1]));
    }
    for supernode in costliest_first(first_columns, rows)? {
        refiner.split_by(rows.list(supernode as usize));
    }
    memory::collect(refiner.columns.iter().map(|column| column.place))
}

/// The supernodes by the magnitude of their updates' operation count. Those of one magnitude go
/// from the root down, which also reads memory in order.
fn costliest_first(first_columns: &[u32], rows: &Jagged<u32>) -> Result<Vec<u32>, OutOfMemory> {
    let class = |supernode: usize| {
        let width = u64::from(first_columns[supernode + 1] - first_columns[supernode]);
        let height = rows.range(supernode).len() as u64;
        (height * height).saturating_mul(width).leading_zeros() as usize
    };
    let mut cursors = [0; u64::BITS as usize + 1];
    (0..rows.len()).for_each(|supernode| cursors[class(supernode)] += 1);
    counts_to_starts(&mut cursors);
    let mut sorted = memory::zeroed(rows.len())?;
    for supernode in (0..rows.len()).rev() {
        let cursor = &mut cursors[class(supernode)];
        sorted[*cursor as usize] = supernode as u32;
        *cursor += 1;
    }
    Ok(sorted)
}

impl Refiner {
    fn split_by(&mut self, rows: &[u32]) {
        let Self { columns, occupants, parts, touched } = self;
        touched.clear();
        for &row in rows {
            let index = columns[row as usize].part;
            if let Some(part) = parts.get_mut(index as usize) {
                if part.held == 0 {
                    touched.push((part.start, index));
                }
                part.held += 1;
            }
        }
        let is_cut = |part: &Part| part.held < part.end - part.start;
        let any_cut = touched.iter().any(|&(_, index)| is_cut(&parts[index as usize]));
        if any_cut {
            touched.sort_unstable_by_key(|&(start, _)| Reverse(start));
            // Where the run of held columns to the right of the present part starts.
            let mut run_start = NONE;
            for &(start, index) in touched.iter() {
                let heir = parts.len() as u32;
                let part = &mut parts[index as usize];
                if !is_cut(part) {
                    run_start = start;
                    continue;
                }
                // The held columns join that run if they can, and otherwise may start the next.
                let held = if run_start == part.end {
                    part.end -= part.held;
                    Part::new(part.end, run_start)
                } else {
                    part.start += part.held;
                    Part::new(start, part.start)
                };
                (part.heir, part.cursor, run_start) = (heir, held.start, held.start);
                parts.push(held);
            }
            for &row in rows {
                let Column { place, part } = columns[row as usize];
                if let Some(part) = parts.get_mut(part as usize).filter(|part| part.heir != NONE) {
                    let displaced = std::mem::replace(&mut occupants[part.cursor as usize], row);
                    occupants[place as usize] = displaced;
                    columns[displaced as usize].place = place;
                    columns[row as usize] = Column { place: part.cursor, part: part.heir };
                    part.cursor += 1;
                }
            }
        }
        for &(_, index) in touched.iter() {
            let part = &mut parts[index as usize];
            (part.held, part.heir) = (0, NONE);
        }
    }
}
