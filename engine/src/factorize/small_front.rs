//! Threshold partial pivoting in a front of a few rows, as most fronts of a thin tree are.
//!
//! The tests and the order of the search are those of [`front`](super::front). Here each column is held whole in an array of fixed length,
//! with zeros in the rows that are eliminated, and takes every update at once. So no loop depends on the size of the front, and no
//! column moves until the end.

use cholla_kernels::magnitude::modulus;
use cholla_kernels::{Scalar, drop_negligible, reciprocal};

use super::front::{Found, Front, Pair, Tests, greatest};

/// The most columns of such a front.
pub(super) const MOST_COLUMNS: usize = 8;

/// The columns that remain, with both triangles and without their diagonal entries, and those of L.
struct Small<T: Scalar, const HEIGHT: usize> {
    columns: [[T; HEIGHT]; MOST_COLUMNS],
    diagonal: [T; MOST_COLUMNS],
    /// A bit for each column that remains.
    remaining: u32,
    /// The columns in the order of their elimination.
    order: [usize; MOST_COLUMNS],
    tests: Tests<T::Real>,
    found: Found,
}

/// The indices of the bits that are set.
#[inline(always)]
fn indices(mut bits: u32) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let index = (bits != 0).then(|| bits.trailing_zeros() as usize % MOST_COLUMNS);
        bits &= bits.wrapping_sub(1);
        index
    })
}

/// As [`front::eliminate`](super::front::eliminate), where all rows are tested and they are at most `HEIGHT`.
#[inline(never)]
pub(super) fn eliminate<T: Scalar, const HEIGHT: usize>(
    front: Front<T>,
    tests: Tests<T::Real>,
) -> Found {
    let Front { values, stride, height, columns, d, .. } = front;
    let (order, mirror) = (columns.len(), tests.mirror);
    assert!(order <= MOST_COLUMNS && order <= height && height <= HEIGHT);
    let mut state = Small {
        columns: [[T::ZERO; HEIGHT]; MOST_COLUMNS],
        diagonal: [T::ZERO; MOST_COLUMNS],
        remaining: (1 << order) - 1,
        order: [0; MOST_COLUMNS],
        tests,
        found: Found::default(),
    };
    for column in 0..order {
        let from = &values[column * stride..][..height];
        state.diagonal[column] = mirror.on_diagonal(from[column]);
        for row in column + 1..order {
            (state.columns[column][row], state.columns[row][column]) =
                (from[row], mirror.of(from[row]));
        }
        state.columns[column][order..height].copy_from_slice(&from[order..]);
    }
    let mut untried = state.remaining;
    let mut next = 0;
    while let Some(index) = indices(untried >> next << next).next().or(indices(untried).next()) {
        untried =
            if state.try_column(index, d) { state.remaining } else { untried & !(1 << index) };
        next = index;
    }

    let done = state.found.eliminated;
    state.order[done..]
        .iter_mut()
        .zip(indices(state.remaining))
        .for_each(|(to, index)| *to = index);
    let labels: [u32; MOST_COLUMNS] = std::array::from_fn(|index| columns[index.min(order - 1)]);
    for (column, &index) in state.order[..order].iter().enumerate() {
        let (to, from) = (&mut values[column * stride..][..height], &state.columns[index]);
        (columns[column], to[column]) =
            (labels[index], if column < done { T::ONE } else { state.diagonal[index] });
        (column + 1..order).for_each(|row| to[row] = from[state.order[row]]);
        to[order..].copy_from_slice(&from[order..height]);
    }
    state.found
}

impl<T: Scalar, const HEIGHT: usize> Small<T, HEIGHT> {
    #[inline(always)]
    fn try_column(&mut self, index: usize, d: &mut [[T; 2]]) -> bool {
        if self.try_single(index, d) {
            return true;
        }
        let column = &self.columns[index];
        let least = self.tests.least_coupling(self.diagonal[index], greatest(column));
        let (mut partner, mut most) = (index, least);
        for row in indices(self.remaining) {
            if modulus(column[row]) > most {
                (partner, most) = (row, modulus(column[row]));
            }
        }
        let next = indices(self.remaining & 2 << index)
            .find(|&next| next != partner && modulus(column[next]) > least);
        partner != index && self.try_partner(index, partner, d)
            || next.is_some_and(|next| self.try_partner(index, next, d))
    }

    fn try_single(&mut self, index: usize, d: &mut [[T; 2]]) -> bool {
        let (pivot, column) = (self.diagonal[index], self.columns[index]);
        let Some(pivot) = self.found.test_single(pivot, greatest(&column), &self.tests) else {
            return false;
        };
        let factor = if pivot == T::ZERO { T::ZERO } else { reciprocal(pivot) };
        d[self.found.eliminated] = [pivot, T::ZERO];
        self.remove(index);
        self.columns[index] =
            column.map(|entry| drop_negligible(entry * factor, self.tests.negligible));
        self.update(index, &column);
        true
    }

    fn try_partner(&mut self, index: usize, partner: usize, d: &mut [[T; 2]]) -> bool {
        let block = [
            [self.diagonal[index], self.columns[index][partner]],
            [self.diagonal[partner], T::ZERO],
        ];
        let without = |column: usize, row: usize| -> [T; HEIGHT] {
            std::array::from_fn(|own| if own == row { T::ZERO } else { self.columns[column][own] })
        };
        let (first, second) = (without(index, partner), without(partner, index));
        let pair = Pair::test(block, [greatest(&first), greatest(&second)], &self.tests);
        if !pair.is_preferred && self.try_single(partner, d) {
            return true;
        }
        if pair.passes {
            d[self.found.eliminated..][..2].copy_from_slice(&block);
            self.found.include(pair.sizes);
            self.remove(index);
            self.remove(partner);
            for (column, [x, y]) in
                [index, partner].into_iter().zip(pair.inverse.as_chunks::<2>().0)
            {
                let entry = |row: usize| {
                    drop_negligible(first[row] * *x + second[row] * *y, self.tests.negligible)
                };
                self.columns[column] = std::array::from_fn(entry);
            }
            self.update(index, &first);
            self.update(partner, &second);
        }
        pair.passes
    }

    #[inline(always)]
    fn remove(&mut self, index: usize) {
        (self.order[self.found.eliminated], self.remaining) =
            (index, self.remaining & !(1 << index));
        self.found.eliminated += 1;
    }

    /// Subtracts a column of L times the mirror image of its column of L·D from those that remain.
    #[inline(always)]
    fn update(&mut self, index: usize, product: &[T; HEIGHT]) {
        let (l, mirror) = (self.columns[index], self.tests.mirror);
        for other in indices(self.remaining) {
            let (weight, column) = (mirror.of(product[other]), &mut self.columns[other]);
            self.diagonal[other] = mirror.on_diagonal(self.diagonal[other] - l[other] * weight);
            (0..HEIGHT).for_each(|row| column[row] -= l[row] * weight);
            (column[index], column[other]) = (T::ZERO, T::ZERO);
        }
    }
}
