//! The fundamental supernodes as the symbolic factorization leaves them, and the postorder of the amalgamated ones.
//! O(n) time.

use std::ops::Range;

use cholla_support::memory::{self, OutOfMemory};

use crate::NONE;

/// Names a fundamental supernode.
#[derive(Clone, Copy, Default)]
pub(super) struct Id {
    pub(super) piece: u32,
    pub(super) index: u32,
}

/// The size of a subtree.
#[derive(Clone, Copy, Default)]
pub(super) struct Extent {
    /// The columns of its root, with those that were amalgamated into it.
    pub(super) columns: u32,
    /// The other supernodes, and their columns.
    pub(super) descendants: u32,
    pub(super) lower_columns: u32,
}

impl Extent {
    #[inline]
    pub(super) fn include(&mut self, child: Self, is_merged: bool) {
        self.columns += if is_merged { child.columns } else { 0 };
        self.descendants += child.descendants + u32::from(!is_merged);
        self.lower_columns += child.lower_columns + if is_merged { 0 } else { child.columns };
    }
}

/// A fundamental supernode: consecutive columns, each of which has the pattern of the one before without that one's
/// diagonal. Unlike Liu, Ng and Peyton (SIAM J. Matrix Anal. Appl. 14, 1993), this does not ask that a column be the
/// only child of the next. That stores no zeros.
#[derive(Clone, Copy)]
pub(super) struct Fundamental {
    first: u32,
    pub(super) parent: Id,
    /// Whether it has been amalgamated into its parent.
    pub(super) is_merged: bool,
    /// The length of its list of rows. One that was merged may have none.
    pub(super) length: u32,
    extent: Extent,
}

impl Fundamental {
    #[inline]
    pub(super) fn new(first: u32, extent: Extent) -> Self {
        Self { first, parent: Id { piece: NONE, index: NONE }, is_merged: false, length: 0, extent }
    }
}

/// The fundamental supernodes of one range of columns, and their lists end to end.
pub(super) struct Piece {
    pub(super) fundamentals: Vec<Fundamental>,
    pub(super) lists: Vec<u32>,
}

/// All pieces, in the order of their columns.
#[derive(Default)]
pub(crate) struct Forest {
    pub(super) pieces: Vec<Piece>,
}

/// Postordered supernodes.
pub(crate) struct Postordered<'a> {
    /// For each column of the symbolic factorization, its position here.
    pub(crate) positions: Vec<u32>,
    /// Each supernode's first column, and then the number of columns.
    pub(crate) first_columns: Vec<u32>,
    pub(crate) parents: Vec<u32>,
    /// The rows of each, unsorted, as columns of the symbolic factorization.
    pub(crate) rows: Vec<&'a [u32]>,
}

impl Forest {
    pub(super) fn link(&mut self, child: Id, parent: Id, is_merged: bool) {
        let child = &mut self.pieces[child.piece as usize].fundamentals[child.index as usize];
        (child.parent, child.is_merged) = (parent, is_merged);
    }

    /// Adds the columns that are kept last, as one supernode.
    pub(super) fn add_last(
        &mut self,
        columns: Range<u32>,
        children: impl Iterator<Item = Id>,
    ) -> Result<(), OutOfMemory> {
        let id = Id { piece: self.pieces.len() as u32, index: 0 };
        let mut extent = Extent { columns: columns.len() as u32, ..Extent::default() };
        for child in children {
            self.link(child, id, false);
            extent.include(
                self.pieces[child.piece as usize].fundamentals[child.index as usize].extent,
                false,
            );
        }
        let fundamentals = memory::filled(1, Fundamental::new(columns.start, extent))?;
        self.pieces.push(Piece { fundamentals, lists: Vec::new() });
        Ok(())
    }

    /// The postorder of so many columns that keeps siblings in their order. It uses up the tree.
    pub(crate) fn postorder(&mut self, columns: usize) -> Result<Postordered<'_>, OutOfMemory> {
        let all = self.pieces.iter().flat_map(|piece| &piece.fundamentals);
        let supernodes = all.filter(|fundamental| !fundamental.is_merged).count();
        let mut result = Postordered {
            positions: memory::zeroed(columns)?,
            first_columns: memory::zeroed(supernodes + 1)?,
            parents: memory::zeroed(supernodes)?,
            rows: memory::filled(supernodes, &[][..])?,
        };
        result.first_columns[supernodes] = columns as u32;

        // From the roots down, each extent turns into the ends of the room that is left for the children, and the
        // index of each parent into the supernode that holds the fundamental one.
        let (mut trees, lists): (Vec<_>, Vec<_>) = self
            .pieces
            .iter_mut()
            .map(|piece| (&mut piece.fundamentals[..], &piece.lists[..]))
            .unzip();
        let mut for_roots =
            Extent { columns: 0, descendants: supernodes as u32, lower_columns: columns as u32 };
        let mut end = columns as u32;
        for (piece, mut lists) in lists.into_iter().enumerate().rev() {
            for index in (0..trees[piece].len()).rev() {
                let Fundamental { first, parent, is_merged, length, extent } = trees[piece][index];
                let rows;
                (lists, rows) = lists.split_at(lists.len() - length as usize);
                let (above, mut supernode) = match trees.get_mut(parent.piece as usize) {
                    Some(tree) => {
                        let parent = &mut tree[parent.index as usize];
                        (&mut parent.extent, parent.parent.index)
                    }
                    None => (&mut for_roots, NONE),
                };
                let mut room = *above;
                if is_merged {
                    above.columns -= extent.columns;
                } else {
                    (room.columns, room.descendants) = (room.lower_columns, room.descendants - 1);
                    room.lower_columns -= extent.columns;
                    result.parents[room.descendants as usize] =
                        std::mem::replace(&mut supernode, room.descendants);
                    result.first_columns[supernode as usize] = room.lower_columns;
                    result.rows[supernode as usize] = rows;
                }
                above.descendants = room.descendants - extent.descendants;
                above.lower_columns = room.lower_columns - extent.lower_columns;
                room.columns -= end - first;
                (room.columns..)
                    .zip(&mut result.positions[first as usize..end as usize])
                    .for_each(|(new, slot)| *slot = new);
                (trees[piece][index].extent, trees[piece][index].parent.index, end) =
                    (room, supernode, first);
            }
        }
        Ok(result)
    }
}
