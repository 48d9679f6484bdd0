//! How the panels of a factor on disk come and go: for the tasks of a factorization, for the steps of a solve, and for a
//! pass over all of them. A factor in memory is one segment that is always there.

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

use cholla_kernels::Scalar;
use cholla_support::Shared;

use super::{Extent, Pages, PanelStore, PanelView, Schedule, SharedPanels, Transfer};
use crate::plan::{RankTransfer, Update};
use crate::{Error, Result};

/// The part of [`SharedPanels`] that only a factor on disk has.
pub(super) struct SharedDisk<'a, T: Scalar> {
    pub schedule: &'a Schedule,
    pub pages: Pages<'a, T>,
    pub arenas: &'a [u32],
    pub reciprocals: Shared<'a, T::Real>,
}

/// What is done with the panels of one segment after another.
type Visit<'a, T, E> = &'a mut dyn FnMut(&PanelView<T>, Range<usize>) -> Result<(), E>;
type Change<'a, T, E> = &'a mut dyn FnMut(&SharedPanels<T>, Range<usize>) -> Result<(), E>;

impl<'a, T: Scalar> SharedPanels<'a, T> {
    pub fn is_on_disk(&self) -> bool {
        self.disk.is_some()
    }

    /// Does the transfer with this index, as far as a factorization needs it that has failed at `failed_column`.
    ///
    /// # Safety
    /// Its task must be ready.
    pub unsafe fn transfer(&self, index: usize, failed_column: usize) -> Result<()> {
        if let Some(own) = &self.plan.rank {
            if let RankTransfer::Copy(parts) = &own.transfers[index] {
                // SAFETY: the caller vouches for it.
                unsafe { self.copy_to_slot(&own.parts[parts.clone()]) };
            }
            return Ok(());
        }
        let SharedDisk { schedule, pages, .. } = self.disk.as_ref().expect("the factor is on disk");
        let at = |segment, address| Extent { address, ..pages.whole(segment) };
        // SAFETY: the caller vouches for it. See "Who owns what" in `disk`.
        unsafe {
            match schedule.transfers[index] {
                Transfer::Place { segment, address } => self.place(&at(segment, address)),
                Transfer::Finish { segment, address } => {
                    let last = self.plan.panels.infos[pages.segments.list[segment].panels.end - 1];
                    if last.first_column() < failed_column {
                        self.finish(&at(segment, address))?;
                    }
                }
                Transfer::Read { ref pieces, column } if column <= failed_column => {
                    for piece in &schedule.pieces[pieces.clone()] {
                        self.read_sources(&piece.extent, &schedule.sources[piece.sources.clone()])?;
                    }
                }
                Transfer::Read { .. } | Transfer::Used => {}
            }
        }
        Ok(())
    }

    /// Gives a panel its address in an extent.
    ///
    /// # Safety
    /// Nothing may use the panel meanwhile. The same holds for the next three methods.
    unsafe fn set_address(&self, pages: &Pages<T>, extent: &Extent, panel: usize) {
        let offset = pages.segments.layout.offsets[panel];
        // SAFETY: the caller vouches for it.
        let address = unsafe { &mut self.offsets.write(panel, 1)[0] };
        *address = (extent.address + offset).wrapping_sub(extent.offsets.start);
    }

    unsafe fn place(&self, extent: &Extent) {
        let Some(SharedDisk { pages, .. }) = &self.disk else { return };
        for panel in pages.segments.list[extent.segment].panels.clone() {
            // SAFETY: the caller vouches for it.
            unsafe { self.set_address(pages, extent, panel) };
        }
    }

    /// Takes the diagonal of a whole segment, and writes it if that is due. Others may read its panels meanwhile.
    unsafe fn finish(&self, extent: &Extent) -> Result<()> {
        let Some(SharedDisk { pages, reciprocals, .. }) = &self.disk else { return Ok(()) };
        // SAFETY: the caller vouches for the panels, and so for their columns.
        unsafe {
            for panel in pages.segments.list[extent.segment].panels.clone() {
                let (info, lanes) = (self.plan.panels.infos[panel], self.kernels.lanes());
                let (shape, values) = (info.shape(), self.panel(panel, info.shape()).values);
                let to = reciprocals.write(info.first_column(), info.width());
                (0..shape.width).for_each(|k| to[k] = values[shape.index(k, k, lanes)].re());
            }
            pages.write(extent)
        }
    }

    unsafe fn read_sources(&self, extent: &Extent, sources: &[Update]) -> Result<()> {
        let Some(SharedDisk { pages, .. }) = &self.disk else { return Ok(()) };
        let panels = || sources.iter().map(|update| (update.source as usize, update.rows));
        // SAFETY: the caller vouches for the extent and the panels, which are factored.
        unsafe {
            panels().for_each(|(panel, _)| self.set_address(pages, extent, panel));
            let is_front = |panel: usize| self.outcome(panel).arena().is_some();
            if panels().any(|(panel, _)| is_front(panel)) {
                return pages.read(extent, &mut [pages.used(extent.segment)].into_iter());
            }
            let trailing = |(panel, rows)| pages.segments.trailing(self.plan, panel, rows);
            pages.read(extent, &mut panels().map(trailing))
        }
    }

