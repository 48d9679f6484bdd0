//! The sweeps through a compressed panel. A block of low rank takes two products, with its weights and its
//! basis. The pieces of a team take different blocks, and each works in the buffer of its own worker.

use std::cell::Cell;

use cholla_kernels::low_rank::MAX_RANK;
use cholla_kernels::{MAX_WIDTH, Scalar};
use cholla_scheduler::Worker;

use super::sweeps::ReadySweep;
use crate::plan::{LEAST_PIECE, MOST_PIECES};
use crate::plan::{MAX_BLOCK_ROWS, PanelBlocks, PanelInfo};
use crate::store::{CompressedBlocks, StoredBlock};

/// The rows of each worker's buffer: a block's rows, its columns, and the terms of its product.
pub(super) const BLOCK_BUFFER_ROWS: usize = MAX_BLOCK_ROWS + MAX_WIDTH + MAX_RANK;

impl<'a, T: Scalar> ReadySweep<'a, T> {
    /// A panel's blocks, and the number of pieces that take them in turn.
    fn blocks(&self, panel: usize, task: usize) -> (PanelInfo, PanelBlocks<'a>, usize) {
        let (info, tasks) = (self.plan.panels.infos[panel], &self.plan.solve_tasks);
        let blocks = self.plan.clusters.as_ref().expect("the plan has clusters").blocks.of(panel);
        let is_shared = task >= tasks.leaves && tasks.list.len() > 1;
        // About a quarter of the entries are kept.
        let pieces = info.below() * info.width() / 4 * self.columns.div_ceil(4) / LEAST_PIECE;
        (info, blocks, if is_shared { pieces.min(blocks.len()).clamp(1, MOST_PIECES) } else { 1 })
    }

    /// The three parts of a worker's buffer.
    fn block_buffer(&self, worker: &Worker) -> [&[Cell<T>]; 3] {
        let first = self.block_buffers + worker.index() * BLOCK_BUFFER_ROWS;
        let parts = [
            (0, MAX_BLOCK_ROWS),
            (MAX_BLOCK_ROWS, MAX_WIDTH),
            (MAX_BLOCK_ROWS + MAX_WIDTH, MAX_RANK),
        ];
        parts.map(|(start, count)| self.rows(first + start, count))
    }

    /// Calls `visit` with each unknown of the listed rows, and with its place in a buffer.
    #[inline(always)]
    fn pair(&self, rows: &[u32], buffer: &[Cell<T>], visit: impl Fn(&Cell<T>, &Cell<T>)) {
        if self.columns == 1 {
            return rows
                .iter()
                .zip(buffer)
                .for_each(|(&row, own)| visit(&self.x[row as usize], own));
        }
        for (&row, own) in rows.iter().zip(buffer.chunks_exact(self.columns)) {
            self.rows(row as usize, 1).iter().zip(own).for_each(|(x, own)| visit(x, own));
        }
    }

    pub(super) fn forward_compressed(
        &self,
        store: &CompressedBlocks<T>,
        (panel, below): (usize, &[u32]),
        task: usize,
        worker: &Worker,
    ) {
        let ((info, blocks, pieces), kernels) = (self.blocks(panel, task), self.store.kernels);
        let (first, top) = (info.first_column(), self.store.panel(panel, info.diagonal_block()));
        kernels.forward(&self.substitution((top, &[]), 0..info.width(), first));
        worker.team(pieces, |piece, worker| {
            let ([products, _, terms], own) =
                (self.block_buffer(worker), self.rows(first, info.width()));
            for block in (piece..blocks.len()).step_by(pieces).rev() {
                // SAFETY: no task of a solve writes L.
                let StoredBlock { basis, weights, .. } = unsafe { store.get(blocks.first + block) };
                match basis {
                    None => kernels.times(weights, own, products, self.columns),
                    Some(basis) if basis.columns() == 0 => continue,
                    Some(basis) => {
                        kernels.times(weights, own, terms, self.columns);
                        kernels.times(basis, terms, products, self.columns);
                    }
                }
                self.pair(&below[blocks.rows(block)], products, |x, own| {
                    x.set(x.get() - own.get())
                });
            }
        });
    }

    pub(super) fn backward_compressed(
        &self,
        store: &CompressedBlocks<T>,
        panel: usize,
        task: usize,
        worker: &Worker,
    ) {
        let ((info, blocks, pieces), kernels) = (self.blocks(panel, task), self.store.kernels);
        let (below, buffers) = (self.plan.panels.below(info), self.buffers(worker) + MAX_WIDTH);
        // The kernel reads whole slivers.
        let pad = |buffer: &[Cell<T>], rows: usize| {
            let lanes = rows * self.columns..rows.next_multiple_of(kernels.lanes()) * self.columns;
            buffer[lanes].iter().for_each(|lane| lane.set(T::ZERO));
        };
        worker.team(pieces, |piece, worker| {
            let [unknowns, products, terms] = self.block_buffer(worker);
            let sums = self.rows(buffers + piece * MAX_WIDTH, info.width());
            sums.iter().for_each(|sum| sum.set(T::ZERO));
            for block in (piece..blocks.len()).step_by(pieces) {
                // SAFETY: no task of a solve writes L.
                let StoredBlock { basis, weights, .. } = unsafe { store.get(blocks.first + block) };
                if weights.rows() == 0 {
                    continue;
                }
                let rows = &below[blocks.rows(block)];
                self.pair(rows, unknowns, |x, own| own.set(x.get()));
                pad(unknowns, rows.len());
                let operand = basis.map_or(unknowns, |basis| {
                    kernels.adjoint_times(basis, terms, unknowns, self.columns);
                    pad(terms, basis.columns());
                    terms
                });
                kernels.adjoint_times(weights, products, operand, self.columns);
                sums.iter().zip(products).for_each(|(sum, own)| sum.set(sum.get() - own.get()));
            }
        });
        let (first, top) = (info.first_column(), self.store.panel(panel, info.diagonal_block()));
        (0..pieces)
            .for_each(|piece| self.add_rows(buffers + piece * MAX_WIDTH, first, info.width()));
        kernels.backward(&self.substitution((top, &[]), 0..info.width(), first));
    }
}
