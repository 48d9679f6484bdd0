//! The sparse assignment problem, by shortest augmenting paths: Duff and Koster, SIAM J. Matrix Anal. Appl. 22(4), 2001.
//! O(n·nnz(A)·log n) time at worst. Costs are small integers, so ties are many and most paths are short.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use cholla_ordering::NONE;
use cholla_scheduler::ProgressCounter;
use cholla_support::{Jagged, memory};

use crate::Result;

/// An entry of a column.
#[derive(Clone, Copy, Default)]
pub(super) struct Edge {
    pub row: u32,
    pub cost: i32,
}

/// A matching of rows with columns that has the most entries, and among those the least cost if it is perfect.
///
/// No entry costs less than the sum of its row's and its column's dual, and a matched one costs just that.
pub(super) struct Assignment {
    pub row_of: Vec<u32>,
    pub row_duals: Vec<i64>,
    pub column_duals: Vec<i64>,
    column_of: Vec<u32>,
}

/// The distance of a row that no search may enter: it is left out, or no free row can be reached from it.
const CLOSED: i64 = i64::MIN;
const UNREACHED: i64 = i64::MAX;

/// The workspace of Dijkstra's search.
struct Search {
    distances: Vec<i64>,
    /// The column from which each row was reached.
    previous: Vec<u32>,
    reached: Vec<u32>,
    /// The rows at the distance that is being searched, which need no heap.
    nearest: Vec<u32>,
    farther: BinaryHeap<Reverse<(i64, u32)>>,
}

impl Assignment {
    /// For the principal submatrix of the indices that are `included`.
    pub fn new(
        columns: &Jagged<Edge>,
        included: &dyn Fn(usize) -> bool,
        progress: ProgressCounter,
    ) -> Result<Self> {
        let order = columns.len();
        let mut this = Self {
            row_of: memory::filled(order, NONE)?,
            column_of: memory::filled(order, NONE)?,
            row_duals: memory::zeroed(order)?,
            column_duals: memory::zeroed(order)?,
        };
        let mut search = Search {
            distances: memory::collect(
                (0..order).map(|row| if included(row) { UNREACHED } else { CLOSED }),
            )?,
            previous: memory::zeroed(order)?,
            reached: memory::with_capacity(order)?,
            nearest: memory::with_capacity(order)?,
            farther: BinaryHeap::new(),
        };
        // Columns with few cheapest entries choose first. A diagonal entry needs no partner, so it is preferred.
        let mut waiting = memory::with_capacity(order)?;
        for column in (0..order).filter(|&column| included(column)) {
            let open = || {
                columns
                    .list(column)
                    .iter()
                    .filter(|edge| search.distances[edge.row as usize] != CLOSED)
            };
            let Some(least) = open().map(|edge| edge.cost).min() else { continue };
            this.column_duals[column] = least.into();
            waiting.push((open().filter(|edge| edge.cost == least).count() as u32, column as u32));
        }
        for takes_several in [false, true] {
            for &(_, column) in
                waiting.iter().filter(|&&(choices, _)| (choices > 1) == takes_several)
            {
                let is_free = |edge: &&Edge| {
                    i64::from(edge.cost) == this.column_duals[column as usize]
                        && this.column_of[edge.row as usize] == NONE
                        && search.distances[edge.row as usize] != CLOSED
                };
                // A row whose column has taken this one closes a cycle of two.
                let rank = |edge: &&Edge| {
                    (edge.row != this.column_of[column as usize], edge.row != column)
                };
                if let Some(edge) =
                    columns.list(column as usize).iter().filter(is_free).min_by_key(rank)
                {
                    (this.row_of[column as usize], this.column_of[edge.row as usize]) =
                        (edge.row, column);
                }
            }
        }
        for (_, column) in waiting {
            if this.row_of[column as usize] == NONE {
                this.augment(column, columns, &mut search)?;
                progress.check()?;
            }
        }
        Ok(this)
    }

