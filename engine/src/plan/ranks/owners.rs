//! Which rank has which rows of L.

use std::ops::Range;

use cholla_kernels::Shape;
use cholla_support::memory;

use crate::Result;
use crate::plan::{MOST_PIECES, Panels, Pieces};

/// Marks a panel that is split.
const SPLIT: u32 = 1 << 31;

/// A panel lies whole on one rank, or is *split* by its [cyclic pieces](Pieces::cyclic).
pub(crate) struct Owners {
    /// For each panel its rank, or `SPLIT` plus its index in `split`.
    of_panel: Vec<u32>,
    /// The rank of each piece, and then that of the diagonal block.
    split: Vec<[u32; MOST_PIECES + 1]>,
}

impl Owners {
    /// All are on rank 0.
    pub(super) fn new(panels: usize) -> Result<Self> {
        Ok(Self { of_panel: memory::zeroed(panels)?, split: Vec::new() })
    }

    pub(super) fn set(&mut self, panel: usize, rank: usize) {
        self.of_panel[panel] = rank as u32;
    }

    /// The diagonal block goes with the rows just under it, which the next panel needs first.
    pub(super) fn set_pieces(
        &mut self,
        panel: usize,
        pieces: Pieces,
        rank_of: impl Fn(usize) -> usize,
    ) -> Result<()> {
        let ranks = std::array::from_fn(|index| {
            rank_of(if index < MOST_PIECES { index } else { pieces.of_block(0) }) as u32
        });
        self.of_panel[panel] = SPLIT | self.split.len() as u32;
        Ok(memory::push(&mut self.split, ranks)?)
    }

    #[inline]
    fn ranks_of_split(&self, panel: usize) -> Option<&[u32; MOST_PIECES + 1]> {
        self.of_panel[panel].checked_sub(SPLIT).map(|index| &self.split[index as usize])
    }

    #[inline]
    pub fn is_split(&self, panel: usize) -> bool {
        self.of_panel[panel] >= SPLIT
    }

    /// Whether a rank has all of a panel.
    #[inline]
    pub fn has_whole(&self, rank: usize, panel: usize) -> bool {
        self.of_panel[panel] as usize == rank
    }

    /// Whether a rank has any of a panel.
    #[inline]
    pub fn has_any(&self, rank: usize, panel: usize) -> bool {
        self.has_whole(rank, panel)
            || self.ranks_of_split(panel).is_some_and(|ranks| ranks.contains(&(rank as u32)))
    }

    /// The rank that has a panel's diagonal block.
    #[inline]
    pub fn of(&self, panel: usize) -> usize {
        self.of_piece(panel, MOST_PIECES)
    }

    #[inline]
    pub fn of_piece(&self, panel: usize, piece: usize) -> usize {
        self.ranks_of_split(panel).map_or(self.of_panel[panel], |ranks| ranks[piece]) as usize
    }

    /// The blocks of a panel from the top down, each with its rank. A whole panel is one block.
    pub fn blocks(
        &self,
        panel: usize,
        shape: Shape,
    ) -> impl Iterator<Item = (Range<usize>, usize)> {
        let pieces = Pieces::cyclic(shape).filter(|_| self.is_split(panel));
        let top = (0..pieces.map_or(shape.height, |pieces| pieces.top_rows), self.of(panel));
        let under = pieces.into_iter().flat_map(Pieces::ascending);
        [top].into_iter().chain(under.map(move |(rows, piece)| (rows, self.of_piece(panel, piece))))
    }

    /// Those that one rank has.
    pub fn blocks_of(
        &self,
        rank: usize,
        panel: usize,
        shape: Shape,
    ) -> impl Iterator<Item = Range<usize>> {
        self.blocks(panel, shape).filter(move |&(_, owner)| owner == rank).map(|(rows, _)| rows)
    }

    /// The rank that has a row of the matrix in a panel. Any rank stands for a row that the panel lacks.
    #[inline]
    pub(super) fn of_row(&self, panels: &Panels, panel: usize, row: u32) -> usize {
        if !self.is_split(panel) {
            return self.of(panel);
        }
        let info = panels.infos[panel];
        let index = panels.relative_index_of(info, row).unwrap_or(0);
        self.blocks(panel, info.shape())
            .find(|(rows, _)| index < rows.end)
            .map_or(0, |(_, rank)| rank)
    }
}
