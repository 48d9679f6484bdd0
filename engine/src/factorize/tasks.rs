//! What the plan's tasks do: each block is assembled, updated and then factored.

use std::ops::Range;
use std::ptr::null;
use std::sync::atomic::Ordering::Relaxed;

use cholla_kernels::{Assembled, MAX_WIDTH, Scalar, Shape, UpdateTarget};

use super::driver::{ReadyTask, Record};
use super::pivoting::PivotResult;
use super::threshold::FrontScratch;
use super::update::is_column;
use super::workspace::Scratch;
use crate::plan::{BlockTask, Update};

impl<T: Scalar> ReadyTask<'_, T> {
    /// Factors whole panels, each in the scratch, so that L is written only once.
    pub(super) fn panels(
        self,
        panels: &Range<u32>,
        scratch: &mut Scratch<T>,
        record: &mut Record<T>,
    ) -> PivotResult<T> {
        let (plan, lanes) = (self.l.plan, self.l.kernels.lanes());
        let (row_map, operands) = (&mut scratch.row_map[..], &mut scratch.operands[..]);
        let (front, scratch) = (&mut scratch.front, &mut scratch.block[..]);
        let mut diagonal = [T::Real::ZERO; MAX_WIDTH];
        for panel in panels.start as usize..panels.end as usize {
            let info = plan.panels.infos[panel];
            if info.first_column() > self.failed_column.load(Relaxed) {
                break;
            }
            if is_column(info) && panel < self.first_kept {
                self.column(panel, row_map, (scratch, operands, front), record)?;
                continue;
            }
            let shape = info.shape();
            let stride = (shape.height + lanes - 1) & !(lanes - 1);
            let values = &mut scratch[..stride * shape.width + lanes];
            values.fill(T::ZERO);
            plan.panels.map_rows(info, 0..shape.height, row_map);
            self.assemble_panel(panel, values, stride);
            for column in 0..shape.width {
                diagonal[column] = values[column * stride + column].re();
            }
            let mut target = UpdateTarget { values, stride, columns: info.columns(), row_map };
            for &Update { source, rows } in plan.updates.list(panel) {
                self.update(&mut target, source as usize, (rows, [rows, 0]), null(), operands);
            }
            let block = Assembled { values: target.values, stride };
            if panel >= self.first_kept {
                self.keep(panel, 0..shape.height, block);
            } else if let Some(delays) = &self.delays {
                self.pivot_panel::<false>(delays, (panel, block), (row_map, front), record)?;
            } else {
                self.factor_diagonal_block::<false>(panel, (block, shape), &diagonal, record)?;
            }
        }
        Ok(())
    }

    /// Factors a panel of one column.
    #[inline(always)]
    fn column(
        &self,
        panel: usize,
        row_map: &mut [u32],
        (scratch, operands, front): (&mut [T], &mut [T], &mut FrontScratch<T>),
        record: &mut Record<T>,
    ) -> PivotResult<T> {
        let plan = self.l.plan;
        let info = plan.panels.infos[panel];
        let values = &mut scratch[..info.below() + 1];
        (values[0], row_map[info.first_column()]) = (T::ZERO, 0);
        for (index, &row) in plan.panels.below(info).iter().enumerate() {
            (values[index + 1], row_map[row as usize]) = (T::ZERO, index as u32 + 1);
        }
        self.assemble_panel(panel, values, 0);
        let (diagonal, stride) = ([values[0].re()], values.len());
        for &Update { source, rows } in plan.updates.list(panel) {
            let mut target = UpdateTarget { values, stride, columns: info.columns(), row_map };
            self.update_one_column(&mut target, (source as usize, rows), operands);
        }
        self.factor_column(panel, (values, &diagonal), (row_map, front), record)
    }

    /// Factors a panel of one column that has had all its updates. `diagonal` is that of A.
    #[inline(always)]
    fn factor_column(
        &self,
        panel: usize,
        (values, diagonal): (&[T], &[T::Real]),
        (row_map, front): (&[u32], &mut FrontScratch<T>),
        record: &mut Record<T>,
    ) -> PivotResult<T> {
        let shape = Shape { width: 1, height: values.len(), packed: false };
        let block = Assembled { values, stride: values.len() };
        if let Some(delays) = &self.delays {
            return Ok(self.pivot_panel::<true>(
                delays,
                (panel, block),
                (row_map, front),
                record,
            )?);
        }
        self.factor_diagonal_block::<true>(panel, (block, shape), diagonal, record)
    }

    #[inline(always)]
    fn assemble_panel(&self, panel: usize, values: &mut [T], stride: usize) {
        let hash = self.assemble((panel, self.l.plan.entries.range(panel)), (values, stride), Some);
        if let Some(hashes) = self.hashes {
            hashes[panel].store(hash, Relaxed);
        }
    }

    /// One task of a block. The block waits in the store between its tasks, and is factored from the scratch.
    /// A group of blocks is assembled in the scratch too.
    pub(super) fn block(
        self,
        task: &BlockTask,
        scratch: &mut Scratch<T>,
        record: &mut Record<T>,
    ) -> PivotResult<T> {
        let (plan, kernels, panel) = (self.l.plan, self.l.kernels, task.panel as usize);
        let info = plan.panels.infos[panel];
        if info.columns().end as usize > self.failed_column.load(Relaxed) {
            return Ok(());
        }
        let (rows, width) = (task.rows.start as usize..task.rows.end as usize, info.width());
        let stride = rows.len().next_multiple_of(kernels.lanes());
        // SAFETY: this task owns its blocks, and holds one borrow of each at a time.
        let waiting = |rows: &Range<usize>| unsafe { self.l.waiting_block(panel, rows) };
        let blocks = || task.blocks(info.shape().height);
        let is_group = task.assembles && !task.factors && blocks().nth(1).is_some();
        let values = if task.factors || is_group {
            &mut scratch.block[..stride * width]
        } else {
            waiting(&rows)
        };
        let first_entry = plan.entries.range(panel).start;
        let entries =
            first_entry + task.entries.start as usize..first_entry + task.entries.end as usize;
        if task.assembles {
            values.fill(T::ZERO);
            let hash = self.assemble((panel, entries.clone()), (values, stride), |row| {
                rows.contains(&row).then(|| row - rows.start)
            });
            if let Some(hashes) = self.hashes {
                hashes[panel].fetch_add(hash, Relaxed);
            }
        } else if task.factors {
            values.copy_from_slice(waiting(&rows));
        }

        plan.panels.map_rows(info, rows.clone(), &mut scratch.row_map);
        let mut target =
            UpdateTarget { values, stride, columns: info.columns(), row_map: &scratch.row_map };
        self.update_block(&mut target, task, &mut scratch.operands);
        if is_group {
            for block in blocks() {
                let (skip, own_stride) =
                    (block.start - rows.start, block.len().next_multiple_of(kernels.lanes()));
                for (to, from) in waiting(&block)
                    .chunks_exact_mut(own_stride)
                    .zip(target.values.chunks_exact(stride))
                {
                    to.copy_from_slice(&from[skip..][..own_stride]);
                }
            }
        }
        if !task.factors {
            return Ok(());
        }

        // The kernels of a narrow panel read one vector past it.
        let block = Assembled { values: &scratch.block, stride };
        let top = Shape { height: task.top_rows as usize, ..info.shape() };
        let diagonal = || {
            let mut diagonal = [T::Real::ZERO; MAX_WIDTH];
            let entries = plan.entries.items()[entries].iter();
            entries.for_each(|run| run.add_diagonal(self.a, &mut diagonal));
            diagonal
        };
        if panel >= self.first_kept {
            self.keep(panel, rows, block);
        } else if is_column(info) {
            let column = (&block.values[..rows.end], &diagonal()[..]);
            self.factor_column(panel, column, (&scratch.row_map, &mut scratch.front), record)?;
        } else if let Some(delays) = &self.delays {
            if top.height == info.shape().height {
                self.pivot_panel::<false>(
                    delays,
                    (panel, block),
                    (&scratch.row_map, &mut scratch.front),
                    record,
                )?;
            } else {
                self.pivot_block(delays, (panel, rows, top.height), scratch)?;
            }
        } else if rows.start > 0 && self.is_compressed(info) {
            self.compress(
                panel,
                rows,
                &mut scratch.block[..stride * width],
                &mut scratch.operands,
            )?;
        } else if rows.start > 0 {
            // SAFETY: this task owns the block, and waited for the panel's first one.
            let (_, factored) = unsafe { self.solve_block(panel, (rows.clone(), block), top) };
            if let Some(probe) = &record.probe {
                let below = &plan.panels.below(info)[rows.start - width..rows.end - width];
                probe.later_rows(kernels, info, factored, below);
            }
        } else {
            if self.is_compressed(info) {
                self.compensate(&mut scratch.block[..stride * width], stride);
            }
            let block = Assembled { values: &scratch.block, stride };
            self.factor_diagonal_block::<false>(panel, (block, top), &diagonal(), record)?;
        }
        Ok(())
    }
}