    /// Takes so many scalars of the spare room in a panel's segment, if they are left. The result is their distance from the panel.
    pub(super) fn take_spare(&self, panel: usize, len: usize) -> Option<i32> {
        let Pages { segments, spare_used, .. } = self.disk.as_ref()?.pages;
        let (index, len) = (segments.holding(panel), len.next_multiple_of(self.kernels.lanes()));
        let (segment, offset) = (&segments.list[index], segments.layout.offsets[panel]);
        let room = (segment.offsets.end - offset).min(i32::MAX as usize);
        let first = segment.spare - offset;
        let take = |used: usize| (first + used + len <= room).then_some(used + len);
        spare_used[index]
            .fetch_update(Relaxed, Relaxed, take)
            .ok()
            .map(|used| (first + used) as i32)
    }
}

impl<T: Scalar> PanelStore<T> {
    /// Calls `visit` with runs of panels that cover the factor in order.
    pub(crate) fn read_all<E: From<Error>>(&self, visit: Visit<T, E>) -> Result<(), E> {
        let Some(disk) = &self.disk else { return visit(&self.view(), 0..self.plan.panels.len()) };
        let held = &mut *disk.hold();
        let pages = disk.pages(held);
        for (index, segment) in pages.segments.list.iter().enumerate() {
            let extent = pages.whole(index);
            // SAFETY: the lock keeps out all others, and the last view is gone.
            let view = unsafe {
                pages.fetch(&extent)?;
                self.view_of(&pages, &extent)
            };
            visit(&view, segment.panels.clone())?;
        }
        Ok(())
    }

    /// Calls `change` with each such run that is `wanted`. Its panels have their numbers, unless the factor `is_new`.
    /// No task runs meanwhile, so `change` owns those panels.
    pub(super) fn change_all<E: From<Error>>(
        &mut self,
        is_new: bool,
        wanted: &dyn Fn(&Range<usize>) -> bool,
        change: Change<T, E>,
    ) -> Result<(), E> {
        if is_new {
            self.start()?;
        }
        let l = self.share();
        let Some(SharedDisk { pages, .. }) = &l.disk else {
            return change(&l, 0..l.plan.panels.len());
        };
        for (index, segment) in pages.segments.list.iter().enumerate() {
            if !wanted(&segment.panels) {
                continue;
            }
            let extent = pages.whole(index);
            // SAFETY: no task runs.
            unsafe {
                l.place(&extent);
                if !is_new {
                    pages.fetch(&extent)?;
                }
                change(&l, segment.panels.clone())?;
                l.finish(&extent)?;
            }
        }
        Ok(())
    }

    /// Reads some runs of panels for a step of a solve.
    ///
    /// # Safety
    /// Nothing else may use the extent's memory meanwhile.
    pub(crate) unsafe fn read_runs(
        &self,
        (pages, extent): (&Pages<T>, &Extent),
        runs: &mut dyn Iterator<Item = Range<u32>>,
    ) -> Result<()> {
        let offsets = |run: Range<u32>| {
            let panels = run.start as usize..run.end as usize;
            if self.pivoted.is_some() && panels.clone().any(|panel| self.front(panel).is_some()) {
                return pages.used(extent.segment);
            }
            pages.segments.offsets_of(&self.plan, panels)
        };
        let cover =
            |all: Range<usize>, own: Range<usize>| all.start.min(own.start)..all.end.max(own.end);
        // SAFETY: the caller vouches for it.
        unsafe { pages.read(extent, &mut runs.map(offsets).reduce(cover).into_iter()) }
    }

    /// The panels in an extent.
    ///
    /// # Safety
    /// Nothing may write its memory while the result lives.
    pub(crate) unsafe fn view_of<'a>(
        &'a self,
        pages: &Pages<'a, T>,
        extent: &Extent,
    ) -> PanelView<'a, T> {
        // SAFETY: the caller vouches for it.
        let values = unsafe { pages.memory.read(extent.address, extent.offsets.len()) };
        let offsets = &pages.segments.layout.offsets;
        PanelView { store: self, offsets, values, first: extent.offsets.start }
    }
}

impl<T: Scalar> Pages<'_, T> {
    /// Reads a [whole](Self::whole) segment, unless it stays in memory.
    ///
    /// # Safety
    /// As for [`read`](Self::read).
    unsafe fn fetch(&self, extent: &Extent) -> Result<()> {
        if self.address_of(extent.segment).is_some() {
            return Ok(());
        }
        // SAFETY: the caller vouches for it.
        unsafe { self.read(extent, &mut [self.used(extent.segment)].into_iter()) }
    }
}
