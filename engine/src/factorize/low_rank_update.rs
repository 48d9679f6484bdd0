//! The update from compressed panels. With Lᵢ = Xᵢ·Zᵢ for the rows and Lⱼ = Xⱼ·Zⱼ for the columns, it subtracts
//! Xᵢ·(Zᵢ·Zⱼᴴ)·Xⱼᴴ. The small product in the middle goes to the side that leaves the lesser depth.
//!
//! Two things make the outer product fast. The product of two small blocks is smaller than either, so their
//! last terms are left out. And the factors from all the panels of a supernode are gathered side by side,
//! so that one deep product subtracts them all: Amestoy, Buttari, L'Excellent and Mary, ACM TOMS 45(1), 2019.

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

use cholla_kernels::low_rank::MAX_RANK;
use cholla_kernels::{
    Kernels, MAX_LANES, MAX_WIDTH, Real, Scalar, Slivers, SliversMut, UpdateTarget,
};

use super::driver::ReadyTask;
use crate::plan::MAX_BLOCK_ROWS;
use crate::store::StoredBlock;

/// The most columns that are gathered. It is no power of two, so that the slivers fall in different sets of the cache.
const GATHERED_DEPTH: usize = MAX_RANK + 10;

/// The scalars of the gathered factors. Rows may start anywhere in a sliver.
const LEFT_LEN: usize = (MAX_BLOCK_ROWS + MAX_LANES) * GATHERED_DEPTH;
const RIGHT_LEN: usize = (MAX_WIDTH + MAX_LANES) * GATHERED_DEPTH;

/// The workspace of an update: those, and the product in the middle.
pub(super) const GATHERED_LEN: usize = LEFT_LEN + RIGHT_LEN + MAX_RANK * MAX_RANK;

/// What is left out of one product, over the tolerance. A block takes dozens of products.
const LEFT_OUT: f64 = 0.03;

/// Some rows of a stored block: a basis, if it has low rank, and weights.
#[derive(Clone, Copy)]
struct Operand<'a, T> {
    basis: Option<Slivers<'a, T>>,
    weights: Slivers<'a, T>,
}

impl<'a, T: Scalar> Operand<'a, T> {
    /// Those rows, without the last terms whose product with the `other` block is at most `negligible`.
    #[inline(always)]
    fn new(
        block: StoredBlock<'a, T>,
        rows: Range<usize>,
        other: StoredBlock<T>,
        negligible: f64,
    ) -> Self {
        let StoredBlock { basis, weights, tails } = block;
        let Some(basis) = basis else {
            return Self { basis, weights: weights.part(rows, weights.columns()) };
        };
        // The matrix has a unit diagonal, so the rows of L have length one.
        let norm = other.tails.first().map_or(1.0, |norm| norm.re().to_f64().min(1.0));
        let rank = tails.partition_point(|tail| tail.re().to_f64() * norm > negligible);
        Self {
            basis: Some(basis.part(rows, rank)),
            weights: weights.part(0..rank, weights.columns()),
        }
    }

    /// The factor that has its rows.
    fn outer(self) -> Slivers<'a, T> {
        self.basis.unwrap_or(self.weights)
    }
}