    /// Matches one more column along the shortest path to a free row, if there is any.
    fn augment(&mut self, start: u32, columns: &Jagged<Edge>, search: &mut Search) -> Result<()> {
        let Search { distances, previous, reached, nearest, farther } = search;
        let (mut column, mut distance, mut next) = (start, 0, 0);
        let (mut end, mut length) = (NONE, UNREACHED);
        'search: loop {
            let base = distance - self.column_duals[column as usize];
            for &Edge { row, cost } in columns.list(column as usize) {
                let (index, own) =
                    (row as usize, base + i64::from(cost) - self.row_duals[row as usize]);
                if own < distances[index].min(length) {
                    if distances[index] == UNREACHED {
                        reached.push(row);
                    }
                    (distances[index], previous[index]) = (own, column);
                    if self.column_of[index] == NONE {
                        (end, length) = (row, own);
                    } else if own == distance {
                        nearest.push(row);
                    } else {
                        farther
                            .try_reserve(1)
                            .map_err(|_| memory::OutOfMemory::of::<(i64, u32)>(farther.len()))?;
                        farther.push(Reverse((own, row)));
                    }
                }
            }
            let row = loop {
                if length == distance {
                    break 'search;
                } else if let Some(&row) = nearest.get(next) {
                    next += 1;
                    break row;
                }
                match farther.pop() {
                    Some(Reverse((own, row))) if own < length && own == distances[row as usize] => {
                        distance = own;
                        break row;
                    }
                    Some(Reverse((own, _))) if own < length => {}
                    _ => break 'search,
                }
            };
            column = self.column_of[row as usize];
        }
        nearest.clear();
        farther.clear();
        if end == NONE {
            reached.drain(..).for_each(|row| distances[row as usize] = CLOSED);
            return Ok(());
        }
        self.column_duals[start as usize] += length;
        for row in reached.drain(..).map(|row| row as usize) {
            let gain = length - std::mem::replace(&mut distances[row], UNREACHED);
            if gain > 0 {
                self.row_duals[row] -= gain;
                self.column_duals[self.column_of[row] as usize] += gain;
            }
        }
        while end != NONE {
            let column = previous[end as usize];
            self.column_of[end as usize] = column;
            end = std::mem::replace(&mut self.row_of[column as usize], end);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use cholla_kernels::random_entry;

    use super::*;

    /// The most entries of a matching of the columns from `column` on, and the negative of its least cost.
    fn by_trying_all(columns: &Jagged<Edge>, column: usize, taken: u32) -> (usize, i64) {
        if column == columns.len() {
            return (0, 0);
        }
        let free = columns.list(column).iter().filter(|edge| taken >> edge.row & 1 == 0);
        let with = free.map(|edge| {
            let (count, gain) = by_trying_all(columns, column + 1, taken | 1 << edge.row);
            (count + 1, gain - i64::from(edge.cost))
        });
        with.fold(by_trying_all(columns, column + 1, taken), Ord::max)
    }

    #[test]
    fn it_is_the_best_of_all_matchings_and_its_duals_prove_it() {
        let (mut draws, mut perfect) = (0.., 0);
        let mut below =
            |bound: usize| (random_entry(draws.next().unwrap()).abs() * 1e6) as usize % bound;
        for _ in 0..600 {
            let (order, density, spread) = (1 + below(7), 2 + below(6), [2, 5, 60][below(3)]);
            let (mut starts, mut edges) = (vec![0], Vec::new());
            for _ in 0..order {
                for row in 0..order as u32 {
                    if below(8) < density {
                        edges.push(Edge { row, cost: below(spread) as i32 - 1 });
                    }
                }
                starts.push(edges.len());
            }
            let columns = Jagged::from_parts(starts, edges);
            let found = Assignment::new(&columns, &|_| true, ProgressCounter::default()).unwrap();
            let (mut count, mut cost, mut taken) = (0, 0, 0u32);
            let (most, gain) = by_trying_all(&columns, 0, 0);
            for column in 0..order {
                for edge in columns.list(column) {
                    let duals = found.row_duals[edge.row as usize] + found.column_duals[column];
                    assert!(most < order || duals <= edge.cost.into());
                    if found.row_of[column] == edge.row {
                        assert!(duals == edge.cost.into() && taken >> edge.row & 1 == 0);
                        (count, cost, taken) = (count + 1, cost + duals, taken | 1 << edge.row);
                    }
                }
            }
            assert!(count == most && (most < order || cost == -gain));
            perfect += usize::from(most == order);
        }
        assert!((200..550).contains(&perfect), "{perfect}");
    }
}
