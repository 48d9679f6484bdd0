//! The store as the tasks of one run share it. Every access of a task to L goes through this file.
//!
//! The caller of each method must show from the run's DAG that no other task writes what it reads, or
//! uses what it writes. A narrow panel comes with the vector after it. That vector belongs to the next
//! panel of the same run or to the gap after the run, and so to the same task.

use std::ops::Range;

use cholla_kernels::{Kernels, MAX_LANES, Panel, Scalar, Shape, prefetch};
use cholla_support::Shared;

use super::layout::{StoreLayout, excess};
use super::pivoted::{Arena, Outcome, Pivoted, Room};
use super::{Allowance, CompressedBlocks, Eliminated, PanelStore, PivotedPanel};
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
    layout: &'a StoreLayout,
    offsets: &'a [usize],
    values: Shared<'a, T>,
    negative: Option<Shared<'a, bool>>,
    pivoted: Option<(Shared<'a, Outcome>, Shared<'a, Arena<T>>)>,
    /// Under threshold pivoting, the scale of each column.
    pub scales: &'a [T::Real],
}

impl<T: Scalar> PanelStore<T> {
    pub(crate) fn share(&mut self) -> SharedPanels<'_, T> {
        let Self { plan, kernels, layout, values, negative, pivoted, compressed } = self;
        let (values, negative) = (Shared::new(values), negative.as_deref_mut().map(Shared::new));
        let (pivoted, scales) = match pivoted {
            Some(Pivoted { outcomes, arenas, scales, .. }) => {
                (Some((Shared::new(outcomes), Shared::new(arenas))), &scales[..])
            }
            None => (None, &[][..]),
        };
        SharedPanels {
            plan,
            tasks: plan.tasks_for(compressed.is_some()),
            compressed: compressed.as_ref(),
            kernels,
            offsets: &layout.offsets,
            layout,
            values,
            negative,
            pivoted,
            scales,
        }
    }
}

impl<'a, T: Scalar> SharedPanels<'a, T> {
    /// The first `shape.height` rows of a panel.
    ///
    /// # Safety
    /// They must be factored.
    #[inline(always)]
    pub unsafe fn panel(&self, panel: usize, shape: Shape) -> Panel<'a, T> {
        let (start, len) = (self.offsets[panel], shape.reach(self.kernels.lanes()));
        // SAFETY: factored rows are not written again, and neither is the vector after a narrow panel.
        Panel { shape, values: unsafe { self.values.read(start, len) } }
    }

    /// The last `count` entries of a narrow panel of one column.
    ///
    /// # Safety
    /// It must be factored.
    #[inline(always)]
    pub unsafe fn column_tail(&self, panel: usize, info: PanelInfo, count: usize) -> &'a [T] {
        // SAFETY: as for `panel`.
        unsafe { self.values.read(self.offsets[panel] + 1 + info.below() - count, count) }
    }

    /// The rows of a panel from `top` on, to be written. `shape.height` is where they end. Unless `top`
    /// is zero, the panel must be packed, and `top` must start a sliver under the diagonal block.
    ///
    /// # Safety
    /// The task must own those rows.
    #[inline(always)]
    pub unsafe fn rows_mut(&self, panel: usize, shape: Shape, top: usize) -> &'a mut [T] {
        let lanes = self.kernels.lanes();
        let skipped = if top == 0 { 0 } else { Shape { height: top, ..shape }.len(lanes) };
        // SAFETY: the caller vouches for it.
        unsafe { self.values.write(self.offsets[panel] + skipped, shape.reach(lanes) - skipped) }
    }

    /// Where a block of a packed panel waits, by columns, from one of its tasks to the next.
    ///
    /// # Safety
    /// The task must own the block, and hold no other borrow of it.
    pub unsafe fn waiting_block(&self, panel: usize, rows: &Range<usize>) -> &'a mut [T] {
        let (shape, lanes) = (self.plan.panels.infos[panel].shape(), self.kernels.lanes());
        let start = match rows.start {
            0 => self.offsets[panel] - excess(shape.width, rows.end, lanes),
            top => self.offsets[panel] + Shape { height: top, ..shape }.len(lanes),
        };
        // SAFETY: the caller vouches for the block, and the layout leaves the excess free.
        unsafe { self.values.write(start, rows.len().next_multiple_of(lanes) * shape.width) }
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
        unsafe { self.values.write(self.offsets[panel] + shape.index(row, column, 1), len) }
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
            let (values, offset, lanes) = (self.values, self.offsets[panel], self.kernels.lanes());
            let in_place =
                move |back: usize| values.read(offset - back, back + info.shape().reach(lanes));
            let planned = (self.plan.panels.below(info), in_place);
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
        let (planned, lanes) = (self.offsets[panel], self.kernels.lanes());
        // SAFETY: the caller vouches for the panel and the arena. The free memory is that of the task's previous panels.
        unsafe {
            self.signs_mut(info).fill(false);
            let arena = &mut arenas.write(task, 1)[0];
            let is_near = |&(next, start): &(usize, usize)| {
                next == panel && planned - start <= u32::MAX as usize
            };
            let start = arena.free.filter(is_near).map_or(planned, |(_, start)| start);
            let values = self.values.write(start, planned - start + info.shape().reach(lanes));
            let room = Room { values, start, planned, lanes };
            outcomes.write(panel, 1)[0] =
                arena.store((self.plan, panel, task), front, room, allowance)?;
        }
        Ok(())
    }

    /// Calls `write`, which factors panels up to `last`, and leaves the next panel as it was.
    ///
    /// # Safety
    /// The task must own `last` as part of a run of whole panels.
    pub unsafe fn preserving_next<R>(&self, last: usize, write: impl FnOnce() -> R) -> R {
        let (lanes, mut kept) = (self.kernels.lanes(), [T::ZERO; MAX_LANES]);
        // SAFETY: the vector after a panel belongs to the same task, and no borrow of it is held during `write`.
        let following = || unsafe { self.values.write(self.layout.end_of(self.plan, last), lanes) };
        kept[..lanes].copy_from_slice(following());
        let result = write();
        following().copy_from_slice(&kept[..lanes]);
        result
    }

    /// Where a row of a panel starts, counting back from the last. It is only for prefetching.
    #[inline(always)]
    pub fn address(&self, panel: usize, from_end: u32) -> *const T {
        let shape = self.plan.panels.infos[panel].shape();
        let index = shape.index(shape.height - from_end as usize, 0, self.kernels.lanes());
        self.values.address(self.offsets[panel] + index)
    }

    /// Prefetches what [`address`](Self::address) reads.
    #[inline(always)]
    pub fn prefetch_address(&self, panel: usize) {
        prefetch(&self.plan.panels.infos[panel]);
        prefetch(&self.offsets[panel]);
    }
}
