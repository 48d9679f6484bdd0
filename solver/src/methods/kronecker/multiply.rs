//! kronmult: y += (A₁ ⊗ … ⊗ A_d)·x with dense factors, alone and in batches.
//!
//! The items of one output are added in the order given. Where they are much of the batch's work
//! they are cut in runs, each with a private sum, and the sums are added in order. The cuts follow
//! the work alone, so the bits do not depend on the threads.

use cholla_kernels::general::{Block, Products, Store};
use cholla_kernels::kronecker::{kronmult, longest, scratch_len};
use cholla_scheduler::Worker;
use cholla_support::{Buffer, Pool, memory};

use super::{MOST_FACTORS, check_factor_count, device, sweep};
use crate::analysis::device_options::DeviceOptions;
use crate::{
    AsDense, AsDenseMut, DenseMatrix, DenseMut, DenseRef, Device, Error, Executor, Result, Scalar,
};

/// The least multiply-adds in a piece of a batch: about 20 µs.
const LEAST_PIECE: f64 = 2e5;

/// A batch goes in about so many pieces, which is also the most private sums.
const PIECES: f64 = 64.0;

/// An item with vectors this long takes a team, if its batch has too few items to keep one busy.
const LEAST_SHARED_LEN: usize = 1 << 16;

/// One term of a batch: outputs\[`output`\] += (A₁ ⊗ … ⊗ A_d)·X.
#[derive(Clone, Copy, Debug)]
pub struct KronmultItem<'a, T> {
    pub(super) factors: &'a [DenseRef<'a, T>],
    pub(super) x: DenseRef<'a, T>,
    pub(super) output: usize,
    rows: usize,
    /// Multiply-adds.
    work: f64,
}

impl<'a, T: Scalar> KronmultItem<'a, T> {
    /// Takes one to six factors of any shapes, and a column of X for each vector.
    pub fn new(factors: &'a [DenseRef<'a, T>], x: DenseRef<'a, T>, output: usize) -> Result<Self> {
        check_factor_count(factors.len())?;
        let product = |of: &dyn Fn(&DenseRef<T>) -> usize| {
            factors.iter().map(of).fold(1, usize::saturating_mul)
        };
        let (rows, columns) = (product(&|a| a.rows()), product(&|a| a.columns()));
        let longest = product(&|a| a.rows().max(a.columns()));
        Error::check_limit("rows of a Kronecker product", longest as u64, crate::MAX_ORDER)?;
        Error::check_size("rows of x", columns, x.rows())?;
        let depth: usize = factors.iter().map(|a| a.rows().min(a.columns())).sum();
        let is_empty = rows == 0 || columns == 0;
        let work = if is_empty { 0.0 } else { longest as f64 * depth as f64 * x.columns() as f64 };
        Ok(Self { factors, x, output, rows, work })
    }
}

/// Products with Kronecker products that are never formed. The index of the last factor varies
/// fastest, as in NumPy's `kron`. Numbers that are not finite pass through, as in any product.
///
/// ```
/// use cholla::{DenseRef, Kronmult, KronmultItem};
///
/// let a = DenseRef::row_major(&[1.0, 2.0, 3.0, 4.0], 2, 2)?;
/// let b = DenseRef::row_major(&[0.0, 5.0, 6.0, 7.0], 2, 2)?;
/// let (x, mut y) = ([1.0, 2.0, 3.0, 4.0], [0.0; 4]);
/// Kronmult::new().apply(&[a, b], &x, &mut y)?;
/// assert_eq!(y, [50.0, 112.0, 110.0, 244.0]);
///
/// // Two items that add to the same output.
/// let (factors, x) = ([a, b], DenseRef::column_major(&x, 4, 1)?);
/// let mut outputs = [y];
/// Kronmult::new().apply_batch(&[KronmultItem::new(&factors, x, 0)?; 2], &mut outputs)?;
/// assert_eq!(outputs[0], [150.0, 336.0, 330.0, 732.0]);
/// # Ok::<(), cholla::Error>(())
/// ```
#[derive(Debug)]
#[must_use]
pub struct Kronmult<T> {
    executor: Executor,
    device: DeviceOptions,
    pool: Pool<T>,
}

impl<T: Scalar> Default for Kronmult<T> {
    fn default() -> Self {
        let (executor, device, pool) = Default::default();
        Self { executor, device, pool }
    }
}

