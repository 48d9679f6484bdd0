//! The numbers of a factor: its panels, one after another in elimination order.

use std::num::NonZeroU32;

use cholla_kernels::{Kernels, Panel, Shape};
use cholla_support::{Buffer, memory};

use crate::device::run::Attached;
use crate::plan::{Panels, Plan};
use crate::{Result, Scalar};

pub(crate) struct Storage<T: Scalar> {
    /// The device that shares the work. It has `values` pinned, so it must be dropped first.
    pub device: Option<Box<Attached<T>>>,
    pub kernels: &'static Kernels<T>,
    /// Where each finished panel starts.
    pub offsets: Vec<usize>,
    pub values: Buffer<T>,
    /// For L·S·Lᴴ, whether each column's sign in S is negative.
    pub negative: Option<Vec<bool>>,
}

impl<T: Scalar> Storage<T> {
    pub fn new(plan: &Plan, kernels: &'static Kernels<T>) -> Result<Self> {
        let mut offsets = memory::with_capacity(plan.panels.len())?;
        let len = lay_out(plan, kernels.lanes(), |offset| offsets.push(offset));
        Ok(Self { device: None, kernels, offsets, values: Buffer::new(len)?, negative: None })
    }

    #[inline(always)]
    pub fn panel(&self, panel: usize, shape: Shape) -> Panel<'_, T> {
        Panel { shape, values: &self.values[self.offsets[panel]..] }
    }

    /// The reciprocal of a column's diagonal entry.
    pub fn reciprocal_diagonal(&mut self, panels: &Panels, column: usize) -> &mut T {
        let panel = panels.holding(column as u32);
        let (info, lanes) = (panels.infos[panel], self.kernels.lanes());
        let place = column - info.first_column();
        &mut self.values[self.offsets[panel] + info.shape().index(place, place, lanes)]
    }
}

/// The scalars by which a head of `rows` rows is longer open, as a rectangle, than finished.
pub(super) fn head_excess(width: usize, rows: usize, lanes: usize) -> usize {
    rows.next_multiple_of(lanes) * width - Shape { width, height: rows, packed: true }.len(lanes)
}

/// Gives the offset of each panel in turn, and returns the scalars that all of them take.
///
/// Two kinds of gap keep tasks apart. A vector's room follows each run of whole panels, because the
/// kernels of a narrow panel reach that far. And a head that stays open from one task to the next
/// has its excess before it.
pub(crate) fn lay_out(plan: &Plan, lanes: usize, mut place: impl FnMut(usize)) -> usize {
    let (mut gaps, mut end) = (plan.gaps.iter().peekable(), 0);
    for (panel, info) in plan.panels.infos.iter().enumerate() {
        while let Some(gap) = gaps.next_if(|gap| gap.panel as usize == panel) {
            let excess = |head: NonZeroU32| head_excess(info.width(), head.get() as usize, lanes);
            end += gap.open_head.map_or(lanes, excess);
        }
        if info.shape().packed {
            end = end.next_multiple_of(lanes);
        }
        place(end);
        end += info.shape().len(lanes);
    }
    end + lanes
}
