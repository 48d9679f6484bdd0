//! What the tasks of a factorization do: assemble, gather updates, and finish.
//!
//! # Who owns what
//!
//! A block is written only by its own tasks, which the DAG chains one after another. A task reads
//! other panels only when they are its sources, which are finished and never written again: earlier
//! in the same task, or in a task that it waited for. trsm also reads the head of its panel, and
//! waits for that. A narrow panel's kernels reach one vector past its end, into the next panel of
//! the same run or the gap after the run, and so into nothing that another task writes. A panel's
//! signs go with its head.

use std::ops::Range;
use std::ptr::null;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};

use cholla_kernels::{
    Diagonal, Kernels, MAX_WIDTH, Open, Panel, Pivot, PivotRule, Pivots, ProbeStep, Shape, Signs,
    Source, Tail, Target, finish_column, prefetch, update_column, update_from_column,
};
use cholla_support::Shared;

use super::fingerprints::visit_and_hash;
use super::probe::TaskProbe;
use super::scratch::Scratch;
use super::storage::head_excess;
use crate::plan::{BlockTask, Entries, PanelInfo, Plan};
use crate::{Real, Scalar};

/// What all the tasks of one factorization share.
pub(crate) struct Run<'a, T: Scalar> {
    pub plan: &'a Plan,
    pub a: &'a [T],
    pub kernels: &'a Kernels<T>,
    pub offsets: &'a [usize],
    pub l: Shared<'a, T>,
    pub negative: Option<Shared<'a, bool>>,
    pub rule: Option<&'a PivotRule<'a, T::Real>>,
    /// The hash of each panel's entries of A, if they are wanted. They start as zeros.
    pub hashes: Option<&'a [AtomicU64]>,
    pub failed_column: AtomicUsize,
}

/// What one task learns about the matrix.
pub(crate) struct Record<'a, T: Scalar> {
    pub pivots: Pivots<T::Real>,
    pub probe: Option<TaskProbe<'a, T>>,
}

type Pivoted<T> = Result<(), Pivot<<T as Scalar>::Real>>;

/// How many entries of A, or updates, lie between a prefetch and its use.
const ENTRIES_AHEAD: usize = 24;
const UPDATES_AHEAD: usize = 3;

