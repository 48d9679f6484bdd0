//! Panels: supernodes, cut to a width that the kernels and the task granularity allow.

use std::ops::Range;

use cholla_kernels::{MAX_LANES, MAX_NARROW_WIDTH, Shape};
use cholla_ordering::NONE;
use cholla_support::{Jagged, memory};

use super::granularity::{Granularity, LEAST_TASK};
use crate::Result;

/// One panel, in 16 bytes: a solve with a thin factor reads as much of these as of the numbers.
#[derive(Clone, Copy, Debug)]
pub struct PanelInfo {
    first_column: u32,
    below: u32,
    /// Where its rows start, whether it is a cluster, whether it ends a supernode, the width in nine bits, and whether it
    /// is packed.
    bits: u64,
}

impl PanelInfo {
    /// Its first column.
    #[inline(always)]
    pub fn first_column(self) -> usize {
        self.first_column as usize
    }

    /// The number of its columns.
    #[inline(always)]
    pub fn width(self) -> usize {
        (self.bits >> 1 & 0x1ff) as usize
    }

    /// Its columns.
    #[inline(always)]
    pub fn columns(self) -> Range<u32> {
        self.first_column..self.first_column + self.width() as u32
    }

    /// The number of rows under the diagonal block.
    #[inline(always)]
    pub fn below(self) -> usize {
        self.below as usize
    }

    /// Its size and layout.
    #[inline(always)]
    pub fn shape(self) -> Shape {
        let width = self.width();
        Shape { width, height: width + self.below(), packed: self.bits & 1 == 1 }
    }

    /// The shape of its diagonal block alone.
    #[inline(always)]
    pub(crate) fn diagonal_block(self) -> Shape {
        Shape { height: self.width(), ..self.shape() }
    }

    #[inline(always)]
    pub(crate) fn rows(self) -> Range<usize> {
        let start = (self.bits >> 12) as usize;
        start..start + self.below()
    }

    /// The entries of its trapezoid.
    pub fn entries(self) -> f64 {
        super::trapezoid(self.width(), self.shape().height)
    }

    /// Whether it is the last panel of its supernode.
    pub(crate) fn ends_supernode(self) -> bool {
        self.bits >> 10 & 1 == 1
    }

    /// Whether a compressed factor keeps its rows in blocks, which may have low rank.
    #[inline(always)]
    pub(crate) fn is_cluster(self) -> bool {
        self.bits >> 11 & 1 == 1
    }

    /// Whether `next` follows this panel in one supernode. Their rows then end alike.
    pub(crate) fn continues_in(self, next: Self) -> bool {
        self.below > 0
            && self.rows().end == next.rows().end
            && self.rows().start + next.width() == next.rows().start
    }
}

/// The panels in elimination order, and their rows.
pub struct Panels {
    /// The size of each panel, and where its rows are.
    pub infos: Vec<PanelInfo>,
    /// The panels of a supernode share one list, each starting further along it.
    pub(crate) rows: Vec<u32>,
}

