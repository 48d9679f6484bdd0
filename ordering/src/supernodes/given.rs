//! Supernodes that come from outside, such as from a file. They are trusted only once they have been
//! shown to hold every entry of the factor. O(edges + rows + supernodes · log supernodes) time.

use cholla_support::{Jagged, memory};

use super::SupernodeTree;
use crate::{Error, Graph, NONE, Permutation};

impl SupernodeTree {
    /// The tree with these [parts](Self::into_parts), if they are postordered supernodes of a factor
    /// of `graph`. They may store any number of zeros, so they need not be those that
    /// [`new`](Self::new) would find.
    pub fn from_parts(
        graph: &Graph,
        permutation: Permutation,
        first_columns: Vec<u32>,
        rows: Jagged<u32>,
    ) -> Result<Self, Error> {
        let order = graph.vertices();
        if permutation.len() != order {
            return Err(Error::WrongLength { found: permutation.len(), expected: order });
        }
        let is_partition = first_columns.len() == rows.len() + 1
            && first_columns[0] == 0
            && first_columns[rows.len()] as usize == order
            && first_columns.is_sorted_by(|a, b| a < b);
        require(is_partition, "the supernodes do not divide the columns among them")?;

        let mut parents = memory::with_capacity(rows.len())?;
        for supernode in 0..rows.len() {
            let list = rows.list(supernode);
            let is_below = list.is_sorted_by(|a, b| a < b)
                && list.first().is_none_or(|&row| row >= first_columns[supernode + 1])
                && list.last().is_none_or(|&row| (row as usize) < order);
            require(is_below, "a supernode's rows do not ascend below its columns")?;
            let owner = |&row: &u32| first_columns.partition_point(|&first| first <= row) - 1;
            parents.push(list.first().map_or(NONE, |row| owner(row) as u32));
        }
        let tree = Self { permutation, first_columns, parents, rows };
        tree.check_fill(graph)?;
        Ok(tree)
    }

    /// Checks that each supernode holds the rows of its children and of its columns of the matrix.
    fn check_fill(&self, graph: &Graph) -> Result<(), Error> {
        let (order, position) = (self.permutation.order(), self.permutation.position());
        // For each row, the last supernode that holds it.
        let mut holders = memory::filled(order.len(), NONE)?;
        // The supernodes whose parent is still to come. In postorder, its children are then on top.
        let mut pending: Vec<usize> = Vec::new();
        for supernode in 0..self.len() {
            let (id, end) = (supernode as u32, self.first_columns[supernode + 1]);
            self.rows(supernode).iter().for_each(|&row| holders[row as usize] = id);
            let holds = |row: u32| row < end || holders[row as usize] == id;
            while let Some(child) = pending.pop_if(|child| self.parents[*child] == id) {
                let is_closed = self.rows(child).iter().all(|&row| holds(row));
                require(is_closed, "a supernode lacks a row of its child")?;
            }
            for &vertex in &order[self.columns(supernode)] {
                let neighbours = graph.neighbours(vertex as usize);
                let is_covered = neighbours.iter().all(|&other| holds(position[other as usize]));
                require(is_covered, "a supernode lacks a row of the matrix")?;
            }
            let parent = self.parents[supernode];
            let is_nested = pending.last().is_none_or(|&older| parent <= self.parents[older]);
            require(is_nested, "the supernodes are not in postorder")?;
            if parent != NONE {
                memory::push(&mut pending, supernode)?;
            }
        }
        Ok(())
    }
}

fn require(holds: bool, flaw: &'static str) -> Result<(), Error> {
    if holds { Ok(()) } else { Err(Error::InvalidSupernodes(flaw)) }
}