impl<T: Scalar> Run<'_, T> {
    /// Factors whole panels, each in the scratch, so that L is written only once.
    pub fn panels(
        &self,
        panels: &Range<u32>,
        scratch: &mut Scratch<T>,
        record: &mut Record<T>,
    ) -> Pivoted<T> {
        let (plan, lanes) = (self.plan, self.kernels.lanes());
        let (row_map, room) = (&mut scratch.row_map[..], &mut scratch.signed[..]);
        let scratch = &mut scratch.block[..];
        let mut diagonal = [T::Real::ZERO; MAX_WIDTH];
        for panel in panels.start as usize..panels.end as usize {
            let info = plan.panels.infos[panel];
            if info.first_column() > self.failed_column.load(Relaxed) {
                break;
            }
            let shape = info.shape();
            if shape.width == 1 && !shape.packed {
                self.column(panel, info, row_map, scratch, room, record)?;
                continue;
            }
            let stride = (shape.height + lanes - 1) & !(lanes - 1);
            let values = &mut scratch[..stride * shape.width + lanes];
            values.fill(T::ZERO);
            plan.panels.map_rows(info, 0..shape.height, row_map);
            self.assemble_panel(panel, values, stride);
            for column in 0..shape.width {
                diagonal[column] = values[column * stride + column].re();
            }
            let mut target = Target { values, stride, columns: info.columns(), row_map };
            for update in plan.updates.list(panel) {
                self.update(
                    &mut target,
                    update.source as usize,
                    update.rows,
                    [update.rows, 0],
                    null(),
                    room,
                );
            }
            // SAFETY: this task owns the panel and what it reaches.
            let finished = unsafe { self.l.write(self.offsets[panel], shape.reach(lanes)) };
            let open = Open { values: target.values, stride };
            self.potrf(info, (open, shape), finished, &diagonal, record)?;
        }
        Ok(())
    }

    /// Factors a panel of one column.
    #[inline(always)]
    fn column(
        &self,
        panel: usize,
        info: PanelInfo,
        row_map: &mut [u32],
        scratch: &mut [T],
        room: &mut [T],
        record: &mut Record<T>,
    ) -> Pivoted<T> {
        let plan = self.plan;
        let values = &mut scratch[..info.below() + 1];
        (values[0], row_map[info.first_column()]) = (T::ZERO, 0);
        for (place, &row) in plan.panels.below(info).iter().enumerate() {
            (values[place + 1], row_map[row as usize]) = (T::ZERO, place as u32 + 1);
        }
        self.assemble_panel(panel, values, 0);
        let diagonal = [values[0].re()];
        for update in plan.updates.list(panel) {
            let (source, rows) = (update.source as usize, update.rows);
            if plan.panels.infos[source].width() == 1 && !plan.panels.infos[source].shape().packed {
                update_column(values, row_map, self.column_tail(source, rows as usize));
            } else {
                let mut target =
                    Target { stride: values.len(), values, columns: info.columns(), row_map };
                self.update(&mut target, source, rows, [rows, 0], null(), room);
            }
        }
        // SAFETY: this task owns the panel.
        let finished = unsafe { self.l.write(self.offsets[panel], values.len()) };
        self.finish_narrow(info, &diagonal, record, |diagonal, probe| {
            finish_column(values, finished, diagonal, probe)
        })
    }

    /// One step of a block. It waits in its own part of L between steps, and is finished from the scratch.
    pub fn block(
        &self,
        task: &BlockTask,
        scratch: &mut Scratch<T>,
        record: &mut Record<T>,
    ) -> Pivoted<T> {
        let (plan, lanes, panel) = (self.plan, self.kernels.lanes(), task.panel as usize);
        let info = plan.panels.infos[panel];
        if info.columns().end as usize > self.failed_column.load(Relaxed) {
            return Ok(());
        }
        let (rows, width) = (task.rows.start as usize..task.rows.end as usize, info.width());
        let head = Shape { height: task.head as usize, ..info.shape() };
        let stride = rows.len().next_multiple_of(lanes);
        let start = self.offsets[panel]
            + if rows.start == 0 { 0 } else { Shape { height: rows.start, ..head }.len(lanes) };
        let home = || {
            let excess = if rows.start == 0 { head_excess(width, head.height, lanes) } else { 0 };
            // SAFETY: this task owns the block, and holds one borrow of it at a time.
            unsafe { self.l.write(start - excess, stride * width) }
        };
        let values = if task.finishes { &mut scratch.block[..stride * width] } else { home() };
        let first_entry = plan.entries.range(panel).start;
        let entries =
            first_entry + task.entries.start as usize..first_entry + task.entries.end as usize;
        if task.assembles {
            values.fill(T::ZERO);
            let hash = self.assemble(entries.clone(), values, rows.start, stride);
            if let Some(hashes) = self.hashes {
                hashes[panel].fetch_add(hash, Relaxed);
            }
        } else if task.finishes {
            values.copy_from_slice(home());
        }

        plan.panels.map_rows(info, rows.clone(), &mut scratch.row_map);
        let mut target =
            Target { values, stride, columns: info.columns(), row_map: &scratch.row_map };
        let updates = &plan.tasks.block_updates[task.updates.clone()];
        for (index, update) in updates.iter().enumerate() {
            if let Some(later) = updates.get(index + 2 * UPDATES_AHEAD) {
                prefetch(&plan.panels.infos[later.sources.start as usize]);
                prefetch(&self.offsets[later.sources.start as usize]);
            }
            if let Some(later) = updates.get(index + UPDATES_AHEAD) {
                self.prefetch_source(
                    later.sources.start as usize,
                    later.first_column,
                    later.rows[0],
                );
            }
            for source in update.sources.clone() {
                let next = if source + 1 < update.sources.end {
                    Some((source + 1, update.rows[0]))
                } else {
                    updates.get(index + 1).map(|next| (next.sources.start, next.rows[0]))
                };
                let upcoming = next.map_or(null(), |(next, row)| self.address(next as usize, row));
                self.update(
                    &mut target,
                    source as usize,
                    update.first_column,
                    update.rows,
                    upcoming,
                    &mut scratch.signed,
                );
            }
        }
        if !task.finishes {
            return Ok(());
        }

        let open = Open { values: target.values, stride };
        if rows.start > 0 {
            // SAFETY: this task owns the block, and waited for the head.
            let (values, finished) = unsafe {
                (
                    self.l.read(self.offsets[panel], head.len(lanes)),
                    self.l.write(start, stride * width),
                )
            };
            let (head, negative) = (Panel { shape: head, values }, self.signs(info));
            self.kernels.trsm_signed(open, rows.len(), head, negative.unwrap_or(&[]), finished);
            if let Some(probe) = &record.probe {
                let rows = &plan.panels.below(info)[rows.start - width..rows.end - width];
                probe.later_rows(self.kernels, info, finished, rows);
            }
            return Ok(());
        }
        let mut diagonal = [T::Real::ZERO; MAX_WIDTH];
        for entries in &plan.entries.items()[entries] {
            entries.for_each(self.a, |row, column, value| {
                if row == column {
                    diagonal[column] += value.re();
                }
            });
        }
        // SAFETY: this task owns the block.
        let finished = unsafe { self.l.write(start, head.len(lanes)) };
        self.potrf(info, (open, head), finished, &diagonal, record)
    }

    /// Finishes the first rows of a panel, which have this shape, and takes the probe through them.
    #[inline(always)]
    fn potrf(
        &self,
        info: PanelInfo,
        (open, shape): (Open<T>, Shape),
        finished: &mut [T],
        entries: &[T::Real],
        record: &mut Record<T>,
    ) -> Pivoted<T> {
        if !shape.packed {
            return self.finish_narrow(info, entries, record, |diagonal, probe| {
                self.kernels.potrf_with_probe(open, shape, finished, diagonal, probe)
            });
        }
        let mut diagonal = self.diagonal(info, entries, &mut record.pivots);
        self.kernels.potrf(open, shape, finished, &mut diagonal)?;
        if let Some(probe) = &mut record.probe {
            let rows = (Panel { shape, values: finished }, self.plan.panels.below(info));
            probe.first_rows(self.kernels, info, rows, &diagonal);
        }
        Ok(())
    }

    /// Calls a kernel that finishes a narrow panel, and takes the probe through it on the way.
    #[inline(always)]
    fn finish_narrow(
        &self,
        info: PanelInfo,
        entries: &[T::Real],
        record: &mut Record<T>,
        kernel: impl FnOnce(&mut Diagonal<T>, Option<&mut ProbeStep<T>>) -> Pivoted<T>,
    ) -> Pivoted<T> {
        let below = self.plan.panels.below(info);
        let mut step = record.probe.as_ref().map(|probe| probe.narrow_step(info, below));
        kernel(&mut self.diagonal(info, entries, &mut record.pivots), step.as_mut())?;
        if let (Some(squares), Some(probe)) = (step.map(|step| step.squares), &mut record.probe) {
            probe.squares += squares.to_f64();
        }
        Ok(())
    }

    /// What potrf needs to settle the pivots of a panel whose head this task is finishing.
    #[inline(always)]
    fn diagonal<'s>(
        &'s self,
        info: PanelInfo,
        entries: &'s [T::Real],
        pivots: &'s mut Pivots<T::Real>,
    ) -> Diagonal<'s, T> {
        let first_column = info.first_column();
        // SAFETY: this task owns the head.
        let negative = self.negative.map(|all| unsafe { all.write(first_column, info.width()) });
        Diagonal {
            first_column,
            entries,
            pivots,
            rule: self.rule,
            negative: negative.unwrap_or_default(),
        }
    }

    /// The signs of a panel whose head is finished, if any of them is negative.
    #[inline(always)]
    fn signs(&self, info: PanelInfo) -> Option<&[bool]> {
        // SAFETY: the head is finished.
        let negative = unsafe { self.negative?.read(info.first_column(), info.width()) };
        negative.iter().fold(false, |any, &one| any | one).then_some(negative)
    }

    /// Adds its entries of A to a whole open panel.
    #[inline(always)]
    fn assemble_panel(&self, panel: usize, values: &mut [T], stride: usize) {
        let hash = self.assemble(self.plan.entries.range(panel), values, 0, stride);
        if let Some(hashes) = self.hashes {
            hashes[panel].store(hash, Relaxed);
        }
    }

    /// Adds entries of A to an open block that starts at row `top` of its panel. Returns their hash,
    /// if that is wanted.
    #[inline(always)]
    fn assemble(&self, range: Range<usize>, block: &mut [T], top: usize, stride: usize) -> u64 {
        let all: &[Entries] = self.plan.entries.items();
        let entries = range.map(|index| {
            if let Some(later) = all.get(index + ENTRIES_AHEAD) {
                prefetch(self.a.as_ptr().wrapping_add(later.position()));
            }
            all[index]
        });
        let mut add =
            |row: usize, column: usize, value| block[column * stride + row - top] += value;
        let mut hash = 0u64;
        if self.hashes.is_some() {
            for entries in entries {
                hash = hash.wrapping_add(visit_and_hash(entries, self.a, &mut add));
            }
        } else {
            for entries in entries {
                entries.for_each(self.a, &mut add);
            }
        }
        hash
    }

    /// Applies one source. Its rows count back from its last. Only signs need the `room`.
    #[inline(always)]
    pub fn update(
        &self,
        target: &mut Target<T>,
        source: usize,
        first_column: u32,
        rows: [u32; 2],
        upcoming: *const T,
        room: &mut [T],
    ) {
        let info = self.plan.panels.infos[source];
        let (shape, below) = (info.shape(), self.plan.panels.below(info));
        if shape.width == 1
            && !shape.packed
            && rows == [first_column, 0]
            && first_column <= SHORT_COLUMN
        {
            return update_from_column(target, self.column_tail(source, first_column as usize));
        }
        // SAFETY: a source is finished, and so is what it reaches.
        let values =
            unsafe { self.l.read(self.offsets[source], shape.reach(self.kernels.lanes())) };
        let place = |from_end: u32| below.len() - from_end as usize;
        let (first_column, rows) = (place(first_column), place(rows[0])..place(rows[1]));
        let source = Source { panel: Panel { shape, values }, below, first_column, rows, upcoming };
        match self.signs(info) {
            None => self.kernels.update(target, &source),
            Some(negative) => {
                self.kernels.update_signed(target, &source, &mut Signs { negative, room })
            }
        }
    }

    /// The last `count` entries of a source that is one narrow column.
    #[inline(always)]
    fn column_tail(&self, source: usize, count: usize) -> Tail<'_, T> {
        let info = self.plan.panels.infos[source];
        let skipped = info.below() - count;
        Tail {
            // SAFETY: a source is finished.
            values: unsafe { self.l.read(self.offsets[source] + 1 + skipped, count) },
            rows: &self.plan.panels.below(info)[skipped..],
            negative: self.signs(info).is_some(),
        }
    }

    /// Fetches the start of a small source, which another task finished long ago.
    #[inline(always)]
    fn prefetch_source(&self, source: usize, first_column: u32, first_row: u32) {
        let info = self.plan.panels.infos[source];
        for from_end in [first_column, first_row] {
            prefetch(&self.plan.panels.rows[info.rows().end - from_end as usize]);
            let first = self.address(source, from_end);
            let step = if info.shape().packed { self.kernels.lanes() } else { info.below() };
            for column in 0..info.width().min(16) {
                prefetch(first.wrapping_add(column * step));
            }
        }
    }

    /// Where a row of a source starts, counting back from the last.
    #[inline(always)]
    fn address(&self, source: usize, from_end: u32) -> *const T {
        let shape = self.plan.panels.infos[source].shape();
        let index = shape.index(shape.height - from_end as usize, 0, self.kernels.lanes());
        self.l.address(self.offsets[source] + index)
    }
}

/// The most rows for which a single column's update is faster in scalars than in the kernel.
const SHORT_COLUMN: u32 = 8;
