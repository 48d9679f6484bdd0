//! The panel store: the one owner of L, and the only module that knows where a panel lies.
//!
//! The panels lie in one buffer, in elimination order. Outside a run, others get a panel or an entry
//! from [`PanelStore`]. The tasks of a run get them from [`SharedPanels`]. Threshold pivoting adds [panels that
//! differ from the plan's](pivoted), and a compressed factor keeps the rows of its largest panels in [blocks](compressed).
//!
//! A factor that does not fit has a second level, [a scratch file](disk). Its panels then lie in [segments], which the
//! [transfers] of a [schedule] bring in turn. One of several [ranks] holds only its own rows, and a buffer for those that it receives.

mod allowance;
mod columns;
mod compressed;
mod disk;
mod interchanges;
mod layout;
mod passes;
mod pivoted;
mod ranks;
mod schedule;
mod segments;
mod shared;
#[cfg(test)]
mod tests;
mod transfers;
mod view;

use std::ops::Range;
use std::sync::Arc;

use cholla_gpu::{DeviceWorkspace, Gpu, Needs};
use cholla_kernels::{Kernels, Mirror, Panel, Pivots, Real, Scalar, Shape};
use cholla_support::scratch::ScratchFolder;
use cholla_support::{Buffer, memory};

use crate::plan::{PanelInfo, Plan};
use crate::{Error, Result};
pub(crate) use allowance::Allowance;
pub use columns::{Counts, DiagonalBlock};
pub(crate) use compressed::{CompressedBlocks, StoredBlock};
pub(crate) use disk::{Disk, Pages};
pub use interchanges::Interchanges;
pub(crate) use layout::StoreLayout;
pub(crate) use pivoted::{Eliminated, Pivoted, PivotedPanel};
pub(crate) use schedule::{Extent, LARGEST_GAP, Piece, Schedule, Step, SweepSchedule, Transfer};
pub(crate) use segments::{Format, Home, LEAST_SPARE, Segments};
pub(crate) use shared::SharedPanels;
pub(crate) use view::PanelView;

/// The numbers of a factor L·Lᴴ or L·S·Lᴴ. The diagonal of L is stored as its reciprocal, which is zero for a null pivot.
pub struct PanelStore<T: Scalar> {
    pub(crate) plan: Arc<Plan>,
    pub(crate) kernels: &'static Kernels<T>,
    /// Both are empty if there is a `disk`.
    layout: StoreLayout,
    values: Buffer<T>,
    /// Present if the factor does not fit in memory.
    pub(crate) disk: Option<Box<Disk<T>>>,
    /// For L·S·Lᴴ, whether each column's sign in S is negative.
    negative: Option<Vec<bool>>,
    /// Present under threshold pivoting.
    pub(crate) pivoted: Option<Pivoted<T>>,
    /// Present in a compressed factor.
    pub(crate) compressed: Option<CompressedBlocks<T>>,
    /// On a rank, the reciprocals of the whole diagonal of L.
    shared_reciprocals: Vec<T::Real>,
}

/// A copy of some runs of panels.
pub(crate) struct Backup<T> {
    ranges: Vec<Range<usize>>,
    values: Vec<T>,
}

impl<T: Scalar> PanelStore<T> {
    /// The ranks of a plan call this together.
    pub(crate) fn new(plan: &Arc<Plan>, has_signs: bool, is_compressed: bool) -> Result<Self> {
        let kernels = plan
            .rank
            .as_ref()
            .map_or(Ok(Kernels::best()), |own| ranks::agreed_kernels(&own.group))?;
        let layout = StoreLayout::new(plan, kernels.lanes(), is_compressed)?;
        let compressed =
            is_compressed.then(|| CompressedBlocks::new(plan, kernels.lanes())).transpose()?;
        let negative = has_signs.then(|| memory::zeroed(plan.panels.order())).transpose()?;
        let values = Buffer::new(layout.len)?;
        Ok(Self {
            plan: plan.clone(),
            kernels,
            values,
            layout,
            disk: None,
            negative,
            pivoted: None,
            compressed,
            shared_reciprocals: Vec::new(),
        })
    }

    /// One that follows this schedule, with its file in that folder.
    pub(crate) fn on_disk(
        plan: &Arc<Plan>,
        has_signs: bool,
        (schedule, folder): (Schedule, &Arc<ScratchFolder>),
    ) -> Result<Self> {
        let (kernels, order) = (Kernels::best(), plan.panels.order());
        Ok(Self {
            plan: plan.clone(),
            kernels,
            values: Buffer::default(),
            layout: StoreLayout {
                offsets: Vec::new(),
                len: 0,
                lanes: kernels.lanes(),
                origins: Vec::new(),
            },
            disk: Some(Box::new(Disk::new(schedule, folder, plan)?)),
            negative: has_signs.then(|| memory::zeroed(order)).transpose()?,
            pivoted: None,
            compressed: None,
            shared_reciprocals: Vec::new(),
        })
    }

