//! The tasks that store a block of a compressed factor. The block is compressed as soon as it has had all its
//! updates, and before trsm, which then has only as many rows to solve for as the rank. So what is dropped
//! is a change of the matrix itself, of at most the tolerance in each block.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use cholla_kernels::low_rank::{self, LowRank, MAX_RANK, squares};
use cholla_kernels::{Assembled, Real, Scalar, drop_negligible};

use super::driver::ReadyTask;
use super::low_rank_update::GATHERED_LEN;
use crate::Result;
use crate::plan::{MAX_BLOCK_ROWS, PanelInfo, RowBlocks};
use crate::store::{Allowance, CompressedBlocks};

/// The scalars of a worker's workspace for compressing a block, and for its updates before that.
pub(super) const OPERANDS_LEN: usize = {
    let compressing = low_rank::workspace_len(MAX_BLOCK_ROWS);
    if compressing > GATHERED_LEN { compressing } else { GATHERED_LEN }
};

/// The shift of the diagonal, over the tolerance. An elastic beam loses its definiteness with 0.03 and keeps it with
/// 0.1, and with 1 it takes 1.7 times the iterations. A shift that guaranteed definiteness (Ajiz and Jennings, Int. J.
/// Numer. Methods Eng. 20, 1984) would be the sum of the norms of all that is dropped from a row, which is far more.
const COMPENSATION: f64 = 0.2;

/// What the tasks of a compressed factorization share.
pub(crate) struct Compression<'a> {
    /// The most that is dropped from a block, in the Frobenius norm.
    pub tolerance: f64,
    pub allowance: Allowance<'a>,
    /// The operations on the blocks so far.
    pub operations: AtomicU64,
}

impl<'a, T: Scalar> ReadyTask<'a, T> {
    /// Whether this run keeps a panel's rows in blocks.
    #[inline(always)]
    pub(super) fn is_compressed(&self, info: PanelInfo) -> bool {
        info.is_cluster() && self.compression.is_some()
    }

    /// The parts of a compressed factorization.
    #[inline(always)]
    pub(super) fn compressed(
        &self,
    ) -> (&'a Compression<'a>, &'a RowBlocks, &'a CompressedBlocks<T>) {
        let (Some(compression), Some(clusters), Some(store)) =
            (self.compression, &self.l.plan.clusters, self.l.compressed)
        else {
            unreachable!("only a compressed factorization has these tasks")
        };
        (compression, &clusters.blocks, store)
    }

    /// Shifts the diagonal block of a cluster, to make up for what is dropped from its rows and columns.
    pub(super) fn compensate(&self, values: &mut [T], stride: usize) {
        let shift = T::from_f64(COMPENSATION * self.compressed().0.tolerance);
        values.iter_mut().step_by(stride + 1).for_each(|entry| *entry += shift);
    }

    /// Compresses and stores the task's block, which has these `rows` of its panel.
    pub(super) fn compress(
        &self,
        panel: usize,
        rows: Range<usize>,
        values: &mut [T],
        workspace: &mut [T],
    ) -> Result<()> {
        let ((compression, blocks, store), kernels) = (self.compressed(), self.l.kernels);
        let (shape, lanes, blocks) =
            (self.l.plan.panels.infos[panel].shape(), kernels.lanes(), blocks.of(panel));
        let index = blocks.first + blocks.holding(shape.height - rows.start);
        let (width, rows, stride) = (shape.width, rows.len(), values.len() / shape.width);
        // At a greater rank the product would have more entries than the block.
        let limits = (compression.tolerance, (rows * width / (rows + width)).min(MAX_RANK));
        let (found, operations) = low_rank::compress(kernels, (values, stride), limits, workspace);
        compression.operations.fetch_add(operations as u64, Relaxed);
        let rank = found.as_ref().map(|found| found.rank);
        // SAFETY: the task owns the block.
        let parts = unsafe { store.allocate(index, [rows, width], rank, &compression.allowance)? };
        let Some(LowRank { rank, left, right }) = found else {
            parts.weights.copy_from_slice(values);
            return Ok(());
        };
        let padded = rank.next_multiple_of(lanes);
        parts.weights.fill(T::ZERO);
        for (term, (left, right)) in
            left.chunks_exact(stride).zip(right.chunks_exact(width)).enumerate()
        {
            for (sliver, entries) in left.chunks_exact(lanes).enumerate() {
                let to = &mut parts.basis[(sliver * rank + term) * lanes..][..lanes];
                to.iter_mut()
                    .zip(entries)
                    .for_each(|(to, &from)| *to = drop_negligible(from, self.negligible));
            }
            let weights = parts.weights[term..].iter_mut().step_by(padded);
            weights.zip(right).for_each(|(to, from)| *to = from.conj());
            parts.tails[term] = T::from_real(squares(left));
        }
        Ok(())
    }

    /// trsm on the weights of the task's block.
    pub(super) fn solve_compressed(&self, panel: usize, block: usize, scratch: &mut [T]) {
        let ((compression, blocks, store), kernels) = (self.compressed(), self.l.kernels);
        let (info, lanes) = (self.l.plan.panels.infos[panel], kernels.lanes());
        if info.columns().end as usize > self.failed_column.load(Relaxed) {
            return;
        }
        // SAFETY: the task owns the block, and has waited for the diagonal block.
        let (parts, top) = unsafe {
            (
                store.parts(blocks.of(panel).first + block),
                self.l.panel(panel, info.diagonal_block()),
            )
        };
        let (values, width) = (&mut scratch[..parts.weights.len()], info.width());
        values.copy_from_slice(parts.weights);
        let assembled = Assembled { values, stride: values.len() / width };
        kernels.trsm(assembled, parts.depth, top, &[], self.negligible, parts.weights);
        compression.operations.fetch_add((parts.depth * width * width) as u64, Relaxed);

        let mut lengths = [T::Real::ZERO; MAX_RANK];
        let slivers =
            parts.weights.chunks_exact(width * lanes).take(parts.tails.len().div_ceil(lanes));
        for (sliver, lengths) in slivers.zip(lengths.chunks_mut(lanes)) {
            for column in sliver.chunks_exact(lanes) {
                lengths
                    .iter_mut()
                    .zip(column)
                    .for_each(|(sum, &entry)| *sum += (entry * entry.conj()).re());
            }
        }
        let mut sum = T::Real::ZERO;
        for (tail, length) in parts.tails.iter_mut().zip(lengths).rev() {
            sum += tail.re() * length;
            *tail = T::from_real(sum.sqrt());
        }
    }
}
