//! Products and orthonormal bases of tall dense matrices. They run on one thread.

use cholla_kernels::general::{Block, BlockMut, Products, Store};
use cholla_kernels::magnitude::{length, modulus, nearest, widen};
use cholla_support::memory;

use crate::{Complex64, DenseMatrix, Real, Result, Scalar};

/// A matrix whose sides count constraints or null vectors. It is in double precision for every factor.
pub(super) type Small = DenseMatrix<Complex64>;

/// The rows that are multiplied at once. A hundred columns of them stay in a second-level cache.
const BAND: usize = 512;

/// Gram–Schmidt is repeated while a column keeps less than this fraction of its length, and so many times at
/// most. Twice is enough unless the columns are dependent, or the rows differ in scale by more than the precision.
const KEPT_LENGTH: f64 = 0.9;
const MOST_PASSES: usize = 8;

pub(super) fn block<T: Scalar>(matrix: &DenseMatrix<T>) -> Block<'_, T> {
    Block::new(matrix.values(), matrix.rows(), matrix.columns())
}

/// Aᴴ·B.
pub(super) fn inner<T: Scalar>(a: Block<T>, b: Block<T>) -> Result<Small> {
    let mut sums = Small::zeros(a.columns(), b.columns())?;
    let mut part: Vec<T> = memory::zeroed(sums.values().len())?;
    for top in (0..a.rows()).step_by(BAND) {
        let rows = top..a.rows().min(top + BAND);
        let (a, b) = (a.part(rows.clone(), 0..a.columns()), b.part(rows, 0..b.columns()));
        Products::best().inner(a, b, &mut part);
        sums.values_mut().iter_mut().zip(&part).for_each(|(sum, &term)| *sum += widen(term));
    }
    Ok(sums)
}

/// Adds `factor`·A·W to the columns in `sums`.
pub(super) fn add_product<T: Scalar>(
    sums: &mut [T],
    factor: f64,
    a: Block<T>,
    w: &Small,
) -> Result<()> {
    if w.values().is_empty() {
        return Ok(());
    }
    let rounded = memory::collect(w.values().iter().map(|&entry| nearest::<T>(entry * factor)))?;
    let w = Block::new(&rounded, w.rows(), w.columns());
    for (rows, mut band) in BlockMut::new(sums, a.rows(), w.columns()).bands(BAND) {
        Products::best().multiply(a.part(rows, 0..a.columns()), w, &mut band, Store::Add);
    }
    Ok(())
}

/// A·W.
pub(super) fn product<T: Scalar>(a: &DenseMatrix<T>, w: &Small) -> Result<DenseMatrix<T>> {
    let mut result = DenseMatrix::zeros(a.rows(), w.columns())?;
    add_product(result.values_mut(), 1.0, block(a), w).map(|()| result)
}

/// What [`orthonormalize`] found of A = Q·R.
pub(super) struct Lengths {
    /// The logarithm of det Aᴴ·A.
    pub log_gram: f64,
    /// For each column, the sine of its angle with the span of those before it.
    pub sines: Vec<f64>,
    /// Whether the columns of Q that are not zero became orthonormal. Many dependent columns may prevent it.
    pub has_converged: bool,
}

/// Replaces A by Q, by recursive block Gram–Schmidt with reorthogonalization. It only combines columns, so
/// the errors in each row are relative to that row, whatever its units. A column with a sine under ε² becomes zero.
pub(super) fn orthonormalize<T: Scalar>(a: &mut DenseMatrix<T>) -> Result<Lengths> {
    let (rows, columns) = (a.rows(), a.columns());
    let logs: f64 = (0..columns).map(|column| normalize(a.column_mut(column)).ln()).sum();
    let (mut sines, mut has_converged) = (memory::filled(columns, 1.0)?, columns <= 1);
    for _ in 0..MOST_PASSES {
        has_converged = has_converged || gram_schmidt(a.values_mut(), rows, &mut sines)?;
    }
    let log_gram = 2.0 * sines.iter().fold(logs, |sum, sine| sum + sine.ln());
    Ok(Lengths { log_gram, sines, has_converged })
}

/// One pass, which multiplies the sines by the diagonal of its R, and tells whether it can be the last. It
/// recurses to the logarithm of the number of columns.
fn gram_schmidt<T: Scalar>(columns: &mut [T], rows: usize, sines: &mut [f64]) -> Result<bool> {
    if let [sine] = sines {
        let kept = normalize(columns);
        *sine *= kept;
        let is_dependent = *sine < T::Real::EPSILON.to_f64().powi(2);
        if is_dependent {
            columns.fill(T::ZERO);
        }
        return Ok(is_dependent || kept >= KEPT_LENGTH);
    }
    let (first, second) = sines.split_at_mut(sines.len() / 2);
    let (left, right) = columns.split_at_mut(first.len() * rows);
    let is_left_done = gram_schmidt(left, rows, first)?;
    let basis = Block::new(left, rows, first.len());
    let components = inner(basis, Block::new(right, rows, second.len()))?;
    add_product(right, -1.0, basis, &components)?;
    Ok(gram_schmidt(right, rows, second)? && is_left_done)
}

/// Divides a vector by its length, unless that is zero, and returns the length.
fn normalize<T: Scalar>(vector: &mut [T]) -> f64 {
    let length = length(vector.iter().map(|&entry| modulus(entry)));
    if length > 0.0 {
        vector.iter_mut().for_each(|entry| *entry = nearest(widen(*entry) / length));
    }
    length
}
