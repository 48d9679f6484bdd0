//! The numeric factorization: left-looking and supernodal, by following the plan.
//!
//! # Who owns what
//!
//! A block is written only by its own tasks, which the DAG chains one after another. A task reads
//! other panels only when they are its sources, which are finished and never written again: earlier
//! in the same task, or in a task that it waited for. trsm also reads the head of its panel, and
//! waits for that. A narrow panel's kernels reach one vector past its end, into the next panel of
//! the same run or the gap after the run, and so into nothing that another task writes.
//!
//! # Failure
//!
//! A bad pivot does not stop the DAG. It lowers a bound, and panels past that bound are skipped. No
//! panel before it depends on them, so the pivot reported is the first in elimination order.

use std::ops::Range;
use std::ptr::null;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Mutex, PoisonError};

use cholla_kernels::{
    Diagonal, Kernels, MAX_WIDTH, Open, Panel, Pivot, Pivots, Shape, Source, Target, finish_column,
    prefetch, update_column, update_from_column,
};
use cholla_scheduler::{Executor, RunOptions, Worker};

use super::buffer::Shared;
use super::scratch::Scratch;
pub(crate) use super::scratch::Workspace;
use super::storage::{Storage, head_excess};
use crate::plan::{BlockTask, Entries, PanelInfo, Plan, Task};
use crate::{Result, Scalar};

/// What became of the pivots.
#[derive(Clone, Copy)]
pub(crate) struct Outcome<R> {
    pub pivots: Pivots<R>,
    pub failure: Option<Pivot<R>>,
}

/// Factors the matrix with these values into `storage`.
pub(crate) fn factor<T: Scalar>(
    plan: &Plan,
    a: &[T],
    storage: &mut Storage<T>,
    workspace: &Workspace<T>,
    executor: &Executor,
    options: RunOptions,
) -> Result<Outcome<T::Real>> {
    if !options.serial {
        workspace.prepare(plan)?;
    }
    let factorization = Factorization::new(plan, a, storage, workspace);
    executor.run(&plan.tasks.dag, options, |task, worker| factorization.task(task, worker))?;
    Ok(factorization.outcome())
}

/// One factorization under way. Whoever holds it calls each task once, as the plan's DAG allows.
pub(crate) struct Factorization<'a, T: Scalar> {
    pub run: Run<'a, T>,
    pub workspace: &'a Workspace<T>,
    outcome: Mutex<Outcome<T::Real>>,
}

impl<'a, T: Scalar> Factorization<'a, T> {
    pub fn new(
        plan: &'a Plan,
        a: &'a [T],
        storage: &'a mut Storage<T>,
        workspace: &'a Workspace<T>,
    ) -> Self {
        let run = Run {
            plan,
            a,
            kernels: storage.kernels,
            offsets: &storage.offsets,
            l: Shared::new(&mut storage.values),
            failed_column: AtomicUsize::new(usize::MAX),
        };
        let outcome = Mutex::new(Outcome { pivots: Pivots::default(), failure: None });
        Self { run, workspace, outcome }
    }

    pub fn task(&self, task: usize, worker: &Worker) -> Result<()> {
        self.perform(&self.run.plan.tasks.list[task], worker)
    }

    pub fn perform(&self, task: &Task, worker: &Worker) -> Result<()> {
        let run = &self.run;
        let scratch = &mut *self.workspace.scratch(worker.index(), run.plan)?;
        let mut pivots = Pivots::default();
        let result = match task {
            Task::Panels(bundle) => {
                bundle.runs.iter().try_for_each(|panels| run.panels(panels, scratch, &mut pivots))
            }
            Task::Block(block) => run.block(block, scratch, &mut pivots),
            Task::Join => return Ok(()),
        };
        let mut outcome = self.outcome.lock().unwrap_or_else(PoisonError::into_inner);
        outcome.pivots.merge(pivots);
        if let Err(pivot) = result
            && pivot.column < run.failed_column.fetch_min(pivot.column, Relaxed)
        {
            outcome.failure = Some(pivot);
        }
        Ok(())
    }

    pub fn outcome(self) -> Outcome<T::Real> {
        self.outcome.into_inner().unwrap_or_else(PoisonError::into_inner)
    }
}

pub(crate) struct Run<'a, T: Scalar> {
    pub plan: &'a Plan,
    pub a: &'a [T],
    pub kernels: &'a Kernels<T>,
    pub offsets: &'a [usize],
    pub l: Shared<'a, T>,
    pub failed_column: AtomicUsize,
}

type Pivoted<T> = Result<(), Pivot<<T as Scalar>::Real>>;

/// How many entries of A, or updates, lie between a prefetch and its use.
const ENTRIES_AHEAD: usize = 24;
const UPDATES_AHEAD: usize = 3;

