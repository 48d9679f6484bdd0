//! General and Kronecker products against plain loops, in whole numbers and so exactly.

use super::{Guarded, Random};
use crate::Scalar;
use crate::general::{Block, BlockMut, Products, Store};
use crate::kronecker::{kronmult, multiply_index, scratch_len};

/// Both sides of one to five vectors of each width.
const ROWS: [usize; 24] =
    [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 12, 15, 16, 17, 23, 24, 31, 32, 33, 48, 49, 63, 64, 70];

/// A matrix by columns, in no more memory than it needs.
struct Matrix<T> {
    values: Vec<T>,
    rows: usize,
    columns: usize,
    stride: usize,
}

impl<T: Scalar> Matrix<T> {
    fn new(rows: usize, columns: usize, stride: usize, random: &mut Random) -> Self {
        let len = if columns == 0 { 0 } else { (columns - 1) * stride + rows };
        Self { values: random.integers(len), rows, columns, stride }
    }

    fn at(&self, row: usize, column: usize) -> T {
        self.values[row + column * self.stride]
    }

    fn block(&self) -> Block<'_, T> {
        Block::strided(&self.values, self.rows, self.columns, self.stride)
    }
}

/// Checks that `call` sets its output to `expected`, or adds that to it.
#[inline(never)]
fn check_stores<T: Scalar>(expected: &[T], case: &str, call: &dyn Fn(&mut [T], Store)) {
    let mut output = Guarded::spoiled(expected.len());
    call(&mut output, Store::Set);
    assert!(*output == *expected, "{case}");
    let before = Random(3).integers(expected.len());
    output.copy_from_slice(&before);
    call(&mut output, Store::Add);
    assert!((0..expected.len()).all(|at| output[at] == before[at] + expected[at]), "adding {case}");
}

pub fn multiply<T: Scalar>(all_products: &[Products<T>]) {
    let random = &mut Random(4);
    for case in 0..ROWS.len() * 10 * 2 {
        let (rows, depth, transposed) = (ROWS[case / 20], case / 2 % 10, case % 2 == 1);
        let columns = if random.below(24) == 0 { 62 + random.below(12) } else { random.below(18) };
        // A is a part of this, from its third column.
        let a = Matrix::<T>::new(rows, depth + 2, rows + random.below(3), random);
        let b = if transposed {
            // Rows that lie a depth apart have kernels of their own.
            Matrix::new(columns, depth, [depth, columns + 1][random.below(2)], random)
        } else {
            Matrix::new(depth, columns, depth + random.below(3), random)
        };
        let mut expected = vec![T::ZERO; rows * columns];
        for (at, sum) in expected.iter_mut().enumerate() {
            let (i, j) = (at % rows, at / rows);
            for k in 0..depth {
                *sum += a.at(i, k + 2) * if transposed { b.at(j, k) } else { b.at(k, j) };
            }
        }
        let height = [usize::MAX, usize::MAX, 19][random.below(3)];
        let case = format!("{rows} x {depth} x {columns}, transposed {transposed}");
        for products in all_products {
            check_stores(&expected, &case, &|c, store| {
                for (band, mut c) in BlockMut::new(c, rows, columns).bands(height) {
                    let a = a.block().part(band, 2..depth + 2);
                    if transposed {
                        products.multiply_transposed(a, b.block(), &mut c, store);
                    } else {
                        products.multiply(a, b.block(), &mut c, store);
                    }
                }
            });
        }
    }
}

pub fn take_inner_products<T: Scalar>(all_products: &[Products<T>]) {
    let random = &mut Random(5);
    for case in 0..ROWS.len() * 3 {
        let (rows, left, right) = (ROWS[case / 3], random.below(11), random.below(7));
        let a = Matrix::<T>::new(rows, left, rows + random.below(3), random);
        let b = Matrix::new(rows, right, rows + random.below(3), random);
        let mut expected = vec![T::ZERO; left * right];
        for (at, sum) in expected.iter_mut().enumerate() {
            (0..rows).for_each(|k| *sum += a.at(k, at % left).conj() * b.at(k, at / left));
        }
        for products in all_products {
            let mut found = Guarded::spoiled(expected.len());
            products.inner(a.block(), b.block(), &mut found);
            assert!(*found == *expected, "{left} x {rows} x {right}");
        }
    }
}

pub fn multiply_by_kronecker_products<T: Scalar>(all_products: &[Products<T>]) {
    let cases: [&[(usize, usize)]; 9] = [
        &[(1, 1)],
        &[(19, 4)],
        &[(5, 2), (3, 7)],
        &[(9, 9), (17, 16)],
        &[(4, 3), (1, 5), (6, 1)],
        &[(2, 2), (3, 3), (4, 4), (5, 5)],
        &[(3, 8), (6, 6), (18, 7)],
        // Cut in slabs once, and twice.
        &[(7, 3), (10, 19), (18, 9)],
        &[(2, 3), (3, 7), (19, 4), (5, 18)],
    ];
    let random = &mut Random(6);
    for sizes in cases {
        let matrices: Vec<Matrix<T>> = sizes
            .iter()
            .map(|&(rows, columns)| Matrix::new(rows, columns, rows + random.below(2), random))
            .collect();
        let x = random.integers(sizes.iter().map(|size| size.1).product());
        let case = format!("{sizes:?}");

        // The first index first, where the kernel begins with the last.
        let (mut from, mut inner) = (x.clone(), x.len());
        for a in &matrices {
            inner /= a.columns;
            let mut to = vec![T::ZERO; from.len() / a.columns * a.rows];
            for (at, sum) in to.iter_mut().enumerate() {
                let (outer, i) = (at / inner / a.rows, at / inner % a.rows);
                for k in 0..a.columns {
                    *sum += a.at(i, k) * from[(outer * a.columns + k) * inner + at % inner];
                }
            }
            for &products in all_products {
                check_stores(&to, &case, &|y, store| {
                    multiply_index(products, a.block(), inner, &from, y, store)
                });
            }
            from = to;
        }

        let factors: Vec<_> = matrices.iter().map(Matrix::block).collect();
        for &products in all_products {
            check_stores(&from, &case, &|y, store| {
                let scratch = &mut Guarded::spoiled(scratch_len(&factors));
                kronmult(products, &factors, &x, y, store, scratch)
            });
        }
    }
}
