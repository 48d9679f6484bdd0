//! The store as the tasks of one run share it. Every access of a task to L goes through this file.
//!
//! The caller of each method must show from the run's DAG that no other task writes what it reads, or
//! uses what it writes. A narrow panel comes with the vector after it. That vector belongs to the next
//! panel of the same run or to the gap after the run, and so to the same task. The address of a panel on disk is
//! set by a transfer, which the DAG orders like a write of the panel.

use std::ops::Range;

use cholla_kernels::{Kernels, MAX_LANES, Panel, Scalar, Shape, prefetch};
use cholla_support::Shared;

use super::disk::Disk;
use super::layout::excess;
use super::pivoted::{Arena, Outcome, Pivoted, Room};
use super::ranks::{Origin, before_row, find_origin};
use super::transfers::SharedDisk;
use super::{Allowance, CompressedBlocks, Eliminated, Pages, PanelStore, PivotedPanel};
use crate::Result;
use crate::plan::{PanelInfo, Plan, Tasks};

/// A store that is lent to all the tasks of a run.
pub(crate) struct SharedPanels<'a, T: Scalar> {
    pub plan: &'a Plan,
    /// The tasks that the layout leaves room for.
    pub tasks: &'a Tasks,
    /// Present in a compressed factor.
    pub compressed: Option<&'a CompressedBlocks<T>>,
    pub kernels: &'static Kernels<T>,
    /// Present in a factor on disk.
    pub(super) disk: Option<SharedDisk<'a, T>>,
    /// Where each panel starts among the values.
    pub(super) offsets: Shared<'a, usize>,
    /// On a rank, the blocks of split panels.
    origins: &'a [Origin],
    pub(super) values: Shared<'a, T>,
    pub(super) negative: Option<Shared<'a, bool>>,
    pivoted: Option<(Shared<'a, Outcome>, Shared<'a, Arena<T>>)>,
    /// Under threshold pivoting, the scale of each column.
    pub scales: &'a [T::Real],
}

impl<T: Scalar> PanelStore<T> {
    pub(crate) fn share(&mut self) -> SharedPanels<'_, T> {
        let Self { plan, kernels, layout, values, disk, negative, pivoted, compressed, .. } = self;
        let (mut tasks, negative) =
            (plan.tasks_for(compressed.is_some()), negative.as_deref_mut().map(Shared::new));
        let (mut offsets, mut values) = (Shared::new(&mut layout.offsets), Shared::new(values));
        let disk = disk.as_deref_mut().map(|disk| {
            let Disk { schedule, addresses, arenas, reciprocals, spare_used, held, .. } = disk;
            let held = held.get_mut();
            (tasks, offsets, values) =
                (&schedule.tasks, Shared::new(addresses), Shared::new(&mut held.memory));
            let (segments, files) = (&schedule.segments, &held.files);
            let pages = Pages { segments, memory: values, files, spare_used };
            SharedDisk { schedule, pages, arenas, reciprocals: Shared::new(reciprocals) }
        });
        let (pivoted, scales) = match pivoted {
            Some(Pivoted { outcomes, arenas, scales, .. }) => {
                (Some((Shared::new(outcomes), Shared::new(arenas))), &scales[..])
            }
            None => (None, &[][..]),
        };
        SharedPanels {
            plan,
            tasks,
            compressed: compressed.as_ref(),
            kernels,
            disk,
            offsets,
            origins: &layout.origins,
            values,
            negative,
            pivoted,
            scales,
        }
    }
}

impl<'a, T: Scalar> SharedPanels<'a, T> {
    /// # Safety
    /// The panel must be the task's own, or one of its sources.
    #[inline(always)]
    pub(super) unsafe fn offset(&self, panel: usize) -> usize {
        // SAFETY: no transfer moves such a panel.
        unsafe { self.offsets.read(panel, 1)[0] }
    }

    /// Where a panel starts for the purposes of the block that has this row. That is its offset, unless it is split among ranks.
    ///
    /// # Safety
    /// The panel must be the task's own.
    #[inline(always)]
    pub(super) unsafe fn origin(&self, panel: usize, row: usize) -> usize {
        let split =
            if self.origins.is_empty() { None } else { find_origin(self.origins, panel, row) };
        // SAFETY: the caller vouches for it.
        split.unwrap_or_else(|| unsafe { self.offset(panel) })
    }

