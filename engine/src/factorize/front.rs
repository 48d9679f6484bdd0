//! Threshold partial pivoting in a dense front, with 1 × 1 and 2 × 2 pivots: Duff and Reid, ACM TOMS 9(3), 1983.
//!
//! A 1 × 1 pivot passes if it is at least u times the greatest other entry of its column. A 2 × 2 pivot E passes if no entry of
//! |E⁻¹|·(m₁, m₂)ᵀ exceeds 1/u, where m₁ and m₂ are the greatest entries of its columns outside E. So no entry of L exceeds 1/u.
//! A column that fails holds up no other. It is tried again for as long as others succeed, and is then delayed.
//!
//! The updates are put off, as in LAPACK's `sytrf`: a candidate column takes them when it is tried, and the rest of the front takes
//! those of many pivots in one product, which a team shares. O(rows · columns²) time.

use std::ops::Range;
use std::sync::Mutex;

use cholla_kernels::general::{Block, BlockMut, Products, Store};
use cholla_kernels::magnitude::{larger_part, modulus};
use cholla_kernels::{Mirror, Real, Scalar, drop_negligible, reciprocal};
use cholla_scheduler::{ProgressCounter, Worker};
use cholla_support::lock;

use super::small_front;
use crate::Result;

/// The most pivots whose updates are put off. More would make the product faster, and each trial slower.
const PENDING: usize = 24;

/// The rows in a team's piece of the product: whole tiles, whose part of L stays in the second-level cache.
const BAND: usize = 192;

/// The columns of a band that are updated side by side. More would outrun the processor's prefetcher.
const STREAMS: usize = 8;

/// A trial with fewer multiplications does them in place of calling the kernel.
const LEAST_PRODUCT: usize = 48;

/// The tests for a pivot.
#[derive(Clone, Copy)]
pub(super) struct Tests<R> {
    /// The threshold u.
    pub threshold: f64,
    /// A column with no greater entry is null.
    pub null: f64,
    /// Entries of L under this magnitude are stored as zero.
    pub negligible: R,
    pub mirror: Mirror,
}

impl<R: Real> Tests<R> {
    /// A column with this diagonal entry, and with `most` in another row, passes in no pair that is joined by this much or less.
    /// Each of its entries is a row of L times the first column of the pair.
    #[inline(always)]
    pub fn least_coupling<T: Scalar>(&self, diagonal: T, most: f64) -> f64 {
        (self.threshold * most - modulus(diagonal)).max(0.0)
    }
}

/// The lower trapezoid of a front, by columns. Its first rows are its columns.
pub(super) struct Front<'a, T> {
    pub values: &'a mut [T],
    pub stride: usize,
    pub height: usize,
    /// The first so many rows take part in the tests.
    pub tested: usize,
    /// A label for each column, which moves with it.
    pub columns: &'a mut [u32],
    /// It receives the blocks of D.
    pub d: &'a mut [[T; 2]],
}

/// What became of a front's pivots.
#[derive(Clone, Copy)]
pub(super) struct Found {
    pub eliminated: usize,
    pub null: usize,
    /// About the least and the greatest magnitude of an eigenvalue of D that is not null.
    pub least: f64,
    pub greatest: f64,
}

impl Default for Found {
    fn default() -> Self {
        Self { eliminated: 0, null: 0, least: f64::INFINITY, greatest: 0.0 }
    }
}

impl Found {
    #[inline(always)]
    pub fn include(&mut self, [least, greatest]: [f64; 2]) {
        self.least = if least < self.least { least } else { self.least };
        self.greatest = if greatest > self.greatest { greatest } else { self.greatest };
    }

    /// The 1 × 1 pivot to take, which is zero for a null column, if the diagonal entry passes beside the `most` of the others.
    #[inline(always)]
    pub fn test_single<T: Scalar>(
        &mut self,
        diagonal: T,
        most: f64,
        tests: &Tests<T::Real>,
    ) -> Option<T> {
        let size = modulus(diagonal);
        if size <= tests.null && most <= tests.null {
            self.null += 1;
            return Some(T::ZERO);
        }
        (size >= tests.threshold * most && size.is_finite()).then(|| {
            self.include([size; 2]);
            diagonal
        })
    }
}

/// A 2 × 2 pivot that has been tested.
pub(super) struct Pair<T> {
    pub passes: bool,
    /// An ill-conditioned pair comes after its second column alone, so that a null pivot is not hidden in a block.
    pub is_preferred: bool,
    pub inverse: [T; 4],
    /// About the magnitudes of its eigenvalues.
    pub sizes: [f64; 2],
}

