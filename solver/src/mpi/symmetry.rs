//! The rest of the test for a Hermitian matrix, for the pairs of entries whose difference only their neighbours can explain.
//!
//! A rank fetches the rows of such a pair from the ranks that have them, and if that is not enough the rows of their neighbours. It
//! starts with a few pairs, so that an unsymmetric matrix is refused at once.

use cholla_mpi::Group;
use cholla_support::{Jagged, memory};

use super::rows::{Ranges, send_entries};
use crate::matrix::{MOST_NEIGHBOURS, Mirrored, tolerance};
use crate::{AsPattern, MatrixRef, Result, Scalar, SparseMatrix, Symmetry};

/// The pairs of the first round. Each later round has twice as many.
const FIRST_ROUND: usize = 64;

/// Checks the `doubtful` pairs of all ranks. `own` has this rank's rows.
pub(super) fn check_doubtful<T: Scalar>(
    (group, ranges): (&Group, &Ranges),
    own: MatrixRef<T>,
    diagonal: &[T],
    mut doubtful: &[Mirrored<T>],
) -> Result<()> {
    if group.all(doubtful.is_empty())? {
        return Ok(());
    }
    let own = own.to_matrix()?;
    let own = SparseMatrix::from_triplets(
        own.columns(),
        own.rows(),
        own.triplets().map(|(row, column, value)| (column, row, value)),
    )?;
    let check = |pair: &Mirrored<T>, near: &SparseMatrix<T>| {
        let entry = |i: usize, j: usize| {
            if i == j { diagonal[i] } else { near.get(j, i).or(near.get(i, j)).unwrap_or(T::ZERO) }
        };
        pair.checked_mean(
            Symmetry::Hermitian,
            tolerance::<T>(),
            |row| diagonal[row],
            || pair.links(near.as_pattern(), entry),
        )
        .map(drop)
    };
    let mut count = FIRST_ROUND;
    while !group.all(doubtful.is_empty())? {
        let pairs;
        ((pairs, doubtful), count) = (doubtful.split_at(count.min(doubtful.len())), 2 * count);
        let (mut rows, mut left) = (Vec::new(), Vec::new());
        pairs.iter().try_for_each(|pair| {
            memory::extend(&mut rows, &[pair.row as u32, pair.column as u32])
        })?;
        let near = fetch((group, ranges), &own, rows)?;
        let mut rows = Vec::new();
        for pair in pairs.iter().filter(|pair| check(pair, &near).is_err()) {
            let neighbours = &near.row_indices()
                [near.starts()[pair.row] as usize..near.starts()[pair.row + 1] as usize];
            // The row's own entry and that of the pair do not count among its neighbours.
            memory::extend(&mut rows, &neighbours[..neighbours.len().min(MOST_NEIGHBOURS + 2)])?;
            memory::extend(&mut rows, &[pair.row as u32, pair.column as u32])?;
            memory::push(&mut left, pair)?;
        }
        let near = fetch((group, ranges), &own, rows)?;
        left.into_iter().try_for_each(|pair| check(pair, &near))?;
    }
    Ok(())
}

/// The transpose of the matrix that has only these rows of A. `own` is the transpose of this rank's rows.
fn fetch<T: Scalar>(
    (group, ranges): (&Group, &Ranges),
    own: &SparseMatrix<T>,
    mut rows: Vec<u32>,
) -> Result<SparseMatrix<T>> {
    rows.sort_unstable();
    rows.dedup();
    let asked = group.exchange_lists(&Jagged::grouped(
        group.size(),
        rows.iter().map(|&row| (ranges.rank_of(row as usize), row)),
    )?)?;
    let entries = (0..group.size())
        .flat_map(|rank| asked.list(rank).iter().map(move |&row| (rank, row as usize)))
        .flat_map(|(rank, row)| {
            let [start, end] =
                [0, 1].map(|next| own.starts()[row - ranges.own.start + next] as usize);
            (start..end).map(move |position| {
                (rank, own.row_indices()[position] as usize, row, own.values()[position])
            })
        });
    SparseMatrix::from_triplets(ranges.order(), ranges.order(), send_entries(group, entries)?)
}
