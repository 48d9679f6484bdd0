//! Scaling and pairs from a matching of greatest product: Duff and Pralet, SIAM J. Matrix Anal. Appl. 27(2), 2005.
//!
//! The mean of the matching's two duals is a symmetric scaling under which the matched entries are near one, and none is greater.
//! The matching is a permutation. Its cycles split into pairs of rows, each joined by an entry near one.

use cholla_kernels::Scalar;
use cholla_ordering::NONE;
use cholla_scheduler::{ProgressCounter, Worker};
use cholla_support::{Buffer, Counts, Jagged, memory};

use super::assignment::{Assignment, Edge};
use super::{Equilibration, Shifted, ZERO, bounded};
use crate::Result;
use crate::plan::Matrix;

/// A scaled diagonal entry under two to this power is too weak to be a pivot without a partner.
const WEAK: i32 = -5;

/// Scaling a row down by two to these powers may make its rounding errors 4,096 times as large in the units of A, or 16 times
/// in single precision, which has no digits to spare.
const SAFE_DEPTHS: [i32; 2] = [6, 2];

/// Duals can drift along a chain without bound, so they are cut off at these exponents in double and in single precision.
const GREATEST_DEPTHS: [i32; 2] = [64, 24];

/// How far a matching may scale a row down from its equilibrated size.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Depth {
    /// So little that a small error in the scaled matrix is a small one in A.
    Safe,
    /// As far as it takes to tell a badly scaled matrix from a singular one. It starts from the [units of the rows](own_units).
    Greatest,
}

/// A matching, with its scaling.
pub struct Matching {
    /// The exponent of each row's scale.
    pub(crate) exponents: Vec<i16>,
    /// The row that is matched with each column, or `NONE`.
    row_of: Vec<u32>,
    /// The exponent of each scaled diagonal entry.
    diagonal: Vec<i32>,
}

impl Matching {
    /// Matches a matrix with these shifts on its diagonal.
    pub fn new<T: Scalar>(
        a: Matrix<T>,
        shifts: Option<&[T::Real]>,
        worker: &Worker,
        progress: ProgressCounter,
    ) -> Result<Self> {
        Self::at_depth(Shifted { a, shifts }, Depth::Safe, worker, progress)
    }

    pub(crate) fn at_depth<T: Scalar>(
        a: Shifted<T>,
        depth: Depth,
        worker: &Worker,
        progress: ProgressCounter,
    ) -> Result<Self> {
        let order = a.a.pattern.order();
        let mut exponents = memory::zeroed(order)?;
        let equilibrate = |exponents: &mut [i16]| {
            Equilibration::new(a, exponents, &mut Buffer::new(Equilibration::workspace_len(a.a))?)
                .by_maxima(worker)
        };
        if depth == Depth::Greatest {
            exponents = own_units::<T>(&edges(a, &exponents)?)?;
        }
        equilibrate(&mut exponents)?;
        let columns = edges(a, &exponents)?;
        let mut found = Assignment::new(&columns, &|_| true, progress)?;
        let is_perfect = !found.row_of.contains(&NONE);
        if !is_perfect {
            // In a symmetric matrix the columns of a maximum matching make a principal submatrix that has a perfect one.
            found = Assignment::new(&columns, &|column| found.row_of[column] != NONE, progress)?;
        }
        let is_single = usize::from(size_of::<T::Real>() == size_of::<f32>());
        let (safe, greatest) = (SAFE_DEPTHS[is_single], GREATEST_DEPTHS[is_single]);
        let mean = |i: usize| {
            ((found.row_duals[i] + found.column_duals[i]) >> 1)
                .clamp((-greatest).into(), greatest.into()) as i32
        };
        let least = if depth == Depth::Safe { -safe } else { -greatest };
        let mut changes = memory::collect((0..order).map(|i| mean(i).max(least)))?;
        let is_deep = (0..order).any(|i| mean(i) < -safe);
        if is_deep || !is_perfect {
            // A row that was scaled up goes back as far as its entries need. One without a match goes up as far as they allow.
            for column in 0..order {
                let room = |edge: &Edge| {
                    if edge.row as usize == column {
                        edge.cost >> 1
                    } else {
                        edge.cost - changes[edge.row as usize]
                    }
                };
                let room = columns.list(column).iter().map(room).min().unwrap_or(0);
                let wanted = if found.row_of[column] == NONE { greatest } else { changes[column] };
                changes[column] = wanted.min(room.max(0));
            }
        }
        let diagonal = memory::collect((0..order).map(|column| {
            let own = columns.list(column).iter().filter(|edge| edge.row as usize == column);
            own.map(|edge| 2 * changes[column] - edge.cost).max().unwrap_or(ZERO)
        }))?;
        exponents
            .iter_mut()
            .zip(changes)
            .for_each(|(own, change)| *own = bounded::<T>(i32::from(*own) + change));
        if is_deep || !is_perfect {
            equilibrate(&mut exponents)?;
        }
        Ok(Self { exponents, row_of: found.row_of, diagonal })
    }