    /// The first `shape.height` rows of a panel.
    ///
    /// # Safety
    /// They must be factored.
    #[inline(always)]
    pub unsafe fn panel(&self, panel: usize, shape: Shape) -> Panel<'a, T> {
        let len = shape.reach(self.kernels.lanes());
        // SAFETY: factored rows are not written again, and neither is the vector after a narrow panel.
        Panel { shape, values: unsafe { self.values.read(self.origin(panel, 0), len) } }
    }

    /// As much of a source as an update reads that starts so many rows from its end. No more of it need be in memory.
    ///
    /// # Safety
    /// It must be factored.
    #[inline(always)]
    pub unsafe fn source(&self, panel: usize, shape: Shape, from_end: u32) -> Panel<'a, T> {
        let lanes = self.kernels.lanes();
        let unused = shape.unused_before(shape.height - from_end as usize, lanes);
        // SAFETY: as for `panel`.
        let values = unsafe {
            self.values.read(self.offset(panel).wrapping_add(unused), shape.reach(lanes) - unused)
        };
        Panel { shape, values }
    }

    /// The last `count` entries of a narrow panel of one column.
    ///
    /// # Safety
    /// It must be factored.
    #[inline(always)]
    pub unsafe fn column_tail(&self, panel: usize, info: PanelInfo, count: usize) -> &'a [T] {
        // SAFETY: as for `panel`.
        unsafe { self.values.read(self.offset(panel) + 1 + info.below() - count, count) }
    }

    /// The rows of a panel from `top` on, to be written. `shape.height` is where they end. Unless `top`
    /// is zero, the panel must be packed, and `top` must start a sliver under the diagonal block.
    ///
    /// # Safety
    /// The task must own those rows.
    #[inline(always)]
    pub unsafe fn rows_mut(&self, panel: usize, shape: Shape, top: usize) -> &'a mut [T] {
        let lanes = self.kernels.lanes();
        let skipped = before_row(shape, top, lanes);
        // SAFETY: the caller vouches for it.
        unsafe {
            self.values.write(self.origin(panel, top) + skipped, shape.reach(lanes) - skipped)
        }
    }

    /// Where a block waits, by columns, from one of its tasks to the next. A narrow panel is one block.
    ///
    /// # Safety
    /// The task must own the block, and hold no other borrow of it.
    pub unsafe fn waiting_block(&self, panel: usize, rows: &Range<usize>) -> &'a mut [T] {
        let (shape, lanes) = (self.plan.panels.infos[panel].shape(), self.kernels.lanes());
        // SAFETY: the caller vouches for the block, and the layout leaves the excess free.
        unsafe {
            let start = match rows.start {
                0 => self.origin(panel, 0) - excess(shape, rows.end, lanes),
                top => self.origin(panel, top) + before_row(shape, top, lanes),
            };
            self.values.write(start, rows.len().next_multiple_of(lanes) * shape.width)
        }
    }

    /// Part of a panel that waits for a GPU, unpadded and with only `height` of its rows: `len` entries from `(row, column)` on.
    ///
    /// # Safety
    /// The task must own those entries.
    pub unsafe fn for_upload(
        &self,
        panel: usize,
        height: usize,
        (row, column): (usize, usize),
        len: usize,
    ) -> &'a mut [T] {
        let shape = Shape { width: self.plan.panels.infos[panel].width(), height, packed: false };
        // SAFETY: the caller vouches for the entries, and the panel is no shorter than `shape`.
        unsafe { self.values.write(self.offset(panel) + shape.index(row, column, 1), len) }
    }

    /// The signs of a panel, if any of them is negative.
    ///
    /// # Safety
    /// Its diagonal block must be factored.
    #[inline(always)]
    pub unsafe fn signs(&self, info: PanelInfo) -> Option<&'a [bool]> {
        // SAFETY: signs are written only with the diagonal block.
        let negative = unsafe { self.negative?.read(info.first_column(), info.width()) };
        negative.iter().fold(false, |any, &one| any | one).then_some(negative)
    }

    /// The signs of a panel, to be written. L·Lᴴ has none.
    ///
    /// # Safety
    /// The task must own the diagonal block.
    #[inline(always)]
    pub unsafe fn signs_mut(&self, info: PanelInfo) -> &'a mut [bool] {
        let Some(all) = self.negative else { return &mut [] };
        // SAFETY: the caller vouches for it.
        unsafe { all.write(info.first_column(), info.width()) }
    }

    /// What became of a panel.
    ///
    /// # Safety
    /// It must be factored.
    #[inline(always)]
    pub unsafe fn outcome(&self, panel: usize) -> Outcome {
        // SAFETY: an outcome is written only by the last task of its panel.
        self.pivoted
            .map_or_else(Outcome::default, |(outcomes, _)| unsafe { outcomes.read(panel, 1)[0] })
    }

    /// What stands in place of a planned panel, unless that is an ordinary one.
    ///
    /// # Safety
    /// It must be factored, and the result must not be held while the task stores a front.
    #[inline(always)]
    pub unsafe fn pivoted_panels(
        &self,
        panel: usize,
    ) -> Option<impl Iterator<Item = PivotedPanel<'a, T>>> {
        let (outcomes, arenas) = self.pivoted?;
        // SAFETY: an arena is written only by its own task, which has ended or is this one, and so is the memory before the panel.
        unsafe {
            let outcome = outcomes.read(panel, 1)[0];
            let (arena, info) =
                (&arenas.read(outcome.arena()?, 1)[0], self.plan.panels.infos[panel]);
            let (values, offset, lanes) = (self.values, self.offset(panel), self.kernels.lanes());
            let in_store = move |shift, len| values.read(offset.wrapping_add_signed(shift), len);
            let planned = (self.plan.panels.below(info), in_store);
            Some(outcome.records().map(move |record| arena.panel(record, planned, lanes)))
        }
    }

    /// Records that a panel was factored as planned.
    ///
    /// # Safety
    /// The task must be the panel's last.
    #[inline(always)]
    pub unsafe fn set_ordinary(&self, panel: usize) {
        let Some((outcomes, _)) = self.pivoted else { return };
        // SAFETY: the caller vouches for it.
        let outcome = unsafe { &mut outcomes.write(panel, 1)[0] };
        // Pages that are never written take no memory.
        if outcome.arena().is_some() {
            *outcome = Outcome::default();
        }
    }

    /// Stores the front that stands in place of a panel.
    ///
    /// # Safety
    /// The task must be the panel's last, have this index, and hold no pivoted panel.
    pub unsafe fn store_front(
        &self,
        (panel, task): (usize, usize),
        front: &Eliminated<T>,
        allowance: &Allowance,
    ) -> Result<()> {
        let (outcomes, arenas) = self.pivoted.expect("the factor has threshold pivoting");
        let info = self.plan.panels.infos[panel];
        let (task, lanes) = (
            self.disk.as_ref().map_or(task, |disk| disk.arenas[task] as usize),
            self.kernels.lanes(),
        );
        // SAFETY: the caller vouches for the panel and the arena. The free memory is that of the task's previous panels,
        // and spare room is given out only once.
        unsafe {
            let planned = self.offset(panel);
            self.signs_mut(info).fill(false);
            let arena = &mut arenas.write(task, 1)[0];
            let is_near = |&(next, start): &(usize, usize)| {
                next == panel && planned - start <= i32::MAX as usize
            };
            let start = arena.free.filter(is_near).map_or(planned, |(_, start)| start);
            let values = self.values.write(start, planned - start + info.shape().reach(lanes));
            let spare = &|len: usize| {
                let shift = self.take_spare(panel, len)?;
                Some((shift, self.values.write(planned + shift as usize, len)))
            };
            let room = Room { values, start, planned, lanes, spare };
            outcomes.write(panel, 1)[0] =
                arena.store((self.plan, panel, task), front, room, allowance)?;
        }
        Ok(())
    }

    /// Keeps the next front of a task out of the memory that its earlier ones have left free.
    ///
    /// # Safety
    /// The caller must be that task.
    pub(super) unsafe fn forget_free_memory(&self, task: usize) {
        // SAFETY: the caller vouches for it.
        self.pivoted.iter().for_each(|(_, arenas)| unsafe { arenas.write(task, 1)[0].free = None });
    }

    /// Makes a pivot null. It is counted among all that were eliminated at a planned panel.
    ///
    /// # Safety
    /// The panel must be factored, and nothing else may use it or any arena meanwhile.
    pub(super) unsafe fn set_null(&self, panel: usize, column: usize) {
        let (info, lanes) = (self.plan.panels.infos[panel], self.kernels.lanes());
        let (_, arenas) = self.pivoted.expect("the factor has threshold pivoting");
        // SAFETY: the caller vouches for it.
        unsafe {
            let (outcome, offset) = (self.outcome(panel), self.offset(panel));
            let Some(arena) = outcome.arena() else {
                self.signs_mut(info)[column] = false;
                let index = info.shape().index(column, column, lanes);
                return self.values.write(offset + index, 1).fill(T::ZERO);
            };
            let in_store = |shift, len| self.values.write(offset.wrapping_add_signed(shift), len);
            arenas.write(arena, 1)[0].set_null(outcome, column, (info.below(), in_store), lanes);
        }
    }

    /// Calls `write`, which factors panels up to `last`, and leaves the next panel as it was.
    ///
    /// # Safety
    /// The task must own `last` as part of a run of whole panels.
    pub unsafe fn preserving_next<R>(&self, last: usize, write: impl FnOnce() -> R) -> R {
        let (lanes, mut kept) = (self.kernels.lanes(), [T::ZERO; MAX_LANES]);
        let len = self.plan.panels.infos[last].shape().len(lanes);
        // SAFETY: the vector after a panel belongs to the same task, and no borrow of it is held during `write`.
        let following = || unsafe { self.values.write(self.offset(last) + len, lanes) };
        kept[..lanes].copy_from_slice(following());
        let result = write();
        following().copy_from_slice(&kept[..lanes]);
        result
    }

    /// Where a row of a panel starts, counting back from the last. It is only for prefetching.
    ///
    /// # Safety
    /// The panel must be one of the task's sources.
    #[inline(always)]
    pub unsafe fn address(&self, panel: usize, from_end: u32) -> *const T {
        let shape = self.plan.panels.infos[panel].shape();
        let index = shape.index(shape.height - from_end as usize, 0, self.kernels.lanes());
        // SAFETY: the caller vouches for it.
        self.values.address(unsafe { self.offset(panel) }.wrapping_add(index))
    }

    /// Prefetches what [`address`](Self::address) reads.
    #[inline(always)]
    pub fn prefetch_address(&self, panel: usize) {
        prefetch(&self.plan.panels.infos[panel]);
        prefetch(self.offsets.address(panel));
    }
}