    /// Refuses a factor on disk for work that is called `what`, and needs any panel at any time.
    pub fn in_memory(&self, what: &'static str) -> Result<&Self> {
        let refusal = || Error::NeedsMemory { what, needed: self.bytes_in_use() };
        if self.disk.is_none() { Ok(self) } else { Err(refusal()) }
    }

    /// Prepares for a whole new factor.
    pub(crate) fn start(&mut self) -> Result<()> {
        self.disk.as_mut().map_or(Ok(()), |disk| disk.start())
    }

    /// The bytes that a store takes on this processor.
    /// One for a compressed factor takes so many at least.
    pub fn bytes(plan: &Plan, is_compressed: bool) -> u64 {
        let scalars =
            layout::lay_out(plan, Kernels::<T>::best().lanes(), is_compressed, |_| ()) as u64;
        scalars * size_of::<T>() as u64 + (plan.panels.len() * size_of::<usize>()) as u64
    }

    /// The scalars that it holds in memory with their padding, or that it would hold there.
    pub(crate) fn len(&self) -> usize {
        self.disk.as_ref().map_or(self.layout.len, |disk| disk.len_in_memory)
    }

    #[inline(always)]
    fn offsets(&self) -> &[usize] {
        &self.disk.as_ref().map_or(&self.layout, |disk| &disk.schedule.segments.layout).offsets
    }

