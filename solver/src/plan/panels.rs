//! Panels: supernodes, cut to a width that the kernels and the grain allow.

use std::ops::Range;

use cholla_kernels::{MAX_LANES, MAX_NARROW_WIDTH, Shape};
use cholla_ordering::NONE;
use cholla_support::{Jagged, memory};

use super::grain::Grain;
use crate::Result;

/// One panel, in 16 bytes: a solve with a thin factor reads as much of these as of the numbers.
#[derive(Clone, Copy, Debug)]
pub(crate) struct PanelInfo {
    first_column: u32,
    below: u32,
    /// Where its rows start, whether it ends a supernode, the width in nine bits, and whether it
    /// is packed.
    bits: u64,
}

impl PanelInfo {
    #[inline(always)]
    pub fn first_column(self) -> usize {
        self.first_column as usize
    }

    #[inline(always)]
    pub fn width(self) -> usize {
        (self.bits >> 1 & 0x1ff) as usize
    }

    #[inline(always)]
    pub fn columns(self) -> Range<u32> {
        self.first_column..self.first_column + self.width() as u32
    }

    /// The number of rows under the triangle.
    #[inline(always)]
    pub fn below(self) -> usize {
        self.below as usize
    }

    #[inline(always)]
    pub fn shape(self) -> Shape {
        Shape {
            width: self.width(),
            height: self.width() + self.below(),
            packed: self.bits & 1 == 1,
        }
    }

    #[inline(always)]
    pub fn rows(self) -> Range<usize> {
        let start = (self.bits >> 11) as usize;
        start..start + self.below()
    }

    /// Whether it is the last panel of its supernode.
    pub fn ends_supernode(self) -> bool {
        self.bits >> 10 & 1 == 1
    }

    /// Whether `next` follows this panel in one supernode. Their rows then end alike.
    pub fn continues_in(self, next: Self) -> bool {
        self.below > 0
            && self.rows().end == next.rows().end
            && self.rows().start + next.width() == next.rows().start
    }
}

/// The panels in elimination order, and their rows.
pub(crate) struct Panels {
    pub infos: Vec<PanelInfo>,
    /// The panels of a supernode share one list, each starting further along it.
    pub rows: Vec<u32>,
}

impl Panels {
    pub(super) fn new(
        first_columns: &[u32],
        supernode_rows: Jagged<u32>,
        grain: &Grain,
        largest_panel: usize,
    ) -> Result<Self> {
        let mut infos = memory::with_capacity(supernode_rows.len() + supernode_rows.len() / 16)?;
        let mut own_lists = Vec::new();
        for (node, bounds) in first_columns.windows(2).enumerate() {
            let (start, end) = (bounds[0] as usize, bounds[1] as usize);
            let below = supernode_rows.list(node);
            let mut widest = grain.widest_panel(start, end - start, below.len());
            if largest_panel < usize::MAX {
                widest = widest.min(largest_panel / (end - start + below.len())).max(MAX_LANES);
            }
            let widest = widest / MAX_LANES * MAX_LANES;
            let (mut width, mut rows_start) = (end - start, supernode_rows.range(node).start);
            if width > widest {
                // Equal widths in whole vectors, so that each panel's slivers line up with the next's.
                width = width.div_ceil(width.div_ceil(widest)).next_multiple_of(MAX_LANES);
                rows_start = supernode_rows.items().len() + own_lists.len();
                memory::reserve(&mut own_lists, end - start - width + below.len())?;
                own_lists.extend((start + width) as u32..end as u32);
                own_lists.extend_from_slice(below);
            }
            let mut first = start;
            while first < end {
                let width = width.min(end - first);
                rows_start += if first > start { width } else { 0 };
                let bits = (rows_start as u64) << 11
                    | u64::from(first + width == end) << 10
                    | (width as u64) << 1
                    | u64::from(width > MAX_NARROW_WIDTH);
                let below = (end - first - width + below.len()) as u32;
                memory::push(&mut infos, PanelInfo { first_column: first as u32, below, bits })?;
                first += width;
            }
        }
        let (_, mut rows) = supernode_rows.into_parts();
        memory::reserve(&mut rows, own_lists.len())?;
        rows.extend_from_slice(&own_lists);
        Ok(Self { infos, rows })
    }

    pub fn len(&self) -> usize {
        self.infos.len()
    }

    /// The order of the matrix.
    pub fn order(&self) -> usize {
        self.infos.last().map_or(0, |info| info.columns().end as usize)
    }

    /// The rows under a panel's triangle, ascending.
    #[inline(always)]
    pub fn below(&self, info: PanelInfo) -> &[u32] {
        &self.rows[info.rows()]
    }

    /// The row of the matrix at this place in a panel, where the triangle's rows come first.
    pub fn row(&self, info: PanelInfo, place: usize) -> u32 {
        place
            .checked_sub(info.width())
            .map_or(info.first_column + place as u32, |under| self.below(info)[under])
    }

    /// Records in `row_map` the places of some of a panel's rows, counted from the first of them.
    #[inline(always)]
    pub fn map_rows(&self, info: PanelInfo, places: Range<usize>, row_map: &mut [u32]) {
        let width = info.width();
        for place in places.start..width {
            row_map[info.first_column() + place] = (place - places.start) as u32;
        }
        let first = places.start.max(width);
        for (place, &row) in
            (first - places.start..).zip(&self.below(info)[first - width..places.end - width])
        {
            row_map[row as usize] = place as u32;
        }
    }

    /// Makes a panel packed whatever its width, as one that is cut in blocks must be.
    pub(super) fn pack(&mut self, panel: usize) {
        self.infos[panel].bits |= 1;
    }

    /// The panel of each column.
    pub fn owners(&self) -> Result<Vec<u32>> {
        let mut owners = memory::with_capacity(self.order())?;
        for (panel, info) in self.infos.iter().enumerate() {
            owners.extend(info.columns().map(|_| panel as u32));
        }
        Ok(owners)
    }

    /// The parent of each panel, or `NONE`: the next panel of its supernode, or else the first of
    /// the supernode's parent. A child may have no row in that first panel, but only so is this tree
    /// postordered, as that of the supernodes is.
    pub(super) fn parents(
        &self,
        first_columns: &[u32],
        supernode_parents: &[u32],
        owners: &[u32],
    ) -> Result<Vec<u32>> {
        let mut parents = memory::collect(1..self.len() as u32 + 1)?;
        for (&end, &parent) in first_columns[1..].iter().zip(supernode_parents) {
            let first_panel = |node: u32| owners[first_columns[node as usize] as usize];
            parents[owners[end as usize - 1] as usize] =
                if parent == NONE { NONE } else { first_panel(parent) };
        }
        Ok(parents)
    }
}