    /// The pairs of rows of which at least one has a weak diagonal entry.
    pub fn pairs(&self) -> Result<Vec<[u32; 2]>> {
        let (mut row_of, diagonal) =
            (memory::collect(self.row_of.iter().copied())?, &self.diagonal);
        let (mut pairs, mut cycle) =
            (memory::with_capacity(row_of.len() / 2)?, memory::with_capacity(row_of.len())?);
        for start in 0..row_of.len() {
            let mut next = start;
            while row_of[next] != NONE {
                cycle.push(next as u32);
                next = std::mem::replace(&mut row_of[next], NONE) as usize;
            }
            // An odd cycle leaves out its strongest diagonal entry.
            let strongest = (0..cycle.len()).max_by_key(|&index| diagonal[cycle[index] as usize]);
            if let Some(index) = strongest.filter(|_| cycle.len() % 2 == 1) {
                cycle.rotate_left(index + 1);
            }
            let is_needed =
                |pair: &&[u32; 2]| pair.iter().any(|&row| diagonal[row as usize] < WEAK);
            pairs.extend(cycle.as_chunks().0.iter().filter(is_needed));
            cycle.clear();
        }
        Ok(pairs)
    }
}

/// Exponents that undo any scaling of the rows: those of a unit diagonal, and for each other row a greatest entry near one among the rows
/// that a breadth-first search has met before it. A component without a diagonal entry starts from any row.
fn own_units<T: Scalar>(columns: &Jagged<Edge>) -> Result<Vec<i16>> {
    let order = columns.len();
    let diagonal = |column: usize| {
        let own = columns.list(column).iter().filter(|edge| edge.row as usize == column);
        own.map(|edge| edge.cost >> 1).min()
    };
    let (mut found, mut queue) =
        (memory::collect((0..order).map(diagonal))?, memory::with_capacity(order)?);
    queue.extend((0..order).filter(|&column| found[column].is_some()));
    let (mut next, mut seeds) = (0, 0..order);
    while queue.len() < order {
        if next == queue.len()
            && let Some(seed) = seeds.find(|&column| found[column].is_none())
        {
            found[seed] =
                Some(columns.list(seed).iter().map(|edge| edge.cost >> 1).min().unwrap_or(0));
            queue.push(seed);
        }
        for row in columns.list(queue[next]).iter().map(|edge| edge.row as usize) {
            if found[row].is_none() {
                let rooms = columns
                    .list(row)
                    .iter()
                    .filter_map(|edge| Some(edge.cost - found[edge.row as usize]?));
                found[row] = rooms.min().map(|room| bounded::<T>(room).into());
                queue.push(row);
            }
        }
        next += 1;
    }
    Ok(memory::collect(found.into_iter().map(|own| bounded::<T>(own.unwrap_or(0))))?)
}

/// Both triangles by columns, without zeros. An entry costs the negative of its scaled exponent.
fn edges<T: Scalar>(a: Shifted<T>, exponents: &[i16]) -> Result<Jagged<Edge>> {
    let order = exponents.len();
    let mut counts = Counts::<usize>::new(order)?;
    a.for_each_exponent(0..order, |row, column, exponent| {
        counts.add(column, usize::from(exponent != ZERO));
        counts.add(row, usize::from(exponent != ZERO && row != column));
    });
    let mut cursors = counts.into_cursors();
    let mut items = memory::filled(cursors.total(), Edge::default())?;
    a.for_each_exponent(0..order, |row, column, exponent| {
        if exponent != ZERO {
            let cost = -(exponent + i32::from(exponents[row]) + i32::from(exponents[column]));
            items[cursors.next(column)] = Edge { row: row as u32, cost };
            if row != column {
                items[cursors.next(row)] = Edge { row: column as u32, cost };
            }
        }
    });
    Ok(Jagged::from_parts(cursors.into_starts(), items))
}