/// How supernodes are cut into panels.
#[derive(Clone, Copy)]
pub(super) enum Widths<'a> {
    /// As the granularity suggests, into panels of at most so many entries.
    Bounded(usize),
    /// Each by its given width.
    Given(&'a [u32]),
    /// Each into clusters of its width, or as the granularity suggests if that is zero.
    Clusters(&'a [u32]),
}

impl Panels {
    pub(super) fn new(
        first_columns: &[u32],
        supernode_rows: Jagged<u32>,
        granularity: &Granularity,
        widths: Widths,
    ) -> Result<Self> {
        let mut infos = memory::with_capacity(supernode_rows.len() + supernode_rows.len() / 16)?;
        let mut own_lists = Vec::new();
        for (node, bounds) in first_columns.windows(2).enumerate() {
            let (start, end) = (bounds[0] as usize, bounds[1] as usize);
            let below = supernode_rows.list(node);
            let mut widest = granularity.widest_panel(start, end - start, below.len());
            let given = match widths {
                Widths::Bounded(usize::MAX) => None,
                Widths::Bounded(entries) => {
                    widest = widest.min(entries / (end - start + below.len())).max(MAX_LANES);
                    None
                }
                Widths::Given(widths) | Widths::Clusters(widths) => {
                    Some(widths[node] as usize).filter(|&width| width > 0)
                }
            };
            let is_clustered = given.is_some() && matches!(widths, Widths::Clusters(_));
            let widest = given.unwrap_or(widest / MAX_LANES * MAX_LANES);
            let (mut width, mut rows_start) = (end - start, supernode_rows.range(node).start);
            if width > widest {
                // Equal widths in whole vectors, so that each panel's slivers line up with the next's.
                width = given
                    .unwrap_or(width.div_ceil(width.div_ceil(widest)).next_multiple_of(MAX_LANES));
                rows_start = supernode_rows.items().len() + own_lists.len();
                memory::reserve(&mut own_lists, end - start - width + below.len())?;
                own_lists.extend((start + width) as u32..end as u32);
                own_lists.extend_from_slice(below);
            }
            let mut first = start;
            while first < end {
                let width = width.min(end - first);
                rows_start += if first > start { width } else { 0 };
                let bits = (rows_start as u64) << 12
                    | u64::from(is_clustered && width > MAX_NARROW_WIDTH) << 11
                    | u64::from(first + width == end) << 10
                    | (width as u64) << 1
                    | u64::from(width > MAX_NARROW_WIDTH);
                let below = (end - first - width + below.len()) as u32;
                memory::push(&mut infos, PanelInfo { first_column: first as u32, below, bits })?;
                first += width;
            }
        }
        let (_, mut rows) = supernode_rows.into_parts();
        memory::extend(&mut rows, &own_lists)?;
        Ok(Self { infos, rows })
    }

    pub(crate) fn len(&self) -> usize {
        self.infos.len()
    }

    /// The panels of each supernode.
    pub fn by_supernode(&self) -> impl Iterator<Item = &[PanelInfo]> + Clone {
        self.infos.split_inclusive(|info| info.ends_supernode())
    }

    /// Where each supernode's columns end, and the rows below them.
    pub fn supernodes(&self) -> impl Iterator<Item = (u32, &[u32])> + Clone {
        let last_panels = self.infos.iter().filter(|info| info.ends_supernode());
        last_panels.map(|&info| (info.columns().end, self.below(info)))
    }

    /// The rows of the tallest panel.
    pub fn tallest(&self) -> usize {
        self.infos.iter().map(|info| info.shape().height).max().unwrap_or(0)
    }

    /// The first panel that starts at this column or after it.
    pub fn starting_from(&self, column: usize) -> usize {
        self.infos.partition_point(|info| info.first_column() < column)
    }

    /// The order of the matrix.
    pub fn order(&self) -> usize {
        self.infos.last().map_or(0, |info| info.columns().end as usize)
    }

    /// The rows under a panel's diagonal block, ascending.
    #[inline(always)]
    pub fn below(&self, info: PanelInfo) -> &[u32] {
        &self.rows[info.rows()]
    }

    /// The row of the matrix at this relative index in a panel. The rows of the diagonal block come first.
    pub fn row(&self, info: PanelInfo, relative_index: usize) -> u32 {
        relative_index
            .checked_sub(info.width())
            .map_or(info.first_column + relative_index as u32, |under| self.below(info)[under])
    }

    /// Records in `row_map` the relative indices of some of a panel's rows, counted from the first of them.
    #[inline(always)]
    pub(crate) fn map_rows(&self, info: PanelInfo, relative: Range<usize>, row_map: &mut [u32]) {
        let width = info.width();
        for index in relative.start..width {
            row_map[info.first_column() + index] = (index - relative.start) as u32;
        }
        let first = relative.start.max(width);
        let rows = &self.below(info)[first - width..relative.end - width];
        for (index, &row) in (first - relative.start..).zip(rows) {
            row_map[row as usize] = index as u32;
        }
    }

    /// Packs every panel that has enough work to be cut into blocks, whatever its width. The layout, and
    /// with it the rounding, then does not depend on whether it is cut.
    pub(super) fn pack_heavy(&mut self, work: &[f64]) {
        for (info, &work) in self.infos.iter_mut().zip(work) {
            info.bits |= u64::from(work > LEAST_TASK);
        }
    }

    /// The panel of each column.
    pub(crate) fn owners(&self) -> Result<Vec<u32>> {
        let mut owners = memory::with_capacity(self.order())?;
        for (panel, info) in self.infos.iter().enumerate() {
            owners.extend(info.columns().map(|_| panel as u32));
        }
        Ok(owners)
    }

    /// The parent of each panel, or `NONE`: the next panel of its supernode, or else the first of
    /// the supernode's parent. A child may have no row in that first panel, but this choice keeps
    /// the tree postordered, like that of the supernodes.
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