/// The factors of some products, side by side, and where they land.
struct Gathered<'a, 'b, T: Scalar> {
    kernels: &'a Kernels<T>,
    target: &'a mut UpdateTarget<'b, T>,
    /// The rows and the columns, as numbered in the whole matrix.
    indices: [&'a [u32]; 2],
    sides: [&'a mut [T]; 2],
    middle: &'a mut [T],
    /// Any operands with the rows of the two sides.
    shapes: Option<[Slivers<'a, T>; 2]>,
    depth: usize,
    operations: usize,
}

impl<'a, T: Scalar> Gathered<'a, '_, T> {
    /// Adds the product of one operand with the adjoint of the other.
    fn add(&mut self, operands: [Operand<'a, T>; 2]) {
        let ranks = operands.map(|own| own.basis.map_or(usize::MAX, Slivers::columns));
        // The side whose basis is taken as it is. All the rest is multiplied into the other side.
        let kept = usize::from(ranks[1] <= ranks[0]);
        let (rank, other, lanes) = (ranks[kept], operands[1 - kept], self.kernels.lanes());
        let Operand { basis: Some(basis), weights } = operands[kept] else {
            return self.subtract(operands.map(|own| own.weights));
        };
        if rank == 0 {
            return;
        }
        if self.depth + rank > GATHERED_DEPTH {
            self.flush();
        }
        self.shapes = Some(operands.map(Operand::outer));
        let (start, stride) = (self.depth * lanes, GATHERED_DEPTH);
        basis.copy_to(SliversMut { values: &mut self.sides[kept][start..], stride });
        let product = SliversMut { values: &mut self.sides[1 - kept][start..], stride };
        self.operations += 2 * other.weights.rows() * rank * weights.columns();
        if let Some(basis) = other.basis {
            let middle = SliversMut { values: self.middle, stride: basis.columns() };
            self.kernels.multiply_slivers(weights, other.weights, middle);
            let middle = Slivers::new(self.middle, rank, basis.columns(), lanes);
            self.kernels.multiply_slivers(basis, middle, product);
            self.operations += 2 * basis.rows() * basis.columns() * rank;
        } else {
            self.kernels.multiply_slivers(other.weights, weights, product);
        }
        self.depth += rank;
    }

    /// Subtracts what has been gathered.
    fn flush(&mut self) {
        let Some(shapes) = self.shapes.take() else { return };
        let sides = std::mem::take(&mut self.sides)
            .map(|values| SliversMut { values, stride: GATHERED_DEPTH });
        let depth = std::mem::take(&mut self.depth);
        self.subtract([0, 1].map(|side| shapes[side].moved_to(&sides[side], depth)));
        self.sides = sides.map(|side| side.values);
    }

    fn subtract(&mut self, operands: [Slivers<T>; 2]) {
        let [rows, columns] = self.indices;
        self.kernels.subtract_product(self.target, operands, self.indices);
        let above = if rows[0] == columns[0] { columns.len() * (columns.len() - 1) / 2 } else { 0 };
        self.operations +=
            2 * (rows.len() * columns.len()).saturating_sub(above) * operands[0].columns();
    }
}

impl<T: Scalar> ReadyTask<'_, T> {
    /// Applies consecutive clusters of one supernode. `first_column` and `rows` count back from their last row.
    #[inline(never)]
    pub(super) fn update_from_compressed(
        &self,
        target: &mut UpdateTarget<T>,
        sources: Range<usize>,
        (first_column, rows): (u32, [u32; 2]),
        workspace: &mut [T],
    ) {
        let ((compression, all, store), panels) = (self.compressed(), &self.l.plan.panels);
        let (blocks, below) =
            (all.of(sources.end - 1), panels.below(panels.infos[sources.end - 1]));
        // The block of a row, and its rows from that one up to another, in the block and in the whole matrix.
        let part = |first: usize, end: usize| {
            let block = blocks.holding(first);
            let [top, bottom] = blocks.ends(block);
            let count = first - end.max(bottom);
            (block, top - first..top - first + count, &below[below.len() - first..][..count])
        };
        let first_column = first_column as usize;
        let count =
            below[below.len() - first_column..].partition_point(|&row| row < target.columns.end);
        let (column_block, own_columns, columns) = part(first_column, first_column - count);

        let (left, rest) = workspace.split_at_mut(LEFT_LEN);
        let (right, middle) = rest.split_at_mut(RIGHT_LEN);
        let (kernels, indices, sides) = (self.l.kernels, [columns; 2], [left, right]);
        let mut gathered = Gathered {
            kernels,
            target,
            indices,
            sides,
            middle,
            shapes: None,
            depth: 0,
            operations: 0,
        };
        let ([mut first, end], negligible) =
            (rows.map(|row| row as usize), LEFT_OUT * compression.tolerance);
        while first > end {
            let (row_block, own_rows, rows) = part(first, end);
            gathered.indices = [rows, columns];
            for source in sources.clone() {
                let first = all.of(source).first;
                // SAFETY: a source of a ready task is factored.
                let [a, b] =
                    [row_block, column_block].map(|block| unsafe { store.get(first + block) });
                gathered.add([
                    Operand::new(a, own_rows.clone(), b, negligible),
                    Operand::new(b, own_columns.clone(), a, negligible),
                ]);
            }
            gathered.flush();
            first -= rows.len();
        }
        compression.operations.fetch_add(gathered.operations as u64, Relaxed);
    }
}
