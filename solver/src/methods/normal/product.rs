//! The lower triangle of A·D·Aᴴ over the sparse columns of A: Gustavson, ACM TOMS 4 (1978).
//! It takes Σcⱼ²/2 multiplications, where column j has cⱼ entries, and n numbers for each thread.
//!
//! Column i of the product sums, for each entry of row i, the tail of that entry's column. One
//! piece of a team makes the whole column, so the order of each sum is fixed.

use std::ops::Range;
use std::sync::Mutex;

use cholla_kernels::magnitude::{nearest, widen};
use cholla_scheduler::Executor;
use cholla_support::lock;
use cholla_support::memory::{self, Zeroable};

use crate::matrix::{InRow, Rectangle, check_entries};
use crate::{Complex64, Error, MatrixRef, PatternRef, Real, Result, Scalar};

/// The least multiplications in a piece: about 100 µs of work.
const PIECE: usize = 1 << 16;

/// A vector of zeros for each worker, made when it is first wanted.
struct Scratch<T> {
    vectors: Vec<Mutex<Vec<T>>>,
    len: usize,
}

impl<T> Scratch<T> {
    fn new(executor: &Executor, len: usize) -> Self {
        Self { vectors: (0..executor.threads()).map(|_| Mutex::default()).collect(), len }
    }
}

/// The product by columns, each sorted, and so with its diagonal entry first.
pub(super) struct Product<T> {
    is_dense: Vec<bool>,
    /// The columns that each piece makes.
    pieces: Vec<Range<usize>>,
    pub starts: Vec<u32>,
    pub rows: Vec<u32>,
    pub values: Vec<T>,
    /// The parts of a column's sums, in double precision, since a sum may have millions of terms.
    sums: Scratch<f64>,
}

impl<T: Scalar> Product<T> {
    /// Finds the pattern. It counts first, and refuses a product whose factor cannot be within the limit.
    pub fn new(a: &Rectangle<T>, dense: &[usize], executor: &Executor, limit: u64) -> Result<Self> {
        let (n, mut is_dense) = (a.columns.rows(), memory::filled(a.columns.columns(), false)?);
        dense.iter().for_each(|&column| is_dense[column] = true);
        let (mut pieces, mut first, mut work) = (Vec::new(), 0, 0);
        for row in 0..n {
            let tails = sparse_entries(a, &is_dense, row).map(|entry| a.tail(entry).len());
            work += 1 + tails.sum::<usize>();
            if work >= PIECE || row + 1 == n {
                memory::push(&mut pieces, first..row + 1)?;
                (first, work) = (row + 1, 0);
            }
        }
        // Calls `visit` once for each row of a column. A mark is one more than the column that set it.
        let distinct = |column: usize, marks: &mut [u32], visit: &mut dyn FnMut(u32)| {
            let (rows, mark) = (a.columns.row_indices(), column as u32 + 1);
            let tails = sparse_entries(a, &is_dense, column).map(|entry| &rows[a.tail(entry)]);
            for &row in std::iter::once(&(column as u32)).chain(tails.flatten()) {
                if std::mem::replace(&mut marks[row as usize], mark) != mark {
                    visit(row);
                }
            }
        };

        let (mut starts, marks) = (memory::zeroed::<u32>(n + 1)?, Scratch::new(executor, n));
        let count: Body<u32, u32> =
            &|column, count, marks| distinct(column, marks, &mut |_| count[0] += 1);
        for_each_column(executor, &pieces, &mut starts[1..], &|column| column, &marks, count)?;
        let total: u64 = starts.iter().map(|&count| u64::from(count)).sum();
        Error::check_memory(total.saturating_mul(size_of::<T>() as u64), limit)?;
        check_entries(total)?;
        (0..n).for_each(|column| starts[column + 1] += starts[column]);

        let (mut rows, marks) = (memory::zeroed::<u32>(total as usize)?, Scratch::new(executor, n));
        let list: Body<u32, u32> = &|column, rows, marks| {
            let mut next = 0;
            distinct(column, marks, &mut |row| (rows[next], next) = (row, next + 1));
            rows.sort_unstable();
        };
        let start = &|column: usize| starts[column] as usize;
        for_each_column(executor, &pieces, &mut rows, start, &marks, list)?;
        let (values, sums) =
            (memory::zeroed(rows.len())?, Scratch::new(executor, parts::<T>() * n));
        Ok(Self { is_dense, pieces, starts, rows, values, sums })
    }