/// Items that one worker adds in order.
enum Piece<'a, 'b, T> {
    /// Consecutive outputs from the given one, and their items.
    Outputs(usize, &'a mut [DenseMut<'b, T>], &'a [u32]),
    /// Some of the items of one output, for a private sum.
    Private(&'a [u32]),
}

impl<T: Scalar> Kronmult<T> {
    /// For the default executor. It keeps its scratch from call to call.
    pub fn new() -> Self {
        Self::default()
    }

    /// The threads.
    pub fn executor(mut self, executor: &Executor) -> Self {
        self.executor = executor.clone();
        self
    }

    /// Where to multiply; by default on the CPU. [`Device::Auto`] is the CPU too: every operand must
    /// cross to a GPU, which takes about as long as a small product. A GPU that fails may leave some of
    /// the items added.
    pub fn device(mut self, device: Device) -> Self {
        self.device.device = device;
        self
    }

    /// Y += (A₁ ⊗ … ⊗ A_d)·X, for one to six factors.
    pub fn apply(
        &self,
        factors: &[DenseRef<T>],
        x: &(impl AsDense<T> + ?Sized),
        y: &mut (impl AsDenseMut<T> + ?Sized),
    ) -> Result<()> {
        let item = KronmultItem::new(factors, x.as_dense(), 0)?;
        self.apply_to_views(&[item], &mut [y.as_dense_mut()])
    }

    /// Adds each item to the output that it names. If an item does not fit its output, none is changed.
    pub fn apply_batch(
        &self,
        items: &[KronmultItem<T>],
        outputs: &mut [impl AsDenseMut<T>],
    ) -> Result<()> {
        let mut views = memory::collect(outputs.iter_mut().map(AsDenseMut::as_dense_mut))?;
        self.apply_to_views(items, &mut views)
    }

    pub(super) fn apply_to_views(
        &self,
        items: &[KronmultItem<T>],
        outputs: &mut [DenseMut<T>],
    ) -> Result<()> {
        Error::check_limit("items of a batch", items.len() as u64, crate::MAX_ENTRIES)?;
        let mut total = 0.0;
        for item in items {
            let Some(y) = outputs.get(item.output) else {
                let (output, count) = (item.output, outputs.len());
                let reason = format!("an item names output {output}, counted from 0, of {count}");
                return Err(Error::InvalidOption { option: "batch", reason });
            };
            Error::check_size("rows of y", item.rows, y.rows())?;
            Error::check_size("columns of y", item.x.columns(), y.columns())?;
            total += item.work;
        }
        let mut order = memory::collect(0..items.len() as u32)?;
        if !items.is_sorted_by_key(|item| item.output) {
            order.sort_unstable_by_key(|&item| (items[item as usize].output, item));
        }
        if let Some(gpu) = self.device.demand()? {
            let mut sorted = memory::collect(order.iter().map(|&item| &items[item as usize]))?;
            sorted.retain(|item| item.work > 0.0);
            return device::add(&gpu, &sorted, outputs);
        }
        let (granularity, is_few) =
            (LEAST_PIECE.max(total / PIECES), items.len() < PIECES as usize / 8);
        let pieces = cut(items, &order, outputs, granularity);
        let sums = self.executor.inner().enter(total < 2.0 * LEAST_PIECE, |worker| {
            worker.map(pieces, |piece, worker| self.add_piece(items, piece, is_few, worker))
        });
        for sum in sums {
            let Some((output, sum)) = sum? else { continue };
            for at in 0..sum.columns() {
                add_to_column(&mut outputs[output], at, sum.column(at).iter().copied())?;
            }
        }
        Ok(())
    }

