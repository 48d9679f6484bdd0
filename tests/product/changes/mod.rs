//! Changing a part of a factor, and solving with a part of it.

mod growth;
mod refactoring;
mod solves;
mod updates;

use crate::oracle;
use crate::problems::{analyze, bits, random_graph, random_scalar, random_values};
use crate::public::Source;
use cholla::{Analysis, Cholesky, Ordering, Scalar, SparseMatrix};
use fastrand::Rng;

/// One matrix of each family of graphs, twice over, and its factor.
fn random_problems<T: Scalar>() -> impl Iterator<Item = (Rng, SparseMatrix<T>, Cholesky<T>)> {
    (0..16).map(move |family| {
        let mut rng = Rng::with_seed(
            (100 * size_of::<T>() + 50 * usize::from(T::IS_COMPLEX) + family) as u64,
        );
        let n = rng.usize(1..140);
        let edges = random_graph(&mut rng, family, n);
        let a = random_values::<T>(&mut rng, n, &edges);
        let ordering =
            [Ordering::Amd, Ordering::NestedDissection, Ordering::Natural][family % 3].clone();
        let factor = analyze(&a, ordering, 2).factor(&a).unwrap();
        (rng, a, factor)
    })
}

/// Matrices with thin trees, with wide supernodes and with badly scaled rows.
fn small_matrices(source: Source) -> Vec<(&'static str, SparseMatrix<f64>)> {
    source.small_matrices(&["494_bus", "bcsstk06", "Trefethen_500", "nos5"])
}

/// The order of each block of [`arrow`], and of its border.
const BLOCK: usize = 40;
const BLOCKS: usize = 6;

/// Dense blocks that meet only in a dense border, so that the border is each block's only ancestor.
fn arrow() -> (SparseMatrix<f64>, Cholesky<f64>) {
    let (border, n) = (BLOCKS * BLOCK, (BLOCKS + 1) * BLOCK);
    let pairs = (0..n).flat_map(|row| (0..row).map(move |column| (row, column)));
    let edges: Vec<_> =
        pairs.filter(|&(row, column)| row >= border || row / BLOCK == column / BLOCK).collect();
    let a = random_values(&mut Rng::with_seed(0), n, &edges);
    let builder = Analysis::builder().ordering(Ordering::Natural).keep_last((border..n).collect());
    let factor = builder.analyze(&a).unwrap().factor(&a).unwrap();
    (a, factor)
}

/// One column.
fn vector<T: Scalar>(n: usize, entries: &[(usize, T)]) -> SparseMatrix<T> {
    SparseMatrix::from_triplets(n, 1, entries.iter().map(|&(row, value)| (row, 0, value))).unwrap()
}

/// Vectors with two entries each, at the ends of edges of A, on the scale of its diagonal.
fn springs<T: Scalar>(rng: &mut Rng, a: &SparseMatrix<T>, count: usize) -> SparseMatrix<T> {
    let (entries, mut triplets): (Vec<_>, _) = (a.triplets().collect(), Vec::new());
    for column in 0..count {
        let (i, j, _) = entries[rng.usize(..entries.len())];
        for row in [i, j] {
            let size = T::from_f64(oracle::widen(a.get(row, row).unwrap()).re.sqrt());
            triplets.push((row, column, random_scalar::<T>(rng) * size));
        }
    }
    SparseMatrix::from_triplets(a.rows(), count, triplets).unwrap()
}

/// The lower triangle of A + W·Wᴴ.
fn updated<T: Scalar>(a: &SparseMatrix<T>, w: &SparseMatrix<T>) -> SparseMatrix<T> {
    let (entries, mut sum): (Vec<_>, Vec<_>) = (w.triplets().collect(), a.triplets().collect());
    for vector in entries.chunk_by(|a, b| a.1 == b.1) {
        for (place, &(row, _, left)) in vector.iter().enumerate() {
            sum.extend(
                vector[..=place]
                    .iter()
                    .map(|&(column, _, right)| (row, column, left * right.conj())),
            );
        }
    }
    SparseMatrix::from_triplets(a.rows(), a.rows(), sum).unwrap()
}

#[track_caller]
fn assert_factors<T: Scalar>(factor: &Cholesky<T>, a: &SparseMatrix<T>, what: &str) {
    let expected = oracle::cholesky(a, &factor.permutation().unwrap());
    oracle::assert_agrees(&factor.l().unwrap().to_dense().unwrap(), &expected, what);
}

/// Where L has entries, and their bits.
fn snapshot<T: Scalar>(factor: &Cholesky<T>) -> (Vec<u32>, Vec<u32>, Vec<u64>) {
    let (starts, rows, values) = factor.l().unwrap().into_parts();
    (starts, rows, bits(&values))
}