impl<T: Scalar> Pair<T> {
    /// `m1` and `m2` are the greatest entries of its columns outside it.
    #[inline(always)]
    pub fn test(block: [[T; 2]; 2], [m1, m2]: [f64; 2], tests: &Tests<T::Real>) -> Self {
        let inverse = tests.mirror.invert(block);
        let [a, b, _, c] = inverse.map(modulus);
        let size = greatest(block.as_flattened());
        let least = 1.0 / greatest(&[a, b, c]);
        let passes = tests.threshold * (a * m1 + b * m2) <= 1.0
            && tests.threshold * (b * m1 + c * m2) <= 1.0;
        Self { passes, is_preferred: passes && 4.0 * least >= size, inverse, sizes: [least, size] }
    }
}

/// The scalars that the elimination of a front needs beside it.
pub(super) fn workspace_len(columns: usize, height: usize) -> usize {
    2 * height + columns * columns.min(PENDING + 1)
}

/// A column that is being tried, with all its updates. `values` has zero in place of its diagonal entry.
struct Candidate<'a, T> {
    index: usize,
    values: &'a mut [T],
    diagonal: T,
    /// The greatest entry in the tested rows that are no columns.
    below: f64,
}

struct Elimination<'a, T: Scalar> {
    front: Front<'a, T>,
    tests: Tests<T::Real>,
    products: Products<T>,
    /// The pivots before this one have updated the whole front.
    applied: usize,
    /// For each later pivot, the negated mirror image of its column of L·D, in the rows that are columns.
    pending: &'a mut [T],
    found: Found,
}

/// Eliminates the columns that pass, which end up first. The others then hold their Schur complement.
pub(super) fn eliminate<T: Scalar>(
    front: Front<T>,
    tests: Tests<T::Real>,
    (workspace, products): (&mut [T], Products<T>),
    (worker, progress): (&Worker, ProgressCounter),
) -> Result<Found> {
    let (order, height) = (front.columns.len(), front.height);
    if order <= small_front::MOST_COLUMNS && front.tested == height {
        match height {
            ..=8 => return Ok(small_front::eliminate::<T, 8>(front, tests)),
            9..=16 => return Ok(small_front::eliminate::<T, 16>(front, tests)),
            _ => {}
        }
    }
    let (trials, pending) = workspace.split_at_mut(2 * height);
    let (first, second) = trials.split_at_mut(height);
    let [mut first, mut second] =
        [first, second].map(|values| Candidate { index: 0, values, diagonal: T::ZERO, below: 0.0 });
    let found = Found::default();
    let mut state = Elimination { front, tests, products, applied: 0, pending, found };
    // The search goes round the columns that remain, until each has failed since the last success.
    let (mut next, mut failures, mut wasted) = (0, 0, 0);
    while failures < order - state.found.eliminated {
        if state.try_column(next, &mut first, &mut second) {
            failures = 0;
        } else {
            (next, failures, wasted) = (next + 1, failures + 1, wasted + 1);
        }
        let done = state.found.eliminated;
        next = if next == order { done } else { next.max(done) };
        // A trial applies the pending updates at about a quarter of the product's speed, and in vain if it fails.
        if done - state.applied >= PENDING || done > state.applied && 4 * wasted > order - done + 8
        {
            wasted = 0;
            state.apply_pending(worker);
            progress.check()?;
        }
    }
    state.apply_pending(worker);
    Ok(state.found)
}

/// The greatest real or imaginary part. It skips NaN, which reaches a diagonal entry and fails there.
#[inline(always)]
pub(super) fn greatest<T: Scalar>(values: &[T]) -> f64 {
    let greater = |most: T::Real, part: &T::Real| if part.abs() > most { part.abs() } else { most };
    let (chunks, rest) = bytemuck::cast_slice::<T, T::Real>(values).as_chunks::<8>();
    let mut most = rest.iter().fold(T::Real::ZERO, greater);
    if !chunks.is_empty() {
        let mut lanes = [T::Real::ZERO; 8];
        for chunk in chunks {
            (0..8).for_each(|lane| lanes[lane] = greater(lanes[lane], &chunk[lane]));
        }
        most = lanes.iter().fold(most, greater);
    }
    most.to_f64()
}