    /// Returns a private sum, with its output.
    fn add_piece(
        &self,
        items: &[KronmultItem<T>],
        piece: Piece<T>,
        is_few: bool,
        worker: &Worker,
    ) -> Result<Option<(usize, DenseMatrix<T>)>> {
        let buffers = [self.pool.take(0)?, self.pool.take(0)?];
        let team = is_few.then_some(worker);
        let mut adder = Adder { products: Products::best(), buffers, copies: Vec::new(), team };
        let result = match piece {
            Piece::Outputs(first, outputs, order) => {
                for item in order.iter().map(|&item| &items[item as usize]) {
                    adder.add(item, &mut outputs[item.output - first])?;
                }
                None
            }
            Piece::Private(order) => {
                let first = &items[order[0] as usize];
                let mut sum = DenseMatrix::zeros(first.rows, first.x.columns())?;
                for &item in order {
                    adder.add(&items[item as usize], &mut sum.as_dense_mut())?;
                }
                Some((first.output, sum))
            }
        };
        adder.buffers.into_iter().rev().for_each(|buffer| self.pool.put(buffer));
        Ok(result)
    }
}

/// Cuts the items, in the order of their outputs, after each `granularity` of work.
fn cut<'a, 'b, T>(
    items: &[KronmultItem<T>],
    mut order: &'a [u32],
    mut outputs: &'a mut [DenseMut<'b, T>],
    granularity: f64,
) -> Vec<Piece<'a, 'b, T>> {
    let (mut pieces, mut first) = (Vec::new(), 0);
    let item = |index: &u32| &items[*index as usize];
    while let Some(head) = order.first().map(item) {
        // An output that an earlier piece has is summed in private.
        let (is_private, mut work) = (head.output < first, 0.0);
        let fits = |next: &&KronmultItem<T>| {
            let before = work;
            work += next.work;
            before < granularity && (!is_private || next.output == head.output)
        };
        let own;
        (own, order) = order.split_at(order.iter().map(item).take_while(fits).count());
        if is_private {
            pieces.push(Piece::Private(own));
            continue;
        }
        let taken;
        let end = item(&own[own.len() - 1]).output + 1;
        (taken, outputs) = std::mem::take(&mut outputs).split_at_mut(end - first);
        pieces.push(Piece::Outputs(std::mem::replace(&mut first, end), taken, own));
    }
    pieces
}

/// What one piece needs to add its items.
struct Adder<'a, T: Scalar> {
    products: Products<T>,
    buffers: [Buffer<T>; 2],
    /// The factors that do not lie by columns, one after another.
    copies: Vec<T>,
    team: Option<&'a Worker>,
}

impl<T: Scalar> Adder<'_, T> {
    fn add(&mut self, item: &KronmultItem<T>, y: &mut DenseMut<T>) -> Result<()> {
        if item.work == 0.0 {
            return Ok(());
        }
        self.copies.clear();
        for &a in item.factors.iter().filter(|a| a.into_parts().1.row_stride != 1) {
            memory::reserve(&mut self.copies, a.rows() * a.columns())?;
            (0..a.columns()).for_each(|at| self.copies.extend(column(a, at)));
        }
        let (mut blocks, mut copies) = ([Block::new(&[], 0, 0); MOST_FACTORS], &self.copies[..]);
        for (block, a) in blocks.iter_mut().zip(item.factors) {
            let (values, layout) = a.into_parts();
            if layout.row_stride == 1 {
                *block = Block::strided(values, layout.rows, layout.columns, layout.column_stride);
            } else {
                *block = Block::new(copies, layout.rows, layout.columns);
                copies = &copies[layout.rows * layout.columns..];
            }
        }
        let factors = &blocks[..item.factors.len()];
        let team = self.team.filter(|_| longest(factors) >= LEAST_SHARED_LEN);
        let buffers = &mut self.buffers;
        (0..item.x.columns()).try_for_each(|at| {
            let x = item.x.column(at)?;
            y.with_column(at, |y| {
                if let Some(worker) = team {
                    return sweep::all_indices(factors, &x, y, Store::Add, buffers, worker);
                }
                buffers[0].grow(scratch_len(factors))?;
                kronmult(self.products, factors, &x, y, Store::Add, &mut buffers[0]);
                Ok(())
            })
        })
    }
}

/// The entries of one column, without a copy.
pub(super) fn column<T: Scalar>(a: DenseRef<T>, at: usize) -> impl Iterator<Item = T> {
    let (values, layout) = a.into_parts();
    (0..layout.rows).map(move |row| values[at * layout.column_stride + row * layout.row_stride])
}

pub(super) fn add_to_column<T: Scalar>(
    y: &mut DenseMut<T>,
    at: usize,
    terms: impl Iterator<Item = T>,
) -> Result<()> {
    y.with_column(at, |y| {
        y.iter_mut().zip(terms).for_each(|(y, term)| *y += term);
        Ok(())
    })
}
