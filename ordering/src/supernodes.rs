//! The supernode tree: L as dense blocks of consecutive columns that share their rows.

mod amalgamation;
mod given;
mod partition;
mod refinement;
mod rows;

use std::ops::Range;

use cholla_scheduler::Worker;
use cholla_support::Jagged;

use crate::elimination::first_descendants;
use crate::{Elimination, Error, Graph, NONE, Permutation, pieces};
use partition::Partition;

/// Postordered supernodes. Each has a dense diagonal block, with full rows below it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SupernodeTree {
    permutation: Permutation,
    first_columns: Vec<u32>,
    parents: Vec<u32>,
    rows: Jagged<u32>,
}

impl SupernodeTree {
    /// Finds the supernodes of an elimination of `graph`, merges small ones by relaxed amalgamation,
    /// and reorders the columns inside each. A natural or given order stays as it is, and so do rows
    /// kept last, which form the final supernode.
    pub fn new(graph: &Graph, elimination: &Elimination, worker: &Worker) -> Result<Self, Error> {
        let partition = Partition::new(elimination)?;
        let firsts = first_descendants(&partition.parents)?;
        let rows = rows::unsorted_rows(graph, &partition, &firsts, worker)?;
        let Partition { mut order, mut position, first_columns, parents, .. } = partition;

        let new_positions = refinement::new_positions(
            &first_columns,
            &firsts,
            &rows,
            elimination.first_fixed,
            worker,
        )?;
        for (row, column) in (0..).zip(&mut position) {
            *column = new_positions[*column as usize];
            order[*column as usize] = row;
        }
        let (starts, mut items) = rows.into_parts();
        let ranges = pieces::even_ranges(parents.len(), |supernode| starts[supernode], worker);
        let sort = |supernodes: Range<usize>, mut lists: &mut [u32]| {
            lists.iter_mut().for_each(|row| *row = new_positions[*row as usize]);
            for supernode in supernodes {
                let list;
                (list, lists) = lists.split_at_mut(starts[supernode + 1] - starts[supernode]);
                list.sort_unstable();
            }
        };
        pieces::map_parts(&ranges, &mut items, |supernode| starts[supernode], worker, sort);
        let permutation = Permutation::from_parts(order, position);
        Ok(Self { permutation, first_columns, parents, rows: Jagged::from_parts(starts, items) })
    }

    /// The final order of the columns.
    pub fn permutation(&self) -> &Permutation {
        &self.permutation
    }

    /// The number of supernodes.
    #[inline]
    pub fn len(&self) -> usize {
        self.parents.len()
    }

    /// Whether the matrix has no rows.
    pub fn is_empty(&self) -> bool {
        self.parents.is_empty()
    }

    /// A supernode's columns, in the final order.
    #[inline]
    pub fn columns(&self, supernode: usize) -> Range<usize> {
        self.first_columns[supernode] as usize..self.first_columns[supernode + 1] as usize
    }

    /// The supernode that holds this one's first row, if it has any.
    #[inline]
    pub fn parent(&self, supernode: usize) -> Option<usize> {
        Some(self.parents[supernode]).filter(|&parent| parent != NONE).map(|parent| parent as usize)
    }

    /// The rows below a supernode's diagonal block, sorted, in the final order.
    #[inline]
    pub fn rows(&self, supernode: usize) -> &[u32] {
        self.rows.list(supernode)
    }

    /// The permutation; each supernode's first column, then the number of columns; the parents,
    /// with [`NONE`] for roots; and the rows.
    pub fn into_parts(self) -> (Permutation, Vec<u32>, Vec<u32>, Jagged<u32>) {
        (self.permutation, self.first_columns, self.parents, self.rows)
    }
}