impl<T: Scalar> Elimination<'_, T> {
    /// The rows that are columns and are not yet eliminated.
    #[inline(always)]
    fn remaining(&self) -> Range<usize> {
        self.found.eliminated..self.front.columns.len()
    }

    /// Tries a column alone, with the row of its greatest entry, and with the next column, where a matching puts its
    /// partner. Returns whether any column was eliminated.
    fn try_column(
        &mut self,
        index: usize,
        first: &mut Candidate<T>,
        second: &mut Candidate<T>,
    ) -> bool {
        self.load(index, first);
        if self.try_single(first) {
            return true;
        }
        let (remaining, least) =
            (self.remaining(), self.tests.least_coupling(first.diagonal, first.below));
        let most = greatest(&first.values[remaining.clone()]);
        if 2.0 * most < least {
            return false;
        }
        let is_greatest = |&row: &usize| larger_part(first.values[row]) == most;
        let Some(partner) = remaining.clone().find(is_greatest).filter(|_| most > 0.0) else {
            return false;
        };
        let is_useful = |row: usize| remaining.contains(&row) && modulus(first.values[row]) > least;
        let [has_partner, has_next] =
            [is_useful(partner), index + 1 != partner && is_useful(index + 1)];
        has_partner && self.try_partner(first, partner, second)
            || has_next && self.try_partner(first, index + 1, second)
    }

    fn try_partner(
        &mut self,
        first: &mut Candidate<T>,
        partner: usize,
        second: &mut Candidate<T>,
    ) -> bool {
        self.load(partner, second);
        let off = first.values[partner];
        let block = [[first.diagonal, off], [second.diagonal, T::ZERO]];
        (first.values[partner], second.values[first.index]) = (T::ZERO, T::ZERO);
        let most =
            [&*first, &*second].map(|own| own.below.max(greatest(&own.values[self.remaining()])));
        (first.values[partner], second.values[first.index]) = (off, self.tests.mirror.of(off));
        let pair = Pair::test(block, most, &self.tests);
        if !pair.is_preferred && self.try_single(second) {
            return true;
        }
        if pair.passes {
            self.take_pair(first, second, block, pair.inverse);
            self.found.include(pair.sizes);
        }
        pair.passes
    }

    /// Copies a column, and applies the pending updates to the copy.
    #[inline]
    fn load(&self, index: usize, to: &mut Candidate<T>) {
        let Front { ref values, stride, height, tested, .. } = self.front;
        let (done, order, mirror) =
            (self.found.eliminated, self.front.columns.len(), self.tests.mirror);
        for row in done..index {
            to.values[row] = mirror.of(values[row * stride + index]);
        }
        to.values[index..].copy_from_slice(&values[index * stride..][index..height]);
        let (rows, depth, column) = (height - done, done - self.applied, &mut to.values[done..]);
        if rows * depth >= LEAST_PRODUCT {
            let l = Block::strided(&values[self.applied * stride + done..], rows, depth, stride);
            let weights = Block::strided(&self.pending[index..], 1, depth, order);
            self.products.multiply_transposed(
                l,
                weights,
                &mut BlockMut::new(column, rows, 1),
                Store::Add,
            );
        } else {
            for k in 0..depth {
                let (weight, l) = (
                    self.pending[k * order + index],
                    &values[(self.applied + k) * stride + done..],
                );
                column.iter_mut().zip(l).for_each(|(entry, &l)| *entry += l * weight);
            }
        }
        to.diagonal = mirror.on_diagonal(std::mem::replace(&mut to.values[index], T::ZERO));
        (to.index, to.below) = (index, greatest(&to.values[order..tested]));
    }

    /// Eliminates a column as a 1 × 1 pivot, or as a null one, if it passes.
    #[inline]
    fn try_single(&mut self, column: &mut Candidate<T>) -> bool {
        let most = column.below.max(greatest(&column.values[self.remaining()]));
        let Some(pivot) = self.found.test_single(column.diagonal, most, &self.tests) else {
            return false;
        };
        let k = self.found.eliminated;
        self.move_to(k, column.index, [&mut *column.values]);
        let factor = if pivot == T::ZERO { T::ZERO } else { reciprocal(pivot) };
        let (Front { values, stride, height, d, .. }, negligible) =
            (&mut self.front, self.tests.negligible);
        let l = &mut values[k * *stride..][k..*height];
        l[0] = T::ONE;
        for (to, &from) in l[1..].iter_mut().zip(&column.values[k + 1..]) {
            *to = drop_negligible(from * factor, negligible);
        }
        d[k] = [pivot, T::ZERO];
        self.put_off(column.values);
        true
    }

    fn take_pair(
        &mut self,
        first: &mut Candidate<T>,
        second: &mut Candidate<T>,
        block: [[T; 2]; 2],
        inverse: [T; 4],
    ) {
        let k = self.found.eliminated;
        self.move_to(k, first.index, [&mut *first.values, &mut *second.values]);
        let partner = if second.index == k { first.index } else { second.index };
        self.move_to(k + 1, partner, [&mut *first.values, &mut *second.values]);
        let (Front { values, stride, height, d, .. }, negligible) =
            (&mut self.front, self.tests.negligible);
        let (left, right) = values[k * *stride..].split_at_mut(*stride);
        (left[k], left[k + 1], right[k + 1]) = (T::ONE, T::ZERO, T::ONE);
        let rows = k + 2..*height;
        let to = left[rows.clone()].iter_mut().zip(&mut right[rows.clone()]);
        for ((left, right), (&x, &y)) in
            to.zip(first.values[rows.clone()].iter().zip(&second.values[rows]))
        {
            *left = drop_negligible(x * inverse[0] + y * inverse[1], negligible);
            *right = drop_negligible(x * inverse[2] + y * inverse[3], negligible);
        }
        d[k..k + 2].copy_from_slice(&block);
        self.put_off(first.values);
        self.put_off(second.values);
    }

    /// Counts the next column as eliminated, and keeps its column of L·D for the updates.
    #[inline(always)]
    fn put_off(&mut self, column: &[T]) {
        let (k, order, mirror) =
            (self.found.eliminated, self.front.columns.len(), self.tests.mirror);
        let weights = &mut self.pending[(k - self.applied) * order..][k + 1..order];
        weights.iter_mut().zip(&column[k + 1..]).for_each(|(to, &from)| *to = -mirror.of(from));
        self.found.eliminated += 1;
    }

    /// Interchanges row and column `k` with a later one, of which only the `copies` are still needed.
    #[inline(always)]
    fn move_to<const COUNT: usize>(&mut self, k: usize, later: usize, copies: [&mut [T]; COUNT]) {
        if k == later {
            return;
        }
        let (Front { values, stride, height, columns, .. }, mirror) =
            (&mut self.front, self.tests.mirror);
        let stride = *stride;
        copies.into_iter().for_each(|copy| copy.swap(k, later));
        columns.swap(k, later);
        (0..k).for_each(|column| values.swap(column * stride + k, column * stride + later));
        for weights in
            self.pending.chunks_mut(columns.len()).take(self.found.eliminated - self.applied)
        {
            weights[later] = weights[k];
        }
        for between in k + 1..later {
            values[between * stride + later] = mirror.of(values[k * stride + between]);
        }
        values[later * stride + later] = values[k * stride + k];
        values
            .copy_within(k * stride + later + 1..k * stride + *height, later * stride + later + 1);
    }

    /// Applies the pending updates to all columns that remain.
    #[inline]
    fn apply_pending(&mut self, worker: &Worker) {
        let (done, order, stride) =
            (self.found.eliminated, self.front.columns.len(), self.front.stride);
        let (rows, depth) = (self.front.height - done, done - self.applied);
        if depth == 0 || done == order {
            return;
        }
        let (left, right) = self.front.values.split_at_mut(done * stride);
        let l = Block::strided(&left[self.applied * stride + done..], rows, depth, stride);
        let weights = Block::strided(&self.pending[done..], order - done, depth, order);
        let (rest, products) =
            (BlockMut::strided(&mut right[done..], rows, order - done, stride), self.products);
        let update = |(rows, mut band): (Range<usize>, BlockMut<T>)| {
            for first in (0..rows.end.min(order - done)).step_by(STREAMS) {
                let (top, columns) =
                    (first.max(rows.start), first..(first + STREAMS).min(order - done));
                let lower = &mut band.part(top - rows.start..rows.len(), columns.clone());
                products.multiply_transposed(
                    l.part(top..rows.end, 0..depth),
                    weights.part(columns, 0..depth),
                    lower,
                    Store::Add,
                );
            }
        };
        // A band of 32 columns takes about 10 µs, ten times as long as it takes to start a team.
        if rows > BAND && order - done >= 32 && worker.threads() > 1 {
            let bands = Mutex::new(rest.bands(BAND));
            worker.team(rows.div_ceil(BAND), |_, _| {
                let band = lock(&bands).next();
                band.into_iter().for_each(update);
            });
        } else {
            rest.bands(BAND).for_each(update);
        }
        self.applied = done;
    }
}
