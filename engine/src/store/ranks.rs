//! The store of one rank. It starts with the buffer for what the rank receives, and then has the rank's own rows.
//!
//! Each source that comes from elsewhere has one slot in that buffer, so its offset never changes, and an update reads it like any
//! other. A block of a split panel has an *origin* of its own: the offset at which the panel would start if it were whole there.

use std::ops::Range;

use cholla_kernels::{Kernels, Level, Panel, Scalar, Shape};
use cholla_mpi::{Direction, Group, Segment};
use cholla_support::memory;

use super::{PanelStore, SharedPanels, StoreLayout};
use crate::Result;
use crate::plan::{Part, Plan, RankPlan};

/// A panel, the first row of one of its blocks, and the block's origin.
pub(super) type Origin = (u32, u32, usize);

/// The kernels of the highest level that every rank has.
pub(super) fn agreed_kernels<T: Scalar>(group: &Group) -> Result<&'static Kernels<T>> {
    const LEVELS: [Level; 4] = [Level::Avx512, Level::Avx2, Level::Neon, Level::Portable];
    let best = Kernels::<T>::best().level();
    let lacks = LEVELS
        .map(|level| u64::from(level as u8 > best as u8 || Kernels::<T>::at(level).is_none()));
    let common = LEVELS.into_iter().zip(group.maxima(lacks)?).find(|&(_, lacks)| lacks == 0);
    Ok(common
        .and_then(|(level, _)| Kernels::at(level))
        .expect("every processor has the portable kernels"))
}

/// The scalars before a row of a panel that starts a sliver.
#[inline(always)]
pub(super) fn before_row(shape: Shape, row: usize, lanes: usize) -> usize {
    if row == 0 { 0 } else { Shape { height: row, ..shape }.len(lanes) }
}

fn len_of_rows(shape: Shape, rows: Range<usize>, lanes: usize) -> usize {
    before_row(shape, rows.end, lanes) - before_row(shape, rows.start, lanes)
}

impl RankPlan {
    /// The scalars of this rank's rows of a panel.
    pub(super) fn len_of(&self, panel: usize, shape: Shape, lanes: usize) -> usize {
        let blocks = self.owners.blocks_of(self.group.rank(), panel, shape);
        blocks.map(|rows| len_of_rows(shape, rows, lanes)).sum()
    }

    /// The scalars before this rank's own rows. No origin may be negative, so they are at least those of a split panel.
    pub(super) fn buffer_scalars(&self, plan: &Plan, lanes: usize) -> usize {
        let is_split_here = |&panel: &usize| {
            self.owners.is_split(panel) && self.owners.has_any(self.group.rank(), panel)
        };
        let split = (0..plan.panels.len()).filter(is_split_here);
        split
            .map(|panel| plan.panels.infos[panel].shape().len(lanes))
            .fold(self.buffer_len, usize::max)
    }
}

impl StoreLayout {
    /// Completes the layout of a rank, in which each panel has the offset of the rank's own rows so far.
    pub(super) fn add_slots(&mut self, plan: &Plan, own: &RankPlan) -> Result<()> {
        let Self { offsets, origins, lanes, .. } = self;
        for panel in (0..plan.panels.len()).filter(|&panel| own.owners.is_split(panel)) {
            let (shape, mut end) = (plan.panels.infos[panel].shape(), offsets[panel]);
            for rows in own.owners.blocks_of(own.group.rank(), panel, shape) {
                let origin = end - before_row(shape, rows.start, *lanes);
                memory::push(origins, (panel as u32, rows.start as u32, origin))?;
                end = origin + before_row(shape, rows.end, *lanes);
            }
        }
        for slot in &own.slots {
            let shape = plan.panels.infos[slot.panel as usize].shape();
            if slot.is_diagonal {
                memory::push(origins, (slot.panel, 0, slot.address))?;
            } else {
                offsets[slot.panel as usize] =
                    slot.address.wrapping_sub(before_row(shape, slot.first_row as usize, *lanes));
            }
        }
        origins.sort_unstable();
        Ok(())
    }
}

/// The origin of the block that has this row, if the panel is split. The rank must have that block.
#[inline(never)]
pub(super) fn find_origin(origins: &[Origin], panel: usize, row: usize) -> Option<usize> {
    let later = origins
        .partition_point(|&(other, first, _)| (other as usize, first as usize) <= (panel, row));
    origins[..later].last().filter(|last| last.0 as usize == panel).map(|last| last.2)
}

