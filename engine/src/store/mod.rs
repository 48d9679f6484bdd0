//! The panel store: the one owner of L, and the only module that knows where a panel lies.
//!
//! The panels lie in one buffer, in elimination order. Outside a run, others get a panel or an entry
//! from [`PanelStore`]. The tasks of a run get them from [`SharedPanels`]. Threshold pivoting adds [panels that
//! differ from the plan's](pivoted), and a compressed factor keeps the rows of its largest panels in [blocks](compressed).

mod allowance;
mod columns;
mod compressed;
mod layout;
mod pivoted;
mod shared;
mod transfer;

use std::ops::Range;
use std::sync::Arc;

use cholla_gpu::{DeviceWorkspace, Gpu, Needs};
use cholla_kernels::{Kernels, Mirror, Panel, Pivots, Real, Scalar, Shape};
use cholla_support::{Buffer, memory};

use crate::Result;
use crate::plan::Plan;
pub(crate) use allowance::Allowance;
pub use columns::{Counts, DiagonalBlock};
pub(crate) use compressed::{CompressedBlocks, StoredBlock};
pub(crate) use layout::StoreLayout;
pub(crate) use pivoted::{Eliminated, Pivoted, PivotedPanel};
pub(crate) use shared::SharedPanels;
pub use transfer::Interchanges;

/// The numbers of a factor L·Lᴴ or L·S·Lᴴ. The diagonal of L is stored as its reciprocal, which is zero for a null pivot.
pub struct PanelStore<T: Scalar> {
    pub(crate) plan: Arc<Plan>,
    pub(crate) kernels: &'static Kernels<T>,
    layout: StoreLayout,
    values: Buffer<T>,
    /// For L·S·Lᴴ, whether each column's sign in S is negative.
    negative: Option<Vec<bool>>,
    /// Present under threshold pivoting.
    pub(crate) pivoted: Option<Pivoted<T>>,
    /// Present in a compressed factor.
    pub(crate) compressed: Option<CompressedBlocks<T>>,
}

/// A copy of some runs of panels.
pub(crate) struct Backup<T> {
    ranges: Vec<Range<usize>>,
    values: Vec<T>,
}

