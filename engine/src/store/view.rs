//! Panels that are in memory and are only read.

use cholla_kernels::{Panel, Scalar, Shape};

use super::{PanelStore, PivotedPanel};

/// All the panels of a factor in memory, or some of a factor on disk.
#[derive(Clone, Copy)]
pub(crate) struct PanelView<'a, T: Scalar> {
    pub(super) store: &'a PanelStore<T>,
    pub(super) offsets: &'a [usize],
    pub(super) values: &'a [T],
    /// The offset of the first value.
    pub(super) first: usize,
}

impl<T: Scalar> PanelStore<T> {
    /// Its panels if it is in memory. On disk they have their shapes, their rows and their part of D, but no entries.
    #[inline(always)]
    pub(crate) fn view(&self) -> PanelView<'_, T> {
        PanelView { store: self, offsets: self.offsets(), values: &self.values, first: 0 }
    }
}

impl<'a, T: Scalar> PanelView<'a, T> {
    #[inline(always)]
    fn values_from(&self, offset: usize) -> &'a [T] {
        self.values.get(offset.wrapping_sub(self.first)..).unwrap_or_default()
    }

    #[inline(always)]
    pub fn panel(&self, panel: usize, shape: Shape) -> Panel<'a, T> {
        Panel { shape, values: self.values_from(self.offsets[panel]) }
    }

    /// What stands in place of a planned panel, unless that is an ordinary one.
    #[inline(always)]
    pub fn pivoted_panels(
        self,
        panel: usize,
    ) -> Option<impl DoubleEndedIterator<Item = PivotedPanel<'a, T>>> {
        let PanelStore { plan, kernels, pivoted, .. } = self.store;
        let pivoted = pivoted.as_ref()?;
        let (outcome, lanes) = (pivoted.outcomes[panel], kernels.lanes());
        let arena = &pivoted.arenas[outcome.arena()?];
        let in_store =
            move |shift: isize, _| self.values_from(self.offsets[panel].wrapping_add_signed(shift));
        let planned = (plan.panels.below(plan.panels.infos[panel]), in_store);
        Some(outcome.records().map(move |record| arena.panel(record, planned, lanes)))
    }
}