impl<T: Scalar> SharedPanels<'_, T> {
    /// Where a part lies: in the rank's own rows or a diagonal block's slot, or else in the slot of a source.
    ///
    /// # Safety
    /// The plan must be a rank's, so that no offset ever changes.
    unsafe fn place_of(&self, part: &Part, is_source: bool) -> Range<usize> {
        let (panel, lanes) = (part.panel as usize, self.kernels.lanes());
        let (shape, first) = (self.plan.panels.infos[panel].shape(), part.rows.start as usize);
        // SAFETY: the caller vouches for it.
        let origin =
            unsafe { if is_source { self.offset(panel) } else { self.origin(panel, first) } };
        let [start, end] = [first / lanes * lanes, part.rows.end as usize]
            .map(|row| origin.wrapping_add(before_row(shape, row, lanes)));
        start..end
    }

    /// Appends the memory that a message of the rank's plan sends or receives. Only that of a diagonal block starts at a split
    /// panel's first row.
    pub fn segments(
        &self,
        own: &RankPlan,
        direction: Direction,
        parts: &[Part],
        segments: &mut Vec<Segment>,
    ) {
        for part in parts {
            let is_diagonal = part.rows.start == 0 && own.owners.is_split(part.panel as usize);
            // SAFETY: the plan is a rank's.
            let place =
                unsafe { self.place_of(part, direction == Direction::Receive && !is_diagonal) };
            assert!(place.start <= place.end && place.end <= self.values.len());
            segments.push(Segment::of(self.values.address(place.start), place.len()));
            if let Some(negative) = self.negative.filter(|_| part.has_signs) {
                let info = self.plan.panels.infos[part.panel as usize];
                segments.push(Segment::of(negative.address(info.first_column()), info.width()));
            }
        }
    }

    /// Copies parts of the rank's own blocks into the slot of their panel.
    ///
    /// # Safety
    /// They must be factored, and nothing else may use their place in the slot.
    pub unsafe fn copy_to_slot(&self, parts: &[Part]) {
        for part in parts {
            // SAFETY: the caller vouches for it.
            unsafe {
                let [from, to] = [false, true].map(|is_source| self.place_of(part, is_source));
                self.values
                    .write(to.start, to.len())
                    .copy_from_slice(self.values.read(from.start, from.len()));
            }
        }
    }
}

impl<T: Scalar> PanelStore<T> {
    /// The bytes of L that each rank of a plan holds on this processor.
    pub fn bytes_of_ranks(plan: &Plan) -> Vec<u64> {
        let (own, lanes) =
            (plan.rank.as_ref().expect("the plan is a rank's"), Kernels::<T>::best().lanes());
        let mut bytes = vec![0; own.group.size()];
        for (panel, info) in plan.panels.infos.iter().enumerate() {
            for (rows, rank) in own.owners.blocks(panel, info.shape()) {
                bytes[rank] += (len_of_rows(info.shape(), rows, lanes) * size_of::<T>()) as u64;
            }
        }
        bytes
    }

    /// A panel as far as the end of one of the rank's blocks. Only the rows of that block may be used.
    pub(crate) fn block(&self, panel: usize, rows: &Range<usize>) -> Panel<'_, T> {
        let origin = find_origin(&self.layout.origins, panel, rows.start)
            .unwrap_or(self.layout.offsets[panel]);
        Panel {
            shape: Shape { height: rows.end, ..self.plan.panels.infos[panel].shape() },
            values: &self.values[origin..],
        }
    }

    /// Gives every rank the whole diagonal of L with its signs, so that what follows from them needs no message.
    pub(crate) fn share_diagonal(&mut self) -> Result<()> {
        let plan = self.plan.clone();
        let (Some(own), mut all) = (&plan.rank, std::mem::take(&mut self.shared_reciprocals))
        else {
            return Ok(());
        };
        if all.is_empty() {
            all = memory::zeroed(plan.panels.order())?;
        }
        all.fill(T::Real::ZERO);
        for panel in own.sweeps.home.iter().cloned().flatten().map(|panel| panel as usize) {
            let (info, lanes) = (plan.panels.infos[panel], self.kernels.lanes());
            let values = self.block(panel, &(0..info.width())).values;
            for (k, column) in (info.first_column()..).take(info.width()).enumerate() {
                let reciprocal = values[info.shape().index(k, k, lanes)].re();
                all[column] = if self.negative.as_ref().is_some_and(|negative| negative[column]) {
                    -reciprocal
                } else {
                    reciprocal
                };
            }
        }
        own.group.complete(&mut all)?;
        for (negative, reciprocal) in self.negative.iter_mut().flatten().zip(&mut all) {
            (*negative, *reciprocal) = (*reciprocal < T::Real::ZERO, reciprocal.abs());
        }
        self.shared_reciprocals = all;
        Ok(())
    }
}
