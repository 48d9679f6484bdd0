//! The layout of a factor that is partly on disk. Its panels lie in *segments* of whole pages, which are written, and
//! given memory, one at a time.
//!
//! An offset counts as if all the segments lay one after another. An *address* counts in the memory that the factor has.
//! The gaps between tasks are those of [`layout`](super::layout). Under threshold pivoting a segment ends with spare room
//! for the columns that are delayed into it.

use std::ops::Range;

use cholla_support::memory;
use cholla_support::scratch::PAGE;

use super::layout::{StoreLayout, excess};
use crate::Result;
use crate::plan::{PanelInfo, Plan, Role};

/// The spare room after the largest panel, as a fraction of it. A few delayed columns add little to a
/// wide panel.
pub(crate) const LEAST_SPARE: f64 = 0.125;

/// Where a factored segment is kept.
#[derive(Clone, Copy)]
pub(crate) enum Home {
    /// At this address.
    Memory(usize),
    /// From this page of the file on.
    File(usize),
}

pub(crate) struct Segment {
    pub panels: Range<usize>,
    pub offsets: Range<usize>,
    /// The offset of its spare room.
    pub spare: usize,
    pub home: Home,
}

/// What the layout needs to know of the numbers.
#[derive(Clone, Copy)]
pub(crate) struct Format {
    pub lanes: usize,
    /// The scalars in a page.
    pub page: usize,
    /// If there may be fronts, the spare room of a segment as a fraction of its panels.
    pub spare: Option<f64>,
}

impl Format {
    pub fn new<T>(lanes: usize, spare: Option<f64>) -> Self {
        Self { lanes, page: PAGE / size_of::<T>(), spare }
    }

    /// The scalars that hold any one panel of a plan as a segment.
    pub fn largest_segment(self, plan: &Plan) -> usize {
        let rectangle = |info: &PanelInfo| {
            (info.shape().height.next_multiple_of(self.lanes) * info.width()) + 3 * self.lanes
        };
        let largest = plan.panels.infos.iter().map(rectangle).max().unwrap_or(1);
        self.padded(largest, self.spare.map(|_| LEAST_SPARE))
    }

    /// So many scalars with a fraction of them to spare, in whole pages.
    fn padded(self, len: usize, spare: Option<f64>) -> usize {
        (len + (spare.unwrap_or(0.0) * len as f64) as usize).next_multiple_of(self.page)
    }
}

/// The segments, in elimination order.
pub(crate) struct Segments {
    pub list: Vec<Segment>,
    pub format: Format,
    pub(super) layout: StoreLayout,
}

impl Segments {
    /// None yet.
    pub fn new(plan: &Plan, format: Format) -> Result<Self> {
        let offsets = memory::with_capacity(plan.panels.len())?;
        let layout = StoreLayout { offsets, len: 0, lanes: format.lanes, origins: Vec::new() };
        Ok(Self { list: Vec::new(), format, layout })
    }

    /// The first panel that is in none of them.
    pub fn next_panel(&self) -> usize {
        self.layout.offsets.len()
    }

    /// Adds a segment of one panel, or of as many of those before `end` as fit in `most` scalars, which are whole pages. Spare
    /// room makes none longer than that or the [`largest`](Format::largest_segment).
    /// `role` is told whether a panel is the segment's first. The segment's home is still to be set.
    pub fn push(
        &mut self,
        (plan, end): (&Plan, usize),
        [most, largest]: [usize; 2],
        role: &mut dyn FnMut(usize, bool) -> Role,
    ) -> Result<&mut Segment> {
        let (Format { lanes, spare, .. }, first, start) =
            (self.format, self.next_panel(), self.layout.len);
        let mut len = 0;
        for (panel, info) in (first..end).zip(&plan.panels.infos[first..]) {
            let mut offset = len
                + match role(panel, panel == first) {
                    Role::Continues => 0,
                    Role::Starts => lanes,
                    Role::Waits([top_rows, _]) => lanes + excess(info.shape(), top_rows, lanes),
                };
            if info.shape().packed {
                offset = offset.next_multiple_of(lanes);
            }
            let longer = offset + info.shape().len(lanes);
            if panel > first && self.format.padded(longer + lanes, spare) > most {
                break;
            }
            self.layout.offsets.push(start + offset);
            len = longer;
        }
        let padded = |spare| self.format.padded(len + lanes, spare);
        self.layout.len += padded(spare).min(most.max(largest));
        let segment = Segment {
            panels: first..self.next_panel(),
            offsets: start..self.layout.len,
            spare: start + (len + lanes).next_multiple_of(lanes),
            home: Home::Memory(0),
        };
        memory::push(&mut self.list, segment)?;
        Ok(self.list.last_mut().expect("it has just been added"))
    }

    /// Takes the last segment back.
    pub fn pop(&mut self) {
        if let Some(last) = self.list.pop() {
            self.layout.offsets.truncate(last.panels.start);
            self.layout.len = last.offsets.start;
        }
    }

    /// The index of a panel's segment.
    pub fn holding(&self, panel: usize) -> usize {
        self.list.partition_point(|segment| segment.panels.end <= panel)
    }

    /// The whole pages that have these offsets.
    pub fn in_pages(&self, offsets: Range<usize>) -> Range<usize> {
        let page = self.format.page;
        offsets.start / page * page..offsets.end.next_multiple_of(page)
    }

    /// The offsets of a run of ordinary panels.
    pub fn offsets_of(&self, plan: &Plan, panels: Range<usize>) -> Range<usize> {
        let last = plan.panels.infos[panels.end - 1].shape();
        let offsets = &self.layout.offsets;
        offsets[panels.start]..offsets[panels.end - 1] + last.reach(self.format.lanes)
    }

    /// The offsets that an update reads if it starts so many rows from the end of an ordinary panel.
    pub fn trailing(&self, plan: &Plan, panel: usize, rows: u32) -> Range<usize> {
        let (all, shape) =
            (self.offsets_of(plan, panel..panel + 1), plan.panels.infos[panel].shape());
        all.start + shape.unused_before(shape.height - rows as usize, self.format.lanes)..all.end
    }

    /// The pages that must have room in memory when these offsets of a segment are read. A front may lie anywhere in its segment.
    pub fn room_for(&self, segment: usize, offsets: Range<usize>) -> Range<usize> {
        let whole = self.format.spare.map(|_| self.list[segment].offsets.clone());
        whole.unwrap_or_else(|| self.in_pages(offsets))
    }
}