impl<T: Scalar> PanelStore<T> {
    pub(crate) fn new(plan: &Arc<Plan>, has_signs: bool, is_compressed: bool) -> Result<Self> {
        let kernels = Kernels::best();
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
            negative,
            pivoted: None,
            compressed,
        })
    }

    /// The bytes that a store takes on this processor.
    /// One for a compressed factor takes so many at least.
    pub fn bytes(plan: &Plan, is_compressed: bool) -> u64 {
        let scalars =
            layout::lay_out(plan, Kernels::<T>::best().lanes(), is_compressed, |_| ()) as u64;
        scalars * size_of::<T>() as u64 + (plan.panels.len() * size_of::<usize>()) as u64
    }

    /// The scalars that it holds, with their padding.
    pub(crate) fn len(&self) -> usize {
        self.layout.len
    }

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
        let pivoted = self.pivoted.take().map_or_else(|| Pivoted::new(&self.plan), Ok)?;
        Ok(self.pivoted.insert(pivoted))
    }

    /// The bytes that it takes now.
    pub fn bytes_in_use(&self) -> u64 {
        let planned = self.layout.len * size_of::<T>() + size_of_val(&self.layout.offsets[..]);
        planned as u64
            + self.pivoted.as_ref().map_or(0, Pivoted::bytes)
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

    /// What stands in place of a planned panel, unless that is an ordinary one.
    #[inline(always)]
    pub(crate) fn pivoted_panels(
        &self,
        panel: usize,
    ) -> Option<impl DoubleEndedIterator<Item = PivotedPanel<'_, T>>> {
        let pivoted = self.pivoted.as_ref()?;
        let (outcome, lanes) = (pivoted.outcomes[panel], self.kernels.lanes());
        let (arena, rows) = (
            &pivoted.arenas[outcome.arena()?],
            self.plan.panels.below(self.plan.panels.infos[panel]),
        );
        let planned = (rows, move |back: usize| &self.values[self.layout.offsets[panel] - back..]);
        Some(outcome.records().map(move |record| arena.panel(record, planned, lanes)))
    }

    /// The columns of the front that stands in place of a planned panel, and how many of them, the last ones, it delayed.
    #[inline(always)]
    pub(crate) fn front(&self, panel: usize) -> Option<(&[u32], usize)> {
        let pivoted = self.pivoted.as_ref()?;
        let outcome = pivoted.outcomes[panel];
        Some((pivoted.arenas[outcome.arena()?].front_columns(outcome), outcome.delayed as usize))
    }

    /// Makes a pivot null, which fixes its unknown at zero. It is counted among all that were eliminated at a planned panel.
    pub(crate) fn set_null(&mut self, panel: usize, column: usize) {
        let (info, lanes) = (self.plan.panels.infos[panel], self.kernels.lanes());
        let pivoted = self.pivoted.as_mut().expect("the factor has threshold pivoting");
        let outcome = pivoted.outcomes[panel];
        let Some(arena) = outcome.arena() else {
            self.negative_mut()[info.first_column() + column] = false;
            return self.set_reciprocal(info.first_column() + column, T::ZERO);
        };
        let planned = (info.below(), self.layout.offsets[panel], &mut self.values[..]);
        pivoted.arenas[arena].set_null(outcome, column, planned, lanes);
    }

    /// The reciprocals of a panel's diagonal entries. They are ones if it is pivoted.
    pub(crate) fn reciprocals(&self, panel: usize) -> impl Iterator<Item = T::Real> {
        let (shape, lanes) = (self.plan.panels.infos[panel].shape(), self.kernels.lanes());
        let values = self.panel(panel, shape).values;
        let is_unit = self.pivoted_panels(panel).is_some();
        (0..shape.width).map(move |k| {
            if is_unit { T::Real::ONE } else { values[shape.index(k, k, lanes)].re() }
        })
    }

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

    /// Calls `visit(row, column, entry)` for the stored entries of L, column after column.
    pub fn for_each_entry(&self, visit: &mut impl FnMut(usize, usize, T)) {
        let panels = &self.plan.panels;
        for (panel, &info) in panels.infos.iter().enumerate() {
            let panel = self.panel(panel, info.shape());
            for column in 0..info.width() {
                for row in column..info.shape().height {
                    let entry = panel.entry(row, column, self.kernels.lanes());
                    visit(panels.row(info, row) as usize, info.first_column() + column, entry);
                }
            }
        }
    }

    /// Calls `take` with each column as it is stored, from its diagonal down. `buffer` must hold the longest.
    pub fn export<E>(
        &self,
        buffer: &mut [T],
        take: &mut dyn FnMut(&[T]) -> Result<(), E>,
    ) -> Result<(), E> {
        if self.pivoted.is_some() {
            return self.export_pivoted(buffer, take);
        }
        self.layout.columns(&self.plan).try_for_each(|offsets| {
            let buffer = &mut buffer[..offsets.len()];
            buffer.iter_mut().zip(offsets).for_each(|(to, offset)| *to = self.values[offset]);
            take(buffer)
        })
    }

    /// The inverse of [`export`](Self::export).
    pub(crate) fn import<E>(
        &mut self,
        buffer: &mut [T],
        fill: &mut dyn FnMut(&mut [T]) -> Result<(), E>,
    ) -> Result<(), E> {
        self.layout.columns(&self.plan).try_for_each(|offsets| {
            let buffer = &mut buffer[..offsets.len()];
            fill(buffer)?;
            buffer.iter().zip(offsets).for_each(|(&from, offset)| self.values[offset] = from);
            Ok(())
        })
    }

    /// Divides each row of L by the scale of the row of A that it stands for.
    pub(crate) fn divide_rows(&mut self, scales: &[f64]) {
        let (plan, lanes) = (&*self.plan, self.kernels.lanes());
        for (&info, &offset) in plan.panels.infos.iter().zip(&self.layout.offsets) {
            let (shape, values) = (info.shape(), &mut self.values[offset..]);
            for row in 0..shape.height {
                let scale = scales[plan.row_of(plan.panels.row(info, row) as usize)];
                let [up, down] = [scale, 1.0 / scale].map(T::Real::nearest);
                for column in 0..if scale == 1.0 { 0 } else { shape.width.min(row + 1) } {
                    let entry = &mut values[shape.index(row, column, lanes)];
                    *entry = entry.scale(if column == row { up } else { down });
                }
            }
        }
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

    /// Page-locks the panels, whose contents are lost, and gives a GPU the memory to compute some of them.
    ///
    /// # Safety
    /// The result must be dropped before the store.
    pub(crate) unsafe fn pin(
        &mut self,
        gpu: &cholla_gpu::GpuInfo,
        needs: Needs,
    ) -> Result<DeviceWorkspace> {
        self.values.align_to_page()?;
        // SAFETY: the values start a page and never move again, and the caller vouches for the rest.
        let start = |gpu| unsafe { DeviceWorkspace::new(gpu, needs, &mut self.values) };
        Gpu::open(gpu).and_then(start).map_err(crate::Error::Device)
    }

    #[cfg(test)]
    pub(crate) fn fill(&mut self, value: T) {
        self.values.fill(value);
        self.compressed.iter_mut().for_each(|blocks| blocks.fill(value));
    }
}
