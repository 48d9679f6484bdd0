//! Partition refinement. It reorders the columns inside each supernode so that its descendants' rows
//! form long runs, which changes no block's size: Jacquelin, Ng and Peyton, SIAM Workshop on
//! Combinatorial Scientific Computing (2018), and arXiv 2409.13090. Time in proportion to the lists of
//! rows.
//!
//! The columns start as one part for each supernode. Each list of rows, the costliest first, splits
//! every part into the columns that it holds and the rest. Parts never move afterwards, so a later
//! list cannot break an earlier one's runs.

use std::cmp::Reverse;
use std::ops::Range;

use cholla_scheduler::Worker;
use cholla_support::Jagged;
use cholla_support::memory::{self, OutOfMemory};

use crate::NONE;
use crate::pieces::{self, GRANULARITY};

/// The shortest list that is worth its time before so many factorizations. A list of h rows takes about 15·h ns, and
/// saves a share of its h²/2 scattered sums. One of under 8 rows cannot form long runs.
pub(super) fn fewest_rows(reuse: usize) -> usize {
    (40 / reuse.max(1)).max(8)
}

/// Ranges of supernodes, which depend on the tree alone, are refined in parallel. A range that holds
/// the root reads all lists, so many more would cost more than they save.
const MOST_RANGES: usize = 8;

#[derive(Clone, Copy)]
struct Column {
    position: u32,
    part: u32,
}

#[derive(Clone, Copy)]
struct Part {
    start: u32,
    end: u32,
    /// How many of its columns the current list holds.
    held: u32,
    /// While it is split: the new part for the held columns, and the next position to give them.
    new_part: u32,
    cursor: u32,
}

impl Part {
    fn new(start: u32, end: u32) -> Self {
        Self { start, end, held: 0, new_part: NONE, cursor: 0 }
    }
}

/// Columns and positions count from `first`.
struct Refiner {
    first: u32,
    columns: Vec<Column>,
    /// The column at each position.
    column_at: Vec<u32>,
    parts: Vec<Part>,
    /// The start and the index of each part that the current list meets.
    touched: Vec<(u32, u32)>,
}

/// The new position of each column. Those from `first_fixed` on stay where they are. Only lists
/// of at least the `fewest` rows count.
pub(super) fn new_positions(
    first_columns: &[u32],
    first_descendants: &[u32],
    rows: &Jagged<u32>,
    first_fixed: usize,
    fewest: usize,
    worker: &Worker,
) -> Result<Vec<u32>, OutOfMemory> {
    let mut positions = memory::collect(0..first_columns[rows.len()])?;
    if (0..rows.len()).all(|supernode| rows.range(supernode).len() < fewest) {
        return Ok(positions);
    }
    let movable = first_columns[1..].partition_point(|&end| end as usize <= first_fixed);
    let count = (rows.starts()[movable] / (2 * GRANULARITY)).clamp(1, MOST_RANGES);
    let ranges = pieces::cut(movable, count, |supernode| rows.starts()[supernode] + supernode);
    let refine = |targets: Range<usize>, positions: &mut [u32]| {
        // The lists that reach a supernode are those of its descendants.
        let first =
            first_descendants[targets.clone()].iter().min().map_or(targets.end, |&s| s as usize);
        let sources = costliest_first(first..targets.end, first_columns, rows, fewest)?;
        if !sources.is_empty() {
            let mut refiner = Refiner::new(&first_columns[targets.start..=targets.end])?;
            sources.iter().for_each(|&source| refiner.split_by(rows.list(source as usize)));
            for (position, column) in positions.iter_mut().zip(&refiner.columns) {
                *position = refiner.first + column.position;
            }
        }
        Ok(())
    };
    let first_column = |supernode: usize| first_columns[supernode] as usize;
    let refined = pieces::map_parts(&ranges, &mut positions, first_column, worker, refine);
    refined.into_iter().collect::<Result<(), OutOfMemory>>()?;
    Ok(positions)
}

/// Those of `supernodes` with enough rows, by the magnitude of their updates' operation count.
/// Those of one magnitude go from the root down, which also reads memory in order.
fn costliest_first(
    supernodes: Range<usize>,
    first_columns: &[u32],
    rows: &Jagged<u32>,
    fewest: usize,
) -> Result<Vec<u32>, OutOfMemory> {
    let mut tall: Vec<u32> = memory::zeroed(supernodes.len() + 1)?;
    let mut count = 0;
    for supernode in supernodes.rev() {
        tall[count] = supernode as u32;
        count += usize::from(rows.range(supernode).len() >= fewest.max(2));
    }
    let class = |supernode: u32| {
        let supernode = supernode as usize;
        let width = u64::from(first_columns[supernode + 1] - first_columns[supernode]);
        let height = rows.range(supernode).len() as u64;
        (height * height).saturating_mul(width).leading_zeros() as usize
    };
    let pairs = tall[..count].iter().map(|&supernode| (class(supernode), supernode));
    Ok(Jagged::grouped(u64::BITS as usize + 1, pairs)?.into_parts().1)
}

impl Refiner {
    /// For the supernodes between these columns.
    fn new(first_columns: &[u32]) -> Result<Self, OutOfMemory> {
        let first = first_columns[0];
        let count = first_columns[first_columns.len() - 1] - first;
        let mut columns = memory::with_capacity(count as usize)?;
        let mut parts = memory::with_capacity(count as usize)?;
        for ends in first_columns.windows(2) {
            let (start, end, part) = (ends[0] - first, ends[1] - first, parts.len() as u32);
            columns.extend((start..end).map(|position| Column { position, part }));
            parts.push(Part::new(start, end));
        }
        let (column_at, touched) =
            (memory::collect(0..count)?, memory::with_capacity(count as usize)?);
        Ok(Self { first, columns, column_at, parts, touched })
    }

    fn split_by(&mut self, rows: &[u32]) {
        let Self { first, columns, column_at, parts, touched } = self;
        let count = column_at.len() as u32;
        let rows = rows.iter().map(|row| row.wrapping_sub(*first)).filter(|&row| row < count);
        touched.clear();
        for row in rows.clone() {
            let index = columns[row as usize].part;
            let part = &mut parts[index as usize];
            if part.held == 0 {
                touched.push((part.start, index));
            }
            part.held += 1;
        }
        let is_cut = |part: &Part| part.held < part.end - part.start;
        let any_cut = touched.iter().any(|&(_, index)| is_cut(&parts[index as usize]));
        if any_cut {
            touched.sort_unstable_by_key(|&(start, _)| Reverse(start));
            // Where the run of held columns to the right of the present part starts.
            let mut run_start = NONE;
            for &(start, index) in touched.iter() {
                let new_part = parts.len() as u32;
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
                (part.new_part, part.cursor, run_start) = (new_part, held.start, held.start);
                parts.push(held);
            }
            for row in rows {
                let Column { position, part } = columns[row as usize];
                let part = &mut parts[part as usize];
                if part.new_part != NONE {
                    let displaced = std::mem::replace(&mut column_at[part.cursor as usize], row);
                    column_at[position as usize] = displaced;
                    columns[displaced as usize].position = position;
                    columns[row as usize] = Column { position: part.cursor, part: part.new_part };
                    part.cursor += 1;
                }
            }
        }
        for &(_, index) in touched.iter() {
            let part = &mut parts[index as usize];
            (part.held, part.new_part) = (0, NONE);
        }
    }
}
