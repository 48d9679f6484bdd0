//! Cuts an incomplete factor in blocks of rows that can be worked on side by side.
//!
//! Consecutive rows of a grid form one long chain, and whole level sets (Anderson and Saad, Int. J.
//! High Speed Comput. 1, 1989) scatter over memory. So the order is cut in *segments*, and only within
//! a segment are the rows sorted by level. The blocks are equal parts of that order. One segment can
//! begin when the first blocks of the last are done, as in a pipeline. No row passes one that it depends
//! on, so the factor is that of the order asked for.

use std::ops::Range;

use cholla_scheduler::{Dag, DagBuilder, Worker};
use cholla_support::{Counts, Shared, memory};

use super::fill::Fill;
use crate::Result;

/// The entries in a block, on average: about 30 µs of a sweep, against 1 µs to start a task.
const BLOCK_ENTRIES: usize = 1 << 15;

/// The pattern of a strict triangle, by rows.
pub(super) struct TrianglePattern {
    pub starts: Vec<u32>,
    pub columns: Vec<u32>,
}

impl TrianglePattern {
    #[inline(always)]
    pub fn range(&self, row: usize) -> Range<usize> {
        self.starts[row] as usize..self.starts[row + 1] as usize
    }

    /// The position of an entry that is in a sorted row, or of the first one after it.
    #[inline(always)]
    pub fn find(&self, row: u32, column: u32) -> usize {
        let range = self.range(row as usize);
        range.start + self.columns[range].partition_point(|&other| other < column)
    }

    /// The rows of the result are sorted.
    fn transposed(&self) -> Result<Self> {
        let order = self.starts.len() - 1;
        let mut counts = Counts::new(order)?;
        self.columns.iter().for_each(|&column| counts.count(column as usize));
        let (mut cursors, mut columns) =
            (counts.into_cursors(), memory::zeroed(self.columns.len())?);
        for row in 0..order {
            for &column in &self.columns[self.range(row)] {
                columns[cursors.next(column as usize)] = row as u32;
            }
        }
        Ok(Self { starts: cursors.into_starts(), columns })
    }
}

/// All that follows from the pattern, in the blocks' own numbering.
pub(super) struct Blocks {
    /// For each row of L, its row of A.
    pub order: Vec<u32>,
    /// For each row of A, its row of L.
    pub position: Vec<u32>,
    /// The rows in a block.
    pub side: usize,
    /// L, whose rows are sorted.
    pub lower: TrianglePattern,
    /// Where each row of L enters its diagonal block.
    pub splits: Vec<u32>,
    /// Lᴴ.
    pub upper: TrianglePattern,
    /// A task for each block.
    pub factor_dag: Dag,
    /// The same tasks going forward, and then going backward.
    pub solve_dag: Dag,
}

impl Blocks {
    pub fn new(fill: Fill, worker: &Worker) -> Result<Self> {
        let n = fill.permutation.len();
        let (mut levels, mut entries) = (memory::zeroed::<u32>(n)?, n);
        for index in 0..n {
            let next = levels[index] + 1;
            for &row in fill.column(index) {
                levels[row as usize] = levels[row as usize].max(next);
            }
            entries += fill.column(index).len();
        }
        let side = BLOCK_ENTRIES.div_ceil(entries.max(1).div_ceil(n.max(1)));
        // As many segments as blocks in each make the pipeline as wide as it can be.
        let segment = side * n.div_ceil(side).isqrt().max(1);
        let mut permuted = memory::collect(0..n as u32)?;
        let sorted = worker.map(permuted.chunks_mut(segment).collect(), |permuted, _| {
            let key = |&index: &u32| u64::from(levels[index as usize]) << 32 | u64::from(index);
            let mut keys = memory::collect(permuted.iter().map(key))?;
            keys.sort_unstable();
            permuted.iter_mut().zip(keys).for_each(|(index, key)| *index = key as u32);
            Ok(())
        });
        sorted.into_iter().collect::<Result<()>>()?;

        let (mut renumbered, mut starts) = (levels, memory::zeroed::<u32>(n + 1)?);
        for (position, &index) in permuted.iter().enumerate() {
            renumbered[index as usize] = position as u32;
            starts[position + 1] = starts[position] + fill.column(index as usize).len() as u32;
        }
        let mut columns = memory::zeroed(entries - n)?;
        let shared = Shared::new(&mut columns);
        let rows = |block: usize| block * side..n.min((block + 1) * side);
        let later_blocks = worker.map((0..n.div_ceil(side)).collect(), |block, _| {
            let (start, end) =
                (starts[rows(block).start] as usize, starts[rows(block).end] as usize);
            // SAFETY: each piece has rows of its own.
            let own = unsafe { shared.write(start, end - start) };
            let mut later = vec![false; n.div_ceil(side)];
            let given = permuted[rows(block)].iter().flat_map(|&index| fill.column(index as usize));
            for (column, &index) in own.iter_mut().zip(given) {
                *column = renumbered[index as usize];
                later[(*column / side as u32) as usize] = true;
            }
            let later = (block + 1..later.len()).filter(|&other| later[other]);
            (end - start + rows(block).len(), later.collect::<Vec<_>>())
        });
        let upper = TrianglePattern { starts, columns };

        let through = |first: &[u32], then: &[u32]| {
            memory::collect(first.iter().map(|&index| then[index as usize]))
        };
        let (given_order, given_position) = (fill.permutation.order(), fill.permutation.position());
        let (lower, (order, position)) = worker.join(
            |_| upper.transposed(),
            |_| (through(&permuted, given_order), through(given_position, &renumbered)),
        );
        let (lower, order, position, mut splits) = (lower?, order?, position?, permuted);
        worker.map(splits.chunks_mut(side).enumerate().collect(), |(block, splits), _| {
            for (split, row) in splits.iter_mut().zip(rows(block)) {
                *split = lower.find(row as u32, (block * side) as u32) as u32;
            }
        });
        let (factor_dag, solve_dag) = (dag(&later_blocks, false)?, dag(&later_blocks, true)?);
        Ok(Self { order, position, side, lower, splits, upper, factor_dag, solve_dag })
    }

    pub fn len(&self) -> usize {
        self.factor_dag.len()
    }

    pub fn rows(&self, block: usize) -> Range<usize> {
        block * self.side..self.order.len().min((block + 1) * self.side)
    }
}

/// Takes each block's entries, and the later blocks that depend on it.
fn dag(blocks: &[(usize, Vec<usize>)], and_back: bool) -> Result<Dag> {
    let (mut dag, back) = (DagBuilder::new(), blocks.len());
    for (entries, _) in blocks.iter().chain(if and_back { blocks } else { &[] }) {
        dag.add_task(*entries as f64);
    }
    for (block, (_, later)) in blocks.iter().enumerate() {
        later.iter().for_each(|&later| dag.add_edge(block, later));
        if and_back {
            dag.add_edge(block, back + block);
            later.iter().for_each(|&later| dag.add_edge(back + later, back + block));
        }
    }
    Ok(dag.build()?)
}