impl<T: Scalar> Run<'_, T> {
    /// Factors whole panels, each in the scratch, so that L is written only once.
    fn panels(
        &self,
        panels: &Range<u32>,
        scratch: &mut Scratch<T>,
        pivots: &mut Pivots<T::Real>,
    ) -> Pivoted<T> {
        let (plan, lanes) = (self.plan, self.kernels.lanes());
        let (row_map, scratch) = (&mut scratch.row_map[..], &mut scratch.block[..]);
        let mut diagonal = [T::Real::ZERO; MAX_WIDTH];
        for panel in panels.start as usize..panels.end as usize {
            let info = plan.panels.infos[panel];
            if info.first_column() > self.failed_column.load(Relaxed) {
                break;
            }
            let shape = info.shape();
            if shape.width == 1 && !shape.packed {
                self.column(panel, info, row_map, scratch, pivots)?;
                continue;
            }
            let stride = (shape.height + lanes - 1) & !(lanes - 1);
            let values = &mut scratch[..stride * shape.width + lanes];
            values.fill(T::ZERO);
            plan.panels.map_rows(info, 0..shape.height, row_map);
            self.assemble(plan.entries.range(panel), values, 0, stride);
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
                );
            }
            let mut diagonal =
                Diagonal { first_column: info.first_column(), entries: &diagonal, pivots };
            // SAFETY: this task owns the panel and what it reaches.
            let finished = unsafe { self.l.write(self.offsets[panel], shape.reach(lanes)) };
            self.kernels.potrf(
                Open { values: target.values, stride },
                shape,
                finished,
                &mut diagonal,
            )?;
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
        pivots: &mut Pivots<T::Real>,
    ) -> Pivoted<T> {
        let plan = self.plan;
        let values = &mut scratch[..info.below() + 1];
        (values[0], row_map[info.first_column()]) = (T::ZERO, 0);
        for (place, &row) in plan.panels.below(info).iter().enumerate() {
            (values[place + 1], row_map[row as usize]) = (T::ZERO, place as u32 + 1);
        }
        self.assemble(plan.entries.range(panel), values, 0, 0);
        let diagonal = values[0].re();
        for update in plan.updates.list(panel) {
            let (source, rows) = (update.source as usize, update.rows);
            if plan.panels.infos[source].width() == 1 && !plan.panels.infos[source].shape().packed {
                let (l, rows) = self.column_tail(source, rows as usize);
                update_column(values, row_map, l, rows);
            } else {
                let mut target =
                    Target { stride: values.len(), values, columns: info.columns(), row_map };
                self.update(&mut target, source, rows, [rows, 0], null());
            }
        }
        // SAFETY: this task owns the panel.
        let finished = unsafe { self.l.write(self.offsets[panel], values.len()) };
        finish_column(values, finished, info.first_column(), diagonal, pivots)
    }

    /// One step of a block. It waits in its own part of L between steps, and is finished from the scratch.
    fn block(
        &self,
        task: &BlockTask,
        scratch: &mut Scratch<T>,
        pivots: &mut Pivots<T::Real>,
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
            self.assemble(entries.clone(), values, rows.start, stride);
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
            self.kernels.trsm(open, rows.len(), Panel { shape: head, values }, finished);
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
        let mut diagonal =
            Diagonal { first_column: info.first_column(), entries: &diagonal, pivots };
        // SAFETY: this task owns the block.
        self.kernels.potrf(
            open,
            head,
            unsafe { self.l.write(start, head.len(lanes)) },
            &mut diagonal,
        )
    }

    /// Adds entries of A to an open block that starts at row `top` of its panel.
    #[inline(always)]
    fn assemble(&self, range: Range<usize>, block: &mut [T], top: usize, stride: usize) {
        let entries: &[Entries] = self.plan.entries.items();
        for index in range {
            if let Some(later) = entries.get(index + ENTRIES_AHEAD) {
                prefetch(self.a.as_ptr().wrapping_add(later.position()));
            }
            entries[index]
                .for_each(self.a, |row, column, value| block[column * stride + row - top] += value);
        }
    }

    /// Applies one source. Its rows count back from its last.
    #[inline(always)]
    pub fn update(
        &self,
        target: &mut Target<T>,
        source: usize,
        first_column: u32,
        rows: [u32; 2],
        upcoming: *const T,
    ) {
        let info = self.plan.panels.infos[source];
        let (shape, below) = (info.shape(), self.plan.panels.below(info));
        if shape.width == 1
            && !shape.packed
            && rows == [first_column, 0]
            && first_column <= SHORT_COLUMN
        {
            let (l, rows) = self.column_tail(source, first_column as usize);
            return update_from_column(target, l, rows);
        }
        // SAFETY: a source is finished, and so is what it reaches.
        let values =
            unsafe { self.l.read(self.offsets[source], shape.reach(self.kernels.lanes())) };
        let place = |from_end: u32| below.len() - from_end as usize;
        let (first_column, rows) = (place(first_column), place(rows[0])..place(rows[1]));
        self.kernels.update(
            target,
            &Source { panel: Panel { shape, values }, below, first_column, rows, upcoming },
        );
    }

    /// The last `count` entries of a source that is one narrow column, and their rows.
    #[inline(always)]
    fn column_tail(&self, source: usize, count: usize) -> (&[T], &[u32]) {
        let info = self.plan.panels.infos[source];
        let skipped = info.below() - count;
        // SAFETY: a source is finished.
        (
            unsafe { self.l.read(self.offsets[source] + 1 + skipped, count) },
            &self.plan.panels.below(info)[skipped..],
        )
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
