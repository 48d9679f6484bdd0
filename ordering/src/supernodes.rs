//! The supernode tree: L as dense blocks of consecutive columns that share their rows.

mod clustering;

mod given;

mod refinement;

use std::ops::Range;

use cholla_scheduler::Worker;
use cholla_support::Jagged;
use cholla_support::memory::{self, OutOfMemory};

use crate::elimination::{Postordered, expanded, first_descendants, moved};
use crate::{Elimination, Error, NONE, Permutation, pieces};

/// Postordered supernodes. Each has a dense diagonal block, with full rows below it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SupernodeTree {
    permutation: Permutation,
    first_columns: Vec<u32>,
    parents: Vec<u32>,
    rows: Jagged<u32>,
}

impl SupernodeTree {
    /// Postorders the supernodes of an elimination, and reorders the columns inside each as far as pays for `reuse`
    /// factorizations. A natural or given
    /// order is only postordered, and rows kept last form the final supernode.
    ///
    /// All of this is done on the compressed graph, whose vertices are replaced by their rows at the end.
    pub fn new(elimination: Elimination, reuse: usize, worker: &Worker) -> Result<Self, Error> {
        let Elimination { order, supernodes, members, kept_last, is_fixed, .. } = elimination;
        let mut forest = supernodes.into_forest(&order, kept_last, is_fixed, worker)?;
        let Postordered { mut positions, mut first_columns, parents, rows } =
            forest.postorder(order.len())?;
        let mut rows = rewritten(
            rows.len(),
            |node| rows[node].len(),
            worker,
            |node, list| {
                list.iter_mut()
                    .zip(rows[node])
                    .for_each(|(to, &row)| *to = positions[row as usize]);
            },
        )?;
        drop(forest);

        let movable = if is_fixed { 0 } else { order.len() - kept_last };
        let for_a_vertex =
            members.as_ref().map_or(1, |members| members.items().len() / order.len());
        let firsts = first_descendants(&parents)?;
        let refined = refinement::new_positions(
            &first_columns,
            &firsts,
            &rows,
            movable,
            refinement::fewest_rows(reuse) / for_a_vertex,
            worker,
        )?;
        let (permuted, ()) = worker.join(
            |_| {
                positions.iter_mut().for_each(|position| *position = refined[*position as usize]);
                let order = moved(&order, &positions)?;
                let weights = members.iter().flat_map(|members| {
                    order.iter().map(|&vertex| members.range(vertex as usize).len() as u32)
                });
                let mut first_rows =
                    memory::with_capacity(members.as_ref().map_or(0, |members| members.len() + 1))?;
                first_rows.extend(weights);
                Ok::<_, OutOfMemory>((
                    Permutation::from_order(expanded(order, members.as_ref())?)?,
                    first_rows,
                ))
            },
            |worker| sort_lists(&mut rows, &refined, worker),
        );
        let (permutation, mut first_rows) = permuted?;
        if members.is_some() {
            let total = pieces::counts_to_starts(&mut first_rows);
            first_rows.push(total);
            first_columns.iter_mut().for_each(|first| *first = first_rows[*first as usize]);
            let of = |vertex: &u32| first_rows[*vertex as usize]..first_rows[*vertex as usize + 1];
            let length = |node| rows.list(node).iter().map(|vertex| of(vertex).len()).sum();
            rows = rewritten(rows.len(), length, worker, |node, mut list| {
                for run in rows.list(node).iter().map(of) {
                    let own;
                    (own, list) = list.split_at_mut(run.len());
                    own.iter_mut().zip(run).for_each(|(to, row)| *to = row);
                }
            })?;
        }
        Ok(Self { permutation, first_columns, parents, rows })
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

    /// The tree that another process has [taken apart](Self::into_parts). Nothing is checked.
    pub fn reassembled(
        permutation: Permutation,
        first_columns: Vec<u32>,
        parents: Vec<u32>,
        rows: Jagged<u32>,
    ) -> Self {
        Self { permutation, first_columns, parents, rows }
    }

    /// The permutation; each supernode's first column, then the number of columns; the parents,
    /// with [`NONE`] for roots; and the rows.
    pub fn into_parts(self) -> (Permutation, Vec<u32>, Vec<u32>, Jagged<u32>) {
        (self.permutation, self.first_columns, self.parents, self.rows)
    }
}

/// So many lists of these lengths, which a team writes.
fn rewritten(
    lists: usize,
    length: impl Fn(usize) -> usize,
    worker: &Worker,
    write: impl Fn(usize, &mut [u32]) + Sync,
) -> Result<Jagged<u32>, OutOfMemory> {
    let (mut starts, mut total) = (memory::with_capacity(lists + 1)?, 0);
    starts.push(0);
    starts.extend((0..lists).map(|list| {
        total += length(list);
        total
    }));
    let mut items = memory::zeroed(total)?;
    for_each_list(&starts, &mut items, worker, write);
    Ok(Jagged::from_parts(starts, items))
}

/// Replaces each row by its new position, and sorts each list.
fn sort_lists(rows: &mut Jagged<u32>, positions: &[u32], worker: &Worker) {
    let (starts, items) = rows.parts_mut();
    for_each_list(starts, items, worker, |_, list| {
        list.iter_mut().for_each(|row| *row = positions[*row as usize]);
        sort_distinct(list);
    });
}

/// Sorts numbers that all differ. In a short list each one's rank is counted, which takes no unpredictable branch.
#[inline]
fn sort_distinct(list: &mut [u32]) {
    fn by_ranks<const LENGTH: usize>(list: &mut [u32]) {
        let mut padded = [i32::MAX; LENGTH];
        padded.iter_mut().zip(&*list).for_each(|(to, &row)| *to = row as i32);
        for &row in &padded[..list.len()] {
            list[padded.iter().map(|&other| u32::from(other < row)).sum::<u32>() as usize] =
                row as u32;
        }
    }
    match list.len() {
        ..=8 => by_ranks::<8>(list),
        9..=16 => by_ranks::<16>(list),
        17..=32 => by_ranks::<32>(list),
        _ => list.sort_unstable(),
    }
}

fn for_each_list(
    starts: &[usize],
    items: &mut [u32],
    worker: &Worker,
    visit: impl Fn(usize, &mut [u32]) + Sync,
) {
    let ranges = pieces::even_ranges(starts.len() - 1, |list| 2 * starts[list] + list, worker);
    pieces::map_parts(
        &ranges,
        items,
        |list| starts[list],
        worker,
        |lists, mut items| {
            for list in lists {
                let own;
                (own, items) = items.split_at_mut(starts[list + 1] - starts[list]);
                visit(list, own);
            }
        },
    );
}