    /// A panel of a factor in memory.
    #[inline(always)]
    pub(crate) fn panel(&self, panel: usize, shape: Shape) -> Panel<'_, T> {
        Panel { shape, values: &self.values[self.layout.offsets[panel]..] }
    }

    /// For L·S·Lᴴ, whether each column's sign in S is negative.
    pub fn negative(&self) -> Option<&[bool]> {
        self.negative.as_deref()
    }

    pub(crate) fn negative_mut(&mut self) -> &mut [bool] {
        self.negative.as_deref_mut().unwrap_or_default()
    }

    /// Makes it the store of a factor with threshold pivoting. It must have signs.
    pub(crate) fn enable_pivoting(&mut self) -> Result<&mut Pivoted<T>> {
        assert!(self.negative.is_some());
        let arenas =
            self.disk.as_ref().map_or(self.plan.tasks.list.len(), |disk| disk.arena_count());
        let pivoted = self.pivoted.take().map_or_else(|| Pivoted::new(&self.plan, arenas), Ok)?;
        Ok(self.pivoted.insert(pivoted))
    }

    /// The bytes that it takes now, wherever they are.
    pub fn bytes_in_use(&self) -> u64 {
        let scalars = self.len() + self.disk.as_ref().map_or(0, |disk| disk.spare_in_use());
        (scalars * size_of::<T>() + size_of_val(self.offsets())) as u64 + self.bytes_beside_plan()
    }

    /// The bytes of memory that count against the limit. On disk they include the workspace of a factorization.
    pub fn memory_bytes(&self) -> u64 {
        let on_disk =
            self.disk.as_ref().map(|disk| disk.schedule.budget + self.bytes_beside_plan());
        on_disk.unwrap_or_else(|| self.bytes_in_use())
    }

    fn bytes_beside_plan(&self) -> u64 {
        self.pivoted.as_ref().map_or(0, Pivoted::bytes)
            + self.compressed.as_ref().map_or(0, CompressedBlocks::bytes)
    }

    /// Whether it holds the factor of a Hermitian or a complex symmetric matrix.
    pub fn mirror(&self) -> Mirror {
        self.pivoted.as_ref().map_or(Mirror::Conjugate, |pivoted| pivoted.mirror)
    }

    /// How often a column was passed on from one front to the next.
    pub fn delays(&self) -> u64 {
        self.pivoted.as_ref().map_or(0, Pivoted::delays)
    }

    /// The powers of two by which the rows of A were scaled. Only threshold pivoting keeps any.
    pub fn exponents(&self) -> Option<&[i16]> {
        self.pivoted.as_ref().map(|pivoted| &pivoted.exponents[..])
    }

    /// The difference between the greatest and the least of those.
    pub(crate) fn spread(&self) -> f64 {
        self.pivoted.as_ref().map_or(0.0, |pivoted| pivoted.spread.into())
    }

    /// See [`PanelView::pivoted_panels`] and [`view`](Self::view).
    #[inline(always)]
    pub(crate) fn pivoted_panels(
        &self,
        panel: usize,
    ) -> Option<impl DoubleEndedIterator<Item = PivotedPanel<'_, T>>> {
        self.view().pivoted_panels(panel)
    }

    /// The columns of the front that stands in place of a planned panel, and how many of them, the last ones, it delayed.
    #[inline(always)]
    pub(crate) fn front(&self, panel: usize) -> Option<(&[u32], usize)> {
        let pivoted = self.pivoted.as_ref()?;
        let outcome = pivoted.outcomes[panel];
        Some((pivoted.arenas[outcome.arena()?].front_columns(outcome), outcome.delayed as usize))
    }

    /// The reciprocals of a panel's diagonal entries. They are ones if it is pivoted.
    pub(crate) fn reciprocals(&self, panel: usize) -> impl Iterator<Item = T::Real> {
        let (info, lanes) = (self.plan.panels.infos[panel], self.kernels.lanes());
        let (shape, kept) = (info.shape(), self.kept_reciprocals(info));
        let (values, is_unit) =
            (self.view().panel(panel, shape).values, self.front(panel).is_some());
        (0..shape.width).map(move |k| match kept {
            _ if is_unit => T::Real::ONE,
            Some(kept) => kept[k],
            None => values[shape.index(k, k, lanes)].re(),
        })
    }

    /// The instruction set of its kernels.
    pub fn simd_level(&self) -> &'static str {
        self.kernels.level().name()
    }

    /// Those of an ordinary panel, if the factor is on disk or on several ranks.
    fn kept_reciprocals(&self, info: PanelInfo) -> Option<&[T::Real]> {
        let all = self.disk.as_ref().map_or(&self.shared_reciprocals[..], |disk| &disk.reciprocals);
        all.get(info.first_column()..info.columns().end as usize)
    }

    /// For a factor in memory.
    pub(crate) fn set_reciprocal(&mut self, column: usize, reciprocal: T) {
        let panel = self.plan.panels.holding(column as u32);
        let info = self.plan.panels.infos[panel];
        let own = column - info.first_column();
        let index = info.shape().index(own, own, self.kernels.lanes());
        self.values[self.layout.offsets[panel] + index] = reciprocal;
    }

    /// The diagonal of L, in elimination order. It is infinite for a null pivot.
    pub fn diagonal(&self) -> impl Iterator<Item = f64> {
        let reciprocals = (0..self.plan.panels.len()).flat_map(|panel| self.reciprocals(panel));
        reciprocals.map(|reciprocal| (T::Real::ONE / reciprocal).to_f64())
    }

    /// Completes a summary of the pivots whose weakest one is known, with the range of the diagonal.
    pub(crate) fn summarize(&self, weakest: cholla_kernels::Pivot<T::Real>) -> Pivots<T::Real> {
        let mut pivots = Pivots { weakest, ..Pivots::default() };
        for panel in 0..self.plan.panels.len() {
            self.reciprocals(panel).for_each(|entry| pivots.include(entry));
        }
        pivots
    }

    pub(crate) fn back_up(&self, runs: &[Range<u32>]) -> Result<Backup<T>> {
        let ranges = memory::collect(runs.iter().map(|run| {
            self.layout.offsets[run.start as usize]
                ..self.layout.end_of(&self.plan, run.end as usize - 1)
        }))?;
        let mut values = memory::with_capacity(ranges.iter().map(Range::len).sum())?;
        ranges.iter().for_each(|range| values.extend_from_slice(&self.values[range.clone()]));
        Ok(Backup { ranges, values })
    }

    pub(crate) fn restore(&mut self, backup: Backup<T>) {
        let mut kept = backup.values.into_iter();
        for range in backup.ranges {
            self.values[range].iter_mut().zip(&mut kept).for_each(|(to, from)| *to = from);
        }
    }

    /// Gives a GPU the memory to compute some of the panels, and lets it copy them. Their contents are lost.
    ///
    /// # Safety
    /// The result must be dropped before the store.
    pub(crate) unsafe fn share_with(
        &mut self,
        gpu: Arc<Gpu>,
        needs: Needs,
    ) -> Result<DeviceWorkspace> {
        self.values.align_to_page()?;
        // SAFETY: the values start a page and never move again, and the caller vouches for the rest.
        Ok(unsafe { DeviceWorkspace::new(gpu, needs, &mut self.values)? })
    }

    #[cfg(test)]
    pub(crate) fn fill(&mut self, value: T) {
        self.values.fill(value);
        self.disk.iter().for_each(|disk| disk.hold().memory.fill(value));
        self.compressed.iter_mut().for_each(|blocks| blocks.fill(value));
    }
}