    /// Sets the values to those of A·D·Aᴴ + δ·I.
    pub fn form(
        &mut self,
        a: &Rectangle<T>,
        d: &[T::Real],
        delta: T::Real,
        executor: &Executor,
    ) -> Result<()> {
        let Self { is_dense, pieces, starts, rows, values, sums } = self;
        let (a_rows, a_values) = (a.columns.row_indices(), a.columns.values());
        let start = &|column: usize| starts[column] as usize;
        let form: Body<T, f64> = &|column, values, sums| {
            let parts = parts::<T>();
            for entry in sparse_entries(a, is_dense, column) {
                let weight =
                    a_values[entry.position as usize].conj().scale(d[entry.column as usize]);
                for (&row, &value) in a_rows[a.tail(entry)].iter().zip(&a_values[a.tail(entry)]) {
                    let product = widen(value * weight);
                    sums[parts * row as usize] += product.re;
                    if T::IS_COMPLEX {
                        sums[parts * row as usize + 1] += product.im;
                    }
                }
            }
            sums[parts * column] += delta.to_f64();
            sums[parts * column + 1..parts * (column + 1)].fill(0.0);
            for (&row, value) in rows[start(column)..].iter().zip(values) {
                let sum = &mut sums[parts * row as usize..][..parts];
                *value = nearest(Complex64::new(sum[0], sum[parts - 1]));
                sum.fill(0.0);
            }
        };
        for_each_column(executor, pieces, values, start, sums, form)
    }

    pub fn diagonal(&self, row: usize) -> f64 {
        self.values[self.starts[row] as usize].re().to_f64()
    }

    pub fn set_diagonal(&mut self, row: usize, value: f64) {
        self.values[self.starts[row] as usize] = T::from_f64(value);
    }

    pub fn pattern(&self) -> PatternRef<'_> {
        let n = self.starts.len() - 1;
        MatrixRef::from_columns(n, n, &self.starts, &self.rows, &self.values).pattern()
    }
}

/// The real numbers in a scalar.
const fn parts<T: Scalar>() -> usize {
    if T::IS_COMPLEX { 2 } else { 1 }
}

fn sparse_entries<'a, T: Scalar>(
    a: &'a Rectangle<T>,
    is_dense: &'a [bool],
    row: usize,
) -> impl Iterator<Item = InRow> {
    a.row(row).iter().copied().filter(|entry| !is_dense[entry.column as usize])
}

type Body<'a, T, S> = &'a (dyn Fn(usize, &mut [T], &mut [S]) + Sync);

/// Calls `body` with each column, its part of `output`, and its worker's scratch.
fn for_each_column<T: Send, S: Zeroable + Send>(
    executor: &Executor,
    pieces: &[Range<usize>],
    mut output: &mut [T],
    start: &(dyn Fn(usize) -> usize + Sync),
    scratch: &Scratch<S>,
    body: Body<T, S>,
) -> Result<()> {
    let cut = |columns: &Range<usize>| {
        Some((columns.clone(), output.split_off_mut(..start(columns.end) - start(columns.start))?))
    };
    let parts = pieces.iter().filter_map(cut).collect();
    let results = executor.enter(pieces.len() < 2, |worker| {
        worker.map(parts, |(columns, part), worker| {
            let (mut own, first) = (lock(&scratch.vectors[worker.index()]), start(columns.start));
            if own.len() < scratch.len {
                *own = memory::zeroed(scratch.len)?;
            }
            for column in columns {
                body(column, &mut part[start(column) - first..start(column + 1) - first], &mut own);
            }
            Ok(())
        })
    });
    results.into_iter().collect()
}
